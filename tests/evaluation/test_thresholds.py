import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import balanced_accuracy_score

from octdl.evaluation.aggregation import balance_classes
from octdl.evaluation.thresholds import (
    UNSCORED,
    best_threshold,
    decide,
    validation_threshold,
)

SCORES = np.array([0.1, 0.2, 0.6, 0.4, 0.9])
DISEASED = np.array([False, False, False, True, True])


def test_worked_example():
    threshold = best_threshold(SCORES, DISEASED, balance_classes(np.ones(5), DISEASED))
    assert threshold == pytest.approx(0.3)
    assert balanced_accuracy_score(DISEASED, threshold <= SCORES) == pytest.approx(5 / 6)


@given(st.integers(0, 10**6))
def test_no_other_threshold_does_better(seed):
    rng = np.random.default_rng(seed)
    scores, weights, diseased = rng.random(12).round(1), rng.random(12), np.arange(12) < 5

    def accuracy(threshold):
        return balanced_accuracy_score(diseased, scores >= threshold, sample_weight=weights)

    best = max(map(accuracy, np.unique(scores)))
    assert accuracy(
        best_threshold(scores, diseased, balance_classes(weights, diseased))
    ) == pytest.approx(best)


@pytest.mark.parametrize("frames", [1, 50])
def test_shrinkage_counts_patients_not_frames(frames):
    repeated = (np.repeat(column, frames) for column in (SCORES, DISEASED, np.arange(5)))
    assert validation_threshold(*repeated) == pytest.approx(expit(logit(0.3) * 5 / 15))


def test_validation_with_one_class_keeps_one_half():
    assert validation_threshold(SCORES[:3], DISEASED[:3], np.arange(3)) == 0.5


def test_decisions():
    two = np.array([[0.3, 0.7], [0.2, 0.8], [np.nan, np.nan]])
    assert decide(two, positive=0, threshold=0.3).tolist() == [0, 1, UNSCORED]
    assert decide(np.array([[0.2, 0.5, 0.3]]), positive=2, threshold=np.nan).tolist() == [1]
