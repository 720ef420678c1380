"""Forward-backward on one block, in scaled probabilities. The layout is described in blocks.py.

**Lanes.** A lane that starts inside a sequence does not know its first vector, so it starts from
a guess. The sweep is then repeated from the vectors on which the neighbouring lanes ended, until
it reproduces what is stored. A chain forgets its start, so that usually takes a few steps; one
that never does takes eight sweeps, which is the sequential recursion.

**Underflow.** FLOOR is added to every transition, and no positive density lies below FLOOR times
the step's largest, so no path is ever lost. The paths that this invents have, at step t, a
posterior of at most K FLOOR / z, where z is the sum over states of prediction * density * beta.
While z stays above TRUSTED they are far below rounding error; a sequence in which it does not is
done again in log space.
"""

import math

import numpy as np

from emlab.chain.blocks import FIRST
from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.elementary import exp, log
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, anywhere, load, maximum, minimum, splat, store, total, where
from emlab.compute.products import multiply

FLOOR = 1e-150
TRUSTED = 1e-128
SETTLED = 1e-12  # Relative difference, in every entry, at which two vectors are the same.

_LOG_FLOOR = math.log(FLOOR)
_TINY = 1e-300  # Stands in for a sum of zero, so that an impossible step makes no NaN.
_LOWEST = -np.finfo(np.float64).max


@kernel
def exponentiate(b: Floats, shift: Floats) -> None:
    """Turn log-densities (K, n) into densities relative to each column's largest, kept in shift."""
    for c in range(0, b.shape[1], LANES):
        peak = splat(_LOWEST)
        for k in range(len(b)):
            peak = maximum(load(b, k, c), peak)
        store(shift, 0, c, peak)
    for k in range(len(b)):
        for c in range(0, b.shape[1], LANES):
            log_b = load(b, k, c)
            relative = exp(maximum(log_b - load(shift, 0, c), _LOG_FLOOR))
            store(b, k, c, where(log_b > -np.inf, relative, 0.0))


@kernel
def sweep(
    side: int,
    start: Floats,
    matrix: Floats,
    bands: Ints,
    b: Floats,
    marks: Array,
    pin: int,
    pinned: Floats,
    out: Floats,
    scale: Floats,
    entering: Floats,
    work: Floats,
) -> None:
    """The recursion out_t = matrix @ normalised(out * b at the step before), from either side.

    From FIRST, with the start and the transposed transitions, out is P(state t | data before t)
    and scale is P(observation t | data before t). From LAST, with ones and the transitions, out
    is beta. Column `pin`, unless negative, is set to the vector `pinned`. `entering` (K, 8) is
    left with the normalised vector that precedes each lane; `work` (K, 24) is scratch.
    """
    n_states, width = b.shape
    predicted, carried, ended = 0, LANES, 2 * LANES
    origin, stride = (0, LANES) if side == FIRST else (width - LANES, -LANES)
    for k in range(n_states):
        store(work, k, ended, 1.0 / n_states)
    for attempt in range(LANES):
        hand_over(work, ended, 1 if side == FIRST else -1, 1.0 / n_states, entering)
        for k in range(n_states):
            store(work, k, carried, load(entering, k, 0))
        for step in range(width // LANES):
            c = origin + stride * step
            multiply(matrix, bands, work, carried, work, predicted, FLOOR)
            restart = load(marks, side, c) > 0.0
            if anywhere(restart):
                for k in range(n_states):
                    store(work, k, predicted, where(restart, start[k], load(work, k, predicted)))
            if c <= pin < c + LANES:
                for k in range(n_states):
                    work[k, predicted + pin - c] = pinned[k]
            if attempt and _same(work, predicted, out, c):
                return
            mass = splat(_TINY)
            for k in range(n_states):
                prediction = load(work, k, predicted)
                store(out, k, c, prediction)
                joint = prediction * load(b, k, c)
                store(work, k, carried, joint)
                mass += joint
            store(scale, 0, c, mass)
            inverse = 1.0 / mass
            for k in range(n_states):
                store(work, k, carried, load(work, k, carried) * inverse)
        for k in range(n_states):
            store(work, k, ended, load(work, k, carried))


@inline
def hand_over(work: Floats, ended: int, direction: int, guess: float, entering: Floats) -> None:
    """Give each lane the vector on which its neighbour ended, and the outermost a guess."""
    for k in range(len(entering)):
        for lane in range(LANES):
            neighbour = lane - direction
            entering[k, lane] = work[k, ended + neighbour] if 0 <= neighbour < LANES else guess


@inline
def _same(new: Floats, new_at: int, old: Floats, old_at: int) -> bool:
    for k in range(len(old)):
        a, b = load(new, k, new_at), load(old, k, old_at)
        if anywhere(maximum(a - b, b - a) > SETTLED * a):
            return False
    return True


@kernel
def score(scale: Floats, shift: Floats, weight: Floats) -> tuple[float, float]:
    """The log-likelihood, and a lower bound on the smallest scale, over columns that count."""
    sums, inverses = splat(0.0), splat(0.0)
    for c in range(0, scale.shape[1], LANES):
        w, mass = load(weight, 0, c), load(scale, 0, c)
        sums += where(w > 0.0, w * (log(mass) + load(shift, 0, c)), 0.0)
        inverses = maximum(where(w > 0.0, 1.0 / mass, 0.0), inverses)
    return total(sums), 1.0 / (total(inverses) + 1.0)


@kernel
def combine(
    alpha: Floats, b: Floats, beta: Floats, scale: Floats, marks: Array, weight: Floats, z: Floats
) -> bool:
    """Turn the two sweeps into posteriors, in place, and say whether every z can be trusted.

    `alpha` comes as the predictions and leaves as the filtered probabilities; `beta` leaves as
    weight * gamma; `b` leaves such that weight * xi_t(i, j) = alpha_t(i) a_ij b_(t+1)(j).
    """
    smallest = splat(1.0)
    for c in range(0, b.shape[1], LANES):
        overlap, inverse_scale = splat(_TINY), 1.0 / load(scale, 0, c)
        for k in range(len(b)):
            overlap += load(alpha, k, c) * load(b, k, c) * load(beta, k, c)
        w = load(weight, 0, c)
        counted = where(w > 0.0, overlap, 1.0)
        store(z, 0, c, counted)
        smallest = minimum(counted, smallest)
        factor = w / maximum(overlap, TRUSTED)
        arrival = where(load(marks, FIRST, c) > 0.0, 0.0, factor)
        for k in range(len(b)):
            prediction, density = load(alpha, k, c), load(b, k, c)
            future = density * load(beta, k, c)
            joint = prediction * future
            store(alpha, k, c, prediction * density * inverse_scale)
            store(b, k, c, future * arrival)
            # What is no larger than the floor may be nothing but the floor.
            store(beta, k, c, where(joint > 2 * FLOOR, joint * factor, 0.0))
    return not anywhere(smallest < TRUSTED)


@kernel
def first_states(gamma: Floats, marks: Array, out: Floats) -> None:
    """Add up gamma over the columns that begin a sequence."""
    for c in range(0, gamma.shape[1], LANES):
        first = load(marks, FIRST, c)
        if anywhere(first > 0.0):
            for k in range(len(gamma)):
                out[k] += total(first * load(gamma, k, c))
