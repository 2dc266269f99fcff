"""The arguments of `compare`, as one table with a group, a block and a unit for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_choice, check_integer, check_number, counted, listed
from cantortrie._core.jobs import ALONE, Workers
from cantortrie._core.limits import MAX_GROUPS, MAX_LEVELS, MAX_RESAMPLES
from cantortrie._data.exact import Array, exact
from cantortrie._data.labels import Labels, check_same_order, is_one_label, read_labels
from cantortrie._data.read import read_mixed, read_table
from cantortrie._data.table import Column, Table, concatenate, match_together
from cantortrie._data.text import are_levels, suspect_text
from cantortrie._data.units import to_text
from cantortrie._rules.clauses import RankedColumn, rank_columns
from cantortrie._rules.goals import Trial


@dataclass(frozen=True)
class Roles:
    """The arguments of `compare` that name columns, or give one value for each row."""

    by: Any = None
    within: Any = None
    unit: Any = None
    outcome: Any = None

    def __post_init__(self) -> None:
        role_of: dict[Any, str] = {}
        named = [(role, own) for role, own in self.given.items() if is_one_label(own)]
        for role, name in [*named, *(("outcome", name) for name in self.outcomes)]:
            if name in role_of:
                both = f"{role_of[name]} and {role} both name" if role_of[name] != role else ""
                raise ValueError(f"{both or 'outcome repeats'} the column {name!r}")
            role_of[name] = role

    @property
    def given(self) -> dict[str, Any]:
        """The roles of one column that were given."""
        roles = {"by": self.by, "within": self.within, "unit": self.unit}
        return {role: source for role, source in roles.items() if source is not None}

    @property
    def names(self) -> dict[str, Any]:
        """The name of each such role's column, if it has one."""
        given = self.given.items()
        return {k: v if is_one_label(v) else getattr(v, "name", None) for k, v in given}

    @property
    def outcomes(self) -> list[Any]:
        """The names of the outcomes."""
        if self.outcome is None:
            return []
        names = [self.outcome] if is_one_label(self.outcome) else list(self.outcome)
        are_values = hasattr(self.outcome, "dtype") and not hasattr(self.outcome, "get_loc")
        if not names or are_values:
            raise ValueError("outcome must be the name of a column, or a list of names")
        return names


def split_outcomes(table: Table, names: list[Any]) -> tuple[Table, Table | None]:
    """Return the outcomes and the covariates. Without names, every column is compared."""
    if not names:
        return table, None
    by_name = {column.name: column for column in table.columns}
    if unknown := [name for name in names if name not in by_name]:
        raise ValueError(
            f"outcome={unknown[0]!r} is not among the columns: {listed(list(by_name))}"
        )
    outcomes = tuple(map(by_name.pop, names))
    for column in outcomes:
        if column.is_blank:
            raise ValueError(f"the outcome {column.name!r} has no values")
        counts = np.unique(column.present, return_counts=True)[1]
        if (kind := suspect_text(column)) in ("numbers", "dates", "times"):
            raise ValueError(f"the outcome {column.name!r} is text that holds {kind}; convert it")
        if column.is_text and len(counts) > 2 and not are_levels(counts):
            raise ValueError(
                f"the outcome {column.name!r} is free text, with {len(counts):,} different values. "
                "Code it as numbers or a few categories, or declare it as categorical"
            )
    others = tuple(by_name.values())
    return Table(outcomes, table.named), Table(others, table.named) if others else None


def check_units(units: Labels, groups: Labels, blocks: Labels) -> NDArray[np.int32] | None:
    """Return each row's unit, or None if no unit has two rows."""
    remedies = {
        "groups": "If each unit has rows in several groups, pass that column as within= (--within)",
        "blocks": "Each unit must lie in one block. If blocks reuse names, join the two columns",
    }
    for (noun, remedy), labels in zip(remedies.items(), (groups, blocks), strict=True):
        of_unit = np.empty(len(units.classes), dtype=np.int32)
        of_unit[units.codes] = labels.codes
        if len(strays := np.flatnonzero(of_unit[units.codes] != labels.codes)):
            unit = units.codes[strays[0]]
            both = sorted((labels.codes[strays[0]], of_unit[unit]))
            first, second = (labels.classes[code] for code in both)
            raise ValueError(
                f"unit {units.classes[unit]!r} is in the {noun} {first!r} and {second!r}. {remedy}"
            )
    return units.codes if len(units.classes) < len(units.codes) else None


_MOST_CONDITIONS = 16


@dataclass(frozen=True)
class Options:
    """Every test of one comparison has the same seed, so a pair gets what it would get alone."""

    excess: Any = None
    reference: Any = None
    max_conditions: int = 4
    min_rows: int = 1
    max_regions: int = 20
    n_resamples: int = 999
    alpha: float = 0.05
    max_level: int | None = None
    seed: int = 0
    workers: Workers = ALONE

    def __post_init__(self) -> None:
        check_integer(self.max_conditions, "max_conditions", 1, _MOST_CONDITIONS)
        check_integer(self.min_rows, "min_rows", 1)
        check_integer(self.max_regions, "max_regions", 1)
        check_integer(self.n_resamples, "n_resamples", 1, MAX_RESAMPLES)
        if not 0 < check_number(self.alpha, "alpha", 0, 1) < 1:
            raise ValueError(f"alpha must lie strictly between 0 and 1, not {self.alpha}")
        if self.max_level is not None:
            check_integer(self.max_level, "max_level", 1, MAX_LEVELS)


@dataclass(frozen=True, eq=False)
class Grouped:
    """The rows that take part. ``positions`` are their places in the input.

    ``table`` is what the groups are compared in. With an outcome, the rest are ``covariates``.
    """

    table: Table
    groups: Labels
    blocks: Labels
    positions: NDArray[np.intp]
    n_omitted: int
    role_names: dict[str, Any]
    units: NDArray[np.int32] | None = None
    has_outcome: bool = False
    covariates: Table | None = None
    workers: Workers = ALONE

    @cached_property
    def ranked(self) -> list[RankedColumn]:
        """The columns that vary, as ranks."""
        return rank_columns(self.table, self.workers)

    @property
    def sizes(self) -> dict[Any, int]:
        """The rows of each group."""
        return dict(zip(self.groups.classes, np.bincount(self.groups.codes).tolist(), strict=True))

    def only(self, groups: Sequence[Any]) -> "Grouped":
        """Keep some groups, in this order."""
        if tuple(groups) == self.groups.classes:
            return self
        code_of = np.array([groups.index(g) if g in groups else -1 for g in self.groups.classes])
        codes = code_of.astype(np.int32)[self.groups.codes]
        rows = np.flatnonzero(codes >= 0)
        return replace(
            self,
            table=self.table.take(rows),
            groups=Labels(tuple(groups), codes[rows]),
            blocks=self.blocks.take(rows),
            positions=self.positions[rows],
            units=None if self.units is None else _renumbered(self.units[rows]),
            covariates=self.covariates and self.covariates.take(rows),
        )

    def group_named(self, name: Any, argument: str) -> Any:
        """Return the group that an argument names, if any. A date may be of any type."""
        if isinstance(name, date | np.datetime64):
            (name,) = _labels(read_table([name]).columns[0], np.arange(1)).classes
        if name is not None and not (is_one_label(name) and name in self.groups.classes):
            known = listed(self.groups.classes)
            raise ValueError(f"{argument}={name!r} is not among the groups: {known}")
        return None if name is None else self.groups.classes[self.groups.code_of(name)]

    @property
    def whole(self) -> Table:
        """The covariates and the compared columns, as a region's box has them."""
        first = self.covariates.columns if self.covariates else ()
        return Table(first + self.table.columns, self.table.named)

    @property
    def trial(self) -> Trial:
        """How the groups were dealt, for the rule search."""
        return Trial(self.groups.codes, self.block_codes, self.units)

    @property
    def block_codes(self) -> NDArray[np.int32] | None:
        """Each row's block, or None if there is only one."""
        return self.blocks.codes if len(self.blocks.classes) > 1 else None


def is_categorical(column: Column) -> bool:
    """Tell categories and booleans from numbers and times."""
    return column.field.kind == "category" or column.values.dtype == bool


def read_groups(samples: Sequence[Any], roles: Roles, nan_policy: str) -> Grouped:
    """Read separate groups, or one table whose groups ``by`` gives."""
    check_choice(nan_policy, "nan_policy", ("raise", "omit", "keep"))
    if (by := roles.by) is None:
        table, groups = _stack(samples)
    elif len(samples) > 1:
        raise ValueError("give either separate groups or one table with by=, not both")
    else:
        check_same_order(samples[0], by, "by")
        table = read_mixed(samples[0])
        table, groups = _split_off(table, by.name if _is_cut_from(table, by) else by, "by")
    blocks = Column(groups.field, np.zeros(len(table), dtype=np.int64))
    if roles.within is not None:
        check_same_order(samples[0], roles.within, "within")
        table, blocks = _split_off(table, roles.within, "within")
    design = [groups, blocks]
    if (unit := roles.unit) is not None:
        check_same_order(samples[0], unit, "unit")
        table, units = _split_off(table, unit.name if _is_cut_from(table, unit) else unit, "unit")
        design.append(units)
    # A gap in a covariate is a value, since dropping its row would change the effect.
    table, covariates = split_outcomes(table, roles.outcomes)

    filled = [column for column in table.columns if not column.is_blank]
    needed = Table((*design, *{"raise": table.columns, "omit": filled}.get(nan_policy, ())))
    kept = np.flatnonzero(needed.complete_rows())
    if nan_policy == "raise" and len(kept) < len(table):
        gappy, row = next(
            (c, int(c.missing.argmax())) for c in needed.columns if c.missing is not None
        )
        place = f"row {row}"
        if by is None:
            group = groups.values[row]
            place = f"row {row - groups.values.searchsorted(group)} of {_argument(group)}"
        raise ValueError(
            f"column {gappy.name!r}, {place} is missing (NaN or None). Use nan_policy='omit' to "
            "drop such rows, or nan_policy='keep' to compare where the gaps are too"
        )
    rows = kept if len(kept) < len(table) else slice(None)  # A slice copies nothing.
    named = labels = _labels(groups, rows)
    if len(kept) < len(table):
        named = _labels(groups, np.flatnonzero(Table((groups,)).complete_rows()))
    _check_groups(named.classes, labels.classes)
    in_blocks = _labels(blocks, rows)
    return Grouped(
        table=table.take(rows),
        groups=labels,
        blocks=in_blocks,
        positions=kept,
        n_omitted=len(table) - len(kept),
        role_names=roles.names,
        units=None if unit is None else check_units(_labels(units, rows), labels, in_blocks),
        has_outcome=roles.outcome is not None,
        covariates=covariates and covariates.take(rows),
    )


def _renumbered(codes: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def _argument(position: int) -> str:
    return "XY"[position] if position < 2 else f"group {position}"


def _stack(samples: Sequence[Any]) -> tuple[Table, Column]:
    if len(samples) < 2:
        raise ValueError("a comparison needs at least two groups: give X and Y, or a table and by=")
    tables = [read_mixed(sample, _argument(at)) for at, sample in enumerate(samples)]
    pooled = concatenate(match_together(tables, list(map(_argument, range(len(tables))))))
    codes = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    return pooled, read_table(codes).columns[0]


def _is_cut_from(table: Table, series: Any) -> bool:
    """Recognise ``by=frame.label``, which would otherwise be compared with itself."""
    name = getattr(series, "name", None)
    if is_one_label(series) or not table.named or name not in table.schema.names:
        return False
    own, given = table.columns[table.schema.names.index(name)], read_table(series).columns[0]
    return np.array_equal(own.present, given.present)


def _split_off(table: Table, source: Any, argument: str) -> tuple[Table, Column]:
    """Take a column out of a table by its name, or read one value for each row."""
    if not is_one_label(source):
        given = read_table(source, argument)
        if len(given) != len(table) or len(given.columns) != 1:
            raise ValueError(
                f"{argument} must name a column, or hold one value for each of the "
                f"{counted(len(table), 'row')}"
            )
        column = given.columns[0]
        return table, replace(column, field=replace(column.field, name=argument))
    names = table.schema.names
    if source not in names:
        raise ValueError(f"{argument}={source!r} is not among the columns: {listed(names)}")
    if len(names) == 1:
        raise ValueError(f"no column is left to compare besides {source!r}")
    others = tuple(column for column in table.columns if column.name != source)
    return Table(others, named=True), table.columns[names.index(source)]


def _labels(column: Column, rows: NDArray[np.intp] | slice) -> Labels:
    values = column.values[rows]
    if column.categories:
        found = read_labels(values, len(values))
        return Labels(tuple(column.categories[code] for code in found.classes), found.codes)
    if values.dtype.kind in "mM":
        times, codes = np.unique(values, return_inverse=True)
        names = tuple(to_text(exact(time), column.field) for time in times)
        return Labels(names, codes.astype(np.int32))
    return read_labels(values, len(values))


def _check_groups(named: tuple[Any, ...], present: tuple[Any, ...]) -> None:
    if len(named) > MAX_GROUPS:
        raise ValueError(
            f"there are {len(named):,} groups, and the limit is {MAX_GROUPS}. "
            "Does by= name ids or measurements?"
        )
    if emptied := [group for group in named if group not in present]:
        raise ValueError(
            f"no row of group {listed(emptied)} is left once those with gaps are dropped"
        )
    if len(present) < 2:
        raise ValueError(
            f"a comparison needs at least two groups, but has {listed(present) or 'none'}"
        )


_FEWEST_ROWS = 10
_GLANCE = 64


def giveaways(data: Grouped) -> tuple[Any, ...]:
    """Name each such column, if there is another to compare."""
    return tuple(
        data.table.columns[ranked.position].name
        for ranked in (
            data.ranked if len(data.ranked) > 1 and len(data.table) >= _FEWEST_ROWS else ()
        )
        if _is_serial(data, ranked) and _parts_groups(data, ranked)
    )


def _is_serial(data: Grouped, ranked: RankedColumn) -> bool:
    """Recognise dates, and distinct values that are evenly spaced or follow the rows' order."""
    column = data.table.columns[ranked.position]
    if column.field.kind == "date":
        return ranked.n_values > len(data.groups.classes)
    if column.field.kind == "category" or 2 * ranked.n_values <= len(ranked.codes):
        return False
    # The lowest values and the first rows nearly always tell, with no need to sort or scan all.
    lowest = column.values[ranked.codes < min(_GLANCE, ranked.n_values)]
    if _is_evenly_spaced(lowest) and _is_evenly_spaced(column.present):
        return True
    for rows in slice(_GLANCE), slice(None):
        codes, groups = ranked.codes[rows], data.groups.codes[rows]
        is_present = codes < ranked.n_values
        steps = np.diff(codes[is_present])[np.diff(groups[is_present]) == 0]
        if steps.min(initial=0) < 0 < steps.max(initial=0):
            return False
    return len(steps) >= _FEWEST_ROWS // 2


def _is_evenly_spaced(values: Array) -> bool:
    return len(np.unique(np.diff(np.unique(values)))) == 1


def _parts_groups(data: Grouped, ranked: RankedColumn) -> bool:
    """Tell whether the groups come in far fewer runs along the column than chance would give."""
    order = np.argsort(ranked.codes, kind="stable")[: len(ranked.codes) - ranked.sizes[-1]]
    groups = data.groups.codes[order]
    changes = np.diff(groups) != 0
    if (changes & (np.diff(ranked.codes[order]) == 0)).sum() >= len(data.groups.classes):
        return False  # Tied values hold several groups.
    sizes = np.bincount(groups)
    expected = len(groups) - (sizes**2).sum() / len(groups)
    least = np.count_nonzero(sizes) - 1
    return bool(expected > 2 * least and changes.sum() <= max(least, expected / 10))
