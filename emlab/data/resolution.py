"""How finely a column was recorded: the width of the interval that each value stands for."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emlab.compute.arrays import Array, Floats
from emlab.data.heaps import widths_of_heaps

TIED = 3  # Rows on one value, from which it is taken to be rounded. Two are often chance.

_NOISE = 1e-9  # Of the spread: float64 arithmetic, as in a difference, parts equal values by less.
_SLIVER = 1e-3  # Of the gaps on both sides: float32 arithmetic parts them by less.
_AROUND = 4  # The gaps on each side that are looked at.
_CROWDED = 10  # A gap this many times as wide as those behind it is no accident.
_VARIATION = 4  # The most by which a typical step is taken to exceed the smallest.
_ALIKE = 1.25  # The largest ratio between two measures of the same step.
_TWO_STEPS = 1.75  # A value this many steps from zero is taken to be two or more away.
_FAIR_SHARE = 0.05


class Resolution(NamedTuple):
    """A column's distinct values in ascending order, each with the width of its interval.

    A tied value is as wide as the gap beside it. Any other is as wide as the column's smallest
    gap, which is the step of rounded data and next to nothing in continuous data. Changes in a
    rounded series are all at least as wide as its step. Where rows heap on evenly spaced values,
    as reported ages do, a heap is as wide as the distance to the next.
    """

    values: Floats
    widths: Floats

    @classmethod
    def of(cls, column: Array, copies: Floats | None, spread: float) -> "Resolution":
        """From a column with missing values, whose rows may each stand for several `copies`."""
        seen = column == column
        values, index = np.unique(column[seen].astype(np.float64), return_inverse=True)
        counts = np.bincount(index, None if copies is None else copies[seen]).astype(np.float64)
        if len(values) > 1:
            firsts = np.flatnonzero(np.r_[True, _are_real(values, spread)])
            values, counts = values[firsts], np.add.reduceat(counts, firsts)
        if len(values) < 2:  # A constant column says nothing of its resolution.
            return cls(np.zeros(1), np.zeros(1))
        widths = np.full(len(values), np.diff(values).min())
        tied = np.flatnonzero(counts >= TIED)
        above = _gap_above(values, counts, tied)
        below = _gap_above(-values[::-1], counts[::-1], len(values) - 1 - tied)
        widths[tied] = np.minimum(above, below)
        for i in np.flatnonzero(values[tied] == 0):
            widths = np.maximum(widths, _step_of_changes(values, counts, above[i], below[i]))
        if len(tied):
            widths = np.maximum(widths, widths_of_heaps(values, counts))
        return cls(values, widths)

    def in_brief(self) -> "Resolution":
        """Only the values at which the width changes, which are all that `at` needs."""
        changes = np.diff(self.widths, prepend=np.nan) != 0
        return Resolution(self.values[changes], self.widths[changes])

    def at(self, column: Array) -> Floats:
        """The width for each of these values. One that was not seen has that of the next below."""
        return self.widths[np.maximum(self.values.searchsorted(column, "right") - 1, 0)]


def _are_real(values: Floats, spread: float) -> Array:
    """Which gaps lie between different values, and not between two roundings of the same one."""
    gaps = np.diff(values)
    padded = np.pad(gaps, _AROUND, constant_values=np.inf)
    widest = sliding_window_view(padded, _AROUND).max(axis=1)
    around = np.minimum(widest[: len(gaps)], widest[_AROUND + 1 :])
    return (gaps > _SLIVER * np.minimum(around, gaps.max())) & ~_are_noise(values, spread)


def _are_noise(values: Floats, spread: float) -> Array:
    """Which gaps lie within a run of values that only float64 arithmetic has parted.

    The gaps in such a run are tiny. But so are the first ones among values that span many powers
    of ten, as p-values do. Two things tell those apart from noise.
    """
    gaps = np.diff(values)
    tiny = gaps <= _NOISE * spread
    lowest, highest = values[np.r_[True, ~tiny]], values[np.r_[~tiny, True]]  # Of each run.
    lengths, between = highest - lowest, np.r_[np.inf, gaps[~tiny], np.inf]
    # Noise is a mere sliver of the gaps at its two ends, where real gaps widen gradually.
    stands_apart = lengths < _SLIVER * np.minimum(between[:-1], between[1:])
    # And it changes only a value's last digits, unless that value is zero.
    is_one_value = (lengths < _SLIVER * abs(lowest)) | ((lowest <= 0) & (highest >= 0))
    return tiny & (stands_apart & is_one_value)[np.cumsum(~tiny)]


def _step_of_changes(values: Floats, counts: Floats, above: float, below: float) -> float:
    """The step of all the values if they are changes in a rounded series; else zero.

    Returns of prices in cents lie near whole steps from zero, and differ among themselves only
    because the price does. They show as a tied zero with like steps `above` and `below` it, and a
    fair share of the other rows two steps away or more. A sensor stuck between two levels has none.
    """
    step = min(above, below)
    if not max(above, below) < _ALIKE * step:
        return 0.0
    far = counts[abs(values) > _TWO_STEPS * step].sum()
    return step if far > _FAIR_SHARE * counts[values != 0].sum() else 0.0


def _gap_above(values: Floats, counts: Floats, tied: Array) -> Floats:
    """The step from each of the `tied` values to those above it; infinite for the last value.

    On a grid, and for a point mass among continuous values, that is the gap to the next value.
    But where the step varies, as a cent does in log-returns, the next value shows only the smallest
    step, and the other steps crowd behind it. The typical one is then taken: the distance that
    takes in a quarter as many rows as are tied.
    """
    ranks = counts.cumsum()
    nearest = np.append(np.diff(values), np.inf)[tied]
    reached = np.minimum(ranks.searchsorted(ranks[tied] + counts[tied] / 4), len(values) - 1)
    typical = np.maximum(values[reached] - values[tied], nearest)
    n_behind = reached - tied - 1
    # The values behind the nearest lie (typical - nearest) / n_behind apart, on average.
    crowded = nearest * (n_behind + _CROWDED) > _CROWDED * typical
    return np.where(crowded, np.minimum(typical, _VARIATION * nearest), nearest)
