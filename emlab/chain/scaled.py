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

from emlab.chain.blocks import FIRST, LAST
from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.bayes import LOWEST
from emlab.compute.elementary import exp, log
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import (
    LANES,
    anywhere,
    load,
    maximum,
    minimum,
    splat,
    split_exponent,
    store,
    total,
    where,
)
from emlab.compute.products import inner, multiply

FLOOR = 1e-150
TRUSTED = 1e-128
SETTLED = 1e-12  # Relative difference, in every entry, at which two vectors are the same.

_LOG_FLOOR = math.log(FLOOR)
_TINY = 1e-290  # Added to sums, so that an impossible step makes no NaN and nothing is subnormal.
_FACTOR = 1e-155  # The least that a prediction is multiplied by, since underflow is slow.

# Groups of eight columns in the `work` array.
PREDICTED, CARRIED, ENDED, ENTERING = range(0, 4 * LANES, LANES)
WORK = 4 * LANES


# How far `solve` goes: one sweep; both and z; the posteriors; the counts.
FORWARD, OVERLAP, SMOOTH, COUNT = range(4)


@kernel
def solve(
    stage: int,
    chain: Floats,
    bands: Ints,
    b: Floats,
    marks: Array,
    weight: Floats,
    low: int,
    high: int,
    pinned: int,
    tables: Floats,
    work: Floats,
    out: Floats,
) -> tuple[float, float]:
    """One block's log-likelihood from its log-densities b, and a bound on its least scale or z.

    `chain` stacks the transposed transitions, the transitions and the start. `tables` (2 K + 3, n)
    is left with beta or gamma, the predictions or alpha, the scales, z and the
    shifts. `out` (K + 5, K) gets the counts, then each sweep's vectors at the edge columns `low`
    and `high`. Where bit FIRST or LAST of `pinned` is set, that sweep takes the vector at the edge
    where it enters from `out` instead. `work` (2 K, WORK) is scratch.
    """
    size = len(b)
    beta, alpha, rows = tables[:size], tables[size : 2 * size], tables[2 * size :]
    scale, z, shift = rows[0:1], rows[1:2], rows[2:3]
    _exponentiate(b, shift)
    for side in range(1 if stage == FORWARD else 2):
        own, vectors = slice(side * size, (side + 1) * size), beta if side == LAST else alpha
        messages = out[size + 1 + 2 * side :]
        pin = (high if side == LAST else low) if pinned >> side & 1 else -1
        _sweep(
            side,
            chain[2 * size],
            chain[own],
            bands[side],
            b,
            marks,
            pin,
            messages[side],
            vectors,
            rows[side : side + 1],
            work[own],
        )
        for k in range(size):
            messages[FIRST, k], messages[LAST, k] = vectors[k, low], vectors[k, high]
    log_likelihood, smallest = _score(scale, shift, weight)
    if stage != FORWARD:
        smallest = _combine(alpha, b, beta, scale, marks, weight, z, stage >= SMOOTH)
    if stage == COUNT:
        _count(work, alpha, b, beta, marks, bands[LAST], out)
    return log_likelihood, smallest


@inline
def _exponentiate(b: Floats, shift: Floats) -> None:
    """Turn log-densities (K, n) into densities relative to each column's largest, kept in shift."""
    for begin in range(0, b.shape[1], 16 * LANES):
        end = min(begin + 16 * LANES, b.shape[1])
        for c in range(begin, end, LANES):
            peak = splat(LOWEST)
            for k in range(len(b)):
                peak = maximum(load(b, k, c), peak)
            store(shift, 0, c, peak)
        for k in range(len(b)):
            for c in range(begin, end, LANES):
                log_b = load(b, k, c)
                relative = exp(maximum(log_b - load(shift, 0, c), _LOG_FLOOR))
                store(b, k, c, where(log_b > -np.inf, relative, 0.0))


@inline
def _sweep(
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
    work: Floats,
) -> None:
    """The recursion out_t = matrix @ normalised(out * b at the step before), from either side.

    From FIRST, with the transposed transitions, out is P(state t | data before t) and scale is
    P(observation t | data before t). From LAST, with the transitions, out is beta. Column `pin`,
    unless negative, is set to the vector `pinned`. `work` (K, WORK) is left with, under ENTERING,
    the normalised vector that precedes each lane.
    """
    n_states, width = b.shape
    origin, stride = (0, LANES) if side == FIRST else (width - LANES, -LANES)
    for k in range(n_states):
        store(work, k, ENDED, 1.0 / n_states)
    for attempt in range(LANES):
        hand_over(work, 1 if side == FIRST else -1, 1.0 / n_states)
        inverse = splat(1.0)
        for step in range(width // LANES):
            c = origin + stride * step
            # Normalising after the product lets the division run alongside it.
            multiply(matrix, bands, work, CARRIED, work, PREDICTED, _TINY)
            restart, floor = load(marks, side, c) > 0.0, splat(FLOOR)
            if attempt or anywhere(restart) or c <= pin < c + LANES:
                for k in range(n_states):
                    prediction = load(work, k, PREDICTED) * inverse + floor
                    fresh = start[k] if side == FIRST else 1.0
                    store(work, k, PREDICTED, where(restart, fresh, prediction))
                    if c <= pin < c + LANES:
                        work[k, PREDICTED + pin - c] = pinned[k]
                if attempt and _same(work, out, c):
                    return
                inverse, floor = splat(1.0), splat(0.0)
            mass = splat(_TINY)
            for k in range(n_states):
                prediction = load(work, k, PREDICTED) * inverse + floor
                joint = prediction * load(b, k, c)
                store(out, k, c, prediction)
                store(work, k, CARRIED, joint)
                mass += joint
            store(scale, 0, c, mass)
            inverse = 1.0 / mass
        for k in range(n_states):
            store(work, k, ENDED, load(work, k, CARRIED) * inverse)


@inline
def hand_over(work: Floats, direction: int, guess: float) -> None:
    """Give each lane the vector on which its neighbour ended, and the outermost a guess."""
    for k in range(len(work)):
        store(work, k, ENTERING, load(work, k, ENDED - direction))
        work[k, ENTERING + (0 if direction > 0 else LANES - 1)] = guess
        store(work, k, CARRIED, load(work, k, ENTERING))


@inline
def _same(work: Floats, old: Floats, c: int) -> bool:
    for k in range(len(old)):
        a, b = load(work, k, PREDICTED), load(old, k, c)
        if anywhere(maximum(a - b, b - a) > SETTLED * a):
            return False
    return True


@inline
def _score(scale: Floats, shift: Floats, weight: Floats) -> tuple[float, float]:
    """The log-likelihood, and a lower bound on the smallest scale, over columns that count."""
    sums, smallest = splat(0.0), splat(1.0)
    product, exponents = splat(1.0), splat(0.0)  # One logarithm serves all columns of weight one.
    for c in range(0, scale.shape[1], LANES):
        w = load(weight, 0, c)
        mass = where(w > 0.0, load(scale, 0, c), 1.0)
        smallest = minimum(mass, smallest)
        sums += where(w > 0.0, w * load(shift, 0, c), 0.0)
        if anywhere(where(w == 1.0, 0.0, w) > 0.0):
            sums += w * log(mass)
        else:
            product, exponent = split_exponent(product * mass)
            exponents += exponent - (2.0**52 + 1023)
    return total(sums + exponents * math.log(2) + log(product)), 1.0 / total(1.0 / smallest)


@inline
def _combine(
    alpha: Floats,
    b: Floats,
    beta: Floats,
    scale: Floats,
    marks: Array,
    weight: Floats,
    z: Floats,
    whole: bool,
) -> float:
    """Turn the two sweeps into posteriors, in place, and give a lower bound on z.

    `alpha` comes as the predictions and leaves as the filtered probabilities; `beta` leaves as
    weight * gamma; `b` leaves such that weight * xi_t(i, j) = alpha_t(i) a_ij b_(t+1)(j).
    `z` is left with weight / z, or zero where z cannot be trusted. Unless `whole`,
    nothing else is done.
    """
    smallest = splat(1.0)
    for begin in range(0, b.shape[1], 8 * LANES):
        end = min(begin + 8 * LANES, b.shape[1])
        for c in range(begin, end, LANES):  # A loop of their own keeps the divisions in flight.
            overlap, w = splat(_TINY), load(weight, 0, c)
            for k in range(len(b)):
                overlap += load(alpha, k, c) * maximum(load(b, k, c) * load(beta, k, c), _FACTOR)
            smallest = minimum(where(w > 0.0, overlap, 1.0), smallest)
            store(z, 0, c, where(overlap < TRUSTED, 0.0, w / overlap))
            store(scale, 0, c, 1.0 / load(scale, 0, c))
        for c in range(begin, end if whole else begin, LANES):
            factor, inverse_scale = load(z, 0, c), load(scale, 0, c)
            arrival = where(load(marks, FIRST, c) > 0.0, 0.0, factor)
            for k in range(len(b)):
                prediction, density = load(alpha, k, c), load(b, k, c)
                future = density * load(beta, k, c)
                joint = prediction * maximum(future, _FACTOR)
                store(alpha, k, c, prediction * density * inverse_scale)
                store(b, k, c, future * arrival)
                # What is no larger than the floor may be nothing but the floor.
                store(beta, k, c, where(joint > 2 * FLOOR, joint * factor, 0.0))
    return 0.0 if anywhere(smallest < TRUSTED) else TRUSTED


@inline
def _count(
    work: Floats, alpha: Floats, b: Floats, gamma: Floats, marks: Array, bands: Ints, out: Floats
) -> None:
    """After `_combine`, add to the first K rows of out Σξ / a, and to the next Σγ_1."""
    n_states, width = b.shape
    for k in range(n_states):
        store(work, k, 0, load(work, k, ENTERING))
    for shift in range(0, 2 * LANES, LANES):  # Into each lane's first step, and then the others.
        past, columns = (alpha, width - LANES) if shift else (work, LANES)
        inner(past, b, columns, shift, bands, out[:n_states])
    for c in range(0, width, LANES):
        first = load(marks, FIRST, c)
        if anywhere(first > 0.0):
            for k in range(n_states):
                out[n_states, k] += total(first * load(gamma, k, c))
