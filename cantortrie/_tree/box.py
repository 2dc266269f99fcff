"""`Box`: a cell or a region in the data's own units, with one condition for each column."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.exact import Array, comparable, exact, limit
from cantortrie._data.read import read_some
from cantortrie._data.table import Column, Field, Schema, StoredType, reads_as_number
from cantortrie._data.units import as_written, roundest, to_text, to_value
from cantortrie._tree.export import Among, Filter, Limit, PandasQuery, Selection, Sql

_CATEGORIES_SHOWN = 6  # A printed box counts the rest, to stay on one line. A rule names them all.

# For `StoredValues`, which rounds the borders that are printed.
_LEEWAY = Fraction(1, 10)  # How far a cut with no value nearby may move, in widths of its cell.
_MOST_EXTRA_DIGITS = 20  # More than the 17 that tell any two floats apart.
_MOST_REMEMBERED = 2**16  # Bounds the memory of the cache of rounded cuts.


@dataclass(frozen=True, repr=False)
class Box:
    """A part of the data's space, with one condition for each column.

    A cell, from `Node.cell` or `Embedding.cell`, is bounded. It is closed above and open below,
    except that it holds a column's lower bound. A border that has many digits is printed to a
    thousandth of the box's width, or further if a stored row would change sides. A region, from
    `compare`, has no bounds, and means just what its rule says.

    Attributes
    ----------
    conditions : tuple
        One for each column. Each has a ``name``, and prints readably.
    named : bool
        Whether the names came from a data frame, so that a frame's columns are matched by name.
    is_bounded : bool
        Whether the ends that are not cuts limit the box too.

    Examples
    --------
    >>> import cantortrie as ct
    >>> box = ct.Embedding([(0, 1), (0, 10)]).cell("101")
    >>> print(box)
    x0 in (0.75, 1], x1 in [0, 5]
    >>> box.low.tolist(), box.high.tolist()
    ([0.75, 0.0], [1.0, 5.0])
    """

    conditions: tuple[Condition, ...]
    named: bool = dataclasses.field(default=False, compare=False)
    is_bounded: bool = True

    @property
    def low(self) -> NDArray[Any]:
        """The lower end in each column: the nearest float, or a date or duration."""
        return _to_array([to_value(part.low, part.field) for part in intervals(self, "low")])

    @property
    def high(self) -> NDArray[Any]:
        """The upper end in each column: the nearest float, or a date or duration."""
        return _to_array([to_value(part.high, part.field) for part in intervals(self, "high")])

    def rule(self) -> str:
        """Write the box as a rule, leaving out the columns that it does not narrow.

        In a node's cell, each cut is the roundest number that keeps every stored row on its side.
        New points may lie between that and the true border, which `contains` uses.
        """
        return " and ".join(self.clauses()) or "everywhere"

    def clauses(self) -> tuple[str, ...]:
        """Return the parts of the rule, one for each column that the box narrows."""
        return tuple(filter(None, (part.rule() for part in self.conditions)))

    def contains(self, X: Any) -> NDArray[np.bool_]:
        """Tell exactly which points lie in the box.

        Parameters
        ----------
        X : array, list of rows, data frame or one point
            If the box is `named`, a frame needs only the columns that limit the box, in any order,
            and its other columns are not read. Otherwise columns are matched by position.

        Returns
        -------
        ndarray of bool, one for each point
        """
        filters = filters_of(self)
        schema = Schema(tuple(each.field for each in filters), self.named)
        # Only the columns that limit the box are read, so a frame may lack the others.
        wanted = [position for position, each in enumerate(filters) if not each.takes_all]
        n_rows, columns = read_some(X, "X", schema, wanted)
        inside = np.ones(n_rows, dtype=bool)
        for position, column in zip(wanted, columns, strict=bool(n_rows)):
            inside &= filters[position].passes(column)
        return inside

    def to_query(self) -> str:
        """Write the box for `pandas.DataFrame.query`, to select the rows that it `contains`.

        Raises
        ------
        ValueError
            If a query cannot name one of the columns, as when a name holds a line break.
        """
        return PandasQuery().write(Selection(filters_of(self)))

    def to_sql(self) -> str:
        """Write the box as the condition of an SQL ``WHERE`` clause.

        It selects the rows that the box `contains` from a table written by
        `pandas.DataFrame.to_sql`, where a duration is a count of its column's unit and a date is
        cut to microseconds.
        """
        return Sql().write(Selection(filters_of(self)))

    def narrowed_from(self, outer: Box) -> tuple[Condition, ...]:
        """Return the conditions in which this box differs from one that holds it."""
        pairs = zip(self.conditions, outer.conditions, strict=True)
        return tuple(own for own, other in pairs if own != other)

    def __str__(self) -> str:
        return ", ".join(map(str, self.conditions)) if self.is_bounded else self.rule()

    def __repr__(self) -> str:
        return f"Box({self})"


@dataclass(frozen=True)
class Interval:
    """The range (low, high] of a column of numbers, dates, durations or booleans.

    Attributes
    ----------
    low, high : Fraction
        The exact ends.
    low_is_cut, high_is_cut : bool
        Whether each end comes from a cut. If not, it is the column's bound. The lower bound
        belongs to the range, unlike a lower cut.
    missing : bool or None
        Whether the column's missing values belong too; None if it has none.
    only_missing : bool
        Whether nothing but missing values belongs.
    is_boolean : bool
        Whether 0 and 1 stand for False and True.
    in_full : bool
        Whether cuts with many digits are printed unrounded.
    printed_to : pair of Fraction, optional
        For each end, a width that sets its digits, so that both sides of a cut print it alike.
    takes_unseen : bool
        Whether a tree sends here the missing values or categories that it never saw in fitting.
    stored : StoredValues, optional
        The rows' values, which rounding must keep on their sides of each printed end.
    """

    field: Field
    low: Fraction
    high: Fraction
    low_is_cut: bool = False
    high_is_cut: bool = False
    missing: bool | None = None
    only_missing: bool = False
    is_boolean: bool = False
    in_full: bool = False
    printed_to: tuple[Fraction, Fraction] | None = dataclasses.field(default=None, compare=False)
    takes_unseen: bool = dataclasses.field(default=False, compare=False)
    stored: StoredValues | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def name(self) -> Hashable:
        """The column's name."""
        return self.field.name

    def rule(self) -> str:
        """Write the cuts as a comparison; empty if there are none."""
        if self.only_missing:
            return f"{self.name} is missing" if self.missing else ""  # Else the column is blank.
        return _with_missing(self._comparison(), self.name, self.missing)

    def filter(self, is_bounded: bool) -> Filter:
        """Describe the values that belong: those in the range, or those that pass the rule."""
        field = self.field
        if self.is_boolean:
            field = replace(field, source=StoredType(np.dtype(bool)))
        if self.only_missing:
            return Filter(field, takes_missing=True, takes_values=not self.missing)
        tests = []
        if self.low_is_cut or is_bounded:
            tests.append(Limit(">" if self.low_is_cut else ">=", self.low))
        if self.high_is_cut or is_bounded:
            tests.append(Limit("<=", self.high))
        unseen = self.takes_unseen if is_bounded else not tests
        return Filter(field, tuple(tests), unseen if self.missing is None else self.missing)

    def __str__(self) -> str:
        if self.only_missing:
            return f"{self.name} is missing"
        low, high = self._border(is_low=True), self._border(is_low=False)
        text = f"{self.name} in {'(' if self.low_is_cut else '['}{low}, {high}]"
        if self.is_boolean:
            values = "in {False, True}" if self.low < self.high else f"= {bool(self.low)}"
            text = self._comparison() or f"{self.name} {values}"
        return text + (" or missing" if self.missing else "")

    def _comparison(self) -> str:
        if not (self.low_is_cut or self.high_is_cut):
            return ""
        if self.is_boolean:
            return f"{self.name} = {self.low_is_cut}"
        low, high = self._cuts()
        if self.low_is_cut and self.high_is_cut:
            return f"{low} < {self.name} <= {high}"
        return f"{self.name} > {low}" if self.low_is_cut else f"{self.name} <= {high}"

    def _cuts(self) -> tuple[str, str]:
        """Write the ends that are cuts, as briefly as the stored values allow."""
        low = self.low if self.low_is_cut else None
        high = self.high if self.high_is_cut else None
        if self.stored and self.low != self.high:
            return self.stored.shortest_cuts(low, high, self.high - self.low)
        return self._border(is_low=True), self._border(is_low=False)

    def _border(self, *, is_low: bool) -> str:
        """Write an end where it truly lies."""
        border = self.low if is_low else self.high
        width = Fraction(0) if self.in_full else self.high - self.low
        if self.printed_to:
            width = min(width, self.printed_to[not is_low])
        if self.stored and width:
            return self.stored.border(border, width, is_lower_bound=is_low and not self.low_is_cut)
        return to_text(border, self.field, width)


@dataclass(frozen=True)
class Choice:
    """The ``chosen`` categories of a column, without the ``others``.

    ``missing`` and ``takes_unseen`` are as for an `Interval`.
    """

    field: Field
    chosen: tuple[Any, ...]
    others: tuple[Any, ...]
    missing: bool | None = None
    takes_unseen: bool = dataclasses.field(default=False, compare=False)

    @property
    def name(self) -> Hashable:
        """The column's name."""
        return self.field.name

    def rule(self) -> str:
        """Name the categories, or the others if that is shorter; empty if there are none."""
        if not self.chosen:
            return f"{self.name} is missing"
        comparison = (
            self._list_categories(self.chosen, "=", "in", len(self.chosen)) if self.others else ""
        )
        if self.others and self._names_others:
            comparison = self._list_categories(self.others, "!=", "not in", len(self.others))
        return _with_missing(comparison, self.name, self.missing)

    def filter(self, is_bounded: bool) -> Filter:
        """Describe the values that belong: those that a tree sends here, or that pass the rule."""
        numerals = tuple(each for each in self.chosen + self.others if reads_as_number(each))
        field = replace(self.field, numerals=numerals)
        rule_takes_new = self._names_others if self.others else bool(self.chosen)
        # A new category passes a list of those left out, and fails a list of those chosen.
        takes_new = self.takes_unseen if is_bounded else rule_takes_new
        named = self.others if takes_new else self.chosen
        tests = (Among(named, is_negated=takes_new),) if named else ()
        unseen = self.takes_unseen if is_bounded else not tests
        takes_missing = unseen if self.missing is None else self.missing
        return Filter(field, tests, takes_missing, takes_values=takes_new or bool(self.chosen))

    @property
    def _names_others(self) -> bool:
        """Whether the rule lists the categories left out. One or two chosen ones are named."""
        return len(self.chosen) > max(len(self.others), 2)

    def __str__(self) -> str:
        if not self.chosen:
            return f"{self.name} is missing"
        text = self._list_categories(self.chosen, "=", "in", _CATEGORIES_SHOWN)
        return text + (" or missing" if self.missing else "")

    def _list_categories(
        self, categories: tuple[Any, ...], one: str, several: str, most: int
    ) -> str:
        if len(categories) == 1:
            return f"{self.name} {one} {_category_text(categories[0])}"
        rest = f" and {len(categories) - most:,} more" if len(categories) > most else ""
        return (
            f"{self.name} {several} {{{', '.join(map(_category_text, categories[:most]))}{rest}}}"
        )


Condition = Interval | Choice


class StoredValues:
    """The values of one column of a store, which are sorted only once a border is written."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._cuts: dict[tuple[int, int], tuple[int, str]] = {}

    def shortest_cuts(
        self, low: Fraction | None, high: Fraction | None, width: Fraction
    ) -> tuple[str, str]:
        """Write the roundest cuts that part the values as those of an interval do.

        An end that is no cut is None, and its text is empty.
        """
        first, low_text = (0, "") if low is None else self._cut(low)
        stop, high_text = (len(self._distinct), "") if high is None else self._cut(high)
        # With no value between them, the two cuts could meet if they were free to move.
        if low is not None and (first == stop or not low_text):
            low_text = self._near(low, first, width * _LEEWAY)
        if high is not None and (first == stop or not high_text):
            high_text = self._near(high, stop, width * _LEEWAY)
        return low_text, high_text

    def border(self, border: Fraction, width: Fraction, *, is_lower_bound: bool) -> str:
        """Write a border to a thousandth of a width, or with as many more digits as it needs."""
        field, upper = self._column.field, not is_lower_bound
        rank = self._rank(border, upper)
        for extra in range(_MOST_EXTRA_DIGITS):
            finer = width / 10**extra
            if self._rank(as_written(border, field, finer), upper) == rank:
                return to_text(border, field, finer)
        # A stored fraction such as 1/3 rounds the same way for ever, so round it the other way.
        if is_lower_bound:
            return to_text(roundest(border - finer, border, field), field)
        return self._near(border, rank, finer)

    @cached_property
    def _distinct(self) -> Array:
        return np.unique(self._column.present)

    @cached_property
    def _keys(self) -> Array:
        return comparable(self._distinct)

    def _rank(self, quantity: Fraction, upper: bool = True) -> int:
        """Count the distinct values up to a quantity, or else those below it."""
        keys, key = self._keys, limit(self._distinct.dtype, quantity, upper=upper)
        if keys.dtype.kind == "i" and not -(2**63) <= key < 2**63:  # NumPy would turn to floats.
            return len(keys) if key > 0 else 0
        return int(keys.searchsorted(key, side="right" if upper else "left"))

    def _cut(self, cut: Fraction) -> tuple[int, str]:
        """Return a cut's rank, and its roundest text if there are values on both sides of it."""
        key = cut.as_integer_ratio()  # Neighbouring cells share cuts.
        if (known := self._cuts.get(key)) is None:
            rank, text, field = self._rank(cut), "", self._column.field
            if 0 < rank < len(self._distinct):
                least, beyond = exact(self._distinct[rank - 1]), exact(self._distinct[rank])
                text = to_text(roundest(least, beyond, field, cut), field)
            if len(self._cuts) >= _MOST_REMEMBERED:
                self._cuts.clear()
            known = self._cuts[key] = rank, text
        return known

    def _near(self, cut: Fraction, rank: int, leeway: Fraction) -> str:
        least, beyond, field = cut - leeway, cut + leeway, self._column.field
        if rank > 0:
            least = max(least, exact(self._distinct[rank - 1]))
        if rank < len(self._distinct):
            beyond = min(beyond, exact(self._distinct[rank]))
        return to_text(roundest(least, beyond, field, cut), field)


def filters_of(box: Box) -> list[Filter]:
    """Return a box's filter for each column."""
    return [part.filter(box.is_bounded) for part in box.conditions]


def intervals(box: Box, purpose: str) -> list[Interval]:
    """Return a box's conditions. If one is on categories, raise an error that names ``purpose``."""
    for part in box.conditions:
        if not isinstance(part, Interval):
            raise ValueError(f"{purpose} needs numeric columns, but {part.name!r} holds categories")
    return cast(list[Interval], list(box.conditions))


def _category_text(category: Any) -> str:
    """Quote a category if a reader could not tell where it starts or ends."""
    text = str(category)
    is_plain = text == text.strip() and text.isprintable() and text
    return text if is_plain and ", " not in text and " and " not in text else repr(text)


def _with_missing(comparison: str, name: Hashable, missing: bool | None) -> str:
    """Add to a rule's comparison what it does with missing values."""
    if comparison:
        return f"({comparison} or missing)" if missing else comparison
    return f"{name} is not missing" if missing is False else ""


def _to_array(values: list[Any]) -> NDArray[Any]:
    """Make an array, of objects if the values have several types."""
    return np.array(values, dtype=object if len(set(map(type, values))) > 1 else None)
