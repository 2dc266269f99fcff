"""Workbooks: xlsx, xls and ods. A row's line is its number in the sheet."""

import bz2
import gzip
import io
import lzma
import re
import sys
from dataclasses import replace
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from cantortrie._core.checks import listed
from cantortrie._files.cells import (
    ROWS_EXAMINED,
    Cells,
    check_size,
    guess_header,
    names_column,
    reading,
    resolve,
    tidy,
    under_header,
)
from cantortrie._files.delimited import read_delimited

_UNSAVED = "holds a formula but not its result"
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ERROR = re.compile(rb' t="e"(?=[^<>]*>)')


def read_workbook(data: bytes, column: str | None, sheet: str | None) -> Cells:
    """Read ``sheet``, or else the only sheet that has ``column``, or any cells."""
    with reading("a workbook without a password (save it as plain xlsx or CSV)"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(_with_faults_as_text(data)))
        sheets = {tidy(name): book.get_sheet_by_name(name) for name in book.sheet_names}
    asked = [resolve(sheet, list(sheets), flag="--sheet", noun="sheet")] if sheet else list(sheets)
    grids = {name: rows for name in asked if (rows := _rows(sheets[name]))}
    found = {name: lines for name, rows in grids.items() if (lines := _headers(rows, column))}
    if len(found) > 1:
        what = f"a column {column!r}" if column else "cells"
        raise ValueError(
            f"the sheets {listed(list(found))} each have {what}; choose one with --sheet"
        )
    if not found:
        starts = [
            f"sheet {name!r} starts with {listed(_texts(rows[min(rows)]))}"
            for name, rows in grids.items()
        ]
        raise ValueError(
            f"--by: no row has a column {column!r} beside others; "
            + listed(starts, 3, spell=str, joint="; ")
            if starts
            else "there are only empty cells"
        )
    name, (line, *others) = found.popitem()
    rows = grids[name]
    for other in others:  # A note such as "Group | all" may stand above the header.
        if rows[other].count(None) < rows[line].count(None):
            raise ValueError(
                f"lines {line} and {other} both name the column {column!r}; "
                "remove the one that is not the header"
            )
    body = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).loc[line + 1 :].copy()
    for (top, left), (bottom, _) in sheets[name].merged_cell_ranges or []:
        if top + 1 in body.index and left in body:
            body.loc[top + 1 : bottom + 1, left] = body.loc[top + 1, left]
    for value in body.to_numpy().flat:
        if isinstance(value, str) and value.endswith(_UNSAVED):
            raise ValueError(f"{value}; open the file in a spreadsheet program and save it again")
    cells = under_header(line, _texts(rows[line]), body, column)
    return replace(cells, sheet=name if len(sheets) > 1 else None)


def _with_faults_as_text(data: bytes) -> bytes:
    """Calamine reads #DIV/0!, and a formula that was never run, as an empty cell."""
    if not data.startswith(b"PK") or not is_zipfile(io.BytesIO(data)):
        return data
    with ZipFile(io.BytesIO(data)) as source, ZipFile(copy := io.BytesIO(), "w") as target:
        check_size(n_bytes=sum(member.file_size for member in source.infolist()))
        for name in source.namelist():
            content = source.read(name)
            if "worksheets/" in name:
                fault = rb'<c r="\1" t="str"><v>cell \1 %b</v></c>' % _UNSAVED.encode()
                content = _ERROR.sub(b' t="str"', _NO_RESULT.sub(fault, content))
            target.writestr(name, content)
    return copy.getvalue()


def _rows(sheet: Any) -> dict[int, list[Any]]:
    height, width = (last + 1 for last in sheet.end or (0, 0))
    check_size(n_bytes=0, n_rows=height, n_cells=height * width)
    rows = (list(map(_value, row)) for row in sheet.to_python(skip_empty_area=False))
    return {line: row for line, row in enumerate(rows, 1) if row.count(None) < len(row)}


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if isinstance(cell, str):
        return cell.strip() or None
    return datetime(cell.year, cell.month, cell.day) if type(cell) is date else cell


def _texts(row: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell).removesuffix(" 00:00:00") for cell in row]


def _headers(rows: dict[int, list[Any]], column: str | None) -> list[int]:
    lines = rows if column else islice(rows, ROWS_EXAMINED)
    texts = {line: _texts(rows[line]) for line in lines}
    if column is None:
        return [guess_header(texts)]
    return [line for line, row in texts.items() if names_column(row, column)]


# Standard input has no suffix to go by, so formats are told by their first bytes.
_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_PARQUET, _ZIP, _XLS = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_cells(
    path: str | Path,
    *,
    column: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Cells:
    """Read a file, or standard input for ``-``. The name of a ``column`` points to the header."""
    if path != "-":
        check_size(n_bytes=Path(path).stat().st_size)
    elif sys.stdin is None:
        raise ValueError("standard input is closed")
    data = _unpacked(_drain(sys.stdin.buffer) if path == "-" else Path(path).read_bytes())
    if data.startswith((_ZIP, _XLS)):
        return read_workbook(data, column, sheet)
    if sheet is not None:
        raise ValueError("--sheet: only an xlsx, xls or ods file has sheets, and this is not one")
    return (
        _read_parquet(data) if data.startswith(_PARQUET) else read_delimited(data, column, encoding)
    )


def _drain(stream: Any) -> bytes:
    data = io.BytesIO()
    while data.write(stream.read(2**24)):  # A pipe does not tell its size beforehand.
        check_size(n_bytes=data.tell())
    return data.getvalue()


def _unpacked(data: bytes) -> bytes:
    for start, packer in _PACKERS.items():
        if re.match(start, data):
            with reading(packer.__name__), packer.open(io.BytesIO(data)) as stream:
                return _drain(stream)
    if not data.startswith(_ZIP):
        return data
    with reading("a workbook or a zip archive"), ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            return data
        if len(names) == 1:
            return _drain(archive.open(names[0]))
    raise ValueError(f"the archive holds {listed(names)}; unpack it, and give one file")


def _read_parquet(data: bytes) -> Cells:
    """Read every column and named index. A row's line is the one that CSV would give it."""

    def dtype_of(kind: pa.DataType) -> pd.ArrowDtype | None:
        is_for_pandas = isinstance(kind, pa.DictionaryType | pa.ExtensionType)
        return None if is_for_pandas else pd.ArrowDtype(kind)

    with reading("Parquet"):
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        n_rows = file.metadata.num_rows
        check_size(n_bytes=len(data), n_rows=n_rows, n_cells=n_rows * file.metadata.num_columns)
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
    return under_header(1, list(map(str, frame)), frame.set_axis(range(2, n_rows + 2)), None)
