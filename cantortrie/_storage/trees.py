"""The records of partition trees: their splits, and their rows, which are counted afresh."""

from dataclasses import fields
from typing import Any

import numpy as np

from cantortrie._core.limits import MAX_PARTITIONS, MAX_ROWS, check_counts
from cantortrie._forest.keys import KeyScale, Space
from cantortrie._forest.splits import LEAF, Splits
from cantortrie._forest.tree import ForestCounts, PartitionTree, counts_above
from cantortrie._storage.archive import Record, checked, checked_offsets, require
from cantortrie._storage.tables import (
    are_fractions,
    distinct,
    labels_record,
    schema_record,
    table_record,
    to_labels,
    to_schema,
    to_table,
)

_SPLIT_ARRAYS = ("column", "cut", "missing_right", "listed", "first_listed", "sampled")


def space_record(space: Space) -> Record:
    """Describe the fitted columns."""
    axes = [
        {field.name: getattr(scale, field.name) for field in fields(KeyScale)}
        | {"categories": list(scale.categories)}
        for scale in space.axes
    ]
    return {"schema": schema_record(space.schema), "axes": axes}


def to_space(record: Record) -> Space:
    """Undo `space_record`."""
    schema = to_schema(record["schema"])
    axes = tuple(
        KeyScale(**scale | {"categories": distinct(scale["categories"], "categories")})
        for scale in record["axes"]
    )
    require(len(axes) == len(schema.fields), "a column has no axis")
    for scale, field in zip(axes, schema.fields, strict=True):
        has_extent = field.kind != "category" and not field.blank
        ends: tuple[Any, Any] = scale.low, scale.high
        require(
            are_fractions(scale.unit, scale.origin)
            and scale.unit >= 0
            and (
                are_fractions(*ends) and ends[0] <= ends[1] if has_extent else ends == (None, None)
            )
            and bool(scale.categories) == (not has_extent and not field.blank),
            f"the axis of column {field.name!r} does not suit it",
        )
    return Space(schema, axes)


def splits_record(splits: Splits) -> Record:
    """Describe the shapes of some trees."""
    arrays = {name: getattr(splits, name) for name in _SPLIT_ARRAYS}
    return {"space": space_record(splits.space), **arrays}


def to_splits(record: Record) -> Splits:
    """Undo `splits_record`."""
    space = to_space(record["space"])
    column = checked(record, "column", np.int32, (None,), range(LEAF, len(space.axes)))
    # In preorder, a full binary tree ends just when its leaves outnumber its splits.
    surplus = np.cumsum(np.where(column == LEAF, 1, -1))
    require(len(column) and surplus[-1] > surplus[:-1].max(initial=0), "its last tree is not whole")
    require(surplus[-1] <= MAX_PARTITIONS, "it has too many trees")
    n_categories = max(len(scale.categories) for scale in space.axes)
    listed = checked(record, "listed", np.int64, (None,), range(n_categories))
    splits = Splits(
        space,
        column,
        checked(record, "cut", np.int64, column.shape),
        checked(record, "missing_right", bool, column.shape),
        listed,
        checked_offsets(record, "first_listed", len(column), len(listed)),
        checked(record, "sampled", np.int32, column.shape, range(1, MAX_ROWS + 1)),
    )
    layout = splits.layout
    sums = counts_above(splits, splits.sampled[layout.leaves, None])[:, 0]
    require(
        np.array_equal(sums, splits.sampled) and (sums[layout.roots[:-1]] == sums[0]).all(),
        "its subsamples do not add up",
    )
    return splits


def forest_counts_record(forest_counts: ForestCounts) -> Record:
    """Describe trees and their rows, or the counts in their leaves if they keep no rows."""
    return {
        "splits": splits_record(forest_counts.splits),
        "table": table_record(forest_counts.table),
        "labels": labels_record(forest_counts.labels),
        "counts": None
        if len(forest_counts.table)
        else forest_counts.counts[forest_counts.splits.layout.leaves],
    }


def to_forest_counts(record: Record) -> ForestCounts:
    """Undo `forest_counts_record`."""
    splits = to_splits(record["splits"])
    table = to_table(record["table"], splits.space.schema)
    labels = to_labels(record["labels"], len(table))
    if len(table):
        forest_counts = ForestCounts.take(splits, table, labels)
    else:
        layout, n_classes = splits.layout, len(labels.classes)
        check_counts(len(layout.end), n_classes)
        shape = len(layout.leaves), n_classes
        counts = checked(record, "counts", np.int32, shape, range(MAX_ROWS + 1))
        totals = np.add.reduceat(counts.astype(np.int64), layout.first_leaf[:-1])
        require(
            (totals == totals[0]).all() and totals[0].sum() <= MAX_ROWS, "its counts do not add up"
        )
        forest_counts = ForestCounts.without_rows(
            splits, table, labels.classes, counts_above(splits, counts)
        )
    require((forest_counts.mass >= splits.sampled).all(), "its trees did not grow from its rows")
    return forest_counts


def tree_record(tree: PartitionTree) -> Record:
    """Describe one tree."""
    store = tree.export_state()
    return forest_counts_record(
        ForestCounts(store.partition.splits, store.table, store.labels, store.leaves, store.counts)
    )


def to_tree(record: Record) -> PartitionTree:
    """Undo `tree_record`."""
    forest_counts = to_forest_counts(record)
    require(forest_counts.splits.n_trees == 1, "it holds more than one tree")
    return PartitionTree(forest_counts.store(0))
