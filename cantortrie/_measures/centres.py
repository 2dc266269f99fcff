"""Flat partitions round sampled rows: Voronoi cells, and hyperspheres within them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._core.vectors import (
    WIDTH,
    at_most,
    greatest,
    least,
    load,
    spread,
    store,
    subtract_product,
    where,
)
from cantortrie._data.exact import nearest_float
from cantortrie._data.read import check_complete
from cantortrie._data.table import Column, Table
from cantortrie._forest.grow import Subsamples
from cantortrie._forest.keys import KeyScale, Space
from cantortrie._forest.splits import Cells, empty_cells

# The kernels that find each row's nearest centre.
#
# The answer is defined by summing squared differences in float64. Dot products in float32 are
# several times faster, so they go first, with a bound on their error; rows in doubt are redone.

AT_ONCE = 4  # Centres that share each load of the rows.

Floats = NDArray[np.float64]
Rough = NDArray[np.float32]


@kernel
def assign(
    points: Floats,
    tiles: Rough,
    lengths: Floats,
    centres: Floats,
    rough: Rough,
    half_squares: Rough,
    reach: Floats,
    radii: Floats,
    are_balls: bool,
    cells: Cells,
) -> None:
    """Write each point's cell in each partition.

    ``tiles`` (tile, column, lane) and ``rough`` (partition, centre, column) are the points and
    ``centres`` (partition, column, centre), moved near 0. ``lengths`` and ``reach`` bound their
    norms.
    """
    n_columns, n_centres = centres.shape[1:]
    rounding = 2 * (n_columns + 4) * 2.0**-24
    scores, winners = np.empty((2, WIDTH), dtype=np.float32), np.empty((1, WIDTH), dtype=np.uint32)
    squares = np.empty(n_centres)
    for partition in range(len(centres)):
        own, own_rough, own_halves = centres[partition], rough[partition], half_squares[partition]
        for tile in range(len(tiles)):
            _screen(tiles[tile], own_rough, own_halves, scores, winners)
            for lane in range(min(WIDTH, len(points) - tile * WIDTH)):
                row, winner = tile * WIDTH + lane, int(winners[0, lane])
                error = rounding * (lengths[row] + reach[partition]) ** 2 + 1e-30
                if not (scores[1, lane] - scores[0, lane] > error and lengths[row] < 1e15):
                    _square_distances(own, points[row], squares)
                    winner = 0
                    for centre in range(1, n_centres):
                        winner = centre if squares[centre] < squares[winner] else winner
                if are_balls:
                    square = 0.0
                    for column in range(n_columns):
                        square += (own[column, winner] - points[row, column]) ** 2
                    winner = winner if square <= radii[partition, winner] else n_centres
                cells[row, partition] = winner


@kernel
def find_radii(centres: Floats, radii: Floats) -> None:
    """Write each centre's squared distance to the nearest that differs, or -1 for a later copy."""
    squares, point = np.empty(len(radii)), np.empty(len(centres))
    for centre in range(len(radii)):
        for column in range(len(centres)):
            point[column] = centres[column, centre]
        _square_distances(centres, point, squares)
        radius = np.inf
        for other in range(len(radii)):
            if squares[other] > 0:
                radius = min(radius, squares[other])
            elif other < centre:
                radius = -1.0
        radii[centre] = radius


@kernel
def _square_distances(centres: Floats, point: Floats, squares: Floats) -> None:
    for centre in range(len(squares)):
        squares[centre] = 0
    for column in range(len(centres)):
        value = point[column]
        for centre in range(len(squares)):
            squares[centre] += (centres[column, centre] - value) ** 2


@kernel
def _screen(
    tile: Rough, centres: Rough, half_squares: Rough, scores: Rough, winners: NDArray[np.uint32]
) -> None:
    """Find the two least of |c|²/2 - x·c for each row x of a tile, and the first's centre c."""
    state = spread(np.float32(np.inf)), spread(np.float32(np.inf)), spread(np.uint32(0))
    for first in range(0, len(centres), AT_ONCE):
        a, b = np.uint64(first), np.uint64(first + 1)
        c, d = np.uint64(first + 2), np.uint64(first + 3)
        sum_a, sum_b = spread(half_squares[a]), spread(half_squares[b])
        sum_c, sum_d = spread(half_squares[c]), spread(half_squares[d])
        for column in range(len(tile)):
            values = load(tile, column)
            sum_a = subtract_product(sum_a, values, spread(centres[a, column]))
            sum_b = subtract_product(sum_b, values, spread(centres[b, column]))
            sum_c = subtract_product(sum_c, values, spread(centres[c, column]))
            sum_d = subtract_product(sum_d, values, spread(centres[d, column]))
        state = _rank(_rank(_rank(_rank(state, sum_a, a), sum_b, b), sum_c, c), sum_d, d)
    store(scores, 0, state[0])
    store(scores, 1, state[1])
    store(winners, 0, state[2])


@kernel
def _rank(state: tuple[Any, Any, Any], scores: Any, centre: np.uint64) -> tuple[Any, Any, Any]:
    best, second, winner = state
    winner = where(at_most(best, scores), winner, spread(np.uint32(centre)))
    return least(best, scores), least(second, greatest(best, scores)), winner


_PRODUCTS_IN_A_JOB = 2**29
_MOST_ROWS_IN_A_JOB = 2048
_FAR = 1e150  # Squares of this can still be added.


class _Prepared(NamedTuple):
    """The centres as `assign` takes them: divided by 2**power, and for screening less middle."""

    power: int
    middle: Floats
    centres: Floats
    radii: Floats
    rough: NDArray[np.float32]
    half_squares: NDArray[np.float32]
    reach: Floats


@dataclass(frozen=True, eq=False)
class Centres:
    """Each partition gives a row the nearest of its centres, or the first of those that tie.

    With ``are_balls``, a row beyond that centre's radius gets one further cell: none.

    Attributes
    ----------
    points : ndarray of shape (n_points, n_columns)
        The rows that are a centre in any partition.
    samples : ndarray of shape (n_partitions, n_centres)
        Positions in ``points``.
    """

    space: Space
    points: Floats
    samples: NDArray[np.int64]
    are_balls: bool

    @classmethod
    def of(cls, space: Space, sampled: Table, subsamples: Subsamples, are_balls: bool) -> "Centres":
        """Place the centres. ``sampled`` holds the rows ``subsamples.rows``."""
        check_memory(
            12 * subsamples.samples.size * len(space.axes), "the centres", "Lower max_samples"
        )
        return cls(space, _coordinates(space, sampled), subsamples.samples, are_balls)

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of cells in each partition."""
        return np.full(len(self.samples), self.samples.shape[1] + self.are_balls)

    @property
    def sample_size(self) -> int:
        """The number of centres in each partition."""
        return int(self.samples.shape[1])

    def cells(self, table: Table, workers: Workers) -> Cells:
        """Return each row's cell in each partition."""
        check_numeric(self.space, table)
        ready = self._prepared
        cells = empty_cells(len(table), self.sizes)

        def place(rows: slice) -> None:
            with np.errstate(over="ignore"):  # Such rows are clipped, or found in doubt.
                points = _scaled(_coordinates(self.space, table.take(rows)), ready.power)
                padded = np.zeros((-(-len(points) // WIDTH) * WIDTH, points.shape[1]), np.float32)
                padded[: len(points)] = points - ready.middle
            tiles = padded.reshape(-1, WIDTH, points.shape[1]).transpose(0, 2, 1).copy()
            lengths = np.linalg.norm(points - ready.middle, axis=1)
            assign(
                points, tiles, lengths, ready.centres, ready.rough, ready.half_squares,
                ready.reach, ready.radii, self.are_balls, cells[rows],
            )  # fmt: skip

        size = min(_PRODUCTS_IN_A_JOB // ready.centres.size, _MOST_ROWS_IN_A_JOB) // WIDTH * WIDTH
        workers.run(place, spans(len(table), max(size, WIDTH)), "Placing rows")
        return cells

    @cached_property
    def _prepared(self) -> _Prepared:
        """Scale by a power of two, which is exact, so that no square overflows or vanishes."""
        varying = self.points[:, (self.points != self.points[0]).any(axis=0)]
        power = math.frexp(np.abs(varying).max(initial=0))[1]
        points = _scaled(self.points, power)
        middle = np.median(points, axis=0)
        centres = points[self.samples].transpose(0, 2, 1).copy()
        radii = np.empty(self.samples.shape)
        for partition, own in zip(centres, radii, strict=True):
            find_radii(partition, own)
        moved, padding = points - middle, [(0, 0), (0, -self.sample_size % AT_ONCE)]
        rough = np.pad(moved.astype(np.float32)[self.samples], [*padding, (0, 0)])
        squares = (moved**2).sum(axis=1)[self.samples]
        # Later copies of a centre can never win, and would only put rows in doubt.
        halves = np.where(radii < 0, np.inf, squares / 2).astype(np.float32)
        halves = np.pad(halves, padding, constant_values=np.inf)
        return _Prepared(power, middle, centres, radii, rough, halves, np.sqrt(squares.max(axis=1)))


def _scaled(points: Floats, power: int) -> Floats:
    return np.asarray(np.ldexp(points, -power).clip(-_FAR, _FAR))


def check_numeric(space: Space, table: Table, argument: str = "X") -> None:
    """Refuse categories and gaps, which have no distance. A blank fitted column is ignored."""
    for field, column in zip(space.schema.fields, table.columns, strict=True):
        try:
            if not field.blank:
                check_complete(column, argument)
        except ValueError as error:
            raise ValueError(
                f"{error}. Voronoi cells and hyperspheres are numeric; partition='tree' takes "
                "categories and gaps"
            ) from None


def _coordinates(space: Space, table: Table) -> Floats:
    return np.stack(list(map(_coordinate, space.axes, table.columns)), axis=1)


def _coordinate(scale: KeyScale, column: Column) -> Floats:
    """Measure large integers and dates from their least value, which keeps near ones apart."""
    values = column.values
    if scale.low is None:
        return np.zeros(len(values))
    if not scale.unit:
        return (
            np.array(list(map(nearest_float, values))) if values.dtype == object else values * 1.0
        )
    least = int((scale.low - scale.origin) / scale.unit)
    if not scale.counts_whole_units(values):
        steps = np.array([nearest_float(n) for n in scale.steps(values) - least])
        return np.asarray(steps * float(scale.unit))
    keys = scale.keys(column)
    # In halves, since the whole difference may overflow.
    steps = 2.0 * ((keys >> 1) - (least >> 1)) + ((keys & 1) - (least & 1))
    return np.asarray(steps * float(scale.unit))
