"""A trie as it changes: a store, a log of the changes since, and when to merge the two."""

import threading
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import listed
from cantortrie._core.limits import check_shape, counts_fit, length_of
from cantortrie._data.labels import (
    Labels,
    check_all_or_none_labelled,
    check_same_order,
    is_one_label,
    join_labels,
    read_labels,
)
from cantortrie._data.table import Column, Table, concatenate
from cantortrie._tree.node import Later, Node
from cantortrie._tree.separation import check_search, sides_among
from cantortrie._trie.build import TrieStore
from cantortrie._trie.grid import Grid
from cantortrie._trie.overlay import Overlay, Question, RunningDivergence


class Row(NamedTuple):
    """One inserted row of plain numbers."""

    values: tuple[Any, ...]
    label: Any


class Batch(NamedTuple):
    """Inserted rows, as they were read."""

    table: Table
    labels: Labels

    def rows(self) -> Iterator[Row]:
        """Take the rows apart."""
        columns = zip(*(column.values for column in self.table.columns), strict=True)
        return map(Row, columns, map(self.labels.classes.__getitem__, self.labels.codes))


class Version:
    """A trie at one moment. The two logs only grow, so their lengths then are all it needs."""

    def __init__(self, base: TrieStore, inserted: list[Row | Batch], removed: list[int]) -> None:
        self._past = base, inserted, len(inserted), removed, len(removed)
        self._built: dict[None, TrieStore] = {}

    @property
    def store(self) -> TrieStore:
        """The nodes of that moment, which take linear time on first use."""
        if not self._built:
            base, inserted, n_inserted, removed, n_removed = self._past
            store = changed(base, inserted[:n_inserted], np.array(removed[:n_removed], np.int64))
            self._built.setdefault(None, store)  # Of two racing threads, both get the first.
        return self._built[None]


def changed(old: TrieStore, inserted: list[Row | Batch], removed: NDArray[np.int64]) -> TrieStore:
    """Build the store after some inserts and removals. Only the new rows are sorted."""
    table, labels = old.table, old.labels
    if inserted:
        tables, all_labels = zip((table, labels), *_batches(old.partition, inserted), strict=True)
        table, labels = concatenate(tables), join_labels(all_labels)
    return extended(old, table, labels, np.arange(len(table) - len(old.ids)), None, removed)


def _batches(grid: Grid, inserted: list[Row | Batch]) -> Iterator[Any]:
    for kind, run in groupby(inserted, type):
        if kind is Batch:
            yield from run
        else:
            points, labels = zip(*run, strict=True)
            given = None if labels[0] is None else labels
            yield grid.read(list(points), "X"), read_labels(given, len(points))


def extended(
    old: TrieStore,
    table: Table,
    labels: Labels,
    new_ids: NDArray[Any],
    n_ids: int | None = None,
    removed: NDArray[np.int64] | None = None,
) -> TrieStore:
    """Build the store of an old store's rows and more, whose ids count from its next id."""
    grid, ordering = old.partition, old.ordering
    if settles_columns(grid, table, old.next_id):
        grid = replace(grid, schema=table.schema)
    ids = np.concatenate([old.ids, old.next_id + new_ids])
    next_id = old.next_id + (len(new_ids) if n_ids is None else n_ids)
    if removed is not None and len(removed):
        kept = np.ones(len(ids), dtype=bool)
        kept[np.searchsorted(ids, removed)] = False
        ordering = ordering.restricted(kept[: len(old.ids)])
        table, labels, ids = table.take(kept), labels.take(kept), ids[kept]
    if len(table) > len(ordering.rows):
        ordering = ordering.extended(grid, table)
    return TrieStore.build(grid, table, labels, ids, ordering, next_id)


def settles_columns(grid: Grid, table: Table, n_earlier: int) -> bool:
    """Tell whether rows bring what bounds alone cannot: names or, if first, narrow floats."""
    pairs = zip(table.columns, grid.schema.fields, strict=True)
    are_narrower = any(
        c.field.source.narrow is not None and f.source.narrow is None for c, f in pairs
    )
    return table.named != grid.schema.named or (are_narrower and not n_earlier)


def empty_store(grid: Grid) -> TrieStore:
    """Build the store of no rows."""
    dtypes = {"date": "M8[D]", "duration": "m8[D]"}
    columns = (Column(f, np.empty(0, dtypes.get(f.kind, "f8"))) for f in grid.schema.fields)
    table = Table(tuple(columns), grid.schema.named)
    return TrieStore.build(grid, table, Labels((), np.empty(0, dtype=np.int32)))


_PLAIN_LABELS = (str, int, bool, type(None), np.str_, np.int64, np.int32, np.bool_)
_NO_IDS = np.empty(0, dtype=np.int64)


class BufferedStore:
    """Logs changes at the cost of an append, and brings up to date only what a query needs.

    Every use must hold ``lock``.
    """

    def __init__(self, store: TrieStore) -> None:
        self.lock = threading.RLock()
        self._reset(store, {})

    def _reset(self, store: TrieStore, divergences: dict[Question, RunningDivergence]) -> None:
        self._store, self.grid = store, store.partition
        self._next_id, self.n_rows = store.next_id, len(store.ids)
        self._inserted: list[Row | Batch] = []
        self._removed: list[int] = []
        self._is_removed: set[int] = set()
        self._classes = set(store.labels.classes)  # With those that have lost their rows since.
        self._version: Version | None = None
        self._overlay = Overlay(store, divergences)
        self._laid = 0, 0, store.next_id  # The overlay's place in the two logs, and its next id.
        # A merge costs about as much as laying one change in 512 rows over the store. One for
        # each 32 rows keeps its share of the time small, and the logs short.
        self._most_to_lay, self._most_logged = 8 + self.n_rows // 512, 64 + self.n_rows // 32

    @property
    def _n_changes(self) -> int:
        return self._next_id - self._store.next_id + len(self._removed)

    @property
    def store(self) -> TrieStore:
        """The store, with every change in it."""
        if self._n_changes:
            divergences = {}
            if self._overlay.divergences and self._lay_changes():
                kept = self._overlay.divergences.items()
                divergences = {q: each for q, each in kept if each.idle <= self._most_logged // 2}
            self._reset(self._now.store, divergences)
        return self._store

    @property
    def _now(self) -> Version:
        self._version = self._version or Version(self._store, self._inserted, self._removed)
        return self._version

    @property
    def overlay(self) -> Overlay:
        """The overlay, with every change in it."""
        if self._n_changes > self._most_logged or not self._lay_changes():
            _ = self.store
        return self._overlay

    def _lay_changes(self) -> bool:
        """Bring the overlay up to date, unless a merge would be quicker."""
        overlay, n_behind = self._overlay, self._n_changes - self._overlay.n_changes
        if not 0 < n_behind <= self._most_to_lay:
            return not n_behind
        n_inserted, n_removed, id = self._laid
        try:
            for entry in self._inserted[n_inserted:]:
                for values, label in entry.rows() if isinstance(entry, Batch) else [entry]:
                    overlay.add(id, self.grid.speller.point(values), label)
                    id += 1
            for gone in self._removed[n_removed:]:
                overlay.discard(gone)
        except BaseException:  # Such as Ctrl-C. The logs are whole, so start again from them.
            self._overlay, self._laid = Overlay(self._store, {}), (0, 0, self._store.next_id)
            raise
        self._laid = len(self._inserted), len(self._removed), id
        return True

    def node(self, word: str) -> Node:
        """Return the node of a checked word."""
        overlay = self.overlay
        if not overlay.n_changes:
            return Node(self._store, word)
        return Node(Later(self._now, overlay.counts(word)), word)

    def divergence(
        self, a: Any, b: Any, max_level: int | None, step: str
    ) -> tuple[RunningDivergence, int]:
        """Return the running divergence of two classes, and the side of ``a`` in it."""
        classes = self.overlay.classes
        own, (rival,) = sides_among(classes, a, [b])
        pair = classes[min(own, rival)], classes[max(own, rival)]
        question = pair, check_search(max_level, step), step
        if question not in self._overlay.divergences:
            store = self.store
            codes = store.labels.code_of(pair[0]), store.labels.code_of(pair[1])
            self._overlay.divergences[question] = RunningDivergence(store, codes, *question[1:])
        running = self._overlay.divergences[question]
        running.idle = 0
        return running, int(own > rival)

    def insert(self, X: Any, labels: Any) -> NDArray[np.int64]:
        """Check rows, and only then add them."""
        start = self._next_id
        if (row := self._plain_row(X, labels)) is not None:
            self._log(row, 1)
        else:
            self._insert_batch(X, labels)
        return np.arange(start, self._next_id, dtype=np.int64)

    def _log(self, entry: Row | Batch, n_rows: int) -> None:
        self._inserted.append(entry)
        self._next_id, self.n_rows = self._next_id + n_rows, self.n_rows + n_rows
        self._version = None

    def _plain_row(self, X: Any, label: Any) -> Row | None:
        """Recognise one row of plain numbers and a known class."""
        if type(label) is list and len(label) == 1 and label[0] is not None:
            label = label[0]
        if type(label) not in _PLAIN_LABELS or label not in self._classes:
            return None
        values = self.grid.speller.plain(X)
        return Row(values, label) if values and self._surely_fits(1, len(self._classes)) else None

    def _insert_batch(self, X: Any, labels: Any) -> None:
        table = self.grid.read(X, "X")
        self.grid.check_inside(table, "X")
        check_same_order(X, labels, "labels")
        if labels is not None and is_one_label(labels):
            one = read_labels([labels], 1)
            batch = Batch(table, Labels(one.classes, np.zeros(len(table), dtype=np.int32)))
        else:
            batch = Batch(table, read_labels(labels, len(table)))
        classes = self._classes.union(batch.labels.classes)
        check_all_or_none_labelled(None in classes, len(classes) > 1)
        if self._changes_columns(table) or not self._surely_fits(len(table), len(classes)):
            # A merge that may fail must fail now.
            self._reset(changed(self.store, [batch], _NO_IDS), {})
        else:
            self._log(batch, len(table))
            self._classes = classes

    def _changes_columns(self, table: Table) -> bool:
        """Tell whether rows bring a finer unit of time, or the first names or float types."""
        old = self._store.table
        if _units(table) != _units(old):
            table = concatenate([old.take(slice(1)), table])
        return _units(table) != _units(old) or settles_columns(self.grid, table, self._next_id)

    def _surely_fits(self, n_rows: int, n_classes: int) -> bool:
        n_waiting = self._next_id - self._store.next_id + n_rows
        return counts_fit(len(self._store.end) + 2 * n_waiting, n_classes)

    def remove(self, ids: Any) -> None:
        """Remove rows, if all of the ids are known."""
        wanted = read_ids(ids)
        if len(wanted) > self._most_logged:
            store = self.store
            self._reset(changed(store, [], store.ids[positions_of(store, wanted)]), {})
            return
        distinct = list(dict.fromkeys(wanted.tolist()))
        _refuse_unknown([id for id in distinct if not self._has(id)])
        self._removed += distinct
        self._is_removed.update(distinct)
        self.n_rows -= len(distinct)
        self._version = None
        if len(self._removed) > self._most_logged or not self.n_rows:
            _ = self.store  # Lets go of the removed rows, and of their classes.

    def _has(self, id: int) -> bool:
        if id in self._is_removed:
            return False
        ids = self._store.ids.data
        at = bisect_left(ids, id)
        return ids[at] == id if at < len(ids) else self._store.next_id <= id < self._next_id

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            return BufferedStore, (self.store,)


def _units(table: Table) -> list[np.dtype[Any]]:
    return [column.values.dtype for column in table.columns if column.field.kind != "number"]


def read_ids(ids: Any) -> NDArray[np.integer[Any]]:
    """Read one id or several."""
    if isinstance(ids, range):
        check_shape(length_of(ids), 1, "ids")
    wanted = np.ravel(ids if hasattr(ids, "ndim") or is_one_label(ids) else list(ids))
    if wanted.size and wanted.dtype.kind not in "iu":
        raise TypeError(f"ids must be 64-bit integers, not {listed(wanted.tolist(), 3)}")
    return wanted


def positions_of(store: TrieStore, ids: Any) -> NDArray[np.intp]:
    """Return the positions in the table of one id or several."""
    wanted = read_ids(ids)
    positions = np.searchsorted(store.ids, wanted.astype(np.int64))
    known = positions < len(store.ids)
    known[known] = store.ids[positions[known]] == wanted[known]
    _refuse_unknown(wanted[~known].tolist())
    return positions


def _refuse_unknown(ids: list[int]) -> None:
    if ids:
        raise ValueError(f"unknown ids, removed or never given: {listed(ids)}")
