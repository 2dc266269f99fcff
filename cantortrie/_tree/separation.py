"""The search for the shallowest cells that hold one class and not another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_choice, check_integer
from cantortrie._core.compiled import kernel
from cantortrie._core.limits import MAX_LEVELS
from cantortrie._data.labels import Labels, is_one_label
from cantortrie._tree.store import Store

Words = tuple[str, ...]


def common_prefix(first: str, second: str) -> str:
    """Return the longest word with which two words start."""
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return min(first, second)


def outermost(words: Iterable[str]) -> Words:
    """Sort words, and drop those that lie inside another."""
    kept: list[str] = []
    for word in sorted(words):
        if not kept or not word.startswith(kept[-1]):
            kept.append(word)
    return tuple(kept)


def shortest(words: Sequence[str], alphabet: str) -> Words:
    """Replace each full family of siblings by its parent, until none is left."""
    kept: list[str] = []
    for word in words:
        kept.append(word)
        while kept[-1].endswith(alphabet[-1]):
            parent = kept[-1][:-1]
            if kept[-len(alphabet) :] != [parent + symbol for symbol in alphabet]:
                break
            kept[-len(alphabet) :] = [parent]
    return tuple(kept)


def complement(words: Sequence[str], alphabet: str) -> Words:
    """Return the cells that branch off the paths to the words."""
    if not words:
        return ("",)
    above: set[str] = set()
    for word in words:
        while word and (word := word[:-1]) not in above:
            above.add(word)
    branches = {word + symbol for word in above for symbol in alphabet}
    return tuple(sorted(branches.difference(above, words)))


def intersection(first: Sequence[str], second: Sequence[str]) -> Words:
    """Return the words of either set that lie inside a word of the other."""
    kept: list[str] = []
    outer = None
    for word in sorted([*first, *second]):
        if outer is not None and word.startswith(outer):
            kept.append(word)
        else:
            outer = word
    return tuple(kept)


_NO_CAP = 2**62


class OverlapError(ValueError):
    """No open set separates two classes, because some cell holds both and cannot be cut.

    Examples
    --------
    >>> import cantortrie as ct
    >>> trie = ct.CantorTrie.from_data([1, 2, 2, 3], ["a", "a", "b", "b"])
    >>> try:
    ...     trie.minimal_open_set("a")
    ... except ct.OverlapError:
    ...     print(trie.minimal_open_set("a", on_overlap="exclude").words)
    ('00',)
    """

    __module__ = "cantortrie"  # Tracebacks then show the name to catch.


@dataclass(frozen=True, eq=False)
class Separation:
    """The cells where the search stopped, in word order. Together they cover the class."""

    nodes: NDArray[np.int32]
    depths: NDArray[np.int32]
    unresolved: NDArray[np.bool_]

    @property
    def code_length(self) -> int:
        """The symbols in all the cells, unresolved ones included."""
        return int(self.depths.sum(dtype=np.int64))


def sides(store: Store, label: Any, against: Any) -> tuple[int, NDArray[np.intp]]:
    """Return the code of a class, and those of its rivals: one, several, or all others."""
    return sides_among(store.labels.classes, label, against)


def sides_among(classes: tuple[Any, ...], label: Any, against: Any) -> tuple[int, NDArray[np.intp]]:
    """Do the same among some sorted classes."""
    labels = Labels(classes, np.empty(0, dtype=np.int32))
    own = labels.code_of(label)
    if against is None:
        return own, np.delete(np.arange(len(classes)), own)
    named = [against] if is_one_label(against) else against
    rivals = {labels.code_of(rival) for rival in named}
    if own in rivals:
        raise ValueError(f"the class {label!r} is on both sides: give two different labels")
    return own, np.array(sorted(rivals), dtype=np.intp)


def check_search(max_level: Any, step: Any) -> int | None:
    """Check a search's options, and return its last level."""
    check_choice(step, "step", ("level", "symbol"))
    return None if max_level is None else check_integer(max_level, "max_level", 1, MAX_LEVELS)


def separate(
    store: Store, own: int, rivals: NDArray[np.intp], max_level: int | None, step: str
) -> Separation:
    """Search from the root, in time proportional to the nodes visited."""
    level, last_level = store.partition.level_length, check_search(max_level, step)
    cap = _NO_CAP if last_level is None else level * last_level
    most = min(int(store.counts[0, own]), len(store.end))
    nodes, depths = np.empty(most, dtype=np.int32), np.empty(most, dtype=np.int32)
    unresolved = np.empty(most, dtype=bool)
    found = _search(
        store.parent, store.depth, store.end, store.counts,
        own, rivals, level if step == "level" else 1, cap, store.partition.bottomless,
        nodes, depths, unresolved,
    )  # fmt: skip
    return Separation(nodes[:found], depths[:found], unresolved[:found])


@kernel
def _search(
    parent: NDArray[np.int32],
    depth: NDArray[np.int32],
    end: NDArray[np.int32],
    counts: NDArray[Any],
    own: int,
    rivals: NDArray[np.intp],
    stride: int,
    cap: int,
    bottomless: bool,
    nodes: NDArray[np.int32],
    depths: NDArray[np.int32],
    unresolved: NDArray[np.bool_],
) -> int:
    found, node = 0, 0
    while node < len(end):
        if counts[node, own] == 0:
            node = end[node]
            continue
        leaf = end[node] == node + 1
        mixed = _rows_of(counts, node, rivals) > 0
        cell = node
        if not mixed:
            stop = _first_step(parent, depth, node, stride)
        elif leaf and not bottomless:
            stop = min(depth[node], cap)
        elif leaf and cap == _NO_CAP:
            # A shared point. Other classes may have forced its leaf deeper than it needs to be.
            rows, top = counts[node, own] + _rows_of(counts, node, rivals), node
            while top and counts[parent[top], own] + _rows_of(counts, parent[top], rivals) == rows:
                top = parent[top]
            stop = _first_step(parent, depth, top, stride)
            while cell != top and depth[parent[cell]] >= stop:
                cell = parent[cell]
        else:
            stop = cap
        if leaf or depth[node] >= stop:
            nodes[found], depths[found], unresolved[found] = cell, stop, mixed
            found += 1
            node = end[node]
        else:
            node += 1
    return found


@kernel
def _rows_of(counts: NDArray[Any], node: int, classes: NDArray[np.intp]) -> int:
    rows = 0
    for code in classes:
        rows += counts[node, code]
    return rows


@kernel
def _first_step(parent: NDArray[np.int32], depth: NDArray[np.int32], node: int, stride: int) -> int:
    """Return the first depth that the search looks at below a node's parent."""
    return 0 if node == 0 else (depth[parent[node]] // stride + 1) * stride
