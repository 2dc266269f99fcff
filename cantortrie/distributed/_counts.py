"""The bins of a comparison's columns. They never see the groups, as a rule's p-value needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import Array, comparable, exact, limit
from cantortrie._data.table import Column, Table
from cantortrie._data.units import roundest
from cantortrie._rules.clauses import Clause, Mask, RankedColumn, Test
from cantortrie._rules.regions import Boxes
from cantortrie._tree.box import Box, Condition
from cantortrie.distributed._blocks import GroupedBlocks, Part, fold, shared

Clauses = tuple[Clause, ...]

_EXTREMES = 1024  # At each end of a column.
_SLICES_IN_ALL, _FEWEST_SLICES, _MOST_SLICES = 2**15, 64, 1024
_TAIL_RATIO = 1.1
_BATCH = 512


def extremes(column: Column) -> Column:
    """Keep what a sample would miss: the values at both ends, or every category, and a gap."""
    values = column.present
    if column.field.kind == "category":
        values = np.unique(values)
    elif len(values) > 2 * _EXTREMES:
        values = np.sort(values)
        values = np.concatenate([values[:_EXTREMES], values[-_EXTREMES:]])
    return _holding(column, values)


def join_extremes(first: Column, second: Column) -> Column:
    """Return the extremes of two parts of a column together."""
    gappy = second if first.missing is None else first
    return extremes(_holding(gappy, np.concatenate([first.present, second.present])))


def _holding(column: Column, values: Array) -> Column:
    """Replace a column's values, and leave one last gap if it has any."""
    if column.missing is None:
        return replace(column, values=values)
    missing = np.arange(len(values) + 1) == len(values)
    return replace(column, values=np.append(values, np.zeros(1, values.dtype)), missing=missing)


@dataclass(frozen=True, eq=False)
class ColumnBins:
    """A column's bins, and a last one for its gaps.

    Attributes
    ----------
    knots : Column
        A value that occurs in each bin, and then a gap if there are any.
    limits : ndarray
        For each bin of values but the last, the greatest that it takes. That is the roundest
        number before the next knot, which is where a box has its cut.
    """

    knots: Column
    limits: Array

    @classmethod
    def of(cls, ends: Column, sample: Column, n_columns: int) -> "ColumnBins":
        """Cut a column evenly by a sample of it, and ever more finely towards its extremes."""
        if ends.field.kind == "category":
            return cls(ends, ends.present[:-1])
        values = np.sort(np.concatenate([ends.present, sample.present]))
        n_slices = min(max(_SLICES_IN_ALL // n_columns, _FEWEST_SLICES), _MOST_SLICES)
        knots = _knots(values, n_slices)
        cuts = (roundest(low, high, ends.field) for low, high in pairwise(map(exact, knots)))
        limits = [limit(knots.dtype, cut, upper=True) for cut in cuts]
        return cls(_holding(ends, knots), np.array(limits, dtype=comparable(knots).dtype))

    @property
    def n_bins(self) -> int:
        """The number of bins, with that of the gaps."""
        return len(self.knots.present) + 1

    def codes(self, column: Column) -> NDArray[np.int32]:
        """Return each row's bin."""
        search = np.searchsorted if self.limits.dtype == object else _count_below
        codes = np.asarray(search(self.limits, comparable(column.values)), dtype=np.int32)
        if column.missing is not None:
            codes[column.missing] = self.n_bins - 1
        return codes


@kernel
def _count_below(limits: Array, values: Array) -> NDArray[np.int32]:
    """Bisect a batch of values in step and without branches, at several times NumPy's speed."""
    codes = np.zeros(len(values), dtype=np.int32)
    for start in range(0, len(values), _BATCH):
        own, found = values[start : start + _BATCH], codes[start : start + _BATCH]
        n_left = len(limits) + 1
        while n_left > 1:
            half = n_left // 2
            for at in range(len(own)):
                found[at] += half * (limits[np.uint32(found[at] + half - 1)] < own[at])
            n_left -= half
    return codes


def _knots(values: Array, n_slices: int) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_slices:
        return distinct
    n_values = len(values)
    tail = _TAIL_RATIO ** np.arange(np.log(min(n_values, 2 * _EXTREMES)) / np.log(_TAIL_RATIO))
    ranks = np.concatenate([np.linspace(1, n_values, n_slices), tail, n_values + 1 - tail])
    chosen = counts.cumsum().searchsorted(ranks.astype(np.int64))
    # A value that fills a slice needs a cut close by on both sides.
    heavy = np.flatnonzero(counts * n_slices > n_values)
    outermost = np.arange(n_slices // 8)  # So that stray rows can be cut off exactly.
    chosen = np.r_[chosen, heavy - 1, heavy, heavy + 1, outermost, len(distinct) - 1 - outermost]
    return distinct.take(np.unique(chosen.clip(0, len(distinct) - 1)))


@dataclass(frozen=True, eq=False)
class TableBins:
    """The bins of every column. A clause's codes are bins, and its column a position here."""

    columns: tuple[ColumnBins, ...]

    @property
    def first_bin(self) -> NDArray[np.int64]:
        """Where each column's bins start in a histogram of them all, and where they end."""
        return np.cumsum([0, *(column.n_bins for column in self.columns)])

    def ranked(self, at: int, codes: NDArray[np.int32] | None = None) -> RankedColumn:
        """Describe a column's knots, or some rows by their bins, in the terms of a clause."""
        ranked = RankedColumn.of(self.columns[at].knots, at)
        return ranked if codes is None else replace(ranked, codes=codes)

    def box(self, clauses: Clauses) -> Box:
        """Write a rule in the data's units."""
        conditions: list[Condition] = []
        for at, column in enumerate(self.columns):
            own = [clause._replace(column=0) for clause in clauses if clause.column == at]
            boxes = Boxes(Table((column.knots,)), [RankedColumn.of(column.knots, 0)])
            conditions += boxes.of(own).conditions
        return Box(tuple(conditions), named=True, is_bounded=False)

    def clauses(self, box: Box) -> Clauses:
        """Return the rule on these bins that is nearest to a box which was found in a sample."""
        found = (self._nearest(at, part) for at, part in enumerate(box.conditions) if part.rule())
        return tuple(sorted(clause for own in found for clause in own))

    def _nearest(self, at: int, part: Condition) -> Sequence[Clause]:
        knots = self.columns[at].knots
        if part.missing:
            return [Clause(at, Test.MISSING)]
        passes = part.filter(is_bounded=False).passes(knots)
        inside = np.flatnonzero(passes[: len(knots.present)]).tolist()
        if len(inside) in (0, len(knots.present)):
            return [Clause(at, Test.PRESENT)] * (knots.missing is not None)
        if self.ranked(at).is_nominal:
            return [Clause(at, Test.AMONG, tuple(inside))]
        above = [Clause(at, Test.ABOVE, (inside[0] - 1,))] * (inside[0] > 0)
        at_most = [Clause(at, Test.AT_MOST, (inside[-1],))] * (inside[-1] + 1 < len(knots.present))
        return above + at_most


Counts = NDArray[Any]


class Rule(NamedTuple):
    """Some clauses, and the group that may be in excess under them."""

    group: int
    clauses: Clauses

    def without(self, at: int) -> "Rule":
        """Drop a clause."""
        return Rule(self.group, self.clauses[:at] + self.clauses[at + 1 :])


@dataclass(frozen=True)
class Plan:
    """What to count. A row's *level* is the first listed rule that holds it, or else the last.

    Attributes
    ----------
    others : tuple of Rule
        They are counted too, but set no level.
    scans : tuple of (int, Rule)
        For each, the histogram of a rule's rows from some level on.
    """

    listed: tuple[Rule, ...]
    others: tuple[Rule, ...] = ()
    scans: tuple[tuple[int, Rule], ...] = ()


class Tally(NamedTuple):
    """The counts of a plan.

    Attributes
    ----------
    levels : array of shape (n_levels, n_groups)
    inside : array of shape (n_rules, n_levels, n_groups)
        The rows of the listed rules, and then of the others.
    rest : array of shape (n_groups, n_bins)
        The histogram of the last level.
    scans : array of shape (n_scans, 2, n_bins)
        The histograms of the other groups, and of the rule's own.
    n_gappy : array of shape ()
        The rows that have a gap.
    """

    levels: Counts
    inside: Counts
    rest: Counts
    scans: Counts
    n_gappy: Counts


def tally(data: GroupedBlocks, bins: TableBins, plans: Sequence[Plan]) -> list[Tally]:
    """Count for all the plans in one pass."""
    job = shared((bins, plans, len(data.classes)))
    return list(fold(_add, data.each(_count, [job] * len(data.counts))).compute())


def _add(first: list[Tally], second: list[Tally]) -> list[Tally]:
    return [Tally(*map(np.add, *pair)) for pair in zip(first, second, strict=True)]


def _count(part: Part, job: tuple[TableBins, Sequence[Plan], int]) -> list[Tally]:
    bins, plans, n_groups = job
    codes = [own.codes(each) for own, each in zip(bins.columns, part.table.columns, strict=True)]
    ranked = cache(lambda at: bins.ranked(at, codes[at]))
    first_bin, groups = bins.first_bin, part.groups
    by_row = np.column_stack(codes)
    by_row += first_bin[:-1]
    filled = [c for c, b in zip(part.table.columns, bins.columns, strict=True) if b.n_bins > 1]
    n_gappy = np.array(
        np.count_nonzero(~Table(tuple(filled) or part.table.columns).complete_rows())
    )

    def holds(rule: Rule, among: Mask | bool = True) -> Mask:
        for clause in rule.clauses:
            among = among & ranked(clause.column).passes(clause)
        return np.asarray(among)

    def count(plan: Plan) -> Tally:
        last = len(plan.listed)
        levels = np.full(len(groups), last, dtype=np.int32)
        for level in reversed(range(last)):
            levels[holds(plan.listed[level])] = level
        cells, shape = levels * n_groups + groups, (last + 1, n_groups)
        every = [cells, *(cells[holds(rule)] for rule in plan.listed + plan.others)]
        crossed = [np.bincount(own, minlength=np.prod(shape)).reshape(shape) for own in every]
        # No table has so many rows that 32 bits could not count them.
        rest = np.zeros((n_groups, first_bin[-1]), dtype=np.int32)
        scans = np.zeros((len(plan.scans), 2, first_bin[-1]), dtype=np.int32)
        _add_rows(rest, by_row, np.flatnonzero(levels == last), groups)
        for (level, rule), own in zip(plan.scans, scans, strict=True):
            is_member = (groups == rule.group).astype(np.int32)
            _add_rows(own, by_row, np.flatnonzero(holds(rule, levels >= level)), is_member)
        return Tally(crossed[0], np.array(crossed)[1:], rest, scans, n_gappy)

    return list(map(count, plans))


@kernel
def _add_rows(histogram: Counts, bins: Counts, rows: NDArray[np.intp], kinds: Counts) -> None:
    for row in rows:
        own = histogram[kinds[row]]
        for at in bins[row]:
            own[np.uint32(at)] += 1
