"""Gram-Schmidt on the columns of a design matrix, each of which is a row of (P, N) here.

The sums are the engine's own, since BLAS would wake threads that then spin beside the engine's.
"""

import math

from emlab.compute.arrays import Floats
from emlab.compute.jit import brief_kernel, inline, kernel
from emlab.compute.lanes import LANES, highest, load, lowest, maximum, minimum, splat, store, total

_DEPENDENT = 1e-10  # The share of a column that the columns before it must leave unexplained.
_MOSTLY_LEFT = 0.5  # With less of a column left, rounding errors are no longer small beside it.


@kernel
def orthonormalise(
    columns: Floats, count: int, triangle: Floats, sizes: Floats, low: Floats, high: Floats
) -> None:
    """Make the columns orthogonal and of mean square one over `count` rows, in place.

    It fills `triangle`, which comes as zeros; `sizes`, the columns' root mean squares before; and
    their extremes afterwards, zero included. A dependent column has a zero on the diagonal, and
    keeps what little is left of it, divided by its size.
    """
    for p in range(len(columns)):
        sizes[p] = left = _size(columns, p, count)
        for _ in range(2 if p else 0):  # The second pass takes out the first one's rounding errors.
            for q in range(p):
                if triangle[q, q] > 0.0:
                    share = _dot(columns, q, p) / count
                    _subtract(columns, p, share, q)
                    triangle[q, p] += share
            left = _size(columns, p, count)
            if left > _MOSTLY_LEFT * sizes[p]:
                break
        if left > _DEPENDENT * sizes[p]:
            triangle[p, p] = left
        else:
            left = sizes[p] if sizes[p] else 1.0
        low[p], high[p] = _scale(columns, p, 1 / left)


@inline
def _in_vectors(columns: Floats) -> int:
    """How many entries of a column fill whole vectors."""
    return columns.shape[1] // LANES * LANES


@inline
def _dot(columns: Floats, p: int, q: int) -> float:
    sums = splat(0.0)
    for n in range(0, _in_vectors(columns), LANES):
        sums += load(columns, p, n) * load(columns, q, n)
    value = total(sums)
    for n in range(_in_vectors(columns), columns.shape[1]):
        value += columns[p, n] * columns[q, n]
    return value


@inline
def _subtract(columns: Floats, p: int, share: float, q: int) -> None:
    """Take a share of column q from column p."""
    for n in range(0, _in_vectors(columns), LANES):
        store(columns, p, n, load(columns, p, n) - share * load(columns, q, n))
    for n in range(_in_vectors(columns), columns.shape[1]):
        columns[p, n] -= share * columns[q, n]


@inline
def _scale(columns: Floats, p: int, factor: float) -> tuple[float, float]:
    """Multiply a column, and return the least and the greatest of its values and zero."""
    lows = highs = splat(0.0)
    for n in range(0, _in_vectors(columns), LANES):
        values = factor * load(columns, p, n)
        store(columns, p, n, values)
        lows, highs = minimum(values, lows), maximum(values, highs)
    low, high = lowest(lows), highest(highs)
    for n in range(_in_vectors(columns), columns.shape[1]):
        columns[p, n] *= factor
        low, high = min(columns[p, n], low), max(columns[p, n], high)
    return low, high


@inline
def _size(columns: Floats, p: int, count: int) -> float:
    """The root mean square over `count` rows. `hypot` is slow, but no square overflows in it."""
    squares = _dot(columns, p, p)
    length = math.sqrt(squares)
    if not 1e-280 < squares < math.inf:
        length = 0.0
        for n in range(columns.shape[1]):
            length = math.hypot(length, columns[p, n])
    return length / math.sqrt(count)


@brief_kernel
def invert(triangle: Floats, inverse: Floats) -> None:
    """Invert an upper triangular matrix by back substitution. `inverse` comes as zeros."""
    for p in range(len(triangle) - 1, -1, -1):
        inverse[p, p] = 1.0
        for q in range(p + 1, len(triangle)):
            for r in range(q, len(triangle)):
                inverse[p, r] -= triangle[p, q] * inverse[q, r]
        for r in range(p, len(triangle)):
            inverse[p, r] /= triangle[p, p]


@kernel
def count_used(columns: Floats) -> int:
    """The number of the matrix's rows that are not all zeros."""
    count = 0
    for n in range(columns.shape[1]):
        for p in range(len(columns)):
            if columns[p, n] != 0.0:
                count += 1
                break
    return count
