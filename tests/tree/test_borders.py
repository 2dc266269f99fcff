"""A rule is its set: `rule`, `contains`, `to_query` and `to_sql` select the same points."""

import math
import operator
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

import cantortrie as ct
from cantortrie._data.table import Field
from cantortrie._data.units import roundest
from tests.tree.test_box import assert_selects, nodes_of

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt}
START = pd.Timestamp("2024-01-01")
VALUES = st.one_of(
    st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=8),
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=4),
    st.lists(st.integers(2**60, 2**60 + 99), min_size=2, max_size=8),
    st.lists(st.integers(-(10**50), 10**50), min_size=2, max_size=4),
    st.lists(st.fractions(-2, 2, max_denominator=9), min_size=2, max_size=8),
)


def passes(clause, row):
    """Read a clause as a person would, from its text alone and with exact arithmetic."""
    name = next(word for word in clause.lstrip("(").split() if word in row)
    value = row[name]
    if pd.isna(value):
        return clause.endswith((" or missing)", " is missing"))
    if clause.endswith(" or missing)"):
        clause = clause[1:].removesuffix(" or missing)")
    if clause.endswith(" missing"):
        return clause.endswith(" is not missing")
    if listing := re.fullmatch(rf"{name} (=|!=|in|not in) {{?(.*?)}}?", clause):
        return (str(value) in listing[2].split(", ")) == (listing[1] in ("=", "in"))
    words, read = clause.split(), pd.Timestamp if isinstance(value, pd.Timestamp) else Fraction
    terms = [read(str(value) if word == name else word) for word in words[::2]]
    return all(SIGNS[sign](*terms[at : at + 2]) for at, sign in enumerate(words[1::2]))


def by_rule(rule, rows):
    clauses = [] if rule == "everywhere" else rule.split(" and ")
    return [at for at, row in enumerate(rows) if all(passes(each, row) for each in clauses)]


def beside(border, kind):
    """Return the value nearest to a border, its two neighbours, and two values far away."""
    if kind == "date":
        ticks = math.floor(border * 10**6)
        return [np.datetime64(ticks + step, "us") for step in (0, -1, 1, -(10**15), 10**15)]
    value = float(border)
    # SQLite does not read the floats next to 0 exactly.
    near = [math.nextafter(value, way) if value else way / 1e300 for way in (-1e99, 1e99)]
    return [value, *near, -1e30, 1e30]


def new_points(cells, fitted, random, n_rows=150):
    """Move some fitted rows to the borders of cells, far away, and to a new category."""
    new = fitted.iloc[random.integers(len(fitted), size=n_rows)].reset_index(drop=True)
    for at, name in enumerate(fitted):
        sides, moved = [cell.conditions[at] for cell in cells], random.random(n_rows) < 0.5
        kind = sides[0].field.kind
        if kind == "category":
            new[name] = new[name].astype(object).mask(moved & (random.random(n_rows) < 0.5), "new")
        elif fitted[name].dtype != bool:
            ends = sorted({end for side in sides for end in (side.low, side.high)})
            values = [value for end in ends for value in beside(end, kind)]
            new[name] = np.where(moved, random.choice(values, n_rows), new[name])
    return new


def assert_rules_are_sets(tree, fitted, random, is_bounded=False):
    nodes = nodes_of(tree)
    words = [nodes[at].word for at in random.permutation(len(nodes))[:8]]
    if isinstance(tree, ct.CantorTrie):  # These cells may be empty, or lie below a leaf.
        symbols = list("012"[: tree.embedding.base])
        words += ["".join(random.choice(symbols, depth)) for depth in (1, 2, 3, 4, 7)]
    new = new_points([tree[word].cell for word in words], fitted, random)
    rows = new.to_dict("records")
    for word in words:
        cell = tree[word].cell
        expected = by_rule(cell.rule(), rows)
        assert_selects(cell, new, expected)
        assert_selects(tree.open_set([word]), new, expected)
        assert by_rule(cell.rule(), fitted.to_dict("records")) == tree[word].rows.tolist()
    found = tree.open_set(sorted(words, key=len)[len(words) // 2 :])
    for each in found, ~found:
        expected = {at for node in each for at in by_rule(node.cell.rule(), rows)}
        assert_selects(each, new, sorted(expected))
    n_sets = found.contains(new).astype(int) + (~found).contains(new)
    assert n_sets.tolist() == tree.open_set([""]).contains(new).tolist()
    assert n_sets.all() != is_bounded


def table(random, n_rows):
    seconds = pd.to_timedelta(random.integers(10**6, size=n_rows), "s")
    return pd.DataFrame(
        {
            "x": random.normal(size=n_rows),
            "same": 0.3,
            "t": (START + seconds).as_unit("us"),
            "tenths": random.integers(-9, 30, n_rows) / 10,
        }
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("base", [2, 3])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_the_rules_of_a_trie_are_its_sets(is_bounded, base, seed):
    random = np.random.default_rng(seed)
    fitted = table(random, 30)
    bounds = [(-7.1, Fraction(22, 3)), (0.3, 0.3), (START, START + pd.Timedelta(13, "D")), (-1, 3)]
    trie = ct.CantorTrie.from_data(fitted, bounds=bounds if is_bounded else None, base=base)
    assert_rules_are_sets(trie, fitted, random, is_bounded)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [ct.PartitionTree, ct.ShortestTree])
def test_the_rules_of_a_tree_of_splits_are_its_sets(kind, seed):
    random, n_rows = np.random.default_rng(seed), 600
    fitted = table(random, n_rows).assign(
        y=random.choice([1, 2.5, 4, np.nan], n_rows),
        kind=random.choice([*"abcde"], n_rows),
        town=random.choice([*"pqr", None], n_rows),
        grade=pd.Categorical(random.choice([*"lmh"], n_rows), [*"lmh"], ordered=True),
        flag=random.random(n_rows) < 0.5,
    )
    signs = [
        fitted["x"] > 0.2,
        fitted["t"] > START + pd.Timedelta(5, "D"),
        fitted["y"].isna() | (fitted["y"] < 2),
        fitted["kind"].isin([*"ad"]),
        fitted["town"].isna(),
        fitted["grade"] > "l",
        fitted["flag"],
    ]
    labels = sum(2**at * signs[(3 * seed + at) % len(signs)] for at in range(3))
    options = {"random_state": seed} if kind is ct.PartitionTree else {}
    tree = kind.from_data(fitted, labels, **options)
    assert tree.n_nodes > 7
    assert_rules_are_sets(tree, fitted, random)


@given(VALUES, st.sampled_from([2, 3]), st.none() | st.integers(0, 2), st.text("01", max_size=12))
def test_a_rule_keeps_its_rows_at_any_size_and_precision(values, base, margin, word):
    quantities = [Fraction(str(value)) for value in values]
    bounds = None if margin is None else (min(quantities) - margin, max(quantities) + margin)
    trie = ct.CantorTrie.from_data(values, bounds=bounds, base=base)
    for node in [*nodes_of(trie), trie[word]]:
        assert by_rule(node.cell.rule(), [{"x0": x} for x in values]) == node.rows.tolist()


def test_the_rule_of_setosa_is_its_set():
    iris = load_iris(as_frame=True)
    petals = iris.data.filter(like="petal").set_axis(["length", "width"], axis=1)
    setosa = ct.CantorTrie.from_data(petals, iris.target).minimal_open_set(0)
    assert setosa.nodes[0].cell.rule() == "length <= 2.475 and width <= 0.7"
    new = pd.DataFrame({"length": [2.3, 1.4, 2.5], "width": [0.5, 0.05, 0.5]})
    assert_selects(setosa, new, [0, 1])


def test_only_given_bounds_keep_a_point_out_of_a_set_and_its_complement():
    fitted = pd.DataFrame({"dose": [1, 2, 8, 9], "age": [30, 50, 30, 50]})
    new = pd.DataFrame({"dose": [8], "age": [51]})
    high = ct.CantorTrie.from_data(fitted).open_set(["1"])
    assert high.nodes[0].cell.rule() == "dose > 5"
    assert_selects(high, new, [0])
    assert_selects(~high, new, [])
    bounded = ct.CantorTrie.from_data(fitted, bounds=[(1, 9), (30, 50)]).open_set(["1"])
    assert bounded.nodes[0].cell.rule() == "5 < dose <= 9 and 30 <= age <= 50"
    assert_selects(bounded, new, [])
    assert_selects(~bounded, new, [])


@pytest.mark.parametrize("base", [2, 3])
def test_a_far_point_is_located_in_the_cell_that_contains_it(base):
    trie = ct.CantorTrie.from_data([[1, 7, 30], [2, 7, 50], [9, 7, 40]], base=base)
    for point in [99, 7, 40], [-5, 8, 51], [1.5, 0, -1e300]:
        for node in trie.locate(point), trie.locate(point, 50), trie.longest_prefix(point):
            assert node.cell.contains(point).all()
            assert trie.open_set([node]).contains(point).all()
        with pytest.raises(ValueError, match="outside the bounds"):
            trie.with_bounds(trie.embedding.bounds).insert(point)
        with pytest.raises(ValueError, match="outside the bounds"):
            trie.with_bounds(trie.embedding.bounds).locate(point)


def test_a_rule_mentions_missing_values_only_where_the_data_had_some():
    complete, incomplete = (
        ct.PartitionTree.from_data(values, max_depth=1, random_state=0)
        for values in ([0, 1], [0, 1, None])
    )
    for tree, n_mentions in (complete, 0), (incomplete, 1):
        cells = [child.cell for child in tree.root.children]
        assert sum("missing" in cell.rule() for cell in cells) == n_mentions
        for word, cell in zip("01", cells, strict=True):
            rows = [0] if tree.locate([None]).word == word else []
            assert_selects(cell, pd.DataFrame({"x0": [np.nan]}), rows)


def test_an_insert_changes_no_rule():
    trie = ct.CantorTrie.from_data([0.1, 0.9], bounds=(0, 1.1))
    node = trie["0"]
    trie.insert([0.54, 0.56])
    assert node.cell.rule() == trie["0"].cell.rule() == "0 <= x0 <= 0.55"


def test_only_a_picture_shortens_a_border():
    trie = ct.CantorTrie.from_data([0, 0.16668, 1 / 3])
    assert trie["0"].cell.rule() == "x0 <= 0.16666666666666663"
    assert trie.open_set(["0"]).to_frame()["cell"].tolist() == ["x0 <= 0.16666666666666663"]
    assert "x0 in [0, 0.1667]" in trie.to_text()


def roundest_multiples(least, beyond):
    for power in range(5, -20, -1):
        step = Fraction(10) ** power
        if found := range(math.ceil(least / step), math.ceil(beyond / step)):
            return [multiple * step for multiple in found]


@given(*[st.fractions(-999, 999, max_denominator=10_000)] * 3)
def test_roundest_is_the_nearest_multiple_of_the_widest_step(first, second, near):
    least, beyond = sorted([first, second])
    if least < beyond:
        found, multiples = (
            roundest(least, beyond, Field("x"), near),
            roundest_multiples(least, beyond),
        )
        assert found in multiples
        assert abs(found - near) == min(abs(each - near) for each in multiples)


@pytest.mark.parametrize(
    ("least", "beyond", "expected"),
    [(80_000, 110_000, 86_400), (3000, 4000, 3600), (100, 130, 120), (3, 9, 6), (0.2, 0.45, 0.3)],
)
def test_roundest_times_follow_the_clock(least, beyond, expected):
    assert float(roundest(Fraction(least), Fraction(beyond), Field("t", "date"))) == expected
