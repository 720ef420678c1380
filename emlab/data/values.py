"""Checking observations against what a family can emit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, floor, highest, load, lowest, maximum, minimum, splat, total
from emlab.compute.threads import each, in_runs

LARGEST = 1e150  # Squares must fit in a double.
WRITE_NAN = "write NaN for a missing one"

_NOT_A_NUMBER = "this family needs numbers: convert the column, or use a categorical emission"
_SHARE = 2**18  # Values that one thread checks at a time.

Raw = Any  # An (N, D) array of float64 or int64, or a DataFrame if any column is not numeric.


class Encoded(NamedTuple):
    """Checked observations."""

    values: Array  # (N, D), float64 or int64, NaN where missing; it may be the caller's memory
    missing: bool
    largest: float
    inputs: Any = None  # The `Regressors` of an emission that has any.


@dataclass(eq=False)
class BadValueError(ValueError):
    """An observation that the family cannot have emitted.

    Its parts are kept apart, so that whoever knows where the value came from can say that.
    """

    row: int
    column: int
    value: Any
    rule: str  # What the family needs.
    advice: str = ""  # What to do about it in an array.
    place: str = ""  # The row within its sequence, in words.

    def __post_init__(self) -> None:
        if isinstance(self.value, np.generic):
            self.value = self.value.item()
        super().__init__(*vars(self).values())

    def __str__(self) -> str:
        clauses = [self.place and f"that is {self.place}", self.rule, self.advice]
        return "; ".join(
            [f"x[{self.row}, {self.column}] is {self.value!r}", *filter(None, clauses)]
        )

    def moved(self, **changes: Any) -> "BadValueError":
        """The same fault, as seen from a larger set of data."""
        return replace(self, **changes)


def refuse(values: Array, bad: Array, rule: str, advice: str = "") -> None:
    """Raise for the first entry that is marked bad, if any."""
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        raise BadValueError(int(row), int(column), values[row, column], rule, advice)


def numbers(raw: Raw, rule: str = _NOT_A_NUMBER, advice: str = "") -> Array:
    """The observations as an array. Text is refused, even if it looks like a number."""
    if isinstance(raw, np.ndarray):
        return raw
    import pandas as pd

    cells = raw.astype(object)
    numeric = cells.map(lambda cell: isinstance(cell, int | float | np.number | np.bool_))
    bad = ~numeric.to_numpy(bool) & ~pd.isna(cells).to_numpy(bool)
    refuse(cells.to_numpy(), bad, rule, advice)
    return np.ascontiguousarray(cells.where(numeric, np.nan).to_numpy(np.float64))


def encode_numbers(
    raw: Raw,
    rule: str = "",
    allowed: Callable[[Any], Any] = lambda value: True,
    whole: bool = False,
    advice: str = WRITE_NAN,
) -> Encoded:
    """Check for finite numbers inside an interval, given by `allowed`, and whole if asked."""
    values = numbers(raw)
    if not values.size:
        return Encoded(values, False, 0.0)
    low, high, missing, fractional = _survey(values, whole)
    if low > high:
        return Encoded(values, True, 0.0)
    if low < -LARGEST or high > LARGEST:
        limit = f"values must be finite and within ±{LARGEST:g}"
        refuse(values, abs(values) > LARGEST, limit, WRITE_NAN)
    if fractional or not (allowed(low) and allowed(high)):
        outside = np.logical_not(allowed(values)) & (values == values)
        refuse(values, outside | (whole & (np.floor(values) < values)), rule, advice)
    return Encoded(values, missing, float(high))


def _survey(values: Array, whole: bool) -> tuple[float, float, bool, bool]:
    """The least and greatest value, whether any is NaN, and if asked whether any is fractional."""
    flat = values.ravel()[None]
    flat.setflags(write=False)  # One compiled version, whoever owns the data.
    whole = whole and flat.dtype.kind == "f"
    if flat.size <= _SHARE:
        return _survey_part(flat, 0, flat.size, whole)
    shares = in_runs(flat.size, 2 * -(-flat.size // (2 * _SHARE)))
    parts = each(lambda share: _survey_part(flat, share.start, share.stop, whole), shares)
    lows, highs, missing, fractional = zip(*parts, strict=True)
    return min(lows), max(highs), any(missing), any(fractional)


@kernel
def _survey_part(flat: Array, begin: int, end: int, whole: bool) -> tuple[float, float, bool, bool]:
    low, high, zeros, fraction = splat(np.inf), splat(-np.inf), splat(0.0), splat(0.0)
    at = begin
    while at < end:
        if at + LANES <= end:
            value, at = load(flat, 0, at), at + LANES
        else:
            value, at = splat(flat[0, at]), at + 1
        low, high = minimum(value, low), maximum(value, high)
        zeros += value * 0.0  # NaN if any value is. Infinite ones are refused anyway.
        if whole:
            fraction = maximum(value - floor(value), fraction)
    return lowest(low), highest(high), total(zeros) != 0.0, highest(fraction) > 0.0


def encode_counts(raw: Raw) -> Encoded:
    """Check for whole numbers, zero or more."""
    rule = "counts must be whole numbers, zero or more"
    return encode_numbers(raw, rule, lambda value: value >= 0, whole=True)
