"""Fisher's discriminant, and the polynomial that joins family scores into one."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from octdl.evaluation.thresholds import best_threshold
from octdl.methods.handcrafted.base import Arrays, mean_and_sd


def fisher_system(x: np.ndarray, y: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and vector whose solution is the discriminant of standardised `x`."""
    means = np.stack([x[~y].mean(axis=0), x[y].mean(axis=0)])
    centred = x - means[y.astype(int)]
    return centred.T @ centred / len(x) + ridge * np.eye(x.shape[1]), means[1] - means[0]


def pruned_discriminant(x: np.ndarray, y: np.ndarray, real_rows: int, ridge: float) -> np.ndarray:
    """Drop the smallest weight and refit, until accuracy on the first `real_rows` would fall."""
    scatter, gap = fisher_system(x, y, ridge)
    inverse = np.linalg.inv(scatter)
    real, truth = x[:real_rows], y[:real_rows]
    kept, weights = np.ones(len(gap), bool), inverse @ gap
    correct = _count_correct(real @ weights, truth)
    while kept.sum() > 1:
        drop = np.where(kept, np.abs(weights), np.inf).argmin()
        # Removing a feature from the inverse is a rank-one update.
        column = inverse[:, drop] / inverse[drop, drop]
        kept[drop] = False
        pruned = np.where(kept, weights - column * weights[drop], 0)
        if (pruned_correct := _count_correct(real @ pruned, truth)) < correct:
            break
        inverse -= np.outer(column, inverse[drop])
        weights, correct = pruned, pruned_correct
    return weights


def polynomial_terms(scores: np.ndarray, degree: int) -> np.ndarray:
    """Return the powers, from 1 to `degree`, of each score and of each pair's ratio."""
    ratios = [scores[:, i] / scores[:, j] for i, j in combinations(range(scores.shape[1]), 2)]
    bases = np.column_stack([scores, *ratios])
    return np.concatenate([bases**power for power in range(1, degree + 1)], axis=1)


def fit_polynomial(
    scores: np.ndarray, y: np.ndarray, real_rows: int, degree: int, ridge: float
) -> Arrays:
    """Project the family scores' terms, and threshold for the best accuracy on the real rows."""
    model = {"low": scores.min(axis=0), "high": scores.max(axis=0), "degree": np.array(degree)}
    terms = _terms(model, scores)
    mean, sd = mean_and_sd(terms)
    weights = np.linalg.solve(*fisher_system((terms - mean) / sd, y, ridge)) / sd
    projected = terms[:real_rows] @ weights
    threshold = best_threshold(projected, y[:real_rows], np.ones(real_rows))
    spread = projected.std() or 1
    return model | {"weights": weights / spread, "threshold": np.array(threshold / spread)}


def polynomial_probability(model: Arrays, scores: np.ndarray) -> np.ndarray:
    """Return the logistic function of the distance from the threshold, in training SDs."""
    return expit(_terms(model, scores) @ model["weights"] - model["threshold"])


def _terms(model: Arrays, scores: np.ndarray) -> np.ndarray:
    """Return the terms after mapping each score's training range to [1, 2], to bound ratios."""
    span = model["high"] - model["low"]
    mapped = 1 + np.clip((scores - model["low"]) / np.where(span > 0, span, np.inf), 0, 1)
    return polynomial_terms(mapped, model["degree"].item())


def _count_correct(scores: np.ndarray, y: np.ndarray) -> int:
    return int(np.sum((scores >= best_threshold(scores, y, np.ones(len(y)))) == y))
