"""The Fisher lengths of straight lines between points."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import isqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist

from cantortrie._core.checks import check_flag, check_integer, check_number, generator
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import spans
from cantortrie._data.estimator import read_rows
from cantortrie._data.read import numeric
from cantortrie._data.table import Schema
from cantortrie._estimators.base import is_auto
from cantortrie._measures.dissimilarities import Floats, Indices, symmetrise
from cantortrie._measures.given import to_floats
from cantortrie._measures.resolve import LearnedMetric
from cantortrie.maps._inputs import Scaling, checked_scaling, class_codes, sample_by_class

_SHARES = 2.0 ** np.arange(0, -11, -1)  # Of the median squared distance. Ties go to the widest.
_STEPS = 25
_FAINTEST = -60.0  # Of a log weight. Fainter ones change no sum, and are slow to compute.
_FLOOR = 0.05  # Of the mean squared factor, so that rows which differ anywhere stay apart.
_PRICE = 0.3  # Of squared factors, over √n. Without it, noise columns fit the labels by chance.


def median_square(points: Floats) -> float:
    """Return the median squared distance between points that differ."""
    squares = pdist(points, "sqeuclidean")
    return float(np.median(squares[squares > 0])) if squares.any() else 1.0


def best_variance(points: Floats, codes: Indices) -> float:
    """Return the σ² under which each point's class is likeliest, given the other points."""
    is_same, variances = codes[:, None] == codes, median_square(points) * _SHARES
    losses = [_leave_one_out(points / np.sqrt(each), is_same)[0] for each in variances]
    return float(variances[np.argmin(np.round(losses, 9))])


def column_weights(points: Floats, codes: Indices) -> Floats:
    """Return a factor for each column, the greatest 1, that makes the classes likeliest."""
    n_rows, n_columns = points.shape
    is_same = codes[:, None] == codes
    price = _PRICE / np.sqrt(n_rows)

    def cost(factors: Floats) -> tuple[float, Floats]:
        loss, pulls = _leave_one_out(points * factors, is_same)
        # The sum over pairs of pull × squared difference. Each row of pulls sums to 0.
        slopes = pulls.sum(axis=0) @ points**2 - 2 * ((pulls @ points) * points).sum(axis=0)
        return loss + price * factors @ factors, factors * (slopes + 2 * price)

    start = np.full(n_columns, 2 / np.sqrt(n_columns))
    found = minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
    squares = found**2 + _FLOOR * np.mean(found**2)
    return np.asarray(np.sqrt(squares / squares.max())) if squares.any() else np.ones(n_columns)


def _leave_one_out(points: Floats, is_same: NDArray[np.bool_]) -> tuple[float, Floats]:
    """Return the mean loss at σ = 1, and its slope in half of each pair's squared distance."""
    weights = points @ points.T
    weights -= weights.diagonal() / 2
    np.fill_diagonal(weights, -np.inf)
    weights -= weights.max(axis=1, keepdims=True)
    np.exp(np.maximum(weights, _FAINTEST, out=weights), out=weights)
    weights /= weights.sum(axis=1, keepdims=True)
    own = np.einsum("ij,ij->i", weights, is_same)[:, None]
    likelihoods = own + 1 / len(points)  # So that one stray label cannot decide the width.
    weights *= is_same - own
    weights /= likelihoods * len(points)
    return float(-np.log(likelihoods).mean()), weights


_VALUES_AT_ONCE = 2**21
_LONGEST_SIDE = 512
_FAINTEST_PATHS = (
    -340.0
)  # Of a log weight. A product of two is still a normal float, and so is fast.
_DOUBTFUL = 1e-125  # A smaller sum of products may owe its digits to that floor.


@dataclass(frozen=True, eq=False)
class FisherState:
    """Parzen windows, sorted by class, and what else a line's length depends on.

    Class c has the windows from ``borders[c]`` to ``borders[c + 1]``. ``variance`` is σ², and
    ``stretch`` is α/m, both for standardised columns times their ``weights``.
    """

    schema: Schema
    scaling: Scaling
    weights: Floats
    windows: Floats
    borders: Indices
    variance: float
    stretch: float
    n_pieces: int

    @property
    def is_euclidean(self) -> bool:
        """Never: the metric varies from place to place."""
        return False

    def points(self, values: Floats) -> Floats:
        """Standardise and weight the columns."""
        return np.asarray(self.scaling.standardised(values) * self.weights)

    def between(self, rows: Floats, columns: Floats) -> Floats:
        """Return the lengths, tile by tile. Of a square, half is computed."""
        out, is_square = np.empty((len(rows), len(columns))), rows is columns
        side = min(_LONGEST_SIDE, isqrt(_VALUES_AT_ONCE // len(self.borders)))
        for down, across in product(spans(len(rows), side), spans(len(columns), side)):
            if is_square and across.start < down.start:
                out[down, across] = out[across, down].T
                continue
            out[down, across] = self._tile(rows[down], columns[across])
            if is_square and across == down:
                symmetrise(out[down, across])
        return out

    def _tile(self, starts: Floats, ends: Floats) -> Floats:
        first, last = self._log_weights(starts), self._log_weights(ends)
        squares = cdist(starts, ends, "sqeuclidean")
        plain, lengths = squares * (self.stretch / self.n_pieces**2), np.zeros(squares.shape)
        before = self._roots_at(first)[:, :, None]
        for piece in range(1, self.n_pieces + 1):
            if piece < self.n_pieces:
                share = piece / self.n_pieces
                after = self._roots_along((1 - share) * first, share * last)
            else:
                after = self._roots_at(last)[:, None, :]
            # This is 2 arccos Σ √(p p′), in a form that keeps the digits of small angles.
            moves = after - before
            angles = 4 * np.arcsin(np.sqrt(np.einsum("cij,cij->ij", moves, moves)) / 2)
            lengths += np.sqrt(angles**2 + plain)
            before = after
        lengths[squares == 0] = 0
        return lengths

    def _log_weights(self, points: Floats) -> Floats:
        """Return each window's log weight at each point, less the point's greatest."""
        logs = (points @ self.windows.T - (self.windows**2).sum(axis=1) / 2) / self.variance
        return np.asarray(logs - logs.max(axis=1, keepdims=True))

    def _roots_at(self, logs: Floats) -> Floats:
        """Return √p(c|x), by class and point."""
        sums = np.add.reduceat(_exp(logs), self.borders[:-1], axis=1).T
        return np.asarray(np.sqrt(sums / sums.sum(axis=0)))

    def _roots_along(self, first: Floats, last: Floats) -> Floats:
        """Return √p(c|x), by class and pair, where log weights are the sums of the two given."""
        left, right = _exp(first), _exp(last)
        sums = np.empty((len(self.borders) - 1, len(first), len(last)))
        for code, (start, stop) in enumerate(pairwise(self.borders)):
            np.matmul(left[:, start:stop], right[:, start:stop].T, out=sums[code])
        if len(doubtful := np.argwhere(sums.sum(axis=0) < _DOUBTFUL)):
            _sum_again(first, last, self.borders, doubtful, sums)
        sums /= sums.sum(axis=0)
        return np.sqrt(sums, out=sums)


def _exp(logs: Floats) -> Floats:
    return np.exp(np.maximum(logs, _FAINTEST_PATHS))


@kernel
def _sum_again(first: Floats, last: Floats, borders: Indices, pairs: Indices, sums: Floats) -> None:
    """Redo in logarithms the pairs that are so far apart that no window is near both."""
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        greatest = -np.inf
        for window in range(first.shape[1]):
            greatest = max(greatest, first[i, window] + last[j, window])
        for code in range(len(borders) - 1):
            total = 0.0
            for window in range(borders[code], borders[code + 1]):
                log = first[i, window] + last[j, window] - greatest
                if log > -60:
                    total += np.exp(log)
            sums[code, i, j] = total


MAX_WINDOWS = 5_000
MAX_PIECES = 1_000


class FisherMetric(LearnedMetric[FisherState]):
    """Measure how much the classes' probabilities change along the line between two rows.

    This is the Learning Metric of Peltonen, Klami and Kaski (2004), with Gaussian Parzen windows
    on standardised columns. Give it as the ``metric`` or ``measure`` of any estimator. It parts
    the fitted rows' classes even if they are random, so judge it on held-out rows.

    Parameters
    ----------
    alpha : float
        The weight of plain distance, which orders rows where the classes do not change.
    bandwidth : "auto" or float
        The windows' σ, in deviations of the heaviest column. "auto" takes the one with the best
        leave-one-out likelihood.
    weigh_columns : bool
        Learn a weight for each column by that likelihood too, so that noise counts for little.
    n_pieces : int
        The pieces into which each line is cut.
    max_windows : int
        Of more rows than this, a sample serves as windows. Each pair's time is linear in them.
    random_state : int, Generator or None
        Chooses that sample.

    Attributes
    ----------
    bandwidth_ : float
    weights_ : ndarray of shape (n_features,)
        What each standardised column is multiplied by, from 0 to 1.

    Examples
    --------
    >>> import cantortrie as ct
    >>> from cantortrie.maps import FisherMetric
    >>> X, y = [[0, 5], [1, 900], [2, 20], [7, 800], [8, 10], [9, 950]], list("aaabbb")
    >>> ct.LMNClassifier(FisherMetric(), n_neighbors=1).fit(X, y).predict([[3, 800]]).tolist()
    ['a']
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        bandwidth: float | str = "auto",
        weigh_columns: bool = True,
        n_pieces: int = 4,
        max_windows: int = 1000,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.bandwidth = bandwidth
        self.weigh_columns = weigh_columns
        self.n_pieces = n_pieces
        self.max_windows = max_windows
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate the classes' probabilities.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates or durations, with no gaps. Constant columns are ignored.
        y : sequence of strings, integers or booleans
            With one class, the metric is a multiple of standardised Euclidean distance.

        Examples
        --------
        >>> from cantortrie.maps import FisherMetric
        >>> FisherMetric().fit([[0, 4], [1, 4], [8, 4], [9, 4]], list("aabb")).weights_.tolist()
        [1.0, 0.0]
        """
        alpha = check_number(self.alpha, "alpha", 0, 1e12)
        n_pieces = check_integer(self.n_pieces, "n_pieces", 1, MAX_PIECES)
        most = check_integer(self.max_windows, "max_windows", 2, MAX_WINDOWS)
        weigh, variance = check_flag(self.weigh_columns, "weigh_columns"), None
        if not is_auto(self.bandwidth, "bandwidth"):
            variance = check_number(self.bandwidth, "bandwidth", 1e-12, 1e12) ** 2
        table = numeric(read_rows(X, "X"), "X")
        scaling = checked_scaling(values := to_floats(table))
        codes = class_codes(X, y, len(table), "FisherMetric")
        if codes.max() >= most:
            raise ValueError(
                f"y has {codes.max() + 1:,} classes, but max_windows = {most:,}, and each needs one"
            )
        rows = sample_by_class(codes, most, generator(self.random_state))
        windows, codes = scaling.standardised(values[rows]), codes[rows]
        weights = (varies := scaling.gains > 0).astype(np.float64)
        if weigh and codes.any():
            weights[varies] = column_weights(windows[:, varies], codes)
        windows *= weights
        state = FisherState(
            table.schema, scaling, weights, windows, codes.searchsorted(np.arange(codes[-1] + 2)),
            variance or best_variance(windows, codes), alpha / median_square(windows), n_pieces,
        )  # fmt: skip
        return self.import_state(state)

    def import_state(self, state: FisherState) -> Self:
        """Take in a fitted state."""
        self.bandwidth_, self.weights_ = float(np.sqrt(state.variance)), state.weights.copy()
        return super().import_state(state)
