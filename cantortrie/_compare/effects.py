"""Differences from the reference group in the outcomes' means and rates, with intervals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from cantortrie._compare.design import Grouped
from cantortrie._compare.result import Effect
from cantortrie._data.exact import exact, nearest_float, tick
from cantortrie._data.table import Column
from cantortrie._rules.clauses import Floats, Mask

_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Quantity:
    """Something of a column whose mean matters. A row has ``origin + scale * values``, or NaN."""

    measure: str
    values: Floats
    origin: float = 0.0
    scale: float = 1.0
    is_rate: bool = False


def quantities(column: Column) -> Iterator[Quantity]:
    """Yield a column's values, or the mark of each category. Of two, the second tells all."""
    if column.is_blank:
        return
    if column.field.kind != "category":
        yield as_quantity(column)
        return
    codes = np.unique(column.present)
    for code in codes[-1:] if len(codes) == 2 else codes:
        marks = _with_gaps(column, column.present == code)
        yield Quantity(f"rate of {column.categories[code]}", marks, is_rate=True)


def as_quantity(column: Column) -> Quantity:
    """Bring ordered values near 1, where large integers stay apart and no square overflows."""
    values, measure, origin, scale = column.present, "mean", 0.0, 1.0
    if values.dtype.kind in "bif" and np.isin(values, (0, 1)).all():
        return Quantity("rate", _with_gaps(column, values), is_rate=True)
    if values.dtype.kind in "mM":
        in_days = column.field.kind == "date"
        measure = "mean in days" if in_days else "mean in seconds"
        scale = float(tick(values.dtype) / (_DAY if in_days else 1))
        values = values.view(np.int64)
    if values.dtype.kind != "f":
        origin, values = nearest_float(exact(values.min())) * scale, values - values.min()
        is_object = values.dtype == object
        values = np.array([*map(nearest_float, values)]) if is_object else values.view(np.uint64)
    power = max(int(np.frexp(float(np.abs(values).max()))[1]) - 1, -1000)
    origin = np.nan if column.field.kind == "date" else origin  # A mean date is no quantity.
    return Quantity(measure, _with_gaps(column, values / 2.0**power), origin, scale * 2.0**power)


def means_by(codes: NDArray[Any], values: Floats) -> Floats:
    """Average the values of each code, in an order that does not depend on the rows'."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    sizes = np.bincount(codes[order], minlength=codes.max() + 1)
    totals = np.bincount(codes[order], values[order], len(sizes))
    return np.where(sizes, totals / sizes.clip(1), np.nan)


def _with_gaps(column: Column, present: NDArray[Any]) -> Floats:
    values = np.full(len(column.values), np.nan)
    values[slice(None) if column.missing is None else ~column.missing] = present
    return values


Estimate = tuple[float, float, float, float]  # A difference, its interval and its p-value.
_UNKNOWN = math.nan, math.nan, math.nan


def all_effects(data: Grouped, reference: Any, alpha: float) -> Iterator[Effect]:
    """Yield each other group's effect on each outcome."""
    for column in data.table.columns:
        for quantity in quantities(column):
            for group in data.groups.classes:
                if group != reference:
                    yield _effect(data, column, quantity, (reference, group), alpha, True)


def effects_in_and_out(
    data: Grouped, column: Column, group: Any, picked: Mask, alpha: float
) -> tuple[Effect, ...]:
    """Return a group's surest effect on a column among some rows, and the same among the others.

    For the reference group, it is the surest of any other.
    """
    first, *others = data.groups.classes
    both = [
        tuple(
            _effect(data, column, each, (first, other), alpha, rows) for rows in (picked, ~picked)
        )
        for other in (others if group == first else [group])
        for each in quantities(column)
    ]
    return min(both, key=lambda each: (min(1.0, each[0].pvalue), -each[0].difference))


def _effect(
    data: Grouped,
    column: Column,
    quantity: Quantity,
    pair: tuple[Any, Any],
    alpha: float,
    rows: Mask | bool,
) -> Effect:
    is_first, is_second = (data.groups.codes == data.groups.code_of(group) for group in pair)
    kept = np.flatnonzero((is_first | is_second) & ~np.isnan(quantity.values) & rows)
    values = quantity.values[kept]
    if data.units is not None and len(kept):
        _, firsts, units = np.unique(data.units[kept], return_index=True, return_inverse=True)
        kept, values = kept[firsts], means_by(units, values)
    is_second, blocks = is_second[kept], data.blocks.codes[kept]
    samples = values[~is_second], values[is_second]
    means = [float(each.mean()) if len(each) else math.nan for each in samples]
    if math.isnan(sum(means)):
        estimate = math.nan, *_UNKNOWN
    elif quantity.is_rate and data.units is None and data.block_codes is None:
        estimate = _of_rates(np.array(means), np.array([*map(len, samples)]), alpha)
    else:
        estimate = _of_means(values, is_second, np.unique(blocks, return_inverse=True)[1], alpha)
    difference, low, high = (quantity.scale * each for each in estimate[:3])
    before, after = (quantity.origin + quantity.scale * mean for mean in means)
    return Effect(
        pair[1], difference, low, high, estimate[3], column.name, quantity.measure, after, before,
        pair[0],
    )  # fmt: skip


def _of_rates(rates: Floats, sizes: NDArray[np.intp], alpha: float) -> Estimate:
    """Return Newcombe's (1998) interval, which holds for rare events, and the chi-squared test."""
    z, difference = -ndtri(alpha / 2), float(rates[1] - rates[0])
    shift = (0.5 - rates) * z**2 / (sizes + z**2)
    radius = z * np.sqrt(sizes * rates * (1 - rates) + z**2 / 4) / (sizes + z**2)
    down, up = radius - shift, radius + shift
    pooled = rates @ sizes / sizes.sum()
    error = math.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
    pvalue = 2 * float(ndtr(-abs(difference) / error)) if error else 1.0
    low, high = difference - math.hypot(down[1], up[0]), difference + math.hypot(up[1], down[0])
    return difference, low, high, pvalue


def _of_means(values: Floats, is_second: Mask, blocks: NDArray[np.intp], alpha: float) -> Estimate:
    """Regress on the group and the blocks, with the HC2 variance and Satterthwaite's freedom.

    With one block this is Welch's test, and with pairs the paired t-test.
    """
    sizes = np.bincount(blocks)[blocks]
    x, y = (each - np.bincount(blocks, each)[blocks] / sizes for each in (1.0 * is_second, values))
    if not x.any():  # No block holds both groups.
        return math.nan, *_UNKNOWN
    x, y, sizes, is_second = (each[x != 0] for each in (x, y, sizes, is_second))
    weights = x / (x @ x)
    difference = float(weights @ y)
    freedom, residuals = 1 - 1 / sizes - weights * x, y - difference * x
    # A group whose values are all equal would pass for being known exactly.
    spread = min(np.abs(residuals[own]).max() for own in (is_second, ~is_second))
    if freedom.min() < 1e-9 or spread <= 1e-12 * np.abs(y).max():
        return difference, *_UNKNOWN
    variances = np.bincount(is_second, (weights * residuals) ** 2 / freedom)
    degrees = 1 / ((variances / variances.sum()) ** 2 / np.bincount(is_second, freedom)).sum()
    error = math.sqrt(variances.sum())
    radius = -float(stdtrit(degrees, alpha / 2)) * error
    pvalue = 2 * float(stdtr(degrees, -abs(difference) / error))
    return difference, difference - radius, difference + radius, pvalue
