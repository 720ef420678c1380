"""The default fit, which chooses its own starts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.fitting.driver import MAX_ITER, TOL, Callback, Climb, check_stopping, reporting
from emlab.fitting.excerpt import excerpt
from emlab.fitting.fit import Fit
from emlab.fitting.merit import merit
from emlab.fitting.problem import ModelProblem, problem_of
from emlab.fitting.race import SAME, Race
from emlab.fitting.starts import Starter, widened
from emlab.fitting.supervised import blank_model, read_for
from emlab.models import Model, Observations
from emlab.models.base import Seed, generator, whole

_SEARCH_ROWS = 10_000  # And a thousand for each state. Beyond twice that, an excerpt is searched.
_FINALISTS = 3
_CLOSE = 5.0  # Nats by which a finalist may trail on the excerpt, or without stationarity.


def fit_hmm(
    x: Any,
    n_states: int,
    emission: str = "gaussian",
    lengths: Any = None,
    seed: Seed = 0,
    *,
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
) -> Fit:
    """The best HMM found by accelerated EM from varied starts. The same seed gives the same fit.

    Starts are added until they stop finding anything better, unless `n_starts` fixes their number.
    States are numbered by ascending mean, unless `states` or a prior for each one numbers them.
    `options` go to the family, such as covariance_type; the rest are as in `run_em`.
    """
    limits = (n_starts, max_iter, tol, keep_models, callback, progress)
    problem, blank = _pose(
        "hmm", x, lengths, n_states, emission, weights, states, prior, stationary, options
    )
    return _fit(problem, blank, seed, *limits)


def fit_mixture(
    x: Any,
    n_components: int,
    emission: str = "gaussian",
    seed: Seed = 0,
    *,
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
) -> Fit:
    """The best mixture found, in the same way as by `fit_hmm`. `weights` has one for each row."""
    limits = (n_starts, max_iter, tol, keep_models, callback, progress)
    problem, blank = _pose(
        "mixture", x, lengths, n_components, emission, weights, states, prior, False, options
    )
    return _fit(problem, blank, seed, *limits)


def _pose(
    kind: str,
    x: Any,
    lengths: Any,
    n_states: int,
    emission: str,
    weights: Any,
    states: Any,
    prior: Any,
    stationary: bool,
    options: dict[str, Any],
) -> tuple[ModelProblem, Model]:
    table = read_for(x, lengths, emission, kind)
    blank = blank_model(table, n_states, emission, kind, options)
    data = Observations.of(table, blank.emission, blank.is_chain, weights, states, keep=True)
    return problem_of(blank, data, (), prior, stationary), blank


def _fit(
    problem: ModelProblem,
    blank: Model,
    seed: Seed,
    n_starts: int | None,
    max_iter: int,
    tol: float | None,
    keep_models: bool,
    callback: Callback | None,
    progress: bool,
) -> Fit:
    check_stopping(max_iter, tol)
    if n_starts is not None:
        whole("n_starts", n_starts, 1, 100_000)
    with reporting(callback, progress) as report:
        begin = partial(Climb, accelerate=True, keep_models=keep_models, callback=report)
        return _numbered(
            _search(problem, blank, generator(seed), begin, n_starts, max_iter, tol), problem
        )


def _search(
    problem: ModelProblem,
    blank: Model,
    rng: np.random.Generator,
    begin: Callable[[ModelProblem, Model], Climb],
    n_starts: int | None,
    max_iter: int,
    tol: float | None,
) -> Fit:
    data, enough = problem.data, _SEARCH_ROWS + 1000 * blank.n_states
    if data.weights is not None and not data.weights.all():
        data = data.select(data.weights > 0)
    if len(data) > 2 * enough:
        data = excerpt(data, enough)
    simpler = data is not problem.data or problem.stationary
    searched = ModelProblem(data, problem.setting) if simpler else problem
    unlabelled = data if data.known is None else replace(data, known=None)
    race = Race(searched, Starter(blank, unlabelled, rng), begin, max_iter)
    results = race.run(n_starts)
    lead, winner = results[0]
    if simpler:
        finalists: dict[float, Climb] = {}
        for value, climb in results:
            fresh = all(abs(value - other) > SAME for other in finalists)
            if fresh and value > lead - _CLOSE and len(finalists) < _FINALISTS:
                start = problem.admit(widened(climb.point.model))
                finalists[value] = begin(problem, start).advance(min(max_iter, 12), 1e-2)
        lead = max(finalists, key=lambda value: merit(problem, finalists[value].point))
        winner = finalists[lead]
    fit = winner.advance(max_iter - len(winner.history) + 1, tol).fit()
    spent = problem.n_e_steps + race.plain.n_e_steps + simpler * searched.n_e_steps
    n_best = sum(abs(value - lead) <= SAME for value, _ in results)
    return replace(fit, n_e_steps=spent, n_starts=len(results), n_best=n_best)


def _numbered(fit: Fit, problem: ModelProblem) -> Fit:
    """The fit with its states in ascending order of their means, the first column deciding."""
    setting = problem.setting
    means = np.round((fit.model.emission.mean() - setting.centre) / setting.spread, 6)
    order = np.lexsort(means.T[::-1])
    if problem.data.known is not None:
        return fit
    model = fit.model.permute(order)
    if setting.prior and not np.isclose(
        model.log_prior(setting), fit.model.log_prior(setting), 1e-12
    ):
        return fit
    return replace(
        fit,
        model=model,
        models=tuple(each.permute(order) for each in fit.models),
        empty_states=tuple(new for new, old in enumerate(order) if old in fit.empty_states),
        floored_states=model.emission.floored,
    )
