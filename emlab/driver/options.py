"""The options of a fit, checked against its model."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array
from emlab.data.scale import Scale
from emlab.driver.frozen import read_frozen
from emlab.driver.problem import ModelProblem
from emlab.models import Model, Prepared
from emlab.models.building import made_stationary
from emlab.parameters.context import Context
from emlab.parameters.priors import hyperparameter


def problem_of(model: Model, data: Prepared, frozen: Any = (), prior: Any = None) -> ModelProblem:
    """The problem of fitting models of this shape to the data."""
    if data.chunks is None:
        values = data.counted().values
        scale, is_empty = Scale(values), not len(values)
        is_empty = is_empty or (data.encoded.missing and bool(np.isnan(values).all()))
    else:
        scale = data.chunks.scale
        is_empty = bool(np.isnan(scale.sample).all() and np.isnan(scale.values).all())
    if is_empty:
        raise ValueError("x has no observations that are not missing or weightless; give some")
    return ModelProblem(data, _context(model, scale, frozen, prior))


def context_of(model: Model, values: Array, frozen: Any = (), prior: Any = None) -> Context:
    """What an M-step must respect, for data with these values (N, D)."""
    return _context(model, Scale(values), frozen, prior)


def _context(model: Model, scale: Scale, frozen: Any, prior: Any) -> Context:
    priors = {} if prior is None else _priors(model, prior)
    blocks, held = read_frozen(model, frozen)
    return Context(scale, blocks, priors, held)


def pose(
    model: Model,
    x: Any,
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    frozen: Any = (),
    prior: Any = None,
    stationary: bool = False,
    in_chunks: bool = False,
) -> tuple[ModelProblem, Model]:
    """The problem that a user's arguments describe, and their model as a start for it."""
    data = model.prepare(x, lengths, weights, states, keep=True, in_chunks=in_chunks)
    if data.chunks is None:
        _refuse_collinear(data)
    if stationary:
        model = made_stationary(model)
    if model.columns is None and data.data.columns is not None:
        model = model.evolve(columns=data.data.columns)
    return problem_of(model, data, frozen, prior), model


def _refuse_collinear(data: Prepared) -> None:
    if data.encoded.inputs is not None:
        data.encoded.inputs.basis.refuse_dependent("the regression")
    for name, predictors in data.inputs.items():
        predictors.basis.refuse_dependent("the membership" if name == "weights" else f"the {name}")


def _priors(model: Model, prior: Any) -> dict[str, Any]:
    """Each block's hyperparameters, as arrays that broadcast against it."""
    spaces, blocks = model.spaces(), model.parameters()
    allowed = [*model.dynamics.own_spaces(), *model.emission.priors]
    if not isinstance(prior, dict):
        if np.ndim(prior):
            raise ValueError("prior must be one pseudocount, or a dict with an entry for a block")
        count = hyperparameter("prior", prior, ())
        implied = {name: spaces[name].prior_of(count) for name in allowed}
        prior = {name: value for name, value in implied.items() if value is not None}
    if unknown := [name for name in prior if name not in allowed]:
        raise ValueError(f"prior holds {unknown[0]!r}; choose among {', '.join(allowed)}")
    return {
        name: spaces[name].prior(f"prior[{name!r}]", value, blocks[name].shape)
        for name, value in prior.items()
    }
