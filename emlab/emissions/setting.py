"""What an M-step must respect besides the statistics."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats, smallest
from emlab.compute.jit import kernel
from emlab.emissions.parameters import normalised

SD_FLOOR = 1e-6  # Times the column's local spread.

_SAMPLE = 1024
_PARTS = 16
_EPSILON = 2.0**-52


@dataclass(frozen=True, eq=False)
class Setting:
    """The data, whose spread sets the floors; the frozen blocks; and the priors, by block.

    A prior on probabilities is an array of pseudocounts. Any other is a pair of arrays, which
    its family explains.
    """

    values: Array
    frozen: frozenset[str] = frozenset()
    prior: dict[str, Any] = field(default_factory=dict)
    _parts: dict[str, "Setting"] = field(default_factory=dict, init=False)

    def part(self, prefix: str, columns: slice = slice(None)) -> "Setting":
        """The setting of a nested emission, whose blocks have this prefix."""
        if prefix not in self._parts:
            cut = len(prefix)
            frozen = frozenset(name[cut:] for name in self.frozen if name.startswith(prefix))
            prior = {name[cut:]: v for name, v in self.prior.items() if name.startswith(prefix)}
            self._parts[prefix] = Setting(self.values[:, columns], frozen, prior)
        return self._parts[prefix]

    def probabilities(self, name: str, counts: Floats, current: Floats) -> Floats:
        """The M-step for rows of probabilities. Pseudocounts leave structural zeros alone."""
        if name in self.frozen:
            return current
        if name in self.prior:
            counts = counts + self.prior[name] * (current > 0)
        return normalised(counts, current)

    def probability_score(self, name: str, counts: Floats, current: Floats) -> Floats:
        """The gradient of what `probabilities` maximises, entry by entry."""
        return (counts + self.prior.get(name, 0.0)) / np.maximum(current, 1e-250)

    def with_prior(self, name: str, sums: Floats) -> tuple[Floats, Floats]:
        """The total and the weight in `sums`, plus those of the block's prior if it has one."""
        if name not in self.prior:
            return sums[0], sums[1]
        return sums[0] + self.prior[name][0], sums[1] + self.prior[name][1]

    def log_dirichlet(self, name: str, current: Floats) -> float:
        """The log-prior, up to a constant, that `probabilities` maximises with the likelihood."""
        if name not in self.prior:
            return 0.0
        return float((self.prior[name] * np.log(np.where(current > 0, current, 1.0))).sum())

    @cached_property
    def sample(self) -> Floats:
        """Evenly spaced rows, each column sorted, with the missing values last."""
        sample = self.values[:: len(self.values) // _SAMPLE + 1].astype(np.float64)
        sample.sort(axis=0)
        return sample

    @cached_property
    def _summary(self) -> Floats:
        summary = np.empty((3, self.values.shape[1]))
        _summarise(self.sample, np.empty(_PARTS), summary)
        if not smallest(summary[1:]) > 0:
            summary[1:] = np.where(summary[1:] > 0, summary[1:], self.extent / 4)
        return summary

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

    @cached_property
    def variance_floor(self) -> Floats:
        """The smallest variance of each column, (D,), never finer than the values are rounded."""
        deviation = np.maximum(SD_FLOOR * self.local_spread, 2 * _EPSILON * abs(self.centre))
        return np.maximum(deviation * deviation, 1e-300)

    @cached_property
    def common_floor(self) -> Any:
        """The smallest variance that all columns may share. Constant ones have no say in it."""
        floors = self.variance_floor
        varying = floors[self.sample[0] < np.fmax.reduce(self.sample)]
        return smallest(varying) if varying.size else floors.max()

    @cached_property
    def extent(self) -> Floats:
        """Each column's range; one for a constant column, which has no units of its own."""
        low, high = np.fmin.reduce(self.values, 0), np.fmax.reduce(self.values, 0)
        return np.where(high - low > 8 * _EPSILON * abs(high), high - low, 1.0)


@kernel
def _summarise(ordered: Floats, gaps: Floats, out: Floats) -> None:
    """Each sorted column's median, spread and local spread; zero where there is none."""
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
        out[0, d] = median
        out[1, d] = middle / 1.349 if middle > 8 * _EPSILON * abs(median) else 0.0
        out[2, d] = 5 * gaps[(found - 1) // 3] if found else 0.0  # The factor suits normal data.
