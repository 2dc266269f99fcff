"""Spectral clustering of the graph of lowest-mass neighbours."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_integer, generator
from cantortrie._data.table import Table
from cantortrie._estimators.base import AnyMeasure, MeasureEstimator, is_auto
from cantortrie._estimators.spectral import MAX_CLUSTERS, Graph
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices, row_blocks
from cantortrie._measures.given import to_floats
from cantortrie._measures.mass import MassDissimilarity

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Clusters:
    """The fitted rows and their clusters.

    Attributes
    ----------
    table : Table or None
        The rows, unless they came as a sparse or precomputed matrix.
    anchors : ndarray of rising row numbers
        The rows that a new row is compared with: MBSCAN's cores, or the graph's nodes.
    radius : float or None
        MBSCAN's.
    """

    dissimilarities: Dissimilarities
    table: Table | None
    labels: Indices
    anchors: Indices
    radius: float | None = None

    @classmethod
    def of(cls, dissimilarities: Dissimilarities, rows: Any, *found: Any) -> Self:
        """Keep the rows that were read, if they are a table."""
        return cls(dissimilarities, rows if isinstance(rows, Table) else None, *found)

    @cached_property
    def to_anchors(self) -> Dissimilarities:
        """The search among the anchors."""
        return self.dissimilarities.only(self.anchors)


class Clusterer(ClusterMixin, MeasureEstimator, ABC):
    """A clusterer on any dissimilarity. Its ``fit`` ends with `import_state`."""

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the measure, and cluster the rows."""

    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.intp]:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.MBSCAN(mu=0.5, min_samples=2).fit_predict([[0], [1], [0], [1]]).tolist()
        [0, 1, 0, 1]
        """
        return self.fit(X, y).labels_  # scikit-learn's own would drop y.

    def describe(self, *, max_conditions: int = 4) -> "pd.DataFrame":
        """Find each cluster's shortest rule.

        A rule has no p-value, since the cluster was found in the same columns.

        Parameters
        ----------
        max_conditions : int

        Returns
        -------
        pandas.DataFrame
            For each ``cluster``: its ``rule`` and the rule's ``box``; ``precision``, the share of
            the box's fitted rows that are in the cluster; ``recall``, the share of the cluster that
            is in the box; and its ``n_rows``.

        Examples
        --------
        >>> import cantortrie as ct
        >>> clusters = ct.MassClustering().fit([[0], [10]] * 20)
        >>> clusters.describe().recall.tolist()
        [1.0, 1.0]
        """
        from cantortrie._estimators.base import describe_clusters

        state = self.export_state()
        if state.table is None:
            raise ValueError(
                "describe needs the columns of a dense table, but the fitted X was a sparse or "
                "precomputed matrix"
            )
        return describe_clusters(state.table, state.labels, max_conditions=max_conditions)

    def export_state(self) -> Clusters:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._clusters

    def import_state(self, state: Clusters) -> Self:
        """Take in a fitted state."""
        self._clusters, self.labels_ = state, state.labels.copy()
        self._keep(state.dissimilarities)
        return self


_MOST_IN_GRAPH = 5000
_ROWS_IN_ALL_TREES = 2_000_000
_VOTERS = 5


class MassClustering(Clusterer):
    """Find clusters of any shape and density, and their number, with nothing to tune.

    Each row is linked to its lowest-mass neighbours, and that graph is cut spectrally. Every row
    gets a cluster, and rows with no structure are one cluster. Of more than 5,000 rows, a random
    sample makes the graph and the others join by `predict`, so time and memory are linear.

    Parameters
    ----------
    measure : measure, str or callable, optional
        By default, `MassDissimilarity` with 100 to 1,000 trees of full depth, the more the fewer
        rows, and ``missing="impute"``. A copy is fitted. Or a scikit-learn metric's name, a
        function of two rows, or "precomputed" for a dense matrix.
    n_clusters : "auto" or int
        "auto" chooses by the graph's eigenvalues: up to 30, or more if no link joins them. A
        number may be up to 500.
    n_jobs, random_state, verbose
        If set, they override the measure's.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters count from 0, the largest first.
    n_clusters_ : int
    measure_ : measure, str or callable

    Examples
    --------
    >>> import cantortrie as ct
    >>> from sklearn.datasets import load_wine
    >>> ct.MassClustering(random_state=0).fit(load_wine().data).n_clusters_
    3
    """

    def __init__(
        self,
        measure: AnyMeasure = None,
        n_clusters: int | str = "auto",
        *,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.measure = measure
        self.n_clusters = n_clusters
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the measure, and cluster the rows.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.MassClustering(n_clusters=2).fit([[0], [1], [2], [50], [51]]).labels_.tolist()
        [0, 0, 0, 1, 1]
        """
        wanted = None
        if not is_auto(self.n_clusters, "n_clusters"):
            wanted = check_integer(self.n_clusters, "n_clusters", 1, MAX_CLUSTERS)
        rows, random = self._read_for_fit(X, y), generator(self.random_state)
        whole = self._resolve(rows, y)
        whole.check_symmetric()
        copies = whole.own_copies(whole.placed)
        sample = random.permutation(whole.n_rows)[:_MOST_IN_GRAPH]
        nodes, sizes = np.unique(copies[sample], return_counts=True)
        if wanted is not None and wanted > len(nodes):
            raise ValueError(
                f"n_clusters = {wanted} is too many: of n_samples = {len(sample):,} rows, the "
                f"measure tells only {len(nodes):,} apart"
            )
        graph, labels = Graph(whole.subset(nodes), sizes), np.full(whole.n_rows, -1)
        if wanted is None and isinstance(rows, Table):
            chance = _shuffled(whole, rows.take(sample), random)
            wanted = graph.count_clusters(chance, _points(rows.take(nodes)))
        labels[nodes] = graph.cut(wanted or graph.count_clusters())
        clusters = Clusters.of(whole, rows, labels, nodes[labels[nodes] >= 0])
        if (is_left := labels[copies] < 0).any():
            left = np.unique(copies[is_left])
            labels[left] = _vote(clusters, whole.placed[left])
        labels = labels[copies]
        by_size = np.argsort(-np.bincount(labels), kind="stable")
        return self.import_state(replace(clusters, labels=by_size.argsort()[labels]))

    def predict(self, X: Any) -> NDArray[np.intp]:
        """Put each row in the cluster of most of its 5 nearest rows in the graph.

        A row that equals a fitted row gets that row's cluster.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> clusters = ct.MassClustering(n_clusters=2).fit([[0], [1], [2], [50], [51]])
        >>> clusters.predict([[1.5], [60]]).tolist()
        [0, 1]
        """
        placed, clusters = self._place(X), self.export_state()
        copies = clusters.dissimilarities.own_copies(placed)
        labels, new = clusters.labels[copies], np.flatnonzero(copies < 0)
        labels[new] = _vote(clusters, placed[new])
        return labels

    def _default_measure(self, rows: Any) -> MassDissimilarity:
        # More trees steady the count, and a small table can afford them.
        n_rows = len(rows) if isinstance(rows, Table) else 1
        n_trees = min(max(_ROWS_IN_ALL_TREES // n_rows, 100), 1000)
        return MassDissimilarity(n_trees, max_depth=None, missing="impute")

    def import_state(self, state: Clusters) -> Self:
        """Take in a fitted state."""
        self.n_clusters_ = int(state.labels.max()) + 1
        return super().import_state(state)


def _shuffled(whole: Dissimilarities, rows: Table, random: np.random.Generator) -> Graph:
    """Make the graph of rows whose columns have nothing to do with each other."""
    columns = tuple(column.take(random.permutation(len(rows))) for column in rows.columns)
    others = whole.among(whole.place(replace(rows, columns=columns), "MassClustering"))
    nodes, sizes = np.unique(others.own_copies(others.placed), return_counts=True)
    return Graph(others.subset(nodes), sizes)


def _points(rows: Table) -> Floats | None:
    """Return rows as floats, if all their values are quantities."""
    if any(each.field.kind == "category" or each.missing is not None for each in rows.columns):
        return None
    return to_floats(rows)


def _vote(clusters: Clusters, placed: Any) -> Indices:
    """Let the nearest anchors vote. Each weighs as much as it is nearer than the last."""
    winners, k = np.empty(placed.shape[0], dtype=np.intp), min(_VOTERS, len(clusters.anchors))
    if not len(winners):
        return winners
    values, found = clusters.to_anchors.nearest_to(placed, k)
    ballots = clusters.labels[clusters.anchors[found]]
    weights = values[:, -1:] - values + np.finfo(float).tiny
    for rows in row_blocks(len(winners), k * k):
        agree = ballots[rows, :, None] == ballots[rows, None]
        best = (agree * weights[rows, None]).sum(axis=2).argmax(axis=1)
        winners[rows] = np.take_along_axis(ballots[rows], best[:, None], 1)[:, 0]
    return winners
