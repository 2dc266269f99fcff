"""A trie that changes, seen through its public interface alone.

Queries of the whole structure merge the waiting changes, and so would hide their faults. The tests
therefore make long runs of changes with only cheap queries between them.
"""

import copy
import gc
import itertools
import math
import pickle
import random
import sys
import tempfile
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import cantortrie as ct
from tests import naive

OPTIONS = [
    {"max_level": max_level, "step": step}
    for max_level in (None, 1, 3, 40, 330)
    for step in ("level", "symbol")
]
# Neighbours that part late, and borders of cells in bases 2, 3 and 10 with the floats beside them.
TINY = [0.0, -0.0, 5e-324, 1e-323, 1.5e-323, 1e-300, math.nextafter(1e-300, 1), 1e-30, 2.0**-70]
BORDERS = [
    math.nextafter(border, towards)
    for border in (0.1, 0.25, 0.3, 1 / 3, 0.5, 0.75, 1.0)
    for towards in (0, border, 1)
]
seeds = st.integers(0, 2**32).map(random.Random)


def with_warnings(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = function(*arguments, **options)
    assert all(each.category is ct.SaturationWarning for each in caught)
    assert all(each.filename == __file__ for each in caught)
    return value, [str(each.message) for each in caught]


def check_counts(node, word, model):
    inside = model.under(word)
    assert (node.word, node.mass) == (word, len(inside))
    assert list(node.counts.items()) == list(model.counts(inside).items())


def check_node(node, word, model):
    check_counts(node, word, model)
    assert node.rows.tolist() == model.under(word)
    for child, below in zip(node.children, model.children(word), strict=True):
        check_counts(child, below, model)
    if word:
        check_counts(node.parent, word[:-1], model)


def check_open_set(found, words, model):
    assert found.words == tuple(sorted(words))
    for node in found.nodes:
        check_counts(node, node.word, model)
        assert node.rows.tolist() == model.under(node.word)


def check_whole(trie, model):
    words = model.nodes()
    assert (len(trie), trie.classes, trie.n_nodes) == (len(model.rows), model.classes, len(words))
    for node, word in zip(trie.walk(), words, strict=True):
        check_counts(node, word, model)
    assert trie.root.rows.tolist() == list(model.rows)
    rows = [(i, *point, label) for i, (point, label) in model.rows.items()]
    assert [tuple(row) for row in trie.to_frame().itertuples()] == rows


def check_arrays(arrays, model):
    words = model.nodes()
    inside = [[at for at, other in enumerate(words) if other.startswith(word)] for word in words]
    parents = [
        max((above for above in range(at) if at in inside[above]), default=-1)
        for at in range(len(words))
    ]
    assert arrays.parent.tolist() == parents
    assert arrays.depth.tolist() == list(map(len, words))
    assert arrays.end.tolist() == [nodes[-1] + 1 for nodes in inside]
    assert arrays.counts.tolist() == [list(model.counts(model.under(w)).values()) for w in words]
    for array in (arrays.parent, arrays.depth, arrays.end, arrays.counts):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0


def with_open_ends(corner):
    """Return a corner with None for each infinity, and as a dict of its other columns."""
    finite = {at: value for at, value in enumerate(corner) if math.isfinite(value)}
    return [finite.get(at) for at in range(len(corner))], finite


def saved_and_loaded(trie):
    with tempfile.TemporaryDirectory() as folder:
        ct.save(trie, Path(folder, "trie.zip"))
        return ct.load(Path(folder, "trie.zip"))


class Changes(RuleBasedStateMachine):
    """Hypothesis picks the actions, and gives each a seed for its details."""

    @initialize(
        rng=seeds,
        width=st.integers(1, 3),
        base=st.sampled_from([2, 3, 10]),
        n_rows=st.sampled_from([12, 40, 3, 0, 1]),
        grows=st.booleans(),
    )
    def start(self, rng, width, base, n_rows, grows):
        bounds = tuple(rng.choice([(0, 1), (0, 1), (-1, 1), (0, 3)]) for _ in range(width))
        self.model = naive.Trie(bounds, base, {})
        self.labels = rng.choice([["b", "d", "c", "a", "e"], [0, 7, 3, -1, 9]])
        # Few settings, so that each is asked again. One repeat makes most divergences infinite.
        self.options, self.repeats = rng.sample(OPTIONS, 2), rng.choice([0, 0.05, 0.4])
        self.options.append(rng.choice(OPTIONS[:2]))
        self.seen, self.kept, self.copies = [(0.5,) * width], [], []
        X, labels = self.new_rows(rng, n_rows)
        if X and grows:  # Only bounds that came from the data grow.
            self.trie = ct.CantorTrie.from_data(X, labels, base=base)
            self.model = naive.Trie(tuple(naive.bounds_of(X)), base, {}, grows=True)
        elif X:
            self.trie = ct.CantorTrie.from_data(X, labels, bounds=list(bounds), base=base)
        else:
            self.trie = ct.CantorTrie(ct.Embedding(list(bounds), base=base))
        self.model = self.model.inserted(X, labels)

    def teardown(self):
        if hasattr(self, "trie"):
            self.read_snapshots()
            for trie, model in [(self.trie, self.model), *self.copies]:
                check_whole(trie, model)

    def new_point(self, rng):
        """Return a point far from the others, or a near duplicate of one."""
        point = list(rng.choice(self.seen))
        for at in rng.choice([range(len(point)), [rng.randrange(len(point))]]):
            beside = math.nextafter(point[at], rng.randrange(2))
            plain = [rng.randrange(9) / 8, rng.randrange(101) / 100, rng.random(), rng.randrange(2)]
            point[at] = rng.choice([beside, beside, rng.choice(TINY), rng.choice(BORDERS), *plain])
            if self.model.grows and rng.random() < 0.05:
                # Stay between -7 and 7, which `any_box` takes for open ends.
                low, high = map(float, self.model.bounds[at])
                far = [math.nextafter(low, -9), math.nextafter(high, 9), rng.uniform(-6, 6)]
                point[at] = min(max(rng.choice(far), -6), 6)
        return tuple(point)

    def new_rows(self, rng, n_rows):
        X = []
        while len(X) < n_rows:
            point = rng.choice(self.seen) if rng.random() < self.repeats else self.new_point(rng)
            if self.repeats or point not in self.seen:
                self.seen.append(point)
                X.append(point)
        return X, rng.choices(self.labels, (10, 10, 5, 1, 1), k=n_rows)

    def any_point(self, rng):
        """Return a point that just came, that is or was stored, or that never was."""
        return rng.choice([self.seen[-1], rng.choice(self.seen), self.new_point(rng)])

    def any_word(self, rng):
        point = self.any_point(rng)
        leaf = len(self.model.locate(point))
        depth = rng.choice([rng.randrange(5), max(leaf - 1, 0), leaf, leaf + 1, rng.randrange(300)])
        return self.model.word(point)[:depth]

    def any_box(self, rng):
        low, high = [], []
        for ends in zip(self.any_point(rng), self.any_point(rng), strict=True):
            low.append(rng.choice([min(ends), min(ends), -math.inf, -7]))
            high.append(rng.choice([max(ends), max(ends), math.inf, 7]))
        if rng.random() < 0.1:
            low[-1], high[-1] = rng.choice([(4, math.inf), (-math.inf, -2), (0.5, 0.5)])
        return low, high

    def any_pair(self, rng):
        return rng.sample(self.model.classes, 2)

    # Changes

    @rule(rng=seeds)
    def insert_one(self, rng):
        X, labels = self.new_rows(rng, 1)
        if self.model.rows and rng.random() < 0.15:  # The same row again.
            X, labels = zip(rng.choice(list(self.model.rows.values())), strict=True)
        form = rng.choice([tuple, list, np.array, lambda point: [point]])
        assert self.trie.insert(form(X[0]), labels[0]).tolist() == [self.model.next_id]
        self.model = self.model.inserted(X, labels)

    @rule(rng=seeds)
    def insert_many(self, rng):
        X, labels = self.new_rows(rng, rng.choice([2, 2, 3, 5, 14]))
        given = rng.choice([labels, labels[0]])
        ids = self.trie.insert(rng.choice([list, np.array])(X), given)
        assert ids.tolist() == [self.model.next_id + at for at in range(len(X))]
        self.model = self.model.inserted(X, labels if given is labels else [given] * len(X))

    @rule(rng=seeds)
    def remove_one(self, rng):
        if ids := list(self.model.rows):
            gone = rng.choice([ids[0], ids[-1], rng.choice(ids)])
            self.trie.remove(rng.choice([gone, np.int64(gone), [gone], np.array([gone])]))
            self.model = self.model.removed([gone])

    @rule(rng=seeds, which=st.sampled_from(["few", "few", "few", "half", "class", "all"]))
    def remove_many(self, rng, which="few"):
        gone = list(self.model.rows)
        if which == "class":
            label = rng.choice(self.labels[:3])
            gone = [i for i in gone if self.model.rows[i][1] == label]
        elif which != "all":
            gone = rng.sample(gone, len(gone) // 2 if which == "half" else min(len(gone), 3))
        repeated = gone + gone[: rng.randrange(2)]
        self.trie.remove(rng.choice([list, np.array, iter])(repeated))
        self.model = self.model.removed(gone)

    @rule(rng=seeds)
    def refused_removal(self, rng):
        ids = list(self.model.rows)
        unknown = [i for i in range(-1, self.model.next_id + 1) if i not in ids]
        bad = rng.choice([rng.choice(unknown), *unknown[-2:]])
        with pytest.raises(ValueError, match="unknown ids"):
            self.trie.remove(rng.choice([bad, [*ids[:1], *ids[-1:], bad]]))
        self.sizes()

    @rule(rng=seeds)
    def refused_insert(self, rng):
        good, label = self.any_point(rng), rng.choice(self.labels)
        beyond = [math.nextafter(self.model.bounds[-1][1], 9), -2]
        if self.model.grows:  # A refused insert must not widen the bounds either.
            good, beyond = (99, *good[1:]), []
        bad = (*good[:-1], rng.choice([*beyond, math.nan, math.inf]))
        attempts = [(bad, label), ([good, bad], label), ([good], [label] * 2), (good, math.nan)]
        if self.model.rows:
            attempts.append((good, None))
        with pytest.raises(ValueError, match=r"outside|missing|finite|lengths differ"):
            self.trie.insert(*rng.choice(attempts))
        self.sizes()

    # Cheap queries

    def sizes(self):
        assert (len(self.trie), self.trie.classes) == (len(self.model.rows), self.model.classes)

    def prefix(self, rng):
        word = self.any_word(rng)
        check_counts(self.trie[word], word, self.model)
        assert (word in self.trie) == bool(self.model.under(word))

    def find(self, rng):
        point = self.any_point(rng)
        assert self.trie.find(point).tolist() == self.model.between(point, point)

    def count_in(self, rng):
        box = self.any_box(rng)
        given = [rng.choice([corner, *with_open_ends(corner)]) for corner in box]
        assert self.trie.count_in(*given) == self.model.counts(self.model.between(*box))

    def neighbours(self, rng):
        point = rng.choice([self.any_point(rng)] * 5 + [(-1e30,) * len(self.model.bounds)])
        expected, radius = self.model.by_distance(point), rng.choice([0, 0.125, 0.3, 5e-324])
        if expected:
            k = rng.choice([1, len(expected), rng.randint(1, len(expected))])
            (distances,), (ids,) = self.trie.nearest(point, k)
            assert ids.tolist() == [i for _, i in expected[:k]]
            assert all(map(naive.is_root, distances, (square for square, _ in expected)))
            radius = rng.choice([radius, distances[-1]])
        inside = [i for square, i in expected if square <= naive.quantity(radius) ** 2]
        assert self.trie.within(point, radius).tolist() == sorted(inside)

    def locate(self, rng):
        point, depth = self.any_point(rng), rng.choice([0, 1, 2, 5, 61, 64, 65, 340])
        check_counts(self.trie.locate(point), self.model.locate(point), self.model)
        check_counts(self.trie.locate(point, depth), self.model.word(point)[:depth], self.model)

    def longest_prefix(self, rng):
        point = self.any_point(rng)
        check_counts(self.trie.longest_prefix(point), self.model.longest_prefix(point), self.model)

    def divergences(self, rng):
        (a, b), options = (
            rng.sample(self.labels[: rng.choice([2, 3, 3, 5])], 2),
            rng.choice(self.options),
        )
        trie, model = self.trie, self.model
        if not {a, b} <= set(model.classes):
            with pytest.raises(ValueError, match=r"label|no rows"):
                trie.coding_divergence(a, b, **options)
            return
        if rng.random() < 0.5:
            expected = float(model.directed_divergence(a, b, **options))
            assert trie.directed_divergence(a, b, **options) == expected
        if rng.random() < 0.5:
            assert trie.shared_points(a, b) == model.shared_points(a, b)
        value, messages = with_warnings(trie.coding_divergence, a, b, **options)
        assert value == float(model.coding_divergence(a, b, **options))
        n_alone, n_points = model.alone(a, b)
        expected = [f"{n_alone} of {n_points}"] if 20 <= n_points < 2 * n_alone else []
        assert [message.split(" distinct")[0] for message in messages] == expected

    @rule(rng=seeds)
    def ask(self, rng):
        queries = [self.prefix, self.find, self.count_in, self.locate, self.longest_prefix]
        queries += [self.neighbours] + [self.divergences] * 3
        for query in rng.sample(queries, rng.choice([1, 2, 4])):
            query(rng)
        self.sizes()

    @rule(rng=seeds, n_steps=st.sampled_from([25, 8, 60]))
    def change_and_ask(self, rng, n_steps):
        inserts = [self.insert_one] * 9 + [self.insert_many, self.refused_insert]
        removals = [self.remove_one] * 9 + [self.remove_many, self.refused_removal]
        size = rng.choice([2, 10, 30])
        for _ in range(n_steps):
            for _ in range(rng.choice([1, 1, 2, 4])):
                grows = rng.random() < (0.7 if len(self.model.rows) < size else 0.3)
                rng.choice(inserts if grows else removals)(rng)
            self.ask(rng)
            if rng.random() < 0.05:
                self.keep_node(rng)

    # Snapshots, which are first read after later changes

    @rule(rng=seeds)
    def keep_node(self, rng):
        trie, model, word, point = self.trie, self.model, self.any_word(rng), self.any_point(rng)
        match rng.randrange(4):
            case 0:
                node, word = trie.root, ""
            case 1:
                node, word = trie.locate(point), model.locate(point)
            case 2:
                node, word = trie.longest_prefix(point), model.longest_prefix(point)
            case _:
                node = trie[word]
        self.kept.append((check_node, node, word, model))

    @rule(rng=seeds)
    def keep_open_set(self, rng):
        if len(self.model.classes) > 1 and rng.random() < 0.7:
            pair, options = self.any_pair(rng), rng.choice(OPTIONS[2:])
            found = self.trie.minimal_open_set(*pair, **options, on_overlap="include")
            words = self.model.cover(*pair, **options)
        else:
            words = [self.any_word(rng)]
            found = self.trie.open_set(rng.choice([words, [self.trie[words[0]]]]))
        self.kept.append((check_open_set, found, words, self.model))

    @precondition(lambda self: self.kept and self.kept[0][-1] is not self.model)
    @rule()
    def read_snapshots(self):
        while self.kept:
            check, *arguments = self.kept.pop(len(self.kept) // 2)
            check(*arguments)

    @rule(
        rng=seeds,
        clone=st.sampled_from(
            [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t)), saved_and_loaded]
        ),
    )
    def go_on_with_a_copy(self, rng, clone):
        """Change a trie and its copy differently, and leave one to be checked at the end."""
        tries, model = rng.sample([self.trie, clone(self.trie)], 2), self.model
        self.trie = tries[0]
        self.change_and_ask(rng, 2)
        self.copies = [*self.copies[-1:], (self.trie, self.model)]
        self.trie, self.model = tries[1], model
        self.ask(rng)

    # Queries of the whole structure

    @rule(rng=seeds, query=st.sampled_from(["rows_in", "node", "arrays", "walk"]))
    def ask_of_the_whole(self, rng, query):
        if query == "rows_in":
            box = self.any_box(rng)
            assert self.trie.rows_in(*box).tolist() == self.model.between(*box)
        elif query == "node":
            word = self.any_word(rng)
            check_node(self.trie[word], word, self.model)
        elif query == "arrays":
            self.kept.append((check_arrays, self.trie.arrays, self.model))
        else:
            check_whole(self.trie, self.model)


TestChanges = Changes.TestCase
TestChanges.settings = settings(max_examples=40, stateful_step_count=25)


@given(naive.groups(2), st.sampled_from([2, 3, 10]), st.sampled_from(OPTIONS[:8]))
def test_the_model_agrees_with_algorithm_m(groups, base, options):
    X, Y = groups
    bounds = ((0, 1),) * len(X[0])
    model = naive.Trie(bounds, base, {}).inserted(X + Y, [0] * len(X) + [1] * len(Y))
    expected = naive.coding_divergence(X, Y, bounds, base, **options)
    assert float(model.coding_divergence(0, 1, **options)) == expected


def answers(trie, options):
    return (
        len(trie),
        with_warnings(trie.coding_divergence, 0, 1, **options),
        trie.directed_divergence(2, 0, **options),
        trie.shared_points(1, 2),
    )


def answers_near(trie, point, depth):
    nodes = trie.locate(point), trie.locate(point, depth), trie.longest_prefix(point)
    return [(node.word, node.counts) for node in nodes]


@pytest.mark.parametrize(
    ("window", "width", "base", "decimals", "options"),
    [
        (2000, 3, 2, None, {}),
        (1000, 2, 2, 2, {"max_level": 6}),
        (300, 1, 10, 3, {"max_level": 4}),
        (300, 3, 3, 2, {"step": "symbol"}),
        (300, 8, 2, None, {}),
        (300, 8, 2, 1, {"max_level": 2, "step": "symbol"}),
    ],
)
def test_a_sliding_window_equals_a_fresh_build(window, width, base, decimals, options):
    rng, n_steps = np.random.default_rng(0), 2000
    X, y = rng.random((window + n_steps, width)), rng.integers(0, 3, window + n_steps)
    X[window + 500 : window + 1000] **= 8  # A crowded stretch, which ends any saturation.
    X = X if decimals is None else X.round(decimals)

    def build(start):
        rows = slice(start, start + window)
        return ct.CantorTrie.from_data(X[rows], y[rows], bounds=(0, 1), base=base)

    trie, warned = build(0), set()
    for start in range(1, n_steps + 1):
        trie.insert(X[window + start - 1], y[window + start - 1])
        trie.remove(start - 1)
        found = answers(trie, options)
        warned.add(bool(found[1][1]))
        if start % 7 == 0:
            fresh, point = build(start), X[start + rng.choice([-1, 0, window - 1])]
            assert found == answers(fresh, options)
            assert trie.find(point).tolist() == (fresh.find(point) + start).tolist()
            assert answers_near(trie, point, start % 11) == answers_near(fresh, point, start % 11)
            low, high = point - rng.random(width), point + rng.random(width)
            inside = ((low <= X) & (high >= X)).all(axis=1)[start : start + window]
            counts = np.bincount(y[start : start + window][inside], minlength=3)
            assert trie.count_in(low, high) == dict(enumerate(counts.tolist()))
    assert warned == ({False, True} if width == 8 else {False})
    assert list(map(repr, trie.walk())) == list(map(repr, build(n_steps).walk()))


@pytest.mark.parametrize(
    "column",
    [
        lambda n: 2**62 + n,
        lambda n: (n / 10).astype("f4"),
        lambda n: pd.to_datetime(n, unit="h", utc=True).tz_convert("Europe/Paris"),
        lambda n: pd.to_timedelta(n, unit="ns"),
        lambda n: np.where(n % 50 == 0, -3.4e38, n / 7),
    ],
    ids=["large integers", "float32", "dates", "durations", "no-data value"],
)
def test_a_window_over_a_frame_equals_a_fresh_build(column):
    rng, window, options = np.random.default_rng(0), 60, {"max_level": 140}
    frame = pd.DataFrame({"p": column(rng.integers(0, 101, 140)), "q": rng.integers(0, 2, 140)})
    y, embedding = rng.integers(0, 3, len(frame)), ct.Embedding.from_data(frame)

    def build(start):
        trie = ct.CantorTrie(embedding)
        trie.insert(frame[start : start + window], y[start : start + window])
        return trie

    trie = build(0)
    for start in range(1, len(frame) - window + 1):
        new = frame[start + window - 1 : start + window]
        trie.insert(new[["q", "p"]], y[start + window - 1])
        trie.remove(start - 1)
        fresh = build(start)
        assert answers(trie, options) == answers(fresh, options)
        assert trie.find(new).tolist() == (fresh.find(new) + start).tolist()
        assert trie.count_in(new, new) == fresh.count_in(new, new)
    # The frame's labels are the window's ids, but not those of the fresh trie, which lists them.
    expected = fresh.to_frame().set_index("index")
    np.testing.assert_array_equal(trie.to_frame(), expected)
    assert trie.to_frame().index.tolist() == expected.index.tolist()


def test_rows_without_labels_change_too():
    trie = ct.CantorTrie.from_data([0.1, 0.9], bounds=(0, 1))
    assert (trie.insert(0.2).tolist(), trie["0"].counts) == ([2], {None: 2})
    with pytest.raises(ValueError, match="label"):
        trie.insert(0.3, "a")
    trie.remove([0, 1, 2])
    assert (len(trie), trie.classes) == (0, ())
    assert (trie.insert(0.3, "a").tolist(), trie["0"].counts) == ([3], {"a": 1})


@pytest.fixture
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("_frequent_switches")
def test_threads_see_whole_changes_and_lose_none():
    """Each change is one point in both classes, so a reader must find the classes level."""
    first = np.random.default_rng(0).random((200, 2)).repeat(2, axis=0)
    trie = ct.CantorTrie.from_data(first, [0, 1] * 200, bounds=(0, 1))
    start, finished = threading.Barrier(5), threading.Event()

    def write(seed):
        rng, own, given = np.random.default_rng(seed), [], []
        start.wait()
        for point in rng.random((200, 2)):
            ids = trie.insert([point, point], [0, 1]).tolist()
            assert trie.find(point).tolist() == ids
            own.append((ids, point))
            given += ids
            single = trie.insert(point, 2)
            trie.remove(single)
            given += single.tolist()
            if rng.random() < 0.6:
                trie.remove(own.pop(rng.integers(len(own)))[0])
        return given, own

    def read(lists_rows):
        start.wait()
        for turn in itertools.count(1):
            node, boxed = trie["01"], trie.count_in([0.2, 0], [0.7, 0.6])
            assert (node.counts[0], boxed[0]) == (node.counts[1], boxed[1])
            assert trie.coding_divergence(0, 1) == math.inf
            assert trie.shared_points(0, 1) >= 200
            if lists_rows and turn % 20 == 0:
                assert len(node.rows) == node.mass == sum(child.mass for child in node.children)
            trie.coding_divergence(0, 1, max_level=5)
            if finished.is_set():
                return

    with ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(read, lists_rows) for lists_rows in (False, True)]
        try:
            given, kept = zip(*pool.map(write, (1, 2, 3)), strict=True)
        finally:
            finished.set()
        for reader in readers:
            reader.result()
    assert sorted(itertools.chain(*given)) == list(range(400, 400 + 3 * 200 * 3))
    rows = {i: (*point, i % 2) for i, point in enumerate(first)}
    rows |= {ids[y]: (*point, y) for ids, point in itertools.chain(*kept) for y in (0, 1)}
    table = np.array(list(rows.values()))
    fresh = ct.CantorTrie.from_data(table[:, :2], table[:, 2].astype(int), bounds=(0, 1))
    assert trie.coding_divergence(0, 1, max_level=5) == fresh.coding_divergence(0, 1, max_level=5)
    assert trie.shared_points(0, 1) == len(rows) // 2
    assert {i: tuple(row) for i, *row in trie.to_frame().itertuples()} == rows


def bytes_held(*roots):
    """Add up the sizes of all the data that some objects keep alive."""
    seen, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not isinstance(item, type | types.ModuleType):
            seen[id(item)] = item
            if isinstance(item, types.FunctionType):
                waiting += item.__closure__ or ()
            else:
                waiting += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return sum(map(sys.getsizeof, seen.values()))


@pytest.mark.parametrize("habit", ["no query", "counts", "divergence", "new classes", "undoing"])
def test_memory_does_not_grow_with_the_length_of_a_stream(habit):
    rng, window, n_steps = np.random.default_rng(0), 300, 4500
    X = rng.random((window + n_steps, 2))
    trie = ct.CantorTrie.from_data(X[:window], np.arange(window) % 2, bounds=(0, 1))
    trie.remove(trie.insert([0.5, 0.5], 0))
    early, sizes = trie["0"], []  # An old snapshot must not keep the later changes alive.
    ids = list(range(window))
    for step, point in enumerate(X[window:].tolist()):
        label = step % 2 + (step // 30 * 2 if habit == "new classes" else 0)
        ids += trie.insert(point, label).tolist()
        trie.remove(ids.pop(-1 if habit == "undoing" else 0))
        if habit == "new classes":
            trie.coding_divergence(*trie.classes[-2:])
        elif habit == "divergence":
            trie.coding_divergence(0, 1)
        elif habit != "no query":
            assert trie.locate(point, 6).mass <= window
        if step % 37 == 0:
            sizes.append(bytes_held(trie, early))
    third = len(sizes) // 3
    assert max(sizes[-third:]) < 1.2 * max(sizes[:third])
