"""Independent exponential waiting times."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest
from emlab.emissions.base import spaced_points
from emlab.emissions.covariance_floor import floor_variances
from emlab.emissions.linear import LinearFamily
from emlab.emissions.parameters import NO_WEIGHT, Kind, ratio
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_numbers

MEAN_FLOOR = 1e-6  # Times the column's smallest value above zero.

_LOG_SD = np.pi / np.sqrt(6)  # The standard deviation of log x, whatever the rate.


@dataclass(frozen=True, eq=False)
class Exponential(LinearFamily):
    """Values of zero or more with `rates` (K, D), the reciprocals of the means.

    The prior on `rates` is (total, weight): as if `weight` more observations had summed to `total`.
    """

    rates: Floats

    name = "exponential"

    def __post_init__(self) -> None:
        self._check("rates", "states", "features")

    def own_kinds(self) -> dict[str, Kind]:
        return {"rates": Kind.POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"rates": self.rates}

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        highest = np.fmax.reduce(_encode(raw).values, 0)
        return cls(np.tile(1 / np.where(highest > 1e-290, highest, 1.0), (n_states, 1)))

    @classmethod
    def draw(  # type: ignore[override]
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        log_means = spaced_points(rng, n_states, n_features, separation)
        log_means /= max(1.0, log_means.max() / 40)  # Very many states have to sit closer.
        return cls(np.exp(log_means.mean(axis=0) - log_means))

    def encode(self, raw: Raw) -> Encoded:
        return _encode(raw)

    def natural(self) -> tuple[list[Floats], Floats]:
        return [-self.rates], -np.log(self.rates)

    def maximize(self, statistics: Floats, setting: Setting) -> Self:
        if "rates" in setting.frozen:
            return self
        total, weight = setting.with_prior("rates", statistics)
        previous = 1 / self.rates
        means = ratio(total, weight, previous)
        floored: tuple[int, ...] = ()
        # The floor takes a pass over the data, and lies below this bound.
        if largest(means < MEAN_FLOOR * (setting.centre + 4 * setting.spread) + 1e-290):
            means, floored = floor_variances(means, previous, _floor(setting))
        rates = np.where(weight > NO_WEIGHT, 1 / means, self.rates)
        return self.evolve(rates=rates, floored=floored)

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        total, weight = setting.with_prior("rates", statistics)
        return {"rates": weight / self.rates - total}

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        return {"rates": self.mean() <= 1.001 * _floor(setting)}

    def log_prior(self, setting: Setting) -> float:
        total, weight = setting.prior.get("rates", (0.0, 0.0))
        return float((weight * np.log(self.rates) - total * self.rates).sum())

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        rates = self.rates.take(states, axis=0)
        return rng.standard_exponential(rates.shape) / rates

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.expon(scale=1 / self.rates[:, column])

    def mean(self) -> Floats:
        return 1 / self.rates

    def variance(self) -> Floats:
        return self.rates**-2

    def coordinates(self, values: Array) -> Floats:
        return np.log(np.maximum(values, _least_positive(values) / 2)) / _LOG_SD


def _encode(raw: Raw) -> Encoded:
    remedy = "exponential values must be zero or more; write NaN for a missing one"
    return encode_numbers(raw, remedy, lambda value: value >= 0)


def _floor(setting: Setting) -> Floats:
    return np.maximum(MEAN_FLOOR * _least_positive(setting.values), 1e-290)


def _least_positive(values: Array) -> Floats:
    """Each column's smallest value above zero; one where there is none."""
    least = np.array([np.where(column > 0, column, np.inf).min() for column in values.T])
    return np.where(least < np.inf, np.maximum(least, 1e-300), 1.0)
