"""Directions in which to move coefficients, chosen so that a covariate's origin and units drop out.

A year's slope and the intercept are almost the same direction, and differences along the two could
not tell them apart. Along the orthonormal columns of the design matrix they are unrelated.
"""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.entries import Entries
from emlab.family import Emission, Nested
from emlab.family.naming import has_terms
from emlab.models import Prepared


def directions_of(entries: Entries, held: Array, free: Array, data: Prepared) -> Floats:
    """`Entries.directions`, with those of each block of coefficients recombined.

    They then change the rows' linear predictors by a notable amount each, and in unrelated ways.
    """
    directions = entries.directions(held, free)
    for name in filter(has_terms, entries.blocks):
        in_block = entries.join({name: True})
        if not (own := in_block[free]).any():
            continue
        shape, place = entries.blocks[name].shape, np.ix_(own, in_block[~held])
        changes = np.zeros((own.sum(), in_block.sum()))
        changes[:, ~held[in_block]] = directions[place]
        triangle, notable = _predictor_scales(entries, name, data)
        effects = changes.reshape(-1, *shape) @ triangle.T / notable
        mixing = np.linalg.qr(effects.reshape(changes.shape).T, mode="r")
        directions[place] = np.linalg.inv(mixing).T @ directions[place]
    return directions


def _predictor_scales(entries: Entries, name: str, data: Prepared) -> tuple[Floats, Floats | float]:
    """The triangle of a block's `Basis`, and a notable change in each row's linear predictor."""
    prefix = name.removesuffix("coefficients")
    if name in entries.model.dynamics.spaces():
        return data.inputs[prefix.removesuffix(".")].basis.triangle, 1.0
    triangle = _inputs_by_prefix(entries.model.emission, data.encoded.inputs)[prefix].basis.triangle
    return triangle, entries.split(entries.scales)[name][..., :1] * abs(triangle[0, 0])


def _inputs_by_prefix(emission: Emission, inputs: Any, prefix: str = "") -> dict[str, Any]:
    """Each innermost emission's share of the inputs, under the prefix of its blocks."""
    if not isinstance(emission, Nested):
        return {prefix: inputs}
    found: dict[str, Any] = {}
    for (own, inner), share in zip(emission.factors(), emission.inner_inputs(inputs), strict=True):
        found |= _inputs_by_prefix(inner, share, prefix + own)
    return found
