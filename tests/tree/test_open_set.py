import itertools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from tests import naive

DEPTH = 3


def atoms(words, base):
    """The words of full depth that start with one of the words."""
    every = map("".join, itertools.product(naive.SYMBOLS[:base], repeat=DEPTH))
    return frozenset(atom for atom in every if atom.startswith(tuple(words)))


def shortest_form(region, base):
    prefixes = {atom[:k] for atom in region for k in range(DEPTH + 1)}
    full = {word for word in prefixes if atoms([word], base) <= region}
    return tuple(sorted(word for word in full if not word or word[:-1] not in full))


@given(st.data(), st.sampled_from([2, 3]))
def test_algebra_equals_that_of_finite_sets(data, base):
    trie = ct.CantorTrie.from_data([0, 1], base=base)
    words = st.lists(st.text(naive.SYMBOLS[:base], min_size=1, max_size=DEPTH), max_size=7)
    first, second = data.draw(words), data.draw(words)
    s, t, a, b = (
        trie.open_set(first),
        trie.open_set(second),
        atoms(first, base),
        atoms(second, base),
    )
    for combine in (operator.or_, operator.and_, operator.sub, operator.xor):
        assert combine(s, t).words == shortest_form(combine(a, b), base)
    for compare in (operator.le, operator.lt, operator.eq, operator.ne, operator.ge, operator.gt):
        assert compare(s, t) == compare(a, b)
    assert (~s).words == shortest_form(atoms([""], base) - a, base)
    assert s.simplify().words == shortest_form(a, base)
    assert s.isdisjoint(t) == a.isdisjoint(b)
    assert hash(s) == hash(s.simplify())
    assert s.volume == len(a) / base**DEPTH
    assert [word in s for word in second] == [atoms([word], base) <= a for word in second]


@given(st.lists(st.sampled_from("abc-"), min_size=8, max_size=8).filter(lambda c: "a" in c))
def test_the_minimal_set_is_the_one_shortest_of_all_consistent_sets(classes):
    def antichains(word):
        yield from ([], [word])
        if len(word) < DEPTH:
            for left, right in itertools.product(antichains(word + "0"), antichains(word + "1")):
                if left or right:
                    yield left + right

    rows = {format(cell, "03b"): label for cell, label in enumerate(classes) if label != "-"}
    X = [[int(bit) for bit in word] for word in rows]
    consistent = sorted(
        (sum(map(len, words)), tuple(words))
        for words in antichains("")
        if all(word.startswith(tuple(words)) == (label == "a") for word, label in rows.items())
    )
    trie = ct.CantorTrie.from_data(X, list(rows.values()), bounds=(0, 1))
    found = trie.minimal_open_set("a", step="symbol")
    assert (found.code_length, found.words) == consistent[0]
    assert all(length > found.code_length for length, _ in consistent[1:])


@given(naive.groups(2), naive.bases, st.lists(st.integers(0, 150), min_size=8, max_size=8))
def test_membership_equals_prefix_matching(groups, base, depths):
    X, queries = groups
    bounds = [(0, 1)] * len(X[0])
    words = tuple(naive.word(x, bounds, 150, base)[:k] for x, k in zip(X, depths, strict=False))
    found = ct.CantorTrie.from_data(X, bounds=bounds, base=base).open_set(words)
    expected = [naive.word(x, bounds, 150, base).startswith(words) for x in X + queries]
    assert found.contains(X + queries).tolist() == expected
    assert [found.contains(x).item() for x in X + queries] == expected
    assert found.rows.tolist() == np.flatnonzero(expected[: len(X)]).tolist()
    assert found.contains(np.array(X[0]) + 1.5).tolist() == [False]
    assert not found.contains(np.array(X) + 1.5).any()


def test_rows_are_ids_as_they_were_when_the_set_was_made():
    trie = ct.CantorTrie.from_data([0.9, 0.1, 0.4, 0.1], bounds=(0, 1))
    trie.remove(1)
    ends, nothing = trie.open_set(["00", "100", "11"]), trie.open_set([])
    trie.insert(0.2)
    assert ends.rows.tolist() == [0, 3]
    assert (nothing.rows.shape, nothing.rows.dtype) == ((0,), np.int64)
    assert nothing.contains(0.1).tolist() == [False]


def test_table_and_counts_come_from_the_left_operand():
    trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], ["mass", "b", "b"], bounds=(0, 1))
    other = ct.CantorTrie(trie.embedding)
    table = (trie.open_set(["00"]) | other.open_set(["10"])).to_frame()
    assert table.to_dict("list") == {
        "word": ["00", "10"],
        "depth": [2, 2],
        "cell": ["0 <= x0 <= 0.25", "0.5 < x0 <= 0.75"],
        "mass": [2, 0],
        "b": [1, 0],
        "mass_": [1, 0],
        "x0 low": [0, 0.5],
        "x0 high": [0.25, 0.75],
    }
    assert list(trie.open_set([]).to_frame().columns) == list(table.columns)


def test_sets_of_different_embeddings_do_not_mix():
    s, t = (ct.CantorTrie.from_data([0, top]).open_set(["0"]) for top in (1, 2))
    assert s != t
    binary = operator.or_, operator.and_, operator.sub, operator.xor, operator.le
    for combine in (*binary, ct.OpenSet.isdisjoint):
        with pytest.raises(ValueError, match="different embeddings"):
            combine(s, t)
        with pytest.raises(TypeError):
            combine(s, {"0"})
