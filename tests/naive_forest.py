"""Random data, a hand-built tree, and mass-based dissimilarity by walking nodes."""

from functools import cache

import numpy as np
from hypothesis import strategies as st

from cantortrie._data.labels import read_labels
from cantortrie._data.read import read_mixed
from cantortrie._forest.keys import Space
from cantortrie._forest.splits import LEAF, Splits
from cantortrie._forest.tree import ForestCounts


@st.composite
def points(draw, most=30):
    """Rows on a coarse or a fine grid, so that some have many ties and some have none."""
    shape = draw(st.integers(1, most)), draw(st.integers(1, 3))
    levels = draw(st.sampled_from([1, 2, 5, 1000]))
    return np.random.default_rng(draw(st.integers(0, 999))).integers(-levels, levels, shape) / 4


def worked_forest_counts():
    """The points 0, 1, 3, 7 of the classes a, a, a, b, cut at 5 and then at 0.5."""
    table = read_mixed([0, 1, 3, 7])
    splits = Splits(
        Space.from_table(table),
        column=np.array([0, 0, LEAF, LEAF, LEAF], dtype=np.int32),
        cut=np.array([5, 0.5, 0, 0, 0]).view(np.int64),
        missing_right=np.zeros(5, dtype=bool),
        listed=np.zeros(0, dtype=np.int64),
        first_listed=np.zeros(6, dtype=np.int64),
        sampled=np.array([4, 3, 1, 2, 1], dtype=np.int32),
    )
    return ForestCounts.from_table(splits, table, read_labels(list("aaab"), 4))


def common_masses(tree, X, Y):
    """The mass of the deepest node that holds both rows, for every pair."""
    first, second = ([tree.locate(Z[at : at + 1]).word for at in range(len(Z))] for Z in (X, Y))
    masses = {node.word: node.mass for node in tree.walk()}

    @cache
    def common(a, b):
        return min(
            mass for word, mass in masses.items() if a.startswith(word) and b.startswith(word)
        )

    return np.array([[common(a, b) for b in second] for a in first])


def mass_matrix(measure, X, Y):
    trees = measure.forest_.trees_
    return sum(common_masses(tree, X, Y) for tree in trees) / (len(trees) * len(trees[0]))


def check_neighbours(measure, fitted, queries, k, radius):
    """Compare both searches with a stable sort of the matrix."""
    for X in queries, None:
        matrix = measure.dissimilarity(fitted if X is None else X, fitted)
        if X is None:
            np.fill_diagonal(matrix, np.inf)
        order = np.argsort(matrix, axis=1, kind="stable")
        ranked = np.take_along_axis(matrix, order, axis=1)
        if n := min(k, len(fitted) - (X is None)):
            values, rows = measure.kneighbors(X, n_neighbors=n)
            assert np.array_equal(rows, order[:, :n])
            assert np.array_equal(values, ranked[:, :n])
        for at, (values, rows) in enumerate(zip(*measure.radius_neighbors(X, radius), strict=True)):
            assert rows.tolist() == order[at, ranked[at] <= radius].tolist()
            assert values.tolist() == ranked[at, ranked[at] <= radius].tolist()
