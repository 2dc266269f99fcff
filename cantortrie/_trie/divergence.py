"""The coding divergence (Sugiyama and Yamamoto, ACML 2010).

Two sets of points are alike if it takes long words to tell them apart. The divergence is the code
length of each set's minimal open set against the other, per distinct point, summed over both.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.labels import Labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Table, concatenate, match_together
from cantortrie._tree.separation import Separation, separate
from cantortrie._trie.build import TrieStore
from cantortrie._trie.grid import grid_around, read_bounds
from cantortrie._trie.words import WordGrid

if TYPE_CHECKING:
    import pandas as pd

# A handful of points, as in a worked example, are often alone in their cells even in one or two
# columns. Advice to use fewer columns would then be wrong.
_FEWEST_TO_WARN = 20


def coding_divergence(
    X: Any,
    Y: Any,
    *,
    bounds: Any = None,
    base: int = 2,
    max_level: int | None = None,
    step: str = "level",
) -> float:
    """Measure how hard it is to separate two sets of points. A high value means alike.

    This is the code length of each set's minimal open set against the other, divided by its
    number of distinct points, and summed over the two sets. It costs one sort of the rows.

    Parameters
    ----------
    X, Y : array, list of rows or data frame
        One-dimensional data is one column.
    bounds : pair, list of pairs or mapping, optional
        By default, each column's least and greatest value over both sets.
    base : int
        From 2 to 36.
    max_level : int, optional
        Stop at this level, and charge each cell that is still mixed there to both sets.
    step : {"level", "symbol"}
        As in `Tree.minimal_open_set`.

    Returns
    -------
    float
        Infinity if the sets share a point and there is no ``max_level``.

    Warns
    -----
    SaturationWarning
        If there are too many columns for the value to mean much.

    Examples
    --------
    >>> import cantortrie as ct
    >>> ct.coding_divergence([0.1], [0.8], bounds=(0, 1))
    2.0
    >>> ct.coding_divergence([0.1, 0.2], [0.15], bounds=(0, 1))
    7.5
    """
    first, second = match_together([read_numeric(X), read_numeric(Y, "Y")], ["X", "Y"])
    store = _build_store(first, second, bounds, base)
    value = symmetric_divergence(store, 0, 1, max_level, step)
    Saturation.from_store(store, 0, 1).warn()
    return value


def _build_store(first: Table, second: Table, bounds: Any, base: int) -> TrieStore:
    """Build the trie of two matched tables, as the classes X and Y."""
    table = concatenate([first, second])
    if bounds is None:
        grid = grid_around(table, None, base)
    else:
        # Both give the same grid. Each is checked by itself, so that an error names its own row.
        bounds = read_bounds(bounds)
        for argument, group in ("X", first), ("Y", second):
            grid = grid_around(group.matched_to(table.schema, argument), bounds, base, argument)
    codes = np.repeat(np.arange(2, dtype=np.int32), [len(first), len(second)])
    return TrieStore.build(grid, table, Labels(("X", "Y"), codes))


def symmetric_divergence(
    store: TrieStore, first: int, second: int, max_level: int | None, step: str
) -> float:
    """Return the coding divergence of two classes of a store, given by their codes."""
    return count_divergence(store, (first, second), max_level, step).total()


@dataclass
class DivergenceCounts:
    """The whole numbers from which the divergence of two classes follows.

    They add up over disjoint sets of points, so streaming and Dask keep these same numbers.

    Attributes
    ----------
    code_lengths : list of two int
        The code length of each class's open set against the other. With no ``max_level``, the
        points in both classes are left out, since no cell separates them.
    n_points : list of two int
        The distinct points of each class.
    n_shared : int
        The distinct points that are in both classes.
    max_level : int or None
        The level at which the searches stopped.
    """

    code_lengths: list[int]
    n_points: list[int]
    n_shared: int
    max_level: int | None

    def directed(self, side: int) -> Fraction | float:
        """Return the exact code length of class 0 or 1 against the other, per distinct point."""
        if self.n_shared and self.max_level is None:
            return math.inf
        return Fraction(self.code_lengths[side], self.n_points[side])

    def total(self) -> float:
        """Add the two directions exactly, so that equal divergences give equal floats."""
        return float(self.directed(0) + self.directed(1))


def count_divergence(
    store: TrieStore,
    codes: tuple[int, int],
    max_level: int | None,
    step: str,
    counted: NDArray[np.bool_] | None = None,
) -> DivergenceCounts:
    """Search for the minimal open sets of two classes against each other, and measure them.

    ``counted`` is a mask over the nodes that selects some of the leaves. If it is given, only their
    points count, and only the cells whose first point of the covered class is among those.
    """
    has_class = [store.is_leaf & (store.counts[:, code] > 0) for code in codes]
    code_lengths = []
    for side in 0, 1:
        found = separate(store, codes[side], np.array([codes[1 - side]]), max_level, step)
        if max_level is None and found.unresolved.any():
            found = found.take(~found.unresolved)
        if counted is not None:
            found = found.take(counted[_first_leaves(has_class[side], found.nodes)])
            has_class[side] &= counted
        code_lengths.append(found.code_length)
    n_points = [int(np.count_nonzero(leaves)) for leaves in has_class]
    n_shared = int(np.count_nonzero(has_class[0] & has_class[1]))
    return DivergenceCounts(code_lengths, n_points, n_shared, max_level)


def count_points(store: TrieStore, codes: Sequence[int]) -> int:
    """Count the distinct points that occur in every one of some classes."""
    present = store.is_leaf
    for code in codes:
        present = present & (store.counts[:, code] > 0)
    return int(np.count_nonzero(present))


class SaturationWarning(UserWarning):
    """The first level already isolates most points, so the coding divergence says little.

    It is given for 20 or more distinct points, of which over half are alone in their cell.
    `CantorTrie.minimal_open_set` gives it if over half of a class's rows have a word of their own,
    and the first level has at least half as many cells as the class has rows.

    Examples
    --------
    >>> import warnings
    >>> import cantortrie as ct
    >>> with warnings.catch_warnings(action="ignore", category=ct.SaturationWarning):
    ...     ct.coding_divergence(range(0, 30, 2), range(1, 30, 2), base=36)
    2.0
    """


class Saturation(NamedTuple):
    """How many distinct points are alone in their first-level cell.

    Each such point adds ``n_columns`` to the code length, however alike the classes are.
    """

    n_alone: int
    n_points: int
    n_columns: int

    @classmethod
    def from_store(cls, store: TrieStore, first: int, second: int) -> "Saturation":
        """Count the points of two classes. The counts are 0 if saturation is impossible."""
        grid = store.partition
        if 2 * grid.base**grid.level_length <= count_points(store, [first]):
            return cls(0, 0, grid.level_length)  # Too few cells for half of the points.
        alone = are_alone(store, store.is_leaf & store.counts[:, [first, second]].any(axis=1))
        return cls(int(alone.sum()), len(alone), grid.level_length)

    @property
    def is_reached(self) -> bool:
        """Whether most of the points are alone, and there are enough of them to judge."""
        return self.n_points >= _FEWEST_TO_WARN and 2 * self.n_alone > self.n_points

    def warn(self, remedy: str = "cantortrie.compare") -> None:
        """Warn if saturation is reached, on behalf of the public function that calls this."""
        if self.is_reached:
            warnings.warn(
                f"{self.n_alone:,} of {self.n_points:,} distinct points are alone in their "
                f"first-level cell, so the coding divergence is near {2 * self.n_columns} unless "
                f"the groups lie far apart. Use fewer columns, or {remedy}",
                SaturationWarning,
                stacklevel=3,
            )


def warn_of_single_rows(store: TrieStore, own: int, found: Separation) -> None:
    """Warn the caller of `minimal_open_set` if many columns give most rows a word of their own."""
    grid, n_rows = store.partition, int(store.counts[0, own])
    if isinstance(grid, WordGrid):
        return  # Words have no columns to leave out.
    if n_rows < _FEWEST_TO_WARN or 2 * grid.base**grid.level_length <= n_rows:
        return  # The first level has too few cells for half of the rows.
    if 2 * (n_alone := np.count_nonzero(store.counts[found.nodes, own] == 1)) > n_rows:
        warnings.warn(
            f"{n_alone:,} of the class's {n_rows:,} rows have a cell to themselves, so its open "
            "set says little of new rows. Use fewer columns, or cantortrie.ShortestTree, which "
            "chooses its splits",
            SaturationWarning,
            stacklevel=4,
        )


def are_alone(store: TrieStore, leaves: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Tell which of some leaves share their first-level cell with none of the others."""
    # A new cell begins at each sorted row that shares less than a level with the one before.
    cells = np.cumsum(store.ordering.shared < store.partition.level_length)[store.first[leaves]]
    return np.asarray(np.bincount(cells)[cells] == 1)


def trace(store: TrieStore, first: int, second: int, max_level: int | None) -> "pd.DataFrame":
    """Make the frame of `CantorTrie.trace`.

    The paper's algorithm goes level by level. Here each level's sets are read off the cells where
    the two searches stopped.
    """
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
            # The cell may hold rows of other classes, so follow the shared point's own leaf.
            nodes = np.where(search.unresolved, _first_leaves(is_own_point, nodes), nodes)
        words = store.words(nodes, reach)
        pure = [word for word, mixed in zip(words, search.unresolved, strict=True) if not mixed]
        heads = ({store.cut(w[:k]) for w in words if len(w) >= k} for k in depths)
        open_words.append([tuple(sorted(each)) for each in heads])
        covered.append([tuple(word for word in pure if len(word) <= k) for k in depths])
        # A subtree is a slice, so a running count of the leaves gives the points in each cell.
        points_before = np.r_[0, np.cumsum(is_own_point)]
        points = points_before[store.end[nodes]] - points_before[nodes]
        points_left += [points[search.unresolved | (reach > k)].sum() for k in depths]
    columns = dict(zip(("V", "W", "H1", "H2"), open_words + covered, strict=True))
    levels = pd.RangeIndex(1, n_levels + 1, name="level")
    return pd.DataFrame({**columns, "points_left": points_left}, index=levels)


def _first_leaves(is_chosen: NDArray[np.bool_], nodes: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the first of some chosen leaves under each node, which must have one."""
    leaves = np.flatnonzero(is_chosen)
    return leaves[np.searchsorted(leaves, nodes)]
