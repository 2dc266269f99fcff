"""One partition for each column, and the terms of m_p over them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, check_number
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers
from cantortrie._core.limits import MAX_ROWS
from cantortrie._core.vectors import WIDTH
from cantortrie._data.table import Column, Table
from cantortrie._forest.keys import MISSING, KeyScale, Space
from cantortrie._forest.splits import Cells, empty_cells
from cantortrie._measures.engine import CellPairValues
from cantortrie._measures.measure import Measure, MeasureState

_SPECIAL = 2  # After a column's bins come two more cells: unseen categories, and gaps.


@dataclass(frozen=True, eq=False)
class Bins:
    """For each column, the greatest key in each of its bins but the last.

    If ``unbinned``, a numeric column's odd cells are its values, and the even ones lie between.
    """

    space: Space
    edges: tuple[NDArray[np.int64], ...]
    unbinned: bool = False

    @classmethod
    def of(cls, table: Table, n_bins: int | None) -> "Bins":
        """Give each category a bin, and bin numbers by rank."""
        space = Space.of(table)
        return cls(
            space,
            tuple(_edges(a, c, n_bins) for a, c in zip(space.axes, table.columns, strict=True)),
            unbinned=n_bins is None,
        )

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of cells of each column."""
        return np.array([len(edges) + 1 + _SPECIAL for edges in self.edges])

    def cells(self, table: Table, workers: Workers) -> Cells:
        """Return each row's cell in each column."""
        cells = empty_cells(len(table), self.sizes)

        def place(at: int) -> None:
            column, edges, scale = table.columns[at], self.edges[at], self.space.axes[at]
            keys = scale.keys(column)
            found = np.where(keys == MISSING, len(edges) + 1, edges.searchsorted(keys))
            if (
                self.unbinned
                and scale.low is not None
                and not scale.counts_whole_units(column.values)
            ):
                hits = np.flatnonzero((found % 2 == 1) & (keys != MISSING))
                found[hits] -= scale.steps(column.values[hits]) != keys[hits]  # Just below a value.
            is_gap = self.space.schema.fields[at].blank or column.missing
            cells[:, at] = found if is_gap is None else np.where(is_gap, len(edges) + 2, found)

        workers.run(place, range(len(self.edges)), "Binning columns")
        return cells

    def count(self, cells: Cells) -> NDArray[np.int64]:
        """Count the rows in each cell of each column in turn."""
        return np.concatenate(
            [np.bincount(c, minlength=n) for c, n in zip(cells.T, self.sizes, strict=True)]
        )


def _edges(scale: KeyScale, column: Column, n_bins: int | None) -> NDArray[np.int64]:
    if scale.categories:
        return np.arange(len(scale.categories) - 1)
    keys = scale.keys(column)
    values, counts = np.unique(keys[keys != MISSING], return_counts=True)
    if n_bins is None:  # The stretches between the values are cells too, which hold no row.
        return np.stack([values - 1, values], axis=1).ravel()
    return values[:-1] if len(values) <= n_bins else equal_frequency_edges(values, counts, n_bins)


def equal_frequency_edges(
    values: NDArray[np.int64], counts: NDArray[np.int64], n_bins: int
) -> NDArray[np.int64]:
    """Bin distinct rising keys. Equal ones stay together, in the bin of their middle rank."""
    bins = (2 * np.cumsum(counts) - counts) * n_bins // (2 * counts.sum())
    return np.asarray(values[:-1][np.diff(bins) > 0])


@dataclass(frozen=True, eq=False)
class CellPairRegions(CellPairValues):
    """The rows in the region of a column that covers two cells, to the power p or in logs."""

    counts: NDArray[np.int64]
    is_nominal: NDArray[np.bool_]
    n_rows: int

    @classmethod
    def of(cls, bins: Bins, counts: NDArray[np.int64], power: float) -> "CellPairRegions":
        """Keep the counts whole, so that for p = 1 and 2 the sums, and so the ties, are exact."""
        n_rows = int(counts.sum()) // len(bins.edges)
        scale = len(bins.edges) * float(n_rows) ** power
        return cls(
            np.append(0, np.cumsum(bins.sizes)), scale, power, counts, bins.space.is_nominal, n_rows
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a table."""
        return np.dtype(np.float64)

    def _fill(self, tile: NDArray[np.int32], table: NDArray[Any]) -> None:
        _count_regions(
            tile, self.first_cell, self.counts, self.is_nominal, self.n_rows, self.power, table
        )


@kernel
def _count_regions(
    tile: NDArray[np.int32],
    first_cell: NDArray[np.intp],
    counts: NDArray[np.int64],
    is_nominal: NDArray[np.bool_],
    n_rows: int,
    power: float,
    table: NDArray[np.float64],
) -> None:
    before = np.cumsum(counts) - counts
    for column in range(len(tile)):
        first_special = first_cell[column + 1] - _SPECIAL
        for cell in range(first_cell[column], first_cell[column + 1]):
            for lane in range(WIDTH):
                low, high = min(cell, tile[column, lane]), max(cell, tile[column, lane])
                if low == high:
                    rows = counts[low]
                elif is_nominal[column]:
                    rows = counts[low] + counts[high]
                elif high >= first_special:  # No stretch of values reaches a gap.
                    rows = n_rows
                else:
                    rows = before[high] + counts[high] - before[low]
                size = float(max(rows, 1))
                if power == 2:
                    table[cell, lane] = size * size
                else:
                    table[cell, lane] = size**power if power else np.log(size / n_rows)


_LARGEST_POWER_OF_TEN = 300
_LEAST_POWER = 1e-6  # Below this, the root at the end would magnify rounding errors.


class MpDissimilarity(Measure):
    """The power mean, over the columns, of the share of fitted rows that lies between two points.

    In a numeric or ordered column, the region runs from one point's bin to the other's. In a
    nominal one, it is the two categories, and a gap is a category. Elsewhere a gap and a value
    span the whole column. An empty region counts as one row. Nothing is random, and only the
    ranks of the values matter, so it cannot see an empty stretch between two clusters. A
    row's dissimilarity to itself is not 0.

    Parameters
    ----------
    p : float
        The power, at least 0. For 0 it is the geometric mean, whose logarithm is known as m_0.
    n_bins : "auto", int or None
        The most bins of equal frequency in a numeric column: log2 of the rows, plus 1, or this
        many. Equal values stay together. With None, the region is the closed interval between
        the two values, which is slower.
    n_jobs, verbose
        As for `PartitionForest`.

    Attributes
    ----------
    n_samples_fit_ : int

    Examples
    --------
    >>> import cantortrie as ct
    >>> measure = ct.MpDissimilarity(p=1).fit([[0, "a"], [1, "a"], [3, "b"], [7, "c"]])
    >>> measure.dissimilarity([[1, "a"]], [[3, "b"]]).tolist()
    [[0.625]]
    """

    def __init__(
        self,
        p: float = 2,
        *,
        n_bins: int | str | None = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.p = p
        self.n_bins = n_bins
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bin each column, and count the rows in the bins.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates, durations, booleans or categories, with or without gaps.
        y : ignored

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.MpDissimilarity().fit([[0], [1], [3]]).n_samples_fit_
        3
        """
        table = self._read_for_fit(X)
        bins = Bins.of(table, bin_limit(self.n_bins, len(table)))
        cells = bins.cells(table, self._workers)
        return self.import_state(mp_state(bins, bins.count(cells), cells, self.p))


def bin_limit(n_bins: Any, n_rows: int) -> int | None:
    """Resolve ``n_bins``: "auto", None for no bins, or a number."""
    if isinstance(n_bins, str):
        if n_bins != "auto":
            raise ValueError(f"n_bins must be 'auto', None or an integer, not {n_bins!r}")
        return n_rows.bit_length()
    return None if n_bins is None else check_integer(n_bins, "n_bins", 1, MAX_ROWS)


def mp_state(bins: Bins, counts: NDArray[np.int64], cells: Cells, p: Any) -> MeasureState:
    """Return the state of m_p over some counted bins."""
    n_rows = int(counts.sum()) // len(bins.edges)
    # Beyond this, the number of rows to the power p would overflow.
    power = check_number(p, "p", 0, _LARGEST_POWER_OF_TEN // math.log10(max(n_rows, 2)))
    if 0 < power < _LEAST_POWER:
        raise ValueError(f"p must be 0 or at least {_LEAST_POWER:g}, not {power:g}")
    return MeasureState(bins, CellPairRegions.of(bins, counts, power), cells, n_rows)
