"""An emission as a distribution: what sampling, forecasts and residuals ask of a family."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints


class Distribution(ABC):
    """The part of `Emission` that describes its states. The defaults follow from `marginal`."""

    name: ClassVar[str]
    independent_columns: ClassVar[bool] = False  # If so, the density is the `marginal`s' product.

    @property
    @abstractmethod
    def n_states(self) -> int:
        """K."""

    @property
    @abstractmethod
    def n_features(self) -> int:
        """D."""

    @abstractmethod
    def marginal(self, column: int) -> Any:
        """One column's distribution in all K states: a frozen SciPy one, or with the same methods.

        Those in use are `mean`, `var`, `cdf`, `sf`, `ppf`, and `pmf` if it is discrete, else
        `pdf`. They broadcast an (N, 1) argument to (N, K).
        """

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        """An observation for each state given, as users hold it."""
        if self.n_features > 1 and not self.independent_columns:
            raise ValueError(f"{self.name} needs `sample`, or independent_columns = True")
        columns = [
            self.marginal(d).rvs((len(states), self.n_states), rng)[np.arange(len(states)), states]
            for d in range(self.n_features)
        ]
        return np.stack(columns, axis=1)

    def mean(self) -> Floats:
        """The mean in each state, (K, D)."""
        return np.stack([self.marginal(d).mean() for d in range(self.n_features)], axis=1)

    def variance(self) -> Floats:
        """The variance in each state, (K, D)."""
        return np.stack([self.marginal(d).var() for d in range(self.n_features)], axis=1)

    def standard_deviation(self) -> Floats:
        """The root of the variance, (K, D)."""
        return np.sqrt(self.variance())

    def angles(self) -> Array:
        """Which columns (D,) hold angles. Their mean and variance are circular: see `blend`."""
        return np.zeros(self.n_features, bool)

    def given(self, values: Array) -> list[tuple[Ints, Self]]:
        """Groups of rows, each with the emission given what the model takes as fixed in them.

        There is one group unless that varies, as the totals of a multinomial can.
        """
        return [(np.arange(len(values)), self)]

    def labels_of(self, column: int) -> tuple[Any, ...] | None:
        """The symbols of a column, in the order of their codes; None if it holds numbers."""
        return None
