"""Which of the things that users pass as `x` are read in chunks."""

import os
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from emlab.data.chunks.mapped import MappedStore
from emlab.data.chunks.paths import PARQUET

LARGE = 2**22  # A file with at most so many values is simply read, and then has every feature.


def may_be_in_chunks(x: Any) -> bool:
    """Whether `x` is a path, or is or lists a Dask collection or a large mapped array."""
    if isinstance(x, list | tuple):
        return any(may_be_in_chunks(first) for first in x[:1] if hasattr(first, "shape"))
    if isinstance(x, np.memmap):
        is_mapped = getattr(x, "_mmap", None) is not None  # A copy of a memmap is one only by type.
        return is_mapped and x.size > LARGE and x.dtype.kind in "biuf"
    if isinstance(x, str):
        return x.lower().endswith(PARQUET) or os.path.exists(x)
    # By its module, since xarray's arrays pass for Dask collections even when they are in memory.
    is_dask = hasattr(type(x), "npartitions") and type(x).__module__.startswith("dask")
    return is_dask or isinstance(x, PathLike)


def opened(x: Any, columns: Any, sequence: str | None) -> Any:
    """The `Store` for something that `may_be_in_chunks`; or for a small file, its DataFrame."""
    if isinstance(x, list | tuple):
        warnings.warn(
            "a list of sequences needs all rows in memory; to have them read in chunks, put them "
            "end to end in one file or Dask array, and give lengths",
            RuntimeWarning,
            stacklevel=3,
        )
        return x
    if isinstance(x, np.memmap):
        return MappedStore(x) if columns is None and sequence is None else x
    if isinstance(x, str | PathLike):
        from emlab.data.chunks.parquet import ParquetTable
        from emlab.data.chunks.table import TableStore

        table = ParquetTable(Path(x))
        if table.n_rows * len(table.names) <= LARGE:
            return table.whole()
        return TableStore(table, columns, sequence)
    from emlab.data.chunks.cluster import DaskStore

    return DaskStore(x, columns, sequence)
