"""Turn a method's scores into decisions.

A score table has one row per fit, level and unit, with the columns `seed, fold, role, level, unit,
patient, label`, the class probabilities `p0, p1, ...`, and the same without test-time augmentation
as `plain0, plain1, ...`. Patients and labels are numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from octdl.evaluation.aggregation import LEVELS
from octdl.evaluation.comparisons import Performance
from octdl.evaluation.outcomes import Outcomes
from octdl.evaluation.thresholds import (
    UNSCORED,
    clearing_threshold,
    decide,
    positive_classes,
    thresholded_class,
    validation_threshold,
)


@dataclass(frozen=True, eq=False)
class LevelResult:
    """One method's results at one level."""

    test: Performance
    validation: Performance
    without_tta: Outcomes
    disease: list[int]
    """The classes that count as disease, which may be none."""
    thresholds: np.ndarray
    """Each test row's decision threshold, or NaN with more than two classes."""
    clearing_thresholds: np.ndarray
    """Each test row's threshold for an NPV of 90%, or NaN without validation or disease."""
    unscored: int

    @property
    def is_augmented(self) -> bool:
        return not np.array_equal(self.test.outcomes.probabilities, self.without_tta.probabilities)


def probabilities_of(scores: pd.DataFrame, prefix: str = "p") -> np.ndarray:
    return scores.filter(regex=rf"^{prefix}\d+$").to_numpy()


def decisions(scores: pd.DataFrame, disease: list[int], shrink: bool = True) -> pd.DataFrame:
    """Choose thresholds on each fit's validation rows, and add them and the predictions."""
    probabilities = {prefix: probabilities_of(scores, prefix) for prefix in ("p", "plain")}
    labels, patients = scores["label"].to_numpy(), scores["patient"].to_numpy()
    positives = positive_classes(disease, probabilities["p"].shape[1])
    is_val = (scores["role"] == "val").to_numpy()
    thresholds = {name: np.full(len(scores), np.nan) for name in (*probabilities, "clearing")}
    for rows in scores.groupby(["seed", "fold", "level"], observed=True).indices.values():
        val = rows[is_val[rows]]
        for prefix, values in probabilities.items():
            val_data = (
                values[val][:, positives].sum(axis=1),
                np.isin(labels[val], positives),
                patients[val],
            )
            if values.shape[1] == 2:
                thresholds[prefix][rows] = validation_threshold(*val_data, shrink)
            if prefix == "p" and len(val) and disease:
                thresholds["clearing"][rows] = clearing_threshold(*val_data)
    return apply_thresholds(scores, disease, thresholds)


def apply_thresholds(
    scores: pd.DataFrame, disease: list[int], thresholds: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Add each row's given `p`, `plain` and `clearing` thresholds, and the predictions."""
    columns = {f"{name}_threshold": values for name, values in thresholds.items()}
    for prefix in ("p", "plain"):
        probabilities = probabilities_of(scores, prefix)
        positive = thresholded_class(disease, probabilities.shape[1])
        columns[f"{prefix}_predicted"] = decide(probabilities, positive, thresholds[prefix])
    return scores.assign(**columns)


def results_by_level(
    table: pd.DataFrame, disease: list[int], *, pool_auc: bool = False
) -> dict[str, LevelResult]:
    """Split a `decisions` table by level, lowest first, skipping levels with no test score."""
    positive = thresholded_class(disease, probabilities_of(table[:0]).shape[1])

    def outcomes(rows: pd.DataFrame, prefix: str = "p") -> Outcomes:
        return Outcomes(
            **{name: rows[name].to_numpy() for name in ("seed", "fold", "unit", "patient")},
            label=rows["label"].to_numpy(),
            predicted=rows[f"{prefix}_predicted"].to_numpy(),
            probabilities=probabilities_of(rows, prefix),
            positive=positive,
            pool_auc=pool_auc,
        )

    scored, is_test = table["p_predicted"] != UNSCORED, table["role"] == "test"
    results: dict[str, LevelResult] = {}
    previous = table[:0]
    for level in LEVELS:
        at_level = table["level"] == level
        if not (at_level & is_test & scored).any():
            continue
        # Where each file is one B-scan, or each patient one area, two levels are the same.
        rows = table[at_level].drop(columns="level").reset_index(drop=True)
        if rows.equals(previous):
            results[level] = list(results.values())[-1]
            continue
        previous, test = rows, table[at_level & is_test & scored]
        results[level] = LevelResult(
            test=Performance(outcomes(test)),
            validation=Performance(outcomes(table[at_level & ~is_test & scored])),
            without_tta=outcomes(test, "plain"),
            disease=disease,
            thresholds=test["p_threshold"].to_numpy(),
            clearing_thresholds=test["clearing_threshold"].to_numpy(),
            unscored=table.loc[at_level & is_test & ~scored, "unit"].nunique(),
        )
    return results


def worst_mistakes(table: pd.DataFrame, count: int = 4) -> pd.DataFrame:
    """Return the wrong test B-scans with the lowest `score` for their label, one per patient."""
    wrong = table.query("role == 'test' and level == 'bscan' and p_predicted != label")
    true_score = probabilities_of(wrong)[np.arange(len(wrong)), wrong["label"]]
    ranked = (
        wrong.assign(score=true_score).dropna(subset="score").sort_values("score", kind="stable")
    )
    return ranked.drop_duplicates("patient")[:count]
