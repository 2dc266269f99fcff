"""Filters as text for pandas' `DataFrame.query`."""

import datetime as dt
import keyword
import math
import tokenize
from collections.abc import Hashable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from cantortrie._data.exact import LARGEST_SAFE_INTEGER, tick
from cantortrie._data.table import Field
from cantortrie._data.units import roundest, to_value
from cantortrie._tree.filters import Among, Language, Limit

_SAFE_IN_FLOAT32 = 2**24


def number_for(test: Limit, field: Field) -> int | float:
    """Return a number that parts a column's values just as a limit does."""
    dtype, size = field.source.dtype, abs(test.quantity)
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
    is_whole = number.is_integer() and (kind != "f" or size < _SAFE_IN_FLOAT32)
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


_CONSTANTS = ("inf", "Inf")  # These hide the columns that share their names.
_MOST_FOR_NUMEXPR = 60  # It takes 63 arrays, and a test of dates or text is one.


class PandasQuery(Language):
    """Writes no function's name, since a column called ``Timestamp``, say, would hide it."""

    AND, OR = " and ", " or "
    # A bare True would be taken for a row's label, and == fails where a label is NaN.
    ALWAYS, NEVER = "index in index", "index not in index"

    def runnable(self, text: str) -> str:
        """Write a long condition as "differs from False", to keep it from numexpr.

        pandas uses numexpr if that is installed, but never for the argument of a method.
        """
        n_tests = text.count(self.AND) + text.count(self.OR) + 1
        return text if n_tests <= _MOST_FOR_NUMEXPR else f"(index in []).ne({text})"

    def names(self, fields: Sequence[Field]) -> list[str]:
        """Write the names of columns, in backticks where they need them."""
        names = [field.name for field in fields]
        quoted = {n: "`" + str(n).replace("`", "``") + "`" for n in names if not _is_plain(n)}
        if quoted:
            _check_names(quoted)
        return [quoted.get(name, str(name)) for name in names]

    def limit(self, name: str, field: Field, test: Limit) -> str:
        """Write a comparison, first converting a column that pandas would compare wrongly."""
        import pandas as pd

        dtype = field.source.dtype
        if field.kind == "number":
            number = number_for(test, field)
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
        if _goes_by_text(field, test):
            name, categories = f"{name}.map('{{}}'.format)", tuple(map(format, categories))
        if len(categories) == 1:
            return f"{name} {'!=' if test.is_negated else '=='} {_literal(categories[0])}"
        listed = ", ".join(map(_literal, categories))
        return f"{name} {'not in' if test.is_negated else 'in'} [{listed}]"

    def gap(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""
        return f"{name}.isna()" if is_missing else f"{name}.notna()"

    def stops_gaps(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether a test keeps out the gaps, which differ from everything and have a text."""
        return isinstance(test, Limit) or not (test.is_negated or _goes_by_text(field, test))


def _goes_by_text(field: Field, test: Among) -> bool:
    def has_literal(category: Any) -> bool:
        return isinstance(category, str | int) or (
            isinstance(category, float) and math.isfinite(category)
        )

    is_mixed = field.kind == "category" and not field.source.is_native
    return is_mixed or not all(map(has_literal, test.categories))


def _literal(category: Any) -> str:
    text = repr(category.item() if isinstance(category, np.generic) else category)
    # pandas takes any quote after a backslash to be escaped, even the closing one.
    return f"{text[:-3]}\\x5c{text[-1]}" if text[:-1].endswith("\\") else text


def _is_plain(name: Hashable) -> bool:
    if not isinstance(name, str) or name in _CONSTANTS:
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


MAX_SQL_BYTES = 10**9
_NO_DURATION = -(2**63)  # What pandas writes for NaT among durations.
_SAFE_ROUNDING = 0.499  # In units of a float's last place.
_EXACT_POWER = 22  # Greater powers of ten are rounded too.


class Sql(Language):
    """Writes the condition of a WHERE clause."""

    AND, OR = " AND ", " OR "
    ALWAYS, NEVER = "1 = 1", "1 = 0"

    def runnable(self, text: str) -> str:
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
        return f"{name} {test.sign} {_literal_sql(number_for(test, field))}"

    def among(self, name: str, field: Field, test: Among) -> str:
        """Write a test of categories."""
        listed = ", ".join(map(_literal_sql, test.categories))
        if len(test.categories) == 1:
            return f"{name} {'<>' if test.is_negated else '='} {listed}"
        return f"{name} {'NOT IN' if test.is_negated else 'IN'} ({listed})"

    def gap(self, name: str, field: Field, is_missing: bool) -> str:
        """Write that a value is missing, or that it is not."""
        if field.kind != "duration":
            return f"{name} IS NULL" if is_missing else f"{name} IS NOT NULL"
        if is_missing:
            return f"({name} IS NULL OR {name} = {_NO_DURATION})"
        return f"{name} > {_NO_DURATION}"

    def stops_gaps(self, field: Field, test: Limit | Among) -> bool:
        """Tell whether a test keeps out the gaps. NULL passes none."""
        return not (field.kind == "duration" and isinstance(test, Limit) and test.sign == "<=")


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold {text!r}, which has a NUL. Use .contains(X)")
    return quote + text.replace(quote, 2 * quote) + quote


def _literal_sql(value: Any) -> str:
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
    is_safe = (
        error < _SAFE_ROUNDING
        and abs(int(Decimal(repr(value)).as_tuple().exponent)) <= _EXACT_POWER
    )
    return repr(value) if is_safe else f"{value:.17g}"


def _duration_dtype(field: Field) -> np.dtype[Any]:
    """Return the dtype whose ticks pandas writes. It has no unit longer than a second."""
    dtype = field.source.dtype
    if dtype is None or not field.source.is_native:
        return np.dtype("m8[ns]")
    return dtype if tick(dtype) < 1 else np.dtype("m8[s]")


def _date_limit(name: str, field: Field, test: Limit) -> str:
    """Write a moment so that it compares rightly both as a timestamp and as SQLite's text."""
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
    suffix = others[0].isoformat(timespec="seconds")[19:]
    return (
        f"CASE WHEN CAST({name} AS VARCHAR(40)) LIKE '%{suffix}' "
        f"THEN {comparison(others[0])} ELSE {comparison(own)} END"
    )
