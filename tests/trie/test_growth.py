"""Bounds that grow, the labels of a frame's rows, many points at once, and walks from a node."""

import pickle
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import cantortrie as ct


def nodes_of(tree, **options):
    return [(node.word, node.counts, node.rows.tolist()) for node in tree.walk(**options)]


def test_bounds_from_the_data_double_towards_new_rows():
    trie = ct.CantorTrie.from_data([[0, 5], [10, 5]], ["a", "b"])
    node, first = trie["0"], trie.minimal_open_set("a")
    assert trie.insert([11, 5], "b").tolist() == [2]
    assert trie.embedding.bounds == ((0, 20), (5, 5))
    trie.insert([[-50, 7], [3, 4]], "a")
    assert trie.embedding.bounds == ((-60, 20), (4, 7))
    assert trie.find([11, 5]).tolist() == [2]
    assert (node.rows.tolist(), node.cell.rule()) == ([0], "x0 <= 5")
    assert first.contains([[5, 0], [6, 0]]).tolist() == [True, False]


def test_a_wandering_stream_equals_a_fresh_build_and_seldom_grows():
    random = np.random.default_rng(0)
    points, labels = (
        random.normal(0.3, size=(3000, 2)).cumsum(axis=0),
        random.integers(2, size=3000),
    )
    trie, bounds = ct.CantorTrie.from_data(points[:10], labels[:10]), set()
    for at in range(10, 3000):
        trie.insert(points[at], int(labels[at]))
        if at % 3 == 0:
            trie.remove(at - 5)
        if at % 100 == 0:
            trie.coding_divergence(0, 1)
        bounds.add(trie.embedding)
    ids = trie.root.rows
    fresh = ct.CantorTrie.from_data(points[ids], labels[ids], bounds=trie.embedding.bounds)
    assert nodes_of(trie) == [
        (w, counts, ids[rows].tolist()) for w, counts, rows in nodes_of(fresh)
    ]
    assert trie.coding_divergence(0, 1) == fresh.coding_divergence(0, 1)
    assert len(bounds) < 25


def test_dates_and_extreme_numbers_grow():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=9, tz="UTC"), "x": range(9)})
    trie = ct.CantorTrie.from_data(frame[:3])
    for at in range(3, 9):
        trie.insert(frame[at : at + 1])
    trie.insert(frame[:2].assign(x=[-1.7e308, 1.7e308]))
    assert trie.to_frame()["day"][:9].tolist() == frame["day"].tolist()
    assert trie.count_in([frame["day"][4], 0], [frame["day"][8], 7]) == {None: 4}


def test_given_bounds_stay_and_a_refused_insert_widens_nothing():
    with pytest.raises(ValueError, match="outside the bounds"):
        ct.CantorTrie.from_data([0, 1], bounds=(0, 1)).insert(2)
    trie = ct.CantorTrie.from_data([0, 1], ["a", "b"])
    with pytest.raises(ValueError, match="lengths differ"):
        trie.insert([5, 6], ["a"])
    assert (trie.embedding.bounds, len(trie)) == (((0, 1),), 2)


FRAME = pd.DataFrame({"x": np.arange(60) * 7 % 60, "y": np.arange(60) % 4})
INDEXES = [
    pd.RangeIndex(60),
    pd.Index(np.arange(60)[::-1], name="patient"),
    pd.Index([f"p{at}" for at in range(60)]),
    pd.date_range("2024", periods=60),
    pd.date_range("2024", periods=60, tz="Asia/Tokyo"),
    pd.MultiIndex.from_product([range(20), [*"abc"]], names=["n", "site"]),
]
BUILDERS = [
    ct.CantorTrie.from_data,
    ct.PartitionTree.from_data,
    ct.ShortestTree.from_data,
    lambda X, y: ct.OpenSetClassifier().fit(X, y).tree_,
]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("build", BUILDERS)
def test_nodes_and_sets_give_the_labels_of_their_rows(build, index, tmp_path):
    frame = FRAME.set_axis(index)
    tree = build(frame, (frame["x"] > 20).to_numpy())
    ct.save(tree, tmp_path / "tree.zip")
    for each in tree, ct.load(tmp_path / "tree.zip"), pickle.loads(pickle.dumps(tree)):
        node = each["1"]
        assert node.index.names == index.names
        assert frame.loc[node.index].equals(frame[node.cell.contains(frame)])
        assert each.open_set(["1"]).index.equals(node.index)


def test_labels_follow_their_rows_through_changes():
    frame = FRAME.set_axis(INDEXES[2])
    trie = ct.CantorTrie.from_data(frame[:3])
    trie.insert(frame[10:12])
    trie.insert(frame.iloc[20])
    trie.insert([7, 1])
    trie.remove([0, 3])
    labels = ["p1", "p2", "p11", "p20"]
    for each in trie, trie.with_bounds():
        assert each.root.index[:4].tolist() == labels
        assert pd.isna(each.root.index[4])
    assert trie.to_frame([4, 5])["index"].to_dict() == {4: "p11", 5: "p20"}
    assert trie.merge(trie).root.index.dropna().tolist() == labels * 2


def test_labels_beside_a_row_without_one_are_not_rounded(tmp_path):
    labels = [2**60 + at for at in range(4)]
    trie = ct.CantorTrie.from_data(FRAME[:4].set_axis(labels))
    trie.insert([1, 1])
    ct.save(trie, tmp_path / "trie.zip")
    for each in trie, ct.load(tmp_path / "trie.zip"):
        assert each.root.index.tolist() == [*labels, None]


@pytest.mark.parametrize("merges", [False, True])
def test_labels_that_count_from_zero_again_are_kept_whenever_the_trie_merges(merges):
    trie = ct.CantorTrie.from_data(FRAME[:4], bounds=(0, 60))
    for rows in [1, 1], FRAME[:2], FRAME.iloc[[7]], [2, 2]:
        trie.insert(rows)
        assert not merges or trie.n_nodes
    assert trie.root.index.tolist() == [0, 1, 2, 3, 4, 0, 1, 7, None]


def test_a_merge_keeps_the_labels_of_both_frames():
    first, second = (ct.CantorTrie.from_data(f, bounds=(0, 60)) for f in (FRAME[4:6], FRAME[:2]))
    assert first.merge(second).root.index.tolist() == [4, 5, 0, 1]
    assert second.merge(second).root.index.tolist() == [0, 1, 0, 1]


def test_a_trie_of_words_takes_a_row_of_a_frame_and_ranges_of_words():
    frame = pd.DataFrame({"word": ["car", "dog"], "kind": ["pet", "toy"]}, index=["p", "q"])
    trie = ct.CantorTrie.from_words(frame["word"], base=36)
    assert trie.insert(frame.iloc[0]).tolist() == [2]
    assert trie["car"].index.tolist() == ["p", "p"]
    assert trie.rows_in({"word": "cat"}, None).tolist() == [1]
    assert trie.count_in(None, "cat") == {None: 2}
    with pytest.raises(TypeError, match="must be a word"):
        trie.rows_in(0.35, None)


def test_an_end_symbol_that_is_no_letter_is_escaped_in_a_picture():
    trie = ct.CantorTrie.from_words(["new york", "new"], alphabet=" eknorwy")
    assert "\x03" not in trie.to_graphviz().source


def test_a_node_from_before_the_bounds_grew_is_no_root():
    trie = ct.CantorTrie.from_data([2, 6])
    node = trie["1"]
    trie.insert(13)
    with pytest.raises(ValueError, match="different embedding"):
        trie.walk(root=node)


def test_labels_that_are_the_ids_add_no_column():
    trie = ct.CantorTrie.from_data(FRAME[:30])
    trie.insert(FRAME[30:])
    trie.insert([1, 1])
    assert list(trie.to_frame()) == ["x", "y"]
    assert trie.root.index.tolist() == list(range(61))


def test_labels_that_were_not_kept_are_refused_and_odd_ones_are_saved_as_text(tmp_path):
    with pytest.raises(ValueError, match=r"no index.*frame.index\[rows\]"):
        ct.PartitionForest(1).fit(FRAME).trees_[0].root.index  # noqa: B018
    ct.save(ct.CantorTrie.from_data(pd.Series([1.0], [UUID(int=1)])), tmp_path / "trie.zip")
    assert ct.load(tmp_path / "trie.zip").root.index.tolist() == [str(UUID(int=1))]


@pytest.mark.parametrize("build", BUILDERS[:3])
@pytest.mark.parametrize("depth", [None, 1])
def test_many_points_are_located_as_each_is(build, depth):
    tree, points = build(FRAME, FRAME["x"] > 20), FRAME[:9] * 3 - 20
    assert tree.locate(points, depth) == [tree.locate(row, depth) for row in points.to_numpy()]
    with pytest.raises(ValueError, match="x must be one point, not 9"):
        tree.common_ancestor(points, [0, 0])


def test_a_walk_from_a_root_visits_what_lies_below_it():
    trie = ct.CantorTrie.from_data([0.01, 0.02, 0.1, 0.9], bounds=(0, 1))
    assert [node.word for node in trie.walk(root="0")] == [
        "0",
        *(node.word for node in trie.walk() if node.word.startswith("00")),
    ]
    assert [node.word for node in trie.walk(3, root=trie["0"])] == ["0", "000"]
    assert nodes_of(trie, root="111") == [("111", {None: 1}, [3])]
    assert nodes_of(trie, root="01") == []
