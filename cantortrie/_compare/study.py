"""Everything that one comparison concludes. Each fact is computed once, when it is first needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, combinations, compress, islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import gammaln

from cantortrie._compare.columns import column_changes
from cantortrie._compare.design import Grouped, Options, is_categorical
from cantortrie._compare.divergence import NoTrieError, summarise_divergence, trie_graph
from cantortrie._compare.effects import all_effects
from cantortrie._compare.permutation.pvalues import PermutationTest
from cantortrie._compare.regions import (
    GroupShares,
    Region,
    bound_as_pvalue,
    joint_pvalue,
    list_regions,
)
from cantortrie._core.limits import MAX_RESAMPLES
from cantortrie._data.table import Table
from cantortrie._draw import render
from cantortrie._report import html
from cantortrie._report.origin import Origin
from cantortrie._report.summary import (
    Answer,
    ColumnChange,
    Design,
    DivergenceSummary,
    Effect,
    PairSummary,
    RegionSummary,
    Summary,
    Verdict,
)
from cantortrie._report.wording import group_names
from cantortrie._rules.outcomes import OutcomeFinder
from cantortrie._rules.regions import FoundRule, RegionFinder

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Analysis:
    """``regions`` are the significant ones; if the groups differ but none is, the best one."""

    data: Grouped
    verdict: Verdict
    distance: float
    is_rough: bool
    regions: tuple[Region, ...]
    find_columns: Callable[[], tuple[ColumnChange, ...]]

    @cached_property
    def answer(self) -> Answer:
        """All this for a report, with the columns, which take further work."""
        groups = self.data.groups.classes
        regions = tuple(
            RegionSummary(
                number=number,
                clauses=region.box.clauses(),
                columns=tuple(str(part.name) for part in region.box.conditions if part.rule()),
                group=groups.index(region.group),
                pvalue=region.pvalue,
                is_significant=region.pvalue <= self.verdict.alpha,
                counts=tuple(region.counts.get(group, 0) for group in groups),
                new_counts=tuple(region.new_counts.get(group, 0) for group in groups),
                sizes=tuple(region.sizes.get(group, 0) for group in groups),
                lift=region.lift,
                rows=region.rows,
                among=region.among.rule() if region.among else "",
                effects=region.effects,
            )
            for number, region in enumerate(self.regions, 1)
        )
        columns = self.find_columns()
        return Answer(self.data.sizes, self.verdict, self.distance, self.is_rough, regions, columns)


def analyse(data: Grouped, options: Options) -> Analysis:
    """Run the permutation test and the rule search, and weigh the two."""
    alpha, workers = float(options.alpha), options.workers
    ranked = data.ranked

    def start_search() -> tuple[OutcomeFinder | RegionFinder, Iterator[FoundRule], float]:
        finder = (
            OutcomeFinder(data.covariates, data.table, data.trial, workers)
            if data.has_outcome
            else RegionFinder(data.table, ranked, data.trial, workers)
        )
        rules = finder.regions(options.max_conditions, options.min_rows)
        best = list(islice(rules, 1))
        return finder, chain(best, rules), bound_as_pvalue(best[0].log_bound if best else 0)

    prepared, search = workers.both(partial(PermutationTest.of, data, options), start_search)
    finder, rules, bound = search
    # The regions do not wait for the verdict. If the groups are alike, the first mostly ends them.
    test, found = workers.both(
        partial(prepared.run, bound, alpha, workers),
        partial(list_regions, rules, data, alpha, options.max_regions),
    )
    pvalue = joint_pvalue(test.pvalue, bound, test.is_exhaustive)
    most = options.max_regions if pvalue <= alpha else 0
    regions, distance = found if most else ((), 0.0)
    is_rough = not regions or regions[0].pvalue > alpha
    if options.excess in data.groups.classes:
        sought = data.groups.classes.index(options.excess)
        own_rules = finder.regions(options.max_conditions, options.min_rows, sought)
        regions = list_regions(own_rules, data, alpha, most)[0]
    least = joint_pvalue(test.least_pvalue, 1.0, test.is_exhaustive)
    verdict = Verdict(
        pvalue, alpha, test.gain, test.n_labellings, test.is_exhaustive, least, test.stopped_early
    )
    columns = partial(column_changes, data, test.column_pvalues, verdict)
    return Analysis(data, verdict, distance, is_rough, regions, columns)


@dataclass(frozen=True)
class PairTest:
    """Two groups by themselves. No labelling could give less than ``least_pvalue``, adjusted."""

    analysis: Analysis
    adjusted_pvalue: float
    least_pvalue: float = 0.0

    @property
    def groups(self) -> tuple[Any, ...]:
        """The two groups."""
        return self.analysis.data.groups.classes


def with_holm(analyses: Iterable[Analysis]) -> list[PairTest]:
    """Correct the tests of some pairs for their number."""
    verdicts = {analysis: analysis.verdict for analysis in analyses}
    # A pair that shares no block has one labelling, and is no test to correct for.
    tested = {each: own.pvalue for each, own in verdicts.items() if own.n_labellings > 1}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [
        PairTest(each, adjusted.get(each, 1.0), _least_pvalue(each, max(len(tested), 1)))
        for each in verdicts
    ]


def _least_pvalue(pair: Analysis, n_tests: int) -> float:
    """More labellings can be sampled, but not more than there are."""
    own, counts = pair.verdict, GroupShares(pair.data).counts
    log_count = (gammaln(counts.sum(axis=1) + 1) - gammaln(counts + 1).sum(axis=1)).sum()
    floor = (
        own.least_pvalue if own.is_exhaustive else joint_pvalue(2 * math.exp(-log_count), 1, False)
    )
    return min(1.0, max(own.least_pvalue, n_tests * floor))


def holm(pvalues: Sequence[float]) -> list[float]:
    """Adjust p-values so that they bound the chance of any false alarm (Holm, 1979)."""
    order, adjusted = np.argsort(pvalues), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(np.sort(pvalues) * np.arange(len(pvalues), 0, -1))
    return [min(1.0, float(f"{value:.12g}")) for value in adjusted.tolist()]


_NEAR_THE_FLOOR = 3.5  # Times the least p-value that the labellings can give.
_LABELLINGS_NEEDED = 3  # Over the level that a test must reach.


def against_reference(data: Grouped, options: Options) -> list[PairTest]:
    """Test each pair that has the reference."""
    others = [group for group in data.groups.classes if group != options.reference]
    level = options.alpha / len(others)
    needed = min(math.ceil(_LABELLINGS_NEEDED / level), MAX_RESAMPLES)

    def test(pair: Grouped) -> Analysis:
        found = analyse(pair, options)
        own = found.verdict
        # Only a p-value at the floor is taken again, so none can come out low more often.
        is_held_back = level < own.pvalue <= _NEAR_THE_FLOOR / own.n_labellings
        if is_held_back and not own.is_exhaustive and needed > own.n_labellings:
            return analyse(pair, replace(options, n_resamples=needed))
        return found

    return with_holm(test(data.only((options.reference, group))) for group in others)


def combined(data: Grouped, tests: Sequence[PairTest]) -> Analysis:
    """Say that the groups differ if any differs from the reference, and give each one's region."""
    surest = min(tests, key=lambda test: (test.adjusted_pvalue, test.analysis.verdict.pvalue))
    alpha = surest.analysis.verdict.alpha
    verdict = replace(
        surest.analysis.verdict,
        pvalue=surest.adjusted_pvalue,
        least_pvalue=min(test.least_pvalue for test in tests),
    )
    passed = [test.analysis for test in tests if test.adjusted_pvalue <= alpha]
    passed.sort(key=lambda analysis: -analysis.distance)
    regions = [
        replace(region, pvalue=min(1.0, len(tests) * region.pvalue))
        for analysis in passed
        for region in analysis.regions[:1]
    ]
    distance, is_rough = (passed[0].distance, passed[0].is_rough) if passed else (0.0, True)
    columns = partial(_column_changes, data, tests, verdict.pvalue)
    significant = tuple(region for region in regions if region.pvalue <= alpha)
    return Analysis(data, verdict, distance, is_rough, significant, columns)


def _column_changes(
    data: Grouped, tests: Sequence[PairTest], least: float
) -> tuple[ColumnChange, ...]:
    """Describe each column by the group that has changed most in it, of those that surely have."""
    names, alpha = group_names(data.groups.classes), tests[0].analysis.verdict.alpha
    changes = []
    for test in tests:
        pair = first, second = tuple(map(data.groups.code_of, test.groups))
        for each in test.analysis.answer.columns:
            words = f"{names[first]} to {names[second]}: " * (each.change != "none") + each.change
            pvalue = min(1.0, max(least, len(tests) * each.pvalue))
            changes.append(ColumnChange(each.name, each.distance, pvalue, words, pair))
    best: dict[object, ColumnChange] = {}
    for each in sorted(changes, key=lambda each: (each.pvalue > alpha, -each.distance)):
        best.setdefault(each.name, each)
    return tuple(sorted(best.values(), key=lambda each: -each.distance))


# With more, the pairs take long, and Holm's correction leaves their tests little power.
_MOST_GROUPS_TESTED = 6
_MOST_GROUPS_SEPARATED = 30


@dataclass(frozen=True, eq=False)
class Study:
    """The rows and the options, and the tests that follow from them."""

    data: Grouped
    options: Options
    giveaways: tuple[Any, ...]

    has_positions: ClassVar[bool] = True  # Whether the regions know their rows.

    @property
    def is_by_reference(self) -> bool:
        """Whether several groups are each set against one."""
        return self.options.reference is not None and len(self.data.groups.classes) > 2

    @cached_property
    def overall(self) -> Analysis:
        """The test of all the groups."""
        if self.is_by_reference:
            return combined(self.data, self.pair_tests)
        return analyse(self.data, self.options)

    @cached_property
    def pair_tests(self) -> list[PairTest]:
        """The reference against each other group, or else each group against each later one."""
        if self.is_by_reference:
            return against_reference(self.data, self.options)
        groups, options = self.data.groups.classes, replace(self.options, excess=None)
        if len(groups) == 2:
            return [PairTest(self.overall, self.overall.verdict.pvalue)]
        return with_holm(analyse(self.data.only(pair), options) for pair in combinations(groups, 2))

    @cached_property
    def pairs(self) -> tuple[PairSummary, ...]:
        """The pairs that a full report has."""
        groups = self.data.groups.classes
        is_separated = len(groups) <= _MOST_GROUPS_SEPARATED

        def divergence(pair: tuple[Any, ...]) -> DivergenceSummary | str:
            if not is_separated:
                return f"there are over {_MOST_GROUPS_SEPARATED} groups"
            return summarise_divergence(self.data.only(pair), self.options.max_level)

        if self.is_by_reference or 2 < len(groups) <= _MOST_GROUPS_TESTED:
            return tuple(
                PairSummary(
                    t.groups,
                    divergence(t.groups),
                    t.analysis.answer,
                    t.adjusted_pvalue,
                    t.least_pvalue,
                )
                for t in self.pair_tests
            )
        untested = combinations(groups if is_separated else (), 2)
        return tuple(PairSummary(pair, divergence(pair)) for pair in untested)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """Each group's difference from the reference, in each outcome."""
        data, reference = self.data, self.options.reference
        reference = data.groups.classes[0] if reference is None else reference
        return tuple(all_effects(data, reference, self.options.alpha) if data.has_outcome else ())

    @cached_property
    def imbalance(self) -> Answer | None:
        """The same groups compared in their covariates."""
        if not (covariates := self.data.covariates):
            return None
        data = replace(self.data, table=covariates, covariates=None, has_outcome=False)
        return Study(data, replace(self.options, excess=None, max_regions=1), ()).overall.answer

    def _untested(self) -> tuple[Any, ...]:
        """Name the groups for which the design could show no difference."""
        if self.is_by_reference:
            alpha, tests = self.options.alpha, self.pair_tests
            return tuple(
                t.groups[1] for t in tests if min(t.least_pvalue, t.adjusted_pvalue) > alpha
            )
        return tuple(compress(self.data.groups.classes, ~GroupShares(self.data).is_comparable))

    def summary(self, *, with_pairs: bool = True) -> Summary:
        """Collect what a report says."""
        data = self.data
        filled = [column for column in data.whole.columns if not column.is_blank]
        design = Design(
            by=data.role_names.get("by"),
            within=data.role_names.get("within"),
            unit=data.role_names.get("unit"),
            n_units=None if data.units is None else int(data.units.max()) + 1,
            outcomes=data.table.schema.names if data.has_outcome else (),
            reference=self.options.reference,
            n_blocks=len(data.blocks.classes),
            seed=self.options.seed,
            sought=self.options.excess,
            columns=tuple(column.name for column in filled),
            categorical_columns=tuple(column.name for column in filled if is_categorical(column)),
            n_omitted=data.n_omitted,
            rows_with_gaps=len(data.table)
            - int(Table(tuple(filled) or data.table.columns).complete_rows().sum()),
            giveaways=self.giveaways,
            untested=self._untested(),
        )
        pairs = self.pairs if with_pairs or self.is_by_reference else ()
        return Summary(
            **vars(self.overall.answer),
            design=design,
            pairs=pairs,
            effects=self.effects,
            imbalance=self.imbalance,
        )

    def plot(self, columns: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the overview, or the rows in some columns."""
        from cantortrie._compare.plot import plot_comparison

        boxes = [region.box for region in self.overall.regions]
        return plot_comparison(self.summary(with_pairs=False), self.data, boxes, columns, ax)

    def plot_image(self, image_format: str) -> bytes:
        """Render the overview."""
        from cantortrie._draw.plot import to_image

        return to_image(self.plot(), image_format)

    def trie_image(self, image_format: str) -> bytes:
        """Render the trie of all the groups."""
        return render.to_image(trie_graph(self.data, self.options.max_level), image_format)

    def page(self, origin: Origin | None = None) -> str:
        """Write the report as one page. A picture that cannot be drawn gives way to the reason."""
        pictures: list[html.Picture] = []
        for draw in (self.plot_image, self.trie_image):
            try:
                pictures.append(draw("svg"))
            except (ImportError, NoTrieError, render.NoRendererError) as reason:
                pictures.append(f"There is no picture: {reason}")
        return html.to_page(self.summary(), origin, *pictures)
