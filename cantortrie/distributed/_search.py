"""The search for regions, in which every rule takes one step with each pass over the rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from cantortrie._compare.design import Options
from cantortrie._rules.beam import BEYOND_DOUBT, CATEGORY_TOLL, TOLL
from cantortrie._rules.clauses import Clause, Floats, RankedColumn, Test, length_of_shape
from cantortrie.distributed._blocks import GroupedBlocks
from cantortrie.distributed._counts import Counts, Plan, Rule, TableBins, Tally, tally

_MOST_RANKS = 2**17  # Weights are spread over ranks, so many rows are scaled down to these.


class Scored(NamedTuple):
    """A rule, with the logarithm of its adjusted p-value. The best sorts first."""

    loss: float  # That logarithm, once the tolls are paid.
    log_bound: float
    rule: Rule


def surprise(n_rows: int, n_members: int, held: Counts, count: Counts) -> Floats:
    """Return minus the logarithm of a close upper bound on the hypergeometric tail.

    Its terms fall ever faster, so a geometric series bounds them. That needs no table of all
    the factorials, which would be as long as the data.
    """
    held, count = np.asarray(held, dtype=float), np.asarray(count, dtype=float)
    left, others = n_members - count, held - count
    neither = n_rows - n_members - others
    value = sum(gammaln(each + 1) for each in (count, left, others, neither, n_rows))
    value -= sum(gammaln(each + 1) for each in (n_members, n_rows - n_members, held, n_rows - held))
    ratio = left * others / ((count + 1) * (neither + 1))
    value += np.log1p(-np.minimum(ratio, 1 - 1e-15))
    return np.where(count * n_rows > held * n_members, np.maximum(value, 0), 0.0)


@dataclass(frozen=True, eq=False)
class Scorer:
    """The weights of the rules over some bins, and the sizes that a region may have.

    ``columns`` has those that vary, by their position.
    """

    columns: dict[int, RankedColumn]
    first_bin: Counts
    min_rows: int
    is_halved: bool

    @classmethod
    def of(cls, bins: TableBins, pooled: Counts, min_rows: int) -> "Scorer":
        """Weigh the cuts by the histogram of all the groups together."""
        columns, first_bin = {}, bins.first_bin
        for at, sizes in enumerate(np.split(pooled, first_bin[1:-1])):
            if np.count_nonzero(sizes) > 1:
                scaled = np.ceil(sizes * min(1, _MOST_RANKS / sizes.sum())).astype(np.int64)
                columns[at] = replace(bins.ranked(at), sizes=scaled)
        return cls(columns, first_bin, min_rows, is_halved=True)

    def of_counts(self, rule: Rule, inside: Counts, searched: Counts) -> Scored:
        """Score a rule, given each group's rows inside it and in all."""
        length, size = self._cost(rule, 0, len(searched))
        loss, bound = self._losses(rule, searched, inside.sum(), inside[rule.group], length, size)
        return Scored(float(loss), float(bound), rule)

    def extensions(self, rule: Rule, histogram: Counts, searched: Counts) -> Iterator[Scored]:
        """Yield the best rule with one more clause, for each column and each side of it."""
        paid, size = self._cost(rule, 1, len(searched))
        taken = {clause[:2] for clause in rule.clauses}
        share = searched[rule.group] / max(searched.sum(), 1)
        for at, column in self.columns.items():
            others, own = histogram[:, self.first_bin[at] : self.first_bin[at + 1]].astype(np.int64)
            both = np.array([others + own, own])
            for test, order, ends, lengths in _sweeps(column, both, share):
                if (at, test) in taken or not len(ends):
                    continue
                held, count = both[:, order].cumsum(axis=1)[:, ends]
                named = np.minimum(ends, column.n_values - 2 - ends) * (test == Test.AMONG)
                sizes = size + CATEGORY_TOLL * named
                losses, bounds = self._losses(rule, searched, held, count, paid + lengths, sizes)
                if losses[best := int(losses.argmin())] < math.inf:
                    clause = Clause(at, test, _codes(test, order[: ends[best] + 1]))
                    grown = Rule(rule.group, tuple(sorted([*rule.clauses, clause])))
                    yield Scored(float(losses[best]), float(bounds[best]), grown)

    def _cost(self, rule: Rule, n_more: int, n_groups: int) -> tuple[float, float]:
        """Return a rule's code length and its number of tolls, with room for more clauses."""
        n_clauses = len(rule.clauses) + n_more
        length = math.log(n_groups) + length_of_shape(n_clauses, max(len(self.columns), 1))
        length += sum(self.columns[clause.column].length(clause) for clause in rule.clauses)
        named = sum(self.columns[clause.column].n_named(clause) - 1 for clause in rule.clauses)
        return length, n_clauses + CATEGORY_TOLL * named

    def _losses(
        self, rule: Rule, searched: Counts, held: Counts, count: Counts, length: Any, size: Any
    ) -> tuple[Floats, Floats]:
        n_rows, n_members = int(searched.sum()), int(searched[rule.group])
        fits = (held >= self.min_rows) & (held <= (n_rows // 2 if self.is_halved else n_rows))
        fits &= count * n_rows > held * n_members
        bound = np.full(np.shape(held), np.inf)
        bound[fits] = -surprise(n_rows, n_members, held[fits], count[fits])
        bound += length
        beyond = np.maximum(-bound - BEYOND_DOUBT, 0)
        return bound + beyond * (1 - (1 - TOLL) ** size), bound


def _sweeps(
    column: RankedColumn, counts: Counts, share: float
) -> Iterator[tuple[Test, Counts, Counts, Any]]:
    """Yield orders of the bins, with the steps at which a clause may end and its code lengths."""
    values, steps = np.arange(column.n_values), np.arange(column.n_values - 1)
    if column.is_nominal:
        held, own = counts[:, :-1]
        shortfall = (share * held - own) / held.clip(1)
        for keys in (shortfall, shortfall * np.sqrt(held)):
            yield Test.AMONG, np.argsort(keys, kind="stable"), steps, column.value_lengths
    else:
        yield Test.AT_MOST, values, steps, column.value_lengths
        yield Test.ABOVE, values[::-1], steps, column.value_lengths[::-1]
    if column.has_gaps:
        yield Test.PRESENT, values, values[-1:], column.gap_length
        yield Test.MISSING, values[-1:] + 1, values[:1], column.gap_length


def _codes(test: Test, taken: Counts) -> tuple[int, ...]:
    if test == Test.AMONG:
        return tuple(sorted(taken.tolist()))
    return (int(taken[-1]) - (test == Test.ABOVE),) if test <= Test.ABOVE else ()


# The search for regions, in which every rule takes one step with each pass over the rows.
#
# A pass has the histograms that score every rule within one clause of those in hand. The listed
# rules are the significant ones. *Scouts* grow among the rows that those leave, until they are
# significant too or stop gaining.

_SCOUTS = 12
_PROMOTED = 4  # In one pass.
_SPARE_PASSES = 2  # Beyond one for each condition.
_PROMISE = 1.0  # In nats: the least gain that is worth a further pass by itself.
_HOPE = 2.0  # The loss that a scout must then be under. Chance seldom does better.
_LEAST_GAIN = 1e-3  # In nats. Rounding errors must not look like progress.


class Found(NamedTuple):
    """A rule, and each group's rows in it: all, and those that no earlier rule holds."""

    scored: Scored
    counts: Counts
    new_counts: Counts


@dataclass(frozen=True, eq=False)
class Findings:
    """For each sought group, or None for any, the significant rules or else the best one.

    ``whole`` counts all the rows, and ``scorer`` weighs the rules of any group.
    """

    rules: dict[int | None, list[Found]]
    whole: Tally
    scorer: Scorer


def find_rules(
    data: GroupedBlocks, bins: TableBins, seeds: dict[int | None, list[Rule]], options: Options
) -> Findings:
    """Improve on a sample's rules, and add those that it missed. The searches share each pass."""
    plans = {sought: _plan(own, (), options) for sought, own in seeds.items()}
    whole, *tallies = tally(data, bins, [Plan(()), *plans.values()])
    scorer = Scorer.of(bins, whole.rest.sum(axis=0), options.min_rows)
    searches = {
        sought: _Search(replace(scorer, is_halved=sought is None), sought, options, plan, whole)
        for sought, plan in plans.items()
    }
    going = list(searches.values())
    while going := [each for each, own in zip(going, tallies, strict=True) if each.step(own)]:
        tallies = tally(data, bins, [each.plan for each in going])
    return Findings({sought: each.found for sought, each in searches.items()}, whole, scorer)


def best_clauses(scorer: Scorer, histogram: Counts, groups: Iterable[int]) -> Iterator[Scored]:
    """Yield the best rules of one clause, given each group's histogram."""
    pooled = histogram.sum(axis=0)
    searched = histogram[:, : scorer.first_bin[1]].sum(axis=1)
    for group in groups:
        own = np.array([pooled - histogram[group], histogram[group]])
        yield from scorer.extensions(Rule(group, ()), own, searched)


def _plan(listed: Iterable[Rule], scouts: Iterable[Rule], options: Options) -> Plan:
    listed, scouts = tuple(dict.fromkeys(listed)), tuple(scouts)
    scans = (
        (min(at, len(listed)), parent)
        for at, rule in enumerate(listed + scouts)
        for parent in _parents(rule, options)
    )
    return Plan(listed, scouts, tuple(dict.fromkeys(scans)))


def _parents(rule: Rule, options: Options) -> list[Rule]:
    """Return the rules whose extensions swap one of a rule's clauses, or add one."""
    shorter = [rule.without(at) for at in range(len(rule.clauses))]
    return shorter + [rule] * (len(rule.clauses) < options.max_conditions)


def _shape(rule: Rule) -> tuple[object, ...]:
    return rule.group, *(clause[:2] for clause in rule.clauses)


def _best_of_each_shape(rules: Iterable[Scored], most: int) -> list[Scored]:
    best: dict[object, Scored] = {}
    for each in sorted(rules):
        best.setdefault(_shape(each.rule), each)
    return list(best.values())[:most]


class _Pass:
    """A plan and its counts, from which rules are scored. A rule is known by its position."""

    def __init__(self, plan: Plan, counts: Tally, scorer: Scorer, options: Options) -> None:
        self.rules, self.counts = plan.listed + plan.others, counts
        self.scorer, self.options, self.last = scorer, options, len(plan.listed)
        self._scans = dict(zip(plan.scans, counts.scans, strict=True))
        self._extensions = cache(self._extend)

    def found(self, at: int, level: int) -> Found:
        """Score a rule among the rows from some level on."""
        inside, searched = self.counts.inside[at], self.counts.levels[level:].sum(axis=0)
        new = inside[level:].sum(axis=0)
        scored = self.scorer.of_counts(self.rules[at], new, searched)
        return Found(scored, inside.sum(axis=0), new)

    def is_scrap(self, at: int) -> bool:
        """Recognise a rule that lies mostly in earlier ones, and as a whole has no excess."""
        (_, counts, new), sizes = self.found(at, at), self.counts.levels.sum(axis=0)
        group = self.rules[at].group
        is_short = counts[group] * sizes.sum() <= counts.sum() * sizes[group]
        return bool(is_short and 2 * new.sum() < counts.sum())

    def neighbours(self, at: int) -> list[Scored]:
        """Return the rules within one clause that are better than a rule, the best first."""
        rule, level = self.rules[at], min(at, self.last)
        searched, near = self.counts.levels[level:].sum(axis=0), []
        for parent in _parents(rule, self.options):
            near += self._extensions(level, parent)
            if parent.clauses:
                inside = np.zeros_like(searched)
                others, own = self._scans[level, parent][:, : self.scorer.first_bin[1]].sum(axis=1)
                # Only the group's own rows and the total count.
                inside[rule.group - 1], inside[rule.group] = others, own
                near.append(self.scorer.of_counts(parent, inside, searched))
        to_beat = self.found(at, level).scored.loss - _LEAST_GAIN
        return sorted(each for each in near if each.loss < to_beat)

    def with_cuts_moved(self, at: int, near: Sequence[Scored]) -> Rule:
        """Take the best step, and choose the other clauses again too, which saves passes."""
        rule, best = self.rules[at], near[0].rule
        if not set(_shape(rule)) <= set(_shape(best)):
            return best
        clauses = {clause[:2]: clause for clause in best.clauses}
        for other in (each.rule for each in reversed(near) if _shape(each.rule) == _shape(rule)):
            clauses |= {c[:2]: c for c in other.clauses if c not in rule.clauses}
        return Rule(rule.group, tuple(sorted(clauses.values())))

    def _extend(self, level: int, parent: Rule) -> list[Scored]:
        searched = self.counts.levels[level:].sum(axis=0)
        return list(self.scorer.extensions(parent, self._scans[level, parent], searched))


class _Search:
    def __init__(
        self, scorer: Scorer, sought: int | None, options: Options, plan: Plan, whole: Tally
    ) -> None:
        self.scorer, self.options, self.plan = scorer, options, plan
        self.groups = range(len(whole.rest)) if sought is None else [sought]
        self.steps_left = options.max_conditions + _SPARE_PASSES
        self.found: list[Found] = []
        self._challengers = _best_of_each_shape(best_clauses(scorer, whole.rest, self.groups), 1)
        self._best: Found | None = None
        self._scouted: set[object] = set()

    def step(self, counts: Tally) -> bool:
        """Take in the counts of the plan. Tell whether there is a new plan to count."""
        known = _Pass(self.plan, counts, self.scorer, self.options)
        for each in (known.found(at, 0) for at in range(len(known.rules))):
            if each.scored.loss < (self._best.scored.loss if self._best else math.inf):
                self._best = each
        self.steps_left -= 1
        old = self.plan
        if self.steps_left >= 0:
            self.plan = self._improved(known)
        if self.steps_left < 0 or (self.plan.listed == old.listed and not self.plan.others):
            # Dropping a rule gives the later ones other rows, so they are counted again.
            found = [known.found(at, at) for at in range(known.last)]
            passed = [
                each.scored.rule
                for at, each in enumerate(found)
                if self._is_significant(each.scored) and not known.is_scrap(at)
            ][: self.options.max_regions]
            if tuple(passed) == old.listed[: len(passed)]:
                self.found = found[: len(passed)] or ([self._best] if self._best else [])
                return False
            self.plan, self.steps_left = Plan(tuple(passed)), 0
        return True

    def _is_significant(self, scored: Scored) -> bool:
        return scored.log_bound <= math.log(self.options.alpha)

    def _improved(self, known: _Pass) -> Plan:
        steps, scouts = {}, []
        for at in range(known.last):
            near = known.neighbours(at)
            best = near[0] if near else known.found(at, at).scored
            if self._is_significant(best) and not known.is_scrap(at):
                # The last step must be one whose score is known.
                is_bold = near and self.steps_left
                steps[at] = best._replace(rule=known.with_cuts_moved(at, near)) if is_bold else best
            else:
                scouts += near[:1]
        listed = list(self._in_order(known, steps))
        # The best single clause may have been too rare or too faint for the sample.
        while self._challengers:
            first = self._challengers.pop()
            if self._is_significant(first) and (
                not listed or first.loss < listed[0].loss - _PROMISE
            ):
                listed.insert(0, first)

        for at in range(known.last, len(known.rules)):
            own = known.found(at, known.last).scored
            near, to_beat = [own, *known.neighbours(at)], min(own.loss - _PROMISE, _HOPE)
            scouts += (each for each in near if self._is_significant(each) or each.loss < to_beat)
        if (shapes := tuple(map(_shape, self.plan.listed))) not in self._scouted:
            self._scouted.add(shapes)
            scouts += best_clauses(self.scorer, known.counts.rest, self.groups)
        scouts = _best_of_each_shape(scouts, _SCOUTS + _PROMOTED)
        promoted = _on_other_columns(filter(self._is_significant, scouts))[:_PROMOTED]
        rules = [each.rule for each in listed + promoted][: self.options.max_regions + _PROMOTED]
        if not self.steps_left:
            return Plan(tuple(dict.fromkeys(rules)))
        others = [each.rule for each in scouts if each not in promoted]
        is_full = len(listed) >= self.options.max_regions + _PROMOTED
        return _plan(rules, () if is_full else others[:_SCOUTS], self.options)

    def _in_order(self, known: _Pass, steps: dict[int, Scored]) -> Iterator[Scored]:
        """Let one later rule go before another, if it is the better one among the same rows.

        That unsettles the rules after it, so it needs passes to spare.
        """
        waiting = list(steps)
        while waiting:
            first = waiting.pop(0)
            rivals = waiting if self.steps_left >= _SPARE_PASSES else []
            loss, at = min(
                ((known.found(at, first).scored.loss, at) for at in rivals), default=(0, 0)
            )
            if rivals and loss < steps[first].loss - _PROMISE:
                waiting.remove(at)
                yield steps[at]._replace(loss=loss)
            yield steps[first]


def _on_other_columns(rules: Iterable[Scored]) -> list[Scored]:
    """Skip a rule that shares a column with a better one, since it is likely the same finding."""
    kept: list[Scored] = []
    taken: set[int] = set()
    for each in rules:
        if taken.isdisjoint(columns := {clause.column for clause in each.rule.clauses}):
            kept.append(each)
            taken |= columns
    return kept
