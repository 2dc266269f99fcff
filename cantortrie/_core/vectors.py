"""Vectors of `WIDTH` numbers that stay in registers, for use inside kernels.

Numba's own vectoriser keeps a running sum in memory, which is several times slower. LLVM splits
these vectors to suit any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

WIDTH = 32
_CACHE_LINE = 64


def aligned_rows(n_rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate rows of `WIDTH` numbers so that none straddles a cache line needlessly."""
    n_bytes = n_rows * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + _CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, WIDTH)


class _Lanes(types.Type):
    """Numba's type of a vector, whose numbers are floats, or integers that are not negative."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Point to a row of a C-contiguous array of shape (n, WIDTH)."""
    array, row = signature.args[:2]
    data = context.make_array(array)(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], row, types.intp)
    first = builder.gep(data, [builder.mul(index, index.type(WIDTH))], inbounds=True)
    return builder.bitcast(first, context.get_value_type(_Lanes(array.dtype)).as_pointer())


def _convert(context: Any, builder: Any, value: Any, old: _Lanes, new: _Lanes) -> Any:
    if old == new:
        return value
    return (builder.uitofp if new.is_float else builder.zext)(value, context.get_value_type(new))


def _compare(builder: Any, lanes: _Lanes, sign: str, first: Any, second: Any) -> Any:
    return (builder.fcmp_ordered if lanes.is_float else builder.icmp_unsigned)(sign, first, second)


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read ``array[row]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _Lanes(array.dtype)(array, row), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write ``array[row]``, whose dtype is at least as wide as the vector's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[2], lanes, _Lanes(array.dtype))
        builder.store(value, _address(context, builder, signature, arguments), align=1)

    return types.void(array, row, lanes), generate


@intrinsic
def zero_sum(typing: Any, array: Any) -> Any:
    """Start a sum of an array's rows: in 32 bits for integers, and else in its own dtype."""
    total = _Lanes(array.dtype if isinstance(array.dtype, types.Float) else types.uint32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.get_null_value(context.get_value_type(total))

    return total(array), generate


@intrinsic
def add(typing: Any, total: Any, term: Any) -> Any:
    """Add a vector to a sum."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[1], term, total)
        return (builder.fadd if total.is_float else builder.add)(arguments[0], value)

    return total(total, term), generate


@intrinsic
def subtract_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    """Subtract the product of two vectors of floats, in one step where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fsub(arguments[0], product, flags=["contract"])

    return total(total, first, second), generate


@intrinsic
def least(typing: Any, first: Any, second: Any) -> Any:
    """Take the lesser number in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_compare(builder, first, "<", *arguments), *arguments)

    return first(first, second), generate


@intrinsic
def greatest(typing: Any, first: Any, second: Any) -> Any:
    """Take the greater number in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_compare(builder, first, ">", *arguments), *arguments)

    return first(first, second), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """Put one number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = cgutils.get_null_value(context.get_value_type(_Lanes(number)))
        first = builder.insert_element(empty, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _Lanes(number)(number), generate


@intrinsic
def at_most(typing: Any, values: Any, limits: Any) -> Any:
    """Mark the lanes that are within their limits. ``limits`` may be of a wider dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[0], values, limits)
        return _compare(builder, limits, "<=", value, arguments[1])

    return _Lanes(types.boolean)(values, limits), generate


@intrinsic
def where(typing: Any, marks: Any, marked: Any, others: Any) -> Any:
    """Take each lane from one of two vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return marked(marks, marked, others), generate


@intrinsic
def any_marked(typing: Any, marks: Any) -> Any:
    """Tell whether any lane is marked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(marks), generate


def _lanewise(on_integers: str, on_floats: str = "") -> Any:
    """Make an operation on two vectors of one type, from LLVM's instructions for it."""

    def lanewise(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, on_floats if first.is_float else on_integers)(*arguments)

        return first(first, first), generate

    return intrinsic(lanewise)


multiply, subtract = _lanewise("mul", "fmul"), _lanewise("sub", "fsub")
bit_and, bit_or, bit_xor, shift_left, shift_right = map(
    _lanewise, ["and_", "or_", "xor", "shl", "lshr"]
)


@intrinsic
def add_capped(typing: Any, total: Any, term: Any) -> Any:
    """Add a vector to a sum of integers, which stays at its greatest rather than overflow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, name = arguments[0].type, f"llvm.uadd.sat.v{WIDTH}i{total.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector, vector])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        value = _convert(context, builder, arguments[1], term, total)
        return builder.call(function, [arguments[0], value])

    return total(total, term), generate


@intrinsic
def scaled_excess(typing: Any, values: Any, lows: Any, factors: Any, caps: Any) -> Any:
    """Round ``(values - lows) * factors`` down, to at most the integers ``caps``; NaN to those."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        excess = (builder.fsub if values.is_float else builder.sub)(*arguments[:2])
        scaled = builder.fmul(_convert(context, builder, excess, values, factors), arguments[2])
        most = _convert(context, builder, arguments[3], caps, factors)
        capped = builder.select(_compare(builder, factors, "<", scaled, most), scaled, most)
        return builder.fptoui(capped, arguments[3].type)

    return caps(values, values, factors, caps), generate


@intrinsic
def as_floats(typing: Any, counts: Any, like: Any) -> Any:
    """Convert counts below 2**31 to the dtype of another vector. As signed, that is one step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(like))

    return like(counts, like), generate


@intrinsic
def add_looked_up(typing: Any, total: Any, table: Any, places: Any, row: Any) -> Any:
    """Add ``table[places[row]]``. Single loads are faster than most processors' gathers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.make_array(table)(context, builder, arguments[1]).data
        indices = context.make_array(places)(context, builder, arguments[2]).data
        size, found = cgutils.intp_t, arguments[0]
        first = builder.mul(context.cast(builder, arguments[3], row, types.intp), size(WIDTH))
        indices = builder.gep(indices, [first], inbounds=True)
        for lane in range(WIDTH):
            # Atomic, or LLVM would take each from the vector that was stored, which is slower.
            at = builder.gep(indices, [size(lane)], inbounds=True)
            place = builder.zext(builder.load_atomic(at, "monotonic", 4), size)
            value = builder.load(builder.gep(values, [place], inbounds=True))
            found = builder.insert_element(found, value, ir.IntType(32)(lane))
        return builder.fadd(arguments[0], found)

    return total(total, table, places, row), generate
