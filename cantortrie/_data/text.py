"""What text looks like: dates, times, numbers, ids or categories.

The patterns keep to the syntax that Python and Arrow share, since files are parsed with them.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.table import Column, Table

TextKind = Literal["dates", "times", "numbers", "ids"]

_FEWEST_IDS = 10
_SHARE_DISTINCT = 0.9
_MOST_LEVELS = 12
_MOST_EXAMINED = 2000

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = (
    r"(?P<hour>\d{1,6}):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?:[.,](?P<part>\d+))?"
    r"\s*(?P<half>[ap]m)?"
)
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    rf"|(?:\d\d?[-/. ]+{_MONTH}|{_MONTH}[-/. ]+\d\d?)[-/., ]+(?:\d\d){{1,2}}"
)
_YEAR_MONTH = rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|(?:{_MONTH}[- ]|(?:0[1-9]|1[0-2])/)\d{{4}}"
_ZONE = r"(?P<zone>Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)"
DATE = rf"(?i:(?P<day>{_DAY}|{_YEAR_MONTH})(?:(?:T|,?\s+){_CLOCK}\s*{_ZONE}?)?)"
TIME = rf"(?i:(?:(?P<days>-?\d{{1,6}}) days?,? \+?|(?P<sign>-))?{_CLOCK})"
_RATIO = r"(?:(?:2[4-9]|[3-9]\d|\d{3,}):\d\d|\d+:[6-9]\d)"
CURRENCY = r"(?:[A-Z]{0,3}[$¢-¥฿₠-₿] ?|(?:[A-Z]{3}|Rs\.?|kr\.?|Fr\.) )"

# Wider than any one spelling, so that "12,5" or "(3)" is not taken for a word.
_NUMBER = r"[-+−(<>≤≥~$¢-¥₠-₿\s]*[.,]?\d[\d.,'’\s]*(?:[eE][-+−]?\d+)?[-)%$¢-¥₠-₿\s]*"
_BARE = rf"{_NUMBER}|[-+−]?(?i:inf|infinity|∞)"
_WITH_UNIT = rf"{_BARE}|-?{CURRENCY}?{_NUMBER}[^\d\s]{{0,8}}"


def are_levels(counts: NDArray[np.intp]) -> bool:
    """Tell whether values are few and repeated, as the categories "5 mg" or "2nd" are."""
    return bool(len(counts) <= min(_MOST_LEVELS, counts.sum() // 2))


def kind_of_text(texts: Sequence[str], counts: NDArray[np.intp]) -> TextKind | None:
    """Tell what at least half of a column holds, from its distinct values and their counts."""
    n_rows = int(counts.sum())
    evenly = np.linspace(0, n_rows - 1, min(n_rows, _MOST_EXAMINED))
    chosen, weights = np.unique(counts.cumsum().searchsorted(evenly, "right"), return_counts=True)
    examined = [texts[i].strip() for i in chosen.tolist()]

    def share(pattern: str) -> float:
        matches = [bool(re.fullmatch(pattern, text)) for text in examined]
        return float(weights[matches].sum() / weights.sum()) if examined else 0

    # Among a few levels, "2011-12" may be a season and "70:30" a ratio.
    few = are_levels(counts)
    if share(DATE) == 1 or share(DATE) - few * share(f"(?i:{_YEAR_MONTH})") >= 0.5:
        return "dates"
    if share(f"(?!{_RATIO}$){TIME}") == 1 if few else share(TIME) >= 0.5:
        return "times"
    if share(_BARE) >= 0.5 or (not few and share(_WITH_UNIT) > 0.5):
        return "numbers"
    return "ids" if n_rows >= _FEWEST_IDS and len(counts) > _SHARE_DISTINCT * n_rows else None


def suspect_text(column: Column) -> TextKind | None:
    """Tell whether text holds mostly dates, times or numbers, or nearly all distinct values."""
    if not column.is_text:
        return None
    codes, counts = np.unique(column.present, return_counts=True)
    return kind_of_text([column.categories[code] for code in codes.tolist()], counts)


def warn_of_suspect_text(table: Table, stacklevel: int = 3, origin: str = "") -> None:
    """Warn of each such column, since taking it as categories is seldom what was meant.

    ``origin`` says what may have turned numbers or dates into text.
    """
    for column in table.columns:
        if kind := suspect_text(column):
            example = next(
                (text for text in column.categories if not re.fullmatch(r"[-+]?[\d.]+", text)),
                column.categories[0],
            )
            cause, remedy = {
                "dates": ("most of its values look like dates", "Convert it to dates"),
                "times": ("most of its values look like times", "Convert it to durations"),
                "numbers": ("most of its values look like numbers", "Convert it to numbers"),
                "ids": ("nearly all its values are distinct, as ids are", "Leave it out"),
            }[kind]
            warnings.warn(
                f"column {column.name!r} is text, such as {example!r}, and is taken as categories, "
                f"but {cause}. {remedy}, or give it a categorical dtype if that is meant"
                + (f". {origin}" if origin and kind != "ids" else ""),
                UserWarning,
                stacklevel=stacklevel,
            )
