"""Reading a file's cells: unpacking it, telling its format, and splitting it into columns.

The formats are delimited text, workbooks (xlsx, xls and ods) and Parquet. Each row is indexed by
its line, so that a message can point into the file.
"""

import bz2
import csv
import gzip
import heapq
import io
import lzma
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv
from python_calamine import CalamineWorkbook

from cantortrie._core.checks import counted, listed
from cantortrie._core.limits import check_memory
from cantortrie._data.exact import LARGEST_SAFE_INTEGER
from cantortrie._files.cells import (
    ROWS_EXAMINED,
    Cells,
    cells_under_header,
    filled_width,
    guess_header,
    is_header_with,
    normalise,
    resolve_name,
)

# Standard input has no suffix to go by, so formats are told by their first bytes.
_COMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_PARQUET, _ZIP, _XLS = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

# A tie goes to the earlier. The comma is last, since it stands in numbers and sentences too.
_SEPARATORS = "\t;|,"

# In the XML of a sheet: a cell with a formula but no value, and the mark of a cell with an error.
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ERROR = re.compile(rb' t="e"(?=[^<>]*>)')
_UNSAVED = "holds a formula but not its result"


def read_cells(
    path: str | Path,
    *,
    column: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Cells:
    """Read a file, or standard input for ``-``. The name of a ``column`` identifies the header."""
    if path != "-":
        _check_size(n_bytes=Path(path).stat().st_size)
    elif sys.stdin is None:
        raise ValueError("standard input is closed")
    data = _unpacked(_read_all(sys.stdin.buffer) if path == "-" else Path(path).read_bytes())
    if data.startswith((_ZIP, _XLS)):
        return _read_workbook(data, column, sheet)
    if sheet is not None:
        raise ValueError("--sheet: only an xlsx, xls or ods file has sheets, and this is not one")
    if data.startswith(_PARQUET):
        return _read_parquet(data)
    return _read_delimited(data, column, encoding)


def _check_size(*, n_bytes: int, n_rows: int = 0, n_cells: int = 0) -> None:
    """Refuse a table too large to work on, from as much as is known of it so far."""
    # This estimates the peak of reading and comparing. "File size" in docs/reading-files.md has it.
    needed = 5 * n_bytes + 75 * n_cells + 250 * n_rows
    check_memory(needed, "comparing this file", "Save fewer rows or columns")


@contextmanager
def _errors_as_damage(kind: str) -> Iterator[None]:
    """Report whatever a library raises as a fault of the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage shows as nearly any error in zipfile, calamine or Arrow.
        cause = " ".join(str(error).split())
        raise ValueError(f"the file is damaged, or is not {kind}: {cause}") from error


def _read_all(stream: Any) -> bytes:
    """Read a stream to its end. Its size is not known beforehand, so check it every 16 MiB."""
    data = io.BytesIO()
    while data.write(stream.read(2**24)):
        _check_size(n_bytes=data.tell())
    return data.getvalue()


def _unpacked(data: bytes) -> bytes:
    """Decompress gzip, bzip2, xz or a zip archive of one file. Other data is returned as it is."""
    for start, compressor in _COMPRESSORS.items():
        if re.match(start, data):
            with (
                _errors_as_damage(compressor.__name__),
                compressor.open(io.BytesIO(data)) as stream,
            ):
                return _read_all(stream)
    if not data.startswith(_ZIP):
        return data
    with _errors_as_damage("a workbook or a zip archive"), ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):  # It is an xlsx or ods workbook.
            return data
        if len(names) == 1:
            return _read_all(archive.open(names[0]))
    raise ValueError(f"the archive holds {listed(names)}; unpack it, and give one file")


def _read_delimited(data: bytes, column: str | None, encoding: str) -> Cells:
    """Read delimited text. Arrow splits it, once the header has given the separator."""
    n_rows = max(map(data.count, b"\n\r"))
    n_cells = n_rows + max(map(data.count, _SEPARATORS.encode()))
    _check_size(n_bytes=len(data), n_rows=n_rows, n_cells=n_cells)
    text, separators = _decode(data, encoding), _SEPARATORS
    if declared := re.match(r'"?sep=(.)"?\W*?\n', text, re.IGNORECASE):  # As Excel reads it.
        text, separators = text[declared.end() - 1 :], declared[1]
    if not text or text.isspace():
        raise ValueError("the file is empty")
    line, separator, names = _find_header(text, separators, column)
    names = names[: filled_width(names)]
    body = _split(text.split("\n", line - 1)[-1], separator, line, len(names))
    return cells_under_header(line, names, body.iloc[1:].dropna(how="all"), column)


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


def _text_rows(text: str, separator: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the line, separator and fields of each row that is not empty, whatever its width."""
    # Under the wrong separator a whole line is one field, so allow the most that a C int holds.
    csv.field_size_limit(2**31 - 1)
    lines = (match[0] for match in re.finditer(r".*\n?", text))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for fields in reader:
        if any(fields := [field.strip() for field in fields]):
            yield line, separator, fields
        line = reader.line_num + 1


def _find_header(text: str, separators: str, column: str | None) -> tuple[int, str, list[str]]:
    """Return the header's line, separator and fields."""
    if column is not None:
        # Try all the separators on each line in turn, so that the earliest header wins.
        for row in heapq.merge(*(_text_rows(text, mark) for mark in separators)):
            if is_header_with(row[2], column):
                return row
        first = text.lstrip()[:200].splitlines()[0].strip()
        raise ValueError(
            f"--by: no line has a column {column!r} beside others, separated by commas, "
            f"semicolons, tabs or bars; the file starts with {first!r}"
        )
    tables = {
        mark: {line: row for line, _, row in islice(_text_rows(text, mark), ROWS_EXAMINED)}
        for mark in separators
    }

    def n_even_rows(mark: str) -> float:
        """Count the most rows that a separator splits into one width of at least two fields."""
        widths = Counter(map(len, tables[mark].values()))
        # Commas that only numbers have are the decimal marks of a single column.
        if mark == "," and re.match(r"[^,]*\n-?[\d.]+,\d+\n", text):
            return 0
        # One that splits nothing scores a half, and so beats those commas.
        return max((n for width, n in widths.items() if width > 1 and n > 1), default=0.5)

    separator = max(filter(tables.get, separators), key=n_even_rows, default=None)
    if separator is None:
        raise ValueError("the file is empty")
    line = guess_header(tables[separator])
    return line, separator, tables[separator][line]


def _split(text: str, separator: str, first: int, width: int) -> pd.DataFrame:
    """Split text that starts with the header on line ``first``; an empty cell is missing."""
    text, continued = _check_quotes(text, separator, first, width)
    uneven: dict[int, str] = {}  # The rows whose width is not the header's, by their number.

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        io.BytesIO(f"{text}\n".encode()),
        # Only one thread knows the numbers of rows. A row must fit in a block, here of 64 MiB.
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    lines = first + np.delete(np.arange(len(table) + len(uneven) + len(continued)), continued)
    # An uneven row is accepted if it is blank, or if all its extra fields are empty.
    repaired = {}
    for number, row in uneven.items():
        for _, _, fields in _text_rows(row, separator):
            if len(fields) < width or any(fields[width:]):
                advice = f"put quotes around any value that holds {separator!r}"
                raise ValueError(
                    f"line {lines[number]} has {counted(len(fields), 'field')}, but the header on "
                    f"line {first} has {width}: {row[:80]!r}; "
                    + (advice if len(fields) > width else "complete or remove the line")
                )
            repaired[number] = dict(zip(names, fields, strict=False))
    table = pa.concat_tables([table, pa.Table.from_pylist(list(repaired.values()), table.schema)])
    trimmed = map(pc.utf8_trim_whitespace, table.columns)
    table = pa.table([pc.if_else(pc.equal(each, ""), None, each) for each in trimmed], names)
    index = np.r_[np.delete(lines, list(uneven)), lines[list(repaired)]]
    return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(index).sort_index()


def _check_quotes(text: str, separator: str, first: int, width: int) -> tuple[str, list[int]]:
    """Refuse a stray quotation mark, which would make one field of several rows.

    Return the text without spaces before opening quotes, and the lines (from 0) that continue a
    quoted field.
    """
    ends = re.escape(separator) + r"\n"
    field = rf'(?:"(?:[^"\n]|"")*"|[^"{ends}]*)'
    # Mostly every quoted field is well formed and ends on its own line, which one match shows.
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


def _read_workbook(data: bytes, column: str | None, sheet: str | None) -> Cells:
    """Read ``sheet``, or else the only one with ``column``, or else the only one with any cells."""
    with _errors_as_damage("a workbook without a password (save it as plain xlsx or CSV)"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(_with_faults_as_text(data)))
        sheets = {normalise(name): book.get_sheet_by_name(name) for name in book.sheet_names}
    names = list(sheets)
    asked = [resolve_name(sheet, names, flag="--sheet", noun="sheet")] if sheet else names
    grids = {name: rows for name in asked if (rows := _sheet_rows(sheets[name]))}
    found = {name: lines for name, rows in grids.items() if (lines := _header_lines(rows, column))}
    if len(found) > 1:
        what = f"a column {column!r}" if column else "cells"
        raise ValueError(f"the sheets {listed([*found])} each have {what}; choose one with --sheet")
    if not grids:
        raise ValueError("there are only empty cells")
    if not found:
        starts = [
            f"sheet {name!r} starts with {listed(_texts(rows[min(rows)]))}"
            for name, rows in grids.items()
        ]
        hint = listed(starts, 3, spell=str, joint="; ")
        raise ValueError(f"--by: no row has a column {column!r} beside others; {hint}")
    name, (line, *others) = found.popitem()
    rows = grids[name]
    for other in others:  # A note such as "Group | all" may stand above the header.
        if rows[other].count(None) < rows[line].count(None):
            raise ValueError(
                f"lines {line} and {other} both name the column {column!r}; "
                "remove the one that is not the header"
            )
    body = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).loc[line + 1 :].copy()
    # A merged cell gives its value to every row that it spans. These ranges count rows from 0.
    for (top, left), (bottom, _) in sheets[name].merged_cell_ranges or []:
        if top + 1 in body.index and left in body:
            body.loc[top + 1 : bottom + 1, left] = body.loc[top + 1, left]
    for value in body.to_numpy().flat:
        if isinstance(value, str) and value.endswith(_UNSAVED):
            raise ValueError(f"{value}; open the file in a spreadsheet program and save it again")
    cells = cells_under_header(line, _texts(rows[line]), body, column)
    return replace(cells, sheet=name if len(sheets) > 1 else None)


def _with_faults_as_text(data: bytes) -> bytes:
    """Rewrite errors and formulas with no result as text, which calamine would read as empty."""
    if not data.startswith(b"PK") or not is_zipfile(io.BytesIO(data)):
        return data
    with ZipFile(io.BytesIO(data)) as source, ZipFile(copy := io.BytesIO(), "w") as target:
        _check_size(n_bytes=sum(member.file_size for member in source.infolist()))
        for name in source.namelist():
            content = source.read(name)
            if "worksheets/" in name:
                fault = rb'<c r="\1" t="str"><v>cell \1 %b</v></c>' % _UNSAVED.encode()
                content = _ERROR.sub(b' t="str"', _NO_RESULT.sub(fault, content))
            target.writestr(name, content)
    return copy.getvalue()


def _sheet_rows(sheet: Any) -> dict[int, list[Any]]:
    """Return the rows that are not empty, by their number in the sheet."""
    height, width = (last + 1 for last in sheet.end or (0, 0))
    _check_size(n_bytes=0, n_rows=height, n_cells=height * width)
    rows = (list(map(_cell_value, row)) for row in sheet.to_python(skip_empty_area=False))
    return {line: row for line, row in enumerate(rows, 1) if row.count(None) < len(row)}


def _cell_value(cell: Any) -> Any:
    """Restore integers, which a sheet stores as floats, and make blank text missing."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < LARGEST_SAFE_INTEGER else cell
    if isinstance(cell, str):
        return cell.strip() or None
    return datetime(cell.year, cell.month, cell.day) if type(cell) is date else cell


def _texts(row: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell).removesuffix(" 00:00:00") for cell in row]


def _header_lines(rows: dict[int, list[Any]], column: str | None) -> list[int]:
    """Return the lines that name ``column`` or, without one, the likeliest header."""
    lines = rows if column else islice(rows, ROWS_EXAMINED)
    texts = {line: _texts(rows[line]) for line in lines}
    if column is None:
        return [guess_header(texts)]
    return [line for line, row in texts.items() if is_header_with(row, column)]


def _read_parquet(data: bytes) -> Cells:
    """Read every column and named index. A row's line is the one that CSV would give it."""

    def dtype_of(kind: pa.DataType) -> pd.ArrowDtype | None:
        is_for_pandas = isinstance(kind, pa.DictionaryType | pa.ExtensionType)
        return None if is_for_pandas else pd.ArrowDtype(kind)

    with _errors_as_damage("Parquet"):
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        n_rows = file.metadata.num_rows
        _check_size(n_bytes=len(data), n_rows=n_rows, n_cells=n_rows * file.metadata.num_columns)
        table = file.read()
        frame = table.to_pandas(types_mapper=dtype_of)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    for column in (file.schema_arrow.pandas_metadata or {}).get("columns", []):
        # Arrow restores only categories of text, and periods only in some processes.
        if (name := column["name"]) in frame and column["numpy_type"].startswith("period"):
            periods = pd.PeriodDtype(column["numpy_type"]).__from_arrow__(table[name])
            frame[name] = periods.to_timestamp()
        elif name in frame and column["pandas_type"] == "categorical":
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return cells_under_header(1, list(map(str, frame)), frame.set_axis(range(2, n_rows + 2)), None)
