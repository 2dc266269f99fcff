"""A code for no data, far from all other values, changes neither exactness nor the work much."""

import sys
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cantortrie as ct
from cantortrie._trie import digits
from cantortrie._trie.grid import Grid
from tests import naive

LARGEST = sys.float_info.max
FAR = [-3.4e38, 3.4e38, -LARGEST, LARGEST]


def parting(one, other):
    return next(at for at, symbol in enumerate(one) if symbol != other[at])


def check_leaves(X, base, levels):
    """Each leaf's word is its point's, cut one symbol after it parts from all others."""
    points = X.tolist()
    bounds = naive.bounds_of(points)
    words = [naive.word(point, bounds, levels, base) for point in points]
    rising = sorted(set(words))
    assert len(rising) == len(naive.distinct(points))
    shared = [0, *(parting(*pair) for pair in pairwise(rising)), 0]
    expected = [w[: max(two) + 1] for w, two in zip(rising, pairwise(shared), strict=True)]
    trie = ct.CantorTrie.from_data(X, base=base)
    walked = [node.word for node in trie.walk()]
    leaves = [word for word, after in pairwise([*walked, ""]) if not after.startswith(word)]
    assert leaves == expected or len(rising) == 1
    assert trie.embedding.encode(X, levels=levels) == words


@pytest.mark.parametrize("base", [2, 3, 10])
@pytest.mark.parametrize("far", [*([value] for value in FAR), FAR[:2], FAR[2:], [-3.4e38, 1e30]])
def test_words_stay_exact(far, base):
    X = np.random.default_rng(0).normal(size=(14, 2))
    X[5:10] = X[5:10].round()
    X[: len(far)] = np.array(far)[:, None]
    check_leaves(X, base, int((np.log2(abs(far[0])) + 30) / np.log2(base)))


@settings(deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from([-3.4e38, 3.4e38, -1e20, 2.0**90]), min_size=1, max_size=2),
    naive.points(2, values=st.one_of(naive.unit_values, naive.unit_values.map(lambda x: -x))),
    naive.bases,
)
def test_words_stay_exact_on_borders(far, points, base):
    check_leaves(np.array([*points, *zip(far, far, strict=True)]), base, int(300 / np.log2(base)))


@pytest.mark.parametrize(
    "far", [[-(2**63)], [2**63 - 1], [-(2**63), 2**63 - 1], [Fraction(-(10**60))]]
)
@pytest.mark.parametrize("centre", [0, 2**62, -(2**62)])
def test_words_of_integers_stay_exact(far, centre):
    check_leaves(np.array([[n] for n in [*far, *range(centre - 9, centre + 9)]]), 2, 210)


@pytest.mark.parametrize("far", [*([value] for value in FAR), FAR[:2], FAR[2:]])
def test_few_windows_are_read_and_few_values_are_redone(far, monkeypatch):
    X = np.random.default_rng(0).normal(size=(5000, 3))
    X[: len(far)] = np.array(far)[:, None]
    redone, windows, exact, keys = [], [], digits.exact, Grid.keys
    monkeypatch.setattr(digits, "exact", lambda value: redone.append(1) or exact(value))
    monkeypatch.setattr(Grid, "keys", lambda *given: windows.append(1) or keys(*given))
    assert len(ct.CantorTrie.from_data(X)) == len(X)
    assert len(windows) <= 5
    assert len(redone) < 300
