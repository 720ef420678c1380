"""`emlab fit` and `emlab apply` on a file that is too large to hold.

The file is read in chunks for the fit, and once more beside the states as they are written.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emlab.analysis.chunked_file import Stream, may_be_streamed, open_stream
from emlab.analysis.fitting import search_request, settle_states, state_names
from emlab.analysis.request import Request, symbols_by_column
from emlab.analysis.saved import NamedModel, alphabets
from emlab.analysis.source import Source
from emlab.data import Data
from emlab.data.chunks.digest import witnesses
from emlab.data.files import Symbols
from emlab.data.shorthand import as_data
from emlab.fitting.fit import Fit
from emlab.fitting.selection import Selection


@dataclass(frozen=True)
class StreamedDecoding:
    """`Decoding` for a `Stream`. Its arrays are mapped, or are Dask's."""

    stream: Stream
    named: NamedModel
    path: Any  # (N,)
    probabilities: Any  # (N, K)
    log_likelihood: float
    fit: Fit[Any] | None = None
    selection: Selection | None = None
    criterion: str = "bic"


def fit_stream(source: Source, request: Request, on_cluster: bool) -> StreamedDecoding | None:
    """None if the file is one to read whole."""
    if not may_be_streamed(source.path, on_cluster):
        return None
    unable: dict[str, Any] = {
        **{f"--{name}": True for name in request.formulas},
        "--lags": request.lags,
        "--shared": request.shared,
        "--exposure": request.exposure,
        "--criterion held_out": request.criterion == "held_out",
        "a --structure with no way back": request.never_returns,
    }
    symbols = symbols_by_column(source, request) if source.columns else []
    if (stream := open_stream(source, symbols, unable, on_cluster)) is None:
        return None
    source = stream.source
    if empty := _empty_columns(stream):
        raise ValueError(f"{source.path}: column {empty[0]!r} has no values")
    known, labels = stream.known_states(None)
    counts, known, labels = settle_states(source, request, stream.data.lengths, known, labels)
    data = as_data(stream.data, states=known, in_chunks=True)
    with stream.naming_lines():
        fit, selection = search_request(source, request, data, counts)
    named = NamedModel(fit.model, state_names(labels, fit), source.reading)
    decoding = _decode(stream, data, named)
    return replace(decoding, fit=fit, selection=selection, criterion=request.criterion)


def apply_to_stream(named: NamedModel, source: Source) -> StreamedDecoding | None:
    """None if the file is one to read whole."""
    if not may_be_streamed(source.path, False):
        return None
    # Rows in chunks have no times.
    source = source.as_fitted({k: v for k, v in named.reading.items() if k != "time"})
    model = named.model
    symbols: list[Symbols] = [alphabet or False for alphabet in alphabets(model.emission)]
    unable = {"a model with covariates or lags": model.designs or model.emission.n_inputs}
    if (stream := open_stream(source, symbols, unable, False)) is None:
        return None
    if len(empty := _empty_columns(stream)) == len(source.columns):
        raise ValueError(f"{source.path}: column {empty[0]!r} has no values")
    data = as_data(stream.data, states=stream.known_states(named.states)[0], in_chunks=True)
    # The columns are in the model's order by now, whatever they are called.
    return _decode(stream, data, replace(named, model=model.evolve(columns=stream.source.columns)))


def _empty_columns(stream: Stream) -> list[str]:
    assert stream.data.store is not None
    is_empty = pd.DataFrame(witnesses(stream.data.store).values).isna().all()
    return [stream.source.columns[column] for column in np.flatnonzero(is_empty)]


def _decode(stream: Stream, data: Data, named: NamedModel) -> StreamedDecoding:
    model = named.model
    with stream.naming_lines():
        path, probabilities = model.decode(data), model.posterior(data)
        return StreamedDecoding(stream, named, path, probabilities, model.log_likelihood(data))
