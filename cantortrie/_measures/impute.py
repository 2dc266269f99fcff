"""Gaps in columns of numbers, dates and durations, filled from the rest of their rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from cantortrie._data.exact import Array, join, nearest_float, tick
from cantortrie._data.table import Column, Field, Kind, Table
from cantortrie._measures.dissimilarities import Floats, Indices, row_blocks

# One Gaussian over standardised columns in which NaN marks a gap.
#
# Its covariance is ``loadings @ loadings.T + diag(noise)``. With few columns the loadings are
# square, which is any covariance. With many they are thin, so that no d × d matrix is formed.

_ROUNDS = 12
_PSEUDO_ROWS = 5  # Of unit covariance. They keep collinear columns from making it singular.
_MOST_FULL_COLUMNS = 128
_MOST_FACTORS = 32


class Gaussian(NamedTuple):
    """A mean, and a covariance in two parts."""

    mean: Floats
    loadings: Floats
    noise: Floats

    def precision(self) -> Floats:
        """Return the inverse of the covariance."""
        return _inverse(self.loadings @ self.loadings.T + np.diag(self.noise))

    def completed(self, rows: Floats, random: np.random.Generator | None = None) -> Floats:
        """Return rows with conditional means in their gaps, or with a draw."""
        gaps = np.isnan(rows)
        centred = np.where(gaps, 0, rows - self.mean)
        if len(self.mean) > _MOST_FULL_COLUMNS:
            for some in row_blocks(len(rows), self.loadings.size):
                guess = _from_factors(self, centred[some], gaps[some], random)
                np.copyto(centred[some], guess, where=gaps[some])
        else:
            for at, columns, means, covariances in _conditionals(self.precision(), centred, gaps):
                centred[at, columns] = (
                    means if random is None else _draw(means, covariances, random)
                )
        return np.asarray(centred + self.mean)


def fit_gaussian(rows: Floats) -> Gaussian:
    """Fit to the observed cells, from a start of independent columns."""
    n_columns = rows.shape[1]
    model = Gaussian(np.zeros(n_columns), np.zeros((n_columns, 1)), np.ones(n_columns))
    improve = _full_round if n_columns <= _MOST_FULL_COLUMNS else _thin_round
    for _ in range(_ROUNDS if np.isnan(rows).any() else min(n_columns, 1)):
        model = improve(model, rows)
    return model


def _full_round(model: Gaussian, rows: Floats) -> Gaussian:
    """Take one step of EM."""
    (n, d), gaps = rows.shape, np.isnan(rows)
    centred, doubt = np.where(gaps, 0, rows - model.mean), np.zeros(d * d)
    for at, columns, means, covariances in _conditionals(model.precision(), centred, gaps):
        centred[at, columns] = means
        cells = columns[:, :, None] * d + columns[:, None, :]
        doubt += np.bincount(cells.ravel(), covariances.ravel(), d * d)
    shift = centred.mean(axis=0)
    centred -= shift
    values, vectors = np.linalg.eigh(centred.T @ centred + doubt.reshape(d, d))
    loadings = vectors * np.sqrt(values.clip(0) / (n + _PSEUDO_ROWS))
    return Gaussian(model.mean + shift, loadings, np.full(d, _PSEUDO_ROWS / (n + _PSEUDO_ROWS)))


def _thin_round(model: Gaussian, rows: Floats) -> Gaussian:
    """Take the leading axes of the completed rows, and call what they miss noise."""
    n, seen = len(rows), ~np.isnan(rows)
    centred = model.completed(rows) if model.loadings.any() else np.where(seen, rows, model.mean)
    mean = centred.mean(axis=0)
    centred -= mean
    rank = min(_MOST_FACTORS, max(n // 4, 1))
    scores, sizes, axes = randomized_svd(centred, rank, n_iter=2, random_state=0)
    centred -= (scores * sizes) @ axes
    missed = np.square(centred).sum(axis=0, where=seen)
    noise = (missed + _PSEUDO_ROWS) / ((seen.sum(axis=0) - rank).clip(0) + _PSEUDO_ROWS)
    # Pure noise has leading axes too, of about this size, and those predict nothing.
    floor = noise.mean() * (np.sqrt(n) + np.sqrt(len(mean))) ** 2 * seen.mean()
    return Gaussian(mean, axes.T * np.sqrt((sizes**2 - floor).clip(0) / (n + _PSEUDO_ROWS)), noise)


def _conditionals(
    precision: Floats, centred: Floats, gaps: NDArray[np.bool_]
) -> Iterator[tuple[Indices, Indices, Floats, Floats]]:
    """Yield rows, the columns of their gaps, and the means and covariances there.

    Through the precision, a row costs a system only as large as its gaps. Rows with equally many
    are solved as one stack, whatever their patterns, and each is rounded as it would be alone.
    """
    counts = gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for some in row_blocks(len(alike), count * len(precision)):
            at = alike[some]
            columns = np.nonzero(gaps[at])[1].reshape(-1, count)
            covariances = _inverse(precision[columns[:, :, None], columns[:, None, :]])
            pulls = np.take_along_axis(precision @ centred[at, :, None], columns[:, :, None], 1)
            yield at[:, None], columns, -(covariances @ pulls)[:, :, 0], covariances


def _from_factors(
    model: Gaussian,
    centred: Floats,
    gaps: NDArray[np.bool_],
    random: np.random.Generator | None,
) -> Floats:
    """Infer each row's factors from its observed cells, and all its cells from those."""
    loadings = model.loadings
    weighted = (loadings / model.noise[:, None]).T * ~gaps[:, None, :]
    covariances = _inverse(weighted @ loadings + np.eye(loadings.shape[1]))
    factors = (covariances @ (weighted @ centred[:, :, None]))[:, :, 0]
    if random is None:
        return np.asarray((loadings @ factors[:, :, None])[:, :, 0])
    return random.normal(_draw(factors, covariances, random) @ loadings.T, np.sqrt(model.noise))


def _inverse(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrices), dtype=np.float64)


def _draw(means: Floats, covariances: Floats, random: np.random.Generator) -> Floats:
    steps = np.linalg.cholesky(covariances) @ random.standard_normal((*means.shape, 1))
    return np.asarray(means + steps[:, :, 0])


_SAMPLED_CELLS, _FEWEST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS = 2**19, 500, 20_000
_FARTHEST = 1e6  # In deviations. A new row's value beyond this could overflow.
_LAST_TICK = 2.0**63 - 1024
_KINDS: dict[str, Kind] = {"M": "date", "m": "duration"}


@dataclass(frozen=True, eq=False)
class GapFiller:
    """One Gaussian over a table's quantities. Dates and durations count in seconds.

    Attributes
    ----------
    dtypes, zones : ndarray of str
        For each column, the type of its fills, which is empty for categories, and its time zone.
    low, high : ndarray
        Each column's observed range, which no fill leaves. It is 0 to 0 if nothing was observed.
    varying : ndarray of int
        The columns that are modelled. The other attributes describe only these.
    powers, centres, spreads : ndarray
        A value x is modelled as (x / 2**power - centre) / spread, so no square overflows.
    mean, loadings, noise : ndarray
        The `Gaussian`.
    """

    dtypes: NDArray[np.str_]
    zones: NDArray[np.str_]
    low: Floats
    high: Floats
    varying: Indices
    powers: NDArray[np.intc]
    centres: Floats
    spreads: Floats
    mean: Floats
    loadings: Floats
    noise: Floats

    @classmethod
    def fit(cls, table: Table) -> Self:
        """Fit to a table without infinities. A long one is sampled, the same way each time."""
        dtypes = np.array(list(map(_type_of_fills, table.columns)))
        zones = np.array([column.field.time_zone or "" for column in table.columns])
        low, high, centres, spreads = np.zeros((4, len(dtypes)))
        powers = np.zeros(len(dtypes), dtype=np.intc)
        for at, column in enumerate(table.columns):
            if dtypes[at] and len(values := _quantities(column.present)):
                low[at], high[at] = values.min(), values.max()
                powers[at] = np.frexp(max(-low[at], high[at]))[1]
                values = np.ldexp(values, -powers[at])
                centres[at], spreads[at] = values.mean(), values.std()
        varying = np.flatnonzero(low < high)
        scales = powers[varying], centres[varying], spreads[varying]
        rows = _standardised(table, _sample(len(table), len(varying)), varying, *scales)
        return cls(dtypes, zones, low, high, varying, *scales, *fit_gaussian(rows))

    def fill(self, table: Table, random: np.random.Generator | None = None) -> Table:
        """Put conditional means in the gaps of a table that is matched to the fitted one.

        With ``random`` it puts a draw there. Whole numbers and booleans get fractional fills.
        """
        gaps = {
            at: column.missing
            for at, column in enumerate(table.columns)
            if column.missing is not None and self.dtypes[at]
            if column.field.kind != "category" or column.is_blank
        }
        if not gaps:
            return table
        rows = np.flatnonzero(np.any(list(gaps.values()), axis=0))
        guesses = dict(zip(self.varying.tolist(), self._guess(table, rows, random).T, strict=True))
        columns = list(table.columns)
        for at, missing in gaps.items():
            guess = guesses[at][missing[rows]] if at in guesses else np.zeros(missing.sum())
            columns[at] = self._filled(at, columns[at], missing, guess)
        return Table(tuple(columns), table.named)

    def _guess(self, table: Table, rows: Indices, random: np.random.Generator | None) -> Floats:
        """Return the modelled columns of some rows, completed, in their own units."""
        values = _standardised(table, rows, self.varying, self.powers, self.centres, self.spreads)
        model = Gaussian(self.mean, self.loadings, self.noise)
        for some in row_blocks(*values.shape):
            values[some] = model.completed(values[some], random) * self.spreads + self.centres
        with np.errstate(over="ignore"):
            return np.ldexp(values, self.powers, out=values)

    def _filled(self, at: int, column: Column, missing: NDArray[np.bool_], guess: Floats) -> Column:
        field, dtype = column.field, np.dtype(self.dtypes[at])
        kind = _KINDS.get(dtype.kind, "number")
        if column.is_blank:  # Its own kind is a mere guess, as in one new row that lacks a date.
            fitted = Field(field.name, kind, str(self.zones[at]) or None)
            field = field if field.content == fitted.content else fitted
        elif field.kind != kind:  # The fitted column was the blank one.
            dtype = np.dtype(_type_of_fills(column))
        fills: Array = guess.clip(self.low[at], self.high[at])
        if dtype.kind != "f":
            ticks = np.rint(fills / float(tick(dtype))).clip(-_LAST_TICK, _LAST_TICK)
            fills = ticks.astype(np.int64).view(dtype)
        joined = join([column.present, fills])
        values = np.empty_like(joined)
        values[~missing], values[missing] = np.split(joined, [len(joined) - len(fills)])
        return Column(field, values)


def _type_of_fills(column: Column) -> str:
    if column.field.kind == "category":
        return ""
    return "float64" if column.field.kind == "number" else column.values.dtype.name


def _sample(n_rows: int, n_columns: int) -> Indices:
    size = min(max(_SAMPLED_CELLS // max(n_columns, 1), _FEWEST_SAMPLED_ROWS), _MOST_SAMPLED_ROWS)
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _quantities(values: Array) -> Floats:
    if values.dtype == object:
        return np.array(list(map(nearest_float, values)), dtype=np.float64)
    return np.asarray(values.astype(np.float64) * float(tick(values.dtype)))


def _standardised(
    table: Table,
    rows: Indices,
    varying: Indices,
    powers: NDArray[np.intc],
    centres: Floats,
    spreads: Floats,
) -> Floats:
    """Return some rows of the modelled columns, with NaN in their gaps."""
    values = np.full((len(rows), len(varying)), np.nan)
    for place, at in enumerate(varying):
        column = table.columns[at].take(rows)
        seen = slice(None) if column.missing is None else ~column.missing
        values[seen, place] = _quantities(column.present)
    with np.errstate(over="ignore"):
        values = (np.ldexp(values, -powers) - centres) / spreads
    return np.asarray(values.clip(-_FARTHEST, _FARTHEST))
