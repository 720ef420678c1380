"""The forward, backward and Viterbi recursions in log space, one step and one state at a time.

Every argument that is a probability is its logarithm. Arrays have a row for each observation, and
sequence s is rows bounds[s] to bounds[s + 1]. Following Rabiner, α_t and β_t are divided at each
step by c_t = P(o_t | o_1 … o_(t−1)), so that a long sequence costs no precision.

`start` has a row for each observation, and `a` a matrix for the move into each. If they are the
same for all, they have just one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.compile_cache import cached_kernel

# A term this far below the largest cannot change a sum of doubles.
_NEGLIGIBLE = -60.0


def _compiled(function: Callable[..., Any]) -> Any:
    return cached_kernel(function, nogil=True)


@_compiled
def _log_sum(terms: np.ndarray) -> float:
    """log Σ exp(terms). The largest term is taken out first, so nothing overflows."""
    largest = 0
    for i in range(len(terms)):
        if terms[i] > terms[largest]:
            largest = i
    if terms[largest] == -math.inf:
        return -math.inf
    total = 1.0
    for i in range(len(terms)):
        if i != largest and terms[i] - terms[largest] > _NEGLIGIBLE:
            total += math.exp(terms[i] - terms[largest])
    return terms[largest] + math.log(total)


@_compiled
def _at(rows: np.ndarray, t: int) -> int:
    """Where row t's entry is, in `start` or `a`."""
    return t if len(rows) > 1 else 0


@_compiled
def forward(
    start: np.ndarray, a: np.ndarray, b: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scaled α (N, K), which is P(i_t | o_1 … o_t), and c (N,)."""
    n_rows, n_states = b.shape
    alpha, c = np.full((n_rows, n_states), -np.inf), np.zeros(n_rows)
    terms, joint = np.empty(n_states), np.empty(n_states)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1]):
            at = _at(a, t)
            for j in range(n_states):
                if t == bounds[s]:
                    joint[j] = start[_at(start, t), j] + b[t, j]
                else:
                    for i in range(n_states):
                        terms[i] = alpha[t - 1, i] + a[at, i, j]
                    joint[j] = _log_sum(terms) + b[t, j]
            c[t] = _log_sum(joint)
            if c[t] == -math.inf:  # No path reaches this step.
                break
            for j in range(n_states):
                alpha[t, j] = joint[j] - c[t]
    return alpha, c


@_compiled
def backward(a: np.ndarray, b: np.ndarray, c: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The scaled β (N, K) of data that are possible."""
    n_states = b.shape[1]
    beta, terms = np.zeros(b.shape), np.empty(n_states)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 2, bounds[s] - 1, -1):
            at = _at(a, t + 1)
            for i in range(n_states):
                for j in range(n_states):
                    terms[j] = a[at, i, j] + (b[t + 1, j] - c[t + 1]) + beta[t + 1, j]
                beta[t, i] = _log_sum(terms)
    return beta


@_compiled
def count_transitions(
    a: np.ndarray, past: np.ndarray, future: np.ndarray, bounds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each matrix, the weighted sum of its ξ_t(i, j) = past[t, i] a_ij future[t + 1, j].

    These are not logarithms.
    """
    counts = np.zeros(a.shape)
    for s in range(len(bounds) - 1):
        for t in range(bounds[s], bounds[s + 1] - 1):
            at = _at(a, t + 1)
            for i in range(a.shape[1]):
                for j in range(a.shape[1]):
                    log_xi = past[t, i] + a[at, i, j] + future[t + 1, j]
                    if log_xi > -750.0:  # Below this, exp gives zero, and slowly.
                        counts[at, i, j] += weights[s] * math.exp(log_xi)
    return counts


@_compiled
def viterbi(start: np.ndarray, a: np.ndarray, b: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """A most probable path (N,) through data that are possible."""
    n_rows, n_states = b.shape
    path, came_from = np.zeros(n_rows, np.int64), np.zeros((n_rows, n_states), np.int32)
    delta, previous = np.empty(n_states), np.empty(n_states)
    for s in range(len(bounds) - 1):
        first, stop = bounds[s], bounds[s + 1]
        for t in range(first, stop):
            at = _at(a, t)
            for j in range(n_states):
                if t == first:
                    best = start[_at(start, t), j]
                else:
                    best = -math.inf
                    for i in range(n_states):
                        if previous[i] + a[at, i, j] > best:
                            best, came_from[t, j] = previous[i] + a[at, i, j], i
                delta[j] = best + b[t, j]
            for j in range(n_states):
                if delta[j] > delta[path[t]]:
                    path[t] = j
            for j in range(n_states):  # Only differences matter, and small numbers round less.
                previous[j] = delta[j] - delta[path[t]]
        for t in range(stop - 1, first, -1):
            path[t - 1] = came_from[t, path[t]]
    return path
