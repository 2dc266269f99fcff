"""The clusters and the oddest rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cantortrie._core.checks import counted
from cantortrie._estimators.clustering import MassClustering
from cantortrie._estimators.outliers import IsolationDetector
from cantortrie._report.exploration import html
from cantortrie._report.exploration.summary import Cluster, Exploration, OddRow
from cantortrie._report.origin import Origin
from cantortrie.maps import NeighborMap
from cantortrie.maps._map import map_picture

_FEWEST_FOR_THREADS = 1000
_FEWEST_ROWS = 4  # As a map needs.
_MOST_ODD_ROWS = 10
_ROWS_AN_ODD_ROW = 10
_FEWEST_TREES, _MOST_TREES = 50, 500
_ROWS_IN_ALL_TREES = 10**7


def check_length(n_rows: int) -> None:
    """Refuse a table that is too short to explore."""
    if n_rows < _FEWEST_ROWS:
        raise ValueError(
            f"the table has {counted(n_rows, 'row')}, and exploring needs at least {_FEWEST_ROWS}"
        )


def n_jobs_for(n_rows: int) -> int:
    """Use all cores, unless starting threads would take longer than the work. No result changes."""
    return -1 if n_rows >= _FEWEST_FOR_THREADS else 1


def explore(
    values: pd.DataFrame, *, by: pd.Series | None, ids: pd.Series | None, seed: int
) -> Exploration:
    """Analyse ``values``. ``by`` is only tallied afterwards, and ``ids`` only names rows."""
    clustering = MassClustering(random_state=seed, n_jobs=n_jobs_for(len(values))).fit(values)
    labels = np.asarray(clustering.labels_, dtype=np.int64)
    detector = _detector(len(values), seed).fit(values)
    scores = -detector.score_samples(values)
    oddest, odd_rows = _oddest(scores), []
    if len(oddest):
        reasons = detector.explain(values.iloc[oddest])
        for at, rule, n_inside in zip(oddest, reasons["rule"], reasons["n_fitted"], strict=True):
            name = None if ids is None or pd.isna(ids.iloc[at]) else str(ids.iloc[at])
            odd_rows.append(
                OddRow(int(at), name, int(labels[at]), float(scores[at]), rule, int(n_inside) - 1)
            )
    return Exploration(
        clusters=tuple(_clusters(clustering.describe(), labels, by)),
        odd_rows=tuple(odd_rows),
        labels=labels,
        scores=scores,
        by=None if by is None else str(by.name),
        id_column=None if ids is None else str(ids.name),
        columns=list(values),
        categorical_columns=list(values.select_dtypes("category")),
        rows_with_gaps=int(values.isna().any(axis="columns").sum()),
        seed=seed,
    )


def _detector(n_rows: int, seed: int) -> IsolationDetector:
    """Grow each tree on all rows: one that never saw a wild value cannot cut it off early."""
    n_trees = int(np.clip(_ROWS_IN_ALL_TREES // n_rows, _FEWEST_TREES, _MOST_TREES))
    return IsolationDetector(
        n_trees,
        max_samples=_ROWS_IN_ALL_TREES // n_trees,
        random_state=seed,
        n_jobs=n_jobs_for(n_rows),
    )


def _oddest(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """Pick a few rows, and none that is only as odd as the median."""
    most = int(np.clip(len(scores) // _ROWS_AN_ODD_ROW, 1, _MOST_ODD_ROWS))
    top = np.argsort(-scores, kind="stable")[:most]
    return top[scores[top] > np.median(scores)]


def _clusters(rules: Any, labels: NDArray[np.int64], by: pd.Series | None) -> Iterator[Cluster]:
    for each in rules.itertuples():
        inside, counts, quartiles = labels == each.cluster, None, None
        if by is not None and by.dtype == "category":
            tally = by[inside].value_counts(dropna=False)
            counts = {None if pd.isna(key) else str(key): int(n) for key, n in tally.items() if n}
        elif by is not None and by[inside].count():
            quartiles = by[inside].dropna().quantile([0.25, 0.5, 0.75], "nearest").tolist()
        yield Cluster(
            int(each.cluster), int(each.n_rows), each.rule,
            float(each.precision), float(each.recall), counts, quartiles,
        )  # fmt: skip


_MOST_FITTED = 1000  # The fit is quadratic in these.
_MOST_DRAWN = 5000


@dataclass(frozen=True, eq=False)
class Atlas:
    """One map of ``values``, for both the page and the written rows."""

    values: pd.DataFrame
    by: pd.Series | None
    found: Exploration

    def places(self, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float64]:
        """Give the two coordinates of rows."""
        return self._map.transform(self.values.iloc[rows])

    def page(self, origin: Origin) -> str:
        """Write the report as one page. A map that cannot be drawn gives way to the reason."""
        try:
            from cantortrie._draw.maps import plot_map, ring_rows
            from cantortrie._draw.plot import to_image
        except ImportError as reason:
            return html.to_page(self.found, origin, f"There is no picture: {reason}", "")
        n_rows = len(self.values)
        drawn = self._sample(np.arange(n_rows), _MOST_DRAWN)
        places, images = self.places(drawn), []
        clusters = pd.Series(self.found.labels, name="Cluster", dtype="category")
        colourings = [] if self.by is None else [self.by]
        if len(self.found.clusters) > 1 or not colourings:
            colourings.insert(0, clusters)
        for colours in colourings:
            ax = plot_map(map_picture(places, colours.iloc[drawn]), None)
            lines = list(map(str, origin.lines[self._odd]))
            ring_rows(ax, places[drawn.searchsorted(self._odd)], lines)
            images.append(to_image(ax, "svg"))
        caveat = f"A sample of {len(drawn):,} of the {n_rows:,} rows is drawn."
        return html.to_page(self.found, origin, images, caveat * (len(drawn) < n_rows))

    @property
    def _odd(self) -> NDArray[np.intp]:
        return np.array([row.position for row in self.found.odd_rows], dtype=np.intp)

    @cached_property
    def _map(self) -> NeighborMap:
        rows = np.arange(len(self.values))
        if len(rows) > _MOST_FITTED:  # Copies would fill the sample, and add nothing to a map.
            distinct = np.flatnonzero(~self.values.duplicated())
            rows = self._sample(distinct, _MOST_FITTED)
            rows = np.resize(rows, max(len(rows), 4))  # A map takes no fewer.
        estimator = NeighborMap(random_state=self.found.seed, n_jobs=n_jobs_for(len(rows)))
        return estimator.fit(self.values.iloc[rows])

    def _sample(self, rows: NDArray[np.intp], most: int) -> NDArray[np.intp]:
        """Draw rows in order. The odd ones are always in: else they would sit beside usual rows."""
        others = np.random.default_rng(self.found.seed).permutation(np.setdiff1d(rows, self._odd))
        return np.union1d(self._odd, others[: most - len(self._odd)])
