"""The distribution of states and observations that are still to come."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.emissions import Emission


@dataclass(frozen=True, eq=False)
class Forecast:
    """`states` (steps, K), and the observations, at each step a mixture with those weights.

    A categorical observation counts as its symbol's number; `probabilities` has the symbols' own.
    """

    states: Floats
    emission: Emission

    @property
    def mean(self) -> Floats:
        """(steps, D)."""
        return self.states @ self.emission.mean()

    @property
    def variance(self) -> Floats:
        """(steps, D)."""
        between = (self.emission.mean() - self.mean[:, None]) ** 2
        return np.einsum("tk,tkd->td", self.states, self.emission.variance() + between)

    @property
    def probabilities(self) -> Floats:
        """For an emission that has `probabilities`, those at each step, (steps, symbols)."""
        return self.states @ self.emission.probabilities  # type: ignore[attr-defined]

    def quantile(self, q: Any) -> Floats:
        """The smallest value whose probability of not being exceeded reaches q, column by column.

        (steps, D) for one q, and (len(q), steps, D) for several.
        """
        if np.ndim(q):
            return np.stack([self.quantile(level) for level in q])
        if not 0 < q < 1:
            raise ValueError(f"q is {q!r}; give a probability strictly between 0 and 1")
        columns = [self.emission.marginal(d) for d in range(self.emission.n_features)]
        return np.stack([self._bisect(column, q) for column in columns], axis=1)

    def _bisect(self, marginal: Any, q: float) -> Floats:
        """A mixture's quantile lies between the smallest and the largest of its components'."""
        discrete, bounds = hasattr(marginal, "pmf"), marginal.ppf(q)
        low = np.full(len(self.states), bounds.min() - discrete)
        high = np.full(len(self.states), bounds.max())
        for _ in range(128):
            middle = np.ceil((low + high) / 2) if discrete else (low + high) / 2
            if ((middle == low) | (middle == high)).all():
                break
            reached = (self.states * marginal.cdf(middle[:, None])).sum(axis=1) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high
