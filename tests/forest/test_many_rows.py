"""Many rows go down the trees as sets of bits, and few rows one step at a time."""

import numpy as np
import pandas as pd
import pytest

import cantortrie as ct

N_ROWS = 1100


def rows_of_every_kind(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=N_ROWS),
            "same": 1.0,
            "incomplete": random.choice([-1e300, -0.0, 0.0, 5e-324, 2, np.nan], N_ROWS),
            "large": 2**62 + random.integers(5, size=N_ROWS),
            "kind": random.choice([*"abcdefg"[seed:], "xy"[seed], None], N_ROWS),
            "only": random.choice(["a", None], N_ROWS),
            "flag": random.choice([1.0, np.nan], N_ROWS),
        }
    )
    return frame.assign(x=frame["x"].mask(frame["x"] > 3 - 2 * seed))


@pytest.mark.parametrize(("size", "depth"), [(2, 1), (256, "auto"), (400, None)])
def test_a_row_has_the_same_leaves_and_score_among_many_rows_as_among_few(size, depth):
    fitted, new = rows_of_every_kind(0), rows_of_every_kind(1)
    options = {"n_estimators": 9, "max_samples": size, "max_depth": depth, "random_state": 0}
    forest, detector = ct.PartitionForest(**options), ct.IsolationDetector(**options)
    for answer in forest.fit(fitted).apply, detector.fit(fitted).score_samples:
        assert np.array_equal(answer(new), np.concatenate([answer(new[:501]), answer(new[501:])]))


def test_threads_count_the_rows_that_lie_in_each_leaf():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(45_001, 2)), random.integers(3, size=45_001)
    forest = ct.PartitionForest(n_jobs=2, random_state=0).fit(X, y)
    for tree in forest.trees_[::99]:
        for leaf in (node for node in tree.walk() if not node.children):
            assert list(leaf.counts.values()) == np.bincount(y[leaf.rows], minlength=3).tolist()
            assert (leaf.cell.low <= X[leaf.rows]).all()
            assert (X[leaf.rows] <= leaf.cell.high).all()
