"""What is judged: one method's decisions at one level, over all its seeds and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from octdl.evaluation.aggregation import numbered, patient_weights

_PER_ROW = ("seed", "fold", "unit", "patient", "label", "predicted", "probabilities")


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """One row per fit and scored unit. Patients and classes are numbers."""

    seed: np.ndarray
    fold: np.ndarray
    unit: np.ndarray
    patient: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    positive: int
    """Of two classes, the one whose score has the threshold."""
    pool_auc: bool = False
    """Rank scores across a seed's folds, for a split whose folds hold no pairs to compare."""

    def __len__(self) -> int:
        return len(self.label)

    @property
    def class_count(self) -> int:
        return self.probabilities.shape[1]

    @property
    def contrasts(self) -> list[int]:
        """The classes to rank against the rest. With two, either says it all."""
        return [self.positive] if self.class_count == 2 else list(range(self.class_count))

    @cached_property
    def seed_number(self) -> np.ndarray:
        return numbered(self.seed)

    @cached_property
    def fit_number(self) -> np.ndarray:
        return numbered(self.seed, self.fold)

    @cached_property
    def patient_number(self) -> np.ndarray:
        return numbered(self.patient)

    @cached_property
    def has_paired_sites(self) -> bool:
        """Whether any patient has rows of two classes."""
        return bool(numbered(self.patient, self.label).max() > self.patient_number.max())

    @property
    def ranking(self) -> np.ndarray:
        """A number that rows share if their scores may be compared."""
        return self.seed_number if self.pool_auc else self.fit_number

    @cached_property
    def ranks(self) -> dict[int, np.ndarray]:
        """For each contrast, the place of each row's score. Equal scores share one."""
        return {
            c: np.unique(self.probabilities[:, c], return_inverse=True)[1] for c in self.contrasts
        }

    @cached_property
    def weights(self) -> np.ndarray:
        """Within a seed, each patient's rows of one class weigh 1 together."""
        return patient_weights(numbered(self.seed, self.patient), self.label)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_ROW})

    def against_the_rest(self, disease: list[int], diseased: np.ndarray) -> Self:
        """As two classes, where 1 is any class of the `disease`, and `diseased` is the decision."""
        scores = self.probabilities[:, disease].sum(axis=1)
        return replace(
            self,
            label=np.isin(self.label, disease).astype(int),
            predicted=diseased.astype(int),
            probabilities=np.column_stack([1 - scores, scores]),
            positive=1,
        )


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_ROW}
    return replace(parts[0], **columns)  # type: ignore[arg-type]
