"""A table in files that can only be read forwards, as Parquet and text are.

To decode those takes longer than an E-step. So the observed columns are decoded once, into a
temporary file that is then mapped.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from emlab.compute.arrays import Floats, Ints
from emlab.compute.cached import cached
from emlab.data.chunks.mapped import MappedStore, Spool
from emlab.data.chunks.sequences import offsets_of_runs, runs_in
from emlab.data.chunks.store import Store
from emlab.data.clock import index_times
from emlab.data.frames import split_frame
from emlab.data.values import Raw

MAX_SYMBOLS = 2**16

# For some columns, a function that makes any part of the column a categorical.
Codings = Mapping[str, Callable[[pd.Series], pd.Series]]


class Table(ABC):
    """Named columns."""

    path: Path
    names: list[str]
    n_rows: int
    notes: Sequence[str] = ()  # What a user should know about how the file was read.

    @abstractmethod
    def frames(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """These columns, a batch of rows at a time."""

    @abstractmethod
    def holds_numbers(self, name: str) -> bool: ...

    def head(self) -> pd.DataFrame:
        """The first rows."""
        return next(self.frames(self.names))

    @property
    def header(self) -> Sequence[str]:
        """The names of all the file's columns."""
        return self.names

    def as_written(self) -> Iterator[pd.DataFrame]:
        """All the file's columns, in batches, to be copied into another file."""
        return self.frames(self.names)

    def lines(self, rows: Ints) -> Ints:
        """For a message, the lines of these ascending rows, were the table text under a header."""
        return rows + 2


def coded(frame: pd.DataFrame, codings: Codings) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, coding in codings.items():
        frame[name] = coding(frame[name])
    return frame


def too_many_symbols(name: Any) -> ValueError:
    return ValueError(
        f"column {name!r} holds more than {MAX_SYMBOLS:,} different values that would be "
        "symbols; convert it to numbers, or leave it out of the columns"
    )


class _Symbols:
    """Numbers for the symbols of a column, given as they turn up."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self.is_ordered = False  # Whether the file has an order for them, as for a categorical.

    def encode(self, column: pd.Series) -> Floats:
        self.is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
        own = column.astype("category").cat
        codes = [self.codes.setdefault(symbol, len(self.codes)) for symbol in own.categories]
        if len(self.codes) > MAX_SYMBOLS:
            raise too_many_symbols(column.name)
        return np.array([*codes, -1.0])[own.codes]

    def decode(self, codes: Floats) -> pd.Categorical:
        symbols = pd.Categorical.from_codes(codes.astype(np.int64), list(self.codes))
        return symbols if self.is_ordered else symbols.reorder_categories(sorted(self.codes))


class TableStore(MappedStore):
    way_to_load = "read them with pandas.read_parquet"
    columns: tuple[str, ...]

    def __init__(
        self, table: Table, columns: Any, sequence: str | None, codings: Codings | None = None
    ) -> None:
        self._codings = codings or {}
        head = table.head()
        self.columns = tuple(split_frame(head, columns, sequence, None)[0].columns)
        if not self.columns:
            raise ValueError("x has no columns; select at least one")
        self.is_timed = index_times(head.index, None) is not None
        self.shape = table.n_rows, len(self.columns)
        self._symbols = {
            name: _Symbols()
            for name in self.columns
            if name in self._codings or not table.holds_numbers(name)
        }
        if sequence is not None:
            runs = (runs_in(frame[sequence]) for frame in table.frames([sequence]))
            self.offsets = offsets_of_runs(runs, sequence)
        self._table = table

    @cached
    def array(self) -> np.memmap:  # type: ignore[override]
        spool, first = Spool(self.shape, np.float64), 0
        for frame in self._table.frames(self.columns):
            frame = coded(frame, self._codings)
            spool.write(first, np.column_stack([self._numbers(frame[n]) for n in self.columns]))
            first += len(frame)
        return spool.mapped()

    def _numbers(self, column: Any) -> Floats:
        if column.name in self._symbols:
            return self._symbols[column.name].encode(column)
        return column.astype(np.float64).to_numpy()

    def read(self, begin: int, end: int) -> Raw:
        rows = super().read(begin, end)
        if not self._symbols:
            return rows
        frame = pd.DataFrame(rows, columns=self.columns, copy=True)
        return frame.assign(
            **{n: own.decode(frame[n].to_numpy()) for n, own in self._symbols.items()}
        )

    def load(self, what: str) -> Raw:
        return Store.load(self, what)
