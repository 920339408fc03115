"""From scores to decisions. Thresholds see validation data only."""

import numpy as np
from scipy.special import expit, logit

from octdl.evaluation.aggregation import patient_weights

UNSCORED = -1

_SHRINKAGE_PATIENTS = 10  # with this many validation patients, a threshold moves half-way
_EPSILON = 1e-7  # keeps logits finite


def best_threshold(scores: np.ndarray, diseased: np.ndarray, weights: np.ndarray) -> float:
    """The lowest threshold with the best balanced accuracy. Scores at or above it are disease.

    The candidates are the midpoints of the distinct scores, and both extremes.
    """
    distinct, rank = np.unique(scores, return_inverse=True)

    def share_below(members: np.ndarray) -> np.ndarray:
        counts = np.bincount(rank[members], weights[members], len(distinct))
        return np.append(0, counts.cumsum()) / counts.sum()

    youden = share_below(~diseased) - share_below(diseased)
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    candidates = np.r_[distinct[0], midpoints, np.nextafter(distinct[-1], np.inf)]
    return float(candidates[youden.round(12).argmax()])


def validation_threshold(scores: np.ndarray, diseased: np.ndarray, patients: np.ndarray) -> float:
    """The best threshold on probabilities, shrunk towards 0.5 the fewer patients there are."""
    scored = ~np.isnan(scores)
    scores, diseased, patients = scores[scored], diseased[scored], patients[scored]
    if diseased.all() or not diseased.any():
        return 0.5
    tuned = best_threshold(scores, diseased, patient_weights(patients, diseased))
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
