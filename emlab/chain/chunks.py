"""Stitching on two levels: the chunks of data that are not in memory, and each one's segments.

A chunk is to its neighbours what a segment is. It runs through its halos from a guess, reports the
messages at its edges, and is solved again if those differ from its neighbours'.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.chain.plain import FixedChain
from emlab.chain.segments import MAX_HALO, MIN_HALO, Segment
from emlab.chain.stitch import HIGH, LOW, Cuts, Ends
from emlab.compute.arrays import Floats, Ints, log_or_never

Same = Callable[[Floats, Floats], bool]


def chunks_at(bounds: Ints, offsets: Ints | None) -> list[Segment]:
    """Chunks with these bounds, and halos where one falls inside any of these sequences."""
    before = after = bounds
    if offsets is not None:
        halo = min(max(bounds[-1] // (len(bounds) - 1) // 16, MIN_HALO), MAX_HALO)
        before = np.maximum(offsets[offsets.searchsorted(bounds, "right") - 1], bounds - halo)
        after = np.minimum(offsets[offsets.searchsorted(bounds)], bounds + halo)
    windows = np.column_stack([before[:-1], bounds[:-1], bounds[1:], after[1:]])
    return [Segment.of(*window) for window in windows.tolist()]


def with_halos(segments: list[Segment], before: int, after: int) -> list[Segment]:
    """The segments of a chunk's own rows, as those of a window that has so many more rows."""
    moved = [Segment._make([*(row + before for row in own[:4]), *own[4:]]) for own in segments]
    if before:
        moved[0] = Segment.of(0, *moved[0][1:4])
    if after:
        moved[-1] = Segment.of(*moved[-1][:3], moved[-1].high + after)
    return moved


class Solved(NamedTuple):
    """What comes back from a chunk."""

    result: Any
    past: Floats  # As in `Ends`.
    future: Floats


class BetweenChunks(Cuts):
    """`run` solves chunks where their rows are, given their `Ends`, and yields each `Solved`."""

    def __init__(
        self,
        chunks: Sequence[Segment],
        n_states: int,
        run: Callable[[dict[int, Ends]], Iterator[Solved]],
        same: Same,
        backward: bool,
    ) -> None:
        super().__init__(
            chunks, n_states, lambda i, ends: next(self._run({i: ends})), same, backward
        )
        self.run = run

    def _run(self, given: dict[int, Ends]) -> Iterator[Any]:
        # A job may run again much later, when the messages here have changed.
        copies = {i: _copy(ends) for i, ends in given.items()}
        for i, solved in zip(given, self.run(copies), strict=True):
            self.past[i], self.future[i] = solved.past, solved.future
            yield solved.result

    def sums(self, runs: list[range]) -> list[Any]:
        results = self._run({i: self.ends(i) for run in runs for i in run})
        return [reduce(add, islice(results, len(run))) for run in runs]

    def solve_each(self, indices: list[int], keep: Callable[[int, Any], object]) -> None:
        for i, result in zip(indices, self._run({i: self.ends(i) for i in indices}), strict=True):
            keep(i, result)


def _copy(ends: Ends) -> Ends:
    return ends._replace(past=ends.past.copy(), future=ends.future.copy(), lanes=np.empty(0))


class WithinChunk:
    """`stitch` for a chunk's segments. What crosses the chunk's own edges is in `outer`."""

    def __init__(self, outer: Ends) -> None:
        self.outer = outer
        self.past, self.future = np.full((2, *outer.past.shape), np.nan)

    def __call__(
        self,
        segments: Sequence[Segment],
        n_states: int,
        solve: Callable[[int, Ends], Any],
        same: Same,
        backward: bool = True,
        limit: int = sys.maxsize,
    ) -> list[Any]:
        outer, last = self.outer, len(segments) - 1

        def solve_inside(i: int, ends: Ends) -> Any:
            if i == 0 and outer.past_given:
                ends.past[LOW] = outer.past[LOW]
                ends = ends._replace(past_given=True)
            if i == last and outer.future_given:
                ends.future[HIGH] = outer.future[HIGH]
                ends = ends._replace(future_given=True)
            return solve(i, ends._replace(past_only=True) if outer.past_only else ends)

        cuts = Cuts(segments, n_states, solve_inside, same, backward and not outer.past_only)
        cuts.has_past[0] = cuts.has_future[last] = False  # No segment here is their neighbour.
        results = cuts.results(limit)
        self.past[:] = cuts.past[0, LOW], cuts.past[last, HIGH]
        if not outer.past_only:
            self.future[:] = cuts.future[0, LOW], cuts.future[last, HIGH]
        return results

    def solved(self, result: Any) -> Solved:
        return Solved(result, self.past, self.future)


# The plain route, on which chunks are solved in order. A message is the log-density of an extra row
# at that edge: before the chunk the log of the filter, and after it the log of the arrival b β.


@dataclass(frozen=True, eq=False)
class _Continued(FixedChain):
    def log_start(self, rows: Ints) -> Floats:
        """Row 0 holds a message, to which nothing is added."""
        return np.where(rows[:, None] == 0, 0.0, super().log_start(rows))


@dataclass(frozen=True, eq=False)
class ChunkLattice(Lattice):
    """The lattice of a chunk between its messages. Its sums take in the moves into `own` rows."""

    own: slice
    without_ends: Floats  # `log_density` also has the probabilities of ending, at each last row.

    @classmethod
    def of(
        cls,
        chain: FixedChain,
        log_density: Floats,
        offsets: Ints,
        weights: Floats,
        past: Floats | None,
        future: Floats | None,
    ) -> "ChunkLattice":
        """`offsets` count from the chunk's first row, so a longer sequence's lie outside it.

        A message is None if no sequence crosses that edge, or if the caller has no use for it.
        """
        n_rows, lead = len(log_density), int(past is not None)
        padded = np.vstack([rows for rows in (past, log_density, future) if rows is not None])
        ended = padded
        if chain.ends is not None:
            lasts = np.unique(offsets[(offsets > 0) & (offsets <= n_rows)]) - 1
            ended = padded.copy()
            ended[lead + lasts] += log_or_never(chain.ends)
        plain = (_Continued if lead else FixedChain)(chain.probabilities, chain.matrix)
        bounds = np.clip(offsets + lead, 0, len(padded))
        return cls(plain, ended, bounds, weights, slice(lead, lead + n_rows), padded)

    @property
    def cannot_end(self) -> bool:
        return replace(self, log_density=self.without_ends).impossible_row != self.impossible_row

    @cached_property
    def row_weights(self) -> Floats:
        weights = np.zeros(len(self.log_density))
        weights[self.own] = np.repeat(self.weights, np.diff(self.offsets))[self.own]
        return weights

    @property
    def log_likelihood(self) -> float:
        return float((self.row_weights[self.own] * self.log_scales[self.own]).sum())

    @property
    def past_for_next(self) -> Floats:
        return self.log_filtered[self.own.stop - 1].copy()

    @property
    def future_for_previous(self) -> Floats:
        arrival = self._log_b[self.own.start] + self._backward[0][self.own.start]
        return arrival - arrival.max()
