"""Dirichlet distributions over rows of probabilities: a chain's, a mixture's or the symbols'."""

from typing import Any, Self

import numpy as np
from scipy.special import betaincinv, digamma, gammaln

from emlab.compute.arrays import Floats
from emlab.compute.cached import cached
from emlab.dynamics import Dynamics
from emlab.variational.conjugate import LEAST, Conjugate, Marginals, exp_or_least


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

    @cached
    def _concentrations(self) -> dict[str, Floats]:
        """With no zeros, at which the special functions are infinite."""
        return {name: np.maximum(own, LEAST) for name, own in self.hyperparameters().items()}

    @cached
    def _expected_logs(self) -> dict[str, Floats]:
        own = self._concentrations
        return {name: digamma(own[name]) - digamma(total) for name, total in self.weights.items()}

    @cached
    def _log_normaliser(self) -> float:
        """The log of the product of all rows' beta functions."""
        entries = sum(gammaln(own[own > LEAST]).sum() for own in self._concentrations.values())
        return entries - sum(gammaln(total).sum() for total in self.weights.values())

    def expected(self) -> Any:
        logs = self._expected_logs.items()
        return self.centre.evolve(**{name: exp_or_least(own) for name, own in logs})

    def divergence(self, prior: Self) -> float:
        divergence = prior._log_normaliser - self._log_normaliser
        for name, logs in self._expected_logs.items():
            divergence += np.vdot(self._concentrations[name] - prior._concentrations[name], logs)
        return float(divergence)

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
