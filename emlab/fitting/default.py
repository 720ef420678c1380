"""The default fit, which chooses its own starts."""

from dataclasses import replace
from typing import Any

import numpy as np

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Array
from emlab.data import Data
from emlab.driver.options import pose
from emlab.driver.problem import ModelProblem
from emlab.driver.run import MAX_ITER, TOL, Callback, check_stopping
from emlab.fitting.fit import Fit
from emlab.fitting.from_start import reporting, warn_of_separation
from emlab.fitting.ordering import by_ascending_mean
from emlab.models import HMM, Mixture, Model
from emlab.models.building import blank_model, data_for, with_formulas
from emlab.models.structure import with_structure
from emlab.search.best import best_run, is_short
from emlab.search.settings import Settings
from emlab.search.structured import never_returns


def fit_hmm(
    x: Any,
    n_states: int,
    emission: str = "gaussian",
    lengths: Any = None,
    seed: Seed = 0,
    *,
    transition: str | None = None,
    start: str | None = None,
    structure: Any = None,
    ends: Any = False,
    method: str = "em",
    n_starts: int | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    weights: Any = None,
    states: Any = None,
    prior: Any = None,
    stationary: bool = False,
    keep_models: bool = False,
    callback: Callback | None = None,
    progress: bool = False,
    **options: Any,
) -> Fit[HMM]:
    """The best HMM found by accelerated EM from varied starts. The same seed gives the same fit.

    Starts are added until they stop finding anything better, unless `n_starts` fixes their number.
    States are numbered by ascending mean, unless `states` or a prior for each one numbers them.
    The result's `model` has a start that suits new sequences; its `maximum` has the likeliest.
    `transition` and `start` are formulas, such as "~ depth", that make those depend on covariates.
    `structure` is "left_to_right", or a mask (K, K) of the moves that are allowed. With `ends`,
    True or a mask (K,), the model also says where sequences end.
    method="variational" gives a posterior over the parameters, by variational Bayes.
    `options` go to the family, such as covariance_type, or regression, lags and shared; the rest
    are as in `run_em`.
    """
    data = data_for("hmm", emission, x, lengths, weights, states, in_chunks=True)
    if data.store is not None:
        data = _in_memory_if_needed(data, emission, method, options, start, transition)
    blank = blank_model("hmm", emission, data, n_states, options)
    if stationary and isinstance(structure, str):
        raise ValueError("a left-to-right chain starts in its first state; leave stationary out")
    blank = with_structure(blank, structure, ends)
    if data.store is not None and never_returns(blank.relaxed()):
        data = data.in_memory("the search for a left-to-right chain (not run_em)")
    blank = with_formulas(blank, data, start=start, transition=transition)
    problem, blank = pose(blank, data, prior=prior, stationary=stationary, in_chunks=True)
    with reporting(callback, progress) as report:
        settings = Settings(n_starts, max_iter, tol, keep_models, report)
        return _fit(problem, blank, seed, settings, method, options)


def fit_mixture(
    x: Any,
    n_components: int,
    emission: str = "gaussian",
    seed: Seed = 0,
    *,
    membership: str | None = None,
    method: str = "em",
    n_starts: int | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    weights: Any = None,
    states: Any = None,
    prior: Any = None,
    keep_models: bool = False,
    callback: Callback | None = None,
    progress: bool = False,
    lengths: Any = None,
    **options: Any,
) -> Fit[Mixture]:
    """The best mixture found, in the same way as by `fit_hmm`. `weights` has one for each row.

    `membership` is a formula that makes the components' probabilities depend on covariates.
    """
    data = data_for("mixture", emission, x, lengths, weights, states, in_chunks=True)
    if data.store is not None:
        data = _in_memory_if_needed(data, emission, method, options, membership)
    blank = blank_model("mixture", emission, data, n_components, options)
    blank = with_formulas(blank, data, membership=membership)
    problem, blank = pose(blank, data, prior=prior, in_chunks=True)
    with reporting(callback, progress) as report:
        settings = Settings(n_starts, max_iter, tol, keep_models, report)
        return _fit(problem, blank, seed, settings, method, options)


def _in_memory_if_needed(
    data: Data, emission: str, method: str, options: dict[str, Any], *formulas: Any
) -> Data:
    """For data in chunks. A fit that cannot leave them there says so now, before any pass."""
    parts = [options, *(part for part in options.get("parts") or () if isinstance(part, dict))]
    regresses = any(part.get(name) for part in parts for name in ("regression", "lags", "exposure"))
    reasons = {
        "a model with covariates or lags": regresses or any(formulas),
        "a weight of zero": data.weights is not None and not data.weights.all(),
        "variational Bayes": method == "variational",
        "to choose the families of an independent emission (that is, without parts)": (
            "independent" in (emission, options.get("components")) and not options.get("parts")
        ),
    }
    return next((data.in_memory(what) for what, holds in reasons.items() if holds), data)


def _fit(
    problem: ModelProblem,
    blank: Model,
    seed: Seed,
    settings: Settings,
    method: str,
    options: dict[str, Any],
) -> Fit[Any]:
    check_stopping(settings.max_iter, settings.tol)
    if settings.n_starts is not None:
        whole("n_starts", settings.n_starts, 1, 100_000)
    if method == "variational":
        from emlab.fitting.variational import fit_variational  # It loads scipy.special.

        return fit_variational(problem, blank, generator(seed), settings, options)
    if method != "em":
        raise ValueError(f"method is {method!r}; choose 'em' or 'variational'")
    if problem.data.chunks is not None and is_short(problem.data, blank):
        problem = replace(problem, data=problem.data.take(np.arange(len(problem.data))))
    found = best_run(problem, blank, generator(seed), settings)
    fit = Fit.of(found.run, n_starts=found.n_starts, n_best=found.n_best, blank=blank)
    fit = replace(fit, n_e_steps=found.n_e_steps, initial=blank if _has_structure(blank) else None)
    fit = _numbered(replace(fit, model=problem.for_new_data(found.run.point, fit.initial)), problem)
    warn_of_separation(fit, stacklevel=4)
    return fit


def _has_structure(blank: Model) -> bool:
    return not all(mask.all() for mask in _allowed(blank))


def _allowed(blank: Model) -> list[Array]:
    """Masks of the starts, the moves and the ends that are not ruled out."""
    own = [getattr(blank.dynamics, name) > 0 for name in blank.dynamics.own_spaces()]
    return own + [logit.allowed for _, logit in blank.dynamics.factors()]


def _numbered(fit: Fit[Any], problem: ModelProblem) -> Fit[Any]:
    """The fit with its states in ascending order of their means, the first column deciding.

    Known states, a structure, or a prior that differs between states may have numbered them.
    """
    if problem.data.states is not None:
        return fit
    context = problem.context
    order = by_ascending_mean(fit.model, context.scale)
    masks = zip(_allowed(fit.blank), _allowed(fit.blank.permute(order)), strict=True)
    if not all(np.array_equal(*pair) for pair in masks):
        return fit
    solution = fit.solution.permute(order)
    if context.prior and not np.isclose(
        solution.log_prior(context), fit.solution.log_prior(context), 1e-12
    ):
        return fit
    models = tuple(model.permute(order) for model in fit.models)
    return replace(fit, model=fit.model.permute(order), solution=solution, models=models)
