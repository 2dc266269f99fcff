"""The names and colours of the classes and open sets in a tree's pictures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from cantortrie._core.checks import counted
from cantortrie._data.labels import UNLABELLED
from cantortrie._draw.style import SPARE_COLOURS, Swatch, class_swatches, own_colours
from cantortrie._draw.tree import (
    Highlight,
)
from cantortrie._tree.node import Node
from cantortrie._tree.open_set import OpenSet
from cantortrie._tree.store import Store

Highlights = OpenSet | Iterable[OpenSet] | Mapping[Any, OpenSet] | None

# An open set takes the colour of a class that has most of its rows. Only some of its cells are
# counted, so that the cost does not grow with the set.
_SAMPLED_CELLS = 32


def named_sets(store: Store, highlight: object) -> list[tuple[str, OpenSet]]:
    """Check the argument ``highlight``, and give each of its sets a name."""
    if highlight is None:
        return []
    if isinstance(highlight, Mapping):
        sets = [(str(name), each) for name, each in highlight.items()]
    elif isinstance(highlight, Iterable) and not isinstance(highlight, OpenSet | str):
        sets = [(f"open set {number}", each) for number, each in enumerate(highlight, 1)]
    else:
        sets = [("open set", highlight)]
    for name, each in sets:
        if not isinstance(each, OpenSet):
            raise TypeError(
                "highlight must be an OpenSet, or a sequence or mapping of them, but holds "
                f"{type(each).__name__}. tree.open_set(words) makes one from words."
            )
        if each.export_state().partition != store.partition:
            raise ValueError(
                f"highlight {name!r} belongs to another embedding or partition than this tree"
            )
    # The counts are this tree's, since a set may come from a file or from an earlier state.
    return [
        (name, each if each.export_state() is store else OpenSet(store, each.words))
        for name, each in sets
    ]


def legend(
    store: Store, sets: list[tuple[str, OpenSet]]
) -> tuple[list[str], list[Swatch], list[Highlight]]:
    """Name and colour the classes and the open sets."""
    classes = () if store.labels.classes == UNLABELLED else store.labels.classes
    names = list(map(str, classes))
    if len(set(names)) < len(names):  # Such as 1 and "1".
        names = list(map(repr, classes))
    swatches, highlights = class_swatches(names, store.counts[0].tolist()), []
    # A set takes the colour of its main class, unless an earlier set has done so.
    free, spare = own_colours(swatches), cycle(SPARE_COLOURS)
    for name, each in sets:
        caption = f"{name} ({counted(len(each), 'cell')}, code length {each.code_length:,})"
        colour = free.pop(_main_class(store, each.words), "") or next(spare)
        highlights.append(Highlight(name, caption, colour))
    return names, swatches, highlights


def _main_class(store: Store, words: Sequence[str]) -> int:
    """Return the position of the class that has most rows of some cells, or -1 if none has."""
    rows: Counter[int] = Counter()
    for word in words[:: len(words) // _SAMPLED_CELLS + 1]:
        rows.update(counts_by_position(Node(store, word)))
    return next((code for code in rows if 2 * rows[code] > rows.total()), -1)


def counts_by_position(node: Node) -> dict[int, int]:
    counts = enumerate(node.counts.items())
    return {code: rows for code, (label, rows) in counts if rows and label is not None}
