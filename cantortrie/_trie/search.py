"""The rows of a trie that lie in a box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import between, exact_or_infinite
from cantortrie._data.read import check_complete, check_finite, read_table
from cantortrie._trie.build import TrieStore
from cantortrie._trie.digits import Point
from cantortrie._trie.grid import Grid

Corner = list[Fraction | float]
_OUTSIDE, _DOUBTFUL, _INSIDE = range(3)


def read_corner(grid: Grid, point: Any, argument: str, finite: bool) -> Corner:
    """Read one point as exact quantities."""
    if (values := grid.speller.plain(point)) is not None:
        return list(map(exact_or_infinite, values))
    schema = grid.schema
    table = read_table(grid.as_points(point, argument), argument, schema)
    if len(table) != 1:
        raise ValueError(f"{argument} must be one point, not {len(table)}")
    for column in table.columns:
        check_complete(column, argument)
        if finite:
            check_finite(column, argument)
    # An infinity is a number, but it may leave a column of dates or durations open too.
    by_name = table.named and schema.named
    fields = dict(zip(schema.names if by_name else table.schema.names, schema.fields, strict=False))
    columns = tuple(
        replace(column, field=replace(fields[column.name], name=column.name))
        if column.name in fields and column.values.dtype.kind == "f" and np.isinf(column.values[0])
        else column
        for column in table.columns
    )
    matched = replace(table, columns=columns).matched_to(schema, argument)
    return [exact_or_infinite(column.values[0]) for column in matched.columns]


@dataclass(frozen=True, eq=False)
class KeyBox:
    """A closed box within the bounds. Keys tell on which side of it most rows lie.

    Attributes
    ----------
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
        """Cut a box down to the bounds. Return None if nothing is left."""
        sides = []
        for field, axis, least, most in zip(grid.schema.fields, grid.axes, low, high, strict=True):
            if least > most:
                raise ValueError(f"low is above high in column {field.name!r}")
            sides.append((max(least, axis.low), min(most, axis.high)))
        if any(least > most for least, most in sides):
            return None
        first, last = map(grid.speller.point, zip(*sides, strict=True))
        limits = [
            (
                mask,
                first.key & mask if least > axis.low else -1,
                last.key & mask if most < axis.high else mask + 1,
            )
            for mask, axis, (least, most) in zip(grid.column_masks, grid.axes, sides, strict=True)
        ]
        return cls(sides, first, last, np.array(limits, dtype=np.int64))

    def rows(self, store: TrieStore) -> NDArray[np.int64]:
        """Return the ids of the rows inside. All lie between the two corners in word order."""
        start, stop = np.searchsorted(store.ordering.keys, [self.low.key, self.high.key + 1])
        rows = store.ordering.rows[start:stop]
        return np.sort(store.ids[rows[self._has_rows(store, rows)]])

    def count(self, store: TrieStore) -> NDArray[np.int64]:
        """Count each class. A node that lies wholly on one side is not opened."""
        grid, counts = store.partition, np.zeros(len(store.labels.classes), dtype=np.int64)
        if not len(store.ids):
            return counts
        leaves = _count_nodes(
            store.ordering.keys, store.first, store.depth, store.end, store.counts,
            self.limits, grid.window, grid.symbol_bits, counts,
        )  # fmt: skip
        if len(leaves):
            inside = leaves[self._has_rows(store, store.ordering.rows[store.first[leaves]])]
            counts += store.counts[inside].sum(axis=0)
        return counts

    def holds(self, keys: NDArray[np.int64], points: Sequence[Point]) -> NDArray[np.bool_]:
        """Tell which points are inside."""
        places = _places(np.ascontiguousarray(keys), self.limits) if len(keys) else keys
        inside: NDArray[np.bool_] = places == _INSIDE
        for at in np.flatnonzero(places == _DOUBTFUL).tolist():
            inside[at] = points[at].lies_between(self.low, self.high)
        return inside

    def _has_rows(self, store: TrieStore, rows: NDArray[np.int32]) -> NDArray[np.intp]:
        """Return the indices of those of some rows that are inside, by their values."""
        inside = np.arange(len(rows))
        for column, side in zip(store.table.columns, self.sides, strict=True):
            inside = inside[between(column.values[rows[inside]], *side)]
        return inside


@kernel
def _place(least: int, most: int, limits: NDArray[np.int64]) -> int:
    """Tell where the cell between two keys lies."""
    place = _INSIDE
    for column in range(len(limits)):
        mask, low, high = limits[column, 0], limits[column, 1], limits[column, 2]
        if most & mask < low or least & mask > high:
            return _OUTSIDE
        if least & mask <= low or most & mask >= high:
            place = _DOUBTFUL
    return place


@kernel
def _places(keys: NDArray[np.int64], limits: NDArray[np.int64]) -> NDArray[np.int64]:
    places = np.empty_like(keys)
    for at in range(len(keys)):
        places[at] = _place(keys[at], keys[at], limits)
    return places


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
    """Add up the nodes that are surely inside, and return the leaves that stay in doubt."""
    doubtful, node = [], 0
    while node < len(end):
        is_leaf, key = end[node] == node + 1, keys[first[node]]
        free = 0 if is_leaf else (1 << symbol_bits * max(window - depth[node], 0)) - 1
        place = _place(key & ~free, key | free, limits)
        if place == _INSIDE:
            for code in range(len(total)):
                total[code] += counts[node, code]
        elif place == _DOUBTFUL and is_leaf:
            doubtful.append(node)
        node = node + 1 if place == _DOUBTFUL else end[node]
    return np.array(doubtful, dtype=np.int64)
