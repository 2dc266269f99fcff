"""A store with recent changes on top, which answers local queries in logarithmic time.

The store stays as it is. New rows and the positions of removed ones are kept in sorted lists beside
it, so a count or a neighbour in word order takes a bisection of each.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedList

from cantortrie._data.labels import classes_of
from cantortrie._tree.store import common_prefix
from cantortrie._trie.build import TrieStore, WordRange
from cantortrie._trie.digits import SAME_POINT, Point
from cantortrie._trie.divergence import Saturation, are_alone, count_divergence
from cantortrie._trie.neighbours import NeighbourIndex
from cantortrie._trie.search import Corner, KeyBox

DivergenceKey = tuple[tuple[Any, ...], int | None, str]  # Two sorted classes, max_level and step.
Divergences = dict[DivergenceKey, "RunningDivergence"]


class Overlay:
    """The rows of a trie as they are now: a store, and the changes since it was built.

    Attributes
    ----------
    classes : tuple
        The labels that have rows, sorted.
    n_changes : int
        The number of rows that were added or discarded.
    divergences : dict
        The divergences that are kept up to date, by their classes and options.
    added_points, removed_ids : list
        The changes in the order that they came. The points' ids count up from the store's next id.
    neighbour_index : NeighbourIndex or None
        It is built by the first search for neighbours, and follows those two lists.
    """

    def __init__(self, store: TrieStore, divergences: Divergences) -> None:
        self._store, self.divergences = store, divergences
        self.classes, self.n_changes = store.labels.classes, 0
        self._all = SortedRows(store, range(len(store.ids)))
        # A number for every class that has had rows. The store's classes have their codes.
        self._slots = {label: code for code, label in enumerate(self.classes)}
        self._added: dict[int, tuple[Point, Any]] = {}
        # Each change logs its point's key, its class's slot and its sign, for `count_in` to scan.
        self._change_log, self._changed_points = array("q"), list[Point]()
        self.added_points, self.removed_ids = list[Point](), list[int]()
        self.neighbour_index: NeighbourIndex | None = None

    @property
    def store(self) -> TrieStore:
        """The rows before the changes."""
        return self._store

    @cached_property
    def _of_class(self) -> dict[Any, SortedRows]:
        """The current rows of each class that has had any."""
        store = self._store
        codes = store.labels.codes[store.ordering.rows]
        return {
            label: SortedRows(store, np.flatnonzero(codes == code).astype(np.int32).data)
            for code, label in enumerate(store.labels.classes)
        }

    @cached_property
    def _position_of_row(self) -> NDArray[np.int32]:
        """The inverse of the store's ordering, which only removals need."""
        rows = self._store.ordering.rows
        positions = np.empty_like(rows)
        positions[rows] = np.arange(len(rows), dtype=np.int32)
        return positions

    def add(self, id: int, point: Point, label: Any) -> None:
        """Add a new row."""
        if label not in self._of_class:
            self._of_class[label] = SortedRows(self._store, ())
            self._slots[label] = len(self._slots)
        rows = self._of_class[label]
        self._record_change(point, label, 1)
        self._added[id] = point, label
        self.added_points.append(point)
        self._all.added.add((point.key, point, id))
        rows.added.add((point.key, point, id))
        if len(rows) == 1:
            self.classes = classes_of((*self.classes, label))

    def discard(self, id: int) -> None:
        """Remove a row, which must be present."""
        store = self._store
        self.removed_ids.append(id)
        if id in self._added:
            point, label = self._added.pop(id)
            for rows in (self._all, self._of_class[label]):
                rows.added.remove((point.key, point, id))
        else:
            row = bisect_left(store.ids.data, id)
            position = self._position_of_row.item(row)
            point, label = store.point(position), store.labels.classes[store.labels.codes.item(row)]
            for rows in (self._all, self._of_class[label]):
                rows.removed.add(position)
        if not len(rows):
            self.classes = tuple(other for other in self.classes if other != label)
            for key in [key for key in self.divergences if label in key[0]]:
                del self.divergences[key]
        self._record_change(point, label, -1)

    def _record_change(self, point: Point, label: Any, sign: int) -> None:
        """Log a change and update the divergences. Call it before adding, or after removing."""
        self.n_changes += 1
        self._change_log.extend((point.key, self._slots[label], sign))
        self._changed_points.append(point)
        if not self.divergences:
            return
        span = self._store.range_of_point(point)
        # A duplicate of a row of the same class changes no divergence.
        is_distinct = not self._of_class[label].count(span)
        for (pair, _, _), running in self.divergences.items():
            running.n_unread_changes += 1
            if is_distinct and label in pair:
                rows = [self._of_class[pair[0]], self._of_class[pair[1]]]
                running.update(point, span, pair.index(label), rows, sign)

    def counts(self, word: str) -> dict[Any, int]:
        """Count the rows of each class that start with a word."""
        span = self._store.range_of_word(word)
        return {label: self._of_class[label].count(span) for label in self.classes}

    def count_in(self, low: Corner, high: Corner) -> dict[Any, int]:
        """Count the rows of each class in a closed box."""
        counts = np.zeros(len(self._slots), dtype=np.int64)
        if (box := KeyBox.between(self._store.partition, low, high)) is not None:
            stored = box.count(self._store)
            counts[: len(stored)] = stored
            keys, slots, signs = np.array(self._change_log, dtype=np.int64).reshape(-1, 3).T
            inside = box.holds(keys, self._changed_points)
            np.add.at(counts, slots[inside], signs[inside])
        return {label: int(counts[self._slots[label]]) for label in self.classes}

    def find(self, point: Point) -> NDArray[np.int64]:
        """Return the ids of the rows that equal a point, in rising order."""
        store, rows = self._store, self._all
        low, high, start, stop = store.range_of_point(point)
        found = store.ordering.rows[start:stop]
        if self.n_changes:
            found = np.delete(found, [at - start for at in rows.removed.irange(start, stop - 1)])
            new = [id for _, _, id in rows.added.irange(low, high)]
            return np.concatenate([store.ids.take(found), np.array(new, dtype=np.int64)])
        return store.ids.take(found)

    def occupied_prefix(self, word: str) -> str:
        """Return the longest prefix of a word that starts some row's word."""
        span = self._store.range_of_word(word)
        near = [row for row in (self._all.before(span), self._all.first(span)) if row is not None]
        return max((common_prefix(word, row.word(len(word))) for row in near), default="")

    def match(self, point: Point) -> tuple[int | None, int]:
        """Return how many symbols a point shares with the nearest row, and that row's leaf depth.

        The first is None if the point is stored itself.
        """
        span = self._store.range_of_point(point)
        # A leaf lies one symbol below the longest prefix that its point shares with another.
        shared, nearest = self._all.nearest(point, span)
        if self._all.count(span) or nearest is None:
            return None, shared + 1
        return shared, self._all.nearest(nearest, self._store.range_of_point(nearest))[0] + 1


class SortedRows:
    """The current rows of one class, or of all, in word order. A query takes a few bisections.

    ``positions`` lists the rows that the store has, by their rising positions in its ordering.

    Attributes
    ----------
    added : SortedList
        A tuple (key, point, id) for each new row. The key spares most comparisons of points.
    removed : SortedList
        Those of ``positions`` whose rows are gone.
    """

    def __init__(self, store: TrieStore, positions: Sequence[int]) -> None:
        self.store, self._positions = store, positions
        self.added, self.removed = SortedList(), SortedList()

    def __len__(self) -> int:
        return len(self._positions) - len(self.removed) + len(self.added)

    def count(self, span: WordRange) -> int:
        """Count the rows in a range."""
        low, high, start, stop = span
        count = bisect_left(self._positions, stop) - bisect_left(self._positions, start)
        if count and self.removed:
            count -= self.removed.bisect_left(stop) - self.removed.bisect_left(start)
        if self.added:
            count += self.added.bisect_left(high) - self.added.bisect_left(low)
        return count

    def before(self, span: WordRange) -> Point | None:
        """Return the last point before a range."""
        stored = self._next_stored(bisect_left(self._positions, span.start) - 1, -1)
        new = next(self.added.irange(None, span.low, (True, False), reverse=True), None)
        return stored if new is None or (stored is not None and new[1] < stored) else new[1]

    def first(self, span: WordRange) -> Point | None:
        """Return the first point in a range or after it."""
        stored = self._next_stored(bisect_left(self._positions, span.start), 1)
        new = next(self.added.irange(span.low), None)
        return stored if new is None or (stored is not None and stored < new[1]) else new[1]

    def after(self, span: WordRange) -> Point | None:
        """Return the first point after a range."""
        return self.first(WordRange(span.high, span.high, span.stop, span.stop))

    def nearest(self, point: Point, span: WordRange) -> tuple[int, Point | None]:
        """Return the longest prefix's length that another point shares with a point, and that one.

        It is one of the two neighbours in word order. With no other point, the length is -1.
        """
        most, nearest = -1, None
        for other in (self.before(span), self.after(span)):
            if other is not None and (shared := point.shared(other)) > most:
                most, nearest = shared, other
        return most, nearest

    def _next_stored(self, at: int, direction: int) -> Point | None:
        """Go up (1) or down (-1) from ``positions[at]``, to the first row that is not removed."""
        positions, removed = self._positions, self.removed
        if 0 <= at < len(positions) and positions[at] in removed:
            # From here, `removed` and `positions` agree for as long as rows are removed, and never
            # again after that. So bisection finds the end of a long run of removed rows.
            in_removed = removed.bisect_left(positions[at])
            most = len(removed) - in_removed if direction > 0 else in_removed + 1

            def is_past_run(step: int) -> bool:
                return bool(
                    removed[in_removed + direction * step] != positions[at + direction * step]
                )

            is_long = most > 1 and not is_past_run(1)
            at += direction * (bisect_left(range(most), True, 2, key=is_past_run) if is_long else 1)
        return self.store.point(positions[at]) if 0 <= at < len(positions) else None


class RunningDivergence:
    """The coding divergence of two classes, kept up to date as points come and go.

    A point is covered by the cell one step below the longest prefix that it shares with the other
    class. A new point therefore adds at most one cell to its own class's open set, and splits at
    most one of the other's. Its neighbours in word order tell which. Removing a point undoes that.

    Attributes
    ----------
    counts : DivergenceCounts
        The numbers that give the current divergence.
    n_unread_changes : int
        The changes since the divergence was last asked for.
    """

    def __init__(
        self, store: TrieStore, codes: tuple[int, int], max_level: int | None, step: str
    ) -> None:
        self._level = store.partition.level_length
        self._stride = self._level if step == "level" else 1
        self._cap = SAME_POINT if max_level is None else max_level * self._level
        self.counts = count_divergence(store, codes, max_level, step)
        leaves = store.is_leaf & ((store.counts[:, codes[0]] > 0) | (store.counts[:, codes[1]] > 0))
        self._n_alone = int(np.count_nonzero(are_alone(store, leaves)))
        self.n_unread_changes = 0

    @property
    def saturation(self) -> Saturation:
        """How many distinct points are alone at the first level."""
        n_points = sum(self.counts.n_points) - self.counts.n_shared
        return Saturation(self._n_alone, n_points, self._level)

    def update(
        self, point: Point, span: WordRange, side: int, rows: list[SortedRows], sign: int
    ) -> None:
        """Add (``sign`` 1) or remove (-1) a distinct point of the class ``side``, 0 or 1.

        ``rows`` has the rows of both classes, without the point in its own. ``span`` is the point's
        range in the word order.
        """
        own, rival = rows[side], rows[1 - side]
        is_shared = rival.count(span) > 0
        with_own, own_nearest = own.nearest(point, span)
        with_rival, rival_nearest = (SAME_POINT, point) if is_shared else rival.nearest(point, span)
        self.counts.n_points[side] += sign
        self.counts.n_shared += sign * is_shared
        depth, split = self._separating_depth(with_rival), self._separating_depth(with_own)
        # The point needs a cell of its own, unless another point of its class lies in that cell.
        if with_own < depth < SAME_POINT:
            self.counts.code_lengths[side] += sign * depth
        # If rival rows lie in the first cell on the point's path that is free of its class, that
        # cell was in the rival's open set. Now it holds the point, so smaller cells replace it.
        if with_rival >= split:
            growth = self._cover_length(rival, point, split) - split
            self.counts.code_lengths[1 - side] += sign * growth
        # A new point is alone in its first-level cell, or it may join one that was alone there.
        if not is_shared:
            if max(with_own, with_rival) < self._level:
                self._n_alone += sign
            elif min(with_own, with_rival) < self._level or own_nearest == rival_nearest:
                neighbor = own_nearest if with_own > with_rival else rival_nearest
                if neighbor is not None and self._is_alone(neighbor, rows):
                    self._n_alone -= sign

    def _separating_depth(self, shared: int) -> int:
        """Return the depth at which the search separates two words with this common prefix."""
        return min((shared // self._stride + 1) * self._stride, self._cap)

    def _cover_length(self, rows: SortedRows, point: Point, depth: int) -> int:
        """Return the code length of the rows in a point's cell at some depth, against that point.

        It takes a few bisections for each cell of their open set.
        """
        length, other = 0, rows.first(rows.store.range_of_word(point.word(depth)))
        while other is not None and (shared := point.shared(other)) >= depth:
            below = self._separating_depth(shared)
            if below == SAME_POINT:
                cell = rows.store.range_of_point(other)
            else:
                cell, length = rows.store.range_of_word(other.word(below)), length + below
            other = rows.after(cell)
        return length

    def _is_alone(self, point: Point, rows: list[SortedRows]) -> bool:
        """Tell whether no other point of the two classes is in a point's first-level cell."""
        span = rows[0].store.range_of_point(point)
        return all(side.nearest(point, span)[0] < self._level for side in rows)
