"""Normal log-densities and centred moments for a block, with one observation a column."""

import math

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Vector, load, splat, store, total, where
from emlab.compute.products import GROUP, group_product, inner

CHUNK = 264  # Columns at a time. An odd number of cache lines keeps scratch rows apart.
LOG_2PI = math.log(2 * math.pi)


@kernel
def diagonal_terms(terms: Floats) -> None:
    """Turn the means and σ² in terms (3, K, D) into means, −1 / (2 σ²) and −log(2 π σ²) / 2."""
    for k in range(terms.shape[1]):
        for d in range(terms.shape[2]):
            terms[2, k, d] = -0.5 * (LOG_2PI + math.log(terms[1, k, d]))
            terms[1, k, d] = -0.5 / terms[1, k, d]


@kernel
def diagonal_log_density(x: Floats, missing: bool, terms: Floats, out: Floats) -> None:
    """Fill out (K, n), given the `diagonal_terms`."""
    for begin in range(0, x.shape[1], CHUNK):
        for k0 in range(0, len(out), 2):  # Two states at a time, so that one need not wait.
            k1, constant0, constant1 = min(k0 + 1, len(out) - 1), 0.0, 0.0
            for d in range(0 if missing else len(x)):
                constant0, constant1 = constant0 + terms[2, k0, d], constant1 + terms[2, k1, d]
            for c in range(begin, min(begin + CHUNK, x.shape[1]), LANES):
                sums0, sums1 = splat(constant0), splat(constant1)
                for d in range(len(x)):
                    sums0 = _add_column(sums0, load(x, d, c), missing, terms, k0, d)
                    sums1 = _add_column(sums1, load(x, d, c), missing, terms, k1, d)
                store(out, k0, c, sums0)
                store(out, k1, c, sums1)


@inline
def _add_column(sums: Vector, x: Vector, missing: bool, terms: Floats, k: int, d: int) -> Vector:
    r = x - terms[0, np.uint64(k), d]
    sums_with = sums + r * r * terms[1, np.uint64(k), d]
    return where(r == r, sums_with + terms[2, np.uint64(k), d], sums) if missing else sums_with


@kernel
def diagonal_moments(x: Floats, missing: bool, terms: Floats, gamma: Floats, out: Floats) -> None:
    """Add to out (3, K, D) the weighted sums of 1, r and r² where r = x − mean is observed."""
    for begin in range(0, x.shape[1], 4 * CHUNK):
        end = min(begin + 4 * CHUNK, x.shape[1])
        for k in range(len(gamma)):
            for d in range(len(x)):
                mean = terms[0, k, d]
                s0 = s1 = s2 = splat(0.0)
                for c in range(begin, end, LANES):
                    weight, r = load(gamma, k, c), load(x, d, c) - mean
                    if missing:
                        weight, r = where(r == r, weight, 0.0), where(r == r, r, 0.0)
                    weighted = weight * r
                    s0 += weight
                    s1 += weighted
                    s2 += weighted * r
                out[0, k, d] += total(s0)
                out[1, k, d] += total(s1)
                out[2, k, d] += total(s2)


@inline
def _whiten(matrix: Floats, size: int, out: Floats) -> float:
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


@kernel
def factorise(covariances: Floats, whiteners: Floats, constants: Floats) -> None:
    """For each Σ = L Lᵀ, L⁻¹ and the log-density at the mean; NaN unless Σ is positive definite."""
    size = covariances.shape[1]
    for k in range(len(covariances)):
        constants[k] = _whiten(covariances[k], size, whiteners[k]) - 0.5 * size * LOG_2PI


@kernel
def full_log_density(
    x: Floats,
    means: Floats,
    whiteners: Floats,
    constants: Floats,
    bands: Ints,
    work: Floats,
    out: Floats,
) -> None:
    """constant − |L⁻¹ (x − mean)|² / 2 for each state; `work` (D, CHUNK) is scratch."""
    for begin in range(0, x.shape[1], CHUNK):
        for k in range(len(out)):
            whitener, count = whiteners[k], min(CHUNK, x.shape[1] - begin)
            for d in range(len(x)):
                mean = means[k, d]
                for c in range(0, count, LANES):
                    store(work, d, c, load(x, d, begin + c) - mean)
            for c in range(0, count, LANES):
                squares = splat(0.0)
                for group in range(len(bands)):
                    z = group_product(whitener, bands, group, work, c, 0.0)
                    for i in range(GROUP):
                        if GROUP * group + i < len(x):
                            squares += z[i] * z[i]
                store(out, k, begin + c, constants[k] - 0.5 * squares)


@kernel
def full_moments(
    x: Floats, means: Floats, gamma: Floats, bands: Ints, r: Floats, weighted: Floats, out: Floats
) -> None:
    """Add to the lower triangle of out (K, D + 1, D + 1) the weighted sum of r rᵀ.

    r is x − mean followed by a one, so the last row holds the first moments and the weight.
    `r` and `weighted` (D + 1, CHUNK) are scratch.
    """
    size = len(x)
    for c in range(0, CHUNK, LANES):
        store(r, size, c, 1.0)
    for begin in range(0, x.shape[1], CHUNK):
        count = min(CHUNK, x.shape[1] - begin)
        for k in range(len(gamma)):
            for c in range(0, count, LANES):
                store(weighted, size, c, load(gamma, k, begin + c))
            for d in range(size):
                for c in range(0, count, LANES):
                    residual = load(x, d, begin + c) - means[k, d]
                    store(r, d, c, residual)
                    store(weighted, d, c, residual * load(weighted, size, c))
            inner(weighted, r, count, 0, bands, out[k])


@kernel
def complete(
    x: Floats,
    mean: Floats,
    precision: Floats,
    gamma: Floats,
    holes: Ints,
    work: Floats,
    filled: Floats,
    correction: Floats,
    scatter: Floats,
) -> None:
    """For one state, replace each missing coordinate of x by its conditional mean, in `filled`.

    Given the rest, the missing coordinates m have covariance (P_mm)⁻¹, for the precision P. The
    marginal log-density is that of the filled point plus `correction` (n,). The conditional
    covariances, weighted by gamma (n,) unless that is empty, are added to `scatter`.
    `holes` (D,) and `work` (3, D, D) are scratch.
    """
    size = len(x)
    block, whitener, pull = work[0], work[1], work[2, 0]
    for c in range(x.shape[1]):
        count = 0
        for d in range(size):
            absent = x[d, c] != x[d, c]
            filled[d, c] = mean[d] if absent else x[d, c]
            holes[count] = d
            count += absent
        for i in range(count):
            pull[i] = 0.0
            for d in range(size):
                pull[i] += precision[holes[i], d] * (filled[d, c] - mean[d])
            for j in range(i + 1):
                block[i, j] = precision[holes[i], holes[j]]
        correction[c] = _whiten(block, count, whitener) + 0.5 * count * LOG_2PI
        for i in range(count):
            for j in range(count):
                covariance = 0.0
                for m in range(max(i, j), count):
                    covariance += whitener[m, i] * whitener[m, j]
                filled[holes[i], c] -= covariance * pull[j]
                if len(gamma):
                    scatter[holes[i], holes[j]] += gamma[c] * covariance


@kernel
def colour(factors: Floats, states: Ints, noise: Floats) -> None:
    """Multiply each row of noise (N, D), in place, by its state's lower triangular factor."""
    for t in range(len(states)):
        for i in range(noise.shape[1] - 1, -1, -1):
            value = 0.0
            for j in range(i + 1):
                value += factors[states[t], i, j] * noise[t, j]
            noise[t, i] = value
