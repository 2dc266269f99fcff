"""Comparisons, measures and the coding divergence on Dask. It needs the ``dask`` extra.

No result depends on the partitioning. Measures and divergences equal those in memory exactly, for
the same ``random_state``. The work runs on Dask's current scheduler, which is the cluster of the
latest ``Client`` if there is one.
"""

try:
    import dask.dataframe  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cantortrie.distributed needs Dask. Run `pip install 'cantortrie[dask]'`."
    ) from error

from cantortrie.distributed._compare import compare
from cantortrie.distributed._divergence import coding_divergence
from cantortrie.distributed._measures import dissimilarity, fit, kneighbors

__all__ = ["coding_divergence", "compare", "dissimilarity", "fit", "kneighbors"]
