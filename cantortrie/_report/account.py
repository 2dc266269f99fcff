"""The sentences on what was compared, what was left out, and what may mislead."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cantortrie._core.checks import counted, listed
from cantortrie._report import wording
from cantortrie._report.origin import Origin
from cantortrie._report.summary import Summary
from cantortrie._report.wording import MOST_GROUPS, Fact

_MOST_LINES = 5


def headline(summary: Summary, origin: Origin | None) -> str:
    """Give the verdict, and say if it passes over any column or many rows."""
    n_used, n_left_out = _rows(summary, origin)
    parts = []
    if origin and origin.columns_left_out:
        parts.append(counted(len(origin.columns_left_out), "column"))
    if 10 * n_left_out > n_used + n_left_out:
        parts.append(f"{n_left_out:,} of {n_used + n_left_out:,} rows")
    return wording.verdict(summary) + (f" ({' and '.join(parts)} left out)" if parts else "")


def giveaway(column: Any, *, is_command: bool) -> str:
    """Warn of a column that parts the groups because of the rows' order."""
    remedy = f"--exclude {shlex.quote(str(column))}" if is_command else f".drop(columns={column!r})"
    return (
        f"column {column!r} gives the groups away: its ordered values part them, as a row number "
        f"or a timestamp does in a sorted file, and that hides other findings. Leave it out, as "
        f"with {remedy}"
    )


def warnings(summary: Summary, origin: Origin | None) -> list[str]:
    """List what may make the answer mislead."""
    own = [giveaway(name, is_command=origin is not None) for name in summary.design.giveaways]
    return [*own, *(origin.notes if origin else ())]


def data(summary: Summary, origin: Origin | None) -> Iterator[Fact]:
    """Say which groups, rows and columns were compared."""
    design = summary.design
    names = map(str, summary.groups) if design.by else wording.group_names([*summary.groups])
    sizes = [f"{name} ({n:,})" for name, n in zip(names, summary.groups.values(), strict=True)]
    if origin and origin.sheet is not None:
        yield "Sheet", origin.sheet
    yield "Groups", _by(design.by) + listed(sizes, MOST_GROUPS + 1, spell=str)
    if design.n_blocks > 1 or design.within is not None:
        blocks = counted(design.n_blocks, "block")
        yield "Blocks", f"{_by(design.within)}groups are compared within {blocks}"
    if design.n_units:
        units = counted(design.n_units, "unit")
        yield "Units", f"{_by(design.unit)}groups are dealt to {units}, each of which counts once"
    if design.n_omitted:
        yield "Omitted", f"{counted(design.n_omitted, 'row')} with gaps"
    if origin:
        yield from rows_of_files(origin, *_rows(summary, origin), design.rows_with_gaps)
        yield from columns_of_files(origin, design.columns, design.categorical_columns)


def _by(name: Any) -> str:
    return "" if name is None else f"by {name}: "


def _rows(summary: Summary, origin: Origin | None) -> tuple[int, int]:
    left_out = sum(len(each.lines) for each in origin.rows_left_out) if origin else 0
    return sum(summary.groups.values()), summary.design.n_omitted + left_out


def rows_of_files(origin: Origin, n_used: int, n_left_out: int, n_gappy: int) -> Iterator[Fact]:
    """Say how many rows were used, and why the others were not."""
    gaps = f", {n_gappy:,} of them with gaps" if n_gappy else ""
    yield "Rows", f"{n_used:,} of {n_used + n_left_out:,} used{gaps}"
    for each in origin.rows_left_out:
        where = f"{'line' if len(each.lines) == 1 else 'lines'} {listed(each.lines, _MOST_LINES)}"
        where += f" of {each.file}" if each.file else ""
        yield "", f"left out {counted(len(each.lines), 'row')} ({where}): {each.reason}"


def columns_of_files(
    origin: Origin, columns: Sequence[Any], categorical: Sequence[Any]
) -> Iterator[Fact]:
    """Say which columns were used, and why the others were not."""
    numeric = [name for name in columns if name not in categorical]
    kinds = [listed(numeric, spell=str)] if numeric else []
    kinds += [f"as categories: {listed(categorical, spell=str)}"] if categorical else []
    yield "Columns", "; ".join(kinds)
    by_reason = defaultdict(list)
    for each in origin.columns_left_out:
        by_reason[each.reason].append(each.name)
    for reason, names in by_reason.items():
        yield "", f"left out {listed(names, spell=str)}: {reason}"
