"""Each limit on the page of limits is refused, before the allocation that it guards."""

import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import cantortrie as ct
from cantortrie._storage import archive


def huge(*shape):
    return np.broadcast_to(0.0, shape)


@pytest.fixture
def _little_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: ct.CantorTrie.from_data(huge(10**9 + 1, 3)), "1,000,000,001 rows"),
        (lambda: ct.PartitionForest().fit(huge(10**6, 100_001)), "100,001 columns"),
        (lambda: ct.CantorTrie.from_data(huge(10**9, 10**4)), "a copy of X"),
        (lambda: ct.Embedding.from_data(pd.DataFrame(huge(10**8, 2), copy=False)), "a copy of X"),
        (lambda: ct.CantorTrie.from_data(range(10**4), range(10**4)), "10,000 classes.*free"),
        (lambda: ct.CantorTrie.from_data(huge(2 * 10**6)), "a trie of 2,000,000 rows"),
        (lambda: ct.CantorTrie.from_data(range(10**5), range(10**5)), "100,000 classes"),
        (lambda: ct.coding_divergence([0], [1], max_level=10_001), "10,000"),
        (lambda: ct.PartitionForest(100_001).fit([[0]]), "100,000"),
        (lambda: ct.PartitionForest(10**5, max_samples=400).fit(huge(400, 1)), "33,554,432"),
        (lambda: ct.PartitionForest().fit(huge(10**6, 1)), "placing 1,000,000 rows"),
        (lambda: ct.mass_dissimilarity(huge(10**5, 1)), "80.0 GB.*kneighbors"),
        (lambda: ct.compare(range(300), by=range(300)), "256"),
        (lambda: ct.compare([0], [1], n_resamples=10**7 + 1), "10,000,000"),
    ],
)
def test_a_limit_is_refused_by_name(job, message):
    with pytest.raises(ValueError, match=message):
        job()


@pytest.mark.usefixtures("_little_memory")
def test_a_file_that_is_too_large_is_refused(tmp_path, monkeypatch):
    trie, path = ct.CantorTrie.from_data([0, 1]), tmp_path / "trie"
    ct.save(trie, path)
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("large.npy", b"")
        file.getinfo("large.npy").file_size = 10**12
    with pytest.raises(MemoryError, match=r"1,000\.0 GB"):
        ct.load(path)
    monkeypatch.setattr(archive, "MAX_MANIFEST_BYTES", 100)
    for job in (lambda: ct.load(path), lambda: ct.save(trie, path)):
        with pytest.raises(ValueError, match="the limit is 100"):
            job()
