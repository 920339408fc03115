"""Compute the data that the figures plot. Each patient counts once per class."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from octdl.evaluation.aggregation import balanced_weights, group_ids
from octdl.evaluation.intervals import OVERLAP, effective_size, interval
from octdl.evaluation.metrics import class_totals
from octdl.evaluation.outcomes import Outcomes

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_BAND_DRAWS = 100
_MAX_STEPS = 1000  # more steps in one fold's curve would not be visible
_PATIENTS_PER_BIN = 8


def roc_curve(outcomes: Outcomes, c: int) -> pd.DataFrame:
    """Return `sensitivity`, `low` and `high` by false positive rate, for class `c` vs the rest.

    The folds' curves are averaged as their AUCs are. The band is pointwise. Its variance comes
    from reweighting patients at random, because a jackknife fails on a quantile.
    """
    patient, member = outcomes.patient_number, outcomes.label == c
    draws = np.random.default_rng(0).exponential(size=(1 + _BAND_DRAWS, patient.max() + 1))
    draws[0] = 1
    total, pairs = np.zeros((len(draws), len(_FALSE_POSITIVE_RATES))), np.zeros(len(draws))
    order = np.lexsort((-outcomes.ranks[c], outcomes.ranking))
    for rows in np.split(order, np.flatnonzero(np.diff(outcomes.ranking[order])) + 1):
        if member[rows].all() or not member[rows].any():
            continue
        ranks, weights = outcomes.ranks[c][rows], outcomes.weights[rows]
        steps = np.append(0, np.diff(ranks) != 0).cumsum() + 1
        if steps[-1] > _MAX_STEPS:
            steps = -(-steps * _MAX_STEPS // steps[-1])
        cells = np.where(member[rows], steps + steps[-1] + 1, steps), patient[rows]
        by_step = csr_array((weights, cells), (2 * (steps[-1] + 1), draws.shape[1])) @ draws.T
        falses, trues = by_step.T.reshape(len(draws), 2, -1).cumsum(axis=2).swapaxes(0, 1)
        for index, (false, true) in enumerate(zip(falses, trues, strict=True)):
            total[index] += false[-1] * np.interp(_FALSE_POSITIVE_RATES * false[-1], false, true)
            pairs[index] += false[-1] * true[-1]
    if not pairs[0]:
        return pd.DataFrame(columns=["sensitivity", "low", "high"])
    curves = (total / pairs[:, None]).clip(0, 1)
    size = effective_size(np.bincount(patient, outcomes.weights * member)).item()
    low, high = interval(curves[0], OVERLAP * curves[1:].var(axis=0), size)
    return pd.DataFrame({"sensitivity": curves[0], "low": low, "high": high}, _FALSE_POSITIVE_RATES)


def calibration_curve(outcomes: Outcomes, c: int) -> pd.DataFrame:
    """Return the mean `score` for class `c` and its observed `share`, in bins of equal weight.

    All classes count equally, as they do when the methods learn.
    """
    weights, ranks = balanced_weights(outcomes.patient, outcomes.label), outcomes.ranks[c]
    count = np.clip(outcomes.patient_number.max() // _PATIENTS_PER_BIN, 3, 10)
    tied = np.bincount(ranks, weights)
    bins = group_ids(((tied.cumsum() - tied / 2) * count).astype(int)[ranks])
    totals = np.bincount(bins, weights)
    score = np.bincount(bins, weights * outcomes.probabilities[:, c]) / totals
    share = np.bincount(bins, weights * (outcomes.label == c)) / totals
    return pd.DataFrame({"score": score, "share": share})


def confusion(outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
    """Return the weighted confusion matrix `[label, predicted]`, averaged over the seeds."""
    shape = outcomes.class_count, outcomes.class_count
    totals = class_totals(outcomes.label, outcomes.predicted, weights, shape)
    return totals / (outcomes.seed_number.max() + 1)


def patient_scores(outcomes: Outcomes) -> pd.Series:
    """Average by patient and label the disease score, or with 3+ classes the true class's."""
    column = outcomes.positive if outcomes.class_count == 2 else outcomes.label
    scores = outcomes.probabilities[np.arange(len(outcomes)), column]
    rows = pd.DataFrame({"patient": outcomes.patient, "label": outcomes.label, "score": scores})
    return rows.groupby(["patient", "label"])["score"].mean()
