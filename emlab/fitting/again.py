"""A fit made again on other data, as cross-validation and the bootstrap test need."""

from dataclasses import replace
from typing import Any

import numpy as np

from emlab.data import Data
from emlab.diagnostics.bootstrap import problem_like
from emlab.driver.problem import ModelProblem
from emlab.fitting.fit import Fit
from emlab.search.best import best_run
from emlab.search.settings import Settings


def fitted_again(
    fit: Fit[Any], data: Data, rng: np.random.Generator, settings: Settings
) -> Fit[Any]:
    """By a search of its own, or from the caller's start if `fit` had one.

    It takes the form of the model from `fit`, so it knows all the symbols, categories and knots,
    even those that `data` lack. It takes no estimate, which would leak the first data into it.
    """
    assert isinstance(fit.problem, ModelProblem)
    problem = problem_like(fit.problem, fit.solution, data)
    if fit.blank is None:
        return Fit.of(settings.finish(settings.begin(problem, fit.initial)), initial=fit.initial)
    run = best_run(problem, fit.blank, rng, settings).run
    again = Fit.of(run, initial=fit.initial, blank=fit.blank)
    return replace(again, model=problem.for_new_data(run.point, fit.initial))
