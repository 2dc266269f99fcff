"""`Node`, a light view of one cell of a tree."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._tree.box import Box
from cantortrie._tree.store import EMPTY, Store

if TYPE_CHECKING:
    import pandas as pd


class Node:
    """One cell of a tree, with the rows that lie in it.

    Nodes come from a `Tree` or an `OpenSet`. A node shows the tree as it was when the node was
    made: later inserts and removals do not change it.

    Examples
    --------
    >>> import cantortrie as ct
    >>> trie = ct.CantorTrie.from_data([0.1, 0.3, 0.9], ["a", "b", "b"], bounds=(0, 1))
    >>> node = trie["0"]
    >>> node.counts, node.mass, node.is_pure
    ({'a': 1, 'b': 1}, 2, False)
    >>> [child.word for child in node.children]
    ['00', '01']
    >>> node.cell, node.rows.tolist()
    (Box(x0 in [0, 0.5]), [0, 1])
    """

    __slots__ = ("_known_index", "_source", "_word")

    def __init__(self, store: Store | PendingStore, word: str, index: int | None = None) -> None:
        self._source, self._word, self._known_index = store, word, index

    @property
    def _store(self) -> Store:
        return self._source.build() if isinstance(self._source, PendingStore) else self._source

    @property
    def _index(self) -> int:
        """The stored node that has the same rows as this cell, or `EMPTY`."""
        if self._known_index is None:
            self._known_index = self._store.find(self._word)
        return self._known_index

    @property
    def word(self) -> str:
        """The symbols on the path from the root."""
        return self._word

    @property
    def depth(self) -> int:
        """The length of the word."""
        return len(self._word)

    @property
    def counts(self) -> dict[Any, int]:
        """The number of rows of every class. Rows without labels count under None."""
        if isinstance(self._source, PendingStore):
            return dict(self._source.counts)
        classes = self._store.labels.classes
        if self._index == EMPTY:
            return dict.fromkeys(classes, 0)
        return dict(zip(classes, self._store.counts[self._index].tolist(), strict=True))

    @property
    def mass(self) -> int:
        """The number of rows."""
        return sum(self.counts.values())

    @property
    def is_pure(self) -> bool:
        """Whether the node holds rows of exactly one class."""
        return sum(map(bool, self.counts.values())) == 1

    @property
    def parent(self) -> Node | None:
        """The node one symbol up; None for the root."""
        return Node(self._store, self._word[:-1]) if self._word else None

    @property
    def children(self) -> tuple[Node, ...]:
        """The occupied nodes one symbol down, in word order."""
        store, index = self._store, self._index
        if not self.mass:
            return ()
        below = store.branches(index, self.depth)
        if not below and store.partition.has_infinite_depth:
            below = [index]  # Below a trie's leaf, the path of the leaf's point goes on for ever.
        nodes = (Node(store, store.word(node, self.depth + 1), node) for node in below)
        return tuple(node for node in nodes if store.cut(node.word) == node.word)

    @property
    def cell(self) -> Box:
        """The node's box, in the data's units."""
        return self._store.cell(self._word)

    @property
    def rows(self) -> NDArray[np.int64]:
        """The ids of the node's rows, in rising order."""
        if self._index == EMPTY:
            return np.empty(0, dtype=np.int64)
        return self._store.rows(self._index)

    @property
    def index(self) -> pd.Index:
        """The labels that `rows` had in their pandas frame, for ``frame.loc``.

        If the tree's rows had no labels, these are their ids. Among rows that have labels, one that
        was inserted without has None.
        """
        return self._store.index_of(self.rows)

    def export_state(self) -> tuple[Store, int]:
        """Return the store, and the stored node with the same rows. This is not public."""
        return self._store, self._index

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Node):
            return NotImplemented
        return self._word == other._word and self._store is other._store

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self._store, self._word, self._index)

    def __hash__(self) -> int:
        return hash(self._word)

    def __repr__(self) -> str:
        return f"Node({self._word!r}, counts={self.counts})"


class PendingStore(NamedTuple):
    """What a node has in place of a store, if its trie has changes that are not yet merged.

    Building the store takes linear time, so it waits until the node is asked for more than its
    counts. ``build`` must return the same store each time.
    """

    build: Callable[[], Store]
    counts: dict[Any, int]


def branches(node: Node) -> list[Node]:
    """Return the stored nodes next below a node, skipping chains of single children."""
    store, index = node.export_state()
    below = [] if index == EMPTY else store.branches(index, node.depth)
    return [Node(store, store.node_word(each), each) for each in below]
