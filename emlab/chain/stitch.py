"""Solve the pieces of a long sequence side by side, then prove that they join.

The pieces are the lanes of a segment, and the segments of the data. A segment finds what enters it
from each side by running through its halo from a guess. Its neighbour has computed the same vector
properly, so the two are compared at the cut, and a segment that guessed wrong is solved again with
its neighbour's value given.

Where the chain is so slow that not even a whole lane forgets its guess, a kernel gives up early and
leaves NaN in its messages. Those segments are then solved in order.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from emlab.chain.segments import Segment
from emlab.compute.arrays import Floats, free_large_scratch, reused, scratch
from emlab.compute.jit import brief_kernel, inline
from emlab.compute.lanes import LANES, Mask, Vector, anywhere, load, maximum, splat, store, where
from emlab.compute.threads import each, in_runs, sums_of_runs

SETTLED = 1e-12  # Relative difference, in every entry, at which two vectors are the same.
LOW, HIGH = 0, 1  # The rows of a message: at a segment's low edge, and at its high one.


class Ends(NamedTuple):
    """What passes through a segment's two edges. A kernel fills in both messages."""

    low: int  # The column of the last row before the segment's own.
    high: int  # The column of its own last row.
    past: Floats  # (2, K): the forward recursion's vector at LOW and at HIGH
    future: Floats  # (2, K): what the backward recursion brings to them from the row after
    # (K, 8): the vectors on which the lanes ended when the segment was last solved, or NaN. They
    # are the best guesses for the next time. It has no rows if there will be none.
    lanes: Floats
    past_given: bool  # Whether past[LOW] comes filled in, and is to be used.
    future_given: bool  # The same for future[HIGH].
    past_guessed: bool  # Whether there is a past, and it is not given. Then a kernel may give up.
    past_only: bool  # Whether a kernel may stop after `past`, and put NaN in `future`.


def stitch(
    segments: Sequence[Segment],
    n_states: int,
    solve: Callable[[int, Ends], Any],
    same: Callable[[Floats, Floats], bool],
    backward: bool = True,
    limit: int = sys.maxsize,
) -> list[Any]:
    """Each segment's result from solve(index, ends), once all agree at their edges.

    `same` compares two messages, and `backward` says whether any come from the future. If there
    are more segments than `limit`, the results of each run of neighbours are added up as they come.
    """
    if len(segments) == 1:
        found = solve(0, unread_ends(n_states))
        free_large_scratch()
        return [found]
    if all(segment.begin == segment.low for segment in segments):  # No cut is in a sequence.
        return sums_of_runs(lambda i: solve(i, unread_ends(n_states)), len(segments), limit)
    return Cuts(segments, n_states, solve, same, backward).results(limit)


@reused
def unread_ends(n_states: int) -> Ends:
    """For a segment that has no neighbour to read its messages."""
    unread = scratch("messages", 2, n_states)
    return Ends(0, 0, unread, unread, np.empty((0, LANES)), False, False, False, False)


class Cuts:
    """The messages at both edges of every segment."""

    def __init__(
        self,
        segments: Sequence[Segment],
        n_states: int,
        solve: Callable[[int, Ends], Any],
        same: Callable[[Floats, Floats], bool],
        backward: bool,
    ) -> None:
        self.segments, self._solve, self.same, self.backward = segments, solve, same, backward
        shape = len(segments), 2, n_states
        self.past, self.future = np.zeros(shape), np.zeros(shape)
        self.lanes = np.empty((len(segments), n_states, LANES))
        self.lanes.fill(np.nan)
        self.has_past = [segment.begin < segment.low for segment in segments]
        self.has_future = [backward and segment.high < segment.end for segment in segments]
        self.given = [False] * len(segments)

    def results(self, limit: int) -> list[Any]:
        """What `stitch` returns."""
        count = len(self.segments)
        runs = in_runs(count, limit)
        results = self.sums(runs)
        wrong = [i for i in range(count) if self.wrong_past(i) or self.wrong_future(i)]
        if not wrong:
            return results
        if len(runs) == count:
            self.settle(wrong, results.__setitem__)
            free_large_scratch()
            return results
        # One segment's part cannot be taken out of a sum, so its whole run is added up again.
        changed: set[int] = set()
        self.settle(wrong, lambda i, result: changed.add(i))
        stale = [r for r, run in enumerate(runs) if not changed.isdisjoint(run)]
        for r, result in zip(stale, self.sums([runs[r] for r in stale]), strict=True):
            results[r] = result
        return results

    def sums(self, runs: list[range]) -> list[Any]:
        """Solve these runs of segments side by side, and add up the results within each."""
        return each(lambda run: reduce(add, map(self.solve, run)), runs)

    def solve_each(self, indices: list[int], keep: Callable[[int, Any], object]) -> None:
        """Solve these segments side by side, calling keep(index, result) for each."""
        each(lambda i: keep(i, self.solve(i)), indices)

    def solve(self, i: int, past_only: bool = False) -> Any:
        return self._solve(i, self.ends(i, past_only))

    def ends(self, i: int, past_only: bool = False) -> Ends:
        segment, given = self.segments[i], self.given[i]
        return Ends(
            segment.low_edge,
            segment.high_edge,
            self.past[i],
            self.future[i],
            self.lanes[i],
            past_given=given and self.has_past[i],
            future_given=given and self.has_future[i],
            past_guessed=self.has_past[i] and not given,
            past_only=past_only,
        )

    def wrong_past(self, i: int) -> bool:
        return self.has_past[i] and not self.same(self.past[i, LOW], self.past[i - 1, HIGH])

    def wrong_future(self, i: int) -> bool:
        return self.has_future[i] and not self.same(self.future[i, HIGH], self.future[i + 1, LOW])

    def give(self, i: int) -> None:
        """From now on, segment i starts from what its neighbours have found so far."""
        self.given[i] = True
        if self.has_past[i]:
            self.past[i, LOW] = self.past[i - 1, HIGH]
        if self.has_future[i]:
            self.future[i, HIGH] = self.future[i + 1, LOW]

    def settle(self, wrong: list[int], keep: Callable[[int, Any], object]) -> None:
        """Solve segments again until all agree, calling keep(index, result) each time."""
        # A chain too slow for the halo has usually forgotten its start after a whole segment.
        if not np.isnan(self.past).any():
            for i in wrong:
                self.give(i)
            self.solve_each(wrong, keep)
        # One that has not is solved in order: the past first, as it needs no future.
        indices = range(len(self.segments))
        for i in indices:
            if self.wrong_past(i):
                self.give(i)
                keep(i, self.solve(i, past_only=self.backward))
        for i in reversed(indices):
            if self.wrong_future(i) or (self.backward and np.isnan(self.future[i, LOW, 0])):
                self.give(i)
                keep(i, self.solve(i))


@inline
def guess(ends: Ends, blind: float, vectors: Floats) -> None:
    """Fill (K, 8) with what the lanes are likely to end on; with `blind` if nothing is known."""
    for k in range(len(vectors)):
        known = load(ends.lanes, k, 0) if len(ends.lanes) else splat(np.nan)
        store(vectors, k, 0, where(known == known, known, blind))


@inline
def leave_unsolved(message: Floats) -> None:
    for k in range(message.shape[1]):
        message[LOW, k] = message[HIGH, k] = np.nan


@brief_kernel
def same_probabilities(a: Floats, b: Floats) -> bool:
    """Whether two messages of the scaled recursions agree."""
    same = True
    for k in range(len(a)):
        same &= not anywhere(differ(splat(a[k]), splat(b[k])))
    return same


@brief_kernel
def same_logs(a: Floats, b: Floats) -> bool:
    """Whether two messages of Viterbi's agree."""
    same = True
    for k in range(len(a)):
        same &= a[k] == b[k] or abs(a[k] - b[k]) <= SETTLED * (1.0 + min(abs(a[k]), abs(b[k])))
    return same


@inline
def differ(a: Vector, b: Vector) -> Mask:
    """The lanes in which two entries of the scaled recursions do not agree, or one is NaN."""
    return where(SETTLED * a >= maximum(a - b, b - a), 0.0, 1.0) > 0.0
