"""How `auto` scores: its `forward` gives patches, which the heads then pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from octdl.data.crops import Crop, Cutout, Cutter
from octdl.data.scans.bscan import Bscan
from octdl.data.scans.feature_cache import cache_array, cached_array
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.auto.plan import VIEWS, Plan
from octdl.methods.bundle import GRAPH
from octdl.methods.rois import Forward, OpenGraph, RoiScorer, onnx_forward
from octdl.methods.scorer import by_column
from octdl.progress import ahead
from octdl.settings import Settings, checked

_WINDOWS_PER_TILE = 8  # for the picture of scores along a B-scan
_TILES_PER_GPU_BATCH = 60


class Fitted(Settings):
    """A fold's `model.json`."""

    plan: Plan
    intensity: dict[str, tuple[float, float]]
    learnt_from_all: bool
    """Whether no scan was left out for size. Only then do other folds need the scored patches."""
    encoder: Annotated[str, Field(pattern=r"^encoder-[0-9a-f]+$")]
    """The name of its files, which lie beside the folds' folders because they share them."""


@dataclass
class _Encoding:
    """A scan on its way through the encoder. It has no `cutouts` if its patches were cached."""

    scan: Bscan
    recipe: list[Any]
    cutouts: list[Cutout] = field(default_factory=list)
    patches: np.ndarray | None = None


class PatchScorer(RoiScorer):
    graph_kind = "patches"
    fitted: Fitted
    forward_heads: Callable[[np.ndarray], np.ndarray]
    """From a scan's patches to `[view, class]`."""
    is_on_gpu = False
    """A GPU encodes several scans at once, while threads cut the next ones."""

    def restore(self, folder: Path) -> None:
        self.adopt(checked(Fitted, read_json(folder / "model.json"), ""))

    def adopt(self, fitted: Fitted) -> None:
        self.fitted, self.intensity = fitted, IntensityMap.from_json(fitted.intensity)
        self.cutter = Cutter(fitted.plan.roi, self.intensity)

    def use_onnx(self, folder: Path, open_graph: OpenGraph) -> None:
        self.forward = onnx_forward(open_graph(folder.with_name(f"{self.fitted.encoder}.onnx")))
        heads = open_graph(folder / GRAPH)
        self.forward_heads = lambda views: np.concatenate(
            [heads(patches=x) for x in views.astype("f4")]
        )

    def views(self, scan: Bscan, number: int = 0) -> list[list[Crop]]:
        rois = self.cutter.rois(scan)
        return [[Crop(number, x, view) for x in rois] for view in VIEWS[: self.fitted.plan.views]]

    def patches(
        self,
        scans: Sequence[Bscan],
        views_of: Callable[[Bscan], list[list[Crop]]],
        forward: Forward,
        augment_key: str = "",
        *,
        keep: bool = True,
    ) -> Iterator[np.ndarray | None]:
        """Yield each scan's `[view, tile, row, column, channel]`, or None if it has no tile.

        They are float16, which halves the cache.
        """
        plan = self.fitted.plan
        recipe = [self.code_digest, self.fitted.encoder, plan.roi.model_dump(), plan.views]

        def read_or_cut(scan: Bscan) -> _Encoding:
            item = _Encoding(scan, [*recipe, self.intensity.range_of(scan.scale), augment_key])
            if crops := [crop for view in views_of(scan) for crop in view]:
                item.patches = cached_array(scan, item.recipe)
                item.cutouts = self.cutter.cut([scan], crops) if item.patches is None else []
            return item

        def store(item: _Encoding) -> np.ndarray | None:
            if item.cutouts and item.patches is not None:
                cache_array(item.scan, item.recipe, item.patches, on_disk=keep)
            return item.patches

        each: Any = ahead if self.is_on_gpu and len(scans) > 1 else map
        batch_tiles = _TILES_PER_GPU_BATCH if self.is_on_gpu else 1
        return each(store, _encoded(each(read_or_cut, scans), forward, plan.views, batch_tiles))

    def outputs(self, scans: Sequence[Bscan], *, keep: bool = False) -> Iterator[np.ndarray | None]:
        return self.patches(
            scans, self.views, self.forward, keep=keep or self.fitted.learnt_from_all
        )

    def pool(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_view = self.forward_heads(outputs)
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
                scores.append(self.forward_heads(tile[None, None, :, window]))
        return by_column(scan.width, spans, np.reshape(scores, (-1, self.class_count)))


def _encoded(
    items: Iterable[_Encoding], forward: Forward, views: int, batch_tiles: int
) -> Iterator[_Encoding]:
    """Fill in the missing patches, in batches of whole scans with at least `batch_tiles` tiles."""

    def encode(batch: list[_Encoding]) -> list[_Encoding]:
        if new := [item for item in batch if item.cutouts]:
            counts = [len(item.cutouts) // views for item in new]
            # The tiles of one view have one size, so side by side they are resized together.
            cutouts = [
                cutout
                for view in range(views)
                for item, count in zip(new, counts, strict=True)
                for cutout in item.cutouts[view * count : (view + 1) * count]
            ]
            found = forward(cutouts).astype(np.float16, copy=False)
            parts = np.split(found.reshape(views, -1, *found.shape[1:]), np.cumsum(counts)[:-1], 1)
            for item, part in zip(new, parts, strict=True):
                item.patches = part
        return batch

    batch: list[_Encoding] = []
    for item in items:
        batch.append(item)
        if sum(len(x.cutouts) or 1 for x in batch) >= batch_tiles:
            yield from encode(batch)
            batch = []
    yield from encode(batch)
