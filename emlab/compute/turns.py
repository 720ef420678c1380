"""Short waits between threads, spent watching a word in memory instead of asleep.

Waking a thread takes tens of microseconds, which is as long as many kernels run. A thread that
leaves a kernel while another holds the GIL would be put to sleep, several times in each segment.
So a flag says that some thread is running Python between two kernels, and the others wait for their
turn before they ask for the GIL. The flag is only advice: each wait is bounded, and it is still the
GIL and ordinary locks that keep threads apart.

Between two looks a thread offers its core to any other, so waiting costs a busy machine nothing.
Where the system has no call for that, as on Windows, threads go to sleep at once.
"""

import ctypes
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CAN_WATCH = hasattr(os, "sched_yield")
_WORD, _INT = ir.IntType(64), ir.IntType(32)
_NANOSECONDS_FOR_A_TURN = 100_000
_SYMBOL = "emlab_in_python"

# The flag is in the middle of a buffer, so that nothing else is on its cache line. It is never
# freed, since a helper may still be watching it while the interpreter shuts down.
in_python = ctypes.c_int64.from_buffer(bytearray(128), 64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(in_python))
binding.add_symbol(_SYMBOL, ctypes.addressof(in_python))


def _call(builder: Any, name: str, *arguments: Any) -> None:
    kind = ir.FunctionType(_INT, [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _now(builder: Any) -> Any:
    """Code that reads a clock, in nanoseconds."""
    cell = cgutils.alloca_once(builder, ir.LiteralStructType([_WORD, _WORD]))
    _call(builder, "clock_gettime", _INT(time.CLOCK_MONOTONIC), cell)
    seconds, rest = (builder.extract_value(builder.load(cell), i) for i in (0, 1))
    return builder.add(builder.mul(seconds, _WORD(10**9)), rest)


def _watch(builder: Any, look: Callable[[], Any], nanoseconds: Any) -> None:
    """Code that waits until `look` gives zero, or this time has passed."""

    def is_pending() -> Any:
        return builder.icmp_unsigned("!=", look(), _WORD(0))

    with builder.if_then(is_pending()):
        deadline = builder.add(_now(builder), nanoseconds)
        again, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(again)
        builder.position_at_end(again)
        _call(builder, "sched_yield")
        in_time = builder.icmp_signed("<", _now(builder), deadline)
        builder.cbranch(builder.and_(is_pending(), in_time), again, done)
        builder.position_at_end(done)


@intrinsic
def watch(_: Any, flag: Any, nanoseconds: Any) -> Any:
    """Wait until flag[0] is zero, but no longer than this."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = context.make_array(flag)(context, builder, values[0]).data
        if _CAN_WATCH:
            _watch(builder, lambda: builder.load_atomic(word, "monotonic", 8), values[1])

    return types.void(flag, types.int64), generate


def take_turns(module: Any) -> None:
    """Where this code lets go of the GIL, clear the flag; before it takes it back, claim it."""
    if not _CAN_WATCH or "PyEval_SaveThread" not in module.globals:
        return
    flag = ir.GlobalVariable(module, _WORD, _SYMBOL)
    wait = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "wait_for_turn")
    wait.linkage = "internal"
    builder = ir.IRBuilder(wait.append_basic_block())
    claim = partial(builder.atomic_rmw, "xchg", flag, _WORD(1), "monotonic")
    _watch(builder, claim, _WORD(_NANOSECONDS_FOR_A_TURN))
    builder.ret_void()
    blocks = [block for function in module.functions for block in function.blocks]
    for call in [i for block in blocks for i in block.instructions if isinstance(i, ir.CallInstr)]:
        if call.callee.name == "PyEval_SaveThread":
            builder.position_after(call)
            builder.store_atomic(_WORD(0), flag, "monotonic", 8)
        elif call.callee.name == "PyEval_RestoreThread":
            builder.position_before(call)
            builder.call(wait, [])
