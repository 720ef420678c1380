"""Linear regression with normal noise, and the vector autoregression."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, aligned, scratch
from emlab.compute.cached import cached
from emlab.compute.products import lower_bands
from emlab.data.design import Design
from emlab.emissions.gaussian import Gaussian
from emlab.emissions.gaussian.kernels import CHUNK, Completed, complete, full_moments
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.location import Location, Squares
from emlab.emissions.regression.step import scaled, step
from emlab.family import Array, Context, Encoded, Floats, Moments
from emlab.glm import Quadratic


@dataclass(frozen=True, eq=False)
class GaussianRegression(Location):
    """A `Gaussian` whose means are linear in the terms. See `Regression` for the fields."""

    design: Design
    coefficients: Floats
    covariances: Floats
    covariance_type: str = "full"
    lags: int = 0
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "gaussian_regression"
    regression_of = "gaussian"

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            covariances: Numbers,
            covariance_type: str = "full",
            lags: int = 0,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    @classmethod
    def _parts_of(cls, plain: Gaussian) -> tuple[Floats, dict[str, Any]]:
        return plain.means, {"covariances": plain.covariances} | plain.options

    @cached
    def noise(self) -> Gaussian:
        fields = {"covariances": self.covariances, "covariance_type": self.covariance_type}
        return unchecked(Gaussian, means=np.zeros(self.coefficients.shape[:2]), **fields)

    @property
    def _is_correlated(self) -> bool:
        return self.covariance_type in ("full", "tied") and self.n_features > 1

    def _notable(self) -> Floats:
        return np.sqrt(self.noise.variance())

    @cached
    def _law(self) -> kernels.Normal:
        variances = self.noise.variance().ravel()
        return kernels.Normal(-0.5 * np.log(2 * math.pi * variances), -0.5 / variances)

    @cached
    def _precisions(self) -> Floats:
        """(K, D, D)."""
        whiteners = np.linalg.inv(np.linalg.cholesky(self.noise.matrices()))
        return whiteners.mT @ whiteners

    def features(self, columns: Floats, data: Encoded) -> Columns:
        """Correlated columns come with which values are missing, if any is."""
        features = super().features(columns, data)
        if self._is_correlated and data.missing and (gaps := np.isnan(features.y)).any():
            return features._replace(extra=gaps)
        return features

    def _residuals(self, features: Columns) -> Floats:
        """(K, D, n), in scratch memory."""
        predictors = self._predictors(features).reshape(-1, *features.y.shape)
        return np.subtract(features.y, predictors, out=predictors)

    def log_density(self, features: Columns, out: Floats) -> None:
        if not self._is_correlated:
            return super().log_density(features, out)
        described = Encoded(features.y.T, features.extra is not None, 0.0)
        for k, residuals in enumerate(self._residuals(features)):
            noise = self.noise.take(np.array([k]))
            noise.log_density(noise.features(residuals, described), out[k : k + 1])

    def statistics(self, features: Columns, gamma: Floats) -> Squares:
        if self._is_correlated:
            return self._joint_squares(features, gamma)
        quadratic, sums = self._sums(self._law, features, gamma)
        return Squares(quadratic, sums[0], sums[1])

    def _joint_squares(self, features: Columns, gamma: Floats) -> Squares:
        """A row that is missing whole is left out, and any other gap is a hidden variable."""
        size, gaps = self.n_features, features.extra
        residuals, scatter = self._residuals(features), np.zeros((self.n_states, size, size))
        if gaps is not None:
            gamma = gamma * ~gaps.all(axis=0)
            self._fill_gaps(residuals, gaps, gamma, scatter)
        # The moments about zero of the residuals and the regressors together hold all the sums.
        total = size + len(features.inputs)
        both, sums = scratch("stacked", total, gamma.shape[1]), np.zeros((len(gamma), total, total))
        both[size:] = features.inputs
        spare = lower_bands(total), scratch("residuals", 2 * total, CHUNK), np.zeros((1, total + 1))
        for k, own in enumerate(residuals):
            both[:size] = own
            full_moments(both, np.zeros((1, total)), gamma[k : k + 1], *spare, sums[k : k + 1])
        scatter += sums[:, :size, :size]
        gradient = sums[:, :size, size:].reshape(self._by_group.shape)
        curvature = sums[:, size:, size:].repeat(size, axis=0)
        quadratic = Quadratic(self._by_group, features.basis, gradient, curvature)
        return Squares(quadratic, gamma.sum(axis=1, keepdims=True), (scatter + scatter.mT) / 2)

    def _fill_gaps(self, residuals: Floats, gaps: Array, gamma: Floats, scatter: Floats) -> None:
        """Put each gap's conditional mean in its place, and add its covariance to the scatter."""
        if not (gaps != gaps[0]).any():
            np.copyto(residuals, 0.0, where=gaps)
            return
        size, width = gaps.shape
        spare = np.empty(size + 1, np.int64), np.empty((3, size, size))
        out = Completed(aligned(size, width), np.empty(width))
        for k, precision in enumerate(self._precisions):
            complete(residuals[k], np.zeros(size), precision, gamma[k], *spare, out, scatter[k])
            residuals[k] = out.x

    def _noise_statistics(self, statistics: Squares) -> Moments:
        return statistics.about(self._by_group).moments(self.noise.means)

    def _of_q(self, squares: Quadratic) -> Quadratic:
        """The quadratic of Q at the present covariances, from that of the sums of squares."""
        if not self._is_correlated:
            return scaled(squares, 1 / self.noise.variance())
        shape, size = self.coefficients.shape, self.coefficients[0].size
        gradient = self._precisions @ squares.gradient.reshape(shape)
        curvature = np.einsum("kij,kpq->kipjq", self._precisions, squares.curvature[:: shape[1]])
        centre = squares.centre.reshape(shape)
        return Quadratic(centre, squares.basis, gradient, curvature.reshape(-1, size, size))

    @property
    def is_exact(self) -> bool:
        """Shared terms are weighted by the states' covariances, which are then one step behind."""
        return not self.shared_terms or self.covariance_type == "tied"

    def maximize(self, statistics: Squares, context: Context) -> Self:
        quadratic = statistics.quadratic
        is_free = "coefficients" not in context.prior and "coefficients" not in context.held
        if self.is_exact and is_free:  # The covariances then cancel.
            coefficients = self._stepped(quadratic, context, is_exact=True)
        elif self._is_correlated and "coefficients" not in context.frozen:
            coefficients = self._joint_step(self._of_q(quadratic), context)
        else:
            coefficients = self._stepped(self._of_q(quadratic), context, is_exact=True)
        return self._with_noise(coefficients, statistics, context)

    def _joint_step(self, quadratic: Quadratic, context: Context) -> Floats:
        """Generalised least squares, with each column in units of its widest deviation."""
        shape, units = self.coefficients.shape, self._notable().max(axis=0)[:, None]
        quadratic, flat = self._with_prior(quadratic, context), units.repeat(shape[2])
        gradient, curvature = quadratic.gradient * units, quadratic.curvature * np.outer(flat, flat)
        standard = Quadratic(np.zeros(shape), quadratic.basis, gradient, curvature)
        return self.coefficients + units * step(standard, self._constraints(context), is_exact=True)

    @property
    def priors(self) -> tuple[str, ...]:
        return ("coefficients", "covariances")

    def log_prior(self, context: Context) -> float:
        return super().log_prior(context) + self.noise.log_prior(context)

    def gradient(self, statistics: Squares, context: Context) -> dict[str, Floats]:
        of_noise = self.noise.gradient(self._noise_statistics(statistics), context)
        slope = self._slope(self._of_q(statistics.quadratic), context)
        return {"coefficients": slope} | self._of_noise(of_noise)
