"""Linear regression with Student t noise, which outliers do not drag."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers
from emlab.compute.cached import cached
from emlab.data.design import Design
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.location import Location, Squares
from emlab.emissions.regression.step import scaled
from emlab.emissions.student_t import StudentT
from emlab.emissions.student_t.kernels import Terms, fill_terms
from emlab.family import Bundle, Context, Encoded, Floats
from emlab.glm import Quadratic

_FIRST_STEPS = 4


@dataclass(frozen=True, eq=False)
class StudentTRegression(Location):
    """A `StudentT` whose means are linear in the terms. See `Regression` for the fields."""

    design: Design
    coefficients: Floats
    scales: Floats
    dof: Floats
    lags: int = 0
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "student_t_regression"
    regression_of = "student_t"

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            scales: Numbers,
            dof: Numbers,
            lags: int = 0,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    @classmethod
    def _parts_of(cls, plain: StudentT) -> tuple[Floats, dict[str, Any]]:
        return plain.means, {"scales": plain.scales, "dof": plain.dof}

    @cached
    def noise(self) -> StudentT:
        zeros = np.zeros(self.coefficients.shape[:2])
        return unchecked(StudentT, means=zeros, scales=self.scales, dof=self.dof)

    def _notable(self) -> Floats:
        return self.scales

    @cached
    def _law(self) -> kernels.Student:
        terms = Terms(self.noise.means, np.empty(self.scales.shape), np.empty(self.scales.shape))
        fill_terms(self.scales, self.dof, terms)
        powers = (self.dof.repeat(self.n_features) + 1) / 2
        return kernels.Student(terms.peaks.ravel(), terms.inverse_units.ravel(), powers)

    def statistics(self, features: Columns, gamma: Floats) -> Bundle:
        """The plain family's bound on Q, with `Squares` in place of its moments."""
        quadratic, (weight, scatter, gaps) = self._sums(self._law, features, gamma)
        return Bundle((Squares(quadratic, weight, scatter), weight, gaps.sum(axis=1)))

    def _noise_statistics(self, statistics: Bundle) -> Bundle:
        moments = statistics[0].about(self._by_group).moments(self.noise.means)
        return Bundle((moments, *statistics[1:]))

    def _of_bound(self, statistics: Bundle) -> Quadratic:
        return scaled(statistics[0].quadratic, (1 + 1 / self.dof[:, None]) / self.scales**2)

    def maximize(self, statistics: Bundle, context: Context) -> Self:
        coefficients = self._stepped(self._of_bound(statistics), context, is_exact=True)
        return self._with_noise(coefficients, statistics, context)

    @property
    def needs_first_guess(self) -> bool:
        return True

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        """Flat lines through the medians, which then turn towards the rows that are near them."""
        features = self.features(columns, data)
        plain: Any = self.at_typical.first_guess(features.y, data, gamma, context)
        means, fields = self._parts_of(plain)
        flat = self.with_parameters({"coefficients": means[:, :, None] * self._is_intercept})
        held = replace(context, frozen=context.frozen | {"dof"})
        return flat.evolve(**fields)._climbed(features, gamma, held, _FIRST_STEPS)

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """Unchecked values stop at the plain family's bounds on `dof`."""
        if not check and "dof" in blocks:
            blocks = blocks | {"dof": self.noise.with_parameters({"dof": blocks["dof"]}, False).dof}
        return super().with_parameters(blocks, check)

    def gradient(self, statistics: Bundle, context: Context) -> dict[str, Floats]:
        of_noise = self.noise.gradient(self._noise_statistics(statistics), context)
        slope = self._slope(self._of_bound(statistics), context)
        return {"coefficients": slope} | self._of_noise(of_noise)
