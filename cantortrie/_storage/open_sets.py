"""The form of an open set, which is saved without rows so that it can be shared."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from cantortrie._core.limits import MAX_ROWS
from cantortrie._data.table import Schema
from cantortrie._forest.tree import SplitPartition
from cantortrie._storage.archive import require
from cantortrie._storage.forms import (
    DISTINCT,
    Saved,
    any_of,
    integer,
    integers,
    omitted,
    record,
    union,
)
from cantortrie._storage.trees import (
    GRID_KEYS,
    SPLITS,
    STRINGS,
    TREES,
    build_grid,
    without_unused_categories,
)
from cantortrie._tree.open_set import OpenSet, count_rounded_rows, outermost
from cantortrie._tree.store import SavedCells, Store
from cantortrie._trie.build import TrieStore
from cantortrie._trie.grid import Grid
from cantortrie._trie.words import WordGrid


def _take_apart(open_set: OpenSet) -> Saved:
    """Collect what the file holds: the partition, the words and the counts."""
    store = open_set.export_state()
    saved = Saved(grid=None, splits=None, classes=store.labels.classes, words=open_set.words)
    if isinstance(store.partition, SplitPartition):
        saved.splits = without_unused_categories(store.partition.splits)
    elif isinstance(store.partition, WordGrid):
        saved.grid = store.partition
    elif isinstance(store.partition, Grid):
        # A query must suit the dtypes of the rows, which the grid alone does not know.
        fields = tuple(part.field for part in store.cell("").conditions)
        saved.grid = replace(store.partition, schema=Schema(fields, store.partition.schema.named))
    saved.totals, saved.n_rounded = store.counts[0], count_rounded_rows(open_set)
    saved.counts = None
    with suppress(ValueError):  # The cells of a set that derives from a loaded one have no counts.
        saved.counts = open_set.export_counts()
    return saved


def _put_together(saved: Saved) -> OpenSet:
    require((saved.grid is None) != (saved.splits is None), "it needs either a grid or splits")
    require(saved.grid or saved.splits.n_trees == 1, "it holds more than one tree")
    partition = saved.grid or SplitPartition(saved.splits)
    words, counts = (), saved.totals[None]
    if saved.counts is not None:
        require((saved.counts.sum(axis=0) <= saved.totals).all(), "its counts are wrong")
        words, counts = saved.words, np.vstack([counts, saved.counts])
    store = SavedCells.from_counts(partition, saved.classes, words, counts, saved.n_rounded)
    return _checked_set(store, saved.words)


def _checked_set(store: Store, words: tuple[str, ...]) -> OpenSet:
    require(all(store.check_cell(w, ValueError) == w for w in words), "its words are misspelled")
    require(outermost(words) == words, "its words are out of order, or lie inside each other")
    return OpenSet(store, words)


def _set_with_tree(saved: Saved) -> OpenSet:
    """Open a set of format 2, where a cell could follow a given word's point beyond its end."""
    store, words = saved.tree.export_state(), saved.words
    _checked_set(store, words)
    if isinstance(store, TrieStore) and isinstance(store.partition, WordGrid):
        ranges = zip(words, map(store.range_of_word, words), strict=True)
        words = outermost(store.cut(w) if rows.start < rows.stop else w for w, rows in ranges)
    return OpenSet(store, words)


_WORDS = STRINGS.then(
    lambda items: tuple(item.decode() for item in items), lambda words: [w.encode() for w in words]
)
_GRID = record(**GRID_KEYS).then(build_grid, lambda grid: SimpleNamespace(partition=grid))
_WITHOUT_ROWS = record(
    grid=omitted(_GRID),
    splits=omitted(SPLITS),
    words=_WORDS.sized("cells"),
    classes=DISTINCT.sized("classes"),
    totals=integers(np.int64, "classes", below=MAX_ROWS + 1),
    counts=omitted(integers(np.int64, "cells", "classes", below=MAX_ROWS + 1)),
    n_rounded=integer(0, MAX_ROWS),
).then(_put_together, _take_apart)
# Format 2 saved a set with its whole tree.
_WITH_TREE = record(tree=any_of(TREES), words=_WORDS).then(_set_with_tree)

OPEN_SET = union(lambda _: "totals", {"totals": _WITHOUT_ROWS, "tree": _WITH_TREE})
