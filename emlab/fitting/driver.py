"""The one EM driver, for HMMs, mixtures and models that users write."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import numpy as np

from emlab.fitting.acceleration import Accelerator
from emlab.fitting.fit import Fit, StopReason
from emlab.fitting.problem import Problem, UserProblem, problem_of
from emlab.models import Model
from emlab.models.base import whole

MAX_ITER = 1000
TOL = 1e-6
ROUNDING = 1e-9  # A fall of less than this share of the objective is not a fault.
EMPTY = 1e-3  # Expected observations below which a state is reported as empty.

Callback = Callable[[int, float], object]


class Climb:
    """EM from one start, which can be paused and taken further."""

    def __init__(
        self,
        problem: Problem,
        model: Any,
        accelerate: bool = False,
        keep_models: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self.problem, self.callback, self.origin = problem, callback, (model, accelerate)
        self.point = problem.e_step(model)
        self.statistics = self.point.statistics  # The latest there are.
        self.accelerator = Accelerator(problem, model) if accelerate else None
        self.history, self.objective = [self.point.log_likelihood], [self.point.objective]
        self.models = [model] if keep_models else None
        self.stop_reason: StopReason = "max_iter"

    def advance(self, updates: int, tol: float | None, final: bool = False) -> "Climb":
        """Make at most this many more updates. If `final`, there will be none after them."""
        if self.stop_reason in ("decreased", "not_finite"):
            return self
        problem, self.stop_reason = self.problem, "max_iter"
        for remaining in range(updates - 1, -1, -1):
            before = self.point
            if self.accelerator is None:
                point = problem.e_step(problem.m_step(before), final and not remaining)
                progress = point.objective - before.objective
            else:
                point, progress = self.accelerator.step(before)
            self.point = point
            self.statistics = before.statistics if point.statistics is None else point.statistics
            self.history.append(point.log_likelihood)
            self.objective.append(point.objective)
            if self.models is not None:
                self.models.append(point.model)
            if self.callback is not None:
                self.callback(len(self.history) - 1, point.log_likelihood)
            if not math.isfinite(point.objective):
                self.stop_reason = "not_finite"
                break
            fell = before.objective - point.objective > ROUNDING * (100 + abs(point.objective))
            if tol is not None and (fell or progress < tol):
                self.stop_reason = "decreased" if fell else "converged"
                break
        return self

    def fit(self, **more: Any) -> Fit:
        """The result so far, with any more fields given."""
        model = self.point.model
        if isinstance(model, Model):
            visits = self.statistics.visits.tolist()
            least = EMPTY * min(1.0, sum(visits))
            more["empty_states"] = tuple(k for k, count in enumerate(visits) if count < least)
            more["floored_states"] = model.emission.floored
        return Fit(
            model=model,
            history=np.array(self.history),
            objective=np.array(self.objective),
            stop_reason=self.stop_reason,
            n_e_steps=self.problem.n_e_steps,
            problem=self.problem,
            models=tuple(self.models or ()),
            origin=self.origin,
            **more,
        )


def check_stopping(max_iter: int, tol: float | None) -> None:
    """Refuse a stopping rule that makes no sense."""
    whole("max_iter", max_iter, 0, 10**12)
    if tol is not None and not (isinstance(tol, Real) and tol >= 0):
        raise ValueError(f"tol is {tol!r}; give zero or more, or None for exactly max_iter updates")


def reporting(callback: Callback | None, progress: bool) -> AbstractContextManager[Callback | None]:
    """The callback for a fit, joined to a progress line if one is wanted."""
    if not progress:
        return nullcontext(callback)
    from emlab.fitting.progress import show_progress

    return show_progress(then=callback)


def run_em(
    model: Any,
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
) -> Fit:
    """EM from `model`, until an update gains less than `tol` nats or `max_iter` have been made.

    `model` is an HMM, a Mixture, or any object with `e_step(x) -> (statistics, log_likelihood)`
    and `m_step(statistics) -> model`. With tol=None there are exactly `max_iter` updates.

    weights: one for each sequence, or for a mixture each row.
    states: one for each row, -1 or NaN where unknown.
    frozen: names of blocks to leave as they are; "emission" stands for all of its blocks.
    prior: hyperparameters by block, or one pseudocount for every block of probabilities.
    stationary: tie the start vector to the transitions.
    callback: called with the update's number and its log-likelihood.
    progress: show a line on standard error that follows the fit.
    """
    check_stopping(max_iter, tol)
    problem: Problem
    if isinstance(model, Model):
        data = model.observe(x, lengths, weights, states, keep=True)
        problem = problem_of(model, data, frozen, prior, stationary)
        model = problem.admit(model)
        if model.columns is None and data.table.columns is not None:
            model = model.evolve(columns=data.table.columns)
    elif not (hasattr(model, "e_step") and hasattr(model, "m_step")):
        raise ValueError("model must be an HMM, a Mixture, or an object with e_step and m_step")
    elif (
        np.size(frozen)
        or stationary
        or any(v is not None for v in (lengths, weights, states, prior))
    ):
        raise ValueError(
            "lengths, weights, states, frozen, prior and stationary are for HMMs and mixtures; "
            "build them into your own e_step and m_step"
        )
    else:
        problem = UserProblem(x)
    with reporting(callback, progress) as report:
        climb = Climb(problem, model, accelerate, keep_models, report)
        return climb.advance(max_iter, tol, final=True).fit(initial=model)
