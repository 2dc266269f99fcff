"""The engine's inner loops. Each takes the table of one tile; see `CellPairValues`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.limits import check_memory
from cantortrie._core.vectors import (
    WIDTH,
    add,
    add_capped,
    aligned_rows,
    any_marked,
    at_most,
    greatest,
    least,
    load,
    scaled_excess,
    spread,
    store,
    zero_sum,
)
from cantortrie._forest.splits import Cells

if TYPE_CHECKING:
    from cantortrie._measures.search import Index


@dataclass(frozen=True, eq=False)
class CellPairValues(ABC):
    """A measure as a sum, over partitions, of a symmetric term of the two rows' cells.

    The value is ``(sum / scale) ** (1 / power)``, or ``exp(sum / scale)`` if the power is 0. Every
    path through the engine adds the terms in the same order, so all give the same floats.

    No table of all pairs of cells is kept. A *tile* is `WIDTH` rows, and its *table* holds the
    term of every cell with each of those rows. One row's sums with the whole tile are then one
    vector addition for each partition.

    Attributes
    ----------
    first_cell : intp array of shape (n_partitions + 1,)
        Where each partition's cells start in a table.
    """

    first_cell: NDArray[np.intp]
    scale: float
    power: float

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a table: float64, or an unsigned one if all sums fit in 32 bits."""

    @abstractmethod
    def _fill(self, tile: NDArray[np.int32], table: NDArray[Any]) -> None:
        """Write a table. ``tile[partition, lane]`` is a position in it."""

    def empty_table(self) -> NDArray[Any]:
        """Make room for the table of one tile."""
        n_cells = int(self.first_cell[-1])
        check_memory(
            n_cells * WIDTH * self.dtype.itemsize,
            f"a table of {n_cells:,} cells",
            "Lower n_estimators, max_samples or n_bins",
        )
        return aligned_rows(n_cells, self.dtype)

    def fill(self, rows: Cells, table: NDArray[Any]) -> None:
        """Write the table of at most `WIDTH` rows. Spare lanes repeat the last."""
        tile = np.empty((rows.shape[1], WIDTH), dtype=np.int32)
        tile[:, : len(rows)] = rows.T + self.first_cell[:-1, None]
        tile[:, len(rows) :] = tile[:, len(rows) - 1, None]
        self._fill(tile, table)


def whole_dtype(largest_term: int, n_partitions: int) -> np.dtype[Any]:
    """Return the narrowest dtype for a table of whole numbers. Narrow tables stay in the cache."""
    if largest_term * n_partitions >= 2**32:
        return np.dtype(np.float64)
    return np.min_scalar_type(largest_term) if largest_term >= 2**16 else np.dtype(np.uint16)


# A tile's table in single bytes, whose sums rule out most rows before any exact sum is taken.
#
# A byte is a term's excess over the least in its partition, scaled to the lane's limit and rounded
# down. So a row whose bytes add up to more than the scaled limit is certainly beyond the limit.
#
# A row's cells are bytes too, since the rows stream past every tile. Where a partition has too many
# cells for that, consecutive ones share a *slot*, which holds the least of their terms.

_BATCH = 4  # The rows that are screened together.
_MOST_IN_A_RUN, _MOST_IN_ALL = np.uint8(255), np.uint16(2**16 - 1)
_USUAL_BYTE = 10  # Of a row at the limit. More would round less, but fill up more runs.
_LEAST_SPAN = 1e-200
_PARTITIONS_IN_A_RUN = 10

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def slot_layout(first_cell: Indices) -> tuple[Indices, Indices]:
    """Return where each partition's slots start, and the log2 of the cells in one of its slots."""
    last = np.diff(first_cell) - 1
    shifts = np.frexp(last >> 8)[1].astype(np.intp)
    return np.append(0, np.cumsum((last >> shifts) + 1)), shifts


def slots_of(cells: Cells, shifts: Indices) -> Bytes:
    """Return the rows' slots, a batch to a line, and in it partition by partition."""
    slots = np.zeros((-(-len(cells) // _BATCH), cells.shape[1], _BATCH), dtype=np.uint8)
    for step in range(_BATCH):
        own = cells[step::_BATCH]
        slots[: len(own), :, step] = own >> shifts.astype(cells.dtype)
    return slots.reshape(len(slots), -1)


@kernel
def fill_screen(
    table: NDArray[Any],
    first_cell: Indices,
    first_slot: Indices,
    shifts: Indices,
    limits: Floats,
    scaling: Floats,
    screen: Bytes,
) -> None:
    """Write the bytes, and their ``scaling``: each lane's least possible sum, and its factor."""
    lows, floor = np.empty((len(shifts), WIDTH), table.dtype), zero_sum(table)
    for partition in range(len(lows)):
        lowest = _least_of(table, first_cell[partition], first_cell[partition + 1])
        store(lows, partition, lowest)
        floor = add(floor, lowest)
    store(scaling, 0, floor)
    span = min(max(_USUAL_BYTE * len(lows), int(_MOST_IN_A_RUN) - 1), int(_MOST_IN_ALL) - 1)
    for lane in range(WIDTH):
        gain = span / max(limits[0, lane] - scaling[0, lane], _LEAST_SPAN)
        scaling[1, lane] = np.floor(gain) if gain > 1 else gain  # Small whole terms lose nothing.
    for partition in range(len(lows)):
        cell, end = first_cell[partition], first_cell[partition + 1]
        for slot in range(first_slot[partition], first_slot[partition + 1]):
            after = min(cell + (1 << shifts[partition]), end)
            terms, cell = _least_of(table, cell, after), after
            lowest, gains = load(lows, partition), load(scaling, 1)
            store(screen, slot, scaled_excess(terms, lowest, gains, spread(_MOST_IN_A_RUN)))


@kernel
def _least_of(table: NDArray[Any], start: int, stop: int) -> Any:
    lowest = load(table, start)
    for cell in range(start + 1, stop):
        lowest = least(lowest, load(table, cell))
    return lowest


@kernel
def pass_screen(
    screen: Bytes,
    scaling: Floats,
    limits: Floats,
    first_slot: Indices,
    slots: Bytes,
    start: int,
    n_rows: int,
    passed: Indices,
) -> int:
    """List the rows of a range that may be within some lane's limit, and return their number.

    Bytes are added as bytes over a run of partitions. A sum that fills up only bounds less tightly.
    A batch is dropped after the first run that takes all its totals beyond the limits.
    """
    floor, gains, stop = load(scaling, 0), load(scaling, 1), start + n_rows
    most = scaled_excess(greatest(load(limits, 0), floor), floor, gains, spread(_MOST_IN_ALL))
    n_partitions, n_passed = len(first_slot) - 1, 0
    for first in range(start, stop, _BATCH):
        total_a = total_b = total_c = total_d = spread(np.uint16(0))
        own, done, is_open = slots[first // _BATCH], 0, True
        while is_open and done < n_partitions:
            a = b = c = d = spread(np.uint8(0))
            end = min(done + _PARTITIONS_IN_A_RUN, n_partitions)
            for partition in range(np.uint64(done), np.uint64(end)):
                base, at = first_slot[partition], np.uint64(partition * _BATCH)
                a = add_capped(a, load(screen, base + own[at]))
                b = add_capped(b, load(screen, base + own[at + np.uint64(1)]))
                c = add_capped(c, load(screen, base + own[at + np.uint64(2)]))
                d = add_capped(d, load(screen, base + own[at + np.uint64(3)]))
            total_a, total_b = add_capped(total_a, a), add_capped(total_b, b)
            total_c, total_d = add_capped(total_c, c), add_capped(total_d, d)
            best = least(least(total_a, total_b), least(total_c, total_d))
            done, is_open = end, any_marked(at_most(best, most))
        if is_open:
            for step, total in enumerate((total_a, total_b, total_c, total_d)):
                passed[n_passed] = first + step
                n_passed += any_marked(at_most(total, most)) & (first + step < stop)
    return n_passed


FAN_OUT = 4
GROUP = 64  # The rows in a group at the bottom of the index.
_PATIENCE = 8  # A screen is made after this many additions for each cell, about what it costs.
_BOUND_COST = 4  # Of each occupied cell, in additions of bytes.
_TOP: Any = np.intp(0)  # Of a heap. For a plain 0, Numba would compile `_sink` a second time.
_SLACK = 1e-9  # Far more than the rounding between a sum and its value.


@kernel
def fill_block(
    table: NDArray[Any],
    first_cell: Indices,
    scale: float,
    power: float,
    cells: Cells,
    out: Floats,
    lane_at: int,
    n_lanes: int,
    upright: bool,
    turned: bool,
) -> None:
    """Write the values of some rows with a tile: to ``out[row, lane]``, its mirror, or both."""
    square = np.empty((WIDTH, WIDTH))
    flat = square.reshape(-1)
    for start in range(0, len(cells), WIDTH):
        n_rows = min(WIDTH, len(cells) - start)
        for row in range(n_rows):
            total = zero_sum(table)
            for partition in range(cells.shape[1]):
                total = add(
                    total, load(table, first_cell[partition] + cells[start + row, partition])
                )
            store(square, row, total)
        if power == 1:  # Apart, so that the usual case is vectorised.
            for at in range(n_rows * WIDTH):
                flat[at] /= scale
        else:
            for at in range(n_rows * WIDTH):
                flat[at] = _value(flat[at], scale, power)
        if upright:
            for row in range(n_rows):
                line = out[start + row, lane_at:]
                for lane in range(n_lanes):
                    line[lane] = square[row, lane]
        if turned:
            for lane in range(n_lanes):
                line = out[lane_at + lane, start:]
                for row in range(n_rows):
                    line[row] = square[row, lane]


@kernel
def search(
    table: NDArray[Any],
    first_cell: Indices,
    scale: float,
    power: float,
    index: "Index",
    left_out: Indices,
    radius: float,
    nearest: bool,
    values: Floats,
    rows: Indices,
    n_found: Indices,
) -> None:
    """Find each lane's neighbours within a radius, depth first, nearest group first.

    If ``nearest``, each lane keeps a heap of as many as it has room for, and sorts it at the end.
    Otherwise it keeps those that fit, in any order, and counts them all.

    A search that goes on for long screens its rows, and scales the screen anew as the limits fall.
    From then on, a level whose bounds skip too few rows to repay them gets ever fewer bounds.
    """
    cells, ids, first_node, least_id, first_occupied, occupied, slots, first_slot, shifts = index
    n_lanes, room = len(left_out), values.shape[1]
    # A row gets in if it comes before (worst, worst_id). `limits` is that test, loosely, on sums.
    worst, worst_id = np.full(WIDTH, radius), np.full(WIDTH, len(ids))
    limits, sums = np.full((1, WIDTH), -np.inf), np.empty((1, WIDTH))
    for lane in range(n_lanes):
        limits[0, lane], n_found[lane] = _loose_sum(radius, scale, power), 0

    screen, scaling = np.empty((first_slot[-1], WIDTH), np.uint8), np.empty((2, WIDTH))
    n_seen, screen_at, is_screened = 0, _PATIENCE * len(table) // cells.shape[1], False
    passed = np.full(GROUP, 0)
    # For each level: the groups to open without bounds, in all and from now on.
    pause, resting = np.full(len(first_node), 0), np.full(len(first_node), 0)

    most_waiting = FAN_OUT * len(first_node)
    bounds, promise = np.empty((most_waiting, WIDTH)), np.full(most_waiting, 0.0)
    levels, groups = np.full(most_waiting, 0), np.full(most_waiting, 0)
    levels[0], top = len(first_node) - 1, 1  # Above the top level, which is small.
    while top:
        top -= 1
        level, group = levels[top], groups[top]
        if level < len(first_node) - 1:
            lowest_id, is_needed = least_id[first_node[level] + group], False
            for lane in range(n_lanes):
                if bounds[top, lane] <= limits[0, lane]:
                    value = _value(bounds[top, lane], scale, power)
                    if _before(value, lowest_id, worst[lane], worst_id[lane]):
                        is_needed = True
                        break
            if not is_needed:
                continue
        if level:
            base, n_below, profit = top, first_node[level] - first_node[level - 1], 0
            store(sums, 0, load(bounds, top))  # Children that get no bounds keep their parent's.
            for child in range(FAN_OUT * group, min(FAN_OUT * (group + 1), n_below)):
                node = first_node[level - 1] + child
                if not resting[level]:
                    begin, end = first_occupied[node], first_occupied[node + 1]
                    _bound(table, first_cell, occupied, begin, end, sums)
                    profit -= _BOUND_COST * (end - begin)
                if not any_marked(at_most(load(sums, 0), load(limits, 0))):
                    profit += GROUP * FAN_OUT ** (level - 1) * cells.shape[1]
                    continue
                total, slot = 0.0, top
                for lane in range(WIDTH):
                    total += sums[0, lane]
                total += least_id[node] * _SLACK / len(ids)
                while slot > base and promise[slot - 1] < total:
                    store(bounds, slot, load(bounds, slot - 1))
                    groups[slot], promise[slot] = groups[slot - 1], promise[slot - 1]
                    slot -= 1
                store(bounds, slot, load(sums, 0))
                levels[top], groups[slot], promise[slot] = level - 1, child, total
                top += 1
            if resting[level]:
                resting[level] -= 1
            elif is_screened:
                pause[level] = resting[level] = 0 if profit > 0 else 4 * pause[level] + 3
            continue

        start = GROUP * group
        if screen_at <= n_seen <= len(ids) // 2:
            fill_screen(table, first_cell, first_slot, shifts, limits, scaling, screen)
            screen_at, is_screened = 16 * n_seen + 1, True
        n_rows, n_seen = min(GROUP, len(ids) - start), n_seen + GROUP
        if is_screened:
            n_rows = pass_screen(screen, scaling, limits, first_slot, slots, start, n_rows, passed)
        for position in range(n_rows):
            at = passed[position] if is_screened else start + position
            lanes = zero_sum(table)
            for partition in range(cells.shape[1]):
                lanes = add(lanes, load(table, first_cell[partition] + cells[at, partition]))
            if not any_marked(at_most(lanes, load(limits, 0))):
                continue
            store(sums, 0, lanes)
            row = ids[at]
            for lane in range(n_lanes):
                if sums[0, lane] > limits[0, lane] or row == left_out[lane]:
                    continue
                value, size = _value(sums[0, lane], scale, power), n_found[lane]
                if not _before(value, row, worst[lane], worst_id[lane]):
                    continue
                if size < room:
                    values[lane, size], rows[lane, size] = value, row
                if size < room or not nearest:
                    n_found[lane] += 1
                    if not nearest or size + 1 < room:
                        continue
                    for hole in range(room // 2 - 1, -1, -1):
                        _sink(values, rows, lane, hole, room, values[lane, hole], rows[lane, hole])
                else:
                    _sink(values, rows, lane, _TOP, room, value, row)
                worst[lane], worst_id[lane] = values[lane, 0], rows[lane, 0]
                limits[0, lane] = _loose_sum(worst[lane], scale, power)
    for lane in range(n_lanes if nearest else 0):
        for size in range(room - 1, 0, -1):
            value, row = values[lane, size], rows[lane, size]
            values[lane, size], rows[lane, size] = values[lane, 0], rows[lane, 0]
            _sink(values, rows, lane, _TOP, size, value, row)


@kernel
def _bound(
    table: NDArray[Any],
    first_cell: Indices,
    occupied: NDArray[np.uint32],
    at: int,
    stop: int,
    out: Floats,
) -> None:
    """Add each partition's least term over the cells that a group occupies."""
    total = zero_sum(table)
    for partition in range(1, len(first_cell)):
        lowest, end = load(table, occupied[np.uint64(at)]), first_cell[partition]
        at += 1
        while at < stop and occupied[np.uint64(at)] < end:
            lowest = least(lowest, load(table, occupied[np.uint64(at)]))
            at += 1
        total = add(total, lowest)
    store(out, 0, total)


@kernel
def _sink(
    values: Floats, rows: Indices, lane: int, hole: int, size: int, value: float, row: int
) -> None:
    """Put an entry into a heap whose top is its worst, at or below a hole."""
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size:
            child += _before(
                values[lane, child],
                rows[lane, child],
                values[lane, child + 1],
                rows[lane, child + 1],
            )
        if _before(values[lane, child], rows[lane, child], value, row):
            break
        values[lane, hole], rows[lane, hole] = values[lane, child], rows[lane, child]
        hole = child
    values[lane, hole], rows[lane, hole] = value, row


@kernel
def _before(value: float, row: int, other_value: float, other_row: int) -> bool:
    return (value < other_value) | ((value == other_value) & (row < other_row))


@kernel
def _value(total: float, scale: float, power: float) -> float:
    mean = total / scale
    if power == 1:
        return mean
    if power == 2:
        return math.sqrt(mean)
    return float(mean ** (1 / power)) if power else math.exp(mean)


@kernel
def _loose_sum(value: float, scale: float, power: float) -> float:
    """Return a sum above all those that have this value or a lower one."""
    if power == 1:
        return value * scale * (1 + _SLACK)
    return float(value**power * (1 + _SLACK) if power else np.log(value) + _SLACK) * scale
