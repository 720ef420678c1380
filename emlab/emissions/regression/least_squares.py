"""The kernels of a Gaussian regression whose rows have no gaps, and its closed-form update.

The layout is that of kernels.py: observations are columns, and a group is a state and a column.
"""

from functools import cache

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import brief_kernel, inline, kernel
from emlab.compute.lanes import LANES, load, splat, store, total
from emlab.compute.products import GROUP, group_product, inner, lower_bands
from emlab.emissions.regression.kernels import CHUNK, combine

# Curvature times inverse curvature, by their traces. Beyond it, `newton_step` takes over.
_MAX_CONDITION = 1e8


@inline
def _residuals(
    y: Floats, inputs: Floats, coefficients: Floats, begin: int, width: int, out: Floats
) -> None:
    """Fill `width` columns of out (D, CHUNK), for one state's coefficients (D, P)."""
    for d in range(len(y)):
        combine(coefficients[d], inputs, begin, width, out, d)
        for c in range(0, width, LANES):
            store(out, d, c, load(y, d, begin + c) - load(out, d, c))


@kernel
def joint_log_density(
    y: Floats,
    inputs: Floats,
    coefficients: Floats,
    whiteners: Floats,
    peaks: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Fill out (K, n) with peak − |L⁻¹ r|² / 2. `work` (D, CHUNK) is scratch."""
    size = len(y)
    for begin in range(0, y.shape[1], CHUNK):
        width = min(CHUNK, y.shape[1] - begin)
        for k in range(len(out)):
            _residuals(y, inputs, coefficients[k * size : (k + 1) * size], begin, width, work)
            for c in range(0, width, LANES):
                squares = splat(0.0)
                for first in range(0, size, GROUP):
                    triangle = 0, min(first + GROUP, size)
                    z = group_product(whiteners[k], size, first // GROUP, triangle, work, c)
                    for i in range(GROUP):
                        if first + i < size:
                            squares += z[i] * z[i]
                store(out, k, begin + c, peaks[k] - 0.5 * squares)


@cache
def bands_of_sums(size: int, count: int) -> Ints:
    """Those of a (P, D + P) matrix: a dense block, and then a lower triangle."""
    return lower_bands(count) + np.array([0, size])


@kernel
def add_squares(
    y: Floats,
    inputs: Floats,
    coefficients: Floats,
    gamma: Floats,
    bands: Ints,
    scatter_bands: Ints,
    work: Floats,
    sums: Floats,
    weight: Floats,
    scatter: Floats,
) -> None:
    """Add up, with the weights gamma, for the residuals r and the regressors z of each state:

    z [r, z]ᵀ in sums (K, P, D + P), within `bands`; the weights in weight (K, 1) or (K, D); and in
    scatter (K, D, D) the lower triangle of r rᵀ, or in (K, D, 1) its diagonal.
    `work` (2 D + P, CHUNK) is scratch.
    """
    size, count = len(y), len(inputs)
    residuals, weighted = work[:size], work[size:]
    for begin in range(0, y.shape[1], CHUNK):
        width = min(CHUNK, y.shape[1] - begin)
        for k in range(len(gamma)):
            own = coefficients[k * size : (k + 1) * size]
            for d in range(size):
                combine(own[d], inputs, begin, width, residuals, d)
                weights = squares = splat(0.0)
                for c in range(0, width, LANES):
                    w, r = load(gamma, k, begin + c), load(y, d, begin + c) - load(residuals, d, c)
                    store(residuals, d, c, r)
                    store(weighted, d, c, w * r)
                    weights += w
                    squares += w * r * r
                if d < weight.shape[1]:
                    weight[k, d] += total(weights)
                if scatter.shape[2] == 1:
                    scatter[k, d, 0] += total(squares)
            if scatter.shape[2] > 1:
                inner(weighted, residuals, width, 0, scatter_bands, scatter[k])
            for p in range(count):
                for c in range(0, width, LANES):
                    term = load(gamma, k, begin + c) * load(inputs, p, begin + c)
                    store(weighted, size + p, c, term)
            inner(inputs, weighted, width, begin, bands, sums[k])


@brief_kernel
def spread_sums(sums: Floats, scatter: Floats, gradient: Floats, curvature: Floats) -> None:
    """Mirror the scatter, and from `sums` fill each group's gradient (1, P) and curvature."""
    size = scatter.shape[1]
    for g in range(len(gradient)):
        k, d = g // size, g % size
        for e in range(d + 1, scatter.shape[2]):
            scatter[k, d, e] = scatter[k, e, d]
        for p in range(sums.shape[1]):
            gradient[g, 0, p] = sums[k, p, d]
            for q in range(p + 1):
                curvature[g, p, q] = curvature[g, q, p] = sums[k, p, size + q]


@brief_kernel
def solve(
    gradient: Floats,
    curvature: Floats,
    whiteners: Floats,
    triangle: Floats,
    inverse: Floats,
    work: Floats,
    coefficients: Floats,
    scatter: Floats,
) -> bool:
    """Move the coefficients (K, D, P) to their least squares, and the scatter with them.

    `whiteners` are the curvatures' L⁻¹, and `triangle` and `inverse` the basis's. The scatter is as
    in `add_squares`, and `work` (2, D, P) is scratch. Say if the curvatures allowed that.
    """
    n_states, size, count = coefficients.shape
    shift, both = work[0], work[1]
    for k in range(n_states):
        for d in range(size):
            g, step = k * size + d, both[d]
            if not _newton(gradient[g, 0], curvature[g], whiteners[g], step):
                return False
            # The scatter has to follow the move that is made, which rounding may have changed.
            for p in range(count):
                before = coefficients[k, d, p]
                coefficients[k, d, p] += _dot(inverse[p], step)
                shift[d, p] = coefficients[k, d, p] - before
            for p in range(count):  # In place, since row p of the triangle is zero before p.
                shift[d, p] = _dot(triangle[p], shift[d])
            for p in range(count):  # The gradients before and after the move, added up.
                both[d, p] = 2 * gradient[g, 0, p] - _dot(curvature[g, p], shift[d])
        for d in range(size):
            for place in range(scatter.shape[2]):
                e = place if scatter.shape[2] == size else d
                scatter[k, d, place] -= (_dot(shift[d], both[e]) + _dot(shift[e], both[d])) / 2
        for d in range(scatter.shape[2]):  # Fused multiply-adds may have rounded the halves apart.
            for e in range(d):
                scatter[k, e, d] = scatter[k, d, e]
    return True


@inline
def _newton(gradient: Floats, curvature: Floats, whitener: Floats, step: Floats) -> bool:
    """Set step = L⁻ᵀ L⁻¹ gradient, and say whether the curvature L Lᵀ is far from singular."""
    trace = trace_of_inverse = 0.0
    for p in range(len(step)):
        step[p] = 0.0
    for p in range(len(step)):
        trace += curvature[p, p]
        trace_of_inverse += _dot(whitener[p], whitener[p])
        whitened = _dot(whitener[p], gradient)
        for q in range(p + 1):
            step[q] += whitener[p, q] * whitened
    return trace * trace_of_inverse < _MAX_CONDITION


@inline
def _dot(a: Floats, b: Floats) -> float:
    value = 0.0
    for i in range(len(a)):
        value += a[i] * b[i]
    return value
