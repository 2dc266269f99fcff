"""Gaps filled by one Gaussian, against the textbook's formulas."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cantortrie._data.read import read_mixed
from cantortrie._measures.dissimilarities import to_floats
from cantortrie._measures.impute import GaussianImputer


def holed(n, d, share=0.3):
    random = np.random.default_rng(0)
    full = random.normal(size=(n, 3)) @ random.normal(size=(3, d)) + random.normal(0, 0.3, (n, d))
    return full, np.where(random.random((n, d)) < share, np.nan, full)


def filled(X, random=None):
    table = read_mixed(X)
    return GaussianImputer.fit(table).fill(table, random)


def conditional(row, mean, covariance):
    u, o = np.isnan(row), ~np.isnan(row)
    slopes = covariance[np.ix_(u, o)] @ np.linalg.inv(covariance[np.ix_(o, o)])
    whole, doubt = row.copy(), np.zeros_like(covariance)
    whole[u] = mean[u] + slopes @ (row[o] - mean[o])
    doubt[np.ix_(u, u)] = covariance[np.ix_(u, u)] - slopes @ covariance[np.ix_(o, u)]
    return whole, doubt


def moments(filler):
    scale = np.ldexp(filler.spreads, filler.powers)
    covariance = filler.loadings @ filler.loadings.T + np.diag(filler.noise)
    mean = np.ldexp(filler.centres, filler.powers) + scale * filler.mean
    return mean, covariance * np.outer(scale, scale)


def test_matches_em_row_by_row():
    X = holed(60, 5)[1]
    X[0] = np.nan
    mean, prior = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    covariance = prior
    for _ in range(12):
        rows, doubts = zip(*(conditional(row, mean, covariance) for row in X), strict=True)
        mean = np.mean(rows, axis=0)
        covariance = ((rows - mean).T @ (rows - mean) + sum(doubts) + 5 * prior) / 65
    expected = np.array([conditional(row, mean, covariance)[0] for row in X])
    assert_allclose(to_floats(filled(X)), expected.clip(np.nanmin(X, 0), np.nanmax(X, 0)))


@pytest.mark.parametrize("d", [6, 140])
def test_means_draws_and_batches(d):
    full, X = holed(120, d)
    table, missing = read_mixed(X), np.isnan(X)
    filler = GaussianImputer.fit(table)
    values = to_floats(filler.fill(table))
    assert_array_equal(values[~missing], X[~missing])
    assert (values - full)[missing].std() < 0.55 * full.std()
    for at in range(8):
        assert_array_equal(to_floats(filler.fill(table.take([at])))[0], values[at])
        expected = conditional(X[at], *moments(filler))[0]
        assert_allclose(values[at], expected.clip(filler.low, filler.high))
    at = np.where(missing.sum(axis=1) > 1, np.abs(values).max(axis=1), np.inf).argmin()
    draws = to_floats(filler.fill(table.take(np.full(2000, at)), np.random.default_rng(0)))
    doubt = conditional(X[at], *moments(filler))[1]
    assert_allclose(draws.mean(axis=0), values[at], atol=0.1 * doubt.max() ** 0.5)
    assert_allclose(np.cov(draws.T), doubt, atol=0.15 * doubt.max())


def test_a_complete_table_is_kept_and_serves_later_rows():
    table = read_mixed(np.arange(30_000.0)[:, None] * [1, 2])
    filler = GaussianImputer.fit(table)
    assert filler.fill(table) is table
    later = to_floats(filler.fill(read_mixed([[10_000, None], [1e308, None], [None, None]])))
    assert_allclose(later[:, 1], [20_000, 59_998, 30_000], rtol=0.01)


def test_many_columns_need_no_square_matrix():
    assert GaussianImputer.fit(read_mixed(holed(20, 2000, 0)[1])).loadings.shape == (2000, 5)


def test_kinds_are_kept():
    frame = pd.DataFrame(
        {
            "x": np.arange(9.0),
            "date": pd.date_range("2020-01-01", periods=9, tz="Europe/Oslo"),
            "wait": pd.to_timedelta(np.arange(9), unit="h"),
            "count": pd.array(range(9), dtype="Int64"),
            "flag": pd.array([False] * 4 + [True] * 5, dtype="boolean"),
            "text": list("aaaabbbbb"),
        }
    )
    frame.iloc[4, 1:] = None
    table = read_mixed(frame)
    filler = GaussianImputer.fit(table)
    result = filler.fill(table)
    assert result.schema == table.schema
    assert result.columns[0] is table.columns[0]
    assert result.columns[5] is table.columns[5]
    middles = [np.datetime64("2020-01-04T23"), np.timedelta64(4, "h"), 4, 0.5]
    assert [column.values[4] for column in result.columns[1:5]] == middles
    alone = filler.fill(read_mixed([[4.0, *[None] * 5]], schema=table.schema))
    assert [column.values[0] for column in alone.columns[1:5]] == middles
    assert alone.columns[1].field == table.columns[1].field
    assert alone.columns[5].is_blank


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200, 1e307])
def test_scale_does_not_matter(scale):
    X = holed(40, 4)[1]
    assert_allclose(to_floats(filled(X * scale)) / scale, to_floats(filled(X)), atol=1e-9)


@pytest.mark.parametrize("copies", [1, 70])
@pytest.mark.parametrize("n", [1, 2, 3, 30])
@pytest.mark.parametrize("random", [None, np.random.default_rng(0)])
def test_degenerate_columns(n, copies, random):
    x = np.arange(n + 1.0)
    X = np.column_stack([x * np.nan, x * 0 + 0.1, *[x, 2 * x] * copies])
    X[-1] = np.nan
    values = to_floats(filled(X, random))
    assert (values[:, :2] == [0, 0.1]).all()
    assert 0 <= values[-1, 2] <= n - 1


def test_exact_numbers_stay_exact():
    rows = [[2**60 + 1, Fraction(1, 3)], [None, None], [2**61 + 1, Fraction(2, 3)]]
    assert [column.values[0] for column in filled(rows).columns] == rows[0]


def test_a_blank_column_may_later_hold_anything():
    table = read_mixed([[None, None, 1], [None, None, 2]])
    rows = [[np.datetime64("2020-01-01"), "a", 1], [None, None, 2]]
    later = GaussianImputer.fit(table).fill(read_mixed(rows, schema=table.schema))
    assert later.columns[0].values[1] == np.datetime64("1970-01-01")
    assert later.columns[1].missing[1]
