"""Independent Poisson counts."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest, log_or_never
from emlab.compute.jit import kernel
from emlab.emissions.base import spaced_points
from emlab.emissions.factorials import log_factorial_rest, minus_log_factorials
from emlab.emissions.linear import LinearFamily, Terms
from emlab.emissions.parameters import Kind, ratio
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_counts

_LARGE = 1e4  # Beyond this rate, x log λ and log x! cancel to worse than 1e-11.


@dataclass(frozen=True, eq=False)
class Poisson(LinearFamily):
    """Counts with `rates` (K, D). A rate may be zero.

    The prior on `rates` is (total, weight): as if `weight` more observations had summed to `total`.
    """

    rates: Floats

    name = "poisson"

    def __post_init__(self) -> None:
        self._check("rates", "states", "features")

    def own_kinds(self) -> dict[str, Kind]:
        return {"rates": Kind.NON_NEGATIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"rates": np.sqrt(self.rates + 0.1)}

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        return cls(np.ones((n_states, raw.shape[1])))

    @classmethod
    def draw(  # type: ignore[override]
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        # On the scale 2 sqrt(x), a count's standard deviation is about one.
        return cls((1 + spaced_points(rng, n_states, n_features, separation) / 2) ** 2)

    def encode(self, raw: Raw) -> Encoded:
        return encode_counts(raw)

    def log_base(self, x: Floats, out: Floats) -> None:
        minus_log_factorials(x, out)

    def natural(self) -> tuple[list[Floats], Floats]:
        return [log_or_never(self.rates)], self.rates

    def log_density(self, features: Terms, out: Floats) -> None:
        if largest(self.rates) < _LARGE:
            super().log_density(features, out)
        else:
            _deviance_form(features.rows, features.missing, self.rates.copy(), out)

    def maximize(self, statistics: Floats, setting: Setting) -> Self:
        if "rates" in setting.frozen:
            return self
        total, weight = setting.with_prior("rates", statistics)
        return self.evolve(rates=ratio(total, weight, self.rates))

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        total, weight = setting.with_prior("rates", statistics)
        return {"rates": total / np.maximum(self.rates, 1e-250) - weight}

    def log_prior(self, setting: Setting) -> float:
        total, weight = setting.prior.get("rates", (0.0, 0.0))
        return float((total * np.log(np.maximum(self.rates, 1e-300)) - weight * self.rates).sum())

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.poisson(self.rates.take(states, axis=0))

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.poisson(self.rates[:, column])

    def mean(self) -> Floats:
        return self.rates

    def variance(self) -> Floats:
        return self.rates

    def coordinates(self, values: Array) -> Floats:
        return 2 * np.sqrt(values + 0.375)


@kernel
def _deviance_form(rows: Floats, missing: bool, rates: Floats, out: Floats) -> None:
    """The density as (x − λ) − x log(x / λ) − [log x! − x log x + x], where nothing cancels."""
    n_states, size = rates.shape
    for c in range(rows.shape[1]):
        for k in range(n_states):
            out[k, c] = 0.0
        for d in range(size):
            if missing and not rows[size + d, c]:
                continue
            x = rows[d, c]
            rest = log_factorial_rest(x)
            for k in range(n_states):
                excess = x - rates[k, d]
                if x == 0.0:
                    log_ratio = 0.0
                elif abs(excess) < 0.5 * x:
                    log_ratio = -math.log1p(-excess / x)
                else:
                    log_ratio = math.log(x) - math.log(rates[k, d])
                out[k, c] += excess - x * log_ratio - rest
