"""Small jobs shared between copies of this process.

A fit to a few hundred rows, or a picture, spends its time in Python, where threads must take
turns. A forked copy starts at once, with everything already imported. Only the commands do this:
a library should not fork its caller.
"""

import io
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, NoReturn, TypeVar

from emlab.compute.threads import get_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

SMALL = 5000  # Rows. With more, a job is mostly in kernels, which threads share out.
_MAX_PROCESSES = 4
_MAX_ITEMS = 256  # An item's number is one byte.


def each_forked(
    function: Callable[[Item], Result],
    jobs: Iterable[Item],
    meanwhile: Callable[[], object] | None = None,
) -> list[Result]:
    """[function(job) for job in jobs], of which copies of this process work out some.

    This process first calls `meanwhile`. The function must change nothing, and the slowest jobs
    should come first. Whatever a copy does not deliver is worked out here, so errors and warnings
    come as they would from the loop. Forking is safe only on Linux; elsewhere this is the loop.
    """
    items = list(jobs)
    n_copies = min(get_threads(), _MAX_PROCESSES, len(items) + bool(meanwhile)) - 1
    results: dict[int, Result] = {}
    if sys.platform == "linux" and n_copies > 0 and len(items) <= _MAX_ITEMS:
        results = _share(function, items, meanwhile, n_copies)
    return [results[i] if i in results else function(item) for i, item in enumerate(items)]


def _share(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    meanwhile: Callable[[], object] | None,
    n_copies: int,
) -> dict[int, Result]:
    with ExitStack() as stack:
        # The queue is a pipe of the items' numbers, from which each process reads its next one.
        queue, filling = _pipe(stack)
        filling.write(bytes(range(len(items))))
        filling.close()

        parent = os.getpid()
        results: dict[int, Result] = {}

        def work() -> dict[int, Result]:
            # A copy that outlives this process, as when that is killed, begins nothing more.
            while parent in (os.getpid(), os.getppid()) and (ticket := queue.read(1)):
                results[ticket[0]] = function(items[ticket[0]])
            return results

        deliveries = []
        for _ in range(n_copies):
            delivery, sending = _pipe(stack)
            try:
                copy = os.fork()
            except OSError:  # No room for another process.
                break
            if copy == 0:
                delivery.close()
                _serve(work, sending)
            sending.close()
            stack.callback(_end, copy)
            deliveries.append(delivery)
        if meanwhile:
            meanwhile()
        try:
            work()
        except (
            Exception
        ):  # A copy may have had an earlier job that fails. The loop finds the first.
            return results
        for delivery in deliveries:
            try:
                results.update(pickle.loads(delivery.read()))
            except (EOFError, pickle.UnpicklingError):  # The copy gave up.
                continue
        return results


def _pipe(stack: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    """The end to read, which reads no further than it is asked to, and the end to write."""
    reading, writing = os.pipe()
    return stack.enter_context(open(reading, "rb", 0)), stack.enter_context(open(writing, "wb"))


def _serve(work: Callable[[], Any], sending: BinaryIO) -> NoReturn:
    """A copy's whole life. It says nothing, and gives up at an error or a warning."""
    try:
        sys.stderr = io.StringIO()
        warnings.showwarning = lambda *_, **__: os._exit(1)
        pickle.dump(work(), sending)
        sending.flush()
    finally:
        os._exit(0)


def _end(copy: int) -> None:
    with suppress(OSError):  # Where SIGCHLD is ignored, the system has cleared it away already.
        os.kill(copy, signal.SIGKILL)
        os.waitpid(copy, 0)
