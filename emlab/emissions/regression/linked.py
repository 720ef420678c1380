"""Regressions with a log or logit link, whose coefficients climb Q by Newton's steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from emlab.emissions.regression import kernels
from emlab.emissions.regression.fitted import Columns, Fitted
from emlab.emissions.regression.step import runaways
from emlab.family import Array, Context, Encoded, Floats
from emlab.glm import Quadratic

_FIRST_STEPS = 3


class Linked(Fitted):
    """By default there is no block but the coefficients, and the statistics are a `Quadratic`."""

    def statistics(self, features: Columns, gamma: Floats) -> Any:
        return self._sums(self._law, features, gamma)[0]

    def _of_q(self, statistics: Any) -> Quadratic:
        """Q as a quadratic in the coefficients, at the present values of the other blocks."""
        return statistics

    def _given_coefficients(self, statistics: Any, context: Context) -> Self:
        """The first half of the M-step: the other blocks, at the present coefficients."""
        return self

    def maximize(self, statistics: Any, context: Context) -> Self:
        new = self._given_coefficients(statistics, context)
        return new.evolve(coefficients=new._stepped(new._of_q(statistics), context))

    def update(self, statistics: Any, context: Context, retake: Callable[[Self], Any]) -> Self:
        """`maximize`, in which a long step is looked at, rather than cut to what is safe unseen."""
        new = self._given_coefficients(statistics, context)

        def look(coefficients: Floats) -> Quadratic:
            moved = new.evolve(coefficients=coefficients.reshape(self.coefficients.shape))
            return moved._with_prior(moved._of_q(retake(moved)), context)

        return new.evolve(coefficients=new._stepped(new._of_q(statistics), context, look))

    def _on_link_scale(self, features: Columns) -> Floats | None:
        """Observations (D, n) to which least squares gives a start; None to start from zero."""
        return None

    @property
    def needs_first_guess(self) -> bool:
        return True

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        features, start = self.features(columns, data), self
        if (linked := self._on_link_scale(features)) is not None:
            no_law = kernels.Normal(np.empty(0), np.empty(0))
            squares = self._sums(no_law, features._replace(y=linked), gamma)[0]
            start = self.evolve(coefficients=self._stepped(squares, context, is_exact=True))
        return start._climbed(features, gamma, context, _FIRST_STEPS)

    def gradient(self, statistics: Any, context: Context) -> dict[str, Floats]:
        return {"coefficients": self._slope(self._of_q(statistics), context)}

    def separated(self, statistics: Any, context: Context) -> dict[str, Array]:
        if "coefficients" in context.frozen:
            return {}
        quadratic = self._with_prior(self._of_q(statistics), context)
        if self.exposure:  # How far out a linear predictor lies must not depend on its units.
            offset = self.typical[-1] * self._is_intercept
            quadratic = replace(quadratic, centre=quadratic.centre + offset)
        return {"coefficients": runaways(quadratic, self._constraints(context))}

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        return self.separated(statistics, context)


def from_log(predictors: Floats) -> Floats:
    """The means under a log link, kept finite and above zero."""
    return np.exp(predictors.clip(-700.0, 700.0))
