"""The multinomial logit: probabilities from covariates, and their maximum-likelihood fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax


@dataclass(frozen=True, eq=False)
class Logit:
    """P(outcome c) ∝ exp(β_c · z), with coefficients (K, P), or (K, K, P) by origin."""

    design: Any  # It makes the columns z. That is the handling of data, and shared with the engine.
    coefficients: np.ndarray
    allowed: np.ndarray

    def logs(self, z: np.ndarray) -> np.ndarray:
        """The log-probabilities of each row of z (n, P): (n, K) or (n, K, K)."""
        log_odds = np.tensordot(z, self.coefficients, axes=(1, -1))
        return log_softmax(np.where(self.allowed, log_odds, -np.inf), axis=-1)

    def maximize(self, z: np.ndarray, counts: np.ndarray) -> Self:
        """The logit that maximises Σ counts × logs(z)."""
        if self.coefficients.ndim == 2:
            return replace(self, coefficients=_fit(z, counts, self.coefficients, self.allowed, 0))
        origins = enumerate(zip(self.coefficients, self.allowed, strict=True))
        fitted = [_fit(z, counts[:, i], own, allowed, i) for i, (own, allowed) in origins]
        return replace(self, coefficients=np.array(fitted))


def _fit(
    z: np.ndarray, counts: np.ndarray, start: np.ndarray, allowed: np.ndarray, reference: int
) -> np.ndarray:
    """Coefficients (K, P) for one origin. Those of the reference and of barred outcomes stay."""
    free = allowed.copy()
    free[reference if allowed[reference] else allowed.argmax()] = False
    totals = counts.sum(axis=1, keepdims=True)
    if not free.any() or not totals.any():
        return start
    # The search runs on principal components, so that the covariates' units do not matter.
    sizes = np.sqrt((z**2).mean(axis=0))
    components, lengths, axes = np.linalg.svd(z / sizes, full_matrices=False)
    initial = z @ start.T

    def logs_at(change: np.ndarray) -> np.ndarray:
        log_odds = initial.copy()
        log_odds[:, free] += components @ change.reshape(free.sum(), -1).T
        return log_softmax(np.where(allowed, log_odds, -np.inf), axis=1)

    def minus_q(change: np.ndarray) -> tuple[float, np.ndarray]:
        logs = logs_at(change)
        residuals = (counts - totals * np.exp(logs))[:, free]
        return -(counts * np.where(allowed, logs, 0.0)).sum(), -(residuals.T @ components).ravel()

    def hessian(change: np.ndarray) -> np.ndarray:
        p = np.exp(logs_at(change))[:, free]
        covariances = p[:, :, None] * (np.eye(free.sum()) - p[:, None, :]) * totals[:, :, None]
        blocks = np.einsum("tcd,tp,tq->cpdq", covariances, components, components, optimize=True)
        return blocks.reshape(len(change), len(change))

    zero = np.zeros(free.sum() * len(lengths))
    change = minimize(
        minus_q, zero, method="trust-exact", jac=True, hess=hessian, options={"gtol": 1e-12}
    ).x
    fitted = start.copy()
    fitted[free] += (change.reshape(free.sum(), -1) / lengths) @ axes / sizes
    return fitted
