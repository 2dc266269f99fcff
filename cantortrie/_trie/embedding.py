"""`Embedding`, the public face of a grid."""

from collections.abc import Hashable
from fractions import Fraction
from typing import Any, Self

from cantortrie._core.checks import check_integer
from cantortrie._core.limits import MAX_LEVELS
from cantortrie._data.exact import exact
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Field
from cantortrie._data.units import to_value
from cantortrie._tree.box import Box
from cantortrie._trie.grid import Grid, grid_around, grid_from_bounds
from cantortrie._trie.words import WordGrid


class Embedding:
    """The exact map from the points of a box to infinite words.

    Each column is cut into ``base`` equal cells, each of those again, and so on. Cells are closed
    on the right. The digits of the columns interleave, so one level has a symbol for each column.
    A float stands for the decimal that it prints as.

    Parameters
    ----------
    bounds : list of pairs, or mapping from column name to pair
        The least and greatest value of each column: numbers, dates or durations.
    base : int
        From 2 to 36. The symbols are ``0-9a-z``.

    Examples
    --------
    >>> import cantortrie as ct
    >>> embedding = ct.Embedding([(0, 1), (0, 10)])
    >>> embedding.encode([[0.3, 5]], levels=3)
    ['001101']
    >>> embedding.cell("0011")
    Box(x0 in (0.25, 0.5], x1 in (2.5, 5])
    """

    def __init__(self, bounds: Any, *, base: int = 2) -> None:
        # The package's own modules pass a finished grid.
        self._grid = bounds if isinstance(bounds, Grid) else grid_from_bounds(bounds, base)

    @classmethod
    def from_data(cls, X: Any, *, bounds: Any = None, base: int = 2) -> Self:
        """Make the embedding of some data, keeping its column names.

        Parameters
        ----------
        X : array, list of rows or data frame
        bounds : pair, list of pairs or mapping, optional
            By default, each column's least and greatest value.
        base : int
        """
        return cls(grid_around(read_numeric(X), bounds, base))

    def export_state(self) -> Grid:
        """Return the grid. This is not public."""
        return self._grid

    @property
    def base(self) -> int:
        """The number of symbols."""
        return self._grid.base

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names of the columns; ``x0``, ``x1``, ... if the data had none."""
        return self._grid.schema.names

    @property
    def bounds(self) -> tuple[tuple[Any, Any], ...]:
        """The exact pair (low, high) of each column."""
        pairs = zip(self._grid.axes, self._grid.schema.fields, strict=True)
        return tuple(
            (_exact_bound(axis.low, field), _exact_bound(axis.high, field)) for axis, field in pairs
        )

    def encode(self, X: Any, levels: int) -> list[str]:
        """Return the first levels of each point's word.

        Parameters
        ----------
        X : array, list of rows or data frame
            Points within the bounds.
        levels : int
        """
        depth = check_integer(levels, "levels", 0, MAX_LEVELS) * self._grid.level_length
        if (only := self._grid.encode_one(X, depth)) is not None:
            return [only]
        table = self._grid.read(X, "X")
        self._grid.check_inside(table, "X")
        words = map(self._grid.decode, self._grid.encode(table, depth).tolist())
        return list(map(self._grid.cut, words))

    def cell(self, word: str) -> Box:
        """Return the box of the points whose words start with ``word``."""
        return self._grid.cell(self._grid.read_cell(word))

    def __eq__(self, other: object) -> bool:
        return self._grid == other._grid if isinstance(other, Embedding) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._grid)

    def __repr__(self) -> str:
        if isinstance(self._grid, WordGrid):
            return f"<Embedding of words in {self._grid.letters!r}>"
        named = self._grid.schema.named
        bounds = dict(zip(self.columns, self.bounds, strict=True)) if named else list(self.bounds)
        return f"Embedding({bounds}, base={self.base})"


def _exact_bound(quantity: Fraction, field: Field) -> Any:
    """Convert a bound to the simplest type that holds it exactly."""
    value = to_value(quantity, field)
    if field.time_zone:
        import pandas as pd

        return pd.Timestamp(value, tz="UTC").tz_convert(field.time_zone)
    if field.kind == "number" and quantity.denominator == 1 and abs(quantity) < 2**64:
        return int(quantity)
    return value if field.kind != "number" or exact(value) == quantity else quantity
