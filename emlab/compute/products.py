"""The two matrix products that the engine needs, on arrays with one observation a column.

They are not BLAS calls because they run inside other kernels, skip the zeros of a banded or
triangular matrix, and must round the same way on any number of threads.

A `bands` array (ceil(rows / 4), 2) holds, for each group of four rows of a matrix, the range of
columns outside which the group is zero.
"""

from functools import cache

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import brief_kernel, inline, kernel
from emlab.compute.lanes import LANES, Vector, load, splat, store, total

GROUP = 4
NARROW = 8  # Columns. The bands of a matrix with no more than these are not worth looking up.
CHUNK = 512  # Columns summed at a time, so that the rows in use stay in cache.
_PANEL = 48  # Rows of one chunk that stay in the second-level cache while all others meet them.


@cache
def full_bands(rows: int, columns: int) -> Ints:
    """The bands of a dense matrix."""
    return np.array([(0, columns)] * -(-rows // GROUP))


@cache
def lower_bands(size: int) -> Ints:
    """The bands of a lower triangular matrix."""
    return np.array([(0, min(row + GROUP, size)) for row in range(0, size, GROUP)])


def bands_of(matrix: Floats) -> tuple[Ints, int]:
    """The bands of any matrix, and how many entries a product with them goes through."""
    bands = np.empty((-(-len(matrix) // GROUP), 2), np.int64)
    return bands, _find_bands(matrix, bands)


@brief_kernel
def _find_bands(matrix: Floats, bands: Ints) -> int:
    (rows, columns), entries = matrix.shape, 0
    for group in range(len(bands)):
        low, high = columns, 0
        for i in range(GROUP * group, min(GROUP * group + GROUP, rows)):
            first, stop = 0, columns
            while first < low and matrix[i, first] == 0.0:
                first += 1
            while stop > high and matrix[i, stop - 1] == 0.0:
                stop -= 1
            low, high = first, stop
        bands[group, 0], bands[group, 1] = low, high
        entries += GROUP * max(high - low, 0)
    return entries


@inline
def group_product(
    matrix: Floats, n_rows: int, group: int, band: tuple[int, int], x: Floats, at: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Four rows of matrix @ eight columns of x. Rows beyond the last repeat it."""
    i0, last = GROUP * group, n_rows - 1
    i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
    s0 = s1 = s2 = s3 = splat(0.0)
    for j in range(np.uint64(band[0]), np.uint64(band[1])):
        lanes = load(x, j, at)
        s0 += matrix[i0, j] * lanes
        s1 += matrix[i1, j] * lanes
        s2 += matrix[i2, j] * lanes
        s3 += matrix[i3, j] * lanes
    return s0, s1, s2, s3


@inline
def band_of(bands: Ints, group: int, n_columns: int) -> tuple[int, int]:
    """A narrow matrix is taken whole, so that a kernel that knows its size can unroll the loop."""
    return (bands[group, 0], bands[group, 1]) if n_columns > NARROW else (0, n_columns)


@inline
def multiply(matrix: Floats, bands: Ints, x: Floats, x_at: int, out: Floats, out_at: int) -> None:
    """Eight columns of out = matrix @ eight columns of x."""
    for group in range((len(out) + GROUP - 1) // GROUP):
        sums = group_product(matrix, len(out), group, band_of(bands, group, len(x)), x, x_at)
        for i in range(GROUP):
            store(out, min(GROUP * group + i, len(out) - 1), out_at, sums[i])


@kernel
def product(matrix: Floats, bands: Ints, x: Floats, out: Floats) -> None:
    """out = matrix @ x."""
    for column in range(0, x.shape[1], LANES):
        multiply(matrix, bands, x, column, out, column)


@inline
def inner(a: Floats, b: Floats, count: int, shift: int, bands: Ints, out: Floats) -> None:
    """out[i, j] += sum of a[i, c + shift] * b[j, c] over c < count, at least within the bands."""
    rows, columns = out.shape
    n_panels = (columns + _PANEL - 1) // _PANEL
    for part in range((count + CHUNK - 1) // CHUNK * n_panels):
        begin, first = part // n_panels * CHUNK, part % n_panels * _PANEL
        end, stop = min(begin + CHUNK, count), min(first + _PANEL, columns)
        for i in range(0, rows, 2):
            i1 = min(i + 1, rows - 1)
            for j in range(max(bands[i // GROUP, 0], first), min(bands[i // GROUP, 1], stop), 2):
                j1 = min(j + 1, stop - 1)
                s00 = s01 = s10 = s11 = splat(0.0)
                for c in range(begin, end, LANES):
                    a0, a1 = load(a, i, c + shift), load(a, i1, c + shift)
                    b0, b1 = load(b, j, c), load(b, j1, c)
                    s00 += a0 * b0
                    s01 += a0 * b1
                    s10 += a1 * b0
                    s11 += a1 * b1
                # At an odd edge two of these are one entry, so read all before writing any.
                out[i, j], out[i, j1], out[i1, j], out[i1, j1] = (
                    out[i, j] + total(s00),
                    out[i, j1] + total(s01),
                    out[i1, j] + total(s10),
                    out[i1, j1] + total(s11),
                )


@kernel
def _weighted_sums(weights: Floats, x: Floats, bands: Ints, out: Floats) -> None:
    inner(weights, x, x.shape[1], 0, bands, out)


def weighted_sums(weights: Floats, x: Floats) -> Floats:
    """weights (K, n) @ x (F, n).T, as (K, F)."""
    sums = np.zeros((len(weights), len(x)))
    _weighted_sums(weights, x, full_bands(*sums.shape), sums)
    return sums


@inline
def mirror(matrices: Floats) -> None:
    """Copy the lower triangle of each matrix to its upper one."""
    for k in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(i):
                matrices[k, j, i] = matrices[k, i, j]
