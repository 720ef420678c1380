"""`run_em`: EM from a start that the caller chooses."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from emlab.diagnostics.twins import twins, unparted
from emlab.driver.options import pose
from emlab.driver.problem import ModelProblem, Problem
from emlab.driver.run import MAX_ITER, TOL, Callback, Run, check_stopping
from emlab.fitting.fit import Fit
from emlab.models import Model

M = TypeVar("M")

_SADDLE_ROWS = 100_000  # Of data in chunks: those that show whether two states have parted.


def reporting(callback: Callback | None, progress: bool) -> AbstractContextManager[Callback | None]:
    """The callback for a fit, joined to a progress line if one is wanted."""
    if not progress:
        return nullcontext(callback)
    from emlab.driver.progress import show_progress

    return show_progress(then=callback)


def run_em(
    model: M,
    x: Any,
    lengths: Any = None,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    *,
    accelerate: bool = False,
    keep_models: bool = False,
    weights: Any = None,
    states: Any = None,
    frozen: Any = (),
    prior: Any = None,
    stationary: bool = False,
    callback: Callback | None = None,
    progress: bool = False,
) -> Fit[M]:
    """EM from `model`, until an update gains less than `tol` nats or `max_iter` have been made.

    `model` is an HMM, a Mixture, or any object with `e_step(x) -> (statistics, log_likelihood)`
    and `m_step(statistics) -> model`. With tol=None there are exactly `max_iter` updates.

    weights: one for each sequence, or for a mixture each row.
    states: one for each row, -1 or NaN where unknown.
    frozen: names of blocks or entries to leave as they are, such as "start" or "means[0,1]", or a
        dict of masks by block; "emission" stands for all of its blocks.
    prior: hyperparameters by block, or one pseudocount for every block of probabilities.
    stationary: tie the start vector to the transitions.
    callback: called with the update's number and its log-likelihood.
    progress: show a line on standard error that follows the fit.
    """
    check_stopping(max_iter, tol)
    problem: Problem
    start: Any = model
    if isinstance(model, Model):
        problem, start = pose(
            model, x, lengths, weights, states, frozen, prior, stationary, in_chunks=True
        )
    elif not (hasattr(model, "e_step") and hasattr(model, "m_step")):
        raise ValueError("model must be an HMM, a Mixture, or an object with e_step and m_step")
    else:
        refuse_options(lengths, weights, states, frozen, prior, stationary)
        problem = Problem(x)
    with reporting(callback, progress) as report:
        run = Run(problem, start, accelerate, keep_models, report)
        fit = Fit.of(run.advance(max_iter, tol, final=True), initial=start)
    if isinstance(problem, ModelProblem) and fit.n_iter:
        _warn_of_saddle(problem, start, fit.solution)
        warn_of_separation(fit, stacklevel=3)
    return fit


def warn_of_separation(fit: Fit[Any], stacklevel: int) -> None:
    """Say so if the data push some coefficients on without limit."""
    data = fit.problem.data
    has_coefficients = data.chunks is None and (data.inputs or data.encoded.inputs is not None)
    if has_coefficients and fit.converged and fit.separated:
        warnings.warn(fit.separation_note, RuntimeWarning, stacklevel=stacklevel)


def refuse_options(
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    frozen: Any = (),
    prior: Any = None,
    stationary: bool = False,
) -> None:
    """A user's own model gets its data whole, and nothing beside it."""
    given = any(option is not None for option in (lengths, weights, states, prior))
    if given or np.size(frozen) or stationary:
        raise ValueError(
            "lengths, weights, states, frozen, prior and stationary are for HMMs and mixtures; "
            "build them into your own e_step and m_step"
        )


def _warn_of_saddle(problem: ModelProblem, start: Model, end: Model) -> None:
    if problem.data.chunks is not None and twins(problem, start):
        first_rows = np.arange(min(len(problem.data), _SADDLE_ROWS))
        problem = ModelProblem(problem.data.take(first_rows), problem.context)
    if pair := unparted(problem, start, end):
        warnings.warn(
            f"states {pair[0]} and {pair[1]} started identical, which is a saddle point, and EM "
            "has not parted them; start them apart, or use fit_hmm or fit_mixture",
            RuntimeWarning,
            stacklevel=3,
        )
