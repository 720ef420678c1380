"""A bare array of observations as the `Source` of one pass.

To build a `Data` and a `Prepared` takes longer than a pass over a thousand rows, and an array with
nothing beside it needs neither. Whatever is unusual, a bad value included, is left to them.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from emlab.chain.segments import UNWEIGHTED, Loaded, Segment, cut, scratch_for
from emlab.compute.arrays import Floats, Ints
from emlab.data.arrays import offsets_of
from emlab.data.values import BadValueError, Encoded
from emlab.family import Emission

_READY = np.dtype(np.float64), np.dtype(np.int64)


class BareDensities:
    """Like `Densities`, for rows with no weights, known states, gaps in time or inputs."""

    __slots__ = ("emission", "encoded", "n_rows", "n_states", "offsets", "segments")

    max_results = sys.maxsize  # These passes give no statistics.

    def __init__(
        self, emission: Emission, n_states: int, encoded: Encoded, offsets: Ints, halos: bool
    ) -> None:
        self.emission, self.n_states, self.encoded = emission, n_states, encoded
        self.n_rows, n_features = encoded.values.shape
        self.offsets = offsets
        self.segments: Sequence[Segment] = cut(offsets, n_states, n_features, 1, halos)

    def _laid_out(self, index: int) -> tuple[Loaded, Any]:
        segment, values = self.segments[index], self.encoded.values
        loaded, columns = scratch_for(self.n_states, values.shape[1], segment.width)
        segment.mark(self.offsets, UNWEIGHTED, loaded.marks, loaded.weight)
        return loaded, self.emission.features(segment.pack(values, columns), self.encoded)

    def logs(self, index: int) -> tuple[Loaded, None]:
        loaded, features = self._laid_out(index)
        self.emission.evaluate(features, loaded.b)
        return loaded, None

    def scaled(self, index: int, floor: float, shift: Floats) -> tuple[Loaded, None]:
        loaded, features = self._laid_out(index)
        self.emission.evaluate_scaled(features, floor, loaded.b, shift)
        return loaded, None


def bare_densities(
    x: Any, lengths: Any, emission: Emission, shape: tuple[int, int], halos: bool
) -> BareDensities | None:
    """For an emission with this (K, D). None unless `x` is an array that suits it as it is."""
    if type(x) is not np.ndarray or x.dtype not in _READY or not x.flags.c_contiguous:
        return None
    rows = x[:, None] if x.ndim == 1 else x
    if rows.shape[1:] != shape[1:] or not (n_rows := len(rows)):
        return None
    offsets = np.array((0, n_rows)) if lengths is None else offsets_of(lengths, n_rows)
    try:
        return BareDensities(emission, shape[0], emission.encode(rows), offsets, halos)
    except BadValueError:
        return None
