import copy
import itertools
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._core import limits
from tests import naive


def check_against_model(trie, rows, base):
    """Compare every stored node with the rows, given as {id: (point, label)}."""
    bounds = trie.embedding.bounds
    words = {i: naive.word(point, bounds, 110, base) for i, (point, _) in rows.items()}
    leaves = sorted(set(words.values()))
    forks = {
        next(one[:k] for k in range(len(one)) if one[k] != other[k])
        for one, other in itertools.pairwise(leaves)
    }
    tips = {w[: 1 + max((len(f) for f in forks if w.startswith(f)), default=-1)] for w in leaves}
    nodes = list(trie.walk())
    assert [node.word for node in nodes] == sorted({""} | forks | tips)
    assert (len(trie), trie.n_nodes) == (len(rows), len(nodes))
    assert trie.classes == tuple(sorted({label for _, label in rows.values()}))
    for node in nodes:
        inside = [i for i in rows if words[i].startswith(node.word)]
        assert node.rows.tolist() == inside
        assert +Counter(node.counts) == Counter(rows[i][1] for i in inside)
        below = sorted({words[i][: node.depth + 1] for i in inside})
        assert [(c.word, c.mass) for c in node.children] == [(w, trie[w].mass) for w in below]
        assert all(child.parent.counts == node.counts for child in node.children)
    frame = trie.to_frame()
    assert [tuple(row) for row in frame.itertuples()] == [(i, *p, c) for i, (p, c) in rows.items()]


@given(st.data(), st.integers(1, 3), naive.bases)
def test_random_changes_follow_a_naive_model(data, width, base):
    embedding = ct.Embedding([(0, 1)] * width, base=base)
    trie, rows, next_id = ct.CantorTrie(embedding), {}, 0
    for action in data.draw(st.lists(st.sampled_from("1nnmrq"), max_size=10)):
        if action == "q":
            check_against_model(trie, rows, base)
        elif action == "r":
            gone = [i for i in rows if data.draw(st.booleans())]
            trie.remove(gone)
            rows = {i: row for i, row in rows.items() if i not in gone}
        else:
            X = data.draw(naive.points(width, 1 if action == "1" else 5))
            labels = [data.draw(st.sampled_from([7, -1, 0])) for _ in X]
            ids = list(range(next_id, next_id := next_id + len(X)))
            if action == "m":
                trie = trie.merge(ct.CantorTrie.from_data(X, labels, bounds=(0, 1), base=base))
            else:
                given_ids = trie.insert(*((X[0], labels[0]) if action == "1" else (X, labels)))
                assert given_ids.tolist() == ids
            rows |= zip(ids, zip(X, labels, strict=True), strict=True)
    check_against_model(trie, rows, base)


@given(naive.groups(2), naive.bases)
def test_lookups_equal_a_scan(groups, base):
    X, queries = groups
    bounds = [(0, 1)] * len(X[0])
    trie = ct.CantorTrie.from_data(X, bounds=bounds, base=base)
    words = [naive.word(x, bounds, 110, base) for x in X]
    for query in queries + X:
        assert trie.find(query).tolist() == [i for i, x in enumerate(X) if x == query]
        low, high = np.minimum(query, queries[0]), np.maximum(query, queries[0])
        inside = [i for i, x in enumerate(X) if (low <= x).all() and (x <= high).all()]
        assert trie.rows_in(low, high).tolist() == inside
        word = naive.word(query, bounds, 110, base)
        depth = next(k for k in range(999) if len({w for w in words if w[:k] == word[:k]}) < 2)
        assert trie.locate(query).word == word[:depth]
        for k in (0, 1, depth, depth + 1, 90):
            mass = sum(w.startswith(word[:k]) for w in words)
            assert (trie.locate(query, depth=k).mass, word[:k] in trie) == (mass, mass > 0)


def test_skewed_rows_that_tie_for_many_windows():
    rng = np.random.default_rng(0)
    X = [(float(x), 0.5) for x in 10.0 ** -rng.integers(0, 28, 120) * rng.integers(1, 9, 120) / 8]
    trie = ct.CantorTrie.from_data(X[:80], [1] * 80, bounds=(0, 1))
    trie.insert(X[80:], 1)
    check_against_model(trie, {i: (x, 1) for i, x in enumerate(X)}, 2)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_copies_are_deep_and_independent(clone):
    trie = ct.CantorTrie.from_data([0, *(2.0**-k for k in range(1075))], ["a"] + ["b"] * 1075)
    trie.insert(0.7, "b")
    copied = clone(trie)
    assert copied.insert(0.9, "a").tolist() == [1077]
    assert (len(trie), len(copied)) == (1077, 1078)
    assert clone(trie.minimal_open_set("a")).words == ("0" * 1074,)


def test_nodes_and_sets_never_go_stale_and_the_input_is_not_shared():
    X = np.array([0.1, 0.9])
    trie = ct.CantorTrie.from_data(X, ["a", "b"])
    node, found = trie["0"], trie.minimal_open_set("a")
    X[:] = 0
    trie.insert(0.2, "b")
    assert trie.to_frame()["x0"].tolist() == [0.1, 0.9, 0.2]
    assert (node.mass, found.is_consistent("a"), trie["0"].mass) == (1, True, 2)


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("start_empty", [False, True])
def test_later_frames_are_matched_by_name(Frame, start_empty):
    first = Frame({"p": [0, 9], "q": [0.0, 9.0]})
    trie = ct.CantorTrie.from_data(first)
    if start_empty:
        trie = ct.CantorTrie(ct.Embedding([(0, 9)] * 2))
        trie.insert(first)
    trie.insert(Frame({"q": [1.5], "p": [2]}))
    assert trie.to_frame(2).to_dict("records") == [{"p": 2, "q": 1.5}]
    assert trie.find(pd.Series({"q": 1.5, "p": 2})).tolist() == [2]
    with pytest.raises(ValueError, match="lacks 'q'"):
        trie.insert(Frame({"p": [1], "r": [1]}))


def test_points_come_back_as_they_went_in():
    frame = pd.DataFrame(
        {
            "label": [2**62 + 1, 2**62],
            "on": [True, False],
            "at": pd.to_datetime([1, 2], unit="ns", utc=True).tz_convert("Europe/Paris"),
        }
    )
    back = ct.CantorTrie.from_data(frame, [True, False]).to_frame()
    assert back.pop("label_").tolist() == [True, False]
    pd.testing.assert_frame_equal(back.reset_index(drop=True), frame)


def test_a_float_among_large_integers_rounds_neither():
    trie = ct.CantorTrie.from_data([0, 2**62, 2**62 + 1])
    trie.insert(0.5)
    assert [trie.find(x).tolist() for x in (2**62, 2**62 + 1, 0.5)] == [[1], [2], [3]]


def test_with_bounds_keeps_ids_and_box_corners_may_be_infinite():
    trie = ct.CantorTrie.from_data([1, 2, 3])
    trie.remove(2)
    wider = trie.with_bounds((0, 10))
    assert wider.insert(9).tolist() == [3]
    assert wider.rows_in(2, np.inf).tolist() == [1, 3]
    assert trie.with_bounds().embedding.bounds == ((1, 2),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.insert([[0, 0], [2, 0]], "a"), "row 1: 2 is outside.*with_bounds"),
        (lambda t: t.insert([0.5, 1.0000000000000002], "a"), "outside"),
        (lambda t: t.insert([0.5, np.nan], "a"), "missing"),
        (lambda t: t.insert([0.5, 0.5, 0.5], "a"), "3 columns"),
        (lambda t: t.insert([0.5, 0.5]), "labels are missing"),
        (lambda t: t.insert([0.5, 0.5], np.nan), "label is missing"),
        (lambda t: t.insert([[0, 0]], ["a", "b"]), "lengths differ"),
        (lambda t: t.insert([], []), "no rows"),
        (lambda t: t.remove([0, 5]), r"unknown ids.*5"),
        (lambda t: t.remove([True, False]), "integers"),
        (lambda t: t.merge(t.with_bounds((0, 2))), "different embeddings"),
        (lambda t: t.minimal_open_set("z"), "unknown label 'z'.*'a', 'b'"),
        (lambda t: t.coding_divergence("a", "a"), "both sides"),
        (lambda t: t["02"], "foreign symbol"),
        (lambda t: t.longest_prefix([[0, 0], [1, 1]]), "one point"),
        (lambda t: t.rows_in([1, 1], [0, 0]), "low is above high"),
        (list, "not iterable"),
    ],
)
def test_bad_input_changes_nothing(change, message):
    trie = ct.CantorTrie.from_data([[0, 0], [1, 1]], ["a", "b"], bounds=(0, 1))
    with pytest.raises((ValueError, TypeError), match=message):
        change(trie)
    assert trie.root.counts == {"a": 1, "b": 1}
    assert trie.insert([0, 1], "a").tolist() == [2]


def test_labels_that_are_ids_are_refused():
    with pytest.raises(ValueError, match=r"4 GiB.*ids or measurements"):
        ct.CantorTrie.from_data(np.arange(50_000), np.arange(50_000))


def test_an_insert_that_would_pass_the_limit_fails_at_once(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COUNT_BYTES", 1000)
    trie = ct.CantorTrie.from_data([0, 99], ["a", "b"])
    with pytest.raises(ValueError, match="ids or measurements"):
        trie.insert(range(50), range(50))
    assert trie.root.counts == {"a": 1, "b": 1}


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys, cantortrie as ct
assert not {"numba", "sklearn", "pandas"} & set(sys.modules)
ct.CantorTrie.from_data([1, 2], ["a", "b"]).minimal_open_set("a").words
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_box_may_be_open_in_a_column_of_dates():
    days = pd.date_range("2024-01-01", periods=4, tz="Europe/Berlin")
    trie = ct.CantorTrie.from_data(pd.DataFrame({"day": days, "x": [1, 2, 3, 4]}))
    assert trie.rows_in([-np.inf, 2], [days[2], np.inf]).tolist() == [1, 2]
    high = pd.DataFrame({"x": [3], "day": [np.inf]})
    assert trie.rows_in([days[1], 0], high).tolist() == [1, 2]
    with pytest.raises(ValueError, match="column 'day' holds numbers"):
        trie.rows_in([0.0, 0], high)


@pytest.mark.parametrize("unknown", [7, -1, 2**63 + 1, 2**70, None, "3"])
def test_an_unusable_id_is_shown_as_given(unknown):
    with pytest.raises((TypeError, ValueError), match=f" {unknown!r}$"):
        ct.CantorTrie.from_data([1, 2]).remove(unknown)


def test_the_repr_counts_in_the_singular():
    trie = ct.CantorTrie.from_data([1], ["a"])
    assert repr(trie) == "<CantorTrie: 1 row, 1 column, 1 class, base 2>"
