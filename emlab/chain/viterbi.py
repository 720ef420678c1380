"""Viterbi on one segment. Lanes start from a guess and are corrected as in forward.py.

With zeros in the transitions, the scores of hopeless states forget the guess very slowly. So a
state may also be entered at the price `floor`, from an imaginary state numbered K. A best path
that never does so is the best of the real chain; otherwise the pass is repeated with no floor.

The textbook's table ψ is not kept. To note the best origin of every state costs more than the
maxima themselves, and the way back needs that of only one state a step, so it is found again there.
"""

from typing import NamedTuple

import numpy as np

from emlab.chain.forward import AHEAD
from emlab.chain.independent import weighted_total
from emlab.chain.operators import Operator, Targets, best, origins, start_of
from emlab.chain.segments import FIRST, Loaded
from emlab.chain.stitch import HIGH, LOW, SETTLED, Ends, guess, leave_unsolved
from emlab.chain.work import WORK_ARRAYS, Work, work_in, work_memory, write_lane
from emlab.compute.arrays import Array, Floats, Ints, reused, scratch
from emlab.compute.bayes import LOWEST
from emlab.compute.jit import inline, kernel, specialised
from emlab.compute.lanes import (
    LANES,
    Vector,
    anywhere,
    from_lane_after,
    from_lane_before,
    lanes_in,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from emlab.compute.processor import prefetch, sized_vectors

FLOOR = -500.0  # A log-probability, relative to the best path so far.


class Trellis(NamedTuple):
    """What `solve` computes for each column, and its scratch memory."""

    # (K, n + 16): each state's best log-probability, less the column's best. At column n are the
    # vectors from which the lanes start.
    delta: Floats
    gains: Floats  # (1, n): these add up to the best path's log-probability
    states: Floats  # (1, n): the best path
    targets: Array  # (1, 8): the path's states at one step, as indices
    spare: Floats  # For `Work`.


@reused
def workspace(n_states: int, width: int) -> Trellis:
    """A thread's scratch memory for one segment."""
    delta, rows = scratch("tables", n_states, width + 2 * LANES), scratch("path", 2, width)
    targets = scratch("targets", 1, LANES, np.uint32)
    return Trellis(delta, rows[:1], rows[1:], targets, work_memory(n_states))


@specialised
@kernel
def solve(
    size: int,
    floor: float,
    operator: Operator,
    loaded: Loaded,
    ends: Ends,
    trellis: Trellis,
    skip: int,
    path: Ints,
) -> float:
    """Fill `path`, and return its score, or -inf if there is no real path.

    The path is that of the segment's own rows, which begin `skip` rows into it. The operator is in
    logs, and `size` comes from `kernel_size`. `ends.future` gets the path's state at each edge.
    """
    work = work_in(sized_vectors(trellis.spare, WORK_ARRAYS, size))
    return _solve(floor, operator, loaded, ends, trellis, work, skip, path)


@inline
def _solve(
    floor: float,
    operator: Operator,
    loaded: Loaded,
    ends: Ends,
    trellis: Trellis,
    work: Work,
    skip: int,
    path: Ints,
) -> float:
    if not _sweep(operator, floor, loaded, ends, trellis, work) and ends.past_guessed:
        leave_unsolved(ends.past)
        leave_unsolved(ends.future)
        return np.nan
    delta, states, n_states = trellis.delta, trellis.states[0], len(work.carried)
    for k in range(len(ends.lanes)):
        store(ends.lanes, k, 0, load(delta, k, len(states) - LANES))
    _trace(operator, floor, loaded.marks, ends, trellis, n_states, skip, path)
    for k in range(n_states):
        ends.past[LOW, k], ends.past[HIGH, k] = delta[k, ends.low], delta[k, ends.high]
        ends.future[LOW, k], ends.future[HIGH, k] = states[ends.low], states[ends.high]
    # Traced back, a path that meets the imaginary state stays in it, so its first state shows that.
    if states[0] == n_states:
        return -np.inf
    return weighted_total(trellis.gains, loaded.weight)


@inline
def _sweep(
    operator: Operator, floor: float, loaded: Loaded, ends: Ends, trellis: Trellis, work: Work
) -> bool:
    """Fill δ and the gains. Returns whether all lanes were seen to forget their guesses."""
    log_b, carried, predicted = loaded.b, work.carried, work.pushed
    n_states = len(carried)
    guess(ends, 0.0, carried)
    for attempt in range(2 if ends.past_guessed else LANES):
        for k in range(n_states):
            store(carried, k, 0, from_lane_before(load(carried, k, 0), 0.0))
            store(trellis.delta, k, log_b.shape[1], load(carried, k, 0))
        for step in range(loaded.marks.shape[1]):
            c = LANES * step
            shift, peak = splat(LOWEST), splat(LOWEST)
            for k in range(n_states):  # So that a far outlier does not round the past away.
                shift = maximum(load(log_b, k, c), shift)
                prefetch(log_b, k, c + AHEAD)
            best(operator, c, carried, predicted, floor)
            if loaded.marks[FIRST, step]:
                first = lanes_in(loaded.marks[FIRST, step])
                for k in range(n_states):
                    continued = load(predicted, k, 0)
                    store(predicted, k, 0, where(first, start_of(operator, k, c), continued))
            for k in range(n_states):
                score = load(predicted, k, 0) + (load(log_b, k, c) - shift)
                store(carried, k, 0, score)
                peak = maximum(score, peak)
            store(trellis.gains, 0, c, where(peak > LOWEST, shift + peak, -np.inf))
            for k in range(n_states):
                store(carried, k, 0, load(carried, k, 0) - peak)
            if ends.past_given and step == ends.low // LANES:
                write_lane(carried, ends.low % LANES, ends.past[LOW])
            if attempt > 0 and _reproduces(carried, trellis.delta, c):
                return True
            for k in range(n_states):
                store(trellis.delta, k, c, load(carried, k, 0))
                prefetch(trellis.delta, k, c + AHEAD)
    return False


@inline
def _reproduces(carried: Floats, delta: Floats, c: int) -> bool:
    for k in range(len(carried)):
        new, old = load(carried, k, 0), load(delta, k, c)
        # If both are -inf the difference is NaN, which counts as no change.
        if anywhere(maximum(new - old, old - new) > SETTLED * (1.0 - maximum(new, old))):
            return False
    return True


@inline
def _trace(
    operator: Operator,
    floor: float,
    marks: Array,
    ends: Ends,
    trellis: Trellis,
    n_states: int,
    skip: int,
    path: Ints,
) -> None:
    """Fill the states and the path.

    All lanes walk back side by side from their own best last state. Then they walk again, from
    where the lanes after them came out, until they meet what is stored.
    """
    delta, targets, n_steps = trellis.delta, trellis.targets, marks.shape[1]
    # The next segment may have settled the state at the high edge. NaN says that it has not.
    settled = ends.future[HIGH, 0] if ends.future_given else np.nan
    state = final = _best_states(delta, LANES * (n_steps - 1), n_states)
    for attempt in range(LANES):
        for step in range(n_steps - 1, -1, -1):
            c = LANES * step
            if step == ends.high // LANES and not np.isnan(settled):
                state = where(lanes_in(1 << ends.high % LANES), settled, state)
            if attempt > 0:
                stored = load(trellis.states, 0, c)
                if not anywhere(maximum(state, stored) > minimum(state, stored)):
                    return
            store(trellis.states, 0, c, state)
            store(targets, 0, 0, minimum(state, n_states - 1))
            for lane in range(LANES):
                row = np.uint64(lane * n_steps + step - skip)  # Huge, if it is before the first.
                if row < np.uint64(len(path)):
                    path[row] = targets[0, lane]
            before = c - LANES if step else LANES * n_steps
            origin = origins(
                operator, c, Targets(state, targets[0]), delta, before, n_states, floor
            )
            if marks[FIRST, step]:  # The sequence before this one ends in its best state.
                first = lanes_in(marks[FIRST, step])
                origin = where(first, _best_states(delta, before, n_states), origin)
            state = where(state == n_states, state, origin)
        state = where(lanes_in(1 << LANES - 1), final, from_lane_after(state, 0.0))


@inline
def _best_states(delta: Floats, c: int, n_states: int) -> Vector:
    """In each lane, the first state whose score is the highest."""
    top, state = splat(-np.inf), splat(0.0)
    for k in range(n_states):
        score = load(delta, k, c)
        top, state = maximum(score, top), where(score > top, k, state)
    return state
