"""The search for a short tree: growing it with lookahead, and pruning it.

The lookahead follows LicketySPLIT (Babbar, McTavish, Rudin and Seltzer, 2025): a few candidate
splits are each continued greedily, and the one that leads to the shortest code is kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import Floats, Mask
from cantortrie._core.limits import check_memory
from cantortrie._data.labels import Labels
from cantortrie._data.ranks import RankedColumn, dense_ranks
from cantortrie._rules.clauses import split_lengths
from cantortrie._rules.histograms import round_cuts
from cantortrie._shortest.splits import (
    BEST,
    CHEAPEST,
    NODE_DISCOUNT,
    Counts,
    Rows,
    TreeData,
    best_split,
    label_bits,
    log_tables,
    score_splits,
)

# On the tuning tables of tests/benchmarks/shortest.py, one level of lookahead predicts worse than
# two. More levels, or more candidates, take longer and predict no better.
_LOOKAHEAD_LEVELS = 2
_CANDIDATES = 4
# If a table has no more splits than this, it is quick to try them all at every node.
_FEW_SPLITS = 64
# Where no split pays by itself, this many columns are tried in pairs with all the others. The
# limit keeps the time linear in the number of columns.
_COLUMNS_PAIRED = 64
# Every node clears and scans all the bins, so a column of ids must not have one for each row. With
# more categories than the first number, those of one row share a bin. So do all but the commonest
# of the second number, since bins are numbered in 16 bits.
_MANY_CATEGORIES, _MOST_CATEGORIES = 4096, 65_000


class _SplitOption(NamedTuple):
    """A split of one column, as `score_splits` gave it, and its gain with the levels below it."""

    gain: float
    column: int
    choice: np.int64
    goes_right: Mask


@dataclass(eq=False)
class GrownNode:
    """A node of the tree that is being searched. A leaf has no children.

    Attributes
    ----------
    counts : int32 array of shape (n_classes,)
    label_bits : float
        The code length of the node's labels, if it is a leaf.
    column : int
        The position in the table of the column that is split.
    missing_right : bool
        The side of missing values, and of the categories that none of the node's rows has.
    defining_rows : list of int
        Rows whose values define the split. For ordered values, they are the two nearest the cut,
        or none if only the missing values go right. For categories, there is one for each category
        that does not go with the missing values.
    split_bits : float
        What the split adds to the code of the tree.
    gain : float
        The bits that the split saves if both children are leaves, with its own discounted.
    """

    counts: Counts
    label_bits: float
    children: tuple["GrownNode", ...] = ()
    column: int = 0
    missing_right: bool = False
    defining_rows: list[int] = field(default_factory=list)
    split_bits: float = 0.0
    gain: float = 0.0


def preorder(root: GrownNode) -> list[GrownNode]:
    """List a tree's nodes, each before its children and the left child before the right."""
    nodes, waiting = [], [root]
    while waiting:
        nodes.append(node := waiting.pop())
        waiting.extend(reversed(node.children))
    return nodes


class TreeSearch:
    """Grows trees on some ranked columns. Of equally good splits, it takes the first column's."""

    def __init__(self, columns: Sequence[RankedColumn], labels: Labels) -> None:
        self._columns = columns
        n_rows, n_classes = len(labels.codes), len(labels.classes)
        self._bins_of_codes = list(map(_bins_of_codes, columns))
        self._weights_below = list(map(_weights_below, columns))
        bins = np.empty((n_rows, len(columns)), dtype=np.uint16)
        weights_of_bins = [np.empty((0, 2))]
        for at, (column, bin_of) in enumerate(zip(columns, self._bins_of_codes, strict=True)):
            bins[:, at] = bin_of[column.codes]
            weights_of_bins.append(_ends_of_bins(self._weights_below[at], bin_of[:-1]))
        first_bin = np.cumsum(list(map(len, weights_of_bins)))
        check_memory(
            4 * first_bin[-1] * n_classes, "the histograms", "Use fewer classes or columns"
        )
        # A column's missing values double its splits, since they may go either way.
        self._n_splits = sum(c.n_values * (1 + c.has_missing) - 1 for c in columns)
        self._data = TreeData(
            bins=bins,
            labels=np.array(labels.codes, dtype=np.int32),
            n_classes=n_classes,
            first_bin=first_bin,
            is_nominal=np.array([column.is_nominal for column in columns], dtype=bool),
            weight_below=np.concatenate(weights_of_bins),
            node_bits=2 + math.log2(max(len(columns), 1)),
            logs=log_tables(n_rows, n_classes),
        )

    def shortest(self, max_leaves: int | None, advance: Callable[[int], object]) -> GrownNode:
        """Return the shortest tree found. ``advance`` is told of the rows in each new leaf."""
        root = self._grow(_LOOKAHEAD_LEVELS, advance)
        _prune(root)
        if max_leaves is None or len(preorder(root)) < 2 * max_leaves:
            return root
        # A split that was chosen for the splits below it may be a poor one once those are pruned.
        trees = root, self._grow(0, lambda n_rows: None)
        return max(trees, key=lambda tree: _prune_to(tree, max_leaves))

    def _grow(self, n_levels: int, advance: Callable[[int], object]) -> GrownNode:
        """Split nodes for as long as that pays within some further levels."""
        rows = np.arange(len(self._data.labels), dtype=np.uint32)
        root = self._leaf(rows)
        waiting = [(root, rows)]
        while waiting:
            node, rows = waiting.pop()
            if candidate := self._choose_split(node, rows, n_levels):
                sides = self._split(node, rows, candidate)
                waiting.extend(zip(node.children, sides, strict=True))
            else:
                advance(len(rows))
        return root

    def _leaf(self, rows: Rows) -> GrownNode:
        data = self._data
        counts = np.bincount(data.labels[rows], minlength=data.n_classes).astype(np.int32)
        return GrownNode(counts, label_bits(counts, data.logs))

    def _choose_split(self, node: GrownNode, rows: Rows, n_levels: int) -> _SplitOption | None:
        """Return the split that gains most with the levels below it, if any gains at all."""
        data = self._data
        if not self._columns or np.count_nonzero(node.counts) == 1:
            return None
        options: list[_SplitOption] = []

        def try_splits(choice: np.int64, n_columns: int, levels: int) -> float:
            """Add the best option of a kind, and return the most that a split gains alone."""
            splits = np.empty(data.first_bin[-1], dtype=bool)
            gain, at, gain_alone = score_splits(data, rows, choice, n_columns, levels, splits)
            options.append(_SplitOption(gain, at, choice, splits[data.first_bin[at] :]))
            return gain_alone

        gain_alone = try_splits(BEST, _CANDIDATES, n_levels)
        if n_levels and self._n_splits <= _FEW_SPLITS:
            for number in np.arange(self._n_splits):
                if try_splits(number, len(self._columns), n_levels) == -math.inf:
                    break
        elif n_levels and gain_alone <= 0 and node.label_bits > 3 * data.node_bits:
            # Two columns may tell together what neither tells alone, as in an exclusive or. Their
            # best cuts are then mere noise, so the cheapest cuts are tried. That takes three
            # splits, which the labels of a small or nearly pure node could not repay.
            try_splits(CHEAPEST, _COLUMNS_PAIRED, 1)
        best = max(options, key=lambda option: option.gain)
        return best if best.gain > 0 else None

    def _split(self, node: GrownNode, rows: Rows, candidate: _SplitOption) -> tuple[Rows, Rows]:
        """Give a node its split and its children, and return the rows of each child.

        The split is found again on bins that are made from the node's own values. That gives its
        exact weight, and lets the best cut move to any value nearby.
        """
        data, column = self._data, self._columns[candidate.column]
        positions, sizes = dense_ranks(column.codes[rows])
        row_of_value = np.empty(len(sizes) - 1, dtype=np.uint32)
        row_of_value[positions] = rows
        row_of_value = row_of_value[column.codes[row_of_value] < column.n_values]
        codes = column.codes[row_of_value]
        coarse = self._bins_of_codes[candidate.column][codes]
        if column.is_nominal or candidate.choice != BEST:
            bins = np.unique(coarse, return_inverse=True)[1]
        else:
            bins = _finer_bins(coarse, candidate.goes_right)
        n_bins = int(bins.max()) + 2
        bin_of_row = np.append(bins, n_bins - 1)[positions]
        entries = bin_of_row * data.n_classes + data.labels[rows]
        histogram = np.bincount(entries, minlength=n_bins * data.n_classes).astype(np.int32)
        goes_right = np.empty(n_bins, dtype=bool)
        cost, cut_bits = best_split(
            histogram.reshape(n_bins, -1),
            node.counts,
            _ends_of_bins(self._weights_below[candidate.column][codes], bins),
            column.is_nominal,
            data.logs,
            math.inf,
            candidate.choice,
            goes_right,
        )

        node.column, node.missing_right = column.position, bool(goes_right[-1])
        node.split_bits = data.node_bits + cut_bits
        node.gain = node.label_bits - NODE_DISCOUNT * data.node_bits - cost
        value_goes_right = goes_right[bins]
        if column.is_nominal:
            node.defining_rows = row_of_value[value_goes_right != node.missing_right].tolist()
        elif value_goes_right.any():
            first_right = value_goes_right.argmax()
            node.defining_rows = row_of_value[first_right - 1 : first_right + 1].tolist()
        is_right = goes_right[bin_of_row]
        sides = rows[~is_right], rows[is_right]
        node.children = tuple(map(self._leaf, sides))
        return sides


def _bins_of_codes(column: RankedColumn) -> NDArray[np.uint16]:
    """Return the bin of each of a column's values, followed by the bin of its missing values."""
    if column.is_nominal:
        sizes = column.sizes[:-1]
        too_few = int(len(sizes) > _MANY_CATEGORIES)
        if len(sizes) > _MOST_CATEGORIES:
            too_few = np.sort(sizes)[-_MOST_CATEGORIES - 1]
        bins = np.unique(np.where(sizes > too_few, np.arange(len(sizes)), -1), return_inverse=True)[
            1
        ]
    else:
        last_codes = round_cuts(column)
        bins = np.repeat(np.arange(len(last_codes)), np.diff(last_codes, prepend=-1))
    return np.append(bins, bins.max() + 1).astype(np.uint16)


def _weights_below(column: RankedColumn) -> Floats:
    """Return, for each value, the total weight of the cuts below it. Categories have no cuts."""
    if column.is_nominal:
        return np.zeros(column.n_values)
    return np.append(0, np.cumsum(np.exp(-split_lengths(column, np.arange(column.n_values - 1)))))


def _ends_of_bins(weights: Floats, bins: NDArray[np.integer]) -> Floats:
    """Take the weights of the first and last value in each bin, and zeros for the missing."""
    last = np.cumsum(np.bincount(bins)) - 1
    ends = np.zeros((len(last) + 1, 2))
    ends[:-1, 0], ends[:-1, 1] = weights[np.append(0, last[:-1] + 1)], weights[last]
    return ends


def _finer_bins(bins: NDArray[np.uint16], goes_right: Mask) -> NDArray[np.intp]:
    """Rebin some rising values, so that only the cuts inside the two bins at a split remain."""
    n_left = int(np.count_nonzero(~goes_right[bins]))
    # If only the missing values go right, the last cut is kept. The kernel needs one to see that
    # the values could be split too, which lengthens the code.
    n_left = max(min(n_left, len(bins) - 1), 1)
    beside = bins[n_left - 1 : n_left + 1]
    near = np.flatnonzero((bins >= beside[0]) & (bins <= beside[-1]))
    return np.asarray(np.arange(len(bins)).clip(near[0], near[-1]) - near[0])


def _prune(root: GrownNode) -> None:
    """Turn into a leaf every node whose subtree gains nothing."""
    gain_of: dict[GrownNode, float] = {}
    for node in reversed(preorder(root)):
        gain_of[node] = max(node.gain + sum(map(gain_of.pop, node.children)), 0)
        if not gain_of[node]:
            node.children = ()


def _prune_to(root: GrownNode, max_leaves: int) -> float:
    """Keep the splits that gain most together, within a number of leaves. Return their gain."""
    # For each subtree and each number of splits in it: the best gain, and how many of those splits
    # lie under the left child.
    gains: dict[GrownNode, Floats] = {}
    on_left: dict[GrownNode, NDArray[np.intp]] = {}
    for node in reversed(preorder(root)):
        gains[node] = np.zeros(1)
        if node.children:
            left, right = map(gains.pop, node.children)
            best = np.full(len(left) + len(right), -math.inf)
            best[0], on_left[node] = 0, np.zeros(len(best), dtype=np.intp)
            for n_left, gain in enumerate(left):
                totals, reached = (
                    node.gain + gain + right,
                    slice(n_left + 1, n_left + 1 + len(right)),
                )
                on_left[node][reached][totals > best[reached]] = n_left
                best[reached] = np.maximum(best[reached], totals)
            gains[node] = best[:max_leaves]
    waiting = [(root, int(gains[root].argmax()))]
    while waiting:
        node, n_splits = waiting.pop()
        if n_splits:
            n_left = int(on_left[node][n_splits])
            waiting.extend(zip(node.children, (n_left, n_splits - 1 - n_left), strict=True))
        else:
            node.children = ()
    return float(gains[root].max())
