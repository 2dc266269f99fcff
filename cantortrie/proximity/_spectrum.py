"""Turning any proximity into a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from cantortrie._core.checks import check_choice, check_flag, check_integer, generator
from cantortrie._core.limits import check_memory
from cantortrie._data.estimator import TableEstimator
from cantortrie._data.labels import check_same_order
from cantortrie._measures.dissimilarities import (
    Dissimilarities,
    Floats,
    Indices,
    row_blocks,
    symmetrise,
)
from cantortrie._measures.resolve import resolve, tagged_for

MAX_SPECTRUM_ROWS = 10_000
_JUDGED_ROWS = 500
_SINGULAR = 1e-12  # Of the largest eigenvalue of the landmarks' own block.


class _Counts(NamedTuple):
    positive: int
    negative: int
    zero: int


class Signature(_Counts):
    """The numbers of positive, negative and zero eigenvalues, as a tuple.

    Attributes
    ----------
    positive, negative, zero : int
        Zero is at most 1e-10 of the largest in size, or 1e-6 for a float32 matrix.
    negative_fraction : float
        The negative ones' share of the summed sizes. It is 0 for Euclidean distances.

    Examples
    --------
    >>> from cantortrie.proximity import signature
    >>> signature([0, 1, 3, 7])
    Signature(positive=1, negative=0, zero=3, negative_fraction=0)
    """

    negative_fraction: float

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, negative_fraction={self.negative_fraction:.3g})"


def signature(X: Any, *, metric: Any = "euclidean", similarity: bool = False) -> Signature:
    """Tell how far a dissimilarity is from any Euclidean distance.

    The dissimilarities are averaged with their transpose, squared and doubly centred. Their
    diagonal is used as it is. This takes cubic time, and at most 10,000 rows.

    Parameters
    ----------
    X : array, sparse matrix, list of rows or data frame
    metric : str, callable or measure
    similarity : bool
        Whether a precomputed ``X`` holds similarities, which are neither squared nor centred.

    Returns
    -------
    Signature

    Examples
    --------
    >>> from cantortrie.proximity import signature
    >>> found = signature([[0, 1, 3], [1, 0, 1], [3, 1, 0]], metric="precomputed")
    >>> tuple(found), round(found.negative_fraction, 9)
    ((1, 1, 1), 0.15625)
    """
    dissimilarities = resolve(X, metric, similarity=check_flag(similarity, "similarity"))
    return signature_of(dissimilarities, similarity)


def signature_of(dissimilarities: Dissimilarities, similarity: bool = False) -> Signature:
    """Count the eigenvalues."""
    matrix, _ = _similarities(dissimilarities, similarity, "Use diagnose, which takes a sample")
    values = _without_noise(linalg.eigvalsh(matrix.T, overwrite_a=True), dissimilarities)
    found = Signature(*(int(np.sum(np.sign(values) == sign)) for sign in (1, -1, 0)))
    found.negative_fraction = float(np.abs(values[values < 0]).sum() / (np.abs(values).sum() or 1))
    return found


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The similarities as U diag(values) Uᵀ, and the map from a new row's similarities s to s U.

    Attributes
    ----------
    means : ndarray of shape (n_landmarks,) or None
        What is taken from a new row's squared dissimilarities; None for similarities.
    """

    values: Floats
    vectors: Floats
    landmarks: Indices
    means: Floats | None
    projection: Floats

    @classmethod
    def exact(cls, dissimilarities: Dissimilarities, similarity: bool) -> "Spectrum":
        """Decompose the whole matrix."""
        matrix, means = _similarities(dissimilarities, similarity, "Give n_landmarks")
        values, vectors = linalg.eigh(matrix.T, overwrite_a=True, driver="evd")
        values = _without_noise(values[::-1], dissimilarities)
        vectors = np.asfortranarray(vectors[:, ::-1])  # A view would round unlike a loaded copy.
        projection = vectors if similarity else (vectors.mean(axis=0) - vectors) / 2
        return cls(values, vectors, dissimilarities.everyone, means, projection)

    @classmethod
    def nystrom(
        cls,
        dissimilarities: Dissimilarities,
        similarity: bool,
        n_landmarks: int,
        random: np.random.Generator,
    ) -> "Spectrum":
        """Decompose C pinv(W) Cᵀ, in time linear in the rows (Gisbrecht and Schleif, 2015)."""
        landmarks = np.sort(random.permutation(dissimilarities.n_rows)[:n_landmarks])
        judged = random.permutation(dissimilarities.n_rows)[:_JUDGED_ROWS]
        shape, everyone = (dissimilarities.n_rows, len(landmarks)), dissimilarities.everyone
        check_memory(32 * shape[0] * shape[1], "the landmarks' columns", "Lower n_landmarks")
        columns = np.empty(shape, order="F")
        for rows in row_blocks(*shape):
            columns[rows] = dissimilarities.symmetric_block(everyone[rows], landmarks)
        means, truth = None, dissimilarities.symmetric_block(judged, judged)
        if not similarity:
            means, truth = _square(columns).mean(axis=0), _square(truth)
        inverse = _steady_inverse(columns[landmarks], columns[judged], truth, not similarity)
        if means is not None:
            columns -= means
            inverse /= -2
        basis, triangle = linalg.qr(columns, mode="economic", overwrite_a=True)
        values, turn = linalg.eigh(triangle @ inverse @ triangle.T)
        kept = np.flatnonzero(_without_noise(values, dissimilarities))[::-1]
        turn = turn[:, kept]
        return cls(values[kept], basis @ turn, landmarks, means, inverse @ triangle.T @ turn)

    def coordinates(self, values: Floats) -> Floats:
        """Return s U, given new rows' values with the landmarks. It uses up the array."""
        if self.means is not None:
            values = _square(values)
            values -= self.means
        return values @ self.projection


def _similarities(
    dissimilarities: Dissimilarities, similarity: bool, advice: str
) -> tuple[Floats, Floats | None]:
    if dissimilarities.n_rows > MAX_SPECTRUM_ROWS:
        raise ValueError(
            f"a whole spectrum takes cubic time, and X has {dissimilarities.n_rows:,} rows; "
            f"the limit is {MAX_SPECTRUM_ROWS:,}. {advice}"
        )
    matrix = dissimilarities.matrix(advice, copies=4)
    symmetrise(matrix)
    if similarity:
        return matrix, None
    means = _square(matrix).mean(axis=0)
    matrix -= means
    matrix -= (means - means.mean())[:, None]
    matrix /= -2
    # Equal entries leave only rounding, which would pass for a spectrum.
    matrix[np.abs(matrix) <= 1e-14 * means.max()] = 0
    return matrix, means


def _square(values: Floats) -> Floats:
    return np.square(values, out=values)


def _steady_inverse(own: Floats, columns: Floats, truth: Floats, is_centred: bool) -> Floats:
    """Invert as many directions of the landmarks' block as best predict some other rows' block.

    An indefinite block has eigenvalues near 0 by chance, and their inverses would swamp the rest.
    """
    values, vectors = linalg.eigh(own)
    order = np.argsort(-np.abs(values))
    order = order[np.abs(values[order]) > _SINGULAR * np.abs(values).max()]
    values, vectors = values[order], vectors[:, order]
    if is_centred:
        columns, truth = columns - columns.mean(axis=0), truth - truth.mean(axis=0)
        truth -= truth.mean(axis=1, keepdims=True)
    errors = []
    for value, direction in zip(values, (columns @ vectors).T, strict=True):
        truth = truth - np.outer(direction / value, direction)
        errors.append(np.linalg.norm(truth))
    kept = slice(int(np.argmin(errors)) + 1 if errors else 0)
    return np.asarray(vectors[:, kept] / values[kept] @ vectors[:, kept].T)


def _without_noise(values: Floats, dissimilarities: Dissimilarities) -> Floats:
    return np.where(np.abs(values) > dissimilarities.noise * np.abs(values).max(), values, 0)


REPAIRS: dict[str, Callable[[Floats], Floats]] = {
    "clip": lambda values: np.maximum(values, 0),
    "flip": np.abs,
    "shift": lambda values: values - values.min(initial=0),
    "square": np.square,
}


@dataclass(frozen=True, eq=False)
class RepairState:
    """The dissimilarities to the landmarks only, their spectrum, and how it is repaired."""

    dissimilarities: Dissimilarities
    spectrum: Spectrum
    method: str


class SpectrumRepair(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Make a proximity positive semi-definite by changing its negative eigenvalues.

    The similarities are those of `signature`. `transform` gives features, whose dot products are
    the repaired similarities, and `kernel` gives the similarities themselves.

    Parameters
    ----------
    method : {"clip", "flip", "shift", "square"}
        Set negative eigenvalues to 0, drop their sign, raise all by the same amount, or square all.
        A shift changes only each fitted row's similarity to itself, so features cannot hold it
        exactly for new rows or with landmarks: use `kernel`.
    n_landmarks : int, optional
        Use only the proximities to this many random rows, which is linear in the rows. It is exact
        if those span the matrix of squared dissimilarities, whose rank is at most 2 more than that
        of the similarities. Without it, the time is cubic and the limit is 10,000 rows.
    metric : str, callable or measure
        If precomputed, new rows are given by their proximities to all the fitted ones.
    similarity : bool
        As for `signature`.
    random_state : int, RandomState or Generator, optional
        For the landmarks, and a measure that is not fitted.

    Attributes
    ----------
    eigenvalues_ : ndarray
        Before the repair, falling. With landmarks, only those that are not 0.
    shift_ : float
        What "shift" adds to the diagonal; 0 for the other methods.
    landmarks_ : ndarray of int

    Examples
    --------
    >>> from cantortrie.proximity import SpectrumRepair
    >>> repair = SpectrumRepair("flip", metric="precomputed")
    >>> features = repair.fit_transform([[0, 1, 3], [1, 0, 1], [3, 1, 0]])
    >>> (18 * features @ features[0]).round(9).tolist()
    [43.0, -5.0, -38.0]
    """

    def __init__(
        self,
        method: str = "clip",
        *,
        n_landmarks: int | None = None,
        metric: Any = "euclidean",
        similarity: bool = False,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.n_landmarks = n_landmarks
        self.metric = metric
        self.similarity = similarity
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the spectrum, and repair it.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame
        y : sequence, optional
            Ignored, unless the measure needs classes.

        Examples
        --------
        >>> from cantortrie.proximity import SpectrumRepair
        >>> SpectrumRepair().fit([[0], [2]]).eigenvalues_.round(9).tolist()
        [2.0, 0.0]
        """
        check_choice(self.method, "method", tuple(REPAIRS))
        similarity = check_flag(self.similarity, "similarity")
        if self.n_landmarks is not None:
            check_integer(self.n_landmarks, "n_landmarks", 1, MAX_SPECTRUM_ROWS)
        tags = get_tags(self)
        if tags.target_tags.required:
            check_same_order(X, y, "y")
        is_table = not hasattr(X, "toarray") and not tags.input_tags.pairwise
        dissimilarities = resolve(
            self._read_for_fit(X) if is_table else X, self.metric, similarity=similarity,
            y=y if tags.target_tags.required else None, random_state=self.random_state,
        )  # fmt: skip
        if self.n_landmarks is None:
            spectrum = Spectrum.exact(dissimilarities, similarity)
        else:
            random = generator(self.random_state)
            spectrum = Spectrum.nystrom(dissimilarities, similarity, self.n_landmarks, random)
        to_landmarks = dissimilarities.only(spectrum.landmarks)
        return self.import_state(RepairState(to_landmarks, spectrum, self.method))

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Fit, and return the features of the fitted rows.

        Examples
        --------
        >>> from cantortrie.proximity import SpectrumRepair
        >>> abs(SpectrumRepair().fit_transform([[0], [2]])).round(9).tolist()
        [[1.0], [1.0]]
        """
        self.fit(X, y)
        return self._features(self._state.spectrum.vectors, self._roots)

    def transform(self, X: Any) -> Floats:
        """Return the features of new rows.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame

        Returns
        -------
        ndarray with a column for each repaired eigenvalue above 0, or one of zeros if none is

        Examples
        --------
        >>> from cantortrie.proximity import SpectrumRepair
        >>> abs(SpectrumRepair().fit([[0], [2]]).transform([[5]])).round(9).tolist()
        [[4.0]]
        """
        return self._features(self._coordinates(X), self._gains[self._kept] / self._roots)

    def kernel(self, X: Any = None) -> Floats:
        """Return the repaired similarities of new rows, or of the fitted ones, to the fitted ones.

        Parameters
        ----------
        X : array, sparse matrix, list of rows or data frame, optional

        Examples
        --------
        >>> from cantortrie.proximity import SpectrumRepair
        >>> repair = SpectrumRepair("shift", metric="precomputed")
        >>> (18 * repair.fit([[0, 1, 3], [1, 0, 1], [3, 1, 0]]).kernel()[0]).round(9).tolist()
        [53.0, 5.0, -43.0]
        """
        vectors = self.export_state().spectrum.vectors
        coordinates = vectors * self.eigenvalues_ if X is None else self._coordinates(X)
        check_memory(8 * len(coordinates) * len(vectors), "the kernel matrix", "Use transform")
        values = (coordinates * self._gains) @ vectors.T
        if X is None:
            values[np.diag_indices_from(values)] += self.shift_
        return values

    def export_state(self) -> RepairState:
        """Hand out the fitted state."""
        check_is_fitted(self)
        return self._state

    def import_state(self, state: RepairState) -> Self:
        """Take in a fitted state."""
        self._state, spectrum = state, state.spectrum
        values = spectrum.values
        self.eigenvalues_, self.landmarks_ = values, spectrum.landmarks
        self.shift_ = abs(float(values.min(initial=0))) if state.method == "shift" else 0.0
        repaired = REPAIRS[state.method](values)
        self._kept, self._roots = repaired > 0, np.sqrt(repaired[repaired > 0])
        # What the repair does to a new row's coordinate along each eigenvector.
        self._gains = np.ones(len(values))
        if state.method != "shift":
            self._gains = np.divide(repaired, values, out=0 * values, where=self._kept)
        self._n_features_out = max(len(self._roots), 1)
        self._remember(state.dissimilarities.schema)
        return self

    def _coordinates(self, X: Any) -> Floats:
        state = self.export_state()
        placed = state.dissimilarities.place(X, type(self).__name__)
        return state.spectrum.coordinates(state.dissimilarities.from_new(placed))

    def _features(self, coordinates: Floats, weights: Floats) -> Floats:
        if not len(weights):
            return np.zeros((len(coordinates), 1))
        features = coordinates[:, self._kept]
        features *= weights
        return features

    def __sklearn_tags__(self) -> Any:
        return tagged_for(super().__sklearn_tags__(), self.metric, self.similarity)
