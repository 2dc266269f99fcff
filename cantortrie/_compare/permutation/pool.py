"""The pooled rows in an order of their own, under trees that never saw their groups."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.vectors import WIDTH
from cantortrie._data.labels import Labels
from cantortrie._data.table import Column, Field, Table
from cantortrie._forest.grow import Subsamples, grow_drawn, sample_size
from cantortrie._forest.keys import Space
from cantortrie._forest.tree import ForestCounts
from cantortrie._rules.clauses import RankedColumn, for_rows

N_TREES = 100
HEIGHT = 8


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows sorted by block and content, and groups sorted by their rows.

    Neither the order in which they came nor the groups' names can then affect a result.

    Attributes
    ----------
    order : ndarray of shape (n_rows,)
        Where each row of the forest came from. Equal rows may have swapped their groups.
    first_row : ndarray of shape (n_blocks + 1,)
        Where each block starts.
    """

    forest: ForestCounts
    order: NDArray[np.intp]
    first_row: NDArray[np.intp]

    @classmethod
    def of(
        cls,
        table: Table,
        groups: Labels,
        blocks: NDArray[np.int32],
        random_state: Any,
        workers: Workers = ALONE,
        more_keys: Sequence[NDArray[Any]] = (),
    ) -> "Pool":
        """Sort the rows by all that a statistic sees, grow the trees, and count every row."""
        space, quick = Space.of(table), for_rows(workers, len(table))
        keys = (axis.keys(column) for axis, column in zip(space.axes, table.columns, strict=True))
        order, points = _by_content(len(table), chain([blocks], keys, more_keys))
        codes = groups.codes[order]
        ranked = sorted(
            range(len(groups.classes)), key=lambda code: points.compress(codes == code).tobytes()
        )
        codes = np.argsort(ranked).astype(np.int32)[codes]
        if points[-1] < len(table):  # Equal rows go in the order of their groups.
            codes = (np.sort(points * len(ranked) + codes) % len(ranked)).astype(np.int32)
        labels = Labels(tuple(groups.classes[code] for code in ranked), codes)
        columns = quick.map(lambda column: column.take(order), table.columns, "Sorting")
        rows = Table(tuple(columns), table.named)
        draw = Subsamples.of(len(rows), N_TREES, sample_size("auto", len(rows)), random_state)
        splits = grow_drawn(space, rows.take(draw.rows), draw, HEIGHT, ALONE)
        first_row = np.append(0, np.cumsum(np.bincount(blocks)))
        return cls(ForestCounts.take(splits, rows, labels, workers), order, first_row)

    @cached_property
    def block_counts(self) -> NDArray[np.int64]:
        """The rows of each group in each block."""
        return cross_counts(self.first_row, self.forest.labels.codes)


def cross_counts(first: NDArray[np.intp], groups: NDArray[np.int32]) -> NDArray[np.int64]:
    """Count each group in each run, given where the runs start and the last one ends."""
    n_runs, n_groups = len(first) - 1, int(groups.max()) + 1
    cells = np.repeat(np.arange(n_runs) * n_groups, np.diff(first))
    cells += groups
    return np.bincount(cells, minlength=n_runs * n_groups).reshape(n_runs, n_groups)


def on_ranks(table: Table, columns: Sequence[RankedColumn], workers: Workers = ALONE) -> Table:
    """Replace ordered values by their ranks, so that a long tail cannot draw all the cuts."""
    replaced = list(table.columns)

    def replace(ranked: RankedColumn) -> None:
        own, ranks = replaced[ranked.position], ranked.mid_ranks.take(ranked.codes, mode="clip")
        replaced[ranked.position] = Column(Field(own.name), ranks, own.missing)

    ordered = [ranked for ranked in columns if not ranked.is_nominal]
    for_rows(workers, len(table)).run(replace, ordered, "Ranking")
    return Table(tuple(replaced), table.named)


def _by_content(
    n_rows: int, keys: Iterable[NDArray[Any]]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Sort rows by one key after another while any tie, and number the distinct ones."""
    order, starts = np.arange(n_rows), np.zeros(n_rows + 1, dtype=bool)
    starts[[0, -1]] = True
    for key in keys:
        if starts.all():
            break
        if key.min() == key.max():
            continue
        tied = np.flatnonzero(~(starts[:-1] & starts[1:]))
        rows, runs = order[tied], np.cumsum(starts[tied])
        own = key[rows]
        by_key = np.argsort(own)
        if runs[-1] > 1:
            by_key = by_key[np.argsort(runs[by_key], kind="stable")]
        order[tied], own = rows[by_key], own[by_key]
        starts[tied[1:]] |= own[1:] != own[:-1]
    return order, np.cumsum(starts[:-1])


# Rows that are relabelled together, so that a labelling of a large table costs little.
#
# A bundle is a random set of rows of one group and block. If the groups are alike, all ways to deal
# them to the bundles are as likely as the observed one, so the test stays exact. Every row still
# counts in every statistic.

# With fewer, the test would lose power as a t-test does with few degrees of freedom.
_FEWEST = 1000
_FEWEST_OF_A_GROUP = 250
BUNDLES_AT_ONCE = 1024
_ROWS_AT_ONCE = 2**16 - 1  # So that they can be counted in 16 bits.


@dataclass(frozen=True, eq=False)
class Bundles:
    """The pool's rows in bundles, and those in strata, within which groups are permuted.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Positions in the pool, one bundle after another.
    first_row : ndarray of shape (n_bundles + 1,)
        Where each bundle starts in ``rows``.
    first_bundle : ndarray of shape (n_strata + 1,)
    groups : ndarray of shape (n_bundles,)
    """

    rows: NDArray[np.intp]
    first_row: NDArray[np.intp]
    first_bundle: NDArray[np.intp]
    groups: NDArray[np.int32]

    @classmethod
    def of(cls, pool: Pool, random: np.random.Generator) -> "Bundles":
        """Bundle the large blocks. The rows that are left of one make a stratum of their own."""
        codes, counts, n_rows = pool.forest.labels.codes, pool.block_counts, len(pool.order)
        fewest = np.where(counts, counts, n_rows).min(axis=1)
        sizes = (fewest // _FEWEST_OF_A_GROUP).clip(1, max(n_rows // _FEWEST, 1))
        sizes = sizes.clip(max=_ROWS_AT_ONCE)
        rows, starts, strata = np.arange(n_rows), np.ones(n_rows + 1, bool), [pool.first_row]
        is_worthwhile = (counts.sum(axis=1) / sizes).sum() <= n_rows / 2
        for block in np.flatnonzero((sizes > 1) & is_worthwhile):
            (start, stop), size = pool.first_row[block : block + 2], sizes[block]
            by_group = start + np.argsort(codes[start:stop].astype(np.uint8), kind="stable")
            parts = [
                np.split(random.permutation(own), [len(own) - len(own) % size])
                for own in np.split(by_group, np.cumsum(counts[block, :-1]))
            ]
            rows[start:stop] = np.concatenate([part[at] for at in range(2) for part in parts])
            end = stop - (counts[block] % size).sum()
            starts[start:end] = False
            starts[start:end:size] = True
            strata.append(np.array([end]))
        first_row = np.flatnonzero(starts)
        first_bundle = first_row.searchsorted(np.unique(np.concatenate(strata)))
        return cls(rows, first_row, first_bundle, codes[rows[first_row[:-1]]])

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The bundles of each group in each stratum."""
        return cross_counts(self.first_bundle, self.groups)

    @cached_property
    def sections(self) -> list[slice]:
        """The bundles, as many at a time as a kernel takes."""
        largest = int(np.diff(self.first_row).max())
        return spans(len(self), min(BUNDLES_AT_ONCE, _ROWS_AT_ONCE // largest))

    def bounds(self, section: slice) -> NDArray[np.intp]:
        """Return where some bundles start in ``rows``, and where the last one ends."""
        return self.first_row[section.start : section.stop + 1]


Labellings = NDArray[np.uint8]  # Of shape (n_bundles, n_labellings).


@dataclass(frozen=True, eq=False)
class Relabelling:
    """Labellings that keep each group's number of bundles in each stratum.

    Bundles take their labels in turn from those that are left. That needs no shuffle, whose
    random access would be slow for many, and it can also spell out the labelling of any rank.
    """

    bundles: Bundles
    count: int
    is_exhaustive: bool
    seed: int

    @classmethod
    def of(cls, bundles: Bundles, n_resamples: int, seed: int) -> "Relabelling":
        """Take every distinct labelling if they are no more than the observed and its resamples."""
        n_distinct = _count_distinct(bundles.counts, n_resamples + 1)
        return cls(bundles, n_distinct or n_resamples, n_distinct is not None, seed)

    def labels(self, batch: slice) -> Iterator[Labellings]:
        """Spell at most `WIDTH` labellings, a section at a time. Spare lanes hold others."""
        random = np.random.default_rng([self.seed, batch.start])
        counts, first = self.bundles.counts, self.bundles.first_bundle
        left = np.empty((counts.shape[1], WIDTH), dtype=np.int64)
        # For each lane: its rank among the labellings that agree with it so far, and their number.
        ranks = np.full((2, WIDTH), self.count)
        ranks[0] = np.arange(batch.start, batch.start + WIDTH) % self.count
        for section in self.bundles.sections:
            shares = random.random((section.stop - section.start, WIDTH))
            labels = np.empty(shares.shape, dtype=np.uint8)
            stratum = int(first.searchsorted(section.start, side="right")) - 1
            _label(
                section.start, stratum, first, counts,
                self.is_exhaustive, shares, ranks, left, labels,
            )  # fmt: skip
            yield labels


def _count_distinct(strata: NDArray[np.int64], most: int) -> int | None:
    """Multiply the strata's multinomial coefficients, or give None once they pass ``most``."""
    product = 1
    for counts in strata[np.count_nonzero(strata, axis=1) > 1]:
        placed = 0
        for count in counts.tolist():
            placed += count
            if min(count, placed - count) > most.bit_length():
                return None
            product *= math.comb(placed, count)
            if product > most:
                return None
    return product


@kernel
def _label(
    start: int,
    stratum: int,
    first: NDArray[np.intp],
    strata: NDArray[np.int64],
    by_rank: bool,
    shares: NDArray[np.float64],
    ranks: NDArray[np.int64],
    left: NDArray[np.int64],
    labels: Labellings,
) -> None:
    """Label the bundles from ``start`` on. ``left`` and ``ranks`` carry over from those before."""
    picks, chosen = np.empty(WIDTH, dtype=np.int64), np.empty(WIDTH, dtype=np.int64)
    for at in range(len(labels)):
        stratum += start + at == first[stratum + 1]
        n_left = first[stratum + 1] - start - at
        if start + at == first[stratum]:
            for group in range(len(left)):
                for lane in range(WIDTH):
                    left[group, lane] = strata[stratum, group]
        for lane in range(WIDTH):
            picks[lane], chosen[lane] = int(shares[at, lane] * n_left), 0
        for lane in range(WIDTH if by_rank else 0):
            picks[lane] = ranks[0, lane] * n_left // ranks[1, lane]
        for group in range(len(left) - 1):
            for lane in range(WIDTH):
                picks[lane] -= left[group, lane]
                chosen[lane] += picks[lane] >= 0
        for lane in range(WIDTH if by_rank else 0):
            for group in range(chosen[lane]):
                ranks[0, lane] -= ranks[1, lane] * left[group, lane] // n_left
            ranks[1, lane] = ranks[1, lane] * left[chosen[lane], lane] // n_left
        for lane in range(WIDTH):
            labels[at, lane] = chosen[lane]
            left[np.uint64(chosen[lane]), lane] -= 1
