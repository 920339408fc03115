"""Exported folds on the CPU in ONNX Runtime, without PyTorch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from octdl.data.crops import Crops, Preprocessing
from octdl.data.layouts import layout_from
from octdl.files import read_json
from octdl.imaging.intensity import IntensityMap
from octdl.methods.auto.scorer import Fitted, PatchScorer
from octdl.methods.bundle import GRAPH, Manifest
from octdl.methods.scorer import RoiScorer, Scorer

_Run = Callable[..., np.ndarray]
"""Takes a graph's inputs by name, and returns its output."""


def onnx_folds(folder: Path, manifest: Manifest) -> dict[int, Scorer]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if sum(name.endswith(".onnx") for name in manifest.files) > 1:
        # One graph's waiting threads would take the cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")

    @cache
    def opened(file: Path) -> _Run:
        graph = file.read_bytes()  # from bytes, it can name no other file
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return lambda **inputs: session.run(None, inputs)[0]

    def scorer(own: Path) -> Scorer:
        if "encoder" not in read_json(own / "model.json"):
            return _Network(own, manifest.settings, opened(own / GRAPH))
        fitted = Fitted.read(own)
        encoder = opened(folder / f"{fitted.encoder}.onnx")
        return _Heads(fitted, len(manifest.classes), encoder, opened(own / GRAPH))

    return {fold: scorer(folder / f"fold{fold}") for fold in manifest.folds}


class _Network(RoiScorer):
    def __init__(self, folder: Path, settings: Mapping[str, Any], network: _Run) -> None:
        saved = read_json(folder / "model.json")
        self.class_count = saved["class_count"]
        self.intensity = IntensityMap.from_json(saved["intensity"])
        self.preprocessing = Preprocessing(layout_from(settings["roi"]), self.intensity)
        self.tta_draws, self.tta_flip = settings["tta_draws"], settings["flip"]
        self.batch_size = settings["batch_size"]
        self._network = network

    def probabilities(self, batches: Iterable[Crops]) -> np.ndarray:
        rows = []
        for crops in batches:
            pairs = zip(crops.stacks, crops.ranges, strict=True)
            stacked = [(roi, limits) for stack, limits in pairs for roi in stack]
            # One ROI at a time stays in the CPU's cache, which beats a batch.
            for place, flip in zip(crops.order, crops.flip, strict=True):
                roi, limits = stacked[place]
                pixels = (roi[:, ::-1] if flip else roi)[None, None].astype(np.float32)
                rows.append(self._network(rois=pixels, range=np.array(limits, np.float32))[0])
        return np.array(rows, np.float64)


class _Heads(PatchScorer):
    def __init__(self, fitted: Fitted, class_count: int, encoder: _Run, heads: _Run) -> None:
        self.adopt(fitted)
        self.class_count, self._encoder, self._heads = class_count, encoder, heads

    def encode(self, views: Sequence[np.ndarray], limits: tuple[float, float]) -> np.ndarray:
        own = np.array(limits, np.float32)
        return np.concatenate(
            [self._encoder(rois=tile[None], range=own) for x in views for tile in x]
        )

    def probabilities(self, patches: np.ndarray) -> np.ndarray:
        return self._heads(patches=patches)[0]
