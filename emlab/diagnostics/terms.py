"""Directions in which to move coefficients, chosen so that a covariate's origin and units drop out.

A year's slope and the intercept are almost the same direction, and differences along the two could
not tell them apart. Along the orthonormal columns of the design matrix they are unrelated.
"""

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.entries import Entries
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
    if name in entries.model.dynamics.spaces():
        return data.inputs[name.removesuffix(".coefficients")].basis.triangle, 1.0
    triangle = data.encoded.inputs.basis.triangle
    return triangle, entries.split(entries.scales)[name][..., :1] * abs(triangle[0, 0])
