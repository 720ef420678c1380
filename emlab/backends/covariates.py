"""Turn a frame of covariates into what a backend gets."""

from typing import Any

import numpy as np

from emlab.backends.extensions import logits_of, reads_covariates, regressions_of
from emlab.backends.values import Covariates
from emlab.family.inputs import earlier_rows, modelled_rows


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
    lengths = np.diff(offsets)
    steps = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    # A sequence that is no longer than the lags keeps its last row, with no density.
    first = np.repeat(np.minimum(lags, lengths - 1), lengths)
    return {"start": steps == first, "transition": steps > first, "membership": steps >= first}[
        name
    ]
