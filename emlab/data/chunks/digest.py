"""The few rows from which starts and floors learn what they would from all of them.

A `Scale` and a family's template read an evenly spaced sample, and besides that only extremes and
the set of symbols. Rows that show those are *witnesses*.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.cached import cached
from emlab.data.chunks.store import Job, Store, joined
from emlab.data.scale import SAMPLE, Scale, sample_stride
from emlab.data.values import Raw

_MAX_SYMBOLS = 2**16 + 1  # More than any family accepts.


class Rows(NamedTuple):
    """Some of the observations, and their numbers among all."""

    numbers: Ints
    values: Raw

    def take(self, rows: Ints) -> "Rows":
        return Rows(self.numbers[rows], self.values.take(rows, axis=0))

    def __add__(self, other: "Rows") -> "Rows":  # type: ignore[override]
        return Rows(np.append(self.numbers, other.numbers), joined([self.values, other.values]))


def _take(rows: Ints, values: Raw) -> Raw:
    return values.take(rows, axis=0)


def rows_at(store: Store, rows: Ints) -> Raw:
    """The observations with these numbers, which ascend."""
    groups = np.split(rows, rows.searchsorted(store.bounds(1)[1:-1]))
    jobs = [Job(int(g[0]), int(g[-1]) + 1, partial(_take, g - g[0])) for g in groups if len(g)]
    return joined(list(store.map(jobs)))


def spaced_rows(store: Store) -> Rows:
    """Those that a `Scale` of all the rows would take as its sample."""
    numbers = np.arange(0, store.shape[0], sample_stride(store.shape[0]))
    return Rows(numbers, rows_at(store, numbers))


def witness_rows(values: Raw, symbolic: tuple[int, ...] = ()) -> Ints:
    """Rows that show each column's extremes, and every symbol of text and `symbolic` columns."""
    found = []
    for d in range(values.shape[1]):
        column = values[:, d] if isinstance(values, np.ndarray) else values.iloc[:, d]
        if d in symbolic or column.dtype.kind not in "biuf":
            import pandas as pd

            found.append(np.flatnonzero(~pd.Series(column).duplicated())[:_MAX_SYMBOLS])
        elif isinstance(column, np.ndarray):
            found.append(_extremes(np.ascontiguousarray(column)))
        else:
            found.append(_extremes(column.to_numpy(np.float64, na_value=np.nan)))
    return np.unique(np.concatenate(found))


def _extremes(column: Array) -> Ints:
    """A gap, a zero and a one; and since those may be point masses, the extremes of the rest."""
    special = [column != column, column == 0, column == 1]
    apart = special[0] | special[1] | special[2]
    rest = np.where(apart, np.inf, column)
    rows = [rest.argmin(), np.where(rest > 0, rest, np.inf).argmin()]
    rest[apart] = -np.inf
    return np.array([*rows, rest.argmax(), *(marks.argmax() for marks in special)])


def _witnesses_in(
    read: Callable[[int, Raw], Raw] | None, symbolic: tuple[int, ...], first: int, values: Raw
) -> Rows:
    values = values if read is None else read(first, values)
    rows = witness_rows(values, symbolic)
    return Rows(first + rows, values.take(rows, axis=0))


def witnesses(
    store: Store, read: Callable[[int, Raw], Raw] | None = None, symbolic: tuple[int, ...] = ()
) -> Rows:
    """The `witness_rows` of all the observations, or of read(first row, observations)."""
    bounds = pairwise(store.bounds(4).tolist())
    parts = store.map([Job(a, b, partial(_witnesses_in, read, symbolic, a)) for a, b in bounds])
    kept = next(parts)
    for part in parts:
        both = kept + part
        kept = both.take(witness_rows(both.values, symbolic))
    return kept


def stand_in(store: Store) -> Rows:
    """A few rows that have the same sample, extremes and symbols as all the observations.

    Each row of the sample is repeated, so that a `Scale` finds it again, and the witnesses take
    the place of some of the repeats.
    """
    sample, others = spaced_rows(store), witnesses(store)
    count = len(sample.numbers)
    stride = 2 + len(others.numbers) // max(count - 1, 1)
    if stride >= sample_stride(store.shape[0]):
        numbers = np.arange(store.shape[0])
        return Rows(numbers, rows_at(store, numbers))
    rows = np.arange(count).repeat(stride)[: SAMPLE * stride - 1]
    repeats = np.flatnonzero(np.arange(len(rows)) % stride)
    rows[repeats[: len(others.numbers)]] = count + np.arange(len(others.numbers))
    return (sample + others).take(rows)


class DigestScale(Scale):
    """The `Scale` of `n_rows` observations, from their spaced rows and their witnesses.

    Witnesses take a pass over the data, and most fits never ask for them.
    """

    def __init__(
        self,
        n_rows: int,
        spaced: Array,
        find_witnesses: Callable[[], Array],
        least_deviation: Floats | None = None,
    ) -> None:
        self._n_rows, self._spaced, self._find_witnesses = n_rows, spaced, find_witnesses
        unraised = np.zeros(spaced.shape[1])
        self.least_deviation = unraised if least_deviation is None else least_deviation

    @cached
    def values(self) -> Array:
        return self._find_witnesses()

    @property
    def n_rows(self) -> int:
        return self._n_rows

    def _spaced_rows(self) -> Array:
        return self._spaced

    def _changed(self, change: Callable[[Array], Array], least_deviation: Floats | None) -> Scale:
        return DigestScale(
            self._n_rows, change(self._spaced), lambda: change(self.values), least_deviation
        )

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker gets the witnesses themselves, and not the means to find them."""
        found = partial(np.asarray, self.values)
        return DigestScale, (self._n_rows, self._spaced, found, self.least_deviation)
