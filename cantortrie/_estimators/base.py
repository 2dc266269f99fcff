"""What the estimators that work with any dissimilarity have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_integer
from cantortrie._data.estimator import TableEstimator, read_for_fit
from cantortrie._data.labels import check_same_order
from cantortrie._data.table import Table
from cantortrie._forest.keys import LOWEST, MISSING, Space
from cantortrie._measures.dissimilarities import Dissimilarities
from cantortrie._measures.mass import MassDissimilarity
from cantortrie._measures.measure import Measure
from cantortrie._measures.resolve import LearnedMetric, resolve, tagged_for
from cantortrie._rules.beam import RuleSpace
from cantortrie._rules.clauses import rank_columns
from cantortrie._rules.explain import RowExplainer
from cantortrie._rules.goals import rule_of_members
from cantortrie._rules.regions import Boxes, by_content
from cantortrie._tree.box import Box

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Piles:
    """The distinct rows of a table. Two gaps are equal.

    Attributes
    ----------
    keys : ndarray of shape (n_piles,)
        Each distinct row as one value, rising.
    firsts, sizes : ndarrays of shape (n_piles,)
        The position of each one's first copy, and the number of its copies.
    """

    space: Space
    keys: NDArray[Any]
    firsts: NDArray[np.intp]
    sizes: NDArray[np.intp]

    @classmethod
    def of(cls, table: Table) -> Self:
        """Sort the rows into piles."""
        space = Space.of(table)
        return cls(space, *np.unique(_keys(space, table), return_index=True, return_counts=True))

    def n_copies(self, table: Table) -> NDArray[np.intp]:
        """Count the rows in the piles that equal each matched row."""
        keys = _keys(self.space, table)
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.sizes[at], 0)


def _keys(space: Space, table: Table) -> NDArray[Any]:
    keys = space.keys(table)
    for own, column in zip(keys, table.columns, strict=True):
        is_gap = False if column.missing is None else column.missing
        own[(own == MISSING) != is_gap] = LOWEST  # An unknown category has the key of a gap.
    return np.asarray(np.ascontiguousarray(keys.T).view(f"V{keys.itemsize * len(keys)}")[:, 0])


_OF_CLUSTERS = {
    "cluster": int, "rule": str, "box": object, "precision": float, "recall": float, "n_rows": int,
}  # fmt: skip
_OF_ROWS = {"rule": str, "box": object, "n_fitted": int}


def describe_clusters(
    table: Table, labels: NDArray[Any], *, max_conditions: int = 4
) -> "pd.DataFrame":
    """Give each cluster its shortest rule against all other rows, noise (-1) included.

    ``n_rows`` counts the cluster's rows. Precision and recall are those of the rule's box.
    """
    check_integer(max_conditions, "max_conditions", 1)
    clusters, groups = np.unique(labels, return_inverse=True)
    columns, _ = by_content(rank_columns(table), table.schema.names, groups.astype(np.int32))
    space, boxes = RuleSpace(columns) if columns else None, Boxes(table, columns)
    records = []
    for cluster in clusters[clusters >= 0]:
        is_member = labels == cluster
        clauses = rule_of_members(space, is_member, max_conditions) if space else ()
        inside = space.holds(clauses) if space and clauses else np.ones_like(is_member)
        box, hits, size = boxes.of(clauses), (inside & is_member).sum(), is_member.sum()
        records.append((cluster, _text(box), box, hits / inside.sum(), hits / size, size))
    return _frame(records, _OF_CLUSTERS)


def explain_rows(fitted: Table, rows: Table, *, max_conditions: int = 4) -> "pd.DataFrame":
    """Give each row a short rule that holds it and few fitted rows, which ``n_fitted`` counts."""
    check_integer(max_conditions, "max_conditions", 1)
    explainer, rows = RowExplainer(fitted), rows.matched_to(fitted.schema, "X")
    found = (explainer.explain(rows, row, max_conditions) for row in range(len(rows)))
    return _frame([(_text(box), box, n_fitted) for box, n_fitted in found], _OF_ROWS)


def _text(box: Box) -> str:
    return box.rule() if box.clauses() else "all rows"


def _frame(records: list[Any], types: dict[str, type]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(records, columns=list(types)).astype(types)


AnyMeasure = Measure | LearnedMetric[Any] | str | Callable[..., float] | None


class MeasureEstimator(TableEstimator):
    """An estimator that works on `Dissimilarities`, and takes the data that its measure takes."""

    measure: AnyMeasure
    n_jobs: int | None
    random_state: Any
    verbose: bool

    def _read_for_fit(self, X: Any, y: Any = None) -> Any:
        """Read a table. A sparse or precomputed matrix is checked when it is resolved."""
        if get_tags(self).target_tags.required:
            check_same_order(X, y, "y")
        if hasattr(X, "toarray") or get_tags(self).input_tags.pairwise:
            return X if hasattr(X, "shape") else np.asarray(X)
        return read_for_fit(X, stacklevel=5)

    def _default_measure(self, rows: Any) -> Measure:
        return MassDissimilarity()

    def _resolve(self, rows: Any, y: Any) -> Dissimilarities:
        """Fit any measure afresh. It sees ``y``, which may be any target, only if it must.

        A learned metric that is fitted stays so, since its labels or pairs may not be here.
        """
        measure = self._default_measure(rows) if self.measure is None else self.measure
        dissimilarities = resolve(
            rows, clone(measure) if isinstance(measure, Measure) else measure,
            y=y if get_tags(self).target_tags.required else None, argument="measure",
            n_jobs=self.n_jobs, random_state=self.random_state, verbose=self.verbose or None,
        )  # fmt: skip
        first = dissimilarities.everyone[:1]
        dissimilarities.block(first, first)  # Refuse an unknown metric, or a sparse graph, now.
        return dissimilarities

    def _keep(self, dissimilarities: Dissimilarities) -> None:
        self._dissimilarities, self.measure_ = dissimilarities, dissimilarities.metric
        self._remember(dissimilarities.schema)

    def _place(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._dissimilarities.place(X, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        return tags if self.measure is None else tagged_for(tags, self.measure)


def check_n_neighbors(n_neighbors: Any, n_rows: int, *, besides_self: bool) -> int:
    """Return a number of neighbours that the fitted rows can supply."""
    k = check_integer(n_neighbors, "n_neighbors", 1)
    if k + besides_self > n_rows:
        raise ValueError(
            f"n_neighbors = {k:,} needs at least {k + besides_self:,} rows, "
            f"but X has n_samples = {n_rows:,}"
        )
    return k


def is_auto(value: Any, name: str) -> bool:
    """Tell "auto" from a number, and refuse any other text."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be 'auto' or a number, not {value!r}")
    return isinstance(value, str)
