"""Test whether something other than the tissue predicts the label."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from octdl.data.splits.stratify import assign_folds
from octdl.evaluation.aggregation import balance_classes
from octdl.evaluation.intervals import estimates
from octdl.evaluation.outcomes import Outcomes

CONFOUNDERS = {
    "the scanner": ["scanner"],
    "the image size": ["height", "width", "axial_um", "lateral_um"],
    "the file type": ["format", "dtype"],
    "the padding": ["white", "black"],
    "the noise above the tissue": ["air_mean", "air_sd"],
}

_FOLDS = 5
_MAX_FRAMES = 10  # more frames of one patient and class add little information
_MAX_LEAVES_PER_CLASS = 3


def find_shortcuts(metadata: pd.DataFrame) -> Iterator[str]:
    """Yield a message for each confounder from which a small decision tree predicts the label.

    The tree is cross-validated by patient, as a method is. `metadata` has `patient`, `label` and
    the columns in `CONFOUNDERS` for each B-scan.
    """
    rows = metadata.sample(frac=1, random_state=0).groupby(["patient", "label"]).head(_MAX_FRAMES)
    patient, label = (rows[name].factorize(sort=True)[0] for name in ("patient", "label"))
    has_class = pd.crosstab(patient, label).to_numpy() > 0
    if (has_class.sum(axis=0) > 1).sum() < 2:
        return
    fold = assign_folds(has_class, _FOLDS, np.random.default_rng(0))[patient]
    for confounder, columns in CONFOUNDERS.items():
        # A tree needs only the order of the values, so ranks serve for text and numbers alike.
        x = np.column_stack([rows[name].factorize(sort=True)[0] for name in columns])
        if np.ptp(x, axis=0).any():
            metrics = estimates(_fit_trees(x, label, patient, fold))
            value, low, high = metrics["balanced_accuracy", None].with_interval().values()
            chance = 1 / has_class.shape[1]
            if low > chance:
                yield (
                    f"The label can be told from {confounder} alone, with a balanced accuracy of "
                    f"{value:.2f} ({low:.2f} to {high:.2f}) where guessing gives {chance:.2f}. "
                    "A model may learn that instead of the tissue."
                )


def _fit_trees(x: np.ndarray, label: np.ndarray, patient: np.ndarray, fold: np.ndarray) -> Outcomes:
    """Fit a tree for each fold, and return the out-of-fold predictions."""
    from sklearn.tree import DecisionTreeClassifier  # slow to import

    classes, predicted = label.max() + 1, np.zeros(len(label), int)
    outcomes = Outcomes(
        seed=np.zeros(len(label), int),
        fold=fold,
        unit=np.arange(len(label)),
        patient=patient,
        label=label,
        predicted=predicted,
        probabilities=np.full((len(label), classes), 1 / classes),
        positive=1,
    )
    weights = balance_classes(outcomes.weights, label)
    for test in (fold == number for number in np.unique(fold)):
        tree = DecisionTreeClassifier(
            max_leaf_nodes=_MAX_LEAVES_PER_CLASS * classes,
            min_weight_fraction_leaf=0.1 / classes,
            random_state=0,
        )
        predicted[test] = tree.fit(x[~test], label[~test], weights[~test]).predict(x[test])
    return outcomes
