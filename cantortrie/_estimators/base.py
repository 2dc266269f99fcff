"""What the estimators that work with any dissimilarity have in common.

That is: fitting the measure, the state that holds the fitted rows, checks of shared options, and
the rules that describe a cluster or an outlier.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClusterMixin, clone
from sklearn.utils import get_tags

from cantortrie._core.checks import check_integer
from cantortrie._core.compiled import Indices
from cantortrie._data.estimator import DuplicateFinder, TableEstimator
from cantortrie._data.ranks import order_by_content, rank_columns
from cantortrie._data.table import Schema, Table
from cantortrie._forest.keys import LOWEST, MISSING, Space
from cantortrie._measures.dissimilarities import Dissimilarities
from cantortrie._measures.mass import MassDissimilarity
from cantortrie._measures.measure import LearnedMetric, Measure
from cantortrie._measures.resolve import resolve, tags_for_metric
from cantortrie._rules.beam import RuleSpace
from cantortrie._rules.clauses import BoxWriter
from cantortrie._rules.explain import RowExplainer
from cantortrie._rules.goals import best_cluster_rule
from cantortrie._tree.box import Box

if TYPE_CHECKING:
    import pandas as pd

AnyMeasure = Measure | LearnedMetric[Any] | str | Callable[..., float] | None
RowsState = TypeVar("RowsState", bound="FittedRows")


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The fitted rows under their dissimilarity. The states of most estimators extend it."""

    dissimilarities: Dissimilarities

    @property
    def schema(self) -> Schema:
        """The fitted columns."""
        return self.dissimilarities.schema


class MeasureEstimator(TableEstimator[RowsState]):
    """An estimator that works on `Dissimilarities`, and takes the data that its measure takes."""

    measure: AnyMeasure
    n_jobs: int | None
    random_state: Any
    verbose: bool

    def _default_measure(self, rows: Any) -> Measure:
        return MassDissimilarity()

    def _resolve(self, rows: Any, y: Any) -> Dissimilarities:
        """Fit a copy of the measure, and return the rows under it.

        The measure gets ``y`` only if it needs labels, since a pipeline may pass any target. A
        learned metric that is already fitted stays so, since its labels may not be available here.
        """
        measure = self._default_measure(rows) if self.measure is None else self.measure
        measure = clone(measure) if isinstance(measure, Measure) else measure
        y = y if get_tags(self).target_tags.required else None
        options = {"n_jobs": self.n_jobs, "random_state": self.random_state}
        dissimilarities = resolve(
            rows, measure, y=y, argument="measure", verbose=self.verbose or None, **options
        )
        first = dissimilarities.everyone[:1]
        # Compute one value, so that fit already refuses an unknown metric or a sparse graph.
        dissimilarities.block(first, first)
        return dissimilarities

    def _set_attributes(self, state: RowsState) -> None:
        self.measure_ = state.dissimilarities.metric

    def _place(self, X: Any) -> Any:
        """Read new rows, and put them in the form that the dissimilarity compares."""
        return self.export_state().dissimilarities.place(X, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        return tags if self.measure is None else tags_for_metric(tags, self.measure)


@dataclass(frozen=True, eq=False)
class Clusters(FittedRows):
    """The fitted rows and their clusters.

    Attributes
    ----------
    table : Table or None
        The rows, unless they came as a sparse or precomputed matrix.
    labels : ndarray of shape (n_rows,)
    anchors : ndarray of increasing row numbers
        The rows that a new row is compared with: MBSCAN's core rows, or the graph's nodes.
    radius : float or None
        The radius, if the clusters are MBSCAN's.
    """

    table: Table | None
    labels: Indices
    anchors: Indices
    radius: float | None = None

    @cached_property
    def to_anchors(self) -> Dissimilarities:
        """The dissimilarities to the anchors alone."""
        return self.dissimilarities.only(self.anchors)


class Clusterer(ClusterMixin, MeasureEstimator[Clusters], ABC):
    """The base of the clusterers, which describes their clusters by rules."""

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the measure, and cluster the rows."""

    def fit_predict(self, X: Any, y: Any = None) -> Indices:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.
        """
        return self.fit(X, y).labels_  # scikit-learn's own fit_predict would not pass on y.

    def describe(self, *, max_conditions: int = 4) -> "pd.DataFrame":
        """Find each cluster's shortest rule.

        A rule has no p-value, since the cluster was found in the same columns.

        Parameters
        ----------
        max_conditions : int
            The most conditions in a rule.

        Returns
        -------
        pandas.DataFrame
            For each ``cluster``: its ``rule`` and the rule's ``box``; ``precision``, the share of
            the box's fitted rows that are in the cluster; ``recall``, the share of the cluster that
            is in the box; and its ``n_rows``.
        """
        state = self.export_state()
        if state.table is None:
            raise ValueError(
                "describe needs the columns of a dense table, but the fitted X was a sparse or "
                "precomputed matrix"
            )
        return describe_clusters(state.table, state.labels, max_conditions=max_conditions)

    def _set_attributes(self, state: Clusters) -> None:
        self.labels_ = state.labels.copy()  # Changing labels_ must not change predictions.
        super()._set_attributes(state)


def check_n_neighbors(n_neighbors: Any, n_rows: int, *, besides_self: bool) -> int:
    """Check that there are enough fitted rows for a number of neighbours, and return it."""
    k = check_integer(n_neighbors, "n_neighbors", 1)
    if k + besides_self > n_rows:
        raise ValueError(
            f"n_neighbors = {k:,} needs at least {k + besides_self:,} rows, "
            f"but X has n_samples = {n_rows:,}"
        )
    return k


def is_auto(value: Any, name: str) -> bool:
    """Tell whether an option is "auto", and refuse any other string."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be 'auto' or a number, not {value!r}")
    return isinstance(value, str)


def as_table(rows: Any) -> Table | None:
    """Return the rows that ``fit`` has read, unless they are a sparse or precomputed matrix."""
    return rows if isinstance(rows, Table) else None


class TableDuplicates:
    """The duplicate rows of a table, in which two missing values count as equal."""

    def __init__(self, table: Table) -> None:
        self._space = Space.from_table(table)
        self.finder = DuplicateFinder(self.keys(table))

    def keys(self, table: Table) -> NDArray[np.int64]:
        """Turn rows that have the same columns into rows of integers, for ``finder``."""
        keys = self._space.keys(table)
        for own, column in zip(keys, table.columns, strict=True):
            is_missing = False if column.missing is None else column.missing
            # An unknown category gets the key of a missing value, but must not equal one.
            own[(own == MISSING) != is_missing] = LOWEST
        return np.ascontiguousarray(keys.T)


def describe_clusters(
    table: Table, labels: NDArray[Any], *, max_conditions: int = 4
) -> "pd.DataFrame":
    """Give each cluster its shortest rule against all other rows, noise (-1) included.

    ``n_rows`` counts the cluster's rows. Precision and recall are those of the rule's box.
    """
    check_integer(max_conditions, "max_conditions", 1)
    clusters, groups = np.unique(labels, return_inverse=True)
    columns, _ = order_by_content(rank_columns(table), table.schema.names, groups.astype(np.int32))
    # If no column varies, there is nothing to search, and every rule is "all rows".
    space, boxes = RuleSpace(columns) if columns else None, BoxWriter(table, columns)
    records = []
    for cluster in clusters[clusters >= 0]:
        is_member = labels == cluster
        clauses = best_cluster_rule(space, is_member, max_conditions) if space else ()
        inside = space.holds(clauses) if space and clauses else np.ones_like(is_member)
        box, hits, size = boxes.box(clauses), (inside & is_member).sum(), is_member.sum()
        records.append((cluster, _text(box), box, hits / inside.sum(), hits / size, size))
    return _frame(
        records, cluster=int, rule=str, box=object, precision=float, recall=float, n_rows=int
    )


def explain_rows(fitted: Table, rows: Table, *, max_conditions: int = 4) -> "pd.DataFrame":
    """Give each row a short rule that holds it and few fitted rows, which ``n_fitted`` counts."""
    check_integer(max_conditions, "max_conditions", 1)
    explainer, rows = RowExplainer(fitted), rows.matched_to(fitted.schema, "X")
    found = (explainer.explain(rows, row, max_conditions) for row in range(len(rows)))
    records = [(_text(box), box, n_fitted) for box, n_fitted in found]
    return _frame(records, rule=str, box=object, n_fitted=int)


def _text(box: Box) -> str:
    return box.rule() if box.clauses() else "all rows"


def _frame(records: list[Any], **types: type) -> "pd.DataFrame":
    """Make a frame whose columns have the right types even if there are no records."""
    import pandas as pd

    return pd.DataFrame(records, columns=list(types)).astype(types)
