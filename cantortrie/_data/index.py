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
from cantortrie._data.words import has_word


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
    if X.ndim == 1 and (len(X) != len(table) or is_named_row(X, table.schema) or has_word(X)):
        if X.name is None:
            return None
        index = pd.Index([X.name])  # A row that was cut from a frame has its label as its name.
    return index


def kept_index(X: Any, table: Table) -> RowLabels:
    """Return what a new tree keeps of the labels of its rows."""
    index = read_index(X, table)
    return SAME_AS_IDS if _are_ids(index, np.arange(len(table))) else index


def join_indexes(
    old: RowLabels, added: Sequence[Any], ids: Sequence[NDArray[np.int64]]
) -> RowLabels:
    """Append the labels of some batches of rows, each an index or None, to a tree's own.

    ``ids`` has the tree's ids, and then each batch's. Rows without labels have their ids as labels
    until other labels come. After that they get None, since an id might be another row's label.
    """
    if old is UNKNOWN or any(each is UNKNOWN for each in added):
        return UNKNOWN
    n_plain = 0
    while old is SAME_AS_IDS and _are_ids(added[n_plain], ids[n_plain + 1]):
        if (n_plain := n_plain + 1) == len(added):
            return SAME_AS_IDS
    import pandas as pd

    parts = [pd.Index(np.concatenate(ids[: n_plain + 1])) if old is SAME_AS_IDS else old]
    for index, own in zip(added[n_plain:], ids[n_plain + 1 :], strict=True):
        parts.append(pd.Index([None] * len(own), dtype=object) if index is None else index)
    first, *rest = filter(len, parts)
    is_alike = all((each.dtype, each.nlevels) == (first.dtype, first.nlevels) for each in rest)
    if is_alike and (first.dtype != object or first.nlevels > 1):
        return first.append(rest)
    # pandas would infer a common type, and so round large integers that stand beside None.
    objects = [each.to_flat_index().to_numpy(object) for each in (first, *rest)]
    return pd.Index(np.concatenate(objects), dtype=object, tupleize_cols=False)


def is_default_count(index: RowLabels, ids: NDArray[np.int64]) -> bool:
    """Tell whether labels are only pandas' default count, which each frame starts again at 0."""
    if isinstance(index, NoLabels) or index.dtype.kind != "i" or index.name or index.hasnans:
        return isinstance(index, NoLabels)
    # The id at which a row's frame began can only rise from one row to the next.
    return bool((np.diff(ids - index.to_numpy(np.int64), prepend=0) >= 0).all())


def _are_ids(index: Any, ids: NDArray[np.int64]) -> bool:
    """Tell whether some rows have no labels but their ids."""
    if index is None or index.dtype.kind != "i" or index.name is not None:
        return index is None
    return not index.hasnans and np.array_equal(index, ids)
