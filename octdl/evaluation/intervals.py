"""95% intervals with the patient as the unit. `docs/statistics.md` gives the formulas."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from octdl.evaluation import metrics
from octdl.evaluation.aggregation import group_ids
from octdl.evaluation.metrics import OVERALL, Key, class_totals, metrics_from_sums, nanmean
from octdl.evaluation.outcomes import Outcomes

ALPHA = 0.05
OVERLAP = 1.5
"""The jackknife variance is scaled by this factor, because folds share training patients."""

# Near chance the variance is larger still, as patients who help each other in training do so in
# both directions. The factor falls to OVERLAP at this many standard errors above chance.
_OVERLAP_AT_CHANCE, _CLEAR_OF_CHANCE = 2.75, 6


@dataclass(frozen=True)
class Estimate:
    value: float
    leave_one_out: np.ndarray
    """The value when each patient in turn is deleted from all seeds."""
    size: float
    """The effective number of patients behind the value."""
    overlap: float = OVERLAP
    size_cap: float = np.inf
    """A cap on `size` for the interval, for when a single patient can move the value far."""

    def with_interval(self) -> dict[str, float]:
        variance = self.overlap * jackknife_variance(self.leave_one_out)
        low, high = interval(self.value, variance, min(self.size, self.size_cap))
        return {"value": self.value, "low": float(low), "high": float(high)}


def estimates(outcomes: Outcomes) -> dict[Key, Estimate]:
    """Estimate every metric as the mean over seeds, with the jackknife values for its interval."""
    weights, seed, patient = outcomes.weights, outcomes.seed_number, outcomes.patient_number
    shape = seed.max() + 1, patient.max() + 1
    groups, count = seed * shape[1] + patient, shape[0] * shape[1]

    by_patient = metrics.decision_sums(outcomes, weights, groups, count)
    by_patient["auc"] = metrics.pair_sums(outcomes, weights, outcomes.ranking, groups, count)
    by_patient = {name: sums.reshape(2, *shape, -1) for name, sums in by_patient.items()}
    totals = metrics.sums_by(outcomes, weights, seed)
    by_seed = metrics_from_sums(totals)
    leave_one_out = metrics_from_sums({k: totals[k][:, :, None] - x for k, x in by_patient.items()})

    sizes = {name: effective_size(sums[1].sum(axis=0)) for name, sums in by_patient.items()}
    in_pairs = _weight_in_pairs(outcomes)
    sizes["balanced_accuracy"] = _size_of_mean(by_patient["sensitivity"][1].sum(axis=0))
    sizes["auc"] = _size_of_mean(in_pairs)
    result = {}
    for (name, c), values in by_seed.items():
        value, replicates = float(nanmean(values)), nanmean(leave_one_out[name, c], axis=0)
        replicates = np.where(np.isnan(replicates), value, replicates)
        result[name, c] = Estimate(value, replicates, float(sizes[name][c or 0]))
    # One patient of the rarest class is in a large share of the pairs, and may be an outlier.
    if len(by_class := effective_size(in_pairs[:, in_pairs.any(axis=0)])):
        size_cap = len(by_class) / 2 * by_class.min()
        result["auc", None] = replace(result["auc", None], size_cap=size_cap)
    overlap = _overlap_factor(result["balanced_accuracy", None], len(np.unique(outcomes.label)))
    return result | {(name, None): replace(result[name, None], overlap=overlap) for name in OVERALL}


def jackknife_variance(leave_one_out: np.ndarray) -> float:
    return float((len(leave_one_out) - 1) * leave_one_out.var())


def interval(value: ArrayLike, variance: ArrayLike, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval of a share whose `variance` was estimated from `size` patients.

    Two imaginary half-patients, one always right and one always wrong, keep a perfect record from
    giving an interval of no width.
    """
    value = np.asarray(value)
    mean = (size * value + 0.5) / (size + 1)
    spread = size**2 * np.asarray(variance) + size * (value - mean) ** 2
    spread = (spread + (mean**2 + (1 - mean) ** 2) / 2) / ((size + 1) * (size + 2))
    strength = np.maximum(mean * (1 - mean) / spread - 1, 1)
    low, high = (
        betaincinv(mean * strength, (1 - mean) * strength, share)
        for share in (ALPHA / 2, 1 - ALPHA / 2)
    )
    # Where an imaginary half-patient outweighs the real ones, it may not rule out 0 or 1.
    low = np.where(size * value <= 0.5, 0, np.minimum(low, value))
    return low, np.where(size * (1 - value) <= 0.5, 1, np.maximum(high, value))


def _overlap_factor(balanced: Estimate, class_count: int) -> float:
    if np.isnan(balanced.value):
        return OVERLAP
    error = np.sqrt(jackknife_variance(balanced.leave_one_out) + 1 / balanced.size**2)
    z = (balanced.value - 1 / class_count) / error
    return float(np.interp(z, [0, _CLEAR_OF_CHANCE], [_OVERLAP_AT_CHANCE, OVERLAP]))


def effective_size(weights: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size for each column of `[patient, class]`, or 0 if empty."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), np.finfo(float).tiny)


def _size_of_mean(weights: np.ndarray) -> np.ndarray:
    """Return the effective size of an unweighted mean over the classes of `[patient, class]`.

    A patient with sites of two classes is still one patient.
    """
    present = weights[:, weights.any(axis=0)]
    return effective_size((present / present.sum(axis=0)).sum(axis=1, keepdims=True))


def _weight_in_pairs(outcomes: Outcomes) -> np.ndarray:
    """Return the weight `[patient, class]` in AUC's pairs, which need another patient and class."""
    label, patient, ranking = outcomes.label, outcomes.patient_number, outcomes.ranking

    def sum_by(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return class_totals(groups, label, weights, (groups.max() + 1, outcomes.class_count))

    def other_classes_weight(groups: np.ndarray) -> np.ndarray:
        totals = sum_by(groups, outcomes.weights)
        return (totals.sum(axis=1, keepdims=True) - totals)[groups, label]

    partners = other_classes_weight(ranking) - other_classes_weight(group_ids(ranking, patient))
    return sum_by(patient, outcomes.weights * partners.round(9))
