"""Normal-Wishart and normal-gamma distributions over Gaussian means and covariances.

A state's precision Λ has ν degrees of freedom, and its mean given Λ has the precision βΛ. The
centre holds the expected means and E[Λ]⁻¹, and the weights are β and ν. Matrices have a Wishart
distribution, and the variances of a diagonal or spherical Gaussian each have a gamma's.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaincinv, gammaln, stdtrit

from emlab.compute.arrays import Floats
from emlab.compute.cached import cached
from emlab.compute.jit import brief_kernel
from emlab.emissions.gaussian import Gaussian, kernels
from emlab.emissions.gaussian.segments import Columns
from emlab.parameters.statistics import Moments
from emlab.variational.conjugate import Conjugate, Marginals, mean_divergence

_DRAWS = 4000  # For the interval of a covariance between two columns, which has no closed form.


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpectedGaussian(Gaussian):
    """The density, with `offsets` (K, D) added for the doubt about each column's parameters.

    Independent columns that are missing drop out, and so does a row that is missing whole. Under
    a matrix, the gaps in any other row are hidden variables, and they keep their offsets.
    """

    offsets: Floats
    centre: Gaussian  # The same without offsets, whose matrices the M-step has already factored.

    def __post_init__(self) -> None:
        """It is made from values that have been checked."""

    @cached
    def _diagonal_terms(self) -> kernels.Diagonal:
        terms = self.centre._diagonal_terms
        return terms._replace(peaks=terms.peaks + self.offsets)

    @cached
    def _full_terms(self) -> kernels.Full:
        terms = self.centre._full_terms
        return terms._replace(peaks=terms.peaks + self.offsets.sum(axis=1))

    def log_density(self, features: Columns, out: Floats) -> None:
        super().log_density(features, out)
        if features.missing and not self._diagonal:
            out[:, np.isnan(features.x).all(axis=0)] = 0.0

    def statistics(self, features: Columns, gamma: Floats) -> Moments:
        if features.blank is not None:
            gamma = gamma * ~features.blank
        elif features.missing and not self._diagonal:
            gamma = gamma * ~np.isnan(features.x).all(axis=0)
        return super().statistics(features, gamma)


class Normals(Conjugate):
    """β broadcasts against the means, and ν against the covariances."""

    centre: Gaussian

    @classmethod
    def of(cls, blank: Gaussian, hyperparameters: dict[str, Any]) -> Self:
        (means, beta), (scatter, dof) = hyperparameters["means"], hyperparameters["covariances"]
        centre = blank.evolve(means=np.array(means, np.float64), covariances=scatter / dof)
        return cls(centre, {"means": beta, "covariances": dof})

    def hyperparameters(self) -> dict[str, Any]:
        beta, dof = self.weights["means"], self.weights["covariances"]
        return {
            "means": (self.centre.means, beta),
            "covariances": (self.centre.covariances * dof, dof),
        }

    def evidence(self, statistics: Moments) -> dict[str, Floats]:
        weight, kind = statistics.weight, self.centre.covariance_type
        if kind == "full":
            rows = weight[:, :, None]
        elif kind == "tied":
            rows = weight.sum(axis=0, keepdims=True)
        elif kind == "spherical":
            rows = weight.mean(axis=1)
        else:
            rows = weight
        return {"means": weight, "covariances": rows}

    @property
    def _has_matrices(self) -> bool:
        return self.centre.covariance_type in ("full", "tied")

    @cached
    def _dof(self) -> Floats:
        """ν with a row for each covariance, of which a tied Gaussian has one."""
        dof = self.weights["covariances"]
        return dof.reshape(len(dof), -1)

    @cached
    def _gammas(self) -> tuple[Floats, Floats]:
        """The shapes and rates of the independent gamma variables in |Λ| / |E[Λ]|.

        For a Wishart they come from Bartlett's decomposition.
        """
        half, size = self._dof / 2, self.centre.n_features
        if self._has_matrices:
            return half - np.arange(size) / 2, half
        if self.centre.covariance_type == "spherical":
            half = half * size  # A row gives the one variance an observation for each column.
        return half, half

    @cached
    def _gaps(self) -> Floats:
        """The expected logarithm of each of those variables."""
        shapes, rates = self._gammas
        return digamma(shapes) - np.log(rates)

    @cached
    def _log_normaliser(self) -> float:
        shapes, rates = self._gammas
        return float((gammaln(shapes) - rates * (np.log(rates) - 1)).sum())

    def expected(self) -> ExpectedGaussian:
        own, offsets = self.centre, np.empty(self.centre.means.shape)
        offsets[:] = (self._gaps - 1 / self.weights["means"]) / 2
        blocks = own.means, own.covariances, own.covariance_type
        return ExpectedGaussian(*blocks, offsets=offsets, centre=own)

    def divergence(self, prior: Self) -> float:
        own, beta, prior_beta = self.centre, self.weights["means"], prior.weights["means"]
        shift = (own.means - prior.centre.means) * np.sqrt(prior_beta)
        if own._diagonal:
            distance = (shift * shift / own.variance()).sum()
            ratios = prior.centre.variance() / own.variance()
            of_scales = (prior._dof * mean_divergence(ratios))[: len(self._dof)].sum()
        else:
            whiteners = own._full_terms.whiteners
            whitened = whiteners @ shift[:, :, None]
            distance = np.vdot(whitened, whitened)
            of_scales = _matrix_divergence(whiteners, prior._factors, prior._dof.flatten())
        of_beta = mean_divergence(prior_beta / beta).sum() * (shift.size / beta.size)
        of_dof = ((self._gammas[1] - prior._gammas[1]) * self._gaps).sum()
        normalisers = prior._log_normaliser - self._log_normaliser
        return float((distance + of_scales + of_beta) / 2 + of_dof + normalisers)

    @cached
    def _factors(self) -> Floats:
        """The Cholesky factor of each of the centre's covariances."""
        return np.asarray(np.linalg.cholesky(self.centre.matrices()[: len(self._dof)]), np.float64)

    def marginals(self, tail: float, rng: np.random.Generator) -> dict[str, Marginals]:
        """A mean has Student's distribution, and a variance an inverse gamma's."""
        shapes, rates = self._gammas
        shape = shapes[:, -1:] if self._has_matrices else shapes
        scale = rates * self.centre.variance()
        with np.errstate(divide="ignore"):  # With few observations, the moments are infinite.
            mean = scale / np.maximum(shape - 1, 0.0)
            error = mean / np.sqrt(np.maximum(shape - 2, 0.0))
            lower, upper = (scale / gammaincinv(shape, share) for share in (1 - tail, tail))
        means, beta = self.centre.means, self.weights["means"]
        reach = stdtrit(2 * shape, 1 - tail) * np.sqrt(scale / shape / beta)
        of_variances = np.array([error, lower, upper])
        if self._has_matrices:
            of_variances = self._of_matrices(of_variances, tail, rng)
        elif self.centre.covariance_type == "spherical":
            of_variances = of_variances[:, :, 0]
        return {
            "means": Marginals(np.sqrt(mean / beta), means - reach, means + reach),
            "covariances": Marginals(*of_variances),
        }

    def _of_matrices(self, of_variances: Floats, tail: float, rng: np.random.Generator) -> Floats:
        """The three `Marginals` of whole matrices, given those (3, K, D) of their diagonals."""
        size = self.centre.n_features
        out = np.empty((3, len(self._dof), size, size))
        for k in range(len(self._dof)):
            roots = self._draw_roots(k, _DRAWS, rng)
            draws = roots @ roots.mT
            has_error = np.isfinite(of_variances[0, k]).all()
            out[0, k] = draws.std(axis=0) if has_error else np.inf
            out[1:, k] = np.quantile(draws, [tail, 1 - tail], axis=0)
            out[:, k, range(size), range(size)] = of_variances[:, k]
        return out.reshape(3, *self.centre.covariances.shape)

    def _draw_roots(self, k: int, count: int, rng: np.random.Generator) -> Floats:
        """Matrices R (count, D, D) for which R Rᵀ is a draw of covariance k."""
        shapes, size = self._gammas[0][k], self.centre.n_features
        bartlett = np.tril(rng.standard_normal((count, size, size)), -1)
        squares = 2 * rng.standard_gamma(shapes, (count, size))
        bartlett[:, range(size), range(size)] = np.sqrt(squares)
        return np.sqrt(self._dof[k]) * self._factors[k] @ np.linalg.inv(bartlett).mT

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        own = self.centre
        noise = rng.standard_normal((count, *own.means.shape)) / np.sqrt(self.weights["means"])
        if self._has_matrices:
            roots = np.stack([self._draw_roots(k, count, rng) for k in range(len(self._dof))], 1)
            covariances, shifts = roots @ roots.mT, (roots @ noise[..., None])[..., 0]
        else:
            shapes, rates = self._gammas
            scales = rates * own.covariances.reshape(rates.shape)
            covariances = scales / rng.standard_gamma(shapes, (count, *shapes.shape))
            shifts = np.sqrt(covariances) * noise
        shape = count, *own.covariances.shape
        return {"means": own.means + shifts, "covariances": covariances.reshape(shape)}


class WishartNormals(Normals):
    """hmmlearn's and scikit-learn's form: Λ is Wishart even if only its scale is diagonal."""

    @cached
    def _gammas(self) -> tuple[Floats, Floats]:
        half = self._dof / 2
        return half - np.arange(self.centre.n_features) / 2, half


@brief_kernel
def _matrix_divergence(whiteners: Floats, prior_factors: Floats, prior_dof: Floats) -> float:
    """Σ ν₀ (tr R − D − log |R|) over the covariances C, where R = C⁻¹ C₀.

    Both terms follow from the triangular product of C's whitener and C₀'s Cholesky factor.
    """
    total = 0.0
    for k, dof in enumerate(prior_dof):
        for i in range(whiteners.shape[1]):
            for j in range(i + 1):
                entry = 0.0
                for m in range(j, i + 1):
                    entry += whiteners[k, i, m] * prior_factors[k, m, j]
                total += dof * entry * entry
            total -= dof * (1 + 2 * math.log(whiteners[k, i, i] * prior_factors[k, i, i]))
    return total
