"""Poisson and negative binomial regression, with a log link and perhaps an exposure."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers
from emlab.compute.cached import cached
from emlab.data.dataset import Data
from emlab.data.design import Design
from emlab.emissions.negative_binomial import NegativeBinomial
from emlab.emissions.negative_binomial.kernels import MAX_DISPERSION, POISSON
from emlab.emissions.poisson import Poisson
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.dispersion import Profile, nodes_about
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.linked import Linked, from_log
from emlab.family import NON_NEGATIVE, Array, Context, Encoded, Floats, Ints, Space
from emlab.glm import Quadratic


class Counts(Linked):
    """`exposure` names a covariate, such as a population, to which the means are proportional."""

    def __post_init__(self) -> None:
        name = self.exposure
        if name is not None and (not isinstance(name, str) or not name or "`" in name):
            raise ValueError(f"exposure is {name!r}; give the name of a covariate")
        super().__post_init__()

    @property
    def designs(self) -> tuple[Design, ...]:
        return (self.design, _column(self.exposure)) if self.exposure else (self.design,)

    def _matrix(self, data: Data, values: Array, needed: Array) -> Floats:
        matrix = super()._matrix(data, values, needed)
        if not self.exposure:
            return matrix
        exposures = np.where(needed[:, None], _column(self.exposure).matrix(data, needed), 1.0)
        if (exposures <= 0).any():
            row = int((exposures <= 0).argmax())
            raise ValueError(
                f"the exposure {self.exposure!r} is {exposures[row, 0]:g} at {data.place(row)}; "
                "it must be above zero, so make the count missing in a row that had none"
            )
        return np.hstack([matrix, np.log(exposures)])

    def _notable(self) -> Floats:
        means = self.mean() + 1
        return np.minimum(np.sqrt(self.variance() + 1) / means, 1.0)

    def _on_link_scale(self, features: Columns) -> Floats:
        return np.log(features.y + 0.5)

    def coordinates_given(self, data: Encoded) -> Floats:
        if self.exposure:  # The counts are compared at the typical exposure.
            factors = np.exp(self.typical[-1] - data.inputs.rows[:, -1:])
            data = data._replace(values=data.values * factors)
        return super().coordinates_given(data)


@lru_cache(64)
def _column(name: str) -> Design:
    return Design.of(f"~ 0 + `{name}`")


def _means(predictors: Floats) -> Floats:
    return from_log(np.minimum(predictors, kernels.MAX_EXPONENT))


@dataclass(frozen=True, eq=False)
class PoissonRegression(Counts):
    """A `Poisson` whose log-rates are linear in the terms. See `Regression` for the fields."""

    design: Design
    coefficients: Floats
    exposure: str | None = None
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "poisson_regression"
    regression_of = "poisson"
    _law = kernels.Poisson()

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            exposure: str | None = None,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    @classmethod
    def _parts_of(cls, plain: Poisson) -> tuple[Floats, dict[str, Any]]:
        return np.log(plain.rates), {}

    def _plain(self, states: Ints, predictors: Floats) -> Poisson:
        return unchecked(Poisson, rates=_means(predictors))

    def features(self, columns: Floats, data: Encoded) -> Columns:
        features, rests = super().features(columns, data), np.empty((1, columns.shape[1]))
        kernels.factorial_rests(features.y, rests)
        return features._replace(extra=rests)

    def log_density(self, features: Columns, out: Floats) -> None:
        super().log_density(features, out)
        out -= features.extra


@dataclass(frozen=True, eq=False)
class NegativeBinomialRegression(Counts):
    """A `NegativeBinomial` whose log-means are linear in the terms, with `dispersions` (K, D).

    See `Regression` for the other fields.
    """

    design: Design
    coefficients: Floats
    dispersions: Floats
    exposure: str | None = None
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "negative_binomial_regression"
    regression_of = "negative_binomial"

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            dispersions: Numbers,
            exposure: str | None = None,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return super().own_spaces() | {"dispersions": NON_NEGATIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        plain = self.at_typical.own_magnitudes()
        return super().own_magnitudes() | {"dispersions": plain["dispersions"]}

    @classmethod
    def _parts_of(cls, plain: NegativeBinomial) -> tuple[Floats, dict[str, Any]]:
        return np.log(plain.means), {"dispersions": plain.dispersions}

    def _plain(self, states: Ints, predictors: Floats) -> NegativeBinomial:
        dispersions = self.dispersions[states]
        return unchecked(NegativeBinomial, means=_means(predictors), dispersions=dispersions)

    def features(self, columns: Floats, data: Encoded) -> Columns:
        return super().features(columns, data)._replace(extra=1 / (data.largest + 1))

    @cached
    def _law(self) -> kernels.NegativeBinomial:
        return _law_of(self.dispersions)

    def statistics(self, features: Columns, gamma: Floats) -> Profile:
        nodes = nodes_about(self.dispersions, features.extra)
        each = [self._sums(_law_of(node), features, gamma) for node in nodes]
        slopes = np.array([sums[1] for _, sums in each])
        return Profile(features.extra, nodes, slopes, [quadratic for quadratic, _ in each])

    def _of_q(self, statistics: Profile) -> Quadratic:
        return statistics.quadratic_at(self.dispersions)

    def _given_coefficients(self, statistics: Profile, context: Context) -> Self:
        if "dispersions" in context.frozen:
            return self
        highest = np.maximum(self.dispersions, MAX_DISPERSION)
        return self.evolve(dispersions=np.minimum(statistics.uphill(self.dispersions), highest))

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        """A Poisson regression, with the dispersion that the moments of its residuals ask for."""
        counts = unchecked(PoissonRegression, **vars(self)).first_guess(
            columns, data, gamma, context
        )
        features = self.features(columns, data)
        means = _means(counts._predictors(features)).reshape(-1, *features.y.shape)
        weights, y = gamma[:, None] * (features.y == features.y), np.nan_to_num(features.y)
        excess, squares = np.vecdot(weights, (y - means) ** 2 - y), np.vecdot(weights, means**2)
        dispersions = np.clip(excess / np.maximum(squares, 1e-100), 0.0, 10.0)
        return self.evolve(coefficients=counts.coefficients, dispersions=dispersions)

    def gradient(self, statistics: Profile, context: Context) -> dict[str, Floats]:
        slopes = statistics.slope_at(self.dispersions)
        return super().gradient(statistics, context) | {"dispersions": slopes}

    def at_limits(self, statistics: Profile, context: Context) -> dict[str, Array]:
        bounded = (self.dispersions == 0) | (self.dispersions >= MAX_DISPERSION)
        return super().at_limits(statistics, context) | {"dispersions": bounded}


def _law_of(dispersions: Floats) -> kernels.NegativeBinomial:
    dispersions = np.maximum(dispersions.ravel(), POISSON)
    return kernels.NegativeBinomial(dispersions, *kernels.stirling_terms(1 / dispersions))
