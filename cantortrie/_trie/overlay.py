"""A store with recent changes laid over it, which answers local questions in logarithmic time."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedList

from cantortrie._data.labels import classes_of
from cantortrie._tree.separation import common_prefix, separate
from cantortrie._trie.build import Span, TrieStore
from cantortrie._trie.digits import SAME_POINT, Point
from cantortrie._trie.divergence import Saturation, are_alone
from cantortrie._trie.search import Corner, KeyBox


class SortedRows:
    """The rows of one class, or of all. Each question takes a few bisections.

    Attributes
    ----------
    added : SortedList
        A tuple (key, point, id) for each new row. The key spares most comparisons of points.
    removed : SortedList
        Those of ``positions`` whose rows are gone.
    """

    def __init__(self, store: TrieStore, positions: Sequence[int]) -> None:
        self._store, self._positions = store, positions  # In the store's ordering, rising.
        self.added, self.removed = SortedList(), SortedList()

    def __len__(self) -> int:
        return len(self._positions) - len(self.removed) + len(self.added)

    def count(self, span: Span) -> int:
        """Count the rows in a span."""
        low, high, start, stop = span
        count = bisect_left(self._positions, stop) - bisect_left(self._positions, start)
        if count and self.removed:
            count -= self.removed.bisect_left(stop) - self.removed.bisect_left(start)
        if self.added:
            count += self.added.bisect_left(high) - self.added.bisect_left(low)
        return count

    def before(self, span: Span) -> Point | None:
        """Return the last point before a span."""
        stored = self._stored(bisect_left(self._positions, span.start) - 1, -1)
        new = next(self.added.irange(None, span.low, (True, False), reverse=True), None)
        return stored if new is None or (stored is not None and new[1] < stored) else new[1]

    def first(self, span: Span) -> Point | None:
        """Return the first point in a span or after it."""
        stored = self._stored(bisect_left(self._positions, span.start), 1)
        new = next(self.added.irange(span.low), None)
        return stored if new is None or (stored is not None and stored < new[1]) else new[1]

    def after(self, span: Span) -> Point | None:
        """Return the first point after a span."""
        return self.first(Span(span.high, span.high, span.stop, span.stop))

    def nearest(self, point: Point, span: Span) -> tuple[int, Point | None]:
        """Return the most symbols that another point shares with a point, and that other one.

        It is a neighbour in word order. With no other point, the count is -1.
        """
        most, nearest = -1, None
        for other in (self.before(span), self.after(span)):
            if other is not None and (shared := point.shared(other)) > most:
                most, nearest = shared, other
        return most, nearest

    def _stored(self, at: int, way: int) -> Point | None:
        """Go one way from an index of the positions, to the first row that is still there."""
        positions, removed = self._positions, self.removed
        if 0 <= at < len(positions) and positions[at] in removed:
            # Both lists agree for as long as the rows are removed, and never again after that.
            twin = removed.bisect_left(positions[at])
            most = len(removed) - twin if way > 0 else twin + 1

            def has_parted(step: int) -> bool:
                return bool(removed[twin + way * step] != positions[at + way * step])

            is_long = most > 1 and not has_parted(1)
            at += way * (bisect_left(range(most), True, 2, key=has_parted) if is_long else 1)
        return self._store.point(positions[at]) if 0 <= at < len(positions) else None


# The coding divergence of two classes, kept up to date as points come and go.
#
# A point is covered by the cell one step below the longest prefix that it shares with the other
# class. A new point therefore adds at most one cell for its own class, and splits at most one of
# the other's. Its neighbours in word order tell which.


class RunningDivergence:
    """The whole numbers behind the divergence. Each list has the two classes in turn.

    Attributes
    ----------
    n_shared : int
        The distinct points that are in both classes.
    idle : int
        The changes since it was last asked for.
    """

    def __init__(
        self, store: TrieStore, codes: tuple[int, int], max_level: int | None, step: str
    ) -> None:
        self._level = store.partition.level_length
        self._stride = self._level if step == "level" else 1
        self._cap = SAME_POINT if max_level is None else max_level * self._level
        self._lengths = []
        for own, rival in (codes, codes[::-1]):
            found = separate(store, own, np.array([rival]), max_level, step)
            # With no cap, a shared point has no cell. It is counted apart.
            depths = found.depths[~found.unresolved] if max_level is None else found.depths
            self._lengths.append(int(depths.sum(dtype=np.int64)))
        first, second = (store.is_leaf & (store.counts[:, code] > 0) for code in codes)
        self._n_points = [int(np.count_nonzero(first)), int(np.count_nonzero(second))]
        self.n_shared = int(np.count_nonzero(first & second))
        self._n_alone = int(np.count_nonzero(are_alone(store, first | second)))
        self.idle = 0

    def directed(self, side: int) -> Fraction | float:
        """Return one class's exact code length against the other, per distinct point."""
        if self.n_shared and self._cap == SAME_POINT:
            return math.inf
        return Fraction(self._lengths[side], self._n_points[side])

    @property
    def saturation(self) -> Saturation:
        """How many distinct points are alone at the first level."""
        return Saturation(self._n_alone, sum(self._n_points) - self.n_shared, self._level)

    def follow(
        self,
        store: TrieStore,
        point: Point,
        span: Span,
        side: int,
        rows: list[SortedRows],
        sign: int,
    ) -> None:
        """Add or take away a distinct point of one class. ``rows`` must not hold it there."""
        own, rival = rows[side], rows[1 - side]
        is_shared = rival.count(span) > 0
        with_own, own_nearest = own.nearest(point, span)
        with_rival, rival_nearest = (SAME_POINT, point) if is_shared else rival.nearest(point, span)
        self._n_points[side] += sign
        self.n_shared += sign * is_shared
        depth, split = self._below(with_rival), self._below(with_own)
        if with_own < depth < SAME_POINT:
            self._lengths[side] += sign * depth
        if with_rival >= split:
            self._lengths[1 - side] += sign * (self._cover(store, rival, point, split) - split)
        if not is_shared:
            if max(with_own, with_rival) < self._level:
                self._n_alone += sign
            elif min(with_own, with_rival) < self._level or own_nearest == rival_nearest:
                mate = own_nearest if with_own > with_rival else rival_nearest
                self._n_alone -= sign * (mate is not None and self._is_alone(store, mate, rows))

    def _below(self, shared: int) -> int:
        """Return the depth at which the search parts two words that share some symbols."""
        return min((shared // self._stride + 1) * self._stride, self._cap)

    def _cover(self, store: TrieStore, rows: SortedRows, point: Point, depth: int) -> int:
        """Return the code length that parts a point from the rows in its cell at some depth."""
        length, other = 0, rows.first(store.span_of_word(point.word(depth)))
        while other is not None and (shared := point.shared(other)) >= depth:
            below = self._below(shared)
            if below == SAME_POINT:
                cell = store.span_of_point(other)
            else:
                cell, length = store.span_of_word(other.word(below)), length + below
            other = rows.after(cell)
        return length

    def _is_alone(self, store: TrieStore, point: Point, rows: list[SortedRows]) -> bool:
        span = store.span_of_point(point)
        return all(side.nearest(point, span)[0] < self._level for side in rows)


Question = tuple[tuple[Any, ...], int | None, str]  # Two sorted classes, the cap and the step.


class Overlay:
    """The rows of a trie as they are now.

    Attributes
    ----------
    classes : tuple
        The labels that have rows, sorted.
    n_changes : int
        The rows that were added or discarded.
    divergences : dict
        The divergences that are kept up to date, by their question.
    """

    def __init__(self, store: TrieStore, divergences: dict[Question, RunningDivergence]) -> None:
        self._store, self.divergences = store, divergences
        self.classes, self.n_changes = store.labels.classes, 0
        self._all = SortedRows(store, range(len(store.ids)))
        self._added: dict[int, tuple[Point, Any]] = {}
        # Every change in turn, for `count_in` to scan: the point's key, its class and the sign.
        self._journal, self._changed = array("q"), list[Point]()

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def _of_class(self) -> dict[Any, SortedRows]:
        store = self._store
        codes = store.labels.codes[store.ordering.rows]
        return {
            label: SortedRows(store, np.flatnonzero(codes == code).astype(np.int32).data)
            for code, label in enumerate(store.labels.classes)
        }

    @cached_property
    def _slots(self) -> dict[Any, int]:
        """A number for every class that has had rows; the store's classes have their codes."""
        return {label: code for code, label in enumerate(self._store.labels.classes)}

    @cached_property
    def _position_of_row(self) -> NDArray[np.int32]:
        rows = self._store.ordering.rows
        positions = np.empty_like(rows)
        positions[rows] = np.arange(len(rows), dtype=np.int32)
        return positions

    def add(self, id: int, point: Point, label: Any) -> None:
        """Take in a new row."""
        if label not in self._of_class:
            self._of_class[label] = SortedRows(self._store, ())
            self._slots[label] = len(self._slots)
        rows = self._of_class[label]
        self._follow(point, label, 1)
        self._added[id] = point, label
        self._all.added.add((point.key, point, id))
        rows.added.add((point.key, point, id))
        if len(rows) == 1:
            self.classes = classes_of((*self.classes, label))

    def discard(self, id: int) -> None:
        """Drop a row that is there."""
        store = self._store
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
            for question in [asked for asked in self.divergences if label in asked[0]]:
                del self.divergences[question]
        self._follow(point, label, -1)

    def _follow(self, point: Point, label: Any, sign: int) -> None:
        """Note a change, while its row is not among the rows."""
        self.n_changes += 1
        self._journal.extend((point.key, self._slots[label], sign))
        self._changed.append(point)
        if not self.divergences:
            return
        span = self._store.span_of_point(point)
        is_distinct = not self._of_class[label].count(span)
        for (pair, _, _), running in self.divergences.items():
            running.idle += 1
            if is_distinct and label in pair:
                rows = [self._of_class[pair[0]], self._of_class[pair[1]]]
                running.follow(self._store, point, span, pair.index(label), rows, sign)

    def counts(self, word: str) -> dict[Any, int]:
        """Count the rows of each class that start with a word."""
        span = self._store.span_of_word(word)
        return {label: self._of_class[label].count(span) for label in self.classes}

    def count_in(self, low: Corner, high: Corner) -> dict[Any, int]:
        """Count the rows of each class in a closed box."""
        counts = np.zeros(len(self._slots), dtype=np.int64)
        if (box := KeyBox.between(self._store.partition, low, high)) is not None:
            stored = box.count(self._store)
            counts[: len(stored)] = stored
            keys, slots, signs = np.array(self._journal, dtype=np.int64).reshape(-1, 3).T
            inside = box.holds(keys, self._changed)
            np.add.at(counts, slots[inside], signs[inside])
        return {label: int(counts[self._slots[label]]) for label in self.classes}

    def find(self, point: Point) -> NDArray[np.int64]:
        """Return the ids of the rows that equal a point, in rising order."""
        store, rows = self._store, self._all
        low, high, start, stop = store.span_of_point(point)
        found = store.ordering.rows[start:stop]
        if self.n_changes:
            found = np.delete(found, [at - start for at in rows.removed.irange(start, stop - 1)])
            new = [id for _, _, id in rows.added.irange(low, high)]
            return np.concatenate([store.ids.take(found), np.array(new, dtype=np.int64)])
        return store.ids.take(found)

    def occupied_prefix(self, word: str) -> str:
        """Return the longest prefix of a word that starts some row's word."""
        span = self._store.span_of_word(word)
        near = [row for row in (self._all.before(span), self._all.first(span)) if row is not None]
        return max((common_prefix(word, row.word(len(word))) for row in near), default="")

    def reach(self, point: Point) -> tuple[int | None, int]:
        """Return how far a point follows the stored rows, and the depth of their leaf there.

        The first is None if the point is stored itself.
        """
        span = self._store.span_of_point(point)
        shared, nearest = self._all.nearest(point, span)
        if self._all.count(span) or nearest is None:
            return None, shared + 1
        return shared, self._all.nearest(nearest, self._store.span_of_point(nearest))[0] + 1
