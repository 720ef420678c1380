"""`OnlineEM`: batches as users hold them, checked and handed to stepwise EM."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from emlab.arguments import whole
from emlab.data import Data
from emlab.driver.options import context_of
from emlab.models import ImpossibleDataError, Model, Prepared
from emlab.models.continuing import (
    last_rows,
    prepared_after,
    read_batch,
    refuse_ends,
    with_any_start,
)
from emlab.models.inference import Expectations
from emlab.online.stepwise import Stepwise


class OnlineEM:
    """Learns an HMM or a mixture from batches that are each seen once, starting from `model`.

    frozen, prior: as in `run_em`.
    memory: to follow data that drift, about how many rows to remember. By default all count.
    """

    def __init__(
        self, model: Model, *, frozen: Any = (), prior: Any = None, memory: int | None = None
    ) -> None:
        if not isinstance(model, Model):
            raise ValueError(
                f"model is a {type(model).__name__}; give an HMM, a Mixture or a fit's model"
            )
        memory = None if memory is None else whole("memory", memory, 10, 10**12)
        context = context_of(model, np.empty((0, model.emission.n_features)), frozen, prior)
        self._stepwise = Stepwise.of(model, memory, context)
        self._last_rows: Data | None = None
        self._estimate: Model | None = model

    def __repr__(self) -> str:
        return f"OnlineEM({type(self._stepwise.initial).__name__}, n_rows={self.n_rows})"

    @property
    def n_rows(self) -> int:
        """How many rows it has learnt from."""
        return self._stepwise.n_rows

    @property
    def model(self) -> Model:
        """The estimate from all batches so far."""
        if self._estimate is None:
            self._estimate = self._stepwise.estimate()
        return self._estimate

    def inheriting(self, statistics: Expectations) -> Self:
        """Before any batch: count the rows behind a fit's last E-step as seen."""
        self._stepwise = self._stepwise.inheriting(statistics)
        return self

    def update(self, batch: Any, lengths: Any = None, *, continues: bool = False) -> Self:
        """Learn from a batch, which is what `run_em` takes. After an error, nothing has changed.

        continues: the batch's first sequence goes on from the last row of the batch before.
        """
        stepwise = self._stepwise
        if continues:
            refuse_ends(stepwise.initial)
        data = read_batch(stepwise.working, batch, lengths)
        if not len(data):
            return self
        if stepwise.working.columns is None and data.columns is not None:
            stepwise = replace(stepwise, working=stepwise.working.evolve(columns=data.columns))
        model, rest = stepwise.working, data
        data.read_by(model.emission.encode)
        is_sequence, parts = bool(model.is_chain or model.emission.lags), []
        if continues and is_sequence and self._last_rows is not None:
            first, rest = _first_sequence_and_rest(data)
            begun = stepwise.n_rows and len(self._last_rows) > model.emission.lags
            shape = with_any_start(model) if begun else model
            parts.append(prepared_after(shape, self._last_rows, first))
        if len(rest):
            parts.append(prepared_after(model, None, rest))
        stepwise = stepwise.witnessing(data, continues)
        try:
            for _, prepared, begin in parts:
                stepwise = stepwise.after(_unlabelled(prepared), begin)
        except ImpossibleDataError:
            raise _impossible(model, data) from None
        kept = last_rows(parts[-1][0], model.emission.lags) if is_sequence else None
        self._stepwise, self._last_rows, self._estimate = stepwise, kept, None
        return self


def _first_sequence_and_rest(data: Data) -> tuple[Data, Data]:
    is_first = np.arange(len(data)) < data.offsets[data.offsets > 0][0]
    return data.take(is_first), data.take(~is_first)


def _unlabelled(prepared: Prepared) -> Prepared:
    """Without what only names the rows, which would be slow to cut into pieces."""
    names = ("index", "times", "covariates", "roles", "absent", "whole")
    data = prepared.data.evolve(values=prepared.values, **dict.fromkeys(names))
    return replace(prepared, data=data)


def _impossible(model: Model, data: Data) -> ImpossibleDataError:
    """The error for a batch that the starting model's zeros rule out, which says where."""
    prepared = model.prepare(data)
    row = model.lattice(prepared).impossible_row
    if row is not None:
        return prepared.impossible(row)
    error = ImpossibleDataError(
        "the batch cannot follow the rows before it under the model; check its observations, "
        "or the zeros in the parameters"
    )
    error.row = 0
    return error
