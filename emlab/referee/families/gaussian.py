"""Normal observations, with full, diagonal, spherical or tied covariances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, stats

from emlab.referee.families.base import NO_WEIGHT, Family, NoMaximum, observed, rests_on_one_value

_COLLINEAR = 1e-8  # A correlation matrix with a smaller eigenvalue is singular but for rounding.


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    means: np.ndarray
    covariances: np.ndarray
    covariance_type: str

    name = "gaussian"

    def matrix(self, k: int) -> np.ndarray:
        """State k's covariance, (D, D)."""
        if self.covariance_type == "tied":
            return self.covariances
        if self.covariance_type == "full":
            return self.covariances[k]
        return self.covariances[k] * np.eye(self.n_features)

    @property
    def _is_correlated(self) -> bool:
        return self.covariance_type in ("full", "tied") and self.n_features > 1

    def log_density(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros((len(self.means), len(x)))
        for rows, seen in self._groups(x):
            values = x[rows][:, seen]
            for k, mean in enumerate(self.means):
                # Given a factor, SciPy does not mistake columns in unlike units for collinear.
                factor = np.linalg.cholesky(self.matrix(k)[seen][:, seen])
                covariance = stats.Covariance.from_cholesky(factor)
                out[k][rows] += stats.multivariate_normal.logpdf(values, mean[seen], covariance)
        return out.T

    def _groups(self, x: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Rows and columns that together cover every observed value once, independently."""
        gaps = np.isnan(x)
        if not gaps.any():
            yield slice(None), slice(None)
        elif self._is_correlated:
            yield from ((rows, ~gap) for rows, gap in _patterns(gaps) if not gap.all())
        else:
            yield from ((~gap, [d]) for d, gap in enumerate(gaps.T))

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        """The weighted means, and the scatter about them, pooled as the covariance type asks."""
        moments = self._joint_moments if self._is_correlated else self._column_moments
        each = [moments(x, weights, k) for k, weights in enumerate(np.ascontiguousarray(gamma.T))]
        means, scatter, totals = (np.array(part) for part in zip(*each, strict=True))
        if self.covariance_type == "tied":
            scatter, totals = scatter.sum(axis=0), totals.sum(axis=0)
        elif self.covariance_type == "spherical":
            scatter, totals = scatter.sum(axis=1), totals.sum(axis=1)
        estimate = scatter / np.maximum(totals, NO_WEIGHT)
        shape = self.covariances.shape
        covariances = np.where(
            np.broadcast_to(totals > NO_WEIGHT, estimate.shape).reshape(shape),
            estimate.reshape(shape),
            self.covariances,
        )
        fitted = replace(self, means=means, covariances=covariances)
        if any(is_singular(fitted.matrix(k)) for k in range(len(means))):
            raise NoMaximum("A Gaussian state has collapsed onto a point or a plane.")
        return fitted

    def _column_moments(self, x: np.ndarray, weights: np.ndarray, k: int) -> tuple[Any, Any, Any]:
        """State k's mean, scatter and weight in each column, from the values seen there."""
        mean, scatter, total = self.means[k].copy(), *np.zeros((2, self.n_features))
        for d, column in enumerate(x.T):
            seen = observed(column)
            values, own = column[seen], weights[seen]
            if own.sum() > NO_WEIGHT:
                mean[d], total[d] = _weighted_mean(values, own), own.sum()
                if not rests_on_one_value(values, own):
                    scatter[d] = own @ (values - mean[d]) ** 2
        return mean, scatter, total

    def _joint_moments(self, x: np.ndarray, weights: np.ndarray, k: int) -> tuple[Any, Any, Any]:
        """State k's mean (D,), scatter (D, D) and weight (1, 1). Gaps are hidden variables."""
        size, total = self.n_features, weights.sum()
        if total <= NO_WEIGHT:
            return self.means[k], np.zeros((size, size)), np.zeros((1, 1))
        filled, scatter = fill_gaps(x, weights, self.means[k], self.matrix(k))
        mean = _weighted_mean(filled, weights)
        scatter += (weights * (filled - mean).T) @ (filled - mean)
        for d, column in enumerate(filled.T):
            if not np.isnan(x[:, d]).any() and rests_on_one_value(column, weights):
                scatter[d, :] = scatter[:, d] = 0.0
        return mean, (scatter + scatter.T) / 2, np.full((1, 1), total)


def _patterns(gaps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each pattern of missing columns (D,), after the rows that have it."""
    patterns, which, sizes = np.unique(gaps, axis=0, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(which.ravel(), kind="stable"), np.cumsum(sizes)[:-1])
    return zip(rows, patterns, strict=True)


def fill_gaps(
    x: np.ndarray, weights: np.ndarray, mean: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """x with each gap's conditional mean, and the weighted sum of the conditional covariances."""
    gaps, unexplained = np.isnan(x), np.zeros(matrix.shape)
    if not gaps.any():
        return x, unexplained
    filled = x.copy()
    for rows, gap in _patterns(gaps):
        across = matrix[np.ix_(~gap, gap)]
        slopes = np.zeros(across.shape)
        if across.size:
            slopes = linalg.cho_solve(linalg.cho_factor(matrix[np.ix_(~gap, ~gap)]), across)
        filled[np.ix_(rows, gap)] = mean[gap] + (x[np.ix_(rows, ~gap)] - mean[~gap]) @ slopes
        conditional = matrix[np.ix_(gap, gap)] - across.T @ slopes
        unexplained[np.ix_(gap, gap)] += weights[rows].sum() * conditional
    return filled, unexplained


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> Any:
    """Summed about a typical value, so that a large offset costs no digits."""
    typical = values[weights.argmax()]
    return typical + weights @ (values - typical) / weights.sum()


def is_singular(matrix: np.ndarray) -> bool:
    deviations = np.sqrt(matrix.diagonal())
    if not deviations.all():
        return True
    return bool(np.linalg.eigvalsh(matrix / np.outer(deviations, deviations))[0] < _COLLINEAR)
