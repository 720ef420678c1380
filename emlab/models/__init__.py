"""HMM and Mixture: a hidden structure plus an emission."""

from emlab.models.base import Model
from emlab.models.files import load_model, model_from_dict
from emlab.models.hmm import HMM
from emlab.models.mixture import Mixture
from emlab.models.observations import ImpossibleDataError, Observations

__all__ = [
    "HMM",
    "ImpossibleDataError",
    "Mixture",
    "Model",
    "Observations",
    "load_model",
    "model_from_dict",
]
