"""Sending hundreds of rows down a tree at once, as sets with a bit for each row."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.vectors import (
    WIDTH,
    aligned_rows,
    bit_and,
    bit_or,
    bit_xor,
    load,
    shift_left,
    shift_right,
    spread,
    store,
)
from cantortrie._data.exact import Array
from cantortrie._forest.keys import HIGHEST, MISSING

if TYPE_CHECKING:
    from cantortrie._forest.splits import Splits

_ROWS_IN_STEP = 256
# A link to a child holds the child's column too, which saves a load in each step.
_COLUMN_SHIFT, _NODE_BITS = np.uint64(32), np.uint64(2**32 - 1)


class Steps(NamedTuple):
    """Nodes recast so that a step needs no branch, and a row stays in its leaf."""

    links: tuple[Array, Array, Array, Array, Array]  # Roots; columns, cuts, children and leaves.
    sides: tuple[Array, Array, Array]  # Of gaps and categories, as in `Splits`.
    heights: NDArray[np.int32]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, splits: "Splits", dtype: np.dtype[Any]) -> "Steps":
        """Recast some trees, whose leaves' numbers fit a dtype."""
        layout, is_leaf = splits.layout, splits.column < 0
        nodes = np.arange(len(is_leaf))
        children = np.stack([nodes + 1, np.roll(layout.end, -1)], axis=1)
        children[is_leaf] = nodes[is_leaf, None]
        column = np.maximum(splits.column, 0).astype(np.uint64)
        children = (column[children] << _COLUMN_SHIFT | children.astype(np.uint64)).ravel()
        number = np.cumsum(is_leaf) - 1 - np.repeat(layout.first_leaf[:-1], np.diff(layout.roots))
        links = layout.roots, column, splits.cut, children, number.astype(np.int32)
        sides = splits.missing_right, splits.listed, splits.first_listed
        return cls(links, sides, splits.heights, dtype)

    def leaves(self, keys: NDArray[np.int64]) -> NDArray[Any]:
        """Return the leaves, with shape (n_trees, n_rows)."""
        leaves = np.empty((len(self.heights), keys.shape[1]), dtype=self.dtype)
        _, listed, _ = self.sides
        if len(listed) or keys.min() == MISSING:
            _walk_mixed(keys, *self.links, *self.sides, leaves)
        else:
            _walk_complete(keys, *self.links, self.heights, leaves)
        return leaves


@kernel
def _walk_complete(
    keys: NDArray[np.int64],
    roots: NDArray[np.intp],
    column: NDArray[np.uint64],
    cut: NDArray[np.int64],
    children: NDArray[np.uint64],
    number: NDArray[np.int32],
    heights: NDArray[np.int32],
    leaves: NDArray[Any],
) -> None:
    """Move many rows down one level at a time, so that no step waits for the one before it."""
    links = np.empty(_ROWS_IN_STEP, dtype=np.uint64)
    for start in range(0, keys.shape[1], _ROWS_IN_STEP):
        n_rows = min(_ROWS_IN_STEP, keys.shape[1] - start)
        for tree in range(len(heights)):
            root = np.uint64(roots[tree])
            first, root_cut = keys[column[root], start : start + n_rows], cut[root]
            for row in range(n_rows):
                links[row] = children[root + root + np.uint64(first[row] > root_cut)]
            for _ in range(heights[tree] - 1):
                for row in range(n_rows):
                    link = links[row]
                    node = link & _NODE_BITS
                    goes_right = keys[link >> _COLUMN_SHIFT, np.uint64(start + row)] > cut[node]
                    links[row] = children[node + node + np.uint64(goes_right)]
            for row in range(n_rows):
                leaves[tree, np.uint64(start + row)] = number[links[row] & _NODE_BITS]


@kernel
def _walk_mixed(
    keys: NDArray[np.int64],
    roots: NDArray[np.intp],
    column: NDArray[np.uint64],
    cut: NDArray[np.int64],
    children: NDArray[np.uint64],
    number: NDArray[np.int32],
    missing_right: NDArray[np.bool_],
    listed: NDArray[np.int64],
    first_listed: NDArray[np.int64],
    leaves: NDArray[Any],
) -> None:
    for tree in range(len(roots) - 1):
        for row in range(keys.shape[1]):
            node = roots[tree]
            while (children[2 * node] & _NODE_BITS) != np.uint64(node):
                key, low, high = keys[column[node], row], first_listed[node], first_listed[node + 1]
                if low < high:
                    while high - low > 1:
                        middle = (low + high) // 2
                        low, high = (middle, high) if listed[middle] <= key else (low, middle)
                    goes_right = missing_right[node] != (listed[low] == key)
                else:
                    goes_right = missing_right[node] if key == MISSING else key > cut[node]
                node = np.intp(children[2 * node + goes_right] & _NODE_BITS)
            leaves[tree, row] = number[node]


# Sending hundreds of rows down a tree at once, as sets with a bit for each row.
#
# Each key is looked up once among all the trees' cuts in its column, which gives the set of rows up
# to each cut. A node then costs a few vector operations, whatever its kind and its number of rows.

_BITS = 16  # In a lane. A set holds row `bit * WIDTH + lane`.
SET_SIZE = _BITS * WIDTH

Sets = NDArray[np.uint16]  # Of shape (n_sets, WIDTH).
Positions = NDArray[np.uint32]


class Sieve(NamedTuple):
    """Trees whose every split sends some stretches of keys one way, and all others the other.

    Attributes
    ----------
    cuts, first_cut : arrays
        The ends of the stretches: distinct, rising in each column, and last the highest key.
    stretches : array of shape (n_stretches, 2)
        Positions in ``cuts``. A stretch is above the first, and up to the second.
    splits : array of shape (n_splits, 5)
        In preorder: the first leaf, that of the right child, the leaf after the last, the end of
        the split's stretches, and a lane of ones if the other keys go right.
    first_split : array of shape (n_trees + 1,)
    """

    cuts: NDArray[np.int64]
    first_cut: NDArray[np.intp]
    stretches: Positions
    splits: Positions
    first_split: NDArray[np.intp]

    @staticmethod
    def cost(trees: "Splits") -> float:
        """Estimate the work for each row, in steps from a node to its child."""
        columns = trees.column[trees.column >= 0]
        n_stretches = len(columns) + len(trees.listed)
        if not 0 < n_stretches < 2**_BITS:  # So leaves fit in a lane, and the sets in the cache.
            return np.inf
        n_cuts = np.bincount(columns)
        return float(np.log2(2 * n_cuts[n_cuts > 0] + 2).sum() / 2 + n_stretches / 64)

    @classmethod
    def of(cls, trees: "Splits") -> "Sieve":
        """Recast some trees. A split's stretches are the keys that part from the gaps."""
        layout, nodes = trees.layout, np.flatnonzero(trees.column >= 0)
        n_listed = np.diff(trees.first_listed)[nodes]
        n_stretches = np.maximum(n_listed, 1)
        owners = np.repeat(nodes, n_stretches)
        cut, missing_right = trees.cut[owners], trees.missing_right[owners]
        ends = np.where(missing_right, MISSING, cut), np.where(missing_right, cut, HIGHEST)
        is_listed = np.repeat(n_listed > 0, n_stretches)
        ends[0][is_listed], ends[1][is_listed] = trees.listed - 1, trees.listed

        keys = np.concatenate([*ends, np.full(len(owners), HIGHEST)])
        distinct, ranks = np.unique(keys, return_inverse=True)
        columns = np.tile(trees.column[owners], 3).astype(np.int64)
        cuts, places = np.unique(columns * len(distinct) + ranks, return_inverse=True)
        first_cut = cuts.searchsorted(np.arange(len(trees.space.axes) + 1) * len(distinct))

        first_split = layout.first_leaf - np.arange(len(layout.first_leaf))
        before = np.append(0, np.cumsum(trees.column < 0))
        leaves = before[np.stack([nodes, layout.end[nodes + 1], layout.end[nodes]])]
        leaves -= np.repeat(layout.first_leaf[:-1], np.diff(first_split))
        splits = *leaves, np.cumsum(n_stretches), trees.missing_right[nodes] * (2**_BITS - 1)
        return cls(
            distinct[cuts % len(distinct)],
            first_cut,
            np.column_stack([*places.reshape(3, -1)[:2]]).astype(np.uint32),
            np.column_stack(splits).astype(np.uint32),
            first_split,
        )

    def leaves(self, keys: NDArray[np.int64]) -> NDArray[np.uint16]:
        """Return the leaves, with shape (n_trees, n_rows or more)."""
        sizes = np.diff(self.first_split)
        # An odd number of cache lines a tree keeps the trees out of each other's cache sets.
        n_lines = -(-keys.shape[1] // SET_SIZE) * _BITS + 1
        leaves = aligned_rows(len(sizes) * n_lines, np.uint16)
        up_to, onward = (aligned_rows(n, np.uint16) for n in (len(self.cuts), sizes.max() + 2))
        _sift(keys, *self, up_to, onward, leaves)
        return leaves.reshape(len(sizes), -1)


@kernel
def _sift(
    keys: NDArray[np.int64],
    cuts: NDArray[np.int64],
    first_cut: NDArray[np.intp],
    stretches: Positions,
    splits: Positions,
    first_split: NDArray[np.intp],
    up_to: Sets,
    onward: Sets,
    leaves: Sets,
) -> None:
    """Find ``onward[leaf]``, the rows in that leaf or a later one, and from those each row's."""
    n_trees, nobody = len(first_split) - 1, spread(np.uint16(0))
    digits, places = np.empty((_BITS, WIDTH), np.uint16), np.empty(SET_SIZE, np.uint64)
    for start in range(0, keys.shape[1], SET_SIZE):
        for column in range(len(keys)):
            own = keys[column, start : start + SET_SIZE]
            _sort_out(own, cuts, first_cut[column], first_cut[column + 1], places, up_to)
        at = np.uint32(0)
        for tree in range(n_trees):
            n_leaves = first_split[tree + 1] - first_split[tree] + 1
            store(onward, 0, spread(np.uint16(2**_BITS - 1)))
            store(onward, n_leaves, nobody)
            for split in range(np.uint64(first_split[tree]), np.uint64(first_split[tree + 1])):
                right = spread(np.uint16(splits[split, 4]))
                while True:
                    low, high = load(up_to, stretches[at, 0]), load(up_to, stretches[at, 1])
                    right = bit_xor(right, bit_xor(low, high))
                    at = np.uint32(at + 1)
                    if at == splits[split, 3]:
                        break
                right = bit_and(right, load(onward, splits[split, 0]))
                store(onward, splits[split, 1], bit_or(right, load(onward, splits[split, 2])))
            _number(
                onward, n_leaves, digits, leaves, len(leaves) // n_trees * tree + start // WIDTH
            )


@kernel
def _sort_out(
    keys: NDArray[np.int64],
    cuts: NDArray[np.int64],
    first: int,
    end: int,
    places: NDArray[np.uint64],
    up_to: Sets,
) -> None:
    """Write the set of rows up to each of a column's cuts."""
    if first == end:
        return
    for row in range(len(keys)):
        places[row] = first
    size = end - first
    while size > 1:  # All rows bisect in step, so that none waits for a load.
        half = np.uint64(size // 2)
        middles = cuts[size // 2 - 1 :]
        for row in range(len(keys)):
            places[row] += half * np.uint64(middles[places[row]] < keys[row])
        size -= size // 2
    rows = spread(np.uint16(0))
    for cut in range(first, end):
        store(up_to, cut, rows)
    for row in range(np.uint64(len(keys))):
        up_to[places[row], row % np.uint64(WIDTH)] |= np.uint16(1 << row // np.uint64(WIDTH))
    for cut in range(first, end):
        rows = bit_or(rows, load(up_to, cut))
        store(up_to, cut, rows)


@kernel
def _number(onward: Sets, n_leaves: int, digits: Sets, leaves: Sets, first_line: int) -> None:
    """Write each row's leaf, whose digit of 2**n is the parity of the multiples of 2**n reached."""
    n_digits, one = 0, spread(np.uint16(1))
    while 1 << n_digits < n_leaves:
        digit, leaf = spread(np.uint16(0)), 1 << n_digits
        while leaf < n_leaves:
            digit = bit_xor(digit, load(onward, leaf))
            leaf += 1 << n_digits
        store(digits, n_digits, digit)
        n_digits += 1
    for bit in range(_BITS):
        number = spread(np.uint16(0))
        for place in range(n_digits - 1, -1, -1):
            digit = bit_and(shift_right(load(digits, place), spread(np.uint16(bit))), one)
            number = bit_or(shift_left(number, one), digit)
        store(leaves, first_line + bit, number)
