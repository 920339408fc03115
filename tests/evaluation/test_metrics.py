import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from octdl.evaluation.aggregation import has_one_label, mean_by_unit, units_by_level
from octdl.evaluation.metrics import auc_within_folds, metrics
from octdl.evaluation.tables import decisions, metric_table


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_metrics_match_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    labels = np.arange(40) % class_count
    predicted, weights = rng.permutation(labels), rng.random(40)
    probabilities = rng.dirichlet(np.ones(class_count), 40)
    ours = metrics(labels, predicted, probabilities, np.zeros(40), weights)
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    sick, called = labels == 1, predicted == 1
    for key, function, arguments in [
        (("balanced_accuracy", None), reference.balanced_accuracy_score, (labels, predicted)),
        (("accuracy", None), reference.accuracy_score, (labels, predicted)),
        (("sensitivity", 1), reference.recall_score, (sick, called)),
        (("specificity", 1), reference.recall_score, (~sick, ~called)),
        (("ppv", 1), reference.precision_score, (sick, called)),
        (("npv", 1), reference.precision_score, (~sick, ~called)),
    ]:
        assert ours[key] == pytest.approx(function(*arguments, sample_weight=weights))
    auc = reference.roc_auc_score(labels, scores, sample_weight=weights, multi_class="ovr")
    assert ours["auc", None] == pytest.approx(auc)


def test_auc_compares_scores_within_folds_only():
    members = np.array([0, 1, 0, 0, 1, 1, 1], bool)
    scores = np.array([0.2, 0.1, 0.7, 0.8, 0.9, 0.95, 0.0])
    folds = np.array([0, 0, 1, 1, 1, 1, 2])  # 1 pair wrong, 4 pairs right, no pairs
    assert auc_within_folds(members, scores, folds, np.ones(7)) == pytest.approx(4 / 5)


def test_one_class_leaves_auc_undefined():
    zeros = np.zeros(3, int)
    values = metrics(zeros, zeros, np.full((3, 2), 0.5), zeros, np.ones(3))
    assert np.isnan(
        [values["auc", None], values["balanced_accuracy", None], values["ppv", 1]]
    ).all()
    assert values["accuracy", None] == 1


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


def test_thresholds_ignore_the_test_rows():
    val = score_table("val", [0, 1], [0, 1], [0.7, 0.9])
    tests = (score_table("test", [2, 3], labels, [0.1, 0.6]) for labels in ([0, 1], [1, 0]))
    first, second = (decisions(pd.concat([val, test]), positive=1) for test in tests)
    assert first["p_threshold"].tolist() == second["p_threshold"].tolist()
    assert first["p_threshold"][0] == pytest.approx(1 / (1 + 4 ** (-2 / 12)))


def test_a_patient_with_many_frames_counts_once():
    val = score_table("val", [0, 1], [0, 1], [0.2, 0.8])
    test = score_table(
        "test", [2] * 9 + [3, 4, 5], [1] * 10 + [0, 0], [0.9] * 9 + [0.1, 0.1, np.nan]
    )
    table = metric_table(decisions(pd.concat([val, test]), positive=1))
    row = table[(table["metric"] == "sensitivity") & (table["class"] == 1)].iloc[0]
    assert (row["value"], row["value_unweighted"]) == pytest.approx((0.5, 0.9))
    assert (row["units"], row["patients"], row["unscored"]) == (11, 3, 1)
