"""Rules with an outcome: clauses on covariates pick rows, and one on an outcome splits them.

The groups are compared only among the picked rows, so the covariates' own imbalance is no evidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import Floats, Mask
from cantortrie._core.jobs import ALONE, Workers
from cantortrie._data.ranks import RankedColumn, order_by_content, rank_columns
from cantortrie._data.table import Table
from cantortrie._rules.beam import LOSS_DIGITS, RuleSpace, best_rule
from cantortrie._rules.clauses import BoxWriter, Clause, Clauses, Test
from cantortrie._rules.goals import Randomization, best_by_tail
from cantortrie._rules.histograms import (
    COUNT_BITS,
    BestPrefixes,
    Binning,
    Bits,
    Steps,
    running_totals,
)
from cantortrie._rules.regions import FoundRule

# The outcome's clauses from which the search starts. Each start costs a search of the covariates.
# The benchmark `power` in tests/benchmarks/trials.py measures what is detected with them.
_STARTING_QUANTILES = {Test.AT_MOST: (0.15, 0.5), Test.ABOVE: (0.5, 0.85)}  # Each tail and half.
_STARTING_CATEGORIES = 4  # The most common ones.
_STARTS_FOLLOWED = 2  # Only the best starts are improved until they settle.


class _OutcomeRule(NamedTuple):
    """The covariates' clauses that pick a subgroup, and one on an outcome. The best sorts first."""

    loss: float
    subgroup: Clauses
    outcome: Clause


class OutcomeFinder:
    """Chooses the outcome's clause given the covariates' clauses, and those given it, in turn."""

    def __init__(
        self,
        covariates: Table | None,
        outcomes: Table,
        randomization: Randomization,
        workers: Workers = ALONE,
    ) -> None:
        self._randomization, self._outcomes = (
            randomization,
            _prepare(outcomes, randomization, workers),
        )
        self._covariates = (
            None if covariates is None else _prepare(covariates, randomization, workers)
        )

    def regions(
        self, max_conditions: int, min_rows: int = 1, group: int | None = None
    ) -> Iterator[FoundRule]:
        """Yield the best rule, then the best among the rows that it leaves, and so on."""
        searched = np.ones(len(self._randomization.groups), dtype=bool)
        # The first group is the one from which effects are measured.
        groups = range(1, self._randomization.groups.max() + 1) if group is None else [group]
        while (space := self._outcomes.space) and searched.any():
            found = [
                (rule, each)
                for each in groups
                if (rule := self._best(space, each, searched, max_conditions - 1, min_rows))
            ]
            if not found:
                return
            rule, sought = min(found)
            picked = self._picked(rule.subgroup)
            inside = picked & space.holds((rule.outcome,))
            box, among = self._outcomes.boxes.box((rule.outcome,), picked), None
            if self._covariates:
                first = self._covariates.boxes.box(rule.subgroup)
                box = replace(box, conditions=first.conditions + box.conditions)
                among = (first, picked) if rule.subgroup else None
            bound = rule.loss + math.log(self._randomization.groups.max())
            yield FoundRule(box, sought, bound, inside, inside & searched, among)
            searched = searched & ~(picked if rule.subgroup else inside)

    def _picked(self, subgroup: Clauses) -> Mask:
        if self._covariates and self._covariates.space and subgroup:
            return self._covariates.space.holds(subgroup)
        return np.ones(len(self._randomization.groups), dtype=bool)

    def _best(
        self, outcomes: RuleSpace, group: int, searched: Mask, most: int, min_rows: int
    ) -> _OutcomeRule | None:
        is_member, space = (
            self._randomization.groups == group,
            self._covariates and self._covariates.space,
        )

        @cache
        def with_outcome(subgroup: Clauses) -> _OutcomeRule | None:
            among = searched & self._picked(subgroup)
            goal = self._randomization.excess_of(is_member, among, (min_rows, len(among)))
            rule = best_rule(outcomes, [goal], among, 1)
            # A lone clause has half of the weight, and so have all the subgroups together.
            length = space.length(subgroup) if space and subgroup else 0
            loss = round(rule.loss + length, LOSS_DIGITS) if rule else math.inf
            return rule and _OutcomeRule(loss, subgroup, rule.clauses[0])

        @cache
        def with_subgroup(outcome: Clause, n_clauses: int) -> _OutcomeRule | None:
            passes = outcomes.holds((outcome,))
            goal = _Association.from_outcome(self._randomization, is_member, passes, searched)
            rule = space and best_rule(space, [goal], searched, n_clauses)
            return with_outcome(rule.clauses) if rule else None

        # Alternate between the two halves of the rule, from several starts, until neither gains.
        found = [with_outcome(())]
        if space and most:
            starts = {*_starts(outcomes.columns), *(each.outcome for each in found if each)}
            tried = sorted({rule for start in starts if (rule := with_subgroup(start, 1))})
            for rule in tried[:_STARTS_FOLLOWED]:
                while (better := with_subgroup(rule.outcome, most)) and better < rule:
                    rule = better
                found.append(rule)
        return min(filter(None, found), default=None)


class _TableRules(NamedTuple):
    """The rules over the outcomes, or over the covariates."""

    space: RuleSpace | None
    boxes: BoxWriter


def _prepare(table: Table, randomization: Randomization, workers: Workers) -> _TableRules:
    columns, _ = order_by_content(
        rank_columns(table, workers), table.schema.names, randomization.groups
    )
    return _TableRules(RuleSpace(columns, workers) if columns else None, BoxWriter(table, columns))


def _starts(columns: Sequence[RankedColumn]) -> Iterator[Clause]:
    """Yield plain clauses, since an effect in a few rows may not show in the best one overall."""
    for at, column in enumerate(columns):
        if column.has_missing:
            yield from (Clause(at, Test.MISSING), Clause(at, Test.PRESENT))
        if column.n_values > 1 and column.is_nominal:
            common = np.argsort(-column.sizes[:-1], kind="stable")[:_STARTING_CATEGORIES]
            yield from (Clause(at, Test.AMONG, (code,)) for code in common.tolist())
        elif column.n_values > 1:
            below = np.cumsum(column.sizes[:-2]) / column.sizes[:-1].sum()
            for test, ranks in _STARTING_QUANTILES.items():
                yield from (Clause(at, test, (int(abs(below - rank).argmin()),)) for rank in ranks)


@dataclass(frozen=True, eq=False)
class _Association:
    """The goal of picking rows among which being a member goes with passing an outcome's clause.

    ``targets`` are what a row adds to the rows, members, passing rows and passing members of a
    table, in steps of ``1 / scale``, and then to its covariance.
    """

    randomization: Randomization
    is_member: Mask
    passes: Mask
    targets: list[NDArray[np.int32]]
    scale: int

    @classmethod
    def from_outcome(
        cls, randomization: Randomization, is_member: Mask, passes: Mask, searched: Mask
    ) -> "_Association":
        """Weigh the rows so that one plain table stands in for the blocks and the units."""
        rows, weights = searched.nonzero()[0], np.ones(len(searched))
        if randomization.units is not None:
            # A compromise between counting each row of a unit, and counting the unit once.
            weights /= np.sqrt(np.bincount(randomization.units))[randomization.units]
        overall = [flags[rows].mean() for flags in (is_member, passes)]
        between: Floats | float = 0.0
        if (blocks := randomization.blocks) is not None:
            sizes = np.bincount(blocks, searched).clip(1)
            shares = (np.bincount(blocks, searched & each) / sizes for each in (is_member, passes))
            between = np.prod(np.array([*shares]).T - overall, axis=1)[blocks]
        # The covariance within blocks is the overall one less that between the blocks.
        together = (is_member - overall[0]) * (passes - overall[1]) - between
        parts = np.ones_like(passes), is_member, passes, (is_member & passes) - between, together
        # The targets get up to 16 bits, and their sums must fit the 31 bits of a histogram.
        scale = min(2**16, 2**29 // len(rows))
        targets = [np.rint(scale * weights * part).astype(np.int32) for part in parts]
        return cls(randomization, is_member, passes, targets, scale)

    def scan(self, binning: Binning, rows: Bits) -> tuple[Steps, BestPrefixes]:
        """Find the best prefix of each sweep, by the tail of its table rounded to whole rows."""
        *parts, together = (binning.histogram(rows, targets) for targets in self.targets)
        steps = binning.sweeps.steps(together, 0.0)
        sums = np.array([running_totals(part, steps) for part in parts]) >> COUNT_BITS
        n, members, held, count = (sums + self.scale // 2) // self.scale
        count = np.minimum(count, np.minimum(members, held))
        return steps, best_by_tail(
            n, members, held, count, steps, self.randomization.log_factorials
        )

    def evidence(self, rows: Mask) -> float:
        """Return the exact evidence of the passing rows, among these."""
        goal = self.randomization.excess_of(self.is_member, rows, (1, len(rows)))
        return goal.evidence(rows & self.passes)
