"""Viterbi on one block. Lanes start from a guess and are corrected as in scaled.py."""

import numpy as np

from emlab.chain.blocks import FIRST, LAST
from emlab.chain.scaled import SETTLED, hand_over
from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, anywhere, load, maximum, splat, store, where
from emlab.compute.products import GROUP

_LOWEST = -np.finfo(np.float64).max


@inline
def _best_predecessors(
    log_into: Floats, bands: Ints, work: Floats, at: int, psi: Array, c: int
) -> None:
    """work[j, :8] = max over i of work[i, at : at + 8] + log_into[j, i], and psi its first argmax."""
    last = len(log_into) - 1
    for j0 in range(0, last + 1, 2):
        j1 = min(j0 + 1, last)
        best0 = best1 = splat(-np.inf)
        from0 = from1 = splat(0.0)
        for i in range(np.uint64(bands[j0 // GROUP, 0]), np.uint64(bands[j0 // GROUP, 1])):
            delta = load(work, i, at)
            path0, path1 = delta + log_into[j0, i], delta + log_into[j1, i]
            from0, from1 = where(path0 > best0, i, from0), where(path1 > best1, i, from1)
            best0, best1 = maximum(path0, best0), maximum(path1, best1)
        store(work, j0, 0, best0)
        store(work, j1, 0, best1)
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
    entering: Floats,
    work: Floats,
) -> None:
    """delta (K, n): each state's best log-probability less the step's best; psi: its predecessor."""
    n_states, width = log_b.shape
    carried, ended = LANES, 2 * LANES
    for k in range(n_states):
        store(work, k, ended, 0.0)
    for attempt in range(LANES):
        hand_over(work, ended, 1, 0.0, entering)
        for k in range(n_states):
            store(work, k, carried, load(entering, k, 0))
        for c in range(0, width, LANES):
            _best_predecessors(log_into, bands, work, carried, psi, c)
            restart = load(marks, FIRST, c) > 0.0
            shift, peak = splat(_LOWEST), splat(_LOWEST)
            for k in range(n_states):  # So that a far outlier does not round the past away.
                shift = maximum(load(log_b, k, c), shift)
            for k in range(n_states):
                best = where(restart, log_start[k], load(work, k, 0))
                best = maximum(best + (load(log_b, k, c) - shift), -np.inf)
                store(work, k, carried, best)
                peak = maximum(best, peak)
            for k in range(n_states):
                store(work, k, carried, load(work, k, carried) - peak)
            if c <= pin < c + LANES:
                for k in range(n_states):
                    work[k, carried + pin - c] = pinned[k]
            change = splat(0.0)
            for k in range(n_states):
                new = load(work, k, carried)
                if attempt:
                    difference = new - load(delta, k, c)  # NaN, and so ignored, if both are -inf.
                    change = maximum(maximum(difference, 0.0 - difference), change)
                store(delta, k, c, new)
            if attempt and not anywhere(change > SETTLED):
                return
        for k in range(n_states):
            store(work, k, ended, load(work, k, carried))


@kernel
def backtrack(delta: Floats, psi: Array, marks: Array, pin: int, pinned: int, path: Ints) -> bool:
    """Fill in the window's best path, through state `pinned` at column `pin`; False if none."""
    steps = delta.shape[1] // LANES
    state, possible = np.uint64(0), True
    for lane in range(LANES - 1, -1, -1):
        for step in range(min(steps, len(path) - lane * steps) - 1, -1, -1):
            c = np.uint64(LANES * step + lane)
            if marks[LAST, c]:
                for k in range(len(delta) - 1, -1, -1):
                    if delta[k, c] >= delta[state, c]:
                        state = np.uint64(k)
                possible &= delta[state, c] > -np.inf
            if c == pin:
                state = np.uint64(pinned)
            path[np.uint64(lane * steps + step)] = state
            state = np.uint64(psi[state, c])
    return possible
