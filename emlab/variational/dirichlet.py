"""Dirichlet distributions over rows of probabilities: a chain's, a mixture's or the symbols'."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv

from emlab.compute.arrays import Floats
from emlab.compute.cached import cached
from emlab.compute.jit import brief_kernel, inline
from emlab.compute.lanes import splat
from emlab.compute.special import scalar, stirling_slope
from emlab.dynamics import Dynamics
from emlab.variational.conjugate import LEAST, Conjugate, Marginals


class Dirichlets(Conjugate):
    """The centre holds each row's mean, and the weights (..., 1) its total concentration.

    A concentration of zero rules its outcome out.
    """

    @classmethod
    def of(cls, blank: Any, hyperparameters: dict[str, Any]) -> Self:
        totals = {name: hyperparameters[name].sum(-1, keepdims=True) for name in blank.spaces()}
        means = {name: hyperparameters[name] / total for name, total in totals.items()}
        return cls(blank.evolve(**means), totals)

    def hyperparameters(self) -> dict[str, Floats]:
        return {name: getattr(self.centre, name) * total for name, total in self.weights.items()}

    def evidence(self, statistics: Any) -> dict[str, Floats]:
        if isinstance(self.centre, Dynamics):
            counts = self.centre.counts_by_block(statistics)
        else:
            counts = {"probabilities": statistics}
        return {name: np.add.reduce(own, -1, keepdims=True) for name, own in counts.items()}

    def expected(self) -> Any:
        blocks = {}
        for name, rows in zip(self.weights, self._rows, strict=True):
            blocks[name] = np.empty(getattr(self.centre, name).shape)
            _geometric_means(*rows, blocks[name].ravel())
        return self.centre.evolve(**blocks)

    @cached
    def _rows(self) -> list[tuple[Floats, Floats]]:
        """Each block's means and totals, as flat copies, so that the kernels see one type."""
        return [
            (getattr(self.centre, n).flatten(), own.flatten()) for n, own in self.weights.items()
        ]

    def divergence(self, prior: Self) -> float:
        return sum(_divergence(*q, *p) for q, p in zip(self._rows, prior._rows, strict=True))

    def marginals(self, tail: float, rng: np.random.Generator) -> dict[str, Marginals]:
        """Each entry has a beta distribution."""
        marginals = {}
        for name, own in self.hyperparameters().items():
            mean, total = getattr(self.centre, name), self.weights[name]
            ends = (betaincinv(own, total - own, share) for share in (tail, 1 - tail))
            marginals[name] = Marginals(np.sqrt(mean * (1 - mean) / (total + 1)), *ends)
        return marginals

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        draws = {}
        for name, own in self.hyperparameters().items():
            rows = [rng.dirichlet(row, count) for row in own.reshape(-1, own.shape[-1])]
            draws[name] = np.stack(rows, axis=1).reshape(count, *own.shape)
        return draws


@inline
def _digamma(a: float) -> float:
    """ψ(a) = ψ(a + 1) − 1 / a, and Stirling's series for the first of these."""
    above = a + 1.0
    return math.log(above) - 0.5 / above + scalar(stirling_slope(splat(above))) - 1.0 / a


@brief_kernel
def _geometric_means(means: Floats, totals: Floats, out: Floats) -> None:
    """exp E[log p] for rows that lie end to end."""
    size = len(means) // len(totals)
    for row, total in enumerate(totals):
        of_total = _digamma(total)
        for i in range(row * size, (row + 1) * size):
            log_mean = _digamma(max(means[i] * total, LEAST)) - of_total
            out[i] = math.exp(max(log_mean, math.log(LEAST)))


@brief_kernel
def _divergence(means: Floats, totals: Floats, prior_means: Floats, prior_totals: Floats) -> float:
    """KL, summed over rows that lie end to end."""
    size, divergence = len(means) // len(totals), 0.0
    for row, total in enumerate(totals):
        divergence -= _term(total, prior_totals[row])
        for i in range(row * size, (row + 1) * size):
            if prior_means[i] > 0.0:
                divergence += _term(means[i] * total, prior_means[i] * prior_totals[row])
    return divergence


@inline
def _term(own: float, prior: float) -> float:
    """What a concentration adds to a Dirichlet's KL, and what their total takes off."""
    return math.lgamma(prior) - math.lgamma(own) + (own - prior) * _digamma(own)
