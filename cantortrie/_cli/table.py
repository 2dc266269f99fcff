"""Choosing the rows and columns to compare, and accounting for the rest."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import abspath, commonpath
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cantortrie._core.checks import counted, listed
from cantortrie._core.limits import MAX_GROUPS
from cantortrie._data.table import reads_as_number
from cantortrie._files.cells import Cells, fold, refuse, resolve
from cantortrie._files.columns import (
    GAPS,
    TEXT_GAPS,
    Spelling,
    as_categories,
    as_labels,
    as_stored,
    as_typed,
    kind_of,
)
from cantortrie._files.parse import NumberSpelling
from cantortrie._files.read import read_cells
from cantortrie._report.origin import ColumnLeftOut, Origin, RowsLeftOut


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[str]) -> None:
    """Refuse a path that cannot be written, or that names an input or another output."""
    paths = list(filter(None, outputs))
    for at, path in enumerate(paths):
        if path.is_file() and any(_is_same(path, file) for file in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten; name another output")
        if path.resolve() in map(Path.resolve, paths[:at]):
            raise ValueError(f"two outputs both name {path}; give each its own file")
        if path.is_dir():
            raise ValueError(f"{path} exists and is not an ordinary file")
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(f"the folder of {path} does not exist")


def _is_same(path: Path, file: str) -> bool:
    """See through links, and through standard input that comes from a file."""
    with suppress(OSError, AttributeError):  # Reading reports an input that is not there.
        return os.path.samestat(path.stat(), os.stat(sys.stdin.fileno() if file == "-" else file))
    return False


TOTALS = frozenset({"total", "totals", "grand total"})


def first_spellings(names: Sequence[str]) -> dict[str, str]:
    """Map each name to the first that differs at most in letter case or a final period."""
    first: dict[str, str] = {}
    return {name: first.setdefault(fold(name).removesuffix("."), name) for name in names}


def read_groups(column: pd.Series, case: str | None) -> pd.Series:
    """Read the groups as text, in which only an empty cell is a gap."""
    groups = as_categories(column, frozenset({""}))
    first = first_spellings(groups.dropna().unique().tolist())
    for name, other in first.items():
        if name != other and case is None:
            problem = (
                f"differs from {other!r} only in letter case or a final period; pass "
                "--group-case merge if they are one group, or --group-case keep if they are two"
            )
            refuse(groups, groups == name, problem)
    return groups.map(first, na_action="ignore") if case == "merge" else groups


def in_order(names: list[str], column: pd.Series, *, by_letters: bool) -> list[str]:
    """Sort groups by their declared order, or as numbers or dates, or else by letters if asked."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        declared = as_categories(column).cat.categories.tolist()
        return sorted(names, key=declared.index)
    if all(map(reads_as_number, names)):
        return sorted(names, key=float)
    is_dated = all(re.match(r"\d{4}-\d\d", name) for name in names)
    return sorted(names) if is_dated or by_letters else names


def choose_groups(
    groups: pd.Series, frame: pd.DataFrame, asked: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the groups to compare, and those of one row that are left out, as totals should be."""
    names: list[str] = groups.dropna().unique().tolist()
    if len(names) < 2:
        found = f"only the group {names[0]!r}" if names else "no groups"
        raise ValueError(f"column {groups.name!r} has {found}; a comparison needs two")
    sizes = groups.value_counts().to_dict()
    single = [name for name in names if sizes[name] == 1 and groups.name is not None]
    if len(single) == len(names) < groups.isna().sum():
        raise ValueError(
            f"column {groups.name!r} names each group once and is otherwise empty, as merged "
            "cells are; write the group in every row"
        )
    if asked:
        names = [resolve(name, names, flag="--groups", noun="group") for name in asked]
        if len(set(names)) < len(names):
            raise ValueError(f"--groups names {names[0]!r} twice; a comparison needs two groups")
        return names, []
    if len(names) > MAX_GROUPS:
        raise ValueError(
            f"column {groups.name!r} has {counted(len(names), 'group')}, and the limit is "
            f"{MAX_GROUPS}; if it holds ids or measurements, give another --by, or else choose "
            "two with --groups"
        )
    if len(names) - len(single) >= 2:
        return [name for name in names if name not in single], single
    if pd.notna(last := groups.iloc[-1]) and last in single:
        is_note = frame.shape[1] > 1 and frame.iloc[-1].count() == 1
        problem = "looks like a row of totals; remove it, or rename the group"
        refuse(groups.tail(1), [fold(last) in TOTALS], problem)
        problem = "looks like a note under the table, alone in its row; remove it"
        refuse(groups.tail(1), [is_note], problem)
    return names, []


def constant_columns(values: pd.DataFrame, things: str) -> Iterator[str]:
    """Name the columns that cannot tell ``things`` apart, and refuse a table of only those."""
    constant = [
        str(name)
        for name, column in values.items()
        if not column.hasnans and (column == column.iloc[0]).all()
    ]
    if len(constant) == values.shape[1]:
        raise ValueError(
            f"nothing varies: every row has the same value in {listed(constant)}. If formulas "
            "should fill them, open the file in a spreadsheet program and save it again"
        )
    if constant:
        names = listed(constant)
        yield f"Every row has the same value in {names}, which cannot tell {things} apart."


def row_of_totals(cells: pd.DataFrame) -> Iterator[str]:
    """Point to a last row that alone in its column is called a total."""
    for _, column in cells.items():
        last = column.iloc[-1]
        if isinstance(last, str) and fold(last) in TOTALS and (column == last).sum() == 1:
            yield f"Line {cells.index[-1]} looks like a row of totals. If it is one, remove it."
            return


def two_spellings(values: pd.DataFrame) -> Iterator[str]:
    """Name the categories that differ only in letter case or a final period."""
    for name, column in values.select_dtypes("category").items():
        first = first_spellings(column.dropna().unique().tolist())
        if pairs := [f"{other!r} and {each!r}" for each, other in first.items() if each != other]:
            yield (
                f"In {name!r}, {listed(pairs, 3, spell=str, joint='; ')} are taken as different "
                "categories. If they mean the same, spell them alike."
            )


def group_names(paths: Sequence[str]) -> list[str]:
    """Name each file by its stem, or else by as much of its path as tells it from the others."""
    absolute = [Path(abspath(path)) for path in paths]
    whole = [path.relative_to(commonpath([each.parent for each in absolute])) for path in absolute]
    bare = [
        path.with_suffix("") if path.suffix in (".gz", ".bz2", ".xz", ".zip") else path
        for path in whole
    ]
    bare = [path.with_suffix("") for path in bare]
    for choice in (
        [path.name for path in bare],
        map(Path.as_posix, bare),
        map(Path.as_posix, whole),
    ):
        if len(set(names := list(choice))) == len(paths):
            return ["stdin" if name == "-" else name for name in names]
    twice = next(path for path, name in zip(paths, names, strict=True) if names.count(name) > 1)
    raise ValueError(f"{twice} is given twice; each file is a group")


def stack(files: dict[str, Cells]) -> tuple[Cells, dict[str, str]]:
    """Join the columns that all files have, indexed by file and line; say why others are not."""
    columns: dict[str, dict[str, pd.Series]] = {}
    for path, cells in files.items():
        for name, column in cells.frame.items():
            alike = [
                each for each in columns if fold(each) == fold(name) and each not in cells.frame
            ]
            is_new = name in columns or not alike or path in columns[alike[0]]
            columns.setdefault(name if is_new else alike[0], {})[path] = column
    shared = {name: _joined(parts) for name, parts in columns.items() if len(parts) == len(files)}
    if not shared:
        found = (f"{path} has {listed(list(cells.frame), 4)}" for path, cells in files.items())
        raise ValueError(f"no column is in all the files: {'; '.join(found)}")
    left_out = {
        name: f"only in {listed(list(parts), spell=str)}"
        for name, parts in columns.items()
        if name not in shared
    }
    sheets = dict.fromkeys(cells.sheet for cells in files.values() if cells.sheet)
    unnamed = sorted({position for cells in files.values() for position in cells.unnamed})
    return Cells(pd.DataFrame(shared), unnamed, ", ".join(sheets) or None), left_out


def check_alike(column: pd.Series) -> None:
    """Refuse a column that holds numbers, dates or times in one file, and text in another."""
    kinds = {
        path: (kind_of(part) or "ids").replace("ids", "text")
        for path, part in column.groupby(level=0, sort=False)
        if as_categories(part, GAPS).count()
    }
    if len(set(kinds.values())) > 1:
        found = " and ".join(
            f"{kind} in {path}" for kind, path in {v: k for k, v in kinds.items()}.items()
        )
        raise ValueError(
            f"column {column.name!r} holds {found}; correct it, or name it in --exclude or "
            "--categorical"
        )


def _joined(parts: dict[str, pd.Series]) -> pd.Series:
    dtypes = [part.dtype for part in parts.values()]
    if all(dtype == dtypes[0] for dtype in dtypes):
        return pd.concat(parts)
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        return pd.concat(
            {path: as_categories(part).astype(object) for path, part in parts.items()}
        ).astype("category")
    # Objects lose nothing, as a common dtype would of large integers beside floats.
    typed = {}
    for path, part in parts.items():
        kept = None if part.dtype.kind == "M" else as_stored(part)  # A date keeps its zone.
        typed[path] = part if kept is None else kept
    return pd.concat({path: part.astype(object) for path, part in typed.items()})


# The flags that give a column a role, and what one of its values is called.
_ROLES = {"by": "group", "within": "block", "unit": "unit"}


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows to compare, and where they came from.

    Attributes
    ----------
    values : pandas.DataFrame
        Numbers, instants, timedeltas, booleans and categories, with their gaps.
    labels : pandas.Series
        Each row's group, ordered as in the report. It has no name if the groups are files.
    roles : dict
        The column that each flag such as ``within`` named.
    """

    values: pd.DataFrame
    labels: pd.Series
    roles: dict[str, pd.Series]
    outcomes: list[str]
    origin: Origin


def read_sample(arguments: Namespace) -> Sample:
    """Read what the arguments ask to compare."""
    spelling = spelling_of(arguments)
    cells, unshared = read_files(arguments)
    frame = cells.frame
    named = _role_columns(list(frame), arguments)
    if "by" in named:
        groups = read_groups(frame[named["by"]], arguments.group_case)
    else:
        name_of = dict(zip(map(str, arguments.files), group_names(arguments.files), strict=True))
        groups = pd.Series(frame.index.get_level_values(0).map(name_of), frame.index).rename(None)
    names, single = choose_groups(groups, frame, arguments.groups)
    if (arguments.outcome or arguments.reference) and "by" in named and not arguments.groups:
        names = in_order(names, frame[named["by"]], by_letters=not arguments.reference)
    roles = {flag: as_labels(frame[name], spelling) for flag, name in named.items() if flag != "by"}
    kept, rows_left_out = _choose_rows(groups, names, single, roles)

    # A row of totals should not decide a column's type.
    is_data = ~groups.isin(single).to_numpy()
    typed, columns_left_out = read_columns(frame[is_data], arguments, spelling, named, unshared)
    typed = typed[kept[is_data]].reset_index(drop=True)
    values, columns_left_out = without_empty(typed, cells, columns_left_out)
    outcomes, declared = (
        listed_in(arguments, flag, [*frame, *unshared]) for flag in ("outcome", "categorical")
    )
    for left_out in columns_left_out:
        if left_out.name in outcomes:
            cause = left_out.reason.replace("nearly all", "free text, nearly all")
            raise ValueError(f"--outcome: {left_out.name!r} cannot be compared: {cause}")
    for name in set(outcomes) - set(declared):
        if values[name].dtype == "category" and frame[name].dtype != "category":
            values[name] = values[name].astype(object)  # So that free text is seen as such.
    check_any_left(values, columns_left_out, "compare")
    origin = Origin(
        sheet=cells.sheet,
        positions=np.flatnonzero(kept),
        lines=frame.index.get_level_values(-1).to_numpy(np.int64)[kept],
        rows_left_out=tuple(rows_left_out),
        columns_left_out=tuple(columns_left_out),
        notes=(
            *_gaps_as_groups(names),
            *constant_columns(values, "groups"),
            *two_spellings(values),
        ),
    )
    labels = pd.Categorical(groups[kept].to_numpy(), names, ordered=True)
    roles = {flag: column[kept].reset_index(drop=True) for flag, column in roles.items()}
    return Sample(values, pd.Series(labels, name=groups.name), roles, outcomes, origin)


def read_columns(
    frame: pd.DataFrame,
    arguments: Namespace,
    spelling: Spelling,
    named: dict[str, str],
    unshared: dict[str, str],
) -> tuple[pd.DataFrame, list[ColumnLeftOut]]:
    """Type the columns that were asked for; a fault in any other does no harm."""
    names = [*frame, *unshared]
    asked, excluded, declared, outcomes = (
        listed_in(arguments, flag, names)
        for flag in ("columns", "exclude", "categorical", "outcome")
    )
    for flag, name in named.items():
        if name in outcomes:
            raise ValueError(f"--{flag} and --outcome both name the column {name!r}")
        if name in asked + excluded:
            raise ValueError(
                f"{name!r} holds the {_ROLES[flag]}s, so it cannot be in --columns or --exclude"
            )
    asked += [name for name in outcomes if asked and name not in asked]
    others = [name for name in names if name not in named.values()]
    typed = {}
    for name in asked or others:
        if name in excluded or name in unshared:
            continue
        if name not in declared and frame.index.nlevels > 1:
            check_alike(frame[name])
        typed[name] = (
            as_categories(frame[name]) if name in declared else as_typed(frame[name], spelling)
        )
    left_out = []
    for name in others:
        if name in excluded or (asked and name not in asked):
            reason = "--exclude" if name in excluded else "not in --columns"
            left_out.append(ColumnLeftOut(name, reason))
        elif typed.get(name) is None:
            ids = "nearly all distinct, as ids are (--categorical keeps such a column)"
            left_out.append(ColumnLeftOut(name, unshared.get(name, ids)))
    kept = {name: column for name, column in typed.items() if column is not None}
    return pd.DataFrame(kept, index=frame.index), left_out


def without_empty(
    typed: pd.DataFrame, cells: Cells, left_out: list[ColumnLeftOut]
) -> tuple[pd.DataFrame, list[ColumnLeftOut]]:
    """Drop the columns with no values, and add them and the nameless to those left out."""
    values = typed.dropna(axis="columns", how="all")
    return values, [
        *(ColumnLeftOut(f"column {at}", "no name in the header") for at in cells.unnamed),
        *left_out,
        *(ColumnLeftOut(name, "no values") for name in typed if name not in values),
    ]


def check_any_left(values: pd.DataFrame, left_out: list[ColumnLeftOut], verb: str) -> None:
    """Refuse a table with no columns, and say where they went."""
    if values.columns.empty:
        causes = listed(left_out, 12, spell=lambda out: f"{out.name!r}: {out.reason}")
        raise ValueError(f"no column is left to {verb} ({causes or 'the file has no other'})")


def listed_in(arguments: Namespace, flag: str, names: list[str]) -> list[str]:
    """Resolve the columns that a flag names."""
    typed = getattr(arguments, flag, None) or ()
    return [resolve(name, names, flag=f"--{flag}", noun="column") for name in typed]


def spelling_of(arguments: Namespace) -> Spelling:
    """Collect the options that say how the file is written."""
    return Spelling(NumberSpelling(arguments.decimal, arguments.thousands), arguments.date_order)


def read_files(arguments: Namespace) -> tuple[Cells, dict[str, str]]:
    """Read the example or the files, and say why any column of only some files is left out."""
    if arguments.example:
        return read_cells(Path(__file__).with_name("examples") / f"{arguments.example}.csv"), {}
    options = {"column": arguments.by, "encoding": arguments.encoding, "sheet": arguments.sheet}
    if len(arguments.files) == 1:
        return read_cells(arguments.files[0], **options), {}
    group_names(arguments.files)  # Refuses a file given twice, before any is read.
    files = {}
    for path in map(str, arguments.files):
        try:
            files[path] = read_cells(path, **options)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    return stack(files)


def _role_columns(names: list[str], arguments: Namespace) -> dict[str, str]:
    flag_of: dict[str, str] = {}
    for flag in _ROLES:
        if (typed := getattr(arguments, flag)) is not None:
            name = resolve(typed, names, flag=f"--{flag}", noun="column")
            if flag_of.setdefault(name, flag) != flag:
                raise ValueError(f"--{flag_of[name]} and --{flag} both name the column {name!r}")
    return {flag: name for name, flag in flag_of.items()}


def _choose_rows(
    groups: pd.Series, names: list[str], single: list[str], roles: dict[str, pd.Series]
) -> tuple[NDArray[np.bool_], list[RowsLeftOut]]:
    kept = groups.isin(names)
    masks = {
        f"no group in {groups.name!r}": groups.isna(),
        f"a group of one row ({listed(single)}), which only --groups keeps": groups.isin(single),
        "not in --groups": groups.notna() & ~groups.isin(names + single),
    }
    for flag, column in roles.items():
        what = f"{_ROLES[flag]} in {column.name!r}"
        masks[f"no {what}"] = kept & column.isna()
        kept = kept & column.notna()
        present = set(groups[kept].unique())
        if lacking := [name for name in names if name not in present]:
            raise ValueError(f"--{flag}: no row of group {lacking[0]!r} has a {what}")
    left_out = []
    for reason, mask in masks.items():
        rows = mask[mask]
        for file, part in (
            rows.groupby(level=0, sort=False) if rows.index.nlevels > 1 else [(None, rows)]
        ):
            if lines := part.index.get_level_values(-1).tolist():
                left_out.append(RowsLeftOut(reason, lines, file))
    return kept.to_numpy(), left_out


def _gaps_as_groups(names: list[str]) -> Iterator[str]:
    for name in names:
        if name.lower() in TEXT_GAPS:
            yield f"{name} is taken as a group; if it marks gaps, use --groups."
