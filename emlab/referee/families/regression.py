"""Regressions, which have the plain families' densities at each row's own mean; and the normal one.

`x` is (N, D + P): the observations, then the terms, then the logarithm of any exposure.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg

from emlab.referee.families.base import NO_WEIGHT, Family, NoMaximum
from emlab.referee.families.gaussian import Gaussian, fill_gaps, is_singular

_NO_SCATTER = 1e-20  # Residuals with this share of the values' mean square are rounding errors.


@dataclass(frozen=True, eq=False)
class Regression(Family):
    """The linear predictor of state k and column d is coefficients[k, d] · terms."""

    designs: tuple[Any, ...]  # The formula's, and then any exposure's.
    n_lags: int
    is_shared: tuple[bool, ...]  # For each term.
    coefficients: np.ndarray

    @classmethod
    def read(cls, emission: Any) -> Self:
        is_shared = tuple(term in emission.shared_terms for term in emission.terms)
        others = [getattr(emission, name) for name in cls.__match_args__[3:]]
        return cls(emission.designs, emission.lags, is_shared, *others)

    @property
    def lags(self) -> int:
        return self.n_lags

    @property
    def n_inputs(self) -> int:
        return len(self.is_shared) + len(self.designs[1:])

    @property
    def has_unique_update(self) -> bool:
        return False

    def with_inputs(self, x: np.ndarray, bounds: np.ndarray, covariates: Any) -> np.ndarray:
        earlier = np.full((len(x), self.lags * x.shape[1]), np.nan)
        if self.lags:
            for begin, end in pairwise(bounds):
                for t in range(begin + self.lags, end):
                    earlier[t] = x[t - self.lags : t][::-1].ravel()
        needed = ~np.isnan(earlier).any(axis=1) & ~np.isnan(x).all(axis=1)
        terms, *exposures = (design.matrix(covariates, needed) for design in self.designs)
        offsets = [np.log(np.where(needed[:, None], own, 1.0)) for own in exposures]
        values = np.where(needed[:, None], x, np.nan)
        return np.hstack([values, terms, np.nan_to_num(earlier), *offsets])

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observations (N, D) and the terms (N, P)."""
        size = self.n_features
        return x[:, :size], x[:, size : size + len(self.is_shared)]

    def _predictors(self, x: np.ndarray) -> np.ndarray:
        """(K, N, D)."""
        offsets = x[:, self.n_features + len(self.is_shared) :].sum(axis=1, keepdims=True)
        return self._split(x)[1] @ self.coefficients.mT + offsets

    def _directions(self) -> np.ndarray:
        """(K, D, P, F): the change in the coefficients for a unit of each free parameter."""
        numbers = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        numbers = np.where(self.is_shared, numbers[:1], numbers)
        return (numbers[..., None] == np.unique(numbers)).astype(float)


@dataclass(frozen=True, eq=False)
class GaussianRegression(Regression):
    covariances: np.ndarray
    covariance_type: str

    name = "gaussian_regression"

    @property
    def has_unique_update(self) -> bool:
        return not any(self.is_shared) or self.covariance_type == "tied"

    def _noise(self) -> Gaussian:
        zeros = np.zeros(self.coefficients.shape[:2])
        return Gaussian(zeros, self.covariances, self.covariance_type)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        residuals, noise = self._split(x)[0] - self._predictors(x), self._noise()
        return np.stack([noise.log_density(own)[:, k] for k, own in enumerate(residuals)], axis=1)

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        """Generalised least squares, and the scatter of its residuals; in turn, if they interact.

        Where columns are correlated, the gaps in a row that has any value are hidden variables.
        """
        (values, terms), noise = self._split(x), self._noise()
        residuals, gaps = values - self._predictors(x), np.isnan(values)
        weights = gamma.T[:, :, None] * ~gaps
        unexplained = np.zeros((len(residuals), self.n_features, self.n_features))
        if self.covariance_type in ("full", "tied"):
            weights = weights.max(axis=2, keepdims=True).repeat(self.n_features, axis=2)
            for k, mean in enumerate(noise.means):
                own = residuals[k], weights[k, :, 0], mean, noise.matrix(k)
                residuals[k], unexplained[k] = fill_gaps(*own)
        residuals, fitted = np.nan_to_num(residuals), self
        for _ in range(1 if self.has_unique_update else 200):
            change = fitted._least_squares(terms, residuals, weights)
            rest = np.sqrt(weights) * (residuals - terms @ change.mT)
            covariances = self._pooled(rest.mT @ rest + unexplained, weights.sum(axis=1))
            before = fitted.covariances
            fitted = replace(self, coefficients=self.coefficients + change, covariances=covariances)
            fitted._refuse_collapse(values)
            if np.allclose(covariances, before, 1e-12, 0.0):
                break
        return fitted

    def _least_squares(
        self, terms: np.ndarray, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The change in the coefficients that best explains the residuals (K, N, D)."""
        directions, noise, rows, targets = self._directions(), self._noise(), [], []
        for k, roots in enumerate(np.sqrt(weights)):
            whitener = linalg.inv(linalg.cholesky(noise.matrix(k), lower=True))
            effects = np.einsum("ij,np,jpf->nif", whitener, terms, directions[k], optimize=True)
            rows.append((roots[:, :, None] * effects).reshape(-1, directions.shape[3]))
            targets.append((roots * (residuals[k] @ whitener.T)).ravel())
        matrix = np.vstack(rows)
        sizes = np.linalg.norm(matrix, axis=0)
        sizes[sizes**2 <= NO_WEIGHT] = np.inf  # Such a parameter stays as it is.
        return directions @ (linalg.lstsq(matrix / sizes, np.concatenate(targets))[0] / sizes)

    def _pooled(self, scatter: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The covariances, from each state's scatter (K, D, D) and its columns' weights (K, D)."""
        squares = scatter.diagonal(0, 1, 2)
        sums, counts = {
            "full": (scatter, totals[:, :1, None]),
            "tied": (scatter.sum(axis=0), totals[:, 0].sum()),
            "diag": (squares, totals),
            "spherical": (squares.sum(axis=1), totals.sum(axis=1)),
        }[self.covariance_type]
        return np.where(counts > NO_WEIGHT, sums / np.maximum(counts, NO_WEIGHT), self.covariances)

    def _refuse_collapse(self, values: np.ndarray) -> None:
        least = _NO_SCATTER * (np.nan_to_num(values) ** 2).mean(axis=0)
        for k in range(len(self.coefficients)):
            matrix = self._noise().matrix(k)
            if (matrix.diagonal() <= least).any() or is_singular(matrix):
                raise NoMaximum("A state's regression passes exactly through its rows.")
