"""Gamma regression, with a log link and a shape for each state."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers
from emlab.compute.cached import cached
from emlab.data.design import Design
from emlab.emissions.gamma import Gamma
from emlab.emissions.gamma.kernels import Means
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.linked import Linked, from_log
from emlab.emissions.regression.step import scaled
from emlab.family import POSITIVE, Array, Bundle, Context, Encoded, Floats, Ints, Space, ratio
from emlab.glm import Quadratic


@dataclass(frozen=True, eq=False)
class GammaRegression(Linked):
    """A `Gamma` whose log-means are linear in the terms, with `shapes` (K, D).

    See `Regression` for the other fields.
    """

    design: Design
    coefficients: Floats
    shapes: Floats
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "gamma_regression"
    regression_of = "gamma"

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            shapes: Numbers,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return super().own_spaces() | {"shapes": POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return super().own_magnitudes() | {"shapes": self.shapes}

    def _notable(self) -> Floats:
        return np.clip(self.shapes**-0.5, 1e-6, 1.0)

    @classmethod
    def _parts_of(cls, plain: Gamma) -> tuple[Floats, dict[str, Any]]:
        return np.log(plain.mean()), {"shapes": plain.shapes}

    def _plain(self, states: Ints, predictors: Floats) -> Gamma:
        shapes = self.shapes[states]
        return unchecked(Gamma, shapes=shapes, rates=from_log(np.log(shapes) - predictors))

    def features(self, columns: Floats, data: Encoded) -> Columns:
        features = super().features(columns, data)
        return features._replace(y=np.log(features.y))

    def _on_link_scale(self, features: Columns) -> Floats:
        return features.y

    @cached
    def _law(self) -> kernels.Gamma:
        shapes = self.shapes.flatten()
        remainders = kernels.stirling_terms(shapes)[0]
        return kernels.Gamma(0.5 * np.log(shapes / (2 * math.pi)) - remainders, shapes)

    def statistics(self, features: Columns, gamma: Floats) -> Bundle:
        """Q at a shape of one; and the sums (2, K, D) of the weights and of the rows' gaps."""
        quadratic, sums = self._sums(self._law, features, gamma)
        return Bundle((quadratic, sums[:2]))

    def _of_q(self, statistics: Bundle) -> Quadratic:
        return scaled(statistics[0], self.shapes)

    def _means(self, statistics: Bundle) -> Means:
        """The plain family's statistics for rows with these gaps about the typical mean."""
        weight, gaps = statistics[1]
        return Means(weight.copy(), self.mean(), ratio(gaps, weight, 0.0))

    def _given_coefficients(self, statistics: Bundle, context: Context) -> Self:
        plain: Any = self.at_typical.maximize(self._means(statistics), context)
        return self.evolve(shapes=plain.shapes)

    def floored(self, statistics: Bundle, context: Context) -> Array:
        return self.at_typical.floored(self._means(statistics), context)

    def gradient(self, statistics: Bundle, context: Context) -> dict[str, Floats]:
        plain: Any = self.at_typical.gradient(self._means(statistics), context)
        return super().gradient(statistics, context) | {"shapes": plain["shapes"]}

    def separated(self, statistics: Bundle, context: Context) -> dict[str, Array]:
        """Values above zero never drive a mean to zero or to infinity."""
        return {}

    def at_limits(self, statistics: Bundle, context: Context) -> dict[str, Array]:
        held = self.at_typical.at_limits(self._means(statistics), context)["shapes"]
        all_terms = np.broadcast_to(held[:, :, None], self.coefficients.shape)
        return {"coefficients": all_terms, "shapes": held}
