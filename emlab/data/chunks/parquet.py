"""A Parquet file, or a folder of them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from emlab.data.chunks.paths import is_parquet
from emlab.data.chunks.table import Codings, Table, coded

_BATCH_CELLS = 2**18
_PART_CELLS = 2**22  # About how many a Dask partition has, where the row groups allow it.
_UNNAMED = "__index_level_", "__null_dask_index__"  # How pandas and Dask store an unnamed index.


class ParquetTable(Table):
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
            remedy = "for a .npy file pass numpy.load(path, mmap_mode='r'), and else use read_data"
            if is_parquet(path):
                remedy = "write it again, or name another file"
            raise ValueError(f"{path} cannot be read as Parquet ({error}); {remedy}") from None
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
        for part in self._parts(names):
            yield from part.frames()

    def on_dask(self, names: Sequence[str], codings: Codings) -> Any:
        """The same rows as a Dask frame. Its workers must find the files at the same paths."""
        import dask.dataframe as dd

        empty, read = (
            coded(next(self.frames(names))[:0], codings),
            partial(_Part.whole, codings=codings),
        )
        return dd.from_map(read, list(self._parts(names)), meta=empty, enforce_metadata=False)

    def head(self) -> pd.DataFrame:
        """The first rows, with any index that pandas stored."""
        return self._indexed(next(self.frames(self.names)))

    def whole(self) -> pd.DataFrame:
        return self._indexed(pd.concat(self.frames(self.names), ignore_index=True))

    def _indexed(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not self._index:
            return frame
        names = [None if name.startswith(_UNNAMED) else name for name in self._index]
        return frame.set_index(self._index).rename_axis(names)

    def holds_numbers(self, name: str) -> bool:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        # A file in which the column is empty throughout may give it no type.
        schemas = chain([self.schema], (file.physical_schema for file in self._files))
        stored = (schema.field(name).type for schema in schemas if name in schema.names)
        own = next((kind for kind in stored if not pa.types.is_null(kind)), pa.float64())
        return any(is_kind(own) for is_kind in kinds)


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

    def whole(self, codings: Codings) -> pd.DataFrame:
        return coded(pd.concat(self.frames(), ignore_index=True), codings)


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
