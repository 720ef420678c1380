"""The threads that share out segments of data. Kernels release the GIL, so they run at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cache, partial, reduce
from numbers import Integral
from operator import add
from typing import Any, TypeVar

import numpy as np

from emlab.compute.arrays import Ints, free_large_scratch
from emlab.compute.jit import kernel
from emlab.compute.turns import in_python, watch

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
_NANOSECONDS_AWAKE = 400_000  # Long enough for the M-step between two passes.

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Use this many threads, or with None the default. Results do not depend on it."""
    global _chosen
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= MAX_THREADS):
        raise ValueError(
            f"count is {count!r}; give a whole number from 1 to {MAX_THREADS}, or None"
        )
    _chosen = count


def get_threads() -> int:
    """The number of threads that the engine uses."""
    if _chosen is not None:
        return _chosen
    return default_threads()


def default_threads() -> int:
    """One for each usable core, or fewer if OMP_NUM_THREADS says so."""
    limit = min(len(usable_cores()), MAX_THREADS)
    # OpenMP takes a list, of which the first entry is for the outermost threads.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked), limit) if asked.isdecimal() and int(asked) > 0 else limit


def usable_cores() -> list[int]:
    """The cores that this process may run on, and no more than its container may keep busy."""
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    return cores[: _core_limit(len(cores))]


@cache
def _core_limit(n_allowed: int) -> int:
    """joblib reads a container's limit from files, which is too slow to do for every pass."""
    import joblib

    return min(joblib.cpu_count(), n_allowed)


@kernel
def _watch(pending: Ints) -> None:
    watch(pending, _NANOSECONDS_AWAKE)


class _Signal:
    """One thread's word to another, which stays awake for it briefly before it goes to sleep."""

    def __init__(self) -> None:
        self._pending, self._lock = np.empty(1, np.int64), threading.Lock()
        self._pending[0] = 1
        self._lock.acquire()
        self.word: Any = None

    def send(self, word: Any) -> None:
        """Python looks for Ctrl-C only around calls and loops, so this is done whole or not."""
        self.word = word
        self._pending[0] = 0
        self._lock.release()

    def wait(self) -> None:
        if self._pending[0]:
            _watch(self._pending)
        if not self._lock.acquire(blocking=False):
            in_python.value = 0
            self._lock.acquire()
            in_python.value = 1
        self._pending[0] = 1


class _Helper:
    """A thread that runs one task at a time.

    A pass can be over in 200 microseconds, of which an executor's futures would take a third.
    """

    def __init__(self) -> None:
        # Its word is what to do, which must raise nothing, and the signal to send afterwards.
        self.begin = _Signal()
        _watch(np.zeros(1, np.int64))  # Compiled here, or a fork could catch the helper at it.
        threading.Thread(target=self._serve, name="emlab", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.begin.wait()
            task, done = self.begin.word
            task()
            self.begin.word = task = None  # Idle again, and with no hold on the caller's data.
            done.send(True)


class _Pool:
    """The helpers of one process: a forked child inherits the objects but not their threads."""

    def __init__(self, process: int) -> None:
        self.helpers: list[_Helper] = []
        self.lock = threading.Lock()

    def start(self, task: Callable[[], None], wanted: int, limit: int) -> list[_Signal]:
        """Give the task to up to so many, but never so that more than `limit` are at work.

        Each signal comes when one has ended. A helper is taken only by getting its task, so Ctrl-C
        cannot leave it taken for good.
        """
        with self.lock:
            idle = [helper for helper in self.helpers if helper.begin.word is None]
            signals = []
            for _ in range(min(wanted, limit - (len(self.helpers) - len(idle)))):
                if not idle:
                    idle.append(_Helper())
                    self.helpers += idle
                signals.append(done := _Signal())
                idle.pop().begin.send((partial(copy_context().run, task), done))
            return signals


_pool = cache(_Pool)  # Called with the process's id, so that a forked child gets its own.


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """[function(item) for item in items], shared between the calling thread and idle helpers.

    As in that loop, the error raised is the first item's that fails, and the caller's
    `np.errstate` holds. Ctrl-C does not wait for the items that helpers have begun.
    """
    if len(items) < 2 or (threads := get_threads()) < 2:
        found = list(map(function, items))
        free_large_scratch()
        return found
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))

    def work(caught: type[BaseException]) -> None:
        try:
            for index in waiting:
                results[index] = function(items[index])
        except caught as error:
            errors[index] = error
        finally:
            for _ in waiting:  # After an error or Ctrl-C, leave the others nothing to start.
                pass
            free_large_scratch()

    busy = _pool(os.getpid()).start(partial(work, BaseException), len(items) - 1, threads - 1)
    work(Exception)
    for done in busy:
        done.wait()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


def run_jobs(job: Callable[[Item], Result], items: Sequence[Item], threaded: bool) -> list[Result]:
    """Independent jobs, such as fits: shared out if `threaded`, else on the caller's thread."""
    return each(job, items) if threaded else [job(item) for item in items]


def in_runs(count: int, limit: int) -> list[range]:
    """The numbers below `count`, in at most `limit` runs of about the same length."""
    n_runs = min(count, limit)
    return [range(run * count // n_runs, (run + 1) * count // n_runs) for run in range(n_runs)]


def sums_of_runs(function: Callable[[int], Any], count: int, limit: int) -> list[Any]:
    """function(i) for each i below `count`, added up within each of `in_runs` as they come."""
    if count <= limit:
        return each(function, range(count))
    return each(lambda run: reduce(add, map(function, run)), in_runs(count, limit))
