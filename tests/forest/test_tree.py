import copy
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import cantortrie as ct
from cantortrie._data.read import read_mixed
from cantortrie._estimators.isolation import expected_depth, isolation_scores
from tests.naive_forest import points, worked_forest_counts

grow = ct.PartitionTree.from_data
seeds = st.integers(0, 2**32)


def leaves_of(tree):
    return [node for node in tree.walk() if not node.children]


def holds(box, row):
    return all(
        (part.low < Fraction(str(value)) or not part.low_is_cut)
        and Fraction(str(value)) <= part.high
        for part, value in zip(box.conditions, row, strict=True)
    )


@given(points(), seeds, st.sampled_from([3, "auto"]), st.sampled_from([0, 2, "auto", None]))
def test_each_node_holds_the_rows_in_its_box(X, seed, max_samples, max_depth):
    labels = np.arange(len(X)) % 3
    tree = grow(X, labels, max_samples=max_samples, max_depth=max_depth, random_state=seed)
    for node in tree.walk():
        inside = [row for row in range(len(X)) if holds(node.cell, X[row])]
        assert inside
        assert node.rows.tolist() == inside
        assert node.counts == {c: int(np.sum(labels[inside] == c)) for c in tree.classes}
        assert np.flatnonzero(tree.open_set([node]).contains(X)).tolist() == inside
    assert all(row in tree.locate(X[row]).rows for row in range(len(X)))
    assert tree.open_set(leaves_of(tree)).volume == pytest.approx(1)


@given(points(), seeds)
def test_a_fully_grown_tree_isolates_every_distinct_row(X, seed):
    tree = grow(X, max_samples=1.0, max_depth=None, random_state=seed)
    assert len(leaves_of(tree)) == len(np.unique(X, axis=0))


@given(points(), seeds)
def test_the_minimal_open_set_is_the_shallowest_pure_nodes(X, seed):
    tree = grow(X, np.arange(len(X)) % 2, random_state=seed)
    pure = [node for node in tree.walk() if node.counts[0] == node.mass]
    expected = tuple(node.word for node in pure if node.parent not in pure)
    assert tree.minimal_open_set(0, on_overlap="exclude").words == expected
    assert tree.minimal_open_set(0, on_overlap="include").contains(X[::2]).all()


def test_columns_and_cuts_are_uniform_and_skip_constant_columns():
    X = [[0, 5, -10], [1, 5, 30], [0.1, 5, 0]]
    trees = ct.PartitionForest(2000, max_depth=1, random_state=0).fit(X).trees_
    cuts = np.array([tree["0"].cell.high for tree in trees])
    first, last = cuts[cuts[:, 0] < 1, 0], cuts[cuts[:, 2] < 30, 2]
    assert len(first) + len(last) == 2000
    assert stats.binomtest(len(first), 2000).pvalue > 0.01
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert stats.kstest(last, "uniform", (-10, 40)).pvalue > 0.01


def test_the_default_height_is_log2_of_the_subsample():
    tree = grow(np.random.default_rng(0).random((2000, 2)), random_state=0)
    assert (len(tree), max(node.depth for node in tree.walk())) == (2000, 8)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(4) * 1e-10,
        1.7e9 + np.arange(4),
        17 * 10**17 + np.arange(4),
        np.array([-(2**63), 0, 2**63 - 2, 2**63 - 1]),
        np.array([0, 1, 17 * 10**17, 17 * 10**17 + 1], dtype="M8[ns]"),
        np.array([2**64 - 1 - step for step in (3, 2, 1, 0)], dtype=np.uint64),
        np.array([-1e308, -1.0, 1e308, 1.7976931348623157e308]),
        np.array([-5e-324, 0, 5e-324, 1e-323]),
        [Decimal(1) + step * Decimal("1e-25") for step in range(4)],
        [10**40 + step for step in (-(10**18), 0, 1, 2)],
    ],
    ids=lambda values: str(values[-1]),
)
def test_extreme_columns_still_split(values):
    for seed in range(5):
        tree = grow(values, max_depth=None, random_state=seed)
        assert [leaf.rows.tolist() for leaf in leaves_of(tree)] == [[0], [1], [2], [3]]
        assert [tree.locate(values[row : row + 1]).rows[0] for row in range(4)] == [0, 1, 2, 3]
        assert "x0 in" in tree.to_text()


def test_zero_has_one_sign():
    assert grow([0.0, -0.0]).n_nodes == 1


def test_a_column_gives_the_same_leaves_in_any_dtype_or_unit():
    days = np.random.default_rng(0).integers(20_000, size=(300, 1))
    dates = days.astype("M8[D]")
    forest = ct.PartitionForest(20, random_state=0)
    expected = forest.fit(days).apply(days)
    for fitted, asked in [
        (days * 1.0, days),
        (dates, dates.astype("M8[ns]")),
        (dates.astype("M8[us]"), dates),
    ]:
        assert np.array_equal(forest.fit(fitted).apply(asked), expected)


def test_points_beyond_the_data_lie_in_the_outer_leaves():
    tree = grow(np.array([0, 10], dtype="M8[ns]"))
    beyond = np.array(["0001", "9999"], dtype="M8[D]")
    assert [tree.locate(point).word for point in beyond] == ["0", "1"]
    assert tree.open_set([""]).contains(beyond).all()
    assert tree.open_set(["1"]).contains(beyond).tolist() == [False, True]


def test_there_is_nothing_below_a_leaf():
    tree = grow([0, 1])
    assert "00" not in tree
    assert tree.locate(0, depth=5).word == "0"
    with pytest.raises(KeyError, match="below a leaf"):
        tree["00"]


def test_a_tree_matches_columns_by_name_and_a_forest_insists_on_their_order():
    for names in ["a", "b"], [0, 1]:
        frame = pd.DataFrame([[0, 30], [1, 20], [2, 10]], columns=names)
        tree, forest = grow(frame, random_state=0), ct.PartitionForest(3).fit(frame)
        assert tree.locate(frame[names[::-1]][:1]) == tree.locate(frame[:1])
        with pytest.raises(ValueError, match="same order"):
            forest.apply(frame[names[::-1]])
        with pytest.raises(ValueError, match="unexpected 'c'"):
            forest.apply(frame.rename(columns={names[1]: "c"}))


def test_copies_share_a_partition_and_other_trees_do_not():
    X = np.random.default_rng(0).random((50, 2))
    tree = grow(X, X[:, 0] > 0.5, random_state=0)
    for twin in pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree):
        assert twin.open_set(["0"]) == tree.open_set(["0"])
        assert twin.to_text() == tree.to_text()
    for other in grow(X, random_state=1), ct.CantorTrie.from_data(X):
        assert other.open_set(["0"]) != tree.open_set(["0"])
        with pytest.raises(ValueError, match="different"):
            other.open_set(["0"]) | tree.open_set(["0"])


def test_pictures_show_the_splits_in_the_units_of_the_data():
    tree = ct.PartitionTree(worked_forest_counts().store(0))
    assert "x0 in (0.5, 5]" in tree.to_graphviz(expand_pure=True).source
    only_b = tree.minimal_open_set("b")
    assert only_b.to_frame().loc[0, ["cell", "x0 low", "x0 high"]].tolist() == ["x0 > 5", 5, 7]
    assert only_b.volume == 2 / 7
    assert tree.plot(only_b, ax=Figure().subplots()).get_xlabel() == "x0"


def test_the_worked_isolation_scores():
    counts = worked_forest_counts()
    scores = isolation_scores(counts.splits, counts.table)
    assert scores == pytest.approx([0.472991, 0.325297, 0.325297, 0.687744], abs=1e-6)
    assert expected_depth(256) == pytest.approx(10.244771)


@pytest.mark.parametrize("n_rows", [1, 10])
def test_rows_that_cannot_be_split_score_a_half(n_rows):
    X = np.ones((n_rows, 2))
    splits = ct.PartitionForest().fit(X).export_state().splits
    assert isolation_scores(splits, read_mixed(X)).tolist() == [0.5] * n_rows


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([0, np.inf], {}, "row 1 is infinite"),
        ([], {}, "no rows"),
        ([[0, 1], [2]], {}, "ragged"),
        ([0, 1], {"labels": [0]}, "lengths differ"),
        ([0, 1], {"max_samples": 0}, "max_samples"),
        ([0, 1], {"max_samples": 1.5}, "max_samples"),
        ([0, 1], {"max_depth": "deep"}, "max_depth"),
        ([0, 1], {"random_state": -1}, "random_state"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        grow(X, **options)


def test_a_tree_does_not_load_scikit_learn():
    code = "import sys, cantortrie as ct; ct.PartitionTree.from_data([0, 1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numba" in loaded
    assert not {"sklearn", "pandas"} & set(loaded)


def test_leaves_count_from_the_left_and_a_tree_states_its_size():
    forest = ct.PartitionForest().fit([[0], [1]])
    assert len(forest.trees_) == 100
    assert forest.apply([[-5], [1]]).tolist() == [[0] * 100, [1] * 100]
    tree = grow([[0, 5], [1, 3], [3, 4]], max_depth=None)
    assert repr(tree) == "<PartitionTree: 3 rows, 2 columns, 3 leaves>"
