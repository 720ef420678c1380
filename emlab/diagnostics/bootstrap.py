"""The parametric bootstrap: simulate the same design from the fitted model, and fit again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from emlab.compute.arrays import Array, Ints
from emlab.data import Data
from emlab.data.scale import Scale
from emlab.diagnostics.entries import Entries
from emlab.driver.problem import ModelProblem
from emlab.driver.run import MAX_ITER, Run
from emlab.models import Model, Prepared

MAX_ROWS = 10**8  # In one simulated data set, which weights can make far larger than the data.

_TOL = 1e-5  # Nats: well under a hundredth of a standard error.


def replicates(
    problem: ModelProblem, model: Model, fixed: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[Model, bool]]:
    """`count` refits, each with whether it converged."""
    # Known states, fixed entries and priors by state give the states their identity.
    # Unused symbols and a logit's reference do not, since they are alike for every state.
    chosen = fixed & ~Entries(model).unestimable(problem)
    anonymous = problem.data.states is None and not chosen.any() and not _by_state(problem)
    for _ in range(count):
        data, states = simulate(model, problem.data, rng)
        context = replace(problem.context, scale=Scale(data.values))
        run = Run(ModelProblem(data, context), model, accelerate=True)
        refit = run.advance(MAX_ITER, _TOL).point.model
        refit = matched(refit, data, states) if anonymous else refit
        emission = refit.emission.written_near(model.emission)
        yield refit.evolve(emission=emission), run.stop_reason == "converged"


def _by_state(problem: ModelProblem) -> bool:
    arrays = [
        array
        for prior in problem.context.prior.values()
        for array in (prior if isinstance(prior, tuple) else [prior])
    ]
    return any(np.ptp(array, axis=0).any() for array in arrays)


def simulate(model: Model, design: Prepared, rng: np.random.Generator) -> tuple[Prepared, Ints]:
    """Data and its states, with the lengths, gaps, totals and labelled rows of `design`.

    A weight is a number of independent copies; a fraction is rounded at random.
    """
    if design.weights is not None:
        sizes = np.diff(design.offsets)
        if design.weights @ sizes > MAX_ROWS:
            raise ValueError(
                f"weights stand for more than {MAX_ROWS:,} rows, too many to simulate; "
                "use method='information'"
            )
        copies = np.diff(np.floor(np.append(0, design.weights.cumsum()) + rng.random()))
        units = np.repeat(np.arange(len(sizes)), copies.astype(np.int64))
        if not (sizes := sizes[units]).any():
            raise ValueError("weights count copies, and add up to less than one; scale them up")
        shifts = np.repeat(design.offsets[units] - sizes.cumsum() + sizes, sizes)
        design = design.take(shifts + np.arange(sizes.sum())).without("weights")
    x, states = model.sample(design.data.lengths, rng)
    groups = model.emission.given(design.values)
    if len(groups) > 1 or groups[0][1] != model.emission:
        for rows, emission in groups:
            x[rows] = emission.sample(states[rows], rng)
    if design.encoded.missing:
        x = np.where(np.isnan(design.values), np.nan, x.reshape(len(design), -1))
    known = None if design.states is None else np.where(design.states[:, 0] < 0, -1, states)
    data = Data(x, design.data.lengths, covariates=design.data.covariates, states=known)
    return model.prepare(data, keep=True), states


def matched(model: Model, data: Prepared, states: Ints) -> Model:
    """The model with its states renumbered so that its posterior agrees best with `states`."""
    agreement = [np.bincount(states, column, model.n_states) for column in model.smooth(data).T]
    return model.permute(linear_sum_assignment(np.transpose(agreement), maximize=True)[1])
