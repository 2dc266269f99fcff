"""Listing the rows under a prefix, in word order."""

from collections.abc import Iterator

import numpy as np

from cantortrie._tree.store import EMPTY
from cantortrie._trie.build import TrieStore
from cantortrie._trie.words import WordGrid

# Batches double in size, so that a few completions come at once and a long list is vectorised.
_FIRST_BATCH, _LARGEST_BATCH = 16, 4096


def items_under(store: TrieStore, prefix: str) -> Iterator[tuple[str, int]]:
    """Yield the word and the id of each row in the cell of a checked word."""
    if (node := store.find(prefix)) == EMPTY:
        return
    start, size = int(store.first[node]), _FIRST_BATCH
    stop = start + int(store.counts[node].sum())
    while start < stop:
        positions = np.arange(start, min(start + size, stop), dtype=np.int32)
        rows = store.ordering.rows[positions]
        if isinstance(store.partition, WordGrid):
            words = store.partition.spell(store.table.take(rows))
        else:
            # A row's leaf is the last node that begins at the row or before it.
            leaves = store.first.searchsorted(positions, side="right") - 1
            words = store.words(leaves, np.maximum(store.depth[leaves], len(prefix)))
        yield from zip(words, store.ids[rows].tolist(), strict=True)
        start, size = start + size, min(2 * size, _LARGEST_BATCH)
