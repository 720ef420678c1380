"""Exponential, gamma and log-normal observations."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from emlab.referee.families.base import Columnwise, NoMaximum, rests_on_one_value
from emlab.referee.families.large import LARGE, log_minus_digamma, log_poisson


def gamma_density(values: np.ndarray, shape: float, rate: np.ndarray | float) -> np.ndarray:
    """The log-densities, with one rate for all the values or one for each."""
    if shape < LARGE:
        return stats.gamma.logpdf(values, shape, scale=1 / rate)
    return log_poisson(shape, rate * values) + np.log(shape) - np.log(values)


@dataclass(frozen=True, eq=False)
class Exponential(Columnwise):
    rates: np.ndarray

    name = "exponential"

    def log_b(self, values: np.ndarray, rate: float) -> np.ndarray:
        return stats.expon.logpdf(values, scale=1 / rate)

    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float]:
        if values[weights.argmax()] == 0 and rests_on_one_value(values, weights):
            raise NoMaximum("An exponential state has collapsed onto zero.")
        return (1 / float(weights @ values),)


@dataclass(frozen=True, eq=False)
class Gamma(Columnwise):
    shapes: np.ndarray
    rates: np.ndarray

    name = "gamma"

    def log_b(self, values: np.ndarray, shape: float, rate: float) -> np.ndarray:
        return gamma_density(values, shape, rate)

    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """The shape a solves log a − ψ(a) = log E x − E log x, and the rate is a / E x."""
        mean = float(weights @ values)
        ratios = values / mean
        # E(ratio − 1) is zero. Adding it makes every term positive, so none cancels another.
        gap = float(weights @ (ratios - 1 - np.log(ratios)))
        if gap <= 0 or rests_on_one_value(values, weights):
            raise NoMaximum("A gamma state has collapsed onto one value.")
        # log a − ψ(a) lies between 1 / 2a and 1 / a.
        shape = optimize.brentq(
            lambda a: log_minus_digamma(a) - gap, 0.49 / gap, 1.01 / gap, xtol=1e-300
        )
        return shape, shape / mean


@dataclass(frozen=True, eq=False)
class LogNormal(Columnwise):
    log_means: np.ndarray
    log_sds: np.ndarray

    name = "log_normal"

    def log_b(self, values: np.ndarray, log_mean: float, log_sd: float) -> np.ndarray:
        logs = np.log(values)
        return stats.norm.logpdf(logs, log_mean, log_sd) - logs

    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        if rests_on_one_value(values, weights):
            raise NoMaximum("A log-normal state has collapsed onto one value.")
        logs = np.log(values)
        mean = float(weights @ logs)
        return mean, float(np.sqrt(weights @ (logs - mean) ** 2))
