"""Mass-based dissimilarity (Ting et al., KDD 2016)."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.checks import check_choice, check_flag
from cantortrie._core.compiled import kernel
from cantortrie._core.jobs import Workers
from cantortrie._core.vectors import WIDTH, add, at_most, greatest, load, spread, store, where
from cantortrie._data.estimator import read_for_fit, read_like, read_rows
from cantortrie._data.labels import UNLABELLED, check_same_order, is_continuous, read_labels
from cantortrie._data.table import Table, concatenate, match_together
from cantortrie._forest.forest import PartitionForest
from cantortrie._forest.keys import Space
from cantortrie._forest.splits import Cells, Splits
from cantortrie._forest.tree import ForestCounts
from cantortrie._measures.engine import CellPairValues, whole_dtype
from cantortrie._measures.impute import GapFiller
from cantortrie._measures.measure import Measure, MeasureState
from cantortrie._measures.search import check_matrix

_PRIOR_ROWS = 5  # The weight of a parent's class mix in its child's.


@dataclass(frozen=True, eq=False)
class CellPairMasses(CellPairValues):
    """Mass grows towards the root, so two leaves' term is the greatest of any neighbours between.

    Attributes
    ----------
    own : array of shape (n_leaves,)
        The mass of each leaf.
    with_next : array of shape (n_leaves,)
        The term of each leaf with the next one; arbitrary for a tree's last.
    """

    own: NDArray[Any]
    with_next: NDArray[Any]

    @classmethod
    def of(cls, forest_counts: ForestCounts, dtype: Any = None) -> "CellPairMasses":
        """Read the masses off a forest."""
        layout, mass, n_trees = (
            forest_counts.splits.layout,
            forest_counts.mass,
            forest_counts.splits.n_trees,
        )
        dtype = dtype or whole_dtype(int(mass[0]), n_trees)
        # In preorder, the parent of the node after a leaf joins that leaf to the next.
        joining = np.roll(layout.parent, -1)[layout.leaves]
        own, with_next = mass[layout.leaves].astype(dtype), mass[joining].astype(dtype)
        return cls(layout.first_leaf, float(mass[0] * n_trees), 1.0, own, with_next)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of a table."""
        return self.own.dtype

    def _fill(self, tile: NDArray[np.int32], table: NDArray[Any]) -> None:
        _fill_masses(tile, self.first_cell, self.own, self.with_next, table)


@dataclass(frozen=True, eq=False)
class ClassAwareMasses(CellPairMasses):
    """Each mass, times the Hellinger distance between the two leaves' smoothed class mixes."""

    root_shares: NDArray[np.float64]  # The square roots of each leaf's mix.

    @classmethod
    def with_mixes(cls, forest_counts: ForestCounts) -> "ClassAwareMasses":
        """Smooth each node's mix towards its parent's, from the roots down."""
        layout, mass = forest_counts.splits.layout, forest_counts.mass[:, None]
        shares = forest_counts.counts / mass
        by_depth = np.argsort(layout.depth, kind="stable")
        for nodes in np.split(by_depth, np.cumsum(np.bincount(layout.depth)))[1:]:
            prior = _PRIOR_ROWS * shares[layout.parent[nodes]]
            shares[nodes] = (forest_counts.counts[nodes] + prior) / (mass[nodes] + _PRIOR_ROWS)
        masses = vars(CellPairMasses.of(forest_counts, np.float64))
        return cls(**masses, root_shares=np.sqrt(shares[layout.leaves]))

    def _fill(self, tile: NDArray[np.int32], table: NDArray[Any]) -> None:
        super()._fill(tile, table)
        _weigh_by_hellinger(tile, self.first_cell, self.root_shares, table)


@kernel
def _weigh_by_hellinger(
    tile: NDArray[np.int32],
    first_leaf: NDArray[np.intp],
    root_shares: NDArray[np.float64],
    table: NDArray[np.float64],
) -> None:
    of_lanes, squares = np.empty((root_shares.shape[1], WIDTH)), np.empty(WIDTH)
    for tree in range(len(tile)):
        for code in range(len(of_lanes)):
            for lane in range(WIDTH):
                of_lanes[code, lane] = root_shares[tile[tree, lane], code]
        for leaf in range(first_leaf[tree], first_leaf[tree + 1]):
            squares.fill(0)
            for code in range(len(of_lanes)):
                share = root_shares[leaf, code]
                for lane in range(WIDTH):
                    squares[lane] += (of_lanes[code, lane] - share) ** 2
            for lane in range(WIDTH):
                table[leaf, lane] *= np.sqrt(squares[lane] / 2)


@kernel
def _fill_masses(
    tile: NDArray[np.int32],
    first_leaf: NDArray[np.intp],
    own: NDArray[Any],
    with_next: NDArray[Any],
    table: NDArray[Any],
) -> None:
    """Carry the greatest term so far away from each lane's leaf: rightwards, then leftwards."""
    nothing = np.zeros((1, WIDTH), dtype=table.dtype)
    for tree in range(len(tile)):
        first, last, leaves = first_leaf[tree], first_leaf[tree + 1] - 1, load(tile, tree)
        carried = load(nothing, 0)
        store(table, first, carried)
        for leaf in range(first, last):
            raised = greatest(carried, spread(with_next[leaf]))
            carried = where(at_most(leaves, spread(np.int32(leaf))), raised, carried)
            store(table, leaf + 1, carried)
        carried = load(nothing, 0)
        for leaf in range(last - 1, first - 1, -1):
            raised = greatest(carried, spread(with_next[leaf]))
            carried = where(at_most(leaves, spread(np.int32(leaf))), carried, raised)
            store(table, leaf, add(load(table, leaf), carried))
        for lane in range(WIDTH):
            table[tile[tree, lane], lane] = own[tile[tree, lane]]


@dataclass(frozen=True, eq=False)
class FilledSplits:
    """Trees that take rows once their gaps are filled."""

    splits: Splits
    filler: GapFiller

    @property
    def space(self) -> Space:
        """The fitted columns."""
        return self.splits.space

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of leaves of each tree."""
        return self.splits.sizes

    def cells(self, table: Table, workers: Workers) -> Cells:
        """Return the leaf of each matched row in each tree."""
        return self.splits.cells(self.filler.fill(table), workers)


@dataclass(eq=False)
class MassState(MeasureState):
    """The state of a mass-based dissimilarity, with the forest that it is read from."""

    forest: PartitionForest
    filler: GapFiller | None

    @classmethod
    def of(
        cls, forest: PartitionForest, class_aware: bool, filler: GapFiller | None = None
    ) -> "MassState":
        """Read the masses off a forest, fitted on rows that any ``filler`` has filled."""
        counts = forest.export_state()
        pair_values = (
            ClassAwareMasses.with_mixes(counts) if class_aware else CellPairMasses.of(counts)
        )
        trees = counts.splits if filler is None else FilledSplits(counts.splits, filler)
        return cls(trees, pair_values, counts.leaves, int(counts.mass[0]), forest, filler)


class MassDissimilarity(Measure):
    """The share of the fitted rows in the smallest region that holds two points.

    The region is the deepest node of a random tree that holds both, and the share is averaged over
    the trees. Two points in a dense region are thus less alike than two as far apart in a sparse
    one, and no column's unit matters. Values lie in (0, 1], are symmetric and obey the triangle
    inequality. A row's dissimilarity to itself is its least, but is neither 0 nor constant.

    Parameters
    ----------
    n_estimators, max_samples, max_depth, n_jobs, random_state, verbose
        As for `PartitionForest`.
    class_aware : bool
        Multiply each tree's share by the Hellinger distance between the class mixes of the two
        points' leaves, so that splits which say nothing of the class count for little. The trees
        stay blind to the labels. This needs ``y``; it is 0 within a leaf, and is not a metric.
    missing : "split" or "impute"
        With "split", each split sends all gaps one way, so rows that lack the same cells are alike.
        That suits gaps that mean something. For values missing at random, "impute" first fills each
        gap in numbers, booleans, dates and durations with its mean given the rest of its row, under
        a Gaussian model of the fitted rows. Gaps in categories are always split.

    Attributes
    ----------
    forest_ : PartitionForest
        With ``missing="impute"``, it holds the filled rows, and fills none itself.
    n_samples_fit_ : int

    Examples
    --------
    >>> import cantortrie as ct
    >>> measure = ct.MassDissimilarity(random_state=0).fit([[0], [1], [2], [3], [10], [13]])
    >>> crowded, lonely = measure.dissimilarity([[0], [10]], [[3], [13]]).diagonal()
    >>> bool(crowded > lonely)
    True
    >>> line = [[n, 2 * n] for n in range(20)]
    >>> measure = ct.MassDissimilarity(missing="impute", random_state=0).fit(line)
    >>> measure.kneighbors([[9, None]], n_neighbors=1)[1].tolist()
    [[9]]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        class_aware: bool = False,
        missing: str = "split",
        max_samples: int | float | str = "auto",
        max_depth: int | str | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.class_aware = class_aware
        self.missing = missing
        self.max_samples = max_samples
        self.max_depth = max_depth
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the trees, and count the rows in them.

        Parameters
        ----------
        X : array, list of rows or data frame
            Numbers, dates, durations, booleans or categories, with or without gaps.
        y : sequence of strings, integers or booleans, optional
            Classes for the trees to count. They change no value unless ``class_aware``.
            Otherwise, a continuous target is ignored.

        Examples
        --------
        >>> import cantortrie as ct
        >>> ct.MassDissimilarity().fit([[0], [1], [3]]).n_samples_fit_
        3
        """
        table = self._read_for_fit(X)
        labels = read_labels(y, len(table), "y")
        counted = labels if counts_classes(self, labels.classes) else None
        if counted is not None:
            check_same_order(X, y, "y")
        filler = GapFiller.fit(table) if imputes(self) else None
        forest = new_forest(self).fit(table if filler is None else filler.fill(table), counted)
        return self.import_state(MassState.of(forest, self.class_aware, filler))

    def import_state(self, state: MeasureState) -> Self:
        """Take in a fitted state."""
        self.forest_ = cast(MassState, state).forest
        return super().import_state(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.class_aware)
        return tags


def mass_dissimilarity(X: Any, Y: Any = None, **options: Any) -> NDArray[np.float64]:
    """Fit a `MassDissimilarity` on ``X`` and ``Y`` together, and return their matrix.

    Parameters
    ----------
    X : array, list of rows or data frame
    Y : array, list of rows or data frame, optional
        By default, ``X`` is compared with itself.
    **options
        Those of `MassDissimilarity`, and ``zero_diagonal``.

    Returns
    -------
    ndarray of shape (len(X), len(Y))

    Examples
    --------
    >>> import cantortrie as ct
    >>> ct.mass_dissimilarity([[0], [1]], [[0], [0]]).tolist()
    [[0.75, 0.75], [1.0, 1.0]]
    """
    zero_diagonal = options.pop("zero_diagonal", False)
    measure = MassDissimilarity(**options)
    rows = read_for_fit(X)
    columns = None
    if Y is not None:
        columns = read_rows(Y, "Y")
        read_like(rows.schema, columns, "Y", "MassDissimilarity")
        rows, columns = match_together([rows, columns], ["X", "Y"])
    check_matrix(len(rows), len(rows if columns is None else columns))
    measure.fit(rows if columns is None else concatenate([rows, columns]))
    return measure.dissimilarity(rows, columns, zero_diagonal=zero_diagonal)


def counts_classes(measure: MassDissimilarity, classes: tuple[Any, ...]) -> bool:
    """Tell classes from a regression's target, which a pipeline may pass."""
    are_classes = not any(map(is_continuous, classes))
    if check_flag(measure.class_aware, "class_aware"):
        if classes == UNLABELLED:
            raise ValueError("class_aware requires y to be passed, but the target y is None")
        if not are_classes:
            raise ValueError("class_aware needs classes, but y is continuous: bin it first")
    return are_classes


def imputes(measure: MassDissimilarity) -> bool:
    """Check the option ``missing``, and tell whether it asks to fill gaps."""
    check_choice(measure.missing, "missing", ("split", "impute"))
    return measure.missing == "impute"


def new_forest(measure: MassDissimilarity) -> PartitionForest:
    """Return a forest that has the measure's options."""
    return PartitionForest(
        **{name: getattr(measure, name) for name in PartitionForest().get_params()}
    )
