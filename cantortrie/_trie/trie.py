"""The prefix tree of points embedded in Cantor space."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, counted
from cantortrie._core.limits import MAX_LEVELS
from cantortrie._data.labels import UNLABELLED, check_same_order, join_labels, read_labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import concatenate
from cantortrie._data.units import to_pandas, unused_name
from cantortrie._tree.node import Node
from cantortrie._tree.separation import separate, sides
from cantortrie._tree.store import check_word
from cantortrie._tree.tree import Tree
from cantortrie._trie.build import TrieStore
from cantortrie._trie.digits import Point
from cantortrie._trie.embedding import Embedding, store_of_words
from cantortrie._trie.grid import grid_around
from cantortrie._trie.search import Corner, KeyBox, read_corner
from cantortrie._trie.streaming import BufferedStore, empty_store, extended, positions_of

if TYPE_CHECKING:
    import pandas as pd


def trace(store: TrieStore, first: int, second: int, max_level: int | None) -> "pd.DataFrame":
    """Read each level's sets off the cells where the two searches stopped."""
    import pandas as pd

    width = store.partition.level_length
    searches = [
        separate(store, own, np.array([rival]), max_level, "level")
        for own, rival in ((first, second), (second, first))
    ]
    n_levels = max(1, *(int(search.depths.max()) // width for search in searches))
    depths = range(width, (n_levels + 1) * width, width)
    open_words, covered = [], []
    points_left = np.zeros(n_levels, dtype=np.int64)
    for own, search in zip((first, second), searches, strict=True):
        # An unresolved cell is never covered, so it is followed to the last level.
        reach = np.where(search.unresolved, depths[-1], search.depths)
        nodes, is_own_point = search.nodes, store.is_leaf & (store.counts[:, own] > 0)
        if max_level is None:
            nodes = nodes.copy()
            leaves = np.flatnonzero(is_own_point)
            nodes[search.unresolved] = leaves[np.searchsorted(leaves, nodes[search.unresolved])]
        words = store.words(nodes, reach)
        pure = [word for word, mixed in zip(words, search.unresolved, strict=True) if not mixed]
        open_words.append([tuple(sorted({w[:k] for w in words if len(w) >= k})) for k in depths])
        covered.append([tuple(word for word in pure if len(word) <= k) for k in depths])
        points_before = np.r_[0, np.cumsum(is_own_point)]
        points = points_before[store.end[nodes]] - points_before[nodes]
        points_left += [points[search.unresolved | (reach > k)].sum() for k in depths]
    columns = dict(zip(("V", "W", "H1", "H2"), open_words + covered, strict=True))
    levels = pd.RangeIndex(1, n_levels + 1, name="level")
    return pd.DataFrame({**columns, "points_left": points_left}, index=levels)


class CantorTrie(Tree):
    """The `Tree` of the words that an `Embedding` gives to some rows.

    The trie is exact at any depth: its leaves are the distinct points. `from_data` builds one in
    a single sort; the constructor makes an empty one.

    Parameters
    ----------
    embedding : Embedding

    Examples
    --------
    >>> import cantortrie as ct
    >>> trie = ct.CantorTrie(ct.Embedding([(0, 1)]))
    >>> trie.insert([0.45, 0.89, 0.31], ["a", "a", "b"]).tolist()
    [0, 1, 2]
    >>> trie.minimal_open_set("a"), trie.coding_divergence("a", "b")
    (OpenSet(['011', '1']), 5.0)
    """

    def __init__(self, embedding: Embedding) -> None:
        if not isinstance(embedding, Embedding):
            raise TypeError(
                f"embedding must be an Embedding, not {type(embedding).__name__}; "
                "to build a trie from data, use CantorTrie.from_data"
            )
        self.import_state(empty_store(embedding.export_state()))

    @classmethod
    def from_data(cls, X: Any, labels: Any = None, *, bounds: Any = None, base: int = 2) -> Self:
        """Build the trie of some rows, in O(n log n) time.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates or durations. One-dimensional data is one column.
        labels : sequence of strings, integers or booleans, optional
        bounds : pair, list of pairs or mapping, optional
            By default, each column's least and greatest value.
        base : int
            From 2 to 36.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([[1, 5], [2, 3], [4, 4]], ["a", "a", "b"])
        <CantorTrie: 3 rows, 2 columns, 2 classes, base 2>
        """
        table = read_numeric(X)
        check_same_order(X, labels, "labels")
        classes = read_labels(labels, len(table))
        return cls._of(TrieStore.build(grid_around(table, bounds, base), table, classes))

    @classmethod
    def from_words(cls, words: Any, labels: Any = None, base: int = 2) -> Self:
        """Build the trie of some words, such as bit strings, hashes or sequences.

        Each word becomes a point of its cell, in one column on the bounds (0, 1). `insert`,
        `find` and `locate` then take words of the same length in place of points.

        Parameters
        ----------
        words : sequence of str
            All of one length, in the first ``base`` symbols of ``0-9a-z``, of either case.
        labels : sequence of strings, integers or booleans, optional
        base : int
            From 2 to 36.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_words(["011", "111", "010"], ["a", "a", "b"])
        >>> trie["01"].counts, trie.minimal_open_set("a"), trie.find("111").tolist()
        ({'a': 1, 'b': 1}, OpenSet(['011', '1']), [1])
        """
        return cls._of(store_of_words(words, labels, base))

    @classmethod
    def _of(cls, store: TrieStore) -> Self:
        return cls.__new__(cls).import_state(store)

    def import_state(self, state: TrieStore) -> Self:
        """Take the nodes from the package's other modules."""
        self._buffered = BufferedStore(state)
        return self

    def export_state(self) -> TrieStore:
        """Hand the up-to-date nodes to the package's other modules."""
        with self._buffered.lock:
            return self._buffered.store

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels of the rows, sorted; ``(None,)`` if the rows have none."""
        with self._buffered.lock:
            return self._buffered.overlay.classes

    @property
    def embedding(self) -> Embedding:
        """The map from points to words."""
        return Embedding.__new__(Embedding).import_state(self._buffered.grid)

    def insert(self, X: Any, labels: Any = None) -> NDArray[np.int64]:
        """Add one row or many. If any is refused, none is added.

        A change and the counts, searches and divergences after it take O(depth × log n) time,
        amortised. A query that needs all the nodes, such as `walk`, first takes a linear pass.

        Parameters
        ----------
        X : one point, array, list of rows or data frame
            Points within the bounds. A frame's columns are matched by name.
        labels : label or sequence of labels, optional
            One label for all the rows, or one for each.

        Returns
        -------
        ndarray of int
            The new rows' ids, which count up from 0 and are never used again.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie(ct.Embedding([(0, 1), (0, 1)]))
        >>> trie.insert([0.5, 0.5], "a").tolist(), trie.insert([[0, 0], [1, 1]], "b").tolist()
        ([0], [1, 2])
        """
        with self._buffered.lock:
            return self._buffered.insert(X, labels)

    def remove(self, ids: Any) -> None:
        """Remove rows by id. If any id is unknown, none is removed.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([1, 2, 3])
        >>> trie.remove([0, 2])
        >>> trie.root.rows.tolist()
        [1]
        """
        with self._buffered.lock:
            self._buffered.remove(ids)

    def find(self, x: Any) -> NDArray[np.int64]:
        """Return the ids of the rows that equal a point.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([1, 2, 1]).find(1).tolist()
        [0, 2]
        """
        grid = self._buffered.grid
        values: Any = grid.speller.plain(x)
        if values is None:
            values = read_corner(grid, x, "x", finite=True)
            if KeyBox.between(grid, values, values) is None:
                return np.empty(0, dtype=np.int64)
        with self._buffered.lock:
            return self._buffered.overlay.find(grid.speller.point(values))

    def longest_prefix(self, x: Any) -> Node:
        """Return the deepest node that holds both a point and a stored row.

        If the point is stored itself, that is its leaf. For a word in place of a point, it is the
        longest prefix of the word that starts a row's word.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.2, 0.9], bounds=(0, 1))
        >>> trie.longest_prefix(0.3), trie.longest_prefix("1101").word
        (Node('0', counts={None: 2}), '11')
        """
        if isinstance(x, str):
            check_word(word := x.lower(), self._buffered.grid.alphabet)
            with self._buffered.lock:
                return self._buffered.node(self._buffered.overlay.occupied_prefix(word))
        point = self._point(x, "x")
        with self._buffered.lock:
            shared, leaf = self._buffered.overlay.reach(point)
            return self._buffered.node(point.word(leaf if shared is None else shared))

    def _locate(self, x: Any, depth: int | None, argument: str) -> Node:
        point = self._point(x, argument)
        with self._buffered.lock:
            if depth is None:
                shared, leaf = self._buffered.overlay.reach(point)
                depth = leaf if shared is None else min(shared + 1, leaf)
            else:
                deepest = MAX_LEVELS * self._buffered.grid.level_length
                depth = check_integer(depth, "depth", 0, deepest)
            return self._buffered.node(point.word(depth))

    def _point(self, x: Any, argument: str) -> Point:
        grid = self._buffered.grid
        values = grid.speller.plain(x)
        if values is None:
            table = grid.read(x, argument)
            if len(table) != 1:
                raise ValueError(f"{argument} must be one point, not {len(table)}")
            grid.check_inside(table, argument)
            values = tuple(column.values[0] for column in table.columns)
        return grid.speller.point(values)

    def rows_in(self, low: Any, high: Any) -> NDArray[np.int64]:
        """Return the ids of the rows in the closed box between two corners, which may be infinite.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([[1, 5], [2, 3], [4, 4]]).rows_in([2, 0], [9, 4]).tolist()
        [1, 2]
        """
        store = self.export_state()
        box = KeyBox.between(store.partition, *self._corners(low, high))
        return np.empty(0, dtype=np.int64) if box is None else box.rows(store)

    def count_in(self, low: Any, high: Any) -> dict[Any, int]:
        """Count the rows of each class in a box, given as for `rows_in`.

        Only the nodes that the box's sides cut are opened, so rows inside cost nothing.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([[1, 5], [2, 3], [4, 4]], ["a", "b", "b"])
        >>> trie.count_in([2, 0], [9, 4])
        {'a': 0, 'b': 2}
        """
        corners = self._corners(low, high)
        with self._buffered.lock:
            return self._buffered.overlay.count_in(*corners)

    def _corners(self, low: Any, high: Any) -> tuple[Corner, Corner]:
        grid = self._buffered.grid
        least = read_corner(grid, low, "low", finite=False)
        return least, read_corner(grid, high, "high", finite=False)

    def to_frame(self, ids: Any = None) -> "pd.DataFrame":
        """Return the points, and their labels in a column ``label``, indexed by id.

        Parameters
        ----------
        ids : int or sequence of int, optional
            By default, every row.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([0.5, 2.0], ["a", "b"]).to_frame()
             x0 label
        id
        0   0.5     a
        1   2.0     b
        """
        import pandas as pd

        store = self.export_state()
        rows = slice(None) if ids is None else positions_of(store, ids)
        columns = {column.name: to_pandas(column) for column in store.table.take(rows).columns}
        if store.labels.classes != UNLABELLED:
            labels = pd.Series(store.labels.classes).array.take(store.labels.codes[rows])
            columns[unused_name("label", columns)] = labels
        return pd.DataFrame(columns, index=pd.Index(store.ids[rows], name="id", copy=True))

    def merge(self, other: "CantorTrie") -> Self:
        """Return a new trie with the rows of two that have equal embeddings.

        This trie's rows keep their ids. The other's ids are raised by this trie's next id.

        Examples
        --------
        >>> import cantortrie as ct
        >>> first = ct.CantorTrie.from_data([1, 2], ["a", "a"], bounds=(0, 9))
        >>> first.merge(ct.CantorTrie.from_data([7], ["b"], bounds=(0, 9))).root
        Node('', counts={'a': 2, 'b': 1})
        """
        if not isinstance(other, CantorTrie):
            raise TypeError(f"other must be a CantorTrie, not {type(other).__name__}")
        if self.embedding != other.embedding:
            raise ValueError(
                f"the tries have different embeddings, {self.embedding} and {other.embedding}; "
                "both need the same base, columns in the same order, and bounds (see with_bounds)"
            )
        own, added = self.export_state(), other.export_state()
        table = concatenate([own.table, added.table])
        labels = join_labels([own.labels, added.labels])
        return self._of(extended(own, table, labels, added.ids, added.next_id))

    def with_bounds(self, bounds: Any = None) -> Self:
        """Return a new trie with the same rows and ids, on other bounds.

        Parameters
        ----------
        bounds : pair, list of pairs or mapping, optional
            By default, each column's least and greatest value.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([1, 2]).with_bounds((0, 10)).insert(7).tolist()
        [2]
        """
        old = self.export_state()
        if bounds is None and not len(old.ids):
            raise ValueError("the trie has no rows to take bounds from")
        grid = grid_around(old.table, bounds, old.partition.base, "the trie")
        return self._of(TrieStore.build(grid, old.table, old.labels, old.ids, next_id=old.next_id))

    def directed_divergence(
        self, a: Any, b: Any, *, max_level: int | None = None, step: str = "level"
    ) -> float:
        """Return the code length of class ``a`` against ``b``, per distinct point of ``a``.

        The options are those of `cantortrie.coding_divergence`.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.45, 0.89, 0.31], ["a", "a", "b"], bounds=(0, 1))
        >>> trie.directed_divergence("a", "b"), trie.directed_divergence("b", "a")
        (2.0, 3.0)
        """
        with self._buffered.lock:
            running, side = self._buffered.divergence(a, b, max_level, step)
            return float(running.directed(side))

    def coding_divergence(
        self, a: Any, b: Any, *, max_level: int | None = None, step: str = "level"
    ) -> float:
        """Return the sum of the two directed divergences. Other classes are ignored.

        The options and the warning are those of `cantortrie.coding_divergence`.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.3, 0.3, 0.9], list("aabb"), bounds=(0, 1))
        >>> trie.coding_divergence("a", "b"), trie.coding_divergence("a", "b", max_level=8)
        (inf, 9.5)
        """
        with self._buffered.lock:
            running, _ = self._buffered.divergence(a, b, max_level, step)
            value, saturation = running.directed(0) + running.directed(1), running.saturation
        saturation.warn()
        return float(value)

    def shared_points(self, a: Any, b: Any) -> int:
        """Count the distinct points that are in both of two classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([1, 3, 3, 9], list("aabb")).shared_points("a", "b")
        1
        """
        with self._buffered.lock:
            return self._buffered.divergence(a, b, None, "level")[0].n_shared

    def trace(self, a: Any, b: Any, *, max_level: int | None = None) -> "pd.DataFrame":
        """Show the paper's Algorithm M, level by level.

        It ends when no point is left, at ``max_level``, or when only shared points are left.

        Returns
        -------
        DataFrame
            A row for each level. ``V`` and ``W`` are the words of the points of ``a`` and of ``b``
            that were not yet covered. ``H1`` and ``H2`` are the two open sets so far.
            ``points_left`` adds up the distinct points of each class that are still not covered.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.45, 0.89, 0.31], ["a", "a", "b"], bounds=(0, 1))
        >>> trie.trace("a", "b")
                    V       W        H1      H2  points_left
        level
        1      (0, 1)    (0,)      (1,)      ()            2
        2       (01,)   (01,)      (1,)      ()            2
        3      (011,)  (010,)  (011, 1)  (010,)            0
        """
        store = self.export_state()
        own, rivals = sides(store, a, [b])
        return trace(store, own, int(rivals[0]), max_level)

    def __len__(self) -> int:
        with self._buffered.lock:
            return self._buffered.n_rows

    def __getitem__(self, word: str) -> Node:
        check_word(word, self._buffered.grid.alphabet)
        with self._buffered.lock:
            return self._buffered.node(word)

    def __contains__(self, word: str) -> bool:
        return self[word].mass > 0

    def __copy__(self) -> Self:
        return self._of(self.export_state())

    def __repr__(self) -> str:
        grid = self._buffered.grid
        rows, columns = counted(len(self), "row"), counted(grid.level_length, "column")
        labelled = self.classes != UNLABELLED
        classes = counted(len(self.classes), "class", "classes") if labelled else "no labels"
        return f"<CantorTrie: {rows}, {columns}, {classes}, base {grid.base}>"
