"""Metrics, each a ratio of sums over rows. One that the data leave undefined is NaN.

Sums can be split by fit or by patient and subtracted again, so leaving out every patient in turn
costs no more than one pass.
"""

from collections.abc import Callable

import numpy as np

from octdl.evaluation.aggregation import numbered
from octdl.evaluation.outcomes import Outcomes

Key = tuple[str, int | None]
"""A metric's name and its class. The class is None for a metric over all classes."""

Sums = dict[str, np.ndarray]
"""For each ratio, `[numerator or denominator, group, class]`."""

OVERALL = ("balanced_accuracy", "accuracy", "auc")
PER_CLASS = ("sensitivity", "specificity", "ppv", "npv")

_NEGLIGIBLE_WEIGHT = 1e-9  # what rounding leaves when a sum's parts are subtracted from it


def values_by(outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray) -> dict[Key, np.ndarray]:
    """Every metric within each of the numbered `groups`, which are seeds or fits."""
    return values_of(sums_by(outcomes, weights, groups))


def sums_by(outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray) -> Sums:
    """The sums of each group. AUC's are of the pairs that lie within both it and one ranking."""
    count = groups.max() + 1
    pairs = pair_sums(outcomes, weights, numbered(groups, outcomes.ranking), groups, count)
    return decision_sums(outcomes, weights, groups, count) | {"auc": pairs / 2}


def values_of(sums: Sums) -> dict[Key, np.ndarray]:
    ratios = {name: _ratio(*parts) for name, parts in sums.items()}
    several = np.isfinite(ratios["sensitivity"]).sum(axis=-1) > 1
    values: dict[Key, np.ndarray] = {
        ("balanced_accuracy", None): np.where(several, mean_defined(ratios["sensitivity"]), np.nan)
    }
    values |= {(name, None): mean_defined(ratios[name]) for name in ("accuracy", "auc", "brier")}
    for name in (*PER_CLASS, "called"):
        values |= {(name, c): ratios[name][..., c] for c in range(ratios[name].shape[-1])}
    return values


def decision_sums(outcomes: Outcomes, weights: np.ndarray, groups: np.ndarray, count: int) -> Sums:
    """All but AUC's. Per-class ratios judge that class against the rest."""
    by_class = summing(groups, count, outcomes.class_count)
    label, probabilities = outcomes.label, outcomes.probabilities
    actual, called = by_class(label, weights), by_class(outcomes.predicted, weights)
    hits = by_class(label, weights * (label == outcomes.predicted))
    total = actual.sum(axis=1, keepdims=True)
    rejections = total - actual - called + hits
    own = probabilities[np.arange(len(label)), label]
    # Half of Brier's sum over classes: from 0 to 1, and for two classes the usual score.
    squared_error = (np.einsum("ij,ij->i", probabilities, probabilities) + 1) / 2 - own
    parts = {
        "accuracy": (hits.sum(axis=1, keepdims=True), total),
        "brier": (np.bincount(groups, weights * squared_error, count)[:, None], total),
        "sensitivity": (hits, actual),
        "specificity": (rejections, total - actual),
        "ppv": (hits, called),
        "npv": (rejections, total - called),
        "called": (called, np.broadcast_to(total, called.shape)),
    }
    return {name: np.stack(pair) for name, pair in parts.items()}


def pair_sums(
    outcomes: Outcomes, weights: np.ndarray, within: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """The weight of correctly ordered pairs and of all pairs, `[2, group, contrast]`.

    A pair is a member and a non-member of a class, from two patients, that share a number in
    `within`. It is counted at both its ends, and a tie is half correct. Two sites of one patient
    are no pair: they share the patient's traits, which makes them easier to order.
    """
    sums = _sums_of_any_pairs(outcomes, weights, within, groups, count)
    if outcomes.has_paired_sites:
        same_patient = numbered(within, outcomes.patient)
        sums -= _sums_of_any_pairs(outcomes, weights, same_patient, groups, count)
    return sums


def _sums_of_any_pairs(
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


def summing(groups: np.ndarray, count: int, class_count: int) -> Callable[..., np.ndarray]:
    """A function from each row's class and weight to the totals `[group, class]`."""

    def by_class(classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        totals = np.bincount(groups * class_count + classes, weights, count * class_count)
        return totals.reshape(count, class_count)

    return by_class


def mean_defined(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the values that are not NaN. NaN if there is none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    defined = np.where(denominator > _NEGLIGIBLE_WEIGHT, denominator, np.nan)
    return (numerator / defined).clip(0, 1).round(12)
