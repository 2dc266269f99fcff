"""Rules with an outcome: clauses on covariates pick rows, and one on an outcome parts the groups.

The groups are compared only among the picked rows, so the covariates' own imbalance is no evidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers
from cantortrie._data.table import Table
from cantortrie._rules.beam import Clauses, RuleSpace, Scan, best_rule
from cantortrie._rules.clauses import Clause, Floats, Mask, RankedColumn, Test, rank_columns
from cantortrie._rules.goals import Trial, surprise
from cantortrie._rules.histograms import COUNT_BITS, SWEEPS, Binning, Bits, Integers, Sweeps
from cantortrie._rules.regions import Boxes, FoundRule, by_content

_STARTING_RANKS = {Test.AT_MOST: (0.15, 0.5), Test.ABOVE: (0.5, 0.85)}
_STARTING_CATEGORIES = 4
_STARTS_FOLLOWED = 2


class _Candidate(NamedTuple):
    loss: float
    picking: Clauses
    outcome: Clause


class OutcomeFinder:
    """Chooses the outcome's clause given the covariates' clauses, and those given it, in turn."""

    def __init__(
        self, covariates: Table | None, outcomes: Table, trial: Trial, workers: Workers = ALONE
    ) -> None:
        self._trial, self._outcomes = trial, _Side.of(outcomes, trial, workers)
        self._covariates = None if covariates is None else _Side.of(covariates, trial, workers)

    def regions(
        self, max_conditions: int, min_rows: int = 1, group: int | None = None
    ) -> Iterator[FoundRule]:
        """Yield the best rule, then the best among the rows that it leaves, and so on."""
        searched = np.ones(len(self._trial.groups), dtype=bool)
        # The first group is the one from which effects are measured.
        groups = range(1, self._trial.groups.max() + 1) if group is None else [group]
        while (space := self._outcomes.space) and searched.any():
            found = [
                (rule, each)
                for each in groups
                if (rule := self._best(space, each, searched, max_conditions - 1, min_rows))
            ]
            if not found:
                return
            rule, sought = min(found)
            picked = self._picked(rule.picking)
            inside = picked & space.holds((rule.outcome,))
            box, among = self._outcomes.boxes.of((rule.outcome,), picked), None
            if self._covariates:
                first = self._covariates.boxes.of(rule.picking)
                box = replace(box, conditions=first.conditions + box.conditions)
                among = (first, picked) if rule.picking else None
            bound = rule.loss + math.log(self._trial.groups.max())
            yield FoundRule(box, sought, bound, inside, inside & searched, among)
            searched = searched & ~(picked if rule.picking else inside)

    def _picked(self, picking: Clauses) -> Mask:
        if self._covariates and self._covariates.space and picking:
            return self._covariates.space.holds(picking)
        return np.ones(len(self._trial.groups), dtype=bool)

    def _best(
        self, outcomes: RuleSpace, group: int, searched: Mask, most: int, min_rows: int
    ) -> _Candidate | None:
        is_member, space = self._trial.groups == group, self._covariates and self._covariates.space

        @cache
        def with_outcome(picking: Clauses) -> _Candidate | None:
            among = searched & self._picked(picking)
            goal = self._trial.excess_of(is_member, among, (min_rows, len(among)))
            rule = best_rule(outcomes, [goal], among, 1)
            # A lone clause has half of the weight, and so have all the pickings together.
            length = space.length(picking) if space and picking else 0
            return rule and _Candidate(round(rule.loss + length, 6), picking, rule.clauses[0])

        @cache
        def with_picking(outcome: Clause, n_clauses: int) -> _Candidate | None:
            goal = _Association.of(self._trial, is_member, outcomes.holds((outcome,)), searched)
            rule = space and best_rule(space, [goal], searched, n_clauses)
            return with_outcome(rule.clauses) if rule else None

        found = [with_outcome(())]
        if space and most:
            starts = {*_starts(outcomes.columns), *(each.outcome for each in found if each)}
            tried = sorted({rule for start in starts if (rule := with_picking(start, 1))})
            for rule in tried[:_STARTS_FOLLOWED]:
                while (better := with_picking(rule.outcome, most)) and better < rule:
                    rule = better
                found.append(rule)
        return min(filter(None, found), default=None)


class _Side(NamedTuple):
    """The rules over the outcomes, or over the covariates."""

    space: RuleSpace | None
    boxes: Boxes

    @classmethod
    def of(cls, table: Table, trial: Trial, workers: Workers) -> "_Side":
        columns = by_content(
            rank_columns(table, workers), table.schema.names, trial.groups, workers
        )[0]
        return cls(RuleSpace(columns, workers) if columns else None, Boxes(table, columns))


def _starts(columns: Sequence[RankedColumn]) -> Iterator[Clause]:
    """Yield plain clauses, since an effect in a few rows may not show in the best one overall."""
    for at, column in enumerate(columns):
        if column.has_gaps:
            yield from (Clause(at, Test.MISSING), Clause(at, Test.PRESENT))
        if column.n_values > 1 and column.is_nominal:
            common = np.argsort(-column.sizes[:-1], kind="stable")[:_STARTING_CATEGORIES]
            yield from (Clause(at, Test.AMONG, (code,)) for code in common.tolist())
        elif column.n_values > 1:
            below = np.cumsum(column.sizes[:-2]) / column.sizes[:-1].sum()
            for test, ranks in _STARTING_RANKS.items():
                yield from (Clause(at, test, (int(abs(below - rank).argmin()),)) for rank in ranks)


@dataclass(frozen=True, eq=False)
class _Association:
    """The goal of picking rows among which being a member goes with passing an outcome's clause.

    ``marks`` are what a row adds to the rows, members, passing rows and passing members of a
    table, in steps of ``1 / scale``, and then to its covariance.
    """

    trial: Trial
    is_member: Mask
    passes: Mask
    marks: list[NDArray[np.int32]]
    scale: int

    @classmethod
    def of(cls, trial: Trial, is_member: Mask, passes: Mask, searched: Mask) -> "_Association":
        """Weigh the rows so that one plain table stands in for the blocks and the units."""
        rows, weights = searched.nonzero()[0], np.ones(len(searched))
        if trial.units is not None:  # Between independent rows, and a unit that counts once.
            weights /= np.sqrt(np.bincount(trial.units))[trial.units]
        overall = [flags[rows].mean() for flags in (is_member, passes)]
        between: Floats | float = 0.0
        if (blocks := trial.blocks) is not None:
            sizes = np.bincount(blocks, searched).clip(1)
            shares = (np.bincount(blocks, searched & each) / sizes for each in (is_member, passes))
            between = np.prod(np.array([*shares]).T - overall, axis=1)[blocks]
        together = (is_member - overall[0]) * (passes - overall[1]) - between
        parts = np.ones_like(passes), is_member, passes, (is_member & passes) - between, together
        scale = min(2**16, 2**29 // len(rows))
        marks = [np.rint(scale * weights * part).astype(np.int32) for part in parts]
        return cls(trial, is_member, passes, marks, scale)

    def scan(self, binning: Binning, first: int, stop: int, rows: Bits) -> Scan:
        """Find the best prefix of each sweep, by the tail of its table."""
        *table, together = (binning.tallies.of(first, stop, rows, marks) for marks in self.marks)
        scan = Scan.empty(binning.steps(first, stop, together, 0.0), stop - first)
        _scan(binning.sweeps, first, np.array(table), self.scale, self.trial.log_factorials, scan)
        return scan

    def evidence(self, rows: Mask) -> float:
        """Return the exact evidence of the passing rows, among these."""
        goal = self.trial.excess_of(self.is_member, rows, (1, len(rows)))
        return goal.evidence(rows & self.passes)


@kernel
def _scan(
    sweeps: Sweeps, first: int, histograms: Integers, scale: int, table: Floats, scan: Scan
) -> None:
    totals = np.empty(len(histograms), dtype=np.int64)
    for at in range(len(scan.scores)):
        sweep, best, totals[:] = SWEEPS * first + at, -np.inf, scale // 2
        for step in range(sweeps.first_step[sweep], sweeps.first_step[sweep + 1]):
            for part in range(len(totals)):
                totals[part] += histograms[part, scan.steps[step]] >> COUNT_BITS
            n, members, held = totals[0] // scale, totals[1] // scale, totals[2] // scale
            count, length = min(totals[3] // scale, members, held), sweeps.lengths[step]
            if count * n > held * members and length < np.inf:
                score = surprise(n, members, held, count, table, best + length) - length
                if score > best + 1e-9:
                    best, scan.ends[at] = score, step + 1
        scan.scores[at] = best
