"""Reading a mapped array or a Dask array from its first row to its last."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from emlab.compute.arrays import Array
from emlab.data.chunks.mapped import MappedStore


def in_batches(array: Any) -> Iterator[Array]:
    """The rows in parts, of which memory holds one at a time."""
    if not isinstance(array, np.ndarray):
        yield from (block.compute() for block in array.blocks)
        return
    store = MappedStore(array)
    for begin, end in pairwise(store.bounds(1).tolist()):
        batch = np.array(array[begin:end])
        store.give_back(begin, end)
        yield batch


class RowReader:
    """Hands out an array's rows in order, as many at a time as are asked for."""

    def __init__(self, array: Any) -> None:
        self._batches = in_batches(array)
        self._left = next(self._batches)

    def read(self, count: int) -> Array:
        while len(self._left) < count:
            self._left = np.concatenate([self._left, next(self._batches)])
        rows, self._left = self._left[:count], self._left[count:]
        return rows
