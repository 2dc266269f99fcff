"""NeRV (Venna et al., JMLR 2010): a chosen trade of missed against false neighbours."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, xlogy

from cantortrie._core.compiled import float_kernel
from cantortrie._core.jobs import Workers, spans
from cantortrie._measures.dissimilarities import Dissimilarities, Floats, Indices
from cantortrie.maps._affinities import (
    affinities,
    exp,
    finite_precisions,
    log,
    off_diagonal,
    without_diagonal,
)

MAX_EXACT_ROWS = 3000
N_PARTS = 8  # Fixed, so that the number of threads cannot change a sum.

Cost = Callable[[Floats], tuple[float, Floats]]  # Takes and gives arrays of axes by rows.


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows' places, and their cost."""

    places: Floats
    cost: float


def descend(cost: Cost, start: Floats, n_steps: int) -> Layout:
    """Take some steps from a start."""

    def flat_cost(flat: Floats) -> tuple[float, Floats]:
        value, gradient = cost(flat.reshape(start.shape[::-1]))
        return value, gradient.ravel()

    options = {"maxiter": n_steps, "gtol": 1e-9, "ftol": 1e-10}
    found = minimize(flat_cost, start.T.ravel(), jac=True, method="L-BFGS-B", options=options)
    return Layout(np.ascontiguousarray(found.x.reshape(start.shape[::-1]).T), float(found.fun))


@float_kernel
def spread_force(strengths: Floats, values: Floats, i: int, stop: int, forces: Floats) -> None:
    """Add to row i the pull of the rows before ``stop``, on one axis, and to them its own."""
    own, total = values[i], 0.0
    for j in range(stop):
        force = strengths[j] * (own - values[j])
        total += force
        forces[j] -= force
    forces[i] += total


Singles = NDArray[np.float32]

_ROWS_AT_ONCE = 64
_STEPS_FOR_EACH_SCALE, _LAST_STEPS = 30, 150
_NEIGHBOURS_OF_NEW, _PERPLEXITY_OF_NEW, _STEPS_OF_NEW = 15, 5.0, 100
_RATE, _MOMENTUM = 0.1, 0.8


@dataclass(frozen=True, eq=False)
class StudentCost:
    """The cross-entropy of P, which is ``joint`` and sums to 1, and the map's Q."""

    joint: Singles
    workers: Workers

    def __call__(self, axes: Floats) -> tuple[float, Floats]:
        sums, forces = np.zeros((N_PARTS, 3)), np.zeros((N_PARTS, 2, *axes.shape))
        self.workers.run(
            lambda part: _add_pairs(self.joint, axes, part, sums[part], forces[part]),
            range(N_PARTS),
            "pairs",
        )
        (stretch, mass, kernels), (pull, push) = 2 * sums.sum(axis=0), forces.sum(axis=0)
        return stretch + mass * np.log(kernels), 4 * (pull - push * mass / kernels)


def conditional_affinities(
    tables: Iterable[Dissimilarities], n_rows: int, perplexities: Sequence[float], workers: Workers
) -> Singles:
    """Return p(j|i) at each perplexity, summed over some completed tables."""
    result = np.zeros((len(perplexities), n_rows, n_rows), dtype=np.float32)
    for table in tables:

        def add(rows: slice, table: Dissimilarities = table) -> None:
            block = table.block(table.everyone[rows], table.everyone)
            others = off_diagonal(block.shape, rows.start)
            found = affinities(without_diagonal(block, rows.start) ** 2, perplexities)
            for level, chances in zip(result, found, strict=True):
                level[rows][others] += chances.ravel()

        workers.run(add, spans(n_rows, _ROWS_AT_ONCE), "affinities")
    return result


def lay_out_exactly(
    conditional: Singles, weights: Floats, start: Floats, is_staged: bool, workers: Workers
) -> Layout:
    """Fit the largest scale, and bring in the others one by one. This uses up ``conditional``."""
    for level in range(1, len(conditional)):
        conditional[level] += conditional[level - 1]
    stages, layout = conditional if is_staged else conditional[-1:], Layout(start, np.inf)
    n_steps = [_STEPS_FOR_EACH_SCALE] * len(stages)
    n_steps[-1] = _LAST_STEPS if len(stages) > 1 else 2 * _LAST_STEPS
    for stage in workers.each(range(len(stages)), "scales"):
        joint = stages[stage]
        joint *= weights[:, None]
        joint += joint.T
        joint /= joint.sum(dtype=np.float64)
        cost = StudentCost(joint, Workers(workers.n_jobs))
        layout = descend(cost, layout.places, n_steps[stage])
    return Layout(layout.places, layout.cost + float(xlogy(joint, joint).sum(dtype=np.float64)))


def place_by_student(dissimilarities: Dissimilarities, placed: Any, fitted: Floats) -> Floats:
    """Place new rows among their nearest fitted rows, each by itself."""
    k = min(_NEIGHBOURS_OF_NEW, dissimilarities.n_rows)
    values, found = dissimilarities.nearest_to(placed, k)
    (chances,), anchors = affinities(values**2, [min(_PERPLEXITY_OF_NEW, k / 2)]), fitted[found]
    places = np.median(anchors[:, :3], axis=1)
    velocity = np.zeros_like(places)
    for _ in range(_STEPS_OF_NEW):
        offsets = places[:, None] - anchors
        kernels = 1 / (1 + (offsets**2).sum(axis=2))
        forces = (chances - kernels / kernels.sum(axis=1, keepdims=True)) * kernels
        velocity = _MOMENTUM * velocity - _RATE * 2 * (forces[:, :, None] * offsets).sum(axis=1)
        places += velocity
    return np.asarray(places)


@float_kernel
def _add_pairs(joint: Singles, axes: Floats, part: int, sums: Floats, forces: Floats) -> None:
    """Add up some rows' pairs with all earlier rows: Σ P ln(1 + e), Σ P and Σ t, and the forces."""
    n = axes.shape[1]
    pulls, pushes = np.empty(n), np.empty(n)
    for i in range(part, n, N_PARTS):
        pulls[:i] = 1.0
        for axis in range(len(axes)):
            values, own = axes[axis], axes[axis, i]
            for j in range(i):
                pulls[j] += (own - values[j]) ** 2
        chances, stretch, mass, kernels = joint[i], 0.0, 0.0, 0.0
        for j in range(i):
            t = 1 / pulls[j]
            stretch += chances[j] * log(pulls[j])
            mass += chances[j]
            kernels += t
            pulls[j], pushes[j] = chances[j] * t, t * t
        sums[0] += stretch
        sums[1] += mass
        sums[2] += kernels
        for axis in range(len(axes)):
            spread_force(pulls, axes[axis], i, i, forces[0, axis])
            spread_force(pushes, axes[axis], i, i, forces[1, axis])


_ROUNDS, _STEPS_IN_A_ROUND, _LAST_STEPS_NERV = 10, 10, 60
_STEPS_OF_NEW_NERV = 30
_FARTHEST = 100  # Units. Else one wild row's terms would drown all others.
_OWN = 1e100  # As the energy of a row's own place, it leaves the row out of every sum.


@dataclass(frozen=True, eq=False)
class NervCost:
    """Σᵢ wᵢ [λ KL(pᵢ‖qᵢ) + (1 − λ) KL(qᵢ‖pᵢ)], less the part that the map cannot change.

    Over several completed tables, ``chances`` is the mean of p, and ``logs`` that of ln p.
    """

    chances: Floats
    logs: Floats
    precisions: Floats
    weights: Floats
    recall: float
    workers: Workers

    def __call__(self, axes: Floats) -> tuple[float, Floats]:
        forces = np.zeros((N_PARTS, *axes.shape))
        terms = self.chances, self.logs, self.precisions, self.weights, self.recall
        parts = self.workers.map(
            lambda part: _add_rows(*terms, axes, part, forces[part]), range(N_PARTS), "pairs"
        )
        return sum(parts), 2 * forces.sum(axis=0)


@dataclass(frozen=True, eq=False)
class NervModel:
    """The rows that a NeRV map was fitted to, and what placing other rows among them takes.

    ``unit`` is the typical dissimilarity, which is 1 in the map.
    """

    anchors: Indices
    unit: float
    perplexity: float
    recall: float

    def lay_out(
        self, tables: Iterable[Dissimilarities], weights: Floats, start: Floats,
        is_staged: bool, workers: Workers,
    ) -> Layout:  # fmt: skip
        """Fit the anchors, narrowing their neighbourhoods round by round."""
        squares = [self._squares(table) for table in tables]
        finals = [finite_precisions(each, self.perplexity) for each in squares]
        widest = 2 / (max(each.max() for each in squares) or 1)
        layout = Layout(start, np.inf)
        stages = np.linspace(0, 1, _ROUNDS).tolist() if is_staged else [1]
        for progress in workers.each(stages, "rounds"):
            betas = [b * np.minimum(widest / b, 1) ** (1 - progress) for b in finals]
            cost = NervCost(
                *_mean_affinities(squares, betas), np.mean(betas, axis=0), weights, self.recall,
                Workers(workers.n_jobs),
            )  # fmt: skip
            n_steps = _STEPS_IN_A_ROUND if progress < 1 else _LAST_STEPS_NERV
            layout = descend(cost, layout.places, n_steps)
        constant = self.recall * weights @ xlogy(cost.chances, cost.chances).sum(axis=1)
        return replace(layout, cost=(layout.cost + constant) / weights.sum())

    def place(self, dissimilarities: Dissimilarities, placed: Any, fitted: Floats) -> Floats:
        """Place new rows among the anchors, each by its own term of the cost."""
        squares = self._squared(dissimilarities.only(self.anchors).from_new(placed))
        betas = finite_precisions(squares, self.perplexity)
        logs = log_softmax(-betas[:, None] * squares, axis=1)
        anchors = fitted[self.anchors]
        places = np.median(anchors[np.argpartition(squares, 2, axis=1)[:, :3]], axis=1)
        _settle(np.exp(logs), logs, betas, self.recall, anchors.T.copy(), places)
        return np.asarray(places)

    def _squares(self, table: Dissimilarities) -> Floats:
        return self._squared(without_diagonal(table.block(self.anchors, self.anchors), 0))

    def _squared(self, values: Floats) -> Floats:
        return np.minimum(values / self.unit, _FARTHEST) ** 2


def _mean_affinities(squares: list[Floats], betas: list[Floats]) -> tuple[Floats, Floats]:
    """Return the means of p and of ln p, as square matrices."""
    n = len(squares[0])
    chances, logs, others = np.zeros((n, n)), np.zeros((n, n)), off_diagonal((n, n), 0)
    for own_squares, own_betas in zip(squares, betas, strict=True):
        own_logs = log_softmax(-own_betas[:, None] * own_squares, axis=1).ravel()
        chances[others] += np.exp(own_logs) / len(squares)
        logs[others] += own_logs / len(squares)
    return chances, logs


@float_kernel
def _term(
    chances: Floats, logs: Floats, beta: float, recall: float,
    axes: Floats, place: Floats, own: int, energies: Floats, slopes: Floats,
) -> float:  # fmt: skip
    """Return one row's cost, and write its slope in each squared distance."""
    n = axes.shape[1]
    energies[:] = 0.0
    for axis in range(len(axes)):
        values, at = axes[axis], place[axis]
        for j in range(n):
            energies[j] += beta * (at - values[j]) ** 2
    if own >= 0:
        energies[own] = _OWN
    least, total = _OWN, 0.0
    for j in range(n):
        least = energies[j] if energies[j] < least else least
    for j in range(n):
        slopes[j] = exp(least - energies[j])
        total += slopes[j]
    offset, share, missed, false = least - math.log(total), 1 / total, 0.0, 0.0
    for j in range(n):
        missed += chances[j] * (energies[j] - offset)
        false += share * slopes[j] * (offset - energies[j] - logs[j])
    for j in range(n):
        q, log_ratio = share * slopes[j], offset - energies[j] - logs[j]
        slopes[j] = beta * (recall * (chances[j] - q) + (1 - recall) * q * (false - log_ratio))
    return recall * missed + (1 - recall) * false


@float_kernel
def _add_rows(
    chances: Floats, logs: Floats, betas: Floats, weights: Floats, recall: float,
    axes: Floats, part: int, forces: Floats,
) -> float:  # fmt: skip
    n, cost = axes.shape[1], 0.0
    energies, slopes = np.empty(n), np.empty(n)
    for i in range(part, n, N_PARTS):
        place = axes[:, i].copy()
        term = _term(chances[i], logs[i], betas[i], recall, axes, place, i, energies, slopes)
        cost += weights[i] * term
        slopes *= weights[i]
        for axis in range(len(axes)):
            spread_force(slopes, axes[axis], i, n, forces[axis])
    return cost


@float_kernel
def _settle(
    chances: Floats, logs: Floats, betas: Floats, recall: float, axes: Floats, places: Floats
) -> None:
    """Move each place downhill, by steps that grow while they help and shrink when they do not."""
    n = axes.shape[1]
    energies, slopes, gradient = np.empty(n), np.empty(n), np.zeros(len(axes))
    for i in range(len(places)):
        best, rate, trial = np.inf, 0.25 / betas[i], places[i].copy()
        for _ in range(_STEPS_OF_NEW_NERV):
            cost = _term(chances[i], logs[i], betas[i], recall, axes, trial, -1, energies, slopes)
            rate *= 1.5 if cost < best else 0.3
            if cost < best:
                best, places[i] = cost, trial
                for axis in range(len(axes)):
                    gradient[axis] = 2 * (slopes * (trial[axis] - axes[axis])).sum()
            trial = places[i] - rate * gradient
