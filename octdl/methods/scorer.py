"""The half of a method that an exported model needs: from B-scans to scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from octdl.code_digests import digest_for_features
from octdl.data.crops import ROI, SCAN, CropDataset, Crops, Preprocessing, in_batches
from octdl.data.scans.bscan import Bscan
from octdl.errors import InputError
from octdl.evaluation.aggregation import mean_by_unit
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Outlines, along
from octdl.progress import ProgressCallback

DIVERGED = "Training diverged: the scores are NaN. Lower method.learning_rate."

_PLACES = 9  # along a B-scan, for its picture
_MIN_PART_PX = 64


class Scores(NamedTuple):
    """Probabilities `[row, class]`. A row that could not be scored is NaN."""

    augmented: np.ndarray
    plain: np.ndarray
    """Without test-time augmentation. A method that has none gives the same array twice."""
    evidence: np.ndarray
    """Whatever else `score_units` needs of each row, often no columns."""

    @classmethod
    def of(cls, augmented: np.ndarray, plain: np.ndarray | None = None) -> "Scores":
        return cls(augmented, augmented if plain is None else plain, augmented[:, :0])

    def unscored_where(self, rows: np.ndarray) -> "Scores":
        return Scores(*(np.where(rows[:, None], np.nan, values) for values in self))


def no_progress(done: float, doing: str) -> None:
    """A `ProgressCallback` that shows nothing."""


class Scorer(ABC):
    intensity: IntensityMap

    @cached_property
    def code_digest(self) -> str:
        """Belongs in the key of all that it caches."""
        return digest_for_features(type(self))

    @abstractmethod
    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        """Score each B-scan, regardless of the others."""

    def score_units(self, scores: Scores, level: str, units: np.ndarray) -> Scores:
        """Score the volumes, areas or patients that `units` numbers, in order of number."""
        return Scores.of(mean_by_unit(scores.augmented, units), mean_by_unit(scores.plain, units))

    def outlines(self, scan: Bscan) -> Outlines:
        """The surface that the fitted method goes by, and the parts that it looks at."""
        return Outlines(along(scan.surface()), [])

    def scores_along(self, scan: Bscan) -> np.ndarray:
        """`[column, class]`, from overlapping parts. NaN where the method does not look."""
        start, width = scan.columns.start, scan.width
        size = min(max(2 * width // (_PLACES + 1) + 1, _MIN_PART_PX), width)
        lefts = np.unique(np.linspace(0, width - size, _PLACES).round().astype(int)).tolist()
        parts = [replace(scan, columns=slice(start + x, start + x + size)) for x in lefts]
        return by_column(width, [(x, size) for x in lefts], self.score(parts, no_progress).plain)

    def feature_maps(self, scan: Bscan) -> dict[str, np.ndarray]:
        """Pictures of the features that count most, by name, if the method has such."""
        return {}


class RoiScorer(Scorer):
    """Averages a network's probabilities over ROIs. A subclass runs the network."""

    preprocessing: Preprocessing
    class_count: int
    tta_draws: int
    tta_flip: bool
    batch_size: int

    @abstractmethod
    def probabilities(self, batches: Iterable[Crops]) -> np.ndarray:
        """`[box, class]`, computed in float32."""

    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        dataset = CropDataset(scans, self.preprocessing)
        plain = augmented = dataset.boxes
        if self.tta_draws:
            augmented = dataset.spread(draws=self.tta_draws, flip=self.tta_flip)
        # A scan no wider than the window has only two distinct crops, however many are drawn.
        distinct, where = np.unique(np.concatenate([augmented, plain]), axis=0, return_inverse=True)
        by_box = self._by_box(dataset, distinct, progress)[where.ravel()]

        def by_scan(boxes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
            totals = np.zeros((len(scans), self.class_count))
            np.add.at(totals, boxes[:, SCAN], probabilities)
            counts = np.bincount(boxes[:, SCAN], minlength=len(scans))
            return totals / np.where(counts, counts, np.nan)[:, None]

        cut = len(augmented)
        return Scores.of(by_scan(augmented, by_box[:cut]), by_scan(plain, by_box[cut:]))

    def outlines(self, scan: Bscan) -> Outlines:
        layout, (black, _) = self.preprocessing.layout, self.intensity.range_of(scan.scale)
        rois = [layout.outline(scan, roi) for roi in layout.fixed(scan, black)]
        return Outlines(along(scan.surface()), rois)

    def scores_along(self, scan: Bscan) -> np.ndarray:
        dataset = CropDataset([scan], self.preprocessing)
        places = np.tile(np.linspace(0, 0.9999, _PLACES), len(dataset.boxes))
        moved = dataset.boxes.repeat(_PLACES, axis=0)
        boxes = np.unique(dataset.augmented(moved, places, 0 * places, places < 0), axis=0)
        spans = [(left, width) for _, left, _, width in boxes[:, ROI]]
        return by_column(scan.width, spans, self._by_box(dataset, boxes, no_progress))

    def _by_box(
        self, dataset: CropDataset, boxes: np.ndarray, progress: ProgressCallback
    ) -> np.ndarray:
        def batches() -> Iterator[Crops]:
            for done, batch in enumerate(in_batches(boxes, self.batch_size)):
                progress(done * self.batch_size / len(boxes), "scoring")
                yield dataset[batch]

        if not len(boxes):
            return np.empty((0, self.class_count))
        if np.isnan(probabilities := self.probabilities(batches())).any():
            raise InputError(DIVERGED)
        return probabilities


def by_column(width: int, spans: list[tuple[int, int]], probabilities: np.ndarray) -> np.ndarray:
    """The mean of the spans, each a left column and a width, that cover each column."""
    totals, counts = np.zeros((width, probabilities.shape[1])), np.zeros((width, 1))
    for (left, size), row in zip(spans, probabilities, strict=True):
        totals[left : left + size] += row
        counts[left : left + size] += 1
    return totals / np.where(counts, counts, np.nan)
