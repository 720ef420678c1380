"""Point masses beside another family: their blocks, moments and draws."""

from typing import Any, Self

import numpy as np

from emlab.compute.cached import cached
from emlab.family import (
    SIMPLEX,
    Array,
    Emission,
    Floats,
    Ints,
    Nested,
    Space,
)
from emlab.family.blend import mixed_moments, with_masses


class WithMasses(Nested):
    """The part of `Inflated` that describes it, apart from the steps of EM."""

    shares: Floats
    base: Emission
    zero_mass: bool
    one_mass: bool

    def own_spaces(self) -> dict[str, Space]:
        return {"shares": SIMPLEX}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"shares": {1: (*map(int, self.points), "base")}}

    def factors(self) -> list[tuple[str, Any]]:
        return [("base.", self.base)]

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        return {"base": factors[0]}

    @property
    def points(self) -> tuple[float, ...]:
        """The values that have a mass."""
        return points_of(self.zero_mass, self.one_mass)

    @cached
    def _of_counts(self) -> bool:
        return hasattr(self.base.marginal(0), "pmf")

    def without_masses(self, values: Array) -> Array:
        return values if self._of_counts else without_points(values, self.points)

    def take(self, states: Ints) -> Self:
        return self.evolve(shares=self.shares[states], base=self.base.take(states))

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        x = self.base.sample(states, rng)
        edges = self.shares.cumsum(axis=1)[states, :-1]
        codes = (edges <= rng.random((len(states), 1))).sum(axis=1)
        for code, point in enumerate(self.points):
            x[codes == code] = point
        return x

    def marginal(self, column: int) -> Any:
        return with_masses(self.shares, self.points, self.base.marginal(0))

    def _moments(self) -> tuple[Floats, Floats]:
        means, variances = np.zeros((2, *self.shares.shape, 1))
        means[:, :-1, 0] = self.points
        means[:, -1], variances[:, -1] = self.base.mean(), self.base.variance()
        return mixed_moments(self.shares, means, variances, self.angles())

    def mean(self) -> Floats:
        return self._moments()[0]

    def variance(self) -> Floats:
        return self._moments()[1]

    def coordinates(self, values: Array) -> Floats:
        """The base's, and an axis for each mass, on which its rows are two deviations away."""
        inner = self.base.coordinates(self.without_masses(values))
        if self._of_counts:
            return inner
        return np.hstack([inner, np.where(values == values, 2.0 * (values == self.points), np.nan)])


def points_of(zero_mass: bool, one_mass: bool) -> tuple[float, ...]:
    return tuple(point for point, has in ((0.0, zero_mass), (1.0, one_mass)) if has)


def without_points(values: Array, points: tuple[float, ...]) -> Floats:
    return np.where(np.isin(values, points), np.nan, values)
