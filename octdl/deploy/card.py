"""The model card."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from octdl.data.labels.disease import class_numbers
from octdl.evaluation.tables import interval_table, with_class_names
from octdl.evaluation.thresholds import thresholded_class
from octdl.files import write_text
from octdl.methods.bundle import Manifest
from octdl.report.content import Run
from octdl.report.formatting import UNITS, estimate, in_words
from octdl.report.section import by_metric, shown_metrics
from octdl.settings import as_list


def write_card(file: Path, manifest: Manifest, run: Run, check: str) -> None:
    shown, figures = shown_metrics(manifest.classes, manifest.positive), {}
    for level, result in run.levels.items():
        rows = by_metric(with_class_names(interval_table(result.test), manifest.classes))
        cells = (estimate(rows[key]) for key in shown.values())
        figures[UNITS[level]] = [f"{x.text} ({x.aside})" if x.aside else x.text for x in cells]
    environment = Environment(
        loader=PackageLoader("octdl.deploy"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    users = {"name": _plain(manifest.name), "classes": list(map(_plain, manifest.classes))}
    disease = list(map(_plain, as_list(manifest.positive or [])))
    numbers = class_numbers(manifest.classes, manifest.positive)
    outcomes = run.levels["bscan"].test.outcomes
    card = environment.get_template("card.md").render(
        model=manifest.model_copy(update=users),
        disease=disease and in_words(disease),
        has_several_diseases=len(disease) > 1,
        thresholded=_plain(manifest.classes[thresholded_class(numbers, len(manifest.classes))]),
        run=run,
        titles=list(map(_plain, shown)),
        figures=figures,
        patients=outcomes.patient_number.max() + 1,
        pooled=outcomes.pool_auc,
        check=check,
    )
    write_text(file, card)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*\[\]<>&|$#~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
