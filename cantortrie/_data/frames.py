"""The frames and series of pandas, Polars and Arrow, in forms that Narwhals reads exactly."""

import datetime as dt
import os
import sys
from collections import Counter
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from cantortrie._core.checks import listed


def is_missing(item: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if item is None or type(item).__name__ == "NAType":
        return True
    return isinstance(item, float | np.generic | Decimal | dt.date) and bool(item != item)


def zone_name(zone: dt.tzinfo) -> str:
    """Return a zone's name in the IANA database, or its fixed offset, or failing both "UTC".

    A zone's own label will not do: "BRT" is unknown, and "EST" may be anything.
    """
    for name in _candidates(zone):
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            continue
    offset = zone.utcoffset(None)
    return "UTC" if offset is None or offset.seconds % 60 else str(dt.timezone(offset))


def _candidates(zone: dt.tzinfo) -> list[str]:
    """List the names under which zoneinfo, pytz and dateutil may know a zone."""
    names = [getattr(zone, attribute, None) for attribute in ("key", "zone")]
    is_local = type(zone).__name__ == "tzlocal"
    path = os.environ.get("TZ", "/etc/localtime") if is_local else getattr(zone, "_filename", None)
    if isinstance(path, str):
        names += [each.rpartition("zoneinfo/")[2] for each in (path, os.path.realpath(path))]
    return [name for name in names if isinstance(name, str)]


def as_frame(X: Any, argument: str) -> Any:
    """Return a frame or series through Narwhals, or None if ``X`` is neither."""
    if isinstance(X, np.ndarray | np.generic | float | int | list | tuple):
        return None
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_pandas_like_dataframe(X):
        _check_names(X.columns, argument)
    frame = nw.from_native(_wrapped(X), allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{argument} is a lazy frame: collect or compute it, or see cantortrie.distributed"
        )
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def plain_series(series: Any) -> Any:
    """Return the same values in a layout that Narwhals handles, and refuse nested ones."""
    import narwhals.stable.v2 as nw

    native = series.to_native()
    held = getattr(native, "dtype", None)
    if getattr(held, "tz", None) is not None:
        series = nw.from_native(native.dt.tz_convert(zone_name(native.dt.tz)), series_only=True)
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


def values_of(series: Any, argument: str) -> Any:
    """Return a series' values: as a list if it has gaps, which would turn integers into floats."""
    try:
        series = plain_series(series)
    except TypeError as error:
        raise TypeError(f"{argument}: {error}") from None
    return series.to_list() if series.null_count() else series.to_numpy()


def _check_names(names: Any, argument: str) -> None:
    parts = (part for name in names for part in (name if type(name) is tuple else [name]))
    if any(is_missing(part) and part is not None for part in parts):
        raise ValueError(f"{argument} has a column named NaN, which equals no name: rename it")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{argument} has more than one column named {listed(repeated)}")


def _wrapped(X: Any) -> Any:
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
    """Undo the views and runs that Arrow cannot filter, and bring out gaps among categories."""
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
