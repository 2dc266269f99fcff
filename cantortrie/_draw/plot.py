"""Points and cells on Matplotlib axes."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.exact import exact, tick
from cantortrie._draw import wording
from cantortrie._draw.bins import bulk
from cantortrie._draw.colours import GREY, INK, Swatch, class_swatches, highlight_colours
from cantortrie._draw.records import PlotAxis, Scatter

try:
    from matplotlib import dates, pyplot
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes as Axes  # Exported, so that only this import can fail.
    from matplotlib.axis import Axis as Ruler
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator
    from matplotlib.transforms import ScaledTranslation

    from cantortrie._draw.fonts import as_typed
except ImportError as error:
    raise ImportError("plot() needs Matplotlib. Run `pip install 'cantortrie[plot]'`.") from error

Key = tuple[Artist, str]  # An entry of a legend.

# Shapes repeat what colours say, for print in black and white.
_MARKERS = "os^DvPXh"
_DPI = 150
_ROWS_IN_LAYER = 500
_MOST_LAYERS = 32
# Beyond this many marks a vector file grows too slow to open, so they are embedded as a bitmap.
_MOST_VECTOR_MARKS = 5000
# An axis cannot be divided if it is shorter than its ends' size over this.
_FLOAT_RESOLUTION = 10**12
_MARGIN = Fraction(1, 50)
_CALENDAR = exact(np.datetime64("0001-01-01")), exact(np.datetime64("9999-12-31"))
_SECONDS_IN = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True)
class Scale:
    """How a column's values become coordinates."""

    place: Callable[[NDArray[Any]], NDArray[np.float64]]
    unit: str = ""
    is_calendar: bool = False


def plot(scatter: Scatter, ax: Axes | None) -> Axes:
    """Draw the cells under the points. With one column, each class has a row of its own."""
    swatches = class_swatches(scatter.legend)
    scales = [scale_of(axis) for axis in scatter.axes]
    n_rows, is_strip = max(len(swatches), 1), len(scatter.axes) == 1
    ax = given_or_new(ax, (6.4, 1.3 + 0.4 * n_rows if is_strip else 5.0))

    cell_keys = _draw_cells(ax, scatter, scales, n_rows=n_rows)
    points = [scale.place(axis.values) for axis, scale in zip(scatter.axes, scales, strict=True)]
    point_keys = draw_points(ax, points, scatter.codes, swatches)
    _label_axes(ax, scatter.axes, scales)
    if is_strip:
        name_ticks(ax.yaxis, dict(enumerate(swatch.name for swatch in swatches)))
        ax.set_ylim(n_rows - 0.5, -0.5)
    # A line higher, since the y axis writes its power of ten or its date there.
    above = ax.transAxes + ScaledTranslation(0, 0.17, ax.figure.dpi_scale_trans)
    keys = cell_keys if is_strip else point_keys + cell_keys
    add_legend(ax, keys, loc="lower left", bbox_to_anchor=(0, 1), bbox_transform=above, ncols=2)
    return ax


def given_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Check the user's axes, or make a figure of this size in inches."""
    if ax is None:
        return new_figure(size).add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a Matplotlib Axes, got {type(ax).__name__}")
    return ax


def new_figure(size: tuple[float, float]) -> Figure:
    """Make a figure of this size in inches."""
    return pyplot.figure(figsize=size, layout="constrained")


def to_image(ax: Axes, image_format: str) -> bytes:
    """Render a figure that `new_figure` made, and close it."""
    figure, image = cast("Figure", ax.figure), io.BytesIO()
    try:
        figure.savefig(image, format=image_format, dpi=_DPI)
    finally:
        pyplot.close(figure)
    return image.getvalue()


def scale_of(axis: PlotAxis) -> Scale:
    """Choose coordinates in which floats can tell the bounds apart and do not overflow."""
    if axis.bounds.dtype.kind in "mM":
        return _time_scale(axis)
    low, high = axis.bounds
    size = max(abs(low), abs(high))
    if 0 < (high - low) * _FLOAT_RESOLUTION < size:
        origin = low if low.denominator == 1 else float(low)
        return Scale(lambda values: _rescale(values, low, Fraction(1)), f"offset from {origin}")
    if size and not 1e-100 < size < 1e100:
        power = math.floor(math.log10(size.numerator) - math.log10(size.denominator))
        unit = Fraction(10) ** power
        return Scale(lambda values: _rescale(values, Fraction(0), unit), f"× 1e{power}")
    return Scale(lambda values: values.astype(float))


def bulk_scale(axis: PlotAxis, codes: NDArray[Any]) -> Scale:
    """Like `scale_of`, but a few long durations do not set the unit of the others."""
    scale = scale_of(axis)
    if axis.values.dtype.kind != "m":
        return scale
    places = scale.place(axis.values)
    low, high = bulk(places, codes)
    kept = axis.values[(low <= places) & (places <= high)]
    return scale_of(replace(axis, bounds=np.array([kept.min(), kept.max()])))


def _time_scale(axis: PlotAxis) -> Scale:
    """Use a calendar where one can show the bounds, and else a count of some unit of time."""
    low, high = map(exact, axis.bounds)
    is_date = axis.bounds.dtype.kind == "M"
    margin = (high - low) * _MARGIN or 1000 * _SECONDS_IN["days"]  # Matplotlib widens one date.
    fits_calendar = _CALENDAR[0] < low - margin and high + margin < _CALENDAR[1]
    if is_date and fits_calendar and not 0 < high - low < 1:
        return Scale(dates.date2num, axis.time_zone or "", is_calendar=True)
    from_low = is_date or 0 < (high - low) * _FLOAT_RESOLUTION < max(-low, high)
    origin = low if from_low else Fraction(0)
    reach = max(origin - low, high - origin)
    unit = next((name for name, length in _SECONDS_IN.items() if 2 * length <= reach), "seconds")
    size = _SECONDS_IN[unit]

    def place(values: NDArray[Any]) -> NDArray[np.float64]:
        # Python's integers, since the difference of two dates may overflow NumPy's.
        ticks, length = values.astype(np.int64).astype(object), tick(values.dtype)
        whole, part = divmod(origin / length, 1)
        return np.asarray(((ticks - whole).astype(float) - float(part)) * float(length / size))

    start = f" after {axis.bounds[0]}{' UTC' if axis.time_zone else ''}" if from_low else ""
    return Scale(place, unit + start)


def _rescale(values: NDArray[Any], origin: Fraction, unit: Fraction) -> NDArray[np.float64]:
    # Through `str`, a float is the decimal that it prints as, as it is in the tree.
    quantities = (
        Fraction(str(value)) if isinstance(value, float) else value
        for value in values.astype(object).flat
    )
    return np.array([float((value - origin) / unit) for value in quantities]).reshape(values.shape)


def _draw_cells(ax: Axes, scatter: Scatter, scales: list[Scale], *, n_rows: int) -> list[Key]:
    def sides(ends: list[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        x, *rest = (
            scale.place(each) if len(each) else np.empty((0, 2))
            for each, scale in zip(ends, scales, strict=True)
        )
        return x, rest[0] if rest else np.broadcast_to([-0.5, n_rows - 0.5], x.shape)

    if scatter.axes[0].leaves is not None:
        draw_boxes(ax, *sides([axis.leaves for axis in scatter.axes]), GREY, 0, linewidth=0.6)
    keys = []
    is_crowded = sum(each.n_cells for each in scatter.legend.highlights) > _MOST_VECTOR_MARKS
    for position, colour in enumerate(highlight_colours(scatter.legend)):
        x, y = sides([axis.cells[position] for axis in scatter.axes])
        width = 0.2 if is_crowded else 0.7
        key = draw_boxes(ax, x, y, colour, 0.2, linewidth=width, rasterized=is_crowded)
        keys.append((key, wording.set_summary(scatter.legend.highlights[position])))
    return keys


def draw_boxes(
    ax: Axes, x: NDArray[Any], y: NDArray[Any], colour: str, opacity: float, **style: Any
) -> Artist:
    """Draw boxes from their two ends on each axis, and return their sample for a legend."""
    style |= {"facecolor": to_rgba(colour, opacity), "edgecolor": colour}
    if len(x):
        corners = np.stack([x[:, [0, 1, 1, 0]], y[:, [0, 0, 1, 1]]], axis=-1)
        ax.add_collection(PolyCollection(list(corners), **style))
    return Patch(**style)


def draw_points(
    ax: Axes, points: list[NDArray[np.float64]], codes: NDArray[Any], swatches: list[Swatch]
) -> list[Key]:
    """Mark each row in its class's colour. With one coordinate, each class has a line."""
    x, *rest = points
    area = mark_area(len(x))
    # At a pixel or two no shape shows, but a square still outweighs a circle.
    drawn = swatches or [Swatch("", INK, ())]
    markers = (_MARKERS if area > 4 else "o") * len(drawn)
    members = [np.flatnonzero(np.isin(codes, each.classes)) for each in swatches]
    # The classes take turns, in thin layers, so that none covers another.
    n_layers = int(np.clip(len(x) // _ROWS_IN_LAYER, 1, _MOST_LAYERS)) if rest and members else 1
    for layer in range(n_layers):
        for row in np.roll(np.arange(len(drawn)), layer):
            chosen = members[row][layer::n_layers] if members else np.arange(len(x))
            ax.scatter(
                x[chosen],
                rest[0][chosen] if rest else np.full(len(chosen), row),
                s=area,
                color=drawn[row].colour,
                marker=markers[row],
                linewidths=0,
                alpha=0.85 if area > 1 else 0.5,
                rasterized=len(x) > _MOST_VECTOR_MARKS,
                zorder=2,
            )
    return [
        (Line2D([], [], color=swatch.colour, marker=marker, linestyle="", ms=5), swatch.name)
        for swatch, marker in zip(swatches, markers, strict=False)
    ]


def mark_area(n_rows: int) -> float:
    """Return the size of a row's mark, in square points."""
    return float(np.clip(12_000 / max(n_rows, 1), 1, 22))


def _label_axes(ax: Axes, axes: tuple[PlotAxis, ...], scales: list[Scale]) -> None:
    for axis, scale, ruler in zip(axes, scales, (ax.xaxis, ax.yaxis), strict=False):
        label_axis(ruler, axis, scale)
    # The whole bounding box is in view, however few points it holds.
    x, *rest = (scale.place(axis.bounds) for axis, scale in zip(axes, scales, strict=True))
    ax.update_datalim(np.column_stack([x, rest[0] if rest else [0, 0]]))
    ax.margins(float(_MARGIN))
    ax.autoscale_view()


def label_axis(ruler: Ruler, axis: PlotAxis, scale: Scale) -> None:
    """Write a column's name and unit, and its dates as dates."""
    name = f"{axis.name} ({scale.unit})" if scale.unit else axis.name
    ruler.set_label_text(wording.printable(name), **as_typed(name))
    if scale.is_calendar:
        zone = axis.time_zone
        locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
        ruler.set_major_locator(locator)
        ruler.set_major_formatter(dates.ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]


def keep_ticks(ruler: Ruler, low: float, high: float, most: int) -> None:
    """Tick only a part of an axis, whose other parts are not to scale."""
    locator, ends = ruler.get_major_locator(), [low, high]
    if isinstance(locator, dates.DateLocator):
        ends = dates.num2date(ends, locator.tz)  # type: ignore[no-untyped-call]
    ticks = np.asarray(locator.tick_values(*ends))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    ruler.set_ticks(ticks[:: math.ceil(len(ticks) / most) or 1])


def show_shares(ax: Axes, ruler: Ruler) -> None:
    """Mark an axis in percent, over a faint grid."""
    ruler.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ruler.set_major_formatter(lambda share, _: f"{100 * share:g}%" if share <= 1 else "")
    ruler.grid(color="#E5E5E5", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def name_ticks(ruler: Ruler, names: Mapping[Any, str], **style: Any) -> None:
    """Put a name at each of some places on an axis."""
    texts = [wording.printable(name) for name in names.values()]
    ruler.set_ticks(list(names), texts, **as_typed("".join(texts)), **style)


def set_title(ax: Axes, title: str, **style: Any) -> None:
    """Write a title that may hold names."""
    ax.set_title(wording.printable(title), loc="left", **as_typed(title), **style)


def label_point(ax: Axes, text: str, point: tuple[float, float]) -> None:
    """Write text that may hold names to the right of a point."""
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": "small"}
    ax.annotate(wording.printable(text), point, (3, 0), **style, **as_typed(text))


def sample(colour: str) -> Artist:
    """Return a patch of colour for a legend."""
    return Patch(color=colour)


def add_legend(owner: Axes | Figure, keys: list[Key], **placement: Any) -> None:
    """Add a legend that shows each name as it was typed."""
    if not keys:
        return
    # Names go in afterwards: Matplotlib would read `$` as maths, and may drop a leading `_`.
    samples, stand_ins = [key for key, _ in keys], ["key"] * len(keys)
    style: dict[str, Any] = {"borderaxespad": 0, "frameon": False, "fontsize": "small"}
    legend = owner.legend(samples, stand_ins, **style | placement)
    for text, (_, name) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=wording.printable(name), **as_typed(name))
