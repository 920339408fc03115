"""`octdl inspect`: what is in the data, and what is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from octdl.data.audit.findings import audit
from octdl.data.bands import OpenBand
from octdl.data.labels.disease import as_positive, disease_classes
from octdl.data.labels.source import Source
from octdl.data.layouts import layout_from
from octdl.data.scans.loading import ScanLoader
from octdl.data.scans.store import Store
from octdl.errors import InputError
from octdl.files import write_csv
from octdl.outputs import Outputs
from octdl.progress import say
from octdl.report.audit import write_inspection
from octdl.report.summary import data_summary, disease_summary
from octdl.scratch import scratch_for_scans
from octdl.settings import checked
from octdl.study.config.overrides import composed
from octdl.study.config.settings import JobSettings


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
    if (folder / "study.json").exists():
        raise InputError(f"{folder} has tables that inspect would overwrite. Choose another --out.")
    table = settings.label_table(Source.of(data, pattern, labels), needs_files=False)
    outputs = Outputs(folder, "inspect", [table.file])
    outputs.check_free(["inspect.html", "scans.csv", "findings.csv"])
    with scratch_for_scans(folder) as cache:
        store = Store(cache, settings.data.surface)
        loaded = ScanLoader(table.rows, store, settings.data).load(tolerant=True)
        findings = audit(loaded, table.unmatched)
        if band:
            layout = band.candidates(loaded.bscans)[0]
        described = loaded.scans[["path", "frame", "patient", "label"]].join(loaded.originals)
        scans = described.join(loaded.scans[["area", "volume", "scanner"]])
        with outputs.replacing() as draft:
            write_inspection(draft / "inspect.html", table, loaded, findings, layout)
            write_csv(draft / "scans.csv", scans)
            write_csv(draft / "findings.csv", findings)
    disease = as_positive(disease_classes(table.classes, settings.data.positive))
    say(f"{data_summary(table, loaded, findings)}\n{disease_summary(disease)}")
    return Inspection(folder / "inspect.html", scans, findings)
