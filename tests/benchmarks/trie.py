"""Speed and memory of the trie. Run: python -m tests.benchmarks.trie [name ...]"""

from tests.benchmarks.harness import best_times, in_new_process, report, report_ratio, run

# isort: split
import sys
import tempfile
import time
import tracemalloc

import marisa_trie
import numpy as np
import pygtrie
import rtree
from scipy.spatial import cKDTree
from sortedcontainers import SortedList

import cantortrie as ct


def uniform(n_rows):
    rng = np.random.default_rng(0)
    return rng.random((n_rows, 3)), rng.integers(0, 2, n_rows)


def words_of(X):
    """The words of some rows, at the fewest levels that tell them all apart."""
    trie = ct.CantorTrie.from_data(X, bounds=(0, 1))
    return trie.embedding.encode(X, -(-trie.export_state().height // 3))


def build():
    X, y = uniform(1_000_000)
    rounded, first, second = X.round(2), X[y == 0], X[y == 1]
    ours, ours_rounded, divergence, kd_tree = best_times(
        lambda: ct.CantorTrie.from_data(X, y),
        lambda: ct.CantorTrie.from_data(rounded, y),
        lambda: ct.coding_divergence(first, second),
        lambda: cKDTree(X),
    )
    report_ratio("build, 1,000,000 x 3 / cKDTree", ours, kd_tree, at_most=0.7)
    report_ratio("build, rounded / not rounded", ours_rounded, ours, at_most=1.5)
    report_ratio("coding_divergence / cKDTree", divergence, kd_tree, at_most=1)
    words = words_of(X)
    (marisa,) = best_times(lambda: marisa_trie.Trie(words), repeats=2)
    report_ratio("marisa-trie / build", marisa, ours, at_least=15)


def memory():
    X, y = uniform(1_000_000)
    ct.CantorTrie.from_data(X[:99], y[:99]).coding_divergence(0, 1)
    tracemalloc.start()
    trie = ct.CantorTrie.from_data(X, y)
    trie.coding_divergence(0, 1)
    report("bytes kept a point", tracemalloc.get_traced_memory()[0] / len(trie), at_most=120)
    tracemalloc.stop()


def scaling():
    data = [uniform(10**power) for power in (5, 6, 7)]
    times = best_times(*(lambda pair=pair: ct.CantorTrie.from_data(*pair) for pair in data))
    report_ratio("build, 1,000,000 / 100,000 rows", times[1], times[0], at_most=14)
    report_ratio("build, 10,000,000 / 1,000,000 rows", times[2], times[1], at_most=14)


def inserts():
    X, y = uniform(100_000)
    words, rows, labels = words_of(X), list(X), y.tolist()

    def one_by_one():
        trie = ct.CantorTrie(ct.Embedding([(0, 1)] * 3))
        for row, label in zip(rows, labels, strict=True):
            trie.insert(row, label)
        return trie["010"].counts

    def peer():
        trie = pygtrie.CharTrie()
        for word, label in zip(words, labels, strict=True):
            trie[word] = label
        return trie.has_subtrie("010")

    report_ratio("100,000 inserts / pygtrie", *best_times(one_by_one, peer, repeats=2), at_most=1)


def growth():
    steps = np.random.default_rng(0).normal(0.05, size=(100_000, 3))
    X = steps.cumsum(axis=0)
    rows, whole = list(X), list(zip(X.min(axis=0), X.max(axis=0), strict=True))

    def inserted(bounds):
        trie = ct.CantorTrie.from_data(X[:2], bounds=bounds)
        for row in rows[2:]:
            trie.insert(row)
        return trie["010"].counts

    times = best_times(lambda: inserted(None), lambda: inserted(whole), repeats=2)
    report_ratio("100,000 inserts of a walk, growing / fixed bounds", *times, at_most=3)


def mean_time(step, n_steps, n_warm=200):
    """Time one unbroken run of numbered steps, so that rare slow ones count too."""
    for at in range(n_warm):
        step(at)
    start = time.perf_counter()
    for at in range(n_warm, n_warm + n_steps):
        step(at)
    return (time.perf_counter() - start) / n_steps


def divergence_step(n_rows, n_steps):
    """Return the seconds of a step of a sliding window, and of a build of that window."""
    X, y = uniform(n_rows + n_steps + 200)
    arriving, labels = X[n_rows:].tolist(), y[n_rows:].tolist()

    def build_window(start):
        window = slice(start, start + n_rows)
        return ct.CantorTrie.from_data(X[window], y[window], bounds=(0, 1))

    def step(at):
        trie.insert(arriving[at], labels[at])
        trie.remove(at)
        return trie.coding_divergence(0, 1)

    trie = build_window(0)
    seconds = mean_time(step, n_steps)
    assert trie.coding_divergence(0, 1) == build_window(len(arriving)).coding_divergence(0, 1)
    return seconds, *best_times(lambda: build_window(0))


def stream(n_rows=1_000_000):
    # An eighth of the window is replaced, so that the merges are paid for.
    large, whole = divergence_step(n_rows, n_rows // 8)
    small, _ = divergence_step(n_rows // 100, n_rows // 50)
    work = "insert, remove, divergence"
    report_ratio(f"{work} / build, {n_rows:,} rows", large, whole, at_most=1 / 200)
    report_ratio(f"{work}, {n_rows:,} / {n_rows // 100:,} rows", large, small, at_most=3)


def prefix_counts(n_rows=100_000):
    """Slide a window, and count the rows under a prefix of three levels: 1/512 of them."""
    n_steps = n_rows // 8
    X, y = uniform(n_rows + n_steps + 200)
    points, labels, words = X.tolist(), y.tolist(), words_of(X)
    prefixes = [word[:9] for word in words[n_rows:]]
    corners = np.floor(X[n_rows:] * 8) / 8
    cells = np.hstack([corners, corners + 1 / 8]).tolist()
    trie = ct.CantorTrie.from_data(X[:n_rows], y[:n_rows], bounds=(0, 1))
    boxes = rtree.index.Index(
        ((at, points[at] * 2, None) for at in range(n_rows)),
        properties=rtree.index.Property(dimension=3),
    )
    # These two are given the words ready made.
    characters, ordered = pygtrie.CharTrie.fromkeys(words[:n_rows]), SortedList(words[:n_rows])

    def in_trie(at):
        trie.insert(points[n_rows + at], labels[n_rows + at])
        trie.remove(at)
        counts[in_trie].append(trie[prefixes[at]].mass)

    def in_rtree(at):
        boxes.insert(n_rows + at, points[n_rows + at] * 2)
        boxes.delete(at, points[at] * 2)
        counts[in_rtree].append(boxes.count(cells[at]))

    def in_pygtrie(at):
        characters[words[n_rows + at]] = None
        del characters[words[at]]
        counts[in_pygtrie].append(sum(1 for _ in characters.itervalues(prefixes[at])))

    def in_list(at):
        ordered.add(words[n_rows + at])
        ordered.remove(words[at])
        start = ordered.bisect_left(prefixes[at])
        counts[in_list].append(ordered.bisect_left(prefixes[at] + "2") - start)

    counts = {step: [] for step in (in_trie, in_rtree, in_pygtrie, in_list)}
    ours, *peers = (mean_time(step, n_steps) for step in counts)
    assert all(each == counts[in_trie] for each in counts.values())
    work = f"insert, remove, count, {n_rows:,} rows"
    report_ratio(f"{work} / rtree", ours, peers[0], at_most=1)
    report_ratio(f"{work} / pygtrie", ours, peers[1])
    report_ratio(f"{work} / SortedList", ours, peers[2])


def single_points(n_rows=100_000):
    X, y = uniform(n_rows)
    trie, kd_tree = ct.CantorTrie.from_data(X, y, bounds=(0, 1)), cKDTree(X)
    embedding, cells, points = trie.embedding, trie.minimal_open_set(0), list(X[:200])
    queries = {
        "cKDTree.query": kd_tree.query,
        "find": trie.find,
        "locate": trie.locate,
        "encode, 10 levels": lambda x: embedding.encode([x], 10),
        f"OpenSet.contains, {len(cells):,} words": lambda x: cells.contains([x]),
    }
    totals = best_times(*(lambda ask=ask: list(map(ask, points)) for ask in queries.values()))
    (_, peer), *ours = zip(queries, np.divide(totals, len(points)), strict=True)
    for name, seconds in ours:
        target = {"at_most": 3} if name == "find" else {}
        report_ratio(f"one point: {name} / cKDTree.query", seconds, peer, **target)


def no_data(n_rows=20_000):
    X, y = uniform(n_rows)
    for value in (-3.4e38, 3.4e38, -sys.float_info.max, sys.float_info.max):
        marked = X.copy()
        marked[n_rows // 2] = value
        times = best_times(*(lambda Z=Z: ct.CantorTrie.from_data(Z, y) for Z in (marked, X)))
        report_ratio(f"build, {n_rows:,} x 3, one row of {value:.2g} / none", *times, at_most=30)


def from_words(n_rows=1_000_000):
    X, y = uniform(n_rows)
    words = words_of(X)
    ours, from_points, marisa = best_times(
        lambda: ct.CantorTrie.from_words(words, y),
        lambda: ct.CantorTrie.from_data(X, y),
        lambda: marisa_trie.Trie(words),
        repeats=2,
    )
    work = f"from_words, {n_rows:,} of {len(words[0])} bits"
    report_ratio(f"{work} / from_data", ours, from_points)
    report_ratio(f"{work} / marisa-trie", ours, marisa)


def start_up():
    code = "import cantortrie as ct; ct.coding_divergence([0.1, 0.2], [0.15])"
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (in_new_process(code, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
    report("seconds to a first query, compiling", first, at_most=10)
    report("seconds to a first query, compiled", min(later), at_most=1.5)


if __name__ == "__main__":
    run(
        build,
        memory,
        scaling,
        no_data,
        from_words,
        inserts,
        growth,
        stream,
        prefix_counts,
        single_points,
        start_up,
    )
