"""A beam search for the rule whose evidence most exceeds its code length."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from cantortrie._core.jobs import ALONE, Workers
from cantortrie._rules.clauses import (
    Clause,
    Floats,
    Mask,
    RankedColumn,
    for_rows,
    length_of_shape,
    n_of,
)
from cantortrie._rules.histograms import (
    SWEEPS,
    Binning,
    Bits,
    Integers,
    round_cuts,
    to_bits,
    to_mask,
    with_cuts_near,
)

Clauses = tuple[Clause, ...]
Result = TypeVar("Result")

# Faint regions in small tables need a wide beam. In large ones their conditions stand out singly.
_WIDEST, _NARROWEST = 32, 6
_CELLS_IN_A_BEAM = 2**23
_FINALISTS = 3
BEYOND_DOUBT = 100.0  # In nats.
TOLL = 0.1
CATEGORY_TOLL = 0.25  # Of a clause's, for each category named after the first.
_MASKS_KEPT, _BINNINGS_KEPT = 256, 16
_WORTH_A_THREAD = 1e-3  # Seconds of work on one rule.
_DIGITS = 6  # Scores that agree this far tie, so that rounding errors decide nothing.
_ROUNDER = 2.0**32  # Adding it and taking it away rounds to about as many digits, and quickly.


class Scan(NamedTuple):
    """For each sweep, the score of its best prefix and the step at which that ends."""

    steps: Integers
    scores: Floats
    ends: Integers

    @classmethod
    def empty(cls, steps: Integers, n_columns: int) -> "Scan":
        """Make room for the sweeps of some columns."""
        return cls(steps, np.empty(SWEEPS * n_columns), np.empty(SWEEPS * n_columns, np.int64))


class Goal(Protocol):
    """What makes a set of rows worth a rule. Evidence is in nats, as code lengths are."""

    def scan(self, binning: Binning, first: int, stop: int, rows: Bits) -> Scan:
        """Score the prefixes of columns ``first:stop`` among some rows: evidence less length."""

    def evidence(self, rows: Mask) -> float:
        """Return the exact evidence of a rule's rows, which a scan may only approximate."""


class Rule(NamedTuple):
    """Some clauses, and the position of the goal that they serve. The best rule sorts first."""

    loss: float  # The code length less the evidence.
    goal: int
    clauses: Clauses


class RuleSpace:
    """The rules over some columns, with the bins and masks that all searches of them share."""

    def __init__(self, columns: Sequence[RankedColumn], workers: Workers = ALONE) -> None:
        self.columns, self._workers = columns, for_rows(workers, len(columns[0].codes))
        self._pace = 2 * _WORTH_A_THREAD
        cuts = list(self._workers.map(round_cuts, columns, "Cutting"))
        self.coarse = Binning.of(columns, cuts, self._workers)
        self._fine = lru_cache(_BINNINGS_KEPT)(
            lambda column, at: Binning.of([columns[column]], [with_cuts_near(cuts[column], at)])
        )
        self._bits = lru_cache(_MASKS_KEPT)(lambda c: to_bits(columns[c.column].passes(c)))
        self._length = cache(lambda clause: columns[clause.column].length(clause))

    def each(self, work: Callable[[Rule], Result], rules: Sequence[Rule]) -> list[Result]:
        """Work on some rules, in threads if such work has lately been slow enough to repay them.

        Two threads may do the same scan, but get the same from it.
        """
        if self._workers is ALONE:
            return [work(rule) for rule in rules]

        def timed(rule: Rule) -> tuple[float, Result]:
            start, result = time.thread_time(), work(rule)
            return time.thread_time() - start, result

        workers = self._workers if self._pace > _WORTH_A_THREAD else ALONE
        done = list(workers.map(timed, rules, "Searching"))
        self._pace = (self._pace + sum(seconds for seconds, _ in done) / max(len(done), 1)) / 2
        return [result for _, result in done]

    def fine(self, clause: Clause) -> Binning | None:
        """Bin a clause's column with every cut near its own, unless the coarse bins have them."""
        cuts = self.coarse.cuts[clause.column]
        if not clause.codes or len(cuts) == self.columns[clause.column].n_values:
            return None
        (cut,) = clause.codes
        at = min(int(cuts.searchsorted(cut)), len(cuts) - 2)
        return self._fine(clause.column, at - bool(at and cut - cuts[at - 1] < cuts[at] - cut))

    def narrowed(self, rows: Bits, clauses: Clauses) -> Bits:
        """Keep those of some rows that meet all the clauses."""
        for clause in clauses:
            rows = rows & self._bits(clause)
        return rows

    def holds(self, clauses: Clauses, among: Bits | None = None) -> Mask:
        """Tell which rows meet all the clauses, of all or among some."""
        rows = self.narrowed(self._bits(clauses[0]) if among is None else among, clauses)
        return to_mask(rows, len(self.columns[0].codes))

    def without_idle(self, clauses: Clauses) -> Clauses:
        """Drop the clauses that keep out no row which the others let in."""
        n_inside = n_of(self.holds(clauses))
        for clause in clauses:
            others = tuple(each for each in clauses if each != clause)
            if others and n_of(self.holds(others)) == n_inside:
                clauses = others
        return clauses

    def length(self, clauses: Clauses, n_more: int = 0) -> float:
        """Return a rule's code length, with the columns of ``n_more`` further clauses."""
        own = sum(map(self._length, clauses))
        return own + length_of_shape(len(clauses) + n_more, len(self.columns))


def best_rule(
    space: RuleSpace,
    goals: Sequence[Goal],
    searched: Mask,
    max_conditions: int,
    toll: float | None = None,
) -> Rule | None:
    """Find the best rule for any of the goals, with its exact loss; None if no rule serves.

    Among very many rows, nearly any further clause or category saves more than its code costs.
    So once a finding is beyond doubt, each must also pay a *toll*: a share of the evidence,
    unless it is given.
    """
    n_cells = n_of(searched) * len(space.columns)
    width = int(np.clip(_CELLS_IN_A_BEAM // n_cells, _NARROWEST, _WIDEST))
    if toll is None:
        first_look = _Search(space, goals, searched, 2, 0.0).beams(min(max_conditions, 2))
        strength = -min((rule.loss for rule in first_look), default=0)
        toll = TOLL * max(0.0, strength - BEYOND_DOUBT)
    return _Search(space, goals, searched, width, toll).best(max_conditions)


def best_clauses(space: RuleSpace, goals: Sequence[Goal]) -> dict[int, Rule]:
    """Find the best rule of one clause on each column that has any, among all the rows."""
    search = _Search(space, goals, np.ones(len(space.columns[0].codes), dtype=bool), 1, 0.0)
    best: dict[int, Rule] = {}
    for goal in range(len(goals)):
        for rule in search.added_to((), goal, most=SWEEPS * len(space.columns)):
            column = rule.clauses[0].column
            best[column] = min(rule, best.get(column, rule))
    return {column: search.exact(rule) for column, rule in best.items()}


class _Scanned(NamedTuple):
    """The losses of the rules with one more clause, for the sweeps of the columns from one on."""

    binning: Binning
    first_sweep: int
    first_column: int
    scan: Scan
    losses: list[float]


class _Search:
    def __init__(
        self, space: RuleSpace, goals: Sequence[Goal], searched: Mask, width: int, toll: float
    ) -> None:
        self.space, self.goals, self.width, self.toll = space, goals, width, toll
        self.searched = to_bits(searched)
        self.coarse = space.coarse.with_toll(toll * CATEGORY_TOLL) if toll else space.coarse
        self.known: dict[tuple[Clauses, int, int | None, Binning | None], _Scanned] = {}

    def beams(self, max_conditions: int) -> list[Rule]:
        """Return the best rules of each length, on coarse bins."""
        beam, found = [Rule(np.inf, goal, ()) for goal in range(len(self.goals))], []
        for _ in range(max_conditions):
            grown = self.space.each(lambda rule: self.added_to(rule.clauses, rule.goal), beam)
            beam = _best_of_each_shape(heapq.merge(*grown), self.width)
            beam = _best_of_each_shape(
                sorted(self.space.each(self._with_cuts_moved, beam)), self.width
            )
            found += beam
        return found

    def best(self, max_conditions: int) -> Rule | None:
        finalists = _best_of_each_shape(sorted(self.beams(max_conditions)), _FINALISTS)
        polished = self.space.each(lambda rule: self._polished(rule, max_conditions), finalists)
        exact = map(self.exact, set(polished))
        return min(exact, key=lambda r: (r.loss + self._toll(r.clauses), r), default=None)

    def _toll(self, clauses: Clauses) -> float:
        if not self.toll:
            return 0.0
        more = sum(self.space.columns[c.column].n_named(c) - 1 for c in clauses)
        return self.toll * (len(clauses) + CATEGORY_TOLL * more)

    def _with_cuts_moved(self, rule: Rule, is_fine: bool = False) -> Rule:
        """Choose each clause again, given the others."""
        for moved in rule.clauses:
            others = tuple([each for each in rule.clauses if each[:2] != moved[:2]])
            fine = self.space.fine(moved) if is_fine else None
            scanned = self._scanned(others, rule.goal, moved.column, fine)
            start = SWEEPS * (moved.column - scanned.first_column)
            for at in range(start, start + SWEEPS):
                if scanned.losses[at] < rule.loss:
                    rule = self._rule(scanned, at, others, rule.goal) or rule
        return rule

    def _polished(self, rule: Rule, max_conditions: int) -> Rule:
        """Polish on coarse bins, and then on the exact ranks if a cut gains by leaving them."""
        rule = self._settled(rule, max_conditions, is_fine=False)
        moved = self._with_cuts_moved(rule, is_fine=True)
        return rule if moved == rule else self._settled(moved, max_conditions, is_fine=True)

    def _settled(self, rule: Rule, max_conditions: int, is_fine: bool) -> Rule:
        """Drop, swap, add or move one clause at a time, for as long as that helps."""
        while True:
            neighbours = heapq.merge(*self._neighbours(rule, max_conditions, is_fine))
            nearby = _best_of_each_shape(neighbours, _FINALISTS)
            best = min(self._with_cuts_moved(each, is_fine) for each in {rule, *nearby})
            if best == rule:
                return rule
            rule = best

    def _neighbours(
        self, rule: Rule, max_conditions: int, is_fine: bool
    ) -> Iterator[Iterable[Rule]]:
        if len(rule.clauses) < max_conditions:
            yield self.added_to(rule.clauses, rule.goal)
        for dropped in rule.clauses:
            others = tuple(clause for clause in rule.clauses if clause != dropped)
            yield self.added_to(others, rule.goal)
            shorter = self._with_cuts_moved(Rule(np.inf, rule.goal, others), is_fine)
            if shorter.loss < np.inf:
                yield [shorter]

    def added_to(self, clauses: Clauses, goal: int, most: int | None = None) -> Iterator[Rule]:
        """Yield the best rules with one more clause, in order. Few of them are ever asked for."""
        scanned = self._scanned(clauses, goal, None, None)
        order = sorted(range(len(scanned.losses)), key=scanned.losses.__getitem__)
        rules = (self._rule(scanned, at, clauses, goal) for at in order[: most or self.width // 2])
        return filter(None, rules)

    def _scanned(
        self, clauses: Clauses, goal: int, column: int | None, fine: Binning | None
    ) -> _Scanned:
        """Scan every column or a given one, unless that was done."""
        key = (clauses, goal, column, fine)
        if known := self.known.get((clauses, goal, None, fine)) or self.known.get(key):
            return known
        binning, first = (fine, 0) if fine else (self.coarse, column or 0)
        stop = len(self.space.columns) if column is None else first + 1
        rows = self.space.narrowed(self.searched, clauses)
        scan = self.goals[goal].scan(binning, first, stop, rows)
        paid = self.space.length(clauses, 1) + self._toll(clauses) + self.toll
        losses = [paid - score + _ROUNDER - _ROUNDER for score in scan.scores.tolist()]
        self.known[key] = scanned = _Scanned(binning, SWEEPS * first, column or 0, scan, losses)
        return scanned

    def _rule(self, scanned: _Scanned, at: int, clauses: Clauses, goal: int) -> Rule | None:
        """Add the best clause of a sweep, if it has one on a side that is still free."""
        binning, first_sweep, first_column, scan, losses = scanned
        if losses[at] == np.inf:
            return None
        column = first_column + at // SWEEPS
        added = binning.clause(first_sweep + at, scan.steps, scan.ends.item(at), column)
        for clause in clauses:
            if clause.column == column and clause.test == added.test:
                return None
        return Rule(losses[at], goal, tuple(sorted([*clauses, added])))

    def exact(self, rule: Rule) -> Rule:
        evidence = self.goals[rule.goal].evidence(self.space.holds(rule.clauses, self.searched))
        return rule._replace(loss=round(self.space.length(rule.clauses) - evidence, _DIGITS))


def _best_of_each_shape(rules: Iterable[Rule], most: int) -> list[Rule]:
    """Keep the first rule of each choice of goal, columns and sides, so a beam stays varied."""
    best: dict[object, Rule] = {}
    for rule in rules:
        best.setdefault((rule.goal, *[clause[:2] for clause in rule.clauses]), rule)
        if len(best) == most:
            break
    return list(best.values())
