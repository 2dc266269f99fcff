"""The m_p dissimilarity.

Each column is one partition, whose cells are its bins. The term of two bins is the number of fitted
rows in the region that covers both, to the power p.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, check_number
from cantortrie._core.compiled import Indices, Mask, kernel
from cantortrie._core.jobs import Workers
from cantortrie._core.limits import MAX_ROWS
from cantortrie._core.vectors import WIDTH
from cantortrie._data.estimator import options_init
from cantortrie._data.ranks import Keys
from cantortrie._data.table import Column, Table
from cantortrie._forest.keys import MISSING, KeyScale, Space
from cantortrie._forest.splits import Cells, empty_cells
from cantortrie._measures.engine import CellPairValues, Formula, Terms, Tile
from cantortrie._measures.measure import Measure, MeasureState

_N_EXTRA_CELLS = 2  # After a column's bins come one cell for unseen categories and one for missing.
_MAX_POWER_OF_TEN = 300  # Floats end near 1e308, which leaves room for a sum over the columns.
_MIN_POWER = 1e-6  # Below this, the root at the end would magnify rounding errors.


@options_init
class MpDissimilarity(Measure):
    """The power mean, over the columns, of the share of fitted rows that lies between two points.

    In a numeric or ordered column, the region runs from one point's bin to the other's. In a
    nominal one, it is the two categories, and missing values form a category. In other columns, the
    region between a missing value and any value is the whole column. An empty region counts as one
    row. Nothing is random, and only the ranks of the values matter, so it cannot see empty space
    between two clusters. A row's dissimilarity to itself is not 0.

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

    p: float = 2
    _: KW_ONLY
    n_bins: int | str | None = "auto"
    n_jobs: int | None = None
    verbose: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bin each column, and count the rows in the bins.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates, durations, booleans or categories, with or without missing values.
        y : ignored
        """
        table = self._read_for_fit(X)
        bins = Bins.from_table(table, bin_limit(self.n_bins, len(table)))
        cells = bins.cells(table, self._workers)
        return self.import_state(mp_state(bins, bins.count(cells), cells, self.p))


def bin_limit(n_bins: Any, n_rows: int) -> int | None:
    """Resolve ``n_bins``: "auto", None for no bins, or a number."""
    if isinstance(n_bins, str):
        if n_bins != "auto":
            raise ValueError(f"n_bins must be 'auto', None or an integer, not {n_bins!r}")
        return n_rows.bit_length()
    return None if n_bins is None else check_integer(n_bins, "n_bins", 1, MAX_ROWS)


def mp_state(bins: "Bins", counts: NDArray[np.int64], cells: Cells, p: Any) -> MeasureState:
    """Check ``p``, and return the state of m_p from the bins and the rows counted in them."""
    n_rows = int(counts.sum()) // len(bins.edges)
    # Above the upper limit, the number of rows to the power p would overflow.
    power = check_number(p, "p", 0, _MAX_POWER_OF_TEN // math.log10(max(n_rows, 2)))
    if 0 < power < _MIN_POWER:
        raise ValueError(f"p must be 0 or at least {_MIN_POWER:g}, not {power:g}")
    formula = np.append(0, np.cumsum(bins.sizes)), len(bins.edges) * float(n_rows) ** power, power
    regions = CellPairRegions(*formula, counts, bins.space.is_nominal, n_rows)
    return MeasureState(bins, regions, cells, n_rows)


@dataclass(frozen=True, eq=False)
class Bins:
    """The `Partitions` of m_p: the bins of each column.

    Attributes
    ----------
    edges : tuple of arrays
        For each column, the greatest key in each of its bins but the last.
    unbinned : bool
        Whether each fitted value of a numeric column has a cell of its own. Those are the odd
        cells, and the even ones are the intervals between them.
    """

    space: Space
    edges: tuple[Keys, ...]
    unbinned: bool = False

    @classmethod
    def from_table(cls, table: Table, n_bins: int | None) -> "Bins":
        """Give each category a bin, and bin numbers by rank."""
        space = Space.from_table(table)
        pairs = zip(space.axes, table.columns, strict=True)
        return cls(space, tuple(_edges(*pair, n_bins) for pair in pairs), n_bins is None)

    @property
    def sizes(self) -> Indices:
        """The number of cells of each column."""
        return np.array([len(edges) + 1 + _N_EXTRA_CELLS for edges in self.edges])

    def cells(self, table: Table, workers: Workers) -> Cells:
        """Return each row's cell in each column."""
        cells = empty_cells(len(table), self.sizes)

        def place(at: int) -> None:
            column, edges, scale = table.columns[at], self.edges[at], self.space.axes[at]
            keys = scale.keys(column)
            found = np.where(keys == MISSING, len(edges) + 1, edges.searchsorted(keys))
            is_unbinned = self.unbinned and scale.low is not None
            if is_unbinned and not scale.counts_whole_units(column.values):
                # A value finer than the fitted unit may have been rounded up onto a fitted value.
                # It belongs to the interval just below.
                hits = np.flatnonzero((found % 2 == 1) & (keys != MISSING))
                found[hits] -= scale.exact_units(column.values[hits]) != keys[hits]
            missing = self.space.schema.fields[at].blank or column.missing
            cells[:, at] = found if missing is None else np.where(missing, len(edges) + 2, found)

        workers.run(place, range(len(self.edges)), "Binning columns")
        return cells

    def count(self, cells: Cells) -> NDArray[np.int64]:
        """Count the rows in each cell, for one column after another."""
        pairs = zip(cells.T, self.sizes, strict=True)
        return np.concatenate([np.bincount(column, minlength=size) for column, size in pairs])


def _edges(scale: KeyScale, column: Column, n_bins: int | None) -> Keys:
    if scale.categories:
        return np.arange(len(scale.categories) - 1)
    keys = scale.keys(column)
    values, counts = np.unique(keys[keys != MISSING], return_counts=True)
    if n_bins is None:  # The intervals between the values are cells too, which hold no fitted row.
        return np.stack([values - 1, values], axis=1).ravel()
    return equal_frequency_edges(values, counts, n_bins)


def equal_frequency_edges(values: Keys, counts: NDArray[np.int64], n_bins: int) -> Keys:
    """Return the edges of at most ``n_bins`` bins, from distinct rising keys and their counts."""
    if len(values) <= n_bins:
        return values[:-1]
    # Equal values stay together, in the bin of their middle rank. Doubling keeps that rank whole.
    bins = (2 * np.cumsum(counts) - counts) * n_bins // (2 * counts.sum())
    return np.asarray(values[:-1][np.diff(bins) > 0])


@dataclass(frozen=True, eq=False)
class CellPairRegions(CellPairValues):
    """The rows in the region of a column that covers two cells, to the power p.

    For p = 0, the term is the logarithm of their share. Otherwise the counts are not divided until
    the end, so that for p = 1 and 2 the sums, and so the ties, are exact.
    """

    counts: NDArray[np.int64]
    is_nominal: Mask
    n_rows: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a table."""
        return np.dtype(np.float64)

    def _fill(self, tile: Tile, table: Terms) -> None:
        _fill_regions(tile, self.formula, self.counts, self.is_nominal, self.n_rows, table)


@kernel
def _fill_regions(
    tile: Tile,
    formula: Formula,
    counts: NDArray[np.int64],
    is_nominal: Mask,
    n_rows: int,
    table: Terms,
) -> None:
    """Write a table. The rows in a range of bins are a difference of cumulative counts."""
    first_cell, _, power = formula
    before = np.cumsum(counts) - counts
    for column in range(len(tile)):
        first_extra = first_cell[column + 1] - _N_EXTRA_CELLS
        for cell in range(first_cell[column], first_cell[column + 1]):
            for lane in range(WIDTH):
                low, high = min(cell, tile[column, lane]), max(cell, tile[column, lane])
                if low == high:
                    rows = counts[low]
                elif is_nominal[column]:
                    rows = counts[low] + counts[high]
                elif high >= first_extra:  # No range of values reaches a missing one.
                    rows = n_rows
                else:
                    rows = before[high] + counts[high] - before[low]
                size = float(max(rows, 1))
                if power == 2:  # The default avoids the slow general power.
                    table[cell, lane] = size * size
                else:
                    table[cell, lane] = size**power if power else np.log(size / n_rows)
