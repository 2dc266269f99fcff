"""The labels that a pandas frame gave its rows, which a tree keeps beside their ids.

pandas is imported only where there are such labels.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._data.read import is_named_row
from cantortrie._data.table import Table


class NoLabels(Enum):
    """What a tree holds in place of a `pandas.Index`."""

    SAME_AS_IDS = auto()  # The rows had no labels, or the labels are their ids.
    UNKNOWN = auto()  # The rows may have had labels, which were not kept.


SAME_AS_IDS, UNKNOWN = NoLabels
RowLabels = Any  # A `pandas.Index` with a label for each row, or one of `NoLabels`.


def read_index(X: Any, table: Table) -> Any:
    """Return the labels of the rows that were read from ``X``, or None if it has none."""
    if not hasattr(X, "iloc"):
        return None
    import pandas as pd

    index = X.index
    if X.ndim == 1 and (len(table.columns) > 1 or is_named_row(X, table.schema)):
        if X.name is None:
            return None
        index = pd.Index([X.name])  # A row that was cut from a frame has its label as its name.
    return index


def kept_index(X: Any, table: Table) -> RowLabels:
    """Return what a new tree keeps of the labels of its rows."""
    index = read_index(X, table)
    return SAME_AS_IDS if _only_counts(index, np.arange(len(table))) else index


def _only_counts(index: Any, ids: NDArray[np.int64]) -> bool:
    """Tell whether some rows' labels are only their ids, or pandas' default count from 0."""
    if index is None or index.dtype.kind != "i" or index.name is not None:
        return index is None
    return np.array_equal(index, ids) or np.array_equal(index, np.arange(len(ids)))


def join_indexes(
    old: RowLabels, added: Sequence[Any], ids: Sequence[NDArray[np.int64]]
) -> RowLabels:
    """Append the labels of some batches of rows, each an index or None, to a tree's own.

    ``ids`` has the tree's ids, and then each batch's. Among labelled rows, one with no label gets
    None, since its id might be another row's label.
    """
    if old is UNKNOWN or any(each is UNKNOWN for each in added):
        return UNKNOWN
    if old is SAME_AS_IDS and all(map(_only_counts, added, ids[1:])):
        return SAME_AS_IDS
    import pandas as pd

    rest = [
        pd.Index([None] * len(own), dtype=object) if each is None else each
        for each, own in zip(added, ids[1:], strict=True)
    ]
    if not len(ids[0]):  # The dtype of no labels must not change that of the first ones.
        return rest[0].append(rest[1:])
    return (pd.Index(ids[0]) if old is SAME_AS_IDS else old).append(rest)
