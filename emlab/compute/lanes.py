"""Eight doubles as one Numba value, so that a kernel reads as scalar code and runs on vector units.

A `Vector` has + - * / and comparisons, with another vector or a number. A comparison gives a
`Mask`, for `where` and `anywhere`. LLVM maps the eight lanes onto whatever the processor has, and
since their number is fixed, sums are taken in the same order everywhere.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

Vector = Any
Mask = Any

_I32 = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_LONGS = ir.VectorType(ir.IntType(64), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _LanesType(types.Type):
    """The Numba type of vectors and of masks."""


_vector, _mask = _LanesType("emlab.Vector"), _LanesType("emlab.Mask")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES if kind == _vector else _FLAGS)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _LanesType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that broadcasts any plain numbers among the arguments and then calls `emit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair) for pair in pairs))

    return generate


def _define(symbol: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: result if _vector in (a, b) else None)
    for operands in ((_LanesType,) * 2, (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(symbol, *operands)(_lanewise(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    # "contract" lets a * b + c become one fused instruction.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _vector, _arithmetic(_instruction))
    _define(getattr(operator, "i" + _name), _vector, _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _mask, _comparison(_sign))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, int]:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    element = context.get_data_type(kind.dtype)
    lanes = ir.VectorType(element, LANES)
    return builder.bitcast(pointer, lanes.as_pointer()), context.get_abi_sizeof(element)


def _is_rows(array: Any) -> bool:
    return isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + 8] as a vector, from doubles or small unsigned integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, size = _address(context, builder, signature, values)
        lanes = builder.load(pointer, align=size)
        return lanes if array.dtype == types.float64 else builder.uitofp(lanes, _DOUBLES)

    return (_vector(array, row, column), generate) if _is_rows(array) else None


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """array[row, column : column + 8] = vector, into doubles or small unsigned integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, size = _address(context, builder, signature, values)
        lanes = _broadcast(context, builder, values[3], vector)
        if array.dtype != types.float64:
            whole = builder.fptosi(lanes, ir.VectorType(_I32, LANES))
            lanes = builder.trunc(whole, ir.VectorType(ir.IntType(8 * size), LANES))
        builder.store(lanes, pointer, align=size)

    return (types.void(array, row, column, vector), generate) if _is_rows(array) else None


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _vector(number), _lanewise(lambda builder, lanes: lanes)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """a in the lanes where the mask holds, and b in the others."""
    return _vector(mask, a, b), _lanewise(lambda builder, *lanes: builder.select(*lanes))


def _pick(sign: str) -> Callable[..., Any]:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; b if either is NaN."""
    return _vector(a, b), _pick(">")


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; b if either is NaN."""
    return _vector(a, b), _pick("<")


@intrinsic
def anywhere(_: Any, mask: Any) -> Any:
    """Whether the mask holds in any lane."""

    def emit(builder: Any, flags: Any) -> Any:
        byte = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(flags, byte), byte(0))

    return types.boolean(mask), _lanewise(emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added by halves."""

    def emit(builder: Any, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) > 0:
            picks = (ir.VectorType(_I32, half)(list(range(at, at + half))) for at in (0, half))
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, pick) for pick in picks))
        return builder.extract_element(lanes, _I32(0))

    return types.float64(vector), _lanewise(emit)


@intrinsic
def scale_by_exponent(_: Any, vector: Any, rounded: Any) -> Any:
    """vector * 2**n, where `rounded` is 1.5 * 2**52 + n and so holds n in its lowest bits."""

    def emit(builder: Any, lanes: Any, power: Any) -> Any:
        exponent = builder.shl(builder.bitcast(power, _LONGS), _LONGS([52] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(lanes, _LONGS), exponent), _DOUBLES)

    return _vector(vector, rounded), _lanewise(emit)


@intrinsic
def split_exponent(_: Any, vector: Any) -> Any:
    """(m, 2**52 + 1023 + n) with vector = m * 2**n and 1 <= m < 2, for positive normal numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _LONGS)
        fraction = builder.and_(bits, _LONGS([2**52 - 1] * LANES))
        mantissa = builder.or_(fraction, _LONGS([1023 << 52] * LANES))
        exponent = builder.lshr(bits, _LONGS([52] * LANES))
        exponent = builder.or_(exponent, _LONGS([1075 << 52] * LANES))
        parts = [builder.bitcast(part, _DOUBLES) for part in (mantissa, exponent)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_vector, 2)(vector), generate
