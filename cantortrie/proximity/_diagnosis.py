"""One look at everything that may be wrong with a dissimilarity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cantortrie._core.checks import check_integer, generator
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices, symmetrise
from cantortrie._measures.given import Graph, Matrix
from cantortrie._measures.resolve import resolve
from cantortrie._report.terminal import field
from cantortrie.proximity._neighbours import Hubness, hill, hubness_of
from cantortrie.proximity._spectrum import MAX_SPECTRUM_ROWS, signature_of

_HUB_NEIGHBOURS, _DIMENSION_NEIGHBOURS = 5, 20
_N_TRIANGLES = 200_000
_ROUNDING = 1e-6

# Rules of thumb, which docs/proximity.md explains.
_MANY_HUBS, _HIGH_DIMENSION, _CONCENTRATED, _UNEVEN, _NOT_EUCLIDEAN = 1.5, 20, 0.1, 3, 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. It prints as a short report, with what to try next.

    Attributes
    ----------
    n_rows : int
    sample : ndarray of int
        The rows that were used.
    hubness : Hubness
        Among 5 neighbours. Its rows are positions in the sample.
    intrinsic_dimension : float
        The harmonic mean of the estimates from 20 neighbours; NaN if no row has one.
    unevenness : float
        The 90th percentile of the distance to the 5th neighbour over its 10th, without zeros.
    concentration : float or None
        The standard deviation of the dissimilarities over their mean. This and the rest are None
        for a sparse graph.
    triangle_violations : float or None
        The share of random triangles whose longest side exceeds the other two together.
    negative_fraction : float or None
        As in `Signature`.
    is_symmetric : bool or None
        If not, the last two figures are of the average with the transpose.

    Examples
    --------
    >>> from cantortrie.proximity import diagnose
    >>> diagnose([[0, 1, 3], [1, 0, 1], [3, 1, 0]], metric="precomputed").triangle_violations
    1.0
    """

    n_rows: int
    sample: Indices
    hubness: Hubness
    intrinsic_dimension: float
    unevenness: float
    concentration: float | None = None
    triangle_violations: float | None = None
    negative_fraction: float | None = None
    is_symmetric: bool | None = None

    def __repr__(self) -> str:
        advice = list(self._advice()) or ["Nothing stands out."]
        facts = [*self._facts(), *(("" if at else "Next", text) for at, text in enumerate(advice))]
        return "\n".join(line for label, text in facts for line in field(label, text))

    def _facts(self) -> Iterator[tuple[str, str]]:
        hubs, sample = self.hubness, f"a sample of {len(self.sample):,} of "
        yield "Rows", f"{sample if len(self.sample) < self.n_rows else ''}{self.n_rows:,}"
        counts = f"hubs {len(hubs.hubs):,}, antihubs {len(hubs.antihubs):,}"
        yield "Hubness", f"skewness {hubs.skewness:.2f}, Robin Hood {hubs.robin_hood:.2f}; {counts}"
        yield "Dimension", f"intrinsic dimension {self.intrinsic_dimension:.1f}"
        yield "Density", f"neighbours are {self.unevenness:.1f} times as far where it is sparse"
        if self.concentration is None:
            yield "All pairs", "concentration, triangles and the spectrum need more than a graph"
            return
        yield "Distances", f"concentration: they vary by {self.concentration:.1%} of their mean"
        yield "Triangles", f"{self.triangle_violations:.1%} violate the triangle inequality"
        yield "Spectrum", f"negative eigenfraction {self.negative_fraction:.3f}"

    def _advice(self) -> Iterator[str]:
        if self.is_symmetric is False:
            yield "It is not symmetric: most methods need (X + X.T) / 2."
        if not np.isfinite(self.intrinsic_dimension):
            yield "Neighbours tie, so there is no dimension: drop duplicates, or measure finer."
        if self.hubness.skewness > _MANY_HUBS:
            yield "A few rows are everyone's neighbours: try reduce_hubness."
        is_concentrated = self.concentration is not None and self.concentration < _CONCENTRATED
        if is_concentrated or _HIGH_DIMENSION < self.intrinsic_dimension < np.inf:
            yield "Near and far differ little: select columns, or try class-aware mass."
        if self.unevenness > _UNEVEN:
            yield "One radius may not suit all clusters: try dscale, ReScale, MBSCAN or HDBSCAN."
        if self.triangle_violations:
            yield "It is no metric: search by brute force, since a ball tree would miss neighbours."
        if (self.negative_fraction or 0) > _NOT_EUCLIDEAN:
            yield "It is not Euclidean: use SpectrumRepair before a kernel method."


def diagnose(
    X: Any, *, metric: Any = "euclidean", max_samples: int = 2000, random_state: Any = None
) -> Diagnosis:
    """Measure hubness, dimension, density, concentration, triangles and the spectrum.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    metric : str, callable or measure
    max_samples : int
        With more rows than this, a random sample is used, except in a sparse graph.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    Diagnosis

    Examples
    --------
    >>> import numpy as np
    >>> from cantortrie.proximity import diagnose
    >>> diagnose(np.random.default_rng(0).normal(size=(500, 100)), random_state=0)
    Rows        500
    Hubness     skewness ...
    Next        A few rows are everyone's neighbours: try reduce_hubness.
    ...
    """
    size = check_integer(max_samples, "max_samples", 3, MAX_SPECTRUM_ROWS)
    dissimilarities, random = resolve(X, metric, random_state=random_state), generator(random_state)
    if dissimilarities.n_known < 2:
        raise ValueError("diagnose needs at least 3 rows, and 2 neighbours of each")
    if isinstance(dissimilarities, Graph):
        return Diagnosis(
            dissimilarities.n_rows,
            dissimilarities.everyone,
            *_of_neighbours(dissimilarities, random),
        )
    rows = np.sort(random.permutation(dissimilarities.n_rows)[:size])
    values = dissimilarities.block(rows, rows)
    if (values.diagonal() > values.mean(axis=1) * (1 + _ROUNDING)).all():
        raise ValueError("X is highest on its diagonal: give dissimilarities, not similarities")
    sample = Matrix(values, dissimilarities.schema)
    of_neighbours = _of_neighbours(sample, random)
    others = values[~np.eye(len(rows), dtype=bool)] / (values.max() or 1)
    is_symmetric = symmetrise(values)
    return Diagnosis(
        dissimilarities.n_rows,
        rows,
        *of_neighbours,
        concentration=float(others.std() / (others.mean() or 1)),
        triangle_violations=_violations(values, random),
        negative_fraction=signature_of(sample).negative_fraction,
        is_symmetric=is_symmetric,
    )


def _of_neighbours(
    dissimilarities: Dissimilarities, random: np.random.Generator
) -> tuple[Hubness, float, float]:
    k = min(_HUB_NEIGHBOURS, dissimilarities.n_known)
    nearest = dissimilarities.nearest(min(_DIMENSION_NEIGHBOURS, dissimilarities.n_known))[0]
    inverses, radii = 1 / hill(nearest), nearest[:, k - 1][nearest[:, k - 1] > 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        dimension = np.sum(~np.isnan(inverses)) / np.nansum(inverses)
    unevenness = np.divide(*np.percentile(radii, [90, 10])) if len(radii) else 1
    return hubness_of(dissimilarities, k, random), float(dimension), float(unevenness)


def _violations(values: Floats, random: np.random.Generator) -> float:
    a, b, c = random.integers(len(values), size=(3, _N_TRIANGLES))
    sides = np.sort([values[a, b], values[b, c], values[a, c]], axis=0)
    are_distinct = (a != b) & (b != c) & (a != c)
    return float(np.mean(sides[2] * (1 - _ROUNDING) - sides[1] > sides[0], where=are_distinct))
