"""The records of columns, rows and labels."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import Any, get_args

import numpy as np

from cantortrie._core.limits import MAX_DIGITS, check_shape
from cantortrie._data.exact import Array, tick
from cantortrie._data.labels import Labels
from cantortrie._data.table import Column, Field, Kind, Schema, StoredType, Table
from cantortrie._storage.archive import Record, checked, require
from cantortrie._storage.strings import fractions_record, to_fractions

_MOST_LISTED, _TOO_LONG = 10_000, 10**MAX_DIGITS
_DTYPES = {"number": "bifO", "date": "M", "duration": "m", "category": "i"}
_SOURCE_DTYPE = re.compile(r"bool|int64|float(16|32|64)|object|(datetime|timedelta)64\[\w+\]")


def schema_record(schema: Schema) -> Record:
    """Describe columns."""
    return {"named": schema.named, "fields": [_field_record(field) for field in schema.fields]}


def to_schema(record: Record) -> Schema:
    """Undo `schema_record`."""
    schema = Schema(tuple(map(_to_field, record["fields"])), bool(record["named"]))
    require(0 < len(set(schema.names)) == len(schema.fields), "its columns lack distinct names")
    check_shape(0, len(schema.fields), "it")
    return schema


def table_record(table: Table) -> Record:
    """Describe rows, column by column."""
    return {"named": table.named, "columns": list(map(_column_record, table.columns))}


def to_table(record: Record, schema: Schema) -> Table:
    """Undo `table_record`, for rows that must have a schema's columns."""
    table = Table(tuple(map(_to_column, record["columns"])), bool(record["named"]))
    require(
        [(c.name, c.field.kind) for c in table.columns]
        == [(f.name, f.kind) for f in schema.fields],
        "its rows have the wrong columns",
    )
    require(len({len(column.values) for column in table.columns}) == 1, "its columns are ragged")
    check_shape(len(table), 1, "it")
    return table


def labels_record(labels: Labels) -> Record:
    """Describe labels, with codes no wider than they need to be."""
    codes = labels.codes.astype(_code_dtype(labels.classes))
    return {"classes": list(labels.classes), "codes": codes}


def to_labels(record: Record, n_rows: int) -> Labels:
    """Undo `labels_record`."""
    classes = distinct(record["classes"], "classes")
    codes = checked(record, "codes", _code_dtype(classes), (n_rows,), range(len(classes)))
    return Labels(classes, codes.astype(np.int32))


def distinct(items: list[Any], name: str) -> tuple[Any, ...]:
    """Return classes or categories, none of which may repeat."""
    require(isinstance(items, list) and len(set(items)) == len(items), f"its {name} repeat")
    return tuple(items)


def are_fractions(*values: Any) -> bool:
    """Tell whether all values are exact numbers."""
    return all(isinstance(value, Fraction) for value in values)


def _code_dtype(classes: tuple[Any, ...]) -> np.dtype[Any]:
    return np.min_scalar_type(max(len(classes) - 1, 0))


def _field_record(field: Field) -> Record:
    plain = {name: getattr(field, name) for name in ("name", "kind", "time_zone", "blank")}
    dtype = field.source.dtype
    source = {"dtype": None if dtype is None else dtype.name, "is_native": field.source.is_native}
    if field.source.met is not None:
        source["met"] = field.source.met.name
    if field.is_widened:
        plain["is_widened"] = True
    return plain | {"numerals": list(field.numerals), "source": source}


def _to_field(record: Record) -> Field:
    require(record["kind"] in get_args(Kind), "a column is of no known kind")
    require(isinstance(record["time_zone"], str | None), "a time zone has no name")
    blank, numerals = bool(record["blank"]), tuple(record["numerals"])
    source = _to_source(record["source"], record["kind"]) if "source" in record else StoredType()
    field = Field(record["name"], record["kind"], record["time_zone"], blank, numerals, source)
    return replace(field, is_widened=bool(record.get("is_widened")))


def _to_source(record: Record, kind: Kind) -> StoredType:
    name = record["dtype"]
    require(name is None or _SOURCE_DTYPE.fullmatch(name), "a column comes from no known dtype")
    dtype = None if name is None else np.dtype(name)
    require(dtype is None or dtype.kind in _DTYPES[kind], "a column comes from the wrong dtype")
    met = record.get("met")
    require(met in (None, "float16", "float32"), "a column was matched to no narrow float")
    return StoredType(dtype, bool(record["is_native"]), None if met is None else np.dtype(met))


def _column_record(column: Column) -> Record:
    values: Any = column.values
    if column.missing is not None:  # What lies under a gap is arbitrary.
        values = np.where(column.missing, np.zeros(1, values.dtype), values)
    return {
        "field": _field_record(column.field),
        "values": _exact_record(values) if values.dtype == object else values,
        "missing": column.missing,
        "categories": list(column.categories),
        "ordered": column.ordered,
    }


def _exact_record(values: Array) -> Record | list[Fraction]:
    """List a few short numbers, as version 1 does, and pack any others."""
    numbers = [value if type(value) is Fraction else Fraction(value) for value in values]
    is_listed = len(numbers) <= _MOST_LISTED and all(
        max(abs(number.numerator), number.denominator) < _TOO_LONG for number in numbers
    )
    return numbers if is_listed else fractions_record(numbers)


def _to_column(record: Record) -> Column:
    field, values = _to_field(record["field"]), record["values"]
    if isinstance(values, dict):
        values = to_fractions(values)
    if isinstance(values, list):
        require(are_fractions(*values), f"column {field.name!r} holds what is no number")
        values = np.fromiter(values, dtype=object, count=len(values))
    dtype = values.dtype
    require(
        values.ndim == 1
        and dtype.kind in _DTYPES[field.kind]
        and (dtype.kind in "bO" or dtype.itemsize == 8),
        f"column {field.name!r} has the wrong type or shape",
    )
    tick(dtype)  # It refuses months and years.
    column = Column(
        field, values, None, distinct(record["categories"], "categories"), bool(record["ordered"])
    )
    if record["missing"] is not None:
        column = replace(column, missing=checked(record, "missing", bool, values.shape))
    if field.kind == "category":
        checked(record, "values", np.int64, values.shape, range(max(len(column.categories), 1)))
    elif dtype.kind in "fmM":
        require(np.isfinite(values).all(), f"column {field.name!r} holds what is not finite")
    return column
