"""Array types, and buffers whose rows start on a cache line."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emlab.compute.jit import brief_kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Array = NDArray[Any]
Numbers = ArrayLike | Sequence[Any]  # As users write them: [[0.9, 0.1], [0, 1]] is no ArrayLike.

T = TypeVar("T")

_LINE = 64
_MAX_VIEWS = 4096
_KEPT_BYTES = 2**26  # Of scratch memory, by a thread that has nothing to do.


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.memory: dict[str, Array] = {}
        self.views: dict[tuple[Any, ...], Any] = {}
        self.is_large = False


_buffers = _Buffers()

# glibc gives freed memory back to the system until it has seen a large block freed, and a fit of a
# few megabytes would then spend most of its time on page faults. This block is never touched.
np.empty(31 * 2**20, np.uint8)


@brief_kernel
def _to_next_line(memory: Array) -> int:
    """NumPy takes several times as long to tell an array's address."""
    return int(-np.int64(memory.ctypes.data) % _LINE)


def _aligned_bytes(size: int) -> Array:
    raw = np.empty(size + _LINE, np.uint8)
    return raw[_to_next_line(raw) :]


def aligned(rows: int, columns: int) -> Floats:
    """A new, uninitialised (rows, columns) array. A vector that straddles two lines loads twice."""
    return np.ndarray((rows, columns), np.float64, _aligned_bytes(8 * rows * columns))


def scratch(name: str, rows: int, columns: int, dtype: Any = np.float64) -> Array:
    """This thread's (rows, columns) buffer of that name, valid until it is asked for again.

    Fresh memory costs a page fault for every 512 numbers, which is more than the arithmetic.
    """
    views = _buffers.views
    if (view := views.get(key := (name, rows, columns, dtype))) is not None:
        return view
    memory = _buffers.memory.get(name)
    if memory is None or memory.size < 8 * rows * columns:
        memory = _buffers.memory[name] = _aligned_bytes(9 * rows * columns)
        _buffers.is_large = sum(own.size for own in _buffers.memory.values()) > _KEPT_BYTES
        views.clear()
    if len(views) > _MAX_VIEWS:
        views.clear()
    view = views[key] = np.ndarray((rows, columns), dtype, memory)
    return view


def free_large_scratch() -> None:
    """Forget this thread's buffers if they are large. A pass that needs such takes long anyway."""
    if _buffers.is_large:
        _buffers.memory, _buffers.views, _buffers.is_large = {}, {}, False


def reused(build: Callable[..., T]) -> Callable[..., T]:
    """Remember what a function makes of `scratch` buffers, for as long as they stay the same."""

    def remembered(*arguments: Any) -> T:
        if (built := _buffers.views.get(key := (build, arguments))) is None:
            built = build(*arguments)
            _buffers.views[key] = built
        return built

    return remembered


def smallest(values: Array) -> Any:
    """values.min(), at a quarter of the fixed cost, which is what counts for parameters."""
    return values.item(values.argmin())


def largest(values: Array) -> Any:
    """values.max(), likewise."""
    return values.item(values.argmax())


def log_or_never(values: Floats) -> Floats:
    """The logarithm, with -inf for zero and no warning."""
    if values.size and smallest(values) > 0:
        return np.log(values)
    with np.errstate(divide="ignore"):
        return np.log(values)
