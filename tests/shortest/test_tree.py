"""The shortest tree on tables as they come, and its open sets."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import cantortrie as ct
from cantortrie._shortest import search


def mixed(n_rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, n_rows),
            "dose": random.lognormal(size=n_rows),
            "shop": random.choice([*"abcdef"], n_rows),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(200, size=n_rows), "D"),
            "member": random.random(n_rows) < 0.4,
            "size": pd.Categorical.from_codes(random.integers(3, size=n_rows), [*"SML"], True),
        }
    )
    frame.loc[random.random(n_rows) < 0.1, "dose"] = np.nan
    is_late = (frame["day"] > "2024-05-01") & frame["member"] & (frame["size"] > "S")
    is_old = (frame["age"] > 60) & frame["shop"].isin([*"bd"])
    labels = np.select([frame["dose"].isna(), is_old, is_late], ["unknown", "old", "late"], "other")
    return frame, labels


def rules(tree, label, **options):
    return [node.cell.rule() for node in tree.minimal_open_set(label, **options)]


def leaves_of(tree):
    return {frozenset(node.rows.tolist()) for node in tree.walk() if not node.children}


def test_columns_of_every_kind_are_split_and_new_rows_are_classified():
    (frame, labels), (new, expected) = mixed(3000), mixed(1000, seed=1)
    model = ct.OpenSetClassifier().fit(frame, labels)
    assert rules(model.tree_, "unknown") == ["dose is missing"]
    assert (model.predict(new) == expected).mean() > 0.995
    for label in model.classes_:
        own = model.tree_.minimal_open_set(label)
        assert np.array_equal(own.contains(new), model.predict(new) == label)


def test_every_point_lies_in_one_set_by_every_kind_of_filter():
    frame, labels = mixed(3000)
    tree, (new, _) = ct.ShortestTree.from_data(frame, labels), mixed(400, seed=2)
    new["age"] = (new["age"] * 3.5 - 100).where(new.index % 7 > 0)
    new["shop"] = new["shop"].replace("c", "new").where(new.index % 5 > 0)
    new["day"] = (new["day"] + pd.to_timedelta(new.index - 200, "D")).where(new.index % 9 > 0)
    n_sets = np.zeros(len(new), dtype=int)
    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("t", database)
        for label in tree.classes:
            own = tree.minimal_open_set(label)
            inside = own.contains(new)
            n_sets += inside
            assert np.array_equal(np.any([n.cell.contains(new) for n in own], axis=0), inside)
            assert new.query(own.to_query()).index.tolist() == np.flatnonzero(inside).tolist()
            found = database.execute(f'SELECT "index" FROM t WHERE {own.to_sql()} ORDER BY 1')
            assert [row for (row,) in found] == np.flatnonzero(inside).tolist()
    assert (n_sets == 1).all()


@pytest.mark.parametrize(
    ("low", "high", "rule"),
    [
        (0.26, 0.41, "x0 > 0.3"),
        (93, 120, "x0 > 100"),
        (-0.2, 3, "x0 > 0"),
        (2**60 + 1, 2**60 + 2, f"x0 > {2**60 + 1}"),
        (Decimal("1.24"), Decimal("1.37"), "x0 > 1.3"),
        (np.datetime64("2024-03-01T17:20"), np.datetime64("2024-03-02T09:00"), "x0 > 2024-03-02"),
        (False, True, "x0 = True"),
    ],
)
def test_a_cut_is_the_roundest_value_between_its_rows(low, high, rule):
    tree = ct.ShortestTree.from_data([low] * 20 + [high] * 20, [0] * 20 + [1] * 20)
    assert rules(tree, 1) == [rule]


def test_a_cut_among_many_values_is_exact():
    x = np.random.default_rng(0).random(50_000)
    assert rules(ct.ShortestTree.from_data(x, x > 0.371), True) == ["x0 > 0.371"]


def test_the_order_of_rows_and_columns_changes_nothing():
    data = load_breast_cancer(as_frame=True)
    frame = data.data.round(1).assign(kind=data.data["mean radius"].astype(int).map("k{}".format))
    order = np.random.default_rng(0).permutation(len(frame))
    tree = ct.ShortestTree.from_data(frame, data.target)
    other = ct.ShortestTree.from_data(frame.iloc[order, ::-1], data.target.iloc[order])
    assert other.code_length == tree.code_length
    assert other.to_text() == tree.to_text()
    assert {frozenset(order[[*rows]].tolist()) for rows in leaves_of(other)} == leaves_of(tree)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_values", [2, 4, 10**6])
def test_an_exclusive_or_is_found_among_ten_columns(seed, n_values):
    X = np.random.default_rng(seed).integers(n_values, size=(1400, 10))
    y = (X[:, 2] < n_values / 2) ^ (X[:, 7] < n_values / 2)
    model = ct.OpenSetClassifier().fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.97


def test_shuffled_labels_gain_nothing_and_names_are_not_memorised():
    frame, labels = mixed(300)
    frame["name"] = pd.Categorical([f"n{row}" for row in range(300)])
    random = np.random.default_rng(0)
    trees = [ct.ShortestTree.from_data(frame, random.permutation(labels)) for _ in range(40)]
    assert max(tree.code_gain for tree in trees) < 4.32
    assert np.mean([tree.n_leaves for tree in trees]) < 1.5


def test_rare_categories_share_a_bin(monkeypatch):
    monkeypatch.setattr(search, "_MOST_CATEGORIES", 3)
    shops = [*"a" * 40, *"b" * 30, *"c" * 20, *"wxyz" * 4]
    tree = ct.ShortestTree.from_data(shops, [shop in "bwxyz" for shop in shops])
    assert rules(tree, True) == ["x0 in {b, w, x, y, z}"]


def test_thousands_of_equally_frequent_categories_are_told_apart():
    shops = np.arange(40_000) % 5000
    assert ct.ShortestTree.from_data(pd.Series(shops, dtype="category"), shops % 2).n_leaves == 2


def test_it_predicts_the_tumours_better_than_a_full_tree_with_fewer_leaves():
    X, y = load_breast_cancer(return_X_y=True)
    peer = DecisionTreeClassifier(random_state=0)
    assert cross_val_score(ct.OpenSetClassifier(), X, y).mean() > cross_val_score(peer, X, y).mean()
    assert ct.ShortestTree.from_data(X, y).n_leaves < peer.fit(X, y).get_n_leaves() / 2


def test_fewer_leaves_never_give_a_shorter_code():
    frame, labels = mixed(1000)
    trees = [ct.ShortestTree.from_data(frame, labels, max_leaves=most) for most in range(1, 7)]
    assert [tree.n_leaves for tree in trees] == [1, 2, 3, 4, 5, 6]
    assert (np.diff([tree.code_length for tree in trees]) < 0).all()


def test_a_rare_class_has_a_set_by_its_share():
    x = np.arange(1000)
    tree = ct.ShortestTree.from_data(x, (x >= 750) & (x % 4 == 2))
    assert tree.minimal_open_set(True).words == ()
    assert tree.minimal_open_set(False).words == ("",)
    assert rules(tree, True, min_share=0.2) == ["x0 > 749"]


def test_probabilities_shrink_towards_the_parent():
    model = ct.OpenSetClassifier().fit(np.arange(40)[:, None], [0] * 10 + [1] * 30)
    assert model.predict_proba([[0]])[0] == pytest.approx([10.5 / 12, 1.5 / 12])


@pytest.mark.parametrize(
    ("X", "labels"), [(range(30), ["a"] * 30), ([[1, "a"]] * 30, [0, 1] * 15), ([5], ["a"])]
)
def test_with_nothing_to_separate_the_tree_is_its_root(X, labels):
    tree = ct.ShortestTree.from_data(X, labels)
    assert tree.n_leaves == 1
    assert tree.code_gain < 0
    assert tree.minimal_open_set(labels[0]).words == ("",)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {}, "needs the class of each row"),
        (range(30), {}, "30 different values. Are they ids"),
        ([0, 1], {}, "lengths differ"),
        ([0, 1] * 15, {"max_leaves": 0}, "max_leaves must be at least 1"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        ct.ShortestTree.from_data(range(30), labels, **options)


def test_progress_is_shown_if_asked_for(capsys):
    frame, labels = mixed(500)
    ct.ShortestTree.from_data(frame, labels)
    assert capsys.readouterr().err == ""
    ct.ShortestTree.from_data(frame, labels, verbose=True)
    assert "500/500" in capsys.readouterr().err


def test_the_trie_points_here():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(ct.SaturationWarning, match="ShortestTree") as caught:
        ct.CantorTrie.from_data(X, y).minimal_open_set(0)
    assert caught[0].filename == __file__
    for values in ["a", "b"], [1, None]:
        with pytest.raises(ValueError, match="ShortestTree takes categories and missing"):
            ct.CantorTrie.from_data(values)


def test_a_picture_has_the_conditions_on_its_edges():
    frame = pd.DataFrame({"<b>": ["x & y"] * 30 + ["z"] * 40, "n": [0] * 50 + [9] * 20})
    tree = ct.ShortestTree.from_data(frame, ["p"] * 30 + ["q"] * 20 + ["r"] * 20)
    lines = tree.to_text().splitlines()
    assert lines[0] == "root  {p: 30, q: 20, r: 20}"
    assert {line.split("  ")[-2] for line in lines[1:]} == {
        "<b> = x & y",
        "<b> = z",
        "n <= 0",
        "n > 0",
    }
    edges = [line for line in tree.to_graphviz().body if "->" in line]
    assert sum("&lt;b&gt; =" in edge for edge in edges) == 2


@parametrize_with_checks([ct.OpenSetClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
