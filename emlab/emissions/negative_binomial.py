"""Independent counts that vary more than Poisson ones."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, scratch
from emlab.compute.lanes import LANES
from emlab.emissions import dispersion_kernels as kernels
from emlab.emissions.base import Emission, spaced_points
from emlab.emissions.histograms import Support, histogram, look_up, support_of
from emlab.emissions.parameters import Kind
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_counts

_TYPICAL = 0.1

Histograms = list[tuple[Floats, Ints, Floats]]  # A block's values, their owners, their weights.


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Emission):
    """Counts with `means` and `dispersions`, both (K, D): the variance is mean + dispersion mean².

    A dispersion of zero gives the Poisson distribution. A mean may be zero.
    """

    means: Floats
    dispersions: Floats

    name = "negative_binomial"

    def __post_init__(self) -> None:
        self._check("dispersions", *self._check("means", "states", "features").shape)

    def own_kinds(self) -> dict[str, Kind]:
        return {"means": Kind.NON_NEGATIVE, "dispersions": Kind.NON_NEGATIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {
            "means": np.sqrt(self.variance() + 0.1),
            "dispersions": self.dispersions + 1 / (self.means + 0.1),
        }

    @property
    def priors(self) -> tuple[str, ...]:
        return ()

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        return cls(np.ones((n_states, raw.shape[1])), np.zeros((n_states, raw.shape[1])))

    @classmethod
    def draw(  # type: ignore[override]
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

    def statistics(self, features: Support, gamma: Floats) -> Histograms:
        """A list of one histogram, since no fixed number of sums determines a dispersion."""
        return [(features.values, features.owners, histogram(features, gamma))]

    def maximize(self, statistics: Histograms, setting: Setting) -> Self:
        values, owners, order, weights = _joined(statistics)
        means, dispersions = self.means.copy(), self.dispersions.copy()
        free = "means" not in setting.frozen, "dispersions" not in setting.frozen
        kernels.update(values, owners, order, weights, *free, means, dispersions)
        new = self.evolve(means=means, dispersions=dispersions)
        if free[0] or not free[1]:
            return new
        # About a mean other than the data's, Q can have a second and lower peak.
        gains = new._q(values, owners, weights) - self._q(values, owners, weights)
        return self.evolve(dispersions=np.where(gains < -1e-9, self.dispersions, dispersions))

    def score(self, statistics: Histograms, setting: Setting) -> dict[str, Floats]:
        gradient = np.empty((2, *self.means.shape))
        kernels.gradient(*_joined(statistics), self.means, self.dispersions, gradient)
        return {"means": gradient[0], "dispersions": gradient[1]}

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        bounded = (self.dispersions == 0) | (self.dispersions >= kernels.MAX_DISPERSION)
        return {"means": self.means == 0, "dispersions": bounded | (self.means == 0)}

    def _q(self, values: Floats, owners: Ints, weights: Floats) -> Floats:
        """Each state's and column's part of Q, (K, D)."""
        terms = weights * np.maximum(self._table(values, owners), -1e200)
        return terms @ (owners.repeat(LANES)[:, None] == np.arange(self.n_features))

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        dispersions = np.maximum(self.dispersions, kernels.POISSON).take(states, axis=0)
        rates = rng.standard_gamma(1 / dispersions) * dispersions * self.means.take(states, axis=0)
        return rng.poisson(rates)

    def marginal(self, column: int) -> Any:
        from scipy import stats

        # SciPy takes 1 / (1 + α μ), which must keep some digits of α μ for the mean to survive.
        means = self.means[:, column]
        chance = 1 / (1 + np.maximum(self.dispersions[:, column] * means, 1e-10))
        return stats.nbinom(np.maximum(means * chance / (1 - chance), 1e-300), chance)

    def mean(self) -> Floats:
        return self.means

    def variance(self) -> Floats:
        return self.means * (1 + self.dispersions * self.means)

    def coordinates(self, values: Array) -> Floats:
        return 2 * np.arcsinh(np.sqrt(_TYPICAL * (values + 0.375))) / math.sqrt(_TYPICAL)


def _joined(blocks: Histograms) -> tuple[Floats, Ints, Ints, Floats]:
    """The values, their owners, the vectors in order of owner, and the weights, of all blocks."""
    joined = map(np.hstack, zip(*blocks, strict=True)) if len(blocks) > 1 else blocks[0]
    values, owners, weights = joined
    return values, owners, owners.argsort(kind="stable"), weights
