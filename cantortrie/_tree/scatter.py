"""The plot of a tree's points over its cells, for one or two columns."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.table import Field
from cantortrie._data.units import to_value
from cantortrie._draw.style import GREY
from cantortrie._tree.box import Interval, intervals, prefix_of
from cantortrie._tree.legend import Highlights, legend, named_sets
from cantortrie._tree.store import Store

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_tree(store: Store, highlight: Highlights, ax: Axes | None) -> Axes:
    """Draw the cells under the points. With one column, each class has a line of its own."""
    from cantortrie._draw import plot

    if (n_columns := len(store.cell("").conditions)) > 2:
        raise ValueError(
            f"plot() shows one or two columns, but this tree has {n_columns}. "
            "Build a tree on fewer columns, or draw this one with render() or to_text()."
        )
    sets = named_sets(store, highlight)
    bounds = [_interval_ends([part])[0] for part in _extent(store, "")]
    store.check_has_rows()
    columns, complete = store.table.columns, store.table.complete_rows()
    scales = [plot.scale_for(b, c.field.time_zone) for b, c in zip(bounds, columns, strict=True)]
    _, swatches, highlights = legend(store, sets)
    n_lines = max(len(swatches), 1)
    ax = plot.get_axes(ax, (6.4, 1.3 + 0.4 * n_lines if n_columns == 1 else 5.0))

    def sides(words: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the two ends of each word's cell, on the x axis and on the y axis."""
        cells = (_extent(store, word) for word in words)
        # A cell of missing values has no place on an axis.
        boxes = [box for box in cells if not any(part.only_missing for part in box)]
        x, *rest = (
            scale.place(_interval_ends([box[at] for box in boxes])) if boxes else np.empty((0, 2))
            for at, scale in enumerate(scales)
        )
        return x, rest[0] if rest else np.broadcast_to([-0.5, n_lines - 0.5], x.shape)

    # A grid has no last cells, and the same cuts for any data, so only splits are drawn.
    if not store.partition.has_infinite_depth:
        leaves = store.words(np.flatnonzero(store.is_leaf), store.depth[store.is_leaf])
        plot.draw_boxes(ax, *sides(leaves), GREY, 0, linewidth=0.6)
    is_crowded = sum(len(each) for _, each in sets) > plot.MAX_VECTOR_MARKS
    style: dict[str, Any] = {"linewidth": 0.2 if is_crowded else 0.7, "rasterized": is_crowded}
    set_entries = [
        (plot.draw_boxes(ax, *sides(each.words), drawn.colour, 0.2, **style), drawn.caption)
        for (_, each), drawn in zip(sets, highlights, strict=True)
    ]
    points, limits = [], np.zeros((2, 2))
    for at, (column, scale) in enumerate(zip(columns, scales, strict=True)):
        points.append(scale.place(column.values[complete]))
        limits[:, at] = scale.place(bounds[at])
        plot.label_axis((ax.xaxis, ax.yaxis)[at], str(column.name), scale)
    if prefix := prefix_of(store.cell("")):
        symbols = store.partition.alphabet
        plot.label_axis(ax.xaxis, str(prefix.name), scales[0])
        plot.name_ticks(ax.xaxis, {(at + 0.5) / len(symbols): s for at, s in enumerate(symbols)})
    class_entries = plot.draw_points(ax, points, store.labels.codes[complete], swatches)
    ax.update_datalim(limits)  # The whole bounding box is in view, however few points it holds.
    ax.margins(float(plot.MARGIN))
    ax.autoscale_view()
    if n_columns == 1:
        plot.name_ticks(ax.yaxis, dict(enumerate(swatch.name for swatch in swatches)))
        ax.set_ylim(n_lines - 0.5, -0.5)
    plot.add_legend_above(ax, set_entries if n_columns == 1 else class_entries + set_entries)
    return ax


def _extent(store: Store, word: str) -> list[Interval]:
    """Return a cell's range in each column. Given words lie on (0, 1), in their order."""
    box, symbols = store.partition.cell(word), store.partition.alphabet
    if (prefix := prefix_of(box)) is None:
        return intervals(box, "plot()")
    index, width = 0, Fraction(1, len(symbols) ** len(word))
    for symbol in word:
        index = index * len(symbols) + symbols.index(symbol)
    return [Interval(Field(prefix.name), index * width, (index + 1) * width)]


def _interval_ends(parts: list[Interval]) -> NDArray[Any]:
    """Return the two ends of each interval. Numbers stay exact, since floats could merge them."""
    if all(part.field.kind == "number" for part in parts):
        return np.array([(part.low, part.high) for part in parts], dtype=object)
    return np.array([(to_value(p.low, p.field), to_value(p.high, p.field)) for p in parts])
