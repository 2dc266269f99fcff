"""`save` and `load`."""

import os
from pathlib import Path
from typing import Any

from cantortrie._core.output import replacing
from cantortrie._storage import archive
from cantortrie._storage.objects import object_record, to_object


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a tree, an open set or any fitted estimator to one file of arrays and JSON.

    The file appears whole or not at all: if writing fails, an older file is left as it was.

    Parameters
    ----------
    obj : CantorTrie, PartitionTree, OpenSet or fitted estimator
        Its rows, labels, column names and categories are saved with it. An open set is saved
        with its tree, and so with all the rows of that. Forests, measures, maps and learned
        metrics are all estimators.
    path : str or path
        The name is used as given.

    Raises
    ------
    TypeError
        If ``obj`` is of another class, or holds what no file can, such as a function as its metric.
    sklearn.exceptions.NotFittedError
        If it is not fitted.

    Examples
    --------
    >>> import tempfile
    >>> import cantortrie as ct
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ct.save(ct.CantorTrie.from_data([1, 2, 4], list("aab")), f"{folder}/trie.zip")
    ...     ct.load(f"{folder}/trie.zip").root
    Node('', counts={'a': 2, 'b': 1})
    >>> model = ct.LMNClassifier("euclidean", n_neighbors=1).fit([[0], [9]], ["a", "b"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ct.save(model, f"{folder}/model.zip")
    ...     ct.load(f"{folder}/model.zip").predict([[7]]).tolist()
    ['b']
    """
    record = object_record(obj)
    with replacing(Path(path)) as file:
        archive.write(file, record)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Raises
    ------
    ValueError
        If the file is cut, altered, of another format, or from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> import cantortrie as ct
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ct.save(ct.MpDissimilarity(p=1).fit([[0], [1]]), f"{folder}/measure.zip")
    ...     ct.load(f"{folder}/measure.zip").dissimilarity([[0], [1]]).tolist()
    [[0.5, 1.0], [1.0, 0.5]]
    """
    with Path(path).open("rb") as file:
        try:
            return to_object(archive.read(file))
        except archive.NewerFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # Damage shows as nearly any error in zipfile, json or NumPy.
            cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(f"{path} is damaged, or is not a cantortrie file: {cause}") from error
