"""How any regression is fitted: its linear predictors, its sums, and its coefficients' step."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import scratch
from emlab.compute.cached import cached
from emlab.compute.products import full_bands, lower_bands, product
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import Regression
from emlab.emissions.regression.step import Constraints, Ridge, step
from emlab.family import Context, Encoded, Floats
from emlab.glm import Basis, Quadratic


class Columns(NamedTuple):
    """A segment's observations and inputs."""

    y: Floats  # (D, n)
    inputs: Floats  # (P, n): the orthonormal regressors; then the logarithm of any exposure
    basis: Basis
    extra: Any = None  # What the family has worked out from them.


class Fitted(Regression):
    """A family supplies the `_law` for the kernels, and the update of its other blocks."""

    # The E-step.

    def features(self, columns: Floats, data: Encoded) -> Columns:
        return Columns(columns[: self.n_features], columns[self.n_features :], data.inputs.basis)

    @cached
    def _by_group(self) -> Floats:
        """The coefficients as `glm` holds them, with a group for each state and column."""
        return self.coefficients.reshape(-1, 1, self.coefficients.shape[2])

    def _on_columns(self, columns: Columns) -> Floats:
        """The coefficients (K D, inputs) of `columns.inputs`, kept for the next segment."""
        basis, coefficients = self.__dict__.get("_in_latest_basis", (None, None))
        if basis is not columns.basis:
            coefficients = self._on_inputs(columns.basis).reshape(-1, len(columns.inputs))
            self.__dict__["_in_latest_basis"] = columns.basis, coefficients
        return coefficients

    def _predictors(self, columns: Columns) -> Floats:
        """η (K D, n), in scratch memory."""
        matrix = self._on_columns(columns)
        out = scratch("predictors", len(matrix), columns.y.shape[1])
        product(matrix, full_bands(*matrix.shape), columns.inputs, out)
        return out

    @property
    def _law(self) -> Any:
        """What the kernels need of the blocks other than the coefficients."""
        raise NotImplementedError

    def log_density(self, features: Columns, out: Floats) -> None:
        data = features.y, features.inputs, self._on_columns(features)
        kernels.log_density(self._law, *data, scratch("slopes", 1, kernels.CHUNK), out)

    def _sums(self, law: Any, columns: Columns, gamma: Floats) -> tuple[Quadratic, Floats]:
        """The weighted sums of `kernels.Slopes`: as a quadratic, and (3, K, D) for the law."""
        count, _, size = self._by_group.shape
        out = kernels.Sums(*map(np.zeros, [(count, size, 1), (count, size, size), (3, count)]))
        spare = (full_bands(size, 1), lower_bands(size)), scratch("slopes", size + 1, kernels.CHUNK)
        data = columns.y, columns.inputs, self._on_columns(columns), gamma
        kernels.add_slopes(law, *data, *spare, out)
        gradient = out.gradient.reshape(count, 1, size)
        quadratic = Quadratic(self._by_group, columns.basis, gradient, out.curvature)
        return quadratic, out.others.reshape(3, len(gamma), -1)

    # The M-step.

    @property
    def is_exact(self) -> bool:
        return False

    @property
    def priors(self) -> tuple[str, ...]:
        return ("coefficients",)

    def _ridge(self, context: Context) -> Ridge | None:
        if "coefficients" not in context.prior:
            return None
        centre, precision = context.prior["coefficients"]
        # The states divide a shared term's prior among them, so that it counts once.
        shares = np.where(self.is_shared, 1 / self.n_states, 1.0) * ~self._is_intercept
        return Ridge(centre, np.broadcast_to(precision.reshape(-1, 1, 1) * shares, centre.shape))

    def log_prior(self, context: Context) -> float:
        ridge = self._ridge(context)
        return 0.0 if ridge is None else ridge.log_density(self.coefficients)

    def _with_prior(self, quadratic: Quadratic, context: Context) -> Quadratic:
        """Q plus the log-prior, about the present coefficients."""
        is_grouped = quadratic.centre.shape == self._by_group.shape
        centre = self._by_group if is_grouped else self.coefficients
        if quadratic.centre is not centre:
            quadratic = quadratic.about(centre, quadratic.basis)
        ridge = self._ridge(context)
        return quadratic if ridge is None else ridge.added_to(quadratic)

    def _stepped(
        self,
        quadratic: Quadratic,
        context: Context,
        retake: Callable[[Floats], Quadratic] | None = None,
        is_exact: bool = False,
    ) -> Floats:
        """The coefficients after one step on Q, given as a quadratic."""
        if "coefficients" in context.frozen:
            return self.coefficients
        quadratic = self._with_prior(quadratic, context)
        return step(quadratic, self._constraints(context), retake, is_exact)

    def _constraints(self, context: Context) -> Constraints:
        fixed, held = self.own_fixed().get("coefficients"), context.held.get("coefficients")
        if held is not None:
            fixed = held if fixed is None else fixed | held
        shared = self.is_shared if self.shared_terms else None
        return Constraints(self.coefficients.shape, fixed, shared)

    def _slope(self, quadratic: Quadratic, context: Context) -> Floats:
        """The gradient of Q plus the log-prior in the coefficients."""
        gradient = self._with_prior(quadratic, context).gradient_on_terms
        return gradient.reshape(self.coefficients.shape)

    def _climbed(self, features: Columns, gamma: Floats, context: Context, count: int) -> Self:
        """After so many M-steps under the same weights."""
        emission = self
        for _ in range(count):
            emission = emission.maximize(emission.statistics(features, gamma), context)
        return emission
