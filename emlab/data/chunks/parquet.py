"""A Parquet file, or a folder of them.

To decode Parquet takes longer than an E-step, and it can only be read forwards. So the observed
columns are decoded once, into a temporary file that is then mapped.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from emlab.compute.arrays import Floats
from emlab.compute.cached import cached
from emlab.data.chunks.mapped import MappedStore, Spool
from emlab.data.chunks.sequences import offsets_of_runs, runs_in
from emlab.data.chunks.store import Store
from emlab.data.clock import index_times
from emlab.data.frames import split_frame
from emlab.data.values import Raw

_BATCH_CELLS = 2**18
_PART_CELLS = 2**22  # About how many a Dask partition has, where the row groups allow it.
_MAX_SYMBOLS = 2**16


class ParquetTable:
    """The rows of the files, in the order of their names, with part.2 before part.10.

    Without `with_index`, an index that pandas stored is a column like any other.
    """

    def __init__(self, path: Path, with_index: bool = True) -> None:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        self.path = path
        try:
            dataset = ds.dataset(path, format="parquet", partitioning="hive")
            self._files = sorted(dataset.get_fragments(), key=lambda file: _natural(file.path))
            self.n_rows: int = dataset.count_rows()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{path} cannot be read as Parquet ({error}); for other formats use read_data"
            ) from None
        if not self.n_rows:
            raise ValueError(f"{path} has no rows")
        self.schema = dataset.schema
        self.names: list[str] = self.schema.names
        stored = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self._index = [name for name in stored if isinstance(name, str) and with_index]

    def _parts(self, names: Sequence[str]) -> Iterator["_Part"]:
        for file in self._files:
            keys = ds.get_partition_keys(file.partition_expression)
            present = [*keys, *file.physical_schema.names]
            if absent := [name for name in names if name not in present]:
                raise ValueError(f"{file.path} has no column {absent[0]!r}")
            count = file.num_row_groups
            step = max(_PART_CELLS * count // max(file.metadata.num_rows * len(names), 1), 1)
            for first in range(0, count if file.metadata.num_rows else 0, step):
                groups = range(first, min(first + step, count))
                yield _Part(os.path.abspath(file.path), groups, keys, list(names))

    def frames(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """These columns, a batch of rows at a time."""
        for part in self._parts(names):
            yield from part.frames()

    def on_dask(self, names: Sequence[str]) -> Any:
        """The same rows as a Dask frame. Its workers must find the files at the same paths."""
        import dask.dataframe as dd

        empty = next(self.frames(names))[:0]
        return dd.from_map(
            _Part.whole, list(self._parts(names)), meta=empty, enforce_metadata=False
        )

    def head(self) -> pd.DataFrame:
        """The first rows, with any index that pandas stored."""
        return self._indexed(next(self.frames(self.names)))

    def whole(self) -> pd.DataFrame:
        return self._indexed(pd.concat(self.frames(self.names), ignore_index=True))

    def _indexed(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not self._index:
            return frame
        names = [None if name.startswith("__index_level_") else name for name in self._index]
        return frame.set_index(self._index).rename_axis(names)

    def holds_numbers(self, name: str) -> bool:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        return any(is_kind(self.schema.field(name).type) for is_kind in kinds)


@dataclass(frozen=True)
class _Part:
    """Some columns of some row groups of one file."""

    path: str
    groups: range
    keys: dict[str, Any]  # The columns that its folders give, as "site=3" does.
    names: list[str]

    def frames(self) -> Iterator[pd.DataFrame]:
        own = [name for name in self.names if name not in self.keys]
        size = max(_BATCH_CELLS // len(self.names), 1)
        with pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as opened:
            for batch in opened.iter_batches(size, list(self.groups), own, use_threads=False):
                frame = batch.to_pandas(ignore_metadata=True, use_threads=False)
                yield frame.assign(**self.keys)[self.names]

    def whole(self) -> pd.DataFrame:
        return pd.concat(self.frames(), ignore_index=True)


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


class _Symbols:
    """Numbers for the symbols of a column, given as they turn up."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}
        self.is_ordered = False  # Whether the file has an order for them, as for a categorical.

    def encode(self, column: pd.Series) -> Floats:
        self.is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
        own = column.astype("category").cat
        codes = [self.codes.setdefault(symbol, len(self.codes)) for symbol in own.categories]
        if len(self.codes) > _MAX_SYMBOLS:
            raise ValueError(
                f"column {column.name!r} holds more than {_MAX_SYMBOLS:,} different values that "
                "are not numbers; convert it, or leave it out of the columns"
            )
        return np.array([*codes, -1.0])[own.codes]

    def decode(self, codes: Floats) -> pd.Categorical:
        symbols = pd.Categorical.from_codes(codes.astype(np.int64), list(self.codes))
        return symbols if self.is_ordered else symbols.reorder_categories(sorted(self.codes))


class ParquetStore(MappedStore):
    way_to_load = "read them with pandas.read_parquet"
    columns: tuple[str, ...]

    def __init__(self, table: ParquetTable, columns: Any, sequence: str | None) -> None:
        head = table.head()
        self.columns = tuple(split_frame(head, columns, sequence, None)[0].columns)
        if not self.columns:
            raise ValueError("x has no columns; select at least one")
        self.is_timed = index_times(head.index, None) is not None
        self.shape = table.n_rows, len(self.columns)
        self._symbols = {name: _Symbols() for name in self.columns if not table.holds_numbers(name)}
        if sequence is not None:
            runs = (runs_in(frame[sequence]) for frame in table.frames([sequence]))
            self.offsets = offsets_of_runs(runs, sequence)
        self._table = table

    @cached
    def array(self) -> np.memmap:  # type: ignore[override]
        spool, first = Spool(self.shape, np.float64), 0
        for frame in self._table.frames(self.columns):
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
