"""The rules of clusters and odd rows: ``python -m tests.benchmarks.reasons [name ...]``."""

from tests.benchmarks.harness import run

# isort: split
import time

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

from cantortrie._data.read import read_mixed
from cantortrie._estimators.base import describe_clusters, explain_rows
from tests.benchmarks.datasets import DataSet, load

TABLES = (
    "iris", "wine", "wdbc", "seeds", "thyroid", "glass", "segmentation", "yeast", "penguins",
    "ionosphere", "sonar", "waveform", "german_credit", "magic", "digits",
)  # fmt: skip


def n_conditions(box):
    """Count an interval with two cuts twice, as a tree would."""
    return sum(
        max(1, getattr(part, "low_is_cut", 0) + getattr(part, "high_is_cut", 0))
        for part in box.conditions
        if part.rule()
    )


def best_leaf(X, is_member):
    """Return the F1 of a depth-3 tree's best leaf, and its distinct columns and sides."""
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, is_member)
    leaves, tree = model.apply(X), model.tree_
    f1 = 2 * np.bincount(leaves, is_member) / (np.bincount(leaves) + is_member.sum())
    path = model.decision_path(X[leaves == f1.argmax()][:1]).indices
    sides = {(tree.feature[node], node + 1 in path) for node in path[:-1]}
    return f1.max(), len(sides)


def table_named(name):
    if name == "digits":
        frame, labels = load_digits(return_X_y=True, as_frame=True)
        return DataSet(name, frame, labels.to_numpy())
    return load(name).sample(2000)


def beside_leaves(data, labels):
    """For each cluster: F1 and conditions of its rule, of its rule of at most 3, and of a leaf."""
    figures = []
    for most in (4, 3):
        found = describe_clusters(read_mixed(data.frame), labels, max_conditions=most)
        figures += [2 / (1 / found["precision"] + 1 / found["recall"])]
        figures += [found["box"].map(n_conditions)]
    leaves = [best_leaf(data.numbers, labels == cluster) for cluster in np.unique(labels)]
    return np.column_stack([*figures, leaves])


def print_means(name, figures):
    means = "rule {:.3f} ({:.1f}), of 3 {:.3f} ({:.1f}), leaf {:.3f} ({:.1f})"
    n_worse = (figures[:, 2] < figures[:, 4] - 0.02).sum()
    print(
        f"{name:14} {means.format(*figures.mean(axis=0))}; "
        f"a leaf is better by 0.02 in {n_worse} of {len(figures)}"
    )


def clusters():
    """F1 (and conditions) of rules, beside a tree grown for each cluster against the rest."""
    of_classes, of_means = [], []
    for data in map(table_named, TABLES):
        of_classes.append(beside_leaves(data, data.labels))
        print_means(data.name, of_classes[-1])
        model = KMeans(data.labels.max() + 1, n_init=3, random_state=0)
        of_means.append(beside_leaves(data, model.fit_predict(scale(data.numbers))))
    print_means("all classes", np.concatenate(of_classes))
    print_means("all k-means", np.concatenate(of_means))


def planted(rng, n_rows, kind, size, n_pairs=1, correlation=0.9):
    """Return 12 normal columns, of which some pairs correlate, an odd row and its columns."""
    X = rng.standard_normal((n_rows + 1, 12))
    for at in range(0, 2 * n_pairs, 2):
        X[:, at + 1] = correlation * X[:, at] + np.sqrt(1 - correlation**2) * X[:, at + 1]
    columns = [rng.integers(12)] if kind == "extreme" else [0, 1]
    X[-1, columns] = size * rng.choice([-1, 1]) * np.array([1, -1])[: len(columns)]
    order = rng.permutation(12)
    return X[:-1, order], X[-1:, order], set(np.flatnonzero(np.isin(order, columns)))


def columns_named(box):
    return {at for at, part in enumerate(box.conditions) if part.rule()}


def share_named(n_cases, is_fitted, *case):
    rng, hits = np.random.default_rng(1), 0
    for _ in range(n_cases):
        X, row, columns = planted(rng, *case)
        fitted = np.vstack([X, row]) if is_fitted else X
        box = explain_rows(read_mixed(fitted), read_mixed(row))["box"][0]
        hits += columns_named(box) == columns
    return hits / n_cases


# Rows, kind, standard deviations, and then the correlated pairs and their correlation.
CASES = (
    (2000, "extreme", 6), (2000, "extreme", 4), (2000, "extreme", 4, 6), (200, "extreme", 6),
    (2000, "broken", 2.5), (2000, "broken", 2), (2000, "broken", 1.5), (2000, "broken", 1),
    (2000, "broken", 1.5, 6), (2000, "broken", 1.5, 1, 0.8),
    (500, "broken", 1.5), (200, "broken", 1.5),
)  # fmt: skip


def rows():
    """How often a rule names just the planted columns."""
    for case in CASES:
        new, fitted = (share_named(200, is_fitted, *case) for is_fitted in (False, True))
        print(f"{case}: new row {new:.3f}, fitted row {fitted:.3f}")


def real_rows():
    """The same for one value of a real row, moved its column's range beyond the greatest."""
    rng = np.random.default_rng(1)
    for name in ("wine", "wdbc", "magic", "digits"):
        X, hits = table_named(name).numbers, 0
        for row, column in rng.integers(X.shape, size=(100, 2)):
            odd = X.copy()
            odd[row, column] = X[:, column].max() + max(np.ptp(X[:, column]), 1)
            box = explain_rows(read_mixed(odd), read_mixed(odd[[row]]))["box"][0]
            hits += columns_named(box) == {column}
        print(f"{name}: {hits / 100:.2f}")


def speed():
    """Processor time on five overlapping blobs in 10 columns."""
    for n_rows in (2000, 100_000):
        X, labels = make_blobs(n_rows, 10, centers=5, cluster_std=4, random_state=0)
        table = read_mixed(X)
        rules = seconds(describe_clusters, table, labels)
        trees = sum(seconds(best_leaf, X, labels == cluster) for cluster in range(5))
        one, more = (seconds(explain_rows, table, read_mixed(X[:n])) for n in (1, 101))
        print(
            f"{n_rows:,} rows: describe {rules:.2f} s, five trees {trees:.2f} s; explain "
            f"{one:.3f} s for one row, {10 * (more - one):.1f} ms for each further one"
        )


def seconds(job, *arguments):
    """Time a second call, since the first may compile."""
    job(*arguments)
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


if __name__ == "__main__":
    run(clusters, rows, real_rows, speed)
