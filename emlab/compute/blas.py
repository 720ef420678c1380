"""Keeping BLAS to the thread that calls it.

After one product of modest size, OpenBLAS's threads spin for a while in wait for the next. A search
makes such products all the time, so they would keep every core busy for no gain, and slow the
engine's own threads.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within this, NumPy's linear algebra uses no threads of its own, if the main thread asks.

    The limit is the whole process's. If every thread could set it, two whose holds overlap would
    restore each other's values, and might leave it at one for good.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> Any:
    """Finding them takes milliseconds, which is as long as a small fit."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
