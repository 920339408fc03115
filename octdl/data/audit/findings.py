"""The audit's table of findings. Messages name no patient or file, so that pages may show them."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import repack_fields

from octdl.data.audit.copies import find_copies
from octdl.data.audit.shortcuts import find_shortcuts
from octdl.data.labels.source import SIZES, Unmatched
from octdl.data.scans.bscan import BLANK, NO_TISSUE, OTHER_SCALE, Bscan
from octdl.data.scans.loading import ScanSet
from octdl.imaging.quality import QUALITY

COLUMNS = (
    *("kind", "path", "other_path", "message"),
    *("frame", "other_frame", "patient", "other_patient"),
)

_MAX_SATURATED = 0.2
_MAX_DOUBT = 0.1
_MIN_SUPPORT = 0.7
_MESSAGES = {
    "blank": "It has one value throughout, and is neither trained on nor scored.",
    "intensity": "Its values are on another scale than the other scans', so it is neither trained "
    "on nor scored. Export it as they were, or name its own scanner in a scanner column.",
    "no_tissue": "No tissue stands out from the noise, so it is neither trained on nor scored.",
    "circular": "It looks like a catheter frame. Unwrap it with data.reader.circular=true.",
    "upside_down": "It looks upside down. If so, flip it with data.reader.upside_down=true.",
    "saturated": "Over a fifth of the tissue near the surface is at the highest value.",
    "surface": "The surface is unclear in over 30% of its columns.",
    "top_layer": "Another line may be the surface: its top layer could be tissue or a cover.",
}


def audit(loaded: ScanSet, unmatched: Unmatched) -> pd.DataFrame:
    """Return one row per finding, with `COLUMNS`, the most serious kinds first."""
    scans, measured = loaded.scans, load_measurements(loaded.bscans)
    numbers = {x: measured["quality"][x] for x in QUALITY.names or () if not QUALITY[x].shape}
    metadata = pd.concat([scans, loaded.originals, pd.DataFrame(numbers)], axis=1)
    unreadable = loaded.unreadable.items()
    findings = [
        *({"kind": "unreadable", "path": path, "message": why} for path, why in unreadable),
        *_copies(scans, find_copies(scans, loaded.bscans, measured["quality"])),
        *({"kind": "shortcut", "message": message} for message in find_shortcuts(metadata)),
        *({"kind": "unmatched", "path": path, "message": why} for path, why in unmatched),
        *_flaws(scans, loaded.bscans, measured),
        *_unknown_sizes(metadata, loaded),
        *_marks(loaded),
    ]
    blank = dict.fromkeys(COLUMNS, "")
    return pd.DataFrame([blank | row for row in findings], columns=list(COLUMNS)).astype(str)


def load_measurements(bscans: Sequence[Bscan]) -> np.ndarray:
    fields, parts = ["circular", "upside_down", "quality"], []
    for volume, group in groupby(bscans, lambda bscan: bscan.stored):
        parts.append(repack_fields(volume.measurements()[fields])[[bscan.frame for bscan in group]])
    return np.concatenate(parts)


def _copies(scans: pd.DataFrame, copies: pd.DataFrame) -> Iterator[dict]:
    firsts, seconds = (scans.iloc[copies[side]].to_dict("records") for side in ("first", "second"))
    for first, second in zip(firsts, seconds, strict=True):
        differing = [f"two {key}s" for key in ("patient", "label") if first[key] != second[key]]
        where = f"under {' and '.join(differing)}" if differing else "in two files"
        row = {"kind": "duplicate", "message": f"The same picture is {where}."}
        for key in ("path", "frame", "patient"):
            row[key], row[f"other_{key}"] = first[key], second[key]
        yield row


def _flaws(scans: pd.DataFrame, bscans: Sequence[Bscan], measured: np.ndarray) -> Iterator[dict]:
    """Yield a finding for each B-scan's first flaw, merging those of one kind in one file."""
    flaws = np.array([bscan.flaw for bscan in bscans])
    flawed = {
        "blank": flaws == BLANK,
        "intensity": flaws == OTHER_SCALE,
        "no_tissue": flaws == NO_TISSUE,
        "circular": measured["circular"],
        "upside_down": measured["upside_down"],
        "saturated": measured["quality"]["saturated"] > _MAX_SATURATED,
        "surface": measured["quality"]["support"] < _MIN_SUPPORT,
        "top_layer": measured["quality"]["doubt"] > _MAX_DOUBT,
    }
    kinds = np.select(list(flawed.values()), list(flawed), "")
    for kind, message in _MESSAGES.items():
        frames = scans[kinds == kind].groupby(["path", "patient"], sort=False)["frame"]
        for (path, patient), first, count in frames.agg(["first", "nunique"]).itertuples():
            text = f"{message} This holds for {count} frames." if count > 1 else message
            yield {"kind": kind, "path": path, "frame": first, "patient": patient, "message": text}


def _unknown_sizes(metadata: pd.DataFrame, loaded: ScanSet) -> Iterator[dict]:
    for name, common in zip(SIZES, loaded.pixel_um, strict=True):
        if common and (count := metadata["path"][metadata[name].isna()].nunique()):
            message = (
                f"Files without {name}: {count:,}. They are used as they are, beside scans of "
                f"{common:g} µm. If theirs differs, give it in the label table."
            )
            yield {"kind": "pixel_size", "message": message}


def _marks(loaded: ScanSet) -> Iterator[dict]:
    has_window = np.array([scan.stored.has_window for scan in loaded.bscans]) & bool(loaded.marks)
    if len(paths := loaded.scans["path"][has_window].unique()):
        message = (
            f"A window's border is removed from this file and {len(paths) - 1:,} others. To keep "
            "it, set data.remove_marks=false."
        )
        yield {"kind": "marks", "path": paths[0], "message": message}
    for marks in chain(*loaded.marks.values()):
        message = (
            f"Nearly all frames of {marks.shape[0]}×{marks.shape[1]} share bright pixels, as from "
            f"a console. {marks.mask.mean():.1%} of each is filled from the pixels beside them. "
            "If that is tissue, set data.remove_marks=false."
        )
        yield {"kind": "marks", "message": message}
