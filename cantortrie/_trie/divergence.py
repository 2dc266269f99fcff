"""The coding divergence (Sugiyama and Yamamoto, ACML 2010)."""

import math
import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.labels import Labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Table, concatenate, match_together
from cantortrie._tree.separation import separate
from cantortrie._trie.build import TrieStore
from cantortrie._trie.grid import grid_around, read_bounds

_FEWEST_TO_WARN = 20


class SaturationWarning(UserWarning):
    """The first level already isolates most points, so the coding divergence says little.

    It is given for 20 or more distinct points, of which over half are alone in their cell.

    Examples
    --------
    >>> import warnings
    >>> import cantortrie as ct
    >>> with warnings.catch_warnings(action="ignore", category=ct.SaturationWarning):
    ...     ct.coding_divergence(range(0, 30, 2), range(1, 30, 2), base=36)
    2.0
    """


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
    store = store_of_groups({"X": first, "Y": second}, bounds, base)
    value = symmetric_divergence(store, 0, 1, max_level, step)
    Saturation.of(store, 0, 1).warn()
    return value


def store_of_groups(groups: dict[str, Table], bounds: Any, base: int) -> TrieStore:
    """Build the trie of some matched tables, each of which is a class."""
    table = concatenate(list(groups.values()))
    if bounds is not None:
        bounds = read_bounds(bounds)
        for argument, group in groups.items():
            grid = grid_around(group.matched_to(table.schema, argument), bounds, base, argument)
    else:
        grid = grid_around(table, None, base)
    codes = np.repeat(np.arange(len(groups), dtype=np.int32), list(map(len, groups.values())))
    return TrieStore.build(grid, table, Labels(tuple(groups), codes))


def directed_divergence(
    store: TrieStore, own: int, rival: int, max_level: int | None, step: str
) -> Fraction | float:
    """Return the exact code length of one class against another, per distinct point."""
    found = separate(store, own, np.array([rival]), max_level, step)
    if max_level is None and found.unresolved.any():
        return math.inf
    return Fraction(found.code_length, count_points(store, [own]))


def symmetric_divergence(
    store: TrieStore, first: int, second: int, max_level: int | None, step: str
) -> float:
    """Add the two directions exactly, so that equal divergences give equal floats."""
    forth = directed_divergence(store, first, second, max_level, step)
    return float(forth + directed_divergence(store, second, first, max_level, step))


def count_points(store: TrieStore, codes: Sequence[int]) -> int:
    """Count the distinct points that occur in every one of some classes."""
    present = store.is_leaf
    for code in codes:
        present = present & (store.counts[:, code] > 0)
    return int(np.count_nonzero(present))


class Saturation(NamedTuple):
    """How many distinct points are alone at the first level."""

    n_alone: int
    n_points: int
    n_columns: int

    @classmethod
    def of(cls, store: TrieStore, first: int, second: int) -> "Saturation":
        """Look at the points of two classes."""
        grid = store.partition
        if 2 * grid.base**grid.level_length <= count_points(store, [first]):
            return cls(0, 0, grid.level_length)  # Too few cells for half of the points.
        alone = are_alone(store, store.is_leaf & store.counts[:, [first, second]].any(axis=1))
        return cls(int(alone.sum()), len(alone), grid.level_length)

    @property
    def is_reached(self) -> bool:
        """Whether most are."""
        return self.n_points >= _FEWEST_TO_WARN and 2 * self.n_alone > self.n_points

    def warn(self, remedy: str = "cantortrie.compare") -> None:
        """Warn the caller's caller if it is reached."""
        if self.is_reached:
            warnings.warn(
                f"{self.n_alone:,} of {self.n_points:,} distinct points are alone in their "
                f"first-level cell, so the coding divergence is near {2 * self.n_columns} unless "
                f"the groups lie far apart. Use fewer columns, or {remedy}",
                SaturationWarning,
                stacklevel=3,
            )


def are_alone(store: TrieStore, leaves: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Tell which of some leaves share their first-level cell with none of the others."""
    cells = np.cumsum(store.ordering.shared < store.partition.level_length)[store.first[leaves]]
    return np.asarray(np.bincount(cells)[cells] == 1)
