"""`Embedding`, the public face of a grid, and the reverse map from given words to points."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_integer, counted
from cantortrie._core.jobs import spans
from cantortrie._core.limits import MAX_LEVELS, check_memory, check_shape
from cantortrie._data.exact import Array, exact
from cantortrie._data.labels import check_same_order, is_one_label, read_labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Column, Field, StoredType, Table
from cantortrie._data.units import to_value
from cantortrie._tree.box import Box
from cantortrie._tree.store import check_word
from cantortrie._trie.build import Ordering, TrieStore
from cantortrie._trie.digits import SAME_POINT, SYMBOLS, parse_digits
from cantortrie._trie.grid import Grid, grid_around, grid_from_bounds

Digits = NDArray[np.uint8]  # Of shape (n_words, word_length).

_FINEST_FLOAT = 2**51  # With a larger denominator, rounding could move a point out of its cell.
_SYMBOLS_AT_ONCE = 2**22  # Bounds the temporary arrays that compare neighbouring words, at 4 MiB.
# For `bytes.translate`. A byte that is no symbol becomes 255, which is beyond every base.
_DIGIT_OF_BYTE = bytes(SYMBOLS.find(chr(byte).lower()) % 256 for byte in range(256))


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
        return [word.decode() for word in self._grid.encode(table, depth).tolist()]

    def cell(self, word: str) -> Box:
        """Return the box of the points whose words start with ``word``."""
        check_word(word, self._grid.alphabet)
        return self._grid.cell(word)

    def __eq__(self, other: object) -> bool:
        return self._grid == other._grid if isinstance(other, Embedding) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._grid)

    def __repr__(self) -> str:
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


@dataclass(frozen=True, eq=False)
class WordGrid(Grid):
    """The grid of `CantorTrie.from_words`: one column on (0, 1), where words stand for points.

    In base b, a word stands for the point 1 / (b (b + 1)) of the way into its cell. That point's
    symbols are the word's, then 0, and then 0 and the last symbol in turn for ever. It is thus far
    from a border at every depth, and no other word of any length has the same point. Saved tries
    rely on this choice.
    """

    word_length: int

    def as_points(self, X: Any, argument: str) -> Any:
        """Turn one word or several into points, and leave all else as it is."""
        is_one = is_one_label(X)
        if not is_one and (hasattr(X, "columns") or not hasattr(X, "__getitem__")):
            return X
        first: Any = X if is_one else next(iter(X), None)
        if not isinstance(first.as_py() if hasattr(first, "as_py") else first, str | bytes):
            return X
        texts = _read_texts([X] if is_one else X, argument)
        digits = _read_digits(texts, self, argument)
        if digits.shape[1] != self.word_length:
            raise ValueError(
                f"{argument}, position 0: {_quote(texts[0])} has "
                f"{counted(digits.shape[1], 'symbol')}, but the trie's words have "
                f"{self.word_length:,}. For the rows that start with a word, use trie[word]"
            )
        return _points_of_words(self, texts, digits)


def store_of_words(words: Any, labels: Any, base: int) -> TrieStore:
    """Build the store whose rows have the given words, which are all of one length."""
    grid = grid_from_bounds((0, 1), base)
    if isinstance(words, str | bytes):
        raise TypeError(
            f"words must be a list of words, not one string; for one word, use [{_quote(words)}]"
        )
    texts = _read_texts(words, "words")
    digits = _read_digits(texts, grid, "words")
    grid = WordGrid(grid.schema, grid.axes, grid.base, digits.shape[1])
    check_same_order(words, labels, "labels")
    classes, table = read_labels(labels, len(texts)), _points_of_words(grid, texts, digits)
    # The digits of fractions are slow to compute, so those are sorted by the given words.
    ordering = _sort_words(grid, digits) if table.columns[0].values.dtype == object else None
    return TrieStore.build(grid, table, classes, ordering=ordering)


def _read_texts(words: Any, argument: str) -> list[str]:
    """Read a list, an array or a series of words as a list of strings."""
    is_table = hasattr(words, "columns") or getattr(words, "ndim", 1) != 1
    if is_table or is_one_label(words) or isinstance(words, Mapping | Set):
        raise TypeError(
            f"{argument} must be a list, a one-dimensional array or a series of strings, "
            f"not {type(words).__name__}"
        )
    if hasattr(words, "__len__"):
        check_shape(len(words), 1, argument)
    to_list = next((name for name in ("to_pylist", "tolist") if hasattr(words, name)), None)
    texts = getattr(words, to_list)() if to_list else list(words)
    if not texts:
        raise ValueError(f"{argument} has no words")
    if set(map(type, texts)) != {str}:
        for position, text in enumerate(texts):
            if not isinstance(text, str | bytes):
                raise TypeError(
                    f"{argument}, position {position}: a word must be a string such as '01', "
                    f"not {text!r}"
                )
        texts = [text.decode("latin-1") if isinstance(text, bytes) else text for text in texts]
    return list(texts)


def _read_digits(texts: list[str], grid: Grid, argument: str) -> Digits:
    """Check the words' symbols and lengths, and return their digits."""
    length = len(texts[0])
    if len(set(map(len, texts))) > 1:
        position, text = next(pair for pair in enumerate(texts) if len(pair[1]) != length)
        raise ValueError(
            f"{argument}, position {position}: {_quote(text)} has the length {len(text):,}, but "
            f"the word at position 0 has {counted(length, 'symbol')}. All must be of one length"
        )
    if not 0 < length <= MAX_LEVELS:
        raise ValueError(
            f"{argument}, position 0: a word must have from 1 to {MAX_LEVELS:,} symbols, "
            f"not {length:,}"
        )
    # Each symbol is copied three times: joined, encoded and translated.
    check_memory(3 * length * len(texts), f"reading {len(texts):,} words", "Use fewer")
    codes = "".join(texts).encode("ascii", "replace").translate(_DIGIT_OF_BYTE)
    digits = np.frombuffer(codes, dtype=np.uint8)
    if digits.max() >= grid.base:
        position, offset = divmod(int((digits >= grid.base).argmax()), length)
        raise ValueError(
            f"{argument}, position {position}: {_quote(texts[position])} has the foreign symbol "
            f"{texts[position][offset]!r} at index {offset}; the symbols of base {grid.base} "
            f"are {grid.alphabet}"
        )
    return digits.reshape(len(texts), length)


def _quote(word: str | bytes) -> str:
    """Quote a word for a message, cutting one that would not fit on a line."""
    return repr(word) if len(word) <= 80 else f"{word[:40]!r}..."


def _points_of_words(grid: Grid, texts: list[str], digits: Digits) -> Table:
    """Make the words' points: floats where those are fine enough, and else fractions."""
    base = grid.base
    parts = base * (base + 1)
    denominator = parts * base ** digits.shape[1]
    values: Array
    if denominator <= _FINEST_FLOAT:
        values = (_pack(digits, base) * parts + 1) / denominator
    else:
        points = (Fraction(parse_digits(text, base) * parts + 1, denominator) for text in texts)
        values = np.fromiter(points, dtype=object, count=len(texts))
    field = Field(grid.schema.names[0], source=StoredType(values.dtype))
    return Table((Column(field, values),), grid.schema.named)


def _pack(digits: Digits, radix: int) -> NDArray[np.int64]:
    """Read each row of digits as one integer."""
    weights = radix ** np.arange(digits.shape[1], dtype=np.int64)[::-1]
    return np.asarray(np.einsum("ij,j->i", digits, weights))


def _sort_words(grid: Grid, digits: Digits) -> Ordering:
    """Sort words that are longer than a key, by their digits."""
    n_rows, length = digits.shape
    rows = np.argsort(digits.view(f"S{length}").ravel(), kind="stable")
    shared = np.full(n_rows, -1, dtype=np.int32)
    for part in spans(n_rows - 1, _SYMBOLS_AT_ONCE // length):
        neighbours = digits[rows[part.start : part.stop + 1]]
        differs = neighbours[1:] != neighbours[:-1]
        shared[1:][part] = np.where(differs.any(axis=1), differs.argmax(axis=1), SAME_POINT)
    keys = _pack(digits[:, : grid.window], 2**grid.symbol_bits)
    return Ordering(rows.astype(np.int32), keys[rows], shared)
