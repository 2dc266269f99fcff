"""Text that spells numbers, read exactly."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Context, Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from cantortrie._data.text import CURRENCY, DATE, TIME
from cantortrie._files.cells import refuse

NOT_A_NUMBER = (
    "is not a plain, finite number, in a column of numbers; correct it (all must have one unit, "
    "or none), empty the cell, or name the column in --exclude or --categorical"
)
_MARKS = {",": ",", ".": r"\.", "'": "'", "space": " "}
_AMOUNT = (
    r"^(?P<sign>[-+]?)(?P<prefix>[^-+\d.,(<>≤≥~#][^-+\d]{0,7}|)"
    r"(?P<number>[-+]?[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?)"
    r"(?P<suffix> [^-+\d.,_)].*|[^-+\d.,_)@][^\d]{0,8}|)$"
)


@dataclass(frozen=True)
class NumberSpelling:
    """The marks of decimals and of thousands, if the user stated them."""

    decimal: str | None = None
    thousands: str | None = None

    def __post_init__(self) -> None:
        if self.point == self.thousands:
            raise ValueError(
                f"{self.point!r} cannot mark both decimals and thousands; set --decimal too"
            )

    @property
    def point(self) -> str:
        """The decimal mark, whether or not the user stated one."""
        return self.decimal or "."

    def fits(self, texts: pd.Series) -> pd.Series:
        """Tell which texts are numbers in this spelling."""
        whole, point = r"\d+", _MARKS[self.point]
        if self.thousands:
            whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_MARKS[self.thousands]}\d{{3}})+)"
        pattern = rf"[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d{{1,9}})?"
        return texts.str.fullmatch(pattern)

    def respell(self, texts: pd.Series) -> pd.Series:
        """Write numbers as Arrow reads them."""
        if self.thousands:
            texts = texts.str.replace(_MARKS[self.thousands], "", regex=True)
        return texts.str.replace(self.point, ".", regex=False).str.lstrip("+")


def without_unit(texts: pd.Series, are_levels: bool) -> pd.Series | None:
    """Strip the prefix or suffix that all numbers share; None if they share none, or are labels."""
    if not re.match(_AMOUNT, texts.iloc[0]):
        return None
    parts = texts.str.extract(_AMOUNT)
    prefix, suffix = (parts[side].str.strip().unique().tolist() for side in ("prefix", "suffix"))
    if parts["number"].hasnans or len(prefix) > 1 or len(suffix) > 1 or prefix == suffix == [""]:
        return None
    numbers = parts["sign"] + parts["number"]
    # "P12", "Site 3" and "v1.10" are names, and a few doses such as "5 mg" are categories.
    is_money = re.fullmatch(CURRENCY, parts["prefix"].iloc[0])
    is_name = prefix[0] and not is_money and not numbers.str.contains(r"[.,]\d\d$").all()
    is_level = are_levels and any(map(str.isalpha, prefix[0] + suffix[0]))
    is_code = numbers.str.contains(r"^0\d").any()
    return None if is_name or is_level or is_code else numbers


def read_numbers(cells: pd.Series, texts: pd.Series, spelling: NumberSpelling) -> pd.Series:
    """Convert ``texts``, the distinct ``cells`` without units, to integers or else to floats."""
    if not (fits := spelling.fits(texts)).all():
        refuse(cells, ~fits, how_to_settle(texts[~fits].head(1)))
    texts = spelling.respell(texts)
    if not texts.head(100).str.contains(r"\.\d*[1-9]").any():
        whole = texts.str.replace(r"\.0*$", "", regex=True)
        for kind, dtype in ((pa.int64(), "Int64"), (pa.uint64(), "UInt64")):
            with suppress(pa.ArrowInvalid):
                return pd.Series(pa.array(whole).cast(kind).to_numpy(), cells.index, dtype)

    floats = pd.Series(pa.array(texts).cast(pa.float64()).to_numpy(), cells.index)
    for row in ((floats == 0) | (floats.abs() >= 2**53)).to_numpy().nonzero()[0]:
        if problem := _what_a_float_loses(texts.iloc[row]):
            refuse(cells[row : row + 1], [True], f"{problem}; rescale the column, or --exclude it")
    if texts.str.len().max() > 15:  # A float tells all shorter numbers apart.
        first: dict[float, str] = {}
        for text in texts[floats.duplicated(keep=False)]:
            other = first.setdefault(float(text), text)
            if Decimal(text) != Decimal(other) and not (_is_a_float(text) and _is_a_float(other)):
                problem = (
                    f"and {other} are too close for a 64-bit float to tell apart; write the column "
                    "as whole numbers in a smaller unit, round it, or --exclude it"
                )
                refuse(cells, texts == text, problem)
    return floats


def points_may_mark_thousands(texts: pd.Series) -> bool:
    """Spot 987 beside 1.234, or 7 beside 1.500, which decimals would hardly be written as.

    If every number has a point, the two readings differ only in unit, which changes no result.
    """
    pattern = r"(?:0|[-+]?[1-9]\d{0,2}(?:\.\d{3})?)"
    if not all(part.str.fullmatch(pattern).all() for part in (texts.head(), texts)):
        return False
    pointed = texts.str.contains(".", regex=False)
    is_telling = texts.str.contains(r"^[-+]?\d{3}$|\.\d\d0$")
    return bool(pointed.any() and not pointed.all() and is_telling.any())


def how_to_settle(text: pd.Series) -> str:
    """Say which flags would make a number of a single text, or else that none would."""
    readings: dict[str, str] = {}
    for thousands in (None, *_MARKS):  # Simplest first.
        for decimal in ".,".replace(thousands or "", ""):
            if (spelling := NumberSpelling(decimal, thousands)).fits(text).all():
                flags = [f"--decimal {decimal}"] if decimal == "," or not thousands else []
                flags += [f"--thousands {thousands}".replace("'", '"\'"')] if thousands else []
                readings.setdefault(spelling.respell(text).iloc[0], " ".join(flags))
    choices = " or ".join(f"{number} (pass {flags})" for number, flags in readings.items())
    return f"may mean {choices}" if readings else NOT_A_NUMBER


def _is_a_float(text: str) -> bool:
    """Tell whether a float prints so, as 0.1 does as 0.10000000000000001 to 17 digits."""
    typed, value = Decimal(text), float(text)
    printed = Context(prec=len(typed.as_tuple().digits)).create_decimal_from_float(value)
    return typed in (printed, Decimal(repr(value)))


def _what_a_float_loses(text: str) -> str | None:
    typed, value = Decimal(text), float(text)
    if abs(value) == float("inf") or (value == 0 and typed != 0):
        return "is beyond the range of a 64-bit float"
    # The same float may be written in full or in its shortest form.
    if "e" not in text.lower() and typed not in (Decimal(value), Decimal(repr(value))):
        return "would be rounded, since the column does not fit 64-bit integers"
    return None


DateOrder = Literal["day-first", "month-first"]

_LAYOUTS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MONTH_LAYOUTS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y")
_ORDERED_LAYOUTS = {"day-first": "%d %m %Y", "month-first": "%m %d %Y"}
_DAY = 86_400


def read_dates(cells: pd.Series, order: DateOrder | None) -> pd.Series:
    """Convert cells to instants; those with a time zone go to UTC."""
    parts = _parts(cells, DATE, "date")
    zoned = parts["zone"] != ""
    refuse(
        cells,
        zoned != zoned.iloc[0],
        f"and {cells.iloc[0]!r} must both have a time zone, or neither",
    )
    hours, minutes = _integers(parts["zone_hour"]), _integers(parts["zone_minute"])
    refuse(cells, (_integers(parts["hour"]) > 23) | (hours > 23) | (minutes > 59), "is not a time")
    ahead = np.where(parts["sign"] == "-", -60, 60) * (60 * hours + minutes)
    seconds = _DAY * _days(cells, parts["day"], order) + _clock(cells, parts) - ahead
    refuse(cells, (parts["second"] == "") & (parts["part"] != ""), "is not a time")
    return _ticks(cells, seconds, parts["part"], "datetime64")


def read_times(cells: pd.Series) -> pd.Series:
    """Convert times of day and durations alike to timedeltas."""
    parts = _parts(cells, TIME, "time")
    is_short = (parts["second"] == "").to_numpy(bool)
    seconds = _clock(cells, parts)
    if (is_short & (parts["part"] != "")).any():  # Only seconds have a fraction: 1:23.45.
        seconds = np.where(is_short, seconds // 60, seconds)
    elif not is_short.all():
        refuse(cells, is_short & (seconds > _DAY), "may be hours or minutes; write it as h:mm:ss")
    values = _ticks(cells, _DAY * _integers(parts["days"]) + seconds, parts["part"], "timedelta64")
    return values.mask((parts["sign"] == "-").to_numpy(bool), -values)


def _parts(cells: pd.Series, pattern: str, noun: str) -> pd.DataFrame:
    parts = cells.str.extract(f"^{pattern}$")
    advice = "correct it, empty the cell, or name the column in --exclude or --categorical"
    refuse(cells, parts["hour"].isna(), f"is not a {noun}, in a column of {noun}s; {advice}")
    return parts


def _integers(digits: pd.Series) -> Any:
    return pa.array(digits.str.rjust(1, "0")).cast(pa.int64()).to_numpy()


def _clock(cells: pd.Series, parts: pd.DataFrame) -> Any:
    hour, minute, second = (_integers(parts[name]) for name in ("hour", "minute", "second"))
    refuse(cells, (minute > 59) | (second > 59), "is not a time; correct it, or use --categorical")
    half = parts["half"].str.lower()
    hour = np.where((half != "") & (hour <= 12), hour % 12 + np.where(half == "pm", 12, 0), hour)
    return (hour * 60 + minute) * 60 + second


def _ticks(cells: pd.Series, seconds: Any, fraction: pd.Series, kind: str) -> pd.Series:
    fraction = fraction.str.rstrip("0")
    refuse(cells, fraction.str.len() > 9, "is finer than a nanosecond")
    nanoseconds = _integers(fraction.str.ljust(9, "0"))
    if not (nanoseconds % 1000).any():  # Microseconds reach every year; nanoseconds only some.
        return pd.Series((seconds * 10**6 + nanoseconds // 1000).astype(f"{kind}[us]"), cells.index)
    problem = "is outside 1678 to 2261, the years of a column with nanoseconds"
    refuse(cells, abs(seconds) >= 2**63 // 10**9, problem)
    return pd.Series((seconds * 10**9 + nanoseconds).astype(f"{kind}[ns]"), cells.index)


def _days(cells: pd.Series, days: pd.Series, order: DateOrder | None) -> Any:
    """Count days from 1970, in the one order of day and month that fits the whole column."""
    problem = "has a two-digit year; write it in full, or --exclude the column"
    refuse(cells, ~days.str.contains(r"\d{4}"), problem)
    codes, spaced = days.str.replace("[-/., ]+", " ", regex=True).factorize()
    spaced = spaced.str.lower().str.replace("sept ", "sep ")
    readings = [
        np.array([_day(text, layout) for text in spaced], "datetime64[D]")[codes]
        for name, layout in _ORDERED_LAYOUTS.items()
        if order in (None, name)
    ]
    best, *others = sorted(readings, key=lambda reading: np.isnat(reading).sum())
    how = f"--{order}" if order else "in the same order as the rest of its column"
    refuse(cells, np.isnat(best), f"is not a day of the calendar, read {how}")
    if others and not np.isnat(others[0]).any():
        refuse(cells, others[0] != best, "can be read two ways; pass --day-first or --month-first")
    return best.astype(np.int64)


def _day(text: str, ordered_layout: str) -> datetime | None:
    for layout in (*_LAYOUTS, ordered_layout) if text.count(" ") > 1 else _MONTH_LAYOUTS:
        with suppress(ValueError):
            return datetime.strptime(text, layout)
    return None
