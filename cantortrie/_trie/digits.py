"""Single points on the grid, in Python integers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import LARGEST_SAFE_INTEGER, Array, comparable, exact, float_range, tick
from cantortrie._data.table import Field

# Exact digits of one column, fast.
#
# Digits are computed in floating point with a bound on the error. Only the distinct values that
# lie too near a border for that bound are done again, in integers.

_DOUBTFUL = -(2**63)
_RELATIVE_ERROR = 2.0**-50  # Eight roundings' worth; an estimate goes through at most six.
_LARGEST_ESTIMATE = 2**52
_TABLE_SIZE = 2**14


@dataclass(frozen=True)
class GridAxis:
    """The exact bounds of one column."""

    low: Fraction
    high: Fraction

    def digits(self, values: Array, base: int, first: int, last: int) -> NDArray[np.int64]:
        """Return digits ``first:last`` of each value within the bounds, read as one integer."""
        if self.low == self.high:
            return np.zeros(len(values), dtype=np.int64)
        n_cells, modulus = base**last, base ** (last - first)
        scale = n_cells / (self.high - self.low)
        cells = np.empty(len(values), dtype=np.int64)
        if self._estimate(values, scale, n_cells, modulus, cells):
            doubtful = np.flatnonzero(cells == _DOUBTFUL)
            distinct, inverse = np.unique(values[doubtful], return_inverse=True)
            redone = self._exact_digits(distinct, scale, modulus)
            cells[doubtful] = np.array(redone, dtype=np.int64)[inverse]
        return cells % modulus if first else cells

    def levels_wider_than(self, these: Array, those: Array, base: int) -> float:
        """Count levels whose cells are surely wider than the distance within each pair of values.

        At such a level, a pair lies in one cell or in two adjacent ones.
        """
        unit, these, those = tick(these.dtype), comparable(these), comparable(those)
        with np.errstate(over="ignore"):
            distances = np.maximum(these, those) - np.minimum(these, those)
        most = (distances.view(np.uint64) if distances.dtype.kind == "i" else distances).max()
        if most in (0, math.inf):
            return 0 if most else math.inf
        ratio = (self.high - self.low) / (exact(most) * unit)
        # Four bits are spared: the decimals of two floats may lie further apart than they do.
        bits = ratio.numerator.bit_length() - ratio.denominator.bit_length() - 4
        return math.floor(bits / math.log2(base))

    def _exact_digits(self, rising: Array, scale: Fraction, modulus: int) -> list[int]:
        """Find cells in integers. Values between two that share a cell need no arithmetic."""
        items = rising if rising.dtype.kind in "mM" else rising.tolist()
        cell = self._cell(exact(items[0]), scale)
        digits = [cell % modulus]
        ahead = [(len(rising) - 1, self._cell(exact(items[-1]), scale))] if len(rising) > 1 else []
        while ahead:
            at, its_cell = ahead[-1]
            if its_cell == cell or at == len(digits):
                cell = ahead.pop()[1]
                digits += [cell % modulus] * (at + 1 - len(digits))
            else:
                middle = (len(digits) + at) // 2
                ahead.append((middle, self._cell(exact(items[middle]), scale)))
        return digits

    def _cell(self, value: Fraction, scale: Fraction) -> int:
        """Return ``max(ceil((value - low) * scale) - 1, 0)``, without reducing any fraction."""
        low = self.low
        above = value.numerator * low.denominator - low.numerator * value.denominator
        below = value.denominator * low.denominator * scale.denominator
        return max((above * scale.numerator - 1) // below, 0)

    def _estimate(
        self, values: Array, scale: Fraction, n_cells: int, modulus: int, cells: Array
    ) -> int:
        """Write each value's cell, up to a multiple of ``modulus``, and count the doubtful ones."""
        origin = self.low
        if values.dtype.kind not in "fO":
            # Measuring in integers from the bound next to zero keeps the digits of large ones.
            unit = tick(values.dtype)
            origin, scale = origin / unit, scale * unit
            nearest = math.floor(min(max(origin, Fraction(0)), self.high / unit))
            offset = min(max(nearest, -(2**63)), 2**63 - 1)
            steps = values.astype(np.int64, copy=False) - np.int64(offset)
            values, origin = steps.astype(np.float64), origin - offset
        # The scale is applied in two parts, since it may lie beyond the range of a float.
        exponent = scale.numerator.bit_length() - scale.denominator.bit_length()
        if values.dtype.kind == "O" or abs(exponent) > 1200:
            cells[:] = _DOUBTFUL
            return len(cells)
        half = exponent // 2
        rest = float(scale / (1 << half) if half >= 0 else scale * (1 << -half))
        # A subnormal float lies up to half of its fixed spacing from its decimal.
        floor = math.ldexp(1.0, exponent - 1072) + 2.0**-400
        # Whole cells are added in integers, so that a far bound adds nothing to the error.
        shift = origin * scale
        whole = round(shift)
        lowest = float(whole + 1) if abs(whole) < _LARGEST_ESTIMATE else -math.inf
        highest = float(whole + n_cells) if abs(whole + n_cells) < _LARGEST_ESTIMATE else math.inf
        added = -whole - 1 if abs(whole) < 2**62 else (-whole - 1) % modulus
        return _estimate_cells(
            values, 2.0**half, rest, float(shift - whole), floor, lowest, highest, added, cells
        )


def interleave(keys: NDArray[np.int64], digits: Array, base: int, stride: int, shift: int) -> None:
    """Add digits to packed keys: the last at bit ``shift``, each other ``stride`` bits higher."""
    spread, n_digits = _spread_table(base, stride)
    _interleave(keys, digits, spread, shift, n_digits * stride)


@lru_cache(maxsize=64)
def _spread_table(base: int, stride: int) -> tuple[NDArray[np.int64], int]:
    """Tabulate every number of a few digits, with the digits set ``stride`` bits apart."""
    table, n_digits = np.arange(base, dtype=np.int64), 1
    while len(table) * base <= _TABLE_SIZE and n_digits * stride < 56:
        table = ((table[:, None] << stride) | np.arange(base)).ravel()
        n_digits += 1
    return table, n_digits


@kernel
def _estimate_cells(
    values: NDArray[np.float64],
    power: float,
    rest: float,
    shift: float,
    floor: float,
    lowest: float,
    highest: float,
    added: int,
    cells: NDArray[np.int64],
) -> int:
    n_doubtful = 0
    for row in range(len(values)):
        scaled = values[row] * power * rest
        error = (abs(scaled) + abs(shift)) * _RELATIVE_ERROR + floor
        least = max(np.ceil(scaled - shift - error), lowest)
        most = max(min(np.ceil(scaled - shift + error), highest), lowest)
        certain = least == most and error < 1.0
        cells[row] = np.int64(least) + added if certain else _DOUBTFUL
        n_doubtful += not certain
    return n_doubtful


@kernel
def _interleave(
    keys: NDArray[np.int64], digits: Array, spread: NDArray[np.int64], shift: int, step: int
) -> None:
    size = np.uint64(len(spread))
    for row in range(len(keys)):
        rest, at = np.uint64(digits[row]), shift
        while rest >= size:
            keys[row] |= spread[rest % size] << at
            rest //= size
            at += step
        keys[row] |= spread[rest] << at


# Single points on the grid, in Python integers.
#
# For one point, arrays cost far more than the arithmetic. The keys are those of `Grid.keys`.

SYMBOLS = "0123456789abcdefghijklmnopqrstuvwxyz"
SAME_POINT = 2**31 - 1  # In place of a length: the two words never part.
_TABLE_SIZE_POINTS = 2**10

Shares = list[tuple[int, int]]  # How far along each axis a point lies, as unreduced fractions.


class Speller:
    """A grid's arithmetic for one point at a time."""

    def __init__(
        self, fields: Sequence[Field], axes: Sequence[GridAxis], base: int, window: int
    ) -> None:
        self.window, self.symbol_bits = window, (base - 1).bit_length()
        self._base, self._width = base, len(axes)
        self._maps = list(map(_onto_unit, axes))
        self._plain_ranges = [
            float_range(axis.low, axis.high)
            if field.kind == "number" and field.source.narrow is None
            else (np.inf, -np.inf)  # Beside narrow floats, the reader says what a float means.
            for field, axis in zip(fields, axes, strict=True)
        ]
        # Every number of a few digits, with the digits set a level apart.
        stride = self._width * self.symbol_bits
        self._spread, self._spread_bits = list(range(base)), stride
        while len(self._spread) * base <= _TABLE_SIZE_POINTS and self._spread_bits < 64:
            self._spread = [high << stride | low for high in self._spread for low in range(base)]
            self._spread_bits += stride
        self._first_window = self._plan(0)

    def plain(self, X: Any) -> tuple[float, ...] | None:
        """Return one row of Python numbers within the bounds, or None for any other input."""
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
        for value, (low, high) in zip(X, self._plain_ranges, strict=True):
            is_number = isinstance(value, float) or (
                type(value) is int and abs(value) <= LARGEST_SAFE_INTEGER
            )
            if not (is_number and low <= value <= high):
                return None
        return tuple(X)

    def point(self, values: Sequence[Any]) -> "Point":
        """Return the point of some checked values."""
        shares = self.shares(values)
        return Point(self, self.key(shares, 0), shares)

    def shares(self, values: Sequence[Any]) -> Shares:
        """Place some checked values on the axes."""
        shares = []
        for value, (scale, shift, divisor) in zip(values, self._maps, strict=True):
            quantity = Decimal(float.__repr__(value)) if isinstance(value, float) else exact(value)
            above, below = quantity.as_integer_ratio()
            shares.append((above * scale - below * shift, below * divisor))
        return shares

    def key(self, shares: Shares, start: int) -> int:
        """Pack the window that begins at symbol ``start``."""
        key, spread, size = 0, self._spread, len(self._spread)
        for column, n_cells, modulus, shift in self._plan(start) if start else self._first_window:
            above, below = shares[column]
            digits = (above * n_cells - 1) // below % modulus if above else 0
            while digits:
                key |= spread[digits % size] << shift
                digits //= size
                shift += self._spread_bits
        return key

    def _plan(self, start: int) -> list[tuple[int, int, int, int]]:
        base, width, stop = self._base, self._width, start + self.window
        plan = []
        for symbol in range(start, min(stop, start + width)):
            first, column = divmod(symbol, width)
            n_digits, spare = divmod(stop - 1 - symbol + width, width)
            n_cells = base ** (first + n_digits)
            plan.append((column, n_cells, base**n_digits, spare * self.symbol_bits))
        return plan

    def symbols(self, key: int, n_symbols: int) -> str:
        """Spell the start of a key."""
        bits = self.symbol_bits
        key >>= bits * (self.window - n_symbols)
        if bits == 1 and n_symbols:
            return format(key, f"0{n_symbols}b")
        shifts = range(bits * (n_symbols - 1), -1, -bits)
        return "".join([SYMBOLS[key >> shift & (2**bits - 1)] for shift in shifts])

    def keys_under(self, word: str) -> range:
        """Return the first keys of the words that start as a word's first window does."""
        bits, head, key = self.symbol_bits, word[: self.window], 0
        for symbol in head:
            key = key << bits | SYMBOLS.index(symbol)
        spare = bits * (self.window - len(head))
        return range(key << spare, (key + 1) << spare)


class Point:
    """An infinite word, spelled only as far as a question needs. Points sort as their words do."""

    __slots__ = ("_later_keys", "_shares", "_speller", "key")

    def __init__(self, speller: Speller, key: int, shares: Shares | Callable[[], Shares]) -> None:
        self._speller, self.key, self._shares = speller, key, shares
        self._later_keys: dict[int, int] = {}

    @property
    def shares(self) -> Shares:
        """The exact place, which the first key mostly makes needless."""
        if callable(self._shares):
            self._shares = self._shares()
        return self._shares

    def key_at(self, start: int) -> int:
        """Pack the window that begins at symbol ``start``."""
        if start and start not in self._later_keys:
            self._later_keys[start] = self._speller.key(self.shares, start)
        return self._later_keys[start] if start else self.key

    def word(self, depth: int) -> str:
        """Spell the first symbols."""
        speller, window = self._speller, self._speller.window
        return "".join(
            [
                speller.symbols(self.key_at(start), min(window, depth - start))
                for start in range(0, depth, window)
            ]
        )

    def shared(self, other: "Point") -> int:
        """Count the symbols before two words part, or return `SAME_POINT`."""
        if self == other:
            return SAME_POINT
        speller, start, differing = self._speller, 0, self.key ^ other.key
        while not differing:
            start += speller.window
            differing = self.key_at(start) ^ other.key_at(start)
        return start + speller.window - 1 - (differing.bit_length() - 1) // speller.symbol_bits

    def lies_between(self, low: "Point", high: "Point") -> bool:
        """Tell whether the point is in the closed box between two corners."""
        sides = zip(low.shares, self.shares, high.shares, strict=True)
        return all(a * d <= c * b and c * f <= e * d for (a, b), (c, d), (e, f) in sides)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Point) or self.key != other.key:
            return False
        pairs = zip(self.shares, other.shares, strict=True)
        return self is other or all(a * d == c * b for (a, b), (c, d) in pairs)

    def __lt__(self, other: "Point | str") -> bool:
        """Compare with a point, or with a finite word, which comes before all that it starts."""
        if isinstance(other, str):
            return self.word(len(other)) < other
        shared = self.shared(other)
        start = shared - shared % self._speller.window
        return shared != SAME_POINT and self.key_at(start) < other.key_at(start)


def _onto_unit(axis: GridAxis) -> tuple[int, int, int]:
    """Return (a, b, c) such that (a * x - b) / c maps the axis onto [0, 1]."""
    low, width = axis.low, axis.high - axis.low
    if not width:
        return 0, 0, 1
    scale = width.denominator
    return low.denominator * scale, low.numerator * scale, low.denominator * width.numerator
