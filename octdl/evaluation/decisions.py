"""From a method's scores to its decisions.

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
    summed_classes,
    thresholded_class,
    validation_threshold,
)


@dataclass(frozen=True, eq=False)
class LevelResult:
    """One method at one level."""

    test: Performance
    validation: Performance
    without_tta: Outcomes
    disease: list[int]
    """The classes on the disease side. There may be none."""
    thresholds: np.ndarray
    """For each test row. NaN with more than two classes."""
    clearing_thresholds: np.ndarray
    """Likewise, for an NPV of 90%. NaN without a validation side or a disease side."""
    unscored: int

    @property
    def is_augmented(self) -> bool:
        return not np.array_equal(self.test.outcomes.probabilities, self.without_tta.probabilities)


def probabilities_of(scores: pd.DataFrame, prefix: str = "p") -> np.ndarray:
    return scores.filter(regex=rf"^{prefix}\d+$").to_numpy()


def decisions(scores: pd.DataFrame, disease: list[int]) -> pd.DataFrame:
    """Add to each row the thresholds from its own fit's validation rows, and what they decide."""
    probabilities = {prefix: probabilities_of(scores, prefix) for prefix in ("p", "plain")}
    labels, patients = scores["label"].to_numpy(), scores["patient"].to_numpy()
    side = summed_classes(disease, probabilities["p"].shape[1])
    validating = (scores["role"] == "val").to_numpy()
    thresholds = {name: np.full(len(scores), np.nan) for name in (*probabilities, "clearing")}
    for rows in scores.groupby(["seed", "fold", "level"], observed=True).indices.values():
        val = rows[validating[rows]]
        for prefix, values in probabilities.items():
            evidence = values[val][:, side].sum(axis=1), np.isin(labels[val], side), patients[val]
            if values.shape[1] == 2:
                thresholds[prefix][rows] = validation_threshold(*evidence)
            if prefix == "p" and len(val) and disease:
                thresholds["clearing"][rows] = clearing_threshold(*evidence)
    return decided_by(scores, disease, thresholds)


def decided_by(
    scores: pd.DataFrame, disease: list[int], thresholds: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """As `decisions`, with each row's `p`, `plain` and `clearing` thresholds given."""
    columns = {f"{name}_threshold": values for name, values in thresholds.items()}
    for prefix in ("p", "plain"):
        probabilities = probabilities_of(scores, prefix)
        positive = thresholded_class(disease, probabilities.shape[1])
        columns[f"{prefix}_predicted"] = decide(probabilities, positive, thresholds[prefix])
    return scores.assign(**columns)


def results_by_level(
    decided: pd.DataFrame, disease: list[int], *, pool_auc: bool = False
) -> dict[str, LevelResult]:
    """The levels that have a scored test unit, from the lowest up."""
    positive = thresholded_class(disease, probabilities_of(decided[:0]).shape[1])

    def outcomes(rows: pd.DataFrame, prefix: str = "p") -> Outcomes:
        return Outcomes(
            **{name: rows[name].to_numpy() for name in ("seed", "fold", "unit", "patient")},
            label=rows["label"].to_numpy(),
            predicted=rows[f"{prefix}_predicted"].to_numpy(),
            probabilities=probabilities_of(rows, prefix),
            positive=positive,
            pool_auc=pool_auc,
        )

    scored, testing = decided["p_predicted"] != UNSCORED, decided["role"] == "test"
    judged: dict[str, LevelResult] = {}
    below = decided[:0]
    for level in LEVELS:
        at_level = decided["level"] == level
        if not (at_level & testing & scored).any():
            continue
        # Where each file is one B-scan, or each patient one area, two levels are the same.
        rows = decided[at_level].drop(columns="level").reset_index(drop=True)
        if rows.equals(below):
            judged[level] = list(judged.values())[-1]
            continue
        below, test = rows, decided[at_level & testing & scored]
        judged[level] = LevelResult(
            test=Performance(outcomes(test)),
            validation=Performance(outcomes(decided[at_level & ~testing & scored])),
            without_tta=outcomes(test, "plain"),
            disease=disease,
            thresholds=test["p_threshold"].to_numpy(),
            clearing_thresholds=test["clearing_threshold"].to_numpy(),
            unscored=decided.loc[at_level & testing & ~scored, "unit"].nunique(),
        )
    return judged


def worst_mistakes(decided: pd.DataFrame, count: int = 4) -> pd.DataFrame:
    """The wrong test B-scans with the lowest `score` for their own class, one per patient."""
    wrong = decided.query("role == 'test' and level == 'bscan' and p_predicted != label")
    own = probabilities_of(wrong)[np.arange(len(wrong)), wrong["label"]]
    ranked = wrong.assign(score=own).dropna(subset="score").sort_values("score", kind="stable")
    return ranked.drop_duplicates("patient")[:count]
