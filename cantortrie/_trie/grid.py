"""`Grid`, the partition of a `CantorTrie`, and the reading of its bounds."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer
from cantortrie._core.limits import MAX_COLUMNS, check_shape
from cantortrie._data.exact import between, exact
from cantortrie._data.labels import is_one_label
from cantortrie._data.read import default_names, read_numeric
from cantortrie._data.table import Column, Field, Schema, Table, check_names
from cantortrie._data.units import to_text
from cantortrie._tree.box import Box, Interval, intervals
from cantortrie._tree.store import check_word
from cantortrie._trie.digits import (
    SYMBOLS,
    GridAxis,
    PointEncoder,
    interleave,
    parse_digits,
    window_digits,
)

# This leaves 24 of 64 bits for a row number, so that one sort of integers orders the rows.
KEY_BITS = 40
# The most bits of one column in a key. With more, floating point would leave many digits uncertain.
_BITS_A_COLUMN = 32


@dataclass(frozen=True, eq=False)
class Grid:
    """The `Partition` that cuts each column in turn into ``base`` equal parts, for ever.

    Symbol ``i`` of a point's word is digit ``i // n_columns`` of column ``i % n_columns``. Words
    are computed a *window* of symbols at a time. A *key* packs one window into an integer, first
    symbol highest, so that keys sort as the words do.

    ``is_bounded`` is False if the bounds came from the data. They then only place the cuts, and
    the outer cells reach to infinity. The cuts alone decide whether two grids are equal.
    """

    schema: Schema
    axes: tuple[GridAxis, ...]
    base: int
    is_bounded: bool = field(default=True, kw_only=True)

    has_infinite_depth = True

    @cached_property
    def alphabet(self) -> str:
        """The symbols, in order."""
        return SYMBOLS[: self.base]

    @cached_property
    def symbol_codes(self) -> NDArray[np.uint8]:
        """The byte that stands for each symbol in an array of words."""
        return np.frombuffer(self.alphabet.encode(), dtype=np.uint8)

    def decode(self, codes: bytes) -> str:
        """Turn `symbol_codes` into symbols."""
        return codes.decode()

    @property
    def identity(self) -> tuple[Any, ...]:
        """What the meaning of a word depends on, besides the schema."""
        return self.base, self.axes

    @property
    def level_length(self) -> int:
        """One symbol for each column."""
        return len(self.axes)

    @cached_property
    def symbol_bits(self) -> int:
        """The bits that one symbol takes in a key."""
        return (self.base - 1).bit_length()

    @cached_property
    def window(self) -> int:
        """The number of symbols in a key."""
        return min(KEY_BITS, _BITS_A_COLUMN * len(self.axes)) // self.symbol_bits

    @cached_property
    def encoder(self) -> PointEncoder:
        """The grid's arithmetic for one point at a time."""
        return PointEncoder(self.schema.fields, self.axes, self.alphabet, self.window)

    @cached_property
    def column_masks(self) -> list[int]:
        """For each column, a mask of the bits that its digits take in a first key."""
        bits, masks = self.symbol_bits, [0] * len(self.axes)
        for symbol in range(self.window):
            masks[symbol % len(masks)] |= (2**bits - 1) << bits * (self.window - 1 - symbol)
        return masks

    def encode_one(self, point: Any, depth: int) -> str | None:
        """Return the word of one row of Python numbers within the bounds, and else None."""
        values = self.encoder.read_fast(point)
        return None if values is None else self.encoder.point(values).word(depth)

    def read(self, X: Any, argument: str) -> Table:
        """Read points, matching their columns to the grid's."""
        return read_numeric(X, argument, self.schema)

    def inside(self, table: Table) -> NDArray[np.bool_]:
        """Tell which points lie in the root's cell."""
        return self.within_bounds(table) if self.is_bounded else np.ones(len(table), dtype=bool)

    def within_bounds(self, table: Table) -> NDArray[np.bool_]:
        """Tell which points lie within the bounds."""
        inside = np.ones(len(table), dtype=bool)
        for column, axis in zip(table.columns, self.axes, strict=True):
            inside &= between(column.values, axis.low, axis.high)
        return inside

    def check_inside(self, table: Table, argument: str) -> None:
        """Refuse points outside the bounds."""
        for column, axis in zip(table.columns, self.axes, strict=True):
            inside = between(column.values, axis.low, axis.high)
            if not inside.all():
                row = int(inside.argmin())
                quantities = exact(column.values[row]), axis.low, axis.high
                value, low, high = (to_text(each, column.field) for each in quantities)
                raise ValueError(
                    f"{argument}, column {column.name!r}, row {row}: {value} is outside the bounds "
                    f"[{low}, {high}]. Give wider bounds; trie.with_bounds(...) makes such a trie"
                )

    def keys(
        self, table: Table, start: int = 0, rows: Any = slice(None), *, clip: bool = False
    ) -> NDArray[np.int64]:
        """Return the keys of rows, for the window that begins at ``start``.

        The rows must lie within the bounds, unless ``clip`` puts the others in the outer cells.
        """
        n_columns, bits = len(self.axes), self.symbol_bits
        keys = np.zeros(len(table) if isinstance(rows, slice) else len(rows), dtype=np.int64)
        for column, first, last, n_after in window_digits(start, self.window, n_columns):
            values, axis = table.columns[column].values[rows], self.axes[column]
            digits = (axis.clipped_digits if clip else axis.digits)(values, self.base, first, last)
            interleave(keys, digits, self.base, n_columns * bits, n_after * bits)
        return keys

    def unpack(self, keys: NDArray[np.int64], n_symbols: int) -> NDArray[np.uint8]:
        """Return the first symbols of some keys as `symbol_codes`, a row for each key."""
        shifts = self.symbol_bits * (self.window - 1 - np.arange(n_symbols))
        return np.asarray(self.symbol_codes[(keys[:, None] >> shifts) & (2**self.symbol_bits - 1)])

    def encode(self, table: Table, depth: int) -> NDArray[np.bytes_]:
        """Return each point's word, cut at ``depth``. A far point gets that of an outer cell."""
        clip = not self.within_bounds(table).all()
        symbols = np.zeros((len(table), max(depth, 1)), dtype=np.uint8)
        for start in range(0, depth, self.window):
            stop = min(start + self.window, depth)
            symbols[:, start:stop] = self.unpack(self.keys(table, start, clip=clip), stop - start)
        return symbols.view(f"S{symbols.shape[1]}").ravel()

    def read_cell(self, word: Any) -> str:
        """Check the word of a cell, and return it as the grid spells it."""
        word = self.fold(word) if isinstance(word, str) else word
        check_word(word, self.alphabet)
        if not self.has_cell(word):
            raise ValueError(f"the word {word!r} goes on after the symbol that ends a word")
        return str(word)

    def fold(self, word: str) -> str:
        """Return a word in the case of the alphabet. Only a `WordGrid` takes another."""
        return word

    def cut(self, word: str) -> str:
        """Drop the symbols after the end of a word. Only the words of a `WordGrid` end."""
        return word

    def has_cell(self, word: str) -> bool:
        """Every word is a cell."""
        return True

    def cell(self, word: str, whole: Box | None = None) -> Box:
        """Return the box that a word stands for, as a part of ``whole``."""
        conditions = []
        for column, axis in enumerate(intervals(whole or self._whole, "a grid")):
            digits = word[column :: len(self.axes)]
            index, n_cells = parse_digits(digits, self.base), self.base ** len(digits)
            width = (axis.high - axis.low) / n_cells
            low = axis.low + index * width
            # The first cell of a constant column holds all of it, and the others are empty.
            is_cut = index > 0, index < n_cells - 1 if width else index > 0
            conditions.append(Interval(axis.field, low, low + width, *is_cut))
        return Box(tuple(conditions), self.schema.named, self.is_bounded)

    @cached_property
    def _whole(self) -> Box:
        pairs = zip(self.schema.fields, self.axes, strict=True)
        return Box(tuple(Interval(own, axis.low, axis.high) for own, axis in pairs))

    def volume(self, words: Sequence[str]) -> float:
        """Return the share of the bounding box that some disjoint cells fill."""
        depths = Counter(map(len, words))
        return float(sum(Fraction(count, self.base**depth) for depth, count in depths.items()))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Grid)
            and self.identity == other.identity
            and self.schema.agrees_with(other.schema)
        )

    def __hash__(self) -> int:
        return hash(self.identity)


def grid_from_bounds(bounds: Any, base: int) -> Grid:
    """Make a grid from one pair, a pair for each column, or a mapping from name to pair."""
    bounds = read_bounds(bounds)
    named = isinstance(bounds, dict)
    pairs = list(bounds.values()) if isinstance(bounds, dict) else _pair_for_each_column(bounds, 1)
    if not pairs:
        raise ValueError("bounds has no columns")
    check_shape(0, len(pairs), "bounds")
    names = list(bounds) if named else default_names(len(pairs))
    ends = [_read_pair(pair, name) for pair, name in zip(pairs, names, strict=True)]
    named_ends = zip(names, ends, strict=True)
    fields = tuple(Field(name, end.field.kind, end.field.time_zone) for name, end in named_ends)
    return _grid_spanning(Schema(fields, named), ends, base)


def grid_around(table: Table, bounds: Any, base: int, argument: str = "X") -> Grid:
    """Make a grid for a table, whose least and greatest values are the default bounds."""
    if bounds is None:
        return replace(_grid_spanning(table.schema, table.columns, base), is_bounded=False)
    bounds, names = read_bounds(bounds), table.schema.names
    if isinstance(bounds, dict):
        check_names(list(bounds), names, "bounds")
        bounds = [bounds[name] for name in names]
    pairs = _pair_for_each_column(bounds, len(names))
    if len(pairs) != len(names):
        raise ValueError(f"bounds has {len(pairs)} pairs, but the data has {len(names)} columns")
    # With two columns, (frame.min(), frame.max()) would pass for two pairs.
    if any(list(pair.keys()) == list(names) for pair in pairs if hasattr(pair, "keys")):
        raise ValueError(
            "bounds must be a pair (low, high) for each column, not all the lows and then all the "
            "highs; zip(lows, highs) pairs them"
        )
    ends = Table(tuple(map(_read_pair, pairs, names))).matched_to(table.schema, "bounds")
    grid = _grid_spanning(table.schema, ends.columns, base)
    grid.check_inside(table, argument)
    return grid


def read_bounds(bounds: Any) -> dict[Any, Any] | list[Any]:
    """Return bounds as a dict if they have names, or else as a list, which can be read twice."""
    if is_one_label(bounds) or isinstance(bounds, Set) or hasattr(bounds, "columns"):
        raise TypeError(
            "bounds must be a pair (low, high), or a list or a mapping with a pair for each "
            f"column, not {type(bounds).__name__}"
        )
    if not hasattr(bounds, "keys"):
        if len(items := list(islice(bounds, MAX_COLUMNS + 1))) > MAX_COLUMNS:
            raise ValueError(f"bounds has more columns than the limit of {MAX_COLUMNS:,}")
        return items
    # A pandas Series is one pair, as from agg(["min", "max"]), or else pairs by name.
    is_series_of_pairs = not any(map(is_one_label, bounds))
    return dict(bounds) if isinstance(bounds, Mapping) or is_series_of_pairs else list(bounds)


def _pair_for_each_column(items: list[Any], n_columns: int) -> list[Any]:
    """Repeat a single pair (low, high) for every column. Return a list of pairs as it is."""
    return [items] * n_columns if items and all(map(is_one_label, items)) else items


def _read_pair(pair: Any, name: Any) -> Column:
    """Check one column's bounds, and return them as a column of two values."""
    # A third item shows that this is no pair, so an endless iterator is not read further.
    ends = [] if is_one_label(pair) else list(islice(pair, 3))
    if len(ends) != 2 or not all(map(is_one_label, ends)):
        raise ValueError(f"the bounds of column {name!r} must be a pair (low, high), not {pair!r}")
    try:
        column = read_numeric(ends).columns[0]
    except (TypeError, ValueError):
        raise ValueError(
            f"the bounds of column {name!r} must be two finite numbers, dates or durations, "
            f"not {pair!r}"
        ) from None
    if column.values[0] > column.values[1]:
        raise ValueError(f"the bounds of column {name!r} have low above high: {pair!r}")
    return column


def _grid_spanning(schema: Schema, columns: Sequence[Column], base: int) -> Grid:
    """Make the grid whose bounds are each column's least and greatest value."""
    axes = tuple(GridAxis(exact(c.values.min()), exact(c.values.max())) for c in columns)
    return Grid(schema, axes, check_integer(base, "base", 2, len(SYMBOLS)))
