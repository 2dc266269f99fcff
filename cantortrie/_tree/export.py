"""Filters that select the rows of a box or an open set, and their text as a query or as SQL.

`Box.contains`, `to_query` and `to_sql` all start from the same `Filter` for each column, so that
they select the same rows.
"""

from __future__ import annotations

import datetime as dt
import keyword
import math
import operator
import tokenize
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import spans
from cantortrie._data.exact import LARGEST_SAFE_INTEGER, comparable, limit, tick
from cantortrie._data.table import Column, Field
from cantortrie._data.units import roundest, to_value

_OPERATORS = {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LONGEST_CHAIN = 32  # Parsers limit an expression's depth, and each AND or OR in a row adds one.
_LARGEST_FLOAT32_INTEGER = 2**24  # Above this, float32 cannot hold every integer.

_QUERY_CONSTANTS = ("inf", "Inf")  # In a query, these hide columns of the same names.
_MOST_FOR_NUMEXPR = 60  # numexpr takes 63 arrays, and each test of dates or text is one.

MAX_SQL_BYTES = 10**9  # SQLite's limit on the length of a statement.
_MISSING_DURATION = -(2**63)  # What pandas writes for NaT among durations.
_SAFE_ROUNDING = 0.499  # In units of a float's last place. Halfway to the next float is 0.5.
_EXACT_POWER = 22  # A float holds the powers of ten up to this one exactly.


@dataclass(frozen=True)
class Selection:
    """The rows that pass all the filters, and lie in one of the parts if there are any."""

    filters: Sequence[Filter]
    parts: Sequence[Selection] = ()

    def fields(self) -> dict[Hashable, Field]:
        """Return the columns that matter, by name."""
        fields = {each.field.name: each.field for each in _limiting(self.filters)}
        for part in self.parts:
            fields |= part.fields()
        return fields


@dataclass(frozen=True)
class Filter:
    """The condition on one column.

    A missing value passes if ``takes_missing``. Any other passes if ``takes_values`` and it
    passes all the tests.
    """

    field: Field
    tests: tuple[Limit | Among, ...] = ()
    takes_missing: bool = False
    takes_values: bool = True

    @property
    def takes_all(self) -> bool:
        """Whether the column does not matter."""
        return self.takes_missing and self.takes_values and not self.tests

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which rows pass."""
        passes = np.full(len(column.values), self.takes_values)
        if not column.is_blank:
            for test in self.tests:
                passes &= test.passes(column)
        if column.missing is not None:
            passes[column.missing] = self.takes_missing
        return passes

    def without(self, outer: Filter) -> Filter:
        """Drop the tests of a wider filter, which the rows have already passed."""
        if self == outer:
            return Filter(self.field, takes_missing=True)
        return replace(self, tests=tuple(test for test in self.tests if test not in outer.tests))


@dataclass(frozen=True)
class Limit:
    """A comparison with an exact quantity."""

    sign: Literal["<=", ">", ">="]
    quantity: Fraction

    @property
    def rounds_down(self) -> bool:
        """Whether the quantity rounds down to a column's dtype, so that the same values pass."""
        return self.sign != ">="

    def value(self, dtype: np.dtype[Any]) -> Any:
        """Round the quantity to a dtype, so that the same values of that dtype pass."""
        return limit(dtype, self.quantity, upper=self.rounds_down)

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which values pass. The answer for a missing value is arbitrary."""
        values = column.values
        passes = _OPERATORS[self.sign](comparable(values), self.value(values.dtype))
        return np.asarray(passes, dtype=bool)


@dataclass(frozen=True)
class Among:
    """A test that a value is one of some categories or, if negated, none of them."""

    categories: tuple[Any, ...]
    is_negated: bool = False

    def passes(self, column: Column) -> NDArray[np.bool_]:
        """Tell which values pass. The answer for a missing value is arbitrary."""
        return np.asarray((column.coded_as(self.categories) >= 0) != self.is_negated)


class Language(ABC):
    """A syntax for filters. Subclasses write the single tests, and `write` combines them."""

    AND: ClassVar[str]
    OR: ClassVar[str]
    ALWAYS: ClassVar[str]
    NEVER: ClassVar[str]

    def write(self, selection: Selection) -> str:
        """Write the condition that a row is selected."""
        fields = selection.fields()
        names = dict(zip(fields, self.names(list(fields.values())), strict=True))

        def condition(selection: Selection) -> str:
            clauses = [self._clause(names[f.field.name], f) for f in _limiting(selection.filters)]
            if selection.parts:
                either = _join([f"({condition(part)})" for part in selection.parts], self.OR)
                clauses.append(f"({either})")
            return _join(clauses, self.AND) or self.ALWAYS

        return self.finish(condition(selection))

    @abstractmethod
    def finish(self, text: str) -> str:
        """Rewrite or refuse a whole condition, if it is too long to run as it is."""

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
    def missing(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""

    @abstractmethod
    def excludes_missing(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether missing values are sure to fail a test, as it is written."""

    def _clause(self, name: str, filter: Filter) -> str:
        field = filter.field
        if not filter.takes_values:
            return self.missing(name, field, True) if filter.takes_missing else self.NEVER
        parts = [
            self.limit(name, field, t) if isinstance(t, Limit) else self.among(name, field, t)
            for t in filter.tests
        ]
        if filter.takes_missing:
            return f"({self.AND.join(parts)}{self.OR}{self.missing(name, field, True)})"
        if not any(self.excludes_missing(field, test) for test in filter.tests):
            parts.append(self.missing(name, field, False))
        return self.AND.join(parts)


class PandasQuery(Language):
    """The syntax of `pandas.DataFrame.query`.

    No query calls a function by name, since a column called ``Timestamp``, say, would hide it.
    """

    AND, OR = " and ", " or "
    # A bare True would be taken for a row's label, and == fails where a label is NaN.
    ALWAYS, NEVER = "index in index", "index not in index"

    def finish(self, text: str) -> str:
        """Write a long condition as "differs from False", to keep it from numexpr.

        pandas uses numexpr if that is installed, but never for the argument of a method.
        """
        n_tests = text.count(self.AND) + text.count(self.OR) + 1
        return text if n_tests <= _MOST_FOR_NUMEXPR else f"(index in []).ne({text})"

    def names(self, fields: Sequence[Field]) -> list[str]:
        """Write the names of columns, in backticks where they need them."""
        names = [field.name for field in fields]
        quoted = {n: "`" + str(n).replace("`", "``") + "`" for n in names if not _is_bare_name(n)}
        if quoted:
            _check_names(quoted)
        return [quoted.get(name, str(name)) for name in names]

    def limit(self, name: str, field: Field, test: Limit) -> str:
        """Write a comparison, first converting a column that pandas would compare wrongly."""
        import pandas as pd

        dtype = field.source.dtype
        if field.kind == "number":
            number = _stand_in_number(test, field)
            if dtype is not None and dtype.kind == "O":
                # Python holds Decimal("0.3") to be above 0.3, and Arrow overflows on integers.
                name += f".astype('{'float64' if isinstance(number, float) else 'object'}')"
            return f"{name} {test.sign} {number!r}"
        value = to_value(test.quantity, field)
        zone = "UTC" if field.time_zone else None
        time = pd.Timestamp(value, tz=zone) if field.kind == "date" else pd.Timedelta(value)
        if not field.source.is_native:
            unit = "ns" if dtype is not None and np.datetime_data(dtype)[0] == "ns" else "us"
            scalar = "datetime64" if field.kind == "date" else "timedelta64"
            name += f".astype('{scalar}[{unit}{', UTC' if zone else ''}]')"
        return f"{name} {test.sign} '{str(time).removesuffix(' 00:00:00')}'"

    def among(self, name: str, field: Field, test: Among) -> str:
        """Write a test of categories, or of their text if a query has no literal for them."""
        categories = test.categories
        if _compares_as_text(field, test):
            name, categories = f"{name}.map('{{}}'.format)", tuple(map(format, categories))
        if len(categories) == 1:
            return f"{name} {'!=' if test.is_negated else '=='} {_query_literal(categories[0])}"
        listed = ", ".join(map(_query_literal, categories))
        return f"{name} {'not in' if test.is_negated else 'in'} [{listed}]"

    def missing(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""
        return f"{name}.isna()" if is_missing else f"{name}.notna()"

    def excludes_missing(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether missing values fail a test. They pass ``!=``, and ``format`` as text."""
        return isinstance(test, Limit) or not (test.is_negated or _compares_as_text(field, test))


class Sql(Language):
    """The syntax of an SQL ``WHERE`` clause."""

    AND, OR = " AND ", " OR "
    ALWAYS, NEVER = "1 = 1", "1 = 0"

    def finish(self, text: str) -> str:
        """Refuse a condition that is longer than any statement of SQLite."""
        if (size := len(text.encode(errors="replace"))) > MAX_SQL_BYTES:
            raise ValueError(
                f"the SQL would take {size:,} bytes, and SQLite's limit is {MAX_SQL_BYTES:,}. "
                "Use .contains(X), or a set with a lower max_level"
            )
        return text

    def names(self, fields: Sequence[Field]) -> list[str]:
        """Write the names of columns, in double quotes."""
        return [_quoted(str(field.name), '"') for field in fields]

    def limit(self, name: str, field: Field, test: Limit) -> str:
        """Write a comparison."""
        if field.kind == "date":
            return _date_limit(name, field, test)
        if field.kind == "duration":
            return f"{name} {test.sign} {test.value(_duration_dtype(field))}"
        return f"{name} {test.sign} {_sql_literal(_stand_in_number(test, field))}"

    def among(self, name: str, field: Field, test: Among) -> str:
        """Write a test of categories."""
        listed = ", ".join(map(_sql_literal, test.categories))
        if len(test.categories) == 1:
            return f"{name} {'<>' if test.is_negated else '='} {listed}"
        return f"{name} {'NOT IN' if test.is_negated else 'IN'} ({listed})"

    def missing(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""
        if field.kind != "duration":
            return f"{name} IS NULL" if is_missing else f"{name} IS NOT NULL"
        if is_missing:
            return f"({name} IS NULL OR {name} = {_MISSING_DURATION})"
        return f"{name} > {_MISSING_DURATION}"

    def excludes_missing(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether missing values fail a test. NULL always does, but NaT is a low integer."""
        return not (field.kind == "duration" and isinstance(test, Limit) and test.sign == "<=")


def _join(conditions: list[str], separator: str) -> str:
    """Join conditions, in nested groups if they are many."""
    while len(conditions) > _LONGEST_CHAIN:
        conditions = [
            f"({separator.join(conditions[part])})"
            for part in spans(len(conditions), _LONGEST_CHAIN)
        ]
    return separator.join(conditions)


def _limiting(filters: Sequence[Filter]) -> list[Filter]:
    """Return the filters that keep some row out."""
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


def _stand_in_number(test: Limit, field: Field) -> int | float:
    """Return a number with which the same values of a column pass as with an exact limit."""
    dtype, size = field.source.dtype, abs(test.quantity)
    # A column of unknown dtype is taken to hold integers, unless 64 bits are too few for the limit.
    kind = dtype.kind if dtype is not None else "f" if size >= 2**64 else "i"
    # Up to 2**53 a float serves for integers too, but Arrow will not turn large ones into floats.
    is_arrow_integer = kind == "i" and not field.source.is_native
    if is_arrow_integer or (kind != "f" and size >= LARGEST_SAFE_INTEGER):
        return int(test.value(np.dtype(np.int64)))
    if dtype is not None and kind == "f" and dtype.itemsize < 8:
        sign = 1 if test.rounds_down else -1
        number = sign * _just_above(sign * test.value(dtype), field)
    else:
        number = float(test.value(np.dtype(np.float64)))
    is_whole = number.is_integer() and (kind != "f" or size < _LARGEST_FLOAT32_INTEGER)
    return int(number) if is_whole else number


def _just_above(narrow: Any, field: Field) -> float:
    """Return a short number that is not below a narrow float, and rounds to it.

    It then makes no difference whether the column is widened, or the number is narrowed.
    """
    with np.errstate(over="ignore"):
        value, following = float(narrow), float(np.nextafter(narrow, math.inf))
    if math.isinf(value) or math.isinf(following):
        return value
    least = Fraction(value)
    return float(roundest(least, (least + Fraction(following)) / 2, field, least))


def _compares_as_text(field: Field, test: Among) -> bool:
    """Tell whether a query must compare categories by their text, for want of literals."""

    def has_literal(category: Any) -> bool:
        return isinstance(category, str | int) or (
            isinstance(category, float) and math.isfinite(category)
        )

    is_mixed = field.kind == "category" and not field.source.is_native
    return is_mixed or not all(map(has_literal, test.categories))


def _query_literal(category: Any) -> str:
    text = repr(category.item() if isinstance(category, np.generic) else category)
    # pandas takes any quote after a backslash to be escaped, even the closing one.
    return f"{text[:-3]}\\x5c{text[-1]}" if text[:-1].endswith("\\") else text


def _is_bare_name(name: Hashable) -> bool:
    """Tell whether a query can name a column without backticks."""
    if not isinstance(name, str) or name in _QUERY_CONSTANTS:
        return False
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _check_names(quoted: dict[Hashable, str]) -> None:
    """Try the names on pandas, since those that it can read differ between its versions."""
    import pandas as pd

    columns = pd.Index(list(quoted), dtype=object, tupleize_cols=False)
    frame = pd.DataFrame([range(len(quoted))], columns=columns)
    for position, (name, text) in enumerate(quoted.items()):
        if len(text.splitlines()) > 1:
            cause = "it holds a line break"
        else:
            try:
                # Twice, since pandas 2 pairs a quote in a name with the next one.
                found = frame.eval(f"({text} + {text}) / 2", engine="python").iloc[0]
            except (SyntaxError, NameError, AttributeError, tokenize.TokenError):
                cause = f"pandas {pd.__version__} cannot read that name, even in backticks"
            else:
                if found == position:
                    continue
                cause = f"pandas confuses it with {columns[int(found)]!r}"
        raise ValueError(
            f"a query cannot name the column {name!r}: {cause}. Rename it, or use .contains(X)"
        )


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold {text!r}, which has a NUL. Use .contains(X)")
    return quote + text.replace(quote, 2 * quote) + quote


def _sql_literal(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, float):
        return _quoted(str(value), "'")
    if math.isinf(value):
        return "9e999" if value > 0 else "-9e999"
    # SQLite rounds twice, so it may misread a decimal that lies nearly halfway between two floats.
    error = abs(Fraction(repr(value)) - Fraction(value)) / Fraction(math.ulp(value))
    power = abs(int(Decimal(repr(value)).as_tuple().exponent))
    return repr(value) if error < _SAFE_ROUNDING and power <= _EXACT_POWER else f"{value:.17g}"


def _duration_dtype(field: Field) -> np.dtype[Any]:
    """Return the dtype whose ticks pandas writes. It has no unit longer than a second."""
    dtype = field.source.dtype
    if dtype is None or not field.source.is_native:
        return np.dtype("m8[ns]")
    return dtype if tick(dtype) < 1 else np.dtype("m8[s]")


def _date_limit(name: str, field: Field, test: Limit) -> str:
    """Compare with a date, so that both timestamps and SQLite's text for them give the answer."""
    import pandas as pd

    moment = pd.Timestamp(to_value(test.quantity, field))
    if not dt.MINYEAR <= moment.year <= dt.MAXYEAR:
        raise ValueError(f"SQL has no year {moment.year}, which column {field.name!r} needs")
    time, nanoseconds = moment.to_pydatetime(warn=False), moment.nanosecond

    def comparison(time: dt.datetime) -> str:
        # Text sorts after its own prefix, so a lower bound is short and an upper one is padded.
        if not test.rounds_down:
            text = time.isoformat(" ").removesuffix(" 00:00:00")
        else:
            text = time.isoformat(" ", "microseconds")
            # The microseconds end at character 26, where the offset from UTC begins.
            text = f"{text[:26]}{nanoseconds:03}{text[26:]}" if nanoseconds else text
        return f"{name} {test.sign} '{text}'"

    if not field.time_zone:
        return comparison(time)
    local = pd.Timestamp(time, tz="UTC").tz_convert(field.time_zone)
    offsets = {local.replace(fold=fold).utcoffset() for fold in (0, 1)}
    own, *others = (
        time.replace(tzinfo=dt.UTC).astimezone(dt.timezone(offset))
        for offset in (local.utcoffset(), *(offsets - {local.utcoffset()}))
    )
    if not others:
        return comparison(own)
    # In the hour that a clock repeats, text sorts as time does only within each offset.
    suffix = others[0].isoformat(timespec="seconds")[19:]  # The offset, such as "+01:00".
    return (
        f"CASE WHEN CAST({name} AS VARCHAR(40)) LIKE '%{suffix}' "
        f"THEN {comparison(others[0])} ELSE {comparison(own)} END"
    )
