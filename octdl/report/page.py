"""Write `report.html`, its figures as files, and its main table as LaTeX."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.files import safe_name, write_text
from octdl.report import figures
from octdl.report.audit import FindingGroup, class_table, finding_groups
from octdl.report.canvas import house_style, save_figure
from octdl.report.codes import Codes
from octdl.report.content import Results, Run
from octdl.report.formatting import Table, counted, number
from octdl.report.html import write_html
from octdl.report.pictures import Picture
from octdl.report.section import Section

_SHOWN_MISTAKES = 4
_SHOWN_WEIGHTS = 15
_MAX_ILLUSTRATED_PROTOCOLS = 3
_MAX_REASONS = 20


def write_page(results: Results, codes: Codes, folder: Path) -> None:
    protocols = dict.fromkeys(run.protocol for run in results.runs)
    sections = [Section(results, protocol) for protocol in protocols]
    sections.sort(key=lambda section: (section.leaky, -len(section.runs)))
    # A leaky split gets no figures if it only repeats another's methods, as a leak check does.
    leak_free = [(run.name, run.settings) for run in results.runs if not run.leaky]
    main = [
        x
        for x in sections
        if not x.leaky or any((y.name, y.settings) not in leak_free for y in x.runs)
    ]
    with house_style():
        illustrated = {
            section.protocol: _illustrations(section, codes, folder / "report_figures")
            for section in main[:_MAX_ILLUSTRATED_PROTOCOLS]
        }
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
        recipes=list({(run.name, str(run.settings)): run for run in results.runs}.values()),
        unshrunk=[x for x in results.runs if not x.settings.get("method.shrink_threshold", True)],
        versions=_versions(results.runs),
        hardware=_hardware(results.runs),
    )


def _illustrations(section: Section, codes: Codes, folder: Path) -> dict[str, Any]:
    """Save a section's figures in `folder`, and return all that the template shows of them."""
    results, runs = section.results, section.drawn
    outcomes, classes = section.outcomes, results.classes
    patients = [codes.of_patient[name] for name in results.scans["patient"].unique()]
    plots = {
        "roc": figures.roc_curves(outcomes, classes),
        "confusion": figures.confusion_matrices(outcomes, classes),
        "calibration": figures.calibration_curves(outcomes, classes),
        "patients": figures.patient_strips(outcomes, classes, patients),
    }
    curves = {run.name: [fit.learning_curves for fit in run.explanations] for run in runs}
    if curves := {name: fits for name, fits in curves.items() if any(fits)}:
        plots["learning"] = figures.learning_curves(curves)
    svgs = {kind: save_figure(x, folder, f"{section.protocol}-{kind}") for kind, x in plots.items()}
    mistakes = {run.name: list(_mistakes(results, run, codes)) for run in runs}
    features = [_features(section, run, folder) for run in runs if run.medians is not None]
    return svgs | {"mistakes": mistakes, "features": features}


def _mistakes(results: Results, run: Run, codes: Codes) -> Iterator[Picture]:
    """Yield pictures of a run's worst mistakes over all fits, one per patient."""
    seen = set()
    mistakes = (mistake for fit in run.explanations for mistake in fit.mistakes)
    for mistake in sorted(mistakes, key=lambda mistake: mistake.score):
        scan = results.scans.iloc[mistake.unit]
        if scan["patient"] in seen or (pixels := mistake.pixels(results.cache)) is None:
            continue
        seen.add(scan["patient"])
        yield Picture.of(
            pixels,
            mistake.outlines,
            f"{codes.of_scan(scan['patient'], scan['path'])}, frame {scan['frame']}",
            f"{scan['label']}, called {results.classes[mistake.predicted]}",
            f"score for {scan['label']}: {mistake.score:.2f}",
        )
        if len(seen) == _SHOWN_MISTAKES:
            return


def _features(section: Section, run: Run, folder: Path) -> dict[str, Any]:
    """Save a handcrafted method's feature figure, and return it with its tables."""
    tests = section.rows("feature_tests", method=run.name, level=None)
    selected = section.rows("selected_features", method=run.name, level=None)
    figure = figures.feature_figure(run.medians, tests, section.results.classes)
    svg = save_figure(figure, folder, f"{run.protocol}-features-{safe_name(run.name)}")
    rows = [
        {
            "Feature": row["feature"],
            "For class": row["class"],
            "Selected in": f"{row['share_of_fits']:.0%} of fits",
            "Weight ± SD": f"{row['weight']:+.2f} ± {number(row['weight_sd'], '.2f')}",
        }
        for row in selected[:_SHOWN_WEIGHTS].to_dict("records")
    ]
    table = Table.of(rows, names=2)
    found = {
        "method": run.name,
        "figure": svg,
        "tests": tests,
        "selected": selected,
        "table": table,
    }
    if fits := [fit.histograms for fit in run.explanations if fit.histograms]:
        figure = figures.score_histograms(fits, section.results.classes)
        name = f"{run.protocol}-histograms-{safe_name(run.name)}"
        found["histograms"] = save_figure(figure, folder, name)
    return found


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
    if section.leaky:
        caption += " Patients may have been both trained on and tested."
    return caption


def _findings(results: Results, codes: Codes) -> list[FindingGroup] | None:
    def name(patient: str, path: str) -> str:
        return codes.of_scan(patient, path) if patient else "[a file]"

    return None if results.findings is None else finding_groups(results.findings, name)


def _reasons(left_out: pd.DataFrame, codes: Codes) -> list[str]:
    """List the commonest reasons for leaving rows out, each with the patients affected."""
    groups = sorted(left_out.groupby("reason")["patient"], key=lambda group: -len(group[1]))
    lines = []
    for reason, patients in groups[:_MAX_REASONS]:
        affected = sorted({codes.of_patient[name] for name in patients if name})
        who = ", ".join(affected) if len(affected) <= 8 else counted(len(affected), "patient")
        rows = counted(len(patients), "row") + (f" of {who}" if affected else "")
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
