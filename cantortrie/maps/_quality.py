"""How well a map keeps the neighbours of its data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from scipy.stats import spearmanr

from cantortrie._core.checks import check_integer, generator
from cantortrie._core.jobs import Workers, spans
from cantortrie._data.read import read_numeric, read_table
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices
from cantortrie._measures.given import to_floats
from cantortrie._report.terminal import field
from cantortrie.maps._affinities import finite_precisions
from cantortrie.maps._inputs import Source, is_named
from cantortrie.proximity._neighbours import hubness_of

_PERPLEXITY = 20
_GREATEST_PRECISION = 1e200  # Rows that all but coincide could make a loss overflow.
_PAIRS_AT_ONCE = 2**18  # A block has about ten arrays of this size.


@dataclass
class Tally:
    """Sums over some rows, of their ranks r in the data and s in the map.

    Attributes
    ----------
    joined : ndarray
        For each K from 0, the pairs with max(r, s) = K.
    lost, occurrences : ndarray
        For each row, its k nearest with s > k, and the rows that have it among their k nearest.
    intruded, extruded : int
        The sums of r - k over false neighbours, and of s - k over missed ones.
    precision_loss, recall_loss : float
        The sums of KL(q‖p) and of KL(p‖q).
    """

    joined: Indices
    lost: Indices
    occurrences: Indices
    intruded: int = 0
    extruded: int = 0
    precision_loss: float = 0.0
    recall_loss: float = 0.0

    def add(self, rows: Indices, r: Indices, s: Indices, k: int) -> None:
        """Count the ranks of each row's other rows."""
        self.joined += np.bincount(np.maximum(r, s).ravel(), minlength=len(self.joined))
        at, others = np.nonzero(r <= k)
        beyond = (s[at, others] - k).clip(0)
        self.lost[rows] = np.count_nonzero(beyond.reshape(-1, k), axis=1)
        np.add.at(self.occurrences, others + (others >= rows[at]), 1)
        self.extruded += int(beyond.sum())
        self.intruded += int((r[s <= k] - k).clip(0).sum())


def tally(
    data: Dissimilarities,
    points: Floats,
    sample: Indices,
    k: int,
    random: np.random.Generator,
    workers: Workers,
) -> Tally:
    """Compare the neighbours that some rows have in the data with those in the map."""
    n, everyone = data.n_rows, data.everyone
    points = np.ldexp(points, -np.frexp(np.abs(points).max())[1])  # No square then overflows.
    blocks = [sample[some] for some in spans(len(sample), _PAIRS_AT_ONCE // n)]

    def distances(rows: Indices) -> list[Floats]:
        others = everyone != rows[:, None]
        both = data.block(rows, everyone), cdist(points[rows], points)
        return [values[others].reshape(len(rows), n - 1) for values in both]

    sums = workers.map(lambda rows: [each.sum() for each in distances(rows)], blocks, "Scaling")
    data_mean, map_mean = np.sum(list(sums), axis=0) / (len(sample) * (n - 1))
    if not data_mean:
        raise ValueError("all the rows of X are equal, so there are no neighbours to keep")

    def compare(job: tuple[Indices, np.random.Generator]) -> tuple[Indices, Indices, float, float]:
        rows, ties = job
        given, drawn = distances(rows)
        losses = _divergences((given / data_mean) ** 2, (drawn / (map_mean or 1)) ** 2)
        return _ranks(given, ties), _ranks(drawn, ties), *losses

    # Each block has its own generator, so that threads cannot change the result.
    seeds = random.integers(2**63, size=len(blocks))
    jobs = list(zip(blocks, map(np.random.default_rng, seeds), strict=True))
    total, results = Tally(*np.zeros((3, n), dtype=np.intp)), workers.map(compare, jobs, "Ranking")
    for rows, (r, s, precision_loss, recall_loss) in zip(blocks, results, strict=True):
        total.add(rows, r, s, k)
        total.precision_loss += precision_loss
        total.recall_loss += recall_loss
    if len(sample) < n:  # A sample names each row too seldom to tell a hub.
        total.occurrences = hubness_of(data, k, random).occurrence
    return total


def _ranks(values: Floats, random: np.random.Generator) -> Indices:
    """Rank each row's values from 1, with ties in random order."""
    order, ranks = values.argsort(axis=1), np.empty(values.shape, dtype=np.intp)
    for row, by_value, out in zip(values, order, ranks, strict=True):
        ties = np.diff(row[by_value]) == 0
        if ties.any():
            tied = np.flatnonzero(np.append(ties, False) | np.append(False, ties))
            runs = np.append(0, ~ties).cumsum()[tied]
            shuffled = (runs * len(tied) + random.permutation(len(tied))).argsort()
            by_value[tied] = by_value[tied[shuffled]]
        out[by_value] = np.arange(1, len(row) + 1)
    return ranks


def _divergences(given: Floats, drawn: Floats) -> tuple[float, float]:
    """Sum KL(q‖p) and KL(p‖q) from squared distances. Both use the data's precisions."""
    beta = finite_precisions(given, min(_PERPLEXITY, given.shape[1] / 2))[:, None]
    beta = beta.clip(max=_GREATEST_PRECISION)
    log_p, log_q = log_softmax(-beta * given, axis=1), log_softmax(-beta * drawn, axis=1)
    odds = log_q - log_p
    precision, recall = (np.exp(log_q) * odds).sum(), -(np.exp(log_p) * odds).sum()
    return max(0.0, float(precision)), max(0.0, float(recall))  # Rounding may go below 0.


_FEWEST_ROWS = 4
_NEIGHBOURS = 10
_SAMPLED_PAIRS, _FEWEST_SAMPLED_ROWS = 20_000_000, 200


@dataclass(frozen=True, eq=False, repr=False)
class MapQuality:
    """What `map_quality` found. It prints as a short report.

    Attributes
    ----------
    n_rows, n_neighbors : int
    sample : ndarray of int
        The rows whose neighbours were ranked, in order: all of them, unless the data is large.
    r_nx : ndarray of shape (n_rows - 2,)
        ``r_nx[K - 1]`` is the share of the K nearest rows that the map keeps, rescaled so that a
        random map scores about 0 and a perfect one 1.
    auc : float
        The mean of ``r_nx``, with weights 1 / K.
    trustworthiness, continuity : float
        They are 1 if the map has no false neighbours, and if it misses no true ones.
    smoothed_precision, smoothed_recall : float
        Losses for false and for missed neighbours, in nats. The best is 0.
    lost : ndarray of shape (len(sample),)
        The share of each row's ``n_neighbors`` nearest that are not its nearest in the map.
    hubness : ndarray of int, of shape (len(sample),)
        How many rows of the data have each row among their ``n_neighbors`` nearest.
    hub_correlation : float
        Spearman's correlation of ``lost`` with ``hubness``, or 0 if either is constant.

    Examples
    --------
    >>> from cantortrie.maps import map_quality
    >>> map_quality([0, 1, 3, 7, 15], [0, 4, 1, 9, 20]).lost
    array([1., 1., 1., 1., 0.])
    """

    n_rows: int
    n_neighbors: int
    sample: Indices
    r_nx: Floats
    auc: float
    trustworthiness: float
    continuity: float
    smoothed_precision: float
    smoothed_recall: float
    lost: Floats
    hubness: Indices
    hub_correlation: float

    def __repr__(self) -> str:
        return "\n".join(line for label, text in self._facts() for line in field(label, text))

    def _facts(self) -> Iterator[tuple[str, str]]:
        sample = f"a sample of {len(self.sample):,} of " if len(self.sample) < self.n_rows else ""
        yield "Rows", f"{sample}{self.n_rows:,}"
        yield "All scales", f"area under R_NX {self.auc:.3f} (1 is perfect, 0 is random)"
        ranks = f"trustworthiness {self.trustworthiness:.3f}, continuity {self.continuity:.3f}"
        yield f"{self.n_neighbors:,} nearest", f"{ranks}; {self.lost.mean():.0%} lost"
        losses = f"precision {self.smoothed_precision:.3g}, recall {self.smoothed_recall:.3g}"
        yield "Losses", f"smoothed {losses} (0 is best)"
        yield "Hubs", f"rank correlation of hubness with neighbours lost {self.hub_correlation:.2f}"


def map_quality(
    X: Any,
    Y: Any,
    metric: Any = "euclidean",
    *,
    n_neighbors: int | None = None,
    max_samples: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> MapQuality:
    """Measure how well a map keeps each row's neighbours, at every scale.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
        The data, or its square matrix if ``metric="precomputed"``.
    Y : array or data frame of shape (n_rows, n_components)
        The map, from any method. Its distances are Euclidean.
    metric : str, callable or measure
        The dissimilarity in the data, as in `NeighborMap`.
    n_neighbors : int, optional
        For trustworthiness, continuity and each row's figures. It must be under half the rows.
        The default is 10, or a quarter of the rows if that is less.
    max_samples : int, optional
        With more rows than this, only a random sample ranks its neighbours, among all the rows.
        The default makes 20 million pairs, which is every row up to 4,472, and is at least 200.
    random_state : int, RandomState or Generator, optional
        It breaks ties, draws the sample, and seeds a measure that is not fitted.
    n_jobs : int, optional

    Returns
    -------
    MapQuality

    Examples
    --------
    >>> from cantortrie.maps import map_quality
    >>> quality = map_quality([0, 1, 3, 7, 15], [0, 4, 1, 9, 20])
    >>> quality.r_nx.round(3), round(quality.auc, 3), round(quality.trustworthiness, 3)
    (array([-0.067,  0.8  ,  1.   ]), 0.364, 0.733)
    """
    points, workers = to_floats(read_numeric(Y, "Y")), Workers(n_jobs)
    if _is_one_column(X) and not is_named(metric, "precomputed"):
        X = read_table(X)
    data = Source.of(X, metric, n_jobs=n_jobs, random_state=random_state).dissimilarities
    n = data.n_rows
    if len(points) != n:
        raise ValueError(f"X and Y must have the same rows, but X has {n:,} and Y {len(points):,}")
    if n < _FEWEST_ROWS:
        raise ValueError(f"judging a map takes at least {_FEWEST_ROWS} rows, and X has {n}")
    k, random = _neighbours(n_neighbors, n), generator(random_state)
    sample = _sample(n, max_samples, random)
    found, sizes = tally(data, points, sample, k, random, workers), np.arange(1, n - 1)
    kept = found.joined.cumsum()[sizes] / (len(sample) * sizes)
    r_nx = ((n - 1) * kept - sizes) / (n - 1 - sizes)
    worst = len(sample) * k * (2 * n - 3 * k - 1) / 2
    lost, hubness = found.lost[sample] / k, found.occurrences[sample]
    return MapQuality(
        n_rows=n,
        n_neighbors=k,
        sample=sample,
        r_nx=r_nx,
        auc=float(np.average(r_nx, weights=1 / sizes)),
        trustworthiness=1 - found.intruded / worst,
        continuity=1 - found.extruded / worst,
        smoothed_precision=found.precision_loss / len(sample),
        smoothed_recall=found.recall_loss / len(sample),
        lost=lost,
        hubness=hubness,
        hub_correlation=float(spearmanr(lost, hubness)[0] if np.ptp(lost) * np.ptp(hubness) else 0),
    )


def _is_one_column(X: Any) -> bool:
    if isinstance(X, list | tuple | range):
        return all(map(np.isscalar, X))
    return len(getattr(X, "shape", ())) == 1


def _neighbours(n_neighbors: Any, n: int) -> int:
    if n_neighbors is None:
        return min(_NEIGHBOURS, n // 4)
    k = check_integer(n_neighbors, "n_neighbors", 1)
    if 2 * k >= n:
        raise ValueError(f"n_neighbors must be under half of the {n:,} rows, not {k:,}")
    return k


def _sample(n: int, max_samples: Any, random: np.random.Generator) -> Indices:
    if max_samples is None:
        max_samples = max(_SAMPLED_PAIRS // n, _FEWEST_SAMPLED_ROWS)
    if n <= check_integer(max_samples, "max_samples", 1):
        return np.arange(n)
    return np.sort(random.choice(n, max_samples, replace=False))
