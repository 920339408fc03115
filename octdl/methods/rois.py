"""From B-scans to ROIs to scores, for every network. Only `forward` differs between runtimes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt, SerializeAsAny, field_validator

from octdl.data.crops import Crop, Cutout, Cutter
from octdl.data.layouts import Layout, Strips, make_layout
from octdl.data.scans.bscan import Bscan
from octdl.data.scans.profile import IntensityRule
from octdl.errors import InputError
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Outlines
from octdl.methods.bundle import GRAPH
from octdl.methods.calibration import LogitScaling
from octdl.methods.scorer import PLACES, Scorer, Scores, by_column
from octdl.progress import ProgressCallback
from octdl.settings import Settings
from octdl.transforms import View

DIVERGED = "Training diverged: the scores are NaN. Lower method.learning_rate."
_TTA_SEED = 0
FORMAT_2_ROI: dict[str, Any] = {"min_width_share": 1.0, "mask_padding": False}

Forward = Callable[[Sequence[Cutout]], np.ndarray]
"""Runs a network in float32, and returns one row for each cutout."""
OpenGraph = Callable[[Path], Callable[..., np.ndarray]]
"""Opens an ONNX file as a function, which takes the graph's inputs by name."""


class HasLayout(Settings):
    roi: SerializeAsAny[Layout] = Strips()

    @field_validator("roi", mode="before")
    @classmethod
    def _make_layout(cls, roi: Any) -> Layout:
        """Make the layout that `kind` names, or else the one that this class declares."""
        field: Any = cls.model_fields["roi"]
        return make_layout(roi, field.annotation if field.is_required() else type(field.default))


class ScoringSettings(HasLayout):
    intensity_range: IntensityRule = "extremes"
    flip: bool = False
    tta_draws: Annotated[int, Field(ge=0, le=1000)] = 0
    batch_size: PositiveInt = 32


class RoiScorer(Scorer):
    """Averages a network's probabilities over a B-scan's ROIs, and then over its views."""

    graph_kind: ClassVar[str] = "rois"
    """Names this class in an exported model, which can then run without the method's own."""
    settings: Any
    cutter: Cutter
    class_count: int
    forward: Forward
    scaling: LogitScaling | None = None

    def restore(self, folder: Path) -> None:
        """Read all that a fold has saved, apart from its networks."""
        saved = read_json(folder / "model.json")
        self.class_count = saved["class_count"]
        self.intensity = IntensityMap.from_json(saved["intensity"])
        roi = saved.get("roi") or self.settings.roi.model_copy(update=FORMAT_2_ROI)
        self.cutter = Cutter(make_layout(roi), self.intensity)
        if scaling := saved.get("scaling"):
            self.scaling = LogitScaling(scaling["scale"], np.array(scaling["offsets"]))

    def saved_scaling(self) -> dict[str, Any]:
        if not (scaling := self.scaling):
            return {}
        return {"scaling": {"scale": scaling.scale, "offsets": scaling.offsets.tolist()}}

    def use_onnx(self, folder: Path, open_graph: OpenGraph) -> None:
        self.forward = onnx_forward(open_graph(folder / GRAPH))

    def views(self, scan: Bscan, number: int = 0) -> list[list[Crop]]:
        """Return the crops of each view, the plain one first. `number` is the scan's.

        All scans get the same random numbers, so no score depends on what else is being scored.
        """
        layout, rois, draws = self.cutter.layout, self.cutter.rois(scan), self.settings.tta_draws
        views = [[Crop(number, roi) for roi in rois]]
        if draws:
            rng = np.random.default_rng(_TTA_SEED)
            positions, sizes = (np.arange(draws) + rng.random((2, draws))) / draws
            for draw, jitter in enumerate(zip(positions, rng.permutation(sizes), strict=True)):
                view = View(flip=self.settings.flip and draw % 2 == 1)
                views.append([Crop(number, layout.jitter(scan, x, *jitter), view) for x in rois])
        return views

    def outputs(self, scans: Sequence[Bscan]) -> Iterator[np.ndarray | None]:
        """Yield each scan's `[view, roi, ...]` from `forward`, or None if it has no ROI."""
        size = self.settings.batch_size
        for start in range(0, len(scans), size):
            by_scan = [self.views(scans[n], n) for n in range(len(scans))[start : start + size]]
            # A scan no wider than the window has only two distinct crops, however many are drawn.
            crops = list(dict.fromkeys(x for views in by_scan for view in views for x in view))
            found = dict(zip(crops, self._run(scans, crops), strict=True))
            for views in by_scan:
                yield np.array([[found[x] for x in view] for view in views]) if views[0] else None

    def pool(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn one scan's `outputs` into probabilities, with and without augmentation."""
        by_view = outputs.mean(axis=1, dtype=np.float64)
        augmented = by_view[1:].mean(axis=0) if len(by_view) > 1 else by_view[0]
        return self._scaled(augmented), self._scaled(by_view[0])

    def score(self, scans: Sequence[Bscan], progress: ProgressCallback) -> Scores:
        scores = np.full((2, len(scans), self.class_count), np.nan)
        for row, outputs in enumerate(self.outputs(scans)):
            progress(row / len(scans), "scoring")
            if outputs is not None:
                scores[:, row] = self.pool(outputs)
        return Scores.of(*scores)

    def outlines(self, scan: Bscan) -> Outlines:
        return self.cutter.layout.outlines(scan, self.intensity.range_of(scan.scale)[0])

    def scores_along(self, scan: Bscan) -> np.ndarray:
        jitter, places = self.cutter.layout.jitter, np.linspace(0, 0.9999, PLACES)
        rois = sorted({jitter(scan, roi, x, 0) for roi in self.cutter.rois(scan) for x in places})
        scores = np.reshape(self._run([scan], [Crop(0, x) for x in rois]), (-1, self.class_count))
        return by_column(scan.width, [(roi.left, roi.width) for roi in rois], self._scaled(scores))

    def _scaled(self, probabilities: np.ndarray) -> np.ndarray:
        return self.scaling.apply(probabilities) if self.scaling else probabilities

    def _run(self, scans: Sequence[Bscan], crops: list[Crop]) -> list[np.ndarray]:
        size = self.settings.batch_size
        batches = (self.cutter.cut(scans, crops[n : n + size]) for n in range(0, len(crops), size))
        if np.isnan(rows := [row for batch in batches for row in self.forward(batch)]).any():
            raise InputError(DIVERGED)
        return rows


def onnx_forward(graph: Callable[..., np.ndarray]) -> Forward:
    """Run a graph on one ROI at a time, which stays in the CPU's cache and beats a batch."""

    def run(cutout: Cutout) -> np.ndarray:
        pixels = cutout.pixels[None, None].astype(np.float32, copy=False)
        return graph(rois=pixels, range=np.array(cutout.limits, np.float32))

    return lambda cutouts: np.concatenate([run(cutout) for cutout in cutouts])
