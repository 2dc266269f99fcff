"""What every tree can do, however its space is cut."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_choice, check_integer
from cantortrie._core.limits import MAX_LEVELS
from cantortrie._tree.diagram import Drawable
from cantortrie._tree.node import Node
from cantortrie._tree.open_set import KnownCells, OpenSet
from cantortrie._tree.separation import OverlapError, common_prefix, outermost, separate, sides
from cantortrie._tree.store import Store, check_word

_NODES_AT_ONCE = 4096


class NodeArrays(NamedTuple):
    """The read-only arrays that `Tree.arrays` describes."""

    parent: NDArray[np.int32]
    depth: NDArray[np.int32]
    end: NDArray[np.int32]
    counts: NDArray[Any]


class Tree(Drawable):
    """A prefix tree over the words of some rows, with class counts at every node.

    ``tree[word]`` is the `Node` of a word, ``word in tree`` tells whether any row's word starts
    so, and ``len(tree)`` is the number of rows. A tree is not iterable: use `walk`.

    Examples
    --------
    >>> import cantortrie as ct
    >>> tree = ct.CantorTrie.from_data([0.1, 0.3, 0.9], ["a", "b", "b"], bounds=(0, 1))
    >>> isinstance(tree, ct.Tree), len(tree), tree.classes, "10" in tree
    (True, 3, ('a', 'b'), False)
    >>> tree["01"]
    Node('01', counts={'a': 0, 'b': 1})
    """

    __iter__ = None

    @property
    def _store(self) -> Store:
        return self.export_state()

    @property
    def root(self) -> Node:
        """The node of the empty word, which holds every row."""
        return self[""]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels of the rows, sorted; ``(None,)`` if the rows have none."""
        return self._store.labels.classes

    @property
    def n_nodes(self) -> int:
        """The number of nodes that `walk` visits."""
        return len(self._store.end)

    @property
    def arrays(self) -> NodeArrays:
        """The nodes that `walk` visits, in that order, as a named tuple of read-only arrays.

        ``parent`` is the index of the node above, or -1 for the root, and ``depth`` the length of
        the word. The subtree of node ``i`` is ``i:end[i]``. ``counts`` has a column for each of
        `classes`.

        Examples
        --------
        >>> import cantortrie as ct
        >>> nodes = ct.CantorTrie.from_data([0.1, 0.2, 0.9], list("aab"), bounds=(0, 1)).arrays
        >>> nodes.parent.tolist(), nodes.counts[1].tolist()
        ([-1, 0, 1, 1, 0], [2, 0])
        """
        store = self._store
        arrays = store.parent, store.depth, store.end, store.counts
        return NodeArrays(*(np.asarray(array.data.toreadonly()) for array in arrays))

    def walk(self, max_depth: int | None = None) -> Iterator[Node]:
        """Visit the root, the branchings and the leaves, in word order.

        Parameters
        ----------
        max_depth : int, optional
            Leave out the nodes whose words are longer.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], bounds=(0, 1))
        >>> [node.word for node in trie.walk()]
        ['', '00', '000', '001', '1']
        """
        store = self._store
        limit = store.height if max_depth is None else check_integer(max_depth, "max_depth", 0)
        visited = np.flatnonzero(store.depth <= limit)
        return (
            Node(store, word, index)
            for nodes in np.array_split(visited, len(visited) // _NODES_AT_ONCE + 1)
            for word, index in zip(
                store.words(nodes, store.depth[nodes]), nodes.tolist(), strict=True
            )
        )

    def locate(self, x: Any, depth: int | None = None) -> Node:
        """Return the node in which a point lies. The point need not be stored.

        Parameters
        ----------
        x : one point
        depth : int, optional
            By default, as deep as the stored rows need: down to a leaf or an empty cell.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], bounds=(0, 1))
        >>> trie.locate(0.2).word, trie.locate(0.3).word, trie.locate(0.3, depth=5).word
        ('001', '01', '01001')
        """
        return self._locate(x, depth, "x")

    def _locate(self, x: Any, depth: int | None, argument: str) -> Node:
        store = self._store
        return Node(store, _word_of(store, x, depth, argument))

    def common_ancestor(self, x: Any, y: Any) -> Node:
        """Return the deepest node that holds both of the nodes that `locate` finds.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], bounds=(0, 1))
        >>> node = trie.common_ancestor(0.1, 0.2)
        >>> node.word, node.mass
        ('00', 2)
        """
        first, second = self._locate(x, None, "x"), self._locate(y, None, "y")
        return self[common_prefix(first.word, second.word)]

    def open_set(self, words: Iterable[str | Node]) -> OpenSet:
        """Return the open set of some words. A word that lies inside another is dropped.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([0, 1]).open_set(["1", "00", "10"])
        OpenSet(['00', '1'])
        """
        if isinstance(words, str):
            raise TypeError(f"words must be a list of words, such as [{words!r}]")
        store = self._store
        spelled = []
        for item in words:
            if isinstance(item, Node) and item.export_state()[0].partition != store.partition:
                raise ValueError(f"{item!r} comes from a different embedding or partition")
            word = item.word if isinstance(item, Node) else item
            store.check_cell(word, ValueError)
            spelled.append(str(word))
        return OpenSet(store, outermost(spelled))

    def minimal_open_set(
        self,
        label: Any,
        against: Any = None,
        *,
        max_level: int | None = None,
        step: str = "level",
        on_overlap: str = "raise",
    ) -> OpenSet:
        """Return the shallowest cells that hold rows of one class and none of its rivals.

        This takes at most one pass over the nodes.

        Parameters
        ----------
        label : class
            The class to cover.
        against : class or list of classes, optional
            The rivals; by default all the other classes. Classes on neither side are ignored.
        max_level : int, optional
            Stop the search at this level.
        step : {"level", "symbol"}
            Look at whole levels only, so that the order of the columns does not matter, or at
            every depth, which gives the shortest code of all.
        on_overlap : {"raise", "include", "exclude"}
            What to do with a cell that holds both sides where the search cannot go on: raise
            `OverlapError`, include it and so cover the class, or exclude it and so touch no rival.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.45, 0.89, 0.31], ["a", "a", "b"], bounds=(0, 1))
        >>> trie.minimal_open_set("a"), trie.minimal_open_set("b")
        (OpenSet(['011', '1']), OpenSet(['010']))
        """
        check_choice(on_overlap, "on_overlap", ("raise", "include", "exclude"))
        store = self._store
        found = separate(store, *sides(store, label, against), max_level, step)
        if on_overlap == "raise" and (n_mixed := int(found.unresolved.sum())):
            first = found.unresolved.argmax()
            index = int(found.nodes[first])
            node = Node(store, store.word(index, int(found.depths[first])), index)
            raise OverlapError(
                f"{label!r} cannot be separated: {n_mixed:,} "
                f"{'cell holds' if n_mixed == 1 else 'cells hold'} both sides where the search "
                f"ends, such as {node.word!r} ({node.cell}). Use on_overlap='include' to cover "
                f"all of {label!r}, or on_overlap='exclude' to touch none of the other side"
            )
        kept = ~found.unresolved | (on_overlap == "include")
        return OpenSet(store, KnownCells(found.nodes[kept], found.depths[kept]))

    def __len__(self) -> int:
        return self.root.mass

    def __getitem__(self, word: str) -> Node:
        store = self._store
        store.check_cell(word, KeyError)
        return Node(store, word)

    def __contains__(self, word: str) -> bool:
        store = self._store
        check_word(word, store.partition.alphabet)
        return Node(store, word).mass > 0


def _word_of(store: Store, point: Any, depth: int | None, argument: str) -> str:
    partition = store.partition
    table = partition.read(point, argument)
    if len(table) != 1:
        raise ValueError(f"{argument} must be one point, not {len(table)}")
    if depth is not None:
        depth = check_integer(depth, "depth", 0, MAX_LEVELS * partition.level_length)
        return str(partition.spell(table, depth, argument)[0].decode())
    word = str(partition.spell(table, store.height, argument)[0].decode())
    # The stored words on either side show how far the point follows an occupied path.
    after = store.rank(word)
    reached = 0
    for node in range(max(after - 1, 0), min(after + 1, len(store.end))):
        stored = store.own_word(node)
        if store.end[node] == node + 1 and word.startswith(stored):
            return stored
        reached = max(reached, len(common_prefix(word, stored)))
    return word[: reached + 1]
