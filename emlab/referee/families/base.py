"""What a textbook form provides, and how the referee finds the one for an emission."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from emlab.referee.families.marginals import Marginals

NO_WEIGHT = 1e-100  # A state with less has seen no data, and keeps its parameters.

FORMS: dict[str, type["Family"]] = {}


class NoMaximum(ValueError):
    """Q is unbounded, because a state has collapsed onto a point or a plane."""


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A frozen dataclass with the `name` and the fields of the emission that it judges.

    Defining one registers it. `x` is always (N, D) floats, with NaN for a missing value.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FORMS[cls.name] = cls

    @classmethod
    def read(cls, emission: Any) -> Self:
        """The form with this emission's parameters."""
        return cls(**{field.name: getattr(emission, field.name) for field in fields(cls)})

    def blocks(self) -> dict[str, np.ndarray]:
        """The arrays of parameters, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def n_features(self) -> int:
        """D, by default the second axis of the first block."""
        return int(next(iter(self.blocks().values())).shape[1])

    @property
    def has_unique_update(self) -> bool:
        """False if correct implementations may climb Q by different steps."""
        return True

    @property
    def is_discrete(self) -> bool:
        """Whether it emits counts, so that it can draw a zero that also has a point mass."""
        return False

    @property
    def lags(self) -> int:
        """How many of each sequence's first rows serve only as inputs."""
        return 0

    @property
    def n_inputs(self) -> int:
        """How many columns `with_inputs` adds."""
        return 0

    def with_inputs(self, x: np.ndarray, bounds: np.ndarray, covariates: Any) -> np.ndarray:
        """All rows, with any inputs after the observations, as the methods below take them."""
        return x

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """log b_k(o_t), (N, K), of what was observed."""

    @abstractmethod
    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        """The form that maximises Σ_t γ_t(k) log b_k(o_t), for gamma (N, K); or NoMaximum."""


class Columnwise(Family):
    """A family whose columns are independent given the state, and whose blocks are all (K, D).

    It need only describe one state and one column. Parameters come in the order of the fields.
    """

    @abstractmethod
    def log_b(self, values: np.ndarray, *parameters: Any) -> np.ndarray:
        """The log-density of each of the values (n,)."""

    @abstractmethod
    def estimate(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
        """The maximum-likelihood parameters, for weights (n,) that sum to 1."""

    def log_density(self, x: np.ndarray) -> np.ndarray:
        table = np.stack(list(self.blocks().values()), axis=2)
        out = np.zeros((len(table), len(x)))
        for d, column in enumerate(x.T):
            seen = observed(column)
            for k in range(len(table)):
                out[k][seen] += self.log_b(column[seen], *table[k, d])
        return out.T

    def maximize(self, x: np.ndarray, gamma: np.ndarray) -> Self:
        table = np.stack(list(self.blocks().values()), axis=2)
        for d, column in enumerate(x.T):
            seen = observed(column)
            for k, weights in enumerate(gamma[seen].T):
                if (total := weights.sum()) > NO_WEIGHT:
                    table[k, d] = self.estimate(column[seen], weights / total)
        return replace(self, **{name: table[:, :, i] for i, name in enumerate(self.blocks())})


def read_family(emission: Any) -> Any:
    """The textbook form of an emission. One that has none is judged by its marginals."""
    if emission.name in FORMS:
        return FORMS[emission.name].read(emission)
    return Marginals(emission)


def observed(column: np.ndarray) -> Any:
    """An index of the values that are not missing. If that is all of them, it makes no copy."""
    gaps = np.isnan(column)
    return ~gaps if gaps.any() else slice(None)


def log(probabilities: np.ndarray) -> np.ndarray:
    """The logarithm, which is -inf at zero."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def proportions(counts: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each row of counts over its sum. A row with no counts keeps its previous value."""
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > NO_WEIGHT, counts / np.maximum(totals, NO_WEIGHT), previous)


def rests_on_one_value(values: np.ndarray, weights: np.ndarray) -> bool:
    """Whether all but a millionth of the weight lies on a single value, perhaps repeated."""
    elsewhere = values != values[weights.argmax()]
    return bool(weights @ elsewhere <= 1e-6 * weights.sum())
