"""Random changes to a model's parameters."""

from collections.abc import Container

import numpy as np

from emlab.models.base import Model


def perturbed(
    model: Model, rng: np.random.Generator, size: float = 0.3, spared: Container[str] = ()
) -> Model:
    """The model with noise on each block not `spared`: `size` deviations, or a factor e**size."""
    blocks, units = model.parameters(), model.magnitudes()
    for name, space in model.spaces().items():
        if name not in spared:
            block = blocks[name]
            noise = size * rng.standard_normal(block.shape)
            blocks[name] = space.perturbed(block, noise, units.get(name, space.unit(block)))
    return model.with_parameters(blocks)
