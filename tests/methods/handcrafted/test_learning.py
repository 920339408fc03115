from dataclasses import replace

import numpy as np
import pytest
from helpers import outcomes
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from octdl.evaluation.intervals import estimates
from octdl.evaluation.thresholds import best_threshold
from octdl.methods.handcrafted import adasyn, discriminant
from octdl.methods.handcrafted.classifiers import CLASSIFIERS, ClassifierSettings
from octdl.methods.handcrafted.families import Contrast
from octdl.methods.handcrafted.garcia_allende import (
    fit_neighbour,
    nearest_distances,
    neighbour_scores,
)
from octdl.methods.handcrafted.mrmr import mrmr

SETTINGS = ClassifierSettings(svm_c=1, neighbours=15, trees=20)


def two_classes(seed=0, rows=120, columns=3, share=0.5):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) < share * rows
    mixing = np.eye(columns) + 0.3 * rng.normal(size=(columns, columns))
    return rng.normal(size=(rows, columns)) @ mixing + y[:, None] * rng.random(columns), y


def test_the_neighbour_uses_the_pseudo_inverse_of_the_covariance():
    x, y = two_classes()
    x = np.column_stack([x, 1 - x[:, 0], np.full(len(x), 0.1)]) * [1, 1e3, 1e-3, 1, 1]
    train, test = x[::2], x[1::2]
    inverse = np.linalg.inv(np.cov(train[:, :3].T, bias=True))
    distances = cdist(test[:, :3], train[:, :3], "mahalanobis", VI=inverse)
    expected = np.transpose([distances[:, y[::2] == c].min(axis=1) for c in (0, 1)])
    found = nearest_distances(fit_neighbour(train, y[::2] * 1), test)
    np.testing.assert_allclose(found[..., 0], expected)


@pytest.mark.parametrize("distance", ["euclidean", "cityblock"])
@pytest.mark.parametrize("count", [1, 5])
def test_several_neighbours_vote_as_scikit_learns(distance, count):
    (x, y), (new, _) = two_classes(), two_classes(seed=1)
    distances = nearest_distances(fit_neighbour(x, y * 1, distance), new, count, distance)
    reference = make_pipeline(StandardScaler(), KNeighborsClassifier(count, metric=distance))
    scores = neighbour_scores(distances)
    np.testing.assert_array_equal(scores.argmax(axis=1), reference.fit(x, y).predict(new))
    np.testing.assert_allclose(scores, reference.predict_proba(new), atol=0.5 / count)


@pytest.mark.parametrize("neighbours", [None, 100])
@pytest.mark.parametrize("rows", [6, 40, 100])
def test_neighbours_tell_classes_apart_on_a_small_training_set(rows, neighbours):
    y = np.arange(rows) % 2 == 1
    fit, probability = CLASSIFIERS["neighbours"]
    model = fit(
        y[:, None] + np.linspace(0, 0.1, rows)[:, None],
        y,
        ClassifierSettings(neighbours=neighbours),
        0,
    )
    assert probability(model, np.array([[0.0], [1.0]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("svm", SVC(kernel=lambda a, b: (1 + a @ b.T) ** 2)),
        ("neighbours", KNeighborsClassifier(15)),
        ("forest", RandomForestClassifier(20, random_state=0, class_weight="balanced")),
        ("logistic", LogisticRegression(alpha=1e-12)),
    ],
)
def test_classifiers_match_scikit_learn(name, reference):
    (x, y), (new, _) = two_classes(), two_classes(seed=1)
    ours = CLASSIFIERS[name].probability(CLASSIFIERS[name].fit(x, y, SETTINGS, 0), new)
    reference.fit(x, y)
    if name == "svm":
        np.testing.assert_allclose(ours, expit(reference.decision_function(new)), atol=1e-3)
    else:
        np.testing.assert_allclose(ours, reference.predict_proba(new)[:, 1], atol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_plain_threshold(sign):
    x, y = sign * np.array([[1.0], [2], [3], [5]]), np.array([False, False, True, True])
    fit, probability = CLASSIFIERS["threshold"]
    called = probability(fit(x, y, SETTINGS, 0), sign * np.array([[2.49], [2.5]])) >= 0.5
    assert called.tolist() == [False, True]


@given(st.integers(0, 10**6))
def test_the_training_threshold_has_the_best_accuracy(seed):
    x, y = two_classes(seed, rows=30, columns=1, share=0.2)
    scores = x[:, 0].round(1)
    best = max(np.mean((scores >= cut) == y) for cut in [*scores, np.inf])
    assert np.mean((scores >= best_threshold(scores, y, np.ones(30))) == y) == best


def test_adasyn_neighbours_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(adasyn, "_BLOCK_ROWS", 7)
    x, y = two_classes(share=0.3, columns=20)
    order = np.random.default_rng(0).permutation(len(x))
    x, members = x[order], np.flatnonzero(y[order])
    among_all, among_own = adasyn.nearest_neighbours(x, members, members, 5)
    np.testing.assert_array_equal(among_all, NearestNeighbors().fit(x).kneighbors()[1][members])
    np.testing.assert_array_equal(
        among_own, members[NearestNeighbors().fit(x[members]).kneighbors()[1]]
    )


def test_adasyn_balances_where_the_classes_meet():
    x = np.r_[np.linspace(0, 1, 10), np.linspace(10, 11, 10), np.linspace(9, 12, 80)][:, None]
    rows, parents = adasyn.synthetic_rows(x, np.arange(100) < 20, 5, np.random.default_rng(0))
    assert (len(np.unique(rows)), parents.max()) == (60, 19)
    assert 10 <= rows.min() < rows.max() <= 11


def test_adasyn_searches_around_a_bounded_number_of_rows(monkeypatch):
    monkeypatch.setattr(adasyn, "_MAX_SEEDS", 12)
    searched, search = [], adasyn.nearest_neighbours
    monkeypatch.setattr(
        adasyn, "nearest_neighbours", lambda *x: searched.append(len(x[1])) or search(*x)
    )
    x = np.r_[np.linspace(9, 12, 80), np.linspace(0, 1, 10), np.linspace(10, 11, 10)][:, None]
    rows, parents = adasyn.synthetic_rows(x, np.arange(100) >= 80, 5, np.random.default_rng(0))
    assert (searched, len(rows), parents.min()) == ([12], 60, 90)
    assert 10 <= rows.min() < rows.max() <= 11


def test_adasyn_weights_equally_when_the_classes_do_not_meet():
    x = np.r_[np.linspace(0, 1, 10), np.linspace(50, 51, 40)][:, None]
    rows, parents = adasyn.synthetic_rows(x, np.arange(50) >= 10, 5, np.random.default_rng(0))
    assert (len(rows), parents.max()) == (30, 9)
    assert 0 <= rows.min() < 0.3 < 0.7 < rows.max() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_mrmr_matches_a_plain_greedy_search(seed):
    x, y = two_classes(seed, rows=700, columns=20)
    x[:, 3], x[:, 4], x[:, 5] = x[:, 3].round(), 0, x[:, 6]
    bins = [np.digitize(c, np.quantile(c, np.arange(1, 10) / 10), right=True) for c in x.T]
    relevance = [mutual_info_score(column, y) for column in bins]
    chosen, redundancy = [int(np.argmax(relevance))], np.full(20, 1e-12)
    scores = np.maximum(np.subtract(relevance, 9 / 1400), 0)
    while scores[chosen].sum() < 0.8 * scores.sum():
        redundancy += [mutual_info_score(column, bins[chosen[-1]]) for column in bins]
        ratios = relevance / (redundancy / len(chosen))
        ratios[chosen] = -1
        chosen.append(int(ratios.argmax()))
    assert mrmr(np.ascontiguousarray(x.T), y, 0.8).tolist() == chosen


def test_fishers_discriminant_matches_scikit_learn():
    x, y = two_classes(share=0.3)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).coef_[0]
    np.testing.assert_allclose(np.linalg.solve(*discriminant.fisher_system(x, y, 0)), expected)


@given(st.integers(0, 10**6))
def test_pruning_equals_refitting_without_the_feature_that_separates_least(seed):
    x, y = two_classes(seed, rows=60, columns=8)

    def refit(kept):
        scatter, gap = discriminant.fisher_system(x[:, kept], y, 1e-3)
        weights = np.zeros(8)
        weights[kept] = np.linalg.solve(scatter, gap)
        return weights[kept] @ gap, weights / (x @ weights).std()

    path, kept = discriminant.pruning_path(x, y, 1e-3), list(range(8))
    while kept:
        for weights in path[len(kept) == discriminant.SIZES]:
            np.testing.assert_allclose(weights, refit(kept)[1], atol=1e-7)
        fewer = ([x for x in kept if x != drop] for drop in kept)
        kept = max(fewer, key=lambda rest: refit(rest)[0] if rest else 0)


@given(st.integers(0, 10**6))
def test_inner_folds_hold_out_whole_patients_and_each_row_once(seed):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(np.arange(60) % 12)
    folds = discriminant.held_out_folds(patients < 3, patients, rng)
    assert (sum(held for _, held in folds) == 1).all()
    assert all(set(patients[learn]).isdisjoint(patients[held]) for learn, held in folds)


@pytest.mark.parametrize("signal", [0, 2])
def test_a_family_of_noise_is_not_memorised(signal):
    """Each patient's scans are alike, so only held-out patients show what was learnt."""
    rng = np.random.default_rng(0)
    patients = np.arange(600) % 200
    x = rng.normal(size=(200, 600))[patients] + 0.1 * rng.normal(size=(600, 600))
    x[:, 7] += signal * (y := patients < 60)
    folds = discriminant.held_out_folds(y, patients, rng)
    contrast = Contrast(x, y, *adasyn.synthetic_rows(x, y, 5, rng), folds)
    weights, held_out = contrast.fit_family(np.arange(600), np.arange(600) % 2, 0.15, 1e-3)
    assert discriminant.auc(held_out, y)[0] == pytest.approx(roc_auc_score(y, held_out))
    assert roc_auc_score(y, held_out) == pytest.approx(0.92 if signal else 0.5, abs=0.12)
    assert not signal or abs(weights).argmax() == 7


def test_the_degree_rises_only_if_held_out_rows_need_it():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(300, 1))
    for y, is_linear in ((scores[:, 0] > 0, True), (abs(scores[:, 0]) > 0.7, False)):
        folds = discriminant.held_out_folds(y, np.arange(300), rng)
        degree, area = discriminant.best_degree(scores, y, folds, 5, 1e-3)
        assert (degree == 1, area > 0.98) == (is_linear, True)


def test_the_polynomials_worked_example():
    terms = discriminant.polynomial_terms(np.array([[1.0, 2, 3, 4, 5]]), 5)
    assert (terms.size, terms.sum()) == (75, pytest.approx(5710.775562, abs=1e-5))
    assert discriminant.polynomial_terms(np.ones((1, 3)), 5).size == 30


def test_the_polynomial_clips_scores_beyond_training():
    x, y = two_classes()
    model = discriminant.fit_polynomial(x, y, np.ones(len(x)), 5, 1e-3)
    edge, beyond = discriminant.polynomial_probability(
        model, x.min(axis=0) - np.array([[0], [1e9]])
    )
    assert edge == beyond


def test_the_papers_section_counts_give_its_figures():
    labels, predicted = np.repeat([[1, 1, 0, 0], [1, 0, 0, 1]], [105, 4, 72, 1], axis=1)
    sections = outcomes(patients=182, seeds=1, most_frames=1)
    values = estimates(replace(sections, label=labels, predicted=predicted))
    keys = [("accuracy", None), ("sensitivity", 1), ("specificity", 1), ("npv", 1)]
    assert [round(100 * values[key].value, 2) for key in keys] == [97.25, 96.33, 98.63, 94.74]
