"""The comparison of groups of rows that no one process holds."""

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.api import Comparison
from cantortrie._compare.columns import as_reported, column_distance, describe_change
from cantortrie._compare.design import Grouped, Options, giveaways, is_categorical
from cantortrie._compare.divergence import NoTrieError
from cantortrie._compare.regions import Region, bound_as_pvalue, farthest_pair, joint_pvalue
from cantortrie._compare.study import Analysis, PairTest, Study, analyse
from cantortrie._core.checks import check_integer, generator, listed
from cantortrie._core.jobs import Workers
from cantortrie._data.labels import is_one_label
from cantortrie._data.table import Column, Table, concatenate
from cantortrie._data.text import warn_of_suspect_text
from cantortrie._report.account import giveaway
from cantortrie._report.summary import ColumnChange, PairSummary, Summary, Verdict
from cantortrie._rules.clauses import Floats
from cantortrie._rules.regions import RegionFinder
from cantortrie.distributed._blocks import Blocks, Counts, GroupedBlocks, Part, fold, shared
from cantortrie.distributed._counts import (
    ColumnBins,
    Rule,
    TableBins,
    extremes,
    join_extremes,
)
from cantortrie.distributed._search import Findings, Found, best_clauses, find_rules


@dataclass(frozen=True, eq=False)
class CountedStudy(Study):
    """A study whose ``data`` is only a sample. ``tested`` is the analysis of that."""

    tested: Analysis
    bins: TableBins
    findings: Findings
    n_omitted: int

    has_positions = False

    @property
    def sizes(self) -> Counts:
        """The rows of each group, in all the partitions."""
        return np.asarray(self.findings.whole.levels[0])

    @property
    def is_sampled(self) -> bool:
        """Whether the sample lacks any rows."""
        return bool(len(self.data.table) < self.sizes.sum())

    @cached_property
    def overall(self) -> Analysis:
        """The sample's test and the best rule of all the rows, which share the level."""
        own, classes = self.tested.verdict, self.data.groups.classes
        found = self.findings.rules[None]
        bound = bound_as_pvalue(found[0].scored.log_bound if found else 0)
        verdict = replace(
            own,
            pvalue=self._joint(own.pvalue, bound),
            least_pvalue=self._joint(own.least_pvalue, 1.0),
            is_exhaustive=own.is_exhaustive and not self.is_sampled,
        )
        found = found if verdict.differ else []
        cells = [each.new_counts for each in found]
        shares = np.array([*cells, self.sizes - sum(cells)]).T / self.sizes[:, None]
        is_rough = not found or bound > own.alpha
        if verdict.differ and self.options.excess in classes:
            found = self.findings.rules[classes.index(self.options.excess)]
        regions, distance = tuple(map(self._region, found)), farthest_pair(shares, self.sizes)[0]
        changes = partial(self._changes, verdict)
        return Analysis(self.data, verdict, distance, is_rough, regions, changes)

    @cached_property
    def pair_tests(self) -> list[PairTest]:
        """The one pair, if there are two groups."""
        if len(self.sizes) > 2:
            raise ValueError(
                "pairs are not tested on Dask, since each would take its own passes over the "
                "rows. Select the rows of two groups, and compare those"
            )
        return [PairTest(self.overall, self.overall.verdict.pvalue)]

    @cached_property
    def pairs(self) -> tuple[PairSummary, ...]:
        """The one pair, if there are two groups, with the reason why it has no divergence."""
        reason = "on Dask that is the work of cantortrie.distributed.coding_divergence"
        return (PairSummary(self.data.groups.classes, reason),) if len(self.sizes) == 2 else ()

    def summary(self, *, with_pairs: bool = True) -> Summary:
        """Collect what a report says, with the counts of all the rows in place of the sample's."""
        own = super().summary(with_pairs=with_pairs)
        filled = [each.knots for each in self.bins.columns if each.n_bins > 1]
        design = replace(
            own.design,
            columns=tuple(column.name for column in filled),
            categorical_columns=tuple(c.name for c in filled if is_categorical(c)),
            n_omitted=self.n_omitted,
            rows_with_gaps=int(self.findings.whole.n_gappy),
            n_sampled=len(self.data.table) if self.is_sampled else None,
        )
        regions = tuple(replace(region, rows=None) for region in own.regions)
        return replace(own, groups=self._by_group(self.sizes), regions=regions, design=design)

    def trie_image(self, image_format: str) -> bytes:
        """Refuse, since a sample's trie would not separate all the rows."""
        raise NoTrieError("a trie needs all the rows in memory")

    def _joint(self, sampled: float, bound: float) -> float:
        """Share the level. Below what its labellings can give, the sample has nothing to add."""
        own = self.tested.verdict
        is_exhaustive = own.is_exhaustive and not self.is_sampled
        return joint_pvalue(max(sampled, own.least_pvalue), bound, is_exhaustive)

    def _by_group(self, values: NDArray[Any]) -> dict[Any, Any]:
        return dict(zip(self.data.groups.classes, values.tolist(), strict=True))

    def _region(self, found: Found) -> Region:
        (_, log_bound, rule), sizes = found.scored, self.sizes
        shares = found.counts / sizes
        return Region(
            box=self.bins.box(rule.clauses),
            group=self.data.groups.classes[rule.group],
            pvalue=bound_as_pvalue(log_bound),
            counts=self._by_group(found.counts),
            new_counts=self._by_group(found.new_counts),
            shares=self._by_group(shares),
            lift=float(shares[rule.group] * sizes.sum() / found.counts.sum()),
            rows=np.empty(0, dtype=np.intp),
            sizes=self._by_group(sizes),
            among=None,
            effects=(),
        )

    def _changes(self, verdict: Verdict) -> tuple[ColumnChange, ...]:
        """Describe each column by its histograms, with the knots in place of the rows."""
        scorer, histogram = self.findings.scorer, self.findings.whole.rest
        groups, bounds = self.data.groups.classes, np.zeros(len(self.bins.columns))
        for each in best_clauses(scorer, histogram, range(len(groups))):
            at = each.rule.clauses[0].column
            # Rules of one clause have half of all the weight, so theirs can be doubled.
            bounds[at] = min(bounds[at], each.log_bound - np.log(2))
        sampled = {each.name: each.pvalue for each in self.tested.answer.columns}
        changes = []
        for at, counts in enumerate(np.split(histogram, scorer.first_bin[1:-1], axis=1)):
            knots = self.bins.columns[at].knots
            if at not in scorer.columns:
                continue
            ranked = replace(self.bins.ranked(at), sizes=counts.sum(axis=0))
            counts = counts[:, : len(knots.values)].astype(float)
            distance, first, second = column_distance(ranked, _Shares(counts, self.sizes))
            change = describe_change(knots, ranked, (counts[first], counts[second]))
            bound = bound_as_pvalue(bounds[at])
            pvalue = self._joint(sampled[knots.name], bound)
            changes.append(ColumnChange(knots.name, distance, pvalue, change, (first, second)))
        names = [column.knots.name for column in self.bins.columns]
        return as_reported(changes, names, groups, verdict)


@dataclass(eq=False)
class _Shares:
    """The groups' shares of some cells, from their counts at each knot."""

    counts: Floats
    sizes: Counts

    def of(self, cells: NDArray[Any], n_cells: int) -> Floats:
        held = np.array([np.bincount(cells, own, n_cells) for own in self.counts])
        return np.asarray(held / self.sizes[:, None] - held.sum(axis=0) / self.sizes.sum())


_FEWEST_SAMPLED = 1000
_IN_MEMORY = "Use cantortrie.compare, on the columns or the rows that fit in memory"
_REFUSED = {
    "within": f"a rule's p-value would need its counts in every block. {_IN_MEMORY}",
    "unit": "a unit's rows may lie in any partition. Reduce each unit to one row first",
    "outcome": f"its effects and its test need all the rows at once. {_IN_MEMORY}",
    "reference": "each pair would take its own passes. Select two groups' rows, and compare those",
    "max_level": "the result has no coding divergence. See distributed.coding_divergence",
    "n_jobs": "Dask's scheduler sets the number of threads",
    "verbose": "Dask shows the progress, on its dashboard or with its ProgressBar",
}


def compare(
    frame: Any,
    by: Hashable,
    *,
    columns: Sequence[Hashable] | None = None,
    excess: Any = None,
    max_conditions: int = 4,
    min_rows: int = 1,
    max_regions: int = 20,
    n_resamples: int = 999,
    alpha: float = 0.05,
    nan_policy: str = "raise",
    sample_size: int = 100_000,
    random_state: Any = None,
    **refused: Any,
) -> Comparison:
    """Test whether groups of rows differ, and find where, in a few passes over the partitions.

    A sample gives the cuts, the first rules and a permutation test. Exact histograms of all the
    rows then improve those rules, and add the ones that are too rare or too faint for a sample.
    The result does not depend on the partitioning.

    Parameters
    ----------
    frame : Dask data frame or array
    by : column name
        Each row's group. An array's columns are ``"x0"``, ``"x1"``, ...
    columns : list of column names, optional
        Read and compare only these columns of a frame.
    excess, max_conditions, min_rows, max_regions, n_resamples, alpha, nan_policy
        As for `cantortrie.compare`.
    sample_size : int
        The rows to gather, at least 1,000. The groups get equal parts, or a small one all its rows.
    random_state : int, RandomState or Generator, optional
        It draws the sample, so unlike in memory it can move a region's cuts a little.
    **refused
        The other options of `cantortrie.compare` raise an error that says why.

    Returns
    -------
    Comparison
        Its counts are those of all the rows, and its ``regions`` have no ``rows``. ``statistic``
        and the plotted rows are the sample's. It has no ``coding_divergence``, and ``pairs`` only
        for two groups.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import cantortrie as ct
    >>> rows = {"ms": range(3000), "status": ["ok"] * 2900 + ["error"] * 100}
    >>> frame = dd.from_dict(rows, npartitions=3)
    >>> result = ct.distributed.compare(frame, by="status", sample_size=1000, random_state=0)
    >>> result.regions[["rule", "group", "counts"]]
            rule  group                   counts
    0  ms > 2899  error  {'error': 100, 'ok': 0}
    """
    _check_arguments(by, refused)
    sample_size = check_integer(sample_size, "sample_size", _FEWEST_SAMPLED)
    random = generator(random_state)
    seed = int(random_state if isinstance(random_state, Integral) else random.integers(2**31))
    options = Options(
        None, None, max_conditions, min_rows, max_regions, n_resamples, alpha, None, seed,
        Workers(None),
    )  # fmt: skip
    blocks = Blocks.of(_selected(frame, by, columns), "frame", needs_matrix=True)
    data = GroupedBlocks.of(blocks, by, nan_policy)
    sample, bins = _sample_and_bins(data, sample_size, np.random.default_rng([seed, 1]))
    excess = sample.group_named(excess, "excess")
    warn_of_suspect_text(sample.table, origin=blocks.origin_of_text)
    for name in (suspects := giveaways(sample)):
        warnings.warn(giveaway(name, is_command=False), UserWarning, stacklevel=2)

    tested = analyse(sample, replace(options, max_regions=1))
    sought = [None] if excess is None else [None, data.classes.index(excess)]
    seeds = {group: list(_seeds(sample, bins, group, options)) for group in sought}
    findings = find_rules(data, bins, seeds, options)
    n_omitted = data.blocks.n_rows - int(data.sizes.sum())
    options = replace(options, excess=excess)
    study = CountedStudy(sample, options, suspects, tested, bins, findings, n_omitted)
    verdict = study.overall.verdict
    return Comparison(
        statistic=verdict.gain,
        pvalue=verdict.pvalue,
        groups=dict(zip(data.classes, data.sizes.tolist(), strict=True)),
        n_omitted=n_omitted,
        n_labellings=verdict.n_labellings,
        is_exhaustive=verdict.is_exhaustive,
        alpha=verdict.alpha,
        distance=study.overall.distance,
        _study=study,
    )


def _check_arguments(by: Any, refused: dict[str, Any]) -> None:
    for name, value in refused.items():
        if name not in _REFUSED:
            raise TypeError(f"compare() got an unexpected keyword argument {name!r}")
        if value is not None and value is not False:
            raise ValueError(f"{name}= is not available on Dask: {_REFUSED[name]}")
    if by is None or dask.is_dask_collection(by) or not is_one_label(by):
        raise TypeError(
            f"by must be the name of a column, not {type(by).__name__}. Put each row's group into "
            "the frame with assign, and stack separate frames with dask.dataframe.concat"
        )


def _selected(frame: Any, by: Hashable, columns: Sequence[Hashable] | None) -> Any:
    if columns is None:
        return frame
    if not isinstance(frame, dd.DataFrame):
        raise TypeError(f"columns= needs a Dask data frame, not {type(frame).__name__}")
    names = list(dict.fromkeys([*([columns] if is_one_label(columns) else columns), by]))
    if unknown := [name for name in names if name not in frame.columns]:
        raise ValueError(f"{listed(unknown)} is not among the columns: {listed([*frame.columns])}")
    return frame[names]


def _sample_and_bins(
    data: GroupedBlocks, size: int, random: np.random.Generator
) -> tuple[Grouped, TableBins]:
    """Gather a sample by group for the test, and one that ignores the groups for the cuts."""
    drawn = zip(data.draw_blind(size, random), data.draw_by_group(size, random), strict=True)
    parts = data.each(_gather, list(map(shared, drawn)))
    samples, blinds, ends = dask.compute(
        [part[0] for part in parts],
        [part[1] for part in parts],
        fold(_join_ends, [part[2] for part in parts]),
    )
    pairs = zip(ends, concatenate(blinds).columns, strict=True)
    bins = TableBins(tuple(ColumnBins.of(own, blind, len(ends)) for own, blind in pairs))
    return data.grouped(concatenate(samples)), bins


def _gather(part: Part, drawn: tuple[Counts, Counts]) -> tuple[Table, Table, list[Column]]:
    blind, by_group = drawn
    rows = np.sort(np.argsort(part.groups, kind="stable")[by_group])
    return part.whole.take(rows), part.table.take(blind), list(map(extremes, part.table.columns))


def _join_ends(first: list[Column], second: list[Column]) -> list[Column]:
    return list(map(join_extremes, first, second))


def _seeds(sample: Grouped, bins: TableBins, group: int | None, options: Options) -> Iterator[Rule]:
    """Yield the sample's rules, up to the first that is not significant there."""
    finder = RegionFinder(sample.table, sample.ranked, sample.trial)
    for found in islice(finder.regions(options.max_conditions, 1, group), options.max_regions):
        clauses = bins.clauses(found.box)
        if 0 < len(clauses) <= options.max_conditions:
            yield Rule(found.group, clauses)
        if found.log_bound > math.log(options.alpha):
            return
