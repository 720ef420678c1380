"""The plain route: the textbook recursions in log space, one step and one state at a time.

It is the engine's fallback for sequences that scaled probabilities cannot hold. Arrays
have one observation a row, and sequence s is rows offsets[s] to offsets[s + 1].
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from emlab.chain.plain import Chain, first_marks, first_rows, last_rows
from emlab.compute.arrays import Array, Floats, Ints, log_or_never
from emlab.compute.jit import inline, kernel


@inline
def _log_dot(a: Floats, b: Floats) -> float:
    """log(sum(exp(a + b)))."""
    peak, mass = -math.inf, 0.0
    for i in range(len(a)):
        peak = max(peak, a[i] + b[i])
    for i in range(len(a)):
        if a[i] + b[i] - peak > -50.0:  # Smaller terms cannot change a sum that is at least one.
            mass += math.exp(a[i] + b[i] - peak)
    return peak + math.log(mass) if mass else -math.inf


@inline
def predict(log_filtered: Floats, log_into: Floats, out: Floats) -> None:
    """Fill out (K,) with log P(state | the data before). `log_into` has a row for each target."""
    for j in range(len(out)):
        out[j] = _log_dot(log_filtered, log_into[j])


@inline
def correct(alpha: Floats, log_b: Floats) -> float:
    """Turn a prediction (K,) into the filter, in place, and return the log of the normaliser."""
    c = _log_dot(alpha, log_b)
    for j in range(len(alpha)):
        alpha[j] = alpha[j] + log_b[j] - c if c > -math.inf else -math.inf
    return c


# Each kernel takes a stretch of rows with their matrices, as `Chain.stretches` gives them.


@kernel
def _forward(
    begin: int, end: int, log_into: Floats, log_b: Floats, is_first: Array, alpha: Floats, c: Floats
) -> None:
    """`alpha` comes with the start in the rows that begin a sequence."""
    for t in range(begin, end):
        into = log_into[min(t - begin, len(log_into) - 1)]
        if not is_first[t]:
            predict(alpha[t - 1], into, alpha[t])
        c[t] = correct(alpha[t], log_b[t])


@kernel
def _backward(
    begin: int,
    end: int,
    matrices: Floats,
    log_b: Floats,
    is_first: Array,
    beta: Floats,
    d: Floats,
    future: Floats,
) -> None:
    for t in range(end - 2, begin - 2, -1):
        if is_first[t + 1]:
            continue
        log_a = matrices[min(t + 1 - begin, len(matrices) - 1)]
        d[t] = _log_dot(log_b[t + 1], beta[t + 1])
        for j in range(len(log_a)):
            future[j] = log_b[t + 1, j] + beta[t + 1, j] - (d[t] if d[t] > -math.inf else 0.0)
        for i in range(len(log_a)):
            beta[t, i] = _log_dot(log_a[i], future)


@kernel
def _moves(
    begin: int,
    end: int,
    matrices: Floats,
    past: Floats,
    future: Floats,
    is_first: Array,
    weights: Floats,
    out: Floats,
) -> None:
    """Add each move's weighted ξ to the entry of `out` that has its matrix."""
    for t in range(begin, end):
        if is_first[t]:
            continue
        own = min(t - begin, len(matrices) - 1)
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                log_xi = past[t - 1, i] + matrices[own, i, j] + future[t, j]
                if log_xi > -745.0:
                    out[own, i, j] += weights[t] * math.exp(log_xi)


def row_max(rows: Floats) -> Floats:
    """rows.max(axis=1), column by column, because NumPy is slow along a short axis."""
    return reduce(np.maximum, rows.T)


def _log_sum(rows: Floats) -> Floats:
    """log(sum(exp(row))) of rows that have a finite entry, as (N, 1)."""
    peak = row_max(rows)[:, None]
    return peak + np.log(np.einsum("tk->t", np.exp(rows - peak)))[:, None]


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every quantity of the forward-backward algorithm, each computed when first read.

    The recursions are normalised at each step, so that neither length nor an outlier costs
    precision; `log_alpha` and `log_beta` put the constants back. Posteriors exist only where
    `impossible_row` is None.
    """

    chain: Chain
    log_density: Floats  # (N, K)
    offsets: Ints  # (sequences + 1,)
    weights: Floats  # (sequences,)

    @cached_property
    def _shift(self) -> Floats:
        peak = row_max(self.log_density)
        return np.where(peak > -np.inf, peak, 0.0)

    @cached_property
    def _log_b(self) -> Floats:
        return np.ascontiguousarray(self.log_density - self._shift[:, None])

    @cached_property
    def _is_first(self) -> Array:
        return first_marks(self.offsets)

    def _stretches(self, backward: bool = False) -> Iterator[tuple[int, int, Floats]]:
        return self.chain.stretches(len(self.log_density), in_logs=True, backward=backward)

    @cached_property
    def _forward(self) -> tuple[Floats, Floats]:
        alpha, c = np.empty_like(self._log_b), np.empty(len(self._log_b))
        alpha[self.first_rows] = self.chain.log_start(self.first_rows)
        for begin, end, matrices in self._stretches():
            into = matrices.swapaxes(1, 2).copy()
            _forward(begin, end, into, self._log_b, self._is_first, alpha, c)
        return alpha, c + self._shift

    @cached_property
    def _backward(self) -> tuple[Floats, Floats]:
        beta, d = np.zeros_like(self._log_b), np.zeros(len(self._log_b))
        if self.chain.ends is not None:
            beta[self.last_rows] = log_or_never(self.chain.ends)
        future = np.empty(self.chain.n_states)
        for stretch in self._stretches(backward=True):
            _backward(*stretch, self._log_b, self._is_first, beta, d, future)
        return beta, d

    @cached_property
    def row_weights(self) -> Floats:
        """The weight of each row's sequence, (N,)."""
        return np.repeat(self.weights, np.diff(self.offsets))

    @cached_property
    def first_rows(self) -> Ints:
        """The rows that begin a sequence."""
        return first_rows(self.offsets)

    @cached_property
    def last_rows(self) -> Ints:
        """The rows that end a sequence."""
        return last_rows(self.offsets)

    @property
    def log_likelihood(self) -> float:
        """log P(O), weighted and summed over sequences."""
        return float((self.row_weights * self.log_scales).sum())

    @cached_property
    def log_scales(self) -> Floats:
        """log P(o_t | the rows before it in its sequence), (N,), with any end in the last row's."""
        if self.chain.ends is None:
            return self._forward[1]
        scales, last = self._forward[1].copy(), self.last_rows
        ending = self._forward[0][last] + log_or_never(self.chain.ends)
        scales[last] += np.logaddexp.reduce(ending, axis=1)
        return scales

    @property
    def impossible_row(self) -> int | None:
        """The first row that no path can reach."""
        rows = np.flatnonzero(self.log_scales == -np.inf)
        return int(rows[0]) if rows.size else None

    @property
    def cannot_end(self) -> bool:
        """Whether some path does reach the `impossible_row`, but none may end there."""
        row = self.impossible_row
        return row is not None and bool(self._forward[1][row] > -np.inf)

    @property
    def log_filtered(self) -> Floats:
        """log P(i_t = i | o_1 ... o_t), (N, K)."""
        return self._forward[0]

    @cached_property
    def log_alpha(self) -> Floats:
        """log α of a single sequence, (T, K)."""
        return self._forward[0] + np.cumsum(self._forward[1])[:, None]

    @cached_property
    def log_beta(self) -> Floats:
        """log β of a single sequence, (T, K)."""
        beta, d = self._backward
        dropped = d + np.append(self._shift[1:], 0.0)[: len(d)]
        return beta + np.cumsum(dropped[::-1])[::-1, None]

    @cached_property
    def _log_overlap(self) -> Floats:
        return _log_sum(self._forward[0] + self._backward[0])

    @cached_property
    def log_gamma(self) -> Floats:
        """log γ, (N, K)."""
        return self._forward[0] + self._backward[0] - self._log_overlap

    @cached_property
    def gamma(self) -> Floats:
        """γ_t(i) = P(i_t = i | O), (N, K)."""
        return np.exp(self.log_gamma)

    @property
    def log_left_out(self) -> Floats:
        """log P(i_t = i | every observation but o_t), (N, K)."""
        past = np.roll(self._forward[0], 1, axis=0)
        predicted = np.empty_like(past)
        for begin, end, matrices in self._stretches():
            for j in range(self.chain.n_states):
                into = past[begin:end] + matrices[:, :, j]
                predicted[begin:end, j] = np.logaddexp.reduce(into, axis=1)
        predicted[self.first_rows] = self.chain.log_start(self.first_rows)
        joint = predicted + self._backward[0]
        return joint - _log_sum(joint)

    @cached_property
    def _xi_factors(self) -> tuple[Floats, Floats]:
        """(past, future) with log ξ_t(i, j) = past[t, i] + log a_ij + future[t + 1, j]."""
        beta, d = self._backward
        return self._forward[0] - self._log_overlap - d[:, None], self._log_b + beta

    def log_xi(self, rows: Ints) -> Floats:
        """log ξ_t for these rows t, none of which ends a sequence, (len(rows), K, K)."""
        past, future = self._xi_factors
        return past[rows, :, None] + self.chain.log_transition(rows + 1) + future[rows + 1, None, :]

    @cached_property
    def xi(self) -> Floats:
        """ξ_t(i, j) = P(i_t = i, i_(t+1) = j | O) of a single sequence, (T - 1, K, K)."""
        return np.exp(self.log_xi(np.arange(len(self.log_density) - 1)))

    @cached_property
    def expected_starts(self) -> Floats:
        """The sum over sequences of γ_1, (K,)."""
        return self.row_weights[self.first_rows] @ self.gamma[self.first_rows]

    @cached_property
    def expected_visits(self) -> Floats:
        """The sum of γ_t over all steps, (K,)."""
        return self.row_weights @ self.gamma

    def expected_moves(self) -> Iterator[tuple[int, int, Floats]]:
        """For each of the chain's stretches, (begin, end, the weighted Σξ of each matrix)."""
        for begin, end, matrices in self._stretches():
            counts = np.zeros_like(matrices)
            _moves(
                begin, end, matrices, *self._xi_factors, self._is_first, self.row_weights, counts
            )
            yield begin, end, counts

    @cached_property
    def expected_transitions(self) -> Floats:
        """The sum of ξ_t over all steps, (K, K), without building ξ."""
        none = np.zeros((self.chain.n_states,) * 2)
        return sum((counts.sum(axis=0) for _, _, counts in self.expected_moves()), none)

    def expected_log_path(self, chain: Chain) -> float:
        """The mean over this posterior of log P(path) under a chain on the same rows."""
        firsts = self.first_rows
        starts = self.row_weights[firsts, None] * self.gamma[firsts]
        total = expectation(starts, chain.log_start(firsts))
        for begin, _, counts in self.expected_moves():
            total += expectation(counts, chain.log_transition(begin + np.arange(len(counts))))
        return total


def expectation(weights: Floats, log_values: Floats) -> float:
    """The sum of weights * log_values, with 0 log 0 = 0.

    A weight below rounding error counts as zero there, since an update may have rounded it away.
    """
    if not log_values.size or log_values.min() > -np.inf:
        return float((weights * log_values).sum())
    counts = (log_values > -np.inf) | (weights > 1e-15)
    return float(np.multiply(weights, log_values, out=np.zeros(counts.shape), where=counts).sum())
