from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import auc_by_pairs, outcomes
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from octdl.evaluation import curves
from octdl.evaluation.aggregation import group_ids, has_one_label, mean_by_unit, units_by_level
from octdl.evaluation.decisions import decisions, results_by_level
from octdl.evaluation.intervals import estimates
from octdl.evaluation.tables import metric_table, operating_point_table


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_metrics_match_scikit_learn(seed, classes):
    x = outcomes(seed, patients=30, classes=classes, seeds=1, folds=1)
    ours, weighted = estimates(x), {"sample_weight": x.weights}
    sick, called = x.label == 1, x.predicted == 1
    for key, function, arguments in [
        (("balanced_accuracy", None), reference.balanced_accuracy_score, (x.label, x.predicted)),
        (("accuracy", None), reference.accuracy_score, (x.label, x.predicted)),
        (("sensitivity", 1), reference.recall_score, (sick, called)),
        (("specificity", 1), reference.recall_score, (~sick, ~called)),
        (("ppv", 1), reference.precision_score, (sick, called)),
        (("npv", 1), reference.precision_score, (~sick, ~called)),
    ]:
        assert ours[key].value == pytest.approx(function(*arguments, **weighted))
    errors = (
        reference.brier_score_loss(x.label == c, x.probabilities[:, c], **weighted)
        for c in range(classes)
    )
    assert ours["brier", None].value == pytest.approx(sum(errors) / 2)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_auc_matches_scikit_learn_where_each_patient_has_one_class(seed, classes):
    x = outcomes(seed, patients=30, classes=classes, seeds=1, folds=1)
    x = x.take(x.label == x.patient % classes)
    scores = x.probabilities[:, 1] if classes == 2 else x.probabilities
    auc = reference.roc_auc_score(x.label, scores, multi_class="ovr", sample_weight=x.weights)
    assert estimates(x)["auc", None].value == pytest.approx(auc)


@given(st.integers(0, 10**6))
def test_auc_counts_the_pairs_of_two_patients(seed):
    x = outcomes(seed, patients=20, seeds=1)
    expected = auc_by_pairs(x.patient, x.probabilities[:, 1], x.label == 1, x.fold)
    assert estimates(x)["auc", None].value == pytest.approx(expected)


def test_ordering_each_patients_own_two_sites_earns_no_auc():
    scores = np.array([0.1, 0.11, 0.4, 0.41, 0.6, 0.61, 0.8, 0.81])
    x = replace(
        outcomes(patients=8, seeds=1, most_frames=1),
        patient=np.arange(8) // 2,
        label=np.arange(8) % 2,
        probabilities=np.column_stack([1 - scores, scores]),
        fold=np.zeros(8, int),
    )
    assert reference.roc_auc_score(x.label, scores) == 0.625
    auc = estimates(x)["auc", None].with_interval()
    assert auc["low"] < auc["value"] == 0.5


def test_auc_compares_scores_within_folds_only():
    scores = np.array([0.2, 0.1, 0.7, 0.8, 0.9, 0.95, 0.0])
    x = replace(
        outcomes(patients=7, seeds=1, most_frames=1),
        label=np.array([0, 1, 0, 0, 1, 1, 1]),
        probabilities=np.column_stack([1 - scores, scores]),
        fold=np.array([0, 0, 1, 1, 1, 1, 2]),  # 1 pair wrong, 4 pairs right, no pairs
    )
    assert estimates(x)["auc", None].value == pytest.approx(4 / 5)


def test_the_area_under_the_drawn_curve_is_the_auc():
    x = outcomes(patients=60, classes=3)
    drawn = [curves.roc_curve(x, c) for c in range(3)]
    areas = [np.trapezoid(curve["sensitivity"], curve.index) for curve in drawn]
    assert np.mean(areas) == pytest.approx(estimates(x)["auc", None].value, abs=0.005)
    middle = drawn[0].iloc[30]
    assert middle["low"] + 0.05 < middle["sensitivity"] < middle["high"] - 0.05


def test_scores_that_are_probabilities_lie_on_the_diagonal():
    x, rng = outcomes(patients=8000, seeds=1, most_frames=1), np.random.default_rng(0)
    scores = rng.random(len(x))
    label = (rng.random(len(x)) < scores).astype(int)
    x = replace(x, label=label, probabilities=np.column_stack([1 - scores, scores]))
    curve = curves.calibration_curve(x, 1)
    np.testing.assert_allclose(curve["share"], np.arange(0.05, 1, 0.1), atol=0.05)


def test_one_class_leaves_auc_undefined():
    x = outcomes()
    values = estimates(x.take((x.label == 0) & (x.predicted == 0)))
    for key in (("auc", None), ("balanced_accuracy", None), ("ppv", 1)):
        assert np.isnan(list(values[key].with_interval().values())).all()
    assert values["accuracy", None].value == 1


@given(st.lists(st.tuples(st.sampled_from([0, 3, 10**12]), st.integers(0, 9)), min_size=1))
def test_rows_are_numbered_in_sorted_order(rows):
    assert group_ids(*np.array(rows).T).tolist() == [sorted(set(rows)).index(row) for row in rows]


def test_areas_and_volumes_are_named_within_their_patient():
    scans = pd.DataFrame({"patient": list("aaab"), "area": list("1121"), "volume": list("xyzx")})
    units = units_by_level(scans)
    assert units["volume"].tolist() == [0, 1, 2, 3]
    assert units["area"].tolist() == [0, 0, 2, 3]
    labels = np.array([0, 0, 1, 1])
    assert has_one_label(units["area"], labels)
    assert not has_one_label(units["patient"], labels)
    scores = np.array([[0.2], [np.nan], [0.4], [0.9]])
    np.testing.assert_allclose(mean_by_unit(scores, units["patient"]), [[0.3], [0.9]])


def score_table(role, patients, labels, scores):
    scores = np.array(scores)
    rows = {"seed": 0, "fold": 0, "role": role, "level": "bscan", "unit": range(len(scores))}
    columns = {"p0": 1 - scores, "p1": scores, "plain0": 1 - scores, "plain1": scores}
    return pd.DataFrame(rows | {"patient": patients, "label": labels} | columns)


def judged(*sides):
    return results_by_level(decisions(pd.concat(sides), [1]), [1])["bscan"]


def test_thresholds_ignore_the_test_rows():
    val = score_table("val", [0, 1], [0, 1], [0.7, 0.9])
    tests = (score_table("test", [2, 3], labels, [0.1, 0.6]) for labels in ([0, 1], [1, 0]))
    first, second = (decisions(pd.concat([val, test]), [1]) for test in tests)
    assert first["p_threshold"].tolist() == second["p_threshold"].tolist()
    assert first["p_threshold"].iloc[0] == pytest.approx(1 / (1 + 4 ** (-2 / 12)))


def test_a_patient_with_many_frames_counts_once():
    val = score_table("val", [0, 1], [0, 1], [0.2, 0.8])
    test = score_table(
        "test", [2] * 9 + [3, 4, 5], [1] * 10 + [0, 0], [0.9] * 9 + [0.1, 0.1, np.nan]
    )
    table = metric_table(judged(val, test))
    row = table[(table["metric"] == "sensitivity") & (table["class"] == 1)].iloc[0]
    assert (row["value"], row["value_unweighted"]) == pytest.approx((0.5, 0.9))
    assert (row["units"], row["patients"], row["unscored"]) == (11, 3, 1)
    assert (row["right"], row["out_of"]) == (9, 10)


@pytest.mark.parametrize(("cleared", "met"), [(15, False), (30, True)])
def test_pivi_needs_enough_cleared_test_patients_at_a_threshold_from_validation(cleared, met):
    val = score_table("val", range(4), [0, 1, 0, 1], [0.1, 0.3, 0.4, 0.9])
    scores, labels = [0.15] * cleared + [0.25] * 10, [0] * cleared + [0, 1] * 5
    test = score_table("test", range(4, 14 + cleared), labels, scores)
    row = operating_point_table(judged(val, test)).set_index("point").loc["npv90"]
    assert (row["median_threshold"], row["npv"], row["pivi_met"]) == (pytest.approx(0.2), 1, met)
    assert (row["cleared"], row["prevalence"]) == pytest.approx(np.array([cleared, 5]) / len(test))


def test_validation_without_disease_clears_nobody():
    test = score_table("test", [2, 3], [0, 1], [0.0, 0.9])
    table = operating_point_table(judged(score_table("val", [0, 1], [0, 0], [0.2, 0.3]), test))
    assert table.set_index("point").loc["npv90", ["cleared", "pivi_met"]].tolist() == [0, False]
    assert operating_point_table(judged(test))["point"].tolist() == ["balanced_accuracy"]
