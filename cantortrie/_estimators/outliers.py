"""Outlier detection, by isolation and by the lowest-mass neighbours."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_number
from cantortrie._core.jobs import Workers
from cantortrie._data.estimator import TableEstimator, read_like
from cantortrie._data.table import Table
from cantortrie._estimators.base import (
    AnyMeasure,
    MeasureEstimator,
    Piles,
    check_n_neighbors,
    is_auto,
)
from cantortrie._estimators.isolation import RareValues, isolation_scores
from cantortrie._forest.grow import grow
from cantortrie._forest.splits import Splits
from cantortrie._measures.dissimilarities import Dissimilarities
from cantortrie._measures.mass import MassDissimilarity
from cantortrie._measures.mp import MpDissimilarity

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_TO_WARN = 10  # Of the outliers that contamination asks for.


@dataclass(frozen=True, eq=False)
class IsolationState:
    """What fitting an `IsolationDetector` finds: its trees, its rows and its threshold."""

    splits: Splits
    table: Table
    offset: float

    def scores(self, rows: Table, n_jobs: int | None, verbose: bool) -> NDArray[np.float64]:
        """Return minus the isolation scores of matched rows."""
        scores = isolation_scores(self.splits, rows, n_jobs, verbose)
        if self._rare_values.kept:  # The length of a path is the exponent of its score.
            scores **= self._rare_values.path_shares(rows)
        return np.negative(scores, out=scores)

    @cached_property
    def _rare_values(self) -> RareValues:
        return RareValues.of(self.splits, self.table)


@dataclass(frozen=True, eq=False)
class LMNState:
    """What fitting an `LMNDetector` finds. A precomputed or sparse X leaves no ``table``."""

    dissimilarities: Dissimilarities
    table: Table | None
    n_neighbors: int
    offset: float

    def scores(self, kth_lowest: NDArray[np.float64], rows: Table | None) -> NDArray[np.float64]:
        """Return minus the values, of which k copies of a row take only their part of its mass."""
        if rows is None or self.piles is None:
            return -kth_lowest
        k = self.n_neighbors
        return np.asarray(-kth_lowest * (k / np.maximum(self.piles.n_copies(rows) - 1, k)))

    @cached_property
    def piles(self) -> Piles | None:
        """The equal rows, if they bear on the scores."""
        if self.table is None or not _counts_copies(self.dissimilarities.metric):
            return None
        return Piles.of(self.table)


class Detector(OutlierMixin, ABC):
    """Calls a row an outlier if its score is below a threshold."""

    offset_: float

    @abstractmethod
    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Score rows. Lower is more anomalous."""

    @abstractmethod
    def export_state(self) -> IsolationState | LMNState:
        """Hand out the fitted state."""

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return each row's score minus ``offset_``, which is negative for an outlier.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> detector = ct.IsolationDetector().fit([[0]] * 9 + [[1]])
        >>> (detector.decision_function([[0], [1]]) < 0).tolist()
        [False, True]
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Return -1 for each outlier, and 1 for each other row.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.LMNDetector().fit([[0]] * 9 + [[1]]).predict([[0], [1]]).tolist()
        [1, -1]
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any, *, max_conditions: int = 4) -> "pd.DataFrame":
        """Give each row the shortest rule that holds it and few of the fitted rows.

        Parameters
        ----------
        X : array, list of rows or data frame
            Usually the few rows with the lowest scores, since each needs a search of its own.
        max_conditions : int
            The most conditions in a rule.

        Returns
        -------
        pandas.DataFrame
            A row for each of ``X``, with its index if it has one. ``rule`` is the rule as text,
            ``box`` is its `Box`, and ``n_fitted`` counts the fitted rows that it holds.

        Examples
        --------
        >>> import cantortrie as ct
        >>> detector = ct.IsolationDetector().fit([[n % 10, n % 7] for n in range(70)])
        >>> detector.explain([[5, 100]])["n_fitted"].tolist()
        [0]
        """
        import pandas as pd

        from cantortrie._estimators.base import explain_rows

        fitted = self.export_state().table
        if fitted is None:
            raise ValueError(
                "explain needs columns to write rules about, but this detector was fitted on a "
                "precomputed or sparse matrix. Fit it on an array or a data frame of the rows"
            )
        rows = read_like(fitted.schema, X, "X", type(self).__name__)
        reasons: pd.DataFrame = explain_rows(fitted, rows, max_conditions=max_conditions)
        return reasons.set_axis(X.index) if isinstance(X, pd.DataFrame) else reasons


class IsolationDetector(Detector, TableEstimator):
    """Isolation Forest (Liu, Ting and Zhou, ICDM 2008): outliers are isolated in few splits.

    A tree cannot isolate a value that its subsample lacks: a rare or new category, or a new value
    in a constant column. Such a row's path is shortened, the more so the fewer fitted rows have
    values as rare. The fitted model holds the splits, and also the rows.

    Parameters
    ----------
    n_estimators, max_samples, max_depth, n_jobs, random_state, verbose
        As for `PartitionForest`.
    contamination : "auto" or float
        The share of the fitted rows to call outliers, in (0, 0.5]; rows that tie at the threshold
        are not outliers. With "auto", an outlier is a row whose isolation score is over 0.5.

    Attributes
    ----------
    offset_ : float
        The threshold on `score_samples`.
    max_samples_ : int
        The size of each subsample.

    Examples
    --------
    >>> import cantortrie as ct
    >>> detector = ct.IsolationDetector(contamination=0.2, random_state=0)
    >>> detector.fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_samples: int | float | str = "auto",
        max_depth: int | str | None = "auto",
        contamination: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_depth = max_depth
        self.contamination = contamination
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, and set the threshold.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : ignored

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.IsolationDetector().fit([[0], [1], [3]]).offset_
        -0.5
        """
        table = self._read_for_fit(X)
        share = None if is_auto(self.contamination, "contamination") else _share(self.contamination)
        splits = grow(
            table, self.n_estimators, self.max_samples, self.max_depth,
            self.random_state, Workers(self.n_jobs, self.verbose),
        )  # fmt: skip
        state = IsolationState(splits, table, offset=-0.5)
        if share is not None:
            scores = state.scores(table, self.n_jobs, self.verbose)
            state = replace(state, offset=float(np.quantile(scores, share)))
        return self.import_state(state)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return minus each row's isolation score, in [-1, 0). Lower is more anomalous.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> detector = ct.IsolationDetector().fit([[0], [0], [0], [1]])
        >>> detector.score_samples([[0], [1]]).round(2).tolist()
        [-0.44, -0.69]
        """
        table = self._read(X)
        return self._state.scores(table, self.n_jobs, self.verbose)

    def export_state(self) -> IsolationState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: IsolationState) -> Self:
        """Take in a fitted state."""
        self._state, self.max_samples_, self.offset_ = state, state.splits.sample_size, state.offset
        self._remember(state.splits.space.schema)
        return self


class LMNDetector(Detector, MeasureEstimator):
    """Find outliers by the dissimilarity to their k-th nearest row (M-kNN; Ting et al., KDD 2016).

    A fitted row is not its own neighbour, whenever it is scored: a row that the measure cannot
    tell from some fitted rows leaves one of them out. So ``fit_predict(X)`` equals
    ``fit(X).predict(X)``, and one threshold serves both fitted and new rows.

    Equal rows make each other normal. Plain mass and m_p would count a pile of them against its own
    rows, so those are fitted on the distinct rows, and the copies of a row share its mass: with
    c > k other copies, a row scores k / c of its dissimilarity to itself.

    Parameters
    ----------
    measure : measure, str or callable, optional
        By default, `MassDissimilarity`. A copy is fitted. Or a scikit-learn
        metric's name, a function of two rows, or "precomputed" for a dense matrix.
    n_neighbors : int
        It should exceed the size of any group of outliers. The authors use a tenth of the rows.
    contamination : float
        The share of the fitted rows to call outliers, in (0, 0.5]; rows that tie at the threshold
        are not outliers.
    n_jobs, random_state, verbose
        If set, they override the measure's.

    Attributes
    ----------
    offset_ : float
        The threshold on `score_samples`.
    measure_ : measure, str or callable

    Examples
    --------
    >>> import cantortrie as ct
    >>> detector = ct.LMNDetector(n_neighbors=2, contamination=0.2, random_state=0)
    >>> detector.fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        measure: AnyMeasure = None,
        *,
        n_neighbors: int = 5,
        contamination: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.measure = measure
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the measure, and set the threshold.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.LMNDetector(n_neighbors=1, contamination=0.5).fit([[0], [0], [0], [1]]).offset_
        -0.25
        """
        self.fit_predict(X, y)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int64]:
        """Fit, and return -1 for each outlier and 1 for each other row, in one search.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.LMNDetector(n_neighbors=1).fit_predict([[0], [0], [0], [1]]).tolist()
        [1, 1, 1, -1]
        """
        share = _share(self.contamination)
        rows = self._read_for_fit(X, y)
        dissimilarities = self._resolve(rows, y)
        k = check_n_neighbors(self.n_neighbors, dissimilarities.n_rows, besides_self=True)
        state = LMNState(dissimilarities, rows if isinstance(rows, Table) else None, k, np.nan)
        scores = state.scores(dissimilarities.nearest(k)[0][:, -1], state.table)
        self.import_state(replace(state, offset=float(np.quantile(scores, share))))
        if scores.min() == self.offset_ < scores.max() and share * len(scores) >= _FEWEST_TO_WARN:
            warnings.warn(
                f"no row is an outlier, because {np.count_nonzero(scores == self.offset_):,} rows "
                "tie for the worst score. Use a finer measure: a higher n_bins or max_samples",
                stacklevel=2,
            )
        return np.where(scores < self.offset_, -1, 1)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return minus each row's k-th lowest dissimilarity. Lower is more anomalous.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> detector = ct.LMNDetector(n_neighbors=1).fit([[0], [0], [0], [1]])
        >>> detector.score_samples([[0], [1]]).tolist()
        [-0.25, -1.0]
        """
        rows = None if self.export_state().piles is None else self._read(X)
        placed, k = self._place(X if rows is None else rows), self._state.n_neighbors
        kth, next_one = self._dissimilarities.nearest_to(placed, k + 1)[0][:, -2:].T
        counted_itself = self._dissimilarities.to_own_copy(placed) <= kth
        return self._state.scores(np.where(counted_itself, next_one, kth), rows)

    def export_state(self) -> LMNState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: LMNState) -> Self:
        """Take in a fitted state."""
        self._state, self.offset_ = state, state.offset
        self._keep(state.dissimilarities)
        return self

    def _resolve(self, rows: Any, y: Any) -> Dissimilarities:
        """Count each pile once, lest its mass make its own rows, and those beside it, odd."""
        if not isinstance(rows, Table) or not _counts_copies(self.measure):
            return super()._resolve(rows, y)
        distinct = super()._resolve(rows.take(np.sort(Piles.of(rows).firsts)), y)
        if distinct.n_rows == len(rows):
            return distinct
        return distinct.among(distinct.place(rows, type(self).__name__))


def _counts_copies(measure: AnyMeasure) -> bool:
    """Tell whether a row grows less like itself with each copy. Class-aware mass stays at 0."""
    return measure is None or (
        isinstance(measure, MassDissimilarity | MpDissimilarity)
        and not get_tags(measure).target_tags.required
    )


def _share(contamination: Any) -> float:
    share = check_number(contamination, "contamination", -np.inf)
    if not 0 < share <= 0.5:
        raise ValueError(f"contamination must be above 0 and at most 0.5, not {contamination}")
    return share
