"""The code gain and the peak score of labellings, from their counts in the nodes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.permutation.pool import Bundles, Labellings, Pool
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers
from cantortrie._core.vectors import (
    WIDTH,
    add,
    add_looked_up,
    aligned_rows,
    any_marked,
    as_floats,
    at_most,
    greatest,
    least,
    load,
    multiply,
    spread,
    store,
    subtract,
    subtract_product,
    where,
)
from cantortrie._forest.splits import Cells
from cantortrie._forest.tree import ForestCounts
from cantortrie._rules.goals import log_factorials

Floats = NDArray[np.float64]
# Of shape (n_leaves, n_groups - 1, WIDTH). The last group has a leaf's other rows.
LeafCounts = NDArray[np.uint32]

# A series for exp(-x / 2**7), highest power first, which as many squarings turn into exp(-x).
_EXP_SERIES = np.array([0.5 ** (7 * power) / math.factorial(power) for power in range(7, -1, -1)])
_WIDEST_GAP = 64.0  # In nats. Beyond it, the lesser term is lost in rounding.
_LOG_2 = math.log(2)


@dataclass(frozen=True, eq=False)
class ForestStatistics:
    """Measures labellings on a forest's nodes.

    The gain is by context-tree weighting (Willems, Shtarkov and Tjalkens, 1995). ``mean`` and
    ``precision``, which is 1 / sd, describe each group's count in each node if labels are
    shuffled in blocks.
    """

    forest: ForestCounts
    log_factorial: Floats
    mean: Floats
    precision: Floats

    @classmethod
    def of(cls, pool: Pool) -> "ForestStatistics":
        """Add up the hypergeometric moments of the blocks."""
        forest, layout = pool.forest, pool.forest.splits.layout
        shares = pool.block_counts / np.diff(pool.first_row)[:, None]
        mean, variance = np.zeros((2, *forest.counts.shape))
        _add_moments(
            forest.leaves, forest.mass, layout.first_leaf, layout.leaves, layout.parent,
            pool.first_row, shares, mean, variance,
        )  # fmt: skip
        precision = np.divide(1, np.sqrt(variance), out=variance, where=variance > 0)
        return cls(forest, log_factorials(len(forest.table) + shares.shape[1]), mean, precision)

    @property
    def rounding(self) -> float:
        """A generous bound on the difference between two gains that are really equal."""
        return 1e-12 * max(1.0, float(self.log_factorial[-1]))

    def measure(self, counts: LeafCounts) -> Floats:
        """Return the bits that the trees save in coding each labelling, and its greatest score."""
        layout, values = self.forest.splits.layout, np.zeros((2, WIDTH))
        height = int(layout.depth.max()) + 1
        waiting = aligned_rows(height * self.mean.shape[1], np.uint32)
        largest, factor = (aligned_rows(height, np.float64) for _ in range(2))
        _measure(
            counts.reshape(-1, WIDTH), self.forest.mass, layout.roots, layout.end,
            self.log_factorial, self.mean, self.precision, _EXP_SERIES,
            waiting, largest, factor, values,
        )  # fmt: skip
        values[0] /= self.forest.splits.n_trees * math.log(2)
        return values

    def observed(self) -> Floats:
        """Measure the rows' own labels."""
        counts = self.forest.counts[self.forest.splits.layout.leaves, :-1, None]
        return self.measure(counts.astype(np.uint32).repeat(WIDTH, axis=2))[:, :1]


@kernel
def _measure(
    in_leaves: LeafCounts,
    mass: NDArray[np.int64],
    roots: NDArray[np.intp],
    end: NDArray[np.int32],
    log_factorial: Floats,
    mean: Floats,
    precision: Floats,
    series: Floats,
    counts: LeafCounts,
    largest: Floats,
    factor: Floats,
    values: Floats,
) -> None:
    """Take the nodes from last to first. Those that wait for a parent stand on a short stack.

    A node's weighted probability is ``exp(largest) * factor``, where the first is the greatest
    term of its sum. So only a root needs a logarithm.
    """
    n_groups, zero, one = mean.shape[1], spread(0.0), spread(1.0)
    last, leaf = n_groups - 1, len(in_leaves) // (n_groups - 1)
    for tree in range(len(roots) - 2, -1, -1):
        root, lowest, own = roots[tree], values[1].min(), -1
        for node in range(roots[tree + 1] - 1, root - 1, -1):
            is_leaf = end[node] == node + 1
            own += 2 * is_leaf - 1
            left, right = own + 1, own  # A parent takes the place of its right child.
            leaf -= is_leaf
            rest = spread(np.uint32(mass[node]))
            for group in range(last):
                if is_leaf:
                    held = load(in_leaves, leaf * last + group)
                else:
                    held = load(counts, left * n_groups + group)
                    held = add(held, load(counts, right * n_groups + group))
                store(counts, own * n_groups + group, held)
                rest = subtract(rest, held)
            store(counts, own * n_groups + last, rest)
            for group in range(n_groups):
                held, centre = load(counts, own * n_groups + group), mean[node, group]
                # Few nodes raise any peak, which whole numbers show faster.
                limit = min(centre + lowest / max(precision[node, group], 1e-300), 2.0**31)
                if any_marked(at_most(spread(np.uint32(limit + 1)), held)):
                    excess = subtract(as_floats(held, zero), spread(centre))
                    score = multiply(excess, spread(precision[node, group]))
                    store(values, 1, greatest(score, load(values, 1)))
            unsplit = spread(log_factorial[last] - log_factorial[mass[node] + last])
            for group in range(n_groups):
                unsplit = add_looked_up(unsplit, log_factorial, counts, own * n_groups + group)
            if node == root:
                store(values, 0, subtract(load(values, 0), unsplit))
            if is_leaf:
                store(largest, own, unsplit)
                store(factor, own, one)
                continue
            split = add(load(largest, left), load(largest, right))
            store(largest, own, subtract(greatest(split, unsplit), spread(_LOG_2)))
            lead = subtract(split, unsplit)
            gap = least(greatest(lead, subtract(zero, lead)), spread(_WIDEST_GAP))
            # Loops of unknown length keep the lanes in step. Unrolled, each waits for the last.
            ratio = spread(series[0])
            for at in range(1, len(series)):
                ratio = subtract_product(spread(series[at]), ratio, gap)
            for _ in range(1, len(series)):
                ratio = multiply(ratio, ratio)
            below = multiply(load(factor, left), load(factor, right))
            mixed = where(at_most(lead, zero), add(multiply(below, ratio), one), add(below, ratio))
            store(factor, own, mixed)
        for lane in range(WIDTH):
            values[0, lane] += largest[0, lane] + math.log(factor[0, lane])


@kernel
def _add_moments(
    cells: Cells,
    mass: NDArray[np.int64],
    first_leaf: NDArray[np.intp],
    leaves: NDArray[np.intp],
    parent: NDArray[np.int32],
    first_row: NDArray[np.intp],
    shares: Floats,
    mean: Floats,
    variance: Floats,
) -> None:
    """Visit only the nodes that a block reaches, so that many small blocks cost no more."""
    held, reached = np.zeros(len(parent), dtype=np.int64), np.empty(len(parent), dtype=np.int64)
    for block in range(len(shares)):
        size, n_reached = first_row[block + 1] - first_row[block], 0
        is_whole = size == len(cells)  # Then the leaves are counted already.
        for node in leaves[: len(leaves) * is_whole]:
            held[node], reached[n_reached] = mass[node], node
            n_reached += mass[node] > 0
        for row in range(first_row[block], first_row[block + 1] * (not is_whole)):
            for tree in range(cells.shape[1]):
                node = leaves[first_leaf[tree] + cells[row, tree]]
                if not held[node]:
                    reached[n_reached] = node
                    n_reached += 1
                held[node] += 1
        for at in range(n_reached):  # The leaves; the range does not grow.
            node = parent[reached[at]]
            while node >= 0:
                if not held[node]:
                    reached[n_reached] = node
                    n_reached += 1
                held[node] += held[reached[at]]
                node = parent[node]
        for node in reached[:n_reached]:
            rows, held[node] = held[node], 0
            for group in range(shares.shape[1]):
                share = shares[block, group]
                mean[node, group] += rows * share
                variance[node, group] += (
                    rows * share * (1 - share) * (size - rows) / max(size - 1, 1)
                )


@dataclass(frozen=True, eq=False)
class Tally:
    """For one section of the bundles.

    Attributes
    ----------
    entries : uint16 array of shape (n_entries, 2)
        A bundle, and its number of rows in a leaf.
    first_entry : ndarray of shape (n_leaves + 1,)
    """

    entries: NDArray[np.uint16]
    first_entry: NDArray[np.uint32]

    def add(self, counts: LeafCounts, labels: Labellings) -> None:
        """Count the section's rows under some labellings."""
        members = aligned_rows(len(labels), np.uint16)
        _count(labels, self.entries, self.first_entry, members, counts.reshape(-1, WIDTH))


def tallies(forest: ForestCounts, bundles: Bundles, workers: Workers) -> list[Tally]:
    """Tally each section."""
    first_leaf = forest.splits.layout.first_leaf

    def tally(section: slice) -> Tally:
        bounds, n_leaves, n_trees = bundles.bounds(section), first_leaf[-1], len(first_leaf) - 1
        sizes, ends = np.diff(bounds), np.zeros(len(bounds), dtype=np.uint64)
        most = np.minimum(sizes * n_trees, n_leaves).sum() + 1
        reached, weights = np.empty(most, np.uint32), np.empty(most, np.uint16)
        gathered = np.empty((sizes.max(), n_trees), forest.leaves.dtype)
        _list_leaves(
            forest.leaves, first_leaf, bundles.rows, bounds,
            gathered, np.zeros(n_leaves, np.uint16), reached, weights, ends,
        )  # fmt: skip
        entries, first_entry = np.empty((ends[-1], 2), np.uint16), np.zeros(n_leaves + 1, np.uint32)
        _sort_by_leaf(reached, weights, ends, entries, first_entry)
        return Tally(entries, first_entry)

    return list(workers.map(tally, bundles.sections, "Counting rows"))


def no_counts(forest: ForestCounts) -> LeafCounts:
    """Start the counts of `WIDTH` labellings."""
    n_leaves, n_counted = len(forest.splits.layout.leaves), forest.counts.shape[1] - 1
    counts = aligned_rows(n_leaves * n_counted, np.uint32)
    counts[:] = 0
    return counts.reshape(n_leaves, n_counted, WIDTH)


@kernel
def _list_leaves(
    cells: Cells,
    first_leaf: NDArray[np.intp],
    rows: NDArray[np.intp],
    bounds: NDArray[np.intp],
    gathered: Cells,
    held: NDArray[np.uint16],
    reached: NDArray[np.uint32],
    weights: NDArray[np.uint16],
    ends: NDArray[np.uint64],
) -> None:
    """List the leaves that each bundle reaches, with its rows in each."""
    n_leaves, end = len(held), np.uint64(0)
    for bundle in range(len(bounds) - 1):
        own = gathered[: bounds[bundle + 1] - bounds[bundle]]
        for row in range(len(own)):  # By itself, so that the waits for memory overlap.
            cell = cells[rows[bounds[bundle] + row]]
            for tree in range(len(cell)):
                own[row, tree] = cell[tree]
        for row in range(len(own)):
            for tree in range(own.shape[1]):
                held[np.uint64(first_leaf[tree] + own[row, tree])] += 1
        # The leaves are found again by the shorter way. Listing them above would slow the count.
        if own.size > n_leaves:
            for leaf in range(n_leaves):
                weight, held[leaf] = held[leaf], 0
                reached[end], weights[end] = leaf, weight
                end += np.uint64(weight > 0)
        else:
            for row in range(len(own)):
                for tree in range(own.shape[1]):
                    found = np.uint64(first_leaf[tree] + own[row, tree])
                    weight, held[found] = held[found], 0
                    reached[end], weights[end] = found, weight
                    end += np.uint64(weight > 0)
        ends[bundle + 1] = end


@kernel
def _sort_by_leaf(
    reached: NDArray[np.uint32],
    weights: NDArray[np.uint16],
    ends: NDArray[np.uint64],
    entries: NDArray[np.uint16],
    first_entry: NDArray[np.uint32],
) -> None:
    for at in range(len(entries)):
        first_entry[reached[at]] += 1
    for leaf in range(len(first_entry) - 1):
        first_entry[leaf + 1] += first_entry[leaf]
    for bundle in range(len(ends) - 1):
        for at in range(ends[bundle], ends[bundle + 1]):
            place = np.uint64(first_entry[reached[at]]) - np.uint64(1)
            entries[place, 0], entries[place, 1] = bundle, weights[at]
            first_entry[reached[at]] = place


@kernel
def _count(
    labels: Labellings,
    entries: NDArray[np.uint16],
    first_entry: NDArray[np.uint32],
    members: NDArray[np.uint16],
    counts: NDArray[Any],
) -> None:
    """Count all groups but the last."""
    n_leaves, flat = len(first_entry) - 1, entries.reshape(-1)
    n_counted = len(counts) // n_leaves
    for group in range(n_counted):
        for bundle in range(len(labels)):
            for lane in range(WIDTH):
                members[bundle, lane] = labels[bundle, lane] == group
        for leaf in range(n_leaves):
            total = spread(np.uint16(0))
            for at in range(np.uint64(first_entry[leaf]), np.uint64(first_entry[leaf + 1])):
                bundle, weight = flat[at + at], flat[at + at + np.uint64(1)]
                total = add(total, multiply(load(members, bundle), spread(weight)))
            own = leaf * n_counted + group
            store(counts, own, add(load(counts, own), total))
