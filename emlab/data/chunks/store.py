"""What the engine needs of a place that holds observations: to run a function on some rows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Ints
from emlab.data.values import Raw


class Job(NamedTuple):
    """function(rows begin to end). It may run in another process, and more than once."""

    begin: int
    end: int
    function: Callable[[Raw], Any]


class Output(ABC):
    """A result with an entry for each row, which is made a chunk at a time and not held."""

    @abstractmethod
    def map(self, jobs: dict[int, Job]) -> Iterator[Any]:
        """`Store.map` for a job on each of some chunks, whose function gives (summary, entries).

        Only the summaries come back. A chunk's entries are those of the last job on it.
        """

    @abstractmethod
    def result(self) -> Any:
        """The entries of all the chunks, as an array of the store's own kind."""


class Store(ABC):
    """Observations (N, D) that are read a part at a time."""

    shape: tuple[int, int]
    columns: tuple[str, ...] | None = None
    offsets: Ints | None = None  # The sequences' bounds, if a column gave them.
    is_timed: bool = False  # Whether an index of times may show steps that have no row.
    way_to_load: str  # How a user brings the rows into memory.

    @abstractmethod
    def bounds(self, n_states: int) -> Ints:
        """Where to cut the rows into chunks, none empty, for a model with so many states."""

    @abstractmethod
    def map(self, jobs: Sequence[Job]) -> Iterator[Any]:
        """The jobs' results, in order."""

    @abstractmethod
    def output(self, bounds: Ints, entry: tuple[int, ...], dtype: type) -> Output:
        """For a result whose entries have this shape and type, from chunks with these bounds."""

    def load(self, what: str) -> Raw:
        """All the rows, for `what`, which cannot do without them. By default that is refused."""
        raise ValueError(
            f"{what} needs all rows in memory, but x is read in chunks; {self.way_to_load}, or see "
            "docs/large-data.md for what works in chunks"
        )

    def warn_of_loading(self, what: str) -> None:
        size = 8 * self.shape[0] * self.shape[1] / 1e6
        warnings.warn(
            f"{what} needs all rows in memory, and will take several times the {size:,.0f} MB of "
            f"x; {self.way_to_load} to have that without this warning",
            RuntimeWarning,
            stacklevel=2,
        )


def joined(parts: Sequence[Raw]) -> Raw:
    """Observations end to end. Columns go by position."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    import pandas as pd

    frames = [pd.DataFrame(part).set_axis(range(part.shape[1]), axis=1) for part in parts]
    return pd.concat(frames, ignore_index=True)
