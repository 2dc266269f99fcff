"""A trie of given words has just those words."""

import hashlib
import pickle
import random
import sqlite3
from collections import Counter
from contextlib import closing
from fractions import Fraction
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._trie.build import Ordering
from cantortrie._trie.words import store_of_words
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
        assert grid.read(word.upper(), "x").columns[0].values.tolist() == [point]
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
        (
            ["01", "", "1$"],
            2,
            ValueError,
            r"position 2: '1\$' has the foreign symbol '\$' at index 1",
        ),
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
        assert trie.find(other).tolist() == []
        assert trie.locate(other).word == "0"
        assert trie.open_set(["0"]).contains(other).tolist() == [True]
        with pytest.raises(ValueError, match=f"the trie's words have {length}"):
            trie.count_in(other, other)
    assert trie[zeros + "0"].mass == 0
    assert trie[zeros].children == ()
    assert len(trie) == 3


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array])
def test_a_saved_trie_and_its_sets_still_take_words(form, tmp_path):
    ct.save(ct.CantorTrie.from_words(["011", "111", "010"], list("aab")), tmp_path / "words.ctrie")
    trie = ct.load(tmp_path / "words.ctrie")
    assert trie.minimal_open_set("a").contains(form(["011", "010"])).tolist() == [True, False]
    assert trie.insert(form(["000"]), "a").tolist() == [3]
    assert trie.find(b"000").tolist() == [3]


def selected_by_all(region, texts):
    """The positions of the texts in a box or a set, on which all its filters must agree."""
    frame = pd.DataFrame({"other": 0, "word": texts})
    inside = np.flatnonzero(region.contains(frame)).tolist()
    assert frame.query(region.to_query()).index.tolist() == inside
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql("t", connection, index_label="id")
        rows = connection.execute(f"SELECT id FROM t WHERE {region.to_sql()} ORDER BY id")
        assert [id for (id,) in rows] == inside
    return inside


def test_filters_tell_apart_words_that_floats_could_not():
    words = ["1" * 63 + "0", "1" * 64, "0" * 64]
    trie = trie_of(words, list("abc"))
    assert [selected_by_all(trie.minimal_open_set(c), words) for c in "abc"] == [[0], [1], [2]]


def test_filters_select_on_the_text_in_either_case():
    trie = trie_of(["00ff", "00A3", "C0DE"], base=16)
    texts = ["00ff", "00A3", "C0DE", None, "c0de", "0", "00xyz"]
    assert trie.to_frame()["word"].tolist() == ["00ff", "00a3", "c0de"]
    assert selected_by_all(trie.open_set(["00"]), texts) == [0, 1, 6]
    assert selected_by_all(trie["C0"].cell, texts) == [2, 4]
    assert trie["00"].cell.rule() == "word starts with '00'"


def test_a_word_is_separated_from_those_that_it_starts():
    trie = trie_of(["car", "cart", "dog", "car0"], list("abab"), base=36)
    assert [trie[w].mass for w in ("car", "car0", "car00", "car$", "cart")] == [3, 1, 0, 1, 1]
    own = trie.minimal_open_set("a")
    assert own.to_frame()["cell"].tolist() == ["word = 'car'", "word starts with 'd'"]
    assert selected_by_all(own, ["CAR", "cart", "car$", "ca", "do"]) == [0, 4]
    assert "word = 'car'" in trie.to_text(own)
    assert "car$" in trie.to_graphviz(own).source
    with pytest.raises(ValueError, match="goes on after"):
        trie["car$0"]
    for ask in trie.insert, trie.find, trie.locate, trie.longest_prefix, trie.remove:
        with pytest.raises(ValueError, match="foreign symbol"):
            ask("car$")


def test_a_plot_names_the_first_symbols():
    from matplotlib import pyplot

    trie = ct.CantorTrie.from_words(["GA", "GAT", "T"], list("abb"), alphabet="ACGT")
    ax = trie.plot(trie.minimal_open_set("a"))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("$ACGT")
    assert ax.get_xlabel() == "word"
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("words", "labels", "error"),
    [
        (["1", "12"], "a", ValueError),
        (["1", None], "a", TypeError),
        ("1", None, ValueError),
        (0.5, "a", TypeError),
    ],
)
def test_a_refused_insert_adds_no_end_symbol(words, labels, error):
    trie = trie_of(["01", "10"], ["a", "b"])
    before = trie.embedding
    with pytest.raises(error):
        trie.insert(words, labels)
    assert trie.embedding == before
    assert len(trie) == 2


def test_an_unknown_word_removes_nothing():
    trie = trie_of(["01", "1"])
    with pytest.raises(ValueError, match=r"unknown words.*'0'"):
        trie.remove(["01", "0"])
    assert len(trie) == 2


@pytest.mark.parametrize(
    ("alphabet", "base", "error", "message"),
    [
        ("A", 2, ValueError, "from 2 to 254"),
        ("ACA", 2, ValueError, "'A' twice"),
        ("AC\n", 2, ValueError, "not printable"),
        (["A", "CG"], 2, TypeError, "string of symbols"),
        (4, 2, TypeError, "string of symbols"),
        ("ACGT", 5, ValueError, "leave base out"),
        ("acgt", 2, ValueError, "foreign symbol 'A'.*the alphabet are acgt"),
    ],
)
def test_bad_alphabets_are_refused(alphabet, base, error, message):
    with pytest.raises(error, match=message):
        ct.CantorTrie.from_words(["AC"], base=base, alphabet=alphabet)


def test_tries_of_different_lengths_merge():
    merged = trie_of(["10", "01"]).merge(trie_of(["1"]))
    assert list(merged.items()) == [("01", 1), ("1", 2), ("10", 0)]
    for other in trie_of(["1"], base=3), ct.CantorTrie.from_data([0, 1]):
        with pytest.raises(ValueError, match="different embeddings"):
            merged.merge(other)


def test_items_are_those_of_the_moment_of_the_call():
    words = [format(n, "b") for n in range(10_000)]
    trie = trie_of(words)
    items = trie.items("1")
    trie.remove("1")
    assert list(islice(items, 2)) == [("1", 1), ("10", 2)]
    assert list(items) == sorted(zip(words, range(10_000), strict=True))[3:]


def test_the_items_of_points_have_the_words_of_their_leaves():
    trie = ct.CantorTrie.from_data([0.9, 0.1, 0.3, 0.1], bounds=(0, 1))
    assert list(trie.items()) == [("00", 1), ("00", 3), ("01", 2), ("1", 0)]
    assert list(trie.items("111")) == [("111", 0)]
    assert list(trie.items("10")) == []


class WordMachine:
    """A trie beside a naive model of it: a string and a label for each id."""

    def __init__(self, seed, options, letters):
        self.random, self.letters = random.Random(seed), letters
        self.folds = "base" in options
        self.length = self.random.choice([None, 3, 40])
        self.rows, self.next_id, self.lengths = {}, 0, set()
        words, labels = self.new_rows(6)
        self.end_symbol = "$" if min(letters) > "$" else "\x03"
        self.trie = ct.CantorTrie.from_words(list(map(self.typed, words)), labels, **options)

    def word(self):
        """A word that is often a stored one, its prefix or its extension."""
        old = self.random.choice([word for word, _ in self.rows.values()] or [""])
        stem = old[: self.random.choice([len(old), self.random.randint(0, len(old))])]
        return stem + "".join(
            self.random.choices(self.letters, k=self.random.choice([0, 1, 2, 35]))
        )

    def typed(self, word):
        return word.upper() if self.folds and self.random.random() < 0.3 else word

    def new_rows(self, n):
        for id in range(self.next_id, self.next_id + n):
            word = self.word()
            if self.length:
                word = word[: self.length].ljust(self.length, self.letters[0])
            self.rows[id] = word or self.letters[0] * (id == 0), self.random.choice("ab")
        self.next_id += n
        self.lengths |= {len(w) for w, _ in self.rows.values()}
        return map(list, zip(*list(self.rows.values())[-n:], strict=True))

    @property
    def end(self):
        return self.end_symbol if len(self.lengths) > 1 else ""

    def under(self, cell):
        return [id for id, (word, _) in self.rows.items() if (word + self.end).startswith(cell)]

    def insert(self):
        if self.random.random() < 0.1:
            self.length = None
        n = self.random.choice([1, 1, 4])
        words, labels = self.new_rows(n)
        words = list(map(self.typed, words))
        ids = self.trie.insert(*((words[0], labels[0]) if n == 1 else (words, labels)))
        assert ids.tolist() == list(self.rows)[-n:]

    def remove(self):
        for id in self.random.sample(list(self.rows), min(len(self.rows), 2)):
            if id in self.rows and self.random.random() < 0.5:
                word = self.rows[id][0]
                self.trie.remove(self.typed(word))
                self.rows = {id: row for id, row in self.rows.items() if row[0] != word}
            elif self.rows.pop(id, None):
                self.trie.remove(id)

    def search(self):
        trie, word = self.trie, self.word()
        counts = Counter(self.rows[id][1] for id in self.under(word))
        assert +Counter(trie[self.typed(word)].counts) == counts
        equal = [id for id, (other, _) in self.rows.items() if other == word]
        assert trie.find(self.typed(word)).tolist() == equal
        prefixes = [word[:k] for k in range(len(word) + 1)]
        longest = max([each for each in prefixes if self.under(each)], default="")
        assert trie.longest_prefix(self.typed(word)).word == longest
        whole = word + self.end
        # The search goes down to the first cell that holds at most one distinct word.
        cells = [whole[:k] for k in range(bool(self.rows), len(whole) + 1)]
        few = (c for c in cells if len({self.rows[id][0] for id in self.under(c)}) < 2)
        assert trie.locate(self.typed(word)).word == next(few, whole) or len(self.distinct) < 2
        assert trie.locate(word, depth=4).word == whole[:4]

    @property
    def distinct(self):
        return {word for word, _ in self.rows.values()}

    def listing(self):
        prefix = self.word()[: self.random.randint(0, 5)]
        expected = sorted((self.rows[id][0], id) for id in self.under(prefix))
        assert list(self.trie.items(self.typed(prefix))) == expected
        assert self.trie.to_frame()["word"].to_dict() == {i: w for i, (w, _) in self.rows.items()}
        for node in self.trie.walk():
            assert node.rows.tolist() == self.under(node.word)
            below = {(self.rows[id][0] + self.end)[: node.depth + 1] for id in node.rows.tolist()}
            assert [child.word for child in node.children] == sorted(below - {node.word})

    def sides(self):
        return [{w + self.end for w, label in self.rows.values() if label == c} for c in "ab"]

    def cells(self, own, rivals):
        def shallowest(word):
            prefixes = (word[:k] for k in range(len(word) + 1))
            return next(p for p in prefixes if not any(r.startswith(p) for r in rivals))

        return sorted({shallowest(word) for word in own - rivals})

    def divergence(self):
        a, b = self.sides()
        if a and b:
            parts = (Fraction(len("".join(self.cells(x, y))), len(x)) for x, y in ((a, b), (b, a)))
            expected = np.inf if a & b else float(sum(parts))
            assert self.trie.directed_divergence("a", "b") + self.trie.directed_divergence(
                "b", "a"
            ) == pytest.approx(expected)

    def separate(self):
        a, b = self.sides()
        if not (a and b):
            return
        found = self.trie.minimal_open_set("a", on_overlap="exclude")
        assert list(found.words) == self.cells(a, b)
        covering = self.trie.minimal_open_set("a", max_level=500, on_overlap="include")
        assert list(covering.words) == sorted({*found.words, *(a & b)})
        texts = [word for word, _ in self.rows.values()]
        inside = [at for at, word in enumerate(texts) if word + self.end in a - b]
        typed = list(map(self.typed, texts))
        assert selected_by_all(found, typed) == inside
        if self.trie.embedding.base < 100:  # A complement has a cell for each symbol at each depth.
            assert selected_by_all(~found, typed) == sorted(set(range(len(texts))) - set(inside))
        ct.save(found, self.path)
        assert ct.load(self.path) == found
        assert ct.load(self.path).to_sql() == found.to_sql()

    def reload(self):
        ct.save(self.trie, self.path)
        self.trie = pickle.loads(pickle.dumps(ct.load(self.path)))


WIDEST = "".join(map(chr, range(0x100, 0x100 + 254)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("options", "letters"),
    [
        ({"base": 2}, "01"),
        ({"base": 36}, "0az"),
        ({"alphabet": "TGCA"}, "ACGT"),
        ({"alphabet": "aA$ %_'\\é"}, " aA$%_'\\é"),
        ({"alphabet": WIDEST}, WIDEST[0] + WIDEST[-2:]),
    ],
)
def test_changes_agree_with_a_list_of_strings(seed, options, letters, tmp_path):
    machine = WordMachine(f"{seed}{letters}", options, letters)
    machine.path = tmp_path / "saved"
    steps = {
        "insert": 5,
        "remove": 3,
        "search": 8,
        "divergence": 3,
        "listing": 1,
        "separate": 1,
        "reload": 0.5,
    }
    for step in machine.random.choices(list(steps), list(steps.values()), k=100):
        getattr(machine, step)()
        assert len(machine.trie) == len(machine.rows)
