"""Bundles of rows, and stopping early."""

import numpy as np
import pytest
from scipy import stats

import cantortrie as ct
from cantortrie._compare.permutation import pool as bundling
from cantortrie._compare.permutation.moments import LARGEST_FACTOR, FeatureSums
from cantortrie._compare.permutation.pool import Bundles, Permutations
from cantortrie._compare.permutation.trees import BundlesByLeaf, ForestStatistics
from cantortrie._core.jobs import ALONE
from tests.compare.test_compare import pool_of


@pytest.fixture(scope="module")
def bundled():
    """Two large blocks and a small one, each with three groups."""
    random = np.random.default_rng(0)
    blocks = np.repeat([0, 1, 2], [7000, 2500, 40])
    pool = pool_of(random.normal(size=(len(blocks), 2)), random.integers(3, size=9540), blocks)
    return pool, Bundles(pool, random)


def test_a_stratum_has_bundles_of_one_size_and_block_each_of_one_group(bundled):
    pool, bundles = bundled
    sizes = np.diff(bundles.first_row)
    assert sorted(bundles.rows) == list(range(len(pool.order)))
    assert set(sizes) == {9, 3, 1}
    assert (pool.forest.labels.codes[bundles.rows] == bundles.groups.repeat(sizes)).all()
    blocks = pool.first_row.searchsorted(bundles.rows, side="right")
    for own in blocks, sizes.repeat(sizes):
        strata = np.split(own, bundles.first_row[bundles.first_bundle[1:-1]])
        assert all(len(set(each)) == 1 for each in strata)


def test_counts_sums_and_peaks_equal_those_of_the_permuted_rows(bundled):
    pool, bundles = bundled
    forest, layout = pool.forest, pool.forest.splits.layout
    factor = np.random.default_rng(1).integers(-99, 99, len(pool.order), dtype=np.int16)
    features = FeatureSums(bundles, [factor], [(0, 1, 0), (1, 1, 0)], ALONE)
    statistics, lane = ForestStatistics(pool), 31
    counts, sums = statistics.zero_counts(), features.zero_sums(32)
    permuted = list(Permutations(bundles, 32, 0).labels(slice(0, 32)))
    for section, labels in zip(bundles.sections, permuted, strict=True):
        BundlesByLeaf(bundles, section).add(counts, labels)
        features.add(sums, section, labels)
    groups = np.vstack(permuted)[:, lane].repeat(np.diff(bundles.first_row))
    cells = forest.leaves[bundles.rows] + layout.first_leaf[:-1]
    values, scores = factor[pool.order[bundles.rows]].astype(int), []
    for group in range(3):
        own = np.bincount(cells[groups == group].ravel(), minlength=len(counts))
        assert group == 2 or (counts[:, group, lane] == own).all()
        assert sums[lane, group].tolist() == [(values[groups == group] ** k).sum() for k in (1, 2)]
        below, nodes = np.append(0, own.cumsum()), np.arange(len(layout.end))
        held = np.subtract(*below[layout.leaves.searchsorted([layout.end, nodes])])
        scores.append((held - statistics.mean[:, group]) * statistics.precision[:, group])
    assert statistics.measure(counts)[1, lane] == pytest.approx(np.max(scores))


def test_the_largest_features_of_bundles_do_not_overflow(bundled):
    pool, bundles = bundled
    factor = np.full(len(pool.order), LARGEST_FACTOR, dtype=np.int16)
    features = FeatureSums(bundles, [factor], [(1, 1, 0)], ALONE)
    sums, section = features.zero_sums(1), bundles.sections[0]
    features.add(sums, section, np.zeros((section.stop, 1), dtype=np.uint8))
    assert sums[0, 0, 0] == features.factors[section, 1].sum(dtype=np.int64) > 2**30


def test_pvalues_of_bundles_that_stop_early_are_uniform(monkeypatch):
    monkeypatch.setattr(bundling, "_FEWEST_BUNDLES", 20)
    monkeypatch.setattr(bundling, "_FEWEST_BUNDLES_OF_A_GROUP", 5)
    random = np.random.default_rng(0)
    results = [
        ct.compare(*random.normal(size=(2, 41)), max_conditions=1, n_resamples=99, random_state=at)
        for at in range(40)
    ]
    assert {each.n_labellings for each in results} == {65, 100}
    assert stats.kstest([0.9 * each.pvalue for each in results], "uniform").pvalue > 0.05


def test_only_a_clear_verdict_of_no_difference_stops_early():
    X, Y = np.random.default_rng(1).normal(size=(2, 60, 2))
    alike = ct.compare(X, Y, random_state=0)
    assert alike.n_labellings < 1000
    assert alike.pvalue > 0.1
    assert "enough to settle the verdict" in alike.to_html(open_sets=True)
    assert alike.to_dict()["least_pvalue"] == pytest.approx(0.001 / 0.9)
    assert ct.compare(X, Y, alpha=0.5, random_state=0).n_labellings == 1000
    assert ct.compare(X, Y + 0.4, random_state=0).n_labellings == 1000


def test_a_huge_change_in_one_column_does_not_hide_a_faint_one_in_bundles():
    X, Y = np.random.default_rng(0).normal(size=(2, 20_000, 3))
    result = ct.compare(X, Y + np.array([3, 0.04, 0]), max_regions=1, random_state=0)
    assert (result.columns["pvalue"] <= 0.05).to_dict() == {"x0": True, "x1": True, "x2": False}


def test_bundles_of_tied_rows_do_not_depend_on_order_names_or_threads():
    random = np.random.default_rng(0)
    X, groups = random.integers(5, size=(4001, 2)), random.integers(2, size=4001)
    order = random.permutation(len(X))
    one = ct.compare(X, by=groups, random_state=1)
    two = ct.compare(X[order], by=1 - groups[order], random_state=1, n_jobs=2)
    assert (one.statistic, one.pvalue) == (two.statistic, two.pvalue)
    assert one.columns["pvalue"].equals(two.columns["pvalue"])
