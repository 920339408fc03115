"""An exported model, loaded."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from octdl.code_digests import digest_of_users_code
from octdl.data.labels.disease import class_numbers
from octdl.data.scans.bscan import OTHER_SCALE
from octdl.deploy.frames import WHOLE, Converter, Frames
from octdl.deploy.inputs import read_inputs
from octdl.deploy.runtime import onnx_folds
from octdl.errors import InputError
from octdl.evaluation.aggregation import LEVELS
from octdl.evaluation.thresholds import decide, thresholded_class
from octdl.io.volume import Volume
from octdl.methods.bundle import GRAPH, Manifest, read_manifest
from octdl.methods.scorer import Scorer, Scores, no_progress

Scans = np.ndarray | Volume | str | PathLike[str] | Sequence[str | PathLike[str]]


class UnlikeTrainingWarning(UserWarning):
    """Scans differ from the model's own in a way that cannot be converted."""


class Model:
    def __init__(self, path: Path, manifest: Manifest, folds: dict[int, Scorer]) -> None:
        self.path, self.manifest, self.folds = path, manifest, folds
        self.classes, self.positive = manifest.classes, manifest.positive
        self.disease = class_numbers(self.classes, self.positive)
        self.converter = Converter(manifest, next(iter(folds.values())).intensity)

    def predict(self, scans: Scans, *, scanner: str = "") -> np.ndarray:
        """Probabilities `[frame, class]`, in the order of `classes`. NaN for an unscored frame.

        `scans` is an array `[depth, width]` or `[frame, depth, width]`, perhaps with colours along
        a last axis, a `Volume`, or the paths of files, folders or a label table.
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
        """Each row's class, by that level's threshold. An unscored row gets an empty string."""
        rows, positive = (
            np.atleast_2d(probabilities),
            thresholded_class(self.disease, len(self.classes)),
        )
        names = [*self.classes, ""]  # UNSCORED, which is -1, finds the blank
        return [names[c] for c in decide(rows, positive, self.threshold(level))]

    def threshold(self, level: str = "bscan", *, clearing: bool = False) -> float:
        """The level's, or that of the nearest below that the study had. NaN if there is none."""
        if level not in LEVELS:
            raise InputError(f"There is no level {level}. Choose one of: {', '.join(LEVELS)}.")
        known = self.manifest.clearing_thresholds if clearing else self.manifest.thresholds
        value = next(known[x] for x in LEVELS[LEVELS.index(level) :: -1] if x in known)
        return np.nan if value is None else value

    def score(self, frames: Frames) -> list[Scores]:
        """By fold."""
        by_fold = [scorer.score(frames.scans, no_progress) for scorer in self.folds.values()]
        return [scores.unscored_where(~frames.scorable) for scores in by_fold]

    def _frames(self, scans: Scans, scanner: str) -> Iterator[Frames]:
        row = WHOLE | {"scanner": scanner}
        if isinstance(scans, Volume):
            yield from self.converter.of_volume(scans, row)
        elif _are_paths(scans):
            for own in read_inputs(scans, scanner=scanner).rows.to_dict("records"):  # type: ignore[arg-type]
                yield from self.converter.of_file(own, self.converter.reader(own["scanner"]))
        else:
            yield from self.converter.of_volume(Volume(np.asarray(scans)), row)


def _are_paths(scans: Scans) -> bool:
    first = next(iter(scans), None) if isinstance(scans, Iterable) else scans
    return isinstance(first, str | PathLike)


def load_model(path: str | PathLike[str], *, device: str | None = None) -> Model:
    """Open what `octdl export` wrote. It needs no download, and runs no code from the folder.

    Networks run on the CPU through ONNX Runtime. A `device` such as `"cuda"` selects PyTorch.
    """
    folder = Path(path)
    manifest = read_manifest(folder)
    if device is None and f"fold{manifest.folds[0]}/{GRAPH}" in manifest.files:
        return Model(folder, manifest, onnx_folds(folder, manifest))
    from octdl.study.config.job import make_method

    kind, _, index = (device or "cpu").partition(":")
    trainer = {"accelerator": kind, "devices": f"{index}," if index else 1, "precision": 32}
    folds: dict[int, Scorer] = {}
    for fold in manifest.folds:
        folds[fold] = method = make_method(manifest.method, manifest.settings, trainer)
        if manifest.code not in (None, digest_of_users_code(type(method))):
            raise InputError(
                f"The code of method={manifest.method} has changed since {folder} was exported. "
                "Restore it, or export again, which checks that the scores are still the study's."
            )
        method.load(folder / f"fold{fold}")
    return Model(folder, manifest, folds)
