"""`emlab fit` and `emlab apply` on Parquet data that are too large to hold.

The file is read in chunks for the fit, and once more beside the states as they are written.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emlab.analysis.decoding import saved_model_for
from emlab.analysis.fitting import Request, family_by_column, search_request
from emlab.analysis.saved import NamedModel, alphabets
from emlab.analysis.source import Source
from emlab.data import Data
from emlab.data.chunks import opening
from emlab.data.chunks.digest import witnesses
from emlab.data.formats import MAX_BYTES
from emlab.data.sheet import folded
from emlab.data.values import BadValueError
from emlab.fitting.fit import Fit
from emlab.fitting.selection import Selection

if TYPE_CHECKING:
    from emlab.data.chunks.parquet import ParquetTable


@dataclass(frozen=True)
class Stream:
    """A file whose rows stay on disk, or with the workers."""

    source: Source
    table: "ParquetTable"
    data: Data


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


def _open(
    source: Source, takes_symbols: Sequence[bool], unable: dict[str, Any], on_cluster: bool
) -> Stream | None:
    """None for a file that is to be read whole. `unable` has the options that need it to be."""
    from emlab.data.chunks.parquet import ParquetStore, ParquetTable  # Slow to import.

    path = source.path
    must_stream = on_cluster or path.is_dir() or path.stat().st_size > MAX_BYTES
    try:
        table = ParquetTable(path, with_index=False)
        if not must_stream and table.n_rows * len(table.names) <= opening.LARGE:
            return None
        roles = {
            "--time": source.time,
            "--known-states": source.known,
            "--missing": source.style.missing,
        }
        if needing := [name for name, is_given in (roles | unable).items() if is_given]:
            raise ValueError(
                f"{needing[0]} needs all rows in memory, but {path} is read in chunks; only a "
                f"single file of up to {MAX_BYTES // 10**6} MB can be held, without --scheduler"
            )
        if not source.columns:
            raise ValueError("--columns is missing; name the observed columns, with commas between")
        spelt = {folded(name): name for name in table.names} | {name: name for name in table.names}
        columns = [spelt.get(name) or spelt.get(folded(name), name) for name in source.columns]
        sequence = source.sequence and spelt.get(folded(source.sequence), source.sequence)
        for name, is_symbolic in zip(columns, takes_symbols, strict=True):
            if name in table.names and not is_symbolic and not table.holds_numbers(name):
                raise ValueError(f"{path}: column {name!r} must be stored as numbers")
        if on_cluster:
            frame = table.on_dask([*columns, *filter(None, [sequence])])
            data = Data(frame, columns=columns, sequence=sequence, step="row")
        else:
            data = Data(ParquetStore(table, columns, sequence), step="row")
    except ValueError:
        if must_stream:
            raise
        return None  # A file that is read whole has every feature, and the fuller messages.
    return Stream(replace(source, columns=tuple(columns), sequence=sequence), table, data)


def _is_parquet(path: Path, on_cluster: bool) -> bool:
    if path.is_dir() or (path.is_file() and path.suffix.lower() in opening.PARQUET):
        return True
    if on_cluster:
        raise ValueError(f"--scheduler needs a Parquet file or folder, which {path} is not")
    return False


@contextmanager
def _naming_cells(stream: Stream) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise ValueError(
            f"{stream.source.path}, row {error.row + 1:,}: {error.value!r} in column "
            f"{stream.source.columns[error.column]!r} does not suit this emission: {error.rule}"
        ) from None


def fit_stream(source: Source, request: Request, on_cluster: bool) -> StreamedDecoding | None:
    """None if the file is one to read whole."""
    if not _is_parquet(source.path, on_cluster):
        return None
    unable: dict[str, Any] = {
        **{f"--{name}": True for name in request.formulas},
        "--lags": request.lags,
        "--shared": request.shared,
        "--exposure": request.exposure,
        "--criterion held_out": request.criterion == "held_out",
        "--structure left_to_right": request.structure == "left_to_right",
    }
    emissions = family_by_column(source, request) if source.columns else ()
    is_symbolic = [name == "categorical" for name in emissions]
    if (stream := _open(source, is_symbolic, unable, on_cluster)) is None:
        return None
    labels = {d: _labels(stream, d, request) for d in np.flatnonzero(is_symbolic).tolist()}
    with _naming_cells(stream):
        fit, selection = search_request(stream.source, request, stream.data, labels=labels)
    named = NamedModel(fit.model, tuple(map(str, range(fit.model.n_states))))
    decoding = _decode(stream, named)
    return replace(decoding, fit=fit, selection=selection, criterion=request.criterion)


def _labels(stream: Stream, column: int, request: Request) -> list[Any]:
    """The symbols of a categorical column. Numbers are symbols too, wherever they count from."""
    name = stream.source.columns[column]
    symbols: Any = request.symbols
    if not symbols:
        assert stream.data.store is not None
        rows = witnesses(stream.data.store, symbolic=(column,)).values
        symbols = sorted(set(pd.DataFrame(rows).iloc[:, column].dropna()))
    if not stream.table.holds_numbers(name):
        return list(symbols)
    if any(float(symbol) % 1 for symbol in symbols):
        raise ValueError(
            f"column {name!r} holds fractions, which are no symbols; change --emission"
        )
    return [int(float(symbol)) for symbol in symbols]


def apply_to_stream(path: Path, source: Source, stationary: bool) -> StreamedDecoding | None:
    """None if the file is one to read whole."""
    if not _is_parquet(source.path, False):
        return None
    named, source = saved_model_for(path, source, stationary)
    is_symbolic = [bool(alphabet) for alphabet in alphabets(named.model.emission)]
    model = named.model
    unable = {"a model with covariates or lags": model.designs or model.emission.n_inputs}
    if (stream := _open(source, is_symbolic, unable, False)) is None:
        return None
    # The columns are in the model's order by now, whatever they are called.
    return _decode(stream, replace(named, model=model.evolve(columns=stream.source.columns)))


def _decode(stream: Stream, named: NamedModel) -> StreamedDecoding:
    model, data = named.model, stream.data
    with _naming_cells(stream):
        path, probabilities = model.decode(data), model.posterior(data)
        return StreamedDecoding(stream, named, path, probabilities, model.log_likelihood(data))
