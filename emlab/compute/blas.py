"""Keeping BLAS to the thread that calls it.

After one product of modest size, OpenBLAS's threads spin for a while in wait for the next. A search
makes such products all the time, so they would keep every core busy for no gain, and slow the
engine's own threads.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

# The limit is the whole process's. Of holds that overlap, the first sets it and the last lifts it.
_lock = threading.Lock()
_holders: set[object] = set()
_limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within this, NumPy's linear algebra uses no threads of its own."""
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_libraries().limit(limits=1))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()


@cache
def _libraries() -> Any:
    """Finding them takes milliseconds, which is as long as a small fit."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
