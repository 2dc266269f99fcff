"""Each group's sums of some features of the rows, and their law if the groups are shuffled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cantortrie._compare.design import Grouped
from cantortrie._compare.effects import means_by, quantities
from cantortrie._compare.permutation.pool import BUNDLES_AT_ONCE, Bundles, Labellings, Pool
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._core.vectors import WIDTH, add, load, store
from cantortrie._rules.clauses import Floats, Mask, RankedColumn, for_rows, rank_columns

Factors = NDArray[np.int16] | NDArray[np.int32]
Sums = NDArray[np.int64]  # Of shape (n_labellings, n_groups, n_features).

# Factors are whole numbers, so that sums are exact and labellings that tie are seen to.
_LARGEST_FEATURE = 2**31 // BUNDLES_AT_ONCE - 1
LARGEST_FACTOR = math.isqrt(_LARGEST_FEATURE)
_ROWS_IN_CACHE = 2**13


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """Features of the bundles, each the product of two factors.

    Attributes
    ----------
    factors : integer array of shape (n_bundles, n_factors)
        The first is 1 in every bundle.
    pairs : array of shape (n_features, 2)
    mean, weight : arrays of shape (n_groups, n_features)
    """

    factors: Factors
    pairs: NDArray[np.intp]
    mean: Floats
    weight: Floats

    @classmethod
    def of(
        cls,
        pool: Pool,
        bundles: Bundles,
        factors: Sequence[NDArray[np.int16]],
        pairs: Sequence[Sequence[int]],
        workers: Workers,
    ) -> "FeatureSums":
        """Find the law of the sums, given the subjects' factors, which the pairs count from 1."""
        features, counts = np.array(pairs, dtype=np.intp).reshape(-1, 2), bundles.counts
        n_bytes = 32 * WIDTH * counts.shape[1] * len(features)
        check_memory(n_bytes, "testing so many groups and columns", "Use fewer")
        rows = pool.order[bundles.rows]
        stacked: Factors = np.empty((len(rows), len(factors) + 1), dtype=np.int16)
        for some in spans(len(rows), _ROWS_IN_CACHE):
            stacked[some, 0] = 1
            for at, factor in enumerate(factors, 1):
                stacked[some, at] = factor[some]
        if len(bundles) == len(rows):
            stacked = stacked.take(rows, axis=0)
        else:
            stacked = _by_bundle(stacked, features, rows, bundles, workers)
            features = np.outer(np.arange(1, len(features) + 1), [0, 1])
        mean, variance = np.zeros((2, counts.shape[1], len(features)))
        _add_law(stacked, features, bundles.first_bundle, counts, mean, variance)
        # With this weight, a feature's sum over the groups is about chi-squared.
        others = 1 - pool.block_counts.sum(axis=0)[:, None] / len(rows)
        weight = np.divide(others, variance, out=np.zeros_like(mean), where=variance > 0)
        return cls(stacked, features, mean, weight)

    def no_sums(self, n_labellings: int) -> Sums:
        """Start the sums of each group's features."""
        return np.zeros((n_labellings, *self.mean.shape), dtype=np.int64)

    def add(self, sums: Sums, section: slice, labels: Labellings) -> None:
        """Add a section of the bundles."""
        _add_sums(self.factors[section], self.pairs, labels, sums)

    def observed(self, bundles: Bundles) -> Sums:
        """Return the sums under the bundles' own labels."""
        sums = self.no_sums(1)
        for section in bundles.sections:
            self.add(sums, section, bundles.groups[section, None].astype(np.uint8))
        return sums

    def terms(self, sums: Sums) -> Floats:
        """Return each sum's squared standardised difference from its mean."""
        return np.asarray((sums - self.mean) ** 2 * self.weight)


def _by_bundle(
    factors: Factors,
    features: NDArray[np.intp],
    rows: NDArray[np.intp],
    bundles: Bundles,
    workers: Workers,
) -> NDArray[np.int32]:
    """Add up each feature in each bundle, in a unit that keeps it in range, after a column of 1."""
    check_memory(12 * len(bundles) * len(features), "testing so many columns", "Use fewer")
    sums = np.zeros((len(bundles), len(features)), dtype=np.int64)

    def add_up(section: slice) -> None:
        bounds = bundles.bounds(section)
        own = np.empty((factors.shape[1], np.diff(bounds).max()), dtype=np.int16)
        _add_rows(factors, features, rows, bounds, own, sums[section])

    for_rows(workers, len(rows)).run(add_up, bundles.sections, "Adding up")
    sums //= np.maximum(sums.max(axis=0), -sums.min(axis=0)) // _LARGEST_FEATURE + 1
    return np.concatenate([np.ones((len(sums), 1), np.int32), sums], axis=1, dtype=np.int32)


@kernel
def _multiply(row: Factors, features: NDArray[np.intp], out: NDArray[Any]) -> None:
    for at in range(len(features)):
        out[at] = row[np.uint64(features[at, 0])] * row[np.uint64(features[at, 1])]


@kernel
def _add_rows(
    factors: Factors,
    features: NDArray[np.intp],
    rows: NDArray[np.intp],
    bounds: NDArray[np.intp],
    own: NDArray[np.int16],
    sums: NDArray[np.int64],
) -> None:
    """Gather a bundle's rows as columns, so that each feature is a product of two vectors."""
    for bundle in range(len(sums)):
        size = bounds[bundle + 1] - bounds[bundle]
        for at in range(size):
            row = factors[rows[bounds[bundle] + at]]
            for factor in range(len(row)):
                own[factor, at] = row[factor]
        for feature in range(len(features)):
            first, second = own[features[feature, 0]], own[features[feature, 1]]
            total = np.int64(0)
            for at in range(size):
                total += np.int32(first[at] * second[at])
            sums[bundle, feature] = total


@kernel
def _add_sums(factors: Factors, features: NDArray[np.intp], labels: Labellings, sums: Sums) -> None:
    """Take `WIDTH` features at a time, which stay in registers while each lane adds them."""
    n_lanes, n_groups = sums.shape[:2]
    products = np.zeros((1, WIDTH), np.int32)
    partial = np.empty((n_lanes * n_groups, WIDTH), np.int32)
    for start in range(0, len(features), WIDTH):
        some, partial[:] = features[start : start + WIDTH], 0
        for bundle in range(len(labels)):
            _multiply(factors[bundle], some, products[0])
            term = load(products, 0)
            for lane in range(n_lanes):
                own = lane * n_groups + labels[bundle, lane]
                store(partial, own, add(load(partial, own), term))
        for lane in range(n_lanes):
            for group in range(n_groups):
                for at in range(len(some)):
                    sums[lane, group, start + at] += partial[lane * n_groups + group, at]


@kernel
def _add_law(
    factors: Factors,
    features: NDArray[np.intp],
    first_row: NDArray[np.intp],
    counts: NDArray[np.int64],
    mean: Floats,
    variance: Floats,
) -> None:
    """Add up, over the strata, the moments of sums that are drawn without replacement."""
    products, first = np.empty(len(features), np.int32), np.empty(len(features), np.int32)
    total, squares = np.empty(len(features)), np.empty(len(features))
    for block in range(len(counts)):
        size, total[:], squares[:] = first_row[block + 1] - first_row[block], 0, 0
        # From the first row, so that a feature that is constant has a variance of exactly 0.
        _multiply(factors[first_row[block]], features, first)
        for row in range(first_row[block], first_row[block + 1]):
            _multiply(factors[row], features, products)
            for at in range(len(products)):
                total[at] += products[at] - first[at]
                squares[at] += float(products[at] - first[at]) ** 2
        for group in range(counts.shape[1]):
            rows = counts[block, group]
            for at in range(len(products) if rows else 0):
                spread = (squares[at] - total[at] ** 2 / size) / max(size - 1, 1)
                mean[group, at] += rows * (first[at] + total[at] / size)
                variance[group, at] += rows * (1 - rows / size) * spread


# Differences between the groups in the columns' location, scale and correlation.
#
# Each is a sum of squared standardised differences in some *features*: normal scores and marks of
# categories or gaps, squares of scores, and products of two scores.

LOCATION, SCALE, CORRELATION = range(3)
_STEPS_A_DEVIATION = 128
_MOST_SCORES = 2**14  # Of more values, neighbours share one, as most would once rounded.
_MOST_PAIRS = 190
_RAREST_MARKED = 1 / 50  # A rarer category or gap is left to the rules.


@dataclass(frozen=True, eq=False)
class Moments:
    """The features, with the kind of each and its column in the data, which is -1 if it has two."""

    features: FeatureSums
    kinds: NDArray[np.intp]
    columns: NDArray[np.intp]

    @classmethod
    def of(
        cls,
        pool: Pool,
        bundles: Bundles,
        columns: Sequence[RankedColumn],
        sources: NDArray[np.intp],
        random: np.random.Generator,
        workers: Workers,
    ) -> "Moments":
        """Choose the features. Of many pairs of columns, a random few are taken."""

        def by_row(column: RankedColumn) -> list[tuple[NDArray[np.int16], bool]]:
            return [(own.take(column.codes), is_score) for own, is_score in factors_of(column)]

        factors, listed, scored = [], [], []
        found = for_rows(workers, len(pool.order)).map(by_row, columns, "Scoring")
        for column, own in zip(columns, found, strict=True):
            for factor, is_score in own:
                factors.append(factor)
                listed.append((0, len(factors), LOCATION, sources[column.position]))
                if is_score:
                    scored.append(len(factors))
                if is_score and column.n_values > 2:
                    listed.append((len(factors), len(factors), SCALE, sources[column.position]))
        listed += [(*pair, CORRELATION, -1) for pair in _some_pairs(scored, random)]
        table = np.array(listed, dtype=np.intp).reshape(-1, 4)
        features = FeatureSums.of(pool, bundles, factors, table[:, :2].tolist(), workers)
        return cls(features, table[:, 2], table[:, 3])

    def statistics(self, sums: Sums) -> Floats:
        """Return location, scale, correlation, and the greatest square of a single column."""
        totals, own = np.zeros((CORRELATION + 2, len(sums))), self.features
        _add_squares(sums, own.mean, own.weight, self.kinds, totals)
        return totals

    def by_column(self, sums: Sums, n_columns: int) -> Floats:
        """Return each column's greatest square, in the first labelling."""
        greatest = np.zeros(n_columns + 1)
        np.maximum.at(greatest, self.columns, self.features.terms(sums)[0].sum(axis=0))
        return greatest[:-1]


def factors_of(column: RankedColumn) -> Iterator[tuple[NDArray[np.int16], bool]]:
    """Yield a value for each code, and whether those are scores and not marks."""
    marked = np.flatnonzero(column.sizes >= _RAREST_MARKED * len(column.codes))
    if column.n_values == 2 or (column.n_values > 2 and not column.is_nominal):
        step = -(-column.n_values // _MOST_SCORES)
        sizes = np.add.reduceat(column.sizes[:-1], np.arange(0, column.n_values, step))
        scores = ndtri((np.cumsum(sizes) - sizes / 2) / sizes.sum())
        scores -= np.average(scores, weights=sizes)
        scores *= _STEPS_A_DEVIATION / np.average(scores**2, weights=sizes) ** 0.5
        whole = scores.round().clip(-LARGEST_FACTOR, LARGEST_FACTOR).astype(np.int16)
        yield np.append(whole.repeat(step)[: column.n_values], np.int16(0)), True
        marked = marked[marked == column.n_values]
    for code in marked:
        yield (np.arange(len(column.sizes)) == code).astype(np.int16), False


def _some_pairs(factors: list[int], random: np.random.Generator) -> list[tuple[int, int]]:
    if len(factors) * (len(factors) - 1) <= 2 * _MOST_PAIRS:
        return list(combinations(factors, 2))
    drawn = (sorted(random.choice(factors, 2, replace=False).tolist()) for _ in range(_MOST_PAIRS))
    return sorted({(first, second) for first, second in drawn})


@kernel
def _add_squares(
    sums: Sums, mean: Floats, weight: Floats, kinds: NDArray[np.intp], totals: Floats
) -> None:
    for at in range(len(kinds)):
        for lane in range(len(sums)):
            square = 0.0
            for group in range(len(mean)):
                square += (sums[lane, group, at] - mean[group, at]) ** 2 * weight[group, at]
            totals[kinds[at], lane] += square
            if kinds[at] != CORRELATION:
                totals[-1, lane] = max(totals[-1, lane], square)


_ENDS = (0.2, 0.5)  # The shares of a covariate's lowest and highest rows that make a subgroup.
_SMALLEST_SUBGROUP = 0.05
_MOST_SUBGROUPS = 96


@dataclass(frozen=True, eq=False)
class ShiftFactors:
    """For each subject: its outcomes, the same in each subgroup, and the marks of those.

    ``columns`` has the position of each outcome's column.
    """

    factors: list[NDArray[np.int16]]
    columns: list[int]

    @classmethod
    def of(cls, data: Grouped, blocks: NDArray[np.int32]) -> "ShiftFactors":
        """Centre each in the subjects' blocks."""
        own = [
            (at, quantity.values)
            for at, column in enumerate(data.table.columns)
            for quantity in quantities(column)
        ]
        covariates = rank_columns(data.covariates) if data.covariates else []
        cuts = [(column, mark) for column in covariates for mark in _subgroups(column)]
        cells = [(values, *cut) for _, values in own for cut in cuts]
        kept = np.linspace(0, len(cells) - 1, min(len(cells), _MOST_SUBGROUPS), dtype=int)

        def centred(values: Floats) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
            values = values if data.units is None else means_by(data.units, values)
            residuals = np.nan_to_num(values - means_by(blocks, values)[blocks])
            size = max(np.abs(residuals).max(), 1e-12 * np.abs(np.nan_to_num(values)).max(), 1e-300)
            whole = np.rint(residuals / size * LARGEST_FACTOR)
            return whole.astype(np.int16), (~np.isnan(values)).astype(np.int16)

        inside = [
            centred(np.where(mark[column.codes], values, np.nan))
            for values, column, mark in (cells[at] for at in kept)
        ]
        overall = [centred(values)[0] for _, values in own]
        factors = [*overall, *(each[0] for each in inside), *(each[1] for each in inside)]
        return cls(factors, [at for at, _ in own])


@dataclass(frozen=True, eq=False)
class Shifts:
    """Measures labellings by the greatest shift of an outcome, and by that in any subgroup."""

    features: FeatureSums
    columns: list[int]

    @classmethod
    def of(cls, pool: Pool, bundles: Bundles, own: ShiftFactors, workers: Workers) -> "Shifts":
        """Make each factor a feature."""
        pairs = [(0, at) for at in range(1, len(own.factors) + 1)]
        return cls(FeatureSums.of(pool, bundles, own.factors, pairs, workers), own.columns)

    def statistics(self, sums: Sums) -> Floats:
        """Return the greatest square in a subgroup, and the greatest overall."""
        overall, inside, _ = self._parts(self.features.terms(sums))
        held, expected = (self._parts(each)[2] for each in (sums, self.features.mean))
        # Given a subgroup's own rows of each group, or else imbalance would be taken for an effect.
        size = held.sum(axis=1, keepdims=True)
        spread, usual = held * (size - held), expected * (size - expected)
        # Never scaled up, since the mean of a group's few rows has heavier tails than a normal.
        inside = inside * np.minimum(usual / spread.clip(1), 1)
        return np.array([each.sum(axis=1).max(axis=1, initial=0) for each in (inside, overall)])

    def by_column(self, sums: Sums, n_columns: int) -> Floats:
        """Return each column's greatest square, in the first labelling."""
        greatest = np.zeros(n_columns)
        np.maximum.at(
            greatest, self.columns, self._parts(self.features.terms(sums))[0][0].sum(axis=0)
        )
        return greatest

    def _parts(self, values: Floats | Sums) -> list[Floats]:
        first = len(self.columns)
        return np.split(values.astype(float), [first, (first + values.shape[-1]) // 2], axis=-1)


def _subgroups(column: RankedColumn) -> Iterator[Mask]:
    """Yield the codes of each common category, or of each end of an ordered column."""
    codes = np.arange(len(column.sizes))
    marks = [codes == column.n_values]
    if column.is_nominal or column.n_values <= 2:
        is_common = column.sizes[:-1] >= _SMALLEST_SUBGROUP * len(column.codes)
        marks += [codes == code for code in np.flatnonzero(is_common)]
    else:
        ranks = np.append(column.mid_ranks, np.nan)
        marks += [ranks < end for end in _ENDS] + [ranks > 1 - end for end in _ENDS]
    for mark in marks:
        if _SMALLEST_SUBGROUP <= column.sizes @ mark / len(column.codes) < 1:
            yield mark
