"""From a user's table and ``metric`` to the dissimilarities that a map is drawn from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from cantortrie._data.estimator import check_width, read_for_fit, read_like, read_rows
from cantortrie._data.labels import Labels, check_same_order, is_continuous, read_labels
from cantortrie._data.read import default_names, numeric
from cantortrie._data.table import Field, Schema, Table
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices
from cantortrie._measures.given import check_scale, plain_schema, read_values, to_floats
from cantortrie._measures.impute import GapFiller
from cantortrie._measures.mass import MassDissimilarity
from cantortrie._measures.resolve import resolve

_FARTHEST = 1e50  # In deviations. Sums of squares of such values are still floats.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each column's mean, and the inverse of its deviation, which is 0 for a constant column."""

    centre: Floats
    gains: Floats

    @classmethod
    def of(cls, values: Any) -> Self:
        """Measure dense or sparse rows. Sparse ones are not centred."""
        if sparse.issparse(values):
            deviations = StandardScaler(with_mean=False).fit(values).scale_
            return cls(np.zeros(values.shape[1]), 1 / deviations)
        low, high = values.min(axis=0), values.max(axis=0)
        centre, reach, gains = low / 2 + high / 2, high / 2 - low / 2, np.zeros(len(low))
        varies = reach > np.finfo(float).tiny * len(values)
        shrunk = (values - centre)[:, varies] / reach[varies]  # Else squares could overflow.
        centre[varies] += shrunk.mean(axis=0) * reach[varies]
        gains[varies] = 1 / shrunk.std(axis=0) / reach[varies]
        return cls(centre, gains)

    def standardised(self, values: Any) -> Any:
        """Return rows in deviations from the mean."""
        if sparse.issparse(values):
            if not self.centre.any():
                return values @ sparse.diags(self.gains)
            values = values.toarray()
        with np.errstate(over="ignore", invalid="ignore"):
            scores = (values / 2 - self.centre / 2) * self.gains * 2
        if not (is_near := np.abs(scores) <= _FARTHEST).all():
            raise ValueError(
                f"row {is_near.all(axis=1).argmin()} lies more than {_FARTHEST:g} deviations from "
                "the fitted rows"
            )
        return scores


@dataclass(frozen=True, eq=False)
class Source:
    """The dissimilarities, and what is done to rows before they are measured."""

    dissimilarities: Dissimilarities
    schema: Schema
    filler: GapFiller | None
    scaling: Scaling | None

    @classmethod
    def of(cls, X: Any, metric: Any, *, y: Any = None, **options: Any) -> "Source":
        """Fill the gaps, settle what "auto" means, and resolve the metric with ``options``."""
        if is_named(metric, "precomputed"):
            matrix = resolve(X, metric, **options)
            matrix.check_symmetric()
            return cls(matrix, matrix.schema, None, None)
        filler = scaling = None
        if sparse.issparse(X):
            rows, schema = _read_sparse(X), plain_schema(X.shape[1])
        else:
            table = read_for_fit(X, stacklevel=5)
            filler, schema = GapFiller.fit(table), table.schema
            rows = filler.fill(table)
        text = [each.name for each in schema.fields if each.kind == "category" and not each.blank]
        if text and isinstance(metric, str) and metric != "auto":
            raise ValueError(
                f"X, column {text[0]!r} holds text or categories, which metric={metric!r} cannot "
                "measure. Use metric='auto', or a measure such as MassDissimilarity()"
            )
        if is_named(metric, "auto"):
            if text:
                metric = MassDissimilarity()
            else:
                metric, scaling = "euclidean", Scaling.of(_numbers(rows))
                rows = scaling.standardised(_numbers(rows))
        return cls(resolve(rows, metric, y=y, **options), schema, filler, scaling)

    def place(self, X: Any, estimator: str, random: np.random.Generator | None = None) -> Any:
        """Check new rows, and put them in the form that is compared. ``random`` draws the gaps."""
        if self.filler is None and self.scaling is None:
            return self.dissimilarities.place(X, estimator)
        if sparse.issparse(X):
            check_width(X.shape[1], self.schema, "X", estimator)
            rows = _read_sparse(X)
        else:
            rows = read_like(self.schema, X, "X", estimator)
            rows = numeric(rows, "X") if self.filler is None else self.filler.fill(rows, random)
        if self.scaling is not None:
            rows = self.scaling.standardised(_numbers(rows))
        return self.dissimilarities.place(rows, estimator)

    def imputed(
        self, X: Any, n_draws: int, random: np.random.Generator
    ) -> Iterator[Dissimilarities]:
        """Yield the dissimilarities of completed tables, or of the one table if it has no gaps."""
        if not n_draws or not isinstance(X, Table) or X.complete_rows().all():
            yield self.dissimilarities
            return
        for _ in range(n_draws):
            yield self.dissimilarities.among(self.place(X, "NeighborMap", random))


def is_named(metric: Any, name: str) -> bool:
    """Tell whether an option, which may be any object, is this text."""
    return isinstance(metric, str) and metric == name


def _read_sparse(X: Any) -> Any:
    return read_values(X, signed=True, name="X").astype(np.float64)


def _numbers(rows: Any) -> Any:
    return to_floats(rows) if isinstance(rows, Table) else rows


_NARROWEST, _WIDEST = 1e-150, 1e150  # The square of a column's gain must be a float.


def checked_scaling(values: Floats) -> Scaling:
    """Measure the columns, and refuse rows that do not differ."""
    if np.abs(values).max() > _WIDEST:
        raise ValueError(f"X has a value beyond ±{_WIDEST:g}: scale it")
    spans = np.ptp(values, axis=0)
    if not spans.any():
        raise ValueError(
            f"all rows of X are equal (n_samples = {len(values):,}), so there is no metric to learn"
        )
    if spans[spans > 0].min() < _NARROWEST:
        raise ValueError(f"X has a column that spans less than {_NARROWEST:g}: scale it")
    return Scaling.of(values)


def class_codes(X: Any, y: Any, n_rows: int, estimator: str) -> Indices:
    """Return each row's class as a number from 0, if some rows share one."""
    if y is None:
        raise ValueError(f"{estimator} requires y to be passed, but the target y is None")
    labels = discrete_labels(X, y, n_rows)
    if len(labels.classes) == n_rows:
        raise ValueError(
            f"no two rows have the same class in y, so {estimator} has nothing to learn from. "
            "Are the labels ids or measurements?"
        )
    return labels.codes.astype(np.intp)


def discrete_labels(X: Any, y: Any, n_rows: int) -> Labels:
    """Read classes, and refuse a regression's target."""
    check_same_order(X, y, "y")
    labels = read_labels(y, n_rows, "y")
    for label in labels.classes:
        if is_continuous(label) or label in (np.inf, -np.inf):
            raise ValueError(
                f"Unknown label type: y is continuous, since {label} is not a class. "
                "Bin it, for instance by pandas.qcut"
            )
    return labels


def sample_by_class(codes: Indices, most: int, random: np.random.Generator) -> Indices:
    """Draw rows, among them one of each class if there is room, and sort them by class."""
    rows = np.arange(len(codes))
    if len(rows) > most:
        rows = random.permutation(rows)
        firsts = np.unique(codes[rows], return_index=True)[1]
        rows = np.concatenate([rows[firsts], np.delete(rows, firsts)])[:most]
    return rows[np.argsort(codes[rows], kind="stable")]


def read_numbers(X: Any, estimator: str, fitted: Schema | None = None) -> tuple[Any, Schema]:
    """Return finite floats, as an array or a CSR array, and their columns."""
    if sparse.issparse(X) or (_is_plain(X) and _has_only_numbers(fitted)):
        values = read_values(X, signed=True, name="X").astype(np.float64)
        schema = fitted or Schema(tuple(map(Field, default_names(values.shape[1]))))
        check_width(values.shape[1], schema, "X", estimator)
        return sparse.csr_array(values) if sparse.issparse(values) else values, schema
    if _is_plain_frame(X, fitted):
        schema = fitted or Schema(tuple(map(Field, X.columns)), named=True)
        return read_numbers(X.to_numpy(np.float64), estimator, schema)
    table = read_rows(X, "X") if fitted is None else read_like(fitted, X, "X", estimator)
    values = to_floats(numeric(table, "X"))
    check_scale(abs(values).max(), "X")
    return values, fitted or table.schema


def _is_plain(X: Any) -> bool:
    """Recognise an array that need not be read column by column, which is slow if it is wide."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def _is_plain_frame(X: Any, fitted: Schema | None) -> bool:
    """Recognise such a pandas frame. Any fault is left to the reader, which names the column."""
    return (
        isinstance(X, pd.DataFrame)
        and not X.empty
        and X.columns.is_unique
        and (fitted is None or fitted.names == tuple(X.columns))
        and _has_only_numbers(fitted)
        and all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in set(X.dtypes))
        and bool(np.isfinite(X.to_numpy(np.float64)).all())
    )


def _has_only_numbers(schema: Schema | None) -> bool:
    return schema is None or all(field.kind == "number" for field in schema.fields)


def read_classes(X: Any, y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return two or more classes, and each row's position among them."""
    labels = discrete_labels(X, y, n_rows)
    if len({isinstance(label, str) for label in labels.classes}) > 1:
        raise TypeError("y mixes strings with other labels: convert them all to one type")
    if len(labels.classes) < 2:
        raise ValueError(f"y has only one class, {labels.classes[0]!r}, and two are needed")
    return np.array(labels.classes), labels.codes


def column_ranges(values: Any) -> NDArray[np.float64]:
    """Return each column's greatest value less its least, and refuse rows that are all equal."""
    ranges = values.max(axis=0) - values.min(axis=0)
    ranges = np.ravel(ranges.toarray() if sparse.issparse(ranges) else ranges)
    if not ranges.any():
        cause = "X has only 1 sample" if values.shape[0] == 1 else "all rows of X are equal"
        raise ValueError(f"{cause}, so no direction differs from another")
    return np.asarray(ranges)


def averaging(codes: NDArray[Any]) -> Any:
    """Return the sparse matrix that turns rows into the means of their classes."""
    shares = 1 / np.bincount(codes)[codes]
    return sparse.csr_array((shares, (codes, np.arange(len(codes)))))
