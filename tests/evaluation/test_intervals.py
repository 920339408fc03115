from dataclasses import replace

import check_intervals
import numpy as np
import pytest
from helpers import outcomes
from hypothesis import given, settings
from hypothesis import strategies as st

from octdl.evaluation.intervals import estimates
from octdl.evaluation.outcomes import concatenate


def intervals(x):
    return np.array([list(estimate.with_interval().values()) for estimate in estimates(x).values()])


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(2, 4), st.booleans())
def test_the_jackknife_equals_deleting_each_patient(seed, classes, pool_auc):
    x = replace(outcomes(seed, classes=classes), pool_auc=pool_auc)
    whole = estimates(x)
    for patient in range(12):
        for key, left in estimates(x.take(x.patient != patient)).items():
            expected = whole[key].value if np.isnan(left.value) else left.value
            assert whole[key].leave_one_out[patient] == pytest.approx(expected, nan_ok=True)


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(2, 4), st.floats(-5, 9))
def test_an_interval_holds_its_value_and_has_width(seed, patients, classes, skill):
    found = intervals(outcomes(seed, patients=patients, classes=classes, skill=skill))
    value, low, high = found[~np.isnan(found[:, 0])].T
    assert ((low >= 0) & (low <= value) & (value <= high) & (high <= 1) & (low < high)).all()


def test_twelve_right_of_twelve_is_not_certain():
    found = estimates(outcomes(skill=50, most_frames=1))["accuracy", None].with_interval()
    assert found == pytest.approx({"value": 1, "low": 0.81, "high": 1}, abs=0.005)


def test_more_frames_or_seeds_of_the_same_patients_narrow_nothing():
    x = outcomes(seeds=1)
    for copies in ([x] * 5, [replace(x, seed=x.seed + seed) for seed in range(5)]):
        np.testing.assert_allclose(intervals(concatenate(copies)), intervals(x))


def test_a_short_simulation_is_covered_by_patient_and_not_by_image():
    cells = check_intervals.simulate(12, 2, "kfold", range(25), ["useless", "middling"])
    covered = cells["covered"].groupby("metric").mean()
    assert covered.pop("image_bootstrap") < 0.5 < 0.93 < covered.mean()


def test_equal_methods_rarely_differ_in_accuracy_when_the_disease_is_rare():
    cells = check_intervals.simulate(40, 2, "kfold", range(40), ["weak"], case="rare")
    assert cells["different"].groupby("metric").mean()["accuracy"] < 0.08
