"""Arrays, lists and frames, turned into a `Table`."""

import datetime as dt
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from cantortrie._core.checks import counted
from cantortrie._core.limits import MAX_DIGITS, check_memory, check_shape, length_of
from cantortrie._data.exact import LARGEST_SAFE_INTEGER, Array, exact_or_infinite, join, tick, widen
from cantortrie._data.frames import as_frame, is_missing, plain_series, values_of
from cantortrie._data.table import (
    Column,
    Field,
    Kind,
    Schema,
    StoredType,
    Table,
    check_names,
    check_width,
    gaps_or_none,
    reads_as_number,
    sort_labels,
)

_TOO_LONG = 10**MAX_DIGITS


def from_array(values: Array, name: Hashable) -> Column:
    """Read a one-dimensional array, which the column may keep."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "c":
        raise ValueError("Complex data not supported")
    if kind == "f" and size <= 8:
        field = Field(name, source=StoredType(np.dtype(f"f{size}")))
        values = values.astype(np.float64, copy=False) if size == 8 else widen(values)
        return Column(field, values, gaps_or_none(np.isnan(values)))
    if kind == "b":
        return _of_numbers(values, name)
    if kind == "i" or (kind == "u" and values.max(initial=0) < 2**63):
        return _of_numbers(values.astype(np.int64, copy=False), name)
    if kind in "mM":
        if kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
            values = values.astype("datetime64[D]")
        tick(values.dtype)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        field = Field(name, "date" if kind == "M" else "duration", source=StoredType(values.dtype))
        return Column(field, values, gaps_or_none(np.isnat(values)))
    return from_objects(list(values) if kind == "f" else values.tolist(), name)


def from_objects(items: Sequence[Any], name: Hashable) -> Column:
    """Read Python or NumPy scalars of any types, without rounding one to suit another."""
    types = set(map(type, items))
    if types <= {float, np.float64}:
        return from_array(np.array(items, dtype=np.float64), name)
    if types == {int}:
        return _of_numbers(_numbers(items), name)
    missing = np.fromiter(map(is_missing, items), dtype=bool, count=len(items))
    present = [item for item, gap in zip(items, missing.tolist(), strict=True) if not gap]
    present_types = set(map(type, present))
    kinds = set(map(_kind_of, present_types))
    if "category" in kinds:
        column = replace(categorical([_text(item) for item in present], name), is_text=True)
        if not all(issubclass(item_type, str) for item_type in present_types):
            column = _not_native(column)
    elif len(kinds) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(f'{kind}s' for kind in kinds))}")
    elif present_types in ({np.float32}, {np.float16}):
        column = from_array(np.array(present), name)
    elif kinds <= {"number"}:
        column = _of_numbers(_numbers(present), name)
    else:
        column = _times(present, name)
    return _with_gaps(column, missing)


def from_series(series: Any, name: Hashable) -> Column:
    """Read a Narwhals series. Gaps go first, since they would turn integers into floats."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    held = getattr(native, "dtype", None)
    is_coded = getattr(held, "name", None) in ("category", "str", "string")
    if is_coded and getattr(held, "storage", None) != "python":
        codes, distinct = native.factorize(use_na_sentinel=False)
        if len(distinct) < len(codes):  # Spares a Python object for each row.
            own = nw.from_native(distinct.to_series(index=range(len(distinct))), series_only=True)
            return from_series(own, name).take(codes)
    series = plain_series(series)
    dtype = series.dtype
    missing = np.array(series.is_null().to_numpy(), dtype=bool)
    present = series.drop_nulls() if missing.any() else series
    time_zone = dtype.time_zone if dtype == nw.Datetime else None
    if time_zone:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Categorical, nw.Enum):
        ordered = nw.is_ordered_categorical(series)
        order = series.cat.get_categories().to_list() if ordered else None
        column = categorical(present.to_list(), name, order)
    elif dtype in (nw.Int128, nw.UInt128):
        column = from_objects(present.to_list(), name)
    else:
        column = from_array(np.array(present.to_numpy()), name)
    if time_zone:
        column = replace(column, field=replace(column.field, kind="date", time_zone=time_zone))
    is_timed_object = dtype == nw.Object and column.field.kind in ("date", "duration")
    if is_timed_object or (hasattr(held, "pyarrow_dtype") and column.field.kind != "category"):
        column = _not_native(column)
    return _with_gaps(column, missing)


def categorical(items: Sequence[Any], name: Hashable, order: Sequence[Any] | None = None) -> Column:
    """Code categories in the order given, or else sorted, so that row order cannot matter."""
    categories = sort_labels(set(items)) if order is None else tuple(order)
    code_of = {category: code for code, category in enumerate(categories)}
    codes = np.fromiter(map(code_of.__getitem__, items), dtype=np.int64, count=len(items))
    return Column(Field(name, "category"), codes, None, categories, order is not None)


def _of_numbers(values: Array, name: Hashable) -> Column:
    return Column(Field(name, source=StoredType(values.dtype)), values)


def _not_native(column: Column) -> Column:
    source = replace(column.field.source, is_native=False)
    return replace(column, field=replace(column.field, source=source))


def _with_gaps(column: Column, missing: Array) -> Column:
    """Spread a column of the values that are present over all the rows."""
    if not missing.any():
        return column
    values = np.zeros(len(missing), dtype=column.values.dtype)
    values[~missing] = column.values
    if column.missing is not None:
        missing[~missing] = column.missing
    return replace(column, values=values, missing=missing)


def _kind_of(item_type: type) -> Kind:
    if issubclass(item_type, dt.timedelta | np.timedelta64):  # NumPy counts these as integers.
        return "duration"
    if issubclass(item_type, Real | Decimal | np.bool_):
        return "number"
    if issubclass(item_type, dt.date | np.datetime64):
        return "date"
    if issubclass(item_type, str | bytes):
        return "category"
    if issubclass(item_type, complex | np.complexfloating):
        raise ValueError("Complex data not supported")
    raise TypeError(
        f"each argument must be a string, a number, a date or a duration, not {item_type.__name__}"
    )


def _text(item: Any) -> str:
    return item.decode() if isinstance(item, bytes) else str(item)


def _numbers(items: Sequence[Any]) -> Array:
    """Choose the plainest dtype that holds every number exactly."""
    types = set(map(type, items))
    if types and types <= {bool, np.bool_}:
        return np.array(items, dtype=bool)
    whole = [int(item) for item in items if isinstance(item, int | np.integer | np.bool_)]
    reach = max(map(abs, whole), default=0)
    if len(whole) == len(items) and reach < 2**63:
        return np.array(whole, dtype=np.int64)
    floats = (float, np.float32, np.float16, int, np.integer, np.bool_)
    if reach <= LARGEST_SAFE_INTEGER and all(issubclass(kind, floats) for kind in types):
        narrow = (np.float32, np.float16)
        return np.array([float(str(x)) if isinstance(x, narrow) else float(x) for x in items])
    return np.array([_within_limit(item) for item in items], dtype=object)


def _within_limit(number: Any) -> Fraction | float:
    # An exponent is checked first, since a huge one would take long to expand.
    if not isinstance(number, Decimal) or abs(number.adjusted()) <= MAX_DIGITS:
        quantity = exact_or_infinite(number)
        if isinstance(quantity, float) or max(map(abs, quantity.as_integer_ratio())) < _TOO_LONG:
            return quantity
    raise ValueError(f"a number needs more digits than the limit of {MAX_DIGITS}")


def _times(items: Sequence[Any], name: Hashable) -> Column:
    zones = {getattr(item, "tzinfo", None) for item in items}
    if None in zones and len(zones) > 1:
        raise ValueError("it mixes dates with and without a time zone")
    column = from_array(join([np.array([_numpy_time(item)]) for item in items]), name)
    if None in zones:
        return column
    return replace(column, field=replace(column.field, time_zone="UTC"))


def _numpy_time(item: Any) -> Any:
    if hasattr(item, "to_numpy"):  # pandas' scalars hold nanoseconds, which NumPy would drop.
        return item.to_numpy()
    if isinstance(item, dt.datetime) and item.tzinfo is not None:
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    return (
        np.timedelta64(item)
        if isinstance(item, dt.timedelta)
        else (np.datetime64(item) if isinstance(item, dt.date) else item)
    )


Reader = Callable[[Any, Hashable], Column]

_CELLS_IN_CACHE = 2**15


def read_table(X: Any, argument: str = "X", schema: Schema | None = None) -> Table:
    """Read data of any kinds, gaps included, into columns of its own.

    One-dimensional data is one column, unless ``schema`` has several: then it is one point.
    """
    if isinstance(X, Table):
        return X
    reader, raw, names, named = _split(X, argument, schema)
    pairs = zip(raw, names, strict=True)
    return Table(tuple(_read(reader, values, name, argument) for values, name in pairs), named)


def read_some(
    X: Any, argument: str, schema: Schema, wanted: Sequence[int]
) -> tuple[int, tuple[Column, ...]]:
    """Count the rows, and read only the columns at some positions of a schema.

    Data that is matched by name may lack the schema's other columns, and have more of its own.
    """
    fields = tuple(schema.fields[position] for position in wanted)
    if schema.named and _is_named_row(X, schema):
        X = X.to_frame().T
    reader, raw, names, named = _split(X, argument, schema)
    n_rows = len(raw[0])
    # An array's default names tell which of its columns were left for the groups.
    is_whole_array = len(raw) > len(schema.fields) and set(schema.names) <= set(names)
    if schema.named and (named or is_whole_array):
        position_of = {name: position for position, name in enumerate(names)}
        needed = [field.name for field in fields]
        check_names([name for name in needed if name in position_of], needed, argument)
        wanted = [position_of[name] for name in needed]
    elif n_rows and schema.fields:
        check_width(len(raw), schema, argument)
    if not n_rows:  # Without values, a column's kind is a mere guess.
        return 0, ()
    table = Table(tuple(_read(reader, raw[at], names[at], argument) for at in wanted))
    return n_rows, table.matched_to(Schema(fields), argument).columns


def _is_named_row(X: Any, schema: Schema) -> bool:
    """Tell a row that was cut from a pandas frame from one of its columns."""
    if not hasattr(X, "iloc") or X.ndim != 1:
        return False
    is_column = len(schema.fields) == 1 and (X.name in schema.names or X.index.dtype.kind != "O")
    return not is_column and any(name in X.index for name in schema.names)


def _split(
    X: Any, argument: str, schema: Schema | None
) -> tuple[Reader, Sequence[Any], Sequence[Hashable], bool]:
    """Return a reader, the unread columns, their names, and whether those came from a frame."""
    is_point = schema is not None and len(schema.fields) > 1
    reader: Reader
    names: Sequence[Hashable] | None = None
    named = False
    if hasattr(X, "toarray"):
        raise TypeError(f"{argument} is sparse, and dense data is needed: use .toarray()")
    if isinstance(X, str | bytes | Mapping | set | frozenset) or X is None:
        raise TypeError(
            f"{argument} must be an array, a list of rows or a data frame, not {type(X).__name__}"
        )
    if isinstance(X, Sequence):  # It may take no memory yet, as a range does.
        _check_size(length_of(X), 1, argument)
    if isinstance(X, list | tuple | range):
        if len(X) and hasattr(X[0], "iloc"):
            X, names = _rows_of_series(X, schema, argument)
            named = names is not None
        reader, raw = from_objects, _columns_of_list(X, argument, is_point)
    elif (frame := as_frame(X, argument)) is None:
        reader, raw = _from_masked, _columns_of_array(X, argument, is_point)
    elif hasattr(frame, "columns"):
        _check_size(len(frame), len(frame.columns), argument)
        reader, raw, names, named = from_series, list(frame.iter_columns()), frame.columns, True
    elif schema is not None and is_point:
        return _split(_point_of_series(X, schema, argument), argument, schema)
    else:
        reader, raw, names = from_series, [frame], [frame.name] if frame.name else None
    if not len(raw):
        raise ValueError(f"{argument} has no columns")
    return reader, raw, names or default_names(len(raw)), named


def _read(reader: Reader, values: Any, name: Hashable, argument: str) -> Column:
    try:
        return reader(values, name)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{argument}, column {name!r}: {error}") from None


def read_numeric(X: Any, argument: str = "X", schema: Schema | None = None) -> Table:
    """Read at least one row of finite numbers, dates or durations, matched to a schema."""
    return numeric(read_table(X, argument, schema), argument, schema)


def read_mixed(X: Any, argument: str = "X", schema: Schema | None = None) -> Table:
    """Read at least one row of any kinds, with gaps but no infinities, matched to a schema."""
    table = read_table(X, argument, schema)
    if not len(table):
        raise ValueError(f"{argument} has no rows")
    for column in table.columns:
        check_finite(column, argument)
    return table if schema is None else table.matched_to(schema, argument)


def numeric(table: Table, argument: str, schema: Schema | None = None) -> Table:
    """Check that a table has rows, all of them finite quantities, and match it to a schema."""
    if not len(table):
        raise ValueError(f"{argument} has no rows")
    for column in table.columns:
        check_complete(column, argument)
        check_finite(column, argument)
    return table if schema is None else table.matched_to(schema, argument)


def check_complete(column: Column, argument: str) -> None:
    """Refuse a column with text or gaps, naming the first row at fault."""
    where = f"{argument}, column {column.name!r}, row"
    if column.missing is not None:
        raise ValueError(f"{where} {column.missing.argmax()} is missing (NaN or None)")
    if column.field.kind == "category":
        is_word = np.array([not reads_as_number(category) for category in column.categories])
        row = int(is_word[column.values].argmax())
        raise ValueError(
            f"{where} {row} holds the text or category {column.categories[column.values[row]]!r}; "
            "numbers, dates or durations are needed"
        )


def check_finite(column: Column, argument: str) -> None:
    """Refuse a column that holds an infinity."""
    if column.values.dtype.kind in "fO":
        values = column.values
        infinite = np.isinf(values) if values.dtype.kind == "f" else abs(values) == math.inf
        if column.missing is not None:
            infinite &= ~column.missing
        if infinite.any():
            raise ValueError(
                f"{argument}, column {column.name!r}, row {infinite.argmax()} is infinite"
            )


def default_names(n_columns: int) -> list[Hashable]:
    """Name the columns of data that has no names."""
    return [f"x{position}" for position in range(n_columns)]


def _check_size(n_rows: int, n_columns: int, argument: str) -> None:
    check_shape(n_rows, n_columns, argument)
    check_memory(8 * n_rows * n_columns, f"a copy of {argument}", "See cantortrie.distributed")


def _columns_of_list(X: Sequence[Any], argument: str, is_point: bool) -> list[Sequence[Any]]:
    def is_row(item: Any) -> bool:
        return hasattr(item, "__len__") and not isinstance(item, str | bytes | Mapping)

    if not len(X) or not any(map(is_row, X)):
        return [[item] for item in X] if is_point and len(X) else [X]
    width = length_of(X[0]) if is_row(X[0]) else 1
    _check_size(len(X), width, argument)
    for position, row in enumerate(X):
        if not is_row(row) or len(row) != width:
            found = f"has {counted(len(row), 'value')}" if is_row(row) else "is a single value"
            raise ValueError(f"{argument} is ragged: row {position} {found}, unlike the others")
    return list(zip(*X, strict=True))


def _columns_of_array(X: Any, argument: str, is_point: bool) -> Any:
    if getattr(X, "ndim", None) == 1:  # An index may be a range too.
        _check_size(X.shape[0], 1, argument)
    array = X if np.ma.isMaskedArray(X) else np.asarray(X)
    if array.ndim > 2:
        raise ValueError(f"{argument} must have 1 or 2 dimensions, not {array.ndim}")
    if array.ndim < 2:
        array = array.reshape((1, -1) if is_point and array.size else (-1, 1))
    _check_size(array.shape[0], array.shape[1], argument)
    columns = np.empty_like(array.T, order="C")
    step = max(_CELLS_IN_CACHE // max(array.shape[1], 1), 64)
    for start in range(0, len(array), step):  # In one go, each column would read all the memory.
        columns[:, start : start + step] = array[start : start + step].T
    return columns


def _from_masked(values: Any, name: Hashable) -> Column:
    column = from_array(np.asarray(values), name)
    if not np.ma.isMaskedArray(values):
        return column
    known = False if column.missing is None else column.missing
    return replace(column, missing=gaps_or_none(np.ma.getmaskarray(values) | known))


def _point_of_series(series: Any, schema: Schema, argument: str) -> list[Any]:
    """Read a series as one point. A row cut from a pandas frame has its names in its index."""
    names = list(series.index) if hasattr(series, "iloc") else []
    values = list(_unrounded(series, argument))
    by_position = names in ([], list(range(len(values)))) and set(names) != set(schema.names)
    if by_position or not schema.named:
        return values
    check_names(names, schema.names, argument)
    by_name = dict(zip(names, values, strict=True))
    return [by_name[name] for name in schema.names]


def _unrounded(series: Any, argument: str) -> Any:
    if isinstance(getattr(series, "dtype", None), np.dtype):
        return series.to_numpy()
    return values_of(as_frame(series, argument), argument)


def _rows_of_series(
    rows: Sequence[Any], schema: Schema | None, argument: str
) -> tuple[list[Any], Sequence[Hashable] | None]:
    """Line up rows cut from pandas frames by name: with the schema, or else with the first."""
    if schema is None or not schema.named:
        schema = Schema(tuple(map(Field, rows[0].index)), named=True)
    if len(set(schema.names)) < len(schema.names):
        raise ValueError(f"the rows of {argument} repeat a name")
    lined_up = [_point_of_series(r, schema, argument) if hasattr(r, "iloc") else r for r in rows]
    return lined_up, None if schema.names == tuple(range(len(schema.names))) else schema.names
