"""One column's distribution in each group, on Matplotlib axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import counted
from cantortrie._draw import plot, wording
from cantortrie._draw.bins import Floats, bin_edges, bulk, lattice_of, spans_magnitudes
from cantortrie._draw.colours import Swatch
from cantortrie._draw.plot import Axes
from cantortrie._draw.records import Variable

_MOST_CATEGORIES = 8
_LONGEST_CATEGORY = 20
_ASIDE_WIDTH = 0.24  # Of the place for a tail or the gaps, beside the histogram's width.


def draw_distribution(
    ax: Axes, column: Variable, codes: NDArray[Any], swatches: list[Swatch]
) -> None:
    """Draw the shares of each swatch's rows, which sum to 1 with the tails and the gaps."""
    series = np.empty(len(codes), dtype=np.intp)
    for position, swatch in enumerate(swatches):
        series[np.isin(codes, swatch.classes)] = position
    has_quantities = len(column.axis.values) and not column.categories
    (_draw_quantities if has_quantities else _draw_categories)(ax, column, series, swatches)
    ax.tick_params(which="both", labelsize="small")


def _shares(bins: NDArray[Any], n_bins: int, column: Variable, series: NDArray[Any]) -> Floats:
    """Return a row of shares for each series, with the gaps last."""
    counts = np.zeros((series.max() + 1, n_bins + 1))
    np.add.at(counts, (series[~column.missing], bins.astype(np.intp)), 1)
    np.add.at(counts[:, -1], series[column.missing], 1)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _draw_categories(
    ax: Axes, column: Variable, series: NDArray[Any], swatches: list[Swatch]
) -> None:
    shares = _shares(column.axis.values, len(column.categories), column, series)
    shown = np.flatnonzero(shares[:, :-1].any(axis=0))
    others = shown[:0]
    if len(shown) > _MOST_CATEGORIES:
        by_change = shown[np.argsort(-np.ptp(shares[:, shown], axis=0), kind="stable")]
        shown, others = np.split(by_change, [_MOST_CATEGORIES - 1])
        shown.sort()
    bars = [
        (wording.shortened(column.categories[at], _LONGEST_CATEGORY), shares[:, at]) for at in shown
    ]
    if len(others):
        bars.append((counted(len(others), "other"), shares[:, others].sum(axis=1)))
    if column.missing.any():
        bars.append(("missing", shares[:, -1]))
    thickness = 0.8 / len(swatches)
    for at, swatch in enumerate(swatches):
        places = np.arange(len(bars)) - 0.4 + (at + 0.5) * thickness
        ax.barh(places, [own[at] for _, own in bars], thickness, color=swatch.colour)
    plot.name_ticks(ax.yaxis, dict(enumerate(name for name, _ in bars)))
    for label in ax.get_yticklabels()[len(shown) :]:  # These are no categories' names.
        label.set_fontstyle("italic")
    ax.set_ylim(len(bars) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    plot.show_shares(ax, ax.xaxis)


def _draw_quantities(
    ax: Axes, column: Variable, series: NDArray[Any], swatches: list[Swatch]
) -> None:
    scale = plot.bulk_scale(column.axis, series[~column.missing])
    values = scale.place(column.axis.values)
    is_logarithmic = not scale.is_calendar and spans_magnitudes(values)
    values = np.log10(values) if is_logarithmic else values
    low, high = bulk(values, series[~column.missing])
    lattice = lattice_of(values[(low <= values) & (values <= high)])
    edges = bin_edges(
        low, high, len(values) // len(swatches), lattice, is_least=low == values.min()
    )
    shares = _shares(edges.searchsorted(values), len(edges) + 1, column, series)

    first, last = edges[[0, -1]] - (lattice.unit / 2 if lattice else 0)
    first, last = (float(f"{10**end:.2g}") if is_logarithmic else end for end in (first, last))
    names = ("earlier", "later") if scale.is_calendar else (f"≤ {first:.9g}", f"> {last:.9g}")
    width = _ASIDE_WIDTH * (edges[-1] - edges[0])
    asides = {edges[0] - 0.6 * width: (names[0], 0)} if shares[:, 0].any() else {}
    after = [(name, at) for name, at in ((names[1], -2), ("missing", -1)) if shares[:, at].any()]
    asides |= {edges[-1] + (0.6 + slot) * width: aside for slot, aside in enumerate(after)}
    thickness = 0.6 * width / len(swatches)
    for at, (own, swatch) in enumerate(zip(shares, swatches, strict=True)):
        ax.stairs(own[1:-2], edges, color=swatch.colour, fill=True, alpha=0.12, linewidth=0)
        ax.stairs(own[1:-2], edges, color=swatch.colour, linewidth=1.4, zorder=2)
        places = np.array(list(asides)) - 0.3 * width + (at + 0.5) * thickness
        ax.bar(places, [own[part] for _, part in asides.values()], thickness, color=swatch.colour)

    is_whole = is_logarithmic or bool(lattice and lattice.unit >= 1)
    ax.locator_params(axis="x", nbins=5, integer=is_whole)
    plot.label_axis(ax.xaxis, column.axis, scale)
    ax.set_xlabel(scale.unit, loc="left", size="small")  # The title has the name.
    ax.xaxis.get_offset_text().set_fontsize("small")
    plot.keep_ticks(ax.xaxis, edges[0], edges[-1], 5)
    if is_logarithmic:
        ax.xaxis.set_major_formatter(lambda power, _: f"{10**power:.3g}")
    if asides:
        names_at = {place: name for place, (name, _) in asides.items()}
        # A line lower, where they cannot run into the scale's numbers.
        plot.name_ticks(ax.xaxis, names_at, minor=True, style="italic")
        ax.tick_params(axis="x", which="minor", length=15, color="#CCCCCC", pad=1)
    plot.show_shares(ax, ax.yaxis)
