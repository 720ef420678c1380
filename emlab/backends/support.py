"""Whether a backend takes a job, going by what its class says that it supports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.backends.extensions import EXTENSIONS, extensions_of, plain_name, reads_covariates
from emlab.backends.plain import METHODS, parameters_of

if TYPE_CHECKING:
    from emlab.models import Model


def refusal(
    backend: Any, operation: str, model: Model, x: np.ndarray, lengths: np.ndarray
) -> str | None:
    """`backend.declines`, which is asked only about the kinds of model that the backend knows.

    A subclass's own version need not call `Backend`'s, and may take a `Logit` for an array.
    """
    unknown = _unknown_extension(backend, operation, model)
    return unknown or backend.declines(operation, model, x, lengths)


def undeclared(backend: Any, operation: str, model: Model, x: np.ndarray | None) -> str | None:
    """What the job needs that the backend's attributes do not list, if anything."""
    if operation not in backend.operations:
        what = "a default fit" if operation == "fit" else f"the operation {operation}"
        return f"{backend.name} does not offer {what}"
    if hasattr(model, "e_step"):  # a user's own model, which goes by its class's name
        name = type(model).__name__
        is_listed = name in backend.models
        return None if is_listed else f"{backend.name} has no {name} among its `models`"
    if model.kind not in backend.models:
        return f"{backend.name} has no {'HMMs' if model.is_chain else 'mixture models'}"
    if reason := _unknown_extension(backend, operation, model):
        return reason
    family = family_of(model.emission)
    if backend.families is not None and not any(covers(own, family) for own in backend.families):
        return f"{backend.name} has no {family} emission"
    if x is not None and not backend.missing_values and np.isnan(x).any():
        return f"{backend.name} does not handle missing values"
    return None


def family_of(emission: Any) -> str:
    """A family as `Backend.families` names it: "poisson", "gaussian/tied", "mixture/poisson".

    A regression goes by its plain family.
    """
    name = plain_name(emission.name)
    if name == "mixture":
        return f"mixture/{family_of(emission.components)}"
    if name == "gaussian":
        return f"gaussian/{emission.covariance_type}"
    return name


def covers(listed: str, family: str) -> bool:
    """Whether an entry of `Backend.families` includes a family: "gaussian" has "gaussian/diag"."""
    return f"{family}/".startswith(f"{listed}/")


def _unknown_extension(backend: Any, operation: str, model: Model) -> str | None:
    for name in extensions_of(model):
        if name not in backend.described().extensions:
            return f"{backend.name} does not take {EXTENSIONS[name]}"
    if not reads_covariates(model) or operation not in backend.operations:
        return None
    # A subclass inherits `extensions`, and may have replaced a method by one that knows none.
    methods = ["prepare"]
    if operation == "em":
        methods.append("steps")
    if backend.is_plain():
        methods.append(METHODS[operation])
    for method in methods:
        if "covariates" not in parameters_of(backend, method):
            return f"{backend.name}'s method {method} has no parameter `covariates`"
    return None
