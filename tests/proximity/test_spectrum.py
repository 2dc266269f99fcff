"""Signatures, repairs and the diagnosis, against the formulas in whole matrices."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import cantortrie as ct
from cantortrie import proximity as px

BENT = [[0, 1, 3], [1, 0, 1], [3, 1, 0]]
REPAIRS = {"clip": lambda x: x.clip(0), "flip": abs, "square": np.square}
X, NEW = np.split(np.random.default_rng(0).normal(size=(45, 4)), [40])


@pytest.mark.parametrize(
    ("method", "row"),
    [("clip", [40.5, 0, -40.5]), ("flip", [43, -5, -38]), ("shift", [53, 5, -43])],
)
def test_the_worked_repairs(method, row):
    model = px.SpectrumRepair(method, metric="precomputed")
    features = model.fit_transform(BENT)
    np.testing.assert_allclose(model.eigenvalues_, [4.5, 0, -5 / 6], atol=1e-12)
    for found in model.kernel(), features @ features.T:
        np.testing.assert_allclose(18 * found[0], row, atol=1e-12)


@pytest.mark.parametrize("method", [*REPAIRS, "shift"])
def test_new_rows_follow_the_formulas(method):
    E, e = cdist(X, X, "cityblock") ** 2, cdist(NEW, X, "cityblock") ** 2
    J = np.eye(40) - 1 / 40
    s = -(e - e.mean(axis=1, keepdims=True) - E.mean(axis=0) + E.mean()) / 2
    values, U = np.linalg.eigh(-J @ E @ J / 2)
    model = px.SpectrumRepair(method, metric="cityblock")
    features = model.fit_transform(X)
    assert np.linalg.eigvalsh(model.kernel()).min() > -1e-8
    if method != "shift":
        U, values = U[:, abs(values) > 1e-8], values[abs(values) > 1e-8]
        s = s @ U * (REPAIRS[method](values) / values) @ U.T
        np.testing.assert_allclose(model.transform(X), features, atol=1e-9)
        np.testing.assert_allclose(model.transform(NEW) @ features.T, s, atol=1e-8)
    np.testing.assert_allclose(model.kernel(NEW), s, atol=1e-8)
    given = px.SpectrumRepair(method, metric="precomputed").fit(np.sqrt(E))
    np.testing.assert_allclose(given.kernel(np.sqrt(e)), s, atol=1e-8)


def indefinite(A, B):
    """Distances in a space with one negative direction, which is too short to outweigh the rest."""
    return np.sqrt(cdist(A, B, "sqeuclidean") - 0.5 * cdist(*(Z[:, :1] for Z in (A, B))) ** 2)


@pytest.mark.parametrize("method", [*REPAIRS, "shift"])
@pytest.mark.parametrize("similarity", [False, True])
def test_landmarks_are_exact_at_low_rank(method, similarity):
    def proximities(A):
        return A * [1, 1, -1, -2] @ X.T if similarity else indefinite(A, X)

    options = {"metric": "precomputed", "similarity": similarity, "random_state": 0}
    exact = px.SpectrumRepair(method, **options).fit(proximities(X))
    quick = px.SpectrumRepair(method, n_landmarks=4 if similarity else 6, **options)
    features = quick.fit_transform(proximities(X))
    np.testing.assert_allclose(quick.kernel(), exact.kernel(), atol=1e-6)
    np.testing.assert_allclose(*(m.kernel(proximities(NEW)) for m in (quick, exact)), atol=1e-6)
    if method != "shift":
        found = quick.transform(proximities(NEW)) @ features.T
        np.testing.assert_allclose(found, exact.kernel(proximities(NEW)), atol=1e-6)


def test_all_rows_as_landmarks_give_the_exact_repair_of_an_asymmetric_matrix():
    D = cdist(X, X, "cityblock") * (1 + np.tri(40) / 10)
    exact = px.SpectrumRepair("flip", metric="precomputed").fit((D + D.T) / 2).kernel()
    for n_landmarks in None, 99:
        model = px.SpectrumRepair("flip", n_landmarks=n_landmarks, metric="precomputed")
        np.testing.assert_allclose(model.fit(D).kernel(), exact, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_landmarks_stay_near_the_whole_repair_of_an_indefinite_matrix(seed):
    rows = scale(load_wine().data)
    whole = px.SpectrumRepair("flip", metric="chebyshev").fit(rows).kernel()
    quick = px.SpectrumRepair("flip", n_landmarks=60, metric="chebyshev", random_state=seed)
    assert np.linalg.norm(quick.fit(rows).kernel() - whole) < 0.5 * np.linalg.norm(whole)


def test_a_fitted_repair_keeps_no_matrix_and_insists_on_its_columns():
    frame = pd.DataFrame(cdist(*[np.arange(300.0)[:, None]] * 2))
    model = px.SpectrumRepair(n_landmarks=5, metric="precomputed").fit(frame)
    assert len(pickle.dumps(model)) < frame.to_numpy().nbytes / 10
    with pytest.raises(ValueError, match="order"):
        model.transform(frame.iloc[:, ::-1])


def test_signatures():
    assert px.signature(cdist(X, X).astype(np.float32), metric="precomputed") == (4, 0, 36)
    euclidean = px.signature(X + 1e6)
    assert (euclidean, euclidean.negative_fraction) == ((4, 0, 36), 0)
    given = px.signature(X * [1, 1, -1, 0] @ X.T, metric="precomputed", similarity=True)
    assert given == (2, 1, 37)
    assert pickle.loads(pickle.dumps(given)).negative_fraction == given.negative_fraction > 0
    assert px.signature(np.ones((7, 2)), metric=ct.MassDissimilarity()) == (0, 0, 7)
    with pytest.raises(ValueError, match="metric='precomputed'"):
        px.signature(X, similarity=True)


@parametrize_with_checks([px.SpectrumRepair()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_cross_validation_cuts_a_precomputed_matrix_both_ways():
    rows, y = load_wine(return_X_y=True)
    rows = scale(rows)
    on_rows, on_matrix = (
        cross_val_score(
            make_pipeline(px.SpectrumRepair(metric=metric), SVC(kernel="linear")), data, y
        )
        for metric, data in [("cityblock", rows), ("precomputed", cdist(rows, rows, "cityblock"))]
    )
    assert on_rows.tolist() == on_matrix.tolist()
    assert on_rows.mean() > 0.9


def test_the_diagnosis_has_the_figures_of_the_other_functions():
    D = cdist(X, X, "sqeuclidean") ** 1.5
    found = px.diagnose(D, metric="precomputed", random_state=0)
    sides = np.sort([[D[a, b], D[b, c], D[a, c]] for a, b, c in combinations(range(40), 3)])
    assert found.triangle_violations == pytest.approx(np.mean(sides @ [-1, -1, 1] > 0), abs=0.01)
    assert found.negative_fraction == px.signature(D, metric="precomputed").negative_fraction
    assert found.hubness.skewness == px.hubness(D, metric="precomputed").skewness
    estimates = px.local_intrinsic_dimension(D, metric="precomputed")
    assert found.intrinsic_dimension == pytest.approx(1 / np.mean(1 / estimates))
    assert found.concentration == pytest.approx(D[D > 0].std() / D[D > 0].mean())
    assert all(advice in repr(found) for advice in ("SpectrumRepair", "no metric"))
    assert "not symmetric" in repr(px.diagnose(np.triu(D), metric="precomputed"))


def test_many_rows_are_sampled_and_plain_ones_get_no_advice():
    rows = np.random.default_rng(0).random((100_000, 3))
    report = repr(px.diagnose(rows, max_samples=300, random_state=0))
    assert "a sample of 300 of 100,000" in report
    assert report.endswith("Nothing stands out.")


def test_a_repair_of_a_measure_survives_pickling():
    model = px.SpectrumRepair(metric=ct.MassDissimilarity(10), n_landmarks=8).fit(X)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(NEW), model.transform(NEW))
