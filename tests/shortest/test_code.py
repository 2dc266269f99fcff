"""The code length and the search, against a naive model and brute force."""

import math
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._shortest.splits import CUT_DISCOUNT, NODE_DISCOUNT
from tests import naive_shortest as naive

DISCOUNTS = NODE_DISCOUNT, CUT_DISCOUNT


def fit(table, labels, **options):
    frame = pd.DataFrame({f"c{at}": column for at, column in enumerate(table)})
    return ct.ShortestTree.from_data(frame, labels, **options)


def split_bits(weight, table, discounts):
    """The bits of a split's two nodes and its column, and of its cut, at two rates."""
    return np.dot(discounts, [2 + math.log2(len(naive.varying(table))), naive.bits(weight)])


def naive_bits(tree, table, labels, discounts=(1, 1)):
    """Return the bits of a fitted tree's splits, and of the labels in its leaves."""
    own = of_labels = 0
    for node in tree.walk():
        rows = frozenset(node.rows.tolist())
        if not node.children:
            of_labels += naive.bits(naive.label_chance([labels[r] for r in rows], len(set(labels))))
            continue
        sides = [frozenset(child.rows.tolist()) for child in node.children]
        (changed,) = node.children[0].cell.narrowed_from(node.cell)
        splits = naive.splits(table[int(changed.name[1:])], rows)
        (weight,) = (weight for side, weight in splits if side in sides)
        own += split_bits(weight, table, discounts)
    return own, of_labels


def test_a_worked_example():
    tree = fit([list(range(16))], [*"a" * 8, *"b" * 8])
    # A leaf of eight equal labels has the chance 1/2 * 3/4 * ... * 15/16.
    leaf = -math.log2(6435 / 32768)
    cut = naive.bits(naive.cut_weights(range(16))[7])
    assert tree.code_length == pytest.approx(3 + cut + 2 * leaf)
    assert tree.code_gain == pytest.approx(math.log2(math.comb(16, 8)) - tree.code_length)
    assert fit([[0] * 8], list("aaaabbbb")).code_length == pytest.approx(10.8707, abs=1e-4)


def random_table(seed, n_rows, kinds, n_classes=2, noise=0.1):
    """Make columns, and labels that follow a few of their values."""
    random = np.random.default_rng(seed)
    table, score = [], np.zeros(n_rows, dtype=int)
    for kind in kinds:
        values = random.integers(10**6 if kind == "r" else 4, size=n_rows)
        score += values > np.quantile(values, random.uniform(0.2, 0.7))
        column = [str("abcd"[v]) if kind in "cC" else int(v) for v in values]
        is_missing = (random.random(n_rows) < 0.2) & kind.isupper()
        table.append([None if gone else v for v, gone in zip(column, is_missing, strict=True)])
    labels = np.where(random.random(n_rows) < noise, random.integers(9, size=n_rows), score)
    return table, (labels % n_classes).tolist()


@given(st.integers(0, 10**6), st.text("rnNcC", min_size=1, max_size=3), st.integers(2, 3))
def test_the_length_is_that_of_the_tree_that_was_found(seed, kinds, n_classes):
    table, labels = random_table(seed, 50, kinds, n_classes)
    tree = fit(table, labels)
    assert tree.code_length == pytest.approx(1 + sum(naive_bits(tree, table, labels)), abs=1e-8)


def test_the_length_is_exact_where_the_search_uses_bins():
    table, labels = random_table(0, 300, "rr", noise=0)
    tree = fit(table, labels)
    assert tree.n_leaves > 2
    assert tree.code_length == pytest.approx(1 + sum(naive_bits(tree, table, labels)), abs=1e-8)


SMALL_TABLES = [
    [[3, 1, 4, 1, 5]],
    [[1, 2, 3, 4], [2, 2, 1, 5]],
    [[1, None, 3, 2], ["a", "b", "c", None]],
]


@pytest.mark.parametrize("table", SMALL_TABLES)
def test_the_code_meets_krafts_inequality_over_all_trees_and_labels(table):
    trees = list(naive.all_trees(table, frozenset(range(len(table[0])))))
    total = sum(
        chance * math.prod(naive.label_chance([labels[r] for r in leaf], 2) for leaf in leaves)
        for labels in product("ab", repeat=len(table[0]))
        for leaves, chance in trees
    )
    assert 0.5 < total <= 1


def test_the_lengths_that_are_found_meet_krafts_inequality():
    table = [list(range(9)), [*"abcabcab", None]]
    mixed = [labels for labels in product("ab", repeat=9) if len(set(labels)) == 2]
    assert 0.25 < sum(2 ** -fit(table, labels).code_length for labels in mixed) <= 1


def least_cost(table, labels):
    """Minimise what the search minimises, over all trees, by dynamic programming."""
    columns, n_classes = naive.varying(table), len(set(labels))

    @cache
    def cost(rows):
        best = naive.bits(naive.label_chance([labels[row] for row in rows], n_classes))
        for column in columns:
            for side, weight in naive.splits(column, rows):
                own = split_bits(weight, table, DISCOUNTS)
                if own < best:
                    best = min(best, own + cost(side) + cost(rows - side))
        return best

    return cost(frozenset(range(len(labels))))


@pytest.mark.parametrize(("kinds", "n_rows"), [("r", 24), ("N", 30), ("nn", 30), ("rn", 14)])
def test_the_search_agrees_with_brute_force_on_small_tables(kinds, n_rows):
    leaves = set()
    for seed in range(12):
        table, labels = random_table(seed, n_rows, kinds)
        tree = fit(table, labels)
        own, of_labels = naive_bits(tree, table, labels, DISCOUNTS)
        assert own + of_labels == pytest.approx(least_cost(table, labels)), seed
        leaves.add(tree.n_leaves)
    assert max(leaves) > 1


@pytest.mark.parametrize("seed", range(5))
def test_with_two_leaves_the_best_single_split_is_found(seed):
    table, labels = random_table(seed, 60, "nNr")
    rows = frozenset(range(60))
    best = min(
        split_bits(weight, table, DISCOUNTS)
        + sum(
            naive.bits(naive.label_chance([labels[r] for r in s], 2)) for s in (side, rows - side)
        )
        for column in table
        for side, weight in naive.splits(column, rows)
    )
    as_leaf = naive.bits(naive.label_chance(labels, 2))
    own, of_labels = naive_bits(fit(table, labels, max_leaves=2), table, labels, DISCOUNTS)
    assert own + of_labels == pytest.approx(min(best, as_leaf))
