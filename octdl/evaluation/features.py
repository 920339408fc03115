"""Describe handcrafted features for the report. Nothing here feeds back into a model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse.linalg import svds

PERMUTATIONS = 999


def class_differences(
    features: pd.DataFrame, patients: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """Test each feature for a difference between classes, from one row per patient and class.

    The statistic is Kruskal and Wallis's H. Labels are shuffled between patients of one class and
    within patients of several, so paired sites do not pass for independent ones. `p` compares with
    each shuffle's largest H, which corrects for the number of features.
    """
    ranks = features.rank().to_numpy(np.float32) - np.float32((len(features) + 1) / 2)
    variance = (ranks**2).sum(axis=0) / (len(features) - 1)
    ranks /= np.sqrt(np.where(variance > 0, variance, np.inf))

    blocks = np.where(np.bincount(patients)[patients] > 1, patients, -1)
    keys = blocks + np.random.default_rng(0).random((PERMUTATIONS, len(labels)))
    shuffled = np.empty(keys.shape, labels.dtype)
    shuffled[:, blocks.argsort()] = labels[keys.argsort(axis=1)]
    arrangements = np.vstack([labels, shuffled])
    h = np.sum(
        [((arrangements == c) @ ranks) ** 2 / np.sum(labels == c) for c in np.unique(labels)], 0
    )
    as_large = h.max(axis=1)[:, None] >= h[0] * (1 - 1e-5)  # the margin keeps ties despite rounding
    table = pd.DataFrame({"feature": features.columns, "h": h[0], "p": as_large.mean(axis=0)})
    return table.sort_values("h", ascending=False, kind="stable", ignore_index=True)


def standardise(features: pd.DataFrame) -> pd.DataFrame:
    """Convert each column to z-scores. A constant column becomes 0."""
    return ((features - features.mean()) / features.std().replace(0, np.nan)).fillna(0)


def principal_components(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the first two components `[row, 2]` and their shares of the variance, or None."""
    x = standardise(features).to_numpy()
    if min(x.shape) <= 2 or not x.any():
        return None
    left, sizes, _ = svds(x, k=2, v0=np.random.default_rng(0).random(min(x.shape)))
    order = sizes.argsort()[::-1]
    return (left * sizes)[:, order], sizes[order] ** 2 / (x**2).sum()


def selected_features(by_fit: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tabulate how often each feature was selected, and with what weight.

    Each table in `by_fit` has the columns `feature, class, weight`. The result's `overlap`, the
    same in all rows, is the mean Jaccard index of two fits' selections.
    """
    rows = pd.concat(by_fit, keys=range(len(by_fit)), names=["fit"]).reset_index("fit")
    weights = rows.pivot(index=["feature", "class"], columns="fit", values="weight")
    chosen = weights.notna().to_numpy(float)
    both, each = chosen.T @ chosen, chosen.sum(axis=0)
    overlaps = (both / (each + each[:, None] - both))[np.triu_indices(len(each), 1)]
    table = (weights.count(axis=1) / len(by_fit)).to_frame("share_of_fits")
    table["weight"], table["weight_sd"] = weights.mean(axis=1), weights.std(axis=1)
    table["overlap"] = pd.Series(overlaps).mean()
    return table.sort_values(["share_of_fits", "weight"], key=abs, ascending=False).reset_index()
