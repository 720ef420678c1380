"""The form of a chain in a default fit: the moves that it may make, and whether it ends."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array
from emlab.dynamics.logit import allowed_outcomes
from emlab.models.base import Model
from emlab.models.hmm import HMM


def with_structure(blank: Model, structure: Any, ends: Any = False) -> Model:
    """A blank HMM whose zeros are the starts, the moves and the ends that are ruled out.

    `structure` is None, "left_to_right" or a mask (K, K). `ends` is False, True or a mask (K,).
    """
    if structure is None and ends is False:
        return blank
    starts, moves = _allowed(structure, blank.n_states)
    start = starts / starts.sum()
    if np.ndim(ends) == 0 and not ends:
        return HMM(start, moves / moves.sum(axis=1, keepdims=True), blank.emission, blank.columns)
    may_end = allowed_outcomes("ends", None if np.ndim(ends) == 0 else ends, start.shape)
    totals = moves.sum(axis=1) + may_end
    transition = moves / totals[:, None]
    return HMM(start, transition, blank.emission, blank.columns, ends=may_end / totals)


def _allowed(structure: Any, size: int) -> tuple[Array, Array]:
    """The states in which a sequence may start, and the moves that it may make."""
    if not isinstance(structure, str):
        return np.ones(size, bool), allowed_outcomes("structure", structure, (size, size))
    if structure != "left_to_right":
        raise ValueError(
            f"structure is {structure!r}; give 'left_to_right', or a mask of shape "
            f"({size}, {size}) of the moves that are allowed"
        )
    return np.arange(size) == 0, np.triu(np.ones((size, size), bool))
