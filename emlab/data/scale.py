"""The centre and the spread of each column, which outliers and rounding do not disturb."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats, smallest
from emlab.compute.cached import cached
from emlab.compute.jit import brief_kernel
from emlab.data.resolution import TIED, Resolution

SD_FLOOR = 1e-6  # Times the column's local spread.

SAMPLE = 1024  # The most rows in a sample.
_PARTS = 16
_EPSILON = 2.0**-52


def sample_stride(n_rows: int, most: int = SAMPLE) -> int:
    """The distance between the rows of an evenly spaced sample."""
    return n_rows // most + 1


class Scale:
    """The units of observations (N, D), from which starts and floors take theirs.

    `least_deviation` (D,) raises the floors on the states' deviations.
    """

    def __init__(self, values: Array, least_deviation: Floats | None = None) -> None:
        self.values = values
        self.least_deviation = (
            np.zeros(values.shape[1]) if least_deviation is None else least_deviation
        )

    def of_columns(self, columns: slice) -> "Scale":
        """The scale of these columns alone."""
        return self._changed(lambda values: values[:, columns], self.least_deviation[columns])

    def without(self, points: tuple[float, ...]) -> "Scale":
        """The scale of the other values, under the ordinary floors."""
        return self._changed(lambda values: np.where(np.isin(values, points), np.nan, values), None)

    def at_resolution(self) -> "Scale":
        """The scale under which no state is narrower than half the step of a rounded column."""
        return self._changed(lambda values: values, self._is_tied * self.coarsest_step / 2)

    def _changed(self, change: Callable[[Array], Array], least_deviation: Floats | None) -> "Scale":
        return Scale(change(self.values), least_deviation)

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def _spaced_rows(self) -> Array:
        return self.values[:: sample_stride(len(self.values))]

    @cached
    def sample(self) -> Floats:
        """Evenly spaced rows, each column sorted, with the missing values last."""
        sample = self._spaced_rows().astype(np.float64)
        sample.sort(axis=0)
        return sample

    @cached
    def _summary(self) -> tuple[Floats, Floats, Floats]:
        found = np.empty((3, self.sample.shape[1]))
        centre, spread, local = found[0], found[1], found[2]
        if not _summarise(self.sample, np.empty(_PARTS), centre, spread, local):  # Mostly ties.
            spread, local = (np.where(s > 0, s, self.extent / 4) for s in (spread, local))
        return centre, spread, local

    @property
    def centre(self) -> Floats:
        """A typical value of each column, (D,)."""
        return self._summary[0]

    @property
    def spread(self) -> Floats:
        """Each column's standard deviation as its quartiles show it, which outliers cannot move."""
        return self._summary[1]

    @property
    def local_spread(self) -> Floats:
        """The same from where the values lie close, which gaps between states cannot move."""
        return self._summary[2]

    @cached
    def variance_floor(self) -> Floats:
        """The smallest variance of each column, (D,), never finer than the values are rounded."""
        centre, _, local = self._summary
        floors = np.empty(len(centre))
        _find_floors(centre, local, self.least_deviation, floors)
        return floors

    @cached
    def common_floor(self) -> Any:
        """The smallest variance that all columns may share. Constant ones have no say in it."""
        floors = self.variance_floor
        varying = floors[self.sample[0] < np.fmax.reduce(self.sample)]
        return smallest(varying) if varying.size else floors.max()

    @cached
    def _is_tied(self) -> Array:
        """Which columns have a value that repeats too often for chance, (D,)."""
        return (self.sample[TIED - 1 :] == self.sample[: 1 - TIED]).any(axis=0)

    @cached
    def coarsest_step(self) -> Floats:
        """The widest interval that a value in the sample stands for, in each column, (D,)."""
        sample = self.sample
        gaps = np.diff(sample, axis=0)
        steps = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
        for d in np.flatnonzero(self._is_tied):
            steps[d] = Resolution.of(sample[:, d], None, self.spread[d]).widths.max()
        return np.where(steps < np.inf, steps, 0.0)

    @cached
    def extent(self) -> Floats:
        """Each column's range; one for a constant column, which has no units of its own."""
        low, high = np.fmin.reduce(self.values, 0), np.fmax.reduce(self.values, 0)
        return np.where(high - low > 8 * _EPSILON * abs(high), high - low, 1.0)


@brief_kernel
def _find_floors(centre: Floats, local: Floats, least: Floats, floors: Floats) -> None:
    for d in range(len(floors)):
        deviation = max(SD_FLOOR * local[d], 2 * _EPSILON * abs(centre[d]), least[d])
        floors[d] = max(deviation * deviation, 1e-300)


@brief_kernel
def _summarise(
    ordered: Floats, gaps: Floats, centre: Floats, spread: Floats, local: Floats
) -> bool:
    """Each sorted column's median, spread and local spread. False if a spread had to be zero.

    The local spread comes from the distances between neighbouring quantiles, which are sorted
    into `gaps`. The one a third of the way up is taken: the widest lie between states.
    """
    all_found = True
    for d in range(ordered.shape[1]):
        last, found = len(ordered) - 1, 0
        while last > 0 and ordered[last, d] != ordered[last, d]:
            last -= 1
        median = ordered[last // 2, d] if ordered[0, d] == ordered[0, d] else 0.0
        for part in range(_PARTS):
            low, high = ordered[part * last // _PARTS, d], ordered[(part + 1) * last // _PARTS, d]
            if high - low > 8 * _EPSILON * abs(high):
                at, found = found, found + 1
                while at and gaps[at - 1] > high - low:
                    gaps[at], at = gaps[at - 1], at - 1
                gaps[at] = high - low
        middle = ordered[last - last // 4, d] - ordered[last // 4, d]
        centre[d] = median
        spread[d] = middle / 1.349 if middle > 8 * _EPSILON * abs(median) else 0.0
        local[d] = 5 * gaps[(found - 1) // 3] if found else 0.0  # The factor suits normal data.
        all_found &= spread[d] > 0 and local[d] > 0
    return all_found
