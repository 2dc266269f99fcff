"""A Mahalanobis distance, learned from classes or from marked pairs."""

import warnings
from dataclasses import dataclass
from math import e, log, sqrt
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from cantortrie._core.checks import check_choice, check_integer, check_number, generator
from cantortrie._data.estimator import read_rows
from cantortrie._data.read import numeric
from cantortrie._data.table import Schema
from cantortrie._estimators.base import is_auto
from cantortrie._measures.dissimilarities import Floats, Indices
from cantortrie._measures.given import to_floats
from cantortrie._measures.resolve import LearnedMetric
from cantortrie.maps._inputs import Scaling, checked_scaling, class_codes, sample_by_class

_MOST_ROWS = 2000  # Whose neighbours are found. Among more, they are too near to teach much.
_MOST_PAIRS = 200_000
_FEWEST_NEIGHBOURS = 3


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """Two lists of pairs of rows, and the share of the risk that the similar ones carry."""

    similar: Indices
    dissimilar: Indices
    share: float = 0.5

    def __post_init__(self) -> None:
        if not (len(self.similar) and len(self.dissimilar)):
            raise ValueError(
                "y has too many classes, or nearly only one: a sample of its pairs held "
                f"{len(self.similar):,} within a class and {len(self.dissimilar):,} across classes"
            )

    @property
    def n_rows(self) -> int:
        """The number of rows that are in some pair."""
        return len(np.union1d(self.similar, self.dissimilar))

    def draw(self, size: int, random: np.random.Generator) -> tuple[Indices, Floats]:
        """Return some pairs, with 1 for each similar one and -1 for each other."""
        n_similar = min(max(round(self.share * size), 1), size - 1)
        sizes = n_similar, size - n_similar
        drawn = map(random.choice, (self.similar, self.dissimilar), sizes)
        return np.concatenate(list(drawn)), np.repeat([1.0, -1.0], sizes)


def all_pairs(codes: Indices, random: np.random.Generator) -> TrainingPairs:
    """Give all pairs the same weight. Of very many, a sample stands for all."""
    n = len(codes)
    if n * (n - 1) // 2 <= _MOST_PAIRS:
        pairs = np.column_stack(np.triu_indices(n, 1))
    else:
        first = random.integers(n, size=_MOST_PAIRS)
        pairs = np.column_stack([first, (first + random.integers(1, n, size=_MOST_PAIRS)) % n])
    is_same = codes[pairs[:, 0]] == codes[pairs[:, 1]]
    return TrainingPairs(pairs[is_same], pairs[~is_same], float(is_same.mean()))


def near_pairs(
    points: Floats, codes: Indices, k: int, random: np.random.Generator
) -> TrainingPairs:
    """Pair each row with its nearest rows in its own class, and with its nearest in the others."""
    rows = sample_by_class(codes, _MOST_ROWS, random)
    squares, codes = cdist(points[rows], points[rows], "sqeuclidean"), codes[rows]
    np.fill_diagonal(squares, np.inf)
    order, sizes = squares.argsort(axis=1, kind="stable")[:, :-1], np.bincount(codes)
    is_same = codes[order] == codes[:, None]
    # A small class has fewer, or its own rows would lie farther off than the others under any M.
    n_own = np.maximum(k * sizes[codes] // sizes.max(), min(k, _FEWEST_NEIGHBOURS))[:, None]
    kinds = []
    for is_kind, most in ((is_same, n_own), (~is_same, k)):
        first, rank = np.nonzero(is_kind & (is_kind.cumsum(axis=1) <= most))
        kinds.append(rows[np.column_stack([first, order[first, rank]])])
    return TrainingPairs(kinds[0], kinds[1])


def marked_pairs(similar: Any, dissimilar: Any, n_rows: int) -> TrainingPairs:
    """Check the pairs that a user gives."""
    near, far = _read(similar, "similar", n_rows), _read(dissimilar, "dissimilar", n_rows)
    if len(both := np.intersect1d(near @ [n_rows, 1], far @ [n_rows, 1])):
        raise ValueError(f"the pair {divmod(int(both[0]), n_rows)} is both similar and dissimilar")
    return TrainingPairs(near, far)


def _read(given: Any, name: str, n_rows: int) -> Indices:
    """Return pairs with the lower row first."""
    shape_error = ValueError(f"{name} must be pairs of row positions, such as [(0, 1), (4, 2)]")
    try:
        pairs = np.asarray(
            [] if given is None else given if hasattr(given, "__array__") else list(given)
        )
    except (TypeError, ValueError):
        raise shape_error from None
    if not pairs.size:
        raise ValueError(f"{name} has no pairs, but at least one of each kind is needed")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise shape_error
    for is_wrong, fault in (
        (((pairs < 0) | (pairs >= n_rows)).any(axis=1), f"X has rows 0 to {n_rows - 1:,}"),
        (pairs[:, 0] == pairs[:, 1], "a pair needs two different rows"),
    ):
        if is_wrong.any():
            pair = tuple(pairs[is_wrong.argmax()].tolist())
            raise ValueError(f"{name} has the pair {pair}, but {fault}")
    return np.sort(pairs, axis=1).astype(np.intp)


_BATCH = 512
_PAIRS_TO_JUDGE = 4096


def learn_matrix(
    points: Floats,
    pairs: TrainingPairs,
    penalty: str,
    alpha: float,
    n_steps: int,
    random: np.random.Generator,
) -> Floats | None:
    """Return the mean M of the later steps, or None if it does no better than the zero matrix.

    A step is Davis and Yin's three-operator splitting: clip the eigenvalues, follow a subgradient
    of a batch's loss, and shrink. Merely alternating the three would settle off the optimum.
    """
    n_columns = points.shape[1]
    free, total, energy = np.eye(n_columns) / n_columns, np.zeros((n_columns, n_columns)), 1e-12
    for step in range(n_steps):
        values, vectors = np.linalg.eigh(free)
        matrix = (vectors * values.clip(0)) @ vectors.T
        batch, signs = pairs.draw(_BATCH, random)
        moves, losses = _losses(points, batch, signs, matrix)
        active = moves[losses > 0]
        slope = (active.T * signs[losses > 0]) @ active / _BATCH
        energy += float((slope**2).sum())
        rate = 1 / sqrt(energy)
        free += _shrunk(2 * matrix - free - rate * slope, penalty, 2 * rate * alpha) - matrix
        if step >= n_steps // 2:
            total += matrix
    matrix = (total + total.T) / (2 * (n_steps - n_steps // 2))
    batch, signs = pairs.draw(_PAIRS_TO_JUDGE, random)
    risk, zero_risk = (_losses(points, batch, signs, m)[1].mean() for m in (matrix, 0 * matrix))
    if risk >= zero_risk - 1e-9:
        return None
    # The optimum lies in this ball, since the zero matrix costs at most 1.
    norm = float(np.linalg.norm(matrix.ravel(), 1 if penalty == "l1" else 2))
    return np.asarray(matrix / max(1, norm * sqrt(alpha)))


def _losses(points: Floats, batch: Indices, signs: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """Return each pair's difference, and its loss at the threshold b that is best for them all."""
    moves = points[batch[:, 0]] - points[batch[:, 1]]
    kinks = np.einsum("ij,ij->i", moves @ matrix, moves) + signs
    # The slope in b starts at minus the number of similar pairs, and each kink adds 1.
    n_similar = np.count_nonzero(signs > 0)
    threshold = np.sort(kinks)[n_similar - 1 : n_similar + 1].mean()
    return moves, np.maximum(signs * (kinks - threshold), 0)


def _shrunk(matrix: Floats, penalty: str, weight: float) -> Floats:
    """Return the M that minimises weight × ‖M‖² plus its squared distance from a matrix."""
    if penalty != "l1":
        return matrix / (1 + weight)
    sums = np.sort(np.abs(matrix), axis=None)[::-1].cumsum()
    cut = (weight * sums / (1 + weight * np.arange(1, matrix.size + 1))).max()
    return np.asarray(matrix - matrix.clip(-cut, cut))


def risk_bound(
    penalty: str, alpha: float, diameter: float, n_rows: int, n_columns: int, delta: float
) -> float:
    """Return how far the optimum's true risk may pass its sample risk (Cao, Guo and Ying 2016)."""
    is_l1 = penalty == "l1" and n_columns > 1  # With one column, the two norms are the same.
    complexity = (4 * sqrt(e * log(n_columns)) if is_l1 else 2) * diameter
    reach = diameter / sqrt(alpha)
    chance = 2 * (1 + reach) * sqrt(-2 * log(delta))
    return (4 * complexity / sqrt(alpha) + 4 * (3 + 2 * reach) + chance) / sqrt(n_rows)


MAX_COLUMNS = 2_000
_AUTO_ALPHA = {"l1": 0.1, "frobenius": 1.0}  # Over √n, as the noise in a subgradient is.


@dataclass(frozen=True, eq=False)
class MahalanobisState:
    """M for standardised columns is ``factor @ factor.T``. The rest describes the fit.

    ``diameter`` is None if the bound does not cover the way in which M was fitted.
    """

    schema: Schema
    scaling: Scaling
    factor: Floats
    penalty: str
    alpha: float
    n_rows: int
    diameter: float | None
    n_steps: int

    @property
    def is_euclidean(self) -> bool:
        """Always: the metric is a linear map."""
        return True

    def points(self, values: Floats) -> Floats:
        """Standardise and map rows."""
        # Unlike BLAS, einsum rounds a row alike in any batch, so a fitted row is known again.
        scores = np.ascontiguousarray(self.scaling.standardised(values))
        return np.asarray(np.einsum("ij,jk->ik", scores, self.factor))

    def between(self, rows: Floats, columns: Floats) -> Floats:
        """Return Euclidean distances."""
        return np.asarray(cdist(rows, columns))


class MetricLearner(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, LearnedMetric[MahalanobisState]
):
    """Learn the distance √((x − x′)ᵀM(x − x′)) that keeps similar rows near and others far.

    M minimises a hinge loss over pairs plus λ‖M‖², on standardised columns (Cao, Guo and Ying
    2016). Give the learner as the ``metric`` or ``measure`` of any estimator. Once it is fitted,
    they use it as it is, and need no labels. Judge it on held-out rows.

    Parameters
    ----------
    penalty : {"l1", "frobenius"}
        The norm of M. The entrywise L1 norm is better at dropping noise columns.
    alpha : "auto" or float
        λ. "auto" is 0.1/√n for L1 and 1/√n for Frobenius, with n the rows that are in a pair.
    n_neighbors : int or None
        Pair each row with up to this many of its nearest in its class, and as many outside it.
        None takes all pairs, as the authors do, which suits only classes of one cluster each.
    shrinkage : float
        The share that is taken off M's off-diagonal entries afterwards, from 0 to 1. The optimum
        tends to have so low a rank that it merges rows which the data tell apart.
    max_iter : int
        The number of subgradient steps.
    random_state : int, Generator or None
        Chooses the pairs of each step.

    Attributes
    ----------
    matrix_ : ndarray of shape (n_features, n_features)
        M in the data's own units, with dates and durations in seconds.
    weights_ : ndarray of shape (n_features,)
        The distance that a move of one deviation along each column makes.
    alpha_ : float
    n_iter_ : int

    Examples
    --------
    >>> from cantortrie.maps import MetricLearner
    >>> X = [[0, 0], [0, 900], [1, 0], [1, 900]]
    >>> learner = MetricLearner(random_state=0).fit(X, list("aabb"))
    >>> (learner.dissimilarity(X)[0] > 1).tolist()
    [False, False, True, True]
    """

    def __init__(
        self,
        *,
        penalty: str = "l1",
        alpha: float | str = "auto",
        n_neighbors: int | None = 20,
        shrinkage: float = 0.4,
        max_iter: int = 150,
        random_state: Any = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.n_neighbors = n_neighbors
        self.shrinkage = shrinkage
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, similar: Any = None, dissimilar: Any = None) -> Self:
        """Learn M from classes, or from marked pairs.

        If no matrix parts the pairs, it warns, and gives standardised Euclidean distance.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates or durations, with no gaps. Constant columns are ignored.
        y : sequence of strings, integers or booleans, optional
        similar, dissimilar : sequences of pairs of row positions, optional
            Instead of ``y``. Both are needed, and the two kinds count equally.

        Examples
        --------
        >>> from cantortrie.maps import MetricLearner
        >>> X = [[0, 0], [0, 900], [1, 0]]
        >>> learner = MetricLearner(random_state=0).fit(X, similar=[(0, 1)], dissimilar=[(0, 2)])
        >>> int(learner.weights_.argmax())
        0
        """
        check_choice(self.penalty, "penalty", tuple(_AUTO_ALPHA))
        alpha = None
        if not is_auto(self.alpha, "alpha"):
            alpha = check_number(self.alpha, "alpha", 1e-12, 1e12)
        shrinkage = check_number(self.shrinkage, "shrinkage", 0, 1)
        n_steps, random = check_integer(self.max_iter, "max_iter", 1), generator(self.random_state)
        table = numeric(read_rows(X, "X"), "X")
        if (n_columns := len(table.columns)) > MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns:,} columns; MetricLearner's limit is {MAX_COLUMNS:,}. "
                "Reduce them first, for instance by PCA"
            )
        scaling = checked_scaling(values := to_floats(table))
        varies = scaling.gains > 0
        points = np.ascontiguousarray(scaling.standardised(values)[:, varies])
        pairs = self._pairs(X, points, y, similar, dissimilar, random)
        alpha = alpha or _AUTO_ALPHA[self.penalty] / pairs.n_rows**0.5
        matrix = learn_matrix(points, pairs, self.penalty, alpha, n_steps, random)
        diameter = None
        if matrix is None:
            warnings.warn(
                "no matrix was found that puts the similar pairs nearer than the dissimilar ones, "
                "so MetricLearner gives standardised Euclidean distance",
                stacklevel=2,
            )
            matrix = np.eye(points.shape[1]) / points.shape[1] / max(1, alpha**0.5)
        elif y is not None and self.n_neighbors is None and not shrinkage:
            squares = np.ptp(points, axis=0) ** 2
            diameter = float(squares.max() if self.penalty == "l1" else squares.sum())
        factor = np.zeros((n_columns, len(matrix)))
        factor[varies] = _root((1 - shrinkage) * matrix + shrinkage * np.diag(matrix.diagonal()))
        return self.import_state(
            MahalanobisState(
                table.schema, scaling, factor, self.penalty, alpha, len(table), diameter, n_steps
            )
        )

    def transform(self, X: Any) -> Floats:
        """Map rows to where Euclidean distance is the learned one, longest axis first.

        Parameters
        ----------
        X : array, list of rows or data frame

        Returns
        -------
        ndarray with a column for each fitted column that was not constant

        Examples
        --------
        >>> from cantortrie.maps import MetricLearner
        >>> MetricLearner().fit([[0], [1], [8], [9]], list("aabb")).transform([[4.5]]).tolist()
        [[0.0]]
        """
        return self._points(X)

    def risk_bound(self, delta: float = 0.05, *, diameter: float | None = None) -> float:
        """Bound how far the optimum's mean hinge loss on new pairs passes that on the fitted ones.

        This is the Frobenius or the L1 bound of Cao, Guo and Ying (2016), as ``penalty`` was. It
        covers only their problem: a fit to ``y`` with ``n_neighbors=None`` and ``shrinkage=0``.
        The zero matrix has a risk of at most 1, so a bound above 1 certifies nothing.

        Parameters
        ----------
        delta : float
            The chance that the bound fails.
        diameter : float, optional
            The greatest squared distance that two standardised rows can have: Euclidean for
            Frobenius, and in one column for L1. By default, that of the box round the fitted rows.

        Examples
        --------
        >>> import numpy as np
        >>> from cantortrie.maps import MetricLearner
        >>> X = np.arange(1000)[:, None]
        >>> learner = MetricLearner(penalty="frobenius", alpha=1, n_neighbors=None, shrinkage=0)
        >>> round(learner.fit(X, X[:, 0] < 500).risk_bound(diameter=1), 3)
        1.195
        """
        state = self.export_state()
        if state.diameter is None:
            raise ValueError(
                "the bound covers only a matrix that was learned from y, with n_neighbors=None "
                "and shrinkage=0"
            )
        if not 0 < check_number(delta, "delta", -np.inf) < 1:
            raise ValueError(f"delta must be above 0 and below 1, not {delta}")
        diameter = state.diameter if diameter is None else check_number(diameter, "diameter", 0)
        n_columns = state.factor.shape[1]
        return risk_bound(state.penalty, state.alpha, diameter, state.n_rows, n_columns, delta)

    def import_state(self, state: MahalanobisState) -> Self:
        """Take in a fitted state."""
        in_units = state.factor * state.scaling.gains[:, None]
        self.matrix_, self.weights_ = in_units @ in_units.T, np.linalg.norm(state.factor, axis=1)
        self.alpha_, self._n_features_out = state.alpha, state.factor.shape[1]
        self.n_iter_ = state.n_steps
        return super().import_state(state)

    def _pairs(
        self,
        X: Any,
        points: Floats,
        y: Any,
        similar: Any,
        dissimilar: Any,
        random: np.random.Generator,
    ) -> TrainingPairs:
        if similar is not None or dissimilar is not None:
            if y is not None:
                raise ValueError("give either y, or similar and dissimilar pairs, but not both")
            return marked_pairs(similar, dissimilar, len(points))
        codes = class_codes(X, y, len(points), "MetricLearner")
        if not codes.any():
            raise ValueError("y has only one class, so MetricLearner has no rows to keep apart")
        if self.n_neighbors is None:
            return all_pairs(codes, random)
        k = min(check_integer(self.n_neighbors, "n_neighbors", 1), len(points))
        return near_pairs(points, codes, k, random)


def _root(matrix: Floats) -> Floats:
    """Return L with L Lᵀ = M: the longest axis first, each with its greatest entry positive."""
    values, vectors = np.linalg.eigh(matrix)
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    return np.ascontiguousarray((vectors * signs * np.sqrt(values.clip(0)))[:, ::-1])
