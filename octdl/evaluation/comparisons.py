"""Compare methods that were tested on the same patients."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from octdl.evaluation.aggregation import group_ids, patient_weights
from octdl.evaluation.intervals import ALPHA, Estimate, estimates, jackknife_variance
from octdl.evaluation.metrics import OVERALL, Key, metrics_by_group
from octdl.evaluation.outcomes import Outcomes

COLUMNS = (
    *("method", "against", "level", "metric", "difference", "low", "high", "p"),
    *("p_uncorrected", "comparisons", "patients", "fits"),
)


@dataclass(frozen=True)
class Performance:
    """Outcomes with their metrics, which are cached for repeated comparisons."""

    outcomes: Outcomes

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        return estimates(self.outcomes)

    @cached_property
    def by_fit(self) -> dict[Key, np.ndarray]:
        """Each metric's value in every fit, in the order of `fits`."""
        outcomes, fit = self.outcomes, self.outcomes.fit_number
        weights = patient_weights(group_ids(fit, outcomes.patient), outcomes.label)
        return metrics_by_group(outcomes, weights, fit)

    @cached_property
    def fits(self) -> pd.MultiIndex:
        first = np.unique(self.outcomes.fit_number, return_index=True)[1]
        seeds, folds = self.outcomes.seed[first], self.outcomes.fold[first]
        return pd.MultiIndex.from_arrays([seeds, folds], names=["seed", "fold"])


@dataclass(frozen=True)
class Difference:
    """A paired difference, with the standard error and degrees of freedom for its t-test."""

    value: float
    error: float
    degrees_of_freedom: float

    @classmethod
    def between(cls, first: Performance, second: Performance, metric: str) -> "Difference":
        """Compute `first` minus `second` in a metric. Both must hold the same rows."""
        a, b = first.estimates[metric, None], second.estimates[metric, None]
        size, sampling = max(a.size, 2), jackknife_variance(a.leave_one_out - b.leave_one_out)
        variance, degrees = max(a.overlap, b.overlap) * sampling + 1 / size**2, size - 1
        # The jackknife over patients misses the variance of training, which shows between fits.
        gaps = first.by_fit[metric, None] - second.by_fit[metric, None]
        defined, seeds = gaps[~np.isnan(gaps)], first.fits.levshape[0]
        if len(defined) > max(len(gaps) / 2, 1):
            folds = len(defined) / seeds  # more seeds bring no more patients
            if (training := defined.var(ddof=1) / folds - sampling) > 0:
                variance += training
                satterthwaite = (max(folds, seeds) - 1) * (variance / training) ** 2
                degrees = min(degrees, satterthwaite)
        if metric == "accuracy":
            # A rare class weighs little in accuracy, but its few patients shape every model.
            balanced = cls.between(first, second, "balanced_accuracy")
            if balanced.error**2 > variance:
                return replace(balanced, value=a.value - b.value)
        return cls(a.value - b.value, np.sqrt(variance), degrees)

    @property
    def p(self) -> float:
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.error))

    def interval(self, alpha: float) -> tuple[float, float]:
        half_width = self.error * stdtrit(self.degrees_of_freedom, 1 - alpha / 2)
        return max(self.value - half_width, -1.0), min(self.value + half_width, 1.0)


def comparison_table(methods: Mapping[str, Performance], level: str) -> pd.DataFrame:
    """Tabulate each pair's differences, corrected for the number of pairs with that metric."""
    families: dict[str, list[tuple[Difference, dict[str, object]]]] = {x: [] for x in OVERALL}
    for (name, first), (other, second) in combinations(methods.items(), 2):
        first, second = _align_rows(first, second)
        for metric in OVERALL if len(first.outcomes) else ():
            difference = Difference.between(first, second, metric)
            if not (np.isnan(difference.value) or (metric == "auc" and first.outcomes.pool_auc)):
                counts = first.outcomes.patient_number.max() + 1, len(first.fits)
                row = {"method": name, "against": other, "patients": counts[0], "fits": counts[1]}
                families[metric].append((difference, row))
    rows = []
    for metric, family in families.items():
        corrected = holm(np.array([difference.p for difference, _ in family]))
        for (difference, row), p in zip(family, corrected, strict=True):
            low, high = difference.interval(ALPHA / len(family))
            row |= {"level": level, "metric": metric, "comparisons": len(family), "p": p}
            row |= {"difference": difference.value, "low": low, "high": high}
            rows.append(row | {"p_uncorrected": difference.p})
    return pd.DataFrame(rows, columns=list(COLUMNS))


def holm(p: np.ndarray) -> np.ndarray:
    order = p.argsort()
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return corrected.clip(max=1)


def sum_of_ranking_differences(by_fit: pd.DataFrame) -> pd.Series:
    """Return how far each column's ranking of the rows is from the ranking by row maximum."""
    shared = by_fit.dropna()
    distances = shared.rank().sub(shared.max(axis=1).rank(), axis=0).abs().sum()
    return distances if min(shared.shape) > 1 else distances * np.nan


def best_on_validation(validation: Mapping[str, Performance]) -> pd.Series:
    """Return the method with the best balanced validation accuracy for each seed and fold.

    Ties are common with few patients. They are broken by AUC and then by the Brier score.
    """
    criteria = {"balanced_accuracy": False, "auc": False, "brier": True}  # True if lower is better
    candidates = pd.concat(
        pd.DataFrame({key: x.by_fit[key, None] for key in criteria}, x.fits).assign(method=method)
        for method, x in validation.items()
    )
    ranked = candidates.sort_values(list(criteria), ascending=list(criteria.values()))
    return ranked["method"].groupby(level=["seed", "fold"]).first()


def _align_rows(first: Performance, second: Performance) -> tuple[Performance, Performance]:
    """Restrict two results to the fits that both have run and the units that both have scored."""
    a, b = first.outcomes, second.outcomes
    keys = [(getattr(a, name), getattr(b, name)) for name in ("seed", "fold", "unit")]
    if all(np.array_equal(*pair) for pair in keys):
        return first, second
    rows = group_ids(*map(np.concatenate, keys))
    _, in_a, in_b = np.intersect1d(rows[: len(a)], rows[len(a) :], True, return_indices=True)
    return Performance(a.take(in_a)), Performance(b.take(in_b))
