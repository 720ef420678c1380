"""Opening a file whose rows stay on disk, or with the workers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.analysis.decoding import impossible
from emlab.analysis.source import Source
from emlab.compute.arrays import Ints
from emlab.data import Data, cells, formats
from emlab.data.chunks import opening
from emlab.data.chunks.labels import Coding, distinct_cells
from emlab.data.chunks.paths import is_parquet
from emlab.data.chunks.table import Table, TableStore
from emlab.data.files import Symbols, read_symbols
from emlab.data.frames import split_frame
from emlab.data.sheet import folded
from emlab.data.values import BadValueError
from emlab.models import ImpossibleDataError

if TYPE_CHECKING:
    from emlab.data.chunks.parquet import ParquetTable


@dataclass(frozen=True)
class Stream:
    """The `source` has its columns' names as the table spells them."""

    source: Source
    table: Table
    data: Data

    def known_states(self, names: Sequence[str] | None) -> tuple[Ints | None, tuple[str, ...]]:
        """As `Source.known_states`."""
        if not (column := self.source.known):
            return None, ()
        found = cells.labels(distinct_cells(self.table, column, self.source.style), 0, names)[1]
        parts = (Coding(found)(frame[column]).cat.codes for frame in self.table.frames([column]))
        return np.concatenate(list(parts)), tuple(map(str, found))

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Within this, an error about a row says where that is in the file."""
        try:
            yield
        except BadValueError as error:
            raise ValueError(
                f"{self.source.path}, line {self._line(error.row)}: {error.value!r} in column "
                f"{self.source.columns[error.column]!r} does not suit this emission: {error.rule}"
            ) from None
        except ImpossibleDataError as error:
            place = f"line {self._line(error.row)} of {self.source.path}"
            raise impossible(place, bool(self.source.known)) from None

    def _line(self, row: int) -> int:
        return int(self.table.lines(np.array([row]))[0])


def may_be_streamed(path: Path, on_cluster: bool) -> bool:
    if on_cluster and not is_parquet(path):
        raise ValueError(f"--scheduler needs a Parquet file or folder, which {path} is not")
    return is_parquet(path) or formats.is_long_text(path)


def open_stream(
    source: Source, symbols: Sequence[Symbols], unable: dict[str, Any], on_cluster: bool
) -> Stream | None:
    """None for a file that is to be read whole. `unable` has the options that need it to be."""
    from emlab.data.chunks.parquet import ParquetTable  # Slow to import.

    path = source.path
    unable = {"--time": source.time, "--step": source.step not in (None, "row"), **unable}
    if not is_parquet(path):
        _refuse(source, unable)
        return _of_text(source, symbols)
    must_stream = on_cluster or path.is_dir() or path.stat().st_size > formats.MAX_BYTES
    try:
        table = ParquetTable(path, with_index=False)
        if not must_stream and table.n_rows * len(table.names) <= opening.LARGE:
            return None
        _refuse(source, unable | {"--missing": source.style.missing})
        return _of_parquet(source, table, symbols, on_cluster)
    except ValueError:
        if must_stream:
            raise
        return None  # A file that is read whole has every feature, and the fuller messages.


def _refuse(source: Source, unable: dict[str, Any]) -> None:
    if needing := [name for name, is_given in unable.items() if is_given]:
        raise ValueError(
            f"{needing[0]} needs all rows in memory, but {source.path} is read in chunks; only a "
            f"single file of up to {formats.MAX_BYTES // 10**6} MB can be held, without --scheduler"
        )
    if not source.columns:
        raise ValueError("--columns is missing; name the observed columns, with commas between")


def _of_text(source: Source, symbols: Sequence[Symbols]) -> Stream:
    from emlab.data.chunks.text import TextTable

    numeric = [name for name, kind in zip(source.columns, symbols, strict=True) if not kind]
    others = [source.known] if source.known else []
    table = TextTable(source.path, source.columns, numeric, source.sequence, others, source.style)
    source = _respelt(source, table.names)
    store = TableStore(table, source.columns, source.sequence, _codings(source, table, symbols))
    return Stream(source, table, Data(store, step="row"))


def _of_parquet(
    source: Source, table: "ParquetTable", symbols: Sequence[Symbols], on_cluster: bool
) -> Stream:
    spelt = {folded(name): name for name in table.names} | {name: name for name in table.names}
    asked = [*source.columns, *filter(None, [source.sequence, source.known])]
    names = [spelt.get(name) or spelt.get(folded(name), name) for name in asked]
    split_frame(table.head(), names, None, None)  # It names a column that is absent or repeated.
    source = _respelt(source, names)
    for name, kind in zip(source.columns, symbols, strict=True):
        if not kind and not table.holds_numbers(name):
            raise ValueError(f"{source.path}: column {name!r} must be stored as numbers")
    columns, sequence, codings = source.columns, source.sequence, _codings(source, table, symbols)
    if on_cluster:
        frame = table.on_dask([*columns, *filter(None, [sequence])], codings)
        return Stream(source, table, Data(frame, columns=columns, sequence=sequence, step="row"))
    return Stream(source, table, Data(TableStore(table, columns, sequence, codings), step="row"))


def _respelt(source: Source, names: Sequence[str]) -> Source:
    """`names` are those of the observed columns, then any sequence's, then any known states'."""
    count = len(source.columns)
    sequence, known = source.sequence and names[count], source.known and names[-1]
    return replace(source, columns=tuple(names[:count]), sequence=sequence, known=known)


def _codings(source: Source, table: Table, symbols: Sequence[Symbols]) -> dict[str, Coding]:
    return {
        name: Coding(read_symbols(distinct_cells(table, name, source.style), 0, kind)[1])
        for name, kind in zip(source.columns, symbols, strict=True)
        if kind
    }
