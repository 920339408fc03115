"""Fisher's discriminant, and the polynomial that joins family scores into one."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import expit

from octdl.evaluation.thresholds import best_threshold
from octdl.methods.handcrafted.base import Arrays, mean_and_sd

SIZES = np.unique(np.round(2 ** np.arange(0, 12.5, 0.5)).astype(int))
_FOLDS = 3
_NEGLIGIBLE_AUC = 0.005


def fisher_system(x: np.ndarray, y: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and vector whose solution is the discriminant of standardised `x`."""
    means = np.stack([x[~y].mean(axis=0), x[y].mean(axis=0)])
    centred = x - means[y.astype(int)]
    return centred.T @ centred / len(x) + ridge * np.eye(x.shape[1]), means[1] - means[0]


def pruning_path(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    """Drop the feature that separates least and refit, until one is left.

    Return the weights `[size, feature]` at each of `SIZES`, scaled to give scores with an SD of 1.
    """
    scatter, gap = fisher_system(x, y, ridge)
    inverse = np.linalg.inv(scatter)
    kept, path = np.ones(len(gap), bool), [inverse @ gap]
    while kept.sum() > 1:
        weights = path[-1]
        losses = np.divide(
            weights**2, inverse.diagonal(), out=np.full(len(gap), np.inf), where=kept
        )
        drop = losses.argmin()
        # Removing a feature from the inverse is a rank-one update.
        column = inverse[:, drop] / inverse[drop, drop]
        kept[drop] = False
        path.append(np.where(kept, weights - column * weights[drop], 0))
        inverse -= np.outer(column, inverse[drop])
    weights = np.array(path[::-1])[np.minimum(SIZES, len(gap)) - 1]
    sd = (weights @ x.T).std(axis=1, keepdims=True)
    return weights / np.where(sd > 0, sd, 1)


def held_out_folds(
    y: np.ndarray, patients: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split the rows by patient, and return each fold's masks for learning and for scoring.

    A fold that would learn from one class alone learns from all rows.
    """
    _, patient = np.unique(patients, return_inverse=True)
    shares = np.bincount(patient, y) / np.bincount(patient)
    fold = np.lexsort([rng.random(len(shares)), shares]).argsort()[patient] % _FOLDS
    held = [fold == number for number in np.unique(fold)]
    return [(~x | (len(np.unique(y[~x])) < 2), x) for x in held]


def auc(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the area under the ROC curve for each row of `scores`."""
    ranks = pd.DataFrame(np.atleast_2d(scores).T).rank().to_numpy()
    return (ranks[y].mean(axis=0) - (y.sum() + 1) / 2) / (~y).sum()


def polynomial_terms(scores: np.ndarray, degree: int) -> np.ndarray:
    """Return the powers, from 1 to `degree`, of each score and of each pair's ratio."""
    ratios = [scores[:, i] / scores[:, j] for i, j in combinations(range(scores.shape[1]), 2)]
    bases = np.column_stack([scores, *ratios])
    return np.concatenate([bases**power for power in range(1, degree + 1)], axis=1)


def fit_polynomial(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray, degree: int, ridge: float
) -> Arrays:
    """Project the family scores' terms, and threshold for the best accuracy under `weights`."""
    model = {"low": scores.min(axis=0), "high": scores.max(axis=0), "degree": np.array(degree)}
    terms = _terms(model, scores)
    mean, sd = mean_and_sd(terms)
    direction = np.linalg.solve(*fisher_system((terms - mean) / sd, y, ridge)) / sd
    direction /= (terms @ direction).std() or 1
    threshold = best_threshold(terms @ direction, y, weights)
    return model | {"weights": direction, "threshold": np.array(threshold)}


def best_degree(
    scores: np.ndarray,
    y: np.ndarray,
    folds: list[tuple[np.ndarray, np.ndarray]],
    max_degree: int,
    ridge: float,
) -> tuple[int, float]:
    """Return the lowest degree whose AUC on held-out rows is about the best, and that AUC."""
    held_out = np.empty((max_degree, len(y)))
    for (learn, held), degree in product(folds, range(1, max_degree + 1)):
        model = fit_polynomial(scores[learn], y[learn], np.ones(learn.sum()), degree, ridge)
        centre = (_terms(model, scores[learn]) @ model["weights"]).mean()
        held_out[degree - 1, held] = _terms(model, scores[held]) @ model["weights"] - centre
    areas = auc(held_out, y)
    best = int(np.argmax(areas >= areas.max() - _NEGLIGIBLE_AUC))
    return best + 1, areas[best]


def polynomial_probability(model: Arrays, scores: np.ndarray) -> np.ndarray:
    """Return the logistic function of the distance from the threshold, in training SDs."""
    return expit(_terms(model, scores) @ model["weights"] - model["threshold"])


def _terms(model: Arrays, scores: np.ndarray) -> np.ndarray:
    """Return the terms after mapping each score's training range to [1, 2], to bound ratios."""
    span = model["high"] - model["low"]
    mapped = 1 + np.clip((scores - model["low"]) / np.where(span > 0, span, np.inf), 0, 1)
    return polynomial_terms(mapped, model["degree"].item())
