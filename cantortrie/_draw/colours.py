"""One choice of colours for every kind of picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from cantortrie._core.checks import counted
from cantortrie._draw.records import Legend

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_CLASS_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
# Darker than any class, for the open sets and featured groups that have no class's colour.
_SET_COLOURS = ("#332288", "#882255", "#000000", "#666633")
# A map's classes lie apart, so it can bear more colours. The later ones are Paul Tol's.
MAP_COLOURS = (
    *_CLASS_COLOURS, "#332288", "#882255", "#000000", "#999933", "#AA4499", "#44AA99", "#663333",
    "#EE3377", "#225522", "#BBCC33", "#FFAABB", "#99DDFF", "#CC3311",
)  # fmt: skip
GREY = "#999999"
INK = "#222222"
FAINT_INK = "#666666"
MOST_APART = 6  # Groups whose bars or curves can share a panel.


@dataclass(frozen=True)
class Swatch:
    """A colour and the classes that wear it."""

    name: str
    colour: str
    classes: tuple[int, ...]


def class_swatches(legend: Legend, palette: Sequence[str] = _CLASS_COLOURS) -> list[Swatch]:
    """Give the largest classes a colour each, and list them in class order. The others share grey.

    Colours go by name, so that pictures agree even if they order the classes differently.
    """
    codes, names = range(len(legend.classes)), legend.captions or legend.classes
    by_name = sorted(codes, key=lambda code: _name_order(legend.classes[code]))
    largest = sorted(by_name, key=lambda code: -legend.class_sizes[code])[: len(palette)]
    colours = dict(zip((code for code in by_name if code in largest), palette, strict=False))
    swatches = [Swatch(names[code], colours[code], (code,)) for code in sorted(largest)]
    others = tuple(code for code in codes if code not in colours)
    if len(others) == 1:
        swatches.append(Swatch(names[others[0]], GREY, others))
    elif others:
        swatches.append(Swatch(counted(len(others), "other class", "other classes"), GREY, others))
    return swatches


def _name_order(name: str) -> tuple[float, str]:
    """Put numerals first and by value, so that 10 follows 9."""
    try:
        value = float(name)
    except ValueError:
        value = math.inf
    return value if math.isfinite(value) else math.inf, name


def panel_swatches(legend: Legend, featured: Sequence[int]) -> list[Swatch]:
    """Keep few groups all apart. Of many, pool those that are not featured."""
    swatches, n_groups = class_swatches(legend), len(legend.classes)
    if n_groups <= MOST_APART:
        return swatches
    own = {swatch.classes[0]: swatch.colour for swatch in swatches if swatch.colour != GREY}
    names, spare = legend.captions or legend.classes, cycle(_SET_COLOURS)
    others = tuple(code for code in range(n_groups) if code not in featured)
    apart = [Swatch(names[code], own.get(code) or next(spare), (code,)) for code in featured]
    return [*apart, Swatch(counted(len(others), "other group"), GREY, others)]


def highlight_colours(legend: Legend) -> list[str]:
    """Colour each open set as its main class, unless an earlier set has done so."""
    free: dict[int | None, str] = {
        swatch.classes[0]: swatch.colour
        for swatch in class_swatches(legend)
        if swatch.colour != GREY
    }
    spare = cycle(_SET_COLOURS)
    return [free.pop(each.main_class, "") or next(spare) for each in legend.highlights]


def tint(colour: str, strength: float = 0.16) -> str:
    """Mix a colour with white, so that text stays legible on it."""
    channels = bytes.fromhex(colour[1:])
    return "#" + bytes(round(255 - strength * (255 - value)) for value in channels).hex()
