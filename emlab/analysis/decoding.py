"""The states of a file's rows under a model, whether newly fitted or saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.analysis.saved import NamedModel, alphabets, load_named
from emlab.analysis.source import Source
from emlab.data import Data
from emlab.data.files import DataFile
from emlab.data.names import order_by_name
from emlab.fitting.fit import Fit
from emlab.models import HMM, ImpossibleDataError, Model, Prepared
from emlab.models.building import made_stationary

if TYPE_CHECKING:
    from emlab.fitting.selection import Selection

_CHUNK = 2**20  # Transition probabilities that are held at a time.


@dataclass(frozen=True)
class Decoding:
    """Arrays are in the order of `table`."""

    source: Source
    table: DataFile
    named: NamedModel
    data: Data  # the table's, with its results in the table's order rather than the file's
    prepared: Prepared
    known: np.ndarray | None  # (N,), -1 where unknown
    path: np.ndarray  # (N,): the most probable path
    probabilities: np.ndarray  # (N, K)
    log_likelihood: float
    fit: Fit[Any] | None = None  # None for a saved model
    selection: "Selection | None" = None  # if several numbers of states were tried
    criterion: str = "bic"

    @property
    def has_order(self) -> bool:
        """Whether the rows' order means anything. That of a plain mixture's may be any sorting."""
        model = self.named.model
        return bool(model.is_chain or model.emission.lags or self.source.time)

    @cached_property
    def mean_chain(self) -> Model:
        """The model; or if its transitions vary, a plain one with their mean from each state."""
        model, steps = self.named.model, self.prepared
        if "transition" not in steps.inputs:
            return model
        chain, size = model.chain(steps), model.n_states
        smoothed, later = model.smooth(steps), steps.data.later_rows
        sums = np.zeros((size, size))
        for rows in np.array_split(later, 1 + len(later) * size**2 // _CHUNK):
            # The floor gives a state that is never visited the plain mean.
            origins = np.maximum(smoothed[rows - 1], 1e-200)
            sums += np.einsum("ti,tij->ij", origins, chain.transition(rows))
        means = sums / sums.sum(axis=1, keepdims=True) if len(later) else np.eye(size)
        return model.relaxed().with_parameters({"transition": means})


@contextmanager
def naming_lines(table: DataFile, has_known_states: bool) -> Iterator[None]:
    """Within this, the error about a row that no path can explain says where that is."""
    try:
        yield
    except ImpossibleDataError as error:
        raise impossible(table.place(error.row), has_known_states) from None


def impossible(place: str, has_known_states: bool) -> ValueError:
    """The error about a row of a file that no path of states can explain."""
    return ValueError(
        f"the model gives probability zero to {place}, after the rows before it; correct the row"
        + (" or the known states" if has_known_states else "")
        + ", or fit a model that allows such rows and moves"
    )


def decode(
    source: Source, table: DataFile, named: NamedModel, known: np.ndarray | None
) -> Decoding:
    model = named.model
    data = table.data(states=known, step=source.step).evolve(positions=None)
    prepared = model.prepare(data)
    with naming_lines(table, known is not None):
        log_likelihood, probabilities = model.scored_posterior(prepared)
    path = prepared.data.in_given_order(model.scored_path(prepared)[1])
    probabilities = prepared.data.in_given_order(probabilities)
    return Decoding(
        source, table, named, data, prepared, known, path, probabilities, log_likelihood
    )


def saved_model_for(path: Path, source: Source, stationary: bool) -> tuple[NamedModel, Source]:
    """The model in a file, and the source with the columns that it reads, in its order.

    Without columns, those that the model was fitted to are read.
    """
    named = load_named(path)
    if stationary:
        if not isinstance(named.model, HMM):
            raise ValueError(f"--stationary applies to a chain; {path} holds a mixture")
        named = replace(named, model=made_stationary(named.model).relaxed())
    source = replace(source, columns=source.columns or named.columns)
    if len(source.columns) != (needed := named.model.emission.n_features):
        raise ValueError(
            f"the model in {path} takes {needed} column{'s' * (needed > 1)}; "
            "name that many with --columns, in the model's order"
        )
    if order := order_by_name(source.columns, named.columns):
        source = replace(source, columns=tuple(source.columns[place] for place in order))
    return named, source


def apply_model(named: NamedModel, source: Source) -> Decoding:
    """Decode a file with a saved model. Both are as `saved_model_for` gives them."""
    source = source.as_fitted(named.reading)
    table = source.read([alphabet or False for alphabet in alphabets(named.model.emission)])
    if np.isnan(table.x).all():
        raise ValueError(f"{source.path}: column {table.names[0]!r} has no values")
    table = table.with_covariates(named.covariates)
    return decode(source, table, named, source.known_states(table, named.states)[0])
