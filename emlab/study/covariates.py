"""The covariates that a scenario draws."""

import functools
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from emlab.study.seeds import stream
from emlab.study.table import ConfigTable, Name

MAX_COVARIATES = MAX_LEVELS = 100
REFERENCE_LENGTHS = np.full(100, 100)

_FURTHEST = 6.0  # Standard deviations; two draws in a thousand million go further.
_Size = Annotated[float, Field(ge=-(10**18), le=10**18)]  # A formula's products must not overflow.
_KEYS = {
    "normal": ("mean", "sd", "correlation", "per_sequence"),
    "uniform": ("low", "high", "per_sequence"),
    "categories": ("levels", "shares", "per_sequence"),
    "trend": ("low", "high"),
}


class Covariate(ConfigTable):
    """How one covariate is drawn. `_KEYS` lists the keys that each kind of draw takes."""

    draw: Literal["normal", "uniform", "categories", "trend"]
    mean: _Size = 0.0
    sd: Annotated[_Size, Field(gt=0)] = 1.0
    correlation: Annotated[float, Field(gt=-1, lt=1)] = 0.0  # with the row before
    low: _Size = -1.0
    high: _Size = 1.0
    levels: Annotated[tuple[Name, ...], Field(max_length=MAX_LEVELS)] = ("a", "b")
    shares: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    per_sequence: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys = _KEYS[self.draw]
        for key, field in type(self).model_fields.items():
            if key not in ("draw", *keys) and getattr(self, key) != field.default:
                raise ValueError(f'draw = "{self.draw}" takes {", ".join(keys)}. Remove {key}.')
        if self.low >= self.high:
            raise ValueError(f"low is {self.low:g} and high is {self.high:g}. Make low the lower.")
        if not len(self.levels) == len(set(self.levels)) > 1:
            raise ValueError("levels needs two labels or more, all different.")
        if self.shares is not None and len(self.shares) != len(self.levels):
            raise ValueError(f"shares needs a number for each of the {len(self.levels)} levels.")
        if self.per_sequence and self.correlation:
            raise ValueError("correlation is between a sequence's rows. Remove it or per_sequence.")
        return self

    def values(self, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One for each row of sequences with these lengths."""
        if self.per_sequence:
            return np.repeat(self._independent(len(lengths), rng), lengths)
        if self.draw == "trend":
            return np.concatenate([np.linspace(self.low, self.high, n) for n in lengths])
        if self.correlation:
            return self.mean + self.sd * _autoregressive(lengths, self.correlation, rng)
        return self._independent(int(lengths.sum()), rng)

    def _independent(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.draw == "normal":
            return rng.normal(self.mean, self.sd, count)
        if self.draw == "uniform":
            return rng.uniform(self.low, self.high, count)
        # Levels are dealt out in their shares, so that chance leaves none out of a small sample.
        bounds = np.cumsum(self.shares or np.ones(len(self.levels)))
        dealt = np.searchsorted(bounds / bounds[-1], (np.arange(count) + 0.5) / count)
        return np.array(self.levels, object)[rng.permutation(dealt)]


def _autoregressive(lengths: np.ndarray, correlation: float, rng: np.random.Generator) -> Any:
    """A standard normal AR(1) process, which starts afresh in each sequence."""
    from scipy.signal import lfilter

    sequences = np.split(rng.standard_normal(lengths.sum()), np.cumsum(lengths)[:-1])
    for shocks in sequences:
        shocks[1:] *= np.sqrt(1 - correlation**2)
    return np.concatenate([lfilter([1.0], [1.0, -correlation], shocks) for shocks in sequences])


def _as_table(given: Any) -> Any:
    return {"draw": given} if isinstance(given, str) else given


CovariateTables = Annotated[
    dict[Name, Annotated[Covariate, BeforeValidator(_as_table)]], Field(max_length=MAX_COVARIATES)
]
Drawn = tuple[tuple[str, Covariate], ...]  # the items of those tables, which can be hashed


def draw_covariates(drawn: Drawn, lengths: np.ndarray, *seed: Any) -> Any:
    """A DataFrame, or None for no covariates. Each has its own stream, so adding one moves none."""
    if not drawn:
        return None
    import pandas as pd

    return pd.DataFrame({name: how.values(lengths, stream(*seed, name)) for name, how in drawn})


@functools.lru_cache(maxsize=8)
def reference_covariates(drawn: Drawn) -> Any:
    """A large, fixed draw, from which formulas learn their categories, scales and knots.

    So a coefficient means the same in every replicate and at every size of data.
    """
    frame = draw_covariates(drawn, REFERENCE_LENGTHS, "reference")
    for name, how in drawn:
        # A spline reaches only as far as the values that it learned from.
        if how.draw == "normal":
            frame.loc[:1, name] = how.mean + how.sd * np.array([-_FURTHEST, _FURTHEST])
        elif how.draw == "uniform":
            frame.loc[:1, name] = [how.low, how.high]
    return frame
