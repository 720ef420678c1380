"""Families that are made of other families."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from emlab.referee.families.base import Family, log, proportions, read_family


@dataclass(frozen=True, eq=False)
class Mixture(Family):
    """State k emits from state k M + m of `components` with probability mixing[k, m]."""

    mixing: np.ndarray
    components: Family

    name = "mixture"

    @classmethod
    def read(cls, emission: Any) -> Self:
        return cls(emission.mixing, read_family(emission.components))

    def blocks(self) -> dict[str, np.ndarray]:
        inner = {f"components.{name}": block for name, block in self.components.blocks().items()}
        return {"mixing": self.mixing, **inner}

    @property
    def n_features(self) -> int:
        return self.components.n_features

    @property
    def has_unique_update(self) -> bool:
        return self.components.has_unique_update

    @property
    def is_discrete(self) -> bool:
        return self.components.is_discrete

    def _log_joint(self, x: np.ndarray) -> np.ndarray:
        """log P(o_t, component m | state k), (N, K, M)."""
        return self.components.log_density(x).reshape(len(x), *self.mixing.shape) + log(self.mixing)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._log_joint(x), axis=2)

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        """The textbook's update, which counts the component among the hidden variables."""
        joint = self._log_joint(x)
        joint[(joint == -np.inf).all(axis=2)] = 0.0  # The state has no weight at such a row.
        shares = gamma[:, :, None] * special.softmax(joint, axis=2)
        return replace(
            self,
            mixing=proportions(shares.sum(axis=0), self.mixing),
            components=self.components.maximize(x, shares.reshape(len(x), -1)),
        )


@dataclass(frozen=True, eq=False)
class Independent(Family):
    """Each of `parts` takes the next of the data's columns."""

    parts: tuple[Family, ...]

    name = "independent"

    @classmethod
    def read(cls, emission: Any) -> Self:
        return cls(tuple(read_family(part) for part in emission.parts))

    def blocks(self) -> dict[str, np.ndarray]:
        return {
            f"parts[{i}].{name}": block
            for i, part in enumerate(self.parts)
            for name, block in part.blocks().items()
        }

    @property
    def n_features(self) -> int:
        return sum(part.n_features for part in self.parts)

    @property
    def has_unique_update(self) -> bool:
        return all(part.has_unique_update for part in self.parts)

    def _with_columns(self, x: np.ndarray) -> Iterator[tuple[Family, np.ndarray]]:
        """Each part with its observations, and its inputs if x has them."""
        widths = [part.n_features for part in self.parts] + [part.n_inputs for part in self.parts]
        pieces = np.split(x, np.cumsum(widths)[:-1], axis=1)
        for i, part in enumerate(self.parts):
            yield part, np.hstack(pieces[i :: len(self.parts)])

    @property
    def lags(self) -> int:
        return max(part.lags for part in self.parts)

    @property
    def n_inputs(self) -> int:
        return sum(part.n_inputs for part in self.parts)

    def with_inputs(self, x: np.ndarray, bounds: np.ndarray, covariates: Any) -> np.ndarray:
        values, inputs = [], []
        for part, own in self._with_columns(x):
            both = part.with_inputs(own, bounds, covariates)
            values.append(both[:, : part.n_features])
            inputs.append(both[:, part.n_features :])
        return np.hstack(values + inputs)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.sum([part.log_density(own) for part, own in self._with_columns(x)], axis=0)

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        parts = tuple(part.maximize(own, gamma) for part, own in self._with_columns(x))
        return replace(self, parts=parts)


@dataclass(frozen=True, eq=False)
class Inflated(Family):
    """State k emits points[j] with probability shares[k, j], or else draws from `base`."""

    shares: np.ndarray
    base: Family
    points: tuple[float, ...]

    name = "inflated"

    @classmethod
    def read(cls, emission: Any) -> Self:
        return cls(emission.shares, read_family(emission.base), emission.points)

    def blocks(self) -> dict[str, np.ndarray]:
        inner = {f"base.{name}": block for name, block in self.base.blocks().items()}
        return {"shares": self.shares, **inner}

    @property
    def n_features(self) -> int:
        return 1

    @property
    def has_unique_update(self) -> bool:
        return self.base.has_unique_update

    @property
    def n_inputs(self) -> int:
        return self.base.n_inputs

    def with_inputs(self, x: np.ndarray, bounds: np.ndarray, covariates: Any) -> np.ndarray:
        return self.base.with_inputs(x, bounds, covariates)

    def _for_base(self, x: np.ndarray) -> np.ndarray:
        """x, with NaN for a value that the base cannot draw: a density never hits a given point."""
        if self.base.is_discrete:
            return x
        return np.hstack([np.where(np.isin(x[:, :1], self.points), np.nan, x[:, :1]), x[:, 1:]])

    def _log_joint(self, x: np.ndarray) -> np.ndarray:
        """log P(o_t, where it came from | state k), (N, K, P + 1); -inf in a gap."""
        own = self._for_base(x)
        joint = np.empty((len(x), *self.shares.shape))
        joint[:, :, :-1] = np.where(x[:, :1] == self.points, 0.0, -np.inf)[:, None]
        joint[:, :, -1] = np.where(np.isnan(own[:, :1]), -np.inf, self.base.log_density(own))
        return joint + log(self.shares)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x[:, :1]), 0.0, np.logaddexp.reduce(self._log_joint(x), axis=2))

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        """The textbook's update, which counts a zero's origin among the hidden variables."""
        joint = self._log_joint(x)
        possible = (joint > -np.inf).any(axis=2)
        joint[~possible] = 0.0
        origins = (gamma * possible)[:, :, None] * special.softmax(joint, axis=2)
        return replace(
            self,
            shares=proportions(origins.sum(axis=0), self.shares),
            base=self.base.maximize(self._for_base(x), origins[:, :, -1]),
        )
