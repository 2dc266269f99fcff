"""The record of a trie: its rows and their order. The nodes are linked afresh, in one pass."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer
from cantortrie._core.limits import MAX_LEVELS
from cantortrie._data.exact import exact
from cantortrie._data.table import Table
from cantortrie._storage.archive import Record, checked, require
from cantortrie._storage.tables import (
    are_fractions,
    labels_record,
    schema_record,
    table_record,
    to_labels,
    to_schema,
    to_table,
)
from cantortrie._trie.build import Ordering, TrieStore, shared_symbols
from cantortrie._trie.digits import SAME_POINT, SYMBOLS, GridAxis
from cantortrie._trie.embedding import WordGrid
from cantortrie._trie.grid import Grid
from cantortrie._trie.trie import CantorTrie


def trie_record(trie: CantorTrie) -> Record:
    """Describe a trie, with the rows that wait to join it."""
    store = trie.export_state()
    grid, ordering = store.partition, store.ordering
    return {
        "schema": schema_record(grid.schema),
        "bounds": [[axis.low, axis.high] for axis in grid.axes],
        "base": grid.base,
        **({"word_length": grid.word_length} if isinstance(grid, WordGrid) else {}),
        "table": table_record(store.table),
        "labels": labels_record(store.labels),
        "next_id": store.next_id,
        "ids": None if store.next_id == len(store.ids) else store.ids,
        "order": ordering.rows,
        "keys": ordering.keys,
        "ties": ordering.shared[ordering.shared >= grid.window],
    }


def to_trie(record: Record) -> CantorTrie:
    """Undo `trie_record`."""
    grid = _to_grid(record)
    table = to_table(record["table"], grid.schema)
    _check_rows(grid, table)
    labels = to_labels(record["labels"], len(table))
    ordering = _to_ordering(record, grid, len(table))
    next_id = check_integer(record["next_id"], "next_id", len(table), 2**62)
    ids = record["ids"]
    if ids is not None:
        ids = checked(record, "ids", np.int64, (len(table),), range(next_id))
        require((ids[:-1] < ids[1:]).all(), "'ids' does not rise")
    store = TrieStore.build(grid, table, labels, ids, ordering, next_id)
    return CantorTrie.__new__(CantorTrie).import_state(store)


def _to_grid(record: Record) -> Grid:
    schema, axes = to_schema(record["schema"]), tuple(GridAxis(*pair) for pair in record["bounds"])
    require(
        len(axes) == len(schema.fields)
        and all(are_fractions(axis.low, axis.high) and axis.low <= axis.high for axis in axes),
        "its bounds are no box",
    )
    base = check_integer(record["base"], "base", 2, len(SYMBOLS))
    if "word_length" not in record:
        return Grid(schema, axes, base)
    require(axes == (GridAxis(Fraction(0), Fraction(1)),), "its words are not on the bounds (0, 1)")
    length = check_integer(record["word_length"], "word_length", 1, MAX_LEVELS)
    return WordGrid(schema, axes, base, length)


def _check_rows(grid: Grid, table: Table) -> None:
    require(
        all(c.missing is None and c.field.kind != "category" for c in table.columns),
        "its rows have gaps or categories",
    )
    for column, axis in zip(table.columns, grid.axes, strict=True):
        ends = (column.values.min(), column.values.max()) if len(table) else ()
        require(all(axis.low <= exact(end) <= axis.high for end in ends), "a row is out of bounds")


def _to_ordering(record: Record, grid: Grid, n_rows: int) -> Ordering:
    rows = checked(record, "order", np.int32, (n_rows,), range(n_rows))
    is_listed = np.zeros(n_rows, dtype=bool)
    is_listed[rows] = True
    require(is_listed.all(), "'order' leaves out a row")
    keys = checked(
        record, "keys", np.int64, (n_rows,), range(2 ** (grid.window * grid.symbol_bits))
    )
    require((keys[:-1] <= keys[1:]).all() and _are_words(keys, grid), "'keys' are no sorted words")
    shared = shared_symbols(grid, keys)
    tied = np.flatnonzero(shared == grid.window)
    ties = checked(record, "ties", np.int32, tied.shape, range(grid.window, SAME_POINT + 1))
    deepest = MAX_LEVELS * grid.level_length + grid.window
    require(((ties <= deepest) | (ties == SAME_POINT)).all(), "'ties' holds a value out of range")
    shared[tied] = ties
    return Ordering(rows, keys, shared)


def _are_words(keys: NDArray[np.int64], grid: Grid) -> bool:
    bits = grid.symbol_bits
    shifts = range(0, bits * grid.window, bits) if grid.base < 2**bits else ()
    return all((keys >> shift & 2**bits - 1 < grid.base).all() for shift in shifts)
