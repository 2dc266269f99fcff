"""The forms of columns, rows, classes, trees and the model that fills gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cantortrie._core.limits import check_memory
from cantortrie._data.read import default_names
from cantortrie._data.table import Field, Schema, Table
from cantortrie._forest.splits import Splits
from cantortrie._measures.given import plain_schema
from cantortrie._measures.impute import GapFiller
from cantortrie._storage.archive import Record, checked, checked_offsets, require
from cantortrie._storage.forms import (
    Form,
    Sizes,
    array,
    bind,
    floats,
    integer,
    parts,
    positive,
    texts,
    where,
)
from cantortrie._storage.tables import (
    distinct,
    labels_record,
    schema_record,
    table_record,
    to_labels,
    to_schema,
    to_table,
)
from cantortrie._storage.trees import splits_record, to_splits

_BYTES_A_FIELD = 200
_DENSE = array((np.float64, bool), "rows", "columns")
_STORED = array((np.float64, bool), "stored")


def _schema_record(schema: Schema) -> Record:
    """Be brief about a matrix's columns, of which there may be more than a table can have."""
    names, bare = schema.names, vars(Field(""))
    if any(vars(field) | {"name": ""} != bare for field in schema.fields):
        return schema_record(schema)
    if not schema.named and set(names) == set(plain_schema(1).names):
        return {"unnamed": len(names)}
    if not schema.named and names == tuple(default_names(len(names))):
        return {"numbered": len(names)}
    return {"named": schema.named, "names": list(names)}


def _to_schema(record: Record, name: str, sizes: Sizes) -> Schema:
    own = record[name]
    if "fields" in own:
        schema = to_schema(own)
    elif "names" in own:
        schema = Schema(tuple(map(Field, own["names"])), bool(own["named"]))
    else:
        (key,) = own
        n = integer(1).read(own, key, sizes)
        check_memory(_BYTES_A_FIELD * n, "the columns", "Load it on a larger machine")
        schema = {"unnamed": plain_schema, "numbered": _numbered}[key](n)
    require(schema.fields, "it has no columns")
    bind(sizes, name, columns=len(schema.fields))
    return schema


def _numbered(n_columns: int) -> Schema:
    return Schema(tuple(map(Field, default_names(n_columns))))


def _to_table(record: Record, name: str, sizes: Sizes) -> Table:
    own = record[name]
    fields = [column["field"] for column in own["columns"]]
    table = to_table(own, to_schema({"named": own["named"], "fields": fields}))
    bind(sizes, name, rows=len(table), columns=len(fields))
    return table


def _to_splits(record: Record, name: str, sizes: Sizes) -> Splits:
    splits = to_splits(record[name])
    bind(sizes, name, columns=len(splits.space.axes))
    return splits


def _classes_record(classes: NDArray[Any]) -> Any:
    if classes.dtype.kind in "OSU":
        return {"objects" if classes.dtype == object else "texts": classes.tolist()}
    return classes


def _to_classes(record: Record, name: str, sizes: Sizes) -> NDArray[Any]:
    classes = record[name]
    if isinstance(classes, dict) and "texts" in classes:
        classes = np.array(classes["texts"])
    elif isinstance(classes, dict):
        classes = np.fromiter(classes["objects"], dtype=object)
    require(classes.ndim == 1 and len(classes), f"{name!r} has the wrong shape")
    bind(sizes, name, classes=len(distinct(classes.tolist(), "classes")))
    return np.asarray(classes)


def _points_record(points: Any) -> Any:
    if not sparse.issparse(points):
        return _DENSE.write(points)
    columns, starts = points.indices.astype(np.int64), points.indptr.astype(np.int64)
    return {"values": points.data, "columns": columns, "starts": starts}


def _to_points(record: Record, name: str, sizes: Sizes) -> Any:
    own = record[name]
    if not isinstance(own, dict) or "starts" not in own:
        return _DENSE.read(record, name, sizes)
    values, shape = _STORED.read(own, "values", {}), (len(own["starts"]) - 1, sizes["columns"])
    columns = checked(own, "columns", np.int64, values.shape, range(shape[1]))
    starts = checked_offsets(own, "starts", shape[0], len(values))
    bind(sizes, name, rows=shape[0])
    return sparse.csr_matrix((values, columns, starts), shape=shape)


def _models_what_varies(filler: GapFiller, sizes: Sizes) -> bool:
    varying = np.flatnonzero(filler.low < filler.high)
    powers = np.frexp(np.maximum(-filler.low, filler.high)[varying])[1]
    return (
        bool((filler.low <= filler.high).all())
        and np.array_equal(filler.varying, varying)
        and np.array_equal(filler.powers, powers)
    )


SCHEMA = Form(_schema_record, _to_schema)
TABLE = Form(table_record, _to_table)
SPLITS = Form(splits_record, _to_splits)
LABELS = Form(labels_record, lambda record, name, sizes: to_labels(record[name], sizes["rows"]))
CLASSES = Form(_classes_record, _to_classes)
POINTS = Form(_points_record, _to_points)
_FILLER = parts(
    GapFiller,
    dtypes=texts("columns", r"|float64|(datetime|timedelta)64\[\w+\]"),
    zones=texts("columns"),
    low=floats("columns"),
    high=floats("columns"),
    varying=array((np.int64,), "varying"),
    powers=array((np.intc,), "varying"),
    centres=floats("varying"),
    spreads=positive("varying"),
    mean=floats("varying"),
    loadings=floats("varying", "factors"),
    noise=positive("varying"),
)
FILLER = where(_FILLER, _models_what_varies, "does not suit its columns' ranges")
