"""What `fit` adds to the engine's: hmmlearn's loop, its priors, and its order of sequences."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.data.arrays import offsets_of
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.parameters.priors import hyperparameter


def plain_em(problem: ModelProblem, start: Model, n_iter: int, monitor: Any) -> Model:
    """The model that plain EM ends with."""
    point = last_e_step(problem, start, n_iter, monitor)
    return start if point is None else problem.m_step(point)


def last_e_step(problem: ModelProblem, start: Model, n_iter: int, monitor: Any) -> Point | None:
    """Plain EM but for its last M-step. As in hmmlearn, the monitor sees each E-step's score."""
    run = Run(problem, start)
    for remaining in range(n_iter - 1, -1, -1):
        monitor.report(run.point.log_likelihood)
        if monitor.converged or not remaining:
            return run.point
        run.advance(1, None)
    return None


def opened(model: Model, blocks: Iterable[str]) -> Model:
    """With no zeros in these blocks, where they only say what the data so far did not show."""
    spaces, given = model.spaces(), model.parameters()
    return model.with_parameters({name: spaces[name].widened(given[name]) for name in blocks})


def pseudocounts(
    concentrations: dict[str, tuple[str, Any]], shape: Model, least: float
) -> dict[str, np.ndarray]:
    """The engine's form of the Dirichlet priors that are not flat, with none below `least`.

    `concentrations` has, for each block, the argument's name and its value.
    """
    blocks, priors = shape.parameters(), {}
    for block, (argument, value) in concentrations.items():
        if type(value) is float and value == 1.0:  # The default, which is flat.
            continue
        counts = np.maximum(hyperparameter(argument, value, blocks[block].shape) - 1, least)
        if counts.any():
            priors[block] = counts
    return priors


def with_priors(problem: ModelProblem, priors: dict[str, np.ndarray]) -> ModelProblem:
    """The problem with these pseudocounts, which unlike a user's may be negative."""
    return replace(problem, context=replace(problem.context, prior=problem.context.prior | priors))


def sorted_sequences(x: np.ndarray, lengths: Any) -> tuple[np.ndarray, Any]:
    """The sequences by length and first values, so that their order in X cannot sway a search."""
    if lengths is None:
        return x, None
    offsets = offsets_of(lengths, len(x))
    sizes, begins = np.diff(offsets), offsets[:-1].clip(max=len(x) - 1)
    firsts = [x.reshape(len(x), -1)[begins + np.minimum(t, sizes - 1), 0] for t in range(8)]
    order = np.lexsort([*firsts, sizes])
    sizes = sizes[order]
    shifts = np.repeat(offsets[order] - (np.cumsum(sizes) - sizes), sizes)
    return x[np.arange(len(x)) + shifts], sizes
