"""The levels at which scores are judged, and averaging up to them."""

import numpy as np
import pandas as pd

LEVELS = ("bscan", "volume", "area", "patient")


def units_by_level(scans: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each level, the unit that each B-scan belongs to, named by the unit's first row.

    Units never depend on labels, since new scans have none. Without named areas there is no such
    level.
    """
    rows = scans.assign(row=np.arange(len(scans)))
    keys = {"volume": ["patient", "volume"], "area": ["patient", "area"], "patient": ["patient"]}
    if not has_areas(scans):
        del keys["area"]
    return {"bscan": rows["row"].to_numpy()} | {
        level: rows.groupby(key)["row"].transform("first").to_numpy() for level, key in keys.items()
    }


def has_areas(scans: pd.DataFrame) -> bool:
    return bool((scans["area"] != "").any())


def has_one_label(units: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the B-scans of every unit agree on the label. Only then is a level reported."""
    return bool((labels == labels[units]).all())


def mean_by_unit(scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The mean of each unit's rows, in order of unit. Unscored (NaN) rows are skipped."""
    return pd.DataFrame(scores).groupby(units).mean().to_numpy()


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of some columns of whole numbers, from 0 and in sorted order."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        combined = numbers * (int(column.max(initial=0)) + 1) + column
        if combined.max(initial=0) < 4 * len(combined):  # counting is quicker than sorting
            numbers = ((np.bincount(combined) > 0).cumsum() - 1)[combined]
        else:
            numbers = np.unique(combined, return_inverse=True)[1]
    return numbers


def patient_weights(patients: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 for each patient and class, so that more frames count no more."""
    groups = numbered(patients, labels)
    return 1 / np.bincount(groups)[groups]


def balanced(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1 for each class, under which accuracy is balanced accuracy."""
    return weights / np.bincount(labels, weights)[labels.astype(int)]


def balanced_weights(patients: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """They sum to 1. Classes count equally, and so do the patients within each."""
    weights = balanced(patient_weights(patients, labels), labels)
    return weights / weights.sum()
