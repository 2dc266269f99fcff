"""The splits of some trees, as flat arrays, and the walk of rows down them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._data.table import Table
from cantortrie._forest.descent import SET_SIZE, Sieve, Steps
from cantortrie._forest.keys import Space

LEAF = -1  # In place of a column.
_KEYS_AT_ONCE = 2**22
_STEPS_AT_ONCE = 2**20
_ROWS_IN_A_TURN = 128
_FEWEST_TO_SIFT = 2 * SET_SIZE  # Fewer rows do not repay the making of a sieve.

Cells = NDArray[np.uint16] | NDArray[np.uint32]  # Of shape (n_rows, n_partitions).


def empty_cells(n_rows: int, sizes: NDArray[Any]) -> Cells:
    """Make room for each row's cell in each of some partitions, whose sizes are given."""
    dtype = np.dtype(np.uint16 if sizes.max() <= 2**16 else np.uint32)
    check_memory(
        n_rows * len(sizes) * dtype.itemsize,
        f"placing {n_rows:,} rows in {len(sizes):,} partitions",
        "Use fewer rows at a time, or a lower n_estimators",
    )
    return np.empty((n_rows, len(sizes)), dtype=dtype)


class Layout(NamedTuple):
    """What follows from the order of the nodes. Nodes are numbered across all the trees."""

    parent: NDArray[np.int32]  # -1 for a root.
    depth: NDArray[np.int32]
    end: NDArray[np.int32]  # The subtree of `node` is `node:end[node]`.
    roots: NDArray[np.intp]  # With the number of nodes at the end.
    leaves: NDArray[np.intp]
    first_leaf: NDArray[np.intp]  # Each tree's first position in `leaves`, and their number.


@dataclass(frozen=True, eq=False)
class Splits:
    """Full binary trees, one after another, each in preorder.

    Attributes
    ----------
    column : int32 array of shape (n_nodes,)
        The column that a node splits, or `LEAF`.
    cut : int64 array of shape (n_nodes,)
        Keys up to this go left. It is 0 for a leaf or a nominal column.
    missing_right : bool array of shape (n_nodes,)
        The side of the gaps, and of the categories that are not listed.
    listed, first_listed : int64 arrays
        ``listed[first_listed[node]:first_listed[node + 1]]`` are the rising keys of the nominal
        categories that go to the other side.
    sampled : int32 array of shape (n_nodes,)
        The rows of the tree's subsample in each node.
    """

    space: Space
    column: NDArray[np.int32]
    cut: NDArray[np.int64]
    missing_right: NDArray[np.bool_]
    listed: NDArray[np.int64]
    first_listed: NDArray[np.int64]
    sampled: NDArray[np.int32]

    @cached_property
    def layout(self) -> Layout:
        """The links between the nodes."""
        parent, depth, end = np.empty((3, len(self.column)), dtype=np.int32)
        _link(self.column, parent, depth, end)
        roots = np.append(np.flatnonzero(parent < 0), len(parent))
        leaves = np.flatnonzero(self.column == LEAF)
        return Layout(parent, depth, end, roots, leaves, np.searchsorted(leaves, roots))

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
    def heights(self) -> NDArray[np.int32]:
        """The depth of each tree's deepest leaf."""
        return np.maximum.reduceat(self.layout.depth, self.layout.roots[:-1])

    def nodes_of(self, tree: int) -> slice:
        """Return the nodes of one tree."""
        return slice(*self.layout.roots[tree : tree + 2].tolist())

    def tree(self, tree: int) -> "Splits":
        """Return one tree by itself."""
        nodes = self.nodes_of(tree)
        first = self.first_listed[nodes.start : nodes.stop + 1]
        return Splits(
            self.space,
            self.column[nodes],
            self.cut[nodes],
            self.missing_right[nodes],
            self.listed[first[0] : first[-1]],
            first - first[0],
            self.sampled[nodes],
        )

    def cells(self, table: Table, workers: Workers = ALONE) -> Cells:
        """Return each row's leaf in each tree. A tree's leaves count from 0, in word order."""
        cells = empty_cells(len(table), self.sizes)
        self.walk(table, lambda rows, leaves: _turn(leaves, cells[rows]), workers)
        return cells

    def walk(self, table: Table, take: Callable[[slice, Cells], None], workers: Workers) -> None:
        """Hand each block of rows to ``take``, with leaves of shape (n_trees, n_rows or more)."""
        size = min(_KEYS_AT_ONCE // len(self.space.axes), _STEPS_AT_ONCE // self.n_trees)
        sifts = min(size, len(table)) >= _FEWEST_TO_SIFT and self._suits_a_sieve
        route = self._sieve if sifts else self._steps

        def walk_block(rows: slice) -> None:
            take(rows, route.leaves(self.space.keys(table.take(rows))))

        # An odd number of cache lines a column keeps the columns out of each other's cache sets.
        size = size // SET_SIZE * SET_SIZE - 8 if sifts else size // 16 * 16 + 8
        workers.run(walk_block, spans(len(table), size), "Placing rows")

    @cached_property
    def _steps(self) -> Steps:
        return Steps.of(self, empty_cells(0, self.sizes).dtype)

    @cached_property
    def _sieve(self) -> Sieve:
        return Sieve.of(self)

    @cached_property
    def _suits_a_sieve(self) -> bool:
        return Sieve.cost(self) < int(self.heights.sum())


@kernel
def _link(
    column: NDArray[np.int32],
    parent: NDArray[np.int32],
    depth: NDArray[np.int32],
    end: NDArray[np.int32],
) -> None:
    above = -1  # The deepest node that still lacks a child.
    for node in range(len(column)):
        parent[node], depth[node] = above, 0 if above < 0 else depth[above] + 1
        if column[node] != LEAF:
            above = node
            continue
        end[node], finished = node + 1, node
        while above >= 0 and finished != above + 1:  # A right child finishes its parent.
            end[above], finished, above = node + 1, above, parent[above]


@kernel
def _turn(leaves: Cells, cells: Cells) -> None:
    """Transpose, four trees in a pass over rows that stay in the cache."""
    n_trees = len(leaves)
    for start in range(0, len(cells), _ROWS_IN_A_TURN):
        own = cells[start : start + _ROWS_IN_A_TURN]
        for tree in range(0, n_trees - 3, 4):
            first, second = leaves[tree, start:], leaves[tree + 1, start:]
            third, fourth = leaves[tree + 2, start:], leaves[tree + 3, start:]
            for row in range(len(own)):
                for step, leaf in enumerate((first[row], second[row], third[row], fourth[row])):
                    own[row, np.uint64(tree + step)] = leaf
        for tree in range(n_trees // 4 * 4, n_trees):
            for row in range(len(own)):
                own[row, tree] = leaves[tree, start + row]
