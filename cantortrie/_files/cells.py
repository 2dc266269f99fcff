"""A file's cells before they are typed: finding the header, and matching names."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mode

import pandas as pd

from cantortrie._core.checks import listed
from cantortrie._data.table import reads_as_number

# The rows that are searched for a header. They must outnumber the titles and notes above a table.
ROWS_EXAMINED = 200

# Full-width forms lie at a fixed offset from the ASCII characters that they stand for.
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)}
_TO_ASCII = _FULL_WIDTH | str.maketrans("‘’“”‐‑–—", "''\"\"----")


@dataclass(frozen=True, eq=False)
class Cells:
    """The columns of one or more files, as the files store them.

    Attributes
    ----------
    whole : DataFrame
        Every column that has a name or a value; one with no name is named "". The index has each
        row's line or, if there are several files, its file and its line.
    unnamed : list of int
        The positions, from 1, of the columns with values but no name.
    sheet : str or None
        The sheet that was read, if the workbook has several.
    unshared : dict
        The columns that only some of the files have, each with a phrase that names those files.
    """

    whole: pd.DataFrame
    unnamed: list[int]
    sheet: str | None = None
    unshared: dict[str, str] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that have a name."""
        return self.whole.drop(columns="") if "" in self.whole else self.whole


def cells_under_header(
    line: int, names: Sequence[str], body: pd.DataFrame, column: str | None
) -> Cells:
    """Name the columns of ``body``, after checking that the row on ``line`` is a true header.

    ``column`` is the name by which the header was found, if any.
    """
    names = [normalise(name) for name in names]
    if body.empty:
        raise ValueError(f"there are no rows below the header on line {line}")
    body = body.set_axis(names, axis="columns")
    # Look for the header again further down. Searching one column is enough to find candidates.
    keys = (
        i for i, name in enumerate(names) if name and name_key(name) == name_key(column or name)
    )
    key = next(keys, 0)
    again = body[body.iloc[:, key].astype("string").isin([names[key]])]
    for at, row in again.head(ROWS_EXAMINED).iterrows():
        if all(str(value) == name for name, value in row.items() if name):
            raise ValueError(f"line {at} repeats the header on line {line}; remove it")
    # In a row of data, a group's name stands beside numbers, and comes again further down.
    if len(again) and any(map(reads_as_number, names)):
        raise ValueError(
            f"--by: {names[key]!r} is a value on line {line}, not the name of a column; give the "
            "name in the header, and add a header if the file has none"
        )
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise ValueError(f"line {line}: the header has {times} columns named {name!r}")
    kept = [i for i, name in enumerate(names) if name or body.iloc[:, i].count()]
    return Cells(body.iloc[:, kept], [i + 1 for i in kept if not names[i]])


def is_header_with(row: Sequence[str], column: str) -> bool:
    """Tell whether a row names ``column`` beside others. A title may name it too, but alone."""
    return name_key(column) in map(name_key, row) and sum(map(bool, row)) > 1


def guess_header(rows: dict[int, list[str]]) -> int:
    """Return the first line that is as wide as the table, given the rows that are not empty."""
    width = mode(sorted(map(filled_width, rows.values()), reverse=True))  # A tie goes to the wider.
    # A header may leave some columns unnamed, but not more than half of them.
    full = [at for at, row in rows.items() if filled_width(row) >= width <= 2 * sum(map(bool, row))]
    line, *below = full or rows
    for at in below[:1]:  # A title can be as wide as a narrow table, but an empty line follows it.
        if line + 1 not in rows and at + 1 in rows and not any(map(reads_as_number, rows[at])):
            line = below.pop(0)
    pairs = zip(rows[line], rows[below[0]] if below else [], strict=False)
    above_numbers = [name for name, value in pairs if name and reads_as_number(value)]
    if above_numbers and all(map(reads_as_number, above_numbers)):
        raise ValueError(f"line {line} holds numbers where the names should be; add a header")
    return line


def filled_width(row: Sequence[str]) -> int:
    """Count the fields up to the last that is not empty."""
    return max((i for i, text in enumerate(row, 1) if text), default=0)


def resolve_name(typed: str, names: Sequence[str], *, flag: str, noun: str = "column") -> str:
    """Return the name that the user typed after a flag: itself, or else its only loose match."""
    if normalise(typed) in names:
        return normalise(typed)
    matches = [name for name in names if name_key(name) == name_key(typed)]
    if not matches:
        known = listed(names, 12)
        raise ValueError(f"{flag}: there is no {noun} {typed!r}; the {noun}s are {known}")
    if len(matches) > 1:
        raise ValueError(f"{flag}: {typed!r} could mean any of {listed(matches)}; type it exactly")
    return matches[0]


def normalise(text: str) -> str:
    """Remove the differences that a reader cannot see: outer spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", text).strip()


def without_typography(name: str) -> str:
    """Write every kind of space, quote, dash and full-width character in ASCII."""
    return " ".join(normalise(name).translate(_TO_ASCII).split())


def name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in typography or letter case."""
    return without_typography(name).casefold()
