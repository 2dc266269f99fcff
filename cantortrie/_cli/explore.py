"""Choosing the columns to explore, and accounting for the rest. Every row is kept."""

import json
import re
import warnings
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cantortrie._cli.table import (
    check_any_left,
    check_outputs,
    constant_columns,
    listed_in,
    read_columns,
    read_files,
    read_groups,
    row_of_totals,
    spelling_of,
    two_spellings,
    without_empty,
)
from cantortrie._core.output import write_atomically
from cantortrie._explore import Atlas, check_length, explore
from cantortrie._files.cells import Cells, resolve
from cantortrie._files.columns import as_text, as_typed, free_names, kind_of, separator_for, to_csv
from cantortrie._report.exploration.record import to_dict
from cantortrie._report.exploration.text import to_text
from cantortrie._report.origin import ColumnLeftOut, Origin

_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*)|.*[a-z](?:Id|ID)")
_MOST_CODES = 20  # So few ids, if they repeat, stand for groups such as shops.
_FEWEST_COUNTED = 10
_SHARE_DISTINCT = 0.9
_SHARE_OF_RANGE = 0.8
_LONGEST_ID = 40  # Longer text is prose.


def is_numbering(column: pd.Series) -> bool:
    """Recognise whole numbers or names that are called ids, and numbers that count the rows."""
    is_whole = column.dtype.kind in "iu"
    if not is_whole and column.dtype != "category":
        return False
    n_distinct = column.nunique()
    is_distinct = n_distinct > _SHARE_DISTINCT * column.count()
    if _ID_NAME.fullmatch(str(column.name)):
        return bool(is_distinct or n_distinct > _MOST_CODES)
    if not (is_whole and is_distinct and n_distinct >= _FEWEST_COUNTED):
        return False
    # Measurements that filled their range would repeat. Rows may have been sorted or removed.
    return bool(n_distinct > _SHARE_OF_RANGE * (int(column.max()) - int(column.min()) + 1))


def id_column(cells: Cells, unused: list[str], numberings: list[str]) -> pd.Series | None:
    """Choose, of the columns that are not analysed, the one that best names the rows."""
    candidates = [cells.frame[name] for name in unused]
    candidates.sort(key=lambda each: (not _ID_NAME.fullmatch(each.name), each.name in numberings))
    if cells.unnamed[:1] == [1]:  # Where R and pandas write the names of rows.
        candidates.append(cells.whole.iloc[:, 0].rename("row name"))
    for column in candidates:
        try:
            text = as_text(column)
        except ValueError:  # It holds lists or bytes, and was excluded.
            continue
        is_id = column.name in [*numberings, "row name"] or kind_of(column) == "ids"
        is_id = is_id or bool(_ID_NAME.fullmatch(column.name))
        if is_id and text.count() and text.str.len().median() <= _LONGEST_ID:
            return text
    return None


_MOST_NUMBERED_GROUPS = 20


@dataclass(frozen=True, eq=False)
class Rows:
    """A file's ``cells`` as they were read, and the typed ``values`` to explore."""

    cells: pd.DataFrame
    values: pd.DataFrame
    by: pd.Series | None
    ids: pd.Series | None
    origin: Origin


def read_rows(arguments: Namespace) -> Rows:
    """Read what the arguments ask to explore."""
    cells, _ = read_files(arguments)
    frame, names = cells.frame, list(cells.frame)
    check_length(len(frame))
    by = arguments.by and resolve(arguments.by, names, flag="--by", noun="column")
    named = {"by": by} if by else {}
    typed, left_out = read_columns(frame, arguments, spelling_of(arguments), named, {})
    values, left_out = without_empty(typed, cells, left_out)
    check_any_left(values, left_out, "explore")

    # A sorted file's clusters would be described by their row numbers.
    declared = listed_in(arguments, "categorical", names)
    asked = listed_in(arguments, "columns", names) + declared
    numberings = [name for name in values if name not in asked and is_numbering(values[name])]
    if len(numberings) == values.shape[1]:
        numberings = []
    reason = "ids or row numbers (--columns keeps such a column)"
    left_out += [ColumnLeftOut(name, reason) for name in numberings]
    values = values.drop(columns=numberings).reset_index(drop=True)

    origin = Origin(
        sheet=cells.sheet,
        positions=np.arange(len(frame)),
        lines=frame.index.to_numpy(np.int64),
        rows_left_out=(),
        columns_left_out=tuple(left_out),
        notes=(*row_of_totals(frame), *constant_columns(values, "rows"), *two_spellings(values)),
    )
    ids = id_column(cells, [name for name in names if name not in values], numberings)
    colours = _read_by(frame[by], arguments, is_declared=by in declared) if by else None
    return Rows(cells.whole, values, colours, ids, origin)


def _read_by(column: pd.Series, arguments: Namespace, *, is_declared: bool) -> pd.Series:
    """Read groups as `compare` does, but many numbers or dates as the measurements they are."""
    is_measured = kind_of(column) in ("numbers", "dates", "times")
    if is_measured and not is_declared and column.nunique() > _MOST_NUMBERED_GROUPS:
        typed = as_typed(column, spelling_of(arguments))
        if typed is not None:
            return typed
    return read_groups(column, arguments.group_case).astype("category")


_ADDED = ("cluster", "score", "map_x", "map_y")
_DECIMALS = 6


def run(arguments: Namespace) -> str:
    """Carry out the command, and return what it should print."""
    paths = {"html": arguments.html, "output": arguments.output}
    check_outputs(list(paths.values()), arguments.files)
    point = spelling_of(arguments).numbers.point
    separator = arguments.output and separator_for(arguments.output, point)
    rows = read_rows(arguments)
    added = free_names(_ADDED, rows.cells.columns)

    outputs = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They speak of Python.
        found = explore(rows.values, by=rows.by, ids=rows.ids, seed=arguments.seed)
        atlas = Atlas(rows.values, rows.by, found)
        if arguments.output:
            results = dict(zip(added, (found.labels, found.scores, *atlas.places().T), strict=True))
            table = [rows.cells, pd.DataFrame(results, rows.cells.index).round(_DECIMALS)]
            outputs[arguments.output] = to_csv(pd.concat(table, axis="columns"), separator, point)
        if arguments.html:
            outputs[arguments.html] = atlas.page(rows.origin).encode()
    for path, content in outputs.items():
        write_atomically(path, content)

    if arguments.json:
        written = {key: path and str(path) for key, path in paths.items()}
        written["output_columns"] = arguments.output and dict(zip(_ADDED, added, strict=True))
        return json.dumps(to_dict(found, rows.origin) | written, indent=2)
    notes = {arguments.output: f", with the new columns {', '.join(added)}"}
    wrote = "\n".join(f"Wrote {path}{notes.get(path, '')}" for path in outputs)
    hint = "For the map, add --html OUT.html. For each row's cluster, add --output OUT.csv."
    return f"{to_text(found, rows.origin)}\n\n{wrote or hint}"
