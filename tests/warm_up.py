"""Jobs that compile the most used kernels, and so fill Numba's cache on disk.

The jobs share few kernels, so they can run side by side: ``python -m tests.warm_up NAME``.
"""

import sys

import numpy as np
import pandas as pd

import cantortrie as ct

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(1200, 3))
LABELS = POINTS[:, 0] + RANDOM.normal(size=len(POINTS)) > 0
TABLE = pd.DataFrame(POINTS, columns=[*"xyz"]).assign(kind=RANDOM.choice([*"abc"], len(POINTS)))


def comparisons():
    blocks = np.arange(200) % 4
    for options in {}, {"within": blocks}, {"outcome": "x"}:
        ct.compare(TABLE[:200], by=LABELS[:200], **options).to_dict()


def estimators():
    trie = ct.CantorTrie.from_data(POINTS, LABELS)
    trie.nearest(POINTS[:9], 2)
    trie.within([0, 0, 0], 1)
    trie.count_in([0, 0, 0], [1, 1, 1])
    trie.minimal_open_set(True).contains(POINTS)
    for measure in ct.MassDissimilarity(), ct.IsolationKernel("voronoi"), ct.MpDissimilarity():
        measure.fit(POINTS).kneighbors()
        measure.dissimilarity(POINTS[:50])
    ct.IsolationDetector().fit(TABLE).explain(TABLE[:1])
    ct.MBSCAN().fit(POINTS[:100])
    for cost in "student", "nerv":
        ct.maps.NeighborMap(cost=cost).fit(POINTS[:40]).transform(POINTS[:2])


JOBS = {job.__name__: job for job in (comparisons, estimators)}

if __name__ == "__main__":
    JOBS[sys.argv[1]]()
