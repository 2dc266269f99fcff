"""Matrices and neighbours of a fitted measure, block by block."""

import operator
from typing import Any

import dask
import dask.array as da
import numpy as np

from cantortrie._core.checks import check_flag, check_integer
from cantortrie._core.jobs import ALONE, spans
from cantortrie._data.estimator import read_like
from cantortrie._forest.splits import Cells, empty_cells
from cantortrie._measures.engine import CellPairValues, Floats, Indices
from cantortrie._measures.measure import Measure, Partitions
from cantortrie._measures.search import Index, Search, matrix
from cantortrie.distributed._blocks import Blocks, Lazy, shared

_LONGEST_SIDE = 4000  # Of a block of the matrix, which then takes 128 MB.
_MOST_CELLS_IN_AN_INDEX = 2**24
_USUAL_INDEXES = 32


def dissimilarity(measure: Measure, X: Any, Y: Any = None, *, zero_diagonal: bool = False) -> Any:
    """Plan the matrix of a fitted measure.

    Parameters
    ----------
    measure : measure
        Fitted by `fit`, or in memory.
    X, Y : Dask array or data frame
        By default, ``Y`` is ``X``. Either may be in memory. If the lengths of the partitions are
        not known, as for a data frame, they are computed now.
    zero_diagonal : bool
        Set each row's dissimilarity to itself to 0. Only without ``Y``.

    Returns
    -------
    dask.array.Array of shape (len(X), len(Y))
        Its blocks follow the partitions, and have at most 4,000 rows and columns.

    Examples
    --------
    >>> import dask.array as da
    >>> import cantortrie as ct
    >>> X = da.from_array([[0], [0], [0], [1]], chunks=2)
    >>> lazy = ct.distributed.dissimilarity(ct.distributed.fit(ct.MassDissimilarity(), X), X)
    >>> lazy.numblocks, lazy[3].compute().tolist()
    ((2, 2), [1.0, 1.0, 1.0, 0.25])
    """
    is_square = Y is None or Y is X
    if check_flag(zero_diagonal, "zero_diagonal") and not is_square:
        raise ValueError("zero_diagonal needs the square matrix of X with itself: leave out Y")
    rows = _in_short_blocks(_cells(measure, X, "X"))
    columns = rows if is_square else _in_short_blocks(_cells(measure, Y, "Y"))
    pair_values, meta = shared(measure.export_state().pair_values), np.empty((0, 0))
    values = da.blockwise(
        matrix, "ij", pair_values, None, rows, "it", columns, "jt", ALONE, None,
        concatenate=True, align_arrays=False, meta=meta,
    )  # fmt: skip
    return values.map_blocks(_zero_diagonal, meta=meta) if zero_diagonal else values


def kneighbors(
    measure: Measure, X: Any, n_neighbors: int = 5, *, queries: Any = None
) -> tuple[Any, Any]:
    """Plan an exact search for the least dissimilar rows of ``X``.

    For a measure fitted on ``X``, this equals ``kneighbors(queries, n_neighbors)`` in memory.

    Parameters
    ----------
    measure : measure
        Fitted by `fit`, or in memory.
    X : Dask array or data frame
        The rows to search among.
    n_neighbors : int
    queries : Dask array or data frame, optional
        By default the rows of ``X``, each of which then leaves itself out.

    Returns
    -------
    values, indices : dask.array.Array of shape (n_queries, n_neighbors)
        Least dissimilar first. Ties go to the lower index. Compute both at once, with
        ``dask.compute(values, indices)``, so that the search is done once.

    Examples
    --------
    >>> import dask.array as da
    >>> import cantortrie as ct
    >>> X = da.from_array([[0], [8], [1], [9]], chunks=2)
    >>> measure = ct.distributed.fit(ct.MassDissimilarity(random_state=0), X)
    >>> ct.distributed.kneighbors(measure, X, n_neighbors=1)[1].compute().tolist()
    [[2], [3], [0], [1]]
    """
    k, cells = check_integer(n_neighbors, "n_neighbors", 1), _cells(measure, X, "X")
    if k > len(cells) - (queries is None):
        raise ValueError(
            f"n_neighbors = {k:,} is too many for the {len(cells):,} rows of X"
            f"{', since each leaves itself out' if queries is None else ''}"
        )
    pair_values = shared(measure.export_state().pair_values)
    searched = _indexes(pair_values, cells)
    asking = (
        searched if queries is None else _indexes(pair_values, _cells(measure, queries, "queries"))
    )
    results: tuple[list[Any], list[Any]] = [], []
    for own, rows in asking:
        best = None
        for other, span in searched:
            best = dask.delayed(_improve)(
                best, pair_values, own, other, own is other, span.start, k
            )
        for at, dtype in enumerate((np.float64, np.intp)):
            part = dask.delayed(operator.getitem)(best, at)
            results[at].append(da.from_delayed(part, (rows.stop - rows.start, k), dtype))
    return da.concatenate(results[0]), da.concatenate(results[1])


def _cells(measure: Measure, X: Any, argument: str) -> Any:
    """Plan each row's cell in each partition. The measure's own rows are not sent anywhere."""
    if not isinstance(measure, Measure):
        raise TypeError(f"measure must be a measure such as MassDissimilarity(), not {measure!r}")
    partitions, name = measure.export_state().partitions, type(measure).__name__
    blocks = Blocks.of(X, argument, needs_matrix=True).measured()
    if isinstance(X, da.Array) and X.shape[1] != measure.n_features_in_:
        _place(np.zeros((1, X.shape[1])), argument, partitions, name)  # Refuse now, not later.
    none, lazy = empty_cells(0, partitions.sizes), shared(partitions)
    return da.concatenate(
        [
            da.from_delayed(
                blocks.call(at, _place, lazy, name),
                (stop - start, none.shape[1]),
                none.dtype,
            )
            for at, start, stop in blocks.spans()
        ]
    )


def _place(rows: Any, name: str, partitions: Partitions, estimator: str) -> Cells:
    return partitions.cells(read_like(partitions.space.schema, rows, name, estimator), ALONE)


def _in_short_blocks(cells: Any) -> Any:
    parts = (part for length in cells.chunks[0] for part in spans(length, _LONGEST_SIDE))
    return cells.rechunk({0: tuple(part.stop - part.start for part in parts)}, method="tasks")


def _zero_diagonal(block: Floats, block_id: tuple[int, int]) -> Floats:
    return block * (1 - np.eye(len(block))) if block_id[0] == block_id[1] else block


def _indexes(pair_values: Lazy, cells: Any) -> list[tuple[Lazy, slice]]:
    """Plan an index of each block. Small blocks are joined, since each pair of them is a task."""
    size = max(*cells.chunks[0], len(cells) // _USUAL_INDEXES)
    size = min(size, _MOST_CELLS_IN_AN_INDEX // cells.shape[1])
    parts = cells.rechunk({0: size}, method="tasks").to_delayed().ravel()
    pairs = zip(parts, spans(len(cells), size), strict=True)
    return [
        (dask.delayed(Index.of)(pair_values, part, shared(ALONE)), span) for part, span in pairs
    ]


def _improve(
    best: tuple[Floats, Indices] | None,
    pair_values: CellPairValues,
    queries: Index,
    index: Index,
    is_same: bool,
    first_row: int,
    k: int,
) -> tuple[Floats, Indices]:
    """Merge the neighbours in one block into those from the blocks before it."""
    n_queries, room = len(queries.ids), min(k, len(index.ids) - is_same)
    values, rows = np.empty((n_queries, 0)), np.empty((n_queries, 0), dtype=np.intp)
    if room:
        values, rows = Search.of(pair_values, index, None if is_same else queries, ALONE).nearest(
            room
        )
    if best is None:
        return values, rows + first_row
    values, rows = np.hstack([best[0], values]), np.hstack([best[1], rows + first_row])
    order = np.argsort(values, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)
