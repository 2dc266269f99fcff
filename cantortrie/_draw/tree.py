"""A diagram of a tree, as indented text, as a Graphviz graph and as an image.

`_tree.diagram` chooses the nodes. Both outputs are written from its `Diagram`, so they agree.
Graphviz is imported only when a graph is asked for.
"""

from __future__ import annotations

import html
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from cantortrie._core.checks import counted
from cantortrie._draw.style import GREY, INK, Swatch, printable, shortened, wrapped

if TYPE_CHECKING:
    import graphviz

# These limits keep a node small enough to take in at a glance.
_MAX_WORD_LENGTH = 20
_MAX_CONDITIONS = 12
_MAX_COUNTS_IN_TEXT = 10
_MAX_COUNTS_IN_GRAPH = 4  # A longer row of bare numbers is too hard to match with the legend.
_MAX_TEXT_LENGTH = 160  # Graphviz fails on some thousands of characters, and a reader long before.

_MAX_LEAVES_ABREAST = 10  # With more, a tree that is drawn downwards gets too wide for a page.
_BAR_WIDTH, _BAR_HEIGHT = 64, 6  # In points: the bar of a node's classes is as wide as its text.
_EDGE_WIDTH, _MAX_EDGE_LINES = 36, 4  # In letters. A wider condition pushes the nodes far apart.
_TINT = 0.16  # The share of a set's colour in its nodes' fill, on which text must stay legible.
_FAINT_INK = "#666666"

_PNG_DPI = 100  # Letters are then 14 pixels high, and a default picture fits a screen.
# Larger bitmaps take gigabytes to make and viewers refuse them, so the drawing is scaled down.
_PNG_MAX_INCHES = 80
_MIN_LEGIBLE_SCALE = 0.5  # Letters are then 7 pixels high.


class NoRendererError(RuntimeError):
    """Graphviz is installed neither as a program nor through pygraphviz."""


@dataclass(frozen=True)
class Highlight:
    """An open set that is marked in a picture. ``caption`` is its entry in the legend."""

    name: str
    caption: str
    colour: str


@dataclass(frozen=True)
class DrawnNode:
    """One node of a diagram, with the edge that leads to it."""

    word: str
    parent: int | None  # A position in the diagram; None at the top.
    symbols: str  # Those that the edge adds to the parent's word.
    conditions: tuple[str, ...]  # Those that the edge narrows; all of them at the top.
    mass: int
    counts: Mapping[int, int]  # Rows by the position of their class, without the zeros.
    highlights: tuple[int, ...]  # The positions of the open sets that it belongs to.
    hidden_nodes: int  # Folded into this node, and into no drawn node below it.
    hidden_cells: int  # Likewise, for the words of the highlighted sets.
    edge: str = ""  # A condition that the edge shows in place of its symbols.


@dataclass(frozen=True)
class Diagram:
    """The nodes to draw, in preorder, with the classes and open sets that they refer to."""

    nodes: tuple[DrawnNode, ...]
    classes: list[str]
    swatches: list[Swatch]
    highlights: list[Highlight]


def to_text(diagram: Diagram) -> str:
    """Write a line for each node, then the legend and what is hidden."""
    last_child = {node.parent: position for position, node in enumerate(diagram.nodes)}
    indents: list[str] = []  # What each node puts before the lines of its children.
    lines = []
    for position, node in enumerate(diagram.nodes):
        if node.parent is None:
            head, indent = _short_word(node.word), ""
        else:
            branch, stem = ("└─", "   ") if last_child[node.parent] == position else ("├─", "│  ")
            head = f"{indents[node.parent]}{branch} {_short_word(node.symbols)}"
            indent = indents[node.parent] + stem
        indents.append(indent)
        counts = "{" + ", ".join(_named_counts(node, diagram, _MAX_COUNTS_IN_TEXT)) + "}"
        marks = [f"* {diagram.highlights[at].name}" for at in node.highlights]
        parts = [head, node.edge, ", ".join(_conditions(node)), counts, *marks, _hidden_below(node)]
        lines.append("  ".join(filter(None, parts)))
    lines += [f"* {each.caption}" for each in diagram.highlights]
    lines.append(_hidden_in_all(diagram))
    return "\n".join(printable(line) for line in lines if line)


def to_graphviz(diagram: Diagram) -> graphviz.Digraph:
    """Build the graph. The legend is its label, so every graph node is a tree node."""
    import graphviz

    sideways = _is_wide(diagram)
    font = {"fontname": "Arial,Helvetica,sans-serif", "fontsize": "10", "fontcolor": INK}
    graph = graphviz.Digraph("tree", graph_attr=font, node_attr=font, edge_attr=font)
    if sideways:
        graph.graph_attr.update(rankdir="LR", nodesep="0.08", labelloc="t")
    else:
        graph.graph_attr.update(rankdir="TB", nodesep="0.18", labelloc="b")
    graph.graph_attr.update(ordering="out", ranksep="0.2", pad="0.1")
    graph.graph_attr.update(label=_legend_label(diagram), labeljust="l")
    graph.node_attr.update(shape="box", margin="0.08,0.05", height="0.2")
    graph.node_attr.update(style="rounded,filled", color=GREY, fillcolor="white")
    graph.edge_attr.update(fontsize="11", color=_FAINT_INK, arrowhead="none")
    for position, node in enumerate(diagram.nodes):
        style = {"style": "rounded,filled,dashed"} if _hidden_below(node) else {}
        if node.highlights:
            colour = diagram.highlights[node.highlights[0]].colour
            style |= {"color": colour, "fillcolor": _tint(colour), "penwidth": "2"}
        graph.node(f"n{position}", _node_label(node, diagram), **style)
        if node.parent is not None:
            # The spaces keep the symbols clear of the line. A thick edge stands for a chain.
            label = graphviz.escape(f" {printable(_short_word(node.symbols))} ")
            if node.edge:
                lines = _escape("\n".join(wrapped(node.edge, _EDGE_WIDTH, _MAX_EDGE_LINES)))
                label = f"<{_table([f'<TD>{lines}</TD>'], padding=2)}>"
            width = "2" if len(node.symbols) > 1 else None
            graph.edge(f"n{node.parent}", f"n{position}", label, penwidth=width)
    return graph


def format_of(path: Path) -> str:
    """Return the image format that a path's suffix names."""
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in ("svg", "png", "pdf"):
        raise ValueError(f"path must end in .svg, .png or .pdf, got {str(path)!r}")
    return image_format


def render_graph(graph: graphviz.Digraph, image_format: str) -> bytes:
    """Lay a graph out as an image, and warn if a PNG had to be shrunk until it is illegible."""
    if image_format != "png":
        return _run_dot(graph, image_format)
    bounded = graph.copy()
    bounded.graph_attr.update(dpi=str(_PNG_DPI), size=str(_PNG_MAX_INCHES))
    image = _run_dot(bounded, "png")
    # A PNG has its width and height at byte 16. Only a picture that fills the limit was shrunk, so
    # the others need no second layout. The "plain" format starts "graph SCALE WIDTH HEIGHT".
    if max(struct.unpack_from(">II", image, 16)) > (_PNG_MAX_INCHES - 1) * _PNG_DPI:
        scale = _PNG_MAX_INCHES / max(map(float, _run_dot(graph, "plain").split(maxsplit=4)[2:4]))
        if scale < _MIN_LEGIBLE_SCALE:
            warnings.warn(
                f"the picture was shrunk to {scale:.0%} of its size to fit a PNG, so its text is "
                "too small to read. Write it as .svg or .pdf, or draw fewer nodes",
                stacklevel=3,
            )
    return image


def _run_dot(graph: graphviz.Digraph, image_format: str) -> bytes:
    """Run the system's ``dot``, or else the one in pygraphviz."""
    import graphviz

    with suppress(graphviz.ExecutableNotFound):
        return bytes(graph.pipe(format=image_format))
    try:
        import pygraphviz
    except ImportError:
        raise NoRendererError(
            "Drawing an image needs Graphviz. Run `pip install 'cantortrie[render]'`, or install "
            "the `dot` program (`apt install graphviz`, `brew install graphviz`). "
            "to_text() needs neither."
        ) from None
    return bytes(pygraphviz.AGraph(string=graph.source).draw(format=image_format, prog="dot"))


# Phrases that the text and the graph share.


def _short_word(word: str) -> str:
    """Keep the two ends of a long word, and say how long it is."""
    if len(word) <= _MAX_WORD_LENGTH:
        return word or "root"
    return f"{word[:4]}…{word[-4:]} ({len(word):,} symbols)"


def _conditions(node: DrawnNode) -> list[str]:
    if len(node.conditions) <= _MAX_CONDITIONS:
        return list(node.conditions)
    shown = node.conditions[: _MAX_CONDITIONS - 1]
    return [*shown, f"and {len(node.conditions) - len(shown):,} more columns"]


def _named_counts(node: DrawnNode, diagram: Diagram, max_items: int) -> list[str]:
    """List the counts of the node's largest classes, in class order, and sum up the rest."""
    if not node.counts:
        return [counted(node.mass, "row")]
    by_size = sorted(node.counts, key=lambda code: -node.counts[code])
    largest = by_size if len(by_size) <= max_items else by_size[: max_items - 1]
    parts = [f"{diagram.classes[code]}: {node.counts[code]:,}" for code in sorted(largest)]
    if others := by_size[len(largest) :]:
        parts.append(f"{len(others):,} others: {sum(node.counts[code] for code in others):,}")
    return parts


def _hidden_below(node: DrawnNode) -> str:
    """Say what is folded into a node; empty if nothing is."""
    hidden = _count_hidden(node)
    return hidden and f"+ {hidden}"


def _hidden_in_all(diagram: Diagram) -> str:
    """Say what the whole diagram leaves out; empty if it is complete."""
    hidden = _count_hidden(*diagram.nodes)
    return hidden and f"{counted(len(diagram.nodes), 'node')} shown; hidden: {hidden}"


def _count_hidden(*nodes: DrawnNode) -> str:
    n_nodes, n_cells = sum(n.hidden_nodes for n in nodes), sum(n.hidden_cells for n in nodes)
    amounts = ((n_nodes, "node"), (n_cells, "marked cell"))
    return ", ".join(counted(number, noun) for number, noun in amounts if number)


# Graphviz's layout and its HTML-like labels.


def _is_wide(diagram: Diagram) -> bool:
    """Tell whether the tree fits a page better on its side, nodes being twice as wide as tall."""
    depths: dict[int | None, int] = {None: 0}
    for position, node in enumerate(diagram.nodes):
        depths[position] = depths[node.parent] + 1
    n_leaves = len(depths.keys() - {node.parent for node in diagram.nodes})
    return n_leaves > max(_MAX_LEAVES_ABREAST, 2 * max(depths.values()))


def _node_label(node: DrawnNode, diagram: Diagram) -> str:
    cells = [f"<B>{_escape(_short_word(node.word))}</B>", *map(_escape, _conditions(node))]
    if node.counts:
        cells.append(_class_bar(node, diagram.swatches))
    if 0 < len(diagram.classes) <= _MAX_COUNTS_IN_GRAPH:
        cells.append(" / ".join(f"{node.counts.get(c, 0):,}" for c in range(len(diagram.classes))))
    else:
        cells += map(_escape, _named_counts(node, diagram, _MAX_COUNTS_IN_GRAPH))
    # A border has one colour, so with several sets the node names those that it is in.
    if len(diagram.highlights) > 1:
        cells += [f"<I>{_escape(diagram.highlights[at].name)}</I>" for at in node.highlights]
    if hidden := _hidden_below(node):
        cells.append(_faint(hidden.replace(", ", ",<BR/>")))
    return "<" + _table([f"<TD>{cell}</TD>" for cell in cells], padding=1) + ">"


def _class_bar(node: DrawnNode, swatches: list[Swatch]) -> str:
    """Draw the shares of the classes in a node."""
    segments = []
    for swatch in swatches:
        if rows := sum(node.counts.get(code, 0) for code in swatch.classes):
            # One stray row makes a node impure, so it must stay visible.
            width = max(1, round(_BAR_WIDTH * rows / node.mass))
            segments.append((width, f'BGCOLOR="{swatch.colour}"'))
    return _rectangles(segments, _BAR_HEIGHT)


def _legend_label(diagram: Diagram) -> str:
    """List the classes beside the open sets, above notes on the counts and what is hidden."""
    classes = [_legend_entry(f'BGCOLOR="{each.colour}"', each.name) for each in diagram.swatches]
    sets = [
        _legend_entry(f'BGCOLOR="{_tint(s.colour)}" COLOR="{s.colour}" BORDER="2"', s.caption)
        for s in diagram.highlights
    ]
    columns = filter(None, (classes, sets))
    rows = ["".join(row) for row in zip_longest(*columns, fillvalue='<TD COLSPAN="2"></TD>')]
    names = diagram.classes
    order = " / ".join(map(_escape, names)) if len(names) <= _MAX_COUNTS_IN_GRAPH else ""
    for note in filter(None, (order and f"rows: {order}", _hidden_in_all(diagram))):
        # A note starts under the names: spanning the squares would push the two apart.
        rows.append(f'<TD></TD><TD COLSPAN="3" ALIGN="LEFT" BALIGN="LEFT">{_faint(note)}</TD>')
    return "<" + _table(['<TD HEIGHT="4"></TD>', *rows], spacing=3) + ">" if rows else ""


def _legend_entry(paint: str, name: str) -> str:
    square = _rectangles([(11, paint)], 11)  # About as high as the text.
    return f'<TD>{square}</TD><TD ALIGN="LEFT" BALIGN="LEFT">{_escape(name)}   </TD>'


def _rectangles(segments: list[tuple[int, str]], height: int) -> str:
    """Set rectangles side by side, given the width and the colour attributes of each."""
    size = f' FIXEDSIZE="TRUE" WIDTH="{{}}" HEIGHT="{height}"'
    cells = "".join(f"<TD{size.format(width)} {paint}></TD>" for width, paint in segments)
    return _table([cells], size=size.format(sum(width for width, _ in segments)))


def _table(rows: list[str], *, padding: int = 0, spacing: int = 0, size: str = "") -> str:
    body = "".join(f"<TR>{row}</TR>" for row in rows)
    return f'<TABLE BORDER="0" CELLPADDING="{padding}" CELLSPACING="{spacing}"{size}>{body}</TABLE>'


def _faint(markup: str) -> str:
    return f'<FONT COLOR="{_FAINT_INK}" POINT-SIZE="9">{markup}</FONT>'


def _tint(colour: str) -> str:
    """Mix a colour with white."""
    channels = bytes.fromhex(colour[1:])
    return "#" + bytes(round(255 - _TINT * (255 - value)) for value in channels).hex()


def _escape(text: str) -> str:
    r"""Escape text for a label, in which Graphviz still expands sequences such as ``\N``."""
    escaped = html.escape(shortened(text, _MAX_TEXT_LENGTH, keep="\n")).replace("\\", "\\\\")
    # An element with nothing in it is a syntax error; in Graphviz 2, so is one with only "]".
    return "<BR/>".join(line if line.strip("]") else f"{line} " for line in escaped.split("\n"))
