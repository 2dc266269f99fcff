"""Clustering by neighbourhood mass (Ting et al., KDD 2016)."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from scipy.stats import rankdata

from cantortrie._core.checks import check_integer, check_number
from cantortrie._core.compiled import kernel
from cantortrie._core.limits import check_memory
from cantortrie._data.table import Table
from cantortrie._estimators.base import AnyMeasure, Piles, is_auto
from cantortrie._estimators.clustering import Clusterer, Clusters
from cantortrie._measures.dissimilarities import Dissimilarities

NOISE = -1


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """Each row's ``min_samples`` nearest rows, itself not excluded, least dissimilar first.

    A row that is not core has fewer rows than that within the radius, so they are all here.
    """

    dissimilarities: Dissimilarities
    values: NDArray[np.float64]
    rows: NDArray[np.intp]

    @classmethod
    def of(cls, dissimilarities: Dissimilarities, min_samples: int) -> "Neighbourhoods":
        """Search among the rows."""
        return cls(
            dissimilarities, *dissimilarities.nearest_to(dissimilarities.placed, min_samples)
        )

    @property
    def core_radii(self) -> NDArray[np.float64]:
        """The least radius at which each row is core."""
        return self.values[:, -1]

    def cluster(self, radii: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return the rows' labels at each of some rising radii, of shape (n_radii, n_rows)."""
        n_rows, core_radii = len(self.rows), self.core_radii.copy()
        check_memory(4 * n_rows * len(radii), "trying values of mu", "Set mu to a number")
        labels = np.tile(np.arange(n_rows, dtype=np.int32), (len(radii), 1))
        for queries, rows, values in self.dissimilarities.within(radii[-1]):
            _join(queries, rows, values, core_radii, radii, labels)
        for parents, radius in zip(labels, radii, strict=True):
            _label(parents, self.values, self.rows, radius)
        return labels


@kernel
def _join(
    queries: NDArray[np.intp],
    rows: NDArray[np.intp],
    values: NDArray[np.float64],
    core_radii: NDArray[np.float64],
    radii: NDArray[np.float64],
    parents: NDArray[np.int32],
) -> None:
    """Unite pairs of cores, in one union-find forest for each radius. Parents precede children."""
    for pair in range(len(values)):
        query, row = queries[pair], rows[pair]
        if query < row:  # Each pair comes twice.
            continue
        reach = max(values[pair], core_radii[query], core_radii[row])
        for level in range(np.searchsorted(radii, reach), len(radii)):
            one, other = _root(parents, level, query), _root(parents, level, row)
            if one == other:  # Then they are united at every larger radius too.
                break
            parents[level, max(one, other)] = min(one, other)


@kernel
def _root(parents: NDArray[np.int32], level: int, row: int) -> int:
    while parents[level, row] != row:
        parents[level, row] = parents[level, parents[level, row]]
        row = parents[level, row]
    return row


@kernel
def _label(
    labels: NDArray[np.int32], values: NDArray[np.float64], rows: NDArray[np.intp], radius: float
) -> None:
    """Turn a union-find forest into labels, in place, and give border rows their nearest core's."""
    is_core, n_clusters = values[:, -1] <= radius, 0
    for row in range(len(labels)):
        if not is_core[row]:
            labels[row] = NOISE
        elif labels[row] == row:
            labels[row] = n_clusters
            n_clusters += 1
        else:
            labels[row] = labels[labels[row]]
    for border in np.flatnonzero(~is_core):
        for rank in range(rows.shape[1]):
            if values[border, rank] <= radius and is_core[rows[border, rank]]:
                labels[border] = labels[rows[border, rank]]
                break


_N_CANDIDATES = 60
_N_JUDGED_ROWS = 1000
_SHARPNESS = 6  # This and the resolution were tuned together, on public sets and on blobs.
_COARSE_RESOLUTION = 0.4
_LEAST_SHARE_IN_PILES = 0.9


def choose_radius(
    near: Neighbourhoods, table: Table | None, min_samples: int
) -> tuple[float, NDArray[np.int32]]:
    """Return a radius, and the labels that it gives.

    All rows are clustered, since a sample would lack the chains that join clusters. Only the
    judging, which needs a dense matrix, is done on a sample.
    """
    # A fixed seed leaves the measure as the only source of randomness.
    judged = np.random.default_rng(0).permutation(len(near.rows))[:_N_JUDGED_ROWS]
    matrix = near.dissimilarities.block(judged, judged)
    radius = _parting_piles(matrix, near.core_radii[judged], near.dissimilarities.is_bounded)
    if radius is not None and (table is None or _is_piled(table, min_samples)):
        return radius, near.cluster(np.array([radius]))[0]
    last = max(near.core_radii.max(), _past_ties(matrix, near.core_radii[judged]))
    radii = np.unique(_candidates(near, last))
    labels, weights = near.cluster(radii), _weights(matrix)
    inside, by_chance = np.array([_shares(weights, each[judged]) for each in labels]).T
    # Plain modularity gains from cutting even one round cluster; at a low resolution it does not.
    coarse = inside - _COARSE_RESOLUTION * by_chance
    best = np.where(coarse >= coarse[-1], inside - by_chance, -np.inf).argmax()
    return float(radii[best]), labels[best].copy()


def _is_piled(table: Table, min_samples: int) -> bool:
    """Tell whether the rows themselves tie. A coarse measure, such as m_p, ties any in one bin."""
    sizes = Piles.of(table).sizes
    return bool(sizes[sizes >= min_samples].sum() >= _LEAST_SHARE_IN_PILES * len(table))


def _parting_piles(
    matrix: NDArray[np.float64], core_radii: NDArray[np.float64], is_bounded: bool
) -> float | None:
    """Return the radius that makes each pile of tied rows a cluster, if those last the longest.

    Modularity weighs pairs by rank, so it would join piles for the least difference in values.
    """
    own = matrix.diagonal()
    piled = np.flatnonzero(core_radii <= own)
    if len(piled) < _LEAST_SHARE_IN_PILES * len(own):
        return None
    is_tied = matrix[np.ix_(piled, piled)] <= np.minimum.outer(own[piled], own[piled])
    piles = piled[np.unique(is_tied.argmax(axis=1))]
    if len(piles) < 2:
        return None
    joins = linkage(squareform(matrix[np.ix_(piles, piles)], checks=False), "single")[:, 2]
    lifetimes = np.diff(np.append(np.sort(own[piles]), joins))  # Piles appear, and then join.
    radius = float(own[piled].max())
    # A rounded blob is piles too, but has a fringe of loose rows. Under a measure the fringe is
    # core soon after the piles, and strays are not. A metric cannot tell the two apart.
    soon = (radius + joins[0]) / 2 if is_bounded else np.inf
    has_fringe = ((own < core_radii) & (core_radii < soon)).any()
    return radius if lifetimes.argmax() == len(piles) - 1 and not has_fringe else None


def _candidates(near: Neighbourhoods, last: float) -> NDArray[np.float64]:
    """Where values have no upper limit, one far row would make even steps too coarse."""
    first = near.core_radii.min()
    if near.dissimilarities.is_bounded or not last:
        return np.linspace(first, last, _N_CANDIDATES)
    least = near.core_radii.min(where=near.core_radii > 0, initial=last)
    return np.append(first, np.geomspace(least, last, _N_CANDIDATES))


def _past_ties(matrix: NDArray[np.float64], core_radii: NDArray[np.float64]) -> float:
    """Return a radius that joins adjacent cells, if most rows are core within their own cell."""
    own = matrix.diagonal()
    if np.mean(core_radii <= own) <= 0.5:
        return 0.0
    following = matrix.min(axis=1, where=matrix > own[:, None], initial=matrix.max())
    return float(np.quantile(following, 0.9, method="higher"))


def _weights(dissimilarities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weigh a pair by the share of pairs that are less alike, which suits any measure's scale."""
    ranks = rankdata(dissimilarities, method="max").reshape(dissimilarities.shape)
    weights = (1 - ranks / ranks.size) ** _SHARPNESS
    np.fill_diagonal(weights, 0)
    return np.asarray(weights / (weights.sum() or 1))


def _shares(weights: NDArray[np.float64], labels: NDArray[np.int32]) -> tuple[float, float]:
    """Return the share of the weight that lies inside clusters, and the share that chance gives."""
    clustered = labels != NOISE
    together = (labels[:, None] == labels) & clustered
    volumes = np.bincount(labels[clustered], weights.sum(axis=1)[clustered])
    return float(weights.sum(where=together)), float(volumes @ volumes)


class MBSCAN(Clusterer):
    """DBSCAN on a data-dependent measure, so that one radius suits clusters of unequal density.

    A row is core if at least ``min_samples`` rows are within ``mu`` of it. It counts itself only if
    its dissimilarity to itself is within ``mu``. Cores within ``mu`` of each other share a cluster,
    another row joins its least dissimilar core within ``mu``, and the rest are noise. Pairs are
    streamed, so memory grows with the rows and not with the pairs. A matrix or a function must be
    symmetric.

    Parameters
    ----------
    measure : measure, str or callable, optional
        By default, `MassDissimilarity`. A copy is fitted. Or a scikit-learn
        metric's name, a function of two rows, or "precomputed" for a dense matrix.
    mu : "auto" or float
        The radius. "auto" tries 60 even steps, from where the first row is core to where all are
        or, if ties alone make most rows core, to where nine in ten reach past their ties. For a
        metric or a matrix, whose values have no upper limit, the steps are even in ratio.
        It takes the clusters of highest modularity, among those that at resolution 0.4 are no worse
        than the last step's, a condition that guards a single round cluster from being cut.
        Modularity is judged on at most 1,000 rows; a pair weighs the sixth power of the share of
        pairs that are less alike, and noise earns nothing. The choice is a starting point: it tends
        to merge clusters that touch, above all in many columns, where a lower ``mu`` may part them;
        and to cut a cluster that is thin or has few rows, as in data of one column.
        Before all that, if nine rows in ten lie in piles of ``min_samples`` tied rows or more, and
        the piles stay apart over more radii than any other clusters do, each pile is a cluster.
    min_samples : int
    n_jobs, random_state, verbose
        If set, they override the measure's.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Clusters count from 0, in the order of their first core rows. Noise is -1.
    core_sample_indices_ : ndarray of shape (n_cores,)
    mu_ : float
        The radius that was used.
    measure_ : measure, str or callable

    Examples
    --------
    >>> import cantortrie as ct
    >>> X = [[0], [1], [2], [3], [100], [110], [120], [130]]
    >>> ct.MBSCAN(min_samples=3, random_state=0).fit_predict(X).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    def __init__(
        self,
        measure: AnyMeasure = None,
        *,
        mu: float | str = "auto",
        min_samples: int = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.measure = measure
        self.mu = mu
        self.min_samples = min_samples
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
        >>> ct.MBSCAN(mu=0.75, min_samples=3).fit([[0], [0], [0], [1]]).labels_.tolist()
        [0, 0, 0, -1]
        """
        mu = None if is_auto(self.mu, "mu") else check_number(self.mu, "mu", 0)
        min_samples = check_integer(self.min_samples, "min_samples", 1)
        rows = self._read_for_fit(X, y)
        dissimilarities = self._resolve(rows, y)
        dissimilarities.check_symmetric()
        n_rows = dissimilarities.n_rows
        if min_samples > n_rows:  # No radius makes a row core.
            mu, labels, cores = mu or 0.0, np.full(n_rows, NOISE), np.empty(0, dtype=np.intp)
        else:
            near = Neighbourhoods.of(dissimilarities, min_samples)
            if mu is None:
                table = rows if isinstance(rows, Table) else None
                mu, labels = choose_radius(near, table, min_samples)
            else:
                labels = near.cluster(np.array([mu]))[0]
            cores = np.flatnonzero(near.core_radii <= mu)
        found = labels.astype(np.intp), cores, mu
        return self.import_state(Clusters.of(dissimilarities, rows, *found))

    def predict(self, X: Any) -> NDArray[np.intp]:
        """Put each row in the cluster of its least dissimilar core within ``mu_``, or else in -1.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> clusters = ct.MBSCAN("euclidean", mu=1, min_samples=2).fit([[0], [1], [8], [9]])
        >>> clusters.predict([[1.5], [4], [9]]).tolist()
        [0, -1, 1]
        """
        placed, clusters = self._place(X), self.export_state()
        if not len(clusters.anchors):
            return np.full(placed.shape[0], NOISE)
        values, found = clusters.to_anchors.nearest_to(placed, 1)
        return np.where(values <= self.mu_, clusters.labels[clusters.anchors[found]], NOISE)[:, 0]

    def import_state(self, state: Clusters) -> Self:
        """Take in a fitted state."""
        self.mu_, self.core_sample_indices_ = cast(float, state.radius), state.anchors.copy()
        return super().import_state(state)
