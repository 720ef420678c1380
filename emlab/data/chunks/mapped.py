"""An array that is mapped from a file."""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from emlab.compute.arrays import Array, Ints
from emlab.data.arrays import read_observed
from emlab.data.chunks.store import Job, Output, Store
from emlab.data.values import Raw

CHUNK_NUMBERS = 2**21  # About how many a chunk's observations and densities come to.

_READ_AROUND = 2**21  # Bytes near one that is read, which the system may map along with it.


class MappedStore(Store):
    """Pages that have been read count as the process's memory, so each job gives its own back."""

    way_to_load = "pass numpy.asarray(x)"

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = len(array), read_observed(np.asarray(array[:1]), None).values.shape[1]

    def bounds(self, n_states: int) -> Ints:
        n_rows, n_columns = self.shape
        count = min(-(-n_rows * (n_columns + n_states) // CHUNK_NUMBERS), n_rows)
        return np.array([part * n_rows // count for part in range(count + 1)])

    def read(self, begin: int, end: int) -> Raw:
        return read_observed(np.asarray(self.array[begin:end]), None).values

    def map(self, jobs: Sequence[Job]) -> Iterator[Any]:
        for begin, end, function in jobs:
            result = function(self.read(begin, end))
            self.give_back(begin, end)
            yield result

    def give_back(self, begin: int, end: int) -> None:
        """Let go of the pages that hold these rows. They are read again when they are needed."""
        pages = getattr(self.array, "_mmap", None)
        # Under mode "c" the pages may hold changes that the file does not.
        if not hasattr(pages, "madvise") or getattr(self.array, "mode", "c") == "c":
            return
        assert pages is not None
        origin = byte_bounds(np.frombuffer(pages, np.uint8))[0]
        low, high = (address - origin for address in byte_bounds(self.array[begin:end]))
        low = max(low - _READ_AROUND, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        pages.madvise(mmap.MADV_DONTNEED, low, high + _READ_AROUND - low)

    def output(self, bounds: Ints, entry: tuple[int, ...], dtype: type) -> Output:
        return _FileOutput(self, bounds, Spool((self.shape[0], *entry), dtype))

    def load(self, what: str) -> Raw:
        """A mapped array is an array, so it is accepted wherever one is."""
        self.warn_of_loading(what)
        return self.read(0, self.shape[0])


class Spool:
    """An array in a temporary file, which has no name and is gone when nothing maps it."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self.shape, self.dtype = shape, dtype
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def write(self, first: int, rows: Array) -> None:
        rows = np.ascontiguousarray(rows, self.dtype)
        self._file.seek(first * rows[:1].nbytes)
        self._file.write(rows.data)

    def mapped(self) -> np.memmap:
        self._file.flush()
        return np.memmap(self._file, self.dtype, "r+", shape=self.shape)


class _FileOutput(Output):
    def __init__(self, store: Store, bounds: Ints, spool: Spool) -> None:
        self.store, self.bounds, self.spool = store, bounds, spool

    def map(self, jobs: dict[int, Job]) -> Iterator[Any]:
        results = self.store.map(list(jobs.values()))
        for chunk, (summary, entries) in zip(jobs, results, strict=True):
            self.spool.write(int(self.bounds[chunk]), entries)
            yield summary

    def result(self) -> np.memmap:
        return self.spool.mapped()
