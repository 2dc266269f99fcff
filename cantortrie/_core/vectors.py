"""SIMD operations on vectors of `WIDTH` numbers, for use inside Numba kernels.

Numba's own vectoriser keeps a running sum in memory, which is several times slower. These vectors
stay in registers, and LLVM splits them to suit any processor. Each number in one is a *lane*.
Vectors are loaded from and stored to the rows of C-contiguous arrays of shape (n, WIDTH), with no
check of bounds.

Every operation is a Numba intrinsic. While a kernel compiles, Numba calls it with the *types* of
its arguments. It returns the signature ``result_type(*argument_types)``, and a function
``generate`` that emits LLVM instructions for the arguments' values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

# A wider vector spreads the cost of each index and loop over more numbers, but fewer such vectors
# fit in the registers. 32 bytes fill one AVX2 register, and 32 floats of 32 bits fill four.
WIDTH = 32
_CACHE_LINE = 64  # In bytes, on x86-64 and most ARM processors.


def aligned_rows(n_rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array of shape (n_rows, WIDTH) that starts on a cache line.

    A load then touches as few cache lines as it can.
    """
    n_bytes = n_rows * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + _CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, WIDTH)


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read ``array[row]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _VectorType(array.dtype)(array, row), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write ``array[row]``, whose dtype is at least as wide as the vector's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[2], vector, _VectorType(array.dtype))
        builder.store(value, _address(context, builder, signature, arguments), align=1)

    return types.void(array, row, vector), generate


@intrinsic
def zero_sum(typing: Any, array: Any) -> Any:
    """Return zeros to start a sum of an array's rows: uint32 for integers, else its own dtype."""
    total = _VectorType(array.dtype if isinstance(array.dtype, types.Float) else types.uint32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.get_null_value(context.get_value_type(total))

    return total(array), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """Broadcast one number to every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = cgutils.get_null_value(context.get_value_type(_VectorType(number)))
        # Put the number in lane 0, and then fill every lane from lane 0.
        first = builder.insert_element(empty, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _VectorType(number)(number), generate


@intrinsic
def as_floats(typing: Any, counts: Any, like: Any) -> Any:
    """Convert counts below 2**31 to the float dtype of another vector.

    They are read as signed, which processors convert in one instruction.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(like))

    return like(counts, like), generate


@intrinsic
def add(typing: Any, total: Any, term: Any) -> Any:
    """Add a vector to a sum, converting it to the sum's dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[1], term, total)
        return (builder.fadd if total.is_float else builder.add)(arguments[0], value)

    return total(total, term), generate


@intrinsic
def add_saturating(typing: Any, total: Any, term: Any) -> Any:
    """Add a vector to a sum of integers, which stops at its largest value and never wraps."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, name = arguments[0].type, f"llvm.uadd.sat.v{WIDTH}i{total.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector, vector])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        value = _convert(context, builder, arguments[1], term, total)
        return builder.call(function, [arguments[0], value])

    return total(total, term), generate


@intrinsic
def add_gathered(typing: Any, total: Any, table: Any, indices: Any, row: Any) -> Any:
    """Add ``table[indices[row]]`` to a sum of floats. The indices have 32 bits.

    Each lane is loaded by itself, which is faster than most processors' gather instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.make_array(table)(context, builder, arguments[1]).data
        pointer = context.make_array(indices)(context, builder, arguments[2]).data
        size, found = cgutils.intp_t, arguments[0]
        first = builder.mul(context.cast(builder, arguments[3], row, types.intp), size(WIDTH))
        pointer = builder.gep(pointer, [first], inbounds=True)
        for lane in range(WIDTH):
            # The load is atomic only so that LLVM keeps it. LLVM would otherwise extract each index
            # from the vector that was just stored, which is slower.
            at = builder.gep(pointer, [size(lane)], inbounds=True)
            index = builder.zext(builder.load_atomic(at, "monotonic", 4), size)
            value = builder.load(builder.gep(values, [index], inbounds=True))
            found = builder.insert_element(found, value, ir.IntType(32)(lane))
        return builder.fadd(arguments[0], found)

    return total(total, table, indices, row), generate


@intrinsic
def subtract_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    """Return ``total - first * second`` for floats, in one instruction where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fsub(arguments[0], product, flags=["contract"])

    return total(total, first, second), generate


@intrinsic
def quantize(typing: Any, values: Any, lows: Any, factors: Any, caps: Any) -> Any:
    """Return ``min(floor((values - lows) * factors), caps)`` as integers. NaN gives the cap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        excess = (builder.fsub if values.is_float else builder.sub)(*arguments[:2])
        scaled = builder.fmul(_convert(context, builder, excess, values, factors), arguments[2])
        most = _convert(context, builder, arguments[3], caps, factors)
        capped = builder.select(_compare(builder, factors, "<", scaled, most), scaled, most)
        return builder.fptoui(capped, arguments[3].type)

    return caps(values, values, factors, caps), generate


@intrinsic
def at_most(typing: Any, values: Any, limits: Any) -> Any:
    """Return the mask ``values <= limits``. ``limits`` may be of a wider dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert(context, builder, arguments[0], values, limits)
        return _compare(builder, limits, "<=", value, arguments[1])

    return _VectorType(types.boolean)(values, limits), generate


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Take each lane from ``if_true`` or ``if_false``, as `numpy.where` does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    return if_true(mask, if_true, if_false), generate


@intrinsic
def any_true(typing: Any, mask: Any) -> Any:
    """Tell whether any lane of a mask is true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Read the mask as one integer, with a bit for each lane.
        bits = builder.bitcast(arguments[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), generate


def _binary_operation(on_integers: str, on_floats: str = "") -> Any:
    """Make an operation on two vectors of one type, from LLVM's instructions for it."""

    def operation(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, on_floats if first.is_float else on_integers)(*arguments)

        return first(first, first), generate

    return intrinsic(operation)


def _extremum(sign: str) -> Any:
    """Make an operation that takes in each lane the first number if ``first sign second``."""

    def operation(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(_compare(builder, first, sign, *arguments), *arguments)

        return first(first, second), generate

    return intrinsic(operation)


multiply, subtract = _binary_operation("mul", "fmul"), _binary_operation("sub", "fsub")
bit_and, bit_or, bit_xor = map(_binary_operation, ["and_", "or_", "xor"])
shift_left, shift_right = map(_binary_operation, ["shl", "lshr"])
least, greatest = _extremum("<"), _extremum(">")


class _VectorType(types.Type):
    """Numba's type for a vector of floats, or of integers that are not negative."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to represent a vector as LLVM's own vector type."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        number = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(number, WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Point to a row of a C-contiguous array of shape (n, WIDTH)."""
    array, row = signature.args[:2]
    data = context.make_array(array)(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], row, types.intp)
    first = builder.gep(data, [builder.mul(index, index.type(WIDTH))], inbounds=True)
    return builder.bitcast(first, context.get_value_type(_VectorType(array.dtype)).as_pointer())


def _convert(context: Any, builder: Any, value: Any, old: _VectorType, new: _VectorType) -> Any:
    """Convert a vector to floats, or to wider integers. Integers are read as unsigned."""
    if old == new:
        return value
    return (builder.uitofp if new.is_float else builder.zext)(value, context.get_value_type(new))


def _compare(builder: Any, vector: _VectorType, sign: str, first: Any, second: Any) -> Any:
    """Compare two vectors lane by lane. Any comparison with NaN is false."""
    return (builder.fcmp_ordered if vector.is_float else builder.icmp_unsigned)(sign, first, second)
