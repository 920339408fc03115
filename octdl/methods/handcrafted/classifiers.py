"""The five classifiers of Luo et al. (2019), for two classes that count equally.

scikit-learn fits them. Only their arrays are kept, so prediction is implemented here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.spatial import KDTree
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from octdl.evaluation.thresholds import best_threshold
from octdl.methods.handcrafted.base import Arrays
from octdl.settings import Settings

_MAX_SVM_ROWS = 10_000  # an SVM takes quadratic time, and five features need no more rows


class ClassifierSettings(Settings):
    svm_c: PositiveFloat = 1.0
    neighbours: PositiveInt | None = None
    trees: PositiveInt = 100


class Classifier(NamedTuple):
    fit: Callable[[np.ndarray, np.ndarray, ClassifierSettings, int], Arrays]
    """Takes standardised features, whether each row is diseased, the settings and a seed."""
    probability: Callable[[Arrays, np.ndarray], np.ndarray]


def _with_ones(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(x)), x])


def _fit_svm(x: np.ndarray, y: np.ndarray, settings: ClassifierSettings, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    classes = (rng.permutation(np.flatnonzero(y == side)) for side in (False, True))
    rows = np.sort(np.concatenate([members[: _MAX_SVM_ROWS // 2] for members in classes]))
    svm = SVC(C=settings.svm_c, kernel="poly", degree=2, gamma=1, coef0=1, class_weight="balanced")
    vectors = _with_ones(svm.fit(x[rows], y[rows]).support_vectors_)
    # The sum of (1 + x·v)² over the support vectors is one quadratic form.
    form = vectors.T @ (svm.dual_coef_.T * vectors)
    form[0, 0] += svm.intercept_[0]
    return {"form": form}


def _predict_svm(model: Arrays, x: np.ndarray) -> np.ndarray:
    return expit(np.sum(_with_ones(x) @ model["form"] * _with_ones(x), axis=1))


def _fit_knn(x: np.ndarray, y: np.ndarray, settings: ClassifierSettings, seed: int) -> Arrays:
    """The paper asks 100 of its 1,000 scans. Asking all of them would give every scan one score."""
    count = min(settings.neighbours, len(x) // 2) if settings.neighbours else min(len(x) // 10, 100)
    return {"points": x, "diseased": y, "count": np.array(max(count, 1))}


def _predict_knn(model: Arrays, x: np.ndarray) -> np.ndarray:
    _, nearest = KDTree(model["points"]).query(x, range(1, model["count"].item() + 1))
    weights = compute_sample_weight("balanced", model["diseased"])
    return np.average(model["diseased"][nearest], axis=1, weights=weights[nearest])


def _fit_forest(x: np.ndarray, y: np.ndarray, settings: ClassifierSettings, seed: int) -> Arrays:
    forest = RandomForestClassifier(
        settings.trees, class_weight="balanced", random_state=seed, n_jobs=-1
    )
    trees = [estimator.tree_ for estimator in forest.fit(x, y).estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
    return {
        "roots": roots,
        "children": np.concatenate([c + root for c, root in zip(children, roots, strict=True)]),
        "feature": np.concatenate([tree.feature for tree in trees]),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "probability": np.concatenate([tree.value[:, 0, 1] for tree in trees]),
    }


def _predict_forest(model: Arrays, x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32)  # scikit-learn's trees compare in float32
    nodes = np.tile(model["roots"], (len(x), 1))
    while (inner := np.nonzero(model["feature"][nodes] >= 0))[0].size:
        at = nodes[inner]
        right = x[inner[0], model["feature"][at]] > model["threshold"][at]
        nodes[inner] = model["children"][at, right.astype(int)]
    return model["probability"][nodes].mean(axis=1)


def _fit_logistic(x: np.ndarray, y: np.ndarray, settings: ClassifierSettings, seed: int) -> Arrays:
    fitted = LogisticRegression(alpha=0, class_weight="balanced", max_iter=1000).fit(x, y)
    return {"weights": np.append(fitted.intercept_, fitted.coef_)}


def _fit_threshold(x: np.ndarray, y: np.ndarray, settings: ClassifierSettings, seed: int) -> Arrays:
    """Threshold one feature, with disease on the side where its training mean lies."""
    sign = 1 if x[y].mean() >= x[~y].mean() else -1
    threshold = best_threshold(sign * x[:, 0], y, compute_sample_weight("balanced", y))
    return {"weights": np.array([-threshold, sign])}


def _predict_linear(model: Arrays, x: np.ndarray) -> np.ndarray:
    return expit(_with_ones(x) @ model["weights"])


CLASSIFIERS = {
    "svm": Classifier(_fit_svm, _predict_svm),
    "neighbours": Classifier(_fit_knn, _predict_knn),
    "forest": Classifier(_fit_forest, _predict_forest),
    "logistic": Classifier(_fit_logistic, _predict_linear),
    "threshold": Classifier(_fit_threshold, _predict_linear),
}
