"""`octdl inspect`: what is in the data, and what is wrong with it."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import pandas as pd

from octdl.data.audit.findings import audit
from octdl.data.labels.disease import as_positive, disease_classes
from octdl.data.labels.source import Source, Table
from octdl.data.layouts import Layout, make_layout
from octdl.data.scans.loading import ScanLoader
from octdl.data.scans.store import Store
from octdl.errors import InputError
from octdl.files import write_csv
from octdl.outputs import Outputs
from octdl.progress import say
from octdl.report.audit import write_inspection
from octdl.report.summary import data_summary, disease_summary
from octdl.scratch import scratch_for_scans
from octdl.search_path import ConfigDir, searching
from octdl.study.config.compose import composed
from octdl.study.config.job import job_from
from octdl.study.config.overrides import Overrides
from octdl.study.config.settings import JobSettings


@dataclass(frozen=True)
class Inspection:
    page: Path
    scans: pd.DataFrame = field(repr=False)
    findings: pd.DataFrame = field(repr=False)


def inspect(
    data: Table,
    out: str | PathLike[str],
    overrides: Overrides = (),
    *,
    config_dir: ConfigDir = None,
    pattern: str | None = None,
    labels: Table | None = None,
) -> Inspection:
    """Write `inspect.html`, `scans.csv` and `findings.csv` to `out`. See `train`."""
    with searching(config_dir):
        return _inspect(Source.of(data, pattern, labels), Path(out), overrides)


def _inspect(source: Source, folder: Path, overrides: Overrides) -> Inspection:
    config = composed(overrides)
    roi, settings = config["method"].get("roi"), JobSettings.of(config)
    if roi and "kind" not in roi:  # its method's class says what it is
        roi = getattr(job_from(config).method.settings, "roi", None)
    layout = make_layout(roi) if isinstance(roi, dict | Layout) else None
    if (folder / "study.json").exists():
        raise InputError(f"{folder} has tables that inspect would overwrite. Choose another --out.")
    table = settings.data.label_table(source, settings.split.by == "patient", needs_files=False)
    outputs = Outputs(folder, "inspect", [table.file])
    outputs.check_free(["inspect.html", "scans.csv", "findings.csv"])
    with scratch_for_scans(folder) as cache:
        store = Store(cache, settings.data.surface)
        loaded = ScanLoader(table.rows, store, settings.data).load(tolerant=True)
        findings = audit(loaded, table.unmatched)
        layout = layout and layout.candidates(loaded.bscans)[0]
        described = loaded.scans[["path", "frame", "patient", "label"]].join(loaded.originals)
        scans = described.join(loaded.scans[["area", "volume", "scanner"]])
        with outputs.replacing() as draft:
            write_inspection(draft / "inspect.html", table, loaded, findings, layout)
            write_csv(draft / "scans.csv", scans)
            write_csv(draft / "findings.csv", findings)
    disease = as_positive(disease_classes(table.classes, settings.data.positive))
    say(f"{data_summary(table, loaded, findings)}\n{disease_summary(disease)}")
    return Inspection(folder / "inspect.html", scans, findings)
