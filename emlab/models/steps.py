"""A run of filtered steps: how it is continued, and how it is smoothed.

Smoothing needs only the filters. Given the state at step t, the state before it does not depend on
the rows from t on: P(i_(t-1) = i | i_t = j, O) is proportional to filter_(t-1)(i) a_ij. So one
matrix takes the posterior at step t to that at step t - 1, however many later rows it rests on.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.chain.plain import Chain, at_each
from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import inline, kernel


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


class Steps(NamedTuple):
    """Consecutive steps of one sequence."""

    log_filtered: Floats  # (n, K)
    log_moves: Floats  # Into each step, (n, K, K); or (K, K) if they are all the same.

    def last(self, count: int) -> "Steps":
        """Up to so many of the last steps."""
        rows = slice(max(len(self.log_filtered) - count, 0), None)
        is_fixed = self.log_moves.ndim == 2
        return Steps(self.log_filtered[rows], self.log_moves if is_fixed else self.log_moves[rows])

    def followed_by(self, later: "Steps") -> "Steps":
        is_fixed = later.log_moves.ndim == 2
        return Steps(
            np.vstack([self.log_filtered, later.log_filtered]),
            later.log_moves if is_fixed else np.vstack([self.log_moves, later.log_moves]),
        )

    def smoothed(self) -> Floats:
        """P(state | all rows up to the last step), (n, K)."""
        out, moves = np.exp(self.log_filtered), self._matrices()
        _smooth(self.log_filtered, moves, np.empty(moves.shape[1:]), out)
        return out

    def lagged(self, lag: int) -> Floats:
        """For each step t, P(state at t − lag | the rows up to t); NaN if there is no such step."""
        out, moves = np.exp(self.log_filtered), self._matrices()
        origins, earlier = np.empty(moves.shape[1:]), np.empty(out.shape[1])
        _smooth_with_lag(self.log_filtered, moves, lag, origins, earlier, out)
        out[:lag] = np.nan
        return out

    def _matrices(self) -> Floats:
        """The log moves as the kernels take them: (n, K, K), or (1, K, K) for all steps."""
        return np.array(self.log_moves, order="C", ndmin=3)


def filter_steps(
    log_before: Floats, is_start: bool, log_moves: Floats, log_density: Floats
) -> tuple[Steps, Floats]:
    """Steps with these moves and densities, and log P(row | the rows before) for each.

    `log_before` (K,) is the filter of the step before them, or else the chain's start.
    """
    lead = 0 if is_start else 1  # The step before is a row that says nothing.
    rows = np.vstack([np.zeros((lead, len(log_before))), log_density])
    moves = log_moves if log_moves.ndim == 2 else np.vstack([log_moves[:lead], log_moves])
    chain = _LogChain(len(log_before), log_before, moves)
    lattice = Lattice(chain, rows, np.array([0, len(rows)]), np.ones(1))
    return Steps(lattice.log_filtered[lead:], log_moves), lattice.log_scales[lead:]


@inline
def _fill_origins(log_filtered: Floats, log_moves: Floats, t: int, origins: Floats) -> None:
    """Fill origins[i, j] with P(i_(t-1) = i | i_t = j, O); with zeros for a j out of reach."""
    n_states, own = len(origins), min(t, len(log_moves) - 1)
    for j in range(n_states):
        peak, mass = -math.inf, 0.0
        for i in range(n_states):
            origins[i, j] = log_filtered[t - 1, i] + log_moves[own, i, j]
            peak = max(peak, origins[i, j])
        for i in range(n_states):
            origins[i, j] = math.exp(origins[i, j] - peak) if peak > -math.inf else 0.0
            mass += origins[i, j]
        for i in range(n_states):
            origins[i, j] /= max(mass, 1.0)  # The peak's own term is one.


@inline
def _step_back(origins: Floats, posteriors: Floats, row: int, earlier: Floats) -> None:
    """Fill earlier (K,) with the posterior one step before that in a row of `posteriors`."""
    for i in range(len(earlier)):
        total = 0.0
        for j in range(len(earlier)):
            total += origins[i, j] * posteriors[row, j]
        earlier[i] = total


# Kernels cannot allocate, so `origins` (K, K) and `earlier` (K,) are passed as room to work in.


@kernel
def _smooth(log_filtered: Floats, log_moves: Floats, origins: Floats, out: Floats) -> None:
    """`out` comes with the last step's filter."""
    for t in range(len(out) - 1, 0, -1):
        _fill_origins(log_filtered, log_moves, t, origins)
        _step_back(origins, out, t, out[t - 1])


@kernel
def _smooth_with_lag(
    log_filtered: Floats, log_moves: Floats, lag: int, origins: Floats, earlier: Floats, out: Floats
) -> None:
    """`out` comes with the filters. Each of its rows from `lag` on is taken back so many steps."""
    for t in range(len(out) - 1, 0, -1):
        _fill_origins(log_filtered, log_moves, t, origins)
        for row in range(max(t, lag), min(t + lag, len(out))):  # Those that have got back to t.
            _step_back(origins, out, row, earlier)
            for i in range(len(earlier)):
                out[row, i] = earlier[i]
