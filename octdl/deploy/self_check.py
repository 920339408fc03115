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
from octdl.methods.bundle import GRAPH
from octdl.methods.scorer import no_progress
from octdl.study.storage.folder import StudyFolder

UNCHECKED = "Not checked against the study, whose scans have moved or changed. See --data."

_TOLERANCE = 1e-3
_CHECKED_PER_FOLD = 2
_TIMING_S, _MAX_TIMINGS = 1.0, 200


def self_check(folder: StudyFolder, tested: pd.DataFrame, draft: Path, data: Path | None) -> str:
    """Score some test scans from their files, by each route, and compare with the study."""
    models = [load_model(draft)]
    models += [load_model(draft, device="cpu")] if any(draft.rglob(GRAPH)) else []
    scans, rows = folder.table("scans.csv"), folder.rows(data)
    scans["first_frame"] = scans["frame"] - scans["position"]
    scored = tested.query("level == 'bscan' and p_predicted >= 0")
    sample = scored.sample(frac=1, random_state=0).groupby("fold").head(_CHECKED_PER_FOLD)[:10]
    wanted = scans.iloc[sample["unit"]][["path", "first_frame", "first_column", "frame"]].merge(
        rows, how="left"
    )
    converter = models[0].converter
    requests = [
        (row["file"], converter.reader(row["scanner"])) for row in wanted.to_dict("records")
    ]
    if Store(draft, models[0].manifest.surface).digests(requests) != wanted["digest"].tolist():
        if data:
            raise InputError(
                f"{data} does not hold the study's scans, such as {wanted['path'][0]}."
            )
        return UNCHECKED

    worst = 0.0
    for row, (_, reader), fold, expected in zip(
        wanted.to_dict("records"), requests, sample["fold"], probabilities_of(sample), strict=True
    ):
        one = row | {"first_frame": row["frame"], "last_frame": row["frame"]}
        frames = next(converter.of_file(one, reader))
        usable = [replace(frames.scans[0], flaw="")]  # as the study took it
        for model in models:
            found = model.folds[fold].score(usable, no_progress).augmented[0]
            worst = np.maximum(worst, np.abs(found - expected).max())
    if not worst <= _TOLERANCE:
        raise InputError(
            f"Nothing was exported: the model's scores differ from the study's by {worst:.2g}."
        )

    scan = frames.scans[0]
    raw = Volume(scan.volume.pixels(), scan.axial_um, ascans=scan.volume.ascans(), settings=reader)
    _, depth, width = raw.pixels.shape
    median_ms, slowest_ms = np.percentile(
        _times_ms(lambda: models[0].predict(raw, scanner=row["scanner"])), [50, 99]
    )
    return (
        f"Checked on {len(sample)} test B-scans from their files: scores within {worst:.0e} of the "
        f"study's. A frame of {depth}×{width} took {median_ms:.1f} ms on this "
        f"CPU (99th percentile {slowest_ms:.1f} ms)."
    )


def _times_ms(work: Callable[[], object]) -> list[float]:
    """After a first run that warms it up, at least three, and more while time allows."""
    work()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 1000 * _TIMING_S and len(times) < _MAX_TIMINGS):
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return times
