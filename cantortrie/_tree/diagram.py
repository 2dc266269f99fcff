"""The pictures of a tree: its drawing methods, and which nodes a diagram shows.

The drawn nodes come from the stored nodes and the highlighted words together, so a word shows
even if it lies inside a chain, below a leaf or on an empty cell. Words are found by bisection,
and no row is read, so the cost follows the size of the diagram and not that of the tree.
"""

from __future__ import annotations

import heapq
import os
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cantortrie._core.checks import check_flag, check_integer
from cantortrie._core.output import write_atomically
from cantortrie._draw.tree import (
    Diagram,
    DrawnNode,
    NoRendererError,
    format_of,
    render_graph,
    to_graphviz,
    to_text,
)
from cantortrie._tree.legend import Highlights, counts_by_position, legend, named_sets
from cantortrie._tree.node import Node, branches
from cantortrie._tree.scatter import plot_tree
from cantortrie._tree.store import AFTER_EVERY_SYMBOL, EMPTY, Store, common_prefix

if TYPE_CHECKING:
    import graphviz
    from matplotlib.axes import Axes

_MAX_NODES = 31  # Sixteen leaves are few enough to read on a screen without zooming.


class Drawable(ABC):
    """The pictures of a :class:`Tree`."""

    @abstractmethod
    def export_state(self) -> Store:
        """Return the tree's current nodes, for the package's own use."""

    def to_graphviz(
        self,
        highlight: Highlights = None,
        *,
        root: str = "",
        max_depth: int | None = None,
        max_nodes: int = _MAX_NODES,
        expand_pure: bool = False,
    ) -> graphviz.Digraph:
        """Draw the tree as a Graphviz graph, which can be restyled before it is rendered.

        An edge shows its symbols. A node shows its word, the ranges that its edge narrows, a bar
        of its class mix, and its class counts in the legend's order. The seven largest classes
        have a colour each; any others share grey. In a shortest tree, an edge shows its condition.

        If there is room, every symbol has a node. If not, a chain becomes one thick edge, and
        subtrees are opened until ``max_nodes`` is reached: first those that hold highlighted
        cells, and then those in which most rows are not of the commonest class. A dashed node says
        what is folded into it. The cost grows with ``max_nodes``, not with the number of rows.

        Parameters
        ----------
        highlight : OpenSet, or a sequence or mapping of them, optional
            Open sets whose cells are marked. A mapping's keys name them in the legend.
        root : str, default ""
            The word of the node at the top.
        max_depth : int, optional
            The most symbols to follow below ``root``.
        max_nodes : int, default 31
            The most nodes to draw.
        expand_pure : bool, default False
            Whether to draw below the nodes that hold only one class. If not, such a node is marked
            for the highlighted cells in it. Where the top is pure, they are always drawn.

        Returns
        -------
        graphviz.Digraph
            Building it needs no Graphviz program.
        """
        return to_graphviz(self._diagram(highlight, root, max_depth, max_nodes, expand_pure))

    def render(
        self,
        path: str | os.PathLike[str],
        highlight: Highlights = None,
        *,
        root: str = "",
        max_depth: int | None = None,
        max_nodes: int = _MAX_NODES,
        expand_pure: bool = False,
    ) -> Path:
        """Write the picture of :meth:`to_graphviz` to an image file, whole or not at all.

        A PNG is at most 8,000 pixels across. A warning says if its text is then too small to read.

        Parameters
        ----------
        path : str or path
            Where to write. Its suffix, ``.svg``, ``.png`` or ``.pdf``, sets the format.
        highlight, root, max_depth, max_nodes, expand_pure
            As in :meth:`to_graphviz`.

        Returns
        -------
        pathlib.Path
            The file that was written.

        Raises
        ------
        RuntimeError
            If neither Graphviz's ``dot`` program nor the ``render`` extra is installed.
        """
        graph = self.to_graphviz(
            highlight, root=root, max_depth=max_depth, max_nodes=max_nodes, expand_pure=expand_pure
        )
        return write_atomically(path, render_graph(graph, format_of(Path(path))))

    def to_text(
        self,
        highlight: Highlights = None,
        *,
        root: str = "",
        max_depth: int | None = None,
        max_nodes: int = _MAX_NODES,
        expand_pure: bool = False,
    ) -> str:
        """Draw the tree as text, one line for each node. A star marks a highlighted cell.

        Parameters
        ----------
        highlight, root, max_depth, max_nodes, expand_pure
            As in :meth:`to_graphviz`.

        Returns
        -------
        str

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.4, 0.8], ["a", "b", "b"], bounds=(0, 1))
        >>> print(trie.to_text(highlight={"only a": trie.minimal_open_set("a")}))
        root  x0 in [0, 1]  {a: 1, b: 2}
        ├─ 0  x0 in [0, 0.5]  {a: 1, b: 1}
        │  ├─ 0  x0 in [0, 0.25]  {a: 1}  * only a
        │  └─ 1  x0 in (0.25, 0.5]  {b: 1}
        └─ 1  x0 in (0.5, 1]  {b: 1}
        * only a (1 cell, code length 2)
        """
        return to_text(self._diagram(highlight, root, max_depth, max_nodes, expand_pure))

    def plot(self, highlight: Highlights = None, *, ax: Axes | None = None) -> Axes:
        """Plot the points of a tree with one or two columns, over the cells of open sets.

        Every highlighted cell is drawn, every split of a tree that is no trie, and every row
        without a missing value. Given words lie in their order, over their first symbols. This
        needs the ``plot`` extra.

        Parameters
        ----------
        highlight : OpenSet, or a sequence or mapping of them, optional
            Open sets whose cells are shaded. A mapping's keys name them in the legend.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_tree(self.export_state(), highlight, ax)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        """Show the top of the tree in a notebook: as an image if Graphviz is there, and as text."""
        formats = {"text/plain": f"{self!r}\n{self.to_text()}"}
        try:
            image = render_graph(self.to_graphviz(), "svg")
        except NoRendererError:
            return formats
        return {**formats, "image/svg+xml": image.decode()}

    def _diagram(
        self,
        highlight: Highlights,
        root: str,
        max_depth: int | None,
        max_nodes: int,
        expand_pure: bool,
    ) -> Diagram:
        """Choose at most ``max_nodes`` nodes from ``root`` down, and describe them."""
        if not isinstance(root, str):
            raise TypeError(f"root must be a word, such as '01', got {type(root).__name__}")
        max_nodes = check_integer(max_nodes, "max_nodes", 1)
        deepest = (
            None if max_depth is None else len(root) + check_integer(max_depth, "max_depth", 0)
        )
        store = self.export_state()
        sets = named_sets(store, highlight)
        marked = [open_set.words for _, open_set in sets]
        root = store.check_cell(root, KeyError)
        heaviest = [node.word for _, each in sets for node in each.heaviest(1)]
        expand_pure = check_flag(expand_pure, "expand_pure") or Node(store, root).is_pure
        nodes = _NodeCache(store, expand_pure)
        children, is_whole = _choose_nodes(nodes, root, marked, heaviest, deepest, max_nodes)
        n_symbols = sum(len(child) - len(word) for word in children for child in children[word])
        # If there is room, chains are drawn symbol by symbol.
        if is_whole and n_symbols < max_nodes:
            children = _expand_chains(children)
        drawn = _describe(nodes, children, marked)
        return Diagram(tuple(map(self._relabel, drawn)), *legend(store, sets))

    def _relabel(self, node: DrawnNode) -> DrawnNode:
        """Let a subclass change what a drawn node and its edge say."""
        return node


# Choosing the nodes.


class _NodeCache(dict[str, Node]):
    """The nodes met so far, by word. Only the others need a search from the tree's root."""

    def __init__(self, store: Store, expand_pure: bool) -> None:
        self._store, self._expand_pure = store, expand_pure

    def stays_closed(self, word: str) -> bool:
        """Tell whether nothing is drawn below a node, because its rows are all of one class."""
        return not self._expand_pure and self[word].is_pure

    def __missing__(self, word: str) -> Node:
        return self.setdefault(word, Node(self._store, word))


def _choose_nodes(
    nodes: _NodeCache,
    root: str,
    marked: list[tuple[str, ...]],
    heaviest: list[str],
    deepest: int | None,
    max_nodes: int,
) -> tuple[dict[str, list[str]], bool]:
    """Map each drawn word to its drawn children, and tell whether all of them found room.

    ``marked`` has the sorted words of each highlighted set, and ``heaviest`` each set's cell with
    the most rows. Nodes are opened one at a time, in the order of ``priority``.
    """

    def priority(word: str) -> tuple[bool, bool, int, int, int, str]:
        """Open the paths to marked words first, and of those the nodes that are most mixed.

        Each set's heaviest cell goes before all, or a picture might show no cell of the set.
        """
        leads_to_mark = any(_below(words, word) for words in marked)
        leads_to_heaviest = any(each.startswith(word) and each != word for each in heaviest)
        counts = nodes[word].counts.values()
        mass, minority = sum(counts), sum(counts) - max(counts, default=0)
        return not leads_to_heaviest, not leads_to_mark, -minority, -mass, len(word), word

    children: dict[str, list[str]] = {root: []}
    closed = [priority(root)]  # A heap of the drawn nodes that have not been opened.
    while closed:
        word = heapq.heappop(closed)[-1]
        if len(word) == deepest or nodes.stays_closed(word):
            continue
        stored = {branch.word: branch for branch in branches(nodes[word])}
        nodes.update(stored)
        # A chain whose rows are all of one class is pure from its first symbol on.
        ranked = sorted(
            priority(
                each[: len(word) + 1 if nodes.stays_closed(each[: len(word) + 1]) else deepest]
            )
            for each in _next_words(word, stored, marked)
        )
        room = max_nodes - len(children)
        if room == 1 < len(ranked):  # One child of a fork would look like a chain.
            return children, False
        for entry in ranked[:room]:
            children[word].append(entry[-1])
            children[entry[-1]] = []
            heapq.heappush(closed, entry)
        if len(ranked) > room:
            return children, False
    return children, True


def _below(words: Sequence[str], word: str) -> range:
    """Find the positions of the sorted words that are longer than ``word`` and start with it."""
    return range(bisect_right(words, word), bisect_left(words, word + AFTER_EVERY_SYMBOL))


def _next_words(word: str, stored: Iterable[str], marked: list[tuple[str, ...]]) -> list[str]:
    """Follow each symbol below ``word`` as far as the next fork, leaf or highlighted word."""
    ahead = {branch[len(word)]: [branch] for branch in stored}
    for words in marked:
        span = _below(words, word)
        first = span.start
        while first < span.stop:
            step = words[first][: len(word) + 1]
            stop = _below(words, step).stop
            # What sorted words have in common, the first and the last have.
            ahead.setdefault(step[-1], []).extend((words[first], words[stop - 1]))
            first = stop
    return [common_prefix(min(words), max(words)) for words in ahead.values()]


def _expand_chains(children: dict[str, list[str]]) -> dict[str, list[str]]:
    """Put a node after every symbol of every edge."""
    expanded: dict[str, list[str]] = {word: [] for word in children}
    for word, below in children.items():
        for child in below:
            for depth in range(len(word), len(child)):
                expanded.setdefault(child[:depth], []).append(child[: depth + 1])
    return expanded


# Describing the nodes.


def _describe(
    known: _NodeCache, children: dict[str, list[str]], marked: list[tuple[str, ...]]
) -> tuple[DrawnNode, ...]:
    nodes = {word: known[word] for word in sorted(children)}  # Word order is preorder.
    cells = {word: node.cell for word, node in nodes.items()}
    positions = {word: position for position, word in enumerate(nodes)}
    parents = {child: word for word, below in children.items() for child in below}
    drawn = []
    for word, node in nodes.items():
        parent, cell = parents.get(word), cells[word]
        conditions = cell.conditions if parent is None else cell.narrowed_from(cells[parent])
        drawn.append(
            DrawnNode(
                word=word,
                parent=None if parent is None else positions[parent],
                symbols="" if parent is None else word[len(parent) :],
                conditions=tuple(part.shortened() for part in conditions),
                mass=node.mass,
                counts=counts_by_position(node),
                highlights=tuple(
                    position
                    for position, words in enumerate(marked)
                    if _is_marked(words, word, is_top=parent is None)
                    or (known.stays_closed(word) and _below(words, word))
                ),
                hidden_nodes=_hidden_nodes(node, [nodes[child] for child in children[word]]),
                hidden_cells=sum(_hidden_cells(words, word, children[word]) for words in marked),
            )
        )
    return tuple(drawn)


def _is_marked(words: Sequence[str], word: str, *, is_top: bool = False) -> bool:
    """Tell whether ``word`` is one of ``words``. The top also stands for the nodes above it."""
    at = bisect_right(words, word) - 1
    return at >= 0 and (word.startswith(words[at]) if is_top else word == words[at])


def _hidden_nodes(node: Node, drawn_children: list[Node]) -> int:
    """Count the stored nodes below a node, without its drawn children and those below them."""
    stored = {branch.word for branch in branches(node)}
    accounted_for = sum(_n_below(child) + (child.word in stored) for child in drawn_children)
    return _n_below(node) - accounted_for


def _n_below(node: Node) -> int:
    """Count the stored nodes strictly below a node."""
    store, index = node.export_state()
    if index == EMPTY:
        return 0
    # A node inside a chain lies above the chain's stored node, which then counts too.
    return int(store.end[index]) - index - int(node.depth >= store.depth[index])


def _hidden_cells(words: Sequence[str], word: str, drawn_children: list[str]) -> int:
    """Like `_hidden_nodes`, for the words of a highlighted set."""
    accounted_for = sum(
        len(_below(words, each)) + _is_marked(words, each) for each in drawn_children
    )
    return len(_below(words, word)) - accounted_for
