"""Independent gamma columns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, largest
from emlab.compute.cached import cached
from emlab.emissions.gamma import kernels
from emlab.emissions.gamma.kernels import MAX_SHAPE, Means
from emlab.family import (
    POSITIVE,
    Array,
    Context,
    Encoded,
    Floats,
    Ints,
    LinearFamily,
    Raw,
    Space,
    Terms,
    spaced_points,
)
from emlab.family.supports import encode_positive

_SHARP = 1e3  # Beyond this shape, sums of x and of log x cancel, and centred ones take over.


@dataclass(frozen=True, eq=False)
class Gamma(LinearFamily):
    """Values above zero with `shapes` and `rates`, both (K, D). The mean is shape / rate.

    The prior on `rates` is (total, weight), with density rate**weight * exp(−total * rate): as if
    more observations, whose shapes add up to `weight`, had summed to `total`.
    """

    shapes: Floats
    rates: Floats

    name = "gamma"
    n_sufficient = 2
    shows_moments = True

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, shapes: Numbers, rates: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"shapes": POSITIVE, "rates": POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        share = np.clip(self.shapes**-0.5, 1e-3, 1.0)  # What moves the mean by a deviation.
        return {"shapes": share * self.shapes, "rates": share * self.rates}

    @property
    def priors(self) -> tuple[str, ...]:
        return ("rates",)

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:
        highest = np.fmax.reduce(encode_positive(raw, "gamma").values, 0)
        rates = np.tile(1 / np.where(highest > 1e-280, highest, 1.0), (n_states, 1))
        return cls(np.ones(rates.shape), rates)

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        # The standard deviation of log x is about shape**-0.5.
        points = spaced_points(rng, n_states, n_features, separation)
        typical = max(8.0, (points.max() / 6) ** 2)
        shapes = typical * rng.uniform(0.75, 1.35, points.shape)
        return cls(shapes, shapes * np.exp(-points / math.sqrt(typical)))

    def encode(self, raw: Raw) -> Encoded:
        return encode_positive(raw, "gamma")

    def sufficient(self, x: Floats, out: Floats) -> None:
        kernels.values_and_logs(x, out[0], out[1])

    def natural(self) -> tuple[list[Floats], Floats]:
        normaliser = np.empty(self.shapes.shape)
        kernels.normaliser(self.shapes, self.rates, normaliser)
        return [-self.rates, self.shapes - 1], normaliser

    @cached
    def _sharp(self) -> bool:
        return bool(largest(self.shapes) > _SHARP)

    @property
    def is_product(self) -> bool:
        return not self._sharp

    def log_density(self, features: Terms, out: Floats) -> None:
        if self._sharp:
            kernels.centred_density(features.rows, self.shapes, self.rates, out)
        else:
            super().log_density(features, out)

    def statistics(self, features: Terms, gamma: Floats) -> Means:  # type: ignore[override]
        means = Means.empty(self.shapes.shape)
        if self._sharp:
            kernels.centred_means(features.rows, self.mean(), gamma, means)
        else:
            kernels.means_from_sums(super().statistics(features, gamma), means)
        return means

    def maximize(self, statistics: Means, context: Context) -> Self:
        prior = np.zeros((2, *self.shapes.shape))
        if "rates" in context.prior:
            prior[:] = context.prior["rates"]
        shapes, rates = self.shapes.copy(), self.rates.copy()
        free = "shapes" not in context.frozen, "rates" not in context.frozen
        kernels.update(statistics, prior, _caps(statistics.mean, context), *free, shapes, rates)
        return self.evolve(shapes=shapes, rates=rates)

    def floored(self, statistics: Means, context: Context) -> Array:
        held = self.at_limits(statistics, context)["shapes"]
        return np.any(held, axis=1) & ("shapes" not in context.frozen)

    def moved_far(self, previous: Self) -> bool:
        if not previous._sharp:
            return self._sharp
        centres = previous.mean()
        return bool(largest(abs(self.mean() - centres) * np.sqrt(self.shapes) > 100 * centres))

    def gradient(self, statistics: Means, context: Context) -> dict[str, Floats]:
        gradient = np.zeros((2, *self.shapes.shape))
        kernels.gradient(statistics, self.shapes, self.rates, gradient)
        amount, weight = context.prior.get("rates", (0.0, 0.0))
        return {"shapes": gradient[0], "rates": gradient[1] + weight / self.rates - amount}

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        return dict.fromkeys(self.own_spaces(), self.shapes >= 0.999 * _caps(self.mean(), context))

    def log_prior(self, context: Context) -> float:
        amount, weight = context.prior.get("rates", (0.0, 0.0))
        return float((weight * np.log(self.rates) - amount * self.rates).sum())

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        x = rng.standard_gamma(self.shapes.take(states, axis=0)) / self.rates.take(states, axis=0)
        return np.maximum(x, np.finfo(np.float64).tiny)  # A small shape can underflow to zero.

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Gamma(self.shapes[:, column], self.rates[:, column])

    def mean(self) -> Floats:
        return self.shapes / self.rates

    def variance(self) -> Floats:
        return self.mean() / self.rates

    def coordinates(self, values: Array) -> Floats:
        return super().coordinates(np.log(values))


def _caps(means: Floats, context: Context) -> Floats:
    """The greatest shapes, (K, D), for states with these means: the deviation is mean / √shape."""
    least = context.scale.least_deviation
    if not least.any():
        return np.full(means.shape, MAX_SHAPE)
    with np.errstate(divide="ignore", over="ignore"):
        return np.clip((means / least) ** 2, 1.0, MAX_SHAPE)  # The exponential is always allowed.
