"""The forms of rows under a dissimilarity, of whichever kind."""

from typing import Any

import numpy as np

from cantortrie._forest.splits import empty_cells
from cantortrie._measures.dissimilarities import Dissimilarities
from cantortrie._measures.given import Matrix, MatrixState, Points, PointsState
from cantortrie._measures.measure import Measure
from cantortrie._measures.resolve import (
    Learned,
    LearnedMetric,
    LearnedRows,
    Measured,
    MeasuredState,
)
from cantortrie._storage.archive import Record, require
from cantortrie._storage.data_forms import POINTS, SCHEMA
from cantortrie._storage.forms import (
    FLAG,
    Form,
    Sizes,
    array,
    bind,
    floats,
    integer,
    optional,
    parts,
    positions,
    scalar,
    where,
)
from cantortrie._storage.objects import object_record, to_object
from cantortrie._storage.options import refuse_function


def _fitted(kind: type) -> Form:
    form = Form(object_record, lambda record, name, sizes: to_object(record[name]))
    return where(form, lambda model, _: isinstance(model, kind), "is of the wrong class")


def _metric_name(metric: Any) -> Any:
    refuse_function(metric, "the fitted metric")
    return metric


def _has_its_spread(state: PointsState, sizes: Sizes) -> bool:
    given = state.variances is not None, state.precisions is not None
    return given == (state.metric == "seuclidean", state.metric == "mahalanobis")


def _is_a_matrix(state: MatrixState, sizes: Sizes) -> bool:
    if state.values is None:
        return state.columns is not None
    return state.columns is None and bool(state.signed or state.values.min() >= 0)


def _are_its_cells(state: MeasuredState, sizes: Sizes) -> bool:
    cells, n_cells = state.cells, state.measure.export_state().partitions.sizes
    return cells is None or (
        cells.dtype == empty_cells(0, n_cells).dtype
        and cells.flags.c_contiguous
        and cells.shape[1] == len(n_cells)
        and bool(((cells.min(axis=0) >= 0) & (cells.max(axis=0) < n_cells)).all())
    )


def _are_its_points(state: LearnedRows, sizes: Sizes) -> bool:
    fitted = state.metric.export_state()
    return bool(fitted.points(fitted.scaling.centre[None]).shape[1] == sizes["axes"])


_N_JOBS = optional(where(integer(-(2**16)), lambda n_jobs, _: n_jobs, "is 0"))
_CELLS = array((np.uint8, np.uint16, np.uint32, np.int32), "rows", "partitions")
_POINTS = parts(
    PointsState,
    metric=scalar(lambda name: isinstance(name, str) and name != "precomputed", _metric_name),
    schema=SCHEMA,
    points=POINTS,
    variances=optional(floats("columns")),
    precisions=optional(floats("columns", "columns")),
    n_jobs=_N_JOBS,
)
_MATRIX = parts(
    MatrixState,
    schema=SCHEMA,
    values=optional(array((np.float64, np.float32), "columns", "columns")),
    columns=optional(positions("landmarks", among="columns")),
    signed=FLAG,
)
_MEASURED = parts(MeasuredState, measure=_fitted(Measure), cells=optional(_CELLS), n_jobs=_N_JOBS)
_LEARNED = parts(
    LearnedRows, metric=_fitted(LearnedMetric), points=floats("rows", "axes"), n_jobs=_N_JOBS
)
_KINDS: dict[str, tuple[Any, Form]] = {
    "points": (Points, where(_POINTS, _has_its_spread, "lacks what its metric needs")),
    "matrix": (Matrix, where(_MATRIX, _is_a_matrix, "holds no dissimilarities")),
    "measured": (Measured, where(_MEASURED, _are_its_cells, "has cells that its measure lacks")),
    "learned": (Learned, where(_LEARNED, _are_its_points, "has points that its metric lacks")),
}


def _record(rows: Any) -> Record:
    ((key, form),) = ((key, form) for key, (kind, form) in _KINDS.items() if type(rows) is kind)
    return {key: form.write(rows.export_state())}


def _read(record: Record, name: str, sizes: Sizes) -> Dissimilarities:
    (key,) = record[name]
    kind, form = _KINDS[key]
    rows: Dissimilarities = kind.__new__(kind).import_state(form.read(record[name], key, {}))
    require(rows.n_rows, f"{name!r} has no rows")
    bind(sizes, name, columns=len(rows.schema.fields))
    return rows


def _to_all(record: Record, name: str, sizes: Sizes) -> Dissimilarities:
    rows = _read(record, name, sizes)
    bind(sizes, name, rows=rows.placed.shape[0])
    bind(sizes, name, rows=rows.n_rows)  # A matrix that has only landmarks keeps no rows.
    return rows


def _to_landmarks(record: Record, name: str, sizes: Sizes) -> Dissimilarities:
    rows = _read(record, name, sizes)
    if isinstance(rows, Matrix):
        bind(sizes, name, rows=rows.n_rows, landmarks=len(rows.columns))
    else:
        bind(sizes, name, landmarks=rows.n_rows)
    return rows


DISSIMILARITIES = Form(_record, _to_all)
TO_LANDMARKS = Form(_record, _to_landmarks)  # What `Dissimilarities.only` gives.
