"""A map of rows on Matplotlib axes."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from cantortrie._data.exact import exact
from cantortrie._draw import plot, wording
from cantortrie._draw.colours import INK, MAP_COLOURS, Swatch, class_swatches
from cantortrie._draw.plot import Axes
from cantortrie._draw.records import MapPicture, PlotAxis

_MISSING = Swatch("missing", "#CCCCCC", (-1,))
_LABEL_REACH = np.array([0.09, 0.04])  # Across and up, as shares of the map's size.


def plot_map(picture: MapPicture, ax: Axes | None) -> Axes:
    """Draw the first two axes at one scale, with no ticks, since a map has no units."""
    ax = plot.given_or_new(ax, (6.4, 5.0))
    x, *rest = picture.places.T
    points = [x, rest[0] if rest else np.zeros(len(x))]
    swatches = class_swatches(picture.legend, MAP_COLOURS)
    swatches += [_MISSING] if (picture.codes < 0).any() else []
    keys = []
    if swatches or picture.shades is None:
        keys = plot.draw_points(ax, points, picture.codes, swatches)
    if picture.shades is None:
        plot.add_legend(ax, keys, loc="upper left", bbox_to_anchor=(1.01, 1))
        if picture.title:
            plot.set_title(ax, picture.title, size="medium")
    else:
        _draw_shades(ax, points, picture.shades, picture.codes >= 0, picture.title)
        plot.add_legend(ax, keys, loc="best")
    ax.set(xticks=[], yticks=[])
    ax.set_aspect("equal", adjustable="datalim")
    for spine in ax.spines.values():
        spine.set_color("#DDDDDD")
    return ax


def ring_rows(ax: Axes, places: Any, names: Sequence[str]) -> None:
    """Ring some rows of a map, and name them from left to right."""
    x, y = places.T
    ax.scatter(x, y, s=90, facecolors="none", edgecolors=INK, linewidths=1.1, zorder=4)
    # Odd rows often lie together, where their names would cover each other.
    is_near = (abs(places[:, None] - places) < _LABEL_REACH * max(ax.dataLim.size)).all(axis=2)
    n_spots, spots = connected_components(is_near)
    backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    for spot in range(n_spots):
        own = np.flatnonzero(spots == spot)
        own = own[x[own].argsort()]
        text = wording.printable(textwrap.fill(", ".join(names[at] for at in own), 20))
        ax.annotate(
            text, (x[own].mean(), y[own].max()), (0, 8), textcoords="offset points",
            ha="center", size="x-small", bbox=backing, zorder=5, parse_math=False,
        )  # fmt: skip


def _draw_shades(ax: Axes, points: list[Any], shades: Any, is_known: Any, name: str) -> None:
    values = shades[is_known]
    ends = values.min(), values.max()
    bounds = np.array(ends if values.dtype.kind in "mM" else list(map(exact, ends)))
    axis = PlotAxis(name, values, bounds, ())
    scale = plot.scale_of(axis)
    numbers = scale.place(values)
    low, high = np.quantile(numbers, [0.01, 0.99], method="nearest")  # A tail would take all hues.
    extend = ("neither", "min", "max", "both")[
        int(numbers.min() < low) + 2 * int(high < numbers.max())
    ]
    marks = ax.scatter(
        points[0][is_known], points[1][is_known], plot.mark_area(len(is_known)), numbers,
        vmin=low, vmax=high, linewidths=0, rasterized=True, zorder=3,
    )  # fmt: skip
    plot.label_axis(ax.figure.colorbar(marks, ax=ax, extend=extend).ax.yaxis, axis, scale)
