"""The permutation test, which takes several statistics of the same labellings together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.design import Grouped, Options
from cantortrie._compare.effects import as_quantity
from cantortrie._compare.permutation.moments import Moments, ShiftFactors, Shifts, Sums, factors_of
from cantortrie._compare.permutation.pool import Bundles, Pool, Relabelling, on_ranks
from cantortrie._compare.permutation.trees import (
    ForestStatistics,
    Tally,
    no_counts,
    tallies,
)
from cantortrie._compare.result import Verdict, joint_pvalue
from cantortrie._core.jobs import Workers, spans
from cantortrie._core.vectors import WIDTH
from cantortrie._data.labels import Labels
from cantortrie._data.table import Column, Field, Table
from cantortrie._rules.clauses import Floats, RankedColumn, rank_columns

# What the permutation test deals the groups to: rows or units, less their block's level.
#
# Nothing here looks at the groups, so the test stays exact.


@dataclass(frozen=True, eq=False)
class Subjects:
    """A row for each subject. ``sources`` has, for each column, its position in the data."""

    table: Table
    ranked: list[RankedColumn]
    sources: NDArray[np.intp]
    groups: Labels
    blocks: NDArray[np.int32]

    @classmethod
    def of(cls, data: Grouped) -> "Subjects":
        """Summarise the units, and take out the blocks' levels."""
        sources = np.arange(len(data.table.columns))
        own = cls(data.table, data.ranked, sources, data.groups, data.blocks.codes)
        if data.units is not None:
            own = _by_unit(own, data.units)
        return own if data.block_codes is None else _aligned(own)


def _by_unit(own: Subjects, units: NDArray[np.int32]) -> Subjects:
    _, firsts, sizes = np.unique(units, return_index=True, return_counts=True)
    summaries = [
        (column.position, np.bincount(units, by_code[column.codes]) / sizes)
        for column in own.ranked
        for by_code in _features(column)
    ] or [(0, np.zeros(len(sizes)))]
    table = Table(tuple(Column(Field(at), means) for at, (_, means) in enumerate(summaries)))
    sources = np.array([position for position, _ in summaries])
    groups = own.groups.take(firsts)
    return Subjects(table, rank_columns(table), sources, groups, own.blocks[firsts])


def _aligned(own: Subjects) -> Subjects:
    """Subtract each block's median, as in the aligned ranks of Hodges and Lehmann (1962)."""
    from scipy.ndimage import median

    columns = list(own.table.columns)
    for ranked in own.ranked:
        if ranked.n_values > 2 and not ranked.is_nominal:
            column = columns[ranked.position]
            values = as_quantity(column).values
            is_present = ~np.isnan(values)
            found, blocks = np.unique(own.blocks[is_present], return_inverse=True)
            levels = median(values[is_present], blocks, np.arange(len(found)))
            values[is_present] -= np.asarray(levels)[blocks]
            # A column that only tells the block is kept, for effects that vary with it.
            if values[is_present].any():
                aligned = Column(Field(column.name), np.nan_to_num(values), column.missing)
                columns[ranked.position] = aligned
    table = Table(tuple(columns), own.table.named)
    return replace(own, table=table, ranked=rank_columns(table))


def _features(column: RankedColumn) -> Iterator[Floats]:
    for by_code, is_score in factors_of(column):
        yield by_code.astype(float)
        if is_score and column.n_values > 2:
            yield by_code.astype(float) ** 2


# Of the code gain, the peak, location, scale, correlation and the column that differs most.
_WEIGHTS = np.array([2, 1.25, 2, 1, 1, 0.3])
# With an outcome, its mean in a subgroup and its mean overall follow.
_OUTCOME_WEIGHTS = np.append(_WEIGHTS / 5, [1.5, 7])
_MEANS_SHARE = 0.75  # Of an outcome's own level.
_ROUNDING = 1e-9
_FIRST_LOOK = 2 * WIDTH
_SPARE = 20  # Labellings as extreme as the observed one, beyond twice those that alpha allows.
_UNTIED = 4  # If so many of the most extreme labellings differ, ties put no floor under p.


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """Relabels the subjects under the same trees, which is exact since those never saw a label."""

    pool: Pool
    relabelling: Relabelling
    forest: ForestStatistics
    own_sums: dict[Moments | Shifts, Sums]
    weights: Floats
    n_columns: int

    @classmethod
    def of(cls, data: Grouped, options: Options) -> "PermutationTest":
        """Grow the trees, and measure the observed labelling."""
        random, workers = np.random.default_rng(options.seed), options.workers
        own = Subjects.of(data)
        outcomes = ShiftFactors.of(data, own.blocks) if data.has_outcome else None
        more_keys = outcomes.factors if outcomes else ()
        ranks = on_ranks(own.table, own.ranked, workers)
        pool = Pool.of(ranks, own.groups, own.blocks, random, workers, more_keys)
        seed = int(random.integers(2**63))
        bundles = Bundles.of(pool, np.random.default_rng([seed, 1]))
        families: list[Moments | Shifts] = [
            Moments.of(pool, bundles, own.ranked, own.sources, random, workers),
            *([Shifts.of(pool, bundles, outcomes, workers)] if outcomes else []),
        ]
        return cls(
            pool,
            Relabelling.of(bundles, int(options.n_resamples), seed),
            ForestStatistics.of(pool),
            {family: family.features.observed(bundles) for family in families},
            _OUTCOME_WEIGHTS if outcomes else _WEIGHTS,
            len(data.table.columns),
        )

    def run(self, bound: float, alpha: float, workers: Workers) -> tuple[Verdict, Floats]:
        """Relabel as far as the verdict needs, given the best rule's p-value.

        The test stops at the first look whose p-value passes a threshold (after Besag and
        Clifford, 1991). The thresholds fall. So for any level, a result is within it only if the
        p-value of one fixed look is: the first whose threshold is lower, or else the last.
        """
        is_exhaustive, most = self.relabelling.is_exhaustive, self.relabelling.count
        most += not is_exhaustive
        by_rule = joint_pvalue(1.0, bound, False)
        # Below all that the labellings could give, a rule leaves them only the columns to test.
        needs_trees = is_exhaustive or by_rule >= joint_pvalue(1 / most, 1.0, False)
        bundles = self.relabelling.bundles
        counted = tallies(self.pool.forest, bundles, workers) if needs_trees else []
        observed = [each.statistics(sums) for each, sums in self.own_sums.items()]
        own = self.forest.observed()
        values = np.vstack([own * needs_trees, *observed])
        pvalue, is_settled = 1.0, False
        for batches in self._looks(may_stop=not is_exhaustive and by_rule > alpha):
            measured = workers.map(partial(self._measure, counted), batches, "Relabelling")
            values = np.hstack([values, *measured])
            count = values.shape[1] - is_exhaustive  # Such a list has the observed one already.
            as_extreme, *tops = self._n_as_extreme(values, count)
            if not is_settled:
                pvalue, is_settled = as_extreme / count, as_extreme > _SPARE + 2 * alpha * count
            if is_settled and tops == [*range(1, _UNTIED + 1)]:
                break

        least = (tops[0] if needs_trees else 1) / most
        verdict = Verdict(
            pvalue, alpha, float(own[0, 0]), count, is_exhaustive, least, count < most
        )
        return verdict, self._column_pvalues(values[:, -count:], [*map(len, observed)])

    def _n_as_extreme(self, values: Floats, count: int) -> list[int]:
        """Count the labellings that reach the observed one, and each of the most extreme few."""
        taken = values[:, -count:]
        tails = [
            _at_least(taken[0], values[0], self.forest.rounding),
            *map(_at_least, taken[1:], values[1:]),
        ]
        combined = (self.weights[:, None] / np.stack(tails)).sum(axis=0)
        ends = np.append(combined[0], np.sort(combined)[: -_UNTIED - 1 : -1])
        return list(map(int, _at_least(combined[-count:], ends, 1e-14)))

    def _column_pvalues(self, taken: Floats, n_statistics: list[int]) -> Floats:
        """Set each column against the greatest of all, which is each family's last statistic."""
        greatest, count = taken[1 + np.cumsum(n_statistics)], taken.shape[1]
        shares = (1 - _MEANS_SHARE, _MEANS_SHARE) if len(greatest) > 1 else (1,)
        by_column = [
            _at_least(top, each.by_column(sums, self.n_columns)) / count / share
            for (each, sums), top, share in zip(
                self.own_sums.items(), greatest, shares, strict=True
            )
        ]
        return np.asarray(np.min(by_column, axis=0).clip(max=1))

    def _looks(self, may_stop: bool) -> Iterator[list[slice]]:
        """Yield the batches up to each look, which doubles the labellings."""
        batches = spans(self.relabelling.count, WIDTH)
        start, stop = 0, _FIRST_LOOK // WIDTH if may_stop else len(batches)
        while start < len(batches):
            yield batches[start:stop]
            start, stop = stop, 2 * stop

    def _measure(self, counted: Sequence[Tally], batch: slice) -> Floats:
        """Return each statistic of each labelling. Without tallies, those of the trees are 0."""
        sums = {family: family.features.no_sums(WIDTH) for family in self.own_sums}
        counts = no_counts(self.pool.forest) if counted else None
        sections = self.relabelling.bundles.sections
        for at, labels in enumerate(self.relabelling.labels(batch)):
            if counts is not None:
                counted[at].add(counts, labels)
            for family, own in sums.items():
                family.features.add(own, sections[at], labels)
        of_trees = np.zeros((2, WIDTH)) if counts is None else self.forest.measure(counts)
        values = [of_trees, *(family.statistics(own) for family, own in sums.items())]
        return np.vstack(values)[:, : batch.stop - batch.start]


def _at_least(reference: Floats, values: Floats, rounding: float | None = None) -> NDArray[np.intp]:
    """Count the reference values that are at least each value, but for rounding errors."""
    slack = _ROUNDING * (1 + np.abs(values)) if rounding is None else rounding
    return len(reference) - np.sort(reference).searchsorted(values - slack)
