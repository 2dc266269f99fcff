"""The arrays, column types and lazy sequences of other libraries."""

import datetime as dt
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from dateutil import tz

import cantortrie as ct

BIG = 2**62


def test_a_record_batch_is_read_as_a_table():
    X, Y = (pa.record_batch({"n": [n], "x": [0.5]}) for n in (BIG, BIG + 1))
    assert ct.coding_divergence(X, Y) == 4
    assert ct.Embedding.from_data(X).columns == ("n", "x")


@pytest.mark.parametrize(
    "make",
    [
        pa.array,
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pc.run_end_encode(pa.array(values)),
        lambda values: pa.record_batch({"n": values}),
        lambda values: pd.array(values, "Int64"),
        lambda values: pd.array(values, "int64[pyarrow]"),
        lambda values: pd.Index(values, dtype="Int64"),
        pd.Categorical,
    ],
)
def test_a_missing_value_rounds_no_integer(make):
    X, Y = make([BIG] * 20 + [None]), make([BIG + 1] * 20 + [None])
    result = ct.compare(X, Y, nan_policy="omit", random_state=0)
    assert result.pvalue < 0.01
    with pytest.raises(ValueError, match="row 20 is missing"):
        ct.CantorTrie.from_data(X)


@pytest.mark.parametrize("make", [pa.array, pd.array, pl.Series, lambda x: pd.Series(pd.array(x))])
def test_a_missing_value_rounds_no_integer_in_one_point(make):
    box = ct.Embedding([(BIG, BIG + 2), (0, 1)]).cell("1")
    assert box.contains(make([BIG + 2, 1])).tolist() == [True]
    tree = ct.PartitionTree.from_data([[BIG, None], [BIG + 1, None]], random_state=0)
    assert [tree.locate(make([BIG + n, None])).rows.tolist() for n in (0, 1)] == [[0], [1]]


TEXT = ["b", None, "a", "b"] * 10


@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        pa.array(TEXT, pa.string_view()),
        pa.array(TEXT, pa.binary_view()),
        pa.array(TEXT).dictionary_encode(),
        pa.array(TEXT).dictionary_encode(null_encoding="encode"),
        pa.DictionaryArray.from_arrays(
            [1, None, 0, 1] * 10, pa.array(["a", "b"], pa.string_view())
        ),
        pc.run_end_encode(pa.array(TEXT)),
    ],
    ids=lambda text: str(text.type),
)
def test_text_is_the_same_in_every_arrow_layout(text, in_pandas):
    X = (
        pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(text)})
        if in_pandas
        else pa.table([text], ["c"])
    )
    plain = pd.DataFrame({"c": TEXT})
    assert np.array_equal(*(ct.mass_dissimilarity(each, random_state=0) for each in (X, plain)))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"])], ids=str)
def test_categories_of_polars_are_those_of_pandas(kind):
    plain = pd.Categorical(TEXT, ["b", "a"], ordered=True) if kind == pl.Enum else TEXT
    frames = pl.DataFrame({"c": TEXT}, {"c": kind}), pd.DataFrame({"c": plain})
    own, expected = (ct.PartitionTree.from_data(X, random_state=0).to_text() for X in frames)
    assert own == expected


def test_categories_from_parquet_keep_their_order(tmp_path):
    size = pd.Categorical(["S", "L", "M"] * 20, ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"size": size, "group": pd.Categorical(["x", "y", "x"] * 20)})
    frame.to_parquet(tmp_path / "frame.parquet")
    read = pd.read_parquet(tmp_path / "frame.parquet", dtype_backend="pyarrow")
    own, plain = (ct.compare(each, by="group", random_state=0) for each in (read, frame))
    assert str(own) == str(plain)
    assert ct.CantorTrie.from_data(range(60), read["group"]).root.counts == {"x": 40, "y": 20}


@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        (tz.gettz("Europe/Paris"), [1, 2]),
        (tz.tzutc(), [0, 0]),
        (tz.tzoffset("IST", 19800), [5.5, 5.5]),
        (dt.timezone(dt.timedelta(hours=-3), "BRT"), [-3, -3]),
        (dt.timezone(dt.timedelta(hours=10), "EST"), [10, 10]),
    ],
)
def test_any_time_zone_comes_back_with_its_offsets(zone, hours, tmp_path):
    times = pd.to_datetime(["2020-01-01", "2020-07-01"], utc=True)
    trie = ct.CantorTrie.from_data(pd.DataFrame({"t": times.tz_convert(zone)}))
    ct.save(trie, tmp_path / "trie.zip")
    back = ct.load(tmp_path / "trie.zip").to_frame()["t"].tolist()
    assert back == times.tolist() == list(trie.embedding.bounds[0])
    assert [time.utcoffset() / dt.timedelta(hours=1) for time in back] == hours


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int64, 2)), "Array"),
        (pl.Series([{"a": 1, "b": 2}] * 2), "Struct"),
        (pl.Series([[1], [2]]), "List"),
    ],
)
def test_nested_columns_are_refused_by_name(column, name):
    with pytest.raises(TypeError, match=f"X, column 'c': its type is {name}"):
        ct.CantorTrie.from_data(pl.DataFrame({"c": column}))
    with pytest.raises(TypeError, match=f"labels: its type is {name}"):
        ct.CantorTrie.from_data([1, 2], column)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": range(10**10)}, "X has 10,000,000,000 rows; the limit"),
        ({"X": range(0, -(10**30), -7)}, "rows; the limit"),
        ({"X": pd.RangeIndex(10**10)}, "rows; the limit"),
        ({"X": [range(10**30)]}, "columns; the limit"),
        ({"labels": range(10**10)}, "10,000,000,000 labels for 2 rows"),
        ({"labels": pd.RangeIndex(10**10)}, "10,000,000,000 labels for 2 rows"),
        ({"labels": itertools.count()}, "more labels than 2 rows"),
        ({"bounds": range(10**10)}, "bounds has more columns than the limit"),
        ({"bounds": [range(10**10)]}, "must be a pair"),
    ],
)
def test_a_lazy_sequence_is_refused_before_it_is_spelled_out(arguments, message):
    with pytest.raises(ValueError, match=message):
        ct.CantorTrie.from_data(**{"X": [0, 1], **arguments})
