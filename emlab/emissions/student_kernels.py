"""Student t log-densities, sums and M-step, with one observation a column.

With z = (x − mean) / (scale √ν), a column's log-density is a constant less ½ (ν + 1) log(1 + z²).
The M-step replaces that logarithm by its tangent in z², which bounds Q from below and touches it
at the current parameters, and maximises the bound over all three blocks at once. That moves ν by
a factor at each step, where EM with a hidden precision for each observation adds at most one.
"""

import math

from emlab.compute.arrays import Array, Floats
from emlab.compute.elementary import log
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import (
    LANES,
    Vector,
    anywhere,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    where,
)
from emlab.compute.roots import advance, begin
from emlab.compute.special import log1p, scalar, stirling, stirling_slope
from emlab.emissions.parameters import NO_WEIGHT

MIN_DOF, MAX_DOF = 0.5, 1e4

_STRIDE = 2.0  # The most that a step multiplies ν by: scales far off would send it to a bound.
_CHUNK = 1024


@kernel
def fill_terms(means: Floats, scales: Floats, dof: Floats, terms: Floats) -> None:
    """terms (3, K, D): the means, 1 / (scale √ν), and the log-densities at the means."""
    for k in range(len(dof)):
        half = dof[k] / 2
        peak = half * math.log1p(1 / dof[k]) - 0.5 - 0.5 * math.log(2 * math.pi)
        peak += scalar(stirling(splat(half + 0.5)) - stirling(splat(half)))
        for d in range(means.shape[1]):
            terms[0, k, d], terms[1, k, d] = means[k, d], 1 / (scales[k, d] * math.sqrt(dof[k]))
            terms[2, k, d] = peak - math.log(scales[k, d])


@inline
def _residual(x: Floats, terms: Floats, k: int, d: int, c: int) -> Vector:
    """z, which is NaN where x is missing."""
    return (load(x, d, c) - terms[0, k, d]) * terms[1, k, d]


@inline
def _log_tails(x: Floats, terms: Floats, k: int, c: int) -> Vector:
    """Σ_d log(1 + z²) over the observed columns, as the one logarithm of a product if that fits."""
    excess = splat(0.0)
    for d in range(len(x)):
        z = _residual(x, terms, k, d, c)
        square = maximum(z * z, 0.0)
        excess = excess * (1.0 + square) + square
    if not anywhere(minimum(excess, 1e301) > 1e300):
        return log1p(excess)
    logs = splat(0.0)
    for d in range(len(x)):
        z = _residual(x, terms, k, d, c)
        size = minimum(maximum(maximum(z, 0.0 - z), 0.0), 1e308)
        logs += where(size > 1e100, 2.0 * log(size), log1p(size * size))
    return logs


@kernel
def log_density(x: Floats, missing: bool, terms: Floats, dof: Floats, out: Floats) -> None:
    for first in range(0, x.shape[1], _CHUNK):
        for k in range(len(out)):
            constant, power = 0.0, (dof[k] + 1) / 2
            for d in range(0 if missing else len(x)):
                constant += terms[2, k, d]
            for c in range(first, min(first + _CHUNK, x.shape[1]), LANES):
                value = constant - power * _log_tails(x, terms, k, c)
                for d in range(len(x) if missing else 0):
                    value += where(load(x, d, c) == load(x, d, c), terms[2, k, d], 0.0)
                store(out, k, c, value)


@kernel
def tangent_sums(x: Floats, terms: Floats, gamma: Floats, out: Floats) -> None:
    for first in range(0, x.shape[1], _CHUNK):
        end = min(first + _CHUNK, x.shape[1])
        for k in range(len(gamma)):
            logs = splat(0.0)
            for c in range(first, end, LANES):
                logs += load(gamma, k, c) * _log_tails(x, terms, k, c)
            out[3, k, 0] += total(logs)
            for d in range(len(x)):
                s0 = s1 = s2 = splat(0.0)
                for c in range(first, end, LANES):
                    z = _residual(x, terms, k, d, c)
                    weight = where(z == z, load(gamma, k, c), 0.0)
                    z = minimum(maximum(z, -1e100), 1e100)
                    weight /= 1.0 + z * z
                    s0 += weight
                    s1 += weight * z
                    s2 += weight * z * z
                out[0, k, d] += total(s0)
                out[1, k, d] += total(s1)
                out[2, k, d] += total(s2)


@kernel
def peak_slope(dof: float) -> float:
    """ψ((ν + 1) / 2) − ψ(ν / 2) − 1 / ν: twice the derivative of the log-density at the mean."""
    slopes = stirling_slope(splat(dof / 2 + 0.5)) - stirling_slope(splat(dof / 2))
    return math.log1p(1 / dof) - 1 / (dof + 1) + scalar(slopes)


@inline
def _scatter(sums: Floats, k: int, d: int, moved: bool) -> float:
    """The sum of z² / (1 + z²), with the numerator taken about the new mean if that has moved."""
    explained = sums[1, k, d] * (sums[1, k, d] / sums[0, k, d]) if moved else 0.0
    return max(sums[2, k, d] - explained, 0.0)


@kernel
def update(
    sums: Floats,
    floor: Floats,
    free: tuple[bool, bool, bool],
    means: Floats,
    scales: Floats,
    dof: Floats,
    held: Array,
) -> None:
    """The M-step in place. For each ν the best scales have a closed form, which leaves a root."""
    free_means, free_scales, free_dof = free
    for k in range(len(dof)):
        before, count, gap = dof[k], 0.0, sums[3, k, 0]
        for d in range(means.shape[1]):
            count, gap = count + sums[0, k, d] + sums[2, k, d], gap - sums[2, k, d]
        if free_dof and count > NO_WEIGHT:
            least = max(min(before, MIN_DOF), before / _STRIDE)
            search = begin(before, least, min(max(before, MAX_DOF), before * _STRIDE))
            while not search.done:
                nu = search.x
                implied = count * peak_slope(nu)
                for d in range(means.shape[1]):
                    if sums[0, k, d] > 0:
                        pull = _scatter(sums, k, d, free_means) * before / nu**2
                        if free_scales:
                            at_floor = pull * max(1.0, scales[k, d] ** 2 / floor[d])
                            pull = min(at_floor, (sums[0, k, d] + sums[2, k, d]) / (nu * nu + nu))
                        implied += pull
                search = advance(search, 0.5 * math.log(implied / max(gap, 1e-300)))
            dof[k] = search.x
        for d in range(means.shape[1]):
            weight, unit = sums[0, k, d] + sums[2, k, d], scales[k, d] * math.sqrt(before)
            if weight <= NO_WEIGHT:
                continue
            if free_means:
                means[k, d] += unit * (sums[1, k, d] / sums[0, k, d])
            if free_scales:
                share = (1 + 1 / dof[k]) * _scatter(sums, k, d, free_means) / weight
                scale, lowest = unit * math.sqrt(share), math.sqrt(floor[d])
                held[k] |= scale < lowest
                scales[k, d] = max(scale, min(lowest, scales[k, d]))
