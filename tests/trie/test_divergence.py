import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

import cantortrie as ct
from tests import naive


def trie_of(*groups, **options):
    labels = [label for label, group in zip("abc", groups, strict=False) for _ in group]
    return ct.CantorTrie.from_data([x for group in groups for x in group], labels, **options)


@pytest.mark.parametrize(
    ("X", "Y", "options", "sets", "value"),
    [
        ([0.2**0.5, 0.8**0.5], [math.pi / 10], {}, ("011 1", "010"), 5),
        ([0.4, 0.45, 0.55, 0.8, 0.9], [0.1, 0.2, 0.3, 0.65, 0.7], {},
         ("011 100 11", "00 010 101"), 3.2),
        ([0.1], [0.8], {}, ("0", "1"), 2),
        ([0.2], [0.1], {}, ("001", "000"), 6),
        ([0.5], [0.75], {}, ("0", "1"), 2),
        ([0.1, 0.1, 0.1], [0.9], {}, ("0", "1"), 2),
        ([0.1, 0.2], [0.15], {}, ("000 0011", "0010"), 7.5),
        ([0.1, 0.2], [0.15], {"max_level": 1}, None, 1.5),
        ([0.1, 0.2], [0.15], {"max_level": 2}, None, 3),
        ([0.1, 0.2], [0.15], {"max_level": 3}, None, 6),
        ([0.1, 0.2], [0.15], {"max_level": 4}, None, 7.5),
        ([0.1, 0.3], [0.3, 0.9], {}, None, math.inf),
        ([0.1, 0.3], [0.3, 0.9], {"max_level": 8}, ("00 01001100", "01001100 1"), 9.5),
        ([[0.25, 0.25]], [[0.75, 0.75]], {}, ("00", "11"), 4),
        ([[0.25, 0.25]], [[0.75, 0.75]], {"step": "symbol"}, ("0", "1"), 2),
        ([0], [5e-324], {}, ("0" * 1074, "0" * 1073 + "1"), 2148),
    ],
)  # fmt: skip
def test_worked_values_on_the_unit_interval(X, Y, options, sets, value):
    assert ct.coding_divergence(X, Y, bounds=(0, 1), **options) == value
    trie = trie_of(X, Y, bounds=(0, 1))
    assert trie.coding_divergence("a", "b", **options) == value
    for label, words in zip("ab", sets or (), strict=False):
        found = trie.minimal_open_set(label, on_overlap="include", **options)
        assert found.words == tuple(words.split())


def test_worked_value_in_base_ten():
    trie = trie_of([0.1], [0.15], bounds=(0, 1), base=10)
    assert [trie.minimal_open_set(label).words for label in "ab"] == [("0",), ("1",)]
    assert trie.coding_divergence("a", "b") == 2


@pytest.mark.parametrize(
    ("X", "Y", "value"),
    [
        ([0.1, 0.2], [0.3], 1.5),
        ([1, 2], [3], 1.5),
        ([-1, 0], [1e-17, 1], 1),
        ([-1e308, 0], [1e308], 1.5),
        ([17 * 10**17], [17 * 10**17 + 1], 2),
        ([3, 3, 3], [5, 5, 5], 2),
        ([[3, 1]], [[5, 1]], 4),
        (np.int8([-100, -90]), np.int8([90, 100]), 1),
        (np.uint64([2**64 - 2]), np.uint64([2**64 - 1]), 2),
        (np.array([17 * 10**17], "M8[ns]"), np.array([17 * 10**17 + 1], "M8[ns]"), 2),
        ([1.7e18], [17 * 10**17], math.inf),
        ([1.7e18], [17 * 10**17 + 1], 2),
    ],
)
def test_worked_values_on_default_bounds(X, Y, value):
    assert ct.coding_divergence(X, Y) == value


def exactly(*pairs):
    return float(sum(Fraction(*pair) for pair in pairs))


def test_iris():
    X, y = load_iris(return_X_y=True)
    assert ct.coding_divergence(X[y == 0], X[y == 1]) == exactly((12, 50), (16, 50))
    assert ct.coding_divergence(X[y == 1], X[y == 2]) == exactly((124, 50), (92, 49))


def divergence_in(path, a, b):
    frame = pd.read_csv(path, dtype=str)
    label, frame = frame.pop("label"), frame.astype(float)
    return ct.coding_divergence(frame[label == a], frame[label == b])


def test_public_data(data_folder):
    magic = divergence_in(data_folder / "magic.csv", "g", "h")
    assert magic == exactly((303220, 12332), (161310, 6573))
    with pytest.warns(ct.SaturationWarning):
        waveform = divergence_in(data_folder / "waveform.csv", "0", "1")
    assert waveform == exactly((33327, 1657), (37107, 1647))
    with pytest.warns(ct.SaturationWarning, match="compare"):
        assert round(divergence_in(data_folder / "sonar.csv", "M", "R"), 1) == 121.7


def test_saturation_needs_twenty_points():
    X = np.random.default_rng(0).random((20, 30))
    assert ct.coding_divergence(X[:10], X[10:19]) == 60
    with pytest.warns(ct.SaturationWarning, match="20 of 20") as caught:
        ct.coding_divergence(X[:10], X[10:])
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore::cantortrie.SaturationWarning")
@pytest.mark.parametrize("step", ["level", "symbol"])
@given(naive.groups(3), naive.bases, st.sampled_from([None, None, 1, 3, 50]))
def test_search_equals_algorithm_m_and_ignores_a_third_class(step, groups, base, max_level):
    X, Y, _ = groups
    bounds = [(0, 1)] * len(X[0])
    options = {"max_level": max_level, "step": step}
    only_x, _, unresolved = naive.algorithm_m(X, Y, bounds, base, **options)
    trie = trie_of(*groups, bounds=bounds, base=base)
    for choice, expected in (("exclude", only_x), ("include", only_x | unresolved)):
        found = trie.minimal_open_set("a", "b", on_overlap=choice, **options)
        assert found.words == tuple(sorted(expected))
        assert [n.counts for n in found.nodes] == [trie[w].counts for w in found.words]
    if unresolved:
        with pytest.raises(ct.OverlapError, match=f"{len(unresolved)} cell.*include.*exclude"):
            trie.minimal_open_set("a", "b", **options)
    else:
        assert trie.minimal_open_set("a", "b", **options).is_consistent("a", "b")
    value = naive.coding_divergence(X, Y, bounds, base, **options)
    assert trie.coding_divergence("a", "b", **options) == value
    own_bounds = naive.bounds_of(X + Y)
    assert ct.coding_divergence(X, Y, base=base, **options) == naive.coding_divergence(
        X, Y, own_bounds, base, **options
    )


@given(naive.groups(3), st.sampled_from([None, 2]))
def test_trace_replays_algorithm_m(groups, max_level):
    bounds = [(0, 1)] * len(groups[0][0])
    trace = trie_of(*groups, bounds=bounds).trace("a", "b", max_level=max_level)
    left, sets = [naive.distinct(group) for group in groups[:2]], [set(), set()]
    for level, row in trace.iterrows():
        V, W = words = [{naive.word(x, bounds, level) for x in side} for side in left]
        sets = [sets[0] | (V - W), sets[1] | (W - V)]
        left = [[x for x in side if naive.word(x, bounds, level) in V & W] for side in left]
        assert [set(row[name]) for name in ("V", "W", "H1", "H2")] == words + sets
        assert row["points_left"] == len(left[0]) + len(left[1])
    assert len(trace) == max_level or set(left[0]) == set(left[1])


def test_frames_are_matched_by_name():
    X, Y = pd.DataFrame({"p": [0, 1], "q": [5, 9]}), pd.DataFrame({"q": [6, 8], "p": [3, 4]})
    assert ct.coding_divergence(X, Y) == ct.coding_divergence(X.values, Y[["p", "q"]].values)
    with pytest.raises(ValueError, match=r"lacks 'p'.*unexpected 'r'"):
        ct.coding_divergence(X, Y.rename(columns={"p": "r"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_level": 0}, "max_level"),
        ({"step": "digit"}, "step"),
        ({"bounds": (0, 2)}, "Y, column 'x0', row 1: 3 is outside"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ct.coding_divergence([0, 1], [2, 3], **options)
