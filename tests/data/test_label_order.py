"""Labels go by position, so a series that pandas would line up otherwise is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import cantortrie as ct
from cantortrie.proximity import SpectrumRepair

FRAME = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
LABELS = (FRAME["a"] > 0.5).astype(int)
SHUFFLED = FRAME.sample(frac=1, random_state=0)
AWARE = ct.MassDissimilarity(class_aware=True)

FITS = [
    ct.CantorTrie.from_data,
    ct.PartitionTree.from_data,
    ct.PartitionForest().fit,
    ct.MassDissimilarity().fit,
    ct.SetClassifier().fit,
    ct.LMNClassifier().fit,
    ct.LMNClassifier(measure="euclidean").fit,
    ct.LMNDetector(measure=AWARE).fit,
    ct.MBSCAN(measure=AWARE).fit_predict,
    ct.NeighborsTransformer(measure=AWARE).fit,
    SpectrumRepair(metric=AWARE).fit,
    lambda X, y: ct.distributed.fit(ct.PartitionForest(), X, y),
]


@pytest.mark.parametrize("fit", FITS)
def test_labels_in_another_order_are_refused(fit):
    with pytest.raises(ValueError, match="has the index of X in another order"):
        fit(SHUFFLED, LABELS)
    fit(SHUFFLED, LABELS.loc[SHUFFLED.index])
    fit(SHUFFLED, LABELS.to_numpy())


def test_a_shuffled_partition_is_refused():
    X, y = dd.from_pandas(FRAME, npartitions=2), dd.from_pandas(LABELS, npartitions=2)
    with pytest.raises(ValueError, match="has the index of X in another order"):
        ct.distributed.fit(ct.PartitionForest(), X.sample(frac=1, random_state=0), y)


def test_a_target_that_is_ignored_may_be_in_any_order():
    ct.MBSCAN().fit(SHUFFLED, LABELS)
    ct.MassDissimilarity().fit(SHUFFLED, FRAME["a"])


def test_an_unrelated_index_goes_by_position():
    X = FRAME.set_axis(pd.MultiIndex.from_product([range(20), ["a", "b"]]))
    counts = LABELS.value_counts().to_dict()
    assert ct.PartitionTree.from_data(X, LABELS).root.counts == counts
    assert ct.PartitionTree.from_data(FRAME, LABELS.set_axis(X.index)).root.counts == counts
