"""The goal of finding where one group has more rows than chance would give it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from cantortrie._core.compiled import kernel
from cantortrie._rules.beam import Clauses, Goal, RuleSpace, Scan, best_rule
from cantortrie._rules.clauses import Floats, Mask, n_of
from cantortrie._rules.histograms import (
    COUNT_BITS,
    COUNT_MASK,
    SWEEPS,
    Binning,
    Bits,
    Integers,
    Sweeps,
    to_mask,
)

_DEVIATIONS_KEPT = 40


def log_factorials(n: int) -> Floats:
    """Tabulate the logarithms of 0! to n!."""
    return np.asarray(gammaln(np.arange(1, n + 2)))


@kernel
def point_surprise(n: int, members: int, held: int, count: int, table: Floats) -> float:
    """Return minus the logarithm of the chance of exactly this count, which bounds `surprise`."""
    u = np.uint64  # Spares the test for a negative index.
    value = table[n] - table[members] - table[n - members] - table[u(held)] - table[u(n - held)]
    value += table[u(count)] + table[u(members - count)] + table[u(held - count)]
    return float(value + table[u(n - members - held + count)])


@kernel
def surprise(n: int, members: int, held: int, count: int, table: Floats, to_beat: float) -> float:
    """Return minus the logarithm of the hypergeometric tail, for a count above its mean.

    Of ``n`` rows, ``members`` are the group's. The region has ``held`` rows, and ``count`` of the
    group's. The sum stops early once it is clear that the result is at most ``to_beat``.
    """
    neither, value = n - members - held + count, point_surprise(n, members, held, count, table)
    if value <= to_beat:
        return float(value)
    total, term, enough = 1.0, 1.0, math.exp(min(value - to_beat, 700.0))
    for more in range(min(members, held) - count):
        term *= (members - count - more) * (held - count - more)
        term /= (count + more + 1) * (neither + more + 1)
        total += term
        if term < 1e-13 * total or total > enough:
            break
    return float(value - math.log(total))


def surprise_in_blocks(blocks: NDArray[np.int64], count: int, table: Floats) -> float:
    """Do the same for a sum of hypergeometric counts. A row of ``blocks`` is n, members, held.

    The laws are tilted until their sum is centred on the count, so that a Fourier transform can
    convolve them without losing a tail of any depth.
    """
    from scipy.optimize import brentq

    kinds, repeats = np.unique(blocks, axis=0, return_counts=True)
    n, members, held = kinds.T
    lowest = np.maximum(members + held - n, 0)
    sizes = np.minimum(members, held) - lowest + 1
    starts, kind = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(kinds)), sizes)
    extra, needed = np.arange(len(kind)) - starts[kind], count - int(repeats @ lowest)
    own, others = lowest[kind] + extra, held[kind] - lowest[kind] - extra
    log_ways = -table[own] - table[members[kind] - own]
    log_ways -= table[others] + table[(n - members)[kind] - others]

    def tilted(tilt: float) -> tuple[Floats, float]:
        logs = log_ways + tilt * extra
        log_sums = np.logaddexp.reduceat(logs, starts)
        return np.exp(logs - log_sums[kind]), float(repeats @ log_sums)

    def shortfall(tilt: float) -> float:
        return float(needed - 0.5 - (repeats[kind] * extra) @ tilted(tilt)[0])

    if shortfall(0) <= 0:
        return 0.0
    tilt = brentq(shortfall, 0, 200)
    laws, log_sum = tilted(tilt)
    centred = extra - np.add.reduceat(laws * extra, starts)[kind]
    deviation = math.sqrt((repeats[kind] * centred**2) @ laws)
    period = 2 * int(_DEVIATIONS_KEPT * (deviation + 1))
    spectrum = np.ones(period // 2 + 1, dtype=complex)
    for at in np.flatnonzero(sizes > 1):
        law = laws[starts[at] : starts[at] + sizes[at]]
        folded = np.bincount(np.arange(len(law)) % period, law, period)
        spectrum *= np.fft.rfft(folded) ** repeats[at]
    beyond = np.arange(period // 2)
    tail = np.fft.irfft(spectrum, period)[(needed + beyond) % period] @ np.exp(-tilt * beyond)
    return max(0.0, tilt * needed + tilted(0)[1] - log_sum - math.log(tail))


Rows = NDArray[np.intp]

_TIE = 1e-8  # In nats. Of prefixes that score so nearly alike, the shortest is taken.


@dataclass(frozen=True, eq=False)
class Trial:
    """Each row's group, and how groups were dealt: inside blocks, and to whole units."""

    groups: NDArray[np.int32]
    blocks: NDArray[np.int32] | None = None
    units: NDArray[np.int32] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether each row could have been dealt any other's group."""
        return self.blocks is None and self.units is None

    @cached_property
    def log_factorials(self) -> Floats:
        """The table that tails are computed from."""
        return log_factorials(len(self.groups))

    def excess_of(self, is_member: Mask, among: Mask, held: tuple[int, int]) -> Goal:
        """Seek the members among some rows, in a region whose size is in a range."""
        if self.is_plain:
            n_rows, n_members = n_of(among), n_of(among & is_member)
            return Excess(is_member, n_rows, n_members, held, self.log_factorials)
        searched = np.flatnonzero(among)
        blocks = np.zeros_like(self.groups) if self.blocks is None else self.blocks
        units, firsts, weights = np.empty(0, np.int32), searched, np.ones(len(is_member))
        if self.units is not None:
            units, firsts = self.units, searched[np.unique(self.units[searched], True)[1]]
            weights /= np.bincount(units[searched], minlength=units.max() + 1).clip(1)[units]
        own = (firsts, firsts[is_member[firsts]])
        sizes, members = (np.bincount(blocks[rows], minlength=blocks.max() + 1) for rows in own)
        # Whole numbers have the same sum in any order. These are as fine as a histogram allows.
        scale = min(2**16, 2**30 // max(len(firsts), 1))
        residuals = np.rint(scale * weights * (is_member - (members / sizes.clip(1))[blocks]))
        strata = Strata(is_member, blocks, sizes, members, units, weights)
        return ExcessInBlocks(strata, firsts, residuals.astype(np.int32), held, self.log_factorials)


class Strata(NamedTuple):
    """Rows in blocks, whose ``sizes`` and ``members`` count units. A unit's rows weigh 1 in all.

    ``units`` is empty if each row is one.
    """

    is_member: Mask
    blocks: NDArray[np.int32]
    sizes: Integers
    members: Integers
    units: NDArray[np.int32]
    weights: Floats


@dataclass(frozen=True, eq=False)
class Excess:
    """Evidence is the hypergeometric tail of the members that a rule holds."""

    is_member: Mask
    n_rows: int
    n_members: int
    held: tuple[int, int]
    log_factorials: Floats

    def scan(self, binning: Binning, first: int, stop: int, rows: Bits) -> Scan:
        """Find the best prefix of each sweep, by its exact tail."""
        histogram = binning.tallies.of(first, stop, rows, self.is_member)
        steps = binning.steps(first, stop, histogram, self.n_members / self.n_rows)
        scan, (_, lengths, first_step) = Scan.empty(steps, stop - first), binning.sweeps
        _scan(
            lengths, first_step, first, histogram, self.n_rows, self.n_members, *self.held,
            self.log_factorials, steps, scan.scores, scan.ends,
        )  # fmt: skip
        return scan

    def evidence(self, rows: Mask) -> float:
        """Return minus the logarithm of the tail."""
        held, count = n_of(rows), n_of(rows & self.is_member)
        if count * self.n_rows <= held * self.n_members:
            return 0.0
        return surprise(self.n_rows, self.n_members, held, count, self.log_factorials, -np.inf)


@dataclass(frozen=True, eq=False)
class ExcessInBlocks:
    """Evidence is the tail of a sum of hypergeometric counts, one for each block.

    A unit counts as held if a greater share of its rows is inside than its block's units have on
    average. ``firsts`` has one searched row of each unit.
    """

    strata: Strata
    firsts: Rows
    residuals: NDArray[np.int32]
    held: tuple[int, int]
    log_factorials: Floats

    def scan(self, binning: Binning, first: int, stop: int, rows: Bits) -> Scan:
        """Find the best prefix of each sweep, by an approximate tail."""
        tallies, inside = binning.tallies, to_mask(rows, len(self.residuals)).nonzero()[0]
        histogram = tallies.of(first, stop, rows, self.residuals)
        scan = Scan.empty(binning.steps(first, stop, histogram, 0.0), stop - first)
        bins = tallies.bins[first:stop].take(inside, axis=1).astype(np.uint32)
        _scan_blocks(
            binning.sweeps, bins, tallies.first_bin, first, histogram, inside, self.strata,
            self.held, scan,
        )  # fmt: skip
        return scan

    def evidence(self, rows: Mask) -> float:
        """Return minus the logarithm of the exact tail."""
        is_member, blocks, sizes, members, units, weights = self.strata
        inside = np.flatnonzero(rows)
        if len(units):
            shares = np.bincount(units[inside], weights[inside], len(units))[units[self.firsts]]
            usual = np.bincount(blocks[inside], weights[inside], len(sizes)) / sizes.clip(1)
            inside = self.firsts[shares > usual[blocks[self.firsts]] + 1e-9]
        held = np.bincount(blocks[inside], minlength=len(sizes))
        reached = np.column_stack([sizes, members, held])[held > 0]
        count = int(is_member[inside].sum())
        return surprise_in_blocks(reached, count, self.log_factorials) if count else 0.0


@kernel
def _scan(
    lengths: Floats,
    first_step: Integers,
    first: int,
    histogram: Integers,
    n_rows: int,
    n_members: int,
    fewest: int,
    most: int,
    table: Floats,
    steps: Integers,
    scores: Floats,
    ends: Integers,
) -> None:
    """Sum the tail of the most promising prefix first, which rules out most of the others.

    The arguments are plain arrays, since named tuples would take longer to pass than to scan.
    """
    size = first_step[SWEEPS * first + len(scores)] - first_step[SWEEPS * first]
    bounds, totals, stops = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64)
    for at in range(len(scores)):
        sweep, total, n_kept, top, best = SWEEPS * first + at, 0, 0, 0, -np.inf
        for step in range(first_step[sweep], first_step[sweep + 1]):
            total += histogram[np.uint64(steps[step])]
            held, count = total & COUNT_MASK, total >> COUNT_BITS
            if held > most:
                break
            if held >= fewest and count * n_rows > held * n_members and lengths[step] < np.inf:
                bound = point_surprise(n_rows, n_members, held, count, table) - lengths[step]
                bounds[n_kept], totals[n_kept], stops[n_kept] = bound, total, step + 1
                if bound > best:
                    top, best = n_kept, bound
                n_kept += 1
        best = -np.inf
        for turn in range(-1 if n_kept else 0, n_kept):
            kept = top if turn < 0 else turn
            if turn != top and bounds[kept] > best - _TIE:
                held, count = totals[kept] & COUNT_MASK, totals[kept] >> COUNT_BITS
                length = lengths[stops[kept] - 1]
                to_beat = best + (-_TIE if turn >= 0 and stops[kept] < ends[at] else _TIE)
                score = surprise(n_rows, n_members, held, count, table, to_beat + length) - length
                if score > to_beat + _TIE / 2:
                    best, ends[at] = score, stops[kept]
        scores[at] = best


@kernel
def _scan_blocks(
    sweeps: Sweeps,
    bins: NDArray[np.uint32],
    first_bin: Integers,
    first: int,
    histogram: Integers,
    rows: Rows,
    strata: Strata,
    limits: tuple[int, int],
    scan: Scan,
) -> None:
    """Take in a sweep's rows one by one, and keep up the moments of their count.

    ``bins`` has only the scanned columns and the given rows.
    """
    ends, by_bin = np.empty_like(histogram), np.empty_like(rows)
    is_member, blocks, sizes, members, units, weights = strata
    held_in, held_of = np.zeros(len(sizes)), np.zeros(len(units))
    for at in range(len(scan.scores)):
        column, sweep = first + at // SWEEPS, SWEEPS * first + at
        if at % SWEEPS == 0:
            start, stop = first_bin[column], first_bin[column + 1]
            _sort_by_bin(bins[at // SWEEPS], start, stop, histogram, rows, ends, by_bin)
        held, count, most, mean, variance, best = 0, 0.0, 0.0, 0.0, 0.0, -np.inf
        for step in range(sweeps.first_step[sweep], sweeps.first_step[sweep + 1]):
            end, size = ends[scan.steps[step]], histogram[scan.steps[step]] & COUNT_MASK
            held += size
            if held > limits[1]:
                break
            for row in by_bin[end - size : end]:
                block = blocks[row]
                n, share = sizes[block], members[block] / sizes[block]
                weight, own = 1.0, 0.0
                if len(units):
                    weight, own = weights[row], held_of[units[row]]
                    held_of[units[row]] += weight
                count += weight * is_member[row]
                most += min(weight, max(members[block] - held_in[block], 0.0))
                mean += weight * share
                spread = weight * (n * (2 * own + weight) - 2 * held_in[block] - weight)
                variance += share * (1 - share) * spread / max(n - 1, 1)
                held_in[block] += weight
            if held >= limits[0] and count > mean + 1e-6 and variance > 1e-9:
                score = _matched_surprise(count - mean, variance, most - mean)
                score -= sweeps.lengths[step]
                if score > best + 1e-6:
                    best, scan.ends[at] = score, step + 1
        scan.scores[at] = best
        for row in rows:
            held_in[blocks[row]] = 0
            if len(units):
                held_of[units[row]] = 0


@kernel
def _sort_by_bin(
    bins: NDArray[np.uint32],
    start: int,
    stop: int,
    histogram: Integers,
    rows: Rows,
    ends: Integers,
    by_bin: Rows,
) -> None:
    filled = 0
    for at in range(start, stop):
        ends[at] = filled
        filled += histogram[at] & COUNT_MASK
    for position, row in enumerate(rows):
        at = start + bins[position]
        by_bin[ends[at]] = row
        ends[at] += 1


@kernel
def _matched_surprise(excess: float, variance: float, room: float) -> float:
    """Return the log-likelihood ratio of a binomial count with this variance and room to rise.

    That is exact for pairs, and right for a rare group, where a normal law is far too sure.
    """
    rate = min(variance / room, 1 - 1e-6)
    mean, left = room * rate / (1 - rate), room - excess
    ratio = (mean + excess) * math.log1p(excess / mean)
    return ratio + left * math.log(left / room) if left > 1e-6 else ratio


# What a perfect rule is worth, and what a clause costs beyond its code, in nats. Neither grows
# with the rows, so a larger table gets no longer rules.
WORTH, TOLL = 1000.0, 15.0


def rule_of_members(space: RuleSpace, is_member: Mask, max_conditions: int) -> Clauses:
    """Find the rule that best matches some rows; no clauses if none is worth its length."""
    if is_member.all():
        return ()
    goal = Members(is_member, int(is_member.sum()))
    rule = best_rule(space, [goal], np.ones_like(is_member), max_conditions, TOLL)
    return () if rule is None or rule.loss >= 0 else space.without_idle(rule.clauses)


@dataclass(frozen=True, eq=False)
class Members:
    """Evidence is how far F1 has come on its way from that of all rows to 1.

    F1 itself would leave a cluster of nearly all the rows with nothing to gain.
    """

    is_member: Mask
    n_members: int

    def scan(self, binning: Binning, first: int, stop: int, rows: Bits) -> Scan:
        """Find the best prefix of each sweep."""
        histogram = binning.tallies.of(first, stop, rows, self.is_member)
        n_rows = len(self.is_member)
        steps = binning.steps(first, stop, histogram, self.n_members / n_rows)
        scan = Scan.empty(steps, stop - first)
        _scan_members(binning.sweeps, first, histogram, n_rows, self.n_members, scan)
        return scan

    def evidence(self, rows: Mask) -> float:
        """Return the worth of a rule's rows."""
        held, count = n_of(rows), n_of(rows & self.is_member)
        return _worth(len(self.is_member), self.n_members, held, count)


@kernel
def _worth(n_rows: int, n_members: int, held: int, count: int) -> float:
    shortfall = 1 - 2 * count / (n_members + held)
    return WORTH * (1 - shortfall * (n_rows + n_members) / (n_rows - n_members))


@kernel
def _scan_members(
    sweeps: Sweeps, first: int, histogram: Integers, n_rows: int, n_members: int, scan: Scan
) -> None:
    for at in range(len(scan.scores)):
        sweep, total, best = SWEEPS * first + at, 0, -np.inf
        for step in range(sweeps.first_step[sweep], sweeps.first_step[sweep + 1]):
            total += histogram[scan.steps[step]]
            held, count = total & COUNT_MASK, total >> COUNT_BITS
            score = _worth(n_rows, n_members, held, count) - sweeps.lengths[step]
            if count and score > best + 1e-9:
                best, scan.ends[at] = score, step + 1
        scan.scores[at] = best
