"""How far apart groups are, from their shares of some cells."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cantortrie._compare.design import Grouped
from cantortrie._compare.effects import effects_in_and_out
from cantortrie._report.summary import Effect
from cantortrie._rules.clauses import Floats
from cantortrie._rules.regions import FoundRule
from cantortrie._tree.box import Box

_RULES_SHARE = 0.1  # Of the test's level.


def bound_as_pvalue(log_bound: float) -> float:
    """Return a rule's adjusted p-value, which is never 0."""
    return max(math.exp(min(log_bound, 0)), sys.float_info.min)


def joint_pvalue(permuted: float, bound: float, is_exhaustive: bool) -> float:
    """Share the level between the two. A test that lists every labelling keeps it all."""
    if is_exhaustive:
        return permuted
    # Rounding keeps a p-value that is just alpha from passing it.
    return min(1.0, round(permuted / (1 - _RULES_SHARE), 15), bound / _RULES_SHARE)


_NOISE = 1.75  # Kuiper's critical value at 0.05.


class Shares(Protocol):
    """What a distance needs. `cantortrie.distributed` gives it from counts, and not from rows."""

    sizes: NDArray[Any]

    def of(self, cells: NDArray[Any], n_cells: int) -> Floats:
        """Return each group's shares of some cells, less those of all the groups together."""


class GroupShares:
    """Each group's shares of some cells, less what its place among the blocks explains.

    Without blocks, two groups' values differ as their plain shares do. With blocks, they differ
    by the weighted mean of the differences inside the blocks (Mantel and Haenszel, 1959).
    The rows of a unit count as one, in ``counts`` by block and ``sizes`` too.
    """

    def __init__(self, data: Grouped, strata: NDArray[Any] | None = None) -> None:
        self._groups, self._blocks = data.groups.codes, data.blocks.codes
        if strata is not None:  # These divide each block further.
            cells = self._blocks + len(data.blocks.classes) * strata.astype(np.intp)
            self._blocks = np.unique(cells, return_inverse=True)[1].astype(np.int32)
        shape = int(self._blocks.max()) + 1, len(data.groups.classes)
        self._weights = None if data.units is None else 1 / np.bincount(data.units)[data.units]
        self.counts = counts = self._cross_counts(self._blocks, self._groups, shape)
        self.sizes = counts.sum(axis=0)
        self._of_blocks = counts / counts.sum(axis=1, keepdims=True)
        information = (counts * (1 - self._of_blocks)).sum(axis=0)
        self.is_comparable = information > 0  # Whether a group shares a block with another.
        others = 1 - self.sizes / self.sizes.sum()
        self._scale = np.divide(others, information, out=np.zeros(shape[1]), where=information > 0)

    def of(self, cells: NDArray[Any], n_cells: int) -> Floats:
        """Return an array of shape (n_groups, n_cells), given each row's cell."""
        observed = self._cross_counts(self._groups, cells, (len(self._scale), n_cells))
        if len(self._of_blocks) == 1:
            expected = self._of_blocks.T * observed.sum(axis=0)
        else:
            shares = (self._weighed(own[self._blocks]) for own in self._of_blocks.T)
            expected = np.array([np.bincount(cells, own, n_cells) for own in shares])
        return np.asarray((observed - expected) * self._scale[:, None])

    def lift(self, group: int, rows: NDArray[np.intp]) -> float:
        """Divide a group's part of some rows by what it would be if only their blocks told."""
        own, expected = self._groups[rows] == group, self._of_blocks[:, group][self._blocks[rows]]
        return float(self._weighed(own, rows).sum() / self._weighed(expected, rows).sum())

    def weights(self, first: int, second: int) -> list[Floats]:
        """Weigh two groups' rows so that both lie alike in the blocks. Others' rows get 0."""
        pair = self.counts[:, [first, second]]
        by_block = pair[:, ::-1] / np.maximum(pair.sum(axis=1, keepdims=True), 1)
        weights = []
        for side, group in enumerate((first, second)):
            own = np.where(self._groups == group, by_block[self._blocks, side], 0)
            # If no block holds both, there is only the pooled difference to tell of.
            own = own if own.any() else (self._groups == group).astype(float)
            own = self._weighed(own)
            weights.append(own * (np.count_nonzero(own) / own.sum()))
        return weights

    def _weighed(self, values: NDArray[Any], rows: Any = ...) -> NDArray[Any]:
        return values if self._weights is None else values * self._weights[rows]

    def _cross_counts(
        self, first: NDArray[Any], second: NDArray[Any], shape: tuple[int, int]
    ) -> NDArray[Any]:
        pairs = first.astype(np.intp) * shape[1] + second
        return np.bincount(pairs, self._weights, shape[0] * shape[1]).reshape(shape)


def total_variation(differences: Floats) -> Floats:
    """Return the greatest difference of shares that any union of the cells shows."""
    return np.asarray(np.abs(differences).sum(axis=-1) / 2)


def farthest_pair(
    shares: Floats,
    sizes: NDArray[Any],
    distance: Callable[[Floats], Floats] = total_variation,
) -> tuple[float, int, int]:
    """Return the distance of the two groups that are most surely far apart, and those two."""
    surest, best = -np.inf, (0.0, 0, 1)
    for first in range(len(shares) - 1):
        distances = distance(shares[first + 1 :] - shares[first]).round(12)
        # Otherwise a group of a few rows, which is far from any other by chance, would always win.
        beyond_chance = distances - _NOISE * np.sqrt(1 / sizes[first] + 1 / sizes[first + 1 :])
        if beyond_chance.max() > surest:
            at, surest = int(beyond_chance.argmax()), beyond_chance.max()
            best = min(float(distances[at]), 1.0), first, first + 1 + at
    return best


@dataclass(frozen=True, eq=False)
class Region:
    """A box, the group that is in excess there, and its rows as positions in the input.

    ``new_counts`` leaves out the rows of earlier regions, as ``pvalue`` does. If the covariates
    of a rule pick rows, ``among`` is their box, ``sizes`` counts only those rows, and ``effects``
    are those among them and among the others.
    """

    box: Box
    group: Any
    pvalue: float
    counts: dict[Any, int]
    new_counts: dict[Any, int]
    shares: dict[Any, float]
    lift: float
    rows: NDArray[np.intp]
    sizes: dict[Any, int]
    among: Box | None
    effects: tuple[Effect, ...]

    @property
    def rule(self) -> str:
        """The box as a rule that selects exactly its rows."""
        return self.box.rule()


def list_regions(
    rules: Iterator[FoundRule], data: Grouped, alpha: float, most: int
) -> tuple[tuple[Region, ...], float]:
    """Return the significant regions, or else the best one, and the distance that they show."""
    regions: list[Region] = []
    shares, totals = GroupShares(data), np.bincount(data.groups.codes)
    cells, strata = np.zeros((2, len(data.table)), dtype=np.intp)
    for rule in islice(rules, most):
        region = _region(rule, data, shares, totals, alpha)
        # What is left at last are scraps of earlier regions, whose rules say nothing by themselves.
        is_scrap = region.lift <= 1 and 2 * np.count_nonzero(rule.is_new) < len(region.rows)
        if regions and (region.pvalue > alpha or is_scrap):
            break
        regions.append(region)
        cells[np.flatnonzero(rule.is_new)] = len(regions)
        if rule.among:
            strata[rule.among[1] & (strata == 0)] = len(regions)
        if region.pvalue > alpha:
            break
    shares = GroupShares(data, strata) if strata.any() else shares
    return tuple(regions), farthest_pair(shares.of(cells, len(regions) + 1), shares.sizes)[0]


def _region(
    rule: FoundRule, data: Grouped, shares: GroupShares, totals: NDArray[np.intp], alpha: float
) -> Region:
    groups, codes = data.groups.classes, data.groups.codes
    rows, among, sizes = np.flatnonzero(rule.inside), None, totals
    inside = codes[rows]
    counts = np.bincount(inside, minlength=len(groups))
    new_counts = np.bincount(inside, rule.is_new[rows], len(groups)).astype(np.intp)
    effects: tuple[Effect, ...] = ()
    if rule.among:
        among, picked = rule.among
        sizes = np.bincount(codes[picked], minlength=len(groups))
        shares, parts = GroupShares(data, picked), rule.box.conditions[len(among.conditions) :]
        outcome = next(c for c, part in zip(data.table.columns, parts, strict=True) if part.rule())
        effects = effects_in_and_out(data, outcome, groups[rule.group], picked, alpha)

    def by_group(values: NDArray[Any]) -> dict[Any, Any]:
        return dict(zip(groups, values.tolist(), strict=True))

    return Region(
        box=rule.box,
        group=groups[rule.group],
        pvalue=bound_as_pvalue(rule.log_bound),
        counts=by_group(counts),
        new_counts=by_group(new_counts),
        shares=by_group(counts / totals),
        lift=shares.lift(rule.group, rows),
        rows=data.positions[rows],
        sizes=by_group(sizes),
        among=among,
        effects=effects,
    )
