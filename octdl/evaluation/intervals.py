"""95% intervals with the patient as the unit. `docs/statistics.md` gives the formulas."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from octdl.evaluation.aggregation import numbered
from octdl.evaluation.metrics import (
    OVERALL,
    Key,
    decision_sums,
    mean_defined,
    pair_sums,
    summing,
    sums_by,
    values_of,
)
from octdl.evaluation.outcomes import Outcomes

ALPHA = 0.05
OVERLAP = 1.5
"""Folds share training patients, so a cross-validated figure varies more than a jackknife sees."""

# Near chance, patients who help each other in training do so in both directions, and it varies
# more still. The factor falls to OVERLAP at this many standard errors above chance.
_OVERLAP_AT_CHANCE, _CLEAR_OF_CHANCE = 2.75, 6


@dataclass(frozen=True)
class Estimate:
    value: float
    without: np.ndarray
    """The value when each patient in turn is deleted from all seeds."""
    size: float
    """The effective number of patients behind the value."""
    overlap: float = OVERLAP
    least_size: float = np.inf
    """A smaller size for the interval, where a single patient can move the value further."""

    def with_interval(self) -> dict[str, float]:
        variance = self.overlap * jackknife_variance(self.without)
        low, high = interval(self.value, variance, min(self.size, self.least_size))
        return {"value": self.value, "low": float(low), "high": float(high)}


def estimates(outcomes: Outcomes) -> dict[Key, Estimate]:
    """Every metric as the mean of its seeds' values, with what its interval needs."""
    weights, seed, patient = outcomes.weights, outcomes.seed_number, outcomes.patient_number
    shape = seed.max() + 1, patient.max() + 1
    groups, count = seed * shape[1] + patient, shape[0] * shape[1]

    own = decision_sums(outcomes, weights, groups, count)
    own["auc"] = pair_sums(outcomes, weights, outcomes.ranking, groups, count)
    own = {name: sums.reshape(2, *shape, -1) for name, sums in own.items()}
    whole = sums_by(outcomes, weights, seed)
    by_seed = values_of(whole)
    without = values_of({name: whole[name][:, :, None] - own[name] for name in own})

    sizes = {name: effective_size(sums[1].sum(axis=0)) for name, sums in own.items()}
    in_pairs = _weight_in_pairs(outcomes)
    sizes["balanced_accuracy"] = _size_of_mean(own["sensitivity"][1].sum(axis=0))
    sizes["auc"] = _size_of_mean(in_pairs)
    result = {}
    for (name, c), values in by_seed.items():
        value, left = float(mean_defined(values)), mean_defined(without[name, c], axis=0)
        size = float(sizes[name][c or 0])
        result[name, c] = Estimate(value, np.where(np.isnan(left), value, left), size)
    # One patient of the rarest class is in a large share of the pairs, and may be an outlier.
    if len(by_class := effective_size(in_pairs[:, in_pairs.any(axis=0)])):
        least_size = len(by_class) / 2 * by_class.min()
        result["auc", None] = replace(result["auc", None], least_size=least_size)
    overlap = _overlap(result["balanced_accuracy", None], len(np.unique(outcomes.label)))
    return result | {(name, None): replace(result[name, None], overlap=overlap) for name in OVERALL}


def jackknife_variance(without: np.ndarray) -> float:
    return float((len(without) - 1) * without.var())


def interval(value: ArrayLike, variance: ArrayLike, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The interval of a share whose sampling `variance` was estimated from `size` patients.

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


def _overlap(balanced: Estimate, class_count: int) -> float:
    if np.isnan(balanced.value):
        return OVERLAP
    error = np.sqrt(jackknife_variance(balanced.without) + 1 / balanced.size**2)
    z = (balanced.value - 1 / class_count) / error
    return float(np.interp(z, [0, _CLEAR_OF_CHANCE], [_OVERLAP_AT_CHANCE, OVERLAP]))


def effective_size(weights: np.ndarray) -> np.ndarray:
    """Kish's, for each column of `[patient, class]`. 0 for a column without weight."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), np.finfo(float).tiny)


def _size_of_mean(weights: np.ndarray) -> np.ndarray:
    """The size behind an equally weighted mean over the classes of `[patient, class]`.

    A patient with sites of two classes is still one patient.
    """
    present = weights[:, weights.any(axis=0)]
    return effective_size((present / present.sum(axis=0)).sum(axis=1, keepdims=True))


def _weight_in_pairs(outcomes: Outcomes) -> np.ndarray:
    """`[patient, class]`. A patient adds nothing to an AUC without another of another class."""
    label, patient = outcomes.label, outcomes.patient_number

    def of_other_classes(groups: np.ndarray) -> np.ndarray:
        totals = summing(groups, groups.max() + 1, outcomes.class_count)(label, outcomes.weights)
        return (totals.sum(axis=1, keepdims=True) - totals)[groups, label]

    ranking = outcomes.ranking
    partners = of_other_classes(ranking) - of_other_classes(numbered(ranking, patient))
    by_patient = summing(patient, patient.max() + 1, outcomes.class_count)
    return by_patient(label, outcomes.weights * partners.round(9))
