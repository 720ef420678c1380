"""Independent gamma columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, load, splat, store, total, where
from emlab.compute.roots import advance, begin
from emlab.compute.special import deviance, scalar, stirling, stirling_slope, wide_log
from emlab.emissions.base import spaced_points
from emlab.emissions.linear import LinearFamily, Terms
from emlab.emissions.parameters import NO_WEIGHT, Kind
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_numbers

MAX_SHAPE = 1e20  # A deviation of 1e-10 of the mean, which rounding the mean does not yet disturb.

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

    def __post_init__(self) -> None:
        self._check("rates", *self._check("shapes", "states", "features").shape)

    def own_kinds(self) -> dict[str, Kind]:
        return {"shapes": Kind.POSITIVE, "rates": Kind.POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        share = np.clip(self.shapes**-0.5, 1e-3, 1.0)  # What moves the mean by a deviation.
        return {"shapes": share * self.shapes, "rates": share * self.rates}

    @property
    def priors(self) -> tuple[str, ...]:
        return ("rates",)

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        highest = np.fmax.reduce(_encode(raw).values, 0)
        rates = np.tile(1 / np.where(highest > 1e-280, highest, 1.0), (n_states, 1))
        return cls(np.ones(rates.shape), rates)

    @classmethod
    def draw(  # type: ignore[override]
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        # The standard deviation of log x is about shape**-0.5.
        points = spaced_points(rng, n_states, n_features, separation)
        typical = max(8.0, (points.max() / 6) ** 2)
        shapes = typical * rng.uniform(0.75, 1.35, points.shape)
        return cls(shapes, shapes * np.exp(-points / math.sqrt(typical)))

    def encode(self, raw: Raw) -> Encoded:
        return _encode(raw)

    def sufficient(self, x: Floats, out: Floats) -> None:
        _values_and_logs(x, out[0], out[1])

    def natural(self) -> tuple[list[Floats], Floats]:
        normaliser = np.empty(self.shapes.shape)
        _normaliser(self.shapes, self.rates, normaliser)
        return [-self.rates, self.shapes - 1], normaliser

    @cached_property
    def _sharp(self) -> bool:
        return bool(largest(self.shapes) > _SHARP)

    def log_density(self, features: Terms, out: Floats) -> None:
        if self._sharp:
            _centred_density(features.rows, self.shapes, self.rates, out)
        else:
            super().log_density(features, out)

    def statistics(self, features: Terms, gamma: Floats) -> Floats:
        """The sums of x, log x and 1, (3, K, D); if any shape is large, `_centred_sums` instead."""
        if not self._sharp:
            return super().statistics(features, gamma)
        sums = np.empty((4, *self.shapes.shape))
        _centred_sums(features.rows, self.shapes, self.rates, gamma, sums)
        return sums

    def maximize(self, statistics: Floats, setting: Setting) -> Self:
        prior = np.zeros((2, *self.shapes.shape))
        if "rates" in setting.prior:
            prior[:] = setting.prior["rates"]
        shapes, rates = self.shapes.copy(), self.rates.copy()
        free = "shapes" not in setting.frozen, "rates" not in setting.frozen
        floored: tuple[int, ...] = ()
        if _update(statistics, prior, *free, shapes, rates):
            floored = tuple(np.flatnonzero(shapes.max(axis=1) >= MAX_SHAPE).tolist())
        return self.evolve(shapes=shapes, rates=rates, floored=floored)

    def moved_far(self, previous: Self) -> bool:
        if not previous._sharp:
            return self._sharp
        centres = previous.mean()
        return bool(largest(abs(self.mean() - centres) * np.sqrt(self.shapes) > 100 * centres))

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        gradient = np.zeros((2, *self.shapes.shape))
        _gradient(statistics, self.shapes, self.rates, gradient)
        amount, weight = setting.prior.get("rates", (0.0, 0.0))
        return {"shapes": gradient[0], "rates": gradient[1] + weight / self.rates - amount}

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        return dict.fromkeys(self.own_kinds(), self.shapes >= MAX_SHAPE)

    def log_prior(self, setting: Setting) -> float:
        amount, weight = setting.prior.get("rates", (0.0, 0.0))
        return float((weight * np.log(self.rates) - amount * self.rates).sum())

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        x = rng.standard_gamma(self.shapes.take(states, axis=0)) / self.rates.take(states, axis=0)
        return np.maximum(x, np.finfo(np.float64).tiny)  # A small shape can underflow to zero.

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.gamma(self.shapes[:, column], scale=1 / self.rates[:, column])

    def mean(self) -> Floats:
        return self.shapes / self.rates

    def variance(self) -> Floats:
        return self.mean() / self.rates

    def coordinates(self, values: Array) -> Floats:
        return super().coordinates(np.log(values))


def _encode(raw: Raw) -> Encoded:
    remedy = (
        "gamma values must be above zero; write NaN for a missing one, and for a zero that is "
        "only too small to record, half of the smallest value that can be"
    )
    return encode_numbers(raw, remedy, lambda value: value > 0)


@kernel
def _values_and_logs(x: Floats, values: Floats, logs: Floats) -> None:
    for d in range(len(x)):
        for c in range(0, x.shape[1], LANES):
            store(values, d, c, load(x, d, c))
            store(logs, d, c, wide_log(load(x, d, c)))


@kernel
def _normaliser(shapes: Floats, rates: Floats, out: Floats) -> None:
    for k in range(len(out)):
        for d in range(out.shape[1]):
            out[k, d] = math.lgamma(shapes[k, d]) - shapes[k, d] * math.log(rates[k, d])


@kernel
def _centred_density(rows: Floats, shapes: Floats, rates: Floats, out: Floats) -> None:
    """The density as ½ log(a / 2π) − S(a) − log x − a (u − log(1 + u)), for u = x / mean − 1."""
    size = shapes.shape[1]
    for k in range(len(out)):
        for d in range(size):
            shape, mean = shapes[k, d], splat(shapes[k, d] / rates[k, d])
            constant = 0.5 * math.log(shape / (2 * math.pi)) - stirling(splat(shape))
            for c in range(0, rows.shape[1], LANES):
                x = load(rows, d, c)  # Zero where missing.
                term = constant - load(rows, size + d, c)
                term -= rates[k, d] * deviance(mean, where(x > 0.0, x, mean), mean - x)
                store(out, k, c, (load(out, k, c) if d else splat(0.0)) + where(x > 0.0, term, 0.0))


@kernel
def _centred_sums(rows: Floats, shapes: Floats, rates: Floats, gamma: Floats, out: Floats) -> None:
    """Fill out (4, K, D) with the weighted sums of x, u − log(1 + u), 1 and x − mean."""
    for k in range(len(gamma)):
        for d in range(shapes.shape[1]):
            mean = splat(shapes[k, d] / rates[k, d])
            s0 = s1 = s2 = s3 = splat(0.0)
            for c in range(0, rows.shape[1], LANES):
                seen = load(rows, d, c) > 0.0
                x, weight = where(seen, load(rows, d, c), mean), where(seen, load(gamma, k, c), 0.0)
                s0 += weight * x
                s1 += weight * deviance(mean, x, mean - x)
                s2 += weight
                s3 += weight * (x - mean)
            out[0, k, d], out[1, k, d] = total(s0), total(s1) / scalar(mean)
            out[2, k, d], out[3, k, d] = total(s2), total(s3)


@inline
def _mean_and_gap(sums: Floats, k: int, d: int, centre: float) -> tuple[float, float]:
    """The mean of x, and by how much its logarithm exceeds the mean of log x."""
    mean, second = max(sums[0, k, d] / sums[2, k, d], 1e-280), sums[1, k, d] / sums[2, k, d]
    if len(sums) == 3:
        return mean, math.log(mean) - second
    shift = sums[3, k, d] / sums[2, k, d]
    mean = centre + shift if abs(shift) < 0.5 * centre else mean
    return mean, second - scalar(deviance(splat(centre), splat(mean), splat(-shift))) / centre


@inline
def _implied_gap(shape: float) -> float:
    """log a − ψ(a), the gap that a gamma distribution of this shape has."""
    return 0.5 / shape - scalar(stirling_slope(splat(shape)))


@inline
def _shape_slope(shape: float, rate: float, mean: float, gap: float) -> float:
    """∂Q/∂shape for each unit of weight."""
    return _implied_gap(shape) - gap + math.log(rate * mean / shape)


@kernel
def _gradient(sums: Floats, shapes: Floats, rates: Floats, out: Floats) -> None:
    for k in range(len(shapes)):
        for d in range(shapes.shape[1]):
            weight, shape, rate = sums[2, k, d], shapes[k, d], rates[k, d]
            if weight > NO_WEIGHT:
                mean, gap = _mean_and_gap(sums, k, d, shape / rate)
                out[0, k, d] = weight * _shape_slope(shape, rate, mean, gap)
                out[1, k, d] = weight * (shape / rate - mean)


@kernel
def _update(
    sums: Floats, prior: Floats, free_shape: bool, free_rate: bool, shapes: Floats, rates: Floats
) -> bool:
    """The M-step in place, and whether it met the cap. The shape solves log a − ψ(a) = gap."""
    capped = False
    for k in range(len(shapes)):
        for d in range(shapes.shape[1]):
            weight, shape, rate = sums[2, k, d], shapes[k, d], rates[k, d]
            if weight <= NO_WEIGHT:
                if free_rate and prior[0, k, d] > 0 and prior[1, k, d] > 0:
                    rates[k, d] = prior[1, k, d] / prior[0, k, d]
                continue
            mean, gap = _mean_and_gap(sums, k, d, shape / rate)
            amount, extra = prior[0, k, d] / weight, prior[1, k, d] / weight
            if free_shape:
                target = max(gap + math.log1p(amount / mean), 1e-300)
                guess = (0.5 + extra) / target if free_rate else shape
                search = begin(guess, min(shape, 1e-10), max(shape, MAX_SHAPE))
                while not search.done:
                    a = search.x
                    if free_rate:
                        excess = math.log((_implied_gap(a) + math.log1p(extra / a)) / target)
                    else:
                        excess = _shape_slope(a, rate, mean, gap)
                    search = advance(search, excess)
                shapes[k, d] = search.x
                capped |= search.x >= MAX_SHAPE
            if free_rate:
                rates[k, d] = (shapes[k, d] + extra) / (mean + amount)
    return capped
