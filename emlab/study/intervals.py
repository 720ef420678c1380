"""Whether 95% intervals hold the truth, and the least error that an unbiased estimate can have."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.diagnostics.entries import Entries
from emlab.fitting.uncertainty import standard_errors, summarize
from emlab.models import Model
from emlab.study import recovery
from emlab.study.data import Dataset, Simulation
from emlab.study.lags import FewerLags

BOUND_OBSERVATIONS = 200_000  # the information is averaged over at least this many


def judge_intervals(
    model: Model, data: Dataset, source: Simulation, stationary: bool, fewer: FewerLags
) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """Fields of `Measures` and columns of the estimates, for a model matched to the truth."""
    counted = recovery.Counted(data.truth)
    table = summarize(model, *data.arguments, stationary=stationary)
    measures, columns = coverage_of(table[counted.mask], counted.values(data.truth))
    # With outliers or a generator the data need not follow the model, and no bound holds.
    if not (source.outliers or source.generator):
        bound = cramer_rao(replace(source, truth=data.truth, redraw=None), stationary, fewer)
        measures["cramer_rao"] = recovery.overall(
            {name: sd**2 for name, sd in counted.blocks(bound).items()}
        )
        columns["cramer_rao"] = Entries(model).join(bound)[counted.mask].tolist()
    return measures, columns


def coverage_of(table: Any, truth: np.ndarray) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """The same from a summary. A parameter that has no interval is left out of the count."""
    given = table["lower"].notna() & table["upper"].notna()
    holds = (table["lower"] <= truth) & (truth <= table["upper"])
    measures = {"n_intervals": int(given.sum()), "coverage": float(holds[given].mean())}
    return measures, {name: table[name].tolist() for name in ("std_error", "lower", "upper")}


@functools.lru_cache(maxsize=4)
def cramer_rao(
    source: Simulation, stationary: bool = False, fewer: FewerLags | None = None
) -> dict[str, np.ndarray]:
    """Each parameter's standard deviation at the bound, for one dataset of this design.

    The expected information is the observed one at the truth, averaged over many such datasets.
    """
    copies = math.ceil(BOUND_OBSERVATIONS / (source.sequences * source.length))
    pooled = replace(source, sequences=source.sequences * copies).training(replicate=-1)
    pooled = fewer.rows(pooled) if fewer else pooled
    errors = standard_errors(pooled.truth, *pooled.arguments, stationary=stationary)
    # A probability of exactly 0 or 1 is structural: it is not estimated, so it has no error.
    return {
        name: np.where(np.isnan(errors[name]) & np.isin(block, (0, 1)), 0, errors[name])
        * math.sqrt(copies)
        for name, block in pooled.truth.parameters().items()
    }
