"""Values that a tree's subsample lacks, and that the tree therefore cannot isolate."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers
from cantortrie._data.table import Column, Table
from cantortrie._forest.keys import KeyScale
from cantortrie._forest.splits import Cells, Splits


def expected_depth(n_rows: Any) -> NDArray[np.float64]:
    """Return the paper's c(n): the mean depth at which a tree of n rows would isolate one."""
    others = np.maximum(np.asarray(n_rows, dtype=np.float64) - 1, 1)
    depth = 2 * (np.log(others) + np.euler_gamma) - 2 * others / (others + 1)
    return np.asarray(np.where(n_rows > 2, depth, n_rows == 2))


def isolation_scores(
    splits: Splits, table: Table, n_jobs: int | None = None, verbose: Any = False
) -> NDArray[np.float64]:
    """Score rows in (0, 1]. Near 1 is anomalous."""
    layout, usual = splits.layout, expected_depth(splits.sample_size)
    lengths = layout.depth[layout.leaves] + expected_depth(splits.sampled[layout.leaves])
    scores = np.empty(len(table))
    # Summing the excess over the usual length gives exactly 0.5 where nothing can be split.
    shares = lengths / usual - 1 if usual else lengths

    def add_up(rows: slice, leaves: Cells) -> None:
        excess = np.zeros(rows.stop - rows.start)
        _add_up(leaves, layout.first_leaf, shares, excess)
        scores[rows] = np.exp2(-1 - excess / splits.n_trees)

    splits.walk(table, add_up, Workers(n_jobs, verbose))
    return scores


@kernel
def _add_up(
    leaves: Cells,
    first_leaf: NDArray[np.intp],
    values: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    """Add to each row's total in the order of the trees, four trees in a pass."""
    n_trees = len(leaves)
    for tree in range(0, n_trees - 3, 4):
        first, second = values[first_leaf[tree] :], values[first_leaf[tree + 1] :]
        third, fourth = values[first_leaf[tree + 2] :], values[first_leaf[tree + 3] :]
        own = leaves[tree : tree + 4]
        for row in range(len(totals)):
            total = totals[row] + first[own[0, row]] + second[own[1, row]]
            totals[row] = total + third[own[2, row]] + fourth[own[3, row]]
    for tree in range(n_trees // 4 * 4, n_trees):
        first = values[first_leaf[tree] :]
        for row in range(len(totals)):
            totals[row] += first[leaves[tree, row]]


# Values that a tree's subsample lacks, and that the tree therefore cannot isolate.
#
# A split sends an unknown category along with others, and a constant column is never split. So a
# row's path is shortened instead, in the share of the trees that never saw its value.

_LEAST_KEPT = 0.01  # Above 0, so that rows with a new value keep their order among themselves.


@dataclass(frozen=True, eq=False)
class RareValues:
    """For each column of categories, booleans or one constant, what each value keeps of a path.

    ``kept[column]`` has a share for each fitted value, and last the share for any other.
    """

    axes: tuple[KeyScale, ...]
    kept: dict[int, NDArray[np.float64]]

    @classmethod
    def of(cls, splits: Splits, fitted: Table) -> Self:
        """Count the values of the rows from which some trees grew."""
        axes, kept = splits.space.axes, {}
        for at, (scale, column) in enumerate(zip(axes, fitted.columns, strict=True)):
            if scale.is_boolean or scale.low == scale.high:  # Categories have neither end.
                codes = _codes(scale, column)[_is_present(column)]
                counts = np.bincount(codes, minlength=len(scale.categories) or 2)
                kept[at] = _kept(np.append(counts, 0), len(fitted), splits.sample_size)
        return cls(axes, kept)

    def path_shares(self, table: Table) -> NDArray[np.float64]:
        """Return what each matched row keeps of its path, by its rarest value. A gap is none."""
        shares = np.ones(len(table))
        for at, kept in self.kept.items():
            column = table.columns[at]
            if not column.is_blank:
                own = kept[_codes(self.axes[at], column)]
                np.minimum(shares, own, out=shares, where=_is_present(column))
        return shares


def _kept(counts: NDArray[np.intp], n_rows: int, sample_size: int) -> NDArray[np.float64]:
    """Weigh an unknown value by how often a tree meets one, which among ids is always.

    That is estimated by leaving out each fitted row in turn, after Good and Turing.
    """
    left_out = 1 - sample_size / n_rows
    n_unknown = counts @ left_out ** (counts - 1).clip(0)
    if_unknown = max(np.log1p(n_unknown) / np.log1p(n_rows), _LEAST_KEPT)
    return np.asarray(1 - left_out**counts * (1 - if_unknown))


def _codes(scale: KeyScale, column: Column) -> NDArray[np.int64]:
    """Return each value's position among the fitted ones, or -1."""
    if scale.categories:
        return column.coded_as(scale.categories)
    if scale.low is None:
        return np.full(len(column.values), -1)
    values = column.values
    if scale.low == scale.high:
        return np.where(scale.holds(column), 0, -1)
    return np.select([values == 0, values == 1], [0, 1], -1)


def _is_present(column: Column) -> NDArray[np.bool_]:
    return np.ones(len(column.values), dtype=bool) if column.missing is None else ~column.missing
