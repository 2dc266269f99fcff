"""What every dissimilarity can do, once it has put rows into cells."""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_flag, check_integer, check_number
from cantortrie._core.jobs import Workers
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.table import Table
from cantortrie._forest.keys import Space
from cantortrie._forest.splits import Cells
from cantortrie._measures.engine import CellPairValues, Indices
from cantortrie._measures.search import Index, Search, check_matrix, matrix


class Partitions(Protocol):
    """Some ways to cut space into cells: trees, cells round centres, or the bins of columns."""

    @property
    def space(self) -> Space:
        """The fitted columns."""

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of cells in each partition."""

    def cells(self, table: Table, workers: Workers) -> Cells:
        """Return the cell of each matched row in each partition."""


@dataclass(eq=False)
class MeasureState:
    """A measure's partitions, the values of pairs of their cells, and the cells of its rows.

    After a distributed fit, ``cells`` has none of the ``n_rows``.
    """

    partitions: Partitions
    pair_values: CellPairValues
    cells: Cells
    n_rows: int
    _index: Index | None = field(default=None, init=False)

    def search(
        self, queries: Cells | None, workers: Workers, left_out: Indices | None = None
    ) -> Search:
        """Prepare a search among the rows, which are indexed on first use."""
        if self._index is None:  # Threads that race here build equal indexes.
            self._index = Index.of(self.pair_values, self.cells, workers)
        if queries is self.cells:  # The index has them in order already.
            return Search.of(self.pair_values, self._index, self._index, workers, left_out)
        return Search.of(self.pair_values, self._index, queries, workers, left_out)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": None}


class Measure(TableEstimator):
    """A dissimilarity that depends on the rows that it was fitted on."""

    n_jobs: int | None
    verbose: bool

    def dissimilarity(
        self, X: Any, Y: Any = None, *, zero_diagonal: bool = False
    ) -> NDArray[np.float64]:
        """Return the dissimilarity of every row of ``X`` to every row of ``Y``.

        A value depends on its two rows and the fitted model alone. A matrix that cannot fit in
        memory is refused.

        Parameters
        ----------
        X : array, list of rows or data frame
        Y : array, list of rows or data frame, optional
            By default, ``X``.
        zero_diagonal : bool
            Set each row's dissimilarity to itself to 0, as many tools require. Only without ``Y``.

        Returns
        -------
        ndarray of shape (len(X), len(Y))

        Examples
        --------
        >>> import cantortrie as ct
        >>> measure = ct.MassDissimilarity().fit([[0], [0], [0], [1]])
        >>> measure.dissimilarity([[0], [1]]).tolist()
        [[0.75, 1.0], [1.0, 0.25]]
        """
        if check_flag(zero_diagonal, "zero_diagonal") and Y is not None and Y is not X:
            raise ValueError("zero_diagonal needs the square matrix of X with itself: leave out Y")
        values = self._matrix(self.export_state().pair_values, X, Y)
        if zero_diagonal:
            np.fill_diagonal(values, 0)
        return values

    def kneighbors(
        self, X: Any = None, n_neighbors: int = 5
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Find exactly the least dissimilar fitted rows, without building the matrix.

        Parameters
        ----------
        X : array, list of rows or data frame, optional
            By default the fitted rows, each of which then leaves itself out.
        n_neighbors : int

        Returns
        -------
        values, indices : ndarrays of shape (len(X), n_neighbors)
            Least dissimilar first. Ties go to the lower index.

        Examples
        --------
        >>> import cantortrie as ct
        >>> measure = ct.MassDissimilarity(random_state=0).fit([[0], [1], [8], [9]])
        >>> measure.kneighbors(n_neighbors=1)[1].tolist()
        [[1], [0], [3], [2]]
        """
        check_is_fitted(self)
        k = check_integer(n_neighbors, "n_neighbors", 1)
        if k > self.n_samples_fit_ - (X is None):
            raise ValueError(
                f"n_neighbors = {k:,} is too many for n_samples = {self.n_samples_fit_:,} fitted "
                f"rows{', since each leaves itself out' if X is None else ''}"
            )
        return self._search(X).nearest(k)

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None
    ) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
        """Find exactly the fitted rows whose dissimilarity is at most a radius.

        Parameters
        ----------
        X : array, list of rows or data frame, optional
            By default the fitted rows, each of which then leaves itself out.
        radius : float
            Required, since no one value suits all data.

        Returns
        -------
        values, indices : ndarrays of len(X) arrays
            Least dissimilar first. Ties go to the lower index.

        Examples
        --------
        >>> import cantortrie as ct
        >>> measure = ct.MassDissimilarity().fit([[0], [0], [0], [1]])
        >>> [rows.tolist() for rows in measure.radius_neighbors(radius=0.75)[1]]
        [[1, 2], [0, 2], [0, 1], []]
        """
        if radius is None:
            raise TypeError("radius is required: kneighbors shows what dissimilarities are usual")
        radius = check_number(radius, "radius", 0)
        search = self._search(X)
        values, rows = np.empty((2, len(search.ids)), dtype=object)
        values.fill(np.empty(0))
        rows.fill(np.empty(0, dtype=np.intp))
        n_pairs = n_done = 0
        for queries, found, found_values in search.within(radius):
            starts = np.flatnonzero(np.diff(queries, prepend=-1))
            for start, stop in zip(starts, [*starts[1:], len(queries)], strict=False):
                order = start + np.lexsort((found[start:stop], found_values[start:stop]))
                values[queries[start]], rows[queries[start]] = found_values[order], found[order]
            n_pairs, n_done = n_pairs + len(queries), n_done + len(starts)
            if 100 * n_done > len(rows):  # Enough to tell what the rest will come to.
                rest = 16 * n_pairs * (len(rows) - n_done) // n_done
                check_memory(rest // 2, "half of the remaining neighbours", "Use a smaller radius")
        return values, rows

    def export_state(self) -> MeasureState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: MeasureState) -> Self:
        """Take in a fitted state."""
        self._state, self.n_samples_fit_ = state, state.n_rows
        self._remember(state.partitions.space.schema)
        return self

    def _cells(self, table: Table) -> Cells:
        return self._state.partitions.cells(table, self._workers)

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.verbose)

    def _matrix(self, pair_values: CellPairValues, X: Any, Y: Any) -> NDArray[np.float64]:
        rows = self._read(X)
        columns = None if Y is None or Y is X else self._read(Y, "Y")
        check_matrix(len(rows), len(rows if columns is None else columns))
        column_cells = None if columns is None else self._cells(columns)
        return matrix(pair_values, self._cells(rows), column_cells, self._workers)

    def _search(self, X: Any) -> Search:
        check_is_fitted(self)
        if isinstance(X, int | float):
            raise TypeError(f"X must be rows, not {X}: give n_neighbors or radius by its name")
        if not len(self._state.cells):
            raise ValueError(
                "this measure was fitted by cantortrie.distributed.fit, so it keeps no rows to "
                "search. Use cantortrie.distributed.kneighbors(measure, X)"
            )
        return self._state.search(None if X is None else self._cells(self._read(X)), self._workers)
