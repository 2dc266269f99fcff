"""A float32 equals itself when widened, and still equals the float64 that prints as it does."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import cantortrie as ct
from tests import naive

TENTHS = np.random.default_rng(0).integers(1, 50, 500) / 10
NARROW = TENTHS.astype(np.float32)
WIDENED = NARROW.astype(np.float64)
HALF = TENTHS.astype(np.float16)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (NARROW, WIDENED),
        (NARROW, TENTHS),
        (NARROW, NARROW.tolist()),
        (list(NARROW), WIDENED),
        (NARROW, np.r_[WIDENED[:250], TENTHS[250:]]),
        (HALF, HALF.astype(np.float32)),
        (HALF, HALF.astype(np.float64)),
        (pd.array([*NARROW, None], "Float32"), np.r_[WIDENED, np.nan]),
    ],
)
def test_equal_groups_do_not_differ_in_either_order(one, other):
    for groups in (one, other), (other, one):
        assert ct.compare(*groups, nan_policy="omit", random_state=0).pvalue == 1


def test_a_narrow_group_settles_the_others_wherever_it_stands():
    assert ct.compare(TENTHS, WIDENED, NARROW, random_state=0).pvalue == 1


@pytest.mark.parametrize(
    "other", [np.arange(30) / 7, np.arange(30), pd.date_range("2020", None, 30)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_mixed_frame_finds_its_own_rows(other, dtype):
    frame = pd.DataFrame({"a": (np.arange(1, 31) / 10).astype(dtype), "b": other})
    frame["c"] = frame["a"].astype(np.float32)
    trie = ct.CantorTrie.from_data(frame)
    for row in range(len(frame)):
        for point in frame.iloc[row], frame.iloc[row].tolist(), frame.to_numpy()[row]:
            assert trie.find(point).tolist() == [row]
            assert trie.locate(point, 9).cell.contains(point).all()


@pytest.mark.parametrize(
    ("stored", "asked"), [(NARROW, WIDENED), (WIDENED, NARROW), (NARROW, TENTHS), (TENTHS, NARROW)]
)
def test_either_width_may_come_first(stored, asked):
    trie = ct.CantorTrie.from_data(stored)
    words = [naive.word([x], naive.bounds_of(zip(stored, strict=True)), 40) for x in stored]
    assert trie.embedding.encode(asked, levels=40) == words
    equal = np.flatnonzero(TENTHS[0] == TENTHS).tolist()
    assert trie.find(asked[0]).tolist() == equal
    trie.insert(asked[0])
    assert trie.find(stored[0]).tolist() == [*equal, len(stored)]
    forest = ct.MassDissimilarity(random_state=0).fit(stored[:, None])
    assert np.array_equal(*(forest.dissimilarity(each[:, None]) for each in (stored, asked)))
    assert ct.coding_divergence(stored, asked) == np.inf


def test_short_floats_are_no_sign_of_widening():
    trie = ct.CantorTrie.from_data([0.0, 0.5, 1e9])
    trie.insert(0.1)
    assert trie.find(np.float32(0.1)).tolist() == [3]


def test_float64_alone_keeps_all_its_digits():
    assert ct.Embedding.from_data([0.1, float(np.float32(0.1))]).bounds == (
        (0.1, 0.10000000149011612),
    )


def test_widened_bounds_hold_their_rows():
    values = np.float32([0.1, 0.7])
    assert ct.Embedding.from_data(values).bounds == ((0.1, 0.7),)
    assert ct.CantorTrie.from_data(values, bounds=values.tolist()).embedding.bounds == ((0.1, 0.7),)


def test_a_loaded_trie_knows_its_width(tmp_path):
    ct.save(ct.CantorTrie.from_data(np.float32([0.1, 0.7])), tmp_path / "trie.zip")
    assert ct.load(tmp_path / "trie.zip").find(float(np.float32(0.7))).tolist() == [1]


def test_dask_reads_widened_values_alike():
    X, Y = np.float32([0.1, 0.4, 0.7]), np.float32([0.2, 0.3])
    expected = naive.coding_divergence([*zip(X, strict=True)], [*zip(Y, strict=True)], [(0.1, 0.7)])
    for groups in (X.astype(float), Y), (X, Y.astype(float)):
        lazy = (da.from_array(group, chunks=2) for group in groups)
        assert ct.distributed.coding_divergence(*lazy) == expected


@pytest.mark.parametrize("round_values", [[0, 2.0**30], [0, 2.0**-20, 1], [0, 100.0009765625]])
def test_round_binary_numbers_are_not_taken_for_widened_ones(round_values):
    trie = ct.CantorTrie.from_data(round_values)
    added = trie.insert(0.1)
    assert trie.find(np.float32(0.1)).tolist() == added.tolist()


def test_the_first_rows_of_an_empty_trie_settle_its_widths():
    steps = np.arange(50) * 0.1
    frame = pd.DataFrame({"a": steps.astype("f4"), "b": steps})
    trie = ct.CantorTrie(ct.Embedding({"a": (0, 5), "b": (0, 5)}))
    trie.insert(frame)
    assert [trie.find(frame.iloc[row]).tolist() for row in range(50)] == [[i] for i in range(50)]
