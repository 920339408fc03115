"""`report.html`, its figures as files, and its main table as LaTeX."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from octdl.files import safe_name, write_text
from octdl.report import figures
from octdl.report.audit import FindingGroup, class_table, finding_groups
from octdl.report.canvas import house_style, saved
from octdl.report.codes import Codes
from octdl.report.content import Results, Run
from octdl.report.features import feature_figure, selected_table
from octdl.report.formatting import Table, counted
from octdl.report.html import write_html
from octdl.report.pictures import Picture
from octdl.report.section import Section

_SHOWN_MISTAKES = 4
_MAX_ILLUSTRATED = 3  # protocols
_MAX_REASONS = 20


def write_page(results: Results, codes: Codes, folder: Path) -> None:
    figure_folder = folder / "report_figures"
    protocols = dict.fromkeys(run.protocol for run in results.runs)
    sections = sorted(
        (Section(results, protocol) for protocol in protocols),
        key=lambda x: (x.leaky, -len(x.runs)),
    )
    # A leaky repeat of methods that also have an honest split gets no figures of its own.
    honest = {run.name for run in results.runs if not run.leaky}
    main = [x for x in sections if not x.leaky or any(run.name not in honest for run in x.runs)]
    page = _Page(results, codes, figure_folder)
    with house_style():
        illustrated = {x.protocol: page.illustrations(x) for x in main[:_MAX_ILLUSTRATED]}
    write_text(folder / "table.tex", "\n".join(x.methods_table().latex(_caption(x)) for x in main))
    write_html(
        folder / "report.html",
        "report.html",
        results=results,
        sections=sections,
        main=main,
        illustrated=illustrated,
        class_table=class_table(results.scans),
        findings=_findings(results, codes),
        reasons=_reasons(results.left_out, codes),
        described=list({run.name: run for x in sections for run in x.runs}.values()),
        versions=_versions(results.runs),
        hardware=_hardware(results.runs),
    )


class _Page:
    def __init__(self, results: Results, codes: Codes, figure_folder: Path) -> None:
        self._results, self._codes, self._folder = results, codes, figure_folder

    def illustrations(self, section: Section) -> dict[str, Any]:
        outcomes, classes = section.outcomes, self._results.classes
        patients = [
            self._codes.of_patient[name] for name in self._results.scans["patient"].unique()
        ]
        drawn = {
            "roc": figures.roc_curves(outcomes, classes),
            "confusion": figures.confusion_matrices(outcomes, classes),
            "calibration": figures.calibration_curves(outcomes, classes),
            "patients": figures.patient_strips(outcomes, classes, patients),
        }
        curves = {run.name: [x.learning_curves for x in run.explanations] for run in section.drawn}
        if curves := {name: fits for name, fits in curves.items() if any(fits)}:
            drawn["learning"] = figures.learning_curves(curves)
        return {
            kind: saved(x, self._folder, f"{section.protocol}-{kind}") for kind, x in drawn.items()
        } | {
            "mistakes": {run.name: list(self._mistakes(run)) for run in section.drawn},
            "features": [self._features(x) for x in section.drawn if x.medians is not None],
        }

    def _mistakes(self, run: Run) -> Iterator[Picture]:
        """The worst of all fits, one per patient."""
        classes, seen = self._results.classes, set()
        mistakes = (mistake for fit in run.explanations for mistake in fit.mistakes)
        for mistake in sorted(mistakes, key=lambda mistake: mistake.score):
            scan = self._results.scans.iloc[mistake.unit]
            if scan["patient"] in seen or (pixels := mistake.pixels(self._results.cache)) is None:
                continue
            seen.add(scan["patient"])
            yield Picture.of(
                pixels,
                mistake.outlines,
                f"{self._codes.of_scan(scan['patient'], scan['path'])}, frame {scan['frame']}",
                f"{scan['label']}, called {classes[mistake.predicted]}",
                f"score for {scan['label']}: {mistake.score:.2f}",
            )
            if len(seen) == _SHOWN_MISTAKES:
                return

    def _features(self, run: Run) -> "_Features":
        assert run.medians is not None
        tests, selected = (self._rows(name, run) for name in ("feature_tests", "selected_features"))
        figure = feature_figure(run.medians, tests, self._results.classes)
        svg = saved(figure, self._folder, f"{run.protocol}-features-{safe_name(run.name)}")
        return _Features(run.name, svg, tests, selected, selected_table(selected))

    def _rows(self, table: str, run: Run) -> pd.DataFrame:
        rows = self._results.tables.get(table, pd.DataFrame(columns=["method", "protocol"]))
        return rows[(rows["method"] == run.name) & (rows["protocol"] == run.protocol)]


@dataclass(frozen=True)
class _Features:
    method: str
    figure: Markup
    tests: pd.DataFrame
    selected: pd.DataFrame
    table: Table


def _caption(section: Section) -> str:
    results = section.results
    caption = (
        f"Test results per {section.unit} under {section.splitting}, with 95% intervals. "
        "Each patient counts once per class."
    )
    if len(results.classes) == 2 and results.positive:
        caption += f" The positive class is {results.positive}."
    if section.scheme == "leave_one_out":
        caption += " AUC is pooled over folds and therefore biased."
    return caption + " Patients may have been both trained on and tested." * section.leaky


def _findings(results: Results, codes: Codes) -> list[FindingGroup] | None:
    def name(patient: str, path: str) -> str:
        return codes.of_scan(patient, path) if patient else "[a file]"

    return None if results.findings is None else finding_groups(results.findings, name)


def _reasons(left_out: pd.DataFrame, codes: Codes) -> list[str]:
    """The commonest reasons for leaving rows out, each with whose rows they were."""
    groups = sorted(left_out.groupby("reason")["patient"], key=lambda group: -len(group[1]))
    lines = []
    for reason, patients in groups[:_MAX_REASONS]:
        whose = sorted({codes.of_patient[name] for name in patients if name})
        who = ", ".join(whose) if len(whose) <= 8 else counted(len(whose), "patient")
        rows = counted(len(patients), "row") + f" of {who}" * bool(whose)
        lines.append(f"{codes.in_text(str(reason)) or 'No label yet'}: {rows}")
    if others := len(groups) - len(lines):
        lines.append(counted(others, "other reason"))
    return lines


def _hardware(runs: list[Run]) -> list[str]:
    records = (record for run in runs for record in run.records if "device" in record)
    return sorted({f"{record['device']} in {record['precision']} precision" for record in records})


def _versions(runs: list[Run]) -> str:
    versions = defaultdict(set)
    for record in (record for run in runs for record in run.records):
        for package, version in record["versions"].items():
            versions[package].add(version)
    return ", ".join(f"{name} {' and '.join(sorted(used))}" for name, used in versions.items())
