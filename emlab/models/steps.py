"""A run of filtered steps: how it is continued, and how it is smoothed, both by a `Lattice`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.chain.plain import Chain, at_each
from emlab.compute.arrays import Floats, Ints

_WINDOW_NUMBERS = 2**18  # In the windows that are smoothed together.


@dataclass(frozen=True, eq=False)
class _LogChain(Chain):
    """A chain that is given in logs, in which no probability has been rounded to zero."""

    n_states: int
    first: Floats  # (K,)
    moves: Floats  # (K, K), or one matrix for each row

    def log_start(self, rows: Ints) -> Floats:
        return at_each(rows, self.first)

    def log_transition(self, rows: Ints) -> Floats:
        return at_each(rows, self.moves) if self.moves.ndim == 2 else self.moves[rows]

    def stretches(
        self, n_rows: int, in_logs: bool = False, backward: bool = False
    ) -> Iterator[tuple[int, int, Floats]]:
        if self.moves.ndim == 2 and in_logs:
            return iter([(0, n_rows, self.moves.copy()[None])])
        return super().stretches(n_rows, in_logs, backward)


def _lattice(log_start: Floats, log_moves: Floats, log_density: Floats, length: int) -> Lattice:
    """Of sequences that all have this length."""
    chain, count = _LogChain(len(log_start), log_start, log_moves), len(log_density) // length
    return Lattice(chain, log_density, length * np.arange(count + 1), np.ones(count))


class Steps(NamedTuple):
    """Consecutive steps of one sequence."""

    log_filtered: Floats  # (n, K)
    log_density: Floats  # (n, K), up to a constant in each row
    log_moves: Floats  # Into each step, (n, K, K); or (K, K) if they are all the same.

    def moves_at(self, rows: Ints | slice) -> Floats:
        return self.log_moves if self.log_moves.ndim == 2 else self.log_moves[rows]

    def last(self, count: int) -> "Steps":
        """Up to so many of the last steps."""
        rows = slice(max(len(self.log_filtered) - count, 0), None)
        return Steps(self.log_filtered[rows], self.log_density[rows], self.moves_at(rows))

    def followed_by(self, later: "Steps") -> "Steps":
        is_fixed = later.log_moves.ndim == 2
        return Steps(
            np.vstack([self.log_filtered, later.log_filtered]),
            np.vstack([self.log_density, later.log_density]),
            later.log_moves if is_fixed else np.vstack([self.log_moves, later.log_moves]),
        )

    def smoothed(self) -> Floats:
        """P(state | all rows up to the last step), (n, K)."""
        count = len(self.log_filtered)
        return self._windows(np.array([0]), count).gamma if count else self.log_filtered

    def lagged(self, lag: int) -> Floats:
        """For each step t, P(state at t − lag | the rows up to t); NaN if there is no such step."""
        out = np.full(self.log_filtered.shape, np.nan)
        n_states = self.log_filtered.shape[-1]
        per_step = n_states if self.log_moves.ndim == 2 else n_states**2
        at_once = max(_WINDOW_NUMBERS // ((lag + 1) * per_step), 1)
        for begin in range(0, len(out) - lag, at_once):
            firsts = np.arange(begin, min(begin + at_once, len(out) - lag))
            out[firsts + lag] = self._windows(firsts, lag + 1).gamma[:: lag + 1]
        return out

    def _windows(self, firsts: Ints, length: int) -> Lattice:
        """Each window is a sequence, whose first density stands for all the rows up to there."""
        rows = (firsts[:, None] + np.arange(length)).ravel()
        log_density = self.log_density[rows]
        log_density[::length] = self.log_filtered[firsts]
        return _lattice(np.zeros(log_density.shape[1]), self.moves_at(rows), log_density, length)


def filter_steps(
    log_before: Floats, is_start: bool, log_moves: Floats, log_density: Floats
) -> tuple[Steps, Floats]:
    """Steps with these moves and densities, and log P(row | the rows before) for each.

    `log_before` (K,) is the filter of the step before them, or else the chain's start.
    """
    lead = 0 if is_start else 1  # The step before is a row that says nothing.
    rows = np.vstack([np.zeros((lead, len(log_before))), log_density])
    moves = log_moves if log_moves.ndim == 2 else np.vstack([log_moves[:lead], log_moves])
    lattice = _lattice(log_before, moves, rows, len(rows))
    return Steps(lattice.log_filtered[lead:], log_density, log_moves), lattice.log_scales[lead:]
