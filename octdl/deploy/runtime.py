"""Loading an exported model's folds, into ONNX Runtime or into PyTorch."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from octdl.code_digests import digest_of_users_code
from octdl.errors import InputError
from octdl.methods.auto.scorer import PatchScorer
from octdl.methods.bundle import Manifest
from octdl.methods.rois import RoiScorer, ScoringSettings
from octdl.methods.scorer import Scorer
from octdl.settings import checked

_NOT_USERS = ("octdl", "abc", "builtins", "typing")  # packages


def load_folds(folder: Path, manifest: Manifest, device: str | None) -> dict[int, Scorer]:
    """Load each fold. Without a `device`, ONNX replaces each network's forward call."""
    uses_onnx, folds = device is None and manifest.graph_kind, {}
    open_graph = cache(lambda file: _open_graph(file, manifest))
    for fold in manifest.folds:
        saved = folder / f"fold{fold}"
        if uses_onnx and not manifest.needs_code:
            scorer: Any = _scorer_without_torch(manifest)
            scorer.restore(saved)
        else:
            scorer = _method(folder, manifest, device or "cpu")
            scorer.load(saved)
        if uses_onnx:
            scorer.use_onnx(saved, open_graph)
        folds[fold] = scorer
    return folds


def changes_scoring(method: Scorer) -> bool:
    """Whether a user's class overrides any part of the route from a B-scan to its scores."""
    route = {name for name in dir(PatchScorer) if callable(getattr(PatchScorer, name))}
    classes = (x for x in type(method).__mro__ if x.__module__.partition(".")[0] not in _NOT_USERS)
    return any(name in route and not name.startswith("__") for x in classes for name in vars(x))


def _scorer_without_torch(manifest: Manifest) -> RoiScorer:
    scorer = PatchScorer() if manifest.graph_kind == "patches" else RoiScorer()
    values = {k: x for k, x in manifest.settings.items() if k in ScoringSettings.model_fields}
    if manifest.graph_kind == "rois":
        scorer.settings = checked(ScoringSettings, values, "method.")
    scorer.class_count = len(manifest.classes)
    return scorer


def _method(folder: Path, manifest: Manifest, device: str) -> Any:
    from octdl.study.config.job import make_method  # Hydra is slow to import

    kind, _, index = device.partition(":")
    trainer = {"accelerator": kind, "devices": f"{index}," if index else 1, "precision": 32}
    method = make_method(manifest.method, manifest.settings, trainer)
    if (code := digest_of_users_code(*method.code_sources())) and manifest.code not in (None, code):
        raise InputError(
            f"The code of method={manifest.method} has changed since {folder} was exported. "
            "Restore it, or export again, which checks that the scores are still the study's."
        )
    return method


def _open_graph(file: Path, manifest: Manifest) -> Callable[..., np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if sum(name.endswith(".onnx") for name in manifest.files) > 1:
        # One graph's waiting threads would take the cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
    graph = file.read_bytes()  # from bytes, it can name no other file
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda **inputs: session.run(None, inputs)[0]
