"""Metrics of test decisions. A metric that the data leave undefined is NaN."""

import numpy as np
from sklearn.metrics import roc_auc_score

Metrics = dict[tuple[str, int | None], float]
"""Values by metric name and class; the class is None for a metric over all classes."""


def metrics(
    labels: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray,
) -> Metrics:
    """All metrics of one seed's test rows. Per-class ones judge that class against the rest."""
    class_count = probabilities.shape[1]
    confusion = np.zeros((class_count, class_count))
    np.add.at(confusion, (labels, predicted), weights)
    total, hits = confusion.sum(), confusion.diagonal()
    actual, called = confusion.sum(axis=1), confusion.sum(axis=0)
    rejections = np.array(
        [np.delete(np.delete(confusion, c, 0), c, 1).sum() for c in range(class_count)]
    )
    with np.errstate(invalid="ignore"):
        per_class = {
            "sensitivity": hits / actual,
            "specificity": rejections / (rejections + (called - hits)),
            "ppv": hits / called,
            "npv": rejections / (rejections + (actual - hits)),
        }
        accuracy = hits.sum() / total
    present = np.flatnonzero(actual)
    aucs = [auc_within_folds(labels == c, probabilities[:, c], folds, weights) for c in present]
    comparable = len(present) > 1
    overall = {
        "balanced_accuracy": per_class["sensitivity"][present].mean() if comparable else np.nan,
        "accuracy": accuracy,
        "auc": np.mean(aucs) if comparable else np.nan,
    }
    values: Metrics = {(name, None): float(value) for name, value in overall.items()}
    for name, by_class in per_class.items():
        values |= {(name, c): float(value) for c, value in enumerate(by_class)}
    return values


def auc_within_folds(
    members: np.ndarray, scores: np.ndarray, folds: np.ndarray, weights: np.ndarray
) -> float:
    """The folds' AUCs, weighted by their positive-negative pairs.

    Each fold has its own model, so ranking scores across folds would bias the AUC.
    """
    aucs, pairs = [], []
    for fold in np.unique(folds):
        inside = folds == fold
        count = weights[inside & members].sum() * weights[inside & ~members].sum()
        if count > 0:
            pairs.append(count)
            aucs.append(
                roc_auc_score(members[inside], scores[inside], sample_weight=weights[inside])
            )
    return float(np.average(aucs, weights=pairs)) if pairs else np.nan
