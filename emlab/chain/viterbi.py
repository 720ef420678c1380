"""Viterbi on one block. Lanes start from a guess and are corrected as in scaled.py.

With zeros in the transitions, the scores of hopeless states forget the guess very slowly. So a
state may also be entered at the price `floor`, from an imaginary state numbered K. A best path
that never does so is the best of the real chain; otherwise the pass is repeated with no floor.
"""

import numpy as np

from emlab.chain.blocks import FIRST, LAST
from emlab.chain.independent import weighted_total
from emlab.chain.scaled import CARRIED, ENDED, PREDICTED, SETTLED, hand_over
from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.bayes import LOWEST
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Mask, anywhere, load, maximum, splat, store, where
from emlab.compute.products import GROUP

FLOOR = -500.0


@kernel
def solve(
    floor: float,
    chain: Floats,
    bands: Ints,
    log_b: Floats,
    marks: Array,
    weight: Floats,
    low: int,
    high: int,
    pinned: int,
    tables: Floats,
    work: Floats,
    out: Floats,
    psi: Array,
    window: Ints,
) -> float:
    """Fill `window` (n,) with a block's path, in the order of its rows, and return its score.

    The arguments are those of `scaled.solve`, with the chain in logs. The message from the future
    is the state, and the score is -inf if there is no real path.
    """
    size, steps = len(log_b), len(window) // LANES
    delta, gains, past, future = tables[:size], tables[size:], out[size + 1 :], out[size + 3 :]
    pin = low if pinned >> FIRST & 1 else -1
    _sweep(
        chain[2 * size],
        chain[:size],
        bands[FIRST],
        floor,
        log_b,
        marks,
        pin,
        past[FIRST],
        delta,
        psi,
        gains,
        work[:size],
    )
    low_row, high_row = low % LANES * steps + low // LANES, high % LANES * steps + high // LANES
    _backtrack(delta, psi, high_row if pinned >> LAST & 1 else -1, int(future[LAST, 0]), window)
    for k in range(size):
        past[FIRST, k], past[LAST, k] = delta[k, low], delta[k, high]
    future[FIRST, 0], future[LAST, 0] = window[low_row], window[high_row]
    # A path that meets the imaginary state stays there.
    return weighted_total(gains, weight) if window[0] < size else -np.inf


@inline
def _best_predecessors(
    log_into: Floats, bands: Ints, floor: float, work: Floats, psi: Array, c: int
) -> None:
    """PREDICTED[j] = max over i of CARRIED[i] + log_into[j, i], and psi[j] its first argmax."""
    last = len(log_into) - 1
    for j0 in range(0, last + 1, 2):
        j1 = min(j0 + 1, last)
        low, high = bands[j0 // GROUP, 0], bands[j0 // GROUP, 1]
        best0 = best1 = splat(floor)
        from0 = from1 = splat(last + 1)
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


@inline
def _restart(lanes: Mask, log_start: Floats, work: Floats, psi: Array, c: int) -> None:
    """Begin a sequence in these lanes. Every state follows the last sequence's best final one."""
    best, final = splat(-np.inf), splat(0.0)
    for k in range(len(work)):
        delta = load(work, k, CARRIED)
        best, final = maximum(delta, best), where(delta > best, k, final)
    for k in range(len(work)):
        store(work, k, PREDICTED, where(lanes, log_start[k], load(work, k, PREDICTED)))
        store(psi, k, c, where(lanes, final, load(psi, k, c)))


@inline
def _sweep(
    log_start: Floats,
    log_into: Floats,
    bands: Ints,
    floor: float,
    log_b: Floats,
    marks: Array,
    pin: int,
    pinned: Floats,
    delta: Floats,
    psi: Array,
    gains: Floats,
    work: Floats,
) -> None:
    """Fill delta (K, n), psi (K + 1, n) and gains (1, n).

    delta is each state's best log-probability less the step's best, and psi the state before.
    The gains add up to the best path's log-probability.
    """
    n_states, width = log_b.shape
    for k in range(n_states):
        store(work, k, ENDED, 0.0)
    for attempt in range(LANES):
        hand_over(work, 1, 0.0)
        for c in range(0, width, LANES):
            shift, peak = splat(LOWEST), splat(LOWEST)
            for k in range(n_states):  # So that a far outlier does not round the past away.
                shift = maximum(load(log_b, k, c), shift)
            _best_predecessors(log_into, bands, floor, work, psi, c)
            store(psi, n_states, c, n_states)
            restart = load(marks, FIRST, c) > 0.0
            if anywhere(restart):
                _restart(restart, log_start, work, psi, c)
            for k in range(n_states):
                best = load(work, k, PREDICTED) + (load(log_b, k, c) - shift)
                store(work, k, CARRIED, best)
                peak = maximum(best, peak)
            store(gains, 0, c, where(peak > LOWEST, shift + peak, -np.inf))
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


@inline
def _backtrack(delta: Floats, psi: Array, pin: int, pinned: int, path: Ints) -> None:
    """Fill path (n,), in the order of the rows, through state `pinned` at any row `pin` >= 0.

    All lanes walk back side by side from their own best last state. Then each is corrected from
    the state in which the next lane begins, until the two paths meet.
    """
    steps = delta.shape[1] // LANES
    for lane in range(LANES):
        last, best = LANES * (steps - 1) + lane, 0
        for k in range(len(delta)):
            best = k if delta[k, last] > delta[best, last] else best
        path[lane * steps + steps - 1] = best
    for step in range(steps - 1, 0, -1):
        for lane in range(LANES):
            row = lane * steps + step
            state = np.uint64(path[np.uint64(row)])
            path[np.uint64(row - 1)] = psi[state, np.uint64(LANES * step + lane)]
    for lane in range(LANES - 1, 0, -1):
        _correct(psi, lane * steps - 1, psi[path[lane * steps], lane], (lane - 1) * steps, path)
    _correct(psi, pin, pinned, 0, path)


@inline
def _correct(psi: Array, row: int, state: int, first: int, path: Ints) -> None:
    steps = psi.shape[1] // LANES
    while row >= first and path[row] != state:
        path[row] = state
        row, state = row - 1, psi[state, LANES * (row % steps) + row // steps]
