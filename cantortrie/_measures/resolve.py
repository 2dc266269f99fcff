"""Metrics that are learned from labels or pairs, and rows under them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.jobs import Workers
from cantortrie._data.estimator import TableEstimator, read_like
from cantortrie._data.read import numeric, read_mixed
from cantortrie._data.table import Schema, Table
from cantortrie._data.text import warn_of_suspect_text
from cantortrie._forest.splits import Cells
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices
from cantortrie._measures.given import Points, given, to_floats
from cantortrie._measures.measure import Measure, MeasureState
from cantortrie._measures.search import Pairs, check_matrix, matrix


@dataclass(frozen=True, eq=False)
class MeasuredState:
    """A fitted measure, and the cells of the rows, unless those are its own."""

    measure: Measure
    cells: Cells | None
    n_jobs: int | None


class Measured(Dissimilarities):
    """A fitted measure's own rows, or others, placed in its cells. Ties go to the lower row."""

    is_bounded = True

    def __init__(self, measure: Measure, others: Table | None, n_jobs: int | None) -> None:
        self.metric, self.state = measure, measure.export_state()
        self._as_fitted = copy.copy(measure)  # The caller may fit the measure again.
        self.workers = Workers(measure.n_jobs if n_jobs is None else n_jobs, measure.verbose)
        self.schema = self.state.partitions.space.schema
        self.placed = (
            self.state.cells if others is None else self.place(others, type(measure).__name__)
        )
        self.n_rows = len(self.placed)
        if others is not None:
            self.state = self._state_of(self.placed)

    def export_state(self) -> MeasuredState:
        """Hand out the state."""
        are_own = self.state is self._as_fitted.export_state()
        return MeasuredState(self._as_fitted, None if are_own else self.placed, self.workers.n_jobs)

    def import_state(self, state: MeasuredState) -> Self:
        """Take in a state."""
        Measured.__init__(self, state.measure, None, state.n_jobs)
        if state.cells is not None:
            self.placed, self.n_rows = state.cells, len(state.cells)
            self.state = self._state_of(state.cells)
        return self

    def place(self, X: Any, estimator: str) -> Cells:
        """Find the cells of new rows."""
        return self.state.partitions.cells(read_like(self.schema, X, "X", estimator), self.workers)

    def among(self, placed: Any) -> Self:
        """Search the other rows' cells too."""
        other = super().among(placed)
        other.state = self._state_of(placed)
        return other

    def nearest_to(
        self, placed: Any, k: int, left_out: Indices | None = None
    ) -> tuple[Floats, Indices]:
        """Search the measure's index."""
        return self.state.search(placed, self.workers, left_out).nearest(k)

    def within(self, radius: float) -> Iterator[Pairs]:
        """Search the measure's index."""
        return self.state.search(None, self.workers).within(float(radius))

    def _between(self, rows: Any, columns: Any) -> Floats:
        return matrix(self.state.pair_values, rows, columns, Workers(self.workers.n_jobs))

    def _state_of(self, cells: Cells) -> MeasureState:
        return MeasureState(self.state.partitions, self.state.pair_values, cells, len(cells))


class LearnedState(Protocol):
    """What fitting a metric finds: where rows lie, and how far apart such points are."""

    @property
    def schema(self) -> Schema:
        """The fitted columns."""

    @property
    def is_euclidean(self) -> bool:
        """Whether `between` is Euclidean distance, which a tree can search."""

    def points(self, values: Floats) -> Floats:
        """Put rows of numbers in the form that is compared."""

    def between(self, rows: Floats, columns: Floats) -> Floats:
        """Return a new array with the values between two sets of points."""


State = TypeVar("State", bound=LearnedState)


class LearnedMetric(TableEstimator, Generic[State]):
    """A dissimilarity of complete numeric rows. Its ``fit`` ends with `import_state`."""

    def dissimilarity(self, X: Any, Y: Any = None) -> Floats:
        """Return the dissimilarity of every row of ``X`` to every row of ``Y``.

        A value depends on its two rows and the fitted model alone. A matrix that cannot fit in
        memory is refused.

        Parameters
        ----------
        X : array, list of rows or data frame
        Y : array, list of rows or data frame, optional
            By default, ``X``.

        Returns
        -------
        ndarray of shape (len(X), len(Y))

        Examples
        --------
        >>> from cantortrie.maps import FisherMetric
        >>> metric = FisherMetric().fit([[0], [1], [2], [3]], list("aabb"))
        >>> within, across = metric.dissimilarity([[1]], [[0], [2]])[0]
        >>> bool(within < across)
        True
        """
        rows = self._points(X)
        columns = rows if Y is None or Y is X else self._points(Y, "Y")
        check_matrix(len(rows), len(columns))
        return self._state.between(rows, columns)

    def export_state(self) -> State:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: State) -> Self:
        """Take in a fitted state."""
        self._state: State = state
        self._remember(state.schema)
        return self

    def _points(self, X: Any, argument: str = "X") -> Floats:
        return _placed(self.export_state(), X, argument, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.target_tags.required = False, True
        return tags


@dataclass(frozen=True, eq=False)
class LearnedRows:
    """A fitted metric, and some rows as its points."""

    metric: LearnedMetric[Any]
    points: Floats
    n_jobs: int | None


class Learned(Dissimilarities):
    """Rows under a fitted `LearnedMetric`."""

    def __init__(self, metric: LearnedMetric[Any], rows: Table, n_jobs: int | None) -> None:
        self.metric, self.state = metric, metric.export_state()
        self.schema = self.state.schema
        self.placed = self.place(rows, type(metric).__name__)
        self.n_rows, self.n_jobs = len(self.placed), n_jobs

    def export_state(self) -> LearnedRows:
        """Hand out the state, even if the metric has been fitted again since."""
        metric = copy.copy(self.metric).import_state(self.state)
        return LearnedRows(metric, self.placed, self.n_jobs)

    def import_state(self, state: LearnedRows) -> Self:
        """Take in a state."""
        self.metric, self.state = state.metric, state.metric.export_state()
        self.schema, self.placed = self.state.schema, state.points
        self.n_rows, self.n_jobs = len(state.points), state.n_jobs
        return self

    @cached_property
    def index(self) -> Points | None:
        """A search of the points, if their distance is Euclidean."""
        return Points(self.placed, "euclidean", self.n_jobs) if self.state.is_euclidean else None

    def place(self, X: Any, estimator: str) -> Floats:
        """Read new rows, and turn them into the metric's points."""
        return _placed(self.state, X, "X", estimator)

    def nearest_to(
        self, placed: Any, k: int, left_out: Indices | None = None
    ) -> tuple[Floats, Indices]:
        """Search the index, if there is one."""
        if self.index is None:
            return super().nearest_to(placed, k, left_out)
        return self.index.nearest_to(placed, k, left_out)

    def within(self, radius: float) -> Iterator[Pairs]:
        """Search the index, if there is one."""
        return super().within(radius) if self.index is None else self.index.within(radius)

    def _between(self, rows: Any, columns: Any) -> Floats:
        check_matrix(len(rows), len(columns))
        values: Floats = self.state.between(rows, columns)
        return values


def _placed(state: LearnedState, X: Any, argument: str, estimator: str) -> Floats:
    table = numeric(read_like(state.schema, X, argument, estimator), argument)
    return state.points(to_floats(table)) + 0.0  # -0 has other bytes than 0.


def resolve(
    X: Any,
    metric: Any,
    *,
    y: Any = None,
    similarity: bool = False,
    argument: str = "metric",
    **options: Any,
) -> Dissimilarities:
    """Return the dissimilarities among the rows of ``X``.

    A measure or learned metric that is not fitted is copied, and fitted on ``X`` and ``y``. The
    ``options`` that are not None, such as ``n_jobs`` and ``random_state``, override its own.
    """
    if _is_precomputed(metric):
        return given(X, signed=similarity)
    if similarity:
        raise ValueError("similarity=True needs a matrix of them, and metric='precomputed'")
    n_jobs = Workers(options.get("n_jobs")).n_jobs
    metric = _unfrozen(metric)
    if not isinstance(metric, Measure | LearnedMetric):
        if isinstance(metric, type) or not (isinstance(metric, str) or callable(metric)):
            raise TypeError(
                f"{argument} must be a scikit-learn metric, 'precomputed', or a measure such as "
                f"MassDissimilarity(), not {metric!r}"
            )
        return Points(X, metric, n_jobs)
    rows = read_mixed(X)
    if _is_learned(metric):  # The copy keeps this state if the caller fits the metric again.
        return Learned(copy.copy(metric), rows, n_jobs)
    if hasattr(metric, "n_samples_fit_"):
        return Measured(metric, rows, n_jobs)
    if rows is not X:  # Else an estimator has read it, and warned.
        warn_of_suspect_text(rows, stacklevel=4)
    if y is None and get_tags(metric).target_tags.required:
        raise ValueError(
            "the measure needs labels: it requires y to be passed, but the target y is None. "
            "For a function that takes no y, fit it first, with them"
        )
    known = metric.get_params()
    options = {
        name: value for name, value in options.items() if name in known and value is not None
    }
    fitted = clone(metric).set_params(**options).fit(rows, y)
    if isinstance(fitted, LearnedMetric):
        return Learned(fitted, rows, n_jobs)
    return Measured(fitted, None, n_jobs)


def tagged_for(tags: Tags, metric: Any, similarity: bool = False) -> Tags:
    """Make an estimator's tags say that it takes the data that its metric takes."""
    metric = _unfrozen(metric)
    if isinstance(metric, Measure | LearnedMetric):
        of_measure = get_tags(metric)
        tags.input_tags = of_measure.input_tags
        tags.target_tags.required = of_measure.target_tags.required and not _is_learned(metric)
    else:
        is_given = _is_precomputed(metric)
        tags.input_tags.allow_nan = False
        tags.input_tags.positive_only = is_given and not similarity
        tags.input_tags.pairwise, tags.input_tags.sparse = is_given, not is_given
    return tags


def _is_precomputed(metric: Any) -> bool:
    return isinstance(metric, str) and metric == "precomputed"


def _is_learned(metric: Any) -> bool:
    return isinstance(metric, LearnedMetric) and hasattr(metric, "n_features_in_")


def _unfrozen(metric: Any) -> Any:
    """Open scikit-learn's ``FrozenEstimator``, which carries a learned metric through `clone`."""
    is_frozen = isinstance(metric, FrozenEstimator) and _is_learned(metric.estimator)
    return metric.estimator if is_frozen else metric
