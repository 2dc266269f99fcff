"""Dissimilarities that allow for each row's surroundings."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from cantortrie._core.checks import check_choice, generator
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import spans
from cantortrie._core.limits import check_memory
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices, row_blocks
from cantortrie._measures.given import Graph, Matrix
from cantortrie._measures.resolve import resolve

_WIDENING = 8


@dataclass(frozen=True, eq=False, repr=False)
class Hubness:
    """How unevenly the rows occur among each other's k nearest.

    Attributes
    ----------
    skewness : float
        Of the occurrences, with no correction for bias; 0 if they are all equal.
    robin_hood : float
        The share of all neighbour slots that would have to move to make the occurrences equal.
    occurrence : ndarray of int
        For each row, the rows that have it among their k nearest.
    hubs, antihubs : ndarrays of int
        The rows that occur at least 2k times, and those that never do.

    Examples
    --------
    >>> from cantortrie.proximity import hubness
    >>> hubness([0, 1, 3, 7], n_neighbors=1)
    Hubness(skewness=0, robin_hood=0.25, hubs=1, antihubs=1, rows=4)
    """

    skewness: float
    robin_hood: float
    occurrence: Indices
    hubs: Indices
    antihubs: Indices

    def __repr__(self) -> str:
        return (
            f"Hubness(skewness={self.skewness:.3g}, robin_hood={self.robin_hood:.3g}, "
            f"hubs={len(self.hubs)}, antihubs={len(self.antihubs)}, rows={len(self.occurrence)})"
        )


def hubness(
    X: Any,
    n_neighbors: int = 5,
    *,
    metric: Any = "euclidean",
    random_state: Any = None,
    n_jobs: int | None = None,
) -> Hubness:
    """Count how often each row is among the nearest of the others. It builds no matrix.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    n_neighbors : int
    metric : str, callable or measure
    random_state : int, RandomState or Generator, optional
        Each row breaks a tie for its last places by itself, at random, since any fixed order would
        make false hubs. It also seeds a measure that is not fitted.
    n_jobs : int, optional

    Returns
    -------
    Hubness

    Examples
    --------
    >>> from cantortrie.proximity import hubness
    >>> hubness([0, 1, 3, 7], n_neighbors=1).occurrence.tolist()
    [1, 2, 1, 0]
    """
    dissimilarities = resolve(X, metric, n_jobs=n_jobs, random_state=random_state)
    return hubness_of(
        dissimilarities, dissimilarities.check_k(n_neighbors), generator(random_state)
    )


def hubness_of(dissimilarities: Dissimilarities, k: int, random: np.random.Generator) -> Hubness:
    """Summarise the occurrences."""
    occurrence = np.bincount(
        _neighbours(dissimilarities, k, random).ravel(), minlength=dissimilarities.n_rows
    )
    excess = (occurrence - k).astype(float)
    variance = np.mean(excess**2)
    return Hubness(
        skewness=float(np.mean(excess**3) / variance**1.5) if variance else 0.0,
        robin_hood=float(np.abs(excess).mean() / (2 * k)),
        occurrence=occurrence,
        hubs=np.flatnonzero(occurrence >= 2 * k),
        antihubs=np.flatnonzero(occurrence == 0),
    )


def _neighbours(dissimilarities: Dissimilarities, k: int, random: np.random.Generator) -> Indices:
    """Look further, once for each set of twins, wherever a tie runs past the k-th place."""
    width = min(k + 1, dissimilarities.n_known)
    values, found = dissimilarities.nearest(width)
    chosen = found[:, :k].copy()
    tied = np.flatnonzero((values[:, -1] == values[:, k - 1]) & (width > k))
    if not len(tied):
        return chosen
    twins, n_cut_short = dissimilarities.twins(tied), 0
    waiting = np.split(tied[twins.argsort(kind="stable")], np.cumsum(np.bincount(twins))[:-1])
    while waiting:
        width, groups, waiting = min(width * _WIDENING, dissimilarities.n_known), waiting, []
        for some in row_blocks(len(groups), width):
            nearest = dissimilarities.nearest(width, np.array([rows[0] for rows in groups[some]]))
            for rows, own_values, own in zip(groups[some], *nearest, strict=True):
                is_open = own_values[-1] == own_values[k - 1]
                if is_open and width < dissimilarities.n_known:
                    waiting.append(rows)
                else:
                    chosen[rows] = _draw(rows, own_values, own, k, random)
                    n_cut_short += is_open and width < dissimilarities.n_rows - 1
    if n_cut_short:
        warnings.warn(
            f"in {n_cut_short:,} rows a tie runs to the end of the graph, so the way that it broke "
            "ties may make false hubs. Give it more neighbours, or give the data and its metric",
            stacklevel=4,
        )
    return chosen


def _draw(
    twins: Indices, values: Floats, found: Indices, k: int, random: np.random.Generator
) -> Indices:
    """Choose for each twin, given the neighbours of the first."""
    sure, tied = found[values < values[k - 1]], np.sort(found[values == values[k - 1]])
    picks = np.array([[*sure, *random.choice(tied, k - len(sure), replace=False)] for _ in twins])
    return np.where(picks == twins[:, None], twins[0], picks)


_ROUNDING = 1e-12  # Distances that differ by less than this share are equal.


def local_intrinsic_dimension(
    X: Any, n_neighbors: int = 20, *, metric: Any = "euclidean", n_jobs: int | None = None
) -> Floats:
    """Estimate the dimension of the data round each row. It builds no matrix.

    This is Hill's estimator, k / Σ ln(r_k / r_i), over the distances to the k nearest other rows.
    To pool rows, take the harmonic mean.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    n_neighbors : int
    metric : str, callable or measure
    n_jobs : int, optional

    Returns
    -------
    ndarray of shape (n_rows,)
        Distances of 0 are skipped. If the others are all equal the estimate is infinite, and if
        fewer than two are left it is NaN.

    Examples
    --------
    >>> from cantortrie.proximity import local_intrinsic_dimension
    >>> local_intrinsic_dimension([0, 1, 3, 7], n_neighbors=3)[:2].round(6).tolist()
    [1.074034, 1.037929]
    """
    dissimilarities = resolve(X, metric, n_jobs=n_jobs)
    return hill(dissimilarities.nearest(dissimilarities.check_k(n_neighbors, least=2))[0])


def density_ratio(
    X: Any, a: Any = None, b: Any = None, *, n_neighbors: int = 20, metric: Any = "euclidean"
) -> Any:
    """Compare the density round two rows, at the distance between them (Houle, 2018).

    With r that distance, and for each row its dimension A or B and its distance δ to its k-th
    neighbour, the ratio is (A / B) (r / δ_a)^A / (r / δ_b)^B. Swapping the rows inverts it.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    a, b : int or sequence of int, optional
        Positions of rows. By default, all of them.
    n_neighbors : int
    metric : str, callable or measure

    Returns
    -------
    float, or ndarray with an axis for each of ``a`` and ``b`` that is a sequence
        It is 1 for a row with itself. For other rows it is NaN if they are at a distance of 0, or
        if either dimension is not finite.

    Examples
    --------
    >>> from cantortrie.proximity import density_ratio
    >>> round(density_ratio([0, 1, 3, 7], 0, 1, n_neighbors=3), 6)
    0.821963
    """
    dissimilarities = resolve(X, metric)
    k = dissimilarities.check_k(n_neighbors, least=2)
    first, second = _positions(dissimilarities, a, "a"), _positions(dissimilarities, b, "b")
    rows, columns = first.ravel(), second.ravel()
    check_memory(32 * rows.size * columns.size, "the ratios", "Name fewer rows in a or b")
    distances, needed = dissimilarities.block(rows, columns), np.union1d(rows, columns)
    nearest = dissimilarities.nearest(k, needed)[0]
    dimensions = hill(nearest)

    def log_density(which: Indices) -> Floats:
        at = needed.searchsorted(which)
        return np.asarray(
            np.log(dimensions[at]) + dimensions[at] * np.log(distances / nearest[at, -1])
        )

    with np.errstate(all="ignore"):  # What is undefined comes out as NaN.
        logs = log_density(rows[:, None]) - log_density(columns)
        finite = np.isfinite(dimensions)
        defined = finite[needed.searchsorted(rows), None] & finite[needed.searchsorted(columns)]
        ratios = np.where(rows[:, None] == columns, 1, np.where(defined, np.exp(logs), np.nan))
    return ratios.reshape(first.shape + second.shape) if first.ndim + second.ndim else ratios.item()


def hill(distances: Floats) -> Floats:
    """Estimate a dimension from each row of rising distances."""
    is_positive = distances > 0
    n_positive = is_positive.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(distances[:, -1:]) - np.log(distances)
        totals = logs.sum(axis=1, where=is_positive & (logs > _ROUNDING))
        return np.where(n_positive < 2, np.nan, n_positive / totals)


def _positions(dissimilarities: Dissimilarities, given: Any, name: str) -> Indices:
    positions = dissimilarities.everyone if given is None else np.asarray(given)
    if positions.dtype.kind not in "iu" or not positions.size:
        raise TypeError(f"{name} must be the position of a row, or several, not {given!r}")
    if positions.min() < 0 or positions.max() >= dissimilarities.n_rows:
        raise ValueError(f"{name} must lie from 0 to {dissimilarities.n_rows - 1:,}")
    return positions.astype(np.intp)


Rule = Callable[[Floats, Indices, Indices], Floats]  # Of values, their rows and their columns.

MAX_EMPIRICAL_ROWS = 10_000
_ROWS_IN_CACHE = 8
_LEAST_DEVIATION = 1e-7
_USE_A_GRAPH = "Give a sparse graph of neighbours, with metric='precomputed'"


def reduce_hubness(
    X: Any, method: str = "gaussian", *, metric: Any = "euclidean", n_neighbors: int = 7
) -> Any:
    """Rescale each dissimilarity by what is usual for its two rows (Schnitzer et al., 2012).

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    method : {"gaussian", "empirical", "local_scaling", "nicdm"}
        The first two are mutual proximity: 1 minus the chance that a third row is further from
        both, under normal curves or by counting. Counting takes cubic time, and at most 10,000
        rows. The others divide by the distance to the k-th neighbour, or the mean to the first k,
        and also take a sparse graph. Where that is 0, the least positive distance stands in.
    metric : str, callable or measure
    n_neighbors : int
        The k of local scaling and NICDM.

    Returns
    -------
    ndarray of shape (n_rows, n_rows), or a CSR graph with the same edges
        The matrix is symmetric, with a diagonal of 0.

    Examples
    --------
    >>> from cantortrie.proximity import reduce_hubness
    >>> reduce_hubness([0, 1, 3, 7], "empirical")[0].tolist()
    [0.0, 0.5, 0.75, 1.0]
    """
    check_choice(method, "method", ("gaussian", "empirical", "local_scaling", "nicdm"))
    dissimilarities = resolve(X, metric)
    if method in ("local_scaling", "nicdm"):
        k = dissimilarities.check_k(n_neighbors)
        return _rewritten(dissimilarities, lambda near: _scaling(near, k, method))
    if method == "empirical" and dissimilarities.n_rows > MAX_EMPIRICAL_ROWS:
        raise ValueError(
            f"method='empirical' takes cubic time, and X has {dissimilarities.n_rows:,} rows; "
            f"the limit is {MAX_EMPIRICAL_ROWS:,}. Use method='gaussian'"
        )
    values = dissimilarities.symmetric_matrix(f"{_USE_A_GRAPH} and method='nicdm'")
    np.fill_diagonal(values, 0)
    if len(values) > 1:
        values = _gaussian(values) if method == "gaussian" else _empirical(values)
        np.fill_diagonal(values, 0)
    return values


def mutual_reachability(X: Any, min_samples: int = 5, *, metric: Any = "euclidean") -> Any:
    """Raise each dissimilarity to its rows' core distances (Campello, Moulavi and Sander, 2013).

    Single linkage on the result is HDBSCAN's hierarchy.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    min_samples : int
        A row's core distance is that to its ``min_samples``-th nearest row, itself being the first.
    metric : str, callable or measure

    Returns
    -------
    ndarray of shape (n_rows, n_rows), or a CSR graph with the same edges
        The matrix has the core distances on its diagonal.

    Examples
    --------
    >>> from cantortrie.proximity import mutual_reachability
    >>> mutual_reachability([0, 1, 3, 7], min_samples=3)[1].tolist()
    [3.0, 2.0, 3.0, 6.0]
    """
    dissimilarities = resolve(X, metric)
    k = dissimilarities.check_k(min_samples, "min_samples", own=1)

    def reach(near: Dissimilarities) -> Rule:
        core = near.nearest(k)[0][:, -1] if k else np.zeros(near.n_rows)
        return lambda values, rows, columns: np.maximum(
            values, np.maximum(core[rows], core[columns])
        )

    return _rewritten(dissimilarities, reach)


def _rewritten(
    dissimilarities: Dissimilarities, rule_for: Callable[[Dissimilarities], Rule]
) -> Any:
    """Apply a rule to every known pair. A graph need not hold both directions of an edge."""
    if isinstance(dissimilarities, Graph):
        return dissimilarities.to_csr(
            rule_for(dissimilarities)(*dissimilarities.edges), *dissimilarities.edges[1:]
        )
    values, everyone = dissimilarities.symmetric_matrix(_USE_A_GRAPH), dissimilarities.everyone
    rule = rule_for(Matrix(values, dissimilarities.schema))
    for rows in row_blocks(*values.shape):
        values[rows] = rule(values[rows], everyone[rows, None], everyone)
    return values


def _scaling(dissimilarities: Dissimilarities, k: int, method: str) -> Rule:
    nearest = dissimilarities.nearest(k)[0]
    scales = nearest.mean(axis=1) if method == "nicdm" else nearest[:, -1].copy()
    crowded = np.flatnonzero(scales == 0)
    for some in row_blocks(len(crowded), dissimilarities.n_known):
        known = dissimilarities.nearest(dissimilarities.n_known, crowded[some])[0]
        scales[crowded[some]] = known.min(axis=1, where=known > 0, initial=np.inf)
    unknown = np.isinf(scales)
    if unknown.any() and dissimilarities.n_known < dissimilarities.n_rows - 1:
        raise ValueError(
            f"row {unknown.argmax()} of X has only duplicates for its {dissimilarities.n_known:,} "
            "nearest, so it has no scale. Drop the duplicates, or give more neighbours"
        )
    roots = np.sqrt(scales)

    def rescale(values: Floats, rows: Indices, columns: Indices) -> Floats:
        with np.errstate(over="ignore"):  # Local scaling then gives 1, as it should.
            ratios = np.where(rows == columns, 0, values / (roots[rows] * roots[columns]))
            return ratios if method == "nicdm" else -np.expm1(-(ratios**2))

    return rescale


def _gaussian(values: Floats) -> Floats:
    n_rows, blocks = len(values), row_blocks(*values.shape)
    mean, deviation = np.empty((2, n_rows))
    for rows in blocks:
        is_other = np.arange(rows.start, rows.stop)[:, None] != np.arange(n_rows)
        mean[rows] = values[rows].mean(axis=1, where=is_other)
        deviation[rows] = values[rows].std(axis=1, where=is_other)
    deviation[deviation <= _ROUNDING * mean] = _LEAST_DEVIATION
    for rows in blocks:
        own = ndtr((mean[rows, None] - values[rows]) / deviation[rows, None])
        values[rows] = 1 - own * ndtr((mean - values[rows]) / deviation)
    return values


def _empirical(values: Floats) -> Floats:
    result = np.empty_like(values)
    for rows in spans(len(values), _ROWS_IN_CACHE):  # Short calls, so that Ctrl-C is heard.
        _count_further(values, rows.start, rows.stop, result)
    return result


@kernel
def _count_further(values: Floats, start: int, stop: int, result: Floats) -> None:
    n_rows = len(values)
    for second in range(stop):
        for first in range(max(start, second), stop):
            one, other, limit, further = values[first], values[second], values[first, second], 0
            for third in range(n_rows):
                further += (one[third] > limit) & (other[third] > limit)
            result[first, second] = result[second, first] = 1 - further / n_rows
