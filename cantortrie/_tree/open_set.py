"""Finite unions of a tree's cells."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, counted, listed
from cantortrie._core.jobs import spans
from cantortrie._data.exact import Array, exact, nearest_float
from cantortrie._data.units import to_value, unused_name
from cantortrie._tree import separation as algebra
from cantortrie._tree.box import Interval, filters_of
from cantortrie._tree.export import PandasQuery, Sql
from cantortrie._tree.filters import Filter, Language, Selection
from cantortrie._tree.node import Node
from cantortrie._tree.separation import common_prefix, sides
from cantortrie._tree.store import EMPTY, Store, check_word

if TYPE_CHECKING:
    import pandas as pd

_MOST_PARTS = 8


def selection_of(store: Store, words: Sequence[str], outer: Sequence[Filter] = ()) -> Selection:
    """Select the cells of some sorted words, among rows that passed the ``outer`` filters.

    What the cells share is asked once. They are then cut into parts of equal number, not along
    the tree, whose depth would be beyond any parser.
    """
    filters = filters_of(store.cell(common_prefix(words[0], words[-1])))
    left = map(Filter.beyond, filters, outer) if outer else filters
    parts = spans(len(words), -(-len(words) // _MOST_PARTS)) if len(words) > 1 else []
    return Selection(
        [each for each in left if not each.takes_all],
        [selection_of(store, words[part], filters) for part in parts],
    )


_SYMBOLS_AT_ONCE = 2**24


@dataclass(frozen=True)
class KnownCells:
    """Cells by stored node and depth, which are spelled only if their words are asked for."""

    nodes: NDArray[np.int32]
    depths: NDArray[np.int32]


class OpenSet:
    """An immutable set of cells of one partition, none inside another.

    Open sets come from `Tree.open_set` and `Tree.minimal_open_set`. A set keeps the words that
    it was given, but compares and hashes as the region that it covers. The operators ``|``,
    ``&``, ``-``, ``^``, ``<=``, ``<``, ``>=`` and ``>`` mean what they do for a `frozenset`, and
    ``~`` is the complement. They return the shortest form, with the left operand's counts.

    Examples
    --------
    >>> import cantortrie as ct
    >>> trie = ct.CantorTrie.from_data([0.1, 0.3, 0.9], bounds=(0, 1))
    >>> left = trie.open_set(["00", "01"])
    >>> left.code_length, left.volume, left == trie.open_set(["0"])
    (4, 0.5, True)
    >>> ~left | trie.open_set(["011"])
    OpenSet(['011', '1'])
    """

    def __init__(self, store: Store, words: Sequence[str] | KnownCells) -> None:
        self._store = store
        self._words: algebra.Words | None = None
        if isinstance(words, KnownCells):
            self._indices, self._depths = words.nodes, words.depths
        else:
            self._words = tuple(words)
            self._depths = np.fromiter(map(len, words), dtype=np.int32, count=len(words))

    @property
    def words(self) -> tuple[str, ...]:
        """The words of the cells, sorted."""
        if self._words is None:
            self._words = tuple(self._store.words(self._indices, self._depths))
        return self._words

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The node of each word."""
        pairs = zip(self.words, self._indices.tolist(), strict=True)
        return tuple(Node(self._store, word, index) for word, index in pairs)

    @property
    def rows(self) -> NDArray[np.int64]:
        """The ids of the rows in the set, in rising order.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([9, 4, 0]).open_set(["00", "1"]).rows.tolist()
        [0, 2]
        """
        self._store.check_has_rows()
        parts = map(self._store.rows, self._indices[self._indices != EMPTY].tolist())
        return np.sort(np.concatenate([np.empty(0, dtype=np.int64), *parts]))

    @property
    def code_length(self) -> int:
        """The total number of symbols in the words."""
        return int(self._depths.sum(dtype=np.int64))

    @property
    def volume(self) -> float:
        """The share of the bounding box that the set fills."""
        return self._store.partition.volume(self.words)

    def contains(self, X: Any) -> NDArray[np.bool_]:
        """Tell exactly which points lie in the set. A point outside the bounds does not.

        Each point takes one bisection of the words.

        Parameters
        ----------
        X : array, list of rows, data frame or one point

        Returns
        -------
        ndarray of bool, one for each point

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.9], bounds=(0, 1))
        >>> trie.open_set(["0"]).contains([0.5, 0.51, -1]).tolist()
        [True, False, False]
        """
        partition = self._store.partition
        if (word := partition.word_of(X, self._height)) is not None:
            after = bisect_right(self.words, word)
            return np.array([after > 0 and word.startswith(self.words[after - 1])])
        table = partition.read(X, "X")
        result = np.zeros(len(table), dtype=bool)
        undecided = np.flatnonzero(partition.inside(table))
        # Few words are long, so only the points that follow one of those are spelled further.
        for depth, cut, is_whole in self._tiers:
            if not len(undecided):
                break
            follows_long_word = []
            for rows in np.array_split(undecided, len(undecided) * depth // _SYMBOLS_AT_ONCE + 1):
                spelled = partition.spell(table.take(rows), depth)
                before = np.maximum(np.searchsorted(cut, spelled, side="right") - 1, 0)
                follows = np.strings.startswith(spelled, cut[before])
                result[rows[follows & is_whole[before]]] = True
                follows_long_word.append(rows[follows & ~is_whole[before]])
            undecided = np.concatenate(follows_long_word)
        return result

    def isdisjoint(self, other: "OpenSet") -> bool:
        """Tell whether two sets have no cell in common, whatever rows they hold.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0, 1])
        >>> left = trie.open_set(["0"])
        >>> left.isdisjoint(trie.open_set(["10"])), left.isdisjoint(trie.open_set(["01"]))
        (True, False)
        """
        if not isinstance(other, OpenSet):
            raise TypeError(
                f"other must be an OpenSet, not {type(other).__name__}; "
                "tree.open_set(words) makes one"
            )
        return not self & other

    def is_consistent(self, label: Any, against: Any = None) -> bool:
        """Tell whether the set holds every row of one class, and no row of its rivals.

        Parameters
        ----------
        label : class
        against : class or list of classes, optional
            By default, all the other classes.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0.1, 0.9], ["a", "b"], bounds=(0, 1))
        >>> trie.open_set(["00"]).is_consistent("a"), trie.open_set([""]).is_consistent("a")
        (True, False)
        """
        own, rivals = sides(self._store, label, against)
        held = self._counts().sum(axis=0)
        return bool(held[own] == self._store.counts[0, own] and not held[rivals].any())

    def simplify(self) -> "OpenSet":
        """Return the same region in the fewest symbols.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.CantorTrie.from_data([0, 1]).open_set(["00", "01", "11"]).simplify()
        OpenSet(['0', '11'])
        """
        return OpenSet(self._store, self._shortest)

    def heaviest(self, n: int = 5) -> tuple[Node, ...]:
        """Return the ``n`` nodes with the most rows, heaviest first.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([0, 8, 9], ["a", "a", "a"])
        >>> trie.open_set(["0", "1"]).heaviest(1)
        (Node('1', counts={'a': 2}),)
        """
        top = np.argsort(-self._counts().sum(axis=1), kind="stable")[: check_integer(n, "n", 0)]
        if self._words is None:
            return OpenSet(self._store, KnownCells(self._indices[top], self._depths[top])).nodes
        return tuple(Node(self._store, self._words[at], int(self._indices[at])) for at in top)

    def to_frame(self) -> "pd.DataFrame":
        """List the cells in the data's own units, with their counts.

        Returns
        -------
        DataFrame
            A row for each cell: ``word``, ``depth``, ``cell`` (as a `Box.rule`), ``mass``, a count
            under the name of each class, and ``<column> low`` and ``<column> high``
            for each numeric column.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie.from_data([1, 4, 9], ["a", "b", "a"], bounds=(0, 10))
        >>> trie.minimal_open_set("a").to_frame()
          word  depth     cell  mass  a  b  x0 low  x0 high
        0   00      2  x0 <= 2     1  1  0     0.0      2.5
        1    1      1   x0 > 5     1  1  0     5.0     10.0
        """
        import pandas as pd

        counts, boxes = self._counts(), list(map(self._store.cell, self.words))
        columns: dict[Hashable, Any] = {
            "word": list(self.words),
            "depth": self._depths.astype(np.int64),
            "cell": [box.rule() for box in boxes],
            "mass": counts.sum(axis=1),
        }
        for code, label in enumerate(self._store.labels.classes):
            if label is not None:
                columns[unused_name(label, columns)] = counts[:, code]
        for position, whole in enumerate(self._store.cell("").conditions):
            if isinstance(whole, Interval):
                parts = [cast(Interval, box.conditions[position]) for box in boxes]
                for end in ("low", "high"):
                    columns[unused_name(f"{whole.name} {end}", columns)] = [
                        None if part.only_missing else to_value(getattr(part, end), part.field)
                        for part in parts
                    ]
        return pd.DataFrame(columns)

    def to_query(self) -> str:
        """Write the set for `pandas.DataFrame.query`, to select the rows that it `contains`.

        The text is nested so that it runs at any size, but pandas reads it slowly: for thousands
        of words, ``frame[s.contains(frame)]`` is far quicker.

        Raises
        ------
        ValueError
            If a query cannot name one of the columns, as for `Box.to_query`, or if floats are too
            coarse to tell which rows are inside, as for words of 64 bits.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie(ct.Embedding({"age": (0, 100)}))
        >>> trie.open_set(["00", "11"]).to_query()
        'age >= 0 and age <= 100 and ((age <= 25) or (age > 75))'
        """
        return self._written_in(PandasQuery())

    def to_sql(self) -> str:
        """Write the set as the condition of an SQL ``WHERE`` clause.

        It selects the rows that the set `contains`, from a table as `Box.to_sql` describes. The
        text is nested so that it stays within the depth that SQLite parses.

        Raises
        ------
        ValueError
            If the text is longer than SQLite's limit of 1,000,000,000 bytes, or if floats are too
            coarse, as for `to_query`.

        Examples
        --------
        >>> import cantortrie as ct
        >>> trie = ct.CantorTrie(ct.Embedding({"age": (0, 100)}))
        >>> print(trie.open_set(["00", "11"]).to_sql())
        "age" >= 0 AND "age" <= 100 AND (("age" <= 25) OR ("age" > 75))
        """
        return self._written_in(Sql())

    def export_state(self) -> Store:
        """Hand the nodes to the package's other modules."""
        return self._store

    @cached_property
    def _indices(self) -> NDArray[np.int32]:
        return np.array([self._store.find(word) for word in self.words], dtype=np.int32)

    @cached_property
    def _shortest(self) -> algebra.Words:
        return algebra.shortest(self.words, self._store.partition.alphabet)

    @cached_property
    def _height(self) -> int:
        return int(self._depths.max(initial=0))

    @cached_property
    def _tiers(self) -> list[tuple[int, NDArray[np.bytes_], NDArray[np.bool_]]]:
        """For ever greater depths, the words still left, cut there, and which of them are whole."""
        tiers, words, depth = [], self.words, 32
        while words:
            is_whole = np.array([len(word) <= depth for word in words])
            tiers.append((depth, np.array(words, dtype=f"S{depth}"), is_whole))
            words, depth = tuple(word for word in words if len(word) > depth), 4 * depth
        return tiers

    def _written_in(self, language: Language) -> str:
        self._check_floats_suffice()
        words = self._shortest
        return language.write(selection_of(self._store, words)) if words else language.NEVER

    def _check_floats_suffice(self) -> None:
        """Refuse a filter, whose numbers are floats, if rounding moves a row in or out."""
        table = self._store.table
        if all(column.values.dtype != object for column in table.columns):
            return
        columns = tuple(replace(each, values=_as_floats(each.values)) for each in table.columns)
        moved = self.contains(table) != self.contains(replace(table, columns=columns))
        if moved.any():
            raise ValueError(
                f"a filter compares floats, which are too coarse for {counted(moved.sum(), 'row')}"
                " of this tree. Use the set's rows or contains, which are exact"
            )

    def _counts(self) -> NDArray[np.int64]:
        occupied = self._indices != EMPTY
        return np.asarray(self._store.counts[self._indices] * occupied[:, None], dtype=np.int64)

    def _operand(self, other: "OpenSet") -> algebra.Words:
        if self._store.partition != other.export_state().partition:
            raise ValueError(
                "the open sets come from different embeddings or partitions, "
                "so their words do not mean the same cells"
            )
        return other.simplify().words

    def __or__(self, other: "OpenSet") -> "OpenSet":
        if not isinstance(other, OpenSet):
            return NotImplemented
        words = algebra.outermost(self._shortest + self._operand(other))
        return OpenSet(self._store, words).simplify()

    def __and__(self, other: "OpenSet") -> "OpenSet":
        if not isinstance(other, OpenSet):
            return NotImplemented
        return OpenSet(self._store, algebra.intersection(self._shortest, self._operand(other)))

    def __invert__(self) -> "OpenSet":
        alphabet = self._store.partition.alphabet
        return OpenSet(self._store, algebra.complement(self._shortest, alphabet))

    def __sub__(self, other: "OpenSet") -> "OpenSet":
        return self & ~other if isinstance(other, OpenSet) else NotImplemented

    def __xor__(self, other: "OpenSet") -> "OpenSet":
        return (self - other) | (other - self) if isinstance(other, OpenSet) else NotImplemented

    def __le__(self, other: "OpenSet") -> bool:
        return self & other == self if isinstance(other, OpenSet) else NotImplemented

    def __lt__(self, other: "OpenSet") -> bool:
        return self <= other and self != other if isinstance(other, OpenSet) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OpenSet):
            return NotImplemented
        return self._store.partition == other._store.partition and self._shortest == other._shortest

    def __hash__(self) -> int:
        return hash(self._shortest)

    def __len__(self) -> int:
        return len(self._depths)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __contains__(self, cell: "Node | str") -> bool:
        """Tell whether the whole cell of a node or word lies in the set."""
        if not isinstance(cell, Node | str):
            raise TypeError("'in' takes a word or a Node; for points, use .contains(X)")
        store = cell.export_state()[0] if isinstance(cell, Node) else self._store
        word = cell.word if isinstance(cell, Node) else cell
        check_word(word, store.partition.alphabet)
        return OpenSet(store, [word]) <= self

    def __repr__(self) -> str:
        return f"OpenSet([{listed(self.words)}])"


def _as_floats(values: Array) -> Array:
    """Round what a filter rounds: all but whole numbers, which it writes in full."""
    if values.dtype != object:
        return values
    return np.array([v if v == int(v) else exact(nearest_float(v)) for v in values], dtype=object)
