"""The exact digits of values on the grid, for whole columns and for single points.

The first k digits of a value in [low, high] are the index of its cell among base**k equal ones:
``max(ceil((value - low) / (high - low) * base**k) - 1, 0)``, since cells are closed on the right.

`GridAxis` estimates that for a column in floating point, with a bound on the error. Only distinct
values that lie within the bound of a border are done again in integers. `PointEncoder` and `Point`
use integers throughout. A word then takes one digit from each column in turn.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import (
    LARGEST_SAFE_INTEGER,
    Array,
    between,
    comparable,
    exact,
    float_range,
    limit,
    tick,
)
from cantortrie._data.table import Field

# A point's place along each axis, from 0 to 1, as an unreduced (numerator, denominator).
Coordinates = list[tuple[int, int]]

SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"
SAME_POINT = 2**31 - 1  # The length of the common prefix of equal points: the largest int32.

_UNCERTAIN = -(2**63)  # Marks a cell that floating point could not decide.
_RELATIVE_ERROR = 2.0**-50  # The error of eight roundings. An estimate goes through at most six.
_LARGEST_ESTIMATE = 2**52  # Below this, a float holds a cell's index and the next one exactly.
_DIGITS_AT_ONCE = 600  # Python may limit the digits that int() takes to as few as 640.

# The most entries in a table of interleaved digits. A larger table places more digits with each
# look-up, but takes more cache, and each grid copies the one for points into a list.
# tests/benchmarks/trie.py measures them in `build` and `single_points`.
_TABLE_SIZE = 2**14
_POINT_TABLE_SIZE = 2**10


@dataclass(frozen=True)
class GridAxis:
    """The exact bounds of one column, and the digits of whole arrays of its values."""

    low: Fraction
    high: Fraction

    def digits(self, values: Array, base: int, first: int, last: int) -> NDArray[np.int64]:
        """Return digits ``first:last`` of each value within the bounds, read as one integer."""
        if self.low == self.high:
            return np.zeros(len(values), dtype=np.int64)
        n_cells, modulus = base**last, base ** (last - first)
        scale = n_cells / (self.high - self.low)
        if values.dtype == object:  # Fractions have no estimate, and are slow to sort.
            return np.array([self._cell(exact(v), scale) % modulus for v in values], dtype=np.int64)
        cells = np.empty(len(values), dtype=np.int64)
        if self._estimate(values, scale, n_cells, modulus, cells):
            uncertain = np.flatnonzero(cells == _UNCERTAIN)
            distinct, inverse = np.unique(values[uncertain], return_inverse=True)
            redone = self._exact_digits(distinct, scale, modulus)
            cells[uncertain] = np.array(redone, dtype=np.int64)[inverse]
        return cells % modulus if first else cells

    def clipped_digits(self, values: Array, base: int, first: int, last: int) -> NDArray[np.int64]:
        """Return `digits`, where a value beyond a bound has the digits of that bound."""
        is_above = comparable(values) > limit(values.dtype, self.high, upper=True)
        digits = np.where(is_above & (self.low < self.high), base ** (last - first) - 1, 0)
        if (inside := between(values, self.low, self.high)).any():
            digits[inside] = self.digits(values[inside], base, first, last)
        return digits

    def levels_wider_than(self, these: Array, those: Array, base: int) -> float:
        """Count the levels whose cells are surely wider than each pair of values is apart.

        At such a level, a pair lies in one cell or in two adjacent ones. The count is infinite if
        every pair is equal.
        """
        unit, these, those = tick(these.dtype), comparable(these), comparable(those)
        with np.errstate(over="ignore"):
            distances = np.maximum(these, those) - np.minimum(these, those)
        # A difference of two int64 values may wrap around, but is right when read as unsigned.
        most = (distances.view(np.uint64) if distances.dtype.kind == "i" else distances).max()
        if most in (0, math.inf):
            return 0 if most else math.inf
        ratio = (self.high - self.low) / (exact(most) * unit)
        # Four bits are a margin: the decimals of two floats may lie further apart than they do.
        bits = ratio.numerator.bit_length() - ratio.denominator.bit_length() - 4
        return math.floor(bits / math.log2(base))

    def _exact_digits(self, ordered: Array, scale: Fraction, modulus: int) -> list[int]:
        """Find the cells of sorted values in integers, modulo ``modulus``.

        All values between two that share a cell lie in it too, so bisection skips their arithmetic.
        """
        items = ordered if ordered.dtype.kind in "mM" else ordered.tolist()
        cell = self._cell(exact(items[0]), scale)
        digits = [cell % modulus]
        # The stack has later values whose cells are known, as (position, cell), nearest on top.
        stack = (
            [(len(ordered) - 1, self._cell(exact(items[-1]), scale))] if len(ordered) > 1 else []
        )
        while stack:
            at, its_cell = stack[-1]
            if its_cell == cell or at == len(digits):
                cell = stack.pop()[1]
                digits += [cell % modulus] * (at + 1 - len(digits))
            else:
                middle = (len(digits) + at) // 2
                stack.append((middle, self._cell(exact(items[middle]), scale)))
        return digits

    def _cell(self, value: Fraction, scale: Fraction) -> int:
        """Return ``max(ceil((value - low) * scale) - 1, 0)``, without reducing any fraction."""
        low = self.low
        numerator = value.numerator * low.denominator - low.numerator * value.denominator
        denominator = value.denominator * low.denominator * scale.denominator
        return max((numerator * scale.numerator - 1) // denominator, 0)

    def _estimate(
        self, values: Array, scale: Fraction, n_cells: int, modulus: int, cells: Array
    ) -> int:
        """Write each value's cell, up to a multiple of ``modulus``, or else `_UNCERTAIN`.

        Return the number of uncertain values. This prepares the floats that `_estimate_cells`
        needs, so that none overflows and the error stays small.
        """
        origin = self.low
        if values.dtype.kind != "f":
            # Integers and times are first measured, exactly, from the point of the range that is
            # nearest to zero. Large ones then keep their low digits when they become floats.
            unit = tick(values.dtype)
            origin, scale = origin / unit, scale * unit
            nearest = math.floor(min(max(origin, Fraction(0)), self.high / unit))
            offset = min(max(nearest, -(2**63)), 2**63 - 1)
            steps = values.astype(np.int64, copy=False) - np.int64(offset)
            values, origin = steps.astype(np.float64), origin - offset
        # The scale is applied in two parts, since it may lie beyond the range of a float.
        exponent = scale.numerator.bit_length() - scale.denominator.bit_length()
        # A scale far beyond the floats' range of 2**±1024 is left to integers.
        if abs(exponent) > 1200:
            cells[:] = _UNCERTAIN
            return len(cells)
        half = exponent // 2
        rest = float(scale / (1 << half) if half >= 0 else scale * (1 << -half))
        # A subnormal float lies up to 2**-1075 from its decimal, and eight times that is allowed.
        # The second term covers products that underflow, and is far too small to matter otherwise.
        least_error = math.ldexp(1.0, exponent - 1072) + 2.0**-400
        # The whole cells of the offset are added in integers, so a far bound adds no error.
        shift = origin * scale
        whole = round(shift)
        lowest = float(whole + 1) if abs(whole) < _LARGEST_ESTIMATE else -math.inf
        highest = float(whole + n_cells) if abs(whole + n_cells) < _LARGEST_ESTIMATE else math.inf
        # Cells are closed on the right, so a cell's index is the ceiling less one.
        added = -whole - 1 if abs(whole) < 2**62 else (-whole - 1) % modulus
        power, fraction = 2.0**half, float(shift - whole)
        return _estimate_cells(
            values, power, rest, fraction, least_error, lowest, highest, added, cells
        )


class PointEncoder:
    """Computes the keys of `Grid.keys` for one point at a time, in Python integers.

    For one point, making arrays costs far more than the arithmetic.
    """

    def __init__(
        self, fields: Sequence[Field], axes: Sequence[GridAxis], alphabet: str, window: int
    ) -> None:
        self._alphabet, base = alphabet, len(alphabet)
        self.window, self.symbol_bits = window, (base - 1).bit_length()
        self._base, self._width = base, len(axes)
        self._maps = list(map(_map_to_unit_interval, axes))
        self._float_ranges = [
            float_range(axis.low, axis.high)
            if field.kind == "number" and field.source.narrow is None
            else (np.inf, -np.inf)  # Empty: `Grid.read` must interpret these columns.
            for field, axis in zip(fields, axes, strict=True)
        ]
        stride = self._width * self.symbol_bits
        spread, n_digits = _spread_table(base, stride, _POINT_TABLE_SIZE)
        self._spread, self._spread_bits = spread.tolist(), n_digits * stride
        self._first_window = self._plan(0)

    def read_fast(self, X: Any) -> tuple[float, ...] | None:
        """Return the values of one row of Python numbers within the bounds.

        Any other input, valid or not, gives None, and must go through `Grid.read`.
        """
        if type(X) is list and len(X) == 1 and type(X[0]) is np.ndarray and X[0].ndim == 1:
            X = X[0][None]
        if type(X) is np.ndarray and X.size == self._width and X.dtype.char in "dlq":
            X = X.tolist()
        if type(X) not in (list, tuple):
            X = [X]
        elif len(X) == 1 and type(X[0]) in (list, tuple):
            X = X[0]
        if len(X) != self._width:
            return None
        for value, (low, high) in zip(X, self._float_ranges, strict=True):
            is_number = isinstance(value, float) or (
                type(value) is int and abs(value) <= LARGEST_SAFE_INTEGER
            )
            if not (is_number and low <= value <= high):
                return None
        return tuple(X)

    def point(self, values: Sequence[Any]) -> "Point":
        """Return the point of some checked values."""
        coordinates = self.coordinates(values)
        return Point(self, self.key(coordinates, 0), coordinates)

    def coordinates(self, values: Sequence[Any]) -> Coordinates:
        """Scale some checked values exactly, so that each column's bounds become 0 and 1."""
        coordinates = []
        for value, (scale, shift, divisor) in zip(values, self._maps, strict=True):
            # A float stands for the decimal that it prints as.
            quantity = Decimal(float.__repr__(value)) if isinstance(value, float) else exact(value)
            numerator, denominator = quantity.as_integer_ratio()
            coordinates.append((numerator * scale - denominator * shift, denominator * divisor))
        return coordinates

    def key(self, coordinates: Coordinates, start: int) -> int:
        """Return a point's key for the window that begins at symbol ``start``."""
        key, spread, size = 0, self._spread, len(self._spread)
        for column, n_cells, modulus, shift in self._plan(start) if start else self._first_window:
            numerator, denominator = coordinates[column]
            digits = (numerator * n_cells - 1) // denominator % modulus if numerator else 0
            while digits:
                key |= spread[digits % size] << shift
                digits //= size
                shift += self._spread_bits
        return key

    def _plan(self, start: int) -> list[tuple[int, int, int, int]]:
        """For each column in a window, return what `key` needs to find and place its digits.

        That is the column, its number of cells at the window's end, the modulus that keeps the
        window's digits of a cell's index, and the bit at which the last digit goes.
        """
        return [
            (column, self._base**last, self._base ** (last - first), n_after * self.symbol_bits)
            for column, first, last, n_after in window_digits(start, self.window, self._width)
        ]

    def symbols(self, key: int, n_symbols: int) -> str:
        """Unpack the first symbols of a key."""
        bits = self.symbol_bits
        key >>= bits * (self.window - n_symbols)
        if self._alphabet == "01" and n_symbols:
            return format(key, f"0{n_symbols}b")
        shifts = range(bits * (n_symbols - 1), -1, -bits)
        return "".join([self._alphabet[key >> shift & (2**bits - 1)] for shift in shifts])

    def keys_under(self, word: str) -> range:
        """Return the range of first keys that the points in a word's cell can have."""
        bits, head, key = self.symbol_bits, word[: self.window], 0
        for symbol in head:
            key = key << bits | self._alphabet.index(symbol)
        spare = bits * (self.window - len(head))
        return range(key << spare, (key + 1) << spare)


class Point:
    """A point's infinite word, computed only as far as needed. Points sort as their words do.

    ``key`` is the first key. It decides most comparisons, so ``coordinates`` may be given as a
    function, which is called only if they are needed.
    """

    __slots__ = ("_coordinates", "_encoder", "_later_keys", "key")

    def __init__(
        self, encoder: PointEncoder, key: int, coordinates: Coordinates | Callable[[], Coordinates]
    ) -> None:
        self._encoder, self.key, self._coordinates = encoder, key, coordinates
        self._later_keys: dict[int, int] = {}

    @property
    def coordinates(self) -> Coordinates:
        """The point's exact place in the unit box."""
        if callable(self._coordinates):
            self._coordinates = self._coordinates()
        return self._coordinates

    def key_at(self, start: int) -> int:
        """Return the key of the window that begins at symbol ``start``."""
        if start and start not in self._later_keys:
            self._later_keys[start] = self._encoder.key(self.coordinates, start)
        return self._later_keys[start] if start else self.key

    def word(self, depth: int) -> str:
        """Return the first ``depth`` symbols."""
        encoder, window = self._encoder, self._encoder.window
        starts = range(0, depth, window)
        return "".join([encoder.symbols(self.key_at(at), min(window, depth - at)) for at in starts])

    def shared(self, other: "Point") -> int:
        """Return the length of the common prefix of two points' words, or `SAME_POINT`."""
        if self == other:
            return SAME_POINT
        encoder, start, differing = self._encoder, 0, self.key ^ other.key
        while not differing:
            start += encoder.window
            differing = self.key_at(start) ^ other.key_at(start)
        # The highest differing bit lies in the first differing symbol.
        return start + encoder.window - 1 - (differing.bit_length() - 1) // encoder.symbol_bits

    def lies_between(self, low: "Point", high: "Point") -> bool:
        """Tell whether the point is in the closed box between two corners."""
        sides = zip(low.coordinates, self.coordinates, high.coordinates, strict=True)
        return all(a * d <= c * b and c * f <= e * d for (a, b), (c, d), (e, f) in sides)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Point) or self.key != other.key:
            return False
        pairs = zip(self.coordinates, other.coordinates, strict=True)
        return self is other or all(a * d == c * b for (a, b), (c, d) in pairs)

    def __lt__(self, other: "Point | str") -> bool:
        """Compare with a point, or with a finite word, which precedes every point in its cell."""
        if isinstance(other, str):
            return self.word(len(other)) < other
        shared = self.shared(other)
        start = shared - shared % self._encoder.window
        return shared != SAME_POINT and self.key_at(start) < other.key_at(start)


def window_digits(start: int, window: int, n_columns: int) -> Iterator[tuple[int, int, int, int]]:
    """Tell which digits of which columns make up the window that begins at symbol ``start``.

    Each item is ``(column, first, last, n_after)``: the window holds the column's digits
    ``first:last``, and ends ``n_after`` symbols after the last of those.
    """
    stop = start + window
    for symbol in range(start, min(stop, start + n_columns)):
        first, column = divmod(symbol, n_columns)
        n_digits, n_after = divmod(stop - 1 - symbol + n_columns, n_columns)
        yield column, first, first + n_digits, n_after


def parse_digits(digits: str, base: int) -> int:
    """Read any number of symbols as one integer. No symbols give 0."""
    number = 0
    for start in range(0, len(digits), _DIGITS_AT_ONCE):
        part = digits[start : start + _DIGITS_AT_ONCE]
        number = number * base ** len(part) + int(part, base)
    return number


def interleave(keys: NDArray[np.int64], digits: Array, base: int, stride: int, shift: int) -> None:
    """Add digits to packed keys: the last at bit ``shift``, each other ``stride`` bits higher."""
    spread, n_digits = _spread_table(base, stride, _TABLE_SIZE)
    _interleave(keys, digits, spread, shift, n_digits * stride)


@lru_cache(maxsize=64)  # A grid needs two tables. Those of 32 grids take under 5 MB.
def _spread_table(base: int, stride: int, size: int) -> tuple[NDArray[np.int64], int]:
    """Tabulate every number of a few digits, with the digits set ``stride`` bits apart.

    Return the table, which has at most ``size`` entries, and the number of digits.
    """
    table, n_digits = np.arange(base, dtype=np.int64), 1
    # A symbol has at most 8 bits, so one that starts below bit 56 still fits in an int64.
    while len(table) * base <= size and n_digits * stride < 56:
        table = ((table[:, None] << stride) | np.arange(base)).ravel()
        n_digits += 1
    return table, n_digits


def _map_to_unit_interval(axis: GridAxis) -> tuple[int, int, int]:
    """Return (a, b, c) such that (a * x - b) / c maps the axis onto [0, 1]."""
    low, width = axis.low, axis.high - axis.low
    if not width:
        return 0, 0, 1
    scale = width.denominator
    return low.denominator * scale, low.numerator * scale, low.denominator * width.numerator


@kernel
def _estimate_cells(
    values: NDArray[np.float64],
    power: float,
    rest: float,
    shift: float,
    least_error: float,
    lowest: float,
    highest: float,
    added: int,
    cells: NDArray[np.int64],
) -> int:
    """Estimate ``ceil(value * power * rest - shift) + added``, and count the uncertain values.

    The ceiling is taken at both ends of the range that rounding errors allow, and is certain if
    the two agree. It is kept from ``lowest`` to ``highest``, the first and the last cell, so that a
    value on a bound is certain too.
    """
    n_uncertain = 0
    for row in range(len(values)):
        scaled = values[row] * power * rest
        error = (abs(scaled) + abs(shift)) * _RELATIVE_ERROR + least_error
        least = max(np.ceil(scaled - shift - error), lowest)
        most = max(min(np.ceil(scaled - shift + error), highest), lowest)
        certain = least == most and error < 1.0
        cells[row] = np.int64(least) + added if certain else _UNCERTAIN
        n_uncertain += not certain
    return n_uncertain


@kernel
def _interleave(
    keys: NDArray[np.int64], digits: Array, spread: NDArray[np.int64], shift: int, step: int
) -> None:
    """Add each row's digits to its key, a few digits with each look-up in ``spread``.

    The last digits go at bit ``shift``, and those of each further look-up ``step`` bits higher.
    """
    size = np.uint64(len(spread))
    for row in range(len(keys)):
        rest, at = np.uint64(digits[row]), shift
        while rest >= size:
            keys[row] |= spread[rest % size] << at
            rest //= size
            at += step
        keys[row] |= spread[rest] << at
