"""An exported model, loaded."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.disease import class_numbers
from octdl.data.scans.bscan import OTHER_SCALE
from octdl.deploy.frames import WHOLE, Converter, Frames
from octdl.deploy.inputs import Scans, read_inputs
from octdl.deploy.runtime import load_folds
from octdl.errors import InputError, listing
from octdl.evaluation.aggregation import LEVELS
from octdl.evaluation.thresholds import decide, thresholded_class
from octdl.io.volume import as_volume, is_in_memory
from octdl.methods.bundle import read_manifest
from octdl.methods.scorer import Scorer, Scores, no_progress
from octdl.search_path import ConfigDir, searching
from octdl.settings import as_list


class UnlikeTrainingWarning(UserWarning):
    """Scans differ from the model's own in a way that cannot be converted."""


class Model:
    """A method's folds as one ensemble, with all that turns new scans into decisions."""

    def __init__(self, path: Path, device: str | None, config_dir: ConfigDir) -> None:
        self.path, self.device, self.config_dir = path, device, config_dir
        self.manifest = manifest = read_manifest(path)
        with searching(config_dir):
            self.folds = load_folds(path, manifest, device)
        self.classes, self.positive = manifest.classes, manifest.positive
        self.disease = class_numbers(self.classes, self.positive)
        self.converter = Converter(manifest, next(iter(self.folds.values())).intensity)

    def predict(self, scans: Scans, *, scanner: str = "") -> np.ndarray:
        """Return probabilities `[frame, class]`, with NaN for an unscored frame.

        `scans` is an array `[depth, width]` or `[frame, depth, width]`, perhaps with colours along
        a last axis, a `Volume`, a path, a list of those, or a label table.
        """
        parts, messages = [], set()
        for frames in self._frames(scans, scanner):
            parts.append(np.mean([scores.augmented for scores in self.score(frames)], axis=0))
            for note, scan in zip(frames.notes, frames.scans, strict=True):
                if note and not scan.flaw:
                    messages.add(f"These scores may be wrong: {note}")
                elif scan.flaw == OTHER_SCALE:
                    messages.add(f"Some frames are unscored: {note} than the model's")
        for message in messages:
            warnings.warn(message, UnlikeTrainingWarning, stacklevel=2)
        return np.concatenate(parts)

    def decide(self, probabilities: np.ndarray, level: str = "bscan") -> list[str]:
        """Return each row's class by the level's threshold, or "" for an unscored row."""
        rows = np.atleast_2d(probabilities)
        positive = thresholded_class(self.disease, len(self.classes))
        names = [*self.classes, ""]  # UNSCORED, which is -1, finds the blank
        return [names[c] for c in decide(rows, positive, self.threshold(level))]

    def threshold(self, level: str = "bscan", *, clearing: bool = False) -> float:
        """Return the level's threshold, or else the nearest lower level's. It may be NaN."""
        if level not in LEVELS:
            raise InputError(f"There is no level {level}. Choose one of: {', '.join(LEVELS)}.")
        known = self.manifest.clearing_thresholds if clearing else self.manifest.thresholds
        value = next(known[x] for x in LEVELS[LEVELS.index(level) :: -1] if x in known)
        return np.nan if value is None else value

    def embed(self, scans: Scans, *, scanner: str = "") -> np.ndarray:
        """Return the first fold's features `[frame, feature]`, with NaN for an unscored frame.

        They are what a network's last layer sees, the mean patch of `auto`, or a handcrafted
        method's own features. It takes the same `scans` as `predict`.
        """
        rows: list[np.ndarray] = []
        for frames in self._frames(scans, scanner):
            usable = [scan for scan in frames.scans if not scan.flaw]
            found = iter(self._embedder.embed(usable) if usable else ())
            rows += [np.full(1, np.nan) if scan.flaw else next(found) for scan in frames.scans]
        return np.stack(np.broadcast_arrays(*rows), dtype=np.float32)

    def score(self, frames: Frames) -> list[Scores]:
        """Return each fold's scores."""
        scans = frames.scans
        return [x.score(scans, no_progress).without_flawed(scans) for x in self.folds.values()]

    def __repr__(self) -> str:
        manifest = self.manifest
        runtime = self.device or ("ONNX Runtime" if manifest.graph_kind else "cpu")
        sizes = " × ".join(f"{size:g}" if size else "unknown" for size in manifest.pixel_um)
        lines = {
            "method": manifest.method,
            "classes": ", ".join(self.classes),
            "disease": ", ".join(as_list(self.positive or "not set")),
            "folds": ", ".join(map(str, self.folds)),
            "pixel size, µm": sizes,
            "runs on": runtime,
        }
        return f"Model {manifest.name} in {self.path}" + listing(
            [": ".join(x) for x in lines.items()]
        )

    @cached_property
    def _embedder(self) -> Scorer:
        """A network's ONNX graph has no output for features, so PyTorch computes them."""
        fold, manifest = self.manifest.folds[0], self.manifest
        if self.device or manifest.graph_kind != "rois":
            return self.folds[fold]
        with searching(self.config_dir):
            return load_folds(self.path, manifest.model_copy(update={"folds": [fold]}), "cpu")[fold]

    def _frames(self, scans: Scans, scanner: str) -> Iterator[Frames]:
        with searching(self.config_dir):  # for a user's reader
            if is_in_memory(scans) and not isinstance(scans, pd.DataFrame):  # the quickest way
                rows: list[Any] = [WHOLE | {"scanner": scanner, "file": as_volume(scans)}]
            else:
                rows = read_inputs(scans, scanner=scanner, in_order=True).rows.to_dict("records")
            for row in rows:
                yield from self.converter.frames(row, self.converter.reader(row["scanner"]))


def load_model(
    path: str | PathLike[str], *, device: str | None = None, config_dir: ConfigDir = None
) -> Model:
    """Open what `octdl export` wrote. It needs no download, and runs no code from the folder.

    Networks run on the CPU through ONNX Runtime. A `device` such as `"cuda"` selects PyTorch.
    `config_dir` holds the code of a method or a reader of your own, if that is needed.
    """
    return Model(Path(path), device, config_dir)
