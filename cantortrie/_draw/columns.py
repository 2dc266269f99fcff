"""A column of any kind in a plot: as a histogram for each group, or as an axis of a scatter plot.

Both must cope with categories, missing values, rounded values and far outliers. Two terms recur.
The *bulk* is the range of the values without far outliers. A *lattice* is a set of evenly spaced
points that holds all the values, as it does for counts, days and rounded measurements.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import counted
from cantortrie._core.compiled import Floats, Indices, Mask
from cantortrie._data.exact import exact
from cantortrie._data.table import Column
from cantortrie._data.units import to_text
from cantortrie._draw import plot
from cantortrie._draw.plot import Axes, Scale
from cantortrie._draw.style import GREY, Swatch, shortened

# Histograms. The limits keep bars and their names legible in a panel a third of a figure wide.
_MAX_BARS = 8
_MAX_BAR_NAME = 20
_BIN_LIMITS = 7, 30
_SIDE_BAR_ROOM = 0.24  # For the bars of a tail or of missing values, as a share of the bins' range.

# Scatter plots.
_JITTER = 0.6  # The share of a strip's width that its points take, so that strips stay apart.
_MAX_STRIPS = 150  # On a finer lattice, jitter would not show.
_TAIL_ROOM = 0.25  # As a share of the bulk's range. A tail over twice as long is compressed to it.
_MAX_TICKS = 25  # With more or longer names than these, ticks crowd out the plot.
_MAX_TICK_NAME = 24
_LETTERS_ACROSS = 50  # What fits along the x axis before names must slant.

_FENCE = 3  # In interquartile ranges: Tukey's limit for values that are "far out".
_MIN_ROWS_FOR_FENCES = 5  # With fewer, the quartiles say too little.
_MAX_LATTICE_STEPS = 10**6  # A finer lattice cannot be seen.
_LATTICE_TOLERANCE = 1e-3  # In steps of the lattice. It allows for the rounding of floats.


class _Lattice(NamedTuple):
    """The points ``origin + k * unit``. The origin is the one nearest to 0."""

    origin: float
    unit: float


@dataclass(frozen=True)
class PlotColumn:
    """A column in plot coordinates. ``values`` leaves out the rows that are ``missing``.

    If there are ``categories``, the values are positions among them. Numbers or dates with only a
    few distinct values are drawn as categories too, and ``levels`` then has those values.
    """

    name: str
    values: Floats
    missing: Mask
    categories: list[str]
    levels: list[Fraction] = field(default_factory=list)
    scale: Scale = field(default_factory=Scale)

    @classmethod
    def from_column(cls, column: Column, groups: NDArray[Any]) -> Self:
        """Convert a column, given each row's group."""
        name, values, missing = str(column.name), column.present, ~column.is_present
        if column.categories or not len(values):
            return cls(name, values.astype(float), missing, list(map(str, column.categories)))
        distinct = np.unique(values)
        if len(distinct) <= min(_MAX_BARS, max(len(values) // 2, 2)):  # Few, and they repeat.
            levels = list(map(exact, distinct))
            nearest = min((high - low for low, high in pairwise(levels)), default=Fraction(0))
            is_boolean = values.dtype == bool
            names = [
                str(bool(v)) if is_boolean else to_text(v, column.field, nearest) for v in levels
            ]
            return cls(name, distinct.searchsorted(values).astype(float), missing, names, levels)
        scale = plot.scale_for(values, column.field.time_zone)
        if values.dtype.kind == "m":  # A few long durations must not set the unit of the others.
            places = scale.place(values)
            low, high = _bulk(places, groups[~missing])
            scale = plot.scale_for(values[(low <= places) & (places <= high)])
        return cls(name, scale.place(values), missing, [], scale=scale)


def swatch_positions(codes: NDArray[Any], swatches: list[Swatch]) -> Indices:
    """Return the position of each row's swatch, given the row's class."""
    positions = np.empty(len(codes), dtype=np.intp)
    for position, swatch in enumerate(swatches):
        positions[np.isin(codes, swatch.classes)] = position
    return positions


# Histograms.


def draw_distribution(
    ax: Axes, source: Column, codes: NDArray[Any], swatches: list[Swatch]
) -> None:
    """Draw the shares of each swatch's rows, which sum to 1 with the tails and missing values."""
    groups = swatch_positions(codes, swatches)
    column = PlotColumn.from_column(source, groups)
    draw = _draw_histograms if len(column.values) and not column.categories else _draw_bars
    draw(ax, column, groups, [swatch.colour for swatch in swatches])
    ax.tick_params(which="both", labelsize="small")


def _shares(bins: NDArray[Any], n_bins: int, column: PlotColumn, groups: NDArray[Any]) -> Floats:
    """Return a row of shares for each group: one for each bin, and then that of missing values."""
    all_bins = np.full(len(groups), n_bins)
    all_bins[~column.missing] = bins
    counts = np.zeros((groups.max() + 1, n_bins + 1))
    np.add.at(counts, (groups, all_bins), 1)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _draw_bars(ax: Axes, column: PlotColumn, groups: NDArray[Any], colours: list[str]) -> None:
    """Draw bars for each category. Of many, keep those whose shares differ most."""
    shares = _shares(column.values, len(column.categories), column, groups)
    shown = np.flatnonzero(shares[:, :-1].any(axis=0))
    others = shown[:0]
    if len(shown) > _MAX_BARS:
        by_change = shown[np.argsort(-np.ptp(shares[:, shown], axis=0), kind="stable")]
        shown, others = np.sort(by_change[: _MAX_BARS - 1]), by_change[_MAX_BARS - 1 :]
    bars = [(shortened(column.categories[at], _MAX_BAR_NAME), shares[:, at]) for at in shown]
    if len(others):
        bars.append((counted(len(others), "other"), shares[:, others].sum(axis=1)))
    if column.missing.any():
        bars.append(("missing", shares[:, -1]))
    thickness = 0.8 / len(colours)  # The rest of each unit parts one category from the next.
    for at, colour in enumerate(colours):
        places = np.arange(len(bars)) - 0.4 + (at + 0.5) * thickness
        ax.barh(places, [own[at] for _, own in bars], thickness, color=colour)
    plot.name_ticks(ax.yaxis, dict(enumerate(name for name, _ in bars)))
    for label in ax.get_yticklabels()[len(shown) :]:  # These are not names of categories.
        label.set_fontstyle("italic")
    ax.set_ylim(len(bars) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    plot.show_percent(ax, ax.xaxis)


def _draw_histograms(
    ax: Axes, column: PlotColumn, groups: NDArray[Any], colours: list[str]
) -> None:
    """Draw the bulk as steps, with bars beside it for each tail and for missing values."""
    scale = column.scale
    is_logarithmic = not scale.is_calendar and _spans_magnitudes(column.values)
    values = np.log10(column.values) if is_logarithmic else column.values
    low, high = _bulk(values, groups[~column.missing])
    lattice = _find_lattice(values[(low <= values) & (values <= high)])
    edges = _bin_edges(low, high, len(values) // len(colours), lattice, low == values.min())
    # Each row of shares has the lower tail, the bins, the upper tail and the missing values.
    shares = _shares(edges.searchsorted(values), len(edges) + 1, column, groups)

    first, last = edges[[0, -1]] - (lattice.unit / 2 if lattice else 0)
    first, last = (float(f"{10**end:.2g}") if is_logarithmic else end for end in (first, last))
    names = ("earlier", "later") if scale.is_calendar else (f"≤ {first:.9g}", f"> {last:.9g}")
    room = _SIDE_BAR_ROOM * (edges[-1] - edges[0])
    # Map the centre of each set of side bars to its name and its column of shares.
    sides = {edges[0] - 0.6 * room: (names[0], 0)} if shares[:, 0].any() else {}
    after = [(name, at) for name, at in ((names[1], -2), ("missing", -1)) if shares[:, at].any()]
    sides |= {edges[-1] + (0.6 + slot) * room: side for slot, side in enumerate(after)}
    thickness = 0.6 * room / len(colours)
    for at, (own, colour) in enumerate(zip(shares, colours, strict=True)):
        ax.stairs(own[1:-2], edges, color=colour, fill=True, alpha=0.12, linewidth=0)
        ax.stairs(own[1:-2], edges, color=colour, linewidth=1.4, zorder=2)
        places = np.array(list(sides)) - 0.3 * room + (at + 0.5) * thickness
        ax.bar(places, [own[part] for _, part in sides.values()], thickness, color=colour)

    is_whole = is_logarithmic or bool(lattice and lattice.unit >= 1)
    ax.locator_params(axis="x", nbins=5, integer=is_whole)
    plot.label_axis(ax.xaxis, column.name, scale)
    ax.set_xlabel(scale.unit, loc="left", size="small")  # The title has the name.
    ax.xaxis.get_offset_text().set_fontsize("small")
    plot.limit_ticks(ax.xaxis, edges[0], edges[-1], 5)
    if is_logarithmic:
        ax.xaxis.set_major_formatter(lambda power, _: f"{10**power:.3g}")
    if sides:
        # Their names go a line lower, where they cannot run into the scale's numbers.
        names_at = {place: name for place, (name, _) in sides.items()}
        plot.name_ticks(ax.xaxis, names_at, minor=True, style="italic")
        ax.tick_params(axis="x", which="minor", length=15, color="#CCCCCC", pad=1)
    plot.show_percent(ax, ax.yaxis)


def _spans_magnitudes(values: Floats) -> bool:
    """Recognise positive values most of which would share the first of some equal bins."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    # They cover two powers of ten, and half of them lie in the lowest sixth of that range.
    return bool(values.min() > 0 and high > 100 * low and high > 6 * middle)


def _bin_edges(
    low: float, high: float, n_rows: int, lattice: _Lattice | None, is_minimum: bool
) -> Floats:
    """Cover a range with round bins, closed above. Each holds equally many points of the lattice.

    If ``low`` is the minimum, no bin reaches below it, so that zeros do not look negative.
    """
    origin, unit = lattice or (0.0, 1.0)
    start = low - unit / 2 if lattice else np.nextafter(low, -np.inf)
    low, high = (low - origin) / unit, (high - origin) / unit
    width = (high - low) / np.clip(2 * n_rows ** (1 / 3), *_BIN_LIMITS) or 1.0  # Rice's rule.
    if lattice:
        low, high, width = round(low), round(high), max(width, 1.0)
    power = 10.0 ** math.floor(math.log10(width))
    step = power * min((1, 2, 5, 10), key=lambda each: abs(math.log(each * power / width)))
    edges = np.arange(math.ceil(low / step) - 1, math.ceil(high / step) + 1) * step
    edges = origin + (edges + (0.5 if lattice else 0)) * unit
    if is_minimum and len(edges) > 2:
        is_too_thin = edges[1] - start < step * unit / 10  # Then it joins the second bin.
        edges = np.append(start, edges[1 + is_too_thin :])
    return np.asarray(edges)


# Scatter plots.


class ScatterAxis:
    """Where a column's rows and a region's borders go on one axis of a scatter plot.

    The axis runs from ``start`` to ``high``. Missing values get a strip below ``low``. Far tails
    are compressed. Values on a coarse lattice are jittered into strips, and borders then pass
    between the strips.
    """

    def __init__(self, column: PlotColumn, groups: NDArray[Any]) -> None:
        self.column, values, has_missing = column, column.values, bool(column.missing.any())
        # A compressed tail has its border with the bulk, and its most extreme value.
        self._tails: list[tuple[float, float]] = []
        self._lattice: _Lattice | None = _Lattice(0, 1)
        if column.categories or not len(values):
            self.low, self.high = -0.5, max(len(column.categories), 1) - 0.5
            self._missing_room = float(has_missing)
        else:
            ends, (low, high) = (values.min(), values.max()), _bulk(values, groups[~column.missing])
            longest = 2 * _TAIL_ROOM * (high - low)
            low = low if low - ends[0] > longest else ends[0]
            high = high if ends[1] - high > longest else ends[1]
            self._tails = [(a, b) for a, b in zip((low, high), ends, strict=True) if a != b]
            self._tail_room = _TAIL_ROOM * (high - low)
            lattice = _find_lattice(values) if len(np.unique(values)) < len(values) else None
            self._lattice = (
                lattice if lattice and high - low <= _MAX_STRIPS * lattice.unit else None
            )
            low, high = self._compress(ends)
            # The margin is 4% of the range. A constant column has none, and needs another size.
            margin = (high - low) / 25
            margin = margin or (0.5 if column.scale.is_calendar else max(0.5, abs(low) / 100))
            margin = max(margin, self._lattice.unit / 2) if self._lattice else margin
            self.low, self.high = low - margin, high + margin
            self._missing_room = has_missing * (high - low + 2 * margin) / 8
        self.start = self.low - self._missing_room

    def points(self, random: np.random.Generator) -> Floats:
        """Place every row."""
        missing = self.column.missing
        offsets = random.uniform(-_JITTER / 2, _JITTER / 2, len(missing))
        places = self.low + (offsets - 0.5) * self._missing_room
        jitter = offsets[~missing] * (self._lattice.unit if self._lattice else 0)
        places[~missing] = self._compress(self.column.values + jitter)
        return places

    def spans(self, ranges: Iterable[Any], with_missing: bool) -> list[tuple[float, float]]:
        """Place ranges of values, in which None means no limit, and perhaps the missing strip."""
        spans = [(self._border(a, self.low), self._border(b, self.high)) for a, b in ranges]
        if not (with_missing and self._missing_room):
            return spans
        if spans and spans[0][0] == self.low:
            return [(self.start, spans[0][1]), *spans[1:]]
        return [(self.start, self.low), *spans]

    def label(self, ax: Axes, *, is_x: bool) -> None:
        """Name the axis and its ticks, and rule off the parts that are not to scale."""
        axis, draw_line = (ax.xaxis, ax.axvline) if is_x else (ax.yaxis, ax.axhline)
        column, to_scale, notes = self.column, [self.low, self.high], {}
        plot.label_axis(axis, column.name, column.scale)
        for border, end in self._tails:
            draw_line(border, color=GREY, linewidth=0.8, linestyle=":")
            to_scale[int(end > border)] = border
            name = "earlier" if end < border else "later"
            name = name if column.scale.is_calendar else f"{float(f'{end:.4g}'):.9g}"
            notes[self._compress([end])[0]] = name
        if self._tails:
            axis.label.set_text(f"{axis.label.get_text()}\n(compressed beyond the dotted line)")
        if self._missing_room:
            draw_line(self.low, color=GREY, linewidth=0.8)
            notes[self.low - self._missing_room / 2] = "missing"
        if column.categories:
            places = range(0, len(column.categories), len(column.categories) // _MAX_TICKS + 1)
            names = {at: shortened(column.categories[at], _MAX_TICK_NAME) for at in places}
            is_crowded = is_x and len(names) * max(map(len, names.values())) > _LETTERS_ACROSS
            slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            plot.name_ticks(axis, names, **slant)
        elif not len(column.values):
            axis.set_ticks([])
        elif notes:
            plot.limit_ticks(axis, to_scale[0], to_scale[1], _MAX_TICKS)
        if notes:
            plot.name_ticks(axis, notes, minor=True, style="italic", size="small")

    def _border(self, value: Any, default: float) -> float:
        if value is None:
            return default
        (place,) = self.column.scale.place(np.array([value]))
        if self._lattice:  # Go halfway from the last point that is not above it to the next.
            origin, unit = self._lattice
            place = origin + (math.floor((place - origin) / unit + _LATTICE_TOLERANCE) + 0.5) * unit
        # If the points are a sample, a region may lie beyond them all.
        return float(self._compress([place])[0].clip(self.low, self.high))

    def _compress(self, coordinates: Any) -> Floats:
        """Leave the bulk as it is, and fit each tail into its room on a logarithmic scale."""
        places = np.array(coordinates, dtype=float)
        for border, end in self._tails:
            sign = np.sign(end - border)
            beyond = sign * (places - border) > 0
            far = np.log1p(np.abs(np.append(places[beyond], end) - border) / self._tail_room)
            places[beyond] = border + sign * self._tail_room * far[:-1] / far[-1]
        return places


# The bulk and the lattice.


def _bulk(values: Floats, groups: NDArray[Any]) -> tuple[float, float]:
    """Return the range without the values that are far out for every group."""
    if len(values) < _MIN_ROWS_FOR_FENCES:
        return values.min(), values.max()
    samples = [values, *(values[groups == group] for group in np.unique(groups))]
    fences = [_fences(sample) for sample in samples if len(sample) >= _MIN_ROWS_FOR_FENCES]
    if np.ptp(values) and not np.ptp(fences):  # Nearly all are equal, so show the others' range.
        fences.append(_fences(values[values != fences[0][0]]))
    kept = values[(np.min(fences) <= values) & (values <= np.max(fences))]
    return kept.min(), kept.max()


def _fences(values: Floats) -> tuple[float, float]:
    """Return Tukey's fences, widened so that at most a tenth of the values lie beyond each."""
    least, low, high, most = np.quantile(values, [0.1, 0.25, 0.75, 0.9], method="nearest")
    return min(least, low - _FENCE * (high - low)), max(most, high + _FENCE * (high - low))


def _find_lattice(values: Floats) -> _Lattice | None:
    distinct = np.unique(values)
    if len(distinct) < 2:
        return None
    offsets, nearest = distinct - distinct[0], np.diff(distinct).min()
    if nearest * _MAX_LATTICE_STEPS < offsets[-1]:
        return None
    # Try the smallest difference as the unit, and then the two powers of ten below it.
    decimal = 10.0 ** math.floor(math.log10(nearest) + _LATTICE_TOLERANCE)
    for unit in (offsets[-1] / round(offsets[-1] / nearest), decimal, decimal / 10):
        if np.abs(offsets / unit - np.round(offsets / unit)).max() < _LATTICE_TOLERANCE:
            origin = math.remainder(distinct[0], unit)
            return _Lattice(origin if abs(origin) > _LATTICE_TOLERANCE * unit else 0.0, unit)
    return None
