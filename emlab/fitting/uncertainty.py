"""Tables of estimates with standard errors and intervals."""

from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from emlab.compute.arrays import Floats
from emlab.emissions.parameters import Kind
from emlab.fitting.bootstrap import replicates
from emlab.fitting.entries import Entries
from emlab.fitting.information import precision
from emlab.fitting.problem import ModelProblem, problem_of
from emlab.models import Model
from emlab.models.base import Seed, whole


def summary_table(
    problem: ModelProblem,
    model: Model,
    initial: Model | None,
    level: float = 0.95,
    method: str = "information",
    n_boot: int = 200,
    seed: Seed = 0,
) -> pd.DataFrame:
    """What `Fit.summary` returns. The zeros of `initial` are structural."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level is {level!r}; give a share between 0 and 1, such as 0.95")
    if method not in ("information", "bootstrap"):
        raise ValueError(f"method is {method!r}; choose 'information' or 'bootstrap'")
    whole("n_boot", n_boot, 2, 100_000)
    entries = Entries(model)
    fixed = entries.fixed(problem, initial)
    found = precision(problem, model, fixed)
    errors, notes = found.std_errors, found.notes
    if method == "information":
        bounds = _wald(entries, errors, NormalDist().inv_cdf(0.5 + level / 2))
    else:
        draws, unfinished = replicates(problem, model, fixed, n_boot, np.random.default_rng(seed))
        draws[:, found.flags != ""] = np.nan
        errors = draws.std(axis=0, ddof=1)
        bounds = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        if unfinished:
            notes.append(f"{unfinished} of {n_boot} bootstrap fits stopped before converging.")
    columns = {"estimate": entries.values, "std_error": errors, "lower": bounds[0]}
    table = pd.DataFrame(
        columns | {"upper": bounds[1], "flag": found.flags},
        pd.Index(entries.names(), name="parameter"),
    )
    table.attrs["notes"] = notes
    return table


def _wald(entries: Entries, errors: Floats, z: float) -> Floats:
    """(2, E): symmetric in the logit of a probability, and in the log of what is positive."""
    values, reach = entries.values, np.outer([-z, z], errors)
    shares = entries.of_kind(Kind.SIMPLEX, Kind.UNIT)
    matrices = (name for name, kind in entries.kinds.items() if kind is Kind.COVARIANCE)
    diagonals = {name: np.eye(entries.blocks[name].shape[-1], dtype=bool) for name in matrices}
    positive = entries.of_kind(Kind.NON_NEGATIVE, Kind.POSITIVE) | entries.join(diagonals)
    with np.errstate(all="ignore"):  # Each formula is kept only where it applies.
        on_logit = expit(logit(values) + reach / (values * (1 - values)))
        return np.select(
            [shares, positive], [on_logit, values * np.exp(reach / values)], values + reach
        )


def _problem(
    model: Model,
    x: Any,
    lengths: Any,
    weights: Any = None,
    states: Any = None,
    frozen: Any = (),
    prior: Any = None,
    stationary: bool = False,
) -> ModelProblem:
    if not isinstance(model, Model):
        raise ValueError("model must be an HMM or a Mixture; for a fit, call fit.summary()")
    data = model.observe(x, lengths, weights, states, keep=True)
    return problem_of(model, data, frozen, prior, stationary)


def summarize(
    model: Model,
    x: Any,
    lengths: Any = None,
    level: float = 0.95,
    method: str = "information",
    n_boot: int = 200,
    seed: Seed = 0,
    **options: Any,
) -> pd.DataFrame:
    """`Fit.summary` for a model that was fitted to `x` elsewhere, or by `fit_supervised`.

    `options` are those of the fit: weights, states, frozen, prior and stationary.
    """
    problem = _problem(model, x, lengths, **options)
    return summary_table(problem, problem.admit(model), None, level, method, n_boot, seed)


def standard_errors(model: Model, x: Any, lengths: Any = None, **options: Any) -> dict[str, Floats]:
    """By block, from the information at `model`, which need not be a maximum; NaN if there is none.

    At the true parameters and on a large sample they are the Cramér-Rao bound. `options` are as
    in `summarize`.
    """
    problem = _problem(model, x, lengths, **options)
    entries = Entries(problem.admit(model))
    found = precision(problem, entries.model, entries.fixed(problem, model), fitted=False)
    return entries.split(found.std_errors)
