"""Reading one `Column` exactly, from an array, from Python objects or from a series.

The series of pandas, Polars and Arrow are read through Narwhals. It is imported only when a frame
or a series comes, so that plain arrays do not load it.
"""

import datetime as dt
import os
import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from cantortrie._core.checks import listed
from cantortrie._core.limits import MAX_DIGITS
from cantortrie._data.exact import LARGEST_SAFE_INTEGER, Array, exact_or_infinite, join, tick, widen
from cantortrie._data.table import Column, Field, Kind, StoredType, mask_or_none, sort_labels

_TOO_LONG = 10**MAX_DIGITS


def from_array(values: Array, name: Hashable) -> Column:
    """Read a one-dimensional array, which the column may keep without a copy."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "c":
        raise ValueError("Complex data not supported")
    if kind == "f" and size <= 8:
        field = Field(name, source=StoredType(np.dtype(f"f{size}")))
        values = values.astype(np.float64, copy=False) if size == 8 else widen(values)
        return Column(field, values, mask_or_none(np.isnan(values)))
    if kind == "b":
        return _from_numbers(values, name)
    if kind == "i" or (kind == "u" and values.max(initial=0) < 2**63):
        return _from_numbers(values.astype(np.int64, copy=False), name)
    if kind in "mM":
        if kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "generic"):
            values = values.astype("datetime64[D]")
        tick(values.dtype)  # This refuses durations in months or years.
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        field = Field(name, "date" if kind == "M" else "duration", source=StoredType(values.dtype))
        return Column(field, values, mask_or_none(np.isnat(values)))
    # What is left is text, objects, long doubles and unsigned integers beyond int64.
    return from_objects(list(values) if kind == "f" else values.tolist(), name)


def from_objects(items: Sequence[Any], name: Hashable) -> Column:
    """Read Python or NumPy scalars of any types, without rounding one to suit another."""
    types = set(map(type, items))
    if types <= {float, np.float64}:
        return from_array(np.array(items, dtype=np.float64), name)
    if types == {int}:
        return _from_numbers(_numbers(items), name)
    missing = np.fromiter(map(is_missing, items), dtype=bool, count=len(items))
    present = [item for item, absent in zip(items, missing.tolist(), strict=True) if not absent]
    present_types = set(map(type, present))
    kinds = set(map(_kind_of, present_types))
    if "category" in kinds:  # Any text makes the whole column text.
        column = replace(_from_categories([_text(item) for item in present], name), is_text=True)
        if not all(issubclass(item_type, str) for item_type in present_types):
            column = _not_native(column)
    elif len(kinds) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(f'{kind}s' for kind in kinds))}")
    elif present_types in ({np.float32}, {np.float16}):
        column = from_array(np.array(present), name)
    elif kinds <= {"number"}:
        column = _from_numbers(_numbers(present), name)
    else:
        column = _from_times(present, name)
    return with_missing(column, missing)


def from_series(series: Any, name: Hashable) -> Column:
    """Read a Narwhals series. Missing values are set aside, or integers would become floats."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    held = getattr(native, "dtype", None)
    is_coded = getattr(held, "name", None) in ("category", "str", "string")
    if is_coded and getattr(held, "storage", None) != "python":
        codes, distinct = native.factorize(use_na_sentinel=False)
        if len(distinct) < len(codes):  # Read each value once, not a Python object for each row.
            own = nw.from_native(distinct.to_series(index=range(len(distinct))), series_only=True)
            return from_series(own, name).take(codes)
    series = _plain_series(series)
    dtype = series.dtype
    missing = np.array(series.is_null().to_numpy(), dtype=bool)
    present = series.drop_nulls() if missing.any() else series
    time_zone = dtype.time_zone if dtype == nw.Datetime else None
    if time_zone:
        present = present.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Categorical, nw.Enum):
        ordered = nw.is_ordered_categorical(series)
        order = series.cat.get_categories().to_list() if ordered else None
        column = _from_categories(present.to_list(), name, order)
    elif dtype in (nw.Int128, nw.UInt128):
        column = from_objects(present.to_list(), name)
    else:
        column = from_array(np.array(present.to_numpy()), name)
    if time_zone:
        column = replace(column, field=replace(column.field, kind="date", time_zone=time_zone))
    is_timed_object = dtype == nw.Object and column.field.kind in ("date", "duration")
    if is_timed_object or (hasattr(held, "pyarrow_dtype") and column.field.kind != "category"):
        column = _not_native(column)
    return with_missing(column, missing)


def with_missing(column: Column, missing: Array) -> Column:
    """Insert missing values among those that are present. The result may keep the mask."""
    if not missing.any():
        return column
    values = np.zeros(len(missing), dtype=column.values.dtype)
    values[~missing] = column.values
    if column.missing is not None:
        missing[~missing] = column.missing
    return replace(column, values=values, missing=missing)


def as_frame(X: Any, argument: str) -> Any:
    """Return a frame or series through Narwhals, or None if ``X`` is neither."""
    if isinstance(X, np.ndarray | np.generic | float | int | list | tuple):
        return None
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_pandas_like_dataframe(X):
        _check_names(X.columns, argument)
    frame = nw.from_native(_wrap_array(X), allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{argument} is a lazy frame: collect or compute it, or see cantortrie.distributed"
        )
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def values_of(series: Any, argument: str) -> Any:
    """Return a series' values: as a list if some are missing, or integers would become floats."""
    try:
        series = _plain_series(series)
    except TypeError as error:
        raise TypeError(f"{argument}: {error}") from None
    return series.to_list() if series.null_count() else series.to_numpy()


def is_missing(item: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if item is None or type(item).__name__ == "NAType":
        return True
    return isinstance(item, float | np.generic | Decimal | dt.date) and bool(item != item)


def _from_categories(
    items: Sequence[Any], name: Hashable, order: Sequence[Any] | None = None
) -> Column:
    """Code categories in the order given, or else sorted, so that row order cannot matter."""
    categories = sort_labels(set(items)) if order is None else tuple(order)
    code_of = {category: code for code, category in enumerate(categories)}
    codes = np.fromiter(map(code_of.__getitem__, items), dtype=np.int64, count=len(items))
    return Column(Field(name, "category"), codes, None, categories, order is not None)


def _from_numbers(values: Array, name: Hashable) -> Column:
    return Column(Field(name, source=StoredType(values.dtype)), values)


def _not_native(column: Column) -> Column:
    """Record that pandas does not compare this column as it would its dtype; see `StoredType`."""
    source = replace(column.field.source, is_native=False)
    return replace(column, field=replace(column.field, source=source))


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
    largest = max(map(abs, whole), default=0)
    if len(whole) == len(items) and largest < 2**63:
        return np.array(whole, dtype=np.int64)
    floats = (float, np.float32, np.float16, int, np.integer, np.bool_)
    if largest <= LARGEST_SAFE_INTEGER and all(issubclass(kind, floats) for kind in types):
        narrow = (np.float32, np.float16)
        return np.array([float(str(x)) if isinstance(x, narrow) else float(x) for x in items])
    return np.array([_within_limit(item) for item in items], dtype=object)


def _within_limit(number: Any) -> Fraction | float:
    """Return a number as a fraction, unless that needs too many digits."""
    # An exponent is checked first, since a huge one would take long to expand.
    if not isinstance(number, Decimal) or abs(number.adjusted()) <= MAX_DIGITS:
        quantity = exact_or_infinite(number)
        if isinstance(quantity, float) or max(map(abs, quantity.as_integer_ratio())) < _TOO_LONG:
            return quantity
    raise ValueError(f"a number needs more digits than the limit of {MAX_DIGITS}")


def _from_times(items: Sequence[Any], name: Hashable) -> Column:
    """Read dates or durations in the finest unit that any of them has."""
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
    if isinstance(item, dt.timedelta):
        return np.timedelta64(item)
    return np.datetime64(item) if isinstance(item, dt.date) else item


def _plain_series(series: Any) -> Any:
    """Return the same values in a layout that Narwhals handles, and refuse nested ones."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    held = getattr(native, "dtype", None)
    if getattr(held, "tz", None) is not None:
        series = nw.from_native(native.dt.tz_convert(_zone_name(native.dt.tz)), series_only=True)
    elif nw.dependencies.is_pyarrow_chunked_array(native):
        series = nw.from_native(_plain_arrow(native), series_only=True)
    elif _is_encoded(getattr(held, "pyarrow_dtype", None)):
        series = nw.from_native(_plain_arrow(native.array.__arrow_array__()), series_only=True)
    if series.dtype.is_nested():
        raise TypeError(
            f"its type is {type(series.dtype).__name__}, with several values in a row. "
            "Give each a column of its own"
        )
    return series


def _check_names(names: Any, argument: str) -> None:
    parts = (part for name in names for part in (name if type(name) is tuple else [name]))
    if any(is_missing(part) and part is not None for part in parts):
        raise ValueError(f"{argument} has a column named NaN, which equals no name: rename it")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{argument} has more than one column named {listed(repeated)}")


def _wrap_array(X: Any) -> Any:
    """Put a bare batch or array into the table or series that Narwhals knows.

    A bare array of categories stands for its values.
    """
    pa, pd = sys.modules.get("pyarrow"), sys.modules.get("pandas")
    if pa and isinstance(X, pa.RecordBatch):
        return pa.Table.from_batches([X])
    if pa and isinstance(X, pa.Array):
        whole = _plain_arrow(pa.chunked_array([X]))
        return whole.cast(whole.type.value_type) if pa.types.is_dictionary(whole.type) else whole
    if pd and isinstance(X, pd.Index) and not isinstance(X.dtype, np.dtype):
        X = X.array
    if pd and isinstance(X, pd.Categorical):
        return pd.Series(X.astype(object) if X.isna().any() else np.asarray(X))
    if pd and isinstance(X, pd.api.extensions.ExtensionArray) and X.ndim == 1:
        return pd.Series(X, copy=False)
    return X


def _is_encoded(arrow_type: Any) -> bool:
    return str(arrow_type).startswith(("dictionary", "run_end", "string_view", "binary_view"))


def _plain_arrow(values: Any) -> Any:
    """Undo the views and runs that Arrow cannot filter, and make null categories missing."""
    if not _is_encoded(kind := values.type):
        return values
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(kind):
        return _plain_arrow(pc.run_end_decode(values))
    if not pa.types.is_dictionary(kind):
        return values.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    chunks = []
    for chunk in values.chunks:
        indices, categories = chunk.indices, _plain_arrow(chunk.dictionary)
        if categories.null_count:
            kept = categories.drop_null()
            indices = pc.index_in(categories, kept).take(indices).cast(kind.index_type)
            categories = kept
        chunks.append(pa.DictionaryArray.from_arrays(indices, categories, ordered=kind.ordered))
    return pa.chunked_array(chunks) if chunks else values


def _zone_name(zone: dt.tzinfo) -> str:
    """Return a zone's name in the IANA database, or its fixed offset, or failing both "UTC".

    A zone's own label will not do: "BRT" is unknown, and "EST" may be anything.
    """
    # zoneinfo has the name in `key` and pytz in `zone`. dateutil has only the path of a file.
    names = [getattr(zone, attribute, None) for attribute in ("key", "zone")]
    is_local = type(zone).__name__ == "tzlocal"
    path = os.environ.get("TZ", "/etc/localtime") if is_local else getattr(zone, "_filename", None)
    if isinstance(path, str):
        names += [each.rpartition("zoneinfo/")[2] for each in (path, os.path.realpath(path))]
    for name in (each for each in names if isinstance(each, str)):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name).key
    offset = zone.utcoffset(None)
    return "UTC" if offset is None or offset.seconds % 60 else str(dt.timezone(offset))
