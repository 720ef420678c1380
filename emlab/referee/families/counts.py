"""Poisson, negative binomial and multinomial counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, stats

from emlab.referee.families.base import Columnwise, Family, proportions
from emlab.referee.families.large import LARGE, log_minus_digamma, log_poisson

_LEAST_EXCESS = 1e-8  # A variance that exceeds the mean by a smaller share is a Poisson's.
_MOST_DISPERSION = 1e10


def poisson(counts: np.ndarray, mean: np.ndarray | float) -> np.ndarray:
    if np.max(mean, initial=0.0) < LARGE:
        return stats.poisson.logpmf(counts, mean)
    return log_poisson(counts, mean)


def negative_binomial(
    counts: np.ndarray, mean: np.ndarray | float, dispersion: float
) -> np.ndarray:
    """The log-probabilities, with one mean for all the counts or one for each."""
    if dispersion < 1e-100:
        return poisson(counts, mean)
    size = 1 / dispersion
    if size < LARGE and np.all((mean > 1 / LARGE) & (mean < LARGE)):
        return stats.nbinom.logpmf(counts, size, size / (size + mean))
    # The last trial is a success, and the binomial before it is two Poissons given their sum.
    trials = counts + size
    failures = trials * mean / (size + mean)
    successes = np.where(mean < size, trials - failures, trials * size / (size + mean))
    binomial = log_poisson(counts, failures) + log_poisson(size, successes)
    return np.log(size / trials) + binomial - log_poisson(trials, trials)


@dataclass(frozen=True, eq=False)
class Poisson(Columnwise):
    rates: np.ndarray

    name = "poisson"
    is_discrete = True

    def log_b(self, values: np.ndarray, rate: float) -> np.ndarray:
        return poisson(values, rate)

    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float]:
        return (float(weights @ values),)


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Columnwise):
    """The variance is mean + dispersion × mean², and the textbook's size r is 1 / dispersion."""

    means: np.ndarray
    dispersions: np.ndarray

    name = "negative_binomial"
    is_discrete = True

    def log_b(self, values: np.ndarray, mean: float, dispersion: float) -> np.ndarray:
        return negative_binomial(values, mean, dispersion)

    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """The mean is the data's. The size solves E[ψ(x + r) − ψ(r)] = log(1 + mean / r)."""
        values, places = np.unique(values, return_inverse=True)
        weights = np.bincount(places, weights)
        mean = float(weights @ values)

        def slope(log_dispersion: float) -> float:
            r = np.exp(-log_dispersion)
            # With ψ split into its logarithm and a small rest, nothing cancels at a large r.
            logs, u = np.log((values + r) / (mean + r)), (values - mean) / (mean + r)
            logs[abs(u) < 0.5] = np.log1p(u[abs(u) < 0.5])
            rest = log_minus_digamma(r) - log_minus_digamma(values + r)
            return -float(weights @ (logs - u + rest))  # E u is zero, but for its rounding error.

        if mean < 1e-15 or weights @ (values - mean) ** 2 <= mean:  # No wider than a Poisson.
            return mean, 0.0
        low, high = np.log(_LEAST_EXCESS / mean), np.log(_MOST_DISPERSION)
        if slope(low) <= 0:
            return mean, 0.0
        if slope(high) >= 0:
            return mean, _MOST_DISPERSION
        return mean, float(np.exp(optimize.brentq(slope, low, high, xtol=1e-14)))


@dataclass(frozen=True, eq=False)
class Multinomial(Family):
    """The trials that a row does not show fell among its missing columns."""

    probabilities: np.ndarray
    n_trials: int
    totals_vary: bool

    name = "multinomial"

    def _trials(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's trials, and those that are not shown. A row that is missing whole has none."""
        shown = np.nansum(x, axis=1)
        if self.totals_vary:
            return shown, np.zeros(len(x))
        trials = np.where(np.isnan(x).all(axis=1), 0.0, self.n_trials)
        return trials, trials - shown

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """A multinomial is a row of independent Poisson counts, given their total."""
        (trials, hidden), gaps = self._trials(x), np.isnan(x)
        counts = np.column_stack([np.nan_to_num(x), hidden])
        out = np.empty((len(x), len(self.probabilities)))
        for k, p in enumerate(self.probabilities):
            shares = np.column_stack([np.where(gaps, 0.0, p), gaps @ p])
            out[:, k] = poisson(counts, trials[:, None] * shares).sum(axis=1)
        return out - poisson(trials, trials)[:, None]

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        hidden, gaps = self._trials(x)[1], np.isnan(x)
        counts = gamma.T @ np.nan_to_num(x)
        for k, p in enumerate(self.probabilities):
            expected = hidden[:, None] * proportions(gaps * p, np.zeros(x.shape))
            counts[k] += gamma[:, k] @ expected
        return replace(self, probabilities=proportions(counts, self.probabilities))
