"""Turning a column of cells into a typed `Column`, and joining the columns of several files.

A type that the file stores is kept. Text gets its type from its distinct values.
"""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from cantortrie._core.checks import listed
from cantortrie._data.columns import from_array, with_missing
from cantortrie._data.exact import LARGEST_SAFE_INTEGER, Array
from cantortrie._data.table import Column, Field
from cantortrie._data.text import (
    NOT_A_NUMBER,
    Notation,
    TextKind,
    kind_of_text,
    parse_numbers,
    parse_text,
    refuse_cells,
)
from cantortrie._files.cells import Cells, name_key, normalise, without_typography

MISSING_TEXT = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?"})
# Among numbers or dates these are missing values too, but among words they may be categories.
_MISSING_QUANTITY = MISSING_TEXT | {"none", "-", "."}
_TEXT = pd.ArrowDtype(pa.string())


def read_column(cells: pd.Series, notation: Notation, rows: Any = slice(None)) -> Column | None:
    """Read cells as the type that they are stored in or look like; None if they are identifiers.

    All the cells are checked, and decide the type. The result has only those that ``rows`` selects.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype) or not cells.count():
        return category_column(as_categories(cells).iloc[rows])
    if (stored := _as_stored(cells)) is not None:
        codes = _codes_among(stored.notna().to_numpy())
        return _decode(stored.dropna().to_numpy(), codes[rows], cells.name)
    distinct, codes, counts = _distinct(as_text(cells, notation.point), _MISSING_QUANTITY)
    if len(distinct):
        if (values := parse_text(distinct, counts, notation, cells)) is not None:
            return _decode(values, codes[rows], cells.name)
        if kind_of_cells(cells) == "ids":
            return None
    return category_column(as_categories(cells).iloc[rows])


def read_label_column(cells: pd.Series, notation: Notation) -> Column:
    """Read blocks or units: as numbers if all are, so that 1 equals 1.0, and otherwise as names."""
    distinct, codes, _ = _distinct(as_text(cells, notation.point), MISSING_TEXT)
    if distinct.empty or not notation.are_numbers(distinct).all():
        return category_column(as_categories(cells))
    return _decode(parse_numbers(distinct, distinct, notation), codes, cells.name)


def category_column(names: pd.Series) -> Column:
    """Convert a categorical series. Unless it is ordered, only the categories in use are kept."""
    codes, categories = names.cat.codes.to_numpy(np.int64), tuple(names.cat.categories.tolist())
    column = Column(
        Field(names.name, "category"), codes[codes >= 0], None, categories, names.cat.ordered
    )
    return with_missing(column.without_unused_categories(), codes < 0)


def as_categories(cells: pd.Series, missing: frozenset[str] = MISSING_TEXT) -> pd.Series:
    """Read cells as names. Those that differ only in typography are written as the first is.

    Categories that the file declares are kept apart, and only an empty one is missing.
    """
    codes, distinct = as_text(cells).factorize()
    order = None
    if isinstance(cells.dtype, pd.CategoricalDtype):
        names = [normalise(name) or None for name in distinct.tolist()]
        if cells.cat.ordered:
            order = list(dict.fromkeys(map(normalise, as_text(cells.cat.categories.to_series()))))
    else:
        first: dict[str, str] = {}
        names = [
            None
            if name.lower() in missing
            else first.setdefault(without_typography(name), normalise(name))
            for name in distinct.tolist()
        ]
    return _expand(pd.Categorical(names, order, ordered=order is not None), codes, cells)


def as_text(cells: pd.Series, point: str = ".") -> pd.Series:
    """Write cells as a CSV file would, with the decimal mark ``point``."""
    kind = getattr(cells.dtype, "pyarrow_dtype", pa.null())
    if pa.types.is_nested(kind):
        raise ValueError(f"column {cells.name!r} holds {kind}, not single values; --exclude it")
    try:
        if re.search("string|binary", str(kind)):
            text = pd.Series(pa.array(cells).cast(pa.string()), cells.index, _TEXT, cells.name)
            return text.str.strip()
        # In a column of objects, factorize would take True for 1.
        is_objects = cells.dtype == object
        codes, values = (np.arange(len(cells)), cells) if is_objects else cells.factorize()
        return _expand(pd.array([_write(v, point) for v in values.tolist()], _TEXT), codes, cells)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        raise ValueError(f"column {cells.name!r} is not UTF-8 text; --exclude it") from None


def kind_of_cells(cells: pd.Series) -> TextKind | None:
    """Tell what most of the cells look like as text."""
    distinct, _, counts = _distinct(as_text(cells), MISSING_TEXT)
    return kind_of_text(distinct.array, counts)


def stack_files(files: dict[str, Cells]) -> Cells:
    """Join the columns that all the files have, indexed by file and line."""
    columns: dict[str, dict[str, pd.Series]] = {}
    for path, cells in files.items():
        for name, column in cells.frame.items():
            # A new name may stand for an earlier one in another letter case, which this file lacks.
            alike = [c for c in columns if name_key(c) == name_key(name) and c not in cells.whole]
            is_own = name in columns or not alike or path in columns[alike[0]]
            columns.setdefault(name if is_own else alike[0], {})[path] = column
    shared = {name: _join(parts) for name, parts in columns.items() if len(parts) == len(files)}
    if not shared:
        found = (f"{path} has {listed(list(cells.frame), 4)}" for path, cells in files.items())
        raise ValueError(f"no column is in all the files: {'; '.join(found)}")
    unshared = {
        name: f"only in {listed(list(parts), spell=str)}"
        for name, parts in columns.items()
        if name not in shared
    }
    sheets = dict.fromkeys(cells.sheet for cells in files.values() if cells.sheet)
    unnamed = sorted({position for cells in files.values() for position in cells.unnamed})
    return Cells(pd.DataFrame(shared), unnamed, ", ".join(sheets) or None, unshared)


def check_same_kind(stacked: pd.Series) -> None:
    """Refuse a column that holds numbers, dates or times in one file, and text in another."""
    path_of = {
        (kind_of_cells(part) or "ids").replace("ids", "text"): path
        for path, part in stacked.groupby(level=0, sort=False)
        if as_categories(part, _MISSING_QUANTITY).count()
    }
    if len(path_of) > 1:
        found = " and ".join(f"{kind} in {path}" for kind, path in path_of.items())
        advice = "correct it, or name it in --exclude or --categorical"
        raise ValueError(f"column {stacked.name!r} holds {found}; {advice}")


def _join(parts: dict[str, pd.Series]) -> pd.Series:
    """Stack one column of several files, whose formats may store it in different types."""
    dtypes = [part.dtype for part in parts.values()]
    if all(dtype == dtypes[0] for dtype in dtypes):
        return pd.concat(parts)
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        names = {path: as_categories(part).astype(object) for path, part in parts.items()}
        return pd.concat(names).astype("category")
    # Objects lose nothing, whereas a common dtype would round large integers beside floats.
    objects = {}
    for path, part in parts.items():
        stored = None if part.dtype.kind == "M" else _as_stored(part)  # A date keeps its zone.
        objects[path] = (part if stored is None else stored).astype(object)
    return pd.concat(objects)


def _as_stored(cells: pd.Series) -> pd.Series | None:
    """Convert cells that the file stores as numbers, booleans or times; None for any others.

    The types are those that the same values would get as text, so the format changes no result.
    """
    # Arrow would coerce a sheet's mixed cells, such as True beside 2. Those are read as text.
    inferred = infer_dtype(cells) if cells.dtype == object else ""
    array = pa.nulls(0)
    if "mixed" not in inferred or inferred == "mixed-integer-float":
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(cells, from_pandas=True)
    kind, types = array.type, pa.types
    if types.is_floating(kind):
        # By way of its shortest text, a float32 of 0.1 stays 0.1.
        array = array if kind == pa.float64() else array.cast(pa.string()).cast(pa.float64())
        values = array.to_pandas()
        refuse_cells(cells, np.isinf(values), NOT_A_NUMBER)
        is_whole = (values == values.round()) & (values.abs() < LARGEST_SAFE_INTEGER)
        values = values.astype("Int64") if (is_whole | values.isna()).all() else values
    elif types.is_integer(kind) or types.is_boolean(kind):
        dtype = "boolean" if kind == pa.bool_() else "UInt64" if kind == pa.uint64() else "Int64"
        values = array.to_pandas(types_mapper=pd.ArrowDtype).astype(dtype)
    elif types.is_timestamp(kind) or types.is_date(kind):
        values = array.cast(pa.timestamp(getattr(kind, "unit", "us"))).to_pandas()
    elif types.is_time(kind):
        values = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")).to_pandas()
    elif types.is_duration(kind):
        values = array.to_pandas()
    else:
        return None
    if values.dtype.kind in "mM" and not (
        values.dt.unit == "ns" and (values.dropna().astype("int64") % 1000).any()
    ):
        values = values.dt.as_unit("us")
    return values.set_axis(cells.index)


def _write(value: Any, point: str) -> str | None:
    if pd.isna(value):
        return None
    if isinstance(value, str | bytes):
        return (value.decode() if isinstance(value, bytes) else value).strip()
    if isinstance(value, float | Decimal):
        return str(value).replace(".", point)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def _distinct(text: pd.Series, missing: frozenset[str]) -> tuple[pd.Series, Array, Array]:
    """Return the distinct values under their first lines, each row's code, and their counts.

    The code of a missing value is -1.
    """
    codes, _ = text.factorize()
    # Codes are given in order of appearance, so a value is new where the running maximum rises.
    distinct = text[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]
    is_kept = ~distinct.str.lower().isin(missing).to_numpy(bool)
    codes = np.append(_codes_among(is_kept), -1)[codes]
    distinct = distinct[is_kept]
    if not pc.all(pc.string_is_ascii(pa.array(distinct)), min_count=0).as_py():
        distinct = pd.Series(map(_in_ascii, distinct.tolist()), distinct.index, _TEXT, text.name)
    return distinct, codes, np.bincount(codes + 1)[1:]


def _in_ascii(text: str) -> str:
    """Write the digits of any script, and the typographic minus, in ASCII."""
    text = without_typography(text).replace("−", "-")
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def _codes_among(is_kept: Array) -> Array:
    """Give the kept items the codes from 0 up, and the others -1."""
    return np.where(is_kept, is_kept.cumsum() - 1, -1)


def _decode(values: Array, codes: Array, name: str) -> Column:
    """Build the column whose rows have these codes into ``values``."""
    return with_missing(from_array(values[codes[codes >= 0]], name), codes < 0)


def _expand(values: Any, codes: Array, like: pd.Series) -> pd.Series:
    """Build the series whose rows have these codes into ``values``, a pandas array."""
    return pd.Series(values.take(codes, allow_fill=True), like.index, name=like.name)
