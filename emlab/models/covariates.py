"""Covariates that come without observations, or in one frame with them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emlab.chain.plain import at_each, row_stretches
from emlab.compute.arrays import Floats, Ints
from emlab.data import Data
from emlab.data.arrays import Observed
from emlab.data.frames import read_covariates
from emlab.dynamics import Dynamics, Ending, Logit
from emlab.dynamics.equilibrium import stationary_distributions


def rows_to_come(offsets: Ints, covariates: Any) -> Data:
    """Sequences with these bounds whose observations are still to be drawn or forecast."""
    n_rows = int(offsets[-1])
    data = Data(Observed(np.empty((n_rows, 0)), offsets, None, None))
    if covariates is None:
        return data
    frame = read_covariates(covariates, _count_rows(covariates, n_rows))
    if len(frame) != n_rows:
        raise ValueError(
            f"covariates has {len(frame):,} rows; give it {n_rows:,}, one for each row to come"
        )
    return data.evolve(covariates=frame, index=frame.index)


def _count_rows(covariates: Any, default: int) -> int:
    """`default` is for a dict of single values, which suit any number of rows."""
    columns = list(covariates.values()) if isinstance(covariates, dict) else [covariates]
    return max((len(column) for column in columns if np.ndim(column)), default=default)


def as_rows(covariates: Any) -> Data:
    """A frame of covariates as data with nothing observed. A `Data` stays as it is."""
    if isinstance(covariates, Data):
        return covariates
    return rows_to_come(np.array([0, _count_rows(covariates, 1)]), covariates)


def probabilities_at(dynamics: Dynamics, name: str, covariates: Any) -> Floats:
    """The "start" (n, K) or the "transition" (n, K, K) at each row of a frame or a `Data`."""
    data = as_rows(covariates)
    found = _by_rows(dynamics, name, data)(np.arange(len(data)))
    return data.in_given_order(np.array(found))


def each_transition(dynamics: Dynamics, data: Data, n_states: int) -> Iterator[Floats]:
    """Each row's matrix in turn, of which only a stretch exists at a time."""
    at = _by_rows(dynamics, "transition", data)
    for rows in row_stretches(len(data), n_states):
        yield from at(rows)


def long_runs(dynamics: Dynamics, data: Data, n_states: int) -> Floats:
    """The stationary distribution of each row's matrix, (N, K)."""
    at, shares = _by_rows(dynamics, "transition", data), np.empty((len(data), n_states))
    for rows in row_stretches(len(data), n_states):
        shares[rows] = stationary_distributions(at(rows))
    return shares


def _by_rows(dynamics: Dynamics, name: str, data: Data) -> Callable[[Ints], Floats]:
    """A function that gives the "start" or the "transition" at some rows of the data."""
    block = getattr(dynamics, name if dynamics.has_memory else "weights")
    if name == "transition" and isinstance(dynamics, Ending):
        block = dynamics.fixed_transition()
    if isinstance(block, Logit):
        predictors = block.predictors(data, np.ones(len(data), bool))

    def at(rows: Ints) -> Floats:
        if isinstance(block, Logit):
            found = np.exp(block.log_probabilities(predictors, rows))
        else:
            found = at_each(rows, block)
        if name == "transition" and not dynamics.has_memory:  # Then every origin has the weights.
            return np.broadcast_to(found[:, None], (*found.shape, found.shape[1]))
        return found

    return at


def with_covariates_apart(frame: Any, lengths: Any, columns: tuple[str, ...]) -> tuple[Any, Any]:
    """(x, lengths), where a frame that has other columns beside the observed ones is a `Data`."""
    if frame.ndim == 2 and set(columns) < set(frame.columns):
        return Data(frame, lengths, columns=columns), None
    return frame, lengths
