"""`MassClustering`: spectral clustering of the graph of least dissimilar neighbours.

The estimator comes first, then the graph and its eigenvectors, and then the rules that count the
clusters. docs/clusters.md describes the method.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse, stats
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from cantortrie._core.checks import check_integer, generator
from cantortrie._core.compiled import Floats, Indices
from cantortrie._data.estimator import options_init
from cantortrie._data.table import Table
from cantortrie._estimators.base import AnyMeasure, Clusterer, Clusters, as_table, is_auto
from cantortrie._measures.dissimilarities import Dissimilarities, row_blocks, to_floats
from cantortrie._measures.mass import MassDissimilarity

# Limits on the cost
_MOST_IN_GRAPH = 5000  # A graph of a sample keeps time and memory linear in the rows.
_ROWS_IN_ALL_TREES = 2_000_000  # Rows times trees, which sets the time to fit the default measure.
_MAX_CLUSTERS = 500  # Each cluster needs an eigenvector, and this leaves ten nodes for each.
_MOST_CHOSEN = 30  # Counting up to this many clusters needs one more eigenvalue than that.
_MOST_DENSE = 300  # A graph of up to this many nodes is small enough for the dense solver.

# The values below, and those marked "tuned" further on, were tuned together on public tables.
# tests/benchmarks/clusters.py measures them.
_VOTERS = 5  # How many of the nearest nodes choose the cluster of a row that is not in the graph.
# The range of a node's number of links. Too few split a cluster, and too many bridge two.
_FEWEST_LINKS, _MOST_LINKS = 8, 20
_LONG_LINK = 1.5  # A link loses weight beyond this multiple of its far end's longest link.
_LEAST_WEIGHT = 1e-4  # This is above 0, so that a long link still attaches an outlier.
_MANY_DUPLICATES = 5  # Rows that each occur this often look like categories, not measurements.
# An eigenvalue under these shares of that of shuffled data shows two clusters, or one more.
_SOME_STRUCTURE, _A_CLUSTER = 0.65, 0.2
_BOTTLENECK = 8  # Even in a line of points, an eigenvalue is at most about 4 times the one before.
_LEAST_TESTED = 20  # Fewer rows cannot show that they are not normal.
_SURELY_TESTED = 150  # With fewer rows, passing the test of normality is weak evidence.
_LEVEL = 0.01  # The test's level: the chance, on each axis, of rejecting a normal cloud.
_SHORTEST_CURVE = 80  # Fewer rows have too few neighbourhoods for three eigenvectors of a curve.
_CURVE_SLACK = 0.19  # The relative tolerance in comparing a graph's spectrum with a curve's.


@options_init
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

    measure: AnyMeasure = None
    n_clusters: int | str = "auto"
    _: KW_ONLY
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the measure, and cluster the rows.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.
        """
        wanted = None
        if not is_auto(self.n_clusters, "n_clusters"):
            wanted = check_integer(self.n_clusters, "n_clusters", 1, _MAX_CLUSTERS)
        rows, random = self._read_for_metric(X, y), generator(self.random_state)
        fitted = self._resolve(rows, y)
        fitted.check_symmetric()
        # Rows that the measure cannot tell apart are one node, for which the first of them stands.
        first_equal = fitted.own_copies(fitted.placed)
        sample = random.permutation(fitted.n_rows)[:_MOST_IN_GRAPH]
        nodes, sizes = np.unique(first_equal[sample], return_counts=True)
        if wanted is not None and wanted > len(nodes):
            raise ValueError(
                f"n_clusters = {wanted} is too many: of n_samples = {len(sample):,} rows, the "
                f"measure tells only {len(nodes):,} apart"
            )
        graph, labels = _NeighborGraph(fitted.subset(nodes), sizes), np.full(fitted.n_rows, -1)
        if wanted is None and isinstance(rows, Table):
            chance = _shuffled_graph(fitted, rows.take(sample), random)
            wanted = graph.count_clusters(chance, _as_points(rows.take(nodes)))
        labels[nodes] = graph.cut(wanted or graph.count_clusters())
        clusters = Clusters(fitted, as_table(rows), labels, nodes[labels[nodes] >= 0])
        # Rows outside the sample, or in a component that was too small for a cluster, go by a vote.
        if (is_left := labels[first_equal] < 0).any():
            left = np.unique(first_equal[is_left])
            labels[left] = _vote(clusters, fitted.placed[left])
        labels = labels[first_equal]
        by_size = np.argsort(-np.bincount(labels), kind="stable")
        return self.import_state(replace(clusters, labels=by_size.argsort()[labels]))

    def predict(self, X: Any) -> Indices:
        """Put each row in the cluster of most of its 5 nearest rows in the graph.

        A row that equals a fitted row gets that row's cluster.

        Parameters
        ----------
        X : array, list of rows or data frame
        """
        placed, clusters = self._place(X), self.export_state()
        first_equal = clusters.dissimilarities.own_copies(placed)
        labels, new = clusters.labels[first_equal], np.flatnonzero(first_equal < 0)
        labels[new] = _vote(clusters, placed[new])
        return labels

    def _default_measure(self, rows: Any) -> MassDissimilarity:
        # More trees make the count of clusters vary less, and a small table can afford them.
        n_rows = len(rows) if isinstance(rows, Table) else 1
        n_trees = min(max(_ROWS_IN_ALL_TREES // n_rows, 100), 1000)
        return MassDissimilarity(n_trees, max_depth=None, missing="impute")

    def _set_attributes(self, state: Clusters) -> None:
        self.n_clusters_ = int(state.labels.max()) + 1
        super()._set_attributes(state)


def _shuffled_graph(
    fitted: Dissimilarities, rows: Table, random: np.random.Generator
) -> "_NeighborGraph":
    """Shuffle each column by itself, and make the graph of the result, which has no structure."""
    columns = tuple(column.take(random.permutation(len(rows))) for column in rows.columns)
    others = fitted.among(fitted.place(replace(rows, columns=columns), "MassClustering"))
    nodes, sizes = np.unique(others.own_copies(others.placed), return_counts=True)
    return _NeighborGraph(others.subset(nodes), sizes)


def _as_points(rows: Table) -> Floats | None:
    """Return rows as floats, or None if they have categories or missing values."""
    if any(each.field.kind == "category" or each.missing is not None for each in rows.columns):
        return None
    return to_floats(rows)


def _vote(clusters: Clusters, placed: Any) -> Indices:
    """Let the nearest anchors vote. A vote weighs by how much nearer it is than the last one."""
    winners, k = np.empty(placed.shape[0], dtype=np.intp), min(_VOTERS, len(clusters.anchors))
    if not len(winners):
        return winners
    values, found = clusters.to_anchors.nearest_to(placed, k)
    votes = clusters.labels[clusters.anchors[found]]
    # The tiny term lets the majority decide if all the anchors are equally near.
    weights = values[:, -1:] - values + np.finfo(float).tiny
    for rows in row_blocks(len(winners), k * k):
        # Sum for each voter the weights of all that agree with it, and take the best voter's label.
        agree = votes[rows, :, None] == votes[rows, None]
        best = (agree * weights[rows, None]).sum(axis=2).argmax(axis=1)
        winners[rows] = np.take_along_axis(votes[rows], best[:, None], 1)[:, 0]
    return winners


@dataclass(frozen=True, eq=False)
class _NeighborGraph:
    """The graph of nearest neighbours among distinct rows, which each occur ``sizes`` times."""

    nodes: Dissimilarities
    sizes: Indices

    def count_clusters(
        self, shuffled: "_NeighborGraph | None" = None, points: Floats | None = None
    ) -> int:
        """Choose a number of clusters. If there are columns, the arguments describe them."""
        n = self.nodes.n_rows
        if n == 1 or (points is not None and self._is_rounded_cloud(points)):
            return 1
        # If every row has many duplicates, each distinct row is a cluster, unless there are so many
        # that they are more likely the steps of a numeric scale.
        most = _MAX_CLUSTERS if points is None else _MOST_CHOSEN
        if self.sizes.min() >= _MANY_DUPLICATES and n <= most:
            return n
        chance = None
        if shuffled is not None and shuffled.nodes.n_rows > 1:
            chance = shuffled.wide(2).values[1]
        n_values = _MOST_CHOSEN + 1
        return _count_clusters(self.wide(n_values), self.close(n_values), chance, points)

    def cut(self, n_clusters: int) -> Indices:
        """Label the nodes. If there are more components than clusters, the lightest get -1."""
        if n_clusters == self.nodes.n_rows:
            return self.nodes.everyone
        return self.close(n_clusters).cut(n_clusters)

    def wide(self, n_values: int) -> "GraphSpectrum":
        """Solve the graph of many neighbours, whose eigenvalues vary less."""
        return GraphSpectrum.solve(self._links(1, one_way=0.05), n_values)  # Tuned.

    def close(self, n_values: int) -> "GraphSpectrum":
        """Solve the graph of fewer neighbours, which follows a boundary more closely."""
        return GraphSpectrum.solve(self._links(0.6, one_way=0.25), n_values)  # Tuned.

    def _is_rounded_cloud(self, points: Floats) -> bool:
        """Tell whether the duplicates come from rounding the values of one normal cloud."""
        node = np.repeat(self.nodes.everyone, self.sizes)
        return bool(self.sizes.mean() >= _MANY_DUPLICATES and _is_normal(points[node], node))

    @cached_property
    def _nearest(self) -> tuple[Floats, Indices]:
        n = self.nodes.n_rows
        # In a small table a node links to a fifth of the others (tuned), and never to over half.
        return self.nodes.nearest(min(max(math.ceil(n / 5), _FEWEST_LINKS), _MOST_LINKS, n // 2))

    def _links(self, share: float, *, one_way: float) -> sparse.csr_array:
        """Link each node to a share of its nearest nodes.

        A link that only one end chose often bridges two clusters, so it weighs less, and less
        again if it is far longer than those that the other end chose.
        """
        n, k = self.nodes.n_rows, math.ceil(share * self._nearest[1].shape[1])
        lengths, ends = self._nearest[0][:, :k], self._nearest[1][:, :k]
        reach = _LONG_LINK * lengths[ends, -1]
        weights = np.divide(reach, lengths, out=np.ones((n, k)), where=lengths > reach) ** 2
        places = ends.ravel(), np.arange(n + 1) * k
        chosen = sparse.csr_array((weights.clip(_LEAST_WEIGHT).ravel(), *places), (n, n))
        links = chosen * chosen.T + one_way * (chosen + chosen.T)
        # Duplicates would be each other's nearest rows, so their links become a loop on their node.
        return sparse.csr_array(
            links + sparse.diags_array((self.sizes - 1.0) * np.minimum(self.sizes, k))
        )


@dataclass(frozen=True, eq=False)
class GraphSpectrum:
    """A graph, and the least eigenvalues of its normalised Laplacian.

    Attributes
    ----------
    values : ndarray
        In increasing order. Each connected component gives one 0, the heaviest component first.
    vectors : ndarray of shape (n_nodes, n_values)
    """

    links: sparse.csr_array
    values: Floats
    vectors: Floats
    n_components: int

    @classmethod
    def solve(cls, links: sparse.csr_array, count: int) -> Self:
        """Find ``count`` eigenvalues, or as many as there are."""
        n_components, component = connected_components(links, directed=False)
        heaviest = np.argsort(-np.bincount(component, links.sum(axis=1)), kind="stable")
        pairs = []
        # Lanczos' method can miss a repeated eigenvalue, so each component is solved by itself.
        for nodes in (np.flatnonzero(component == each) for each in heaviest):
            values, vectors = _eigenpairs(links[nodes][:, nodes], max(count - n_components, 0) + 1)
            pairs += [(value, nodes, v) for value, v in zip(values, vectors.T, strict=True)]
        pairs = sorted(pairs, key=lambda pair: pair[0])[:count]
        vectors = np.zeros((len(component), len(pairs)))
        for column, (_, nodes, vector) in zip(vectors.T, pairs, strict=True):
            column[nodes] = vector
        return cls(links, np.array([pair[0] for pair in pairs]), vectors, n_components)

    def cut(self, n_parts: int) -> Indices:
        """Label the nodes by pivoted QR (Damle, Minden and Ying, 2019), which needs no restarts.

        If there are more components than parts, the nodes of the lightest get -1.
        """
        vectors = self.vectors[:, :n_parts]
        pivots = linalg.qr(vectors.T, mode="r", pivoting=True)[1][:n_parts]
        labels = np.abs(vectors @ linalg.polar(vectors[pivots].T)[0]).argmax(axis=1)
        labels[pivots] = np.arange(n_parts)  # No part may be empty.
        return np.where(vectors.any(axis=1), labels, -1)


def _eigenpairs(links: sparse.csr_array, count: int) -> tuple[Floats, Floats]:
    """Return the least eigenvalues of a connected graph's Laplacian, and their eigenvectors."""
    n = links.shape[0]
    if n == 1:
        return np.zeros(1), np.ones((1, 1)) / np.sqrt(links.sum() or 1)
    # They are 1 minus the greatest eigenvalues of the normalised links, which are easier to find.
    scale = links.sum(axis=1) ** -0.5
    walk, count = links * scale * scale[:, None], min(count, n)
    if n <= max(_MOST_DENSE, 8 * count):  # Lanczos' method pays only for a small share of them.
        values, vectors = linalg.eigh(walk.toarray(), subset_by_index=(n - count, n - 1))
    else:
        # A fixed start makes the result repeatable, and extra basis vectors speed convergence.
        start = np.random.default_rng(0).random(n)
        values, vectors = eigsh(walk, count, which="LA", v0=start, ncv=2 * count + 30, tol=1e-7)
    # Only the first may be exactly 0, so that the components' zeros sort before all other values.
    return np.r_[0, np.maximum(1 - values[-2::-1], 1e-12)], vectors[:, ::-1] * scale[:, None]


def _count_clusters(
    wide: GraphSpectrum, close: GraphSpectrum, chance: float | None, points: Floats | None
) -> int:
    """Count the clusters by the eigenvalues, and lower the count if it would cut up a long one.

    Parameters
    ----------
    wide, close : GraphSpectrum
        Of the graphs with more and with fewer neighbours.
    chance : float or None
        The second eigenvalue of a wide graph, once each column is shuffled by itself.
    points : ndarray of shape (n_nodes, n_columns) or None
        The nodes, if they are numbers.
    """
    values = wide.values
    if wide.n_components >= len(values):
        return wide.n_components
    count = max(_widest_eigengap((values + close.values) / 2), wide.n_components)
    if chance is not None:
        count = max(count, _below_chance(values[:-1], chance))
    # An elongated cluster has small eigenvalues too. Keep it whole if it is a normal cloud.
    for graph in wide, close:
        fewer = _parts_between_bottlenecks(graph, count)
        if points is not None and fewer < count and _are_normal_clouds(points, graph, fewer, count):
            return fewer
    # Likewise, keep it whole if it is a curve.
    for fewer in range(max(wide.n_components, 2), count):
        labels = wide.cut(fewer)
        parts = (np.flatnonzero(labels == part) for part in range(fewer))
        if all(_is_curve(wide.links[part][:, part]) for part in parts):
            return fewer
    return count


def _widest_eigengap(values: Floats) -> int:
    """Count the eigenvalues before the widest gap, allowing (as tuned) for later gaps to grow."""
    return int((np.diff(values) / (np.arange(1, len(values)) + 5) ** 2.25).argmax()) + 1


def _below_chance(values: Floats, chance: float) -> int:
    """Count clusters that touch, and so leave no eigengap, as parallel analysis counts factors."""
    return int(
        max((values < _A_CLUSTER * chance).sum(), (values[:2] < _SOME_STRUCTURE * chance).sum())
    )


def _parts_between_bottlenecks(graph: GraphSpectrum, most: int) -> int:
    """Count the eigenvalues before the last jump that is too large for one connected shape."""
    jumps = np.flatnonzero(graph.values[2 : most + 1] > _BOTTLENECK * graph.values[1:most]) + 2
    return int(max(graph.n_components, *jumps, 1))


def _are_normal_clouds(points: Floats, graph: GraphSpectrum, fewer: int, more: int) -> bool:
    """Tell whether each of ``fewer`` parts is normal, if a cut into ``more`` would divide it."""
    parts, labels = graph.cut(fewer), graph.cut(more)
    # A whole table counts as normal unless the test rejects it. A part must also be large.
    least = _SURELY_TESTED if fewer > 1 else 0
    return all(
        not np.ptp(labels[rows]) or (rows.sum() >= least and _is_normal(points[rows], labels[rows]))
        for rows in (parts == part for part in range(fewer))
    )


def _is_normal(points: Floats, labels: Indices) -> bool:
    """Test normality along the two axes on which the parts differ most, much as G-means does."""
    if len(points) < _LEAST_TESTED:
        return True
    points = stats.zscore(points[:, np.ptp(points, axis=0) > 0])
    centres = np.array([points[labels == part].mean(axis=0) for part in np.unique(labels)])
    axes = np.linalg.svd(centres, full_matrices=False)[2][: min(len(centres) - 1, 2)]
    return bool((stats.normaltest(points @ axes.T).pvalue > _LEVEL).all())


def _is_curve(links: sparse.csr_array) -> bool:
    """Tell whether a graph is a curve, whose eigenvalues' square roots have the ratios 1:2:3."""
    if links.shape[0] < _SHORTEST_CURVE:
        return False
    frequencies = np.sqrt(GraphSpectrum.solve(links, 4).values[1:]) / [1, 2, 3]
    return bool(frequencies.min() > (1 - _CURVE_SLACK) * frequencies.max())
