"""Eight doubles as one Numba value, so that a kernel reads as scalar code and runs on vector units.

A `Vector` has + - * / and comparisons, with another vector or a number. A comparison gives a
`Mask`, for `where` and `anywhere`. LLVM maps the eight lanes onto whatever the processor has, and
since their number is fixed, sums are taken in the same order everywhere.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from emlab.compute.vector_type import (
    DOUBLES,
    I32,
    LANES,
    LONGS,
    broadcast,
    lanewise,
    mask_type,
    shuffled,
    vector_type,
)

Vector = Any
Mask = Any


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, int]:
    kind = kinds[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], kinds[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    element = context.get_data_type(kind.dtype)
    lanes = ir.VectorType(element, LANES)
    return builder.bitcast(pointer, lanes.as_pointer()), context.get_abi_sizeof(element)


def _is_rows(array: Any) -> bool:
    return isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"


def _to_doubles(builder: Any, lanes: Any, dtype: Any) -> Any:
    if dtype == types.float64:
        return lanes
    if dtype.bitwidth < 64 or not dtype.signed:
        return (builder.sitofp if dtype.signed else builder.uitofp)(lanes, DOUBLES)
    # Before AVX-512, LLVM converts these one at a time. So each half of the bits is made the
    # fraction of a double, 2**84 + 2**63 + high and 2**52 + low, and the constants are taken off.
    high = builder.lshr(lanes, LONGS([32] * LANES))
    high = builder.xor(high, LONGS([(1023 + 84) << 52 | 1 << 31] * LANES))
    low = builder.and_(lanes, LONGS([2**32 - 1] * LANES))
    low = builder.or_(low, LONGS([(1023 + 52) << 52] * LANES))
    constants = DOUBLES([2.0**84 + 2.0**63 + 2.0**52] * LANES)
    upper = builder.fsub(builder.bitcast(high, DOUBLES), constants)
    return builder.fadd(upper, builder.bitcast(low, DOUBLES))


def _from_doubles(builder: Any, lanes: Any, dtype: Any) -> Any:
    if dtype == types.float64:
        return lanes
    whole = builder.fptosi(lanes, ir.VectorType(I32, LANES))
    if dtype.bitwidth == I32.width:
        return whole
    resize = builder.sext if dtype.bitwidth > I32.width else builder.trunc
    return resize(whole, ir.VectorType(ir.IntType(dtype.bitwidth), LANES))


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + 8] as a vector. It may run on into the rows that follow."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, size = _address(context, builder, signature.args, values)
        return _to_doubles(builder, builder.load(pointer, align=size), array.dtype)

    return (vector_type(array, row, column), generate) if _is_rows(array) else None


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """array[row, column : column + 8] = vector. Whole numbers must be below 2**31."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, size = _address(context, builder, signature.args, values)
        lanes = broadcast(context, builder, values[3], vector)
        builder.store(_from_doubles(builder, lanes, array.dtype), pointer, align=size)

    return (types.void(array, row, column, vector), generate) if _is_rows(array) else None


@intrinsic
def store_where(_: Any, mask: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """`store`, in the lanes where the mask holds. The others may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, _ = _address(context, builder, signature.args[1:], values[1:])
        lanes = _from_doubles(builder, values[4], array.dtype)
        first = builder.bitcast(pointer, lanes.type.element.as_pointer())
        for lane in map(I32, range(LANES)):
            with builder.if_then(builder.extract_element(values[0], lane)):
                builder.store(builder.extract_element(lanes, lane), builder.gep(first, [lane]))

    return types.void(mask, array, row, column, vector), generate


@intrinsic
def gather(_: Any, table: Any, row: Any, columns: Any, at: Any) -> Any:
    """table[row, columns[at : at + 8]] as a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view, indices = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 2)
        )
        lanes = DOUBLES(ir.Undefined)
        for lane in range(LANES):
            index = builder.load(
                builder.gep(indices.data, [builder.add(values[3], values[3].type(lane))])
            )
            place = [values[1], context.cast(builder, index, columns.dtype, types.intp)]
            number = builder.load(cgutils.get_item_pointer(context, builder, table, view, place))
            lanes = builder.insert_element(lanes, number, I32(lane))
        return lanes

    return vector_type(table, types.intp, columns, types.intp), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return vector_type(number), lanewise(lambda builder, lanes: lanes)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """a in the lanes where the mask holds, and b in the others."""
    return vector_type(mask, a, b), lanewise(lambda builder, *lanes: builder.select(*lanes))


def _pick(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; b if either is NaN."""
    return vector_type(a, b), lanewise(_pick(">"))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; b if either is NaN."""
    return vector_type(a, b), lanewise(_pick("<"))


@intrinsic
def floor(_: Any, vector: Any) -> Any:
    """Each lane, rounded down to a whole number."""

    def emit(builder: Any, lanes: Any) -> Any:
        kind, name = ir.FunctionType(DOUBLES, [DOUBLES]), f"llvm.floor.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [lanes])

    return vector_type(vector), lanewise(emit)


@intrinsic
def anywhere(_: Any, mask: Any) -> Any:
    """Whether the mask holds in any lane."""

    def emit(builder: Any, flags: Any) -> Any:
        byte = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(flags, byte), byte(0))

    return types.boolean(mask), lanewise(emit)


@intrinsic
def lanes_in(_: Any, bits: Any) -> Any:
    """The mask that holds in lane l if bit l of this whole number is set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = context.cast(builder, values[0], bits, types.int64)
        first = builder.insert_element(LONGS(ir.Undefined), number, I32(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(I32, LANES)(None))
        own_bit = LONGS([1 << lane for lane in range(LANES)])
        return builder.icmp_unsigned("==", builder.and_(copies, own_bit), own_bit)

    return mask_type(bits), generate


@intrinsic
def from_lane_before(_: Any, vector: Any, fill: Any) -> Any:
    """Each lane takes the value of the lane before it, and the first takes `fill`."""
    emit = lanewise(lambda builder, a, b: shuffled(builder, a, b, [LANES, *range(LANES - 1)]))
    return vector_type(vector, fill), emit


@intrinsic
def from_lane_after(_: Any, vector: Any, fill: Any) -> Any:
    """Each lane takes the value of the lane after it, and the last takes `fill`."""
    emit = lanewise(lambda builder, a, b: shuffled(builder, a, b, range(1, LANES + 1)))
    return vector_type(vector, fill), emit


def _by_halves(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Code that reduces a vector to a number, by combining its halves again and again."""

    def emit(builder: Any, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) > 0:
            halves = (shuffled(builder, lanes, lanes, range(at, at + half)) for at in (0, half))
            lanes = combine(builder, *halves)
        return builder.extract_element(lanes, I32(0))

    return lanewise(emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return types.float64(vector), _by_halves(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """The largest of the lanes."""
    return types.float64(vector), _by_halves(_pick(">"))


@intrinsic
def lowest(_: Any, vector: Any) -> Any:
    """The smallest of the lanes."""
    return types.float64(vector), _by_halves(_pick("<"))


@intrinsic
def scale_by_exponent(_: Any, vector: Any, rounded: Any) -> Any:
    """vector * 2**n, where `rounded` is 1.5 * 2**52 + n and so holds n in its lowest bits."""

    def emit(builder: Any, lanes: Any, power: Any) -> Any:
        exponent = builder.shl(builder.bitcast(power, LONGS), LONGS([52] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(lanes, LONGS), exponent), DOUBLES)

    return vector_type(vector, rounded), lanewise(emit)


@intrinsic
def split_exponent(_: Any, vector: Any) -> Any:
    """(m, 2**52 + 1023 + n) with vector = m * 2**n and 1 <= m < 2, for positive normal numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], LONGS)
        fraction = builder.and_(bits, LONGS([2**52 - 1] * LANES))
        mantissa = builder.or_(fraction, LONGS([1023 << 52] * LANES))
        exponent = builder.lshr(bits, LONGS([52] * LANES))
        exponent = builder.or_(exponent, LONGS([1075 << 52] * LANES))
        parts = [builder.bitcast(part, DOUBLES) for part in (mantissa, exponent)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector_type, 2)(vector), generate
