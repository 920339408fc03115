"""The half of a method that an exported model needs: from B-scans to scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from octdl.code_digests import digest_for_features
from octdl.data.scans.bscan import Bscan
from octdl.errors import InputError
from octdl.evaluation.aggregation import mean_by_unit
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Outlines, along
from octdl.progress import ProgressCallback

PLACES = 9  # along a B-scan, for its picture
_MIN_PART_PX = 64


class Scores(NamedTuple):
    """Probabilities `[row, class]`. A row that could not be scored is NaN."""

    augmented: np.ndarray
    plain: np.ndarray
    """The scores without test-time augmentation, or the same array again if there is none."""
    evidence: np.ndarray
    """Whatever else `score_units` needs of each row, often no columns."""

    @classmethod
    def of(cls, augmented: np.ndarray, plain: np.ndarray | None = None) -> "Scores":
        return cls(augmented, augmented if plain is None else plain, augmented[:, :0])

    def without_flawed(self, scans: Sequence[Bscan]) -> "Scores":
        """Replace the scores of the scans with a flaw by NaN."""
        is_flawed = np.array([[bool(scan.flaw)] for scan in scans])
        return Scores(*(np.where(is_flawed, np.nan, values) for values in self))


def no_progress(done: float, doing: str) -> None:
    """A `ProgressCallback` that shows nothing."""


class Scorer(ABC):
    intensity: IntensityMap

    @cached_property
    def code_digest(self) -> str:
        """A digest of the code, which belongs in the key of all that the method caches."""
        return digest_for_features(type(self))

    @abstractmethod
    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        """Score each B-scan, regardless of the others."""

    def embed(self, scans: Sequence[Bscan]) -> np.ndarray:
        """Return `[scan, feature]` for scans without a flaw."""
        raise InputError("This method gives no features.")

    def score_units(self, scores: Scores, level: str, units: np.ndarray) -> Scores:
        """Score the volumes, areas or patients that `units` numbers, in order of number."""
        return Scores.of(mean_by_unit(scores.augmented, units), mean_by_unit(scores.plain, units))

    def outlines(self, scan: Bscan) -> Outlines:
        """The surface that the fitted method goes by, and the parts that it looks at."""
        return Outlines(along(scan.surface()), [])

    def scores_along(self, scan: Bscan) -> np.ndarray:
        """Score overlapping parts, and return `[column, class]`. Unused columns are NaN."""
        start, width = scan.columns.start, scan.width
        size = min(max(2 * width // (PLACES + 1) + 1, _MIN_PART_PX), width)
        lefts = np.unique(np.linspace(0, width - size, PLACES).round().astype(int)).tolist()
        parts = [replace(scan, columns=slice(start + x, start + x + size)) for x in lefts]
        return by_column(width, [(x, size) for x in lefts], self.score(parts, no_progress).plain)

    def feature_maps(self, scan: Bscan) -> dict[str, np.ndarray]:
        """Pictures of the features that count most, by name, if the method has such."""
        return {}


def by_column(width: int, spans: list[tuple[int, int]], probabilities: np.ndarray) -> np.ndarray:
    """For each column, average the spans that cover it. A span is a left column and a width."""
    totals, counts = np.zeros((width, probabilities.shape[1])), np.zeros((width, 1))
    for (left, size), row in zip(spans, probabilities, strict=True):
        totals[left : left + size] += row
        counts[left : left + size] += 1
    return totals / np.where(counts, counts, np.nan)
