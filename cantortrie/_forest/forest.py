"""`PartitionForest`, the estimator that holds many random isolation trees over the same rows."""

from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import Workers
from cantortrie._data.estimator import TableEstimator, options_init
from cantortrie._data.labels import check_same_order, read_labels
from cantortrie._forest.grow import grow
from cantortrie._forest.tree import ForestCounts, PartitionTree


@options_init
class PartitionForest(TableEstimator[ForestCounts]):
    """Random isolation trees, each grown from its own subsample and counting all the rows.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_samples : "auto", int or float
        The size of each subsample: at most 256 rows, at most this many, or this share.
    max_depth : "auto", int or None
        The most splits above a leaf: log2 of the subsample's size, this many, or no limit.
    n_jobs : int, optional
        The number of threads; -1 for all. It never changes a result.
    random_state : int, RandomState or Generator, optional
    verbose : bool
        Whether to show progress.

    Attributes
    ----------
    trees_ : tuple of PartitionTree

    Examples
    --------
    >>> import cantortrie as ct
    >>> forest = ct.PartitionForest(n_estimators=3).fit([[0], [1], [3], [7]], list("aaab"))
    >>> forest.trees_[0].root.counts, forest.apply([[2], [5]]).shape
    ({'a': 3, 'b': 1}, (2, 3))
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_samples: int | float | str = "auto"
    max_depth: int | str | None = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, and count the rows in them.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates, durations, booleans or categories, with or without missing values.
        y : sequence of strings, integers or booleans, optional
            Classes to count. The splits never see them.
        """
        table, workers = self._read_for_fit(X), Workers(self.n_jobs, self.verbose)
        labels = read_labels(y, len(table), "y")
        check_same_order(X, y, "y")
        options = self.n_estimators, self.max_samples, self.max_depth, self.random_state
        splits = grow(table, *options, workers)
        return self.import_state(ForestCounts.from_table(splits, table, labels, workers))

    @cached_property
    def trees_(self) -> tuple[PartitionTree, ...]:
        """The fitted trees. They are made on first use, since most work needs only the arrays."""
        counts = self.export_state()
        return tuple(map(PartitionTree, map(counts.store, range(counts.splits.n_trees))))

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf of each row in each tree.

        Parameters
        ----------
        X : array, list of rows or data frame

        Returns
        -------
        ndarray of shape (n_rows, n_estimators)
            A tree's leaves count from 0, in word order.
        """
        table, workers = self._read(X), Workers(self.n_jobs, self.verbose)
        return self._state.splits.cells(table, workers).astype(np.int32)

    def _set_attributes(self, state: ForestCounts) -> None:
        self.__dict__.pop("trees_", None)  # They belong to an earlier fit.

    def __getstate__(self) -> dict[str, Any]:
        # The trees are views of the state, and pickling them would copy its arrays.
        return {name: value for name, value in super().__getstate__().items() if name != "trees_"}
