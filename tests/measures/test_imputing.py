"""Mass with its missing values imputed."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

import cantortrie as ct
from tests.measures.test_filling import filled, holed
from tests.storage.samples import LABELS, MIXED

FULL, HOLED = holed(120, 6)


def imputing(**options):
    return ct.MassDissimilarity(20, missing="impute", random_state=0, **options)


def test_the_values_are_those_of_the_filled_rows():
    expected = ct.mass_dissimilarity(filled(HOLED), n_estimators=20, random_state=0)
    measure = imputing().fit(HOLED)
    assert_array_equal(measure.dissimilarity(HOLED), expected)
    assert_array_equal(measure.dissimilarity(HOLED[5:6], HOLED), expected[5:6])
    assert_array_equal(measure.kneighbors(n_neighbors=1)[0][:, 0], np.sort(expected)[:, 1])


def test_nothing_changes_without_missing_values():
    plain = ct.mass_dissimilarity(FULL, n_estimators=20, random_state=0)
    assert_array_equal(imputing().fit(FULL).dissimilarity(FULL), plain)


def test_imputing_suits_values_missing_at_random_and_splitting_suits_meaningful_ones():
    def accuracy(X, y, missing):
        nearest = ct.MassDissimilarity(missing=missing, random_state=0).fit(X).kneighbors()[1]
        return np.mean(y[nearest[:, 0]] == y)

    X, y = (each[:600] for each in load_digits(return_X_y=True))
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
    assert accuracy(X, y, "impute") > 0.85 > 0.75 > accuracy(X, y, "split")
    y = np.arange(len(FULL)) % 2
    X = np.where(np.outer(y, [1, 1, 0, 0, 0, 0]), np.nan, FULL)
    assert accuracy(X, y, "split") > accuracy(X, y, "impute") + 0.15


def test_estimators_fill_new_rows():
    model = ct.LMNClassifier(imputing(class_aware=True)).fit(FULL, FULL[:, 0] > 0)
    assert model.score(np.where(np.arange(6) == 0, np.nan, FULL), FULL[:, 0] > 0) > 0.85


@pytest.mark.parametrize("option", ["impute", "split"])
def test_files_and_pickles_fill_as_was_fitted(option, tmp_path):
    measure = imputing(class_aware=True).fit(MIXED, LABELS).set_params(missing=option)
    asked = MIXED.assign(size=None, when=MIXED["when"].where(MIXED["flag"]))
    ct.save(measure, tmp_path / "saved")
    for copy in ct.load(tmp_path / "saved"), pickle.loads(pickle.dumps(measure)):
        assert copy.get_params() == measure.get_params()
        assert_array_equal(copy.dissimilarity(asked, MIXED), measure.dissimilarity(asked, MIXED))
        assert_array_equal(copy.kneighbors(), measure.kneighbors())


def test_a_row_with_a_missing_value_finds_the_row_that_it_came_from():
    measure = ct.MassDissimilarity(missing="impute", random_state=0).fit(
        [[n, 2 * n] for n in range(20)]
    )
    assert measure.kneighbors([[9, None]], n_neighbors=1)[1].tolist() == [[9]]


@pytest.mark.parametrize("missing", ["drop", None, True])
def test_another_option_is_refused(missing):
    with pytest.raises(ValueError, match="missing must be one of 'split', 'impute'"):
        ct.MassDissimilarity(missing=missing).fit(FULL)
