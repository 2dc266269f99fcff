"""The path-compressed nodes of a trie, built from its sorted rows."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.limits import MAX_LEVELS, check_counts, check_memory
from cantortrie._data.labels import Labels
from cantortrie._data.table import Table
from cantortrie._tree.store import EMPTY, Store
from cantortrie._trie.digits import SAME_POINT, Point, Shares
from cantortrie._trie.grid import KEY_BITS, Grid

_ROW_BITS = 64 - KEY_BITS


@dataclass(frozen=True, eq=False)
class Ordering:
    """The rows of a table, sorted by their words.

    Attributes
    ----------
    rows : int32 array of shape (n_rows,)
        Positions in the table, in word order. Equal points keep the table's order.
    keys : int64 array of shape (n_rows,)
        The first key of each sorted row.
    shared : int32 array of shape (n_rows,)
        The symbols that each sorted row shares with the one before, or `SAME_POINT`; -1 for the
        first row.
    """

    rows: NDArray[np.int32]
    keys: NDArray[np.int64]
    shared: NDArray[np.int32]

    @classmethod
    def of(cls, grid: Grid, table: Table) -> "Ordering":
        """Sort a table on its first keys, and look further only where those tie."""
        rows, keys = _sort(grid.keys(table))
        shared = shared_symbols(grid, keys)
        _break_ties(grid, table, rows, shared, np.flatnonzero(shared == grid.window))
        return cls(rows, keys, shared)

    def extended(self, grid: Grid, table: Table) -> "Ordering":
        """Add the rows at the end of a table. Old rows are looked at again only if they tie."""
        n_old = len(self.rows)
        if not n_old:
            return Ordering.of(grid, table)
        new_rows, new_keys = _sort(grid.keys(table.take(slice(n_old, None))))
        before = np.searchsorted(self.keys, new_keys, side="right")
        rows = np.insert(self.rows, before, new_rows + n_old)
        keys, shared = np.insert(self.keys, before, new_keys), np.insert(self.shared, before, 0)
        # Each run of equal keys that gained a row, and the row after it, is compared afresh.
        distinct = new_keys[np.flatnonzero(np.diff(new_keys, prepend=-1))]
        starts = np.searchsorted(keys, distinct)
        lengths = np.searchsorted(keys, distinct, side="right") - starts + 1
        touched = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        touched += np.arange(len(touched))
        touched = touched[(np.diff(touched, prepend=0) > 0) & (touched < len(keys))]
        pairs = np.stack([keys[touched - 1], keys[touched]], axis=1)
        shared[touched] = shared_symbols(grid, pairs.ravel())[1::2]
        shared[0] = -1
        _break_ties(grid, table, rows, shared, touched[shared[touched] == grid.window])
        return Ordering(rows, keys, shared)

    def restricted(self, kept: NDArray[np.bool_]) -> "Ordering":
        """Keep some rows of the table, and number them afresh."""
        left = np.flatnonzero(kept[self.rows])
        shared = self.shared[:0]
        if len(left):
            # Two rows share what the least alike neighbours between them do.
            shared = np.minimum.reduceat(self.shared[: left[-1] + 1], np.r_[0, left[:-1] + 1])
        renumbered = np.cumsum(kept, dtype=np.int32) - 1
        return Ordering(renumbered[self.rows[left]], self.keys[left], shared)


def _sort(keys: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Sort keys stably, using up the array. Return the order and the sorted keys."""
    if len(keys) > 2**_ROW_BITS:
        order = np.argsort(keys, kind="stable")
        return order.astype(np.int32), keys[order]
    # Sorting values is several times faster than argsort, so each key carries its row.
    packed = keys.view(np.uint64)
    packed <<= _ROW_BITS
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    rows = packed.astype(np.int32)
    rows &= 2**_ROW_BITS - 1
    packed >>= _ROW_BITS
    return rows, keys


def shared_symbols(grid: Grid, keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Count the symbols that each key shares with the one before."""
    bits = grid.window * grid.symbol_bits
    by_bit_length = (bits - np.arange(bits + 1, dtype=np.int32)) // grid.symbol_bits
    shared = np.empty(len(keys), dtype=np.int32)
    shared[:1] = -1
    _look_up_partings(keys, by_bit_length, shared)
    return shared


@kernel
def _look_up_partings(
    keys: NDArray[np.int64], by_bit_length: NDArray[np.int32], shared: NDArray[np.int32]
) -> None:
    for row in range(1, len(keys)):
        # A float's exponent gives the bit length. The added half makes that of 0 right too.
        exponent = np.float64((keys[row - 1] ^ keys[row]) + 0.5).view(np.int64) >> 52
        shared[row] = by_bit_length[np.uint64(exponent - 1022)]


def _break_ties(
    grid: Grid,
    table: Table,
    rows: NDArray[np.int32],
    shared: NDArray[np.int32],
    tied: NDArray[np.intp],
) -> None:
    """Sort runs of rows on further windows, until each run is one point.

    ``tied`` lists the sorted rows whose words so far equal those of the row before.
    """
    start = 0
    while len(tied):
        start += grid.window
        if start > MAX_LEVELS * grid.level_length:
            raise ValueError(f"some points do not part within the limit of {MAX_LEVELS:,} levels")
        differs = np.zeros(len(tied), dtype=bool)
        these, previous = rows[tied].astype(np.intp), rows[tied - 1].astype(np.intp)
        for column in table.columns:
            differs |= column.values[these] != column.values[previous]
        shared[tied] = SAME_POINT
        if not differs.any():
            return
        run = np.cumsum(np.diff(tied, prepend=-1) > 1)
        tied = tied[np.isin(run, run[differs], kind="table")]
        begins = np.flatnonzero(np.diff(tied, prepend=-1) > 1)
        members = np.insert(tied, begins, tied[begins] - 1)
        follows = np.insert(np.ones(len(tied), dtype=bool), begins, False)
        start = _past_shared_levels(grid, table, rows[members], follows, start)
        keys = grid.keys(table, start, rows[members])
        order = _sort(keys.copy())[0]
        order = order[_sort(np.cumsum(~follows)[order])[0]]
        rows[members] = rows[members[order]]
        further = shared_symbols(grid, keys[order])[follows]
        shared[tied] = start + further
        tied = tied[further == grid.window]


def _past_shared_levels(
    grid: Grid, table: Table, rows: NDArray[np.int32], follows: NDArray[np.bool_], start: int
) -> int:
    """Return a symbol, ``start`` or later, before which no run of rows parts.

    One far value, such as a code for no data, makes all other rows share hundreds of levels.
    ``follows`` marks the rows that are in one run with the row before.
    """
    worthwhile = (start + grid.window) // grid.level_length + 1
    later, level, varying = np.flatnonzero(follows), MAX_LEVELS, []
    for column, axis in zip(table.columns, grid.axes, strict=True):
        values = column.values[rows]
        levels = axis.levels_wider_than(values[later], values[later - 1], grid.base)
        if levels < worthwhile:
            return start
        if levels < math.inf:
            level = min(level, int(levels))
            varying.append((axis, values))
    for axis, values in varying:
        # Adjacent cells differ in their last digit, so that digit tells whether a pair has parted.
        retreat = 1
        while np.diff(axis.digits(values, grid.base, level - 1, level))[later - 1].any():
            level, retreat = level - retreat, 2 * retreat
            if level < worthwhile:
                return start
    return level * grid.level_length


_WORDS_AT_ONCE = 2**16
_BYTES_A_ROW = 80  # About what the order and the nodes take, besides the rows themselves.


class Span(NamedTuple):
    """A stretch of the word order.

    ``low`` and ``high`` bound it among tuples (key, point, id), and ``start:stop`` is its range
    of a store's ordering.
    """

    low: tuple[Any, ...]
    high: tuple[Any, ...]
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class TrieStore(Store):
    """A store whose leaves are the distinct points.

    Attributes
    ----------
    ids : int64 array of shape (n_rows,)
        The id of each row of the table, rising.
    next_id : int
        Above every id that was ever given, so that none is used again.
    first : int32 array of shape (n_nodes,)
        Each node's rows are the range of the ordering that starts here.
    """

    partition: Grid
    ids: NDArray[np.int64]
    next_id: int
    ordering: Ordering
    first: NDArray[np.int32]

    @classmethod
    def build(
        cls,
        grid: Grid,
        table: Table,
        labels: Labels,
        ids: NDArray[np.int64] | None = None,
        ordering: Ordering | None = None,
        next_id: int | None = None,
    ) -> "TrieStore":
        """Build the nodes, in linear time once the rows are in order."""
        check_memory(_BYTES_A_ROW * len(table), f"a trie of {len(table):,} rows", "Use fewer rows")
        ordering = ordering or Ordering.of(grid, table)
        n_points = int(np.count_nonzero(ordering.shared != SAME_POINT))
        n_classes = len(labels.classes)
        check_counts(n_points, n_classes)  # Before any more work, since each point is a node.
        # A root may have one child; every other branching has at least two.
        room = max(2 * n_points, 1)
        nodes, leaves = np.empty((4, room), dtype=np.int32), np.empty(len(table), dtype=np.int32)
        root = _lay_out(ordering.shared, np.empty(room, dtype=np.int32), nodes, leaves)
        parent, depth, end, first = nodes[:, root:]
        parent -= root
        end -= root
        check_counts(len(end), n_classes)
        counts = np.zeros((len(end), n_classes), dtype=np.int32)
        _count(parent, leaves, root, ordering.rows, labels.codes, counts)
        ids = np.arange(len(table), dtype=np.int64) if ids is None else ids
        next_id = len(table) if next_id is None else next_id
        return cls(grid, table, labels, parent, depth, end, counts, ids, next_id, ordering, first)

    def point(self, position: int) -> Point:
        """Return the row at a position of the ordering."""
        speller = self.partition.speller

        def shares() -> Shares:
            row = self.ordering.rows[position]
            return speller.shares([column.values[row] for column in self.table.columns])

        return Point(speller, self.ordering.keys.item(position), shares)

    def word(self, node: int, depth: int) -> str:
        """Spell the path through a node, to a depth."""
        return self.point(self.first.item(node)).word(depth) if depth else ""

    def words(self, nodes: NDArray[Any], depths: NDArray[Any]) -> list[str]:
        """Spell many paths. Those of like depth go together, so that a deep one slows no other."""
        grid, words = self.partition, np.full(len(nodes), "", dtype=object)
        n_windows = -(-depths // grid.window)
        for count in np.unique(n_windows[n_windows > 0]):
            alike = np.flatnonzero(n_windows == count)
            for chosen in np.array_split(alike, len(alike) // _WORDS_AT_ONCE + 1):
                at, longest = self.first[nodes[chosen]], int(depths[chosen].max())
                if count == 1:
                    spelled = grid.unpack(self.ordering.keys[at], longest).tobytes().decode()
                else:
                    points = self.table.take(self.ordering.rows[at])
                    spelled = grid.spell(points, longest).tobytes().decode()
                starts = range(0, len(spelled), longest)
                cuts = zip(starts, depths[chosen].tolist(), strict=True)
                words[chosen] = [spelled[start : start + depth] for start, depth in cuts]
        return list(words)

    # Searches go through memoryviews, on which `bisect` is far quicker than `searchsorted`.

    def span_of_word(self, word: str) -> Span:
        """Find the rows that start with a word."""
        keys, under = self.ordering.keys.data, self.partition.speller.keys_under(word)
        start, stop = bisect_left(keys, under.start), bisect_left(keys, under.stop)
        if len(word) <= self.partition.window:
            return Span((under.start,), (under.stop,), start, stop)
        beyond, positions = word + "~", range(stop)  # The tilde sorts after every symbol.

        def spelled(position: int) -> str:
            return self.point(position).word(len(word))

        start = bisect_left(positions, word, start, key=spelled)
        stop = bisect_left(positions, beyond, start, key=spelled)
        return Span((under.start, word), (under.start, beyond), start, stop)

    def span_of_point(self, point: Point) -> Span:
        """Find the rows that equal a point."""
        keys, first = self.ordering.keys.data, self.first.data
        start = bisect_left(keys, point.key)
        stop = bisect_right(keys, point.key, start)
        while start < stop:
            after = bisect_right(first, (start + stop) // 2)
            begin, end = first[after - 1], first[after] if after < len(first) else len(keys)
            stored = self.point(begin)
            if stored == point:
                start, stop = begin, end
                break
            start, stop = (end, stop) if stored < point else (start, begin)
        return Span((point.key, point), (point.key, point, math.inf), start, stop)

    def find(self, word: str) -> int:
        """Return the stored node that has the same rows as a word's cell, or `EMPTY`."""
        if not word:
            return 0
        _, _, start, stop = self.span_of_word(word)
        if start == stop:
            return EMPTY
        # The nodes that begin at one row form a path down to its leaf.
        top, leaf = bisect_left(self.first.data, start), bisect_right(self.first.data, start) - 1
        return bisect_left(self.depth.data, len(word), top, leaf)

    def rows(self, node: int) -> NDArray[np.int64]:
        """Return the ids of a node's rows, in rising order."""
        start = int(self.first[node])
        return np.sort(self.ids[self.ordering.rows[start : start + int(self.counts[node].sum())]])


# The kernels index with unsigned integers, which spares Numba's check for negative ones.


@kernel
def _lay_out(
    shared: NDArray[np.int32],
    stack: NDArray[np.int32],
    nodes: NDArray[np.int32],
    leaves: NDArray[np.int32],
) -> int:
    """Write the nodes from the back of their arrays, and return where the root is.

    Read from the last row to the first, a branching is complete just when preorder wants it.
    ``stack`` holds the open branchings as pairs: the depth, and where the subtree ends.
    """
    parent, depth, end, first = nodes[0], nodes[1], nodes[2], nodes[3]
    node, top = len(depth), 0
    open_depth, open_end = -1, 0
    for row in range(len(shared) - 1, -1, -1):
        parting = shared[row]
        leaves[row] = node - 1
        if parting == SAME_POINT:
            continue
        stop = node
        node -= 1
        at = np.uint32(node)
        depth[at], end[at], first[at] = max(parting, open_depth) + 1, stop, row
        while open_depth > parting:
            child, stop = stop, open_end
            parent[np.uint32(node)] = node - 1
            node -= 1
            while child < stop:
                parent[np.uint32(child)] = node
                child = end[np.uint32(child)]
            at = np.uint32(node)
            depth[at], end[at], first[at] = open_depth, stop, row
            top -= 2
            open_depth, open_end = stack[np.uint32(top)], stack[np.uint32(top + 1)]
        if parting > open_depth:
            stack[np.uint32(top)], stack[np.uint32(top + 1)] = open_depth, open_end
            top += 2
            open_depth, open_end = parting, stop
    if node == len(depth) or depth[node] > 0:
        node -= 1
        depth[node], end[node], first[node] = 0, len(depth), 0
        parent[min(node + 1, len(depth) - 1)] = node
    parent[node] = node - 1
    return node


@kernel
def _count(
    parent: NDArray[np.int32],
    leaves: NDArray[np.int32],
    root: int,
    rows: NDArray[np.int32],
    codes: NDArray[np.int32],
    counts: NDArray[np.int32],
) -> None:
    """Count each row in its leaf, using up ``leaves``, and add each node to its parent."""
    n_classes, cells = counts.shape[1], counts.reshape(-1)
    for row in range(len(codes)):  # A loop of its own, so that the cache misses overlap.
        leaves[row] = (leaves[row] - root) * n_classes + codes[np.uint32(rows[row])]
    for cell in leaves:
        cells[np.uint32(cell)] += 1
    for node in range(len(parent) - 1, 0, -1):
        own, above = np.uint32(node), np.uint32(parent[node])
        if n_classes == 2:  # The usual case, and too short a loop to pay for its set-up.
            counts[above, 0] += counts[own, 0]
            counts[above, 1] += counts[own, 1]
        else:
            for code in range(n_classes):
                counts[above, code] += counts[own, code]
