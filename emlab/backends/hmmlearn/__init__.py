"""hmmlearn: the backend, and conversion between its models and emlab's."""

from typing import Any

from emlab.backends.hmmlearn.adapter import Hmmlearn
from emlab.backends.hmmlearn.objects import (
    class_for,
    construct,
    from_hmmlearn,
    load_parameters,
    quiet,
)
from emlab.models import Model

__all__ = ["Hmmlearn", "from_hmmlearn", "load_parameters", "to_hmmlearn"]


def to_hmmlearn(model: Model, **arguments: Any) -> Any:
    """The hmmlearn object with this HMM's parameters, from which its `fit` would carry on.

    `arguments` go to the constructor. Raises ValueError for a model that hmmlearn lacks.
    """
    if reason := Hmmlearn().declines("em", model):
        raise ValueError(f"model cannot be converted: {reason}.")
    settings = {"init_params": ""} | arguments
    with quiet():
        return load_parameters(construct(class_for(model), model, **settings), model)
