"""Gamma distributions over Poisson rates."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaincinv

from emlab.compute.arrays import Floats
from emlab.emissions.poisson import Poisson
from emlab.family import Terms
from emlab.variational.conjugate import (
    LEAST,
    Conjugate,
    Marginals,
    log_gap,
    mean_divergence,
    shape_divergence,
)


@dataclass(frozen=True, eq=False)
class ExpectedPoisson(Poisson):
    """The density at `rates`, with `offsets` (K, D) added for each column that is observed."""

    offsets: Floats

    def __post_init__(self) -> None:
        """It is made from values that have been checked."""

    def log_density(self, features: Terms, out: Floats) -> None:
        super().log_density(features, out)
        if features.missing:
            out += np.einsum("kd,dn->kn", self.offsets, features.rows[self.n_features : -1])
        else:
            out += self.offsets.sum(axis=1, keepdims=True)


class Gammas(Conjugate):
    """The centre holds each rate's mean, and the weights (K, D) the gamma's own rate parameter."""

    centre: Poisson

    @classmethod
    def of(cls, blank: Poisson, hyperparameters: dict[str, Any]) -> Self:
        total, weight = (np.broadcast_to(v, blank.rates.shape) for v in hyperparameters["rates"])
        return cls(blank.evolve(rates=total / weight), {"rates": weight})

    def hyperparameters(self) -> dict[str, Any]:
        return {"rates": (self._shape, self.weights["rates"])}

    @property
    def _shape(self) -> Floats:
        return self.centre.rates * self.weights["rates"]

    def evidence(self, statistics: Floats) -> dict[str, Floats]:
        return {"rates": statistics[1]}

    def expected(self) -> ExpectedPoisson:
        """x E[log λ] − E[λ] is the density at exp E[log λ], plus the difference of the rates."""
        gap, mean = log_gap(self._shape), self.centre.rates
        return ExpectedPoisson(np.maximum(mean * np.exp(gap), LEAST), mean * np.expm1(gap))

    def divergence(self, prior: Self) -> float:
        of_means = prior._shape * mean_divergence(self.centre.rates / prior.centre.rates)
        return float((shape_divergence(self._shape, prior._shape) + of_means).sum())

    def marginals(self, tail: float, rng: np.random.Generator) -> dict[str, Marginals]:
        shape, weight = self._shape, self.weights["rates"]
        ends = (gammaincinv(shape, share) / weight for share in (tail, 1 - tail))
        return {"rates": Marginals(np.sqrt(shape) / weight, *ends)}

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        shape = self._shape
        return {"rates": rng.standard_gamma(shape, (count, *shape.shape)) / self.weights["rates"]}
