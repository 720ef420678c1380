"""The backward sweep over one segment, with the posteriors and their sums.

It carries the *arrival* b_t β_t. With n_t for the forward sweep's normaliser,

    β_t = n_t A arrival_(t+1),    γ_t = α_t β_t,    ξ_t(i, j) = n_t α_t(i) a_ij arrival_(t+1)(j).

The posterior of a move that the floor invents is ξ with FLOOR in place of a_ij. Summed over i and
j, that is the step's *doubt*, FLOOR n_t Σ_j arrival_(t+1)(j). It also bounds the posterior of a
density that was raised to the floor.
"""

from typing import NamedTuple

from emlab.chain.forward import AHEAD
from emlab.chain.operators import Operator, pairs, push, start_of
from emlab.chain.segments import FIRST, LAST, Loaded
from emlab.chain.stitch import HIGH, LOW, Ends, differ
from emlab.chain.tables import BACKWARD, COUNT, FLOOR, NEGLIGIBLE, SMOOTH, Tables
from emlab.chain.work import Work, fill, read_lane, write_lane
from emlab.compute.arrays import Floats
from emlab.compute.jit import inline
from emlab.compute.lanes import (
    LANES,
    Vector,
    anywhere,
    from_lane_after,
    lanes_in,
    load,
    minimum,
    splat,
    store,
    total,
    where,
)
from emlab.compute.processor import prefetch


class Sums(NamedTuple):
    """What the stage COUNT fills."""

    starts: Floats  # (K,): Σγ_1
    pairs: Floats  # Σξ, laid out like the backward operator's weights
    arrivals: Floats  # (K, a stretch of columns): scratch, in which the terms of `pairs` wait


@inline
def sweep_backward(
    stage: int,
    operator: Operator,
    loaded: Loaded,
    ends: Ends,
    tables: Tables,
    work: Work,
    sums: Sums,
    forgetting: int,
) -> bool:
    """After the forward sweep, fill the other tables. Returns whether any column is lost.

    A lane needs the arrival at the first step of the lane after it. A *rehearsal*, which stores
    no posteriors, finds it by going back through that lane's first steps from a guess. The full
    sweep finds it again, and if the two differ, whole lanes are rehearsed until they agree.
    `forgetting` is the number of steps in which the forward sweep forgot its own guess.
    """
    arrival, assumed = work.carried, work.assumed
    n_steps = loaded.marks.shape[1]
    # A lane that ends with its sequence needs nothing from the next.
    self_contained = lanes_in(loaded.marks[LAST, n_steps - 1])
    fill(arrival, 1.0)
    # Both directions forget through the same steps' matrices, so they take about as long.
    steps, rehearsing = min(forgetting + forgetting // 2 + 4, n_steps), True
    if loaded.marks[LAST, n_steps - 1] == 2**LANES - 1:  # Then there is nothing to rehearse.
        steps = 0
    for attempt in range(LANES + 1):
        this_stage = BACKWARD if rehearsing else stage
        lost = _go_back(this_stage, operator, loaded, ends, tables, work, sums, steps)
        settled = attempt > 0
        for k in range(len(arrival)):
            found = where(self_contained, 1.0, from_lane_after(load(arrival, k, 0), 1.0))
            settled = settled and not anywhere(differ(found, load(assumed, k, 0)))
            store(arrival, k, 0, found)
            store(assumed, k, 0, found)
        if settled and this_stage == stage:
            break
        # Each sweep of whole lanes settles one more, so the last attempt starts from the truth.
        likely_right = settled or (attempt == 0 and forgetting < n_steps) or attempt == LANES - 1
        steps, rehearsing = n_steps, not likely_right
    return anywhere(lost > 0.0)


@inline
def _go_back(
    stage: int,
    operator: Operator,
    loaded: Loaded,
    ends: Ends,
    tables: Tables,
    work: Work,
    sums: Sums,
    n_steps: int,
) -> Vector:
    """Go back through the first `n_steps`. Returns the weight of the columns that are lost.

    The moves are counted after each stretch of steps, as one matrix product of α and the arrivals.
    """
    arrival, beta = work.carried, work.pushed
    n_states, stretch = len(arrival), sums.arrivals.shape[1] // LANES
    lost, invented = splat(0.0), splat(0.0)
    if stage == COUNT:
        fill(work.starts, 0.0)
        for i in range(sums.pairs.size):
            sums.pairs.flat[i] = 0.0
    for stop in range(n_steps, 0, -stretch):
        begin = max(stop - stretch, 0)
        for step in range(stop - 1, begin - 1, -1):
            c = LANES * step
            if step == ends.high // LANES or step == ends.low // LANES:
                _at_edges(ends, step, arrival)
            weight = load(loaded.weight, 0, c)
            if stage == COUNT:
                factor = weight * load(tables.normaliser, 0, c)
                _keep_arrival(arrival, factor, loaded, step, sums.arrivals, c - LANES * begin)
            doubt = _step(operator, loaded, tables, step, work)
            lost_here = where(doubt < NEGLIGIBLE, 0.0, weight)
            store(tables.lost, 0, c, lost_here)
            lost += lost_here
            invented += where(doubt < NEGLIGIBLE, weight * doubt, 0.0)
            if stage >= SMOOTH:
                _posterior(beta, weight, doubt, tables, c)
            if stage == COUNT and loaded.marks[FIRST, step]:
                first = lanes_in(loaded.marks[FIRST, step])
                for k in range(n_states):
                    gamma = where(first, load(tables.gamma, k, c), 0.0)
                    store(work.starts, k, 0, load(work.starts, k, 0) + gamma)
        if stage == COUNT:
            count = LANES * (stop - begin)
            pairs(operator, tables.alpha, LANES * begin, sums.arrivals, count, sums.pairs)
        # α β sums to one, but for rounding errors. They are taken out before they can add up.
        mass = splat(0.0)
        for k in range(n_states):
            mass += load(tables.alpha, k, LANES * begin) * load(beta, k, 0)
        correction = 1.0 / mass
        for k in range(n_states):
            store(arrival, k, 0, load(arrival, k, 0) * correction)
    if stage == COUNT:
        _finish_sums(operator, work.starts, total(invented), sums)
    return lost


@inline
def _finish_sums(operator: Operator, starts: Floats, invented: float, sums: Sums) -> None:
    """Put in the factors a_ij. A count that invented paths alone could give becomes zero."""
    for k in range(len(starts)):
        sums.starts[k] = total(load(starts, k, 0))
    for i in range(sums.pairs.size):
        count = sums.pairs.flat[i] * operator.weights.flat[i]
        sums.pairs.flat[i] = count if count > 2 * invented else 0.0


@inline
def _at_edges(ends: Ends, step: int, arrival: Floats) -> None:
    """Take in, or report, the arrivals that cross the segment's edges at this step."""
    if step == ends.high // LANES:
        if ends.future_given:
            write_lane(arrival, ends.high % LANES, ends.future[HIGH])
        read_lane(arrival, ends.high % LANES, ends.future[HIGH])
    if step == ends.low // LANES:
        read_lane(arrival, ends.low % LANES, ends.future[LOW])


@inline
def _keep_arrival(
    arrival: Floats, weight: Vector, loaded: Loaded, step: int, out: Floats, at: int
) -> None:
    """Store weight * arrival, or zero at a sequence's last step, which no move leaves."""
    weight = where(lanes_in(loaded.marks[LAST, step]), 0.0, weight)
    for k in range(len(arrival)):
        # A sequence of weight zero may be impossible, and its arrivals NaN.
        store(out, k, at, where(weight > 0.0, weight * load(arrival, k, 0), 0.0))


@inline
def _step(operator: Operator, loaded: Loaded, tables: Tables, step: int, work: Work) -> Vector:
    """From the next step's arrival, find this step's β and arrival. Returns the step's doubt."""
    arrival, beta, c = work.carried, work.pushed, LANES * step
    arrivals = load(arrival, 0, 0)
    for k in range(1, len(arrival)):
        arrivals += load(arrival, k, 0)
    push(operator, c, arrival, beta)
    normaliser = load(tables.normaliser, 0, c)
    doubt = FLOOR * normaliser * arrivals
    if loaded.marks[LAST, step]:
        last = lanes_in(loaded.marks[LAST, step])
        doubt = where(last, FLOOR * normaliser, doubt)
        for k in range(len(arrival)):
            store(beta, k, 0, where(last, start_of(operator, k, c), load(beta, k, 0)))
    for k in range(len(arrival)):
        # The floor under the transitions adds exactly `doubt`.
        store(beta, k, 0, load(beta, k, 0) * normaliser + doubt)
        store(arrival, k, 0, load(beta, k, 0) * load(loaded.b, k, c))
        prefetch(loaded.b, k, c - AHEAD)
    return doubt


@inline
def _posterior(beta: Floats, weight: Vector, doubt: Vector, tables: Tables, c: int) -> None:
    """Store weight * γ.

    A state that cannot be reached here still has up to `doubt`, from the paths that were invented.
    Its posterior must be exactly zero, or EM would give it data.
    """
    for k in range(len(beta)):
        gamma = load(tables.alpha, k, c) * load(beta, k, 0)
        store(tables.gamma, k, c, where(gamma > 2.0 * doubt, weight * minimum(gamma, 1.0), 0.0))
        prefetch(tables.alpha, k, c - AHEAD)
        prefetch(tables.gamma, k, c - AHEAD)
