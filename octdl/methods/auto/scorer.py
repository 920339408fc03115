"""How `auto` scores: its `forward` gives patches, which the heads then pool."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from octdl.data.crops import Crop, Cutter
from octdl.data.scans.bscan import Bscan
from octdl.data.scans.feature_cache import cached_array
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.auto.plan import VIEWS, Plan
from octdl.methods.bundle import GRAPH
from octdl.methods.rois import Forward, OpenGraph, RoiScorer, onnx_forward
from octdl.methods.scorer import by_column
from octdl.settings import Settings, checked

_WINDOWS_PER_TILE = 8  # for the picture of scores along a B-scan


class Fitted(Settings):
    """A fold's `model.json`."""

    plan: Plan
    intensity: dict[str, tuple[float, float]]
    learnt_from_all: bool
    """Whether no scan was left out for size. Only then do other folds need the scored patches."""
    encoder: Annotated[str, Field(pattern=r"^encoder-[0-9a-f]+$")]
    """The name of its files, which lie beside the folds' folders because they share them."""


class PatchScorer(RoiScorer):
    graph_kind = "patches"
    fitted: Fitted
    forward_heads: Callable[..., np.ndarray]
    """From one view's `patches` to `[1, class]`."""

    def restore(self, folder: Path) -> None:
        self.adopt(checked(Fitted, read_json(folder / "model.json"), ""))

    def adopt(self, fitted: Fitted) -> None:
        self.fitted, self.intensity = fitted, IntensityMap.from_json(fitted.intensity)
        self.cutter = Cutter(fitted.plan.roi, self.intensity)

    def use_onnx(self, folder: Path, open_graph: OpenGraph) -> None:
        self.forward = onnx_forward(open_graph(folder.with_name(f"{self.fitted.encoder}.onnx")))
        self.forward_heads = open_graph(folder / GRAPH)

    def views(self, scan: Bscan, number: int = 0) -> list[list[Crop]]:
        rois = self.cutter.rois(scan)
        return [[Crop(number, x, view) for x in rois] for view in VIEWS[: self.fitted.plan.views]]

    def patches(
        self,
        scan: Bscan,
        views: list[list[Crop]],
        forward: Forward,
        augment_key: str = "",
        *,
        keep: bool = True,
    ) -> np.ndarray:
        """Return `[view, tile, row, column, channel]`, in float16 to halve the cache."""

        def compute() -> np.ndarray:
            patches = forward(self.cutter.cut([scan], [crop for view in views for crop in view]))
            return patches.astype(np.float16).reshape(len(views), -1, *patches.shape[1:])

        plan, limits = self.fitted.plan, self.intensity.range_of(scan.scale)
        recipe = [self.code_digest, self.fitted.encoder, plan.roi.model_dump(), plan.views, limits]
        return cached_array(scan, [*recipe, augment_key], compute, keep=keep)

    def outputs(self, scans: Sequence[Bscan], *, keep: bool = False) -> Iterator[np.ndarray | None]:
        keep = keep or self.fitted.learnt_from_all
        for scan, views in zip(scans, map(self.views, scans), strict=True):
            yield self.patches(scan, views, self.forward, keep=keep) if views[0] else None

    def pool(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_view = np.concatenate([self.forward_heads(patches=x) for x in outputs.astype("f4")])
        return by_view.mean(axis=0, dtype=np.float64), by_view[0]

    def embed(self, scans: Sequence[Bscan]) -> np.ndarray:
        """Average the patches of each scan's plain view."""
        means = (
            np.full(1, np.nan) if x is None else x[0].mean(axis=(0, 1, 2), dtype=np.float32)
            for x in self.outputs(scans)
        )
        return np.stack(np.broadcast_arrays(*means))

    def scores_along(self, scan: Bscan) -> np.ndarray:
        """Score each window of patch columns as if it were the whole B-scan."""
        spans, scores, (patches,) = [], [], self.outputs([scan])
        tiles = [] if patches is None else patches[0]
        for roi, tile in zip(self.cutter.rois(scan), tiles, strict=True):
            columns, left = tile.shape[1], roi.left
            if self.cutter.layout.centres_narrow_scans:
                left -= max(roi.width - scan.width, 0) // 2
            for window in np.array_split(np.arange(columns), min(_WINDOWS_PER_TILE, columns)):
                start, stop = (left + x * roi.width // columns for x in (window[0], window[-1] + 1))
                spans.append((max(start, 0), max(stop - max(start, 0), 0)))
                scores.append(self.forward_heads(patches=tile[None, :, window].astype(np.float32)))
        return by_column(scan.width, spans, np.reshape(scores, (-1, self.class_count)))
