"""Observations that take few values, each with a code and a column in a table of densities."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.compute.densities import exponentiate
from emlab.compute.jit import kernel
from emlab.compute.lanes import (
    LANES,
    anywhere,
    gather,
    highest,
    load,
    maximum,
    splat,
    store,
    total,
    where,
)
from emlab.compute.products import CHUNK
from emlab.data.values import Encoded
from emlab.family.linear import LinearFamily, Terms

_FEW_CODES = 8
_ROWS_A_CODE = 16  # With fewer, a table saves too little,
_LEAST_DENSITIES = 30_000  # as it does for a segment with fewer rows times states than this.


class Coded(NamedTuple):
    """A segment of rows of small counts."""

    codes: Array  # (n,)
    terms: Terms  # Of every row that there could be, in the order of the codes.


class CountFamily(LinearFamily):
    """An exponential family of counts. If they are small, each possible row is evaluated once."""

    def features(self, columns: Floats, data: Encoded) -> Terms | Coded:  # type: ignore[override]
        size, width = columns.shape
        if width * self.n_states >= _LEAST_DENSITIES:
            most_digits = (width / _ROWS_A_CODE) ** (1 / size)
            n_digits = int(_largest(columns, most_digits)) + 1 + data.missing
            if n_digits <= most_digits:
                codes = np.empty((1, width), np.int32)
                _write_codes(columns, n_digits, codes)
                rows = _every_row(size, n_digits, data.missing)
                return Coded(codes[0], super().features(rows, data))
        return super().features(columns, data)

    def _table(self, features: Coded) -> Floats:
        table = np.empty((self.n_states, features.terms.rows.shape[1]))
        self.log_density(features.terms, table)
        return table

    def log_density(self, features: Any, out: Floats) -> None:
        if isinstance(features, Coded):
            self.evaluate(features, out)
        else:
            super().log_density(features, out)

    def evaluate(self, features: Terms | Coded, out: Floats) -> Terms | Coded:
        """A pass comes this way, so that a subclass's `log_density` gets nothing but `Terms`."""
        if isinstance(features, Coded):
            look_up(self._table(features), features.codes, out)
        else:
            self.log_density(features, out)
        return features

    def evaluate_scaled(
        self, features: Terms | Coded, floor: float, out: Floats, shift: Floats
    ) -> Terms | Coded:
        if isinstance(features, Coded):
            look_up_scaled(self._table(features), features.codes, floor, out, shift)
        else:
            super().evaluate_scaled(features, floor, out, shift)
        return features

    def statistics(self, features: Terms | Coded, gamma: Floats) -> Floats:
        if isinstance(features, Coded):
            weights = tally(features.codes, gamma, features.terms.rows.shape[1])
            return super().statistics(features.terms, weights)
        return super().statistics(features, gamma)


@lru_cache(16)
def _every_row(size: int, n_digits: int, missing: bool) -> Floats:
    """The row that each code stands for, as a column. Zeros fill the last vector."""
    rows = np.zeros((size, -(-(n_digits**size) // LANES) * LANES))
    codes = np.arange(n_digits**size)
    for d in reversed(range(size)):
        codes, rows[d, : len(codes)] = np.divmod(codes, n_digits)
    return np.where(rows == n_digits - 1, np.nan, rows) if missing else rows


@kernel
def _largest(x: Floats, enough: float) -> float:
    """The largest count that is not missing, or else the first that is more than `enough`."""
    top = splat(0.0)
    for d in range(len(x)):
        for c in range(0, x.shape[1], LANES):
            top = maximum(load(x, d, c), top)
            if anywhere(top > enough):
                return highest(top)
    return highest(top)


@kernel
def _write_codes(x: Floats, n_digits: int, codes: Array) -> None:
    """Read each column of x as the digits of a number, with the highest digit for a gap."""
    for c in range(0, x.shape[1], LANES):
        code = splat(0.0)
        for d in range(len(x)):
            count = load(x, d, c)
            code = code * n_digits + where(count == count, count, n_digits - 1)
        store(codes, 0, c, code)


def look_up_scaled(table: Floats, codes: Array, floor: float, out: Floats, shift: Floats) -> None:
    """`look_up` and then `exponentiate`, but done to the table of logs, which is overwritten."""
    shifts = np.empty((1, table.shape[1]))
    exponentiate(table, floor, shifts)
    look_up(table, codes, out)
    look_up(shifts, codes, shift)


def tally(codes: Array, gamma: Floats, n_codes: int, spare: int = 0) -> Floats:
    """The sum of gamma (K, n) over the columns with each code, (K, n_codes).

    So many `spare` codes beyond those may occur, and are left out.
    """
    if n_codes <= _FEW_CODES:
        counts = np.zeros((len(gamma), n_codes))
        _tally_few(codes[None], gamma, counts)
        return counts
    counts = np.zeros((len(gamma), n_codes + spare))
    _tally(codes, gamma, counts)
    return counts[:, :n_codes]


@kernel
def look_up(table: Floats, codes: Array, out: Floats) -> None:
    """Fill out (K, n) with the table's columns at these codes (n,)."""
    for k in range(len(out)):
        for c in range(0, len(codes), LANES):
            store(out, k, c, gather(table, k, codes, c))


@kernel
def _tally(codes: Array, gamma: Floats, counts: Floats) -> None:
    # Going through two states at once hides the wait for the sum of a repeated code.
    for k in range(0, len(gamma) - 1, 2):
        for c in range(len(codes)):
            code = np.uint32(codes[c])
            counts[k, code] += gamma[k, c]
            counts[k + 1, code] += gamma[k + 1, c]
    if len(gamma) % 2:
        for c in range(len(codes)):
            counts[-1, np.uint32(codes[c])] += gamma[-1, c]


@kernel
def _tally_few(codes: Array, gamma: Floats, counts: Floats) -> None:
    """With so few codes, it is faster to try each against eight observations at once."""
    for begin in range(0, gamma.shape[1], CHUNK):
        for k in range(len(gamma)):
            for value in range(0, counts.shape[1], 2):
                first = second = splat(0.0)
                for c in range(begin, min(begin + CHUNK, gamma.shape[1]), LANES):
                    code, weight = load(codes, 0, c), load(gamma, k, c)
                    first += where(code == value, weight, 0.0)
                    second += where(code == value + 1, weight, 0.0)
                counts[k, value] += total(first)
                if value + 1 < counts.shape[1]:
                    counts[k, value + 1] += total(second)
