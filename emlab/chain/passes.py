"""Whole passes over the segments: likelihood, filtering, smoothing and the best path.

`ChainPasses` makes them for states that depend on the one before, and `IndependentPasses` for
states that do not. Both know the data only as a `Source` of densities.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np

from emlab.chain import scaled, viterbi
from emlab.chain.forward import normalise
from emlab.chain.independent import most_probable, row_totals, weighted_total
from emlab.chain.operators import Moves
from emlab.chain.segments import Loaded, Segment
from emlab.chain.stitch import Ends, same_logs, same_probabilities, stitch
from emlab.chain.tables import BACKWARD, COUNT, FLOOR, FORWARD, NEGLIGIBLE, SMOOTH
from emlab.compute.arrays import Floats, Ints, scratch
from emlab.compute.bayes import responsibilities
from emlab.compute.jit import kernel_size
from emlab.compute.threads import each, sums_of_runs

_HIGHER_FLOOR = FLOOR / NEGLIGIBLE  # For the filter's second pass.
PATH_FLOORS = (viterbi.FLOOR, -math.inf)  # viterbi.py says why there are two tries.


class Source(Protocol):
    """The data's densities, a segment at a time. Each load also gives the caller's own `extra`."""

    segments: Sequence[Segment]
    n_rows: int
    max_results: int  # How many segments' results fit in memory before they must be added up.

    def logs(self, index: int) -> tuple[Loaded, Any]:
        """With log-densities."""

    def scaled(self, index: int, floor: float, shift: Floats) -> tuple[Loaded, Any]:
        """With densities as `exponentiate` gives them, filling `shift` (1, width)."""


class Posterior(NamedTuple):
    """One segment's, in scratch memory. What a stage does not reach is left undefined."""

    segment: Segment
    gamma: Floats  # (K, width): times the weight
    starts: Floats  # (K,): Σγ_1, which for independent states is the sum of every γ
    moves: Floats  # As the operator's `expected_moves` gives them; (0, K) for independent states.
    extra: Any  # What the source gave beside the segment.


Use = Callable[[Posterior], Any]


@dataclass(slots=True)
class Smoothed:
    """The result of a pass in both directions, over one segment or added up over several."""

    log_likelihood: float
    result: Any  # What the caller made of the posterior: None, or a value that adds.
    lost: list[Ints]  # Rows at which scaled probabilities failed. If any, the rest is not valid.

    def __add__(self, other: Smoothed) -> Smoothed:
        result = None if self.result is None or other.result is None else self.result + other.result
        return Smoothed(self.log_likelihood + other.log_likelihood, result, self.lost + other.lost)


def _added(parts: list[Smoothed]) -> Smoothed:
    return reduce(add, parts) if parts else Smoothed(0.0, None, [])


def add_outcomes(outcomes: Iterable[scaled.Outcome], floor: float) -> tuple[float, bool]:
    """The log-likelihood of forward sweeps, and whether the floor changed no prediction."""
    log_likelihood, least, largest = 0.0, 1.0, 1.0
    for own, prediction, normaliser, _ in outcomes:
        log_likelihood += own
        least, largest = min(least, prediction), max(largest, normaliser)
    # A floor adds to a prediction at most itself, times the normaliser of the step before.
    return log_likelihood, floor * largest < NEGLIGIBLE * least


class Filtered(NamedTuple):
    """What a forward pass can fill for each row."""

    probabilities: Floats | None  # (N, K): P(state | the data up to here)
    normalisers: Floats  # (N, 1), as in `Tables`


class ChainPasses(NamedTuple):
    """The passes of a Markov chain."""

    n_states: int
    moves: Callable[[Segment], Moves]
    # Whether so many moves are ruled out that states are likely to get out of reach. It is a guess
    # at which way to score is faster, and changes no result.
    is_sparse: Callable[[], bool] = lambda: False
    join: Callable[..., list[Any]] = stitch  # Or its like for a chunk, which has neighbours.

    def log_likelihood(self, source: Source) -> Smoothed:
        """From the forward sweep alone, if that can vouch for it."""
        if not self.is_sparse():
            log_likelihood, is_exact = self.forward(source, FLOOR, None)
            if is_exact:
                return Smoothed(log_likelihood, None, [])
        return self.smooth(source, lambda posterior: None, BACKWARD)

    def filter(self, source: Source, out: Floats, normalisers: Floats) -> bool:
        """Fill (N, K) and (N, 1), and say whether they can be trusted.

        If a prediction came near the floor, the pass is made again with a higher one. That
        multiplies the probability of every invented path by at least 1 / NEGLIGIBLE. So if the
        likelihood up to each row does not even double, those paths were negligible.
        """
        if self.forward(source, FLOOR, Filtered(out, normalisers))[1]:
            return True
        again = np.empty_like(normalisers)
        self.forward(source, _HIGHER_FLOOR, Filtered(None, again))
        # The sum bounds the log of the ratio of the two likelihoods, up to any row.
        return bool(np.abs(np.divide(normalisers, again, out=again) - 1).sum() < math.log(2))

    def forward(self, source: Source, floor: float, out: Filtered | None) -> tuple[float, bool]:
        """The log-likelihood, and whether the floors were too low to change any prediction."""
        return add_outcomes(self.outcomes(source, floor, out), floor)

    def outcomes(self, source: Source, floor: float, out: Filtered | None) -> list[scaled.Outcome]:
        """What the forward sweep finds in each segment."""

        def solve(index: int, ends: Ends) -> scaled.Outcome:
            segment = source.segments[index]
            space = scaled.workspace(self.n_states, segment.width)
            loaded, _ = source.scaled(index, floor, space.tables.shift)
            found = scaled.run(
                FORWARD, floor, self.moves(segment), loaded, ends, space, source.n_rows
            )
            if out:
                segment.unpack(space.tables.normaliser, out.normalisers)
            if out and out.probabilities is not None:
                normalise(space.tables.alpha, space.tables.normaliser)
                segment.unpack(space.tables.alpha, out.probabilities)
            return found[0]

        return self.join(source.segments, self.n_states, solve, same_probabilities, backward=False)

    def smooth(self, source: Source, use: Use, stage: int) -> Smoothed:
        """Both sweeps, as far as this stage."""

        def solve(index: int, ends: Ends) -> Smoothed:
            segment = source.segments[index]
            space, moves = scaled.workspace(self.n_states, segment.width), self.moves(segment)
            loaded, extra = source.scaled(index, FLOOR, space.tables.shift)
            found, starts, pairs = scaled.run(
                stage, FLOOR, moves, loaded, ends, space, source.n_rows
            )
            log_likelihood, _, _, ending = found
            if ending == scaled.UNFINISHED:
                return Smoothed(math.nan, None, [])
            lost = []
            if ending == scaled.LOST:
                lost.append(segment.rows(np.flatnonzero(space.tables.lost)))
            if stage == COUNT:
                pairs = moves.backward.expected_moves(pairs)
            result = use(Posterior(segment, space.tables.gamma, starts, pairs, extra))
            return Smoothed(log_likelihood, result, lost)

        segments, limit = source.segments, source.max_results
        return _added(self.join(segments, self.n_states, solve, same_probabilities, limit=limit))

    def best_path(self, source: Source, path: Ints, floors: Sequence[float] = PATH_FLOORS) -> float:
        """Fill `path` (N,) with Viterbi's, and return log P(O, path); -inf if there is none."""
        n_states, size = self.n_states, kernel_size(self.n_states, len(path))

        def solve(floor: float, index: int, ends: Ends) -> float:
            segment, (loaded, _) = source.segments[index], source.logs(index)
            operator = self.moves(segment).in_logs
            trellis = viterbi.workspace(n_states, segment.width)
            skip, own = segment.low - segment.begin, path[segment.low : segment.high]
            key = type(operator)
            return viterbi.solve(key, size, floor, operator, loaded, ends, trellis, skip, own)

        for floor in floors:
            score = sum(self.join(source.segments, n_states, partial(solve, floor), same_logs), 0.0)
            if score > -math.inf:
                break
        return score


class IndependentPasses(NamedTuple):
    """The same passes for a mixture, where Bayes' rule on each row does the work."""

    log_weights: Floats  # (K,)

    def log_likelihood(self, source: Source) -> Smoothed:
        return self.smooth(source, lambda posterior: None, FORWARD)

    def filter(self, source: Source, out: Floats, normalisers: Floats) -> bool:
        """The normalisers are left as they are."""

        def keep(posterior: Posterior) -> None:
            posterior.segment.unpack(posterior.gamma, out)

        return not self.smooth(source, keep, SMOOTH).lost

    def smooth(self, source: Source, use: Use, stage: int) -> Smoothed:
        size = len(self.log_weights)

        def solve(index: int) -> Smoothed:
            segment, ((gamma, _, weight), extra) = source.segments[index], source.logs(index)
            log_total, lost = scratch("totals", 1, segment.width), []
            responsibilities(self.log_weights[None], gamma, weight, log_total)
            log_likelihood = weighted_total(log_total, weight)
            if log_likelihood == -math.inf:
                impossible = np.flatnonzero((log_total == -np.inf) & (weight > 0))
                # With no such row, it is only the sum that has overflowed.
                lost = [segment.rows(impossible)] if impossible.size else []
            visits = np.empty(size)
            if stage == COUNT:
                row_totals(gamma, visits)
            posterior = Posterior(segment, gamma, visits, np.empty((0, size)), extra)
            return Smoothed(log_likelihood, use(posterior), lost)

        return _added(sums_of_runs(solve, len(source.segments), source.max_results))

    def best_path(self, source: Source, path: Ints) -> float:
        def solve(index: int) -> float:
            segment, (loaded, _) = source.segments[index], source.logs(index)
            states, scores = (scratch(name, 1, segment.width) for name in ("totals", "path"))
            most_probable(self.log_weights, loaded.b, states, scores)
            segment.unpack(states, path[:, None])
            return weighted_total(scores, loaded.weight)

        return sum(each(solve, range(len(source.segments))), 0.0)


Passes = ChainPasses | IndependentPasses
