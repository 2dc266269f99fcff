"""Finding the header, and putting the cells under it."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from cantortrie._core.checks import listed
from cantortrie._core.limits import check_memory
from cantortrie._data.table import reads_as_number


def refuse(cells: pd.Series, faulty: Any, problem: str) -> None:
    """Point to the first faulty cell, if any. The index holds lines, or files and lines."""
    if len(found := cells[np.asarray(faulty, dtype=bool)]):
        at = found.index[0]
        where = f"{at[0]}: line {at[1]}" if isinstance(at, tuple) else f"line {at}"
        raise ValueError(f"{where}, column {cells.name!r}: {str(found.iloc[0])!r} {problem}")


def check_size(*, n_bytes: int, n_rows: int = 0, n_cells: int = 0) -> None:
    """Refuse a table too large to work on, from as much as is known of it so far."""
    needed = 5 * n_bytes + 75 * n_cells + 250 * n_rows
    check_memory(needed, "comparing this file", "Save fewer rows or columns")


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Put whatever a library raises as a fault of the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage shows as nearly any error in zipfile, calamine or Arrow.
        cause = " ".join(str(error).split())
        raise ValueError(f"the file is damaged, or is not {kind}: {cause}") from error


_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)}
_TO_PLAIN = _FULL_WIDTH | str.maketrans("‘’“”‐‑–—", "''\"\"----")


def tidy(text: str) -> str:
    """Remove what a reader cannot see: outer spaces, and the way accents are stored."""
    return unicodedata.normalize("NFC", text).strip()


def plain(name: str) -> str:
    """Return the form that is common to a name with any kind of space, quote, dash or width."""
    return " ".join(tidy(name).translate(_TO_PLAIN).split())


def fold(name: str) -> str:
    """Return the form that is common to a name in every letter case, too."""
    return plain(name).casefold()


def resolve(typed: str, names: Sequence[str], *, flag: str, noun: str) -> str:
    """Find the name that ``typed`` means: itself, or else the only one in another case."""
    if tidy(typed) in names:
        return tidy(typed)
    matches = [name for name in names if fold(name) == fold(typed)]
    if not matches:
        known = listed(names, 12)
        raise ValueError(f"{flag}: there is no {noun} {typed!r}; the {noun}s are {known}")
    if len(matches) > 1:
        raise ValueError(f"{flag}: {typed!r} could mean any of {listed(matches)}; type it exactly")
    return matches[0]


ROWS_EXAMINED = 200


@dataclass(frozen=True, eq=False)
class Cells:
    """A file's named columns as it stores them, indexed by line, and its sheet if one of several.

    ``unnamed`` has the positions, from 1, of the columns with values but no name. ``with_unnamed``
    has those columns too, in their places and named "", if there are any.
    """

    frame: pd.DataFrame
    unnamed: list[int]
    sheet: str | None = None
    with_unnamed: pd.DataFrame | None = None

    @property
    def whole(self) -> pd.DataFrame:
        """Every column that has a name or a value."""
        return self.frame if self.with_unnamed is None else self.with_unnamed


def names_column(row: Sequence[str], column: str) -> bool:
    """Tell whether a row names ``column``. A title may too, but it stands alone."""
    return fold(column) in map(fold, row) and sum(map(bool, row)) > 1


def reach(row: Sequence[str]) -> int:
    """Count the fields up to the last that is filled."""
    return max((i for i, field in enumerate(row, 1) if field), default=0)


def guess_header(rows: dict[int, list[str]]) -> int:
    """Find the first line that is as wide as the table, among rows that are not empty."""
    width = mode(sorted(map(reach, rows.values()), reverse=True))
    full = [at for at, row in rows.items() if reach(row) >= width <= 2 * sum(map(bool, row))]
    line, *below = full or rows
    for at in below[:1]:  # A title can be as wide as a narrow table, but a space follows it.
        if line + 1 not in rows and at + 1 in rows and not any(map(reads_as_number, rows[at])):
            line = below.pop(0)
    pairs = zip(rows[line], rows[below[0]] if below else [], strict=False)
    above_numbers = [name for name, value in pairs if name and reads_as_number(value)]
    if above_numbers and all(map(reads_as_number, above_numbers)):
        raise ValueError(f"line {line} holds numbers where the names should be; add a header")
    return line


def under_header(line: int, names: Sequence[str], body: pd.DataFrame, column: str | None) -> Cells:
    """Name the columns of ``body``, whose gaps are missing values; ``column`` found the header."""
    names = [tidy(name) for name in names]
    if body.empty:
        raise ValueError(f"there are no rows below the header on line {line}")
    body = body.set_axis(names, axis="columns")
    key = next(
        (i for i, name in enumerate(names) if name and fold(name) == fold(column or name)), 0
    )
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
    unnamed = [i + 1 for i, name in enumerate(names) if not name and body.iloc[:, i].count()]
    kept = [i for i, name in enumerate(names) if name or i + 1 in unnamed]
    whole = body.iloc[:, kept] if unnamed else None
    return Cells(body.loc[:, body.columns != ""], unnamed, with_unnamed=whole)
