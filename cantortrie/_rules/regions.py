"""One region after another in which a group is in excess, each with its p-value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._data.exact import between, exact
from cantortrie._data.table import Column, Table
from cantortrie._data.units import roundest
from cantortrie._rules.beam import Goal, Rule, RuleSpace, best_clauses, best_rule
from cantortrie._rules.clauses import Clause, Mask, RankedColumn, Test, for_rows, n_of
from cantortrie._rules.goals import Trial
from cantortrie._tree.box import Box, Choice, Condition, Interval


class Boxes:
    """Writes the rules over one table's ranked columns."""

    def __init__(self, table: Table, columns: Sequence[RankedColumn]) -> None:
        self._table, self._columns = table, columns

    def of(self, clauses: Sequence[Clause], among: Mask | None = None) -> Box:
        """Return the box that holds the same rows as the clauses do, of all or among some."""
        conditions = list(self._whole)
        passes = [self._columns[clause.column].passes(clause) for clause in clauses]
        for at, clause in enumerate(clauses):
            ranked = self._columns[clause.column]
            column, condition = self._table.columns[ranked.position], conditions[ranked.position]
            if condition.missing is not None:
                condition = replace(condition, missing=clause.test == Test.MISSING)
            if isinstance(condition, Choice):
                condition = _only(condition, column, passes[at])
            elif clause.test == Test.MISSING:
                condition = replace(condition, only_missing=True)
            elif clause.test != Test.PRESENT:
                eligible = np.ones_like(passes[at]) if among is None else among
                others = reduce(np.logical_and, passes[:at] + passes[at + 1 :], eligible)
                condition, passes[at] = _with_cut(condition, column, ranked, clause, others)
            conditions[ranked.position] = condition
        return Box(tuple(conditions), named=self._table.named, is_bounded=False)

    @cached_property
    def _whole(self) -> tuple[Condition, ...]:
        return tuple(map(all_of, self._table.columns))


def all_of(column: Column) -> Condition:
    """Return the condition that every value passes, with the extent of a column."""
    missing, values = None if column.missing is None else True, column.present
    if not len(values):
        return Interval(column.field, Fraction(0), Fraction(0), only_missing=True)
    if column.field.kind == "category":
        seen = tuple(column.categories[code] for code in np.unique(values))
        return Choice(column.field, seen, (), missing)
    return Interval(
        column.field, exact(values.min()), exact(values.max()),
        missing=missing, is_boolean=values.dtype == bool, in_full=True,
    )  # fmt: skip


def _only(choice: Choice, column: Column, passes: Mask) -> Choice:
    codes = column.present[passes if column.missing is None else passes[~column.missing]]
    kept = {column.categories[code] for code in np.unique(codes)}.intersection(choice.chosen)
    seen = {*choice.chosen, *choice.others}
    return replace(
        choice,
        chosen=tuple(each for each in column.categories if each in kept),
        others=tuple(each for each in column.categories if each in seen and each not in kept),
    )


def _with_cut(
    interval: Interval, column: Column, ranked: RankedColumn, clause: Clause, others: Mask
) -> tuple[Interval, Mask]:
    """Put a cut in the gap among the rows that pass the other clauses; return who passes it."""
    codes, (last,) = ranked.codes, clause.codes
    ends = _ends_of_gap(codes, others, last, ranked.n_values)
    ends = (ends[0] if ends[0] >= 0 else last, ends[1] if ends[1] < ranked.n_values else last + 1)
    near = np.flatnonzero((codes >= ends[0]) & (codes <= ends[1]))
    least, beyond = (exact(column.values[near[(codes[near] == end).argmax()]]) for end in ends)
    cut = roundest(least, beyond, column.field)
    # Rows that other clauses keep out may lie in the gap.
    is_under, gap = codes <= ends[0], near[(codes[near] > ends[0]) & (codes[near] < ends[1])]
    is_under[gap] = between(column.values[gap], least, cut)
    if clause.test == Test.AT_MOST:
        return replace(interval, high=cut, high_is_cut=True), is_under
    return replace(interval, low=cut, low_is_cut=True), (codes < ranked.n_values) & ~is_under


@kernel
def _ends_of_gap(codes: NDArray[np.int32], rows: Mask, last: int, n_values: int) -> tuple[int, int]:
    """Return the nearest codes of some rows on each side of a cut; -1 or ``n_values`` if none."""
    below, above = -1, n_values
    for row in range(len(codes)):
        code = codes[row]
        below = max(below, code if rows[row] & (code <= last) else -1)
        above = min(above, code if rows[row] & (code > last) else n_values)
    return below, above


# An order of columns, categories and groups that follows from their contents alone.
#
# The search takes the first of equally good rules. In this order, that choice cannot depend on a
# name or a position, unless swapping two things leaves the table the same.

Hashes = NDArray[np.uint64]

_ROWS_AT_ONCE = 2**16


def by_content(
    columns: Sequence[RankedColumn],
    names: Sequence[Any],
    groups: NDArray[np.int32],
    workers: Workers = ALONE,
) -> tuple[list[RankedColumn], list[int]]:
    """Return the columns in order, with their categories renumbered, and the groups in order."""
    rows, workers = np.zeros(len(groups), dtype=np.uint64), for_rows(workers, len(groups))

    def add_columns(span: slice) -> None:
        for column in columns:
            _add_to_rows(rows[span], column.codes[span], _marks(column))

    workers.run(add_columns, spans(len(rows), _ROWS_AT_ONCE), "Hashing rows")
    of_groups = _sum_by_code(rows, groups, int(groups.max()) + 1)
    _add_to_rows(rows, groups, of_groups)

    def with_key(column: RankedColumn) -> tuple[tuple[int, str], RankedColumn]:
        content = int(_content(rows, column.codes, _marks(column)))
        if column.is_nominal:
            of_values = _sum_by_code(rows, column.codes, len(column.sizes))
            order = np.append(np.argsort(of_values[:-1], kind="stable"), column.n_values)
            codes = np.argsort(order).astype(np.int32)[column.codes]
            column = replace(column, codes=codes, sizes=column.sizes[order])
        return (content, str(names[column.position])), column

    keyed = list(workers.map(with_key, columns, "Hashing columns"))
    keyed.sort(key=lambda pair: pair[0])
    # Of two groups that mirror each other, the later is usually the new one, and goes first.
    ranked = sorted(range(len(of_groups)), key=lambda group: (of_groups[group], -group))
    return [column for _, column in keyed], ranked


def _marks(column: RankedColumn) -> Hashes:
    """Return what stands for each category. An ordered column has none: its codes serve."""
    return column.sizes[: None if column.is_nominal else 0].view(np.uint64)


@kernel
def _add_to_rows(rows: Hashes, codes: NDArray[np.int32], marks: Hashes) -> None:
    for row in range(len(rows)):
        rows[row] += _scramble(marks[codes[row]] if len(marks) else np.uint64(codes[row]))


@kernel
def _content(rows: Hashes, codes: NDArray[np.int32], marks: Hashes) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(rows)):
        mark = marks[codes[row]] if len(marks) else np.uint64(codes[row])
        total += _scramble(rows[row]) * (mark + mark + np.uint64(1))
    return total


@kernel
def _sum_by_code(rows: Hashes, codes: NDArray[np.int32], n_codes: int) -> Hashes:
    sums = np.zeros(n_codes, dtype=np.uint64)
    for row in range(len(rows)):
        sums[codes[row]] += _scramble(rows[row])
    return sums


@kernel
def _scramble(value: np.uint64) -> np.uint64:
    for _ in range(2):
        value = (value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        value ^= value >> np.uint64(29)
    return value


_SHARE_KEPT = 0.8  # Of a rule's new rows and of its evidence, when it is trimmed.
_STILL_SURE = -9.0  # A loss, in nats.


@dataclass(frozen=True, eq=False)
class FoundRule:
    """A rule under which a group is in excess.

    Attributes
    ----------
    log_bound : float
        The logarithm of the rule's tail over its weight. If the groups are alike, the chance that
        any rule's bound is at most some level is at most that level.
    inside, is_new : bool arrays of shape (n_rows,)
        The rule's rows, and those of them that were searched.
    among : (Box, bool array), optional
        The covariates' part of a rule with an outcome, and the rows that it picks.
    """

    box: Box
    group: int
    log_bound: float
    inside: Mask
    is_new: Mask
    among: tuple[Box, Mask] | None = None


class RegionFinder:
    """Searches one table, whose rows have groups and may lie in blocks and units."""

    def __init__(
        self, table: Table, columns: Sequence[RankedColumn], trial: Trial, workers: Workers = ALONE
    ) -> None:
        self._trial, self._groups = trial, trial.groups
        self.columns, self._group_order = by_content(
            columns, table.schema.names, trial.groups, workers
        )
        self._plain = trial if trial.is_plain else Trial(trial.groups)
        self._boxes = Boxes(table, self.columns)
        self._space = RuleSpace(self.columns, workers) if columns else None
        # One mask serves all searches for a group, so that they can share histograms.
        self._members = cache(lambda group: trial.groups == group)

    def regions(
        self, max_conditions: int, min_rows: int = 1, group: int | None = None
    ) -> Iterator[FoundRule]:
        """Yield the best rule, then the best among the rows outside it, and so on."""
        searched = np.ones(len(self._groups), dtype=bool)
        groups = self._group_order if group is None else [group]
        while space := self._space:
            goals = self._goals(groups, searched, min_rows, is_halved=group is None)
            rule = best_rule(space, goals, searched, max_conditions)
            if rule is None:
                return
            if len(rule.clauses) < max_conditions:
                is_member = self._members(groups[rule.goal])
                rule = self._trimmed(space, rule, goals[rule.goal], is_member, searched, min_rows)
            inside, box = space.holds(rule.clauses), self._boxes.of(rule.clauses)
            bound = rule.loss + math.log(len(self._group_order))
            yield FoundRule(box, groups[rule.goal], bound, inside, inside & searched)
            searched = searched & ~inside

    def column_bounds(self) -> dict[int, float]:
        """Return, by column of the table, the best log bound among the rules of one clause."""
        if not self._space:
            return {}
        goals = self._goals(self._group_order, np.ones(len(self._groups), dtype=bool), 1, True)
        # Those rules have half of all the weight, so theirs can be doubled.
        return {
            self.columns[at].position: rule.loss + math.log(len(goals) / 2)
            for at, rule in best_clauses(self._space, goals).items()
        }

    def _trimmed(
        self, space: RuleSpace, rule: Rule, goal: Goal, is_member: Mask, searched: Mask, least: int
    ) -> Rule:
        """Add a clause that sheds the rows of earlier regions, if those belie the rule.

        The search never sees them. After setosa is found, "petal width <= 1.7" is versicolor.
        """
        inside = space.holds(rule.clauses)
        old = inside & ~searched
        n_inside, n_old, n_old_members, n_members = map(
            n_of, (inside, old, old & is_member, is_member)
        )
        if 5 * n_old < n_inside or n_old_members * len(old) >= n_members * n_old:
            return rule
        held = max(least, math.ceil(_SHARE_KEPT * (n_inside - n_old))), n_inside
        cut = best_rule(space, [self._plain.excess_of(searched, inside, held)], inside, 1)
        if cut is None:
            return rule
        clauses = space.without_idle(tuple(sorted(rule.clauses + cut.clauses)))
        kept = space.holds(clauses)
        new = kept & searched
        loss = round(space.length(clauses) - goal.evidence(new), 6) if n_of(new) >= least else 0
        is_better = 2 * n_of(kept & old) < n_old
        cost = space.length(clauses) - space.length(rule.clauses)
        is_sure = loss < min(_SHARE_KEPT * rule.loss + cost, _STILL_SURE)
        return Rule(loss, rule.goal, clauses) if is_better and is_sure else rule

    def _goals(
        self, groups: Sequence[int], searched: Mask, min_rows: int, is_halved: bool
    ) -> list[Goal]:
        n_rows = n_of(searched)
        # Without the upper limit, two bad slices come out as one rule for everything else.
        # With one group sought, that rule would be what was asked for.
        held = min_rows, n_rows // 2 if is_halved else n_rows
        return [self._trial.excess_of(self._members(group), searched, held) for group in groups]
