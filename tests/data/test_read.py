import datetime as dt
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import cantortrie as ct
from cantortrie._data.exact import widen
from cantortrie._data.read import read_table

BIG = 17 * 10**17 + 1


@pytest.mark.parametrize(
    "X",
    [
        [[BIG, 0.1], [BIG + 1, 0.3]],
        [(np.int64(BIG), np.float32(0.1)), (BIG + 1, Decimal("0.3"))],
        np.array([[BIG, 0.1], [BIG + 1, 0.3]], dtype=object),
        pd.DataFrame({"n": [BIG, BIG + 1], "x": np.float32([0.1, 0.3])}),
        pd.DataFrame({"n": [BIG, BIG + 1], "x": [0.1, 0.3]}).astype({"n": "Int64", "x": "Float32"}),
        pd.DataFrame({0: [BIG, BIG + 1], 1: [0.1, 0.3]}).convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame({"n": [BIG, BIG + 1], "x": [0.1, 0.3]}, {"n": pl.UInt64, "x": pl.Float32}),
        pl.DataFrame({"n": [BIG, BIG + 1], "x": [Decimal("0.1"), Decimal("0.3")]}),
    ],
)
def test_every_container_gives_the_same_exact_values(X):
    assert ct.Embedding.from_data(X).bounds == ((BIG, BIG + 1), (0.1, 0.3))


def test_widening_equals_printing():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 0x7F800000, 50_000, dtype=np.int32).view(np.float32)
    plain = np.r_[rng.normal(size=50_000), rng.random(9000).round(3), np.arange(9000) / 64]
    near_tens = np.float32(10.0 ** np.arange(-15, 9)).view(np.int32)[:, None] + np.arange(-3, 4)
    edges = np.r_[near_tens.astype(np.int32).view(np.float32).ravel(), 2.0 ** np.arange(-60, 30)]
    halves = np.arange(0x7C00, dtype=np.int16).view(np.float16)
    for values in (any_bits, plain.astype(np.float32), edges.astype(np.float32), halves):
        assert widen(values).tolist() == [float(str(value)) for value in values]


def test_one_instant_in_any_time_zone_is_one_point():
    noon = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
    trie = ct.CantorTrie.from_data(pd.Series([noon]).dt.tz_convert("Asia/Tokyo"))
    assert trie.find(pl.Series([noon])).tolist() == trie.find(noon).tolist() == [0]
    with pytest.raises(ValueError, match="dates with a time zone are expected"):
        trie.find(noon.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.nan]], "X, column 'x1', row 1 is missing"),
        ([1, None], "row 1 is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), "row 1 is missing"),
        (pd.DataFrame({"n": pd.array([1, None], "Int64")}), "'n', row 1 is missing"),
        (pl.DataFrame({"x": [1.0, float("nan")]}), "'x', row 1 is missing"),
        (pd.Series(pd.to_datetime(["2020", None])), "row 1 is missing"),
        ([0, -np.inf], "row 1 is infinite"),
        ([10**30, np.inf], "row 1 is infinite"),
        (pd.DataFrame({"dose": [1, "2", "3 mg"]}), "'dose', row 2 holds the text.*'3 mg'"),
        (np.array(["1", "2"]), "text"),
        (pd.Series([1, 2], dtype="category"), "category"),
        ([[1, 2], [3]], "ragged: row 1"),
        ([1, dt.date(2020, 1, 1)], "mixes dates and numbers"),
        ([1j], "Complex"),
        ([], "no rows"),
        (np.empty((3, 0)), "no columns"),
        (np.zeros((2, 2, 2)), "1 or 2 dimensions"),
        (np.zeros((1, 100_001)), "limit is 100,000"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (sparse.eye_array(2), "sparse"),
        ("data.csv", "not str"),
        ([np.datetime64("1200-01-01"), np.datetime64(1, "ns")], "beyond the range"),
    ],
)
def test_bad_data_is_named(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ct.CantorTrie.from_data(X)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array([7, -1, 7]), (-1, 7)),
        (pd.Series(["b", "a", "b"], dtype="category"), ("a", "b")),
        (pl.Series([True, False, True]), (False, True)),
        (["1", 1, "1"], (1, "1")),
    ],
)
def test_labels_keep_their_types(labels, classes):
    counts = ct.CantorTrie.from_data([1, 2, 3], labels).root.counts
    assert list(counts.items()) == list(zip(classes, (1, 2), strict=True))
    assert list(map(type, counts)) == list(map(type, classes))


def test_a_rare_label_is_not_lost():
    labels = np.zeros(5000, dtype=int)
    labels[1] = -4
    assert ct.CantorTrie.from_data(np.arange(5000), labels).root.counts == {-4: 1, 0: 4999}


@pytest.mark.parametrize(
    "labels",
    [["a", None], np.array([1, np.nan]), pd.Series(["a", None]), pl.Series([1, None]), [1, pd.NA]],
)
def test_a_missing_label_is_named(labels):
    with pytest.raises(ValueError, match="row 1: the label is missing"):
        ct.CantorTrie.from_data([1, 2], labels)


def test_rows_cut_from_frames_are_matched_by_name():
    trie = ct.CantorTrie.from_data(pd.DataFrame({"a": [1, 20], "b": [2, 19]}))
    ids = trie.insert([pd.Series({"b": 3, "a": 10}), pd.Series({"a": 11, "b": 4})])
    assert trie.to_frame(ids)[["a", "b"]].to_numpy().tolist() == [[10, 3], [11, 4]]
    rows = [pd.Series({"b": 3, "a": 10}), pd.Series({"a": 11, "b": 4})]
    assert ct.CantorTrie.from_data(rows).to_frame().iloc[:, 0].tolist() == [3, 4]


@pytest.mark.parametrize(
    "number", [Decimal("1e-4000"), Decimal("1e-999999999"), Fraction(1, 3**9000)], ids=list("abc")
)
def test_a_number_too_long_to_tell_apart_is_refused_before_it_is_stored(number):
    trie = ct.CantorTrie.from_data([0, 1])
    with pytest.raises(ValueError, match="more digits than the limit"):
        trie.insert(number)
    assert len(trie) == 2


@pytest.mark.parametrize(
    "labels",
    [np.array([1, 2], "M8[ns]"), np.array([1, 2], "m8[ns]"), [("a", 1), ("b", 2)]],
)
def test_labels_of_other_types_are_refused_rather_than_changed(labels):
    with pytest.raises(TypeError, match="row 0: a label must be"):
        ct.CantorTrie.from_data([1, 2], labels)


def test_boolean_and_integer_labels_join_as_integers():
    trie = ct.CantorTrie.from_data([1, 2], [True, True])
    trie.insert([1.5, 1.2], [1, 0])
    assert repr(trie.root.counts) == "{0: 1, 1: 3}"


@pytest.mark.parametrize("names", [["a", np.nan], [("a", "b"), ("a", np.nan)]])
def test_a_name_that_equals_nothing_is_refused(names):
    with pytest.raises(ValueError, match="named NaN"):
        ct.CantorTrie.from_data(pd.DataFrame([[0, 1]], columns=pd.Index(names)))


def test_a_column_drops_the_categories_that_its_rows_lack_unless_they_are_ordered():
    for ordered, categories in [(False, ("c",)), (True, ("a", "b", "c"))]:
        series = pd.Series(pd.Categorical(["a", "b", "c", None], ordered=ordered))
        column = read_table(series).columns[0].take(slice(2, None)).without_unused_categories()
        assert (column.categories, column.is_present.tolist()) == (categories, [True, False])
        assert column.categories[column.values[0]] == "c"
