"""The records of forests and measures: their options, and what fitting found."""

from typing import Any, cast

import numpy as np

from cantortrie._core.checks import check_integer
from cantortrie._core.limits import MAX_CELLS, MAX_PARTITIONS, MAX_ROWS
from cantortrie._forest.forest import PartitionForest
from cantortrie._forest.splits import Cells, Splits, empty_cells
from cantortrie._measures.centres import Centres
from cantortrie._measures.kernel import IsolationKernel, kernel_state
from cantortrie._measures.mass import ClassAwareMasses, MassDissimilarity, MassState
from cantortrie._measures.measure import Partitions
from cantortrie._measures.mp import Bins, CellPairRegions, MpDissimilarity, mp_state
from cantortrie._storage.archive import NEEDS, Record, checked, checked_offsets, require
from cantortrie._storage.data_forms import FILLER
from cantortrie._storage.forms import optional
from cantortrie._storage.trees import (
    forest_counts_record,
    space_record,
    splits_record,
    to_forest_counts,
    to_space,
    to_splits,
)

# Options may have been set since fitting, so each record has the fitted ones that it needs.


def forest_record(forest: PartitionForest) -> Record:
    """Describe a forest."""
    return {"options": _options(forest), **forest_counts_record(forest.export_state())}


def to_forest(record: Record) -> PartitionForest:
    """Undo `forest_record`."""
    return PartitionForest(**record["options"]).import_state(to_forest_counts(record))


def mass_record(measure: MassDissimilarity) -> Record:
    """Describe a mass-based dissimilarity."""
    state, options = cast(MassState, measure.export_state()), _options(measure)
    record = {
        "options": options,
        "class_aware": isinstance(state.pair_values, ClassAwareMasses),
        "forest": forest_record(measure.forest_),
    }
    if state.filler is None and measure.missing == "split":
        del options["missing"]  # Version 1 can hold this measure, but does not know the option.
        return record
    return record | {NEEDS: 2, "filler": optional(FILLER).write(state.filler)}


def to_mass(record: Record) -> MassDissimilarity:
    """Undo `mass_record`."""
    forest, filler = to_forest(record["forest"]), None
    if NEEDS in record:
        filler = optional(FILLER).read(record, "filler", {"columns": forest.n_features_in_})
    state = MassState.of(forest, record["class_aware"], filler)
    return MassDissimilarity(**record["options"]).import_state(state)


def kernel_record(kernel: IsolationKernel) -> Record:
    """Describe an Isolation Kernel."""
    state = kernel.export_state()
    partitions = cast(Splits | Centres, state.partitions)
    record = {"options": _options(kernel), "n_rows": state.n_rows, "cells": state.cells}
    if isinstance(partitions, Splits):
        return record | {"splits": splits_record(partitions)}
    centres = {name: getattr(partitions, name) for name in ("points", "samples", "are_balls")}
    return record | {"centres": {"space": space_record(partitions.space), **centres}}


def to_kernel(record: Record) -> IsolationKernel:
    """Undo `kernel_record`."""
    partitions = (
        to_splits(record["splits"]) if "splits" in record else _to_centres(record["centres"])
    )
    n_rows = check_integer(record["n_rows"], "n_rows", partitions.sample_size, MAX_ROWS)
    cells = _to_cells(record, partitions, n_rows)
    return IsolationKernel(**record["options"]).import_state(
        kernel_state(partitions, cells, n_rows)
    )


def mp_record(measure: MpDissimilarity) -> Record:
    """Describe an m_p dissimilarity."""
    state = measure.export_state()
    bins = cast(Bins, state.partitions)
    return {
        "options": _options(measure),
        "p": state.pair_values.power,
        "space": space_record(bins.space),
        "unbinned": bins.unbinned,
        "edges": np.concatenate(bins.edges),
        "first_edge": np.cumsum([0, *map(len, bins.edges)]),
        "counts": cast(CellPairRegions, state.pair_values).counts,
        "cells": state.cells,
    }


def to_mp(record: Record) -> MpDissimilarity:
    """Undo `mp_record`."""
    space, edges = to_space(record["space"]), checked(record, "edges", np.int64, (None,))
    first = checked_offsets(record, "first_edge", len(space.axes), len(edges))
    bins = Bins(space, tuple(np.split(edges, first[1:-1])), bool(record["unbinned"]))
    require(all((own[:-1] <= own[1:]).all() for own in bins.edges), "'edges' does not rise")
    counts = checked(record, "counts", np.int64, (bins.sizes.sum(),), range(MAX_ROWS + 1))
    totals = np.add.reduceat(counts, np.cumsum(bins.sizes) - bins.sizes)
    require((totals == totals[0]).all() and 0 < totals[0] <= MAX_ROWS, "its counts do not add up")
    cells = _to_cells(record, bins, totals[0])
    return MpDissimilarity(**record["options"]).import_state(
        mp_state(bins, counts, cells, record["p"])
    )


def _options(model: Any) -> Record:
    generators = (np.random.Generator, np.random.RandomState)
    return {
        name: None if isinstance(value, generators) else value
        for name, value in model.get_params().items()
    }


def _to_centres(record: Record) -> Centres:
    space = to_space(record["space"])
    points = checked(record, "points", np.float64, (None, len(space.axes)))
    require(np.isfinite(points).all(), "a centre is not finite")
    samples = checked(record, "samples", np.int64, (None, None), range(len(points)))
    require(
        0 < samples.size <= MAX_CELLS and len(samples) <= MAX_PARTITIONS,
        "'samples' has the wrong shape",
    )
    return Centres(space, points, samples, bool(record["are_balls"]))


def _to_cells(record: Record, partitions: Partitions, n_rows: int) -> Cells:
    sizes = partitions.sizes
    cells = checked(record, "cells", empty_cells(0, sizes).dtype, (None, len(sizes)))
    require(len(cells) in (0, n_rows), "'cells' has the wrong shape")
    require((cells.max(axis=0, initial=0) < sizes).all(), "'cells' holds a value out of range")
    return cells
