"""The forward sweep over one segment, in scaled probabilities. segments.py describes the layout."""

import math

from emlab.chain.operators import Operator, push, start_of
from emlab.chain.segments import FIRST, Loaded
from emlab.chain.stitch import LOW, Ends, differ, guess
from emlab.chain.tables import FLOOR, Tables
from emlab.chain.work import Work, write_lane
from emlab.compute.arrays import Floats
from emlab.compute.elementary import log
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import (
    LANES,
    Vector,
    anywhere,
    from_lane_before,
    lanes_in,
    load,
    maximum,
    minimum,
    splat,
    split_exponent,
    store,
    total,
    where,
)
from emlab.compute.processor import prefetch

GAVE_UP = -1  # In place of a number of steps: the chain did not forget its guess within a lane.
AHEAD = 4 * LANES  # Columns between the one in use and the one that is being fetched.


@inline
def sweep_forward(
    operator: Operator, floor: float, loaded: Loaded, ends: Ends, tables: Tables, work: Work
) -> tuple[int, Vector]:
    """Fill α and the normalisers, adding `floor` to every transition.

    A lane that starts inside a sequence does not know its first vector, so it starts from a guess.
    The sweep is then repeated from the vectors on which the lanes before ended, until it
    reproduces what is stored. A chain forgets its start, so that usually takes a few steps; one
    that never does takes eight sweeps, which is the sequential recursion. If the first lane
    starts from a guess too, those would be wasted, so it gives up after two.

    Returns the steps that forgetting took (a whole lane's if it took longer) or GAVE_UP, and the
    least P(state | the data before).
    """
    b, marks, joint, pushed = loaded.b, loaded.marks, work.carried, work.pushed
    n_states, n_steps = len(joint), marks.shape[1]
    least, normaliser = splat(1.0), splat(1.0)
    guess(ends, 1.0 / n_states, joint)
    for attempt in range(2 if ends.past_guessed else LANES):
        for k in range(n_states):
            alpha = load(joint, k, 0) * normaliser
            store(joint, k, 0, from_lane_before(alpha, 1.0 / n_states))
        normaliser = splat(1.0)
        for step in range(n_steps):
            c = LANES * step
            # The vector is normalised after the product, so the division can run alongside it.
            push(operator, c, joint, pushed)
            added = splat(floor)  # A sequence's start is taken as it is, with no floor.
            if marks[FIRST, step]:
                first = lanes_in(marks[FIRST, step])
                for k in range(n_states):
                    store(pushed, k, 0, where(first, start_of(operator, k, c), load(pushed, k, 0)))
                normaliser, added = where(first, 1.0, normaliser), where(first, 0.0, floor)
            mass, lowest = splat(-0.0), splat(1.0)  # The compiler can leave out adding -0.0.
            for k in range(n_states):
                prediction = load(pushed, k, 0) * normaliser + added
                lowest = minimum(prediction, lowest)
                store(joint, k, 0, prediction * load(b, k, c))
                mass += load(joint, k, 0)
                prefetch(b, k, c + AHEAD)
            least = minimum(where(added > 0.0, lowest, 1.0), least)
            # At the segment's edge, the neighbour's vector replaces what the halo has found.
            if ends.past_given and step == ends.low // LANES:
                write_lane(joint, ends.low % LANES, ends.past[LOW])
                mass = where(lanes_in(1 << ends.low % LANES), 1.0, mass)
            if attempt > 0 and _reproduces(joint, tables.alpha, c):
                return (step + 1 if attempt == 1 else n_steps), least
            normaliser = 1.0 / mass
            store(tables.normaliser, 0, c, normaliser)
            for k in range(n_states):
                store(tables.alpha, k, c, load(joint, k, 0))
                prefetch(tables.alpha, k, c + AHEAD)
    return (GAVE_UP if ends.past_guessed else n_steps), least


@inline
def _reproduces(joint: Floats, alpha: Floats, c: int) -> bool:
    for k in range(len(joint)):
        if anywhere(differ(load(joint, k, 0), load(alpha, k, c))):
            return False
    return True


@inline
def log_likelihood_in(tables: Tables, weight: Floats) -> tuple[float, Vector]:
    """The log-likelihood, and the largest normaliser, over the columns that count."""
    sums, largest, unusual = splat(0.0), splat(1.0), splat(0.0)
    # A log is dear, so the normalisers are multiplied together and share one. The product's
    # exponent is kept apart, or it would overflow.
    product, exponents = splat(1.0), splat(0.0)
    for c in range(0, weight.shape[1], LANES):
        w = load(weight, 0, c)
        normaliser = where(w > 0.0, load(tables.normaliser, 0, c), 1.0)
        sums += where(w > 0.0, w * load(tables.shift, 0, c), 0.0)
        largest, unusual = maximum(normaliser, largest), maximum(where(w == 1.0, 0.0, w), unusual)
        product, exponent = split_exponent(product * normaliser)
        exponents += exponent - (2.0**52 + 1023)
    if not anywhere(unusual > 0.0):
        return total(sums - (exponents * math.log(2) + log(product))), largest
    for c in range(0, weight.shape[1], LANES):  # Some weight is neither 0 nor 1.
        w = load(weight, 0, c)
        sums -= where(w > 0.0, w * log(load(tables.normaliser, 0, c)), 0.0)
    return total(sums), largest


@kernel
def normalise(alpha: Floats, normaliser: Floats) -> None:
    """Turn α into P(state | the data up to here). What the floor alone could give becomes 0."""
    for k in range(len(alpha)):
        for c in range(0, alpha.shape[1], LANES):
            joint = load(alpha, k, c)
            store(alpha, k, c, where(joint > 2 * FLOOR, joint * load(normaliser, 0, c), 0.0))
