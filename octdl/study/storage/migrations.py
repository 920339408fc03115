"""Reading a study of format 2 as one of today's. Its data and fits stay as they are."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.disease import as_positive, disease_classes
from octdl.data.labels.spelling import is_unknown
from octdl.data.scans.bscan import BLANK
from octdl.data.scans.loading import ScanSet
from octdl.errors import InputError, listing
from octdl.evaluation.aggregation import group_ids
from octdl.files import read_csv, replacing, safe_name
from octdl.progress import say

EARLIER_RESULTS = "earlier_results"

_FIGURES = ("roc", "confusion", "calibration", "patients", "learning")


def description(stored: dict[str, Any], records: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Format 2 guessed a disease class whatever the names. One that a user named is kept."""
    named = any(x["config"]["data"]["positive"] for x in records if x.get("config"))
    classes = [name for name in stored["classes"] if not is_unknown(name)]
    settled = None if named else as_positive(disease_classes(classes))
    return stored | {"positive": settled or stored["positive"]}


def check_used_alike(study: Path, loaded: ScanSet) -> None:
    """Format 2's fits used every B-scan that was not blank, and all of its pixels."""
    differs = [x.flaw not in ("", BLANK) or x.stored.had_hot_pixels for x in loaded.bscans]
    if paths := list(loaded.scans["path"][differs].unique()):
        raise InputError(
            f"The fits in {study} used these scans' hot pixels, air or other intensity scale, and "
            f"new fits would not. Use --out NEW --from {study}:{listing(paths)}"
        )


def check_read_alike(study: Path, loaded: ScanSet, revision: int) -> None:
    """A file keeps its digest when a later `revision` of the readers takes other frames from it."""
    differs = [x.stored.revision > revision for x in loaded.bscans]
    if paths := list(loaded.scans["path"][differs].unique()):
        raise InputError(
            f"The fits in {study} were made before octdl obeyed these scans' headers, and new fits "
            f"would see other frames or pixel sizes. Use --out NEW --from {study}:{listing(paths)}"
        )


def check_not_in_format_2(records: Iterable[dict[str, Any]], protocol: str) -> None:
    """Format 2's `frame_step` skipped no B-scan that was a file of its own."""
    if any(x["fit"]["protocol"] == protocol and "device" not in x for x in records):
        raise InputError(
            f"The earlier fits of {protocol} used every single B-scan in spite of data.frame_step, "
            "and new fits would not. Use a new --out."
        )


def set_aside(study: Path, names: Collection[str]) -> None:
    """Keep a copy of these results. Format 2 has no record of which ones the user has edited."""
    for name in names:
        if not (copy := study / EARLIER_RESULTS / name).exists():
            with replacing(copy) as draft:
                shutil.copyfile(study / name, draft)
                shutil.copymode(study / name, draft)
    if names:
        say(f"The earlier version's results are kept in {study / EARLIER_RESULTS}.")


def has_areas_from_labels(study: Path) -> bool:
    """Format 2 made an area of a patient's scans with one label, if the table named none.

    That does no harm where they are the volumes or the patients.
    """
    rows, labels = (read_csv(study / name, None) for name in ("sources.csv", "columns.csv"))
    if not (rows["area"] == labels["column label"]).any():
        return False
    patient, area, volume = (rows[x].factorize()[0] for x in ("patient", "area", "volume"))
    areas = group_ids(patient, area)
    return not any(_are_alike(areas, other) for other in (patient, group_ids(patient, volume)))


def figure_files(runs: Iterable[tuple[str, str]]) -> set[str]:
    """List the figures that a report of these protocols and methods may have written."""
    return {
        f"report_figures/{protocol}-{kind}.{suffix}"
        for protocol, name in runs
        for kind in (*_FIGURES, f"features-{safe_name(name)}")
        for suffix in ("png", "svg")
    }


def are_whole_scores(
    file: Path, scores: pd.DataFrame, scans: pd.DataFrame, split: pd.DataFrame
) -> bool:
    """Format 2 has no checksums. A cut file lacks a line's end, a patient or a level."""
    if not file.read_bytes().endswith(b"\n") or "role" not in scores:
        return False
    test, tested = scores[scores["role"] == "test"], set(split["patient"][split["role"] == "test"])
    patients = scans["patient"].to_numpy()[test["unit"].to_numpy(int)]
    by_level = pd.Series(patients).groupby(test["level"].to_numpy()).agg(set)
    has_levels = {"bscan", *scores["level"]} == set(by_level.index)
    return has_levels and all(found == tested for found in by_level)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two numberings make the same groups."""
    return bool(first.max() == second.max() == group_ids(first, second).max())
