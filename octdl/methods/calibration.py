"""Turning held-out logits into probabilities for equally common classes."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from octdl.evaluation.aggregation import balanced_weights

_PRIOR_PATIENTS = 1.0  # the pull towards changing nothing, which matters only with few patients
_MIN_PROBABILITY = 1e-6
_MIN_SCALE = 0.05  # so that scores keep their order even if they seem useless


class LogitScaling(NamedTuple):
    scale: float
    offsets: np.ndarray
    loss: float = np.nan
    """The balanced cross-entropy that it reaches."""

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        return softmax(self.scale * log_of(probabilities) + self.offsets, axis=-1)


def log_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def fit_scaling(logits: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> LogitScaling:
    """Find the scale and offsets with the best balanced likelihood, if every class is present."""
    from scipy.optimize import minimize  # which scoring should not wait for

    class_count = logits.shape[1]
    unchanged = np.r_[1.0, np.zeros(class_count)]
    if len(np.unique(labels)) < class_count:
        return LogitScaling(1.0, unchanged[1:], np.inf)
    weights, pull = balanced_weights(patients, labels), _PRIOR_PATIENTS / len(np.unique(patients))

    def loss(values: np.ndarray) -> float:
        logs = log_softmax(values[0] * logits + values[1:], axis=1)[np.arange(len(labels)), labels]
        return pull * np.sum((values - unchanged) ** 2) - weights @ logs

    best = minimize(loss, unchanged, bounds=[(_MIN_SCALE, None), *[(None, None)] * class_count])
    return LogitScaling(float(best.x[0]), best.x[1:], best.fun)
