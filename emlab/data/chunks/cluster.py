"""A Dask array or frame. Jobs go to the workers that hold their rows.

Everything on the workers is the result of a task, never scattered, so Dask can make it again if a
worker dies.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import dask
import numpy as np

from emlab.compute.arrays import Ints
from emlab.data.arrays import read_observed
from emlab.data.chunks.sequences import Runs, offsets_of_runs, runs_in
from emlab.data.chunks.store import Job, Output, Store, joined
from emlab.data.clock import index_times
from emlab.data.frames import split_frame
from emlab.data.values import Raw

_TASK_NUMBERS = 2**24  # About the most that a task's observations and densities come to.
_AT_ONCE = 1024  # Tasks that are sent together, and whose results wait together.
_EDGE = 4096  # Parts of a block with at most so many rows are kept, for its neighbours' halos.


class _Block(NamedTuple):
    """A block or a partition, as it stays on a worker."""

    values: Raw
    runs: Runs | None = None
    is_timed: bool = False


def _read(part: Any, columns: list[Any] | None, sequence: str | None) -> _Block:
    if columns is None:
        return _Block(read_observed(part, None).values)
    runs = None if sequence is None else runs_in(part[sequence])
    # With a frequency no step is absent within this partition, but some may be between two.
    is_timed = hasattr(part.index, "freq") or index_times(part.index, None) is not None
    return _Block(read_observed(part[columns], None).values, runs, is_timed)


def _facts(block: _Block) -> tuple[int, Runs | None, bool]:
    return len(block.values), block.runs, block.is_timed


def _copied(block: _Block, rows: slice) -> _Block:
    return _Block(block.values[rows].copy())


class _Task:
    """A job's function, and the rows that it takes of each block. Dask does not look inside."""

    def __init__(self, function: Callable[[Raw], Any], rows: list[slice]) -> None:
        self.function, self.rows = function, rows


def _run(task: _Task, *blocks: _Block) -> Any:
    return task.function(
        joined([b.values[rows] for b, rows in zip(blocks, task.rows, strict=True)])
    )


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, name=f"emlab{function.__name__}", pure=False)(*arguments)


def _current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:  # There is none.
        return None


class DaskStore(Store):
    way_to_load = "pass x.compute()"

    def __init__(self, x: Any, columns: Any, sequence: str | None) -> None:
        if hasattr(x, "npartitions") and hasattr(x, "index"):
            frame = x.to_frame() if x.ndim == 1 else x
            empty = split_frame(frame._meta, columns, sequence, None)[0]
            names = list(empty.columns)
            empty = empty if x.ndim == 2 else empty[names[0]]  # A Series gives no column's name.
            parts = frame[names + [sequence] * (sequence is not None)].to_delayed()
        else:
            if columns is not None or sequence is not None:
                raise ValueError("columns and sequence name the columns of a frame; give one as x")
            if x.ndim not in (1, 2):
                raise ValueError(f"x has shape {x.shape}; give (observations, columns)")
            empty, names = np.empty((0, *x.shape[1:])), None
            parts = (x.rechunk({1: -1}) if x.ndim == 2 else x).to_delayed().ravel()
        observed = read_observed(empty, None)
        self._client = _current_client()
        sources = [_call(_read, part, names, sequence) for part in parts]
        blocks = self._kept(sources)
        sizes, runs, timed = zip(*dask.compute(*(_call(_facts, b) for b in blocks)), strict=True)
        if not sum(sizes):
            raise ValueError("x has no observations; give at least one")
        self._sources, self._blocks = list(compress(sources, sizes)), list(compress(blocks, sizes))
        self._bounds = np.unique(np.cumsum([0, *sizes]))
        self._edges: dict[tuple[int, int, int], Any] = {}
        self.shape, self.columns = (sum(sizes), observed.values.shape[1]), observed.columns
        self.is_timed = all(compress(timed, sizes))
        if sequence is not None:
            self.offsets = offsets_of_runs((own for own in runs if len(own.lengths)), sequence)

    def _kept(self, tasks: list[Any]) -> list[Any]:
        """On a cluster the results stay with the workers. Else they are made for each pass."""
        return tasks if self._client is None else self._client.persist(tasks, optimize_graph=False)

    def _follow_client(self) -> None:
        """A fit may outlive its cluster. The blocks are then made again where Dask now works."""
        if (client := _current_client()) is not self._client:
            self._client, self._edges = client, {}
            self._blocks = self._kept(self._sources)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None, "_edges": {}, "_blocks": self._sources}

    def bounds(self, n_states: int) -> Ints:
        most = max(_TASK_NUMBERS // (self.shape[1] + n_states), 1)
        cuts = [0]
        for low, high in pairwise(self._bounds.tolist()):
            count = -(-(high - low) // most)
            cuts += [low + (high - low) * part // count for part in range(1, count + 1)]
        return np.array(cuts)

    def _pieces(self, job: Job) -> list[tuple[int, int, int]]:
        """(block, begin, end) for each block that the job reads, with rows counted within it."""
        bounds = self._bounds
        blocks = range(bounds.searchsorted(job.begin, "right") - 1, bounds.searchsorted(job.end))
        return [
            (b, int(max(job.begin - bounds[b], 0)), int(min(job.end, bounds[b + 1]) - bounds[b]))
            for b in blocks
        ]

    def tasks(self, jobs: Sequence[Job]) -> list[Any]:
        """A job runs beside the block with most of its rows. Of others only those rows travel."""
        self._follow_client()
        pieces = [self._pieces(job) for job in jobs]
        homes = [max(own, key=lambda piece: piece[2] - piece[1]) for own in pieces]
        others = {p for own, home in zip(pieces, homes, strict=True) for p in own if p != home}
        cut = {
            (b, begin, end): _call(_copied, self._blocks[b], slice(begin, end))
            for b, begin, end in others - self._edges.keys()
        }
        if edges := [piece for piece in cut if piece[2] - piece[1] <= _EDGE]:
            self._edges.update(zip(edges, self._kept([cut[piece] for piece in edges]), strict=True))
        cut |= self._edges
        tasks = []
        for job, own, home in zip(jobs, pieces, homes, strict=True):
            rows = [slice(*piece[1:]) if piece == home else slice(None) for piece in own]
            blocks = [self._blocks[piece[0]] if piece == home else cut[piece] for piece in own]
            tasks.append(_call(_run, _Task(job.function, rows), *blocks))
        return tasks

    def map(self, jobs: Sequence[Job]) -> Iterator[Any]:
        for first in range(0, len(jobs), _AT_ONCE):
            yield from dask.compute(
                *self.tasks(jobs[first : first + _AT_ONCE]), optimize_graph=False
            )

    def output(self, bounds: Ints, entry: tuple[int, ...], dtype: type) -> Output:
        return _LazyOutput(self, bounds, entry, dtype)


def _part(function: Callable[[Raw], Any], place: int, values: Raw) -> Any:
    return function(values)[place]


class _LazyOutput(Output):
    """The workers drop the entries, and make them again from the last jobs when they are wanted."""

    def __init__(self, store: DaskStore, bounds: Ints, entry: tuple[int, ...], dtype: type) -> None:
        self.store, self.sizes, self.entry, self.dtype = store, np.diff(bounds), entry, dtype
        self.last: dict[int, Job] = {}

    def map(self, jobs: dict[int, Job]) -> Iterator[Any]:
        self.last |= jobs
        return self.store.map([_giving(job, 0) for job in jobs.values()])

    def result(self) -> Any:
        import dask.array as da

        tasks = self.store.tasks([_giving(self.last[c], 1) for c in range(len(self.sizes))])
        shapes = [(size, *self.entry) for size in self.sizes.tolist()]
        return da.concatenate(list(map(partial(da.from_delayed, dtype=self.dtype), tasks, shapes)))


def _giving(job: Job, place: int) -> Job:
    return job._replace(function=partial(_part, job.function, place))
