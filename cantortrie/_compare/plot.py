"""What the plot of a comparison shows: which regions, which columns, and under what title."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby, islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cantortrie._compare.design import Grouped
from cantortrie._core.checks import listed
from cantortrie._data.exact import Array, exact
from cantortrie._data.table import Column
from cantortrie._data.units import to_text, to_value
from cantortrie._draw.overview import plot_overview
from cantortrie._draw.records import (
    Distribution,
    DrawnRegion,
    Estimates,
    Extent,
    Legend,
    Outline,
    Overview,
    PlotAxis,
    RegionMap,
    Variable,
)
from cantortrie._draw.regions import plot_regions
from cantortrie._report import experiment, wording
from cantortrie._report.findings import findings
from cantortrie._report.summary import RegionSummary, Summary
from cantortrie._tree.box import Box, Choice, Condition

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 8


def variable_of(column: Column) -> Variable:
    """Describe a column. A few values that repeat are drawn as categories are."""
    values, names = column.present, tuple(map(str, column.categories))
    if len(levels := _levels(column)):
        values, names = levels.searchsorted(values), _level_names(levels, column)
    if not len(values):
        values, bounds = np.empty(0), np.array([Fraction(0)] * 2)
    elif values.dtype.kind in "mM":
        bounds = np.array([values.min(), values.max()])
    else:
        bounds = np.array([exact(values.min()), exact(values.max())])
    return Variable(
        PlotAxis(str(column.name), values, bounds, (), None if names else column.field.time_zone),
        np.zeros(len(column.values), bool) if column.missing is None else column.missing,
        names,
    )


def extent_of(part: Condition, column: Column) -> Extent:
    """Say what a condition takes of the column's `variable_of`."""
    if not part.rule():
        return Extent()
    if isinstance(part, Choice):
        chosen = set(part.chosen)
        return _strips([each in chosen for each in column.categories], bool(part.missing))
    if part.only_missing:
        return Extent(())
    low, high = part.low if part.low_is_cut else None, part.high if part.high_is_cut else None
    if part.is_boolean:
        low, high = None if low is None else Fraction(0), None if high is None else Fraction(0)
    if levels := list(map(exact, _levels(column))):
        inside = [(low is None or low < each) and (high is None or each <= high) for each in levels]
        return _strips(inside, bool(part.missing))
    first, last = (None if end is None else to_value(end, part.field) for end in (low, high))
    if part.field.kind == "number":  # Exact, since floats may not tell the values apart.
        first, last = low, high
    return Extent(((first, last),), bool(part.missing))


def _levels(column: Column) -> Array:
    """Return the distinct values of a column that has few, and no categories; else none."""
    values = column.present
    distinct = np.unique(values)
    is_few = len(distinct) <= min(_MOST_LEVELS, max(len(values) // 2, 2))
    return distinct if is_few and not column.categories else distinct[:0]


def _level_names(levels: Array, column: Column) -> tuple[str, ...]:
    if levels.dtype == bool:
        return tuple(map(str, levels))
    quantities = list(map(exact, levels))
    nearest = min((high - low for low, high in pairwise(quantities)), default=Fraction(0))
    return tuple(to_text(each, column.field, nearest) for each in quantities)


def _strips(is_chosen: list[bool], takes_gaps: bool) -> Extent:
    """Span each run of chosen categories."""
    borders = np.flatnonzero(np.diff([False, *is_chosen, False])).reshape(-1, 2) - 0.5
    return Extent(tuple(map(tuple, borders.tolist())), takes_gaps)


_MOST_UNCHANGED = 3
_MOST_EFFECTS = 4


def plot_comparison(
    summary: Summary, data: Grouped, boxes: Sequence[Box], columns: Any, ax: Axes | None
) -> Axes:
    """Draw the overview, or the rows in some columns. Each box belongs to a summary's region."""
    if columns is None:
        return plot_overview(_overview(summary, data), ax)
    shown = _positions(columns, data.whole.schema.names)
    return plot_regions(_region_map(summary, data, boxes, shown), ax)


def _overview(summary: Summary, data: Grouped) -> Overview:
    changed, legend = summary.changed_columns[: wording.MOST_COLUMNS], _legend(summary)
    by_name = {column.name: column for column in data.table.columns}
    distributions = tuple(
        Distribution(
            variable_of(by_name[each.name]),
            "no change" if each.change == "none" else each.change,
            bool(changed),
            each.pair if len(summary.groups) > 2 else (),
        )
        for each in changed or summary.columns[:_MOST_UNCHANGED]
    )
    regions = () if summary.is_by_reference else tuple(map(_drawn, _shown_regions(summary)))
    estimates = *islice(_effects(summary), _MOST_EFFECTS), *_distances(summary)
    return Overview(
        _title(summary) + _sampled(summary, "distributions"),
        estimates,
        regions,
        distributions,
        data.groups.codes,
        legend,
        wording.percent,
    )


def _effects(summary: Summary) -> Iterator[Estimates]:
    for subject, found in groupby(summary.effects, experiment.subject):
        effects = list(found)
        names = [str(each.group) for each in effects]
        for region in summary.regions[:1]:
            if region.effects and experiment.subject(region.effects[0]) == subject:
                group = region.effects[0].group
                names += [f"{group}, flattered: {region.among}", f"{group}, elsewhere"]
                effects += region.effects
        if all(math.isnan(each.difference) for each in effects):
            continue
        (reference,) = wording.group_names([effects[0].reference])
        factor, unit = (100, " in points") if effects[0].is_rate else (1, "")
        yield Estimates(
            f"{subject}: difference{unit} from {reference}, with its {experiment.level(summary)}",
            tuple(names),
            tuple(factor * each.difference for each in effects),
            tuple(each.pvalue <= summary.verdict.alpha for each in effects),
            tuple((factor * each.low, factor * each.high) for each in effects),
        )


def _distances(summary: Summary) -> Iterator[Estimates]:
    if summary.is_by_reference:
        (reference,) = wording.group_names([summary.design.reference])
        yield Estimates(
            f"Distance from {reference} (hollow: not significant)",
            tuple(str(pair.groups[1]) for pair in summary.pairs),
            tuple(
                pair.answer.distance
                if pair.answer and pair.groups[1] not in summary.design.untested
                else math.nan
                for pair in summary.pairs
            ),
            tuple(experiment.differs(summary, pair) for pair in summary.pairs),
        )


def _region_map(
    summary: Summary, data: Grouped, boxes: Sequence[Box], shown: Sequence[int]
) -> RegionMap:
    columns, outlines = data.whole.columns, []
    box_of = dict(zip(summary.regions, boxes, strict=True))
    for region in _shown_regions(summary):
        parts = box_of[region].conditions
        used = {at for at, part in enumerate(parts) if part.rule()}
        outlines.append(
            Outline(
                region=_drawn(region),
                finding=wording.excess(summary, region).removesuffix(" (not significant)"),
                extents=tuple(extent_of(parts[at], columns[at]) for at in shown),
                columns_shown=len(used.intersection(shown)),
                columns_hidden=len(used.difference(shown)),
            )
        )
    axes = tuple(variable_of(columns[at]) for at in shown)
    title = _title(summary) + _sampled(summary, "points")
    return RegionMap(title, axes, data.groups.codes, _legend(summary), (*outlines,))


def _shown_regions(summary: Summary) -> list[RegionSummary]:
    return [region for finding in findings(summary.regions) for region in finding.shown]


def _drawn(region: RegionSummary) -> DrawnRegion:
    return DrawnRegion(
        region.number,
        region.clauses,
        region.group,
        region.is_significant,
        region.counts,
        region.new_counts,
        region.sizes,
        region.among,
    )


def _title(summary: Summary) -> str:
    if not summary.regions or summary.is_by_reference:
        return wording.verdict(summary)
    n_shown, n_regions = len(_shown_regions(summary)), len(summary.regions)
    rough = "" if summary.regions[0].is_significant else "roughly "
    rest = f"; {n_shown} of {n_regions:,} regions shown" if n_shown < n_regions else ""
    distance = f"Distance {rough}{summary.distance:.2f} (at most 1)"
    return f"{wording.verdict(summary)}\n{distance}{rest}"


def _sampled(summary: Summary, drawn: str) -> str:
    n_rows = summary.design.n_sampled
    return f"\nThe {drawn} show a sample of {n_rows:,} rows, drawn by group" if n_rows else ""


def _legend(summary: Summary) -> Legend:
    groups = summary.groups
    return Legend((*map(str, groups),), (*groups.values(),), (), (*wording.group_names([*groups]),))


def _positions(columns: Any, names: Sequence[Any]) -> list[int]:
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    asked = [columns] if is_one or (isinstance(columns, tuple) and columns in names) else [*columns]
    if not 1 <= len(asked) <= 2:
        raise ValueError(f"columns must name one or two columns, not {len(asked):,}")
    if unknown := [name for name in asked if name not in names]:
        raise ValueError(f"columns: {listed(unknown)} is not among those compared: {listed(names)}")
    return [names.index(name) for name in dict.fromkeys(asked)]
