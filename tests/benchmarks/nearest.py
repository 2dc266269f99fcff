"""Speed of the search for neighbours. Run: python -m tests.benchmarks.nearest [name ...]"""

from tests.benchmarks.harness import best_times, report_ratio, run

# isort: split
import time

import numpy as np
import rtree
from scipy.spatial import cKDTree

import cantortrie as ct


def compare_queries(work, X, queries):
    trie, peer = ct.CantorTrie.from_data(X), cKDTree(X)
    np.testing.assert_allclose(trie.nearest(queries[:99], 5)[0], peer.query(queries[:99], 5)[0])
    times = best_times(lambda: trie.nearest(queries, 5), lambda: peer.query(queries, 5), repeats=3)
    report_ratio(f"{work} / cKDTree", *times)


def batch():
    X, queries = np.split(np.random.default_rng(0).random((350_000, 3)), [300_000])
    times = best_times(
        lambda: ct.CantorTrie.from_data(X).nearest(queries, 5), lambda: cKDTree(X).query(queries, 5)
    )
    report_ratio("build and 50,000 queries, 300,000 x 3 / cKDTree", *times, at_most=1)
    compare_queries("the queries alone", X, queries)
    compare_queries("queries, columns of unlike scales", X * [1e4, 1, 1], queries * [1e4, 1, 1])
    compare_queries("queries, 2 decimals, so that most tie", X.round(2), queries.round(2))


def wide():
    X, queries = np.split(np.random.default_rng(0).random((305_000, 10)), [300_000])
    compare_queries("5,000 queries, 300,000 x 10", X, queries)


def stream():
    # So many steps include two merges, and the new k-d tree after each.
    n_rows, n_steps = 1_000_000, 32_000
    rng = np.random.default_rng(0)
    X, queries = rng.random((n_rows + n_steps, 3)), rng.random((n_steps, 3)).tolist()
    leaving, arriving = X[:n_steps].tolist(), X[n_rows:].tolist()
    trie = ct.CantorTrie.from_data(X[:n_rows], bounds=(0, 1))
    rows = ((id, point * 2, None) for id, point in enumerate(X[:n_rows].tolist()))
    peer = rtree.index.Index(rows, properties=rtree.index.Property(dimension=3))

    def our_step(at):
        trie.insert(arriving[at])
        trie.remove(at)
        return trie.nearest(queries[at])[1].item()

    def peer_step(at):
        peer.insert(n_rows + at, arriving[at] * 2)
        peer.delete(at, leaving[at] * 2)
        return next(peer.nearest(queries[at] * 2))

    assert our_step(0) == peer_step(0)
    seconds, answers = [], []
    for step in (peer_step, our_step):
        start = time.perf_counter()
        answers.append(list(map(step, range(1, n_steps))))
        seconds.append((time.perf_counter() - start) / (n_steps - 1))
    assert answers[0] == answers[1]
    report_ratio("rtree / insert, remove and nearest, 1,000,000 rows", *seconds, at_least=3)


if __name__ == "__main__":
    run(batch, wide, stream)
