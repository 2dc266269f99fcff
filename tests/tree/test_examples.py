"""Small worked examples of the methods of trees, boxes and open sets, with their exact text."""

import pytest

import cantortrie as ct


def test_walk_locate_and_prefixes():
    trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], bounds=(0, 1))
    assert [node.word for node in trie.walk()] == ["", "00", "000", "001", "1"]
    assert [trie.locate(0.2).word, trie.locate(0.3).word] == ["001", "01"]
    assert trie.common_ancestor(0.1, 0.2) == trie["00"]
    assert trie.longest_prefix("1101").word == "11"


@pytest.mark.parametrize("is_searched", [True, False])
def test_heaviest_cells_come_first(is_searched):
    trie = ct.CantorTrie.from_data([0, 4, 8, 9], list("abaa"))
    found = trie.minimal_open_set("a") if is_searched else trie.open_set(["00", "1"])
    assert [(node.word, node.mass) for node in found.heaviest()] == [("1", 2), ("00", 1)]
    assert found.heaviest(1) == (trie["1"],)
    assert found.heaviest(0) == ()


def test_frames():
    trie = ct.CantorTrie.from_data([1, 4, 9], ["a", "b", "a"], bounds=(0, 10))
    assert (trie.to_frame().index.name, list(trie.to_frame())) == ("id", ["x0", "label"])
    frame = trie.minimal_open_set("a").to_frame()
    assert list(frame) == ["word", "depth", "cell", "mass", "a", "b", "x0 low", "x0 high"]
    assert frame.to_numpy().tolist() == [
        ["00", 2, "0 <= x0 <= 2.5", 1, 1, 0, 0.0, 2.5],
        ["1", 1, "5 < x0 <= 10", 1, 1, 0, 5.0, 10.0],
    ]


def test_text_of_a_box():
    embedding = ct.Embedding({"age": (0, 100), "net pay": (0, 10)})
    box = embedding.cell("10")
    assert box.clauses() == ("50 < age <= 100", "0 <= net pay <= 5")
    assert list(map(str, box.narrowed_from(embedding.cell("1")))) == ["net pay in [0, 5]"]
    assert box.to_query() == "age > 50 and age <= 100 and `net pay` >= 0 and `net pay` <= 5"
    assert box.to_sql() == '"age" > 50 AND "age" <= 100 AND "net pay" >= 0 AND "net pay" <= 5'


def test_text_of_an_open_set():
    ends = ct.CantorTrie(ct.Embedding({"age": (0, 100)})).open_set(["00", "11"])
    assert ends.to_query() == "age >= 0 and age <= 100 and ((age <= 25) or (age > 75))"
    assert ends.to_sql() == '"age" >= 0 AND "age" <= 100 AND (("age" <= 25) OR ("age" > 75))'


def test_an_embedding_from_data_spans_it():
    embedding = ct.Embedding.from_data([[1, 0.5], [3, 0.25]])
    assert repr(embedding) == "Embedding([(1, 3), (0.25, 0.5)], base=2)"
