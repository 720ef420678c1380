"""Models with different numbers of lags, held to the same rows so that likelihoods compare.

A row has no density unless the rows that it lags are whole. So more lags explain fewer rows, at the
beginning of a sequence and after each gap, and would seem to fit better for that alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emlab.family.inputs import earlier_rows
from emlab.study.data import Dataset


@dataclass(frozen=True)
class FewerLags:
    """How a model falls short of the most lags in its scenario."""

    count: int = 0
    part_ends: tuple[int, ...] = ()  # Independent parts each lag their own columns.

    @classmethod
    def of(cls, count: int, options: Mapping[str, Any]) -> "FewerLags":
        """For a family with these options."""
        widths = [part["n_features"] for part in options.get("parts", ())] if count else []
        return cls(count, tuple(np.cumsum(widths[:-1], dtype=int).tolist()))

    def rows(self, data: Dataset) -> Dataset:
        """Sequences begin `count` rows later, and gaps last as many rows longer."""
        if not self.count:
            return data
        offsets = np.append(0, np.cumsum(data.lengths))
        steps = np.arange(len(data.x)) - np.repeat(offsets[:-1], data.lengths)
        if np.isnan(data.x).any():
            parts = np.hsplit(data.x.reshape(len(data.x), -1), list(self.part_ends))
            x = np.hstack([_with_longer_gaps(part, offsets, self.count) for part in parts])
            data = replace(data, x=x.reshape(data.x.shape))
        return data.take(steps >= self.count)


def _with_longer_gaps(x: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
    is_gap = np.isnan(x).any(axis=1, keepdims=True)
    follows_gap = (earlier_rows(is_gap, offsets, count) == 1).any(axis=1, keepdims=True)
    return np.where(follows_gap, np.nan, x)
