"""From a label table's rows to B-scans in the store, all with one pixel size."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.row_checks import bounds_past
from octdl.data.labels.source import COLUMNS, SIZES
from octdl.data.scans.bscan import Bscan, LabelledScans
from octdl.data.scans.consoles import MarksByScanner, cleaning_of, find_marks
from octdl.data.scans.geometry import Geometry, pixel_um_of
from octdl.data.scans.profile import with_unusable_marked
from octdl.data.scans.store import Store
from octdl.data.settings import DataSettings
from octdl.errors import InputError, listing
from octdl.evaluation.aggregation import units_by_level

SCAN_COLUMNS = (
    *("path", "frame", "position", "first_column"),
    *("patient", "area", "volume", "label", "split", "scanner"),
)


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
    """Why a scan cannot be read, by its path."""
    marks: MarksByScanner
    """Those that were removed."""

    def labelled(self, classes: list[str]) -> LabelledScans:
        labels = pd.Index(classes).get_indexer(self.scans["label"])
        return LabelledScans(self.bscans, labels, units_by_level(self.scans))


class ScanLoader:
    """Identifies the scans first and decodes them in `load`, so wrong data are refused early."""

    def __init__(self, rows: pd.DataFrame, store: Store, settings: DataSettings) -> None:
        """Rows that come with a `digest` come from a study, and need no file if they are stored."""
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

    def load(self, *, tolerant: bool = False, marks: MarksByScanner | None = None) -> ScanSet:
        """Unless `tolerant`, scans that cannot be read or used together are refused.

        `marks` are those of a study that has settled them. Otherwise they are looked for.
        """
        entries = self._store.decoded(self._requests | self._gone)
        rows = self._rows.assign(entry=self._rows["digest"].map(entries))
        failed = rows["entry"].map(lambda entry: isinstance(entry, InputError)).astype(bool)
        unreadable = {
            # Files of equal content fail once, under one of their names.
            row["path"]: named_error(row["entry"], self._requests[row["digest"]][0], row["path"])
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
        common_um = pixel_um if self._settings.resample else [None, None]
        records = rows.to_dict("records")
        geometries = [
            Geometry.of(x, x["entry"].shape[1:], pixel_um_of(x, x["entry"]), common_um)
            for x in records
        ]
        if marks is None:
            marks = find_marks(rows) if self._settings.remove_marks else {}
        wanted = [
            (x["entry"], y.shape, cleaning_of(x["entry"].shape[1:], x["scanner"], marks))
            for x, y in zip(records, geometries, strict=True)
        ]
        distinct = list(dict.fromkeys(wanted))
        try:
            found = self._store.measured(distinct)
        except ValueError as error:
            raise InputError(f"A scan is too large once resampled: {error}.") from error
        if not all(volume.has_ascans for volume in found):  # features must be the same for all
            found = [replace(volume, has_ascans=False) for volume in found]
        volumes = dict(zip(distinct, found, strict=True))

        by_row = [
            x.bscans(volumes[key], slice(row["first_frame"], row["last_frame"] + 1), row["scanner"])
            for x, row, key in zip(geometries, records, wanted, strict=True)
        ]
        bscans, parents = list(chain(*by_row)), rows.index.repeat(list(map(len, by_row)))
        scans = rows.loc[parents].reset_index(drop=True).assign(frame=[x.frame for x in bscans])
        scans = scans.assign(position=scans["frame"] - scans["first_frame"])[list(SCAN_COLUMNS)]
        bscans, originals = with_unusable_marked(bscans, scans), originals.loc[parents]
        is_resampled = any(geometry.is_resampled for geometry in geometries)
        originals = originals.reset_index(drop=True)
        return ScanSet(scans, bscans, originals, pixel_um, is_resampled, unreadable, marks)


def named_error(error: Exception, scan: Any, path: str) -> str:
    """Return an error's message, with the scan named by its `path` in the label table."""
    text = str(error).replace(scan, path) if isinstance(scan, str) else str(error)
    return text if path in text else f"{path}: {text}"


def _originals(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "height": (entry := row["entry"]).shape[1],
            "width": min(row["last_column"] + 1, entry.shape[2]) - row["first_column"],
            **dict(zip(SIZES, pixel_um_of(row, entry), strict=True)),
            "format": entry.format,
            "dtype": entry.dtype,
        }
        for row in rows.to_dict("records")
    )


def _common(sizes_um: pd.Series, wanted: float | None) -> float | None:
    """Return the median of the known sizes, and the coarser one at a tie."""
    median = sizes_um.quantile(0.5, interpolation="higher")
    return wanted or (None if np.isnan(median) else round(float(median), 6))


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
    for _, group in rows.groupby("scanner"):
        examples = {}
        for path, volume in zip(group["path"], group["entry"], strict=True):
            kind = "32-bit or floating-point" if volume.dtype == "float32" else "8- or 16-bit"
            examples["raw fringes" if volume.has_ascans else f"{kind} pixels"] = path
        if len(examples) > 1:
            kinds = " and ".join(f"{path} has {kind}" for kind, path in examples.items())
            raise InputError(
                f"{kinds}, which share no intensity scale. Export all scans the same way, or "
                "tell them apart in a scanner column."
            )
