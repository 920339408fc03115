"""From scores to decisions. No threshold sees test data."""

import numpy as np
from scipy.special import expit, logit

from octdl.evaluation.aggregation import patient_weights

UNSCORED = -1

_SHRINKAGE_PATIENTS = 10  # with this many validation patients, a threshold moves half-way
_EPSILON = 1e-7  # keeps logits finite


def best_threshold(scores: np.ndarray, diseased: np.ndarray, weights: np.ndarray) -> float:
    """The lowest threshold with the best weighted accuracy. Scores at or above it are disease.

    The candidates are the midpoints of the distinct scores, and both extremes.
    """
    distinct, rank = np.unique(scores, return_inverse=True)
    gains = np.bincount(rank, np.where(diseased, -weights, weights)) / weights.sum()
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    candidates = np.r_[distinct[0], midpoints, np.nextafter(distinct[-1], np.inf)]
    return float(candidates[np.append(0, gains.cumsum()).round(12).argmax()])


def balanced(weights: np.ndarray, diseased: np.ndarray) -> np.ndarray:
    """Weights under which accuracy is balanced accuracy."""
    return weights / np.where(diseased, weights[diseased].sum(), weights[~diseased].sum())


def validation_threshold(scores: np.ndarray, diseased: np.ndarray, patients: np.ndarray) -> float:
    """The threshold of best balanced accuracy, shrunk towards 0.5 the fewer the patients."""
    scored = ~np.isnan(scores)
    scores, diseased, patients = scores[scored], diseased[scored], patients[scored]
    if diseased.all() or not diseased.any():
        return 0.5
    tuned = best_threshold(
        scores, diseased, balanced(patient_weights(patients, diseased), diseased)
    )
    count = len(np.unique(patients))
    shrinkage = count / (count + _SHRINKAGE_PATIENTS)
    return float(expit(shrinkage * logit(np.clip(tuned, _EPSILON, 1 - _EPSILON))))


def decide(probabilities: np.ndarray, positive: int, threshold: float) -> np.ndarray:
    """Each row's class: by the threshold for two classes, else the most probable one."""
    if probabilities.shape[1] == 2:
        predicted = np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)
    else:
        predicted = probabilities.argmax(axis=1)
    return np.where(np.isnan(probabilities[:, 0]), UNSCORED, predicted)
