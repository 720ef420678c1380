"""Counts as look-ups into a table of their distinct values, and weighted histograms of those.

A family whose density is dear, or that has no sufficient statistics, then works once for each
distinct value in a segment instead of once for each observation.
"""

from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import scratch
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, splat, store
from emlab.family import Array, Floats, Ints

_CHUNK = 128  # Columns transposed at a time.
_FEW_VECTORS = 63  # A histogram with no more is not worth merging.


class Support(NamedTuple):
    """The distinct values of each of a segment's D columns of data, end to end."""

    values: Floats  # (1, V); NaN for a missing value, and to fill a vector
    owners: Ints  # (V / 8,): the column of data that each vector of values comes from
    codes: Array  # (D, n): each observation's place in `values`


class Histogram(NamedTuple):
    """The weight that each state gives to each value. A value may stand in it more than once."""

    values: Floats  # (1, V), as in `Support`
    owners: Ints  # (V / 8,)
    weights: Floats  # (K, V)

    def __add__(self, other: Any) -> "Histogram":
        joined = Histogram._make(map(np.hstack, zip(self, other, strict=True)))
        # Merging whenever the size passes a power of two keeps a long sum from growing for ever.
        before, after = max(len(self.owners), len(other.owners)), len(joined.owners)
        has_doubled = after > _FEW_VECTORS and after.bit_length() > before.bit_length()
        return joined._merged() if has_doubled else joined

    def _merged(self) -> "Histogram":
        """The same weights, with each of a column's values once."""
        parts, owners = [], self.owners.repeat(LANES)
        for column in np.unique(self.owners):
            own = owners == column
            distinct, places = np.unique(self.values[0, own], return_inverse=True)
            values = np.append(distinct, [np.nan] * (-len(distinct) % LANES))
            weights = [np.bincount(places, row, len(values)) for row in self.weights[:, own]]
            parts.append((values[None], np.full(len(values) // LANES, column), np.array(weights)))
        return Histogram._make(map(np.hstack, zip(*parts, strict=True)))

    def __mul__(self, factor: Any) -> "Histogram":
        return self._replace(weights=self.weights * factor)

    def __rmul__(self, factor: Any) -> "Histogram":  # A tuple's own would repeat its fields.
        return self * factor

    def by_column(self) -> Ints:
        """The vectors of values, in order of the column that they come from."""
        return self.owners.argsort(kind="stable")


def support_of(x: Floats, highest: float) -> Support:
    """The support of counts x (D, n), none of which is above `highest`."""
    size, width = x.shape
    codes = np.empty(x.shape, np.uint32)
    if highest >= 16 * width:  # Perhaps only in another segment, or in another family's column.
        highest = np.fmax.reduce(x, None, initial=0.0)
    if highest < 16 * width:
        values = np.full((1, size * (min(width, int(highest) + 2) + LANES)), np.nan)
        owners = np.empty(values.size // LANES, np.int64)
        used = _index(x, np.empty(int(highest) + 2, np.uint32), values, owners, codes)
        return Support(values[:, :used].copy(), owners[: used // LANES], codes)
    parts: list[Floats] = []
    for d in range(size):
        distinct, places = np.unique(x[d], return_inverse=True)
        codes[d] = places + sum(map(len, parts))
        parts.append(np.append(distinct, [np.nan] * (-len(distinct) % LANES)))
    owners = np.repeat(np.arange(size), [len(part) // LANES for part in parts])
    return Support(np.concatenate(parts)[None], owners, codes)


def _by_value(support: Support, n_states: int) -> Floats:
    """Zeros (V, K or more), in which eight states of one value are a vector."""
    table = scratch("by value", support.values.size, n_states + -n_states % LANES)
    table.fill(0.0)
    return table


def look_up(table: Floats, support: Support, out: Floats) -> None:
    """Fill out (K, n) with the sum over each observation's columns of their entries in (K, V)."""
    by_value = _by_value(support, len(out))
    by_value[:, : len(out)] = table.T
    _look_up(by_value, support.codes, scratch("transposed", _CHUNK, LANES), out)


def histogram(support: Support, gamma: Floats) -> Histogram:
    """The weight that gamma (K, n) gives to each value."""
    by_value = _by_value(support, len(gamma))
    _tally(support.codes, gamma, scratch("transposed", _CHUNK, LANES), by_value)
    return Histogram(support.values, support.owners, by_value[:, : len(gamma)].T.copy())


@kernel
def _index(x: Floats, places: Array, values: Floats, owners: Ints, codes: Array) -> int:
    """Fill in a Support and return V. `places` is scratch, for each count and last for NaN."""
    used, last = 0, len(places) - 1
    for d in range(len(x)):
        for count in range(len(places)):
            places[count] = 0
        for c in range(x.shape[1]):
            codes[d, c] = np.int64(x[d, c] if x[d, c] < last else last)
            places[codes[d, c]] = 1
        for count in range(len(places)):
            if places[count]:
                places[count], owners[used // LANES] = used, d
                values[0, used] = count if count < last else np.nan
                used += 1
        used += -used % LANES
        for c in range(x.shape[1]):
            codes[d, c] = places[codes[d, c]]
    return used


@kernel
def _look_up(table: Floats, codes: Array, work: Floats, out: Floats) -> None:
    for low in range(0, len(out), LANES):
        for first in range(0, codes.shape[1], _CHUNK):
            at, count = np.uint64(first), np.uint64(min(_CHUNK, codes.shape[1] - first))
            for c in range(count):
                sums = splat(0.0)
                for d in range(len(codes)):
                    sums += load(table, codes[d, at + c], low)
                store(work, c, 0, sums)
            for k in range(min(LANES, len(out) - low)):
                for c in range(count):
                    out[low + k, at + c] = work[c, k]


@kernel
def _tally(codes: Array, gamma: Floats, work: Floats, table: Floats) -> None:
    for low in range(0, len(gamma), LANES):
        for c in range(_CHUNK):
            store(work, c, 0, 0.0)
        for first in range(0, codes.shape[1], _CHUNK):
            at, count = np.uint64(first), np.uint64(min(_CHUNK, codes.shape[1] - first))
            for k in range(min(LANES, len(gamma) - low)):
                for c in range(count):
                    work[c, k] = gamma[low + k, at + c]
            for c in range(count):
                weights = load(work, c, 0)
                for d in range(len(codes)):
                    code = codes[d, at + c]
                    store(table, code, low, load(table, code, low) + weights)
