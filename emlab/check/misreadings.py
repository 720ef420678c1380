"""The usual misreadings of a chain, its covariates or its lags, as the referee would see them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.backends.extensions import logits_of
from emlab.check.case import Case
from emlab.models import Model
from emlab.referee.lattice import Lattice

TRANSPOSED = (
    "It is right for the transposed transitions. Here row i holds the moves out of state i."
)
EARLY_START = (
    "It is right if the chain makes a move before the first row. "
    "Here `start` is the distribution of the first row's state."
)
NO_START = "It is right if every state is equally likely at first: `start` is not being used."
ROW_BEFORE = (
    "It is right if the row before governs each move, as in depmixS4. "
    "Here row t's covariates govern the move into row t."
)
ROW_AFTER = "It is right if the row after governs each move: the covariates come one row early."
REFERENCE = (
    "It is right if each origin's coefficients are taken against state 0. "
    "Here they are against staying."
)
LAGS_ACROSS = (
    "It is right if lags reach back into the sequence before. "
    "Here each sequence's first rows only supply lags."
)


def misreadings(case: Case, model: Model) -> dict[str, Callable[[], Lattice]]:
    """Those that a model of this shape allows, each under the hint that names it."""
    found: dict[str, Callable[[], Lattice]] = {}
    if model.is_chain and not logits_of(model):
        start, transition = (getattr(model, name) for name in ("start", "transition"))
        found[TRANSPOSED] = partial(_with_chain, case, model, transition=transition.T)
        found[EARLY_START] = partial(_with_chain, case, model, start=start @ transition)
        found[NO_START] = partial(
            _with_chain, case, model, start=np.full_like(start, 1 / len(start))
        )
    if "transition" in logits_of(model):
        found[ROW_BEFORE] = partial(_shifted, case, model, 1)
        found[ROW_AFTER] = partial(_shifted, case, model, -1)
        found[REFERENCE] = partial(_against_first_state, case, model)
    if model.emission.lags:
        found[LAGS_ACROSS] = partial(_lags_across, case, model)
    return found


def _with_chain(case: Case, model: Model, **blocks: Any) -> Lattice:
    """On the referee's own copy of the model, whose rows need not sum to 1."""
    right = case.lattice(model)
    return Lattice(replace(right.model, **blocks), right.data)


def _shifted(case: Case, model: Model, rows: int) -> Lattice:
    """With the transitions' covariates so many rows late, and the other formulas' in place."""
    right = case.lattice(model)
    late = np.roll(logits_of(model)["transition"].design.matrix(case.data.frame), rows, axis=0)
    z = right.data.z | {"transition": late[right.data.is_kept]}
    return Lattice(right.model, replace(right.data, z=z))


def _against_first_state(case: Case, model: Model) -> Lattice:
    """Each origin's K − 1 free rows of coefficients, read as those of states 1 to K − 1."""
    given = logits_of(model)["transition"].coefficients
    misread = np.zeros_like(given)
    misread[:, 1:] = [np.delete(rows, origin, axis=0) for origin, rows in enumerate(given)]
    return case.lattice(model.with_parameters({"transition.coefficients": misread}))


def _lags_across(case: Case, model: Model) -> Lattice:
    """The chain begins afresh in each sequence, but only the first loses rows to the lags."""
    joined = case.joined().lattice(model)
    bounds = np.append(0, np.cumsum(case.lengths) - model.emission.lags)
    data = replace(joined.data, bounds=bounds, weights=np.ones(len(case.lengths)))
    return Lattice(joined.model, data)
