"""NeighborMap, as a user meets it."""

import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_wine, make_blobs
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import cantortrie as ct
from cantortrie.maps import NeighborMap, _affinities, _engine, map_quality

WINE, CLASSES = load_wine(return_X_y=True)
SMALL = WINE[::4]
COSTS = pytest.mark.parametrize("cost", ["student", "nerv"])


def mapped(X, y=None, **options):
    return NeighborMap(random_state=0, **options).fit_transform(X, y)


def votes(places, labels):
    return KNeighborsClassifier().fit(places, labels).score(None, labels)


@parametrize_with_checks([NeighborMap()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"perplexity": 30}, {"cost": "nerv"}, {"hub_weight": 1}])
def test_a_map_keeps_neighbours_better_than_principal_components(options):
    X = scale(WINE)
    linear = trustworthiness(X, PCA(2).fit_transform(X))
    assert trustworthiness(X, mapped(WINE, **options)) > linear + 0.04


def test_auto_is_standardised_distance_for_numbers_and_mass_for_mixed_rows():
    auto = NeighborMap().fit(SMALL)
    given = NeighborMap(metric="precomputed").fit(cdist(scale(SMALL), scale(SMALL)))
    assert auto.cost_ == pytest.approx(given.cost_, rel=0.02)
    frame = pd.DataFrame(SMALL).assign(kind=np.array(list("abc"))[CLASSES[::4]])
    mass = mapped(frame, metric=ct.MassDissimilarity())
    np.testing.assert_array_equal(mapped(frame), mass)


@pytest.mark.parametrize(
    "metric", ["cosine", "cityblock", ct.MpDissimilarity(), ct.MassDissimilarity(class_aware=True)]
)
def test_any_metric_serves(metric):
    assert votes(mapped(scale(WINE), CLASSES, metric=metric), CLASSES) > 0.9


def test_recall_trades_trustworthiness_for_continuity():
    X = np.random.default_rng(0).normal(size=(300, 3))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    torn, flat = (map_quality(X, mapped(X, cost="nerv", recall=recall)) for recall in (0.1, 1))
    assert torn.trustworthiness > flat.trustworthiness
    assert torn.continuity < flat.continuity


@COSTS
def test_only_hub_weights_and_missing_values_change_the_plain_map(cost):
    plain = mapped(SMALL, cost=cost)
    np.testing.assert_array_equal(mapped(SMALL, cost=cost, hub_weight=0.0, n_imputations=3), plain)
    np.testing.assert_array_equal(mapped(SMALL, cost=cost, n_jobs=2), plain)
    assert not np.allclose(mapped(SMALL, cost=cost, hub_weight=1), plain, atol=0.01)


@COSTS
def test_a_given_start_resumes(cost):
    first = NeighborMap(cost=cost).fit(SMALL)
    turned = -first.embedding_[:, ::-1]
    second = NeighborMap(cost=cost, init=turned).fit(SMALL)
    assert second.cost_ <= first.cost_ + 1e-3
    assert np.abs(second.embedding_ - turned).mean() < 0.1 * turned.std()


@COSTS
@pytest.mark.parametrize("n_imputations", [0, 4])
@pytest.mark.parametrize("metric", ["auto", ct.MassDissimilarity()])
def test_rows_with_missing_values_keep_their_classes(cost, n_imputations, metric):
    incomplete = np.where(np.random.default_rng(0).random(WINE.shape) < 0.2, np.nan, WINE)
    places = mapped(incomplete, cost=cost, n_imputations=n_imputations, metric=metric)
    assert votes(places, CLASSES) > 0.85


@COSTS
def test_new_rows_join_their_classes_whatever_their_batch(cost):
    fitted, new = NeighborMap(cost=cost).fit(WINE[::2]), WINE[1::2].copy()
    new[::5, 0] = np.nan
    places = fitted.transform(new)
    voters = KNeighborsClassifier().fit(fitted.embedding_, CLASSES[::2])
    assert voters.score(places, CLASSES[1::2]) > 0.9
    alone = np.vstack([fitted.transform(new[[row]]) for row in range(6)])
    np.testing.assert_allclose(alone, places[:6], atol=1e-8)
    np.testing.assert_array_equal(fitted.transform(WINE[::2]), fitted.embedding_)


@COSTS
def test_many_rows_take_the_sampled_route(cost, monkeypatch):
    monkeypatch.setattr(_engine, "_MAX_EXACT_ROWS", 150)
    monkeypatch.setattr(_affinities, "_N_SAMPLED", 128)
    X, y = make_blobs(400, 6, centers=5, random_state=0)
    places = mapped(X, cost=cost)
    assert votes(places, y) > 0.98
    assert trustworthiness(scale(X), places) > 0.95


def test_many_rows_without_opentsne_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openTSNE", None)
    with pytest.raises(ImportError, match=r"cantortrie\[maps\]"):
        mapped(np.arange(3001)[:, None])


AWKWARD = {
    "four rows": SMALL[:4],
    "two distinct rows": np.repeat([[0, 0], [1, 1]], 30, axis=0),
    "duplicates and one other row": np.repeat([[0], [1]], [40, 1], axis=0),
    "equidistant": np.eye(12),
    "constant and empty columns": np.column_stack([SMALL, np.ones(45), np.full(45, np.nan)]),
    "huge": SMALL * 1e300,
    "tiny": SMALL * 1e-300,
    "sparse": sparse.csr_matrix(SMALL),
    "dates": pd.DataFrame({"day": pd.date_range("2020", periods=9), "on": np.arange(9) > 4}),
    "text": [["a"], ["b"], ["a"], [None], ["c"]],
}


@COSTS
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_tables_give_finite_maps(name, cost):
    fitted = NeighborMap(cost=cost, random_state=0).fit(AWKWARD[name])
    assert np.isfinite(fitted.embedding_).all()
    assert np.isfinite(fitted.cost_)
    assert np.ptp(fitted.embedding_) > 0
    np.testing.assert_array_equal(fitted.transform(AWKWARD[name]), fitted.embedding_)


@COSTS
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_duplicates_do_not_move_the_other_rows(cost, metric):
    rows = np.concatenate([np.arange(45), np.zeros(200, dtype=int)])
    X = cdist(SMALL, SMALL) if metric == "precomputed" else SMALL
    repeated = X[rows][:, rows] if metric == "precomputed" else X[rows]
    options = {"cost": cost, "metric": metric}
    np.testing.assert_array_equal(mapped(repeated, **options), mapped(X, **options)[rows])


def test_the_fitted_metric_judges_the_map_as_it_was_drawn():
    fitted = NeighborMap().fit(SMALL)
    judged = map_quality(SMALL, fitted.embedding_, fitted.metric_)
    assert judged.auc == pytest.approx(map_quality(scale(SMALL), fitted.embedding_).auc)


def test_a_map_of_sparse_rows_refuses_missing_values():
    with pytest.raises(ValueError, match="row 0 is missing"):
        NeighborMap().fit(sparse.csr_matrix(SMALL)).transform([[np.nan, *SMALL[0, 1:]]])


@COSTS
def test_an_outlier_does_not_spoil_the_others(cost):
    X = np.vstack([scale(WINE), np.full(13, 1e30)])
    assert votes(mapped(X, metric="euclidean", cost=cost)[:-1], CLASSES) > 0.9


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (SMALL[:3], {}, "at least 4 rows"),
        (np.ones((9, 2)), {}, "all 9 rows of X are equal"),
        (np.full((9, 2), np.nan), {}, "all 9 rows of X are equal"),
        (np.triu(np.ones((5, 5)), 1), {"metric": "precomputed"}, "not symmetric"),
        (np.eye(5) - 1, {"metric": "precomputed"}, "row 0, column 1 is negative"),
        (np.zeros((2_000_001, 1)), {}, "limit is 2,000,000"),
        ([["a"], ["b"]] * 2, {"metric": "mass"}, "Use metric='auto'"),
        (SMALL, {"perplexity": 44}, "less than the 44 neighbours"),
        (SMALL, {"perplexity": "auto"}, "perplexity"),
        (SMALL, {"cost": "umap"}, "cost must be"),
        (SMALL, {"recall": 2}, "recall must be"),
        (SMALL, {"n_components": 4}, "n_components"),
        (SMALL, {"init": np.eye(2)}, r"shape \(45, 2\)"),
        (SMALL, {"init": np.zeros((45, 2))}, "one place"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        mapped(X, **options)


@COSTS
def test_progress_is_shown_only_if_asked_for(cost, capsys):
    mapped(SMALL, cost=cost)
    assert capsys.readouterr().err == ""
    mapped(SMALL, cost=cost, verbose=True)
    assert "100%" in capsys.readouterr().err


def test_a_plot_has_every_row_and_names_as_typed():
    fitted = NeighborMap().fit(SMALL)
    ax = fitted.plot([None, "$a_b$", *map(str, np.arange(43) % 10)])
    assert [text.get_text() for text in ax.get_legend().get_texts()][-3:] == ["8", "9", "missing"]
    assert len({tuple(marks.get_facecolor()[0]) for marks in ax.collections}) == 12
    drawn = np.vstack([marks.get_offsets() for marks in ax.collections])
    np.testing.assert_array_equal(np.sort(drawn, axis=0), np.sort(fitted.embedding_, axis=0))
    for shades in np.arange(45) % 3 / 2, pd.date_range("2020", periods=45).to_series(name="day"):
        figure = fitted.plot(shades).figure
        figure.canvas.draw()
        assert len(figure.axes) == 2
    with pytest.raises(ValueError, match="45 values"):
        fitted.plot([1, 2])
    pyplot.close("all")


@COSTS
def test_a_precomputed_matrix_places_new_rows_as_its_metric_does(cost):
    new = WINE[1::8]
    by_metric = NeighborMap(cost=cost, metric="cityblock", random_state=0).fit(SMALL)
    by_matrix = clone(by_metric).set_params(metric="precomputed")
    assert get_tags(by_matrix).input_tags.pairwise
    by_matrix.fit(cdist(SMALL, SMALL, "cityblock"))
    found = by_matrix.transform(cdist(new, SMALL, "cityblock"))
    np.testing.assert_allclose(found, by_metric.transform(new), atol=1e-6)
