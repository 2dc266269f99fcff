"""Columns as ranks, and the conditions that can be put on them."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers
from cantortrie._data.ranks import dense_ranks
from cantortrie._data.table import Column, Table

# The weight of every possible rule, as a code length in nats.
#
# The weights never see the groups, and sum to at most 1. That is all that a rule's p-value needs.

Floats = NDArray[np.float64]

# A column's cuts share their weight: by level of the rank's word (median, quartiles, ...), evenly
# over all ranks, and evenly over the orders of magnitude of the tails.
LEVEL_SHARES = (0.1, 0.1, 0.1, 0.1, 0.1, 0.1)
_EVEN_SHARE = 0.25
_TAIL_SHARE = 0.15
_GAP_SHARE = 0.25  # Of a column that has both gaps and different values.


def length_of_shape(n_conditions: int, n_columns: int) -> float:
    """Code the number of conditions and their columns, in no order."""
    return n_conditions * math.log(2 * n_columns) - math.lgamma(n_conditions + 1)


def length_of_gaps(n_values: int, has_gaps: bool) -> float:
    """Code "is missing" or "is not missing"."""
    return -math.log((_GAP_SHARE if n_values > 1 else 1) / 2) if has_gaps else math.inf


def lengths_of_cuts(borders: NDArray[np.int64], cuts: NDArray[np.int64], has_gaps: bool) -> Floats:
    """Code one side of the cuts above some rising codes, given the rows up to each value."""
    if not len(cuts):
        return np.empty(0)
    weights = _weights_of_cuts(borders, cuts, _tail_weight(int(borders[-1])))
    return np.asarray(-np.log(weights * ((1 - _GAP_SHARE * has_gaps) / 2)))


@lru_cache
def _tail_weight(n_rows: int) -> float:
    """Return the weight that the tails give a rank, times its distance from the nearer end."""
    harmonic = digamma((n_rows + 1) // 2) + digamma(n_rows // 2 + 1) + 2 * np.euler_gamma
    return float(_TAIL_SHARE / harmonic)


@kernel
def _weights_of_cuts(borders: NDArray[np.int64], cuts: NDArray[np.int64], tail: float) -> Floats:
    n_rows, weights = borders[-1], np.empty(len(cuts))
    starts, stops = np.empty(len(cuts), np.int64), np.empty(len(cuts), np.int64)
    for at in range(len(cuts)):
        # A rank among tied values gives its weight to the nearest cut.
        cut, inverses = cuts[at], 0.0
        starts[at] = (borders[cut - 1] + borders[cut]) // 2 + 1 if cut else 1
        stops[at] = (borders[cut] + borders[cut + 1]) // 2 + 1 if cut + 2 < len(borders) else n_rows
        for rank in range(starts[at], stops[at]):
            inverses += 1 / min(rank, n_rows - rank)
        weights[at] = tail * inverses + _EVEN_SHARE / (n_rows - 1) * (stops[at] - starts[at])
    for level in range(len(LEVEL_SHARES)):
        at = 0
        for odd in range(1, 2 << level, 2):
            rank = max(odd * n_rows >> level + 1, 1)
            while at < len(cuts) and stops[at] <= rank:
                at += 1
            if at < len(cuts) and starts[at] <= rank:
                weights[at] += LEVEL_SHARES[level] / (1 << level)
    return weights


def lengths_of_sets(n_categories: int, has_gaps: bool) -> Floats:
    """Code a set of 1, 2, ... categories, up to all but one."""
    size = np.arange(1, n_categories)
    fewer = np.minimum(size, n_categories - size)
    by_size = 1 / (fewer * (fewer + 1.0))
    log_sets = gammaln(n_categories + 1) - gammaln(size + 1) - gammaln(n_categories - size + 1)
    return np.asarray(log_sets - np.log(by_size / by_size.sum() * (1 - _GAP_SHARE * has_gaps)))


Mask = NDArray[np.bool_]

_ROWS_FOR_THREADS = 2**16


class Test(IntEnum):
    """What a clause asks of a value. Only `MISSING` lets a gap pass."""

    AT_MOST = 0
    ABOVE = 1
    MISSING = 2
    PRESENT = 3
    AMONG = 4


class Clause(NamedTuple):
    """One condition. ``codes`` holds the last code below a cut, or the chosen categories."""

    column: int
    test: Test
    codes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class RankedColumn:
    """A column in which only the order of the values, or their being equal, is left.

    Attributes
    ----------
    position : int
        Of the column in its table.
    codes : int32 array of shape (n_rows,)
        Each row's place among the distinct values; `n_values` for a gap.
    sizes : int64 array of shape (n_values + 1,)
        The rows that have each code.
    """

    position: int
    codes: NDArray[np.int32]
    sizes: NDArray[np.int64]
    is_nominal: bool

    @classmethod
    def of(cls, column: Column, position: int) -> "RankedColumn":
        """Rank a column."""
        codes, sizes = dense_ranks(column.present)
        if column.missing is not None:
            present, codes = codes, np.full(len(column.values), len(sizes) - 1, dtype=np.int32)
            codes[~column.missing], sizes[-1] = present, len(codes) - len(present)
        is_nominal = column.field.kind == "category" and not column.ordered
        return cls(position, codes, sizes, is_nominal)

    @property
    def n_values(self) -> int:
        """The number of distinct values."""
        return len(self.sizes) - 1

    @property
    def has_gaps(self) -> bool:
        """Whether any value is missing."""
        return bool(self.sizes[-1])

    @cached_property
    def borders(self) -> NDArray[np.int64]:
        """For each distinct value, the rows that have it or a lower one."""
        return np.cumsum(self.sizes[:-1])

    @property
    def mid_ranks(self) -> Floats:
        """For each distinct value, the share of the values below it, counting half of its own."""
        n_present = self.borders[-1] if self.n_values else 1
        return np.asarray((self.borders - self.sizes[:-1] / 2) / n_present)

    @cached_property
    def value_lengths(self) -> Floats:
        """The code length of a side of each cut, or of a set of each size."""
        if self.is_nominal:
            return lengths_of_sets(self.n_values, self.has_gaps)
        return self.lengths_at(np.arange(self.n_values - 1))

    def lengths_at(self, at: NDArray[np.int64]) -> Floats:
        """Return `value_lengths` at some rising positions, without finding all the cuts'."""
        if self.is_nominal:
            return self.value_lengths[at]
        return lengths_of_cuts(self.borders, at, self.has_gaps)

    @property
    def gap_length(self) -> float:
        """The code length of being missing, or of not being so."""
        return length_of_gaps(self.n_values, self.has_gaps)

    def length(self, clause: Clause) -> float:
        """Return the code length of a clause, once its column is known."""
        if not clause.codes:
            return self.gap_length
        index = len(clause.codes) - 1 if self.is_nominal else clause.codes[0]
        return float(self.lengths_at(np.array([index]))[0])

    def n_named(self, clause: Clause) -> int:
        """Count the values that a reader must take in: the chosen categories, or the others."""
        chosen = len(clause.codes)
        return min(chosen, self.n_values - chosen) if clause.test == Test.AMONG else 1

    def passes(self, clause: Clause) -> Mask:
        """Tell which rows meet a clause."""
        if clause.test == Test.AT_MOST:
            return self.codes <= clause.codes[0]
        if clause.test == Test.ABOVE:
            is_above = self.codes > clause.codes[0]
            return is_above & (self.codes < self.n_values) if self.has_gaps else is_above
        if clause.test == Test.AMONG:
            return np.isin(self.codes, clause.codes, kind="table")
        return np.asarray((self.codes == self.n_values) == (clause.test == Test.MISSING))


def n_of(rows: Mask) -> int:
    """Count the rows of a mask, many times as fast as its ``sum`` does."""
    return int(np.count_nonzero(rows))


def rank_columns(table: Table, workers: Workers = ALONE) -> list[RankedColumn]:
    """Rank the columns that tell any two rows apart."""
    ranked = for_rows(workers, len(table)).map(
        lambda at: RankedColumn.of(table.columns[at], at), range(len(table.columns)), "Ranking"
    )
    return [column for column in ranked if column.n_values + column.has_gaps > 1]


def for_rows(workers: Workers, n_rows: int) -> Workers:
    """Return workers for passes over some rows, which are too brief for a progress bar."""
    return replace(workers, verbose=False) if n_rows >= _ROWS_FOR_THREADS else ALONE
