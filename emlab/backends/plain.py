"""The calls and the steps that emlab derives from a backend's plain methods."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.backends.answers import require_kind
from emlab.backends.values import Call, Covariates, Fitted, Step

if TYPE_CHECKING:
    from emlab.models import Model

# Each operation, and the method that a plain backend writes to offer it.
METHODS = {
    "log_likelihood": "log_likelihood",  # (model, x, lengths) -> float, summed over sequences
    "posterior": "posterior",  # (model, x, lengths) -> (N, K)
    "viterbi": "viterbi",  # (model, x, lengths) -> (N,)
    "em": "em_step",  # (model, x, lengths) -> the model after one maximum-likelihood update
    "sample": "sample",  # (model, lengths, seed) -> x
    "fit": "fit",  # (template, x, lengths, seed) -> Fitted, from the library's own start
}


def call(
    backend: Any,
    operation: str,
    model: Model,
    x: np.ndarray,
    lengths: np.ndarray,
    n_iter: int,
    seed: int,
    covariates: Covariates | None,
) -> Call:
    """See `Backend.prepare`."""
    method = partial(getattr(backend, METHODS[operation]), **as_keyword(covariates))
    if operation == "em":
        wanted = _wanted(backend, "em_step")

        def iterate() -> Model:
            current = model
            for _ in range(n_iter):
                current = _as_step(method(current, x, lengths, **wanted), model).model
            return current

        return Call(iterate, reset=lambda: wanted.update(_wanted(backend, "em_step")))
    if operation == "sample":
        return Call(lambda: method(model, lengths, seed))
    if operation == "fit":
        wanted = _wanted(backend, "fit", model)
        return Call(
            lambda: method(model, x, lengths, seed, **wanted),
            read=lambda fitted: fitted if isinstance(fitted, Fitted) else Fitted(fitted),
            reset=lambda: wanted.update(_wanted(backend, "fit", model)),
        )
    return Call(lambda: method(model, x, lengths))


def steps(
    backend: Any, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None
) -> Iterator[Step]:
    """See `Backend.steps`."""
    wanted, more = _wanted(backend, "em_step"), as_keyword(covariates)
    # A plain `em_step` is called directly, so that its random stream runs on between updates.
    is_direct = backend.is_plain() or "rng" in wanted
    while True:
        score = None
        if "log_likelihood" in backend.operations:
            score = backend.prepare("log_likelihood", model, x, lengths, **more).answer()
        if is_direct:
            step = _as_step(backend.em_step(model, x, lengths, **wanted, **more), model)
        else:
            step = Step(backend.prepare("em", model, x, lengths, **more).answer())
        model = step.model
        yield step if score is None else replace(step, reported=score)


def as_keyword(covariates: Covariates | None) -> dict[str, Any]:
    """The keyword that passes on any covariates, or none for a method that may not have it."""
    return {} if covariates is None else {"covariates": covariates}


def parameters_of(backend: Any, method: str) -> list[str]:
    """The names of a method's parameters; none if the backend lacks it."""
    found = getattr(backend, method, None)
    return list(inspect.signature(found).parameters) if callable(found) else []


def _wanted(backend: Any, method: str, model: Model | None = None) -> dict[str, Any]:
    """The settings that a method names after its usual arguments. `rng` starts afresh."""
    settings = backend.fit_settings
    offered: dict[str, Any] = {
        # A stream apart from the one that drew the start.
        "rng": np.random.default_rng([settings.seed, 1]),
        "stationary": settings.stationary,
    }
    usual = 3
    if method == "fit":
        usual, offered["start"] = 4, None
        if settings.shared_start:  # In default mode a fit keeps its own limits.
            offered |= {"start": model, "tol": settings.tol, "max_iter": settings.max_iter}
    named = parameters_of(backend, method)[usual:]
    return {name: offered[name] for name in named if name in offered}


def _as_step(result: Any, given: Model) -> Step:
    """What `em_step` has returned. It is about to be given that, so it must be a model."""
    step = result if isinstance(result, Step) else Step(result)
    require_kind(step.model, given)
    return step
