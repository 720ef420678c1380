"""`Prepared` for data that are read in chunks."""

from typing import Literal, Self

import numpy as np

from emlab.compute.arrays import Array
from emlab.data import Data
from emlab.data.chunks.store import Store
from emlab.data.dataset import check_states, check_weights
from emlab.data.names import order_by_name
from emlab.data.values import Encoded
from emlab.models.chunked.passes import ChunkPasses
from emlab.models.chunked.window import AnyModel, Reader
from emlab.models.prepared import Prepared


class PreparedChunks(Prepared):
    """Passes go through `chunks`, and `take` brings a few rows into memory.

    Whatever else would read the rows meets `encoded`, which says that it needs them all.
    """

    def __init__(self, data: Data, model: AnyModel) -> None:
        assert data.store is not None
        self.store: Store = data.store
        self.data, self.emission, self.has_neighbours = data, model.emission, model.is_chain
        self.inputs, self._kept, self._model = {}, {}, model
        if (count := self.store.shape[1]) != (wanted := model.emission.n_features):
            raise ValueError(f"x has {count} column(s) but the model has {wanted}")
        check_weights(data, model.is_chain)
        check_states(data, model.n_states)
        is_named = data.columns and model.columns and data.columns != model.columns
        order = order_by_name(data.columns or (), model.columns) if is_named else None
        reader = Reader(model.emission, model.is_chain, order)
        self.chunks = ChunkPasses(  # type: ignore[misc]
            data, reader, self.max_results, self.impossible
        )

    def __len__(self) -> int:
        return self.store.shape[0]

    def __repr__(self) -> str:
        return f"PreparedChunks({self.data!r})"

    @property
    def encoded(self) -> Encoded:  # type: ignore[override]
        return self.in_memory().encoded

    def in_memory(self, what: str = "this") -> Prepared:
        if "_loaded" not in vars(self):
            self._loaded = self._model.prepare(self.data.in_memory(what), keep=True)
        return self._loaded

    def take(self, rows: Array) -> Self:
        """These rows, given as a mask or as ascending numbers, in memory."""
        return self.chunks.take(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def without(self, name: Literal["weights", "states"]) -> Self:
        if getattr(self.data, name) is None:
            return self
        return type(self)(self.data.evolve(**{name: None}), self._model)


def needs_memory(data: Data, model: AnyModel) -> str | None:
    """What there is in these data or this model that passes over chunks cannot do, in words."""
    assert data.store is not None
    if model.designs or model.emission.lags or model.emission.n_inputs:
        return "a model with covariates or lags"
    if data.weights is not None and not data.weights.all():
        return "a weight of zero"  # Floors, starts and criteria would have to pass over its rows.
    if model.is_chain and data.store.is_timed and data.step != "row":
        return "to find the steps that an index of times lacks (Data(x, step='row') does not look)"
    return None
