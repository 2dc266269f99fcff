"""Affinities, costs and gradients, against their formulas and openTSNE."""

from functools import partial

import numpy as np
import pytest
from openTSNE.affinity import Multiscale
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist, pdist
from scipy.special import rel_entr, softmax
from scipy.stats import entropy

from cantortrie._core.jobs import ALONE
from cantortrie._measures.resolve import resolve
from cantortrie.maps._affinities import (
    affinities,
    dense_affinities,
    fast_exp,
    fast_log,
    finite_precisions,
    multiscale_perplexities,
    sampled_affinities,
)
from cantortrie.maps._costs import nerv_cost, nerv_target, student_cost
from cantortrie.maps._engine import _classical_scaling
from cantortrie.proximity._diagnosis import without_diagonal

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 4))


def squares_of(points):
    return without_diagonal(cdist(points, points, "sqeuclidean"))


def test_exp_and_log_equal_numpy_s():
    for x in -np.geomspace(1e-9, 79, 200):
        assert fast_exp(x) == pytest.approx(np.exp(x), rel=1e-13)
        assert fast_log(np.exp(-8 * x)) == pytest.approx(-8 * x, rel=1e-13, abs=1e-13)
    assert [fast_exp(x) for x in (0.0, -81.0, -np.inf)] == [1, 0, 0]


@pytest.mark.parametrize("power", [1, 8, 40])
def test_rows_sum_to_one_and_have_the_perplexity(power):
    p = affinities(squares_of(X) ** power, [20, 5, 1.5])
    np.testing.assert_allclose(p.sum(axis=2), 1)
    np.testing.assert_allclose(np.exp(entropy(p, axis=2)).T, [[20, 5, 1.5]] * 30, rtol=1e-6)


def test_scaling_or_shifting_a_row_changes_nothing():
    moved = 1e-40 * (squares_of(X) + np.arange(30)[:, None])
    np.testing.assert_allclose(affinities(moved, [5]), affinities(squares_of(X), [5]), atol=1e-6)


def test_too_many_ties_for_nearest_share_evenly():
    squares = np.array([[2.0, 2, 5, 2, 9]])
    assert affinities(squares, [2]).ravel() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3, 0])
    assert np.exp(entropy(softmax(-finite_precisions(squares, 2.0) * squares[0]))) == pytest.approx(
        4
    )


def test_a_weight_is_as_good_as_copies():
    (weighted,) = affinities(np.array([[1.0, 2, 4]]), [3], np.array([1.0, 1, 3]))[0]
    (copied,) = affinities(np.array([[1.0, 2, 4, 4, 4]]), [3])[0]
    assert weighted == pytest.approx([*copied[:2], copied[2:].sum()], abs=1e-6)


def test_all_scales_together_match_opentsne():
    points = RANDOM.normal(size=(100, 5))
    assert multiscale_perplexities(100) == [64, 32, 16, 8, 4, 2]
    found = dense_affinities([resolve(points, "euclidean")], 100, [33, 16, 8, 4, 2], ALONE)
    joint = found.sum(axis=0) + found.sum(axis=0).T
    peer = Multiscale(points, perplexities=[2, 4, 8, 16, 33], method="exact").P.toarray()
    assert np.abs(joint / joint.sum() - peer).sum() < 0.01


def test_sampled_affinities_put_as_much_on_each_band_of_ranks_as_whole_rows():
    points = RANDOM.normal(size=(2500, 3))
    sampled = sampled_affinities(
        resolve(points, "euclidean"), multiscale_perplexities(2500), RANDOM, ALONE
    )
    squares = squares_of(points)[:200]
    whole = affinities(squares, multiscale_perplexities(2500)).mean(axis=0)
    part, order = without_diagonal(sampled.toarray())[:200], squares.argsort(axis=1)
    by_band = [
        np.add.reduceat(np.take_along_axis(each, order, 1).mean(axis=0), [0, 4, 48, 200, 800])
        for each in (part, whole)
    ]
    np.testing.assert_allclose(*by_band, atol=0.01)
    assert not sampled.diagonal().any()


def check_cost(cost, naive, constant, n_axes):
    axes = RANDOM.normal(size=(n_axes, 30))
    value, gradient = cost(axes)
    assert value + constant == pytest.approx(naive(axes.T), rel=1e-6)
    slopes = approx_fprime(axes.ravel(), lambda flat: naive(flat.reshape(n_axes, 30).T), 1e-7)
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-5 * np.abs(slopes).max())


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_the_student_gradient_matches_finite_differences(n_axes):
    joint = RANDOM.random((30, 30))
    joint = (joint + joint.T) * (1 - np.eye(30))
    joint = (joint / joint.sum()).astype(np.float32)
    p = without_diagonal(joint).astype(float)

    def naive(places):
        t = 1 / (1 + squares_of(places))
        return rel_entr(p, t / t.sum()).sum()

    check_cost(partial(student_cost, joint, ALONE), naive, (p * np.log(p)).sum(), n_axes)


@pytest.mark.parametrize("recall", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("n_axes", [1, 2])
def test_the_nerv_gradient_matches_finite_differences(recall, n_axes):
    squares, weights = squares_of(X), RANDOM.random(30)
    betas = finite_precisions(squares, 8.0)
    p = softmax(-betas[:, None] * squares, axis=1)

    def naive(places):
        q = softmax(-betas[:, None] * squares_of(places), axis=1)
        return weights @ (recall * rel_entr(p, q) + (1 - recall) * rel_entr(q, p)).sum(axis=1)

    cost = partial(nerv_cost, nerv_target([squares], [betas], recall), weights, ALONE)
    check_cost(cost, naive, -recall * weights @ entropy(p, axis=1), n_axes)


@pytest.mark.parametrize("n_rows", [20, 700])
def test_the_start_recovers_a_plane(n_rows):
    plane = RANDOM.normal(size=(n_rows, 2)) * [3, 1]
    start = _classical_scaling(resolve(plane, "euclidean"), 2, RANDOM)
    assert start[:, 0].std() == pytest.approx(1)
    np.testing.assert_allclose(pdist(start) / pdist(start)[0], pdist(plane) / pdist(plane)[0])
