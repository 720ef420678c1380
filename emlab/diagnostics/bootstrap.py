"""The parametric bootstrap: simulate the same design from the fitted model, and fit again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.data import Data
from emlab.data.scale import Scale
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.simulation import simulate
from emlab.diagnostics.uncertainty import UNFINISHED
from emlab.driver.problem import ModelProblem
from emlab.driver.run import MAX_ITER, Run
from emlab.models import Model, Prepared

_TOL = 1e-5  # Nats: well under a hundredth of a standard error.


def replicates(
    problem: ModelProblem, model: Model, fixed: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[Model, str]]:
    """`count` refits, each with what was amiss with it, if anything was."""
    # Known states, fixed entries and priors by state give the states their identity.
    # Unused symbols and a logit's reference do not, since they are alike for every state.
    chosen = fixed & ~Entries(model).unestimable(problem)
    anonymous = problem.data.states is None and not chosen.any() and not _by_state(problem)
    for _ in range(count):
        drawn, states = simulate(model, problem.data, rng)
        again = problem_like(problem, model, drawn)
        run = Run(again, model, accelerate=True)
        refit = run.advance(MAX_ITER, _TOL).point.model
        refit = matched(refit, again.data, states) if anonymous else refit
        emission = refit.emission.written_near(model.emission)
        yield refit.evolve(emission=emission), _trouble(run, again)


def _trouble(run: Run, problem: ModelProblem) -> str:
    if run.stop_reason != "converged":
        return UNFINISHED
    model = run.point.model
    if model.designs and Entries(model).separated(problem, run.point.statistics).any():
        return (
            "had separated coefficients, whose arbitrary sizes inflate their errors and may be the "
            "ends of their intervals"
        )
    return ""


def problem_like(problem: ModelProblem, model: Model, data: Data) -> ModelProblem:
    """The problem of fitting this kind of model to other data, under the same options."""
    prepared = model.prepare(data, keep=True)
    scale = Scale(prepared.counted().values)
    return ModelProblem(prepared, replace(problem.context, scale=scale))


def _by_state(problem: ModelProblem) -> bool:
    arrays = [
        array
        for prior in problem.context.prior.values()
        for array in (prior if isinstance(prior, tuple) else [prior])
    ]
    return any(np.ptp(array, axis=0).any() for array in arrays)


def matched(model: Model, data: Prepared, states: Ints) -> Model:
    """The model with its states renumbered so that its posterior agrees best with `states`."""
    from scipy.optimize import linear_sum_assignment  # It loads slowly, and few callers need it.

    gamma = data.data.with_leading(model.smooth(data), 0.0)
    agreement = [np.bincount(states, column, model.n_states) for column in gamma.T]
    return model.permute(linear_sum_assignment(np.transpose(agreement), maximize=True)[1])
