"""The partitions of a table with a column of groups: who takes part, and samples of them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.design import Grouped, Roles, read_groups
from cantortrie._core.checks import check_choice, listed
from cantortrie._core.limits import MAX_GROUPS, check_shape
from cantortrie._data.exact import Array, telling_of_width
from cantortrie._data.read import read_mixed
from cantortrie._data.table import Column, Field, Table, concatenate

Lazy = Any  # A dask.Delayed.

_FAN_IN = 8
CONVERTED_TEXT = (
    "Dask turns Decimal and date objects into text, unless the frame is made after "
    "dask.config.set({'dataframe.convert-string': False})"
)


@dataclass(frozen=True)
class Blocks:
    """The partitions of some rows. Data that is in memory is one partition.

    Attributes
    ----------
    lengths : list of int or None
        None if only computing the partitions can tell.
    origin_of_text : str
        What may have turned numbers or dates into text, for a warning.
    """

    parts: list[Lazy]
    argument: str
    lengths: list[int] | None = None
    origin_of_text: str = ""

    @classmethod
    def of(
        cls, data: Any, argument: str, *, needs_matrix: bool = False, is_paired: bool = False
    ) -> "Blocks":
        """Cut a collection between rows only.

        Frames whose rows are paired by position are not optimised. That would give each its own
        run of a shuffle that they share, and so its own order of rows.
        """
        if (n_axes := getattr(data, "ndim", 2)) not in ((2,) if needs_matrix else (1, 2)):
            raise ValueError(f"{argument} must be rows by columns, but has {n_axes} dimensions")
        if isinstance(data, da.Array):
            data = data.rechunk({1: -1}) if data.numblocks[1:] > (1,) else data
            lengths = None if np.isnan(data.shape[0]) else list(data.chunks[0])
            check_shape(sum(lengths or ()), data.shape[1] if data.ndim == 2 else 1, argument)
            return cls(list(data.to_delayed().ravel()), argument, lengths)
        if isinstance(data, dd.DataFrame | dd.Series):
            parts = data.to_delayed(optimize_graph=not is_paired)
            return cls(parts, argument, origin_of_text=CONVERTED_TEXT)
        if dask.is_dask_collection(data) or not hasattr(data, "__len__"):
            raise TypeError(
                f"{argument} must be a Dask array or data frame, not {type(data).__name__}"
            )
        return cls([shared(data)], argument, [len(data)])

    def call(self, at: int, work: Callable[..., Any], *more: Any) -> Lazy:
        """Plan ``work(rows, name, *more)`` on one partition. The name is for messages."""
        name = f"{self.argument}, partition {at}" if len(self.parts) > 1 else self.argument
        return dask.delayed(work)(self.parts[at], name, *more)

    def each(self, work: Callable[..., Any], *more: Any) -> list[Lazy]:
        """Plan the same work on each partition that may have rows."""
        return [self.call(at, work, *more) for at in range(len(self.parts)) if self.has_rows(at)]

    def has_rows(self, at: int) -> bool:
        """Tell whether a partition may have rows."""
        return self.lengths is None or self.lengths[at] > 0

    def measured(self, lengths: Sequence[int] | None = None) -> "Blocks":
        """Add the lengths, if they are not known yet, and refuse too few or too many rows."""
        lengths = self.lengths or lengths or dask.compute(*map(dask.delayed(len), self.parts))
        if not sum(lengths):
            raise ValueError(f"{self.argument} has no rows")
        check_shape(sum(lengths), 1, self.argument)
        return replace(self, lengths=list(lengths))

    @property
    def n_rows(self) -> int:
        """The number of rows, once they are measured."""
        return sum(self.lengths or ())

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Yield each measured partition that has rows, with its first row and its end."""
        stop = 0
        for at, length in enumerate(self.lengths or ()):
            stop += length
            if length:
                yield at, stop - length, stop


def shared(value: Any) -> Lazy:
    """Put a value into the graph once, for many tasks to use."""
    return dask.delayed(value, traverse=False)


def fold(combine: Callable[[Any, Any], Any], items: list[Lazy]) -> Lazy:
    """Combine results a few at a time, so that no process holds them all."""
    while len(items) > 1:
        groups = (items[start : start + _FAN_IN] for start in range(0, len(items), _FAN_IN))
        items = [dask.delayed(reduce)(combine, group) for group in groups]
    return items[0]


@dataclass(frozen=True)
class Survey:
    """What one pass found in a partition."""

    n_rows: int
    outline: Table | None
    sample: Table | None

    @classmethod
    def of(
        cls,
        rows: Any,
        name: str,
        read: Callable[[Any, str], Table] = read_mixed,
        sample_size: Callable[[Table], int] | None = None,
    ) -> "Survey":
        """Check a partition, outline it, and take a sample if one is asked for."""
        if not len(rows):
            return cls(0, None, None)
        table, sample = read(rows, name), None
        if sample_size:
            random = np.random.default_rng(0)
            sample = table.take(random.integers(len(table), size=sample_size(table)))
        return cls(len(table), outline(table), sample)


def outline(table: Table) -> Table:
    """Reduce each column to a few values that have its extent, its categories and its gaps."""
    telling = list(map(_telling_rows, table.columns))
    length = max(map(len, telling))
    pairs = zip(table.columns, telling, strict=True)
    return Table(tuple(column.take(np.resize(rows, length)) for column, rows in pairs), table.named)


def join_outlines(outlines: list[Table]) -> Table:
    """Return a small table that a model cannot tell from the whole, as far as columns go."""
    joined = concatenate(outlines)
    for at, column in enumerate(joined.columns):
        parts = (each.columns[at] for each in outlines)
        if column.values.dtype == object and any(
            part.values.dtype == float and not part.is_blank for part in parts
        ):
            raise ValueError(
                f"column {column.name!r} holds floats in some partitions, and in others numbers "
                "that no float holds exactly. Give it one dtype"
            )
    return joined


def _telling_rows(column: Column) -> list[int]:
    rows, values = [], column.present
    if len(values):
        rows = [int(values.argmin()), int(values.argmax())]
    if values.dtype == object:  # The denominators set the unit of a column's keys.
        rows += {value.denominator: row for row, value in enumerate(values)}.values()
    elif values.dtype == np.float64 and len(values):
        rows.append(telling_of_width(values))
    if column.missing is None:
        return rows
    return [*np.flatnonzero(~column.missing)[rows].tolist(), int(column.missing.argmax())]


Counts = NDArray[np.int64]

_MOST_CATEGORIES = 50_000  # Each has a bin in every histogram.


class Part(NamedTuple):
    """A partition's rows that take part, with the dtypes and categories of the whole table."""

    whole: Table  # With the column of groups.
    table: Table
    groups: NDArray[np.int32]


@dataclass(frozen=True)
class _Selection:
    """Which rows take part. Gaps in the ``blank`` columns drop none."""

    by: Hashable
    nan_policy: str
    blank: tuple[Hashable, ...] = ()

    def labels(self, table: Table) -> Column:
        names = table.schema.names
        if self.by not in names:
            raise ValueError(f"by={self.by!r} is not among the columns: {listed(names)}")
        if len(names) == 1:
            raise ValueError(f"no column is left to compare besides {self.by!r}")
        return table.columns[names.index(self.by)]

    def kept(self, table: Table, name: str) -> NDArray[np.bool_]:
        needed = [self.labels(table)]
        if self.nan_policy != "keep":
            needed += [column for column in table.columns if column.name not in self.blank]
        for column in needed if self.nan_policy == "raise" else ():
            if column.missing is not None:
                raise ValueError(
                    f"{name}, column {column.name!r}, row {column.missing.argmax()} is missing "
                    "(NaN or None). Use nan_policy='omit' to drop such rows, or nan_policy='keep' "
                    "to compare where the gaps are too"
                )
        return Table(tuple(needed)).complete_rows()


class _Census(NamedTuple):
    """A partition's length and outline, and the rows that take part for each of its labels."""

    n_rows: int
    outline: Table
    labels: Table
    counts: Counts


@dataclass(frozen=True, eq=False)
class _Reader:
    selection: _Selection
    outline: Table
    labels: Array  # The distinct values of the column of groups, rising.

    def read(self, rows: Any, name: str) -> Part:
        table = _conformed(read_mixed(rows, name), self.outline)
        kept = self.selection.kept(table, name)
        table = table if kept.all() else table.take(kept)
        labels = self.selection.labels(table)
        others = tuple(column for column in table.columns if column is not labels)
        groups = self.labels[:-1].searchsorted(labels.values).astype(np.int32)
        return Part(table, Table(others, named=True), groups)


@dataclass(frozen=True, eq=False)
class GroupedBlocks:
    """Surveyed partitions. ``counts`` has the rows of each group, by partition that has any."""

    blocks: Blocks
    reader: _Reader
    counts: dict[int, Counts]
    classes: tuple[Any, ...]

    @classmethod
    def of(cls, blocks: Blocks, by: Hashable, nan_policy: str) -> "GroupedBlocks":
        """Check and count the rows, in one pass."""
        check_choice(nan_policy, "nan_policy", ("raise", "omit", "keep"))
        selection = _Selection(by, nan_policy)
        blocks, found, joined = _survey(blocks, selection)
        blank = tuple(column.name for column in joined.columns if column.is_blank)
        if blank and nan_policy == "omit":  # No partition could know that by itself.
            selection = replace(selection, blank=blank)
            blocks, found, joined = _survey(blocks, selection)

        stacked = concatenate([each.labels for each in found.values()])
        (labels,) = _conformed(stacked, Table((selection.labels(joined),))).columns
        held = np.concatenate([each.counts for each in found.values()])
        if not held.any():
            raise ValueError(
                f"no row of {blocks.argument} is left once those with gaps are dropped"
            )
        # A row for each label, with a gap if it has no rows left, is named and checked as all are.
        marks = Column(Field(object()), held, held == 0)
        classes = read_groups([Table((marks, labels))], Roles(by), "omit").groups.classes
        distinct, codes = np.unique(labels.values, return_inverse=True)
        counts = np.zeros((len(found), len(distinct)), dtype=np.int64)
        counts[np.repeat(range(len(found)), [len(c.counts) for c in found.values()]), codes] = held
        by_part = {at: own for at, own in zip(found, counts, strict=True) if own.any()}
        return cls(blocks, _Reader(selection, joined, distinct), by_part, classes)

    @property
    def sizes(self) -> Counts:
        """The rows of each group."""
        return np.asarray(np.sum(list(self.counts.values()), axis=0))

    def each(self, work: Callable[[Part, Any], Any], given: Sequence[Any]) -> list[Lazy]:
        """Plan ``work(part, argument)`` on each partition, given an argument for each."""
        reader = shared(self.reader)
        return [
            self.blocks.call(at, _on_part, reader, counts, work, argument)
            for (at, counts), argument in zip(self.counts.items(), given, strict=True)
        ]

    def draw_blind(self, size: int, random: np.random.Generator) -> list[Counts]:
        """Draw rows without looking at their groups. Return their positions in each partition."""
        return _drawn([own.sum() for own in self.counts.values()], size, random)

    def draw_by_group(self, size: int, random: np.random.Generator) -> list[Counts]:
        """Draw equally many rows of each group, or all of a small one.

        The positions count in each partition's rows once those are sorted by group.
        """
        counts, sizes = np.array(list(self.counts.values())), self.sizes
        starts, drawn = counts.cumsum(axis=1) - counts, []
        for rank, group in enumerate(np.argsort(sizes, kind="stable")):
            quota = min(sizes[group], max(size // (len(sizes) - rank), 1))
            size -= quota
            own = _drawn(counts[:, group], quota, random)
            drawn.append([rows + start for rows, start in zip(own, starts[:, group], strict=True)])
        return list(map(np.concatenate, zip(*drawn, strict=True)))

    def grouped(self, sample: Table) -> Grouped:
        """Part some gathered rows into their groups and the rest."""
        return read_groups([sample], Roles(self.reader.selection.by), "keep")


def _drawn(lengths: Any, size: int, random: np.random.Generator) -> list[Counts]:
    """Draw by the number of a row among all, so that the partitioning cannot matter."""
    ends = np.cumsum(lengths)
    rows = np.sort(random.choice(ends[-1], min(size, ends[-1]), replace=False))
    parts = np.split(rows, rows.searchsorted(ends[:-1]))
    return [own - start for own, start in zip(parts, ends - lengths, strict=True)]


def _survey(blocks: Blocks, selection: _Selection) -> tuple[Blocks, dict[int, _Census], Table]:
    own = shared(selection)
    every = dask.compute(*(blocks.call(at, _census, own) for at in range(len(blocks.parts))))
    blocks = blocks.measured([each.n_rows if each else 0 for each in every])
    found = {at: each for at, each in enumerate(every) if each}
    joined = outline(join_outlines([each.outline for each in found.values()]))
    _check_categories(joined)
    return blocks, found, joined


def _census(rows: Any, name: str, selection: _Selection) -> _Census | None:
    if not len(rows):
        return None
    table = read_mixed(rows, name)
    kept, labels = selection.kept(table, name), selection.labels(table)
    named = np.flatnonzero(Table((labels,)).complete_rows())
    _, firsts, codes = np.unique(labels.present, return_index=True, return_inverse=True)
    if len(firsts) > MAX_GROUPS:
        raise ValueError(
            f"{name} has {len(firsts):,} groups, and the limit is {MAX_GROUPS}. "
            "Does by= name ids or measurements?"
        )
    _check_categories(table)
    counts = np.bincount(codes[kept[named]], minlength=len(firsts))
    return _Census(len(table), outline(table), Table((labels.take(named[firsts]),)), counts)


def _check_categories(table: Table) -> None:
    for column in table.columns:
        if len(column.categories) > _MOST_CATEGORIES:
            raise ValueError(
                f"column {column.name!r} has over {_MOST_CATEGORIES:,} categories, such as "
                f"{column.categories[0]!r}. Leave it out if it holds ids, and convert it if it "
                f"holds numbers or dates. {CONVERTED_TEXT}"
            )


def _conformed(table: Table, model: Table) -> Table:
    """Give some rows the dtypes and the categories of a table that outlines them all."""
    return concatenate([model, table]).take(slice(len(model), None))


def _on_part(
    rows: Any,
    name: str,
    reader: _Reader,
    counts: Counts,
    work: Callable[[Part, Any], Any],
    argument: Any,
) -> Any:
    part = reader.read(rows, name) if len(rows) else None
    if part is None or not np.array_equal(np.bincount(part.groups, minlength=len(counts)), counts):
        raise ValueError(f"{name} had other rows when it was read again. Persist the data first")
    return work(part, argument)
