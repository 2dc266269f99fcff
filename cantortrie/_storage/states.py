"""The states of the estimators outside `maps`. Their names are the format: see docs/files.md."""

from operator import attrgetter

import numpy as np

from cantortrie._compare.sets import SetState
from cantortrie._data.labels import Labels
from cantortrie._estimators.clustering import Clusters
from cantortrie._estimators.mbscan import NOISE
from cantortrie._estimators.neighbors import ClassifierState, FittedRows
from cantortrie._estimators.outliers import IsolationState, LMNState
from cantortrie._storage.data_forms import CLASSES, LABELS, SCHEMA, SPLITS, TABLE
from cantortrie._storage.dissimilarities import DISSIMILARITIES, TO_LANDMARKS
from cantortrie._storage.forms import (
    FINITE,
    NOTHING,
    Form,
    Sizes,
    choice,
    chosen,
    floats,
    integer,
    number,
    optional,
    parts,
    positions,
    where,
)
from cantortrie.proximity._density import ReScaleState
from cantortrie.proximity._spectrum import REPAIRS, RepairState, Spectrum


def _with_table(form: Form, fitted: str = "dissimilarities.schema") -> Form:
    """Require that a state's rows, if it keeps them, have the columns that were fitted."""
    return where(
        form,
        lambda state, _: (
            state.table is None or state.table.schema.agrees_with(attrgetter(fitted)(state))
        ),
        "has rows with the wrong columns",
    )


def _clusters(*, least_label: int, fewest_anchors: int, radius: Form) -> Form:
    clusters = parts(
        Clusters,
        dissimilarities=DISSIMILARITIES,
        table=optional(TABLE),
        labels=positions("rows", among="rows", least=least_label),
        anchors=chosen("anchors", among="rows", fewest=fewest_anchors),
        radius=radius,
    )
    return _with_table(clusters)


def _has_its_classes(labels: Labels, sizes: Sizes) -> bool:
    return 1 < len(labels.classes) == len(np.unique(labels.codes))


_ISOLATION = parts(IsolationState, splits=SPLITS, table=TABLE, offset=FINITE)
_LMN = parts(
    LMNState,
    dissimilarities=DISSIMILARITIES,
    table=optional(TABLE),
    n_neighbors=where(integer(1), lambda k, n: k < n["rows"], "is too many for the rows"),
    offset=FINITE,
)
_SPECTRUM = parts(
    Spectrum,
    values=floats("axes"),
    vectors=floats("rows", "axes"),
    landmarks=chosen("landmarks", among="rows", fewest=1),
    means=optional(floats("landmarks")),
    projection=floats("landmarks", "axes"),
)

FORMS = {
    "LMNClassifier": parts(
        ClassifierState,
        dissimilarities=DISSIMILARITIES,
        classes=CLASSES,
        codes=positions("rows", among="classes", dtype=np.int32),
    ),
    "NeighborsTransformer": parts(FittedRows, dissimilarities=DISSIMILARITIES),
    "IsolationDetector": _with_table(_ISOLATION, "splits.space.schema"),
    "LMNDetector": _with_table(_LMN),
    "MBSCAN": _clusters(least_label=NOISE, fewest_anchors=0, radius=number(0)),
    "MassClustering": _clusters(least_label=0, fewest_anchors=1, radius=NOTHING),
    "SetClassifier": parts(
        SetState,
        rows=TABLE,
        labels=where(LABELS, _has_its_classes, "has one class, or an empty one"),
        seed=integer(),
    ),
    "ReScale": parts(
        ReScaleState,
        schema=SCHEMA,
        ends=where(
            floats(2, "columns"), lambda ends, _: (ends[0] <= ends[1]).all(), "does not rise"
        ),
        levels=where(floats("steps", "columns"), lambda _, n: n["steps"] > 1, "has too few steps"),
    ),
    "SpectrumRepair": parts(
        RepairState, dissimilarities=TO_LANDMARKS, spectrum=_SPECTRUM, method=choice(*REPAIRS)
    ),
}
