"""A column's change from one group to another, in words and in the data's units."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.design import Grouped
from cantortrie._compare.regions import GroupShares, farthest_pair
from cantortrie._compare.result import (
    Analysis,
    ColumnChange,
    Verdict,
    bound_as_pvalue,
    joint_pvalue,
)
from cantortrie._core.compiled import kernel
from cantortrie._data.exact import Array, between, exact
from cantortrie._data.table import Column
from cantortrie._data.units import roundest, to_text
from cantortrie._report.wording import group_names, percent
from cantortrie._rules.clauses import Floats, RankedColumn, for_rows

_MOST_NAMED = 3
_LEAST_BESIDE_LARGEST = 1 / 3
_FEWEST_FOR_NEW = 5  # Rows that a category would be expected to have in the group that lacks it.
_TAIL_SHARE = 0.3
_NEARLY_AS_SURE = 0.7
_TAIL_EVIDENCE = 12.0  # In nats; chance seldom gives any cut so much.
_CUTS_TRIED_FIRST = 256


class _Part(NamedTuple):
    """A phrase, the difference in shares that it tells of, and what chance could make of that."""

    phrase: str
    size: float
    noise: float = 0.0


def describe_change(column: Column, ranked: RankedColumn, weights: Sequence[Floats]) -> str:
    """Name the largest parts of a change, given the weight of each row in the two groups."""
    counts = np.zeros((2, len(ranked.sizes)))
    for own, sums in zip(weights, counts, strict=True):
        _add_by_code(sums, ranked.codes, own)
    gaps = counts[:, -1] / counts.sum(axis=1)
    parts = [_shares_part("missing", gaps, counts)]
    if counts[:, :-1].any(axis=1).all():
        distinct = np.empty(len(ranked.sizes), dtype=column.values.dtype)
        distinct[ranked.codes] = column.values
        values = _TwoSamples(column, distinct[:-1], counts[:, :-1], 1 - gaps)
        is_graded = ranked.n_values > 2 and not ranked.is_nominal
        parts += values.as_quantities() if is_graded else values.as_categories(ranked.is_nominal)
    largest = max(parts, key=lambda part: part.size)
    parts = [part for part in parts if part.size > part.noise] or [largest]
    least = max(_LEAST_BESIDE_LARGEST * max(part.size for part in parts), 1e-12)
    return "; ".join(part.phrase for part in parts if part.size >= least) or "none"


@dataclass(frozen=True, eq=False)
class _TwoSamples:
    """A column's distinct values, rising, and the rows that have each in two groups."""

    column: Column
    values: Array
    counts: Floats
    present: Floats  # The share of each group's rows that have a value.

    @property
    def shares(self) -> Floats:
        return np.asarray(self.counts / self.counts.sum(axis=1, keepdims=True))

    def as_categories(self, is_nominal: bool) -> Iterator[_Part]:
        shares = self.shares * self.present[:, None]
        expected = self.shares[::-1] * self.counts.sum(axis=1, keepdims=True)
        is_absent = (self.counts == 0) & (expected >= _FEWEST_FOR_NEW) & is_nominal
        change = np.abs(shares[1] - shares[0]).round(12)
        by_change = np.argsort(-change, kind="stable")
        for label, absent in zip(("new", "gone"), is_absent, strict=True):
            if len(codes := by_change[absent[by_change]]):
                names = ", ".join(map(self._name, codes[:_MOST_NAMED]))
                rest = f" and {len(codes) - _MOST_NAMED:,} more" if len(codes) > _MOST_NAMED else ""
                yield _Part(f"{label}: {names}{rest}", change[codes].sum())
        others = by_change[~is_absent.any(axis=0)[by_change]]
        # Of two values, one tells all.
        for code in sorted(others)[-1:] if len(self.values) == 2 else others[:2]:
            is_named = self.column.categories or self.values.dtype == bool
            name = self._name(code) if is_named else f"equal to {self._name(code)}"
            yield _shares_part(f"{name}:", shares[:, code], self.counts)

    def as_quantities(self) -> Iterator[_Part]:
        """Give the medians or the spread if they show the change, and a tail that stands out."""
        below = np.cumsum(self.shares, axis=1)
        gaps, middle = below[1] - below[0], int((below[0] + below[1]).searchsorted(1.0))
        size, phrases = float(np.ptp(gaps)), []
        if np.abs(gaps[max(middle - 1, 0) : middle + 1]).max() >= size / 2:
            before, after = self._quantiles(below, 0.5)
            phrases += [f"median {before} to {after}"] * (before != after)
        elif min(gaps.max(), -gaps.min()) >= size / 4:
            ends = self._quantiles(below, 0.1, 0.9)
            phrases += ["middle 80% [{}, {}] to [{}, {}]".format(*ends)] * (ends[:2] != ends[2:])
        noise = _noise(0.5, self.counts, 4.6)  # Kuiper's test at 0.001.
        yield from (_Part(phrase, size, noise) for phrase in phrases)
        if cuts := self._tail(below):
            yield _Part(self._beyond(below, *cuts), size)
        elif not phrases:
            widest = int(np.abs(gaps[:-1]).argmax())
            yield _Part(self._beyond(below, widest, widest), size, noise)

    def _tail(self, below: Floats) -> tuple[int, int] | None:
        """If the surest cut lies in a tail, return the outer range of those nearly as sure."""
        sizes = self.counts.sum(axis=1)
        # Some evenly spaced cuts show which of the others are too weak to matter.
        some = below[:, :: 1 + below.shape[1] // _CUTS_TRIED_FIRST].copy()
        floor = _NEARLY_AS_SURE * max(_evidence(some, sizes, 0.0).max(), _TAIL_EVIDENCE)
        evidence = _evidence(below, sizes, floor)[:-1]
        best = int(evidence.argmax())
        own = below[:, best]
        pooled = sizes @ own / sizes.sum()
        if evidence[best] < _TAIL_EVIDENCE or min(pooled, 1 - pooled) > _TAIL_SHARE:
            return None
        near = np.flatnonzero(evidence >= _NEARLY_AS_SURE * evidence[best])
        outer = near[near >= best] if pooled > 0.5 else near[near <= best][::-1]
        first, last = sorted((int(outer[len(outer) // 2]), int(outer[-1])))
        # Out there the ratio of the shares is greater, unless one group has no rows at all.
        return (first, last) if 0 < own.min() <= own.max() < 1 - 1e-12 else (best, best)

    def _beyond(self, below: Floats, first: int, last: int) -> str:
        """Give the shares on the smaller side of the roundest cut among some."""
        name = self._name(last)
        if not self.column.categories:
            least, field = exact(self.values[first]), self.column.field
            cut = roundest(least, exact(self.values[last + 1]), field)
            last = first + int(between(self.values[first : last + 1], least, cut).sum()) - 1
            name = to_text(cut, field)
        shares = below[:, last].round(12)
        if shares.mean() < 0.5:
            return f"up to {name}: {_step(shares * self.present)}"
        return f"above {name}: {_step((1 - shares) * self.present)}"

    def _quantiles(self, below: Floats, *levels: float) -> list[str]:
        ends = [own.searchsorted([at - 1e-9, at + 1e-9]) for own in below for at in levels]
        if self.column.categories:
            return [self._name(low) for low, _ in ends]
        middles = [(exact(self.values[low]) + exact(self.values[high])) / 2 for low, high in ends]
        return [to_text(each, self.column.field) for each in _rounded(middles, self.column)]

    def _name(self, code: int) -> str:
        value = self.values[code]
        if self.column.categories:
            return str(self.column.categories[value])
        return str(value) if self.values.dtype == bool else to_text(exact(value), self.column.field)


@kernel
def _add_by_code(sums: Floats, codes: NDArray[np.int32], weights: Floats) -> None:
    for row in range(len(codes)):
        if weights[row]:
            sums[codes[row]] += weights[row]


@kernel
def _evidence(below: Floats, sizes: Floats, floor: float) -> Floats:
    """Return each cut's log-likelihood ratio, or 0 where it is plainly under a floor."""
    evidence = np.zeros(below.shape[1])
    for cut in range(len(evidence)):
        shares = min(below[0, cut], 1.0), min(below[1, cut], 1.0)
        pooled = (sizes[0] * shares[0] + sizes[1] * shares[1]) / (sizes[0] + sizes[1])
        pooled = min(max(pooled, 1e-12), 1 - 1e-12)
        # A relative entropy is at most the squared difference over twice the lesser variance.
        variance = min(shares[0] * (1 - shares[0]), shares[1] * (1 - shares[1]))
        squares = sizes[0] * (shares[0] - pooled) ** 2 + sizes[1] * (shares[1] - pooled) ** 2
        if squares >= 2 * variance * floor:
            for side in range(2):
                for own, usual in ((shares[side], pooled), (1 - shares[side], 1 - pooled)):
                    evidence[cut] += sizes[side] * own * math.log(own / usual) if own > 0 else 0
    return evidence


def _shares_part(name: str, shares: Floats, counts: Floats) -> _Part:
    noise = _noise(shares.mean(), counts, 3)
    return _Part(f"{name} {_step(shares)}", abs(shares[1] - shares[0]), noise)


def _noise(share: float, counts: Floats, deviations: float) -> float:
    return deviations * math.sqrt(share * (1 - share) * (1 / counts.sum(axis=1)).sum())


def _step(shares: Floats) -> str:
    before, after = map(percent, shares.round(9))
    if before == after:
        before, after = (f"{share:.2%}" for share in shares)
    return f"{before} to {after}"


def _rounded(quantities: list[Fraction], column: Column) -> list[Fraction]:
    """Keep enough digits to show how far apart some quantities are."""
    span = max(quantities) - min(quantities)
    if not span:
        return quantities
    if column.field.kind != "number":
        return [roundest(q - span / 100, q + span / 100, column.field, q) for q in quantities]
    power = math.floor(math.log10(span.numerator) - math.log10(span.denominator)) - 2
    step = Fraction(10) ** (min(power, 0) if power < 6 else power)
    return [round(each / step) * step for each in quantities]


_MOST_BINS = 4096
_COMMON_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class HistogramShares:
    """`GroupShares` for one column on Dask, from each group's count of each of its values."""

    counts: Floats
    sizes: NDArray[Any]

    def excess(self, cells: NDArray[Any], n_cells: int) -> Floats:
        """Return each group's share of each cell, less the share of all the groups together."""
        held = np.array([np.bincount(cells, counts, n_cells) for counts in self.counts])
        return np.asarray(held / self.sizes[:, None] - held.sum(axis=0) / self.sizes.sum())

    def weights(self, first: int, second: int) -> list[Floats]:
        """Return two groups' counts, with which each value stands for its rows."""
        return [self.counts[first], self.counts[second]]


Shares = GroupShares | HistogramShares


def column_changes(
    data: Grouped, pvalues: Floats, log_bounds: dict[int, float], verdict: Verdict
) -> tuple[ColumnChange, ...]:
    """Describe every column, most changed first.

    ``pvalues`` has each column's p-value from the permutations, and ``log_bounds`` the logarithm
    of that of its best single condition.
    """
    shares = GroupShares(data)
    weights = lru_cache(1)(shares.weights)  # Most columns describe the same two groups.

    def describe(ranked: RankedColumn) -> ColumnChange:
        bound = bound_as_pvalue(log_bounds.get(at := ranked.position, 0))
        pvalue = joint_pvalue(float(pvalues[at]), bound, verdict.is_exhaustive)
        return describe_column(data.table.columns[at], ranked, shares, weights, pvalue)

    varying = list(for_rows(data.workers, len(data.table)).map(describe, data.ranked, "Columns"))
    return as_reported(varying, data.table.schema.names, data.groups.classes, verdict)


def describe_column(
    column: Column,
    ranked: RankedColumn,
    shares: Shares,
    weights: Callable[[int, int], Sequence[Floats]],
    pvalue: float,
) -> ColumnChange:
    """Find the two groups that differ most in a column, and say how they differ."""
    distance, first, second = column_distance(ranked, shares)
    change = describe_change(column, ranked, weights(first, second))
    return ColumnChange(column.name, distance, pvalue, change, (first, second))


def columns_by_reference(
    data: Grouped, pairs: Sequence[Analysis], verdict: Verdict
) -> tuple[ColumnChange, ...]:
    """Describe each column by the group farthest from the reference, significant ones first."""
    names, changes = group_names(data.groups.classes), []
    for analysis in pairs:
        pair = first, second = tuple(map(data.groups.code_of, analysis.groups))
        for each in analysis.columns:
            prefix = "" if each.change == "none" else f"{names[first]} to {names[second]}: "
            pvalue = min(1.0, max(verdict.pvalue, len(pairs) * each.pvalue))
            changes.append(replace(each, pvalue=pvalue, change=prefix + each.change, pair=pair))
    best: dict[object, ColumnChange] = {}
    for each in sorted(changes, key=lambda each: (each.pvalue > verdict.alpha, -each.distance)):
        best.setdefault(each.name, each)
    return tuple(sorted(best.values(), key=lambda each: -each.distance))


def as_reported(
    varying: Sequence[ColumnChange], columns: Sequence[Any], groups: Sequence[Any], verdict: Verdict
) -> tuple[ColumnChange, ...]:
    """Hold the columns that vary to the verdict, add the others, and put the most changed first."""
    names = group_names(groups)
    changes = {column: ColumnChange(column, 0.0, 1.0, "none") for column in columns}
    for own in varying:
        first, second = own.pair
        between = f"{names[first]} to {names[second]}: " if len(names) > 2 else ""
        # No column has changed unless the groups differ, and if they do, the only one has.
        pvalue = verdict.pvalue if len(varying) == 1 else max(own.pvalue, verdict.pvalue)
        changes[own.name] = replace(own, pvalue=pvalue, change=between + own.change)
    return tuple(sorted(changes.values(), key=lambda c: (-c.distance, c.pvalue, str(c.name))))


def column_distance(column: RankedColumn, shares: Shares) -> tuple[float, int, int]:
    """Return the distance of the two groups that differ most in a column, and those two."""
    if column.is_nominal:
        return farthest_pair(_without_noise(column, shares), shares.sizes)
    bins = np.arange(column.n_values)
    if column.n_values > _MOST_BINS:
        bins = (column.mid_ranks * _MOST_BINS).astype(np.intp)
    bins = np.append(bins, bins[-1] + 1)
    return farthest_pair(
        shares.excess(bins.take(column.codes), bins[-1] + 1), shares.sizes, _widest_range
    )


def _widest_range(differences: Floats) -> Floats:
    """Take the range of values that differs most, with the gaps or without (Kuiper, 1960)."""
    below = np.cumsum(differences[:, :-1], axis=1)
    below, gaps = np.column_stack([np.zeros(len(below)), below]), differences[:, -1]
    rise = (below - np.minimum.accumulate(below, axis=1)).max(axis=1) + np.maximum(gaps, 0)
    fall = (np.maximum.accumulate(below, axis=1) - below).max(axis=1) + np.maximum(-gaps, 0)
    return np.asarray(np.maximum(rise, fall))


def _without_noise(column: RankedColumn, shares: Shares) -> Floats:
    """Pool the rare categories that could differ by chance, or ids would always be far apart."""
    sizes = shares.sizes
    is_kept = column.sizes > np.sort(np.append(column.sizes, 0))[-_MOST_BINS:][0]
    bins = np.where(is_kept, np.cumsum(is_kept), 0)
    by_bin = shares.excess(bins.take(column.codes), is_kept.sum() + 1)
    pooled = np.bincount(bins, column.sizes) / column.sizes.sum()
    variances = pooled * (1 / sizes - 1 / sizes.sum())[:, None]
    stands_out = (by_bin**2 > 2 * math.log(by_bin.size) * variances).any(axis=0)
    stands_out |= pooled >= _COMMON_SHARE
    return np.column_stack([by_bin[:, stands_out], by_bin[:, ~stands_out].sum(axis=1)])
