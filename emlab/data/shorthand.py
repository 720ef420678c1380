"""`x`, `lengths`, `weights` and `states`, as the `Data` for which they are shorthand."""

from typing import Any

import numpy as np

from emlab.data.arrays import ANYTHING, Wanted, read_observed
from emlab.data.beside import read_states, read_weights
from emlab.data.chunks.opening import may_be_in_chunks
from emlab.data.dataset import Data
from emlab.data.names import order_by_name


def as_data(
    x: Any,
    lengths: Any = None,
    weights: Any = None,
    states: Any = None,
    wanted: Wanted = ANYTHING,
    in_chunks: bool = False,
) -> Data:
    """A function's arguments as the `Data` for which they are shorthand, suited to a model.

    `in_chunks` says that the caller can take data that are not in memory.
    """
    if not isinstance(x, Data):
        if type(x) is np.ndarray or not may_be_in_chunks(x):
            return Data(read_observed(x, lengths, wanted), weights=weights, states=states)
        x, lengths = Data(x, lengths), None
    if not in_chunks:
        x = x.in_memory("this")
    if lengths is not None:
        raise ValueError("x is a Data, which has its own lengths; leave lengths out")
    changes: dict[str, Any] = {}
    if weights is not None:
        weights = read_weights(weights)
        by_row = len(weights) == len(x) != x.n_sequences
        changes["weights"] = x.in_sequence_order(weights) if by_row else weights
    if states is not None:
        changes["states"] = x.in_sequence_order(read_states(states, len(x)))
    if twice := [name for name in changes if getattr(x, name) is not None]:
        raise ValueError(f"x is a Data that already has {twice[0]}; give them once")
    if x.store is not None:
        return x.evolve(**changes)
    names = x.columns
    if (
        names
        and wanted.columns
        and names != wanted.columns
        and (order := order_by_name(names, wanted.columns))
    ):
        changes |= {
            "values": x.values.take(order, axis=1),
            "columns": wanted.columns,
            "origin": None,
        }
    data = x.evolve(**changes)
    return data.evolve(values=wanted.checked(data.values))
