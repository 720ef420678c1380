"""A user's own measures of a fit: the config's metrics, and a backend's extra values."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.data import Data
from emlab.study.data import Dataset
from emlab.study.errors import UserCodeError
from emlab.study.own.functions import Function
from emlab.study.record import BLOCK_PREFIXES, check_column_names
from emlab.study.trial import Trial


@dataclass(frozen=True)
class FinishedTrial:
    """What a metric is given. Whatever the data's source does not know is None."""

    model: Any  # the estimate; its states are in the truth's order if it has the truth's shape
    truth: Any
    x: Any
    lengths: np.ndarray
    states: Any  # the true ones
    axes: dict[str, Any]  # the trial's further axes, such as the generator's options
    covariates: Any = None  # a DataFrame

    @property
    def data(self) -> Data:
        """`x`, `lengths` and `covariates` together, as every method of a model takes them."""
        return Data(self.x, self.lengths, covariates=self.covariates)


def metrics_of(given: Iterable[Any], taken: Iterable[str]) -> tuple[Function, ...]:
    """The config's metrics, checked. `taken` are the names of the study's further axes."""
    metrics = tuple(Function.of(metric, "metric") for metric in given)
    for metric in metrics:
        metric.check_call(("trial",), {})
        if metric.name == "<lambda>":
            raise metric.mistake("has no name for its column. Define it with def")
    check_column_names([metric.name for metric in metrics], "The metric", taken)
    return metrics


def own_measures(
    trial: Trial, model: Any, data: Dataset, extras: Mapping[str, Any], blocks: Iterable[str]
) -> dict[str, float]:
    """The metrics of a finished fit, and its backend's `extras`. `blocks` have columns too."""
    backend = trial.labels.backend
    errors = {prefix + block for block in blocks for prefix in BLOCK_PREFIXES.values()}
    try:
        check_column_names([metric.name for metric in trial.metrics], "The metric", errors)
        check_column_names(map(str, extras), f"{backend}'s extra value", errors | trial.columns)
    except ValueError as error:
        raise UserCodeError(str(error)) from None

    values = {}
    for metric in trial.metrics:
        # The data is the next backend's too, so a metric that changes it must change a copy.
        shared = copy.deepcopy(
            (data.x, data.lengths, data.states, trial.labels.axes, data.covariates)
        )
        value = metric(FinishedTrial(model, data.given_truth, *shared))
        if (number := _as_number(value)) is None:
            raise metric.mistake(f"returned {_described(value)}. Return one number, or None")
        values[metric.name] = number
    for name, value in extras.items():
        if (number := _as_number(value)) is None:
            raise UserCodeError(
                f"{backend}'s extra value {name!r} is {_described(value)}. Give one number."
            )
        values[str(name)] = number
    return values


def _as_number(value: Any) -> float | None:
    """None if it is no number. A value of None was not measured, and so is NaN."""
    if value is None:
        return math.nan
    if isinstance(value, list | tuple):
        return None
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "fiub" else None


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"a {type(value).__name__}"
