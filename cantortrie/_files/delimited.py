"""Text files. Arrow splits them; this finds the separator, and the line of every row."""

import csv
import heapq
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cantortrie._core.checks import counted
from cantortrie._files.cells import (
    ROWS_EXAMINED,
    Cells,
    check_size,
    guess_header,
    names_column,
    reach,
    under_header,
)

_SEPARATORS = "\t;|,"  # The comma is last, since it stands in numbers and sentences too.
_LARGEST = 2**31 - 1


def read_delimited(data: bytes, column: str | None, encoding: str) -> Cells:
    """Read the table under the header, which also gives the separator."""
    n_rows = max(map(data.count, b"\n\r"))
    n_cells = n_rows + max(map(data.count, _SEPARATORS.encode()))
    check_size(n_bytes=len(data), n_rows=n_rows, n_cells=n_cells)
    text, separators = _decode(data, encoding), _SEPARATORS
    if declared := re.match(r'"?sep=(.)"?\W*?\n', text, re.IGNORECASE):  # As Excel reads it.
        text, separators = text[declared.end() - 1 :], declared[1]
    if not text or text.isspace():
        raise ValueError("the file is empty")
    line, separator, names = _find_header(text, separators, column)
    names = names[: reach(names)]
    body = _split(text.split("\n", line - 1)[-1], separator, line, len(names))
    return under_header(line, names, body.iloc[1:].dropna(how="all"), column)


def _decode(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise ValueError(f"--encoding: {encoding!r} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding} text; if this is a CSV or TSV file, give its "
            "encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"line {line} holds a NUL character; remove it or, if the file is UTF-16, "
            "pass --encoding utf-16-le or --encoding utf-16-be"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _rows(text: str, separator: str) -> Iterator[tuple[int, str, list[str]]]:
    """Split a few rows, each with its line, where they need not be of one width."""
    csv.field_size_limit(_LARGEST)  # Under the wrong separator, a whole line is one field.
    lines = (match[0] for match in re.finditer(r".*\n?", text))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for fields in reader:
        if any(fields := [field.strip() for field in fields]):
            yield line, separator, fields
        line = reader.line_num + 1


def _find_header(text: str, separators: str, column: str | None) -> tuple[int, str, list[str]]:
    if column is not None:
        for row in heapq.merge(*(_rows(text, mark) for mark in separators)):
            if names_column(row[2], column):
                return row
        first = text.lstrip()[:200].splitlines()[0].strip()
        raise ValueError(
            f"--by: no line has a column {column!r} beside others, separated by commas, "
            f"semicolons, tabs or bars; the file starts with {first!r}"
        )
    tables = {
        mark: {line: row for line, _, row in islice(_rows(text, mark), ROWS_EXAMINED)}
        for mark in separators
    }

    def evenness(mark: str) -> float:
        widths = Counter(map(len, tables[mark].values()))
        # Commas that only numbers have are the decimal marks of a single column.
        if mark == "," and re.match(r"[^,]*\n-?[\d.]+,\d+\n", text):
            return 0
        return max((n for width, n in widths.items() if width > 1 and n > 1), default=0.5)

    separator = max(filter(tables.get, separators), key=evenness, default=None)
    if separator is None:
        raise ValueError("the file is empty")
    line = guess_header(tables[separator])
    return line, separator, tables[separator][line]


def _split(text: str, separator: str, first: int, width: int) -> pd.DataFrame:
    """Split text that starts with the header on line ``first``; an empty cell is a gap."""
    text, continued = _check_quotes(text, separator, first, width)
    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        io.BytesIO(f"{text}\n".encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    lines = first + np.delete(np.arange(len(table) + len(odd) + len(continued)), continued)
    mended = {}
    for number, row in odd.items():
        for _, _, fields in _rows(row, separator):
            if len(fields) < width or any(fields[width:]):
                advice = f"put quotes around any value that holds {separator!r}"
                raise ValueError(
                    f"line {lines[number]} has {counted(len(fields), 'field')}, but the header on "
                    f"line {first} has {width}: {row[:80]!r}; "
                    + (advice if len(fields) > width else "complete or remove the line")
                )
            mended[number] = dict(zip(names, fields, strict=False))
    table = pa.concat_tables([table, pa.Table.from_pylist(list(mended.values()), table.schema)])
    trimmed = map(pc.utf8_trim_whitespace, table.columns)
    table = pa.table([pc.if_else(pc.equal(each, ""), None, each) for each in trimmed], names)
    index = np.r_[np.delete(lines, list(odd)), lines[list(mended)]]
    return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(index).sort_index()


def _check_quotes(text: str, separator: str, first: int, width: int) -> tuple[str, list[int]]:
    """Drop spaces before quotes, and list the lines (from 0) that continue a quoted field."""
    ends = re.escape(separator) + r"\n"
    field = rf'(?:"(?:[^"\n]|"")*"|[^"{ends}]*)'
    if '"' not in text or pc.match_substring_regex(text, rf"^(?:{field}[{ends}])*{field}$").as_py():
        return text, []
    lines, line, seen = text.split("\n"), 0, 0
    continued: list[int] = []

    def check(match: re.Match[str]) -> str:
        nonlocal line, seen
        line, seen = line + text.count("\n", seen, match.start()), match.start()
        quoted, closing, rest = match.groups()
        span = lines[line : line + quoted.count("\n") + 1]
        # Prose has commas and line ends, but no tabs, and hardly a row's commas in every line.
        counts = {each.count(separator) for each in span if each}
        are_rows = "\t" in quoted if separator == "\t" else len(span) > 2 and counts == {width - 1}
        if not closing or (len(span) > 1 and (rest.strip() or (are_rows and width > 1))):
            raise ValueError(
                f"line {first + line}: a quotation mark opens a field and is not closed, so it "
                "would swallow the rows below; remove it, or double it and quote the field"
            )
        continued.extend(range(line + 1, line + len(span)))
        return quoted + closing + rest

    return re.sub(rf'(?<![^{ends}]) *("(?:[^"]|"")*+)("?)([^{ends}]*)', check, text), continued
