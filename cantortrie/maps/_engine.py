"""One route from dissimilarities to places: affinities, a cost and an optimiser."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import pdist
from sklearn.utils import check_array

from cantortrie._core.jobs import Workers, spans
from cantortrie._core.limits import check_memory
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices, row_blocks
from cantortrie.maps._affinities import affinities, scales, without_diagonal
from cantortrie.maps._costs import (
    MAX_EXACT_ROWS,
    Layout,
    NervModel,
    conditional_affinities,
    lay_out_exactly,
    place_by_student,
)
from cantortrie.maps._inputs import Source
from cantortrie.proximity._neighbours import hubness_of

_LANDMARKS = 500
_FARTHEST = 10  # Times the median. Else one wild row would press all the others into a point.
_ROUNDING = 1e-12


def classical_start(
    dissimilarities: Dissimilarities, n_components: int, random: np.random.Generator
) -> Floats:
    """Return classical scaling, through landmarks, with the first axis at unit deviation."""
    everyone = dissimilarities.everyone
    landmarks = np.sort(random.permutation(len(everyone))[:_LANDMARKS])
    own = dissimilarities.block(landmarks, landmarks)
    np.fill_diagonal(own, 0)
    cap = _FARTHEST * typical(own)
    own = np.minimum(own, cap) ** 2
    means = own.mean(axis=0)
    products = (means + means[:, None] - means.mean() - own) / 2
    values, vectors = linalg.eigh(products)
    values, vectors = values[::-1][:n_components], vectors[:, ::-1][:, :n_components]
    kept = np.flatnonzero(values > _ROUNDING * values[0])
    axes = np.zeros((len(landmarks), n_components))
    axes[:, kept] = vectors[:, kept] / np.sqrt(values[kept])
    start = np.empty((len(everyone), n_components))
    for rows in row_blocks(len(everyone), len(landmarks)):
        block = np.minimum(dissimilarities.block(everyone[rows], landmarks), cap)
        block[everyone[rows, None] == landmarks] = 0
        start[rows] = (means - block**2) @ axes
    if not start[:, 0].std():  # The landmarks are all alike, and some other row may not be.
        return random.standard_normal(start.shape)
    start /= start[:, 0].std()
    return np.asarray(start * np.where((start**3).sum(axis=0) < 0, -1, 1))


def typical(values: Floats) -> float:
    """Return the median of the dissimilarities that are not 0."""
    return float(np.median(values[values > 0])) if values.any() else 1.0


def given_start(init: Any, shape: tuple[int, int]) -> Floats:
    """Check a user's start, and return a copy."""
    if isinstance(init, str):
        raise TypeError(f"init must be None or an array with a place for each row, not {init!r}")
    start = check_array(init, dtype=np.float64, copy=True, order="C", input_name="init")
    if start.shape != shape:
        raise ValueError(
            f"init must have the shape {shape}, a place for each row, and not {start.shape}"
        )
    if not np.ptp(start, axis=0).any():
        raise ValueError("init puts all rows in one place, from which they cannot move apart")
    if np.abs(start).max() > 1e6:
        raise ValueError("init must lie within ±1,000,000; a deviation of about 1 is best")
    return np.asarray(start)


MAX_MAP_ROWS = 2_000_000
BYTES_A_ROW = 8000  # The affinities, as they are gathered and made symmetric.

_NEAREST = 48
_SAMPLED = 2048  # Far rows that are measured, for each block of rows.
_FROM_EACH_BAND = 8
_ROWS_AT_ONCE = 128
_ROUNDS, _STEPS_IN_A_ROUND = 10, 30
_FEWEST_FOR_FFT = 10_000  # Below this, and in three dimensions, Barnes-Hut is quicker.


def load_optimiser() -> Any:
    """Import openTSNE, or name the extra that has it."""
    try:
        import openTSNE
    except ImportError as error:
        raise ImportError(
            f"a map of over {MAX_EXACT_ROWS:,} rows needs openTSNE. "
            "Run `pip install 'cantortrie[maps]'`."
        ) from error
    return openTSNE


def sampled_affinities(
    dissimilarities: Dissimilarities,
    perplexities: Sequence[float],
    random: np.random.Generator,
    workers: Workers,
) -> Any:
    """Return the mean of p(j|i) over some scales, as a sparse matrix, in linear time.

    Each row has its nearest rows, and then a few from each band of ranks that stand for the band.
    """
    n = dissimilarities.n_rows
    near_values, near = dissimilarities.nearest(_NEAREST)
    firsts, widths = _bands(_SAMPLED - _NEAREST - 1)  # Those left for sure, without the near.
    weights = np.concatenate([np.ones(_NEAREST), widths * (n - 1 - _NEAREST) / widths.sum()])
    columns = np.empty((n, len(weights)), dtype=np.int32)
    chances = np.empty(columns.shape)

    def fill(job: tuple[slice, np.random.Generator]) -> None:
        rows, draws = job
        own, sample = np.arange(rows.start, rows.stop), draws.choice(n, _SAMPLED, replace=False)
        block = dissimilarities.block(own, sample)
        place_in_sample = np.full(n, -1)
        place_in_sample[sample] = np.arange(_SAMPLED)
        known = place_in_sample[np.column_stack([own, near[rows]])]
        block[np.nonzero(known >= 0)[0], known[known >= 0]] = np.inf
        ranks = firsts + draws.integers(widths, size=(len(own), len(widths)))
        far = np.take_along_axis(block.argsort(axis=1), ranks, axis=1)
        values = np.hstack([near_values[rows], np.take_along_axis(block, far, axis=1)])
        columns[rows] = np.hstack([near[rows], sample[far]])
        chances[rows] = affinities(values**2, perplexities, weights).mean(axis=0)

    blocks = spans(n, _ROWS_AT_ONCE)
    workers.run(fill, list(zip(blocks, random.spawn(len(blocks)), strict=True)), "affinities")
    starts = np.arange(n + 1) * len(weights)
    return sparse.csr_matrix((chances.ravel(), columns.ravel(), starts), shape=(n, n))


def _bands(n_ranks: int) -> tuple[Indices, Indices]:
    """Cut ranks into runs that double in width after every few. Return their starts and widths."""
    widths = 2 ** np.arange(n_ranks.bit_length()).repeat(_FROM_EACH_BAND)
    edges = np.unique(np.minimum(np.cumsum([0, *widths]), n_ranks))
    return edges[:-1], np.diff(edges)


def lay_out_approximately(
    conditionals: Iterable[Any], weights: Floats, start: Floats, workers: Workers
) -> Layout:
    """Fit the sum of some sparse affinities."""
    openTSNE = load_optimiser()
    joint = sparse.diags(weights) @ sum(conditionals)
    joint = openTSNE.affinity.PrecomputedAffinities((joint + joint.T).tocsr())
    method = "fft" if len(start) >= _FEWEST_FOR_FFT and start.shape[1] <= 2 else "bh"
    embedding = openTSNE.TSNEEmbedding(
        start, joint, negative_gradient_method=method, n_jobs=workers.n_threads
    )
    for _ in workers.each(range(_ROUNDS), "steps"):
        embedding.optimize(_STEPS_IN_A_ROUND, momentum=0.8, inplace=True)
    return Layout(np.array(embedding), float(embedding.kl_divergence))


_FEWEST_ROWS = 4
_NERV_PERPLEXITY = 20
_HUB_NEIGHBOURS = 10
_NEW_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Settings:
    """A map's checked options. No perplexity means all scales, and no recall the Student cost."""

    n_components: int
    perplexity: float | None
    recall: float | None
    hub_weight: float
    n_imputations: int
    init: Any


@dataclass(frozen=True, eq=False)
class FittedMap:
    """All that a map keeps."""

    source: Source
    layout: Layout
    nerv: NervModel | None

    def place(self, placed: Any, workers: Workers) -> Floats:
        """Find the places of rows. One that equals a fitted row takes its place."""
        among, fitted = self.source.dissimilarities, self.layout.places
        copies, place = among.own_copies(placed), self.nerv.place if self.nerv else place_by_student
        places, new = fitted[copies], np.flatnonzero(copies < 0)
        places[new] = _place_afresh(place, among, placed[new], fitted, workers)
        return places


def check_size(n_rows: int, settings: Settings) -> None:
    """Refuse, before any long work, a table that cannot be mapped."""
    if n_rows < _FEWEST_ROWS:
        raise ValueError(f"a map needs at least 4 rows, but X has n_samples = {n_rows}")
    if n_rows > MAX_MAP_ROWS:
        raise ValueError(
            f"X has {n_rows:,} rows, and a map's limit is {MAX_MAP_ROWS:,}. "
            "Fit a sample, and place the rest by transform"
        )
    n_fitted = n_rows if settings.recall is None else min(n_rows, MAX_EXACT_ROWS)
    if settings.perplexity is not None and settings.perplexity >= n_fitted - 1:
        raise ValueError(
            f"perplexity = {settings.perplexity:g} must be less than the {n_fitted - 1:,} "
            "neighbours that a row has. The default, 'multiscale', suits any number of rows"
        )
    n_tables = max(settings.n_imputations, 1)
    if settings.recall is not None:
        check_memory(8 * n_fitted**2 * (n_tables + 8), "NeRV's affinities", "Lower n_imputations")
    elif n_rows > MAX_EXACT_ROWS:
        load_optimiser()
        n_bytes = BYTES_A_ROW * n_rows * n_tables
        check_memory(n_bytes, "the affinities", "Fit a sample, and place the rest by transform")


def fit_map(
    source: Source, rows: Any, settings: Settings, random: np.random.Generator, workers: Workers
) -> FittedMap:
    """Lay out the rows that a source was made from.

    Equal rows are laid out once, since a pile of them would take up most of the cost.
    """
    whole = source.dissimilarities
    distinct, copies = np.unique(whole.own_copies(whole.placed), return_inverse=True)
    if len(distinct) == 1:
        raise ValueError(
            f"all {whole.n_rows:,} rows of X are equal under the metric {whole.metric!r}, "
            "so there is nothing to map"
        )

    def once(table: Dissimilarities) -> Dissimilarities:
        return table if len(distinct) == table.n_rows else table.subset(distinct)

    own, n = once(whole), len(distinct)
    if settings.init is None:
        start = classical_start(own, settings.n_components, random)
    else:
        start = given_start(settings.init, (whole.n_rows, settings.n_components))[distinct]
    if n < _FEWEST_ROWS:  # So few have no neighbourhoods, and their distances can all be kept.
        return FittedMap(source, Layout(start[copies], 0.0), None)
    if settings.perplexity is not None:
        settings = replace(settings, perplexity=min(settings.perplexity, n - 1.5))
    weights = np.ones(n)
    if settings.hub_weight:
        occurrence = hubness_of(own, min(_HUB_NEIGHBOURS, n - 1), random).occurrence
        weights = (1.0 + occurrence) ** settings.hub_weight
        weights /= weights.mean()
    tables = map(once, source.imputed(rows, settings.n_imputations, random))
    if settings.recall is None:
        layout, nerv = _by_student(tables, weights, start, settings, random, workers), None
    else:
        layout, nerv = _by_nerv(own, tables, weights, start, settings, random, workers)
        nerv = replace(nerv, anchors=distinct[nerv.anchors])
    return FittedMap(source, Layout(layout.places[copies], layout.cost), nerv)


def _place_afresh(
    place: Callable[..., Floats], among: Dissimilarities, placed: Any, fitted: Floats,
    workers: Workers,
) -> Floats:  # fmt: skip
    """Find the places of rows from their dissimilarities alone."""
    blocks = spans(placed.shape[0], _NEW_ROWS_AT_ONCE)
    parts = workers.map(lambda rows: place(among, placed[rows], fitted), blocks, "new rows")
    return np.concatenate([fitted[:0], *parts])


def _by_student(
    tables: Iterable[Dissimilarities], weights: Floats, start: Floats,
    settings: Settings, random: np.random.Generator, workers: Workers,
) -> Layout:  # fmt: skip
    n = len(start)
    perplexities = scales(n) if settings.perplexity is None else [settings.perplexity]
    if n > MAX_EXACT_ROWS:
        sampled = (sampled_affinities(t, perplexities, random, workers) for t in tables)
        return lay_out_approximately(sampled, weights, start, workers)
    conditional = conditional_affinities(tables, n, perplexities, workers)
    return lay_out_exactly(conditional, weights, start, settings.init is None, workers)


def _by_nerv(
    own: Dissimilarities, tables: Iterable[Dissimilarities], weights: Floats, start: Floats,
    settings: Settings, random: np.random.Generator, workers: Workers,
) -> tuple[Layout, NervModel]:  # fmt: skip
    """NeRV needs every pair, so of many rows it fits a sample and places the rest."""
    assert settings.recall is not None
    order = random.permutation(len(start))
    anchors, rest = np.sort(order[:MAX_EXACT_ROWS]), order[MAX_EXACT_ROWS:]
    unit = typical(without_diagonal(own.block(anchors, anchors), 0))
    perplexity = settings.perplexity or min(_NERV_PERPLEXITY, (len(anchors) - 1) / 2)
    nerv = NervModel(anchors, unit, perplexity, settings.recall)
    scaled = start[anchors] / typical(pdist(start[anchors]))
    fitted = nerv.lay_out(tables, weights[anchors], scaled, settings.init is None, workers)
    places = np.zeros_like(start)
    places[anchors] = fitted.places
    places[rest] = _place_afresh(nerv.place, own, own.placed[rest], places, workers)
    return Layout(places, fitted.cost), nerv
