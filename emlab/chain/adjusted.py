"""Passes over densities that have been multiplied by another term of the model.

A mixture's weights that vary by row, and a chain's probabilities of ending, each bear on one row
alone. So they can join that row's densities, and the recursions need not know of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emlab.chain.passes import ChainPasses, IndependentPasses, Smoothed, Source, Use
from emlab.chain.segments import LAST, Loaded, Segment
from emlab.compute.arrays import Array, Floats, Ints, log_or_never
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, lanes_in, load, maximum, store, where


class _Adjusted:
    """A source that stands for another, and changes what that one loads."""

    def __init__(self, source: Source, term: Any) -> None:
        self.source, self.term = source, term

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)


class _Weighted(_Adjusted):
    """The term gives a segment's log-weights (K, width)."""

    def logs(self, index: int) -> tuple[Loaded, Any]:
        loaded, extra = self.source.logs(index)
        np.add(loaded.b, self.term(self.source.segments[index]), out=loaded.b)
        return loaded, extra


class _Ended(_Adjusted):
    """The term is the ends (K,), which multiply the densities of each sequence's last row."""

    def logs(self, index: int) -> tuple[Loaded, Any]:
        loaded, extra = self.source.logs(index)
        _end(loaded.b, loaded.marks, log_or_never(self.term), True, -np.inf)
        return loaded, extra

    def scaled(self, index: int, floor: float, shift: Floats) -> tuple[Loaded, Any]:
        loaded, extra = self.source.scaled(index, floor, shift)
        _end(loaded.b, loaded.marks, self.term, False, floor)
        return loaded, extra


@kernel
def _end(b: Floats, marks: Array, ends: Floats, in_logs: bool, floor: float) -> None:
    for step in range(marks.shape[1]):
        if marks[LAST, step]:
            for k in range(len(b)):
                own = load(b, k, LANES * step)
                ended = maximum(own + ends[k] if in_logs else own * ends[k], floor)
                store(b, k, LANES * step, where(lanes_in(marks[LAST, step]), ended, own))


class AdjustedPasses(NamedTuple):
    """Plain passes, with a source for what is given whole sequences and one for the filter."""

    plain: ChainPasses | IndependentPasses
    whole: Callable[[Source], Any]
    so_far: Callable[[Source], Any]

    def log_likelihood(self, source: Source) -> Smoothed:
        return self.plain.log_likelihood(self.whole(source))

    def filter(self, source: Source, out: Floats, normalisers: Floats) -> bool:
        return self.plain.filter(self.so_far(source), out, normalisers)

    def smooth(self, source: Source, use: Use, stage: int) -> Smoothed:
        return self.plain.smooth(self.whole(source), use, stage)

    def best_path(self, source: Source, path: Ints) -> float:
        return self.plain.best_path(self.whole(source), path)


def weighted_passes(n_states: int, log_weights: Callable[[Segment], Floats]) -> AdjustedPasses:
    """Those of a mixture whose weights differ from row to row."""

    def weighted(source: Source) -> _Weighted:
        return _Weighted(source, log_weights)

    return AdjustedPasses(IndependentPasses(np.zeros(n_states)), weighted, weighted)


def ending_passes(plain: ChainPasses, ends: Floats) -> AdjustedPasses:
    """Those of a chain that ends. A filter does not know yet that a row is the last."""
    return AdjustedPasses(plain, lambda source: _Ended(source, ends), lambda source: source)
