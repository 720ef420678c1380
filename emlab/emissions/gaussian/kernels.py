"""Normal log-densities and centred moments for a segment, with one observation a column."""

import math
from typing import NamedTuple

import numpy as np

from emlab.compute.jit import brief_kernel, inline, kernel, specialised
from emlab.compute.lanes import LANES, Vector, load, splat, store, total, where
from emlab.compute.processor import sized_vectors
from emlab.compute.products import GROUP, group_product, inner, mirror
from emlab.family import Floats, Ints

CHUNK = 264  # Columns at a time. An odd number of cache lines keeps scratch rows apart.
LOG_2PI = math.log(2 * math.pi)


class Diagonal(NamedTuple):
    """What the density needs of independent columns' parameters, each (K, D)."""

    means: Floats
    curvatures: Floats  # −1 / (2 σ²)
    peaks: Floats  # The log-densities at the means.


class Full(NamedTuple):
    """What the density needs of covariance matrices Σ = L Lᵀ."""

    means: Floats  # (K, D)
    whiteners: Floats  # (K, D, D): L⁻¹
    peaks: Floats  # (K,)


@brief_kernel
def diagonal_terms(variances: Floats, curvatures: Floats, peaks: Floats) -> None:
    """Fill in those fields of `Diagonal`."""
    for k in range(len(variances)):
        for d in range(variances.shape[1]):
            curvatures[k, d], peaks[k, d] = curvature_and_peak(variances[k, d])


@inline
def curvature_and_peak(variance: float) -> tuple[float, float]:
    return -0.5 / variance, -0.5 * (LOG_2PI + math.log(variance))


@kernel
def diagonal_log_density(
    x: Floats, missing: bool, means: Floats, curvatures: Floats, peaks: Floats, out: Floats
) -> None:
    """Fill out (K, n). The fields of `Diagonal` come apart, as Numba is slow to type a tuple."""
    terms = Diagonal(means, curvatures, peaks)
    for begin in range(0, x.shape[1], CHUNK):
        end = min(begin + CHUNK, x.shape[1])
        for k in range(len(out)):
            peak = 0.0  # With no gaps, the columns' constants can be added up beforehand.
            if not missing:
                for d in range(len(x)):
                    peak += terms.peaks[k, d]
            for d in range(0, len(x), 2):  # Two columns at a time halve the traffic through `out`.
                first, second = _terms_of(terms, k, d), _terms_of(terms, k, min(d + 1, len(x) - 1))
                for c in range(begin, end, LANES):
                    sums = load(out, k, c) if d else splat(peak)
                    sums = _add_column(sums, load(x, d, c), missing, first)
                    if d + 1 < len(x):
                        sums = _add_column(sums, load(x, d + 1, c), missing, second)
                    store(out, k, c, sums)


@inline
def _terms_of(terms: Diagonal, k: int, d: int) -> tuple[float, float, float]:
    return terms.means[k, d], terms.curvatures[k, d], terms.peaks[k, d]


@inline
def _add_column(
    sums: Vector, x: Vector, missing: bool, terms: tuple[float, float, float]
) -> Vector:
    mean, curvature, peak = terms
    r = x - mean
    sums_with = sums + r * r * curvature
    return where(r == r, sums_with + peak, sums) if missing else sums_with


@kernel
def diagonal_moments(x: Floats, missing: bool, means: Floats, gamma: Floats, out: Floats) -> None:
    """Add to out (3, K, D) the weighted sums of 1, r and r² where r = x − mean is observed."""
    for begin in range(0, x.shape[1], 4 * CHUNK):
        end = min(begin + 4 * CHUNK, x.shape[1])
        for k in range(len(gamma)):
            s0 = splat(0.0)
            for d in range(len(x)):
                mean = means[k, d]
                s1 = s2 = splat(0.0)
                if missing or d == 0:  # With no gaps, all columns have the weight of the first.
                    s0 = splat(0.0)
                for c in range(begin, end, LANES):
                    weight, r = load(gamma, k, c), load(x, d, c) - mean
                    if missing:
                        weight, r = where(r == r, weight, 0.0), where(r == r, r, 0.0)
                    if missing or d == 0:
                        s0 += weight
                    s1 += weight * r
                    s2 += weight * r * r
                out[0, k, d] += total(s0)
                out[1, k, d] += total(s1)
                out[2, k, d] += total(s2)


@inline
def whiten(matrix: Floats, size: int, out: Floats) -> float:
    """Set out to L⁻¹, where L Lᵀ is the leading size × size of matrix, and return log det L⁻¹."""
    log_determinant = 0.0
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for m in range(j):
                rest -= out[i, m] * out[j, m]
            out[i, j] = rest * out[j, j] if j < i else 1.0 / math.sqrt(rest)
        log_determinant += math.log(out[i, i])
    for i in range(size):
        for j in range(i):
            rest = 0.0
            for m in range(j, i):
                rest -= out[i, m] * out[m, j]
            out[i, j] = rest * out[i, i]
    return log_determinant


def full_terms(means: Floats, covariances: Floats) -> Full:
    terms = Full(means, np.zeros(covariances.shape), np.empty(len(means)))
    factorise(covariances, terms.whiteners, terms.peaks)
    return terms


@brief_kernel
def factorise(covariances: Floats, whiteners: Floats, constants: Floats) -> None:
    """For each Σ = L Lᵀ, L⁻¹ and the log-density at the mean; NaN unless Σ is positive definite."""
    size = covariances.shape[1]
    for k in range(len(covariances)):
        constants[k] = whiten(covariances[k], size, whiteners[k]) - 0.5 * size * LOG_2PI


@specialised
@kernel
def full_log_density(fixed: int, x: Floats, terms: Full, spare: Floats, out: Floats) -> None:
    """peak − |L⁻¹ (x − mean)|² / 2 for each state.

    `spare` (D, 8) is scratch. The kernel is compiled for D = `fixed`, unless that is zero.
    """
    r = sized_vectors(spare, 1, fixed)
    size = len(r)
    for begin in range(0, x.shape[1], CHUNK):
        for k in range(len(out)):
            mean, whitener = terms.means[k], terms.whiteners[k]
            for c in range(begin, min(begin + CHUNK, x.shape[1]), LANES):
                for d in range(size):
                    store(r, d, 0, load(x, d, c) - mean[d])
                squares = splat(0.0)
                for group in range((size + GROUP - 1) // GROUP):
                    triangle = 0, min(GROUP * (group + 1), size)
                    z = group_product(whitener, size, group, triangle, r, 0)
                    for i in range(GROUP):
                        if GROUP * group + i < size:
                            squares += z[i] * z[i]
                store(out, k, c, terms.peaks[k] - 0.5 * squares)


@kernel
def full_moments(
    x: Floats,
    means: Floats,
    gamma: Floats,
    bands: Ints,
    work: Floats,
    firsts: Floats,
    scatter: Floats,
) -> None:
    """With r = x − mean, add the weighted sums of r and of 1 to `firsts` (K, D + 1).

    That of r rᵀ is added to the lower triangle of `scatter` (K, D, D), which is then mirrored.
    `work` (2 D, CHUNK) is scratch.
    """
    size = len(x)
    r, weighted = work[:size], work[size:]
    for begin in range(0, x.shape[1], CHUNK):
        count = min(CHUNK, x.shape[1] - begin)
        for k in range(len(gamma)):
            sums = splat(0.0)
            for c in range(begin, begin + count, LANES):
                sums += load(gamma, k, c)
            firsts[k, size] += total(sums)
            for d in range(size):
                mean, sums = means[k, d], splat(0.0)
                for c in range(0, count, LANES):
                    residual = load(x, d, begin + c) - mean
                    term = residual * load(gamma, k, begin + c)
                    store(r, d, c, residual)
                    store(weighted, d, c, term)
                    sums += term
                firsts[k, d] += total(sums)
            inner(weighted, r, count, 0, bands, scatter[k])
    mirror(scatter)


@kernel
def colour(factors: Floats, states: Ints, noise: Floats) -> None:
    """Multiply each row of noise (N, D), in place, by its state's lower triangular factor."""
    for t in range(len(states)):
        for i in range(noise.shape[1] - 1, -1, -1):
            value = 0.0
            for j in range(i + 1):
                value += factors[states[t], i, j] * noise[t, j]
            noise[t, i] = value
