"""The shortcuts that many rows call for, against NumPy and SciPy."""

import math
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from scipy import stats

from cantortrie._core.jobs import ALONE, Workers
from cantortrie._data.ranks import dense_ranks, rank_columns
from cantortrie._data.read import read_mixed
from cantortrie._rules.clauses import split_lengths
from cantortrie._rules.goals import Randomization
from cantortrie._rules.histograms import BinnedRows, to_bits
from cantortrie._rules.regions import RegionFinder

N_ROWS = 70_001  # Enough for threads, and for histograms to be kept.


def regions(X, groups, most, workers=ALONE):
    table, trial = read_mixed(X), Randomization(groups.astype(np.int32))
    finder = RegionFinder(table, rank_columns(table, workers), trial, workers)
    return list(islice(finder.regions(4), most))


@pytest.mark.parametrize(
    "distinct",
    [
        np.array([]),
        np.array([-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, 1, np.inf]),
        np.append(np.arange(-200, 200), 1 + 2.0**-52),
        np.append(1 + np.arange(400) * 2.0**-52, -1e300),
        np.array([-(2**63), 1 - 2**63, -1, 0, 2**63 - 2, 2**63 - 1]),
        np.array([False, True]),
        np.arange(-50, 50).astype("datetime64[ns]"),
        np.array([Fraction(1, 3), 1 / 3, Fraction(10**30), Fraction(10**30 + 1)]),
    ],
)
def test_values_are_numbered_as_numpy_does(distinct):
    values = np.random.default_rng(0).permutation(distinct.repeat(3))
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    codes, sizes = dense_ranks(values)
    assert (codes.tolist(), sizes.tolist()) == (inverse.tolist(), [*counts, 0])


def test_a_cut_weighs_the_same_whichever_others_are_asked_for():
    random = np.random.default_rng(0)
    (column,) = rank_columns(read_mixed(random.normal(size=5000).round(2)))
    some = np.flatnonzero(random.random(column.n_values - 1) < 0.2)
    every = split_lengths(column, np.arange(column.n_values - 1))
    assert split_lengths(column, some).tolist() == every[some].tolist()


def test_a_histogram_does_not_depend_on_those_before_it():
    random = np.random.default_rng(0)
    bins = random.integers(5, size=(3, N_ROWS), dtype=np.uint8)
    binned, first, second = BinnedRows(bins, np.arange(4) * 5), *(random.random((2, N_ROWS)) < 0.5)
    for turn in range(30):
        targets, start = (first, second)[turn % 2], turn % 3
        rows = (bins[0] <= random.integers(5)) & (bins[1] >= random.integers(5))
        found = binned.histogram(slice(start, 3), to_bits(rows), targets).reshape(3, 5)[start:]
        for own, sums in zip(bins[start:], found, strict=True):
            assert (sums % 2**32 == np.bincount(own[rows], minlength=5)).all()
            assert (sums // 2**32 == np.bincount(own[rows & targets], minlength=5)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_best_cut_is_found_between_the_round_ones(seed):
    random = np.random.default_rng(seed)
    x = np.arange(3000)
    groups = random.random(3000) < np.where(x < random.integers(100, 1400), 0.95, 0.3)
    held = x[1:1501]
    tails = stats.hypergeom.logpmf(groups.cumsum()[:1500], 3000, groups.sum(), held)
    losses = tails + split_lengths(rank_columns(read_mixed(x))[0], np.arange(1500))
    assert np.flatnonzero(regions(x, groups, 1)[0].inside).tolist() == [*x[: losses.argmin() + 1]]


def test_ten_stray_rows_are_found_and_counted_exactly():
    X = np.random.default_rng(0).normal(size=(N_ROWS, 3))
    groups, strays = np.arange(N_ROWS) % 20 == 0, np.arange(10) * 2000
    X[strays, 1] += 12
    (found,) = regions(X, groups, 1)
    assert np.flatnonzero(found.inside).tolist() == strays.tolist()
    harmonic = sum(1 / min(rank, N_ROWS - rank) for rank in range(1, N_ROWS))
    # The cut, and then its side, its column, the one condition and the group.
    weight = (0.15 / 10 / harmonic + 0.25 / (N_ROWS - 1)) / (2 * 3 * 2 * 2)
    tail = stats.hypergeom.sf(9, N_ROWS, groups.sum(), 10)
    assert found.log_bound == pytest.approx(math.log(tail / weight), abs=1e-5)


def test_threads_the_order_of_rows_and_the_names_of_groups_change_no_region():
    random = np.random.default_rng(0)
    X, groups = random.normal(size=(N_ROWS, 3)), random.random(N_ROWS) < 0.5
    X[groups] *= 1.2
    order = random.permutation(N_ROWS)
    alone, shuffled = regions(X, groups, 4), regions(X[order], ~groups[order], 4, Workers(2))
    for one, other in zip(alone, shuffled, strict=True):
        assert (one.box.rule(), one.group) == (other.box.rule(), 1 - other.group)
        assert one.log_bound == other.log_bound
        assert (one.is_new[order] == other.is_new).all()
