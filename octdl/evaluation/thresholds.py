"""Choose and apply decision thresholds. No threshold is chosen on test data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from octdl.evaluation.aggregation import balanced_weights, patient_weights

UNSCORED = -1
PIVI_NPV = 0.9
"""The NPV that a test needs before a polyp that it clears may be left in place."""

_SHRINKAGE_PATIENTS = 10  # with this many validation patients, a threshold moves half-way
_EPSILON = 1e-7  # this margin keeps logits finite


def best_threshold(scores: np.ndarray, diseased: np.ndarray, weights: np.ndarray) -> float:
    """Return the lowest threshold of best weighted accuracy. Scores at or above it are disease.

    The candidates are the midpoints of the distinct scores, and both extremes.
    """
    candidates, gains = _sums_below(scores, np.where(diseased, -weights, weights) / weights.sum())
    return float(candidates[gains.argmax()])


def validation_threshold(
    scores: np.ndarray, diseased: np.ndarray, patients: np.ndarray, shrink: bool = True
) -> float:
    """Return the threshold of best balanced accuracy, shrunk towards 0.5 if patients are few."""
    scored = ~np.isnan(scores)
    scores, diseased, patients = scores[scored], diseased[scored], patients[scored]
    if diseased.all() or not diseased.any():
        return 0.5
    tuned = best_threshold(scores, diseased, balanced_weights(patients, diseased))
    if not shrink:
        return tuned
    count = len(np.unique(patients))
    shrinkage = count / (count + _SHRINKAGE_PATIENTS)
    return float(expit(shrinkage * logit(np.clip(tuned, _EPSILON, 1 - _EPSILON))))


def clearing_threshold(scores: np.ndarray, diseased: np.ndarray, patients: np.ndarray) -> float:
    """Return the highest threshold with an NPV of at least 90%, or else 0, which clears nobody.

    Without a diseased case any threshold would pass, so the result is 0 then too.
    """
    scored = ~np.isnan(scores)
    scores, diseased, patients = scores[scored], diseased[scored], patients[scored]
    if not diseased.any():
        return 0.0
    surplus = patient_weights(patients, diseased) * (~diseased - PIVI_NPV)
    candidates, totals = _sums_below(scores, surplus)
    return float(candidates[1:][totals[1:] >= 0].max(initial=0))


def thresholded_class(disease: Sequence[int], class_count: int) -> int:
    """Return the class whose score is thresholded: the only disease class, or else the last."""
    return disease[0] if len(disease) == 1 else class_count - 1


def positive_classes(disease: list[int], class_count: int) -> list[int]:
    """Return the classes whose probabilities are summed into the disease score."""
    return disease or [thresholded_class(disease, class_count)]


def decide(probabilities: np.ndarray, positive: int, threshold: ArrayLike) -> np.ndarray:
    """Predict each row's class: by the threshold for two classes, else the most probable one."""
    if probabilities.shape[1] == 2:
        diseased = probabilities[:, positive] >= np.asarray(threshold)
        predicted = np.where(diseased, positive, 1 - positive)
    else:
        predicted = probabilities.argmax(axis=1)
    return np.where(np.isnan(probabilities[:, 0]), UNSCORED, predicted)


def _sums_below(scores: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate thresholds, and the sum of `values` over the rows below each."""
    distinct, rank = np.unique(scores, return_inverse=True)
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    candidates = np.r_[distinct[0], midpoints, np.nextafter(distinct[-1], np.inf)]
    return candidates, np.append(0, np.bincount(rank, values).cumsum()).round(12)
