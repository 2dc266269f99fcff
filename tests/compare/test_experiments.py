"""The benchmarks' rivals are what they claim to be, and the paper's experiment runs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from tests.benchmarks.experiment import mean_and_error
from tests.benchmarks.set_accuracy import draw, lazy_accuracies
from tests.benchmarks.two_sample import distance_pvalues, energy_distance, hotelling_pvalue


def groups(d):
    random = np.random.default_rng(0)
    return random.normal(size=(4, d)), random.normal(0.5, 2, size=(6, d))


def test_energy_distance_and_the_t_test_agree_with_scipy():
    X, Y = groups(1)
    assert energy_distance(X, Y) == pytest.approx(stats.energy_distance(X[:, 0], Y[:, 0]) ** 2)
    assert hotelling_pvalue(X, Y) == pytest.approx(stats.ttest_ind(X[:, 0], Y[:, 0]).pvalue)


def test_hotelling_is_the_f_test_of_the_groups_regressed_on_the_columns():
    X, Y = groups(3)
    y = np.repeat([0.0, 1.0], [4, 6])
    unexplained = np.linalg.lstsq(np.column_stack([np.ones(10), np.vstack([X, Y])]), y)[1][0]
    ratio = (10 * y.var() - unexplained) / 3 / (unexplained / 6)
    assert hotelling_pvalue(X, Y) == pytest.approx(stats.f.sf(ratio, 3, 6))


@pytest.mark.parametrize("width", [1, 0.25])
def test_the_permutation_tests_agree_with_every_permutation(width):
    X, Y = groups(2)
    rows = np.vstack([X, Y])
    K = rbf_kernel(rows, gamma=0.5 / (width * np.median(pdist(rows))) ** 2)
    statistics = [
        lambda a, b: energy_distance(rows[a], rows[b]),
        lambda a, b: K[np.ix_(a, a)].mean() + K[np.ix_(b, b)].mean() - 2 * K[np.ix_(a, b)].mean(),
    ]
    exact = [
        stats.permutation_test([range(4), range(4, 10)], statistic, alternative="greater").pvalue
        for statistic in statistics
    ]
    sampled = distance_pvalues(X, Y, 99_999, np.random.default_rng(0), [width])
    assert sampled == pytest.approx(exact, abs=0.005)


def test_a_class_with_enough_rows_never_lends_one_to_both_training_and_test():
    classes = np.arange(40.0).reshape(2, 20, 1)
    X, y, tests = draw(classes, 10, 1, np.random.default_rng(0))
    for label, rows in enumerate(classes):
        assert sorted([*X[y == label, 0], *tests[label][:, 0]]) == list(rows[:, 0])


def test_a_tie_is_wrong_for_both_sets_or_right_for_the_later():
    same = np.zeros((2, 1))
    assert lazy_accuracies(same, [0, 1], [same, same], None) == [0, 0.5]


def test_the_standard_error_of_two_cells():
    assert mean_and_error(np.array([[0, 2], [4, 6]])) == pytest.approx((3, 0.5**0.5))


def test_the_command_prints_a_table_and_draws_a_plot(tmp_path):
    labels = np.repeat(["mine", "rock"], 60)
    far_apart = np.random.default_rng(0).normal(size=(120, 3)) + 100 * (labels == "rock")[:, None]
    pd.DataFrame(far_apart).assign(label=labels).to_csv(tmp_path / "sonar.csv", index=False)
    plot = tmp_path / "plot.png"
    options = [tmp_path, "--sets", "sonar", "--repeats", "2", "--plot", plot]
    done = subprocess.run(
        [sys.executable, "-m", "tests.benchmarks.paper", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert done.returncode == 0, done.stderr
    assert "| sonar | 0.640 |" + " 1.000 |" * 8 in done.stdout
    assert "6/6" in done.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")
