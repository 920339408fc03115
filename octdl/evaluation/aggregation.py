"""Average scores up to the levels at which they are evaluated, and weight patients equally."""

import numpy as np
import pandas as pd

LEVELS = ("bscan", "volume", "area", "patient")


def units_by_level(scans: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each B-scan's unit at each level. A unit's id is the number of its first row.

    Units never depend on labels, since new scans have none. The area level needs named areas.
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
    """Return whether each unit's B-scans agree on the label. Only then is a level reported."""
    return bool((labels == labels[units]).all())


def mean_by_unit(scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the mean of each unit's rows, sorted by unit. Unscored (NaN) rows are skipped."""
    return pd.DataFrame(scores).groupby(units).mean().to_numpy()


def group_ids(*columns: np.ndarray) -> np.ndarray:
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
    """Return weights that sum to 1 per patient and class, so that extra frames add no weight."""
    groups = group_ids(patients, labels)
    return 1 / np.bincount(groups)[groups]


def balance_classes(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scale weights to sum to 1 per class, so that weighted accuracy is balanced accuracy."""
    return weights / np.bincount(labels, weights)[labels.astype(int)]


def balanced_weights(patients: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, with equal classes and equal patients within each class."""
    weights = balance_classes(patient_weights(patients, labels), labels)
    return weights / weights.sum()
