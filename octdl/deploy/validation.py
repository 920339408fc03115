"""An exported model's metrics and page on labelled scans, made as a study's are."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from octdl.checksums import write_array
from octdl.data.labels.spelling import name_key
from octdl.data.labels.table import LabelTable
from octdl.deploy.model import Model
from octdl.errors import InputError
from octdl.evaluation.aggregation import has_one_label, units_by_level
from octdl.evaluation.decisions import apply_thresholds, worst_mistakes
from octdl.files import digest_of_value, read_csv
from octdl.methods.scorer import Scores
from octdl.progress import say
from octdl.report.content import Cohort, Mistake
from octdl.scratch import scratch_folder
from octdl.settings import flattened
from octdl.study.results.runs import external_run, score_tables
from octdl.study.results.study import write_results
from octdl.study.storage.folder import TEXT_COLUMNS

_TABLES = ("metrics", "calibration", "operating_points", "subgroups", "key")
VALIDATION_FILES = (*(f"{name}.csv" for name in _TABLES if name != "subgroups"), "report.html")
"""The files that labels lead to, apart from those that may be written under another name."""


def classes_of(labels: pd.Series, model: Model) -> pd.Series:
    """Merge labels into classes as the study did. A blank label stays blank."""
    known = model.manifest.class_of_label | {name: name for name in ("", *model.classes)}
    classes = labels.map(name_key).map({name_key(label): name for label, name in known.items()})
    if len(unknown := labels[classes.isna()].unique()):
        raise InputError(
            f"The model has no class for {', '.join(unknown)}; it has {', '.join(model.classes)}. "
            "Exclude those rows, or merge them, as in data.classes.CLASS=[label,label]."
        )
    return classes


def ensemble_scores(
    model: Model, by_fold: list[Scores], units: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Return `level`, `unit` and the mean of the folds' scores."""
    pairs = zip(model.folds.values(), by_fold, strict=True)
    tables = [pd.concat(score_tables(*pair, units)).set_index(["level", "unit"]) for pair in pairs]
    mean = np.mean([table.to_numpy() for table in tables], axis=0)
    return pd.DataFrame(mean, tables[0].index, tables[0].columns).reset_index()


def validate(
    model: Model,
    table: LabelTable,
    rows: pd.DataFrame,
    scans: pd.DataFrame,
    by_fold: list[Scores],
    left_out: pd.DataFrame,
    checked: bool,
    folder: Path,
) -> pd.DataFrame:
    """Write the tables and the page for the labelled B-scans, and return the metrics."""
    trained = rows[rows["trained"] & (rows["label"] != "")]
    if len(trained):
        say(f"Files left out of the metrics, as the model knows their patients: {len(trained):,}.")
    labelled = ((scans["label"] != "") & ~scans["row"].isin(trained.index)).to_numpy()
    if np.isnan(by_fold[0].augmented[labelled]).all():
        return pd.DataFrame()
    pending = rows.loc[rows["label"] == "", ["path", "patient"]].assign(reason="")
    known = trained[["path", "patient"]].assign(reason="the model was trained on this patient")
    scans, left_out = scans[labelled].reset_index(drop=True), pd.concat([left_out, known, pending])
    decided = _decided(model, scans, [Scores(*(x[labelled] for x in fold)) for fold in by_fold])
    say(overlap := _overlap(checked, table.has_patients))
    manifest, excluded = model.manifest, int((left_out["reason"] != "").sum())
    counts = {
        "excluded": excluded,
        "without a label": len(pending),
        "unmatched": len(table.unmatched),
    }
    notes = scans["note"].str.split("; ").explode().value_counts().drop("", errors="ignore")
    sections = {"method": manifest.settings, "data.surface": manifest.surface.model_dump()}
    settings = {"method": manifest.method} | dict(flattened(sections))
    with scratch_folder(folder) as cache:
        about = {"settings": settings, "mistakes": _mistakes(model, rows, scans, decided, cache)}
        leaky = not table.has_patients
        run = external_run(
            manifest.name, "patient_external", leaky, decided, model.disease, **about
        )
        cohort = Cohort(
            classes=model.classes,
            positive=model.positive,
            scans=scans,
            left_out_counts={why: count for why, count in counts.items() if count},
            left_out=left_out,
            has_patients=table.has_patients,
            thresholds="The weights and thresholds were fixed beforehand, in another study.",
            cache=cache,
            secret=digest_of_value([manifest.source, by_fold[0].augmented[:9].tolist()]),
            overlap=overlap + "".join(f" B-scans noted '{k}': {n:,}." for k, n in notes.items()),
        )
        cells = scans[["scanner"] if scans["scanner"].nunique() > 1 else []]
        write_results(folder, cohort, [run], cells, [], _TABLES)
    return read_csv(folder / "metrics.csv", TEXT_COLUMNS)


def _decided(model: Model, scans: pd.DataFrame, by_fold: list[Scores]) -> pd.DataFrame:
    labels = pd.Index(model.classes).get_indexer(scans["label"])
    units = {level: x for level, x in units_by_level(scans).items() if has_one_label(x, labels)}
    scores = ensemble_scores(model, by_fold, units)
    unit, level = scores["unit"].to_numpy(), scores["level"]
    patients = scans["patient"].factorize()[0]
    scores = scores.assign(seed=0, fold=0, role="test", label=labels[unit], patient=patients[unit])
    usual, clearing = (
        level.map({x: model.threshold(x, clearing=kind) for x in units}).to_numpy()
        for kind in (False, True)
    )
    thresholds = {"p": usual, "plain": usual, "clearing": clearing}
    return apply_thresholds(scores, model.disease, thresholds)


def _overlap(checked: bool, has_patients: bool) -> str:
    if checked:
        return "Any copies of the training study's scans were left out" + (
            ", and so were any of its patients."
            if has_patients
            else ". Without ids, its patients are unchecked."
        )
    return (
        "Overlap with the patients that the model was trained on is unchecked; --study checks it."
    )


def _mistakes(
    model: Model, rows: pd.DataFrame, scans: pd.DataFrame, decided: pd.DataFrame, cache: Path
) -> list[Mistake]:
    """Return the worst mistakes, whose frames are read again into `cache`."""
    mistakes = []
    for wrong in worst_mistakes(decided).to_dict("records"):
        unit, number = wrong["unit"], scans["frame"][wrong["unit"]]
        row = rows.loc[scans["row"][unit]].to_dict() | {"first_frame": number, "last_frame": number}
        frames = next(model.converter.frames(row, row["reader"]))
        if not frames.has_burnt_in_text:
            write_array(cache / "pixels" / f"{unit}.npy", pixels := frames.scans[0].pixels()[None])
            outlines = next(iter(model.folds.values())).outlines(frames.scans[0])
            source = str(unit), 0, 0, pixels.shape[2]
            mistakes.append(Mistake(unit, wrong["p_predicted"], wrong["score"], source, outlines))
    return mistakes
