"""The tests that select a box's rows, from which masks, queries and SQL are all made."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import spans
from cantortrie._data.exact import comparable, limit
from cantortrie._data.table import Column, Field

_OPERATORS = {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LONGEST_CHAIN = 32  # Parsers limit an expression's depth, to which each link of a chain adds one.


@dataclass(frozen=True)
class Limit:
    """A comparison with an exact quantity."""

    sign: Literal["<=", ">", ">="]
    quantity: Fraction

    @property
    def rounds_down(self) -> bool:
        """Whether the last value up to the quantity can stand in for it, or the first from it."""
        return self.sign != ">="

    def value(self, dtype: np.dtype[Any]) -> Any:
        """Return what stands in for the quantity among the values of a dtype."""
        return limit(dtype, self.quantity, upper=self.rounds_down)

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which values pass. The answer for a gap is arbitrary."""
        values = column.values
        passes = _OPERATORS[self.sign](comparable(values), self.value(values.dtype))
        return np.asarray(passes, dtype=bool)


@dataclass(frozen=True)
class Among:
    """Being one of some categories, or being none of them."""

    categories: tuple[Any, ...]
    is_negated: bool = False

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which values pass. The answer for a gap is arbitrary."""
        return np.asarray((column.coded_as(self.categories) >= 0) != self.is_negated)


@dataclass(frozen=True)
class Filter:
    """What one column must hold: a value that passes all the tests, or a gap.

    ``takes_values`` and ``takes_gaps`` tell whether each of the two will do.
    """

    field: Field
    tests: tuple[Limit | Among, ...] = ()
    takes_gaps: bool = False
    takes_values: bool = True

    @property
    def takes_all(self) -> bool:
        """Whether the column does not matter."""
        return self.takes_gaps and self.takes_values and not self.tests

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which rows pass."""
        passes = np.full(len(column.values), self.takes_values)
        if not column.is_blank:
            for test in self.tests:
                passes &= test.passes(column)
        if column.missing is not None:
            passes[column.missing] = self.takes_gaps
        return passes

    def beyond(self, outer: "Filter") -> "Filter":
        """Return what is left to ask of the rows that passed a wider filter."""
        if self == outer:
            return Filter(self.field, takes_gaps=True)
        return replace(self, tests=tuple(test for test in self.tests if test not in outer.tests))


@dataclass(frozen=True)
class Selection:
    """The rows that pass all the filters, and lie in one of the parts if there are any."""

    filters: Sequence[Filter]
    parts: Sequence["Selection"] = ()

    def fields(self) -> dict[Hashable, Field]:
        """Return the columns that matter, by name."""
        fields = {each.field.name: each.field for each in _needed(self.filters)}
        for part in self.parts:
            fields |= part.fields()
        return fields


class Language(ABC):
    """A way to write filters as text."""

    AND: ClassVar[str]
    OR: ClassVar[str]
    ALWAYS: ClassVar[str]
    NEVER: ClassVar[str]

    def write(self, selection: Selection) -> str:
        """Write the condition that a row is selected."""
        fields = selection.fields()
        names = dict(zip(fields, self.names(list(fields.values())), strict=True))

        def condition(selection: Selection) -> str:
            clauses = [self._clause(names[f.field.name], f) for f in _needed(selection.filters)]
            if selection.parts:
                either = _chain([f"({condition(part)})" for part in selection.parts], self.OR)
                clauses.append(f"({either})")
            return _chain(clauses, self.AND) or self.ALWAYS

        return self.runnable(condition(selection))

    @abstractmethod
    def runnable(self, text: str) -> str:
        """Return a condition in a form that runs at its size, or refuse it."""

    @abstractmethod
    def names(self, fields: Sequence[Field]) -> list[str]:
        """Write the names of columns."""

    @abstractmethod
    def limit(self, name: str, field: Field, test: Limit) -> str:
        """Write a comparison."""

    @abstractmethod
    def among(self, name: str, field: Field, test: Among) -> str:
        """Write a test of categories."""

    @abstractmethod
    def gap(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""

    @abstractmethod
    def stops_gaps(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether a test, as it is written, is sure to keep out the gaps."""

    def _clause(self, name: str, filter: Filter) -> str:
        field = filter.field
        if not filter.takes_values:
            return self.gap(name, field, True) if filter.takes_gaps else self.NEVER
        parts = [
            self.limit(name, field, t) if isinstance(t, Limit) else self.among(name, field, t)
            for t in filter.tests
        ]
        if filter.takes_gaps:
            return f"({self.AND.join(parts)}{self.OR}{self.gap(name, field, True)})"
        if not any(self.stops_gaps(field, test) for test in filter.tests):
            parts.append(self.gap(name, field, False))
        return self.AND.join(parts)


def _chain(links: list[str], joint: str) -> str:
    """Join conditions, in nested groups if they are many."""
    while len(links) > _LONGEST_CHAIN:
        links = [f"({joint.join(links[part])})" for part in spans(len(links), _LONGEST_CHAIN)]
    return joint.join(links)


def _needed(filters: Sequence[Filter]) -> list[Filter]:
    return [each for each in map(_without_boolean_limits, filters) if not each.takes_all]


def _without_boolean_limits(filter: Filter) -> Filter:
    """Name the booleans that pass, since Arrow and most databases compare none with a number."""
    dtype = filter.field.source.dtype
    if dtype is None or dtype.kind != "b":
        return filter
    both = np.array([False, True])
    passing = tuple(both[filter.passes(Column(filter.field, both))].tolist())
    tests = (Among(passing),) if len(passing) == 1 else ()
    return replace(filter, tests=tests, takes_values=bool(passing))
