"""What an M-step must respect besides the statistics."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.emissions.parameters import normalised

VARIANCE_FLOOR = 1e-12  # Times the square of the column's spread.

_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class Setting:
    """The data, whose spread sets the floors; the frozen blocks; and the priors, by block.

    A prior on probabilities is an array of pseudocounts. Any other is a pair of arrays, which
    its family explains.
    """

    values: Array
    frozen: frozenset[str] = frozenset()
    prior: dict[str, Any] = field(default_factory=dict)
    _parts: dict[str, "Setting"] = field(default_factory=dict)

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

    def log_dirichlet(self, name: str, current: Floats) -> float:
        """The log-prior, up to a constant, that `probabilities` maximises with the likelihood."""
        if name not in self.prior:
            return 0.0
        return float((self.prior[name] * np.log(np.where(current > 0, current, 1.0))).sum())

    @cached_property
    def _quartiles(self) -> Floats:
        ordered = np.sort(self.values[:: len(self.values) // _SAMPLE + 1], axis=0)
        observed = (ordered == ordered).sum(axis=0)
        ranks = np.array([[0.25], [0.5], [0.75]]) * observed
        return ordered[ranks.astype(np.intp), np.arange(len(observed))].astype(np.float64)

    @cached_property
    def centre(self) -> Floats:
        """A typical value of each column, (D,)."""
        return np.nan_to_num(self._quartiles[1])

    @cached_property
    def spread(self) -> Floats:
        """Each column's standard deviation as its quartiles show it, which outliers cannot move."""
        spread = (self._quartiles[2] - self._quartiles[0]) / 1.349
        return spread if spread.min() > 0 else np.where(spread > 0, spread, self.extent / 4)

    @cached_property
    def variance_floor(self) -> Floats:
        """The smallest variance of each column, (D,)."""
        return np.maximum(VARIANCE_FLOOR * self.spread**2, 1e-300)

    @cached_property
    def extent(self) -> Floats:
        """Each column's range; one for a constant column, which has no units of its own."""
        extent = np.fmax.reduce(self.values, 0) - np.fmin.reduce(self.values, 0)
        return np.where(extent > 0, extent, 1.0)
