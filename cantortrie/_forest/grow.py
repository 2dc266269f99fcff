"""Growing isolation trees (Liu, Ting and Zhou, ICDM 2008) from subsamples."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, generator
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.limits import MAX_CELLS, MAX_PARTITIONS, check_memory
from cantortrie._data.table import Table
from cantortrie._forest.keys import HIGHEST, MISSING, Space
from cantortrie._forest.splits import LEAF, Splits

_AUTO_SAMPLE = 256
_ROWS_AT_ONCE = 2**17
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Subsamples:
    """All that is random in a model, drawn before any thread starts or any value is read.

    Attributes
    ----------
    rows : int64 array
        The rows that are in any subsample, rising.
    samples : int64 array of shape (n_partitions, sample_size)
        Positions in ``rows``.
    seeds : uint64 array of shape (n_partitions,)
    """

    rows: NDArray[np.int64]
    samples: NDArray[np.int64]
    seeds: NDArray[np.uint64]

    @classmethod
    def of(cls, n_rows: int, n_partitions: Any, size: int, random_state: Any) -> "Subsamples":
        """Draw subsamples without replacement."""
        count = check_integer(n_partitions, "n_estimators", 1, MAX_PARTITIONS)
        if count * size > MAX_CELLS:
            raise ValueError(
                f"{count:,} subsamples of {size:,} rows are over the limit of {MAX_CELLS:,} rows "
                "in all. Lower n_estimators or max_samples"
            )
        random = generator(random_state)
        seeds = random.integers(2**64, size=count, dtype=np.uint64)
        if size == n_rows:
            return cls(np.arange(size), np.tile(np.arange(size), (count, 1)), seeds)
        drawn = np.array([random.choice(n_rows, size, replace=False) for _ in range(count)])
        rows, samples = np.unique(drawn, return_inverse=True)
        return cls(rows, samples.reshape(drawn.shape), seeds)


def sample_size(max_samples: Any, n_rows: int, auto: int = _AUTO_SAMPLE) -> int:
    """Resolve ``max_samples``: "auto", a number of rows, or a share of them."""
    if isinstance(max_samples, Integral):
        return min(check_integer(max_samples, "max_samples", 1), n_rows)
    if isinstance(max_samples, Real) and 0 < float(max_samples) <= 1:
        return max(1, int(float(max_samples) * n_rows))
    if isinstance(max_samples, str) and max_samples == "auto":
        return min(auto, n_rows)
    raise ValueError(
        f"max_samples must be 'auto', a number of rows or a share in (0, 1], not {max_samples!r}"
    )


def depth_limit(max_depth: Any, size: int) -> int:
    """Resolve ``max_depth``: "auto", None for no limit, or a number of splits."""
    if max_depth is None:
        return size
    if isinstance(max_depth, str):
        if max_depth != "auto":
            raise ValueError(f"max_depth must be 'auto', None or an integer, not {max_depth!r}")
        return (size - 1).bit_length()
    return min(check_integer(max_depth, "max_depth", 0), size)


def grow(
    table: Table,
    n_trees: Any,
    max_samples: Any,
    max_depth: Any,
    random_state: Any,
    workers: Workers = ALONE,
) -> Splits:
    """Check a forest's options, and grow it."""
    size = sample_size(max_samples, len(table))
    limit = depth_limit(max_depth, size)
    subsamples = Subsamples.of(len(table), n_trees, size, random_state)
    return grow_drawn(Space.of(table), table.take(subsamples.rows), subsamples, limit, workers)


def grow_drawn(
    space: Space, sampled: Table, subsamples: Subsamples, limit: int, workers: Workers
) -> Splits:
    """Grow a tree from each subsample. ``sampled`` holds the rows ``subsamples.rows``."""
    n_trees, size = subsamples.samples.shape
    check_memory(8 * len(sampled) * len(space.axes), "the subsamples", "Lower max_samples")
    keys = space.keys(sampled)
    # A constant column is never split, but among the candidates it would shift the random draws.
    varying = np.flatnonzero(keys.min(axis=1) < keys.max(axis=1))
    is_float = np.array([not scale.unit for scale in space.axes])
    n_categories = max(len(scale.categories) for scale in space.axes)
    most_nodes = 2 * min(size, 2 ** min(limit, 32)) - 1

    def grow_some(trees: slice) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        nodes = np.zeros(((trees.stop - trees.start) * most_nodes, 5), dtype=np.int64)
        listed = _grow(
            keys, varying, is_float, space.is_nominal, np.full(n_categories, -1),
            subsamples.samples[trees].copy(), subsamples.seeds[trees], limit, nodes,
        )  # fmt: skip
        return nodes[: np.count_nonzero(nodes[:, 4])], listed

    parts = list(workers.map(grow_some, spans(n_trees, _ROWS_AT_ONCE // size), "Growing trees"))
    column, cut, missing_right, n_listed, n_sampled = np.concatenate([p[0] for p in parts]).T
    listed = np.concatenate([part[1] for part in parts])
    listed = listed[np.lexsort((listed, np.repeat(np.arange(len(column)), n_listed)))]
    return Splits(
        space, column.astype(np.int32), cut.copy(), missing_right.astype(bool),
        listed, np.append(0, np.cumsum(n_listed)), n_sampled.astype(np.int32),
    )  # fmt: skip


@kernel
def _grow(
    keys: NDArray[np.int64],
    varying: NDArray[np.intp],
    is_float: NDArray[np.bool_],
    is_nominal: NDArray[np.bool_],
    last_listed_at: NDArray[np.int64],
    samples: NDArray[np.int64],
    seeds: NDArray[np.uint64],
    limit: int,
    nodes: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Write each node as: column, cut, side of the gaps, categories listed, sampled rows.

    Return the listed categories alone: with an array in a tuple, Numba turns Ctrl-C into an error.
    """
    n_columns, n_nodes = len(varying), 0
    columns = np.empty(n_columns, dtype=np.int64)
    waiting = np.empty((limit + 2, 3), dtype=np.int64)
    listed = [0][:0]
    for tree in range(len(seeds)):
        state, rows = seeds[tree], samples[tree]
        for position in range(n_columns):
            columns[position] = varying[position]
        waiting[0, 0], waiting[0, 1], waiting[0, 2], top = 0, len(rows), 0, 1
        while top:
            top -= 1
            start, stop, depth = waiting[top, 0], waiting[top, 1], waiting[top, 2]
            node = n_nodes
            n_nodes += 1
            nodes[node, 0], nodes[node, 4] = LEAF, stop - start
            if depth == limit or stop - start == 1:
                continue
            # The first column that varies, in a random order, is uniform among those that do.
            column, low, high = LEAF, 0, 0
            for tried in range(n_columns):
                state += _GOLDEN
                pick = tried + int(_uniform(state) * (n_columns - tried))
                columns[tried], columns[pick] = columns[pick], columns[tried]
                low, high, has_gaps = _extent(keys[columns[tried]], rows, start, stop)
                if low < high or (low == high and has_gaps):
                    column = columns[tried]
                    break
            if column == LEAF:
                continue
            values, cut, middle = keys[column], 0, start
            state += _GOLDEN
            missing_right = low == high or _uniform(state) < 0.5
            state += _GOLDEN
            if low == high:  # The column varies only in being missing.
                cut = HIGHEST
            elif is_nominal[column]:
                while not _parts_categories(values, rows, start, stop, low, state):
                    state += _GOLDEN
            else:
                cut = _draw_cut(low, high, is_float[column], _uniform(state))
            for at in range(start, stop):
                row = rows[at]
                key = values[row]
                goes_right = missing_right if key == MISSING else key > cut
                if is_nominal[column] and key != MISSING:
                    goes_right = low < high and _coin(state, key)
                    if goes_right != missing_right and last_listed_at[key] != node:
                        last_listed_at[key] = node
                        listed.append(key)
                        nodes[node, 3] += 1
                rows[at], rows[middle] = rows[middle], row
                middle += not goes_right
            nodes[node, 0], nodes[node, 2] = column, missing_right
            nodes[node, 1] = 0 if is_nominal[column] else cut
            waiting[top, 0], waiting[top, 1], waiting[top, 2] = middle, stop, depth + 1
            waiting[top + 1, 0], waiting[top + 1, 1], waiting[top + 1, 2] = start, middle, depth + 1
            top += 2
    return np.array(listed)


@kernel
def _extent(
    values: NDArray[np.int64], rows: NDArray[np.int64], start: int, stop: int
) -> tuple[int, int, bool]:
    """Return the least and the greatest key that are present, and whether any is missing."""
    low, high, has_gaps = HIGHEST, MISSING, False
    for at in range(start, stop):
        key = values[rows[at]]
        has_gaps |= key == MISSING
        low, high = min(low, HIGHEST if key == MISSING else key), max(high, key)
    return low, high, has_gaps


@kernel
def _draw_cut(low: int, high: int, is_float: bool, share: float) -> int:
    """Return the key at a share of the way from ``low`` to ``high``, but below ``high``."""
    if is_float:
        least, most = _to_float(low), _to_float(high)
        span = most - least
        value = least + share * span if span < np.inf else least * (1 - share) + most * share
        size = np.float64(abs(value)).view(np.int64)
        cut = size if value > 0 else -size
    else:
        whole_span = np.uint64(high) - np.uint64(low)
        step = min(np.uint64(share * whole_span), whole_span)
        cut = np.int64(np.uint64(low) + step)
    return min(max(int(cut), low), high - 1)


@kernel
def _to_float(key: int) -> float:
    size = float(np.int64(abs(key)).view(np.float64))
    return size if key >= 0 else -size


@kernel
def _parts_categories(
    values: NDArray[np.int64],
    rows: NDArray[np.int64],
    start: int,
    stop: int,
    one: int,
    state: np.uint64,
) -> bool:
    """Tell whether the coins send some category away from ``one`` of them."""
    for at in range(start, stop):
        key = values[rows[at]]
        if key != MISSING and _coin(state, key) != _coin(state, one):
            return True
    return False


@kernel
def _coin(state: np.uint64, key: int) -> bool:
    return _uniform(_mix(state) + np.uint64(key) * _GOLDEN) < 0.5


@kernel
def _uniform(state: np.uint64) -> float:
    return float(_mix(state) >> np.uint64(11)) / 2**53


@kernel
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood, 2014), whose state is one counter for each tree."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
