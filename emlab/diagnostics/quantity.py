"""A user's function of the model, whose result is taken as one flat vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emlab.arguments import as_numbers
from emlab.compute.arrays import Floats


class Quantity:
    """`values` (Q,) are the function's at the fitted model, and `index` names them."""

    def __init__(self, function: Callable[[Any], Any], model: Any) -> None:
        if not callable(function):
            raise ValueError(
                "function must take a model and return numbers, "
                "such as lambda model: model.mean_dwell_times"
            )
        self.function = function
        result = self._result(model)
        numbers = as_numbers("what function returns", result)
        self.shape, self.values = numbers.shape, numbers.ravel()
        self.index = _index(result, self.shape)

    def _result(self, model: Any) -> Any:
        result = self.function(model)
        if result is None:
            raise ValueError("function returned None; it must return a number or an array")
        return pd.Series(result) if isinstance(result, Mapping) else result

    def __call__(self, model: Any) -> Floats:
        numbers = as_numbers("what function returns", self._result(model))
        if numbers.shape != self.shape:
            raise ValueError(
                f"function returned shape {self.shape} for the fit and {numbers.shape} for a model "
                "near it; it must always return the same shape"
            )
        return numbers.ravel()


def _index(result: Any, shape: tuple[int, ...]) -> pd.Index:
    """pandas keeps its labels, and an array has a level for each axis."""
    if isinstance(result, pd.Series):
        return result.index
    if isinstance(result, pd.DataFrame):
        axes = result.index, result.columns
        return pd.MultiIndex.from_product([axis.to_flat_index() for axis in axes])
    if len(shape) < 2:
        return pd.RangeIndex(math.prod(shape))
    return pd.MultiIndex.from_product([range(size) for size in shape])


def checked_limits(limits: Any, values: Floats) -> tuple[float, float]:
    """The least and the most that a function can be, either of which may be infinite."""
    ends = as_numbers("limits", limits)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"limits is {limits!r}; give (least, most), such as (0, 1) or (1, np.inf)")
    slack = 1e-9 * abs(values)
    if (outside := (values < ends[0] - slack) | (values > ends[1] + slack)).any():
        raise ValueError(f"function returns {values[outside][0]:g}, outside the limits {limits!r}")
    return ends[0], ends[1]


def within_limits(values: Floats, reach: Floats, low: float, high: float) -> Floats:
    """The end of a Wald interval on the scale that opens up the limits: a logit or a logarithm."""
    from scipy.special import expit, logit  # It loads slowly, and few callers need it.

    values = values.clip(low, high)
    if math.isfinite(low) and math.isfinite(high):
        share = ((values - low) / (high - low)).clip(1e-300, 1 - 1e-16)
        moved = logit(share) + reach / (high - low) / (share * (1 - share))
        return low + (high - low) * expit(moved)
    for limit in low, high:
        if math.isfinite(limit):
            return limit + (values - limit) * np.exp(reach / (values - limit))
    return values + reach
