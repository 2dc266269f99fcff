"""Dense ranks of a column's values, and the conversion of floats to sortable integer keys.

A *key* is a 64-bit integer that sorts and ties exactly as its value does. With keys, one compiled
kernel serves floats, large integers and dates, and rounds none of them.
"""

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import Array

Keys = NDArray[np.int64]

# A packed key uses this many of its 63 bits. The spare one absorbs the carry that can arise when
# the key and the lowest key are each rounded down before they are subtracted.
_PACKED_BITS = 62


def dense_ranks(values: Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Rank the distinct values in rising order, as ``np.unique`` does but in less time.

    Returns
    -------
    codes : int32 array of shape (n_rows,)
        The position of each value among the distinct ones.
    sizes : int64 array of shape (n_distinct + 1,)
        The number of rows with each code, and then a zero. The caller may use that last entry
        to count missing values.
    """
    keys = _sortable_keys(values)
    # Sorting integers is several times as fast as `argsort`. So each row's number is packed below
    # the leading bits of its key, and the packed integers are sorted.
    row_bits = len(keys).bit_length()
    least, most = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    dropped_bits = max((most - least).bit_length() + row_bits - _PACKED_BITS, 0)
    packed = _pack_with_rows(keys, least, dropped_bits, row_bits)
    packed.sort()
    order = np.bitwise_and(packed, 2**row_bits - 1, out=packed)
    keys = keys.take(order)
    # Keys that differ only in the dropped bits may still be out of order. They are usually few.
    if not _sort_by_insertion(keys, order):
        again = keys.argsort(kind="stable")
        keys, order = keys[again], order[again]
    codes, sizes = np.empty(len(keys), dtype=np.int32), np.empty(len(keys) + 1, dtype=np.int64)
    n_distinct = _number_runs(keys, order, codes, sizes)
    return codes, sizes if n_distinct == len(keys) else sizes[: n_distinct + 1].copy()


def _sortable_keys(values: Array) -> Keys:
    """Return keys for values of any dtype, none of which is missing."""
    if values.dtype == np.float64:
        keys = np.empty(len(values), dtype=np.int64)
        write_float_keys(np.ascontiguousarray(values), keys)
        return keys
    if values.dtype.kind in "bimM":
        return values.astype(np.int64)
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


@kernel
def write_float_keys(values: NDArray[np.float64], keys: Keys) -> None:
    """Write the key of each float of a contiguous array into ``keys``.

    A float's bits are a sign and a magnitude, and the magnitude sorts as an integer. The key is
    that integer with the float's sign, so 0.0 and -0.0 tie.
    """
    for row, bits in enumerate(values.view(np.int64)):
        keys[row] = bits if bits >= 0 else -(bits & (2**63 - 1))


@kernel
def _pack_with_rows(keys: Keys, least: int, dropped_bits: int, row_bits: int) -> Keys:
    """Return integers whose high bits are a key's offset from ``least``, and low bits its row."""
    packed = np.empty(len(keys), dtype=np.int64)
    for row in range(len(keys)):
        packed[row] = (((keys[row] >> dropped_bits) - (least >> dropped_bits)) << row_bits) + row
    return packed


@kernel
def _sort_by_insertion(keys: Keys, order: Keys) -> bool:
    """Sort nearly sorted keys in place, and ``order`` with them. Tell whether that was finished.

    It stops after about one move for each key, since insertion sort can take quadratic time.
    """
    moves_left = len(keys)
    for start in range(1, len(keys)):
        at = start
        while at > 0 and keys[at] < keys[at - 1]:
            keys[at], keys[at - 1] = keys[at - 1], keys[at]
            order[at], order[at - 1] = order[at - 1], order[at]
            at -= 1
        moves_left -= start - at
        if moves_left < 0:
            return False
    return True


@kernel
def _number_runs(keys: Keys, order: Keys, codes: NDArray[np.int32], sizes: Keys) -> int:
    """Give each run of equal sorted keys a code and a size, and return the number of runs."""
    code, start = 0, 0
    for at in range(len(keys)):
        codes[order[at]] = code
        if at + 1 == len(keys) or keys[at + 1] != keys[at]:
            sizes[code] = at + 1 - start
            code, start = code + 1, at + 1
    sizes[code] = 0
    return code
