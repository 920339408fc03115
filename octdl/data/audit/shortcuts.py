"""Whether the label can be told from something other than the tissue."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from octdl.data.splits.stratify import assign_folds
from octdl.evaluation.aggregation import balanced
from octdl.evaluation.intervals import estimates
from octdl.evaluation.outcomes import Outcomes

CLUES = {
    "the scanner": ["scanner"],
    "the image size": ["height", "width", "axial_um", "lateral_um"],
    "the file type": ["format", "dtype"],
    "the padding": ["white", "black"],
    "the noise above the tissue": ["air_mean", "air_sd"],
}

_FOLDS = 5
_MAX_FRAMES = 10  # for one patient and class; more tell little
_MAX_LEAVES_PER_CLASS = 3


def find_shortcuts(described: pd.DataFrame) -> Iterator[str]:
    """Test a small decision tree on each clue, in folds by patient, as a method is tested.

    `described` has `patient`, `label` and the columns in `CLUES` for each B-scan.
    """
    rows = described.sample(frac=1, random_state=0).groupby(["patient", "label"]).head(_MAX_FRAMES)
    patient, label = (rows[name].factorize(sort=True)[0] for name in ("patient", "label"))
    has_class = pd.crosstab(patient, label).to_numpy() > 0
    if (has_class.sum(axis=0) > 1).sum() < 2:
        return
    fold = assign_folds(has_class, _FOLDS, np.random.default_rng(0))[patient]
    for clue, columns in CLUES.items():
        # Only order matters to a tree, and words get one.
        x = np.column_stack([rows[name].factorize(sort=True)[0] for name in columns])
        if np.ptp(x, axis=0).any():
            found = estimates(_tested(x, label, patient, fold))["balanced_accuracy", None]
            (value, low, high), chance = found.with_interval().values(), 1 / has_class.shape[1]
            if low > chance:
                yield (
                    f"The label can be told from {clue} alone, with a balanced accuracy of "
                    f"{value:.2f} ({low:.2f} to {high:.2f}) where guessing gives {chance:.2f}. "
                    "A model may learn that instead of the tissue."
                )


def _tested(x: np.ndarray, label: np.ndarray, patient: np.ndarray, fold: np.ndarray) -> Outcomes:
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
    weights = balanced(outcomes.weights, label)
    for test in (fold == number for number in np.unique(fold)):
        tree = DecisionTreeClassifier(
            max_leaf_nodes=_MAX_LEAVES_PER_CLASS * classes,
            min_weight_fraction_leaf=0.1 / classes,
            random_state=0,
        )
        predicted[test] = tree.fit(x[~test], label[~test], weights[~test]).predict(x[test])
    return outcomes
