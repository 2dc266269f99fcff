"""`SetClassifier`, which gives a set of rows the class that it is most like."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from cantortrie._compare.permutation.pool import pool_rows
from cantortrie._compare.permutation.trees import ForestStatistics
from cantortrie._core.checks import check_choice, check_integer, generator
from cantortrie._core.limits import MAX_LEVELS, check_counts
from cantortrie._data.estimator import TableEstimator, options_init, read_classes
from cantortrie._data.labels import Labels
from cantortrie._data.read import read_numeric
from cantortrie._data.table import Schema, Table, concatenate
from cantortrie._trie.build import TrieStore
from cantortrie._trie.divergence import Saturation, symmetric_divergence
from cantortrie._trie.grid import grid_around


@dataclass(frozen=True, eq=False)
class SetState:
    """The labelled rows, and the seed of the code gain's trees."""

    rows: Table
    labels: Labels
    seed: int

    @property
    def schema(self) -> Schema:
        """The fitted columns."""
        return self.rows.schema


@options_init
class SetClassifier(TableEstimator[SetState]):
    """Give one class to a set of rows that are known to share it.

    Parameters
    ----------
    method : {"coding_divergence", "code_gain"}
        The lazy learner of Sugiyama and Yamamoto (ACML 2010) takes the class that is hardest to
        separate from the set: that of the highest coding divergence, on the bounds of all the
        rows. The other takes the class of the lowest code gain against the set. It is slower and
        more accurate, and also takes categories and missing values. A tie goes to the later
        class.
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

    method: str = "coding_divergence"
    _: KW_ONLY
    max_level: int | None = 10
    random_state: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the labelled rows. All the work is done for each set.

        Parameters
        ----------
        X : array, list of rows or data frame
        y : sequence of strings, integers or booleans
        """
        table = self._checked(self._read_for_fit(X), "X")
        labels = read_classes(X, y, len(table), "SetClassifier", allow_continuous=True)
        check_counts(len(table), len(labels.classes))
        seed = int(generator(self.random_state).integers(2**63))
        return self.import_state(SetState(table, labels, seed))

    def score_set(self, Z: Any) -> dict[Any, float]:
        """Return the coding divergence, or the code gain, of a set against each class.

        Parameters
        ----------
        Z : array, list of rows or data frame
        """
        rows = self._checked(self._read(Z, "Z"), "Z")
        is_gain = self.method == "code_gain"
        scores = self._gains(rows) if is_gain else self._divergences(self._trie(rows))
        return dict(zip(self._state.labels.classes, scores, strict=True))

    def predict_set(self, Z: Any) -> Any:
        """Return the class of a set of rows.

        Parameters
        ----------
        Z : array, list of rows or data frame

        Warns
        -----
        SaturationWarning
            If classes tie because there are too many columns for the coding divergence.
        """
        rows, classes = self._checked(self._read(Z, "Z"), "Z"), self._state.labels.classes
        if self.method == "code_gain":  # In reverse, so that a tie goes to the later class.
            return classes[::-1][int(np.argmin(self._gains(rows)[::-1]))]
        store = self._trie(rows)
        scores = self._divergences(store)
        *tied, best = (code for code, score in enumerate(scores) if score == max(scores))
        if tied:
            Saturation.from_store(store, best, len(classes)).warn("method='code_gain'")
        return classes[best]

    def _set_attributes(self, state: SetState) -> None:
        # Without the object dtype, NumPy would turn labels of mixed types into strings.
        is_mixed = len(set(map(type, state.labels.classes))) > 1
        self.classes_ = np.array(state.labels.classes, dtype=object if is_mixed else None)

    def _checked(self, table: Table, argument: str) -> Table:
        """Check the options, and that the method can take the table's columns."""
        check_choice(self.method, "method", ("coding_divergence", "code_gain"))
        if self.max_level is not None:
            check_integer(self.max_level, "max_level", 1, MAX_LEVELS)
        return table if self.method == "code_gain" else read_numeric(table, argument)

    def _trie(self, rows: Table) -> TrieStore:
        """Build one trie, in which the set is a further class."""
        # The rows may have been fitted for the other method, which takes any columns.
        fitted = read_numeric(self._state.rows, "X")
        table, last = concatenate([fitted, rows]), len(self._state.labels.classes)
        codes = np.append(self._state.labels.codes, np.full(len(rows), last, dtype=np.int32))
        labels = Labels(tuple(range(last + 1)), codes)
        return TrieStore.build(grid_around(table, None, 2), table, labels)

    def _divergences(self, store: TrieStore) -> list[float]:
        last = len(self._state.labels.classes)
        return [symmetric_divergence(store, c, last, self.max_level, "level") for c in range(last)]

    def _gains(self, rows: Table) -> list[float]:
        """Return the code gain of telling the set's rows from those of each class."""
        gains, state = [], self._state
        for code in range(len(state.labels.classes)):
            table = concatenate([state.rows.take(state.labels.codes == code), rows])
            is_new = (np.arange(len(table)) >= len(table) - len(rows)).astype(np.int32)
            pool = pool_rows(table, Labels((0, 1), is_new), np.zeros_like(is_new), state.seed)
            gains.append(float(ForestStatistics(pool).observed()[0, 0]))
        return gains

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.method == "code_gain"
        tags.target_tags.required = True
        return tags
