"""What a conjugate distribution over one factor's parameters provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln

from emlab.compute.arrays import Floats

LEAST = 1e-300  # In place of a probability or a rate that underflows. A zero would stay zero.

_LARGE_SHAPE = 1e4  # From here on, two terms of Stirling's series are exact to rounding.


class Marginals(NamedTuple):
    """The distribution of each entry of a block, by itself."""

    std_error: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Conjugate(ABC):
    """A prior or a posterior: a factor at its `centre`, and the observations behind each block."""

    centre: Any
    weights: dict[str, Floats]

    @classmethod
    @abstractmethod
    def of(cls, blank: Any, hyperparameters: dict[str, Any]) -> Self:
        """For a factor shaped like `blank`, from hyperparameters in the form of a fit's `prior`."""

    @abstractmethod
    def hyperparameters(self) -> dict[str, Any]:
        """The inverse of `of`."""

    @abstractmethod
    def evidence(self, statistics: Any) -> dict[str, Floats]:
        """What the statistics of an E-step add to each of the prior's weights."""

    @abstractmethod
    def expected(self) -> Any:
        """The factor whose logarithm is the expectation of the real one's. It sums to under one."""

    @abstractmethod
    def divergence(self, prior: Self) -> float:
        """KL(this ‖ prior)."""

    @abstractmethod
    def marginals(self, tail: float, rng: np.random.Generator) -> dict[str, Marginals]:
        """For each block, intervals that leave out this much probability on either side."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Random values of each block, along a new first axis."""


def log_gap(shape: Floats) -> Floats:
    """E[log y] − log E[y] for a gamma variable y of this shape. It is below zero."""
    if shape.max() < _LARGE_SHAPE:
        return digamma(shape) - np.log(shape)
    large = np.maximum(shape, _LARGE_SHAPE)
    series = -(1 + 1 / (6 * large)) / (2 * large)
    return np.where(shape < _LARGE_SHAPE, digamma(shape) - np.log(shape), series)


def shape_divergence(shape: Floats, prior_shape: Floats) -> Floats:
    """KL between gamma distributions that have these shapes and the same mean."""
    return (shape - prior_shape) * log_gap(shape) + _rest(prior_shape) - _rest(shape)


def mean_divergence(ratio: Floats) -> Floats:
    """What a ratio of their means adds to that KL, for each unit of the prior's shape."""
    return ratio - 1 - np.log(ratio)


def _rest(shape: Floats) -> Floats:
    """log Γ(a) − a log a + a, whose terms cancel for a large a."""
    direct = gammaln(shape) - shape * (np.log(shape) - 1)
    if shape.max() < _LARGE_SHAPE:
        return direct
    large = np.maximum(shape, _LARGE_SHAPE)
    return np.where(shape < _LARGE_SHAPE, direct, np.log(2 * np.pi / large) / 2 + 1 / (12 * large))
