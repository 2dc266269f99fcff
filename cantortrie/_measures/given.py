"""Rows of numbers under a metric of scikit-learn."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS, pairwise_distances
from sklearn.neighbors import KDTree, NearestNeighbors
from sklearn.utils import check_array
from sklearn.utils.extmath import row_norms

from cantortrie._core.jobs import spans
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import check_width, read_like
from cantortrie._data.exact import nearest_float, tick
from cantortrie._data.read import numeric, read_numeric
from cantortrie._data.table import Column, Field, Schema, Table
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices, row_blocks
from cantortrie._measures.search import Pairs

_SINGLE_PRECISION_NOISE = 1e-6
_WIDEST_SCALE = 1e70  # Fourth powers of this are still floats.


@dataclass(frozen=True, eq=False)
class MatrixState:
    """A square matrix or, after `Matrix.only`, just the positions of some ``columns``."""

    schema: Schema
    values: Floats | None
    columns: Indices | None
    signed: bool


class Matrix(Dissimilarities):
    """A square matrix, which is never written to. If ``signed``, it may hold negative values."""

    def __init__(self, values: Floats, schema: Schema, *, signed: bool = False) -> None:
        self.placed, self.n_rows, self.schema, self.signed = values, len(values), schema, signed
        self.columns = self.everyone
        if values.dtype == np.float32:
            self.noise = _SINGLE_PRECISION_NOISE

    def export_state(self) -> MatrixState:
        """Hand out the state."""
        if self.placed.size:
            return MatrixState(self.schema, self.placed, None, self.signed)
        return MatrixState(self.schema, None, self.columns, self.signed)

    def import_state(self, state: MatrixState) -> Self:
        """Take in a state."""
        self.schema, self.signed, self.n_rows = state.schema, state.signed, len(state.schema.fields)
        self.placed = np.empty((0, 0)) if state.values is None else state.values
        self.columns = self.everyone if state.columns is None else state.columns
        if self.placed.dtype == np.float32:
            self.noise = _SINGLE_PRECISION_NOISE
        return self

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """Copy a part."""
        return np.asarray(self.placed[np.ix_(rows, columns)], dtype=np.float64)

    def symmetric_block(self, rows: Indices, columns: Indices) -> Floats:
        """Average a part with its mirror."""
        return self.block(rows, columns) / 2 + self.block(columns, rows).T / 2

    def only(self, columns: Indices) -> Self:
        """Keep only the positions."""
        light = copy.copy(self)
        light.placed, light.columns = np.empty((0, 0)), columns
        return light

    def subset(self, rows: Indices) -> "Matrix":
        """Copy a square part."""
        return Matrix(self.placed[np.ix_(rows, rows)], plain_schema(len(rows)), signed=self.signed)

    def place(self, X: Any, estimator: str) -> Any:
        """Check the new rows' values with all of these."""
        values = read_values(X, signed=self.signed)
        if sparse.issparse(values) or values.shape[1] != self.n_rows:
            raise ValueError(
                f"X has {values.shape[1]} features, but {estimator} is expecting {self.n_rows} "
                "features as input: a dense precomputed X has a column for each fitted row"
            )
        if self.schema.named and hasattr(X, "columns") and tuple(X.columns) != self.schema.names:
            raise ValueError(
                "the columns of X must have the names, and the order, that they had in fit"
            )
        return values

    def _between(self, rows: Any, columns: Any) -> Floats:
        return np.asarray(rows.take(self.columns, axis=1), dtype=np.float64)


class Graph(Dissimilarities):
    """Each row's nearest rows, as stored entries. A stored 0 is a neighbour like any other."""

    def __init__(self, graph: Any, schema: Schema) -> None:
        self.n_rows, self.schema = graph.shape[0], schema
        entries = graph.tocoo()
        self.edges = entries.data.astype(np.float64), entries.row, entries.col
        self._others = self.to_csr(*(each[entries.row != entries.col] for each in self.edges))

    @property
    def n_known(self) -> int:
        """The fewest neighbours that any row has."""
        return int(np.diff(self._others.indptr).min())

    def nearest(self, k: int, rows: Indices | None = None) -> tuple[Floats, Indices]:
        """Take the first entries of each row."""
        rows = self.everyone if rows is None else rows
        entries = self._others.indptr[rows, None] + np.arange(k)
        return self._others.data[entries], self._others.indices[entries].astype(np.intp)

    def block(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since an entry that is not stored is unknown, and not 0."""
        raise TypeError(
            "X is a sparse graph of neighbours, but this method needs all pairs: give a dense "
            "matrix, or the data and its metric"
        )

    place = _between = matrix = only = within = block

    def to_csr(self, values: Floats, rows: Indices, columns: Indices) -> Any:
        """Store edges nearest first, as scikit-learn expects."""
        order = np.lexsort((values, rows))
        starts = rows[order].searchsorted(np.arange(self.n_rows + 1))
        return sparse.csr_matrix((values[order], columns[order], starts), shape=(self.n_rows,) * 2)


def given(X: Any, *, signed: bool = False) -> Dissimilarities:
    """Check a precomputed matrix or graph."""
    values = read_values(X, signed=signed)
    if values.shape[0] != values.shape[1]:
        raise ValueError(
            f"a precomputed X must be square, but has the shape {values.shape}. If these are rows "
            "of data, name a metric"
        )
    if hasattr(X, "iloc") and set(X.index) == set(X.columns) and not X.index.equals(X.columns):
        raise ValueError("a precomputed X has its rows and its columns in different orders")
    if sparse.issparse(values):
        return Graph(values, plain_schema(values.shape[1]))
    if hasattr(X, "columns"):
        return Matrix(values, Schema(tuple(map(Field, X.columns)), named=True), signed=signed)
    return Matrix(values, plain_schema(values.shape[1]), signed=signed)


def read_values(X: Any, *, signed: bool, name: str = "a precomputed X") -> Any:
    """Return a dense or CSR matrix of finite floats, or name the first entry at fault."""
    values = check_array(
        X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
    )
    stored = values.data if sparse.issparse(values) else values
    least, greatest = stored.min(initial=0), stored.max(initial=0)
    if np.isfinite([least, greatest]).all() and (signed or least >= 0):
        check_scale(float(max(greatest, -least)), name)
        return values
    at = int((~np.isfinite(stored) | (stored < (-np.inf if signed else 0))).argmax())
    if sparse.issparse(values):
        row, column = values.indptr.searchsorted(at, side="right") - 1, values.indices[at]
    else:
        row, column = divmod(at, values.shape[1])
    value = stored.flat[at]
    fault = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
    rule = ". Negative values in data cannot be dissimilarities" if fault == "negative" else ""
    raise ValueError(f"{name}, row {row}, column {column} is {fault}{rule}")


def check_scale(greatest: float, name: str) -> None:
    """Refuse values whose powers would overflow or vanish."""
    if greatest and not 1 / _WIDEST_SCALE <= greatest <= _WIDEST_SCALE:
        raise ValueError(
            f"the greatest value of {name} is {greatest:g}, but must lie from "
            f"{1 / _WIDEST_SCALE:g} to {_WIDEST_SCALE:g}: scale it"
        )


def plain_schema(n_columns: int) -> Schema:
    """Describe columns of numbers that have no names."""
    return Schema((Field("unnamed"),) * n_columns)


_ALIASES = {"l2": "euclidean", "minkowski": "euclidean", "p": "euclidean", "infinity": "chebyshev"}
_EUCLIDEAN = ("euclidean", "sqeuclidean")
# A search tree needs the triangle inequality, so all other metrics are searched by brute force.
_SEARCHABLE = (*_EUCLIDEAN, "chebyshev", "cityblock", "haversine", "l1", "manhattan")
_ANGULAR = ("cosine", "correlation")
_MOST_COLUMNS_IN_A_TREE = 15
_QUERIES_AT_ONCE = 256
_ROUNDING = 1e-14  # Of a dot product of unit vectors.
_DOUBTFUL = 1e-6  # A squared distance below this share of the squared norms has lost its digits.


@dataclass(frozen=True, eq=False)
class PointsState:
    """Dense or sparse rows, and the variances or inverse covariances that their metric needs."""

    metric: Any
    schema: Schema
    points: Any
    variances: Floats | None
    precisions: Floats | None
    n_jobs: int | None


class Points(Dissimilarities):
    """Dot products are fast, but lose the digits of short distances, so those are done again."""

    def __init__(self, X: Any, metric: Any, n_jobs: int | None) -> None:
        self.metric = _ALIASES.get(metric, metric) if isinstance(metric, str) else metric
        self.n_jobs = n_jobs
        if sparse.issparse(X):
            self.placed, self.schema = self._ready(X), plain_schema(X.shape[1])
        else:
            table = read_numeric(X)
            self.placed, self.schema = self._ready(to_floats(table)), table.schema
        self.n_rows, self.options = self.placed.shape[0], _spread(self.placed, metric)

    def export_state(self) -> PointsState:
        """Hand out the state."""
        spread = self.options.get("V"), self.options.get("VI")
        return PointsState(self.metric, self.schema, self.placed, *spread, self.n_jobs)

    def import_state(self, state: PointsState) -> Self:
        """Take in a state."""
        self.metric, self.schema, self.n_jobs = state.metric, state.schema, state.n_jobs
        self.placed, self.n_rows = state.points, state.points.shape[0]
        spread = {"V": state.variances, "VI": state.precisions}
        self.options = {name: value for name, value in spread.items() if value is not None}
        return self

    def place(self, X: Any, estimator: str) -> Any:
        """Read new rows, and make them as sparse or as dense as these."""
        if not sparse.issparse(X):
            X = to_floats(numeric(read_like(self.schema, X, "X", estimator), "X"))
        check_width(X.shape[1], self.schema, "X", estimator)
        if sparse.issparse(self.placed):
            return self._ready(sparse.csr_matrix(X))
        return self._ready(X).toarray() if sparse.issparse(X) else self._ready(X)

    def nearest_to(
        self, placed: Any, k: int, left_out: Indices | None = None
    ) -> tuple[Floats, Indices]:
        """Search with scikit-learn, where it can be trusted."""
        if self.metric not in _SEARCHABLE:
            return super().nearest_to(placed, k, left_out)
        index, centre, stored = self._index
        queries = placed if centre is None else placed - centre
        values, found = index.kneighbors(queries, k + (left_out is not None))
        found = stored[found]
        if left_out is not None:
            is_self = found == left_out[:, None]
            is_self[:, -1] |= ~is_self.any(axis=1)  # Duplicates may have crowded it out.
            values, found = (each[~is_self].reshape(-1, k) for each in (values, found))
        if self.metric not in _EUCLIDEAN or self._suits_a_tree:
            return values**2 if self.metric == "sqeuclidean" else values, found
        # Measure the neighbours that dot products found, and search again where those failed.
        rows = np.arange(len(found)).repeat(k)
        squares = _squares(placed, self.placed, rows, found.ravel()).reshape(-1, k)
        order = squares.argsort(axis=1)
        squares, found = np.take_along_axis(squares, order, 1), np.take_along_axis(found, order, 1)
        doubt = _DOUBTFUL * row_norms(queries, squared=True)
        redo = np.flatnonzero((squares[:, -1] > 0) & (squares[:, -1] < doubt))
        values = squares if self.metric == "sqeuclidean" else np.sqrt(squares)
        left_out = None if left_out is None else left_out[redo]
        values[redo], found[redo] = super().nearest_to(placed[redo], k, left_out)
        return values, found

    def within(self, radius: float) -> Iterator[Pairs]:
        """Search a tree, if there is one."""
        if self.metric not in _SEARCHABLE or not self._suits_a_tree:
            yield from super().within(radius)
            return
        (index, _, stored), power = self._index, 2 if self.metric == "sqeuclidean" else 1
        reach = radius ** (1 / power) * (1 + _DOUBTFUL)  # The tree rounds its own way.
        for some in spans(self.n_rows, _QUERIES_AT_ONCE):
            graph = index.radius_neighbors_graph(
                self.placed[stored[some]], reach, "distance"
            ).tocoo()
            rows, columns, values = stored[some][graph.row], stored[graph.col], graph.data**power
            kept = (values <= radius) & (rows != columns)
            yield rows[kept], columns[kept], values[kept]

    @property
    def _suits_a_tree(self) -> bool:
        return not sparse.issparse(self.placed) and self.placed.shape[1] <= _MOST_COLUMNS_IN_A_TREE

    @cached_property
    def _index(self) -> tuple[Any, Any, Indices]:
        """The search, what it takes from each point, and the order in which it stores them."""
        points, metric, algorithm, centre = self.placed, self.metric, "auto", None
        if metric in _EUCLIDEAN:
            metric, algorithm = "euclidean", "kd_tree" if self._suits_a_tree else "brute"
            if algorithm == "brute" and not sparse.issparse(points):
                centre = np.median(points, axis=0)
                points = points - centre
        search = NearestNeighbors(metric=metric, algorithm=algorithm, n_jobs=self.n_jobs)
        if not self._suits_a_tree:
            return search.fit(points), centre, self.everyone
        stored = np.array(KDTree(points).get_arrays()[1])  # A leaf is then one run of memory.
        return search.fit(points[stored]), centre, stored

    def _ready(self, points: Any) -> Any:
        if sparse.issparse(points):
            points = sparse.csr_matrix(read_values(points, signed=True, name="X"), dtype=np.float64)
        if self.metric in _ANGULAR:  # scikit-learn takes a very short row for a row of zeros.
            powers = np.frexp(np.ravel(abs(points).sum(axis=1)))[1]
            return sparse.diags(np.ldexp(1.0, -powers.clip(-1000, 1000))) @ points
        check_scale(abs(points).max(), "X")
        return points != 0 if self.metric in PAIRWISE_BOOLEAN_FUNCTIONS else points

    def _between(self, rows: Any, columns: Any) -> Floats:
        size = rows.shape[0] * columns.shape[0]
        check_memory(24 * size, f"{size:,} distances", "Give fewer rows at a time")
        if self.metric not in _EUCLIDEAN:
            values = pairwise_distances(
                rows, columns, self.metric, n_jobs=self.n_jobs, **self.options
            )
            if self.metric in _ANGULAR:
                values[values < _ROUNDING] = 0
            if not (np.isfinite(values) & (values >= 0)).all():
                raise ValueError(
                    f"metric={self.metric!r} is NaN, infinite or negative for some rows"
                )
            return np.asarray(values, dtype=np.float64)
        if not sparse.issparse(rows):
            return np.asarray(cdist(rows, columns, self.metric))
        squares = pairwise_distances(rows, columns, squared=True)
        doubtful = np.nonzero(squares < _DOUBTFUL * row_norms(columns, squared=True))
        squares[doubtful] = _squares(rows, columns, doubtful[0], doubtful[1])
        return np.asarray(squares if self.metric == "sqeuclidean" else np.sqrt(squares))


def to_floats(table: Table) -> Floats:
    """Return a numeric table as a matrix. Dates and durations count in seconds."""
    return np.stack(list(map(_floats, table.columns)), axis=1) + 0.0  # -0 has other bytes than 0.


def _floats(column: Column) -> Floats:
    values = column.values
    if values.dtype == object:
        return np.array(list(map(nearest_float, values)))
    return np.asarray(values.astype(np.float64) * float(tick(values.dtype)))


def _squares(first: Any, second: Any, rows: Indices, columns: Indices) -> Floats:
    """Return the squared distances of some pairs, from their differences."""
    squares = np.empty(len(rows))
    for some in row_blocks(len(rows), first.size // first.shape[0] + 1):
        squares[some] = row_norms(first[rows[some]] - second[columns[some]], squared=True)
    return squares


def _spread(points: Any, metric: Any) -> dict[str, Floats]:
    """Estimate once what SciPy would estimate afresh from each block."""
    if metric not in ("seuclidean", "mahalanobis"):
        return {}
    if sparse.issparse(points):
        raise TypeError(f"metric={metric!r} needs dense rows")
    if (constant := np.ptp(points, axis=0) == 0).any():
        raise ValueError(
            f"metric={metric!r} divides by 0, since column {constant.argmax()} is constant"
        )
    if metric == "seuclidean":
        return {"V": points.var(axis=0, ddof=1)}
    if np.linalg.matrix_rank(np.atleast_2d(np.corrcoef(points.T))) < points.shape[1]:
        raise ValueError("metric='mahalanobis' needs columns that are not collinear")
    return {"VI": np.linalg.inv(np.atleast_2d(np.cov(points.T)))}
