"""Linear regression with normal noise, and the vector autoregression."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, scratch
from emlab.compute.cached import cached
from emlab.compute.products import lower_bands
from emlab.data.design import Design
from emlab.emissions.gaussian import Gaussian
from emlab.emissions.gaussian import kernels as normal
from emlab.emissions.gaussian.gaps import complete, conditional_memory, find_gaps
from emlab.emissions.regression import kernels, least_squares, unrolled
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.location import Location, Squares
from emlab.emissions.regression.step import scaled, step
from emlab.family import Array, Context, Encoded, Floats, Moments
from emlab.glm import Quadratic

_FEW_TERMS = 24  # With more, NumPy's solver repays the cost of calling it.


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

    @cached
    def _is_correlated(self) -> bool:
        return self.covariance_type in ("full", "tied") and self.n_features > 1

    def _notable(self) -> Floats:
        return np.sqrt(self.noise.variance())

    @cached
    def _law(self) -> kernels.Normal:
        variances = self.noise.variance()
        curvatures, peaks = np.empty(variances.shape), np.empty(variances.shape)
        normal.diagonal_terms(variances.copy(), curvatures, peaks)
        return kernels.Normal(peaks.ravel(), curvatures.ravel())

    @cached
    def _joint_law(self) -> normal.Full:
        return normal.full_terms(self.noise.means, self.noise.matrices())

    @cached
    def _precisions(self) -> Floats:
        """(K, D, D)."""
        return self._joint_law.whiteners.mT @ self._joint_law.whiteners

    def features(self, columns: Floats, data: Encoded) -> Columns:
        """The columns come with which values are missing, if any is."""
        features = super().features(columns, data)
        if data.missing and (gaps := np.isnan(features.y)).any():
            return features._replace(extra=gaps)
        return features

    def _residuals(self, features: Columns) -> Floats:
        """(K, D, n), in scratch memory."""
        predictors = self._predictors(features).reshape(-1, *features.y.shape)
        return np.subtract(features.y, predictors, out=predictors)

    def _shape_code(self, features: Columns) -> int:
        """That of the `unrolled` kernels, or zero if they do not suit this segment."""
        if features.extra is not None:
            return 0
        return unrolled.shape_code(len(features.y), *features.inputs.shape)

    def log_density(self, features: Columns, out: Floats) -> None:
        code = self._shape_code(features)
        if not code and not self._is_correlated:
            super().log_density(features, out)
        elif features.extra is not None:
            self._log_density_with_gaps(features, out)
        else:
            _, whiteners, peaks = self._joint_law
            data = features.y, features.inputs, self._on_columns(features), whiteners, peaks
            if code:
                unrolled.log_density(None, code, *data, out)
            else:
                work = scratch("slopes", len(features.y), kernels.CHUNK)
                least_squares.joint_log_density(*data, work, out)

    def _log_density_with_gaps(self, features: Columns, out: Floats) -> None:
        described = Encoded(features.y.T, True, 0.0)
        for k, residuals in enumerate(self._residuals(features)):
            noise = self.noise.take(np.array([k]))
            noise.log_density(noise.features(residuals, described), out[k : k + 1])

    def statistics(self, features: Columns, gamma: Floats) -> Squares:
        if features.extra is None:
            return self._squares_without_gaps(features, gamma)
        if self._is_correlated:
            return self._joint_squares(features, gamma)
        quadratic, sums = self._sums(self._law, features, gamma)
        return Squares(quadratic, sums[0], sums[1])

    def _squares_without_gaps(self, features: Columns, gamma: Floats) -> Squares:
        """A state's columns then have the same weights, and so one curvature."""
        (n_states, size, count), centre = self.coefficients.shape, self._by_group
        is_joint = self._is_correlated
        weight = np.zeros((n_states, 1 if is_joint else size))
        scatter = np.zeros((n_states, size, size if is_joint else 1))
        sums = np.zeros((n_states, count, size + count))
        data = features.y, features.inputs, self._on_columns(features), gamma
        if code := self._shape_code(features):
            work = scratch("slopes", size, unrolled.CHUNK)
            unrolled.add_squares(None, code, *data, work, sums, weight, scatter)
        else:
            bands = least_squares.bands_of_sums(size, count), lower_bands(size)
            work = scratch("slopes", 2 * size + count, kernels.CHUNK)
            least_squares.add_squares(*data, *bands, work, sums, weight, scatter)
        gradient, curvature = np.empty(centre.shape), np.empty((len(centre), count, count))
        least_squares.spread_sums(sums, scatter, gradient, curvature)
        quadratic = Quadratic(centre, features.basis, gradient, curvature)
        return Squares(quadratic, weight, scatter if is_joint else scatter.reshape(n_states, size))

    def _joint_squares(self, features: Columns, gamma: Floats) -> Squares:
        """A row that is missing whole is left out, and any other gap is a hidden variable."""
        size, gaps = self.n_features, features.extra
        residuals, scatter = self._residuals(features), np.zeros((self.n_states, size, size))
        gamma = gamma * ~gaps.all(axis=0)
        self._fill_gaps(residuals, gaps, gamma, scatter)
        # The moments about zero of the residuals and the regressors together hold all the sums.
        total = size + len(features.inputs)
        both, sums = scratch("stacked", total, gamma.shape[1]), np.zeros((len(gamma), total, total))
        both[size:] = features.inputs
        work = scratch("residuals", 2 * total, normal.CHUNK)
        spare = lower_bands(total), work, np.zeros((1, total + 1))
        for k, own in enumerate(residuals):
            both[:size] = own
            normal.full_moments(
                both, np.zeros((1, total)), gamma[k : k + 1], *spare, sums[k : k + 1]
            )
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
        mean, work, correction = np.zeros(size), conditional_memory(size), np.empty(width)
        for k, (own, precision) in enumerate(zip(residuals, self._precisions, strict=True)):
            complete(find_gaps(own), mean, precision, gamma[k], work, own, correction, scatter[k])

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
        if is_free and (new := self._in_closed_form(statistics, context)) is not None:
            return new
        if self.is_exact and is_free:  # The covariances then cancel.
            coefficients = self._stepped(quadratic, context, is_exact=True)
        elif self._is_correlated and "coefficients" not in context.frozen:
            coefficients = self._joint_step(self._of_q(quadratic), context)
        else:
            coefficients = self._stepped(self._of_q(quadratic), context, is_exact=True)
        return self._with_noise(coefficients, statistics, context)

    def _in_closed_form(self, statistics: Squares, context: Context) -> Self | None:
        """The M-step where plain least squares will do, which saves many NumPy calls; else None."""
        quadratic, (n_states, size, count) = statistics.quadratic, self.coefficients.shape
        is_plain = not self.shared_terms and "coefficients" not in context.frozen
        if not is_plain or quadratic.centre is not self._by_group or count > _FEW_TERMS:
            return None
        curvature, basis = quadratic.curvature, quadratic.basis
        whiteners = np.zeros(curvature.shape)
        normal.factorise(curvature, whiteners, np.empty(len(curvature)))
        coefficients, scatter = self.coefficients.copy(), statistics.scatter.copy()
        system = quadratic.gradient, curvature, whiteners, basis.triangle, basis.inverse
        moved = coefficients, scatter.reshape(n_states, size, -1)
        if not least_squares.solve(*system, np.empty((2, size, count)), *moved):
            return None
        moments = Moments(self.noise.means, statistics.weight, np.zeros((n_states, size)), scatter)
        noise = self.noise.maximize(moments, context)
        new = self.evolve(coefficients=coefficients, covariances=noise.covariances)
        new.__dict__["noise"] = noise  # It has already worked out some of what an E-step needs.
        return new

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
