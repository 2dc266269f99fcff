"""Targeted Projection Pursuit (Faith, Mintram and Angelova, 2006)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, special
from scipy.spatial.distance import pdist, squareform
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_flag, check_integer, check_number
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.labels import check_same_order
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Schema
from cantortrie._measures.dissimilarities import Floats
from cantortrie._measures.given import check_scale, to_floats
from cantortrie.maps._inputs import averaging, column_ranges, read_classes, read_numbers

_PENALTIES = np.logspace(-8, 2, 41)  # In units of the mean squared singular value.
_ROUNDING = 1e-10
_LEAST_SPREAD = 1e-6  # The share of an axis's variance that is taken to lie within classes.
_ROUNDS = 100


def principal_axes(rows: Floats, n_axes: int) -> Floats:
    """Return unit columns, and zeros for the axes that the rows do not have."""
    axes = _svd(rows)[2][:n_axes]
    signs = np.sign(axes[np.arange(len(axes)), abs(axes).argmax(axis=1)])
    return np.pad(axes.T * signs, ((0, 0), (0, n_axes - len(axes))))


def ridge(
    rows: Floats, target: Floats, alpha: float | None, *, centred: bool
) -> tuple[Floats, Floats, float]:
    """Return the weights, each row's error when it is left out, and the penalty.

    If both sides were ``centred``, each row had a part in the means, which its error allows for.
    """
    left, roots, right = _svd(rows)
    if not len(roots):
        raise ValueError("the chosen rows are at the mean of X, where no linear map moves them")
    along, shares = left.T @ target, left**2
    unreached = target - left @ along
    slack = np.maximum(1 - centred / len(rows) - shares.sum(axis=1), 0)
    unreached[slack < _ROUNDING] = slack[slack < _ROUNDING] = 0

    def errors(penalty: float) -> Floats:
        lost = penalty / (roots**2 + penalty)
        return np.asarray((unreached + (left * lost) @ along) / (slack + shares @ lost)[:, None])

    penalties = _PENALTIES * np.mean(roots**2)
    if alpha is None:
        losses = np.array([(errors(penalty) ** 2).sum() for penalty in penalties])
        # One row ties them all, and should then reach its target.
        alpha = float(penalties[(losses <= losses.min() * (1 + _ROUNDING)).argmax()])
    weights = right.T @ ((roots / (roots**2 + alpha))[:, None] * along)
    return weights, errors(max(alpha, penalties[0])), alpha


def part_classes(
    rows: Floats, codes: NDArray[np.int32], view: Floats, alpha: float | None, *, fresh: bool
) -> tuple[Floats, float]:
    """Return weights that part the classes, starting from the rows' places in a view."""
    n_axes, mean_of = view.shape[1], averaging(codes)
    shares = np.bincount(codes) / len(codes)
    # Any target that is constant on classes is a mix of these, so one solution serves all rounds.
    members = (codes[:, None] == np.arange(len(shares))) - shares
    weights, errors, alpha = ridge(rows, members, alpha, centred=True)
    # Fitted rows would look well parted in any direction, so spreads come from left-out ones.
    unseen = members * len(rows) / (len(rows) - 1) - errors
    whitening = _whitening(rows @ weights, unseen - (mean_of @ unseen)[codes])
    centroids = mean_of @ unseen @ whitening
    centroids -= shares @ centroids
    axes = linalg.svd(np.sqrt(shares)[:, None] * centroids, full_matrices=False)[2][:n_axes].T
    if whitening.shape[1] > n_axes:
        starts = [_aim(centroids, shares, mean_of @ view), *([axes] if fresh else [])]
        found = (each for start in starts for each in _pursue(centroids, shares, start))
        axes = min(found, key=lambda each: _overlap(centroids @ each, shares))
    weights = _filled(rows, weights @ whitening @ axes, n_axes)
    if fresh:
        return weights * np.where(mean_of[[0]] @ rows @ weights > 0, -1, 1), alpha
    return weights @ linalg.orthogonal_procrustes(rows @ weights, view)[0], alpha


def _svd(rows: Floats) -> tuple[Floats, Floats, Floats]:
    left, roots, right = linalg.svd(rows, full_matrices=False)
    kept = roots > _ROUNDING * roots.max(initial=0)
    return left[:, kept], roots[kept], right[kept]


def _whitening(fitted: Floats, deviations: Floats) -> Floats:
    """Return the axes along which fitted rows vary, scaled to unit spread within classes."""
    if abs(fitted).max() < _ROUNDING**2:  # The classes have one mean.
        return np.zeros((fitted.shape[1], 0))
    _, roots, right = _svd(fitted)
    basis = right.T / roots * np.sqrt(len(fitted))
    within = deviations @ basis
    variances, vectors = linalg.eigh(within.T @ within / len(fitted))
    return np.asarray(basis @ vectors / np.sqrt(np.maximum(variances, _LEAST_SPREAD)))


def _pursue(centroids: Floats, shares: Floats, axes: Floats) -> list[Floats]:
    """Push the centroids apart and aim at them, again and again. Return every view on the way."""
    found = [axes]
    for _ in range(_ROUNDS):
        places = centroids @ found[-1]
        # The 1 is a class's own spread, and keeps the push finite where centroids meet.
        pushes = squareform(1 / (1 + pdist(places, "sqeuclidean")))
        moved = places + pushes.sum(axis=1)[:, None] * places - pushes @ places
        found.append(_aim(centroids, shares, moved))
    return found


def _aim(centroids: Floats, shares: Floats, places: Floats) -> Floats:
    """Aim each class's rows at its place by least squares, and rescale to unit spread."""
    weighted = centroids.T * shares
    solved = np.linalg.solve(np.eye(len(weighted)) + weighted @ centroids, weighted @ places)
    return np.asarray(linalg.polar(solved)[0])


def _overlap(places: Floats, shares: Floats) -> float:
    """Bound the errors among normal classes of unit spread, by summing over their pairs."""
    errors = squareform(special.ndtr(-pdist(places) / 2))
    return float(np.sqrt(shares) @ errors @ np.sqrt(shares))


def _filled(rows: Floats, weights: Floats, n_axes: int) -> Floats:
    """Give the axes that the classes do not need to the greatest variation that is left."""
    if weights.shape[1] == n_axes:
        return weights
    view = rows @ weights
    explained = np.linalg.lstsq(view, rows)[0]
    spare = principal_axes(rows - view @ explained, n_axes - weights.shape[1])
    spare -= weights @ (explained @ spare)
    spreads = (rows @ spare).std(axis=0)
    is_real = spreads > _ROUNDING**0.5 * rows.std()
    return np.hstack([weights, spare / np.where(is_real, spreads, np.inf)])


@dataclass(frozen=True, eq=False)
class ProjectionState:
    """The view ``(X - mean) / units @ weights + offset``, and the penalty that led to it."""

    schema: Schema
    mean: Floats
    units: Floats
    weights: Floats
    offset: Floats
    alpha: float = 0.0


class TargetedProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Find the linear view of a table that parts its classes, or comes nearest to a given view.

    With many columns, almost any view can be had of the fitted rows, so judge it on others.
    X is dense, and has no gaps or categories.

    Parameters
    ----------
    n_components : int
    alpha : float or "auto"
        The ridge penalty, by default the one with the least leave-one-out error. With 0, the
        rows come as near to the target as they can.
    scale : bool
        Divide each column by its standard deviation, so that units do not matter.
    warm_start : bool
        Make `fit` continue from the current view, and not from the principal components.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map, in the data's units. The view is ``(X - mean_) @ components_.T + offset_``.
    mean_ : ndarray of shape (n_features,)
    offset_ : ndarray of shape (n_components,)
    alpha_ : float

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from cantortrie import maps
    >>> X, y = load_wine(return_X_y=True)
    >>> maps.TargetedProjection().fit_transform(X, y).shape
    (178, 2)
    """

    def __init__(
        self,
        *,
        n_components: int = 2,
        alpha: float | str = "auto",
        scale: bool = True,
        warm_start: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.scale = scale
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any = None, *, target: Any = None, rows: Any = None) -> Self:
        """Part the classes, or aim at a target. With neither, keep the starting view.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence of labels, or two-dimensional array, optional
            A table of floats, or one with several columns, is taken as ``target``.
        target : array of shape (n_rows, n_components), optional
            A place for each row of X, or for each of ``rows``.
        rows : positions or boolean mask, optional
            Aim only these rows at the target. The others follow as the linear map takes them.

        Examples
        --------
        >>> from cantortrie import maps
        >>> X = [[0, 0], [1, 0], [0, 1], [3, 3]]
        >>> view = maps.TargetedProjection(alpha=0).fit(X, target=[[5, 6]], rows=[3])
        >>> view.transform([[3, 3]]).round(6).tolist()
        [[5.0, 6.0]]
        """
        is_auto = isinstance(self.alpha, str) and self.alpha == "auto"
        alpha = None if is_auto else check_number(self.alpha, "alpha", 0, 1e300)
        if y is not None and target is not None:
            raise ValueError("give y or target, not both")
        if _is_view(y):
            y, target = None, y
        if rows is not None and target is None:
            raise ValueError("rows chooses the rows to aim at a target, but there is no target")
        fresh = not (check_flag(self.warm_start, "warm_start") and hasattr(self, "_state"))
        values, schema = self._numbers(X, None if fresh else self._state.schema)
        check_memory(40 * values.size, "the projection", "Fit fewer rows")
        state = self._first_view(values, schema) if fresh else self._state
        if self.n_components != len(state.offset):
            raise ValueError(f"n_components must stay {len(state.offset)} for a warm start")
        scaled = (values - state.mean) / state.units
        if target is not None:
            check_same_order(X, target if rows is None else None, "target")
            state = _aimed(state, scaled, target, rows, alpha)
        elif y is not None:
            state = _parted(state, scaled, read_classes(X, y, len(scaled))[1], alpha, fresh)
        return self.import_state(state)

    def transform(self, X: Any) -> Floats:
        """Return the rows' places in the view.

        Parameters
        ----------
        X : array, list of rows or data frame

        Returns
        -------
        ndarray of shape (len(X), n_components)

        Examples
        --------
        >>> from cantortrie import maps
        >>> view = maps.TargetedProjection(n_components=1, alpha=0)
        >>> view.fit([[0], [1], [2]], target=[[10], [20], [30]]).transform([[5]]).round(6).tolist()
        [[60.0]]
        """
        values = self._numbers(X, self.export_state().schema)[0]
        return np.asarray((values - self.mean_) @ self.components_.T + self.offset_)

    def export_state(self) -> ProjectionState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: ProjectionState) -> Self:
        """Take in a fitted state."""
        self._state, self.alpha_, self._n_features_out = state, state.alpha, len(state.offset)
        self.mean_, self.offset_ = state.mean, state.offset
        self.components_ = state.weights.T / state.units
        self._remember(state.schema)
        return self

    def _numbers(self, X: Any, fitted: Schema | None) -> tuple[Floats, Schema]:
        if sparse.issparse(X):
            raise TypeError("X is sparse, and dense data is needed: use .toarray()")
        return read_numbers(X, type(self).__name__, fitted)

    def _first_view(self, values: Floats, schema: Schema) -> ProjectionState:
        n_axes = check_integer(self.n_components, "n_components", 1)
        if n_axes > values.shape[1]:
            raise ValueError(f"n_components is {n_axes}, but X has {values.shape[1]} feature(s)")
        ranges = column_ranges(values)
        mean = np.where(ranges > 0, values.mean(axis=0), values[0])  # A mean may be rounded.
        units = np.ones(len(mean))
        if check_flag(self.scale, "scale"):
            at = ranges > 0  # Dividing by the range first keeps tiny squares from vanishing.
            units[at] = ((values - mean)[:, at] / ranges[at]).std(axis=0) * ranges[at]
        weights = principal_axes((values - mean) / units, n_axes)
        return ProjectionState(schema, mean, units, weights, np.zeros(n_axes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


def _is_view(y: Any) -> bool:
    if y is None or (array := np.asarray(y)).ndim != 2:
        return False
    return bool(array.shape[1] > 1 or array.dtype.kind == "f")


def _aimed(
    state: ProjectionState, scaled: Floats, target: Any, rows: Any, alpha: float | None
) -> ProjectionState:
    places, chosen = to_floats(read_numeric(target, "target")), _positions(rows, len(scaled))
    check_scale(abs(places).max(), "target")
    if len(places) == len(scaled) != len(chosen):
        places = places[chosen]
    if places.shape != (wanted := (len(chosen), len(state.offset))):
        raise ValueError(
            f"the target must have the shape {wanted}, a row for each chosen row and "
            f"n_components columns, not {places.shape}"
        )
    # A few rows would meet their target by shifting the whole view, so only all of them may.
    shifts = len(np.unique(chosen)) == len(scaled) > 1
    scaled = scaled[chosen]
    missed = places - scaled @ state.weights - state.offset
    centre, shift = shifts * scaled.mean(axis=0), shifts * missed.mean(axis=0)
    change, _, alpha = ridge(scaled - centre, missed - shift, alpha, centred=shifts)
    offset = state.offset + shift - centre @ change
    return replace(state, weights=state.weights + change, offset=offset, alpha=alpha)


def _parted(
    state: ProjectionState, scaled: Floats, codes: NDArray[Any], alpha: float | None, fresh: bool
) -> ProjectionState:
    n_classes = int(codes.max()) + 1
    if n_classes == len(codes):
        raise ValueError("every class has only one row. Are the labels ids, not classes?")
    check_memory(64 * n_classes * len(codes), f"parting {n_classes:,} classes", "Use fewer")
    column_ranges(scaled)  # A warm start has not yet refused equal rows.
    scaled = scaled - scaled.mean(axis=0)
    weights, alpha = part_classes(scaled, codes, scaled @ state.weights, alpha, fresh=fresh)
    return replace(state, weights=weights, alpha=alpha)


def _positions(rows: Any, n_rows: int) -> NDArray[np.intp]:
    if rows is None:
        return np.arange(n_rows)
    given = np.atleast_1d(rows)
    if given.dtype == bool and given.shape == (n_rows,):
        given = np.flatnonzero(given)
    if not given.size:
        raise ValueError("rows chooses no row")
    if given.ndim != 1 or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n_rows:
        raise ValueError(
            f"rows must be positions from 0 to {n_rows - 1:,}, or a mask of {n_rows:,} booleans"
        )
    return given.astype(np.intp)
