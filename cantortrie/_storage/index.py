"""The form of the labels that a tree's rows had in their frame."""

from typing import Any

import numpy as np

from cantortrie._data.index import SAME_AS_IDS, UNKNOWN, NoLabels
from cantortrie._storage.archive import to_json
from cantortrie._storage.forms import VALUES, Saved, array, record, text, union, with_default

# An index of one of these types is saved as an array, and any other as a list.
_ARRAY_TYPES = (
    np.int64,
    *(f"{kind}8[{unit}]" for kind in "mM" for unit in ("s", "ms", "us", "ns")),
)


def _labels(index: Any) -> Any:
    if isinstance(index.dtype, np.dtype) and index.dtype in _ARRAY_TYPES and not index.hasnans:
        return index.to_numpy()
    flat = index.to_flat_index()
    return [None if gone else _storable(x) for x, gone in zip(flat, flat.isna(), strict=True)]


def _storable(label: Any) -> Any:
    """Return a label, or its text if it is of a type that a file cannot hold, such as a UUID."""
    try:
        to_json(label)
    except TypeError:
        return str(label)
    return label


def _build(saved: Saved) -> Any:
    import pandas as pd

    labels = saved.labels if isinstance(saved.labels, np.ndarray) else list(saved.labels)
    if len(saved.names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=saved.names)
    # Beside None, pandas would turn integers into floats.
    dtype = object if isinstance(labels, list) and None in labels else None
    return pd.Index(labels, dtype=dtype, name=saved.names[0], tupleize_cols=False)


_LABELS = union(type, {np.ndarray: array(_ARRAY_TYPES, "rows"), list: VALUES.sized("rows")})
_INDEX = record(labels=_LABELS.at(_labels), names=VALUES).then(_build)
_NO_LABELS = text(SAME_AS_IDS.name, UNKNOWN.name).then(NoLabels.__getitem__, lambda kind: kind.name)

# Before format 3, no file had the labels.
INDEX = with_default(
    union(lambda x: str if isinstance(x, NoLabels) else dict, {str: _NO_LABELS, dict: _INDEX}),
    UNKNOWN,
)
