"""Data drawn from a model, in the design of the data that were fitted."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.data import Data
from emlab.models import Model, Prepared
from emlab.models.continuing import has_ends

MAX_ROWS = 10**8  # In one simulated data set, which weights can make far larger than the data.


def all_rows(prepared: Prepared) -> Data:
    """The prepared data, with the rows that only supply lags."""
    return prepared.data if prepared.data.whole is None else prepared.data.whole


def simulate(model: Model, design: Prepared, rng: np.random.Generator) -> tuple[Data, Ints]:
    """Data and its states, like `design` in all but the observations.

    They keep its sequences, covariates, gaps, totals and labelled rows, and the first rows that an
    autoregression is conditional on. A weight is a number of independent copies. Sequences that
    end by themselves keep only their number.
    """
    like = all_rows(design)
    if like.weights is not None:
        like = _copies(like, design, rng)
    if has_ends(model):
        return _until_they_end(model, like, design, rng)
    values = like.read_by(design.emission.encode).values
    x, states = model.sample_like(like, rng)
    groups = model.emission.given(values)
    if len(groups) > 1 or groups[0][1] != model.emission:
        for rows, emission in groups:
            x[rows] = emission.sample(states[rows], rng)
    if (missing := np.isnan(values)).any():
        x = np.where(missing, np.nan, x.reshape(len(like), -1))
    known = None if like.states is None else np.where(like.states[:, 0] < 0, -1, states)
    return with_observations(like, x, known), states


def _until_they_end(
    model: Any, like: Data, design: Prepared, rng: np.random.Generator
) -> tuple[Data, Ints]:
    groups = model.emission.given(design.values)
    is_plain = len(groups) == 1 and groups[0][1] == model.emission and not model.designs
    if not is_plain or like.states is not None or np.isnan(design.values).any():
        raise ValueError(
            "the bootstrap draws new lengths for a model with ends, so it cannot keep the rows' "
            "gaps, known states, totals, covariates or lags; use method='information'"
        )
    x, states, lengths = model.sample_sequences(int(np.count_nonzero(like.lengths)), rng)
    return Data(x, lengths), states


def with_observations(like: Data, x: Array, known: Ints | None) -> Data:
    """The same rows with other observations and known states. Absent steps are among them."""
    drawn = Data(x, like.lengths, states=known)
    return like.evolve(values=drawn.values, states=drawn.states, step="row", origin=None)


def _copies(data: Data, design: Prepared, rng: np.random.Generator) -> Data:
    """Each unit as often as its weight says. A fraction is rounded at random."""
    assert data.weights is not None
    if not design.has_neighbours and design.emission.lags:
        raise ValueError(
            "weights count copies of a mixture's rows, and a row that is another's lag cannot be "
            "drawn more than once; use method='information'"
        )
    sizes = data.lengths if design.has_neighbours else np.ones(len(data), np.int64)
    if data.weights @ sizes > MAX_ROWS:
        raise ValueError(
            f"weights stand for more than {MAX_ROWS:,} rows, too many to simulate; "
            "use method='information'"
        )
    copies = np.diff(np.floor(np.append(0, data.weights.cumsum()) + rng.random()))
    units = np.repeat(np.arange(len(sizes)), copies.astype(np.int64))
    firsts = (sizes.cumsum() - sizes)[units]
    if not (sizes := sizes[units]).any():
        raise ValueError("weights count copies, and add up to less than one; scale them up")
    rows = np.repeat(firsts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    return data.evolve(weights=None).take(rows)
