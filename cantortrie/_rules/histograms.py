"""Columns in bins, so that one histogram of a rule's rows scores every condition on them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers
from cantortrie._rules.clauses import LEVEL_SHARES, Clause, Floats, Mask, RankedColumn, Test

Integers = NDArray[np.int64]
Bits = NDArray[np.uint64]  # A set of rows.

# The marks, a sketch that has some evenly spaced bits of the rows, the rows, and their histogram.
_Known = tuple[NDArray[Any], int, Bits, Integers]

COUNT_BITS = 32  # A histogram's entry holds its rows in these bits, and their marks' sum above.
COUNT_MASK = 2**COUNT_BITS - 1
_WORDS_AT_ONCE = 16
_FEWEST_CELLS = 2**17  # With fewer, counting afresh is quicker than looking for a start.
_MOST_KEPT, _BYTES_KEPT_BY_CELL = 256, 4
_SKETCH_BYTES = 64


def to_bits(rows: Mask) -> Bits:
    """Pack a mask."""
    bits = np.zeros(-(-len(rows) // 64) * 8, dtype=np.uint8)
    bits[: -(-len(rows) // 8)] = np.packbits(rows, bitorder="little")
    return bits.view(np.uint64)


def to_mask(bits: Bits, n_rows: int) -> Mask:
    """Unpack a mask."""
    return np.unpackbits(bits.view(np.uint8), count=n_rows, bitorder="little").view(bool)


class Tallies:
    """Counts rows in bins. The sums are whole numbers, so no result depends on what is known.

    Attributes
    ----------
    bins : array of shape (n_columns, n_rows)
        Each row's bin, counted from its column's first.
    first_bin : int64 array of shape (n_columns + 1,)
    """

    def __init__(self, bins: NDArray[Any], first_bin: Integers) -> None:
        self.bins, self.first_bin = bins, first_bin
        self._no_rows = to_bits(np.zeros(bins.shape[1], dtype=bool))
        self._zeros = np.zeros(first_bin[-1], dtype=np.int64)
        room = _BYTES_KEPT_BY_CELL * bins.size // (self._no_rows.nbytes + self._zeros.nbytes)
        most = min(room, _MOST_KEPT)
        self._known: deque[_Known] = deque(maxlen=most if bins.size >= _FEWEST_CELLS else 0)

    def of(self, first: int, stop: int, rows: Bits, marks: NDArray[Any]) -> Integers:
        """Count some rows, and sum their marks, in the bins of the columns ``first:stop``."""
        before, histogram, sketch = self._no_rows, self._zeros, 0
        if self._known.maxlen:
            sketch = int.from_bytes(rows.view(np.uint8)[:: rows.nbytes // _SKETCH_BYTES + 1].data)
            least = sketch.bit_count()
            for known in tuple(self._known):  # Another thread may add to them.
                if known[0] is marks and (apart := (known[1] ^ sketch).bit_count()) <= least:
                    least, (_, _, before, histogram) = apart, known
        histogram = histogram.copy()
        _update(histogram, self.bins, self.first_bin, first, stop, before, rows, marks)
        if sketch and stop - first == len(self.bins):
            self._known.append((marks, sketch, rows, histogram))
        return histogram


@kernel
def _update(
    histogram: Integers,
    bins: NDArray[Any],
    first_bin: Integers,
    first: int,
    stop: int,
    before: Bits,
    after: Bits,
    marks: NDArray[Any],
) -> None:
    """Add the rows that are only in ``after``, and take away those that are only in ``before``."""
    rows = np.empty(128 * _WORDS_AT_ONCE, dtype=np.uint32)
    entries, n_rows, one = np.empty(len(rows), dtype=np.int64), 0, np.uint64(1)
    for word in range(len(after)):
        changed = before[word] ^ after[word]
        while changed:
            bit = trailing_zeros(changed)
            row, sign = np.uint64(64 * word) + bit, 2 * np.int64(after[word] >> bit & one) - 1
            rows[np.uint64(n_rows)] = row
            entries[np.uint64(n_rows)] = sign * ((np.int64(marks[row]) << COUNT_BITS) + 1)
            n_rows += 1
            changed &= changed - one
        if n_rows >= 64 * _WORDS_AT_ONCE or word == len(after) - 1:
            for column in range(first, stop):
                start, own = np.uint64(first_bin[column]), bins[column]
                for at in range(n_rows):
                    histogram[start + own[rows[at]]] += entries[at]
            n_rows = 0


# Columns in bins, so that one histogram of a rule's rows scores every condition on them.
#
# A *sweep* is a sequence of one column's bins, and each of its prefixes is a clause. A column has
# three: two through its values, and one that holds only its gaps. An ordered column's values are
# swept upwards and downwards. Categories are swept in two orders that follow from the histogram.

SWEEPS = 3  # For each column.
_GRID = 2 ** len(LEVEL_SHARES)
_TAIL_RATIO = 1.5
_LEAST_REACH = 128  # The cuts on each side of a round one that count as near it, at the least.
_TESTS = tuple(Test)


class Sweeps(NamedTuple):
    """All the columns' sweeps, as flat arrays for kernels.

    Attributes
    ----------
    steps, lengths : arrays of shape (n_steps,)
        The bin that each step adds, and the code length of the clause that ends with it.
    first_step : int64 array of shape (SWEEPS * n_columns + 1,)
    """

    steps: Integers
    lengths: Floats
    first_step: Integers


@dataclass(frozen=True, eq=False)
class Binning:
    """The sweeps of some columns.

    ``cuts`` has, for each column, the last code of each bin. One more bin holds its gaps.
    """

    sweeps: Sweeps
    tallies: Tallies
    cuts: Sequence[Integers]
    is_nominal: tuple[bool, ...]

    @classmethod
    def of(
        cls, columns: Sequence[RankedColumn], cuts: Sequence[Integers], workers: Workers = ALONE
    ) -> "Binning":
        """Put the rows in bins."""
        dtype = np.min_scalar_type(max(map(len, cuts)))
        bins = np.empty((len(columns), len(columns[0].codes)), dtype=dtype)
        workers.run(lambda at: _bin(columns[at].codes, cuts[at], bins[at]), range(len(cuts)), "")
        first_bin = np.array([0, *accumulate(len(own) + 1 for own in cuts)])
        steps, lengths = [], []
        for start, column, own in zip(first_bin.tolist(), columns, cuts, strict=False):
            upwards, below = np.arange(start, start + len(own)), column.lengths_at(own[:-1])
            above, gaps = below if column.is_nominal else below[::-1], column.gap_length
            steps += [upwards, upwards[::-1], upwards[-1:] + 1]
            lengths += [below, np.array([gaps]), above, np.array([np.inf, gaps])]
        first_step = np.array([0, *accumulate(map(len, steps))])
        sweeps = Sweeps(np.concatenate(steps), np.concatenate(lengths), first_step)
        return cls(sweeps, Tallies(bins, first_bin), cuts, tuple(c.is_nominal for c in columns))

    def with_toll(self, toll: float) -> "Binning":
        """Charge for each category that a set names after its first."""
        lengths = self.sweeps.lengths.copy()
        for at in np.flatnonzero(self.is_nominal).tolist():
            size, start = len(self.cuts[at]), self.sweeps.first_step[SWEEPS * at]
            chosen = np.tile(np.arange(1, size + 1), 2)
            lengths[start : start + 2 * size] += toll * (
                np.minimum(chosen, size - chosen) - 1
            ).clip(0)
        return replace(self, sweeps=self.sweeps._replace(lengths=lengths))

    def steps(self, first: int, stop: int, histogram: Integers, mean_mark: float) -> Integers:
        """Return the steps, with categories in falling order of mean mark and of its z-score."""
        if True not in self.is_nominal[first:stop]:
            return self.sweeps.steps
        steps, first_step = self.sweeps.steps.copy(), self.sweeps.first_step
        for at in range(first, stop):
            if self.is_nominal[at]:
                own = steps[first_step[SWEEPS * at] : first_step[SWEEPS * at + 2]]
                _order_categories(own, histogram, mean_mark)
        return steps

    def clause(self, sweep: int, steps: Integers, end: int, column: int) -> Clause:
        """Return the clause on ``column`` that holds a sweep's steps before ``end``."""
        at, direction = divmod(sweep, SWEEPS)
        if _TESTS[direction] == Test.MISSING:
            return Clause(column, Test.MISSING)
        cuts, n_taken = self.cuts[at], end - self.sweeps.first_step.item(sweep)
        if n_taken == len(cuts):
            return Clause(column, Test.PRESENT)
        if self.is_nominal[at]:
            chosen = steps[end - n_taken : end] - self.tallies.first_bin[at]
            return Clause(column, Test.AMONG, tuple(sorted(chosen.tolist())))
        last = cuts.item(-1 - n_taken if direction else n_taken - 1)
        return Clause(column, _TESTS[direction], (last,))


def round_cuts(column: RankedColumn) -> Integers:
    """Cut a column of many ordered values only at round ranks and in the tails."""
    if column.is_nominal or column.n_values <= 2 * _GRID:
        return np.arange(column.n_values)
    n_rows = int(column.borders[-1])
    tail = _TAIL_RATIO ** np.arange(np.log(n_rows / _GRID) / np.log(_TAIL_RATIO))
    ranks = np.concatenate([np.arange(1, _GRID + 1) * n_rows // _GRID, tail, n_rows - tail])
    # A rank among tied values needs the cuts on both sides of them.
    ends = column.borders.searchsorted(ranks.astype(np.int64))
    return np.unique(np.append(ends, ends[(column.sizes[ends] > 1) & (ends > 0)] - 1))


def with_cuts_near(cuts: Integers, at: int) -> Integers:
    """Add to the round cuts all those in the bins on both sides of one."""
    low = max(min(cuts[max(at - 1, 0)], cuts[at] - _LEAST_REACH), 0)
    high = min(max(cuts[at + 1], cuts[at] + _LEAST_REACH), cuts[-1])
    return np.concatenate([cuts[cuts < low], np.arange(low, high), cuts[cuts >= high]])


@kernel
def _bin(codes: NDArray[np.int32], cuts: Integers, bins: NDArray[Any]) -> None:
    bin_of, start = np.empty(cuts[-1] + 2, dtype=bins.dtype), 0
    for at in range(len(cuts)):
        for code in range(start, cuts[at] + 1):
            bin_of[np.uint32(code)] = at
        start = cuts[at] + 1
    bin_of[start] = len(cuts)
    for row in range(len(codes)):
        bins[row] = bin_of[np.uint32(codes[row])]


@kernel
def _order_categories(steps: Integers, histogram: Integers, mean_mark: float) -> None:
    start, size = steps[0], len(steps) // 2
    means, scores = np.zeros(size), np.zeros(size)
    for at in range(size):
        held = histogram[start + at] & COUNT_MASK
        if held > 0:
            means[at] = mean_mark - (histogram[start + at] >> COUNT_BITS) / held
            scores[at] = means[at] * np.sqrt(held)
    step = 0
    for keys in (means, scores):
        for category in np.argsort(keys, kind="mergesort"):
            steps[step] = start + category
            step += 1
