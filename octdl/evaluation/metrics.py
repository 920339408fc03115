"""Metrics, each a ratio of sums over rows. One that the data leave undefined is NaN.

Sums can be split by fit or by patient and subtracted again, so leaving out every patient in turn
costs no more than one pass.
"""

import numpy as np

from octdl.evaluation.aggregation import group_ids
from octdl.evaluation.outcomes import Outcomes

Key = tuple[str, int | None]
"""A metric's name and its class. The class is None for a metric over all classes."""

Sums = dict[str, np.ndarray]
"""Each ratio's name maps to an array `[numerator or denominator, group, class]`."""

OVERALL = ("balanced_accuracy", "accuracy", "auc")
PER_CLASS = ("sensitivity", "specificity", "ppv", "npv")

_NEGLIGIBLE_WEIGHT = 1e-9  # subtracting a sum's parts from it leaves this much rounding error


def per_class_metrics(class_count: int) -> tuple[str, ...]:
    """With two classes, the accuracy of one against the rest is the plain accuracy."""
    return (*PER_CLASS, "class_accuracy") if class_count > 2 else PER_CLASS


def metrics_by_group(
    outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray
) -> dict[Key, np.ndarray]:
    """Compute every metric within each of the numbered `groups`, which are seeds or fits."""
    return metrics_from_sums(sums_by(outcomes, weights, groups))


def sums_by(outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray) -> Sums:
    """Compute each group's sums. AUC counts the pairs within one group and one ranking."""
    count = groups.max() + 1
    pairs = pair_sums(outcomes, weights, group_ids(groups, outcomes.ranking), groups, count)
    return decision_sums(outcomes, weights, groups, count) | {"auc": pairs / 2}


def metrics_from_sums(sums: Sums) -> dict[Key, np.ndarray]:
    ratios = {name: _ratio(*parts) for name, parts in sums.items()}
    has_two_classes = np.isfinite(ratios["sensitivity"]).sum(axis=-1) > 1
    balanced = np.where(has_two_classes, nanmean(ratios["sensitivity"]), np.nan)
    values: dict[Key, np.ndarray] = {("balanced_accuracy", None): balanced}
    values |= {(name, None): nanmean(ratios[name]) for name in ("accuracy", "auc", "brier")}
    for name in (*PER_CLASS, "class_accuracy", "predicted_share"):
        values |= {(name, c): ratios[name][..., c] for c in range(ratios[name].shape[-1])}
    return values


def decision_sums(outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray, count: int) -> Sums:
    """Compute the sums of all metrics but AUC. Per-class metrics are one against the rest."""
    label, probabilities = outcomes.label, outcomes.probabilities
    shape = count, outcomes.class_count
    actual = class_totals(groups, label, weights, shape)
    predicted = class_totals(groups, outcomes.predicted, weights, shape)
    true_positives = class_totals(groups, label, weights * (label == outcomes.predicted), shape)
    total = actual.sum(axis=1, keepdims=True)
    true_negatives = total - actual - predicted + true_positives
    true_score = probabilities[np.arange(len(label)), label]
    # Half of Brier's sum over classes runs from 0 to 1, and for two classes is the usual score.
    squared_error = (np.einsum("ij,ij->i", probabilities, probabilities) + 1) / 2 - true_score
    parts = {
        "accuracy": (true_positives.sum(axis=1, keepdims=True), total),
        "brier": (np.bincount(groups, weights * squared_error, count)[:, None], total),
        "sensitivity": (true_positives, actual),
        "specificity": (true_negatives, total - actual),
        "ppv": (true_positives, predicted),
        "npv": (true_negatives, total - predicted),
        "class_accuracy": (true_positives + true_negatives, np.broadcast_to(total, shape)),
        "predicted_share": (predicted, np.broadcast_to(total, predicted.shape)),
    }
    return {name: np.stack(pair) for name, pair in parts.items()}


def pair_sums(
    outcomes: Outcomes, weights: np.ndarray, within: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """Return the weight of correctly ordered pairs and of all pairs, `[2, group, contrast]`.

    A pair is a member and a non-member of a class, from two patients, that share a number in
    `within`. It is counted at both its ends, and a tie is half correct. Two sites of one patient
    are no pair: they share the patient's traits, which makes them easier to order.
    """
    sums = _all_pair_sums(outcomes, weights, within, groups, count)
    if outcomes.has_paired_sites:
        same_patient = group_ids(within, outcomes.patient)
        sums -= _all_pair_sums(outcomes, weights, same_patient, groups, count)
    return sums


def _all_pair_sums(
    outcomes: Outcomes, weights: np.ndarray, within: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    sums = np.empty((2, count, len(outcomes.contrasts)))
    for index, c in enumerate(outcomes.contrasts):
        member = outcomes.label == c
        places, place = np.unique(within * len(member) + outcomes.ranks[c], return_inverse=True)
        block = places // len(member)
        below, total = [], []
        for side in (~member, member):
            tied = np.bincount(place, weights * side)
            in_block = np.bincount(block, tied)
            below.append((tied.cumsum() - tied / 2 - (in_block.cumsum() - in_block)[block])[place])
            total.append(in_block[within])
        ordered = np.where(member, below[0], total[1] - below[1])
        for part, partners in enumerate((ordered, np.where(member, *total))):
            sums[part, :, index] = np.bincount(groups, weights * partners, count)
    return sums


def class_totals(
    groups: np.ndarray, classes: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Sum the rows' weights into an array `[group, class]` of the given shape."""
    return np.bincount(groups * shape[1] + classes, weights, shape[0] * shape[1]).reshape(shape)


def nanmean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean of the values that are not NaN. Unlike NumPy's, it never warns."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    defined = np.where(denominator > _NEGLIGIBLE_WEIGHT, denominator, np.nan)
    return (numerator / defined).clip(0, 1).round(12)
