"""Independent counts that vary more than Poisson ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, aligned, scratch
from emlab.compute.lanes import LANES
from emlab.emissions.negative_binomial import kernels
from emlab.emissions.negative_binomial.histograms import (
    Histogram,
    Support,
    histogram,
    look_up,
    support_of,
)
from emlab.emissions.poisson import draw_counts
from emlab.family import (
    NON_NEGATIVE,
    Array,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Raw,
    Space,
    encode_counts,
    spaced_points,
)

_TYPICAL = 0.1


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Emission):
    """Counts with `means` and `dispersions`, both (K, D): the variance is mean + dispersion mean².

    A dispersion of zero gives the Poisson distribution. A mean may be zero.
    """

    means: Floats
    dispersions: Floats

    name = "negative_binomial"

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, means: Numbers, dispersions: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"means": NON_NEGATIVE, "dispersions": NON_NEGATIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {
            "means": np.sqrt(self.variance() + 0.1),
            "dispersions": self.dispersions + 1 / (self.means + 0.1),
        }

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:
        return cls(np.ones((n_states, raw.shape[1])), np.zeros((n_states, raw.shape[1])))

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        # On the scale 2 arsinh(sqrt(α x)) / sqrt(α), a count's standard deviation is about one.
        roots = 1.5 + spaced_points(rng, n_states, n_features, separation) / 2
        typical = min(_TYPICAL, (3 / roots.max()) ** 2)
        means = np.sinh(math.sqrt(typical) * roots) ** 2 / typical
        return cls(means, typical * rng.uniform(0.7, 1.3, means.shape))

    def encode(self, raw: Raw) -> Encoded:
        return encode_counts(raw)

    def features(self, columns: Floats, data: Encoded) -> Support:
        return support_of(columns, data.largest)

    def _table(self, values: Floats, owners: Ints) -> Floats:
        table = scratch("table", len(self.means), values.size)
        kernels.log_probabilities(values, owners, self.means, self.dispersions, table)
        return table

    def log_density(self, features: Support, out: Floats) -> None:
        look_up(self._table(features.values, features.owners), features, out)

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        """Eight observations are their own table: a vector of values for each column."""
        values, owners = columns.reshape(1, -1), np.arange(len(columns))
        table = aligned(self.n_states, values.size)
        by_column = table.reshape(self.n_states, *columns.shape)

        def fill() -> None:
            kernels.log_probabilities(values, owners, self.means, self.dispersions, table)
            np.add.reduce(by_column, 1, out=out)

        return fill

    def statistics(self, features: Support, gamma: Floats) -> Histogram:
        """The weight of each distinct count, since no fixed set of sums determines a dispersion."""
        return histogram(features, gamma)

    def maximize(self, statistics: Histogram, context: Context) -> Self:
        means, dispersions = self.means.copy(), self.dispersions.copy()
        free = "means" not in context.frozen, "dispersions" not in context.frozen
        kernels.update(statistics, statistics.by_column(), *free, means, dispersions)
        new = self.evolve(means=means, dispersions=dispersions)
        if free[0] or not free[1]:
            return new
        # About a mean other than the data's, Q can have a second and lower peak.
        gains = new._q(statistics) - self._q(statistics)
        return self.evolve(dispersions=np.where(gains < -1e-9, self.dispersions, dispersions))

    def gradient(self, statistics: Histogram, context: Context) -> dict[str, Floats]:
        gradient = np.empty((2, *self.means.shape))
        kernels.gradient(statistics, statistics.by_column(), self.means, self.dispersions, gradient)
        return {"means": gradient[0], "dispersions": gradient[1]}

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        bounded = (self.dispersions == 0) | (self.dispersions >= kernels.MAX_DISPERSION)
        return {"means": self.means == 0, "dispersions": bounded | (self.means == 0)}

    def _q(self, statistics: Histogram) -> Floats:
        """Each state's and column's part of Q, (K, D)."""
        values, owners, weights = statistics
        terms = weights * np.maximum(self._table(values, owners), -1e200)
        return terms @ (owners.repeat(LANES)[:, None] == np.arange(self.n_features))

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        dispersions = np.maximum(self.dispersions, kernels.POISSON).take(states, axis=0)
        rates = rng.standard_gamma(1 / dispersions) * dispersions * self.means.take(states, axis=0)
        return draw_counts(rates, rng)

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        # The chance is 1 / (1 + α μ), which must keep some digits of α μ for the mean to survive.
        means = self.means[:, column]
        chance = 1 / (1 + np.maximum(self.dispersions[:, column] * means, 1e-10))
        size = np.maximum(means * chance / (1 - chance), 1e-300)
        return marginals.NegativeBinomial(size, chance)

    def mean(self) -> Floats:
        return self.means

    def variance(self) -> Floats:
        return self.means * (1 + self.dispersions * self.means)

    def coordinates(self, values: Array) -> Floats:
        return 2 * np.arcsinh(np.sqrt(_TYPICAL * (values + 0.375))) / math.sqrt(_TYPICAL)
