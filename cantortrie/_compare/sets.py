"""Classifying a whole set of rows at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from cantortrie._compare.permutation.pool import Pool
from cantortrie._compare.permutation.trees import ForestStatistics
from cantortrie._core.checks import check_choice, check_integer, generator, listed
from cantortrie._core.limits import MAX_LEVELS, check_counts
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.labels import Labels, check_same_order, read_labels
from cantortrie._data.read import numeric
from cantortrie._data.table import Table, concatenate
from cantortrie._trie.build import TrieStore
from cantortrie._trie.divergence import Saturation, symmetric_divergence
from cantortrie._trie.grid import grid_around


@dataclass(frozen=True, eq=False)
class SetState:
    """The labelled rows, and the seed of the code gain's trees."""

    rows: Table
    labels: Labels
    seed: int


class SetClassifier(TableEstimator):
    """Give one class to a set of rows that are known to share it.

    Parameters
    ----------
    method : {"coding_divergence", "code_gain"}
        The lazy learner of Sugiyama and Yamamoto (ACML 2010) takes the class that is hardest to
        separate from the set: that of the highest coding divergence, on the bounds of all the
        rows. The other takes the class of the lowest code gain against the set. It is slower and
        more accurate, and also takes categories and gaps. A tie goes to the later class.
    max_level : int or None
        The cap of the coding divergence.
    random_state : int, RandomState or Generator, optional
        For the trees of the code gain.

    Attributes
    ----------
    classes_ : ndarray

    Examples
    --------
    >>> import cantortrie as ct
    >>> model = ct.SetClassifier().fit([[1], [2], [3], [7], [8], [9]], list("aaabbb"))
    >>> model.predict_set([[7.5], [8.5]])
    'b'
    """

    def __init__(
        self,
        method: str = "coding_divergence",
        *,
        max_level: int | None = 10,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.max_level = max_level
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the labelled rows. All the work is done for each set.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence of strings, integers or booleans

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.SetClassifier().fit([[1], [9]], ["a", "b"]).classes_.tolist()
        ['a', 'b']
        """
        table = self._checked(self._read_for_fit(X), "X")
        if y is None:
            raise ValueError("SetClassifier requires y to be passed, but the target y is None")
        labels = read_labels(y, len(table), "y")
        check_same_order(X, y, "y")
        if len(labels.classes) < 2:
            raise ValueError(
                f"y needs at least two classes, but has one class: {listed(labels.classes)}"
            )
        check_counts(len(table), len(labels.classes))
        seed = int(generator(self.random_state).integers(2**63))
        return self.import_state(SetState(table, labels, seed))

    def score_set(self, Z: Any) -> dict[Any, float]:
        """Return the coding divergence, or the code gain, of a set against each class.

        Parameters
        ----------
        Z : array, list of rows or data frame

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.SetClassifier().fit([[0], [8]], ["a", "b"]).score_set([[1]])
        {'a': 8.0, 'b': 2.0}
        """
        rows = self._checked(self._read(Z, "Z"), "Z")
        is_gain = self.method == "code_gain"
        scores = self._gains(rows) if is_gain else self._divergences(self._trie(rows))
        return dict(zip(self._labels.classes, scores, strict=True))

    def predict_set(self, Z: Any) -> Any:
        """Return the class of a set of rows.

        Parameters
        ----------
        Z : array, list of rows or data frame

        Warns
        -----
        SaturationWarning
            If classes tie because there are too many columns for the coding divergence.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.SetClassifier().fit([[0], [8]], ["a", "b"]).predict_set([[1]])
        'a'
        """
        rows, classes = self._checked(self._read(Z, "Z"), "Z"), self._labels.classes
        if self.method == "code_gain":
            return classes[::-1][int(np.argmin(self._gains(rows)[::-1]))]
        store = self._trie(rows)
        scores = self._divergences(store)
        *tied, best = (code for code, score in enumerate(scores) if score == max(scores))
        if tied:
            Saturation.of(store, best, len(classes)).warn("method='code_gain'")
        return classes[best]

    def export_state(self) -> SetState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return SetState(self._rows, self._labels, self._seed)

    def import_state(self, state: SetState) -> Self:
        """Take in a fitted state."""
        self._rows, self._labels, self._seed = state.rows, state.labels, state.seed
        is_mixed = len(set(map(type, state.labels.classes))) > 1
        self.classes_ = np.array(state.labels.classes, dtype=object if is_mixed else None)
        self._remember(state.rows)
        return self

    def _checked(self, table: Table, argument: str) -> Table:
        check_choice(self.method, "method", ("coding_divergence", "code_gain"))
        if self.max_level is not None:
            check_integer(self.max_level, "max_level", 1, MAX_LEVELS)
        return table if self.method == "code_gain" else numeric(table, argument)

    def _trie(self, rows: Table) -> TrieStore:
        """Build one trie, in which the set is a further class."""
        fitted = numeric(self._rows, "X")  # They may have been fitted for the other method.
        table, last = concatenate([fitted, rows]), len(self._labels.classes)
        codes = np.append(self._labels.codes, np.full(len(rows), last, dtype=np.int32))
        labels = Labels(tuple(range(last + 1)), codes)
        return TrieStore.build(grid_around(table, None, 2), table, labels)

    def _divergences(self, store: TrieStore) -> list[float]:
        last = len(self._labels.classes)
        return [symmetric_divergence(store, c, last, self.max_level, "level") for c in range(last)]

    def _gains(self, rows: Table) -> list[float]:
        gains = []
        for code in range(len(self._labels.classes)):
            table = concatenate([self._rows.take(self._labels.codes == code), rows])
            is_new = (np.arange(len(table)) >= len(table) - len(rows)).astype(np.int32)
            pool = Pool.of(table, Labels((0, 1), is_new), np.zeros_like(is_new), self._seed)
            gains.append(float(ForestStatistics.of(pool).observed()[0, 0]))
        return gains

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.method == "code_gain"
        tags.target_tags.required = True
        return tags
