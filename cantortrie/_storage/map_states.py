"""The states of the estimators in `maps`. Their names here are the format: see docs/files.md."""

import numpy as np

from cantortrie._measures.dissimilarities import Indices
from cantortrie._storage.data_forms import CLASSES, FILLER, SCHEMA
from cantortrie._storage.dissimilarities import DISSIMILARITIES
from cantortrie._storage.forms import (
    POSITIVE,
    Sizes,
    array,
    choice,
    chosen,
    floats,
    integer,
    number,
    optional,
    parts,
    positive,
    where,
)
from cantortrie.maps._costs import Layout, NervModel
from cantortrie.maps._engine import FittedMap
from cantortrie.maps._fisher import MAX_PIECES, FisherState
from cantortrie.maps._inputs import Scaling, Source
from cantortrie.maps._lda import DiscriminantState
from cantortrie.maps._learner import MahalanobisState
from cantortrie.maps._targeted import ProjectionState

_FEWEST_ANCHORS = 3  # A new row starts among this many.


def _part_the_windows(borders: Indices, sizes: Sizes) -> bool:
    spans_all = len(borders) > 1 and borders[0] == 0 and borders[-1] == sizes["windows"]
    return bool(spans_all and (borders[:-1] < borders[1:]).all())


_SCALING = parts(Scaling, centre=floats("columns"), gains=floats("columns"))
_SOURCE = parts(
    Source,
    dissimilarities=DISSIMILARITIES,
    schema=SCHEMA,
    filler=optional(FILLER),
    scaling=optional(_SCALING),
)
_LAYOUT = parts(
    Layout,
    places=where(floats("rows", "axes"), lambda _, n: 1 <= n["axes"] <= 3, "has the wrong shape"),
    cost=number(),
)
_NERV = parts(
    NervModel,
    anchors=chosen("anchors", among="rows", fewest=_FEWEST_ANCHORS),
    unit=POSITIVE,
    perplexity=POSITIVE,
    recall=number(0, 1),
)

FORMS = {
    "NeighborMap": parts(FittedMap, source=_SOURCE, layout=_LAYOUT, nerv=optional(_NERV)),
    "FisherMetric": parts(
        FisherState,
        schema=SCHEMA,
        scaling=_SCALING,
        weights=floats("columns"),
        windows=floats("windows", "columns"),
        borders=where(array((np.int64,), "borders"), _part_the_windows, "does not span 'windows'"),
        variance=POSITIVE,
        stretch=number(0),
        n_pieces=integer(1, MAX_PIECES),
    ),
    "MetricLearner": parts(
        MahalanobisState,
        schema=SCHEMA,
        scaling=_SCALING,
        factor=floats("columns", "axes"),
        penalty=choice("l1", "frobenius"),
        alpha=POSITIVE,
        n_rows=integer(1),
        diameter=optional(number(0)),
        n_steps=integer(1),
    ),
    "TargetedProjection": parts(
        ProjectionState,
        schema=SCHEMA,
        mean=floats("columns"),
        units=positive("columns"),
        weights=floats("columns", "axes"),
        offset=floats("axes"),
        alpha=number(0),
    ),
    "ProjectedLDA": parts(
        DiscriminantState,
        schema=SCHEMA,
        classes=where(CLASSES, lambda classes, _: len(classes) > 1, "has only one class"),
        weights=floats("classes", "columns"),
        intercepts=floats("classes"),
        n_components=integer(),
    ),
}
