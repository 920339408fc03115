"""From a method's scores to its tables of decisions and metrics.

A score table has one row per fit, level and unit, with the columns `seed, fold, role, level,
patient, label`, the class probabilities `p0, p1, ...`, and the same without test-time
augmentation as `plain0, plain1, ...`. Labels are class numbers.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from octdl.evaluation.aggregation import patient_weights
from octdl.evaluation.metrics import metrics
from octdl.evaluation.thresholds import UNSCORED, decide, validation_threshold


def probabilities_of(scores: pd.DataFrame, prefix: str = "p") -> np.ndarray:
    return scores.filter(regex=rf"^{prefix}\d+$").to_numpy()


def decisions(scores: pd.DataFrame, positive: int) -> pd.DataFrame:
    """The test rows, each decided by a threshold from its own fit's validation rows."""

    def decided(rows: pd.DataFrame) -> pd.DataFrame:
        val, test = rows[rows["role"] == "val"], rows[rows["role"] == "test"]
        columns: dict[str, object] = {}
        for prefix in ("p", "plain"):
            val_probabilities, threshold = probabilities_of(val, prefix), np.nan
            if val_probabilities.shape[1] == 2:
                threshold = validation_threshold(
                    val_probabilities[:, positive],
                    val["label"].to_numpy() == positive,
                    val["patient"].to_numpy(),
                )
            predicted = decide(probabilities_of(test, prefix), positive, threshold)
            columns |= {f"{prefix}_threshold": threshold, f"{prefix}_predicted": predicted}
        return test.assign(**columns)

    fits = scores.groupby(["seed", "fold", "level"], sort=False)
    return pd.concat([decided(rows) for _, rows in fits], ignore_index=True)


def metric_table(decided: pd.DataFrame, *, pool_auc: bool = False) -> pd.DataFrame:
    """One row per level, metric and class: the mean of the seeds' values."""
    return pd.DataFrame(
        row
        for level, rows in decided.groupby("level", sort=False)
        for row in _metric_rows(str(level), rows, pool_auc)
    )


def _metric_rows(level: str, rows: pd.DataFrame, pool_auc: bool) -> Iterator[dict[str, object]]:
    def of_seed(rows: pd.DataFrame, prefix: str, weighted: bool) -> dict:
        rows = rows[rows[f"{prefix}_predicted"] != UNSCORED]
        labels = rows["label"].to_numpy()
        equal = np.ones(len(rows))
        return metrics(
            labels,
            rows[f"{prefix}_predicted"].to_numpy(),
            probabilities_of(rows, prefix),
            equal if pool_auc else rows["fold"].to_numpy(),
            patient_weights(rows["patient"].to_numpy(), labels) if weighted else equal,
        )

    variants = {
        column: [of_seed(seed_rows, prefix, weighted) for _, seed_rows in rows.groupby("seed")]
        for column, prefix, weighted in (
            ("value", "p", True),
            ("value_unweighted", "p", False),
            ("value_without_tta", "plain", True),
        )
    }
    scored = rows["p_predicted"] != UNSCORED
    counts = {
        "units": rows.loc[scored, "unit"].nunique(),
        "patients": rows.loc[scored, "patient"].nunique(),
        "unscored": rows.loc[~scored, "unit"].nunique(),
    }
    for key in variants["value"][0]:
        means = {name: np.mean([seed[key] for seed in seeds]) for name, seeds in variants.items()}
        yield {"level": level, "metric": key[0], "class": key[1], **means, **counts}
