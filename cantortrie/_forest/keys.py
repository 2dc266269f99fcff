"""The fitted columns of a forest, and the conversion of their values to exact integer keys.

Keys sort as the values do, so one kernel splits floats, large integers, dates and categories, and
rounds none of them.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.exact import (
    LARGEST_SAFE_INTEGER,
    Array,
    between,
    exact,
    limit,
    nearest_float,
    tick,
)
from cantortrie._data.ranks import Keys, write_float_keys
from cantortrie._data.table import Column, Schema, Table

MISSING = -(2**63)  # The key of a missing value, and of a category that fitting did not see.
LOWEST, HIGHEST = MISSING + 1, 2**63 - 1


@dataclass(frozen=True)
class KeyScale:
    """The range or the categories of one fitted column, and how its values become keys.

    Attributes
    ----------
    low, high : Fraction or None
        The least and the greatest value; None for categories, or if all values are missing. Dates
        and durations count in seconds.
    unit, origin : Fraction
        A key counts units from the origin. If the unit is 0, keys are the bits of floats.
    categories : tuple
        For a categorical column, a key is a position in these.
    ordered : bool
        Whether the categories have an order.
    has_gaps : bool
        Whether any fitted value was missing. Saved files fix this name.
    """

    low: Fraction | None = None
    high: Fraction | None = None
    unit: Fraction = Fraction(1)
    origin: Fraction = Fraction(0)
    categories: tuple[Any, ...] = ()
    ordered: bool = False
    has_gaps: bool = False
    is_boolean: bool = False

    @classmethod
    def from_column(cls, column: Column) -> "KeyScale":
        """Choose keys that tell all of a column's values apart."""
        values, has_missing = column.present, column.missing is not None
        if not len(values):
            return cls(has_gaps=True)
        if column.field.kind == "category":
            return cls(categories=column.categories, ordered=column.ordered, has_gaps=has_missing)
        low, high, kind = exact(values.min()), exact(values.max()), values.dtype.kind
        unit = origin = Fraction(0)
        if kind in "mM":
            unit = tick(values.dtype)
        elif kind == "i" and max(-low, high) > LARGEST_SAFE_INTEGER:
            unit = Fraction(1)  # Smaller integers are exact as floats.
        elif kind == "O":
            # Decimals, fractions and huge integers count in their common denominator, from the
            # middle of their range. If that needs over 64 bits, they become floats. The margin of
            # 4 keeps the ends clear of `LOWEST` and `HIGHEST`, to which values outside are clipped.
            steps = math.lcm(*{value.denominator for value in values})
            if (high - low) * steps < 2 * HIGHEST - 4:
                unit, origin = Fraction(1, steps), Fraction((low + high) * steps // 2, steps)
        return cls(low, high, unit, origin, has_gaps=has_missing, is_boolean=kind == "b")

    @property
    def is_nominal(self) -> bool:
        """Whether the column holds categories that have no order."""
        return bool(self.categories) and not self.ordered

    def keys(self, column: Column) -> Keys:
        """Return the keys of a column. A value between two keys gets the higher one."""
        keys = np.empty(len(column.values), dtype=np.int64)
        self.write_keys(column, keys)
        return keys

    def write_keys(self, column: Column, keys: Keys) -> None:
        """Write the keys of a column into an array."""
        if column.is_blank or (self.low is None and not self.categories):
            keys[:] = MISSING
            return
        if self.categories:
            codes = column.coded_as(self.categories)
            keys[:] = np.where(codes < 0, MISSING, codes)
            return
        values = column.values
        if not self.unit:
            write_float_keys(np.ascontiguousarray(as_float64(values)), keys)
        elif column.missing is None:
            keys[:] = self._count_units(values)
        else:
            keys[~column.missing] = self._count_units(column.present)
        if column.missing is not None:
            keys[column.missing] = MISSING

    def quantity(self, key: int) -> Fraction:
        """Return the exact value that a key stands for."""
        if self.unit:
            return self.origin + key * self.unit
        return exact(math.copysign(np.int64(abs(key)).view(np.float64), key))

    def last_key_up_to(self, quantity: Fraction) -> int:
        """Return the greatest key whose value is at most a quantity."""
        if self.unit:
            return math.floor((quantity - self.origin) / self.unit)
        keys = np.empty(1, dtype=np.int64)
        write_float_keys(np.array([limit(np.dtype(np.float64), quantity, upper=True)]), keys)
        return int(keys[0])

    def counts_whole_units(self, values: Array) -> bool:
        """Tell whether a dtype is such that `keys` never rounds a value up to the next unit."""
        is_whole = values.dtype.kind in "imM" and not self.origin
        return not self.unit or (is_whole and not tick(values.dtype) % self.unit)

    def exact_units(self, values: Array) -> Array:
        """Return each value's exact number of units from the origin, as a Fraction."""
        distinct, inverse = np.unique(values, return_inverse=True)
        units = [(exact(value) - self.origin) / self.unit for value in distinct]
        return np.array(units, dtype=object)[inverse]

    def holds(self, column: Column) -> NDArray[np.bool_]:
        """Tell which values lie in the fitted range. Missing values and categories always do."""
        if self.low is None or self.high is None or column.is_blank:
            return np.ones(len(column.values), dtype=bool)
        within = between(column.values, self.low, self.high)
        return within if column.missing is None else within | column.missing

    def _count_units(self, values: Array) -> Array:
        """Return each value's number of units from the origin, rounded up."""
        if values.dtype.kind in "imM":
            ratio = tick(values.dtype) / self.unit
            counts, reach = values.astype(np.int64, copy=False), (HIGHEST - 1) // ratio.numerator
            least, most = int(counts.min()), int(counts.max())
            # Use 64-bit arithmetic where it cannot overflow.
            if not self.origin and max(-least, most) < reach and ratio.denominator <= HIGHEST:
                return -(-counts * ratio.numerator // ratio.denominator)
        # Beyond the fitted range all values go the same way, so clipping them changes nothing.
        units = self.exact_units(values)
        return np.array([min(max(math.ceil(n), LOWEST), HIGHEST) for n in units])


@dataclass(frozen=True)
class Space:
    """The columns that a model was fitted on, with a `KeyScale` for each."""

    schema: Schema
    axes: tuple[KeyScale, ...]

    @classmethod
    def from_table(cls, table: Table) -> "Space":
        """Find the range or the categories of each column."""
        return cls(table.schema, tuple(map(KeyScale.from_column, table.columns)))

    def without_categories(self, but_for: Container[int]) -> "Space":
        """Forget the categories of all but some columns, as if the others had been blank."""
        fields, axes = list(self.schema.fields), list(self.axes)
        for at, scale in enumerate(axes):
            if scale.categories and at not in but_for:
                fields[at] = replace(fields[at], blank=True, numerals=())
                axes[at] = KeyScale(has_gaps=True)
        return Space(Schema(tuple(fields), self.schema.named), tuple(axes))

    @cached_property
    def is_nominal(self) -> NDArray[np.bool_]:
        """Which columns hold categories that have no order."""
        return np.array([scale.is_nominal for scale in self.axes])

    def keys(self, table: Table) -> Keys:
        """Return the keys of a table with these columns, with shape (n_columns, n_rows)."""
        keys = np.empty((len(self.axes), len(table)), dtype=np.int64)
        for scale, column, row in zip(self.axes, table.columns, keys, strict=True):
            scale.write_keys(column, row)
        return keys


def as_float64(values: Array) -> NDArray[np.float64]:
    """Round values to the nearest finite floats. Dates and durations count in their own unit."""
    if values.dtype == object:
        return np.array(list(map(nearest_float, values)), dtype=np.float64)
    return values.astype(np.float64, copy=False)
