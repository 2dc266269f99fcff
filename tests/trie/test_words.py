"""A trie of given words has just those words."""

import hashlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._trie.build import Ordering
from cantortrie._trie.embedding import store_of_words
from tests import naive


def trie_of(words, labels=None, base=2):
    return ct.CantorTrie.from_words(words, labels, base)


@st.composite
def word_lists(draw):
    """Words of one length, many of which share a long prefix or repeat."""
    base = draw(st.integers(2, 36))
    length = draw(st.integers(1, 52) | st.sampled_from([64, 256, 700]))
    symbols = draw(st.sampled_from([naive.SYMBOLS[:base], "0", naive.SYMBOLS[base - 1]]))
    words = [draw(st.text(symbols, min_size=length, max_size=length))]
    for _ in range(draw(st.integers(0, 8))):
        word, at = draw(st.sampled_from(words)), draw(st.integers(0, length - 1))
        words.append(word[:at] + draw(st.sampled_from(naive.SYMBOLS[:base])) + word[at + 1 :])
    return words, base


@given(word_lists(), st.data())
def test_counts_and_open_sets_are_those_of_the_prefixes(drawn, data):
    words, base = drawn
    labels = ["a", *(data.draw(st.sampled_from("ab")) for _ in words[1:])]
    trie = trie_of(words, labels, base)
    for word in words:
        for prefix in word, word[: data.draw(st.integers(0, len(word)))]:
            rows = [row for row, other in enumerate(words) if other.startswith(prefix)]
            assert trie[prefix].rows.tolist() == rows
    if "b" in labels:
        own, rivals = ([w for w, c in zip(words, labels, strict=True) if c == s] for s in "ab")
        shallowest = {
            next(w[:k] for k in range(len(w) + 1) if not any(r.startswith(w[:k]) for r in rivals))
            for w in own
            if w not in rivals
        }
        assert trie.minimal_open_set("a", on_overlap="exclude").words == tuple(sorted(shallowest))


@given(word_lists())
def test_a_word_always_has_one_point_which_lies_in_its_cell(drawn):
    words, base = drawn
    store = store_of_words(words, None, base)
    grid, points = store.partition, store.table.columns[0].values.tolist()
    for word, point in zip(words, points, strict=True):
        assert naive.word([point], [(0, 1)], len(word), base) == word
        assert grid.as_points(word.upper(), "x").columns[0].values.tolist() == [point]
    encoded = Ordering.from_table(grid, store.table)
    for name in "rows", "keys", "shared":
        assert np.array_equal(getattr(store.ordering, name), getattr(encoded, name))


def test_words_of_different_lengths_have_different_points():
    words = [format(n, "b")[1:] for n in range(2, 512)]
    assert len({store_of_words([w], None, 2).table.columns[0].values[0] for w in words}) == 510


def test_the_example_of_the_paper():
    trie = trie_of(["011", "111", "010"], list("XXY"))
    assert trie.minimal_open_set("X").words == ("011", "1")
    assert trie.minimal_open_set("Y").words == ("010",)
    assert trie.coding_divergence("X", "Y") == 5


@pytest.mark.parametrize("length", [6, 64, 4400])
def test_digests_are_saved_and_loaded(length, tmp_path):
    digests = [hashlib.shake_256(bytes(n % 3)).hexdigest(length // 2) for n in range(4)]
    ct.save(trie_of([digest.upper() for digest in digests], base=16), tmp_path / "trie")
    loaded = ct.load(tmp_path / "trie")
    assert [loaded[digest].mass for digest in digests] == list(map(digests.count, digests))


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        iter,
        np.array,
        lambda words: np.array(words, dtype="S"),
        lambda words: list(np.array(words)),
        pd.Series,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda words: pa.chunked_array([words]),
    ],
)
def test_words_come_in_any_sequence(form):
    assert trie_of(form(["10", "01", "10"]))["10"].rows.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("words", "base", "error", "message"),
    [
        ("0101", 2, TypeError, r"not one string.*\['0101'\]"),
        (["01", "10", "1"], 2, ValueError, "position 2: '1' has the length 1"),
        (["01", "12"], 2, ValueError, "position 1: '12' has the foreign symbol '2' at index 1"),
        (["01", "\u212a0"], 36, ValueError, "position 1.*foreign symbol"),
        (["0_1"], 36, ValueError, "foreign symbol '_'"),
        (["01", None], 2, TypeError, "position 1: a word must be a string"),
        ([10, 11], 2, TypeError, "position 0: a word must be a string"),
        ([""], 2, ValueError, "from 1 to 10,000 symbols"),
        (["0" * 10_001], 2, ValueError, "from 1 to 10,000 symbols"),
        ([], 2, ValueError, "no words"),
        ({"01"}, 2, TypeError, "not set"),
        (pd.DataFrame({"01": ["10"]}), 2, TypeError, "not DataFrame"),
        (["01"], 37, ValueError, "base must be from 2 to 36"),
    ],
)
def test_bad_words_are_refused(words, base, error, message):
    with pytest.raises(error, match=message):
        store_of_words(words, None, base)


def test_labels_must_follow_the_words():
    words = pd.Series(["0", "1"])
    with pytest.raises(ValueError, match="another order"):
        store_of_words(words, pd.Series(["a", "b"])[::-1], 2)
    with pytest.raises(ValueError, match="lengths differ"):
        store_of_words(words, ["a"], 2)


def test_a_trie_of_other_points_takes_no_words():
    with pytest.raises(TypeError, match="not str"):
        ct.CantorTrie.from_data([0, 1]).insert("01")


@pytest.mark.parametrize("length", [4, 300])
def test_words_stand_in_for_points(length):
    zeros, ones = "0" * length, "1" * length
    trie = ct.CantorTrie.from_words([zeros], ["a"])
    assert trie.insert([ones, zeros], "b").tolist() == [1, 2]
    assert trie.find(zeros).tolist() == [0, 2]
    assert trie.locate(ones).word == "1"
    assert trie.count_in(ones, ones) == {"a": 0, "b": 1}
    asked = [zeros, "", "01", zeros[:-1] + "1"]
    assert [trie.longest_prefix(word).word for word in asked] == [zeros, "", "0", zeros[:-1]]
    for other in zeros[1:], zeros + "0":
        for ask in (
            trie.insert,
            trie.find,
            trie.locate,
            trie.open_set(["1"]).contains,
        ):
            with pytest.raises(ValueError, match=f"the trie's words have {length}"):
                ask(other)
    assert len(trie) == 3


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array])
def test_a_saved_trie_and_its_sets_still_take_words(form, tmp_path):
    ct.save(ct.CantorTrie.from_words(["011", "111", "010"], list("aab")), tmp_path / "words.ctrie")
    trie = ct.load(tmp_path / "words.ctrie")
    assert trie.minimal_open_set("a").contains(form(["011", "010"])).tolist() == [True, False]
    assert trie.insert(form(["000"]), "a").tolist() == [3]
    assert trie.find(b"000").tolist() == [3]


def test_a_filter_that_floats_would_spoil_is_refused():
    trie = ct.CantorTrie.from_words(["1" * 63 + "0", "1" * 64, "0" * 64], list("abc"))
    for write in "to_query", "to_sql":
        with pytest.raises(ValueError, match="too coarse for 1 row"):
            getattr(trie.minimal_open_set("a"), write)()
    assert trie.to_frame().query(trie.minimal_open_set("c").to_query()).index.tolist() == [2]
