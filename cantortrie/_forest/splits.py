"""The splits of a forest as flat arrays, and the sending of a table's rows down them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._data.ranks import Keys
from cantortrie._data.table import Table
from cantortrie._forest.descent import (
    BITSET_SIZE,
    COLUMN_SHIFT,
    FULL_WORD,
    BitsetTrees,
    StepwiseTrees,
)
from cantortrie._forest.keys import HIGHEST, MISSING, Space

# The cell of each row in each partition, with shape (n_rows, n_partitions). A tree is one kind of
# partition, and its cells are its leaves.
Cells = NDArray[np.uint16] | NDArray[np.uint32]
Int32s = NDArray[np.int32]

LEAF = -1  # The `Splits.column` of a leaf.

# These affect speed and memory, but no result. The benchmark `mass scores` times them.
_KEYS_PER_JOB = 2**22  # Bounds the keys of a wide table, at 32 MiB.
_LEAVES_PER_JOB = 2**20  # Bounds the leaves of a large forest, at 2 or 4 MiB.
_MIN_ROWS_FOR_BITSETS = 2 * BITSET_SIZE  # Fewer rows do not repay building `BitsetTrees`.
_TRANSPOSE_ROWS = 128  # Few enough output rows to stay in the cache while all trees are visited.


class TreeLinks(NamedTuple):
    """The structure that follows from the preorder. Nodes are numbered across all the trees."""

    parent: Int32s  # -1 for a root.
    depth: Int32s
    end: Int32s  # The subtree of `node` is `node:end[node]`.
    roots: NDArray[np.intp]  # Each tree's root, and then the number of nodes.
    leaves: NDArray[np.intp]  # The nodes that are leaves.
    first_leaf: NDArray[np.intp]  # Each tree's first position in `leaves`, and then their number.


@dataclass(frozen=True, eq=False)
class Splits:
    """Full binary trees, one after another, each in preorder.

    The left child of a node is ``node + 1``, and its right child is ``layout.end[node + 1]``.

    Attributes
    ----------
    space : Space
        The fitted columns, and how their values become keys.
    column : int32 array of shape (n_nodes,)
        The column that a node splits, or `LEAF`.
    cut : int64 array of shape (n_nodes,)
        Keys up to this go left. It is 0 for a leaf or a nominal column, and the highest key for a
        split that only separates missing values from the rest.
    missing_right : bool array of shape (n_nodes,)
        Whether missing values go right. Categories that are not listed go with them.
    listed, first_listed : int64 arrays
        ``listed[first_listed[node]:first_listed[node + 1]]`` are the rising keys of the nominal
        categories that go to the other side.
    sampled : int32 array of shape (n_nodes,)
        The number of rows of the tree's subsample in each node.
    """

    space: Space
    column: Int32s
    cut: Keys
    missing_right: NDArray[np.bool_]
    listed: Keys
    first_listed: NDArray[np.int64]
    sampled: Int32s

    @cached_property
    def layout(self) -> TreeLinks:
        """The links between the nodes."""
        parent, depth, end = np.empty((3, len(self.column)), dtype=np.int32)
        _link(self.column, parent, depth, end)
        roots = np.append(np.flatnonzero(parent < 0), len(parent))
        leaves = np.flatnonzero(self.column == LEAF)
        return TreeLinks(parent, depth, end, roots, leaves, np.searchsorted(leaves, roots))

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return len(self.layout.roots) - 1

    @property
    def sample_size(self) -> int:
        """The number of rows from which each tree grew."""
        return int(self.sampled[0])

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of leaves of each tree."""
        return np.diff(self.layout.first_leaf)

    @property
    def heights(self) -> Int32s:
        """The depth of each tree's deepest leaf."""
        return np.maximum.reduceat(self.layout.depth, self.layout.roots[:-1])

    def nodes_of(self, tree: int) -> slice:
        """Return the nodes of one tree."""
        return slice(*self.layout.roots[tree : tree + 2].tolist())

    def tree(self, tree: int) -> "Splits":
        """Return one tree by itself."""
        nodes = self.nodes_of(tree)
        first = self.first_listed[nodes.start : nodes.stop + 1]
        tests = self.column[nodes], self.cut[nodes], self.missing_right[nodes]
        categories = self.listed[first[0] : first[-1]], first - first[0]
        return Splits(self.space, *tests, *categories, self.sampled[nodes])

    def cells(self, table: Table, workers: Workers = ALONE) -> Cells:
        """Return each row's leaf in each tree. A tree's leaves count from 0, left to right."""
        cells = empty_cells(len(table), self.sizes)
        self.walk(table, lambda rows, leaves: _transpose(leaves, cells[rows]), workers)
        return cells

    def walk(self, table: Table, take: Callable[[slice, Cells], None], workers: Workers) -> None:
        """Call ``take(rows, leaves)`` for each block of rows, possibly from several threads.

        ``leaves`` has the shape (n_trees, n_rows or more). Any further columns are padding.
        """
        size = min(_KEYS_PER_JOB // len(self.space.axes), _LEAVES_PER_JOB // self.n_trees)
        use_bitsets = min(size, len(table)) >= _MIN_ROWS_FOR_BITSETS and self._bitsets_are_cheaper
        trees = self._bitset_trees if use_bitsets else self._stepwise_trees

        def walk_block(rows: slice) -> None:
            take(rows, trees.leaves(self.space.keys(table.take(rows))))

        # A cache line holds 8 keys, and each column gets an odd number of lines. With a power of
        # two, all the columns would compete for the same few sets of the processor's cache.
        size = size // BITSET_SIZE * BITSET_SIZE - 8 if use_bitsets else size // 16 * 16 + 8
        workers.run(walk_block, spans(len(table), size), "Placing rows")

    @cached_property
    def _bitsets_are_cheaper(self) -> bool:
        """Compare the work of the two descents for one row, in steps from a node to its child."""
        columns = self.column[self.column != LEAF]
        n_ranges = len(columns) + len(self.listed)
        # The upper limit lets a leaf's number fit in a word, and keeps the sets in the cache.
        if not 0 < n_ranges <= FULL_WORD:
            return False
        # A row bisects the cuts of each column, at about half a step for each halving. A range
        # costs about 8 steps, which the 512 rows of a set share.
        n_cuts = np.bincount(columns)
        cost = np.log2(2 * n_cuts[n_cuts > 0] + 2).sum() / 2 + n_ranges / 64
        return bool(cost < self.heights.sum())

    @cached_property
    def _stepwise_trees(self) -> StepwiseTrees:
        layout, is_leaf = self.layout, self.column == LEAF
        nodes = np.arange(len(is_leaf))
        children = np.stack([nodes + 1, np.roll(layout.end, -1)], axis=1)
        children[is_leaf] = nodes[is_leaf, None]
        column = np.maximum(self.column, 0).astype(np.uint64)
        links = (column[children] << COLUMN_SHIFT | children.astype(np.uint64)).ravel()
        number = np.cumsum(is_leaf) - 1 - np.repeat(layout.first_leaf[:-1], np.diff(layout.roots))
        number = number.astype(empty_cells(0, self.sizes).dtype)
        sides = self.cut, self.missing_right, self.listed, self.first_listed
        return StepwiseTrees(layout.roots, self.heights, column, links, number, *sides)

    @cached_property
    def _bitset_trees(self) -> BitsetTrees:
        # List each split's ranges of keys, which go the other way from missing values.
        layout, nodes = self.layout, np.flatnonzero(self.column != LEAF)
        n_listed = np.diff(self.first_listed)[nodes]
        n_ranges = np.maximum(n_listed, 1)
        owners = np.repeat(nodes, n_ranges)
        cut, missing_right = self.cut[owners], self.missing_right[owners]
        low, high = np.where(missing_right, MISSING, cut), np.where(missing_right, cut, HIGHEST)
        is_listed = np.repeat(n_listed > 0, n_ranges)
        low[is_listed], high[is_listed] = self.listed - 1, self.listed

        # Sort the ends by column and then by key, without repeats. Keys are replaced by their
        # ranks, so that a column and a key fit in one integer.
        keys = np.concatenate([low, high, np.full(len(owners), HIGHEST)])
        distinct, ranks = np.unique(keys, return_inverse=True)
        columns = np.tile(self.column[owners], 3).astype(np.int64)
        cuts, positions = np.unique(columns * len(distinct) + ranks, return_inverse=True)
        first_cut = cuts.searchsorted(np.arange(len(self.space.axes) + 1) * len(distinct))
        ranges = np.column_stack([*positions.reshape(3, -1)[:2]]).astype(np.uint32)

        # Find the leaves at which each split's subtree starts, divides and ends.
        first_split = layout.first_leaf - np.arange(len(layout.first_leaf))
        n_leaves_before = np.append(0, np.cumsum(self.column == LEAF))
        leaves = n_leaves_before[np.stack([nodes, layout.end[nodes + 1], layout.end[nodes]])]
        leaves -= np.repeat(layout.first_leaf[:-1], np.diff(first_split))
        fields = *leaves, np.cumsum(n_ranges), self.missing_right[nodes] * FULL_WORD
        splits = np.column_stack(fields).astype(np.uint32)
        return BitsetTrees(distinct[cuts % len(distinct)], first_cut, ranges, splits, first_split)


def empty_cells(n_rows: int, sizes: NDArray[Any]) -> Cells:
    """Allocate the `Cells` of some rows, given the number of cells in each partition."""
    dtype = np.dtype(np.uint16 if sizes.max() <= 2**16 else np.uint32)
    check_memory(
        n_rows * len(sizes) * dtype.itemsize,
        f"placing {n_rows:,} rows in {len(sizes):,} partitions",
        "Use fewer rows at a time, or a lower n_estimators",
    )
    return np.empty((n_rows, len(sizes)), dtype=dtype)


@kernel
def _link(column: Int32s, parent: Int32s, depth: Int32s, end: Int32s) -> None:
    """Write each node's parent, its depth and the end of its subtree, in one pass."""
    above = -1  # The deepest node that still lacks a child.
    for node in range(len(column)):
        parent[node], depth[node] = above, 0 if above < 0 else depth[above] + 1
        if column[node] != LEAF:
            above = node
            continue
        # A leaf ends its own subtree. The end of a right child's subtree also ends its parent's.
        end[node], finished = node + 1, node
        while above >= 0 and finished != above + 1:
            end[above], finished, above = node + 1, above, parent[above]


@kernel
def _transpose(leaves: Cells, cells: Cells) -> None:
    """Copy ``leaves[tree, row]`` to ``cells[row, tree]``, four trees in each pass over the rows."""
    n_trees = len(leaves)
    for start in range(0, len(cells), _TRANSPOSE_ROWS):
        block = cells[start : start + _TRANSPOSE_ROWS]
        for tree in range(0, n_trees - 3, 4):
            first, second = leaves[tree, start:], leaves[tree + 1, start:]
            third, fourth = leaves[tree + 2, start:], leaves[tree + 3, start:]
            for row in range(len(block)):
                for step, leaf in enumerate((first[row], second[row], third[row], fourth[row])):
                    block[row, np.uint64(tree + step)] = leaf
        for tree in range(n_trees // 4 * 4, n_trees):
            for row in range(len(block)):
                block[row, tree] = leaves[tree, start + row]
