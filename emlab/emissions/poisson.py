"""Independent Poisson counts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, largest
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, splat, store, where
from emlab.compute.special import deviance, factorial_rest, minus_log_factorials
from emlab.family import (
    NON_NEGATIVE,
    Array,
    Context,
    Encoded,
    Floats,
    Ints,
    Raw,
    Space,
    encode_counts,
    log_or_never,
    ratio,
    spaced_points,
)
from emlab.family.coded import Coded, CountFamily

_LARGE = 1e4  # Beyond this rate, x log λ and log x! cancel to worse than 1e-11.
_MAX_DRAWN = 9e18  # A count is drawn as a 64-bit integer.


@dataclass(frozen=True, eq=False)
class Poisson(CountFamily):
    """Counts with `rates` (K, D). A rate may be zero.

    The prior on `rates` is (total, weight): as if `weight` more observations had summed to `total`.
    """

    rates: Floats

    name = "poisson"

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, rates: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"rates": NON_NEGATIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"rates": np.sqrt(self.rates + 0.1)}

    @property
    def priors(self) -> tuple[str, ...]:
        return ("rates",)

    @classmethod
    def draw(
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

    def log_density(self, features: Any, out: Floats) -> None:
        if isinstance(features, Coded) or largest(self.rates) < _LARGE:
            super().log_density(features, out)
        else:
            _deviance_form(features.rows, features.missing, self.rates.copy(), out)

    def maximize(self, statistics: Floats, context: Context) -> Self:
        total, weight = context.with_prior("rates", statistics)
        return self.evolve(rates=ratio(total, weight, self.rates))

    def gradient(self, statistics: Floats, context: Context) -> dict[str, Floats]:
        total, weight = context.with_prior("rates", statistics)
        return {"rates": total / np.maximum(self.rates, 1e-250) - weight}

    def log_prior(self, context: Context) -> float:
        total, weight = context.prior.get("rates", (0.0, 0.0))
        return float((total * np.log(np.maximum(self.rates, 1e-300)) - weight * self.rates).sum())

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return draw_counts(self.rates.take(states, axis=0), rng)

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Poisson(self.rates[:, column])

    def mean(self) -> Floats:
        return self.rates

    def variance(self) -> Floats:
        return self.rates

    def coordinates(self, values: Array) -> Floats:
        return 2 * np.sqrt(values + 0.375)


def draw_counts(rates: Floats, rng: np.random.Generator) -> Ints:
    """A Poisson count at each rate."""
    if rates.size and not largest(rates) <= _MAX_DRAWN:
        raise ValueError(
            f"a count with a mean of {largest(rates):g} cannot be drawn; the limit is "
            f"{_MAX_DRAWN:g}, so check the model's parameters and any covariates"
        )
    return rng.poisson(rates)


@kernel
def _deviance_form(rows: Floats, missing: bool, rates: Floats, out: Floats) -> None:
    """The density as −[x log(x / λ) − (x − λ)] − [log x! − x log x + x], where nothing cancels."""
    n_states, size = rates.shape
    for c in range(0, rows.shape[1], LANES):
        for k in range(n_states):
            store(out, k, c, 0.0)
        for d in range(size):
            x, observed = load(rows, d, c), load(rows, size + (d if missing else 0), c) > 0.0
            rest = factorial_rest(x)
            for k in range(n_states):
                term = deviance(x, splat(rates[k, d]), x - rates[k, d]) + rest
                store(out, k, c, load(out, k, c) - where(observed, term, 0.0))
