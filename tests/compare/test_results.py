"""A comparison's pairs, its dictionary and its page."""

import base64
import json
import sys
from decimal import Decimal
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import cantortrie as ct
from tests.compare.test_compare import mixed_frame


def compare(frame, **options):
    return ct.compare(frame, by="group", nan_policy="keep", n_resamples=99, **options)


def test_a_pair_gets_what_it_would_get_alone_and_holm_s_correction():
    frame = mixed_frame(0)
    pairs = compare(frame, random_state=3).pairs
    assert " ".join(pairs) == "first second distance pvalue adjusted_pvalue rule"
    assert (pairs["first"] + pairs["second"]).tolist() == ["pq", "pr", "qr"]
    for first, second, distance, pvalue, *_ in pairs.itertuples(index=False):
        alone = compare(frame[frame["group"].isin([first, second])], random_state=3)
        assert (distance, pvalue) == (alone.distance, alone.pvalue)
        assert alone.pairs["adjusted_pvalue"].tolist() == [pvalue]
    ranked = pairs.sort_values("pvalue")
    expected = (ranked["pvalue"] * [3, 2, 1]).cummax()
    assert ranked["adjusted_pvalue"].tolist() == pytest.approx(expected.tolist(), rel=1e-9, abs=0)


def test_a_mixed_table_has_the_divergence_of_its_numeric_columns_in_the_dictionary_alone():
    frame = mixed_frame(0).query("group != 'r'")
    result = compare(frame)
    found, numeric = result.to_dict(), ["size", "count", "day", "lost"]
    sides = (rows[numeric].dropna() for _, rows in frame.groupby("group"))
    assert result.coding_divergence is None
    assert found["divergence_columns"] == numeric
    assert found["coding_divergence"] == ct.coding_divergence(*sides)
    assert compare(frame, random_state=found["seed"]).to_dict() == found


@pytest.mark.parametrize(
    "values",
    [
        pd.to_timedelta(range(20), "min"),
        pd.date_range("2024", periods=20, tz="Asia/Tokyo"),
        [Decimal(n) / 8 for n in range(20)],
        [10**30 + n for n in range(20)],
        np.arange(20) > 9,
        [1.0] * 20,
    ],
)
def test_the_dictionary_is_json_whatever_the_types(values):
    frame = pd.DataFrame({("odd", 1): values, "group": ["a"] * 10 + [7] * 10})
    result = compare(frame)
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert found["group_rows"] == {"7": 10, "a": 10}
    finite = result.coding_divergence if np.isfinite(result.coding_divergence) else None
    assert found["coding_divergence"] == finite


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("open_sets", [False, True])
def test_the_page_needs_no_other_file_and_keeps_names_as_text(tmp_path, open_sets):
    column, group = "<script>alert(1)</script>", '"><iframe src="x">$é$'
    frame = pd.DataFrame({column: np.arange(40) * 0.5, "group": [group] * 10 + ["b"] * 30})
    text = compare(frame).to_html(tmp_path / "page.html", open_sets=open_sets)
    assert (tmp_path / "page.html").read_text("utf-8") == text
    page = Page(text)
    assert not page.tags & {"script", "iframe"}
    assert all(part in page.text for part in (f"{column} <= ", group, "2 leaves", "The groups"))
    for part in ("code length", "Code gain", "permutations", "The trie"):
        assert (part in page.text) == open_sets
    assert all(link.startswith("data:") for link in page.links)
    pictures = [base64.b64decode(link.split(",")[1]) for link in page.links if "svg" in link]
    roots = list(map(ElementTree.fromstring, pictures))
    assert [root.tag[-3:] for root in roots] == ["svg"] * (3 if open_sets else 2)
    assert "mostly b" in "".join(roots[1].itertext())
    assert ("only b" in "".join(roots[-1].itertext())) == open_sets


def test_the_page_says_why_it_lacks_a_picture(monkeypatch):
    monkeypatch.setitem(sys.modules, "cantortrie._draw.plot", None)
    result = ct.compare(list("aab"), list("bbc"))
    assert result.to_html().count("There is no picture") == 1  # A shortest tree takes categories.
    assert result.to_html(open_sets=True).count("There is no picture") == 2
