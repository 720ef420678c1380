"""The kernels of least_squares.py for few columns and terms, compiled for their numbers.

The loops over them then unroll, and the sums stay in registers, which halves the time. Each kernel
takes the two numbers as one constant, from `shape_code`.
"""

from emlab.compute.arrays import Floats
from emlab.compute.jit import ANY_SIZE, inline, kernel, kernel_size, specialised
from emlab.compute.lanes import LANES, Vector, load, splat, store, total
from emlab.compute.processor import local_square

CHUNK = 520  # Columns at a time. So few rows of them stay in the nearest cache.
_BASE = 16


def shape_code(size: int, count: int, n_rows: int) -> int:
    """The constant for D columns and P terms, or ANY_SIZE if these kernels are not for them."""
    return ANY_SIZE if kernel_size(size + count, n_rows) == ANY_SIZE else _BASE * size + count


@inline
def _residual(
    y: Floats, d: int, inputs: Floats, count: int, coefficients: Floats, g: int, c: int
) -> Vector:
    r = load(y, d, c)
    for p in range(count):
        r -= coefficients[g, p] * load(inputs, p, c)
    return r


@specialised
@kernel
def log_density(
    code: int,
    y: Floats,
    inputs: Floats,
    coefficients: Floats,
    whiteners: Floats,
    peaks: Floats,
    out: Floats,
) -> None:
    """`least_squares.joint_log_density`."""
    size, count, residuals = code // _BASE, code % _BASE, local_square()
    for begin in range(0, y.shape[1], CHUNK):
        for k in range(len(out)):
            for c in range(begin, min(begin + CHUNK, y.shape[1]), LANES):
                squares = splat(0.0)
                for d in range(size):
                    r = _residual(y, d, inputs, count, coefficients, k * size + d, c)
                    store(residuals, d, 0, r)
                    z = whiteners[k, d, d] * r
                    for e in range(d):
                        z += whiteners[k, d, e] * load(residuals, e, 0)
                    squares += z * z
                store(out, k, c, peaks[k] - 0.5 * squares)


@specialised
@kernel
def add_squares(
    code: int,
    y: Floats,
    inputs: Floats,
    coefficients: Floats,
    gamma: Floats,
    residuals: Floats,
    sums: Floats,
    weight: Floats,
    scatter: Floats,
) -> None:
    """`least_squares.add_squares`. `residuals` (D, CHUNK) is scratch."""
    size, count = code // _BASE, code % _BASE
    for begin in range(0, y.shape[1], CHUNK):
        width = min(CHUNK, y.shape[1] - begin)
        for k in range(len(gamma)):
            weights = splat(0.0)
            for c in range(begin, begin + width, LANES):
                weights += load(gamma, k, c)
                for d in range(size):
                    r = _residual(y, d, inputs, count, coefficients, k * size + d, c)
                    store(residuals, d, c - begin, r)
            for d in range(weight.shape[1]):
                weight[k, d] += total(weights)
            # The compiler would not unroll a loop over these, and each needs its own constants.
            rest = size, count, inputs, residuals, gamma, k, begin, width, sums[k], scatter[k]
            _add_rows(0, 3, *rest)
            _add_rows(3, 4, *rest)
            _add_rows(4, 5, *rest)
            _add_rows(5, 6, *rest)
            _add_rows(6, 7, *rest)
            _add_rows(7, 8, *rest)


@inline
def _add_rows(
    first: int,
    stop: int,
    size: int,
    count: int,
    inputs: Floats,
    residuals: Floats,
    gamma: Floats,
    k: int,
    begin: int,
    width: int,
    sums: Floats,
    scatter: Floats,
) -> None:
    """For v = the regressors and then the residuals, add up γ v_i v_j for these i and each j ≤ i.

    That must be no more than eight sums.
    """
    stop, products = min(stop, count + size), local_square()
    for place in range(LANES):
        store(products, place, 0, 0.0)
    for c in range(0, width, LANES):
        place = 0
        for i in range(first, stop):
            weighted = load(gamma, k, begin + c) * _stacked(inputs, count, residuals, i, begin, c)
            for j in range(stop):
                if j <= i:
                    term = weighted * _stacked(inputs, count, residuals, j, begin, c)
                    store(products, place, 0, load(products, place, 0) + term)
                    place += 1
    place = 0
    for i in range(first, stop):
        for j in range(stop):
            if j <= i:
                _add(total(load(products, place, 0)), i, j, size, count, sums, scatter)
                place += 1


@inline
def _add(
    value: float, i: int, j: int, size: int, count: int, sums: Floats, scatter: Floats
) -> None:
    """Put the sum of γ v_i v_j where it belongs, if anywhere."""
    d = i - count
    if i < count:
        sums[i, size + j] += value
    elif j < count:
        sums[j, d] += value
    elif scatter.shape[1] == size:
        scatter[d, j - count] += value
    elif j == i:
        scatter[d, 0] += value


@inline
def _stacked(inputs: Floats, count: int, residuals: Floats, i: int, begin: int, c: int) -> Vector:
    return load(inputs, i, begin + c) if i < count else load(residuals, i - count, c)
