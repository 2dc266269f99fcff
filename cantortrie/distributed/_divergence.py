"""The coding divergence on Dask, added up over ranges of the word order.

The depth of a point's cell depends only on the nearest point of the other group on either side, in
word order. So each partition sends to each range its rows in that range, and its nearest row beyond
each end. A range can then build a trie of its own, and count the cells whose first point it holds.
"""

import pickle
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from cantortrie._core.limits import check_shape
from cantortrie._data.labels import Labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Table, common_schema, concatenate
from cantortrie._tree.separation import check_search_options
from cantortrie._trie.build import Ordering, TrieStore
from cantortrie._trie.digits import SAME_POINT
from cantortrie._trie.divergence import DivergenceCounts, Saturation, are_alone, count_divergence
from cantortrie._trie.grid import Grid, grid_around
from cantortrie.distributed._partitions import DaskRows, PartitionSummary, shared

# What each range counts: the numbers of `DivergenceCounts`, and then that of `Saturation`.
_COUNTS = ["length_x", "length_y", "n_x", "n_y", "n_shared", "n_alone"]

# How the rows are cut into ranges. No value changes the result. tests/benchmarks/scale.py measures
# the time in `overhead`, and the memory in `beyond_memory`.
_VALUES_IN_A_RANGE = 2**20  # Bounds one task's trie. Smaller ranges mean more pieces to shuffle.
_USUAL_RANGES = 8  # Smaller data gets a range for each partition, up to this, to run in parallel.
_SAMPLED_IN_A_RANGE = 128  # The ranges' sizes then vary by about 1 / sqrt(128), or 9%.
_ROWS_TO_A_SAMPLE = 1000  # Wide rows make many short ranges, so this limits the sample's size.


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
    check_search_options(max_level, step)
    groups = [DaskRows.from_data(X, "X"), DaskRows.from_data(Y, "Y")]
    grid, borders, groups = _survey(groups, bounds, base)
    lazy_grid, lazy_borders = shared(grid), shared(borders)
    parts = [
        part
        for code, source in enumerate(groups)
        for part in source.each(_split, lazy_grid, lazy_borders, code)
    ]
    with dask.config.set({"dataframe.convert-string": False}):  # The pieces are not text.
        # Each piece is one row of a frame, so that Dask's shuffle brings a range's together.
        pieces = dd.from_delayed(parts, meta=_pack([]), verify_meta=False)
        ranges = pieces.set_index("range", divisions=list(range(len(borders) + 2)))
        counts = ranges.map_partitions(
            _count_range, lazy_grid, max_level, step, meta=dict.fromkeys(_COUNTS, np.int64)
        )
        totals = counts.compute().sum().tolist()
    length_x, length_y, n_x, n_y, n_shared, n_alone = totals
    Saturation(n_alone, n_x + n_y - n_shared, grid.level_length).warn()
    return DivergenceCounts([length_x, length_y], [n_x, n_y], n_shared, max_level).total()


def _survey(groups: list[DaskRows], bounds: Any, base: int) -> tuple[Grid, Table, list[DaskRows]]:
    """Find the grid, the points at which the ranges start, and the partitions' lengths."""
    found = dask.compute(
        *(source.each(PartitionSummary.from_rows, read_numeric, _sample_size) for source in groups)
    )
    groups = [
        source.measured([survey.n_rows for survey in own])
        for source, own in zip(groups, found, strict=True)
    ]
    surveys = [survey for own in found for survey in own if survey.n_rows]
    schema = common_schema([survey.outline for survey in surveys], ["Y"] * len(surveys))
    outline = concatenate([survey.outline.matched_to(schema, "Y") for survey in surveys])
    # Given bounds are checked later, where a row can be named.
    grid = grid_around(outline if bounds is None else outline.take(slice(0)), bounds, base)
    n_rows = sum(source.n_rows for source in groups)
    check_shape(n_rows, grid.level_length, "the data")

    sample = concatenate([survey.sample.matched_to(schema, "Y") for survey in surveys])
    weights = np.concatenate([np.full(len(s.sample), s.n_rows / len(s.sample)) for s in surveys])
    inside = grid.within_bounds(sample)
    sample, weights = sample.take(inside), weights[inside]
    n_needed = n_rows * grid.level_length // _VALUES_IN_A_RANGE + 1
    n_ranges = max(n_needed, min(len(surveys), _USUAL_RANGES))
    # Cut the sorted sample into ranges of equal weight, but never between duplicates.
    ordering = Ordering.from_table(grid, sample)
    ranges = np.cumsum(weights[ordering.rows]) * n_ranges // (n_rows + 1)
    points = np.flatnonzero(ordering.shared != SAME_POINT)
    starts = points[1:][np.diff(ranges[points]) > 0]
    return grid, sample.take(ordering.rows[starts]), groups


def _sample_size(table: Table) -> int:
    """Choose how many of a partition's rows to sample for the borders: about half at most."""
    n_values = len(table) * len(table.columns)
    size = _SAMPLED_IN_A_RANGE * (n_values // _VALUES_IN_A_RANGE + 1)
    return min(size, max(len(table) // _ROWS_TO_A_SAMPLE, _SAMPLED_IN_A_RANGE), len(table) // 2 + 1)


@dataclass(frozen=True)
class _Piece:
    """The sorted distinct rows of one partition in one range.

    ``group`` is 0 for X and 1 for Y. ``n_before`` is 1 if the first row is the partition's nearest
    one before the range, and else 0. ``n_after`` says the same of the last row.
    """

    table: Table
    group: int
    n_before: int
    n_after: int


def _split(rows: Any, name: str, grid: Grid, borders: Table, group: int) -> pd.DataFrame:
    """Sort a partition among the borders, and cut it into a piece for each range."""
    table = grid.read(rows, name)
    grid.check_inside(table, name)
    table = concatenate([borders, table])
    ordering = Ordering.from_table(grid, table)
    is_border = ordering.rows < len(borders)
    # Drop duplicates. A row that equals a border sorts just after it, and must not count as one.
    is_kept = ((ordering.shared != SAME_POINT) | np.roll(is_border, 1)) & ~is_border
    kept = ordering.rows[is_kept].astype(np.intp)
    ends = np.flatnonzero(is_kept).searchsorted(np.flatnonzero(is_border)).tolist()
    pieces = []
    for start, stop in pairwise([0, *ends, len(kept)]):
        n_before, n_after = int(start > 0), int(stop < len(kept))
        own = table.take(kept[start - n_before : stop + n_after])
        pieces.append(_Piece(own, group, n_before, n_after))
    return _pack(pieces)


def _pack(pieces: list[_Piece]) -> pd.DataFrame:
    """Pack pieces as bytes: the shuffle goes through Arrow, which lacks some of our dtypes."""
    packed = pd.Series(list(map(pickle.dumps, pieces)), dtype=object)
    return pd.DataFrame({"range": np.arange(len(pieces)), "piece": packed})


def _count_range(frame: pd.DataFrame, grid: Grid, max_level: int | None, step: str) -> pd.DataFrame:
    """Build the trie of one range's pieces, and return the range's part of `_COUNTS`."""
    pieces: list[_Piece] = list(map(pickle.loads, frame["piece"]))
    codes = np.repeat([piece.group for piece in pieces], [len(piece.table) for piece in pieces])
    table = concatenate([piece.table for piece in pieces])
    store = TrieStore.build(grid, table, Labels(("X", "Y"), codes.astype(np.int32)))
    # The rows from beyond the range sort first and last. Their own ranges count them.
    n_before, n_after = sum(p.n_before for p in pieces), sum(p.n_after for p in pieces)
    in_range = (n_before <= store.first) & (store.first < len(table) - n_after)
    counts = count_divergence(store, (0, 1), max_level, step, in_range)
    n_alone = np.count_nonzero(are_alone(store, store.is_leaf) & in_range[store.is_leaf])
    row = [*counts.code_lengths, *counts.n_points, counts.n_shared, n_alone]
    return pd.DataFrame([row], columns=_COUNTS)
