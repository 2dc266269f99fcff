"""The coding divergence, over ranges of words.

How deep a point's cell lies depends only on the nearest point of the other group on either side,
in word order. So each partition sends a range its rows in that range, and its nearest row beyond
each end. A range then knows enough to charge the cells whose first point it holds.
"""

import math
import pickle
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cantortrie._core.limits import check_shape
from cantortrie._data.labels import Labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Table, common_schema, concatenate
from cantortrie._tree.separation import check_search, separate
from cantortrie._trie.build import Ordering, TrieStore
from cantortrie._trie.digits import SAME_POINT
from cantortrie._trie.divergence import Saturation, are_alone
from cantortrie._trie.grid import Grid, grid_around
from cantortrie.distributed._blocks import Blocks, Survey, shared

_VALUES_IN_A_RANGE = 2**20
_USUAL_RANGES = 8
_SAMPLED_IN_A_RANGE = 128
_ROWS_TO_A_SAMPLE = 1000  # At the least, since wide rows make for many short ranges.
_TALLIED = ["length_0", "points_0", "length_1", "points_1", "unresolved", "alone", "points"]


@dataclass(frozen=True)
class _Piece:
    """Sorted distinct rows of one group. The first and the last may lie outside the range."""

    table: Table
    group: int
    n_before: int
    n_after: int


def coding_divergence(
    X: Any,
    Y: Any,
    *,
    bounds: Any = None,
    base: int = 2,
    max_level: int | None = None,
    step: str = "level",
) -> float:
    """Compute `cantortrie.coding_divergence` in two passes and one shuffle.

    The rows are cut into ranges of words. The borders come from a sample, so that skewed data stays
    balanced.

    Parameters
    ----------
    X, Y : Dask array, data frame or series
        Either may be in memory.
    bounds, base, max_level, step
        As for `cantortrie.coding_divergence`.

    Examples
    --------
    >>> import dask.array as da
    >>> import cantortrie as ct
    >>> X, Y = da.from_array([0.1, 0.2], chunks=1), da.from_array([0.15])
    >>> ct.distributed.coding_divergence(X, Y, bounds=(0, 1))
    7.5
    """
    check_search(max_level, step)
    groups = [Blocks.of(X, "X"), Blocks.of(Y, "Y")]
    grid, borders, groups = _survey(groups, bounds, base)
    lazy_grid, lazy_borders = shared(grid), shared(borders)
    parts = [
        part
        for code, blocks in enumerate(groups)
        for part in blocks.each(_split, lazy_grid, lazy_borders, code)
    ]
    with dask.config.set({"dataframe.convert-string": False}):  # The pieces are no text.
        pieces = dd.from_delayed(parts, meta=_frame([]), verify_meta=False)
        ranges = pieces.set_index("range", divisions=list(range(len(borders) + 2)))
        tallies = ranges.map_partitions(
            _tally, lazy_grid, max_level, step, meta=dict.fromkeys(_TALLIED, np.int64)
        )
        total = tallies.compute().sum()
    Saturation(total.alone, total.points, grid.level_length).warn()
    if max_level is None and total.unresolved:
        return math.inf
    forth = Fraction(int(total.length_0), int(total.points_0))
    return float(forth + Fraction(int(total.length_1), int(total.points_1)))


def _survey(groups: list[Blocks], bounds: Any, base: int) -> tuple[Grid, Table, list[Blocks]]:
    """Find the grid, the points at which the ranges start, and the partitions' lengths."""
    found = dask.compute(*(blocks.each(Survey.of, read_numeric, _sample_size) for blocks in groups))
    groups = [
        blocks.measured([survey.n_rows for survey in own])
        for blocks, own in zip(groups, found, strict=True)
    ]
    surveys = [survey for own in found for survey in own if survey.n_rows]
    schema = common_schema([survey.outline for survey in surveys], ["Y"] * len(surveys))
    outline = concatenate([survey.outline.matched_to(schema, "Y") for survey in surveys])
    # Given bounds are checked later, where a row can be named.
    grid = grid_around(outline if bounds is None else outline.take(slice(0)), bounds, base)
    n_rows = sum(blocks.n_rows for blocks in groups)
    check_shape(n_rows, grid.level_length, "the data")

    sample = concatenate([survey.sample.matched_to(schema, "Y") for survey in surveys])
    weights = np.concatenate([np.full(len(s.sample), s.n_rows / len(s.sample)) for s in surveys])
    inside = grid.inside(sample)
    sample, weights = sample.take(inside), weights[inside]
    n_ranges = max(
        n_rows * grid.level_length // _VALUES_IN_A_RANGE + 1, min(len(surveys), _USUAL_RANGES)
    )
    ordering = Ordering.of(grid, sample)
    ranges = np.cumsum(weights[ordering.rows]) * n_ranges // (n_rows + 1)
    points = np.flatnonzero(ordering.shared != SAME_POINT)
    starts = points[1:][np.diff(ranges[points]) > 0]
    return grid, sample.take(ordering.rows[starts]), groups


def _sample_size(table: Table) -> int:
    n_values = len(table) * len(table.columns)
    size = _SAMPLED_IN_A_RANGE * (n_values // _VALUES_IN_A_RANGE + 1)
    return min(size, max(len(table) // _ROWS_TO_A_SAMPLE, _SAMPLED_IN_A_RANGE), len(table) // 2 + 1)


def _split(rows: Any, name: str, grid: Grid, borders: Table, group: int) -> pd.DataFrame:
    """Sort a partition among the borders, and cut it into a piece for each range."""
    table = grid.read(rows, name)
    grid.check_inside(table, name)
    table = concatenate([borders, table])
    ordering = Ordering.of(grid, table)
    is_border = ordering.rows < len(borders)
    # A border comes before the rows that equal it, the first of which is no repeat.
    is_kept = ((ordering.shared != SAME_POINT) | np.roll(is_border, 1)) & ~is_border
    kept = ordering.rows[is_kept].astype(np.intp)
    ends = np.flatnonzero(is_kept).searchsorted(np.flatnonzero(is_border)).tolist()
    pieces = []
    for start, stop in pairwise([0, *ends, len(kept)]):
        n_before, n_after = int(start > 0), int(stop < len(kept))
        own = table.take(kept[start - n_before : stop + n_after])
        pieces.append(_Piece(own, group, n_before, n_after))
    return _frame(pieces)


def _frame(pieces: list[_Piece]) -> pd.DataFrame:
    """Pack pieces as bytes: the shuffle goes through Arrow, which lacks some of our dtypes."""
    packed = pd.Series(list(map(pickle.dumps, pieces)), dtype=object)
    return pd.DataFrame({"range": np.arange(len(pieces)), "piece": packed})


def _tally(frame: pd.DataFrame, grid: Grid, max_level: int | None, step: str) -> pd.DataFrame:
    """Charge one range with the cells whose first point of their group lies in it."""
    pieces: list[_Piece] = list(map(pickle.loads, frame["piece"]))
    codes = np.repeat([piece.group for piece in pieces], [len(piece.table) for piece in pieces])
    table = concatenate([piece.table for piece in pieces])
    store = TrieStore.build(grid, table, Labels(("X", "Y"), codes.astype(np.int32)))
    tally, n_unresolved = [], 0
    first = store.first[store.is_leaf]
    n_before, n_after = (sum(getattr(p, side) for p in pieces) for side in ("n_before", "n_after"))
    is_local = (n_before <= first) & (first < len(table) - n_after)
    for code in 0, 1:
        own = [piece for piece in pieces if piece.group == code]
        start = sum(piece.n_before for piece in own)
        stop = sum(len(piece.table) - piece.n_after for piece in own)
        found = separate(store, code, np.array([1 - code]), max_level, step)
        sizes: NDArray[Any] = store.counts[found.nodes, code]
        local = slice(*(np.cumsum(sizes) - sizes).searchsorted([start, stop]))
        has_own = store.counts[:, code][store.is_leaf] > 0
        tally += [found.depths[local].sum(dtype=np.int64), np.count_nonzero(has_own & is_local)]
        n_unresolved += int(found.unresolved.sum())
    n_alone = np.count_nonzero(are_alone(store, store.is_leaf) & is_local)
    return pd.DataFrame([[*tally, n_unresolved, n_alone, is_local.sum()]], columns=_TALLIED)
