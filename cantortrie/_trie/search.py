"""The rows of a trie that lie in a box.

Masking a key leaves one column's first digits, which sort as the column's values do. Comparing
masked keys therefore settles most nodes and rows. Only those with the same digits as a side of the
box need their exact values.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import listed
from cantortrie._core.compiled import kernel
from cantortrie._data.exact import between, exact_or_infinite
from cantortrie._data.labels import is_one_label
from cantortrie._data.read import check_complete, check_finite, read_table
from cantortrie._data.table import Schema
from cantortrie._data.words import WORD_COLUMN
from cantortrie._trie.build import TrieStore
from cantortrie._trie.digits import Point
from cantortrie._trie.grid import Grid
from cantortrie._trie.words import WordGrid

Corner = list[Fraction | float]  # An exact quantity for each column. A float is an infinity.

_OUTSIDE, _UNCERTAIN, _INSIDE = range(3)


@dataclass(frozen=True, eq=False)
class KeyBox:
    """A closed box within the bounds, prepared for tests on keys.

    Attributes
    ----------
    sides : list of pairs
        The exact ends of the box in each column.
    low, high : Point
        The two corners.
    limits : int64 array of shape (n_columns, 3)
        A mask of each column's bits in a key, and the two corners' keys under that mask. A side
        that cuts nothing off is set beyond every key.
    """

    sides: list[tuple[Any, Any]]
    low: Point
    high: Point
    limits: NDArray[np.int64]

    @classmethod
    def between(cls, grid: Grid, low: Corner, high: Corner) -> "KeyBox | None":
        """Clip the box between two corners to the bounds. Return None if nothing is left."""
        sides = []
        for field, axis, least, most in zip(grid.schema.fields, grid.axes, low, high, strict=True):
            if least > most:
                raise ValueError(f"low is above high in column {field.name!r}")
            sides.append((max(least, axis.low), min(most, axis.high)))
        if any(least > most for least, most in sides):
            return None
        first, last = map(grid.encoder.point, zip(*sides, strict=True))
        limits = []
        for mask, axis, (least, most) in zip(grid.column_masks, grid.axes, sides, strict=True):
            lower = first.key & mask if least > axis.low else -1
            upper = last.key & mask if most < axis.high else mask + 1
            limits.append((mask, lower, upper))
        return cls(sides, first, last, np.array(limits, dtype=np.int64))

    def rows(self, store: TrieStore) -> NDArray[np.int64]:
        """Return the ids of the rows inside. All lie between the two corners in word order."""
        start, stop = np.searchsorted(store.ordering.keys, [self.low.key, self.high.key + 1])
        rows = store.ordering.rows[start:stop]
        return np.sort(store.ids[rows[self._select_inside(store, rows)]])

    def count(self, store: TrieStore) -> NDArray[np.int64]:
        """Count the rows of each class inside. A node wholly inside or outside is not opened."""
        grid, counts = store.partition, np.zeros(len(store.labels.classes), dtype=np.int64)
        if not len(store.ids):
            return counts
        nodes = store.ordering.keys, store.first, store.depth, store.end, store.counts
        leaves = _count_nodes(*nodes, self.limits, grid.window, grid.symbol_bits, counts)
        if len(leaves):
            inside = leaves[self._select_inside(store, store.ordering.rows[store.first[leaves]])]
            counts += store.counts[inside].sum(axis=0)
        return counts

    def holds(self, keys: NDArray[np.int64], points: Sequence[Point]) -> NDArray[np.bool_]:
        """Tell which points are inside, given their first keys too."""
        places = _classify_keys(np.ascontiguousarray(keys), self.limits) if len(keys) else keys
        inside: NDArray[np.bool_] = places == _INSIDE
        for at in np.flatnonzero(places == _UNCERTAIN).tolist():
            inside[at] = points[at].lies_between(self.low, self.high)
        return inside

    def _select_inside(self, store: TrieStore, rows: NDArray[np.int32]) -> NDArray[np.intp]:
        """Compare some rows' values with the box, and return the indices of those inside."""
        inside = np.arange(len(rows))
        for column, side in zip(store.table.columns, self.sides, strict=True):
            inside = inside[between(column.values[rows[inside]], *side)]
        return inside


def read_corner(grid: Grid, point: Any, argument: str, finite: bool) -> Corner:
    """Read one point as exact quantities. It may lie outside the bounds.

    Unless it must be ``finite``, it is the corner "low" or "high" of a box, which may be open.
    """
    if isinstance(grid, WordGrid):
        point = point.get(WORD_COLUMN, point or None) if isinstance(point, Mapping) else point
        point = None if point is None and not finite else grid.read(point, argument)
    if not finite:
        point = _fill_open_ends(grid.schema, point, argument)
    if (values := grid.encoder.read_fast(point)) is not None:
        return list(map(exact_or_infinite, values))
    schema = grid.schema
    table = read_table(point, argument, schema)
    if len(table) != 1:
        raise ValueError(f"{argument} must be one point, not {len(table)}")
    for column in table.columns:
        check_complete(column, argument)
        if finite:
            check_finite(column, argument)
    # An infinity is a number, but it may leave a column of dates or durations open too.
    by_name = table.named and schema.named
    fields = dict(zip(schema.names if by_name else table.schema.names, schema.fields, strict=False))
    columns = list(table.columns)
    for at, column in enumerate(table.columns):
        if column.name in fields and column.values.dtype.kind == "f" and np.isinf(column.values[0]):
            columns[at] = replace(column, field=replace(fields[column.name], name=column.name))
    matched = replace(table, columns=tuple(columns)).matched_to(schema, argument)
    return [exact_or_infinite(column.values[0]) for column in matched.columns]


def _fill_open_ends(schema: Schema, corner: Any, argument: str) -> Any:
    """Put an infinity in place of None, and in each column that a mapping leaves out."""
    if corner is None or isinstance(corner, Mapping):
        corner = _in_column_order(schema, corner or {}, argument)
    elif isinstance(corner, np.ndarray) and corner.dtype == object and corner.ndim == 1:
        corner = list(corner)
    if not isinstance(corner, list | tuple):
        return corner
    end = -math.inf if argument == "low" else math.inf
    return [end if value is None else value for value in corner]


def _in_column_order(schema: Schema, corner: Mapping[Any, Any], argument: str) -> list[Any]:
    """List a mapping's values by column. Columns that have no names may be given by position."""
    positions = {name: at for at, name in enumerate(schema.names)}
    if not schema.named:
        positions = {at: at for at in positions.values()} | positions
    if unknown := [name for name in corner if name not in positions]:
        raise ValueError(
            f"{argument} names {listed(unknown)}, but the columns are {listed(schema.names)}"
        )
    values = {positions[name]: value for name, value in corner.items()}
    if len(values) < len(corner):
        raise ValueError(f"{argument} gives a column both by its name and by its position")
    for name, value in corner.items():
        if value is not None and not is_one_label(value):
            raise TypeError(f"{argument}, column {name!r} must be one value or None, not {value!r}")
    return [values.get(at) for at in range(len(schema.fields))]


@kernel
def _count_nodes(
    keys: NDArray[np.int64],
    first: NDArray[np.int32],
    depth: NDArray[np.int32],
    end: NDArray[np.int32],
    counts: NDArray[np.int32],
    limits: NDArray[np.int64],
    window: int,
    symbol_bits: int,
    total: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Add the nodes that are surely inside to ``total``, and return the uncertain leaves."""
    uncertain, node = [], 0
    while node < len(end):
        is_leaf, key = end[node] == node + 1, keys[first[node]]
        # The rows under a node differ only in the `free` bits of their keys, after its word.
        free = 0 if is_leaf else (1 << symbol_bits * max(window - depth[node], 0)) - 1
        place = _classify_cell(key & ~free, key | free, limits)
        if place == _INSIDE:
            for code in range(len(total)):
                total[code] += counts[node, code]
        elif place == _UNCERTAIN and is_leaf:
            uncertain.append(node)
        # Open an uncertain node, and skip the subtree of any other.
        node = node + 1 if place == _UNCERTAIN else end[node]
    return np.array(uncertain, dtype=np.int64)


@kernel
def _classify_keys(keys: NDArray[np.int64], limits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Classify points by their first keys."""
    places = np.empty_like(keys)
    for at in range(len(keys)):
        places[at] = _classify_cell(keys[at], keys[at], limits)
    return places


@kernel
def _classify_cell(least: int, most: int, limits: NDArray[np.int64]) -> int:
    """Tell whether the cell from key ``least`` to key ``most`` is inside the box, or outside.

    It is uncertain if a side cuts it, or if it has the same digits as a corner in some column.
    """
    place = _INSIDE
    for column in range(len(limits)):
        mask, low, high = limits[column, 0], limits[column, 1], limits[column, 2]
        if most & mask < low or least & mask > high:
            return _OUTSIDE
        if least & mask <= low or most & mask >= high:
            place = _UNCERTAIN
    return place
