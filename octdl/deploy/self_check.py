"""Whether an exported model gives the scores of its study, and how fast."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from octdl.data.scans.store import Store
from octdl.deploy.model import load_model
from octdl.errors import InputError
from octdl.evaluation.decisions import probabilities_of
from octdl.io.volume import Volume
from octdl.methods.scorer import no_progress
from octdl.study.storage.folder import StudyFolder

UNCHECKED = "Not checked against the study, whose scans have moved or changed. See --data."

_TOLERANCE = 1e-3
_CHECKED_PER_FOLD = 2
_TIMING_S, _MAX_TIMINGS = 1.0, 200


def self_check(folder: StudyFolder, tested: pd.DataFrame, draft: Path, data: Path | None) -> str:
    """Score some test scans in ONNX and in PyTorch, and compare with the study's scores."""
    models = [model := load_model(draft)]
    models += [load_model(draft, device="cpu")] if model.manifest.graph_kind else []
    scans = folder.table("scans.csv").eval("first_frame = frame - position")
    scored = tested.query("level == 'bscan' and p_predicted >= 0")
    sample = scored.sample(frac=1, random_state=0).groupby("fold").head(_CHECKED_PER_FOLD)[:10]
    wanted = scans.iloc[sample["unit"]][["path", "first_frame", "first_column", "frame"]]
    rows = wanted.merge(folder.rows(data), how="left").to_dict("records")
    store, worst, origin = Store(folder.cache, model.manifest.surface), 0.0, "their files"
    for row, fold, expected in zip(rows, sample["fold"], probabilities_of(sample), strict=True):
        reader = model.converter.reader(row["scanner"])
        if store.digests([(row["file"], reader)]) != [row["digest"]]:
            if data:
                raise InputError(f"{data} does not hold the study's scans, such as {row['path']}.")
            if not store.holds(row["digest"]):
                return UNCHECKED
            row["file"], origin = store.volume(row["digest"], reader), "the study's cache"
        row["first_frame"] = row["last_frame"] = row["frame"]
        scan = replace(next(model.converter.frames(row, reader)).scans[0], flaw="")
        found = [x.folds[fold].score([scan], no_progress).augmented[0] for x in models]
        worst = np.maximum(worst, np.abs(np.subtract(found, expected)).max())
    if not worst <= _TOLERANCE:
        raise InputError(
            f"Nothing was exported: the model's scores differ from the study's by {worst:.2g}."
        )
    raw = Volume(scan.volume.pixels(), scan.axial_um, ascans=scan.volume.ascans(), settings=reader)
    times_ms = _times_ms(lambda: model.predict(raw, scanner=row["scanner"]))
    (_, depth, width), (median_ms, slowest_ms) = raw.pixels.shape, np.percentile(times_ms, [50, 99])
    return (
        f"Checked on {len(sample)} test B-scans from {origin}: scores within {worst:.0e} of the "
        f"study's. A frame of {depth}×{width} took {median_ms:.1f} ms on this "
        f"CPU (99th percentile {slowest_ms:.1f} ms)."
    )


def _times_ms(work: Callable[[], object]) -> list[float]:
    """Time at least three runs after a warm-up, and more while time allows."""
    work()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 1000 * _TIMING_S and len(times) < _MAX_TIMINGS):
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return times
