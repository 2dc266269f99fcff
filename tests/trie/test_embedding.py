import datetime as dt
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cantortrie as ct
from tests import naive


@pytest.mark.parametrize(
    ("point", "base", "word"),
    [
        ([0.3], 2, "01001"),
        ([0], 2, "000"),
        ([0.5], 2, "011"),
        ([1], 2, "111"),
        ([0.3, 0.5], 2, "001101"),
        ([0.3], 10, "299"),
    ],
)
def test_worked_words(point, base, word):
    embedding = ct.Embedding([(0, 1)] * len(point), base=base)
    assert embedding.encode([point], levels=len(word) // len(point)) == [word]


def test_worked_cell():
    box = ct.Embedding([(0, 1)]).cell("101")
    assert (box.low.tolist(), box.high.tolist()) == ([0.625], [0.75])
    assert str(box) == "x0 in (0.625, 0.75]"


any_number = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(-(10**25), 10**25),
    naive.unit_values,
)


@given(st.data(), st.integers(2, 36), st.integers(0, 70))
def test_words_equal_the_definition_at_any_scale(data, base, levels):
    values = data.draw(st.sampled_from([any_number, st.integers(-(2**63), 2**63 - 1)]))
    X = data.draw(naive.points(data.draw(st.integers(1, 3)), values=values))
    expected = [naive.word(x, naive.bounds_of(X), levels, base) for x in X]
    assert ct.Embedding.from_data(X, base=base).encode(X, levels) == expected


@pytest.mark.parametrize("base", [2, 3, 10])
@pytest.mark.parametrize(
    "bounds",
    [(0, 1), (0.1, 0.7), (-1e308, 1e308), (1e9, 1e9 + 0.3), (0, 1e-320), (-3e-300, 7e-300)],
)
def test_floats_beside_borders_fall_on_the_right_side(base, bounds):
    low, high = map(naive.quantity, bounds)
    cells = np.random.default_rng(0).integers(1, base**8, 60).tolist()
    borders = np.array([float(low + (high - low) * Fraction(n, base**8)) for n in cells])
    X = np.r_[borders, np.nextafter(borders, np.inf), np.nextafter(borders, -np.inf)].clip(*bounds)
    expected = [naive.word([x], [bounds], 30, base) for x in X.tolist()]
    assert ct.Embedding([bounds], base=base).encode(X, 30) == expected


def test_eighty_symbols_are_not_cut():
    X = np.random.default_rng(0).random((20, 5))
    expected = [naive.word(x, [(0, 1)] * 5, 16) for x in X.tolist()]
    assert ct.Embedding([(0, 1)] * 5).encode(X, 16) == expected
    assert len(expected[0]) == 80


def test_more_columns_than_a_key_holds():
    X = np.random.default_rng(0).random((5, 97))
    expected = [naive.word(x, [(0, 1)] * 97, 3, 3) for x in X.tolist()]
    assert ct.Embedding([(0, 1)] * 97, base=3).encode(X, 3) == expected


def test_a_float32_stands_for_its_printed_decimal():
    embedding = ct.Embedding([(0, 1)], base=10)
    assert embedding.encode(np.float32([0.3, 0.1]), 12) == embedding.encode([0.3, 0.1], 12)


def test_a_date_is_the_same_in_any_unit():
    days = np.array(["2020-01-01", "2020-01-03", "2020-01-09"], dtype="M8[D]")
    embedding = ct.Embedding.from_data(days)
    forms = [days, days.astype("M8[ns]"), pd.Series(days), days.tolist()]
    assert [embedding.encode(form, 4) for form in forms] == [["0000", "0011", "1111"]] * 4
    assert str(embedding.cell("0001")) == "2020-01-01T12:00:00 < x0 <= 2020-01-02"
    assert embedding == ct.Embedding([(dt.date(2020, 1, 1), pd.Timestamp("2020-01-09"))])


def test_bounds_make_an_equal_embedding():
    frame = pd.DataFrame(
        {
            "n": [17 * 10**17, 17 * 10**17 + 1],
            "x": [0.1, 1e300],
            "t": pd.to_datetime(["2020-01-01", "2021-01-01"]).tz_localize("Asia/Tokyo"),
            "d": pd.to_timedelta([1, 2], unit="ns"),
        }
    )
    embedding = ct.Embedding.from_data(frame)
    again = ct.Embedding(dict(zip(embedding.columns, embedding.bounds, strict=True)))
    assert again == embedding
    assert hash(again) == hash(embedding)


def test_a_narrow_cell_prints_its_two_ends_apart():
    box = ct.Embedding([(1.7e18, 1.7e18 + 1024)]).cell("0" * 9 + "1")
    assert str(box) == "x0 in (1700000000000000000.9765625, 1700000000000000001.953125]"
    (side,) = box.conditions
    assert side.shortened() == "x0 in (1700000000000000000.9766, 1700000000000000001.9531]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.Embedding([(0, 1)], base=37), "base must be from 2 to 36"),
        (lambda: ct.Embedding([(0, 1)], base=2.5), "base must be an integer"),
        (lambda: ct.Embedding([(1, 0)]), "low above high"),
        (lambda: ct.Embedding([(0, np.inf)]), "finite"),
        (lambda: ct.Embedding([(0, 1, 2)]), "pair"),
        (lambda: ct.Embedding([]), "no columns"),
        (lambda: ct.Embedding([(0, 1)]).cell("012"), "foreign symbol '2'"),
        (lambda: ct.Embedding([(0, 1)]).encode([2], 1), "outside the bounds"),
        (lambda: ct.Embedding([(0, 1)]).encode([0], 10**9), "levels must be from"),
        (lambda: ct.Embedding.from_data([[0, 1]], bounds=[(0, 1)] * 3), "3 pairs"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


FRAME = pd.DataFrame({"a": [1, 3], "b": [10, 30]})


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"b": (0, 40), "a": (0, 50)},
        lambda: pd.Series({"b": (0, 40), "a": (0, 50)}),
        lambda: np.array([(0, 50), (0, 40)]),
        lambda: zip([0, 0], [50, 40], strict=True),
        lambda: [pd.Series([0, high]).agg(["min", "max"]) for high in (50, 40)],
    ],
)
def test_bounds_mean_the_same_in_any_container(make):
    assert ct.Embedding.from_data(FRAME, bounds=make()).bounds == ((0, 50), (0, 40))
    assert ct.coding_divergence(FRAME[:1], FRAME[1:], bounds=make()) == 4


@pytest.mark.parametrize(
    ("frame", "bounds", "message"),
    [
        (FRAME, (FRAME.min(), FRAME.max()), "not all the lows and then all the highs"),
        (FRAME, FRAME.agg(["min", "max"]), "not DataFrame"),
        (pd.DataFrame([[0, 1], [1, 0]]), pd.DataFrame([[-5, -7], [5, 7]]), "not DataFrame"),
        (FRAME, {(0, 50), (0, 40)}, "not set"),
    ],
)
def test_bounds_that_would_be_misread_are_refused(frame, bounds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ct.Embedding.from_data(frame, bounds=bounds)
