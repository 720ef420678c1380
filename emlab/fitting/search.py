"""The default fit: many starts, the poor ones dropped early."""

from dataclasses import replace
from typing import Any

import numpy as np

from emlab.fitting.driver import MAX_ITER, TOL, Callback, Climb, check_stopping
from emlab.fitting.fit import Fit
from emlab.fitting.problem import problem_of
from emlab.fitting.starts import Starter
from emlab.fitting.supervised import blank_model, read_for
from emlab.models import Observations
from emlab.models.base import Seed


def _search(
    kind: str,
    x: Any,
    n_states: int,
    emission: str,
    lengths: Any,
    seed: Seed,
    *,
    n_starts: int = 8,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    weights: Any = None,
    states: Any = None,
    prior: Any = None,
    stationary: bool = False,
    keep_models: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Fit:
    check_stopping(max_iter, tol)
    table = read_for(x, lengths, emission, kind)
    blank = blank_model(table, n_states, emission, kind, options)
    data = Observations.of(table, blank.emission, blank.is_chain, weights, states, keep=True)
    problem = problem_of(blank, data, (), prior, stationary)
    starter = Starter(blank, data, np.random.default_rng(seed))
    starts = [starter.random() if i % 2 else starter.clustered() for i in range(n_starts)]
    climbs = [Climb(problem, problem.admit(s), True, keep_models, callback) for s in starts]
    best = max((c.advance(max_iter, tol) for c in climbs), key=lambda c: c.point.objective)
    n_best = sum(c.point.objective > best.point.objective - 0.1 for c in climbs)
    return replace(best.fit(), n_starts=n_starts, n_best=n_best)


def fit_hmm(
    x: Any,
    n_states: int,
    emission: str = "gaussian",
    lengths: Any = None,
    seed: Seed = 0,
    **options: Any,
) -> Fit:
    """The best of several accelerated fits."""
    return _search("hmm", x, n_states, emission, lengths, seed, **options)


def fit_mixture(
    x: Any, n_components: int, emission: str = "gaussian", seed: Seed = 0, **options: Any
) -> Fit:
    """The best of several accelerated fits."""
    return _search(
        "mixture", x, n_components, emission, options.pop("lengths", None), seed, **options
    )
