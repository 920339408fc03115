"""From B-scans to patches to scores, whichever runtime does the arithmetic."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from octdl.data.scans.bscan import Bscan
from octdl.data.scans.feature_cache import cached_array
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Outlines, along
from octdl.methods.auto.plan import Plan
from octdl.methods.scorer import Scorer, Scores, by_column
from octdl.progress import ProgressCallback
from octdl.settings import Settings, checked

_WINDOWS_PER_TILE = 8  # for the picture of scores along a B-scan


class Fitted(Settings):
    """A fold's `model.json`."""

    plan: Plan
    intensity: dict[str, tuple[float, float]]
    learnt_from_all: bool
    """Only then are scored patches worth caching, for the other folds."""
    encoder: Annotated[str, Field(pattern=r"^encoder-[0-9a-f]+$")]
    """The name of its files, which lie beside the folds' folders because they share them."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return checked(cls, read_json(folder / "model.json"), "")


class PatchScorer(Scorer):
    fitted: Fitted
    class_count: int

    @abstractmethod
    def encode(self, views: Sequence[np.ndarray], limits: tuple[float, float]) -> np.ndarray:
        """From each view's unscaled `[tile, 1, rows, columns]` to the patches of all, in a row."""

    @abstractmethod
    def probabilities(self, patches: np.ndarray) -> np.ndarray:
        """From one B-scan's float32 patches to `[class]`."""

    def adopt(self, fitted: Fitted) -> None:
        self.fitted, self.intensity = fitted, IntensityMap.from_json(fitted.intensity)

    def patches(self, scan: Bscan, *, keep: bool = True) -> np.ndarray:
        """`[view, tile, row, column, channel]`, in float16 to halve the cache."""
        plan, limits = self.fitted.plan, self.intensity.range_of(scan.scale)

        def compute() -> np.ndarray:
            views = [x[:, None] for x in plan.roi.views(scan, limits, plan.views)]
            patches = self.encode(views, limits).astype(np.float16)
            return patches.reshape(plan.views, -1, *patches.shape[1:])

        recipe = [self.code_digest, self.fitted.encoder, plan.roi.model_dump(), plan.views, limits]
        return cached_array(scan, recipe, compute, keep=keep)

    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        return self.scored_by(lambda row, patches: self.probabilities(patches), scans, progress)

    def scored_by(
        self,
        rule: Callable[[int, np.ndarray], np.ndarray],
        scans: Sequence[Bscan],
        progress: ProgressCallback,
    ) -> Scores:
        """`rule` takes a scan's row and one view of its patches."""
        scores = np.full((len(scans), self.fitted.plan.views, self.class_count), np.nan)
        for row, scan in enumerate(scans):
            progress(row / len(scans), "scoring")
            if not scan.flaw:
                views = self.patches(scan, keep=self.fitted.learnt_from_all)
                scores[row] = [rule(row, view.astype(np.float32)) for view in views]
        return Scores.of(scores.mean(axis=1), scores[:, 0])

    def outlines(self, scan: Bscan) -> Outlines:
        band = self.fitted.plan.roi
        return Outlines(along(scan.surface()), [band.outline(scan, x) for x in band.fixed(scan, 0)])

    def scores_along(self, scan: Bscan) -> np.ndarray:
        """Each window of patch columns is scored as if it were the whole B-scan."""
        spans, scores = [], []
        tiles = self.patches(scan)[0].astype(np.float32)
        for roi, tile in zip(self.fitted.plan.roi.fixed(scan, 0), tiles, strict=True):
            columns, left = tile.shape[1], roi.left - max(roi.width - scan.width, 0) // 2
            for own in np.array_split(np.arange(columns), min(_WINDOWS_PER_TILE, columns)):
                start, stop = (left + x * roi.width // columns for x in (own[0], own[-1] + 1))
                spans.append((max(start, 0), max(stop - max(start, 0), 0)))
                scores.append(self.probabilities(tile[None, :, own]))
        return by_column(scan.width, spans, np.array(scores))
