"""Drawing state paths, from the chain and from its posterior."""

import math

import numpy as np

from emlab.chain.plain import Chain, first_marks, first_rows, last_rows
from emlab.compute.arrays import Array, Floats, Ints, log_or_never
from emlab.compute.jit import inline, kernel


@inline
def _pick(cumulative: Floats, uniform: float) -> int:
    """The first index whose cumulative weight exceeds that share of the total."""
    threshold, index = uniform * cumulative[-1], 0
    for k in range(len(cumulative) - 1):
        index += cumulative[k] <= threshold
    return index


@kernel
def _pick_each(cumulative: Floats, uniform: Floats, states: Ints) -> None:
    for i in range(len(states)):
        states[i] = _pick(cumulative[i], uniform[i])


@kernel
def _walk(
    begin: int, end: int, cumulative: Floats, is_first: Array, uniform: Floats, path: Ints
) -> None:
    for t in range(begin, end):
        if not is_first[t]:
            path[t] = _pick(
                cumulative[min(t - begin, len(cumulative) - 1), path[t - 1]], uniform[t]
            )


@kernel
def _walk_back(
    begin: int,
    into: Floats,
    alpha: Floats,
    in_logs: bool,
    is_first: Array,
    uniform: Floats,
    work: Floats,
    path: Ints,
) -> None:
    """Draw the state before each of a stretch of rows. `into` has their transposed matrices.

    A row that begins a sequence says nothing about the row before, which then ends one.
    """
    for step in range(len(uniform) - 1, -1, -1):
        t = begin + step - 1
        if t < 0:
            break
        is_last = is_first[t + 1]
        moves = into[min(step, len(into) - 1), 0 if is_last else path[t + 1]]
        for i in range(len(work)):
            if is_last:
                work[i] = alpha[t, i]
            else:
                work[i] = alpha[t, i] + moves[i] if in_logs else alpha[t, i] * moves[i]
        peak, mass = -math.inf, 0.0
        if in_logs:
            for i in range(len(work)):
                peak = max(peak, work[i])
        for i in range(len(work)):
            mass += math.exp(work[i] - peak) if in_logs else work[i]
            work[i] = mass
        path[t] = _pick(work, uniform[step])


@kernel
def _walk_until_end(
    cumulative: Floats, most: int, uniform: Floats, path: Ints, lengths: Ints, at: Ints
) -> int:
    """Go on from `at` = (sequence, state) while the numbers last. Returns the steps taken.

    `cumulative` has a last row for the start, and a last column for the end: both are state K.
    """
    (sequence, state), between, taken = at, len(cumulative) - 1, 0
    for number in uniform:
        if sequence == len(lengths):
            break
        state = between if lengths[sequence] == most else _pick(cumulative[state], number)
        if state == between:
            sequence += 1
        else:
            path[taken] = state
            taken += 1
            lengths[sequence] += 1
    at[0], at[1] = sequence, state
    return taken


def sample_until_end(
    start: Floats, transition: Floats, count: int, most: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Paths end to end, and their lengths. `transition` is (K, K + 1), with the ends last."""
    cumulative = np.vstack([transition, np.append(start, 0.0)]).cumsum(axis=1)
    lengths, at = np.zeros(count, np.int64), np.array([0, len(start)])
    parts: list[Ints] = []
    while at[0] < count:
        path = np.empty(2 ** min(8 + len(parts), 20), np.int64)
        taken = _walk_until_end(cumulative, most, rng.random(len(path)), path, lengths, at)
        parts.append(path[:taken])
    return np.concatenate(parts), lengths


def sample_starts(chain: Chain, rows: Ints, uniform: Floats) -> Ints:
    """The first states of sequences that begin at these rows, from a uniform number for each."""
    states = np.empty(len(rows), np.int64)
    _pick_each(np.ascontiguousarray(chain.start(rows).cumsum(axis=1)), uniform, states)
    return states


def sample_chain(chain: Chain, offsets: Ints, rng: np.random.Generator) -> Ints:
    """Paths of the Markov chain, end to end, (N,)."""
    path = np.empty(offsets[-1], np.int64)
    firsts, is_first = first_rows(offsets), first_marks(offsets)
    uniform = rng.random(len(path))
    path[firsts] = sample_starts(chain, firsts, uniform[firsts])
    for begin, end, matrices in chain.stretches(len(path)):
        _walk(begin, end, matrices.cumsum(axis=2), is_first, uniform, path)
    return path


def sample_backward(
    filtered: Floats,
    chain: Chain,
    in_logs: bool,
    offsets: Ints,
    count: int,
    rng: np.random.Generator,
) -> Ints:
    """Paths drawn from P(path | O), (count, N), given the filter (N, K), which may be in logs."""
    n_rows, n_states = filtered.shape
    paths, work = np.empty((count, n_rows), np.int64), np.empty(n_states)
    is_first = first_marks(offsets)
    if chain.ends is not None:  # The last rows also know that the sequence ended there.
        filtered, last = filtered.copy(), last_rows(offsets)
        ended = (
            filtered[last] + log_or_never(chain.ends) if in_logs else filtered[last] * chain.ends
        )
        filtered[last] = ended
    for begin, end, matrices in chain.stretches(n_rows, in_logs, backward=True):
        into = matrices.swapaxes(1, 2).copy()
        # The last stretch also draws the last row, as the one before a row that would follow it.
        n_draws = end - begin + (end == n_rows)
        for path in paths:
            uniform = rng.random(n_draws)
            _walk_back(begin, into, filtered, in_logs, is_first, uniform, work, path)
    return paths
