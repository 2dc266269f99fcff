"""All that can be seen of an estimator from outside, as plain values that can be compared."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

import cantortrie as ct

METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "score_samples",
    "transform",
    "dissimilarity",
    "kernel",
    "score_set",
    "predict_set",
)


def behaviour(estimator, rows, decimals=None):
    """Name its options, its fitted attributes, and what each of its methods says of some rows."""
    seen = _parts(estimator)
    seen |= {name: getattr(estimator, name)(rows) for name in METHODS if hasattr(estimator, name)}
    if hasattr(estimator, "get_feature_names_out"):
        seen["get_feature_names_out"] = estimator.get_feature_names_out()
    return dict(_flattened(seen, "", decimals))


def _parts(estimator):
    fitted = {name: part for name, part in vars(estimator).items() if name.endswith("_")}
    fitted.pop("trees_", None)  # Views of the forest, whose answers are compared.
    return {"class": type(estimator).__name__} | estimator.get_params(deep=False) | fitted


def _flattened(value, path, decimals):
    if isinstance(value, BaseEstimator):
        value = _parts(value)
    if isinstance(value, ct.ShortestTree):
        words = [node.word for node in value.walk()]
        value = {"words": words, "counts": value.arrays.counts, "bits": value.code_length}
    if sparse.issparse(value):
        value = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _flattened(part, f"{path}/{name}", decimals)
    elif decimals is None:
        array = np.asarray(value)
        yield path, (type(value), array.dtype, array.shape, repr(array.tolist()))
    else:
        array = np.asarray(value)
        yield path, (array.round(decimals) if array.dtype.kind == "f" else array).tolist()
