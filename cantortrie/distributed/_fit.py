"""Fitting a measure in a few passes over the partitions."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import ALONE, Workers, spans
from cantortrie._core.limits import check_counts
from cantortrie._data.labels import (
    UNLABELLED,
    Labels,
    check_same_order,
    is_continuous,
    join_labels,
    read_labels,
)
from cantortrie._data.read import read_mixed
from cantortrie._data.table import Table, concatenate
from cantortrie._data.text import warn_of_suspect_text
from cantortrie._forest.forest import PartitionForest
from cantortrie._forest.grow import Subsamples, depth_limit, grow_drawn, sample_size
from cantortrie._forest.keys import HIGHEST, MISSING, Space
from cantortrie._forest.splits import Splits, empty_cells
from cantortrie._forest.tree import ForestCounts, count_rows
from cantortrie._measures.centres import check_numeric
from cantortrie._measures.kernel import (
    IsolationKernel,
    draw_subsamples,
    kernel_state,
    partitions_of,
)
from cantortrie._measures.mass import (
    MassDissimilarity,
    MassState,
    counts_classes,
    imputes,
    new_forest,
)
from cantortrie._measures.mp import (
    Bins,
    MpDissimilarity,
    bin_limit,
    equal_frequency_edges,
    mp_state,
)
from cantortrie.distributed._blocks import Blocks, Lazy, Survey, fold, join_outlines, shared

# The exact equal-frequency bins of each column, from histograms that narrow pass by pass.
#
# A bucket is a range of keys. One that no bin's border falls in can stand for a single value, so
# only the others are cut finer.

Keys = NDArray[np.int64]

_BUCKETS_A_PASS = 2**19
_FEWEST_PARTS, _MOST_PARTS = 16, 4096


class _Buckets(NamedTuple):
    counts: Keys
    least: Keys
    greatest: Keys


def find_edges(blocks: Blocks, space: Space, n_bins: int) -> tuple[Keys, ...]:
    """Return the edges that `Bins.of` would find."""
    edges = {
        at: np.arange(max(len(scale.categories) - 1, 0)) for at, scale in enumerate(space.axes)
    }
    cuts = {at: np.array([HIGHEST]) for at, scale in enumerate(space.axes) if scale.low is not None}
    while cuts:
        found = fold(_add, blocks.each(_histograms, shared(space), shared(cuts))).compute()
        n_parts = _BUCKETS_A_PASS // (len(cuts) * n_bins)
        n_parts, cuts = min(max(n_parts, _FEWEST_PARTS), _MOST_PARTS), {}
        for at, histogram in found.items():
            buckets = _Buckets(*(each[histogram.counts > 0] for each in histogram))
            counts, least, greatest = buckets
            has_few = len(counts) <= n_bins  # Then each value may be due a bin of its own.
            is_open = (least < greatest) & (has_few | _holds_border(counts, n_bins))
            if is_open.any():
                cuts[at] = _finer(buckets, is_open, n_parts)
            else:
                edges[at] = (
                    greatest[:-1] if has_few else equal_frequency_edges(greatest, counts, n_bins)
                )
    return tuple(edges.values())


def _holds_border(counts: Keys, n_bins: int) -> NDArray[np.bool_]:
    after = np.cumsum(counts)
    return np.asarray((after - counts) * n_bins // after[-1] < (after * n_bins - 1) // after[-1])


def _finer(buckets: _Buckets, is_open: NDArray[np.bool_], n_parts: int) -> Keys:
    """Return the greatest key of each new bucket."""
    least, greatest = (each[is_open, None].view(np.uint64) for each in buckets[1:])
    span = greatest - least
    steps = np.minimum(np.arange(n_parts, dtype=np.uint64) * np.maximum(span // n_parts, 1), span)
    return np.union1d(buckets.greatest, (least + steps).view(np.int64))


def _histograms(rows: Any, name: str, space: Space, cuts: dict[int, Keys]) -> dict[int, _Buckets]:
    table, histograms = read_mixed(rows, name), {}
    for at, own in cuts.items():
        keys = np.sort(space.axes[at].keys(table.columns[at]))
        ends = keys.searchsorted(np.append(MISSING, own), side="right")
        counts = np.diff(ends)
        histograms[at] = _Buckets(
            counts,
            np.where(counts, keys.take(ends[:-1], mode="clip"), HIGHEST),
            np.where(counts, keys[ends[1:] - 1], MISSING),
        )
    return histograms


def _add(first: dict[int, _Buckets], second: dict[int, _Buckets]) -> dict[int, _Buckets]:
    return {
        at: _Buckets(
            own.counts + second[at].counts,
            np.minimum(own.least, second[at].least),
            np.maximum(own.greatest, second[at].greatest),
        )
        for at, own in first.items()
    }


Model = TypeVar("Model", PartitionForest, MassDissimilarity, IsolationKernel, MpDissimilarity)

_CELLS_AT_ONCE = 2**22


def fit(measure: Model, X: Any, y: Any = None) -> Model:
    """Fit a measure on rows that no one process holds.

    Only the subsamples are gathered. The measure therefore keeps no rows: it gives
    dissimilarities and can be saved, but its neighbours come from `kneighbors` in this module.

    Parameters
    ----------
    measure : measure or PartitionForest
        It is fitted in place, and returned. Mass with ``missing="impute"`` is refused.
    X : Dask array or data frame
    y : Dask array or series, optional
        Classes, in the order of the rows. The partitions need not match those of ``X``.

    Examples
    --------
    >>> import dask.array as da
    >>> import cantortrie as ct
    >>> X = da.from_array([[0], [0], [0], [1]], chunks=2)
    >>> ct.distributed.fit(ct.MassDissimilarity(), X).dissimilarity([[0], [1]]).tolist()
    [[0.75, 1.0], [1.0, 0.25]]
    """
    fit_one = next((each for kind, each in _FITS.items() if isinstance(measure, kind)), None)
    if fit_one is None:
        raise TypeError(f"measure must be a measure such as MassDissimilarity(), not {measure!r}")
    if isinstance(measure, MassDissimilarity) and imputes(measure):
        raise ValueError(
            "missing='impute' cannot be fitted on Dask partitions. Fill the gaps first, or fit the "
            "measure on a sample in memory: dissimilarity and kneighbors here then take it"
        )
    blocks = Blocks.of(X, "X", needs_matrix=True, is_paired=y is not None)
    surveys = dask.compute(*blocks.each(Survey.of))
    blocks = blocks.measured([survey.n_rows for survey in surveys])
    outline = join_outlines([survey.outline for survey in surveys if survey.n_rows])
    fit_one(measure, _Rows(blocks, outline, Space.of(outline)), y)
    return measure


@dataclass(frozen=True)
class _Rows:
    blocks: Blocks
    outline: Table
    space: Space

    def take(self, positions: NDArray[np.int64]) -> Table:
        """Gather the rows at some rising positions."""
        parts = []
        for at, start, stop in self.blocks.spans():
            own = positions[slice(*positions.searchsorted([start, stop]))] - start
            if len(own):
                parts.append(self.blocks.call(at, _take, own))
        sample = concatenate(dask.compute(*parts))
        warn_of_suspect_text(sample, stacklevel=5, origin=self.blocks.origin_of_text)
        return sample


@dataclass(frozen=True)
class _Target:
    """The classes of ``y``, and a plan for the labels of each partition of ``X``."""

    classes: tuple[Any, ...]
    labels: dict[int, Lazy]

    @classmethod
    def of(cls, y: Any, rows: Blocks, *, may_be_continuous: bool = False) -> "_Target":
        if y is None:
            return cls(UNLABELLED, {})
        blocks = Blocks.of(y, "y", is_paired=True)
        found = dask.compute(*blocks.each(_survey_labels, may_be_continuous))
        blocks = blocks.measured([length for length, _ in found])
        if blocks.n_rows != rows.n_rows:
            raise ValueError(f"the lengths differ: {blocks.n_rows:,} y for {rows.n_rows:,} rows")
        none = join_labels([own for _, own in found])
        every, labels = shared(none), {}
        read = [(blocks.call(at, _read_labels), first, end) for at, first, end in blocks.spans()]
        twins = {(first, end): blocks.parts[at] for at, first, end in blocks.spans()}
        firsts = [first for _, first, _ in read]
        for at, start, stop in rows.spans():
            near = read[bisect_right(firsts, start) - 1 : bisect_left(firsts, stop)]
            overlaps = [(part, max(start - first, 0), stop - first) for part, first, _ in near]
            labels[at] = dask.delayed(_line_up)(every, overlaps)
            if (start, stop) in twins:
                labels[at] = rows.call(at, _in_same_order, twins[start, stop], labels[at])
        return cls(none.classes, labels)


def _fit_forest(forest: PartitionForest, rows: _Rows, y: Any) -> None:
    target = y if isinstance(y, _Target) else _Target.of(y, rows.blocks)
    size = sample_size(forest.max_samples, rows.blocks.n_rows)
    limit, workers = depth_limit(forest.max_depth, size), Workers(forest.n_jobs)
    subsamples = Subsamples.of(rows.blocks.n_rows, forest.n_estimators, size, forest.random_state)
    splits = grow_drawn(rows.space, rows.take(subsamples.rows), subsamples, limit, workers)
    check_counts(len(splits.column), len(target.classes))
    trees = shared(splits)
    counts = [
        rows.blocks.call(at, _count_in_nodes, trees, target.labels.get(at))
        for at, _, _ in rows.blocks.spans()
    ]
    total = fold(operator.add, counts).compute()
    forest.import_state(ForestCounts.without_rows(splits, rows.outline, target.classes, total))


def _fit_mass(measure: MassDissimilarity, rows: _Rows, y: Any) -> None:
    forest, target = new_forest(measure), _Target.of(y, rows.blocks, may_be_continuous=True)
    _fit_forest(forest, rows, target if counts_classes(measure, target.classes) else None)
    measure.import_state(MassState.of(forest, measure.class_aware))


def _fit_kernel(kernel: IsolationKernel, rows: _Rows, y: Any) -> None:
    subsamples = draw_subsamples(kernel, rows.blocks.n_rows)
    if kernel.partition != "tree" and any(
        scale.categories or (scale.has_gaps and scale.low is not None) for scale in rows.space.axes
    ):  # A further pass, only to name the row at fault.
        dask.compute(*rows.blocks.each(_check_numeric, shared(rows.space)))
    partitions = partitions_of(kernel, rows.space, rows.take(subsamples.rows), subsamples)
    kernel.import_state(
        kernel_state(partitions, empty_cells(0, partitions.sizes), rows.blocks.n_rows)
    )


def _fit_mp(measure: MpDissimilarity, rows: _Rows, y: Any) -> None:
    n_bins = bin_limit(measure.n_bins, rows.blocks.n_rows)
    if n_bins is None:
        raise ValueError("n_bins=None keeps every value, which would gather the rows: give n_bins")
    bins = Bins(rows.space, find_edges(rows.blocks, rows.space, n_bins))
    counts = fold(operator.add, rows.blocks.each(_count_in_bins, shared(bins))).compute()
    measure.import_state(mp_state(bins, counts, empty_cells(0, bins.sizes), measure.p))


_FITS: dict[type, Callable[[Any, _Rows, Any], None]] = {
    PartitionForest: _fit_forest,
    MassDissimilarity: _fit_mass,
    IsolationKernel: _fit_kernel,
    MpDissimilarity: _fit_mp,
}


def _take(rows: Any, name: str, positions: NDArray[np.int64]) -> Table:
    return read_mixed(rows, name).take(positions)


def _read_labels(y: Any, name: str) -> Labels:
    return read_labels(y, len(y), name)


def _survey_labels(y: Any, name: str, may_be_continuous: bool) -> tuple[int, Labels]:
    """Find the classes. If they will not be counted, one value is enough to show why."""
    classes = _read_labels(y, name).classes
    telling = tuple(filter(is_continuous, classes))[:1] if may_be_continuous else ()
    return len(y), Labels(telling or classes, np.empty(0, np.int32))


def _line_up(every: Labels, overlaps: list[tuple[Labels, int, int]]) -> Labels:
    parts = (Labels(part.classes, part.codes[start:stop]) for part, start, stop in overlaps)
    return join_labels([every, *parts])


def _in_same_order(rows: Any, name: str, y: Any, labels: Labels) -> Labels:
    check_same_order(rows, y, "y")
    return labels


def _count_in_nodes(
    rows: Any, name: str, splits: Splits, labels: Labels | None
) -> NDArray[np.int32]:
    table, labels = read_mixed(rows, name), read_labels(labels, len(rows))
    counts = np.zeros((len(splits.column), len(labels.classes)), dtype=np.int32)
    for some in spans(len(table), _CELLS_AT_ONCE // splits.n_trees):
        leaves = splits.cells(table.take(some))
        counts += count_rows(splits, leaves, labels.codes[some], len(labels.classes))
    return counts


def _count_in_bins(rows: Any, name: str, bins: Bins) -> NDArray[np.int64]:
    return bins.count(bins.cells(read_mixed(rows, name), ALONE))


def _check_numeric(rows: Any, name: str, space: Space) -> None:
    check_numeric(space, read_mixed(rows, name), name)
