"""How kernels are compiled and cached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import codegen, compiler, event
from numba.extending import overload

from emlab.compile_cache import cached_kernel
from emlab.compute.turns import take_turns

# Without the runtime (_nrt) a kernel cannot allocate, and never counts references to arrays that
# other threads are reading. There are no fast-math flags, since -inf and NaN are ordinary values.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

ANY_SIZE = 0  # In place of a size, asks for the kernel that serves them all.
MAX_FIXED_SIZE = 8  # Up to here, a kernel that is compiled for its size is much faster.
MIN_FIXED_ROWS = 2000  # On less data than this, it would not repay its compilation.


class _KernelLibrary(codegen.JITCodeLibrary):
    """The code of a `kernel`, which takes turns at the GIL as turns.py describes."""

    def add_ir_module(self, ir_module: Any) -> None:
        take_turns(ir_module)
        super().add_ir_module(ir_module)


class _KernelCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any, **named: Any) -> None:
        library = _KernelLibrary(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest, **named)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and keep the machine code on disk if possible."""
    return cached_kernel(function, pipeline_class=_KernelCompiler, **_OPTIONS)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL, because to win it back would take longer than its work."""
    return cached_kernel(function, **_OPTIONS | {"nogil": False})


def kernel_size(size: int, n_rows: int) -> int:
    """The constant for a `specialised` kernel over so many states or columns, or ANY_SIZE."""
    worth_it = 1 < size <= MAX_FIXED_SIZE and n_rows >= MIN_FIXED_ROWS
    return size if worth_it else ANY_SIZE


def specialised(compiled: Any) -> Callable[..., Any]:
    """A kernel to be called as (key, constant, *arguments), and compiled for that whole number.

    The key must settle the arguments' types. Numba would work them out at every call, which for
    nested tuples of arrays takes longer than a pass over a few hundred rows.
    """
    entries: dict[Any, Callable[..., Any]] = {}

    def call(key: Any, constant: int, *arguments: Any) -> Any:
        if (entry := entries.get((key, constant))) is None:
            signature = (numba.types.literal(constant), *map(numba.typeof, arguments))
            entry = entries[key, constant] = compiled.compile(signature)
        return entry(constant, *arguments)

    return call


class _PieceLibrary(codegen.JITCodeLibrary):
    """The code of an `inline` function, which LLVM finishes only inside each kernel that uses it.

    Numba would tune its loops for any length, and make machine code that nothing calls. That takes
    most of the time to compile, and keeps a kernel that knows K from unrolling those loops.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "available_externally"


class _PieceCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any, **named: Any) -> None:
        super().__init__(typing, target, _PieceLibrary(target.codegen(), "piece"), *rest, **named)


_PIECE = {"forceinline": True, "pipeline_class": _PieceCompiler, **_OPTIONS}


def inline(function: Callable[..., Any]) -> Any:
    """A piece of a kernel, which Python cannot call. It is inlined wherever it is used."""
    return numba.njit(no_cpython_wrapper=True, **_PIECE)(function)


class _FirstCompile(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self.pending = [callback]

    def on_start(self, started: Any) -> None:
        if self.pending and started.data["dispatcher"].py_func.__module__.startswith("emlab."):
            self.pending.pop()()

    def on_end(self, ended: Any) -> None:
        """Only the start is announced."""


@contextmanager
def on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call back once if a kernel has to be compiled inside the block."""
    with event.install_listener("numba:compile", _FirstCompile(callback)):
        yield


def by_type(versions: dict[type, Callable[..., Any]]) -> Any:
    """An `inline` function with a version for each class of NamedTuple that can come first.

    The version is chosen when a kernel is compiled, so the choice costs nothing when it runs.
    """

    def function(first: Any, *rest: Any) -> Any:
        return versions[type(first)](first, *rest)

    @overload(function, jit_options=_PIECE, strict=False)
    def choose(first: Any, *rest: Any) -> Any:
        return versions[first.instance_class]

    return function
