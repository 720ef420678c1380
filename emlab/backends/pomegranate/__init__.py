"""pomegranate: the backend, and conversion between its models and emlab's."""

from typing import Any

from emlab.backends.pomegranate.adapter import Pomegranate
from emlab.backends.pomegranate.objects import build, default_dtype, from_pomegranate
from emlab.models import Model

__all__ = ["Pomegranate", "from_pomegranate", "to_pomegranate"]


def to_pomegranate(model: Model, *, sparse: bool = False, **arguments: Any) -> Any:
    """The float64 DenseHMM or GeneralMixtureModel that scores and decodes as `model` does.

    An HMM without ends gets ends of 1. With `sparse` it is a SparseHMM, on the transitions above 0.
    `arguments` go to the constructor. Raises ValueError for a model that pomegranate lacks.
    """
    if reason := Pomegranate(sparse=sparse).declines("log_likelihood", model):
        raise ValueError(f"model cannot be converted: {reason}.")
    with default_dtype("float64"):
        return build(model, sparse=sparse, **arguments)
