"""Giving a column its type. Stored types are kept, and text is typed by its distinct values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from cantortrie._data.text import CURRENCY, DATE, TIME, TextKind, are_levels, kind_of_text
from cantortrie._files.cells import fold, plain, refuse, tidy
from cantortrie._files.parse import (
    NOT_A_NUMBER,
    DateOrder,
    NumberSpelling,
    how_to_settle,
    points_may_mark_thousands,
    read_dates,
    read_numbers,
    read_times,
    without_unit,
)

TEXT_GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?"})
GAPS = TEXT_GAPS | {"none", "-", "."}  # Among words these may be categories.
_TEXT = pd.ArrowDtype(pa.string())


@dataclass(frozen=True)
class Spelling:
    """The user's answers to what a file leaves ambiguous."""

    numbers: NumberSpelling = field(default_factory=NumberSpelling)
    date_order: DateOrder | None = None


def as_typed(column: pd.Series, spelling: Spelling) -> pd.Series | None:
    """Read a column as what it is stored as, or else looks like; None if that is ids."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not column.count():
        return as_categories(column)
    if (stored := as_stored(column)) is not None:
        return stored
    text = as_text(column, spelling.numbers.point)
    cells, codes, counts = _distinct(text, GAPS)
    if cells.empty:
        return as_categories(column)
    if (texts := _numerals(cells, counts, spelling)) is not None:
        if spelling.numbers == NumberSpelling() and points_may_mark_thousands(texts):
            is_text = [isinstance(cell, str) for cell in column.loc[cells.index]]
            doubtful = texts.str.contains(".", regex=False) & np.array(is_text)
            refuse(cells, doubtful, how_to_settle(texts[doubtful].head(1)))
        values = read_numbers(cells, texts, spelling.numbers)
    elif cells.str.lower().isin(["true", "false"]).all():
        values = (cells.str.lower() == "true").astype("boolean")
    else:
        match kind_of_text(cells.array, counts):
            case "dates":
                values = read_dates(cells, spelling.date_order)
            case "times":
                values = read_times(cells)
            case "numbers":  # Some cell does not fit, and this refuses it.
                values = read_numbers(cells, cells, spelling.numbers)
            case _:
                return None if kind_of(column) == "ids" else as_categories(column)
    return _spread(values, codes, column)


def as_labels(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Read numbers if all are, so that 1 is 1.0. Any other value makes them all names."""
    cells, codes, _ = _distinct(as_text(column, spelling.numbers.point), TEXT_GAPS)
    if cells.empty or not spelling.numbers.fits(cells).all():
        return as_categories(column)
    return _spread(read_numbers(cells, cells, spelling.numbers), codes, column)


def as_categories(column: pd.Series, gaps: frozenset[str] = TEXT_GAPS) -> pd.Series:
    """Read names. Those that differ only in typography are spelt as the first of them is."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    codes, distinct = as_text(column).factorize()
    first: dict[str, str] = {}
    names = [
        tidy(name) or None
        if is_declared
        else None
        if name.lower() in gaps
        else first.setdefault(plain(name), tidy(name))
        for name in distinct.tolist()
    ]
    order = None
    if is_declared and column.cat.ordered:
        order = list(dict.fromkeys(map(tidy, as_text(column.cat.categories.to_series()))))
    dtype = pd.CategoricalDtype(order, ordered=order is not None)
    return _spread(pd.Series(names, dtype=dtype), codes, column)


def as_text(column: pd.Series, point: str = ".") -> pd.Series:
    """Spell a column as a CSV file would, with the decimal mark ``point``."""
    kind = getattr(column.dtype, "pyarrow_dtype", pa.null())
    if pa.types.is_nested(kind):
        raise ValueError(f"column {column.name!r} holds {kind}, not single values; --exclude it")
    try:
        if re.search("string|binary", str(kind)):
            text = pd.Series(pa.array(column).cast(pa.string()), column.index, _TEXT, column.name)
            return text.str.strip()
        # In a column of objects, factorize would take True for 1.
        codes, distinct = (None, column) if column.dtype == object else column.factorize()
        texts = pd.Series([_spell(value, point) for value in distinct.tolist()], dtype=_TEXT)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        raise ValueError(f"column {column.name!r} is not UTF-8 text; --exclude it") from None
    return _spread(texts, np.arange(len(column)) if codes is None else codes, column)


def kind_of(column: pd.Series) -> TextKind | None:
    """Tell what most of a column looks like."""
    cells, _, counts = _distinct(as_text(column), TEXT_GAPS)
    return kind_of_text(cells.array, counts)


def _spell(value: Any, point: str) -> str | None:
    if pd.isna(value):
        return None
    if isinstance(value, str | bytes):
        return (value.decode() if isinstance(value, bytes) else value).strip()
    if isinstance(value, float | Decimal):
        return str(value).replace(".", point)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def as_stored(column: pd.Series) -> pd.Series | None:
    """Convert a column that the file holds as numbers, booleans or times; None for any other."""
    array = pa.nulls(0)
    if column.dtype != object or "mixed" not in infer_dtype(column).replace(
        "mixed-integer-float", ""
    ):
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(column, from_pandas=True)
    kind, types = array.type, pa.types
    if types.is_floating(kind):
        # By way of its shortest text, a float32 of 0.1 stays 0.1.
        array = array if kind == pa.float64() else array.cast(pa.string()).cast(pa.float64())
        values = array.to_pandas()
        refuse(column, np.isinf(values), NOT_A_NUMBER)
        is_whole = ((values == values.round()) & (values.abs() < 2**53)) | values.isna()
        values = values.astype("Int64") if is_whole.all() else values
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
        values = values.dt.as_unit("us")  # As text is read, so that the format changes no result.
    return values.set_axis(column.index).rename(column.name)


def _distinct(text: pd.Series, gaps: frozenset[str]) -> tuple[pd.Series, Any, Any]:
    """Return the distinct values under their first lines, each row's code, and their counts."""
    codes, _ = text.factorize()
    cells = text[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]
    is_kept = ~cells.str.lower().isin(gaps).to_numpy(bool)
    codes = np.r_[np.where(is_kept, is_kept.cumsum() - 1, -1), -1][codes]
    cells = cells[is_kept]
    if not pc.all(pc.string_is_ascii(pa.array(cells)), min_count=0).as_py():
        cells = pd.Series(list(map(_in_ascii, cells.tolist())), cells.index, _TEXT, cells.name)
    return cells, codes, np.bincount(codes + 1)[1:]


def _in_ascii(text: str) -> str:
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), plain(text).replace("−", "-"))


def _numerals(cells: pd.Series, counts: Any, spelling: Spelling) -> pd.Series | None:
    if spelling.numbers.fits(cells).all():
        return cells
    if re.fullmatch(DATE, cells.iloc[0]) or re.fullmatch(TIME, cells.iloc[0]):
        return None
    return without_unit(cells, are_levels(counts))


def _spread(values: pd.Series, codes: Any, column: pd.Series) -> pd.Series:
    return pd.Series(values.array.take(codes, allow_fill=True), column.index, name=column.name)


_FORMULA = "[-=+@\t\r－＝＋＠]"  # East Asian programs obey the wide signs too.
# In any spelling, since digits with their marks can call nothing.
_NUMBER = rf"[-+]{CURRENCY}?[.,]?\d(?:[\d.,']| \d{{3}}\b)*(?:[eE][-+]?\d+)?%?"
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".bz2", ".xz", ".zip")


def separator_for(path: Path, point: str) -> str:
    """Choose the separator that goes with a file's name and its decimal mark."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"{path} would hold plain text; name it .csv or .tsv")
    return "\t" if path.suffix.lower() == ".tsv" else ";" if point == "," else ","


def free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Add a number to each name that is taken, in any letter case."""
    folded = set(map(fold, taken))
    return [
        next(free for n in count(2) if (free := f"{name}_{n}") not in folded)
        if name in folded
        else name
        for name in wanted
    ]


def to_csv(cells: pd.DataFrame, separator: str, point: str) -> bytes:
    """Spell a table. An apostrophe goes before each name or text that begins like a formula."""
    columns = {}
    for at, (_, column) in enumerate(cells.items()):
        text = _spelt(column, point)
        is_formula = text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER)
        columns[at] = text.mask(is_formula.fillna(False), "'" + text)
    names = pd.Series(cells.columns).str.replace(f"^({_FORMULA})", r"'\1", regex=True)
    # With both characters in the line end, a cell that holds either is quoted.
    table = pd.DataFrame(columns).set_axis(names, axis="columns")
    return bytes(table.to_csv(index=False, sep=separator, lineterminator="\r\n"), "utf-8")


def _spelt(column: pd.Series, point: str) -> pd.Series:
    try:
        return as_text(column, point)
    except ValueError:  # Lists and raw bytes cannot be analysed, but they belong to the row.
        spelt = [None if each is pd.NA else str(each) for each in column.tolist()]
        return as_text(pd.Series(spelt, column.index, dtype=object))
