"""How many clusters a graph of neighbours holds. The numbers here were tuned on public tables."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse, stats
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices

_MOST_DENSE = 300


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A graph, and the least eigenvalues of its normalised Laplacian.

    Attributes
    ----------
    values : ndarray
        They rise from one 0 for each of the ``n_pieces`` that no link joins, the heaviest first.
    vectors : ndarray of shape (n_nodes, n_values)
    """

    links: sparse.csr_array
    values: Floats
    vectors: Floats
    n_pieces: int

    @classmethod
    def of(cls, links: sparse.csr_array, count: int) -> Self:
        """Find ``count`` modes, or as many as there are."""
        n_pieces, piece = connected_components(links, directed=False)
        heaviest = np.argsort(-np.bincount(piece, links.sum(axis=1)), kind="stable")
        modes = []
        # Lanczos' method can miss a repeated eigenvalue, so each piece is solved by itself.
        for nodes in (np.flatnonzero(piece == each) for each in heaviest):
            values, vectors = _modes(links[nodes][:, nodes], max(count - n_pieces, 0) + 1)
            modes += [(value, nodes, mode) for value, mode in zip(values, vectors.T, strict=True)]
        modes = sorted(modes, key=lambda mode: mode[0])[:count]
        vectors = np.zeros((len(piece), len(modes)))
        for column, (_, nodes, mode) in zip(vectors.T, modes, strict=True):
            column[nodes] = mode
        return cls(links, np.array([mode[0] for mode in modes]), vectors, n_pieces)

    def cut(self, n_parts: int) -> Indices:
        """Label the nodes by pivoted QR (Damle, Minden and Ying, 2019), which needs no restarts.

        Of too many pieces, the lightest get -1.
        """
        vectors = self.vectors[:, :n_parts]
        pivots = linalg.qr(vectors.T, mode="r", pivoting=True)[1][:n_parts]
        labels = np.abs(vectors @ linalg.polar(vectors[pivots].T)[0]).argmax(axis=1)
        labels[pivots] = np.arange(n_parts)  # No part may be empty.
        return np.where(vectors.any(axis=1), labels, -1)


def _modes(links: sparse.csr_array, count: int) -> tuple[Floats, Floats]:
    """Solve a connected graph."""
    n = links.shape[0]
    if n == 1:
        return np.zeros(1), np.ones((1, 1)) / np.sqrt(links.sum() or 1)
    scale = links.sum(axis=1) ** -0.5
    walk, count = links * scale * scale[:, None], min(count, n)
    if n <= max(_MOST_DENSE, 8 * count):
        values, vectors = linalg.eigh(walk.toarray(), subset_by_index=(n - count, n - 1))
    else:
        start = np.random.default_rng(0).random(n)
        values, vectors = eigsh(walk, count, which="LA", v0=start, ncv=2 * count + 30, tol=1e-7)
    return np.r_[0, np.maximum(1 - values[-2::-1], 1e-12)], vectors[:, ::-1] * scale[:, None]


MOST_CHOSEN = 30
_SOME_STRUCTURE, _A_CLUSTER = 0.65, 0.2  # Shares of the eigenvalue that chance gives.
_NECK = 8  # Even in a line, an eigenvalue is at most about 4 times the last.
_LEAST_TESTED = 20  # Fewer rows cannot show that they are not normal.
_SURELY_TESTED = 150
_LEVEL = 0.01
_SHORTEST_CURVE = 80  # Fewer rows are too few neighbourhoods to show three waves.
_CURVE_SLACK = 0.19


def count_clusters(
    wide: Spectrum, close: Spectrum, chance: float | None, points: Floats | None
) -> int:
    """Read the count from the eigenvalues, unless it only slices something long.

    Parameters
    ----------
    wide, close : Spectrum
        Of the graphs with more and with fewer neighbours.
    chance : float or None
        The second eigenvalue of a wide graph, once each column is shuffled by itself.
    points : ndarray of shape (n_nodes, n_columns) or None
        The nodes, if they are numbers.
    """
    values = wide.values
    if wide.n_pieces >= len(values):
        return wide.n_pieces
    count = max(_widest_gap((values + close.values) / 2), wide.n_pieces)
    if chance is not None:
        count = max(count, _below_chance(values[:-1], chance))
    for graph in wide, close:
        fewer = _parts_between_necks(graph, count)
        if points is not None and fewer < count and _are_clouds(points, graph, fewer, count):
            return fewer
    for fewer in range(max(wide.n_pieces, 2), count):
        labels = wide.cut(fewer)
        parts = (np.flatnonzero(labels == part) for part in range(fewer))
        if all(_is_curve(wide.links[part][:, part]) for part in parts):
            return fewer
    return count


def _widest_gap(values: Floats) -> int:
    """Count the eigenvalues before the widest gap. They spread, so a late one must be wider."""
    return int((np.diff(values) / (np.arange(1, len(values)) + 5) ** 2.25).argmax()) + 1


def _below_chance(values: Floats, chance: float) -> int:
    """Count clusters that touch, and so leave no gap, as parallel analysis counts factors."""
    return int(
        max((values < _A_CLUSTER * chance).sum(), (values[:2] < _SOME_STRUCTURE * chance).sum())
    )


def _parts_between_necks(graph: Spectrum, most: int) -> int:
    necks = np.flatnonzero(graph.values[2 : most + 1] > _NECK * graph.values[1:most]) + 2
    return int(max(graph.n_pieces, *necks, 1))


def _are_clouds(points: Floats, graph: Spectrum, fewer: int, more: int) -> bool:
    """Tell whether each of some parts that a finer cut would slice is a normal cloud."""
    parts, labels = graph.cut(fewer), graph.cut(more)
    least = _SURELY_TESTED if fewer > 1 else 0  # One of several gets no benefit of the doubt.
    return all(
        not np.ptp(labels[rows]) or (rows.sum() >= least and is_normal(points[rows], labels[rows]))
        for rows in (parts == part for part in range(fewer))
    )


def is_normal(points: Floats, labels: Indices) -> bool:
    """Test normality along the two axes on which the parts differ most, much as G-means does."""
    if len(points) < _LEAST_TESTED:
        return True
    points = stats.zscore(points[:, np.ptp(points, axis=0) > 0])
    centres = np.array([points[labels == part].mean(axis=0) for part in np.unique(labels)])
    axes = np.linalg.svd(centres, full_matrices=False)[2][: min(len(centres) - 1, 2)]
    return bool((stats.normaltest(points @ axes.T).pvalue > _LEVEL).all())


def _is_curve(links: sparse.csr_array) -> bool:
    """Tell whether a graph's first frequencies are a string's, which are as 1 to 2 to 3."""
    if links.shape[0] < _SHORTEST_CURVE:
        return False
    frequencies = np.sqrt(Spectrum.of(links, 4).values[1:]) / [1, 2, 3]
    return bool(frequencies.min() > (1 - _CURVE_SLACK) * frequencies.max())


MAX_CLUSTERS = 500
_FEWEST, _NEIGHBOURS = 8, 20
_FAR, _FAINTEST = 1.5, 1e-4
_PILE = 5


@dataclass(frozen=True, eq=False)
class Graph:
    """Distinct rows, each of which stands for ``sizes`` equal ones."""

    nodes: Dissimilarities
    sizes: Indices

    def count_clusters(self, shuffled: "Graph | None" = None, points: Floats | None = None) -> int:
        """Choose a number of clusters, with what help there is from the columns."""
        n = self.nodes.n_rows
        if n == 1 or (points is not None and self._is_rounded_cloud(points)):
            return 1
        # Values that each come many times are the clusters, unless they are a fine scale.
        if self.sizes.min() >= _PILE and n <= (MAX_CLUSTERS if points is None else MOST_CHOSEN):
            return n
        chance = None
        if shuffled is not None and shuffled.nodes.n_rows > 1:
            chance = shuffled.wide(2).values[1]
        modes = MOST_CHOSEN + 1
        return count_clusters(self.wide(modes), self.close(modes), chance, points)

    def cut(self, n_clusters: int) -> Indices:
        """Label the nodes. Those in light pieces, beyond the number, get -1."""
        if n_clusters == self.nodes.n_rows:
            return self.nodes.everyone
        return self.close(n_clusters).cut(n_clusters)

    def wide(self, n_modes: int) -> Spectrum:
        """Solve the graph of many neighbours, whose eigenvalues are the steadier."""
        return Spectrum.of(self._links(1, one_way=0.05), n_modes)

    def close(self, n_modes: int) -> Spectrum:
        """Solve the graph of fewer neighbours, which follows a boundary more closely."""
        return Spectrum.of(self._links(0.6, one_way=0.25), n_modes)

    def _is_rounded_cloud(self, points: Floats) -> bool:
        node = np.repeat(self.nodes.everyone, self.sizes)
        return bool(self.sizes.mean() >= _PILE and is_normal(points[node], node))

    @cached_property
    def _nearest(self) -> tuple[Floats, Indices]:
        n = self.nodes.n_rows
        return self.nodes.nearest(min(max(math.ceil(n / 5), _FEWEST), _NEIGHBOURS, n // 2))

    def _links(self, share: float, *, one_way: float) -> sparse.csr_array:
        """Link each node to a share of its nearest. Its equal rows spend their links on it.

        A link that only one end chose often bridges two clusters, so it weighs less, and less
        again if it is far longer than those that the other end chose.
        """
        n, k = self.nodes.n_rows, math.ceil(share * self._nearest[1].shape[1])
        lengths, ends = self._nearest[0][:, :k], self._nearest[1][:, :k]
        reach = _FAR * lengths[ends, -1]
        weights = np.divide(reach, lengths, out=np.ones((n, k)), where=lengths > reach) ** 2
        places = ends.ravel(), np.arange(n + 1) * k
        chosen = sparse.csr_array((weights.clip(_FAINTEST).ravel(), *places), (n, n))
        links = chosen * chosen.T + one_way * (chosen + chosen.T)
        return sparse.csr_array(
            links + sparse.diags_array((self.sizes - 1.0) * np.minimum(self.sizes, k))
        )
