import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._tree import diagram as picture


def drawn(tree, highlight=None, *, root="", max_depth=None, max_nodes=200, expand_pure=False):
    nodes = tree._diagram(highlight, root, max_depth, max_nodes, expand_pure).nodes
    return {node.word: node for node in nodes}


def unit_trie(values, labels=None, base=2):
    return ct.CantorTrie.from_data(values, labels, bounds=(0, 1), base=base)


def test_a_small_trie_shows_every_symbol():
    assert list(drawn(unit_trie([0.1, 0.2]))) == ["", "0", "00", "000", "001"]


def test_chains_are_compressed_before_anything_is_hidden():
    nodes = drawn(unit_trie([0.1, 0.2]), max_nodes=4).values()
    assert [node.symbols for node in nodes] == ["", "00", "0", "1"]
    assert not any(node.hidden_nodes for node in nodes)


def test_the_heavier_subtree_opens_first():
    trie = unit_trie([0.1, 0.4, 0.6, 0.9, 0.9])
    assert list(drawn(trie, max_nodes=5)) == ["", "0", "1", "10", "11"]
    lines = trie.to_text(max_nodes=5).splitlines()
    assert lines[1].endswith("+ 2 nodes")
    assert lines[-1] == "5 nodes shown; hidden: 2 nodes"


def test_rows_without_labels_are_only_counted():
    assert unit_trie([0.1, 0.9]).to_text().splitlines()[0] == "root  x0 in [0, 1]  {2 rows}"


def test_a_highlighted_cell_comes_before_a_heavier_subtree():
    trie = unit_trie([0.1, 0.4, 0.6, 0.9, 0.9])
    assert list(drawn(trie, trie.open_set(["01"]), max_nodes=5)) == ["", "0", "00", "01", "1"]


@pytest.mark.parametrize(("word", "mass"), [("0", 2), ("0011001", 1), ("0111", 0), ("11", 0)])
def test_a_word_shows_in_a_chain_below_a_leaf_or_on_an_empty_cell(word, mass):
    trie = unit_trie([0.1, 0.2])
    node = drawn(trie, trie.open_set([word]), max_nodes=6)[word]
    assert (node.highlights, node.mass) == ((0,), mass)


def test_a_picture_that_starts_inside_a_set_says_so():
    trie = unit_trie([0.1, 0.2])
    nodes = drawn(trie, trie.open_set(["0"]), root="00")
    assert [word for word, node in nodes.items() if node.highlights] == ["00"]


def test_a_node_names_the_columns_that_its_edge_narrows():
    trie = ct.CantorTrie.from_data([[1, 10], [1, 30]], bounds=[(0, 4), (0, 40)])
    assert {word: node.conditions for word, node in drawn(trie).items()} == {
        "": ("x0 in [0, 4]", "x1 in [0, 40]"),
        "0": ("x0 in [0, 2]",),
        "00": ("x1 in [0, 20]",),
        "01": ("x1 in (20, 40]",),
    }


@given(
    values=st.lists(st.integers(0, 100), min_size=1, max_size=25),
    base=st.sampled_from([2, 3, 10]),
    word_lists=st.lists(st.lists(st.text("01", max_size=7), max_size=5), max_size=2),
    root=st.text("01", max_size=2),
    max_depth=st.none() | st.integers(0, 6),
    max_nodes=st.integers(1, 80),
)
def test_everything_is_drawn_or_counted_once(values, base, word_lists, root, max_depth, max_nodes):
    values = [value / 100 for value in values]
    trie = unit_trie(values, base=base)
    sets = [
        {word for word in words if not any(word != w and word.startswith(w) for w in words)}
        for words in word_lists
    ]
    highlight = [trie.open_set(words) for words in sets]
    nodes = drawn(trie, highlight, root=root, max_depth=max_depth, max_nodes=max_nodes)
    order = list(nodes)
    assert order[0] == root
    assert len(order) <= max_nodes
    assert max_depth is None or max(map(len, order)) <= len(root) + max_depth

    def hidden_in(word, candidates):
        missing = [each for each in candidates if each.startswith(word) and each not in nodes]
        below = [other for other in order if other != word and other.startswith(word)]
        return sum(not each.startswith(tuple(below)) for each in missing)

    stored = [node.word for node in trie.walk()]
    row_words = ct.Embedding([(0, 1)], base=base).encode(values, levels=12)
    for word, node in nodes.items():
        assert node.mass == sum(each.startswith(word) for each in row_words)
        assert node.hidden_nodes == hidden_in(word, stored)
        assert node.hidden_cells == sum(hidden_in(word, words) for words in sets)
        if word != root:
            assert order[node.parent] + node.symbols == word
            assert node.highlights == tuple(i for i, words in enumerate(sets) if word in words)


def test_the_work_follows_the_picture_and_not_the_tree(monkeypatch):
    rng = np.random.default_rng(0)
    trie = ct.CantorTrie.from_data(rng.random((20_000, 2)), rng.integers(2, size=20_000))
    cells = trie.minimal_open_set(0)
    visits, branches = [], picture.branches
    monkeypatch.setattr(picture, "branches", lambda node: visits.append(node) or branches(node))
    assert len(drawn(trie, cells, max_nodes=21)) == 21
    assert len(visits) <= 40


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_nodes": 0}, ValueError, "max_nodes must be at least 1"),
        ({"max_nodes": 2.5}, TypeError, "max_nodes must be an integer"),
        ({"max_depth": -1}, ValueError, "max_depth must be at least 0"),
        ({"expand_pure": "yes"}, TypeError, "expand_pure"),
        ({"root": 1}, TypeError, "root must be a word"),
        ({"root": "02"}, ValueError, "2"),
        ({"highlight": "01"}, TypeError, r"holds str. tree.open_set\(words\)"),
        ({"highlight": ["01"]}, TypeError, "highlight must be an OpenSet"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        unit_trie([0.1, 0.2]).to_text(**options)


def test_a_set_from_another_embedding_is_refused():
    foreign = unit_trie([0.1], base=3).open_set(["0"])
    with pytest.raises(ValueError, match="another embedding"):
        unit_trie([0.1]).to_text(foreign)


def test_a_folded_picture_shows_the_heaviest_cell_of_each_set():
    random = np.random.default_rng(0)
    trie = ct.CantorTrie.from_data(random.random((3000, 4)), random.integers(2, size=3000))
    sets = {f"only {label}": trie.minimal_open_set(label) for label in (0, 1)}
    lines = trie.to_text(sets, max_nodes=60).splitlines()
    for name in sets:
        assert any(f"  * {name}" in line for line in lines)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_nodes", [9, 31, 5000])
@pytest.mark.parametrize("kind", ["trie", "trie of base 3", "random"])
def test_no_node_is_drawn_under_a_pure_one(kind, max_nodes, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(80, 2)) ** 3
    labels = X[:, 0] + random.normal(size=80) / 9 > 0
    if kind == "random":
        tree = ct.PartitionTree.from_data(X, labels, max_depth=None, random_state=seed)
    else:
        tree = ct.CantorTrie.from_data(X, labels, base=2 if kind == "trie" else 3)
    for highlight in None, tree.minimal_open_set(True):
        nodes = drawn(tree, highlight, max_nodes=max_nodes)
        assert not any(tree[word[:-1]].is_pure for word in nodes if word)
        n_stored = len(nodes.keys() & {node.word for node in tree.walk()})
        assert n_stored + sum(node.hidden_nodes for node in nodes.values()) == tree.n_nodes


def test_nodes_go_where_the_rows_are_mixed():
    # The left half has ten times the rows, but only one that is not of its commonest class.
    values = [*np.linspace(0, 0.5, 60), 0.55, 0.6, 0.7, 0.8, 0.9, 0.95]
    trie = unit_trie(values, ["b", *"a" * 59, *"ababab"])
    assert list(drawn(trie, max_nodes=5)) == ["", "0", "1", "10", "11"]


def test_expand_pure_opens_pure_nodes_after_the_mixed_ones():
    trie = unit_trie([0.1, 0.3, 0.4, 0.6, 0.9], list("aaaab"))
    closed = drawn(trie)
    assert list(closed) == ["", "0", "1", "10", "11"]
    assert closed["0"].hidden_nodes == 4
    assert list(drawn(trie, expand_pure=True, max_nodes=5)) == list(closed)
    assert list(drawn(trie, expand_pure=True)) == [node.word for node in trie.walk()]
    assert "hidden" in trie.to_text()
    assert "hidden" not in trie.to_text(expand_pure=True)
    assert trie.to_graphviz(expand_pure=True).source.count(" -> ") == trie.n_nodes - 1


def test_a_pure_top_is_opened():
    trie = unit_trie([0.1, 0.3, 0.9], list("aab"))
    assert list(drawn(trie, root="0")) == ["0", "00", "01"]


def test_a_closed_pure_node_is_marked_for_the_cells_in_it():
    trie = unit_trie([0.1, 0.3, 0.9], list("aab"))
    cells = trie.open_set(["000", "01"])
    node = drawn(trie, cells)["0"]
    assert (node.highlights, node.hidden_cells) == ((0,), 2)
    opened = drawn(trie, cells, expand_pure=True)
    assert [word for word, node in opened.items() if node.highlights] == ["000", "01"]
