"""Viterbi on one block. Lanes start from a guess and are corrected as in scaled.py."""

import numpy as np

from emlab.chain.blocks import FIRST, LAST
from emlab.chain.scaled import CARRIED, ENDED, PREDICTED, SETTLED, hand_over
from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, anywhere, load, maximum, splat, store, where
from emlab.compute.products import GROUP

_LOWEST = -np.finfo(np.float64).max


@inline
def _best_predecessors(log_into: Floats, bands: Ints, work: Floats, psi: Array, c: int) -> None:
    """PREDICTED[j] = max over i of CARRIED[i] + log_into[j, i], and psi[j] its first argmax."""
    last = len(log_into) - 1
    for j0 in range(0, last + 1, 2):
        j1 = min(j0 + 1, last)
        low, high = bands[j0 // GROUP, 0], bands[j0 // GROUP, 1]
        best0 = best1 = splat(-np.inf)
        from0 = from1 = splat(0.0)
        index = splat(low)
        for i in range(np.uint64(low), np.uint64(high)):
            delta = load(work, i, CARRIED)
            path0, path1 = delta + log_into[j0, i], delta + log_into[j1, i]
            from0, from1 = where(path0 > best0, index, from0), where(path1 > best1, index, from1)
            best0, best1 = maximum(path0, best0), maximum(path1, best1)
            index += 1.0
        store(work, j0, PREDICTED, best0)
        store(work, j1, PREDICTED, best1)
        store(psi, j0, c, from0)
        store(psi, j1, c, from1)


@kernel
def sweep(
    log_start: Floats,
    log_into: Floats,
    bands: Ints,
    log_b: Floats,
    marks: Array,
    pin: int,
    pinned: Floats,
    delta: Floats,
    psi: Array,
    work: Floats,
) -> None:
    """delta (K, n): each state's best log-probability less the step's best; psi: where from."""
    n_states, width = log_b.shape
    for k in range(n_states):
        store(work, k, ENDED, 0.0)
    for attempt in range(LANES):
        hand_over(work, 1, 0.0)
        for c in range(0, width, LANES):
            shift, peak = splat(_LOWEST), splat(_LOWEST)
            for k in range(n_states):  # So that a far outlier does not round the past away.
                shift = maximum(load(log_b, k, c), shift)
            _best_predecessors(log_into, bands, work, psi, c)
            restart = load(marks, FIRST, c) > 0.0
            if anywhere(restart):
                for k in range(n_states):
                    best = where(restart, log_start[k], load(work, k, PREDICTED))
                    store(work, k, PREDICTED, best)
            for k in range(n_states):
                best = load(work, k, PREDICTED) + (load(log_b, k, c) - shift)
                store(work, k, CARRIED, best)
                peak = maximum(best, peak)
            if c <= pin < c + LANES:
                for k in range(n_states):
                    store(work, k, CARRIED, load(work, k, CARRIED) - peak)
                    work[k, CARRIED + pin - c] = pinned[k]
                peak = splat(0.0)
            moved = attempt == 0
            for k in range(n_states):
                new = load(work, k, CARRIED) - peak
                if not moved:
                    old = load(delta, k, c)  # If both are -inf the difference is NaN: no change.
                    allowed = SETTLED * (1.0 - maximum(new, old))
                    moved = anywhere(maximum(new - old, old - new) > allowed)
                store(work, k, CARRIED, new)
                store(delta, k, c, new)
            if not moved:
                return
        for k in range(n_states):
            store(work, k, ENDED, load(work, k, CARRIED))


@kernel
def backtrack(delta: Floats, psi: Array, marks: Array, pin: int, pinned: int, path: Ints) -> bool:
    """Fill in the window's best path, through state `pinned` at column `pin`; False if none."""
    steps = delta.shape[1] // LANES
    state, possible = np.uint64(0), True
    for lane in range(LANES - 1, -1, -1):
        for step in range(min(steps, len(path) - lane * steps) - 1, -1, -1):
            c = np.uint64(LANES * step + lane)
            if marks[LAST, c]:
                best = -np.inf
                for k in range(len(delta)):
                    state = np.uint64(k) if delta[k, c] > best else state
                    best = max(best, delta[k, c])
                possible &= best > -np.inf
            if np.int64(c) == pin:
                state = np.uint64(pinned)
            path[np.uint64(lane * steps + step)] = state
            state = np.uint64(psi[state, c])
    return possible
