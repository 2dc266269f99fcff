"""Evening out density, so that one radius suits all clusters."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_integer, check_number
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.read import numeric, read_numeric
from cantortrie._data.table import Schema
from cantortrie._measures.dissimilarities import Floats, row_blocks
from cantortrie._measures.given import Matrix, to_floats
from cantortrie._measures.resolve import resolve

MAX_SHIFTED_ROWS = 20_000
_MOST_STEPS = 1_000_000
_ROUNDING = 1e-12  # A value that lies on a border, as 0.3 does on 0.1 + 0.2, counts as inside.


@dataclass(frozen=True, eq=False)
class ReScaleState:
    """Each column's least and greatest value, and what each step between them becomes."""

    schema: Schema
    ends: Floats
    levels: Floats


class ReScale(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Stretch each column where it is dense (Zhu, Ting and Carman, 2016).

    A value becomes its column's smoothed cumulative count, from 0 to 1. That is a step function,
    so close values merge. Values beyond the fitted range go to its ends. A constant column is 0.

    Parameters
    ----------
    eta : float
        The reach of the smoothing, as a share of the column's range.
    n_steps : int
        The number of steps over that range.

    Examples
    --------
    >>> from cantortrie.proximity import ReScale
    >>> (12 * ReScale(eta=0.2, n_steps=10).fit_transform([[0], [1], [3], [7]])).ravel().tolist()
    [0.0, 2.0, 7.0, 12.0]
    """

    def __init__(self, eta: float = 0.1, *, n_steps: int = 100) -> None:
        self.eta = eta
        self.n_steps = n_steps

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the rows near each step.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : ignored

        Examples
        --------
        >>> from cantortrie.proximity import ReScale
        >>> ReScale().fit([[0, 5], [1, 5]]).n_features_in_
        2
        """
        reach, table = _check_eta(self.eta) + _ROUNDING, numeric(self._read_for_fit(X), "X")
        n_steps = check_integer(self.n_steps, "n_steps", 1, _MOST_STEPS)
        check_memory(16 * n_steps * len(table.columns), "the steps", "Lower n_steps")
        points, grid = to_floats(table), np.arange(n_steps + 1) / n_steps
        near = [
            column.searchsorted(grid + reach) - column.searchsorted(grid - reach)
            for column in np.sort(_to_unit(points, points).T)
        ]
        totals = np.cumsum(near, axis=1, dtype=float).T
        ends = np.stack([points.min(axis=0), points.max(axis=0)])
        levels = _to_unit(totals, totals) * (ends[0] < ends[1])
        return self.import_state(ReScaleState(table.schema, ends, levels))

    def transform(self, X: Any) -> Floats:
        """Return the rescaled rows.

        Parameters
        ----------
        X : array, list of rows or data frame

        Examples
        --------
        >>> from cantortrie.proximity import ReScale
        >>> ReScale().fit([[0], [1], [3]]).transform([[-1], [9]]).tolist()
        [[0.0], [1.0]]
        """
        state = self.export_state()
        points = to_floats(numeric(self._read(X), "X")).clip(*state.ends)
        steps = (_to_unit(points, state.ends) + _ROUNDING) * (len(state.levels) - 1)
        return np.take_along_axis(state.levels, steps.astype(np.intp), axis=0)

    def export_state(self) -> ReScaleState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: ReScaleState) -> Self:
        """Take in a fitted state."""
        self._state = state
        self._remember(state.schema)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


def dscale(
    X: Any, eta: float = 0.2, *, metric: Any = "euclidean", n_dimensions: float | None = None
) -> Floats:
    """Stretch each row's distances until its density is the usual one (Zhu, Ting, Angelova, 2018).

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    eta : float
        The radius at which density is measured, as a share of the greatest distance.
    metric : str, callable or measure
    n_dimensions : float, optional
        By default, the number of columns. A precomputed matrix needs it.

    Returns
    -------
    ndarray of shape (n_rows, n_rows)
        From 0 to 1, with a diagonal of 0. It is not symmetric: a row holds that row's view of the
        others, in unchanged order.

    Examples
    --------
    >>> from cantortrie.proximity import dscale
    >>> dscale([0, 1, 3, 7], eta=0.2)[0].round(6).tolist()
    [0.0, 0.357143, 0.642857, 1.0]
    """
    eta, dissimilarities = _check_eta(eta), resolve(X, metric)
    if n_dimensions is None and isinstance(dissimilarities, Matrix):
        raise ValueError("a precomputed X needs n_dimensions, the number of columns of its data")
    dimensions = len(dissimilarities.schema.fields) if n_dimensions is None else n_dimensions
    dimensions = check_number(dimensions, "n_dimensions", 1)
    values = dissimilarities.matrix("ReScale needs no matrix")
    np.fill_diagonal(values, 0)
    values /= values.max() or 1
    for rows in row_blocks(*values.shape):
        values[rows] = _stretched(values[rows], eta, dimensions)
    return values


def cdf_transform_shift(
    X: Any, eta: float = 0.1, *, tol: float = 0.01, max_iter: int = 50
) -> Floats:
    """Move the rows until their density is even (Zhu, Ting, Carman and Angelova, 2021).

    In each round, every row pushes or pulls the others to their `dscale` distances. A round takes
    quadratic time, so the limit is 20,000 rows. There is no map for new rows.

    Parameters
    ----------
    X : array, list of rows or data frame
    eta : float
        As for `dscale`.
    tol : float
        Stop once a round moves the values by at most this, on average.
    max_iter : int
        The most rounds. If they end first, there is a ``ConvergenceWarning``.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        Each column runs from 0 to 1, or is 0 if it is constant.

    Examples
    --------
    >>> from cantortrie.proximity import cdf_transform_shift
    >>> cdf_transform_shift([0, 1, 3, 7], eta=0.2, tol=0.1).ravel().round(6).tolist()
    [0.0, 0.226804, 0.558763, 1.0]
    """
    eta, tol = _check_eta(eta), check_number(tol, "tol", 0)
    n_rounds, points = check_integer(max_iter, "max_iter", 1), to_floats(read_numeric(X))
    if len(points) > MAX_SHIFTED_ROWS:
        raise ValueError(
            f"each round takes quadratic time, and X has {len(points):,} rows; the limit is "
            f"{MAX_SHIFTED_ROWS:,}. Use ReScale"
        )
    points = _to_unit(points, points)
    for _ in range(n_rounds):
        before, moved = points, _shifted(points, eta)
        points = _to_unit(moved, moved)
        if (change := np.abs(points - before).mean()) <= tol:
            return points
    warnings.warn(
        f"the rows still moved by {change:.3g} in round {n_rounds}: raise max_iter or tol",
        ConvergenceWarning,
        stacklevel=2,
    )
    return points


def _shifted(points: Floats, eta: float) -> Floats:
    blocks = row_blocks(len(points), len(points))
    widest = max(cdist(points[rows], points).max() for rows in blocks) or 1
    total = np.zeros_like(points)
    for rows in blocks:
        shares = cdist(points[rows], points) / widest
        stretched = _stretched(shares, eta, points.shape[1])
        factors = np.divide(stretched, shares, out=np.ones_like(shares), where=shares > 0)
        total += factors.sum(axis=0)[:, None] * points - factors.T @ points[rows]
    return total  # The mean position is left out, since scaling would undo it.


def _stretched(shares: Floats, eta: float, n_dimensions: float) -> Floats:
    is_near = shares <= eta + _ROUNDING
    radius = is_near.mean(axis=1, keepdims=True) ** (1 / n_dimensions)
    beyond = 1 - (1 - shares) * (1 - radius) / (1 - eta)
    return np.asarray(np.where(is_near, np.minimum(shares / eta, 1) * radius, beyond))


def _to_unit(points: Floats, model: Floats) -> Floats:
    """Min-max scale by a model's range, in halves so that it cannot overflow."""
    low, high = model.min(axis=0) / 2, model.max(axis=0) / 2
    return np.asarray((points / 2 - low) / np.where(low < high, high - low, 1))


def _check_eta(eta: Any) -> float:
    if not 0 < check_number(eta, "eta", -np.inf) < 1:
        raise ValueError(f"eta must lie strictly between 0 and 1, not {eta}")
    return float(eta)
