import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot, rc_context
from matplotlib.collections import PathCollection, PolyCollection

import cantortrie as ct
from cantortrie.maps import NeighborMap


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def as_svg(ax):
    image = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    return image.getvalue()


def points(ax):
    return [c.get_offsets().tolist() for c in ax.collections if isinstance(c, PathCollection)]


def rectangles(ax):
    cells = [c for c in ax.collections if isinstance(c, PolyCollection)]
    return [path.get_extents().extents.tolist() for c in cells for path in c.get_paths()]


def test_two_columns_show_points_by_class_and_cells_in_the_datas_units():
    rows = [[1, 10], [3, 30], [3, 10]]
    trie = ct.CantorTrie.from_data(rows, [7, -1, 7], bounds=[(0, 4), (0, 40)])
    _, given = pyplot.subplots()
    ax = trie.plot(trie.minimal_open_set(7), ax=given)
    assert ax is given
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    drawn = dict(zip(names, map(sorted, points(ax)), strict=False))
    assert drawn == {"7": [[1, 10], [3, 10]], "-1": [[3, 30]]}
    assert rectangles(ax) == [[0, 0, 2, 20], [2, 0, 4, 20]]


def test_one_column_gives_each_class_a_row():
    trie = ct.CantorTrie.from_data([0.1, 0.8], ["a", "b"], bounds=(0, 1))
    ax = trie.plot(highlight=[trie.minimal_open_set("b"), trie.open_set([])])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    assert points(ax) == [[[0.1, 0]], [[0.8, 1]]]
    assert rectangles(ax) == [[0.5, -0.5, 1, 1.5]]


def test_removed_rows_are_not_plotted():
    trie = ct.CantorTrie.from_data([[0, 0], [1, 2], [4, 4]])
    trie.remove([1])
    assert points(trie.plot()) == [[[0, 0], [4, 4]]]


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("name", [r"$\oops$", "_private", "Ωμέγα доза", "Ⓐ"])
def test_names_stay_text(name, n_columns):
    frame = pd.DataFrame({name: [0, 1], "y": [0, 1]}).iloc[:, :n_columns]
    trie = ct.CantorTrie.from_data(frame, [name, "other"])
    svg = as_svg(trie.plot({name: trie.minimal_open_set(name)}))
    assert svg.count(f">{name}</text>") == 2
    assert f">{name} (1 cell" in svg


def test_dates_lie_on_a_calendar_axis():
    days = np.array(["2024-01-01", "2024-01-09"], "datetime64[D]")
    trie = ct.CantorTrie.from_data(pd.DataFrame({"day": days, "dose": [0.0, 2.0]}), ["a", "b"])
    ax = trie.plot(trie.minimal_open_set("a"))
    start = dates.date2num(days[0])
    assert rectangles(ax) == [[start, 0, start + 4, 1]]
    assert "2024-Jan" in as_svg(ax)


@pytest.mark.parametrize(
    "values",
    [
        [0, 5e-324],
        [0.3, 0.30000000000000004],
        [False, True],
        [0, 10**400],
        [-1e308, 1e308],
        [17 * 10**17, 17 * 10**17 + 1],
        np.array([1, 2], "timedelta64[h]"),
        np.array([17 * 10**17, 17 * 10**17 + 1], "datetime64[ns]"),
        np.array([17 * 10**17, 17 * 10**17 + 1], "timedelta64[ns]"),
        np.array(["0001-01-01", "9999-12-31"], "datetime64[D]"),
        np.array([0, 10**12], "datetime64[D]"),
    ],
)
def test_extreme_values_lie_apart(values):
    trie = ct.CantorTrie.from_data(values, ["a", "b"])
    ax = trie.plot(trie.minimal_open_set("a"))
    as_svg(ax)
    [[(first, _)], [(second, _)]] = points(ax)
    left, right = ax.get_xlim()
    assert (second - first) / (right - left) > 0.9


def test_nanosecond_dates_centuries_apart_keep_their_order():
    days = np.array(["1700-01-01", "2250-12-31T00:00:00.000000001"], "datetime64[ns]")
    [placed] = points(ct.CantorTrie.from_data(days).plot())
    assert [x for x, _ in placed] == pytest.approx(dates.date2num(days))


@pytest.mark.parametrize(("code", "unit"), [("D", "days"), ("h", "hours"), ("s", "seconds")])
def test_durations_are_counted_in_a_fitting_unit(code, unit):
    ax = ct.CantorTrie.from_data(np.array([-1, 20], f"timedelta64[{code}]")).plot()
    assert ax.get_xlabel() == f"x0 ({unit})"
    assert [x for x, _ in points(ax)[0]] == pytest.approx([-1, 20])


def test_dates_with_a_zone_are_shown_in_it():
    utc = pd.to_datetime(["2024-01-01T01", "2024-01-01T03"], utc=True)
    ax = ct.CantorTrie.from_data(pd.DataFrame({"t": utc.tz_convert("Asia/Tokyo")})).plot()
    assert ax.get_xlabel() == "t (Asia/Tokyo)"
    assert "11:00" in as_svg(ax)


def test_the_legend_clears_the_power_of_ten():
    ax = ct.CantorTrie.from_data([[0, 0], [1, 1e9]], ["a", "b"]).plot()
    ax.figure.draw_without_rendering()
    power = ax.yaxis.get_offset_text()
    assert power.get_text() == "1e9"
    assert not power.get_window_extent().overlaps(ax.get_legend().get_window_extent())


def test_a_constant_column_is_in_view():
    ax = ct.CantorTrie.from_data([[3, 1], [3, 2]]).plot()
    left, right = ax.get_xlim()
    assert left < 3 < right


def test_an_empty_trie_shows_its_bounds():
    ax = ct.CantorTrie(ct.Embedding([(0, 1), (10, 20)])).plot()
    assert points(ax) == [[]]
    assert ax.get_ylim() == pytest.approx((10, 20), abs=0.5)


def test_bad_input_opens_no_figure():
    with pytest.raises(ValueError, match="one or two columns, but this tree has 3"):
        ct.CantorTrie.from_data([[0, 1, 2], [3, 4, 5]]).plot()
    with pytest.raises(TypeError, match="ax must be a Matplotlib Axes"):
        ct.CantorTrie.from_data([0, 1]).plot(ax="left")
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("n_columns", [1, 2])
def test_a_partition_tree_outlines_every_leaf(n_columns):
    X = np.random.default_rng(0).normal(size=(30, n_columns))
    tree = ct.PartitionTree.from_data(X, random_state=0)
    (outlines,) = (each for each in tree.plot().collections if isinstance(each, PolyCollection))
    corners = [path.vertices.min(axis=0)[:n_columns] for path in outlines.get_paths()]
    assert np.allclose(corners, [node.cell.low for node in tree.walk() if not node.children])


def test_the_legend_lists_the_classes_and_then_the_open_sets():
    trie = ct.CantorTrie.from_data([[1, 2], [2, 5], [4, 3]], ["a", "b", "b"])
    names = [text.get_text() for text in trie.plot(trie.minimal_open_set("a")).get_legend().texts]
    assert names == ["a", "b", "open set (1 cell, code length 2)"]


def test_a_map_of_one_axis_keeps_the_order_of_a_line():
    line = NeighborMap(1).fit([[0], [1], [2], [10], [11]])
    (placed,) = points(line.plot())
    assert np.argsort([x for x, _ in placed]).tolist() == [0, 1, 2, 3, 4]
