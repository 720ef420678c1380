"""Building a model from a dictionary, a file, or the data that it is to be fitted to."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from emlab.arguments import check_arguments, whole
from emlab.data import Data, as_data
from emlab.data.arrays import Wanted
from emlab.data.chunks.digest import stand_in
from emlab.data.dataset import MAX_STATES
from emlab.data.design import Design
from emlab.data.values import BadValueError
from emlab.dynamics import Logit, Stationary
from emlab.dynamics.driven import governed_rows
from emlab.family import emission_from_dict, family
from emlab.family.registry import template_for, template_of
from emlab.models.base import Model
from emlab.models.files import read_model_file
from emlab.models.hmm import ENDS_WITH_COVARIATES, HMM
from emlab.models.mixture import Mixture


def model_from_dict(entries: dict[str, Any], columns: Any = None) -> Model:
    """The inverse of `Model.to_dict`: a Mixture if there are `weights`, else an HMM."""
    rest = dict(entries)
    names = ("weights",) if "weights" in rest else ("start", "transition")
    if absent := [name for name in names if name not in rest]:
        raise ValueError(
            f"{absent[0]} is missing; an HMM needs start and transition, and a mixture weights"
        )
    own = [_block(name, rest.pop(name)) for name in names]
    ends = rest.pop("ends", None) if len(own) == 2 else None
    emission = emission_from_dict(rest)
    if len(own) == 1:
        return Mixture(own[0], emission, columns)
    return HMM(own[0], own[1], emission, columns, ends=ends)


def _block(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    check_arguments(Logit, value, f"the logit of {name}")
    return Logit(**value)


def load_model(path: str | PathLike[str]) -> Model:
    """The model that `save` wrote there."""
    document = read_model_file(Path(path))
    try:
        return model_from_dict(document.get("model") or {}, document.get("columns"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} holds no valid model: {error}") from None


def data_for(
    kind: str,
    emission: str,
    x: Any,
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    in_chunks: bool = False,
) -> Data:
    """Read data for a model that does not exist yet. `kind` is "hmm" or "mixture"."""
    if kind not in ("hmm", "mixture"):
        raise ValueError(f"model is {kind!r}; choose 'hmm' or 'mixture'")
    n_features = family(emission).fixed_features
    if n_features == 1 and not (kind == "hmm" and _has_sequences_as_rows(x)):
        n_features = None  # Such a family takes several columns too, with a part for each.
    wanted = Wanted(n_features, has_memory=kind == "hmm")
    data = as_data(x, lengths, weights, states, wanted, in_chunks)
    if not len(data):
        raise ValueError("x has no observations; give at least one to fit")
    return data


def _has_sequences_as_rows(x: Any) -> bool:
    """Whether x is a list of flat sequences, or an array so wide that it was meant as one."""
    if isinstance(x, list | tuple):
        return not x or np.array(x[0], dtype=object).ndim < 2
    return isinstance(x, np.ndarray) and x.ndim == 2 and len(x) < x.shape[1]


def blank_model(
    kind: str, emission: str, data: Data, n_states: int, options: dict[str, Any]
) -> Model:
    """A model of the right shape for the data, with uniform probabilities and nothing fitted."""
    count = whole("n_states" if kind == "hmm" else "n_components", n_states, 1, MAX_STATES)
    if data.store is None:
        template = template_for(data, emission, count, options)
    else:
        numbers, values = stand_in(data.store)
        try:
            template = template_of(values, emission, count, options)
        except BadValueError as error:
            raise error.moved(row=int(numbers[error.row])) from None
    uniform = np.full(count, 1 / count)
    if kind == "mixture":
        return Mixture(uniform, template, data.columns)
    return HMM(uniform, np.tile(uniform, (count, 1)), template, data.columns)


def with_formulas(blank: Model, data: Data, **formulas: Any) -> Model:
    """A blank model with a logit for each of start, transition and membership that is given."""
    formulas = {name: formula for name, formula in formulas.items() if formula is not None}
    if not formulas:
        return blank
    for name, formula in formulas.items():
        if (name == "membership") == blank.is_chain:
            raise ValueError(
                "an HMM takes formulas for start and transition, and a mixture for membership; "
                f"leave out {name}"
            )
        if not isinstance(formula, str | Design):
            raise ValueError(
                f'{name} must be a formula, such as "~ depth"; to begin from given probabilities, '
                "build the model and use run_em"
            )
    if getattr(blank, "ends", None) is not None:
        raise ValueError(ENDS_WITH_COVARIATES)
    rows, blocks = blank.prepare(data).data, blank.dynamics.parameters()
    if isinstance(blank, Mixture):
        needed, allowed = np.ones(len(rows), bool), blocks["weights"] > 0
        weights = Logit.blank(formulas["membership"], rows, needed, allowed)
        return Mixture(weights, blank.emission, blank.columns)
    chain: dict[str, Any] = blocks | {
        name: Logit.blank(formula, rows, governed_rows(name, rows), blocks[name] > 0)
        for name, formula in formulas.items()
    }
    return HMM(chain["start"], chain["transition"], blank.emission, blank.columns)


def made_stationary(model: Model) -> Model:
    """The model with its start tied to its transitions."""
    if not isinstance(model, HMM):
        raise ValueError("stationary applies to an HMM, not to a mixture; leave it out")
    if model.dynamics.designs:
        raise ValueError(
            "stationary ties the start to transitions that never change, so neither can depend on "
            "covariates; leave out stationary, or the formula"
        )
    if model.ends is not None:
        raise ValueError("a chain that ends has no stationary distribution; leave stationary out")
    return model.evolve(dynamics=Stationary.of(model.transition))
