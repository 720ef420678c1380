"""Independent columns whose logarithms are normal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Numbers, aligned
from emlab.compute.cached import cached
from emlab.data.values import LARGEST
from emlab.emissions.gaussian import Gaussian
from emlab.family import (
    POSITIVE,
    REAL,
    Array,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Moments,
    Raw,
    Space,
    ratio,
    spaced_points,
)
from emlab.family.floors import floor_variances
from emlab.family.supports import encode_positive
from emlab.parameters.space import refuse_entries

LOG_SD_FLOOR = 1e-8  # Rounding the mean of the logarithms does not yet disturb such a state.

_STANDARD = Gaussian([[0.0]], [[1.0]], "diag")


class _Logs(NamedTuple):
    normal: Any  # The Gaussian's features of log x.
    total: Floats  # (n,): the sum of log x over the observed columns.


@dataclass(frozen=True, eq=False)
class LogNormal(Emission):
    """Values above zero whose logarithms have `log_means` and `log_sds`, both (K, D)."""

    log_means: Floats
    log_sds: Floats

    name = "log_normal"
    independent_columns = True
    shows_moments = True

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, log_means: Numbers, log_sds: Numbers) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        is_extreme = (self.log_sds < 1 / LARGEST) | (self.log_sds > LARGEST)  # They are squared.
        refuse_entries("log_sds", self.log_sds, is_extreme, f"from {1 / LARGEST:g} to {LARGEST:g}")

    def own_spaces(self) -> dict[str, Space]:
        return {"log_means": REAL, "log_sds": POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"log_means": self.log_sds, "log_sds": self.log_sds}

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        points = spaced_points(rng, n_states, n_features, separation)
        typical = min(0.35, 6 / max(points.max(), 1.0))  # Very many states have to be narrower.
        return cls(typical * points, typical * rng.uniform(0.85, 1.15, points.shape))

    @cached
    def _normal(self) -> Gaussian:
        """The distribution of log x."""
        return _STANDARD.evolve(means=self.log_means, covariances=self.log_sds**2)

    def encode(self, raw: Raw) -> Encoded:
        return encode_positive(raw, "log-normal")

    def features(self, columns: Floats, data: Encoded) -> _Logs:
        logs = np.log(columns, out=aligned(*columns.shape))
        total = np.nansum(logs, axis=0) if data.missing else logs.sum(axis=0)
        return _Logs(self._normal.features(logs, data), total)

    def log_density(self, features: _Logs, out: Floats) -> None:
        self._normal.log_density(features.normal, out)
        out -= features.total

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        logs, total = aligned(*columns.shape), np.empty(columns.shape[1])
        features, ones = _Logs(self._normal.features(logs, data), total), np.ones(len(logs))

        def fill() -> None:
            ones.dot(np.log(columns, logs), total)
            self.log_density(features, out)

        return fill

    def statistics(self, features: _Logs, gamma: Floats) -> Moments:
        return self._normal.statistics(features.normal, gamma)

    def maximize(self, statistics: Moments, context: Context) -> Self:
        means = self.log_means if "log_means" in context.frozen else statistics.mean(self.log_means)
        variances = ratio(statistics.about(means).scatter, statistics.weight, self.log_sds**2)
        sds = np.sqrt(np.maximum(variances, 0.0))
        sds = floor_variances(sds, self.log_sds, _floor(means, context))
        return self.evolve(log_means=means, log_sds=sds)

    def moved_far(self, previous: Self) -> bool:
        return self._normal.moved_far(previous._normal)

    def floored(self, statistics: Moments, context: Context) -> Array:
        held = self.at_limits(statistics, context)["log_sds"]
        return np.any(held, axis=1) & ("log_sds" not in context.frozen)

    def at_limits(self, statistics: Moments, context: Context) -> dict[str, Array]:
        held = self.log_sds <= 1.001 * _floor(self.log_means, context)
        return dict.fromkeys(self.own_spaces(), held)

    def deviations(self) -> Floats:
        """The width at the median. The long tail makes the standard deviation far greater."""
        return self.log_sds * np.exp(self.log_means)

    def gradient(self, statistics: Moments, context: Context) -> dict[str, Floats]:
        moments, variances = statistics.about(self.log_means), self.log_sds**2
        return {
            "log_means": moments.first / variances,
            "log_sds": (moments.scatter / variances - moments.weight) / self.log_sds,
        }

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.lognormal(self.log_means[states], self.log_sds[states])

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.LogNormal(self.log_means[:, column], self.log_sds[:, column])

    def mean(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.log_means + self.log_sds**2 / 2)

    def variance(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.expm1(self.log_sds**2) * self.mean() ** 2

    def coordinates(self, values: Array) -> Floats:
        return super().coordinates(np.log(values))


def _floor(log_means: Floats, context: Context) -> Floats | float:
    """The least `log_sds`. The data's resolution counts as a share of the state's median."""
    least = context.scale.least_deviation
    if not least.any():
        return LOG_SD_FLOOR
    return np.maximum(least * np.exp(-log_means), LOG_SD_FLOOR)
