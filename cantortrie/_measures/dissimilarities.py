"""The one interface to a dissimilarity, wherever it comes from."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cantortrie._core.checks import check_integer
from cantortrie._core.jobs import spans
from cantortrie._core.limits import check_memory
from cantortrie._core.vectors import WIDTH
from cantortrie._data.table import Schema
from cantortrie._measures.engine import Floats as Floats
from cantortrie._measures.engine import Indices as Indices
from cantortrie._measures.search import Pairs

_VALUES_AT_ONCE = 2**21
_TILE = 512
_ROUNDING = 1e-6  # A matrix may have been computed in single precision.


class Dissimilarities(ABC):
    """The dissimilarities among some rows, and from new rows to them.

    A kind supplies `place` and ``_between``. The searches here are by brute force, and a kind
    that has an index overrides them.

    Attributes
    ----------
    metric : measure, str or callable
        What gives the values. A measure is fitted.
    placed : array or sparse matrix
        The rows, as `place` gives them.
    schema : Schema
        The columns that new rows must have.
    noise : float
        An eigenvalue below this share of the largest is taken for 0.
    is_bounded : bool
        Whether the values are known to lie from 0 to 1.
    """

    metric: Any = "precomputed"
    placed: Any
    n_rows: int
    schema: Schema
    noise = 1e-10
    is_bounded = False

    @abstractmethod
    def place(self, X: Any, estimator: str) -> Any:
        """Check new rows for the named estimator, and put them in the form that is compared."""

    @abstractmethod
    def _between(self, rows: Any, columns: Any) -> Floats:
        """Return a new array with the values between two sets of placed rows."""

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """Return a new array with the values between some rows and some others."""
        return self._between(self.placed[rows], self.placed[columns])

    def from_new(self, placed: Any) -> Floats:
        """Return a new array with the values between placed rows and these."""
        return self._between(placed, self.placed)

    def only(self, columns: Indices) -> Self:
        """Return a copy that serves only `place` and `from_new`, with some rows as its columns."""
        return self.among(self.placed[columns])

    def among(self, placed: Any) -> Self:
        """Return the dissimilarities among other placed rows, under the same fitted metric."""
        other = copy.copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        other.placed, other.n_rows = placed, placed.shape[0]
        return other

    def subset(self, rows: Indices) -> "Dissimilarities":
        """Return the dissimilarities among some of the rows."""
        return self.among(self.placed[rows])

    def nearest(self, k: int, rows: Indices | None = None) -> tuple[Floats, Indices]:
        """Return the k nearest other rows of some rows, or of all."""
        if rows is None:
            return self.nearest_to(self.placed, k, self.everyone)
        return self.nearest_to(self.placed[rows], k, rows)

    def nearest_to(
        self, placed: Any, k: int, left_out: Indices | None = None
    ) -> tuple[Floats, Indices]:
        """Return each placed row's k nearest, nearest first, but for one that it may not find."""
        shape = placed.shape[0], k
        values, found = np.empty(shape), np.empty(shape, dtype=np.intp)
        for some in row_blocks(len(values), self.n_rows):
            block = self.from_new(placed[some])
            if left_out is not None:
                block[np.arange(len(block)), left_out[some]] = np.inf
            least = np.argpartition(block, k - 1, axis=1)[:, :k]
            order = np.take_along_axis(block, least, 1).argsort(axis=1)
            found[some] = np.take_along_axis(least, order, 1)
            values[some] = np.take_along_axis(block, found[some], 1)
        return values, found

    def within(self, radius: float) -> Iterator[Pairs]:
        """Yield the pairs of different rows within a radius, in chunks, each both ways round."""
        for some in row_blocks(self.n_rows, self.n_rows):
            block = self.from_new(self.placed[some])
            np.fill_diagonal(block[:, some], np.nan)
            rows, columns = np.nonzero(block <= radius)
            yield rows + some.start, np.ascontiguousarray(columns), block[rows, columns]

    def are_own(self, placed: Any) -> bool:
        """Tell whether placed rows are these rows, in their order."""
        return np.array_equal(self._keys(placed), self._keys(self.placed))

    def own_copies(self, placed: Any) -> Indices:
        """Return for each placed row the first equal row among these, or -1 if none is."""
        own, keys = self._keys(self.placed), self._keys(placed)
        copies = self._key_order.take(own.searchsorted(keys, sorter=self._key_order), mode="clip")
        return np.where(own[copies] == keys, copies, -1)

    def to_own_copy(self, placed: Any) -> Floats:
        """Return each placed row's value with an equal row among these; infinite if none is."""
        copies = self.own_copies(placed)
        matched, values = np.flatnonzero(copies >= 0), np.full(len(copies), np.inf)
        for some in spans(len(matched), WIDTH):
            rows = copies[matched[some]]
            values[matched[some]] = self.block(rows, rows).diagonal()
        return values

    def _keys(self, placed: Any) -> NDArray[Any]:
        """View each placed row as one sortable value."""
        if sparse.issparse(placed):
            rows = placed.tolil()
            return np.fromiter(zip(rows.rows, rows.data, strict=True), dtype=object)
        placed = np.ascontiguousarray(placed, dtype=self.placed.dtype)
        return np.asarray(placed.view(f"V{placed.itemsize * placed.shape[1]}")[:, 0])

    @cached_property
    def _key_order(self) -> Indices:
        return np.argsort(self._keys(self.placed), kind="stable")

    def symmetric_block(self, rows: Indices, columns: Indices) -> Floats:
        """Return a block of the average with the transpose."""
        return self.block(rows, columns)

    def check_symmetric(self) -> None:
        """Refuse a given matrix that is far from symmetric. Metrics are taken on trust."""
        if self.metric == "precomputed":
            self.symmetric_matrix("Give the data and its metric")

    def twins(self, rows: Indices) -> Indices:
        """Give some rows numbers, which only those with the same dissimilarities share."""
        if self.metric == "precomputed" or sparse.issparse(self.placed):
            return np.arange(len(rows))
        return np.asarray(np.unique(self.placed[rows], axis=0, return_inverse=True)[1].ravel())

    @property
    def everyone(self) -> Indices:
        """All the rows."""
        return np.arange(self.n_rows)

    @property
    def n_known(self) -> int:
        """The number of neighbours that `nearest` can give."""
        return self.n_rows - 1

    def check_k(self, value: Any, name: str = "n_neighbors", least: int = 1, own: int = 0) -> int:
        """Return the neighbours that an option asks for, besides ``own`` for the row itself."""
        k = check_integer(value, name, least) - own
        if k > self.n_known:
            raise ValueError(
                f"{name} = {value:,} is too many: a row of X has only {self.n_known:,} neighbours"
            )
        check_memory(32 * self.n_rows * k, f"{k:,} neighbours of each row", f"Lower {name}")
        return k

    def matrix(self, alternative: str, *, copies: int = 1) -> Floats:
        """Return a new square matrix, or refuse one that will not fit, with ``copies`` in all."""
        n = self.n_rows
        check_memory(8 * n * n * copies, f"work on a {n:,} × {n:,} matrix", alternative)
        values, everyone = np.empty((n, n)), self.everyone
        for rows in row_blocks(n, n):
            values[rows] = self.block(everyone[rows], everyone)
        return values

    def symmetric_matrix(self, alternative: str) -> Floats:
        """Return a new matrix that is symmetric to the last bit, or refuse one that is far off."""
        values = self.matrix(alternative)
        if not symmetrise(values):
            raise ValueError(
                "X is not symmetric, and this method needs it to be. (X + X.T) / 2 is one remedy"
            )
        return values


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Cut a matrix into blocks of rows that take a few megabytes."""
    return spans(n_rows, _VALUES_AT_ONCE // max(n_columns, 1))


def symmetrise(values: Floats) -> bool:
    """Average a matrix with its transpose in place, and tell whether only rounding changed."""
    was_symmetric = True
    for rows, columns in combinations_with_replacement(spans(len(values), _TILE), 2):
        upper, lower = values[rows, columns], values[columns, rows].T
        mean = (upper + lower) / 2
        slack = _ROUNDING * (np.abs(mean) + np.median(np.abs(mean[0])))
        was_symmetric &= bool((np.abs(upper - lower) <= slack).all())
        values[rows, columns], values[columns, rows] = mean, mean.T
    return was_symmetric
