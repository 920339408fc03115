"""From a label table's rows to B-scans in the store, all with one pixel size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.row_checks import bounds_past
from octdl.data.labels.source import COLUMNS, SIZES
from octdl.data.scans.bscan import Bscan, flaw_of
from octdl.data.scans.profile import with_unusable_marked
from octdl.data.scans.store import Store, StoredVolume
from octdl.data.settings import DataSettings
from octdl.errors import InputError, listing

SCAN_COLUMNS = (
    *("path", "frame", "position", "first_column"),
    *("patient", "area", "volume", "label", "split", "scanner"),
)

_SAME_SIZE = 0.02  # pixel sizes this close are left as they are
_MAX_ZOOM = 10


@dataclass(frozen=True)
class ScanSet:
    scans: pd.DataFrame
    """`SCAN_COLUMNS` for each B-scan. `position` counts the frames of its row from 0."""
    bscans: list[Bscan]
    originals: pd.DataFrame
    """For each B-scan, before resampling: `height, width, axial_um, lateral_um, format, dtype`."""
    pixel_um: list[float | None]
    """The common axial and lateral size, where any scan states one."""
    is_resampled: bool
    unreadable: dict[str, str]
    """By path, why it cannot be read."""


class ScanLoader:
    """Two steps, so that a study can refuse the wrong data before any scan is decoded."""

    def __init__(self, rows: pd.DataFrame, store: Store, settings: DataSettings) -> None:
        """Rows that come with a `digest` are a study's own, and need no file if they are stored."""
        self._store, self._settings = store, settings
        readers = settings.readers(list(rows["scanner"].unique()))
        scans = rows.assign(digest=rows.get("digest", "")).drop_duplicates(["file", "scanner"])
        requests = [(x["file"], readers[x["scanner"]]) for x in scans.to_dict("records")]
        digests = scans["digest"].tolist()
        unknown = [at for at, x in enumerate(digests) if not (x and store.is_current(x))]
        gone = set()
        for at, digest in zip(
            unknown, store.digests([requests[at] for at in unknown]), strict=True
        ):
            if digests[at] in ("", digest):
                digests[at] = digest
            elif store.holds(digests[at]):
                gone.add(digests[at])
            else:
                raise InputError(
                    f"{requests[at][0]} is missing or has changed, and the study's cache has no "
                    "whole copy of it."
                )
        self._requests = dict(zip(digests, requests, strict=True))
        self._gone = dict.fromkeys(gone)
        found = scans[["file", "scanner"]].assign(digest=digests)
        self._rows = rows.drop(columns="digest", errors="ignore").merge(found, how="left")

    @property
    def sources(self) -> pd.DataFrame:
        """All that identifies the data."""
        return self._rows[[*COLUMNS, "digest"]]

    def load(self, *, tolerant: bool = False) -> ScanSet:
        """Unless `tolerant`, scans that cannot be read or used together are refused."""
        entries = self._store.decoded(self._requests | self._gone)
        rows = self._rows.assign(entry=self._rows["digest"].map(entries))
        failed = rows["entry"].map(lambda entry: isinstance(entry, InputError)).astype(bool)
        unreadable = {
            # Files of equal content fail once, under one of their names.
            row["path"]: str(row["entry"]).replace(self._requests[row["digest"]][0], row["path"])
            for row in rows[failed].to_dict("records")
        }
        if unreadable and (failed.all() or not tolerant):
            raise InputError(
                f"Replace or exclude these scans:{listing(sorted(unreadable.values()))}"
            )
        rows = rows[~failed].reset_index(drop=True)
        if not tolerant:
            _check_pixel_types(rows)
        _check_bounds(rows)

        originals = _originals(rows)
        pixel_um = [_common(originals[name], getattr(self._settings, name)) for name in SIZES]
        zooms = np.ones((len(rows), 2))
        if self._settings.resample:
            zooms = zooms_to(originals[list(SIZES)].to_numpy(), pixel_um, rows["path"])
        wanted = [
            (entry, zoomed_shape(entry.shape[1:], zoom))
            for entry, zoom in zip(rows["entry"], zooms, strict=True)
        ]
        distinct = list(dict.fromkeys(wanted))
        try:
            found = self._store.measured(distinct)
        except ValueError as error:
            raise InputError(f"A scan is too large once resampled: {error}.") from error
        if not all(volume.has_ascans for volume in found):  # features must be the same for all
            found = [replace(volume, has_ascans=False) for volume in found]
        volumes = dict(zip(distinct, found, strict=True))

        axial_um = originals["axial_um"].fillna(0) / zooms[:, 0]
        by_row = [
            _bscans(row, volumes[key], round(size, 6) or None)
            for row, key, size in zip(rows.to_dict("records"), wanted, axial_um, strict=True)
        ]
        bscans = [bscan for own in by_row for bscan in own]
        parents = rows.index.repeat([len(own) for own in by_row])
        scans = rows.loc[parents].assign(frame=[bscan.frame for bscan in bscans])
        scans = scans.assign(position=scans["frame"] - scans["first_frame"])[list(SCAN_COLUMNS)]
        scans, originals = (
            scans.reset_index(drop=True),
            originals.loc[parents].reset_index(drop=True),
        )
        bscans = with_unusable_marked(bscans, scans)
        return ScanSet(scans, bscans, originals, pixel_um, bool((zooms != 1).any()), unreadable)


def _originals(rows: pd.DataFrame) -> pd.DataFrame:
    """A size in the label table overrides the file's."""
    return pd.DataFrame(
        {
            "height": (entry := row["entry"]).shape[1],
            "width": min(row["last_column"] + 1, entry.shape[2]) - row["first_column"],
            **{name: row[name] or getattr(entry, name) or np.nan for name in SIZES},
            "format": entry.format,
            "dtype": entry.dtype,
        }
        for row in rows.to_dict("records")
    )


def _common(sizes_um: pd.Series, wanted: float | None) -> float | None:
    """The median of the known sizes, and the coarser one at a tie."""
    median = sizes_um.quantile(0.5, interpolation="higher")
    return wanted or (None if np.isnan(median) else round(float(median), 6))


def zooms_to(
    sizes_um: np.ndarray, pixel_um: list[float | None], paths: Sequence[str]
) -> np.ndarray:
    zooms = np.nan_to_num(sizes_um / np.array(pixel_um, float), nan=1)
    if (extreme := (np.maximum(zooms, 1 / zooms) > _MAX_ZOOM).any(axis=1)).any():
        raise InputError(
            f"These scans' pixel sizes are over {_MAX_ZOOM} times off the common {pixel_um} µm. "
            "Correct axial_um and lateral_um, or set data.resample=false:"
            + listing(list(compress(paths, extreme)))
        )
    return np.where(abs(zooms - 1) > _SAME_SIZE, zooms, 1)


def zoomed_shape(shape: tuple[int, ...], zoom: np.ndarray) -> tuple[int, ...]:
    return tuple(max(round(side * factor), 1) for side, factor in zip(shape, zoom, strict=True))


def zoomed_columns(row: Mapping[str, Any], width: int, original_width: int) -> slice:
    zoom = width / original_width
    start = min(round(row["first_column"] * zoom), width - 1)
    return slice(start, max(round((row["last_column"] + 1) * zoom), start + 1))


def _bscans(row: dict, volume: StoredVolume, axial_um: float | None) -> list[Bscan]:
    columns = zoomed_columns(row, volume.shape[2], row["entry"].shape[2])
    measured = volume.measurements()[["low", "high", "is_air"]].tolist()
    frames = range(volume.shape[0])[row["first_frame"] : row["last_frame"] + 1]
    return [
        Bscan(volume, n, columns, axial_um, row["scanner"], low, high, flaw_of(low, high, is_air))
        for n in frames
        for low, high, is_air in [measured[n]]
    ]


def _check_bounds(rows: pd.DataFrame) -> None:
    problems = [
        f"{row['place']}: {problem}"
        for row in rows.to_dict("records")
        for axis, length in zip(("frame", "column"), row["entry"].shape[::2], strict=True)
        for problem in bounds_past(row, axis, length)
    ]
    if problems:
        raise InputError(f"Correct these rows of the label table:{listing(problems)}")


def _check_pixel_types(rows: pd.DataFrame) -> None:
    for _, own in rows.groupby("scanner"):
        examples = {}
        for path, volume in zip(own["path"], own["entry"], strict=True):
            kind = "32-bit or floating-point" if volume.dtype == "float32" else "8- or 16-bit"
            examples["raw fringes" if volume.has_ascans else f"{kind} pixels"] = path
        if len(examples) > 1:
            kinds = " and ".join(f"{path} has {kind}" for kind, path in examples.items())
            raise InputError(
                f"{kinds}, which share no intensity scale. Export all scans the same way, or "
                "tell them apart in a scanner column."
            )
