import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._data.table import Field
from cantortrie._data.units import roundest
from cantortrie._tree.node import branches

VALUES = st.one_of(
    st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=8),
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=4),
    st.lists(st.integers(2**60, 2**60 + 99), min_size=2, max_size=8),
    st.lists(st.integers(-(10**50), 10**50), min_size=2, max_size=4),
    st.lists(st.fractions(-2, 2, max_denominator=9), min_size=2, max_size=8),
)


def roundest_multiples(least, beyond):
    for power in range(5, -20, -1):
        step = Fraction(10) ** power
        if found := range(math.ceil(least / step), math.ceil(beyond / step)):
            return [multiple * step for multiple in found]


def printed_cuts(rule):
    if rule == "everywhere":
        return None, None
    low, other_low, high = re.fullmatch(r"(?:(\S+) < )?x0 (?:> (\S+)|<= (\S+))", rule).groups()
    return tuple(text and Fraction(text) for text in (low or other_low, high))


def check(node, values, bounds):
    quantities = [Fraction(str(value)) for value in values]
    rows, (part,) = node.rows.tolist(), node.cell.conditions
    low, high = printed_cuts(node.cell.rule())
    assert rows == [
        row
        for row, x in enumerate(quantities)
        if (low is None or low < x) and (high is None or x <= high)
    ]
    assert all(bounds[0] <= cut <= bounds[1] for cut in (low, high) if cut is not None)
    assert low is None or high is None or low < high or part.low == part.high
    bracket, *ends = re.fullmatch(r"x0 in (.)(\S+), (\S+)\]", str(part)).groups()
    low, high = map(Fraction, ends)
    assert rows == [
        row for row, x in enumerate(quantities) if low < x <= high or (x, bracket) == (low, "[")
    ]
    assert max(abs(low - part.low), abs(high - part.high)) <= (part.high - part.low) / 1000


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


@given(VALUES, st.sampled_from([2, 3]), st.integers(0, 2), st.text("01", max_size=12))
def test_a_printed_cell_of_a_trie_keeps_its_rows(values, base, margin, word):
    quantities = [Fraction(str(value)) for value in values]
    bounds = min(quantities) - margin, max(quantities) + margin
    trie = ct.CantorTrie.from_data(values, bounds=bounds, base=base)
    nodes = [trie.root]
    for node in nodes:
        nodes.extend(branches(node))
    for node in [*nodes, *trie.open_set([word])]:
        check(node, values, bounds)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=8), st.integers(0, 9))
def test_a_printed_cell_of_a_tree_keeps_its_rows_in_the_fewest_digits(values, seed):
    quantities = [Fraction(str(value)) for value in values]
    nodes = [ct.PartitionTree.from_data(values, max_depth=None, random_state=seed).root]
    for node in nodes:
        nodes.extend(node.children)
        check(node, values, (min(quantities), max(quantities)))
        if (high := printed_cuts(node.cell.rule())[1]) is not None:
            gap = max(x for x in quantities if x <= high), min(x for x in quantities if x > high)
            assert high in (roundest_multiples(*gap) or [high])


def test_a_value_just_beyond_a_cut_stays_beyond_it():
    trie = ct.CantorTrie.from_data([0, 0.16668, 1 / 3])
    assert trie["0"].cell.rule() == "x0 <= 0"
    assert str(trie["0"].cell) == "x0 in [0, 0.16667]"
    assert trie["0"].cell.high.tolist() == [1 / 6]
    assert trie.open_set(["0"]).to_frame()["cell"].tolist() == ["x0 <= 0"]
    assert trie.embedding.cell("0").rule() == "x0 <= 0.1667"


def test_a_cut_with_no_value_beyond_it_stays_near_its_border():
    trie = ct.CantorTrie.from_data([0, 1], bounds=(0, 1234))
    assert trie["0"].cell.rule() == "x0 <= 600"
    assert trie.open_set(["101"]).nodes[0].cell.rule() == "770 < x0 <= 930"


def test_a_node_keeps_its_rule_after_an_insert():
    trie = ct.CantorTrie.from_data([0.1, 0.9], bounds=(0, 1.1))
    node = trie["0"]
    trie.insert([0.54, 0.56])
    assert (node.cell.rule(), trie["0"].cell.rule()) == ("x0 <= 0.6", "x0 <= 0.55")


def test_dates_are_cut_at_round_times():
    times = ["2024-01-01T03:00", "2024-01-02T10:10", "2024-01-02T14:20", "2024-01-03T20:01"]
    trie = ct.CantorTrie.from_data(pd.DataFrame({"t": np.array(times, dtype="M8[s]")}))
    assert trie["0"].cell.rule() == "t <= 2024-01-02T12:00:00"
    assert trie["00"].cell.rule() == "t <= 2024-01-02"
