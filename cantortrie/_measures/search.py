"""Rows in an order that keeps like ones together, in nested groups that a search can skip."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._core.vectors import WIDTH
from cantortrie._forest.splits import Cells
from cantortrie._measures.engine import (
    FAN_OUT,
    GROUP,
    CellPairValues,
    Floats,
    Indices,
    fill_block,
    search,
    slot_layout,
    slots_of,
)

ADDITIONS_IN_A_JOB = 2**23  # Of vectors: some tens of milliseconds.


def check_matrix(n_rows: int, n_columns: int) -> None:
    """Refuse a dense matrix that cannot fit in memory."""
    check_memory(
        8 * n_rows * n_columns,
        f"a {n_rows:,} × {n_columns:,} matrix",
        "kneighbors and radius_neighbors need no matrix; or ask for it in blocks",
    )


def matrix(
    pair_values: CellPairValues, rows: Cells, columns: Cells | None, workers: Workers
) -> NDArray[np.float64]:
    """Return the matrix. Without ``columns`` it is square, and half of it is computed."""
    is_square = columns is None
    columns = rows if columns is None else columns
    check_matrix(len(rows), len(columns))
    out = np.empty((len(rows), len(columns)))
    # Each tile costs a table, so the shorter side is the one that is cut into tiles.
    tiles_are_rows = len(rows) <= len(columns)
    tiled, streamed = (rows, columns) if tiles_are_rows else (columns, rows)

    def fill_tiles(tiles: slice) -> None:
        table = pair_values.empty_table()
        for start in range(tiles.start, tiles.stop, WIDTH):
            tile = tiled[start : start + WIDTH]
            pair_values.fill(tile, table)
            fill_block(
                table, pair_values.first_cell, pair_values.scale, pair_values.power,
                streamed[: start + WIDTH] if is_square else streamed, out, start, len(tile),
                is_square or not tiles_are_rows, tiles_are_rows,
            )  # fmt: skip

    tiles_in_a_job = max(1, ADDITIONS_IN_A_JOB // (streamed.size + int(pair_values.first_cell[-1])))
    # In a square, the last tiles cost most. Doing them first lets the threads finish together.
    workers.run(fill_tiles, spans(len(tiled), WIDTH * tiles_in_a_job)[::-1], "Comparing rows")
    return out


_PARTS_A_ROUND = 16  # How far a block is cut before its parts get landmarks of their own.
_ROWS_AT_ONCE = 2**16


class Index(NamedTuple):
    """Level 0 groups each `GROUP` consecutive rows, and each level above `FAN_OUT` groups."""

    cells: Cells  # Of the rows, in order.
    ids: NDArray[np.intp]
    first_node: NDArray[np.intp]  # Where each level's groups start, and their number.
    least_id: NDArray[np.intp]  # In each group, which settles whether it can win a tie.
    first_occupied: NDArray[np.int64]
    occupied: NDArray[np.uint32]  # Each group's cells, as rising positions in a table.
    slots: NDArray[np.uint8]  # With the next two, the rows as a screen takes them.
    first_slot: NDArray[np.intp]
    shifts: NDArray[np.intp]

    @classmethod
    def of(cls, pair_values: CellPairValues, cells: Cells, workers: Workers) -> "Index":
        """Index some rows, in O(n log n) time."""
        ids = compact_order(pair_values, cells, workers)
        cells, size = cells[ids], GROUP
        least_ids: list[NDArray[np.intp]] = []
        sizes, occupied = [], []
        while not least_ids or len(least_ids[-1]) > FAN_OUT:
            least_ids.append(np.minimum.reduceat(ids, np.arange(0, len(ids), size)))
            for rows in spans(len(ids), max(size, _ROWS_AT_ONCE)):
                n_groups = -(-(rows.stop - rows.start) // size)
                room = min(cells[rows].size, n_groups * int(pair_values.first_cell[-1]))
                found, counts = np.empty(room + 1, np.uint32), np.zeros(n_groups, np.int64)
                _list_occupied(cells[rows], pair_values.first_cell, size, found, counts)
                sizes.append(counts)
                occupied.append(found[: counts.sum()].copy())
            size *= FAN_OUT
        first_slot, shifts = slot_layout(pair_values.first_cell)
        return cls(
            cells, ids, np.cumsum([0, *map(len, least_ids)]), np.concatenate(least_ids),
            np.append(0, np.cumsum(np.concatenate(sizes))), np.concatenate(occupied),
            slots_of(cells, shifts), first_slot, shifts,
        )  # fmt: skip


def compact_order(pair_values: CellPairValues, cells: Cells, workers: Workers) -> NDArray[np.intp]:
    """Order rows so that each aligned run of `WIDTH` times a power of two is compact.

    Rows get coordinates from their dissimilarity to a tile of landmarks, and are halved along the
    main direction of those, again and again. The order affects speed, and never a result.
    """
    order = np.arange(len(cells))

    def cut_up(block: slice) -> list[slice]:
        ids = order[block]
        rows = cells[ids]
        landmarks = rows[np.linspace(0, len(rows) - 1, WIDTH, dtype=np.intp)]
        places = matrix(pair_values, rows, landmarks, ALONE).astype(np.float32)
        smallest = WIDTH if len(ids) <= _PARTS_A_ROUND**2 * 4 else len(ids) // _PARTS_A_ROUND
        waiting, parts = [(0, len(ids))], []
        while waiting:
            start, stop = waiting.pop()
            if stop - start <= smallest:
                parts.append(slice(block.start + start, block.start + stop))
                continue
            half = 1 << (stop - start - 1).bit_length() - 1
            moved = np.argpartition(_along_main_direction(places[start:stop]), half) + start
            ids[start:stop], places[start:stop] = ids[moved], places[moved]
            waiting += [(start, start + half), (start + half, stop)]
        return parts

    blocks = [slice(0, len(cells))]
    if len(cells) < _ROWS_AT_ONCE:  # Too quick to need a bar for each round.
        workers = Workers(workers.n_jobs)
    while blocks := [block for block in blocks if block.stop - block.start > WIDTH]:
        blocks = [part for parts in workers.map(cut_up, blocks, "Ordering rows") for part in parts]
    return order


@kernel
def _along_main_direction(places: NDArray[np.float32]) -> NDArray[np.float32]:
    """Project points on their first principal axis, found roughly from a sample."""
    step = len(places) // 128 + 1
    centre, direction = np.zeros(WIDTH), np.zeros(WIDTH)
    for row in range(0, len(places), step):
        for lane in range(WIDTH):
            centre[lane] += places[row, lane] / ((len(places) - 1) // step + 1)
    for lane in range(WIDTH):
        direction[lane] = places[0, lane] - centre[lane]
    for _ in range(3):
        better = np.zeros(WIDTH)
        for row in range(0, len(places), step):
            length = 0.0
            for lane in range(WIDTH):
                length += (places[row, lane] - centre[lane]) * direction[lane]
            for lane in range(WIDTH):
                better[lane] += (places[row, lane] - centre[lane]) * length
        direction = better
    lengths = np.empty(len(places), dtype=np.float32)
    for row in range(len(places)):
        length = 0.0
        for lane in range(WIDTH):
            length += (places[row, lane] - centre[lane]) * direction[lane]
        lengths[row] = length
    return lengths


@kernel
def _list_occupied(
    cells: Cells,
    first_cell: NDArray[np.intp],
    size: int,
    found: NDArray[np.uint32],
    counts: NDArray[np.int64],
) -> None:
    marked, n_found = np.zeros(first_cell[-1], dtype=np.uint8), 0
    for group in range(len(counts)):
        for row in range(group * size, min((group + 1) * size, len(cells))):
            for partition in range(cells.shape[1]):
                marked[np.uint64(first_cell[partition] + cells[row, partition])] = 1
        counts[group] = -n_found
        for cell in range(len(marked)):
            found[np.uint64(n_found)] = cell
            n_found += marked[cell]
            marked[cell] = 0
        counts[group] += n_found


Pairs = tuple[Indices, Indices, Floats]  # Queries, fitted rows, and their values.

_FIRST_ROOM = 1024


@dataclass(frozen=True, eq=False)
class Search:
    """Some queries, in compact tiles, against the indexed rows."""

    pair_values: CellPairValues
    index: Index
    cells: Cells
    ids: Indices
    left_out: Indices  # For each query, the fitted row that it may not find, or -1.
    workers: Workers

    @classmethod
    def of(
        cls,
        pair_values: CellPairValues,
        index: Index,
        queries: Cells | Index | None,
        workers: Workers,
        left_out: Indices | None = None,
    ) -> "Search":
        """Prepare a search. Without queries, each indexed row looks among the others."""
        if queries is None:
            queries, left_out = index, np.arange(len(index.ids))
        if isinstance(queries, Index):  # They are in order already.
            cells, ids = queries.cells, queries.ids
        else:
            ids = compact_order(pair_values, queries, workers)
            cells = queries[ids]
        left_out = np.full(len(ids), -1) if left_out is None else left_out[ids]
        return cls(pair_values, index, cells, ids, left_out, workers)

    def nearest(self, k: int) -> tuple[Floats, Indices]:
        """Return the values and positions of each query's k nearest rows, ties to the lower."""
        n_queries = len(self.ids)
        check_memory(16 * n_queries * k, f"{k:,} neighbours of {n_queries:,} rows", "Ask for fewer")
        values, rows = np.empty((n_queries, k)), np.empty((n_queries, k), dtype=np.intp)

        def search_job(job: slice) -> None:
            for tile, table in self._tiles(job):
                ids = self.ids[tile]
                values[ids], rows[ids], _ = self._search(tile, table, np.inf, True, k)

        self.workers.run(search_job, self._jobs(32), "Finding neighbours")
        return values, rows

    def within(self, radius: float) -> Iterator[Pairs]:
        """Yield the pairs within a radius, in chunks. A query's pairs lie together, unsorted."""

        def search_job(job: slice) -> Pairs:
            room, found = _FIRST_ROOM, []
            for tile, table in self._tiles(job):
                values, rows, n_found = self._search(tile, table, radius, False, room)
                if n_found.max() > room:
                    room = min(2 * int(n_found.max()), len(self.index.ids))
                    values, rows, n_found = self._search(tile, table, radius, False, room)
                kept = np.arange(room) < n_found[:, None]
                found.append((np.repeat(self.ids[tile], n_found), rows[kept], values[kept]))
            queries, rows, values = map(np.concatenate, zip(*found, strict=True))
            return queries, rows, values

        # Few tiles a job, since every pair may be within the radius.
        return self.workers.map(search_job, self._jobs(4), "Finding neighbours")

    def _jobs(self, most_tiles: int) -> list[slice]:
        # Sized for the worst case, in which no group can be skipped.
        n_tiles = (
            2 * ADDITIONS_IN_A_JOB // (self.index.cells.size + int(self.pair_values.first_cell[-1]))
        )
        return spans(len(self.ids), WIDTH * min(max(n_tiles, 2), most_tiles))

    def _tiles(self, job: slice) -> Iterator[tuple[slice, NDArray[np.generic]]]:
        table = self.pair_values.empty_table()
        for start in range(job.start, job.stop, WIDTH):
            tile = slice(start, start + WIDTH)
            self.pair_values.fill(self.cells[tile], table)
            yield tile, table

    def _search(
        self, tile: slice, table: NDArray[np.generic], radius: float, nearest: bool, room: int
    ) -> tuple[Floats, Indices, Indices]:
        pair_values, left_out = self.pair_values, self.left_out[tile]
        shape = len(left_out), room
        found = np.empty(shape), np.empty(shape, dtype=np.intp), np.empty(shape[0], dtype=np.intp)
        search(
            table, pair_values.first_cell, pair_values.scale, pair_values.power,
            self.index, left_out, radius, nearest, *found,
        )  # fmt: skip
        return found
