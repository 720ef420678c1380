"""The referee's own copy of the data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from emlab.referee.model import Model


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequence s is rows bounds[s] to bounds[s + 1], and counts weights[s] times.

    With p lags, the first p rows of a sequence are no rows here: the chain starts after them.
    """

    x: np.ndarray  # (N, D), followed by any inputs of the emission
    bounds: np.ndarray
    weights: np.ndarray
    states: np.ndarray | None  # (N,): the state where it is known, and -1 elsewhere
    is_kept: np.ndarray  # For each row that was given, whether it is one here.
    # For a "start" or a "transition" with a formula, its columns (N, P).
    z: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: Model, x: Any, lengths: Any, weights: Any, states: Any, covariates: Any = None
    ) -> Self:
        rows = np.asarray(x, dtype=np.float64)
        if rows.ndim == 1:
            rows = rows[:, None]
        if rows.ndim != 2 or rows.shape[1] != model.emission.n_features:
            raise ValueError(f"x has shape {rows.shape}, which is not the model's (N, D)")
        bounds = np.cumsum(np.append(0, [len(rows)] if lengths is None else lengths)).astype(int)
        if bounds[-1] != len(rows) or (np.diff(bounds) < 0).any():
            raise ValueError(f"lengths do not divide the {len(rows)} rows of x")
        if covariates is None and model.emission.lags:  # Lags alone read no column.
            covariates = pd.DataFrame(index=range(len(rows)))
        rows = model.emission.with_inputs(rows, bounds, covariates)
        is_kept = _after_lags(bounds, model.emission.lags)
        if model.transition is None:
            bounds = np.arange(len(rows) + 1)
        weights = np.ones(len(bounds) - 1) if weights is None else np.array(weights, np.float64)
        if weights.shape != (len(bounds) - 1,):
            raise ValueError("weights must have one entry for each sequence")
        kept = slice(None) if is_kept.all() else is_kept
        states = None if states is None else np.ravel(states)[kept]
        data = cls(rows[kept], np.append(0, is_kept.cumsum())[bounds], weights, states, is_kept)
        for name, logit in model.logits.items():
            needed = np.zeros(len(rows), bool)
            needed[np.flatnonzero(is_kept)[data.firsts if name == "start" else data.laters]] = True
            data.z[name] = logit.design.matrix(covariates, needed)[kept]
        return data

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The weight of each row's sequence, (N,)."""
        return np.repeat(self.weights, np.diff(self.bounds))

    @cached_property
    def firsts(self) -> np.ndarray:
        """The rows that begin a sequence."""
        return self.bounds[:-1][np.diff(self.bounds) > 0]

    @cached_property
    def lasts(self) -> np.ndarray:
        """The rows that end a sequence."""
        return self.bounds[1:][np.diff(self.bounds) > 0] - 1

    @cached_property
    def laters(self) -> np.ndarray:
        """The rows that a move leads into."""
        return np.delete(np.arange(len(self.x)), self.firsts)

    def for_rows_given(self, result: np.ndarray) -> np.ndarray:
        """A result in which each row that only supplies lags repeats the next one that is kept."""
        return result if self.is_kept.all() else result[self.is_kept.cumsum() - self.is_kept]


def _after_lags(bounds: np.ndarray, lags: int) -> np.ndarray:
    """A mask of each sequence's rows after the first `lags`. A shorter one keeps its last row."""
    is_kept = np.ones(bounds[-1], bool)
    for lag in range(lags):
        rows = bounds[:-1] + lag
        is_kept[rows[rows < bounds[1:] - 1]] = False
    return is_kept
