"""How every scikit-learn estimator of the package reads its input."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import listed
from cantortrie._data.read import read_mixed
from cantortrie._data.table import Schema, Table, check_names
from cantortrie._data.text import warn_of_suspect_text


class TableEstimator(BaseEstimator):
    """An estimator that reads columns exactly, and insists on the fitted ones, in their order."""

    _schema: Schema

    def _read_for_fit(self, X: Any) -> Table:
        return read_for_fit(X, stacklevel=5)

    def _remember(self, fitted: Table | Schema) -> None:
        """Record the fitted columns. This marks the estimator as fitted, so it comes last."""
        self._schema = fitted.schema if isinstance(fitted, Table) else fitted
        self.n_features_in_ = len(self._schema.fields)
        if self._schema.named and all(isinstance(name, str) for name in self._schema.names):
            self.feature_names_in_ = np.array(self._schema.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _read(self, X: Any, argument: str = "X") -> Table:
        check_is_fitted(self)
        return read_like(self._schema, X, argument, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def read_for_fit(X: Any, stacklevel: int = 4) -> Table:
    """Read rows to fit on, and warn of text that may not be categories."""
    table = read_rows(X, "X")
    if table is not X:  # Else an outer estimator has read it, and warned.
        warn_of_suspect_text(table, stacklevel)
    return table


def read_like(schema: Schema, X: Any, argument: str, estimator: str) -> Table:
    """Read rows that have an estimator's fitted columns, in their order."""
    table = read_rows(X, argument)
    names, expected = tuple(column.name for column in table.columns), schema.names
    if table.named and schema.named and names != expected:
        check_names(names, expected, argument)
        raise ValueError(
            f"the columns of {argument} must be in the same order as they were in fit: "
            f"{listed(expected)}, not {listed(names)}"
        )
    check_width(len(names), schema, argument, estimator)
    return table.matched_to(schema, argument)


def check_width(n_columns: int, schema: Schema, argument: str, estimator: str) -> None:
    """Refuse another number of columns than was fitted."""
    if n_columns != len(schema.fields):
        raise ValueError(
            f"{argument} has {n_columns} features, but {estimator} is expecting "
            f"{len(schema.fields)} features as input"
        )


def read_rows(X: Any, argument: str) -> Table:
    """Read a table that has two dimensions. The messages are those that scikit-learn checks."""
    shape = getattr(X, "shape", None)
    if shape is None and isinstance(X, list | tuple | range) and len(X):
        first: Any = X[0]
        is_row = hasattr(first, "__len__") and not isinstance(first, str | bytes)
        shape = (len(X), len(first)) if is_row else (len(X),)
    if shape is not None and len(shape) < 2 and not hasattr(X, "toarray"):
        raise ValueError(
            f"{argument} must have two dimensions, rows by columns. Reshape your data: "
            ".reshape(-1, 1) makes one column, and .reshape(1, -1) one row"
        )
    if shape is not None and len(shape) == 2 and not shape[1]:
        raise ValueError(
            f"{argument} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    return read_mixed(X, argument)
