"""The conditions on one fitted column that hold a given value, which need not be a fitted one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._data.exact import comparable, exact, limit
from cantortrie._data.table import Column, Field, Table
from cantortrie._data.units import roundest
from cantortrie._rules.clauses import Floats, Mask, RankedColumn, Test
from cantortrie._rules.histograms import Integers
from cantortrie._rules.regions import all_of
from cantortrie._tree.box import Box, Choice, Condition, Interval

# Two cuts that touch a value would isolate any row. So the search sets a cut back by a share of
# the column's spread, but never so far that its rows grow by more than a share.
_ROOM_IN_SPREADS, _ROOM_IN_ROWS = Fraction(1, 10), 0.25
_ROUND_LEVELS = np.arange(1, 5)  # Wider conditions hold a half, a quarter, ... of the values.
_SLICES = 32  # Of a column, with equally many distinct values.
_ROUNDING = 0.1  # The share by which a rule's rows may grow for the sake of a rounder cut.


class Span(NamedTuple):
    """A condition, as the fitted codes ``first:stop`` that pass it and the rows that have them."""

    test: Test
    first: int
    stop: int
    size: int


class Place(NamedTuple):
    """A quantity, a category or None for a gap. ``first:stop`` is its code, if it has one."""

    value: Any
    first: int
    stop: int


class FittedColumn:
    """A ranked column among whose values new ones can be placed exactly."""

    def __init__(self, column: Column, field: Field) -> None:
        ranked = RankedColumn.of(column, 0)
        self.codes, self._n_values = ranked.codes, ranked.n_values
        self.whole = replace(all_of(column), field=field)
        self._below = np.append(0, np.cumsum(ranked.sizes))
        distinct = np.empty(len(ranked.sizes), column.values.dtype)
        distinct[ranked.codes] = column.values
        self._distinct = distinct[:-1]
        self._keys = comparable(self._distinct)
        chosen = self.whole.chosen if isinstance(self.whole, Choice) else ()
        self._code_of = {category: code for code, category in enumerate(chosen)}
        self._category_sizes = np.sort(ranked.sizes[: len(chosen)])
        self._is_ordered = bool(self._n_values) and not chosen
        self._spread = self._middle_range() if self._is_ordered else Fraction(0)

    def place(self, column: Column, row: int) -> Place:
        """Find a row's value among the fitted ones."""
        if column.missing is not None and column.missing[row]:
            return Place(None, self._n_values, self._n_values + 1)
        if column.field.kind == "category":
            category = column.categories[column.values[row]]
            code = self._code_of.get(category)
            return Place(category, 0, 0) if code is None else Place(category, code, code + 1)
        value = exact(column.values[row])
        return Place(value, self._rank(value, upper=False), self._rank(value, upper=True))

    def spans(self, place: Place, n_own: int) -> list[Span]:
        """List the conditions that hold a value and keep out a fitted row.

        ``n_own`` is 1 if the value's row is among the fitted. Sizes leave it out.
        """
        below, n_values = self._below, self._n_values
        found = [(Test.PRESENT, 0, n_values)]
        if place.value is None:
            found = [(Test.MISSING, place.first, place.stop)]
        elif self._code_of:
            found.append((Test.AMONG, place.first, place.stop))
        elif self._is_ordered:
            found += [(Test.ABOVE, first, n_values) for first in self._lower_cuts(place, n_own)]
            found += [(Test.AT_MOST, 0, stop) for stop in self._upper_cuts(place, n_own)]
        return [
            Span(test, first, stop, size - n_own)
            for test, first, stop in found
            if (size := int(below[stop] - below[first])) < below[-1]
        ]

    def n_as_rare(self, span: Span) -> int:
        """Count the categories at least as rare as a span's own, with it. Other spans give 1."""
        if span.test != Test.AMONG:
            return 1
        n_fitted = int(self._category_sizes.searchsorted(span.size + 1, side="right"))
        return n_fitted + (span.first == span.stop)

    def clearance(self, place: Place, span: Span) -> Fraction | float:
        """Return how many spreads lie between a value and the nearest that a span keeps out."""
        if span.test not in (Test.ABOVE, Test.AT_MOST) or not self._spread:
            return np.inf
        nearest = self._value(span.first - 1 if span.test == Test.ABOVE else span.stop)
        return Fraction(abs(place.value - nearest) / self._spread)

    def passes(self, span: Span) -> Mask:
        """Tell which fitted rows meet a condition."""
        return (self.codes >= span.first) & (self.codes < span.stop)

    def narrow(
        self, condition: Condition, place: Place, span: Span, others: Mask
    ) -> tuple[Condition, Span]:
        """Add a span to a condition, given who passes the rest of the rule. Its cut may move."""
        if span.test == Test.MISSING:
            if isinstance(condition, Choice):
                return replace(condition, chosen=(), others=condition.chosen, missing=True), span
            return replace(condition, missing=True, only_missing=True), span
        if self._below[-1] > self._below[-2]:
            condition = replace(condition, missing=False)
        if isinstance(condition, Choice):
            if span.test == Test.AMONG:
                rest = condition.chosen[: span.first] + condition.chosen[span.stop :]
                condition = replace(condition, chosen=(place.value,), others=rest)
            return condition, span
        if span.test == Test.PRESENT:
            return replace(condition, only_missing=False), span
        return self._with_cut(condition, place, span, others)

    def _lower_cuts(self, place: Place, n_own: int) -> list[int]:
        """List the first codes of a close condition and of the wider ones with round ranks."""
        below, n_present = self._below, self._below[self._n_values]
        more = int(_ROOM_IN_ROWS * (n_present - below[place.first] - n_own))
        close = max(
            int(below.searchsorted(below[place.first] - more)),
            self._rank(place.value - self._spread * _ROOM_IN_SPREADS, upper=False),
        )
        wider = below.searchsorted(n_present - (n_present >> _ROUND_LEVELS)).tolist()
        return sorted({close, *(first for first in wider if first < close)} - {0})

    def _upper_cuts(self, place: Place, n_own: int) -> list[int]:
        """Mirror `_lower_cuts`: list the codes at which the conditions stop."""
        below, n_present = self._below, self._below[self._n_values]
        more = int(_ROOM_IN_ROWS * (below[place.stop] - n_own))
        close = min(
            int(below.searchsorted(below[place.stop] + more, side="right")) - 1,
            self._rank(place.value + self._spread * _ROOM_IN_SPREADS, upper=True),
        )
        wider = (below.searchsorted(n_present >> _ROUND_LEVELS, side="right") - 1).tolist()
        return sorted({close, *(stop for stop in wider if stop > close)} - {self._n_values})

    def _with_cut(
        self, interval: Interval, place: Place, span: Span, others: Mask
    ) -> tuple[Interval, Span]:
        """Put the roundest cut between the value and the rows that must stay out."""
        value, codes, is_above = place.value, self.codes[others], span.test == Test.ABOVE
        codes = codes[codes < self._n_values]
        is_out = codes < span.first if is_above else codes >= span.stop
        outside = np.sort(codes[is_out])[:: -1 if is_above else 1]
        spare = min(int(_ROUNDING * (len(codes) - len(outside))), len(outside) // 10)
        nearest = span.first - 1 if is_above else span.stop
        end = self._value(outside[spare] if len(outside) else nearest)
        cut = roundest(min(end, value), max(end, value), interval.field)
        rank = self._rank(cut, upper=True)
        interval = replace(
            interval, low=min(interval.low, value), high=max(interval.high, value),
            is_boolean=interval.is_boolean and value in (0, 1),
        )  # fmt: skip
        if is_above:
            return replace(interval, low=cut, low_is_cut=True), span._replace(first=rank)
        return replace(interval, high=cut, high_is_cut=True), span._replace(stop=rank)

    def _value(self, code: int) -> Fraction:
        return exact(self._distinct[code])

    def _rank(self, quantity: Fraction, *, upper: bool) -> int:
        """Count the distinct values up to a quantity, or else those below it."""
        if not self._n_values:
            return 0
        key = limit(self._distinct.dtype, quantity, upper=upper)
        if self._keys.dtype.kind == "i" and not -(2**63) <= key < 2**63:  # NumPy would round it.
            return self._n_values if key > 0 else 0
        return int(self._keys.searchsorted(key, side="right" if upper else "left"))

    def _middle_range(self) -> Fraction:
        """Return the range of the middle half of the distinct values, which ties cannot shrink.

        A void between clusters would stretch it, so it is at most half the slices at their median.
        """
        quarter, last = self._n_values // 4, self._n_values - 1
        middle = self._value(last - quarter) - self._value(quarter)
        if last < _SLICES:
            return middle
        ends = [self._value(at * last // _SLICES) for at in range(_SLICES + 1)]
        return min(middle, median(high - low for low, high in pairwise(ends)) * _SLICES / 2)


# The search for a short rule that holds one row and few of the fitted ones.
#
# Each column offers only a few conditions, so a rule is a choice among sets of bits.

Bits = NDArray[np.uint64]

_WIDTH = 32
_PRIOR_ROWS = 0.5  # Added to a count, so that an empty box has a finite loss.
_FEW_ROWS, _FEW_SHARE = 5, 0.005  # Beyond the greater of these, more rows cost double.
_CONDITION_LENGTH = 2.5  # In nats.


class RowExplainer:
    """Ranks a table once, and then finds the rules of any rows."""

    def __init__(self, fitted: Table) -> None:
        self._columns = list(map(FittedColumn, fitted.columns, fitted.schema.fields))
        self._n_rows, self._named = len(fitted), fitted.named

    def explain(self, rows: Table, row: int, max_conditions: int) -> tuple[Box, int]:
        """Return the box of one row of a matched table, and count the fitted rows inside."""
        columns = self._columns
        places = [own.place(new, row) for own, new in zip(columns, rows.columns, strict=True)]
        n_own = int(self._is_fitted(places))
        offers = [(at, s) for at, c in enumerate(columns) for s in c.spans(places[at], n_own)]
        # The search takes the first of equal rules: the one whose row stands furthest out.
        offers.sort(key=lambda o: (o[1].size, -columns[o[0]].clearance(places[o[0]], o[1])))
        bits = np.zeros((len(offers), -(-self._n_rows // 64)), dtype=np.uint64)
        for own, (at, span) in zip(bits.view(np.uint8), offers, strict=True):
            own[: -(-self._n_rows // 8)] = np.packbits(columns[at].passes(span))
        sizes = np.array([span.size for _, span in offers])
        n_as_rare = np.array([columns[at].n_as_rare(span) for at, span in offers])
        lengths = _lengths(sizes, n_as_rare, self._n_rows)
        chosen = rarest(
            bits, lengths, n_own, max_conditions, max(_FEW_ROWS, _FEW_SHARE * self._n_rows)
        )
        return self._box([offers[at] for at in chosen], places)

    def _is_fitted(self, places: Sequence[Place]) -> bool:
        if any(place.first == place.stop for place in places):
            return False
        alike = np.flatnonzero(self._columns[0].codes == places[0].first)
        for column, place in zip(self._columns, places, strict=True):
            alike = alike[column.codes[alike] == place.first]
        return bool(len(alike))

    def _box(self, rule: Sequence[tuple[int, Span]], places: Sequence[Place]) -> tuple[Box, int]:
        conditions = [column.whole for column in self._columns]
        passes = [self._columns[at].passes(span) for at, span in rule]
        for step, (at, span) in enumerate(rule):
            column, others = self._columns[at], self._all(passes[:step] + passes[step + 1 :])
            conditions[at], moved = column.narrow(conditions[at], places[at], span, others)
            passes[step] = column.passes(moved)
        box = Box(tuple(conditions), named=self._named, is_bounded=False)
        return box, int(np.count_nonzero(self._all(passes)))

    def _all(self, masks: Sequence[Mask]) -> Mask:
        return np.asarray(np.all([np.ones(self._n_rows, dtype=bool), *masks], axis=0))


def _lengths(sizes: Integers, n_as_rare: Integers, n_rows: int) -> Floats:
    """Return what each condition costs, in nats, given how many of the rows meet it.

    Wide conditions that few rows meet together are a finding, whereas any row has some narrow
    ones. So a narrow one costs more, but at most double: a value beyond all others then needs no
    second condition. A rare category is no news where many are as rare, as in a column of names.
    """
    surprise = np.log((n_rows + 1) / (sizes + 1))
    rate = min(1.0, _CONDITION_LENGTH / math.log(n_rows + 1))
    return np.asarray(_CONDITION_LENGTH + rate * surprise + np.log(n_as_rare))


def rarest(
    bits: Bits, lengths: Floats, n_own: int, max_conditions: int, few: float
) -> tuple[int, ...]:
    """Choose at least one set, if there is any, for the least length plus log of rows in common."""
    best: tuple[float, tuple[int, ...]] = (math.inf, ())
    beam: list[tuple[int, ...]] = [()]
    for _ in range(min(max_conditions, len(bits))):
        paid = np.array([lengths[list(rule)].sum() for rule in beam])[:, None] + lengths
        # Not even an empty box would make up for the length of the others.
        is_open = paid + math.log(_PRIOR_ROWS) < best[0]
        counts = _count_common(bits, np.array(beam, dtype=np.int64), is_open)
        others = counts - n_own
        losses = np.round(paid + np.log((others + _PRIOR_ROWS) * np.maximum(others / few, 1)), 9)
        grown: dict[tuple[int, ...], float] = {}
        open_at = np.flatnonzero(is_open)
        for at in open_at[np.argsort(losses.flat[open_at], kind="stable")].tolist():
            parent, added = divmod(at, len(bits))
            if added not in beam[parent]:
                grown.setdefault(tuple(sorted((*beam[parent], added))), losses.flat[at])
            if len(grown) == _WIDTH:
                break
        if not grown:
            break
        beam = list(grown)
        if grown[beam[0]] < best[0]:
            best = grown[beam[0]], beam[0]
    return best[1]


@kernel
def _count_common(bits: Bits, rules: Integers, is_open: Mask) -> Integers:
    """Count the rows of each rule with each set added, where that is asked for."""
    counts = np.ones(is_open.shape, dtype=np.int64)
    held = np.empty(bits.shape[1], dtype=np.uint64)
    for rule in range(len(rules)):
        held[:] = ~np.uint64(0)
        for at in rules[rule]:
            held &= bits[at]
        for added in np.flatnonzero(is_open[rule]):
            count, own = 0, bits[added]
            for word in range(len(held)):
                count += _ones(held[word] & own[word])
            counts[rule, added] = count
    return counts


@kernel
def _ones(word: np.uint64) -> int:
    """Count the set bits, in the form that the compiler turns into one instruction."""
    pairs = np.uint64(0x3333333333333333)
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))
