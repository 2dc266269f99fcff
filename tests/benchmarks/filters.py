"""The speed of writing an open set as SQL: ``python -m tests.benchmarks.filters``."""

from tests.benchmarks.harness import best_times, report_ratio, run

# isort: split
import numpy as np

import cantortrie as ct

# With random labels, these numbers of rows give sets of about 39,000 words.
ROWS_BY_COLUMNS = {1: 103_000, 2: 97_000, 3: 92_500, 10: 84_000}


def measure(n_columns, n_rows):
    random = np.random.default_rng(0)
    X, labels = random.normal(size=(n_rows, n_columns)), random.integers(2, size=n_rows)
    trie = ct.CantorTrie.from_data(X, labels)
    cells, *times = best_times(
        lambda: [node.cell for node in trie.minimal_open_set(0)],
        lambda: trie.minimal_open_set(0).to_sql(),
        lambda: trie.minimal_open_set(0).to_sql(dialect="postgresql"),
        repeats=2,
        warm_up=False,
    )
    for dialect, seconds in zip(["sqlite", "postgresql"], times, strict=True):
        work = f"{len(trie.minimal_open_set(0)):,} x {n_columns}, {dialect}, over set and cells"
        report_ratio(work, seconds, cells, at_most=2)


def sql():
    for n_columns, n_rows in ROWS_BY_COLUMNS.items():
        measure(n_columns, n_rows)


if __name__ == "__main__":
    run(sql)
