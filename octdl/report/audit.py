"""The audit as people read it: its findings, and `inspect.html`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.table import LabelTable
from octdl.data.layouts import Layout
from octdl.data.scans.loading import ScanSet
from octdl.evaluation.aggregation import has_areas
from octdl.imaging.outlines import Outlines, along
from octdl.report.formatting import Table, counted, number
from octdl.report.html import write_html
from octdl.report.pictures import Picture

TITLES = {
    "unreadable": "Unreadable scans",
    "duplicate": "Copies",
    "shortcut": "Shortcuts",
    "unmatched": "Unmatched files and rows",
    "blank": "Blank scans",
    "intensity": "Scans on another intensity scale",
    "circular": "Circular frames",
    "upside_down": "Upside-down scans",
    "saturated": "Saturated scans",
    "no_tissue": "Scans without tissue",
    "surface": "Doubtful surfaces",
    "top_layer": "Top layers that may be tissue or a cover",
    "marks": "Marks of a console",
    "pixel_size": "Unknown pixel sizes",
}

_MAX_LINES = 25
_MAX_PICTURES = 48
_MAX_FLAWED_PICTURES = 8
_MAX_PATIENTS = 500


@dataclass(frozen=True)
class FindingGroup:
    kind: str
    title: str
    count: int
    lines: list[tuple[str, str]]
    """The scans that a finding is about, and its message."""


def finding_groups(findings: pd.DataFrame, name: Callable[[str, str], str]) -> list[FindingGroup]:
    """`name` gives what the page calls a scan, from its patient and path."""

    def scans(row: Any) -> Iterator[str]:
        for side in ("", "other_"):
            if row[f"{side}path"]:
                scan, frame = name(row[f"{side}patient"], row[f"{side}path"]), row[f"{side}frame"]
                yield scan if frame in ("", "0") else f"{scan}, frame {frame}"

    return [
        FindingGroup(
            str(kind),
            TITLES[str(kind)],
            len(rows),
            [(" and ".join(scans(x)), x["message"]) for x in rows[:_MAX_LINES].to_dict("records")],
        )
        for kind, rows in findings.groupby("kind", sort=False)
    ]


def class_table(scans: pd.DataFrame) -> Table:
    def counts(rows: pd.DataFrame) -> dict[str, str]:
        areas = {"Areas": ["area"]} if has_areas(scans) else {}
        groups = {"Patients": [], **areas, "Volumes": ["volume"]}
        sizes = {title: rows.groupby(["patient", *key]).ngroups for title, key in groups.items()}
        return {title: f"{n:,}" for title, n in (sizes | {"B-scans": len(rows)}).items()}

    parts = [*scans.groupby("label"), ("All classes", scans)]
    return Table.of({"Class": str(name)} | counts(rows) for name, rows in parts)


def write_inspection(
    file: Path, table: LabelTable, loaded: ScanSet, findings: pd.DataFrame, layout: Layout | None
) -> None:
    scans = loaded.scans

    def pictures(rows: Any) -> list[Picture]:
        shown = [row for row in rows if not loaded.bscans[row].stored.has_burnt_in_text]
        return [_picture(loaded, row, layout) for row in shown]

    row_of = dict(
        zip(zip(scans["path"], scans["frame"].astype(str), strict=True), scans.index, strict=True)
    )
    flawed = {}
    for kind, rows in findings.groupby("kind"):
        sides = rows[["path", "frame", "other_path", "other_frame"]].to_numpy().reshape(-1, 2)
        found = [row_of[key] for key in map(tuple, sides) if key in row_of]
        flawed[kind] = pictures(found[:_MAX_FLAWED_PICTURES])
    per_class = max(_MAX_PICTURES // scans["label"].nunique() // 4, 1) * 4
    write_html(
        file,
        "inspect.html",
        table=table,
        loaded=loaded,
        groups=finding_groups(findings, lambda _, path: path),
        flawed=flawed,
        class_table=class_table(scans),
        size_table=_size_table(loaded),
        patient_table=_patient_table(scans),
        sheets={name: pictures(_spread(x, per_class)) for name, x in scans.groupby("label")},
    )


def _picture(loaded: ScanSet, row: int, layout: Layout | None) -> Picture:
    scan, about = loaded.bscans[row], loaded.scans.iloc[row]
    return Picture.of(
        scan.pixels(),
        layout.outlines(scan, scan.low) if layout else Outlines(along(scan.surface()), []),
        f"{about['path']}, frame {scan.frame}" if scan.volume.shape[0] > 1 else about["path"],
        f"{about['patient']}: {about['label']}",
    )


def _spread(scans: pd.DataFrame, count: int) -> pd.Index:
    """The middle B-scans of evenly spaced volumes."""
    volumes = list(scans.groupby(["patient", "volume"]).indices.values())
    chosen = np.linspace(0, len(volumes) - 1, min(count, len(volumes))).round().astype(int)
    return scans.index[[volumes[index][len(volumes[index]) // 2] for index in chosen]]


def _size_table(loaded: ScanSet) -> Table:
    kinds = pd.concat([loaded.scans[["scanner", "label"]], loaded.originals], axis=1).round(2)
    key = ["scanner", "format", "dtype", "height", "width", "axial_um", "lateral_um"]
    counts = kinds.groupby([*key, "label"], dropna=False).size().unstack(fill_value=0)
    counts = counts.iloc[(-counts.sum(axis=1)).argsort(kind="stable")]
    shown = counts[:_MAX_LINES]
    rows = [
        {
            "Files": " ".join([scanner, suffix, dtype]).strip(),
            "Rows × columns": f"{height} × {width}",
        }
        | {"Pixel, µm": f"{number(axial, 'g')} × {number(lateral, 'g')}"}
        | {"Depth, mm": number(height * axial / 1000, ".2f")}
        | _by_class(row)
        for (scanner, suffix, dtype, height, width, axial, lateral), row in shown.iterrows()
    ]
    if len(rest := counts[_MAX_LINES:]):
        rows.append(
            dict.fromkeys(rows[0], "")
            | {"Files": counted(len(rest), "other kind")}
            | _by_class(rest.sum())
        )
    return Table.of(rows)


def _patient_table(scans: pd.DataFrame) -> Table:
    counts = scans.groupby(["patient", "label"]).size().unstack(fill_value=0)
    return Table.of(
        {"Patient": name} | _by_class(row) for name, row in counts[:_MAX_PATIENTS].iterrows()
    )


def _by_class(counts: pd.Series) -> dict[str, str]:
    # The space keeps a class apart from a column of the same title.
    return {f"{name} ": f"{count:,}" if count else "" for name, count in counts.items()}
