"""An ensemble of randomly projected Fisher discriminants (Durrant and Kabán, 2015)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cantortrie._core.checks import check_flag, check_integer, generator
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.table import Schema
from cantortrie._measures.dissimilarities import Floats
from cantortrie.maps._inputs import averaging, column_ranges, read_classes, read_numbers

# The mean of Rᵀ(RΣRᵀ)⁻¹R over random projections R, applied to the class means.
#
# A normal R is as likely as any rotation of it, so the expected matrix has the eigenvectors of Σ,
# and one eigenvalue for all of its null space. Only those eigenvalues are averaged. That removes
# the noise off the diagonal, and a draw needs as many columns as Σ has rank, not as X has columns.

_ROUNDING = 1e-13  # A sum of squares below this share of the whole is taken for 0.
_OUTSIDE = 1e-6  # The share of the means' length in the null space that is more than rounding.


def discriminants(
    rows: Any, codes: NDArray[Any], k: int | None, n_draws: int, random: np.random.Generator
) -> tuple[Floats, Floats, int]:
    """Return each class's weights and intercept, and the k that was used."""
    means = averaging(codes) @ rows
    means = means.toarray() if sparse.issparse(means) else means
    centre = means.mean(axis=0)
    offsets = (means - centre).T
    freedom = len(codes) - len(means)
    axes, squares = _scatter(rows, means, codes)
    if len(squares):
        along = axes.T @ offsets
        outside = offsets - axes @ along
        is_singular = bool(np.linalg.norm(outside) > _OUTSIDE * np.linalg.norm(offsets))
        k = _choose_k(k, len(squares), freedom, is_singular)
        inverses, elsewhere = mean_inverse(squares / freedom, k, n_draws, random)
        weights = axes @ (inverses[:, None] * along) + is_singular * elsewhere * outside
    elif k is None:  # No class has any spread, so the nearest mean is all there is to go by.
        weights, k = offsets, 0
    else:
        raise ValueError("n_components must be None, since no class has two rows that differ")
    return weights.T, -(weights.T * (centre + means)).sum(axis=1) / 2, k


def mean_inverse(
    variances: Floats, k: int, n_draws: int, random: np.random.Generator
) -> tuple[Floats, float]:
    """Return the mean matrix's eigenvalues: for each of Σ's positive ones, and for its zeros."""
    leverages, elsewhere = np.zeros(len(variances)), 0.0
    for _ in range(n_draws):
        # RΣRᵀ is this matrix's square, which would have lost half of the digits.
        root = np.sqrt(variances)[:, None] * random.standard_normal((len(variances), k))
        basis, triangle = linalg.qr(root, mode="economic", check_finite=False)
        leverages += (basis**2).sum(axis=1)
        elsewhere += (linalg.lapack.dtrtri(triangle)[0] ** 2).sum()
        if k == len(variances):  # Every draw gives Σ's inverse.
            return 1 / variances, elsewhere
    return leverages / variances / n_draws, elsewhere / n_draws


def _choose_k(k: int | None, rank: int, freedom: int, is_singular: bool) -> int:
    """Allow all dimensions, unless the means differ along some in which no class varies."""
    if k is None:
        return max(1, rank // 2 if is_singular else min(rank, freedom // 2))
    most = max(1, rank - 2) if is_singular else rank
    if check_integer(k, "n_components", 1) > most:
        raise ValueError(
            f"n_components must be from 1 to {most:,}, not {k}: the covariance within classes "
            f"{'is singular, with' if is_singular else 'has'} rank {rank:,}"
        )
    return int(k)


def _scatter(rows: Any, means: Floats, codes: NDArray[Any]) -> tuple[Any, Floats]:
    """Return the principal axes of the scatter within classes, and its positive eigenvalues."""
    n_rows, n_columns = rows.shape
    check_memory(40 * n_rows * min(rows.shape), "the scatter within classes", "Fit fewer rows")
    floor = _ROUNDING * (rows**2).sum()
    if n_rows > n_columns:
        dense = rows.toarray() if sparse.issparse(rows) else rows
        _, roots, axes = linalg.svd(dense - means[codes], full_matrices=False)
        kept = roots**2 > _ROUNDING**0.5 * floor  # Nothing was squared, so more digits hold.
        return axes[kept].T, roots[kept] ** 2
    # Centring the products of rows, and not the rows, keeps sparse ones sparse.
    products = rows @ rows.T
    products = products.toarray() if sparse.issparse(products) else products
    for _ in range(2):
        products = (products - (averaging(codes) @ products)[codes]).T
    squares, vectors = linalg.eigh(products)
    kept = np.flatnonzero(squares > floor)[::-1]
    vectors = vectors[:, kept] / np.sqrt(squares[kept])
    vectors -= (averaging(codes) @ vectors)[codes]
    return aslinearoperator(rows.T) @ aslinearoperator(vectors), squares[kept]


@dataclass(frozen=True, eq=False)
class DiscriminantState:
    """A linear score for each class, in the data's units."""

    schema: Schema
    classes: NDArray[Any]
    weights: Floats
    intercepts: Floats
    n_components: int


class ProjectedLDA(ClassifierMixin, TableEstimator):
    """Classify rows that have far more columns than there are rows to learn from.

    Fisher's linear discriminant is averaged over random projections, which regularises it with
    nothing to tune. Classes have equal priors, and scores are not calibrated. X may be sparse,
    but has no gaps or categories.

    Parameters
    ----------
    n_components : int, optional
        The dimensions of a projection: fewer regularise more. By default, half the rank of the
        covariance within classes. That grows to the whole rank, which is plain LDA, once there
        are about twice as many rows as columns.
    n_projections : int
    scale : bool
        Divide each column by its range, so that units do not matter.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
        Weights in the data's units. Two classes have one row, which favours the second.
    intercept_ : ndarray of shape (n_classes,) or (1,)
    n_components_ : int
        It is 0 if no class has two rows that differ. The nearest class mean then wins.

    Examples
    --------
    >>> from cantortrie import maps
    >>> X = [[0, 1, 0, 2, 1], [1, 0, 0, 1, 1], [5, 6, 4, 1, 7], [6, 5, 5, 2, 6]]
    >>> model = maps.ProjectedLDA(random_state=0).fit(X, list("aabb"))
    >>> model.predict([[1, 1, 1, 1, 1], [5, 5, 5, 1, 5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        n_projections: int = 100,
        scale: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_projections = n_projections
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Find a linear score for each class.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame
        y : sequence of strings, integers or booleans

        Examples
        --------
        >>> from cantortrie import maps
        >>> maps.ProjectedLDA().fit([[0], [1], [8], [9]], list("bbaa")).classes_.tolist()
        ['a', 'b']
        """
        n_draws = check_integer(self.n_projections, "n_projections", 1)
        if y is None:
            raise ValueError("ProjectedLDA requires y to be passed, but the target y is None")
        values, schema = read_numbers(X, type(self).__name__)
        classes, codes = read_classes(X, y, values.shape[0])
        column_or_1d(y, warn=True)  # Only for its warning.
        check_memory(48 * len(classes) * values.shape[1], "the class means", "Use fewer classes")
        ranges = column_ranges(values)
        varies = np.flatnonzero(ranges)
        units = ranges[varies] if check_flag(self.scale, "scale") else np.ones(len(varies))
        rows, origin = _near_origin(values[:, varies], units)
        found, intercepts, k = discriminants(
            rows, codes, self.n_components, n_draws, generator(self.random_state)
        )
        weights = np.zeros((len(classes), len(ranges)))
        weights[:, varies] = found / units
        intercepts -= weights[:, varies] @ origin
        return self.import_state(DiscriminantState(schema, classes, weights, intercepts, k))

    def decision_function(self, X: Any) -> Floats:
        """Return each class's score or, for two classes, the second's lead.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame

        Returns
        -------
        ndarray of shape (len(X), n_classes) or (len(X),)

        Examples
        --------
        >>> from cantortrie import maps
        >>> model = maps.ProjectedLDA().fit([[0], [2], [8], [10]], list("aabb"))
        >>> model.decision_function([[4], [7]]).round(6).tolist()
        [-4.0, 8.0]
        """
        schema = self.export_state().schema
        scores = read_numbers(X, type(self).__name__, schema)[0] @ self.coef_.T + self.intercept_
        return np.asarray(scores[:, 0] if len(self.classes_) == 2 else scores)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the greatest score.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame

        Returns
        -------
        ndarray of shape (len(X),)

        Examples
        --------
        >>> from cantortrie import maps
        >>> maps.ProjectedLDA().fit([[0], [2], [8], [10]], list("aabb")).predict([[7]]).tolist()
        ['b']
        """
        scores = self.decision_function(X)
        winners = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def export_state(self) -> DiscriminantState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: DiscriminantState) -> Self:
        """Take in a fitted state."""
        self._state, self.classes_, self.n_components_ = state, state.classes, state.n_components
        self.coef_, self.intercept_ = state.weights, state.intercepts
        if len(state.classes) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        self._remember(state.schema)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = False, True
        return tags


def _near_origin(values: Any, units: Floats) -> tuple[Any, Floats]:
    """Scale columns, and shift those that are far from 0, whose products would lose digits."""
    if not sparse.issparse(values):
        origin = values.mean(axis=0)
        return (values - origin) / units, origin
    values.sum_duplicates()
    is_full = np.bincount(values.indices, minlength=len(units)) == values.shape[0]
    origin = np.where(is_full, values.mean(axis=0), 0)  # Any other column holds a 0.
    values.data = (values.data - origin[values.indices]) / units[values.indices]
    return values, origin
