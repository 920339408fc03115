"""From a family's thousands of features to its one score, checked on held-out patients."""

from dataclasses import dataclass

import numpy as np

from octdl.methods.handcrafted.discriminant import SIZES, auc, pruning_path
from octdl.methods.handcrafted.mrmr import mrmr


@dataclass(frozen=True)
class Contrast:
    """Standardised training rows for one class against the rest, balanced by synthetic ones."""

    real: np.ndarray
    truth: np.ndarray
    synthetic: np.ndarray
    parents: np.ndarray
    """The two real rows that each synthetic one lies between."""
    folds: list[tuple[np.ndarray, np.ndarray]]
    """Masks of the real rows to learn from, and of those to score."""

    def fit_family(
        self, members: np.ndarray, vectors: np.ndarray, kept_share: float, ridge: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights of the `members`, and each real row's score while it was held out.

        `vectors` numbers the groups of members that are ranked apart. Ranking and pruning are
        repeated in each fold, and the number of features is the one that does best on all folds.
        """
        columns = _transposed(members, self.real, self.synthetic)
        labels = np.r_[self.truth, self.truth[self.parents[:, 0]]]
        groups = [np.flatnonzero(vectors == vector) for vector in np.unique(vectors)]

        def select(learn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = np.r_[learn, learn[self.parents].all(axis=1)]
            x, y = columns.compress(rows, axis=1), labels[rows]
            kept = np.concatenate([group[mrmr(x[group], y, kept_share)] for group in groups])
            return kept, pruning_path(x[kept].T.astype(np.float64), y, ridge)

        held_out = np.empty((len(SIZES), len(self.real)))
        for learn, held in self.folds:
            kept, path = select(learn)
            held_out[:, held] = path @ columns[kept, : len(held)][:, held]
        size = auc(held_out, self.truth).argmax()
        kept, path = select(np.ones(len(self.real), bool))
        weights = np.zeros(len(members))
        weights[kept] = path[size]
        return weights, held_out[size]


def _transposed(columns: np.ndarray, *tables: np.ndarray) -> np.ndarray:
    """Stack the tables' `columns` as `[column, row]`, in blocks that fit the CPU's cache."""
    blocks = [table[start : start + 128] for table in tables for start in range(0, len(table), 128)]
    result = np.empty((len(columns), sum(map(len, blocks))), tables[0].dtype)
    start = 0
    for block in blocks:
        result[:, start : start + len(block)] = block.take(columns, axis=1).T
        start += len(block)
    return result
