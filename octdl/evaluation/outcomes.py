"""One method's scores and decisions at one level, over all its seeds and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from octdl.evaluation.aggregation import group_ids, patient_weights

_PER_ROW = ("seed", "fold", "unit", "patient", "label", "predicted", "probabilities")


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """Arrays with one row per fit and scored unit. Patients and classes are numbers."""

    seed: np.ndarray
    fold: np.ndarray
    unit: np.ndarray
    patient: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    positive: int
    """With two classes, the threshold applies to the score of this one."""
    pool_auc: bool = False
    """Rank scores across a seed's folds, for a split whose folds hold no pairs to compare."""

    def __len__(self) -> int:
        return len(self.label)

    @property
    def class_count(self) -> int:
        return self.probabilities.shape[1]

    @property
    def contrasts(self) -> list[int]:
        """The classes to rank against the rest. With two classes, the positive one is enough."""
        return [self.positive] if self.class_count == 2 else list(range(self.class_count))

    @cached_property
    def seed_number(self) -> np.ndarray:
        return group_ids(self.seed)

    @cached_property
    def fit_number(self) -> np.ndarray:
        return group_ids(self.seed, self.fold)

    @cached_property
    def patient_number(self) -> np.ndarray:
        return group_ids(self.patient)

    @cached_property
    def has_paired_sites(self) -> bool:
        """Whether any patient has rows of two classes."""
        return bool(group_ids(self.patient, self.label).max() > self.patient_number.max())

    @property
    def ranking(self) -> np.ndarray:
        """Each row's comparison group. Scores are ranked only against others of their group."""
        return self.seed_number if self.pool_auc else self.fit_number

    @cached_property
    def ranks(self) -> dict[int, np.ndarray]:
        """The dense rank of each row's score, for each class in `contrasts`."""
        return {
            c: np.unique(self.probabilities[:, c], return_inverse=True)[1] for c in self.contrasts
        }

    @cached_property
    def weights(self) -> np.ndarray:
        """Row weights that sum to 1 for each seed, patient and class."""
        return patient_weights(group_ids(self.seed, self.patient), self.label)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_ROW})

    def to_binary(self, disease: list[int], diseased: np.ndarray) -> Self:
        """Merge the `disease` classes into class 1 and the rest into 0, predicting `diseased`."""
        scores = self.probabilities[:, disease].sum(axis=1)
        return replace(
            self,
            label=np.isin(self.label, disease).astype(int),
            predicted=diseased.astype(int),
            probabilities=np.column_stack([1 - scores, scores]),
            positive=1,
        )


def concatenate(parts: Sequence[Outcomes]) -> Outcomes:
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_ROW}
    return replace(parts[0], **columns)  # type: ignore[arg-type]
