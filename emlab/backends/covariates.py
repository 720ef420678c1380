"""Turn a frame of covariates into what a backend gets."""

from typing import Any

import numpy as np

from emlab.backends.extensions import logits_of, reads_covariates, regressions_of
from emlab.backends.values import Covariates
from emlab.dynamics.driven import governed_rows
from emlab.family.inputs import earlier_rows, modelled_rows
from emlab.models.covariates import rows_to_come


def covariates_for(model: Any, x: np.ndarray, lengths: np.ndarray, frame: Any) -> dict[str, Any]:
    """The keywords for a backend's `prepare`, `steps` and `trace`: `covariates`, or none.

    `frame` is a DataFrame with a row for each of x. A model that reads none gets no keyword, so a
    backend that knows nothing of covariates never meets one.
    """
    if not reads_covariates(model):
        return {}
    offsets = np.append(0, np.cumsum(lengths))
    matrices, terms = {}, {}
    for name, logit in logits_of(model).items():
        block = "weights.coefficients" if name == "membership" else f"{name}.coefficients"
        matrices[block] = logit.design.matrix(frame, _governed(name, offsets, model.emission.lags))
        terms[block] = logit.design.terms
    for block, regression, columns in regressions_of(model.emission):
        values = x.reshape(len(x), -1)[:, columns].astype(np.float64)
        needed = modelled_rows(np.isnan(values), offsets, regression.lags)
        earlier = earlier_rows(values, offsets, regression.lags)
        matrices[block] = np.hstack([regression.design.matrix(frame, needed), earlier])
        terms[block] = regression.terms
    read = dict.fromkeys(name for design in model.designs for name in design.variables)
    return {"covariates": Covariates({n: np.array(frame[n]) for n in read}, matrices, terms)}


def _governed(name: str, offsets: np.ndarray, lags: int) -> np.ndarray:
    """A mask of the rows whose covariates a logit reads."""
    steps = rows_to_come(offsets, None).without_leading(lags)
    governed = np.ones(len(steps), bool) if name == "membership" else governed_rows(name, steps)
    return steps.with_leading(governed, fill=False)
