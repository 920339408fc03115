"""`octdl inspect`: what is in the data, and what is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from octdl.data.audit.findings import audit
from octdl.data.bands import OpenBand
from octdl.data.cells import Source
from octdl.data.intake import Intake
from octdl.data.layouts import layout_from
from octdl.data.store import Store
from octdl.errors import InputError
from octdl.files import write_csv
from octdl.progress import say
from octdl.report.audit import write_inspection
from octdl.report.summary import data_summary
from octdl.settings import checked
from octdl.study.overrides import composed
from octdl.study.settings import JobSettings


@dataclass(frozen=True)
class Inspection:
    page: Path
    scans: pd.DataFrame
    findings: pd.DataFrame


def inspect(
    data: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Sequence[str] = (),
    *,
    pattern: str | None = None,
    labels: str | PathLike[str] | None = None,
) -> Inspection:
    """Write `inspect.html`, `scans.csv` and `findings.csv` to `out`. See `train`."""
    config, folder = composed(overrides), Path(out)
    roi, settings = config["method"].get("roi"), JobSettings.of(config)
    band = (
        checked(OpenBand, roi, "method.roi.")
        if roi and roi.keys() == OpenBand.model_fields.keys()
        else None
    )
    layout = layout_from(roi) if roi and not band else None
    page, tables = folder / "inspect.html", (folder / "scans.csv", folder / "findings.csv")
    if (folder / "study.json").exists() or (any(map(Path.exists, tables)) and not page.exists()):
        raise InputError(f"{folder} has tables that inspect would overwrite. Choose another --out.")
    table = settings.label_table(Source.of(data, pattern, labels), needs_files=False)

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder, ignore_cleanup_errors=True) as cache:
        store = Store(Path(cache), settings.data.surface)
        loaded = Intake(table.rows, store, settings.data).load(tolerant=True)
        findings = audit(loaded, table.unmatched)
        if band:
            layout = band.candidates(loaded.bscans)[0]
        write_inspection(page, table, loaded, findings, layout)
    say(data_summary(table, loaded, findings))
    described = loaded.scans[["path", "frame", "patient", "label"]].join(loaded.originals)
    scans = described.join(loaded.scans[["area", "volume", "scanner"]])
    for file, content in zip(tables, (scans, findings), strict=True):
        write_csv(file, content)
    return Inspection(page, scans, findings)
