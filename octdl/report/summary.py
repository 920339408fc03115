"""The short summaries that commands print when they finish."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain

import pandas as pd
import rich.table
from rich import box
from rich.console import Console

from octdl.data.labels.disease import Positive
from octdl.data.labels.table import LabelTable
from octdl.data.scans.loading import ScanSet
from octdl.errors import listing
from octdl.report.audit import TITLES
from octdl.report.formatting import Cell, Table, counted, estimate, in_words, number
from octdl.report.section import by_metric, inflation_table, shown_metrics

_SHORT = {"Balanced accuracy": "Bal. acc.", "Sensitivity": "Sens.", "Specificity": "Spec."}
_PAGE_ONLY = ("PPV", "NPV")


def print_summary(
    tables: Mapping[str, pd.DataFrame], classes: list[str], positive: Positive
) -> None:
    """Print each protocol's metrics, subgroups and inflation to standard output."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    shown = shown_metrics(classes, positive)
    footnote = "AUC is the mean over classes, each against the rest."
    if len(classes) == 2:
        footnote = f"Sensitivity and specificity are for {positive}." if positive else ""

    for protocol, rows in tables["metrics"].groupby("protocol", sort=False):
        _print(console, f"Test results, {protocol}", Table.of(_metric_rows(rows, shown), names=2))
        legend = f"95% intervals; each patient counts once per class. {footnote}".strip()
        console.print("\n".join([legend, *_notes(rows)]), soft_wrap=True)
    if len(subgroups := tables.get("subgroups", pd.DataFrame())):
        for (protocol, column), rows in subgroups.groupby(["protocol", "column"], sort=False):
            level = rows["level"].iloc[-1]
            table = Table.of(_subgroup_rows(rows[rows["level"] == level]), names=2)
            _print(console, f"By {column}, per {level}, {protocol}", table)
    if len(inflation := tables.get("inflation", pd.DataFrame())):
        for protocol, rows in inflation.groupby("protocol", sort=False):
            title = f"What {protocol} adds to the figures of a split by patient"
            _print(console, title, inflation_table(rows, classes, positive))


def data_summary(table: LabelTable, loaded: ScanSet, findings: pd.DataFrame) -> str:
    scans = loaded.scans
    counts = ", ".join(f"{name} {n:,}" for name, n in scans.groupby("label").size().items())
    patients = counted(scans["patient"].nunique(), "patient" if table.has_patients else "volume")
    lines = [f"{len(scans):,} B-scans of {patients}: {counts}."]
    if table.unused_columns:
        lines.append(f"Columns not used: {', '.join(table.unused_columns)}.")
    lines += [f"Left out, {reason}: {count}." for reason, count in table.left_out_counts.items()]
    if table.placeholders:
        lines.append(f"Taken as no label: {', '.join(table.placeholders)}.")
    if table.respelt_ids and table.has_patients:
        pairs = [f"{old} is {new}" for old, new in table.respelt_ids.items()]
        lines.append(f"Taken as one patient:{listing(pairs)}")
    if table.unmatched:
        lines.append("Unmatched:" + listing([f"{k} {why}".strip() for k, why in table.unmatched]))
    if loaded.is_resampled:
        axial, lateral = (number(size, "g") if size else "their own" for size in loaded.pixel_um)
        lines.append(f"Resampled to a pixel size in µm of {axial} by {lateral}.")
    kinds = findings.groupby("kind", sort=False).size()
    found = ", ".join(f"{TITLES[str(kind)].lower()} {count:,}" for kind, count in kinds.items())
    return "\n".join([*lines, f"Findings: {found or 'none'}."])


def disease_summary(positive: Positive) -> str:
    if not positive:
        return (
            "The names do not settle which class is the disease, so each is reported alike. "
            "data.positive=CLASS names it."
        )
    subject = "class is" if isinstance(positive, str) else "classes are"
    return f"The disease {subject} {in_words(positive)}."


def _metric_rows(rows: pd.DataFrame, shown: Mapping[str, tuple[str, str]]) -> Iterator[dict]:
    for method, of_method in rows.groupby("method", sort=False):
        name, folds = str(method), "{folds_done}/{folds}".format(**of_method.iloc[0])
        for level, group in of_method.groupby("level", sort=False):
            row = {"Method": name, "Level": level, "Folds": folds, "N": str(group["units"].iloc[0])}
            metrics = by_metric(group)
            yield row | {title: estimate(metrics[key]) for title, key in shown.items()}
            name = folds = ""


def _subgroup_rows(rows: pd.DataFrame) -> Iterator[dict]:
    for (method, subgroup), group in rows.groupby(["method", "subgroup"], sort=False):
        metrics = by_metric(group)
        yield {
            "Method": method,
            "Subgroup": subgroup or "(blank)",
            "Patients": str(group["patients"].iloc[0]),
            "Accuracy": estimate(metrics["accuracy", ""]),
            "Balanced accuracy": estimate(metrics["balanced_accuracy", ""]),
            "AUC": estimate(metrics["auc", ""]),
        }


def _notes(rows: pd.DataFrame) -> Iterator[str]:
    for first in rows.drop_duplicates("method").to_dict("records"):
        if first["folds_done"] < first["folds"]:
            yield f"{first['method']} is incomplete: some folds have not been run."
        if first["unscored"]:
            yield f"{first['method']} left {first['unscored']} unusable B-scans unscored."
    sentences = (re.split(r"(?<=\.) ", note) for note in rows["note"].unique() if note)
    yield from dict.fromkeys(chain.from_iterable(sentences))


def _print(console: Console, title: str, table: Table) -> None:
    def text(cell: Cell) -> str:
        # Dashes become hyphens, because not every console's encoding has a dash.
        return (f"{cell.text} ({cell.aside})" if cell.aside else cell.text).replace("–", "-")

    kept = {i: _SHORT.get(x, x) for i, x in enumerate(table.header) if x not in _PAGE_ONLY}
    printed = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, name in kept.items():
        printed.add_column(name, justify="left" if i < table.names else "right", overflow="fold")
    for row in table.rows:
        printed.add_row(*(text(row[i]) for i in kept))
    console.print(f"\n{title}")
    console.print(printed)
