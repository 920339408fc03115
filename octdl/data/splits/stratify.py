"""Stratified sampling of groups, each of which may hold several classes."""

import numpy as np

NEW = -1
"""Marks a group that has no fold or role yet."""


def assign_folds(
    has_class: np.ndarray, folds: int, rng: np.random.Generator, kept: np.ndarray | None = None
) -> np.ndarray:
    """Assign each group, rarest class first, to the fold that has the fewest of that class.

    scikit-learn's splitters cannot balance by group. Groups with a fold in `kept` stay there.
    """
    totals = has_class.sum(axis=0)
    rarest = np.where(has_class, totals, np.inf).argmin(axis=1)
    order = np.lexsort((rng.random(len(has_class)), -has_class.sum(axis=1), totals[rarest]))
    counts, sizes = np.zeros((folds, len(totals)), int), np.zeros(folds, int)
    fold_of = np.full(len(has_class), NEW) if kept is None else kept.copy()
    for group in order[(fold_of[order] == NEW).argsort(kind="stable")]:
        if fold_of[group] == NEW:
            by_need = np.lexsort((sizes, counts @ has_class[group], counts[:, rarest[group]]))
            fold_of[group] = by_need[0]
        counts[fold_of[group]] += has_class[group]
        sizes[fold_of[group]] += 1
    return fold_of


def hold_out(
    has_class: np.ndarray, wanted: np.ndarray, rng: np.random.Generator, kept: np.ndarray
) -> np.ndarray:
    """Pick about `wanted` groups of each class: at least one, but never a class's last.

    `kept` is 1 for a group that is picked already, 0 for one that may not be, and else `NEW`.
    """
    totals, picked = has_class.sum(axis=0), kept == 1
    left = has_class[~picked].sum(axis=0)
    for label in np.argsort(totals, kind="stable"):
        for group in rng.permutation(np.flatnonzero(has_class[:, label] & ~picked & (kept == NEW))):
            if totals[label] - left[label] >= max(round(wanted[label]), 1):
                break
            if (left[has_class[group]] > 1).all():
                picked[group] = True
                left -= has_class[group]
    return picked
