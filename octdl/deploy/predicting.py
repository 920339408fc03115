"""`octdl predict`: score new scans, a few frames at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.disease import Positive
from octdl.data.labels.source import Table
from octdl.data.scans.loading import SCAN_COLUMNS, named_error
from octdl.data.scans.store import Store
from octdl.data.settings import DataSettings
from octdl.deploy.frames import Frames
from octdl.deploy.inputs import Scans, read_inputs
from octdl.deploy.model import Model, load_model
from octdl.deploy.overlap import overlap_with
from octdl.deploy.validation import VALIDATION_FILES, classes_of, ensemble_scores, validate
from octdl.errors import InputError, listing
from octdl.evaluation.aggregation import units_by_level
from octdl.evaluation.decisions import probabilities_of
from octdl.evaluation.thresholds import positive_classes
from octdl.files import safe_name, write_csv
from octdl.io.settings import ReaderSettings
from octdl.methods.bundle import read_seen, seen_key
from octdl.methods.scorer import Scores
from octdl.outputs import Outputs
from octdl.progress import progress_bar, say
from octdl.report.formatting import in_words
from octdl.search_path import ConfigDir, searching
from octdl.settings import checked
from octdl.study.config.overrides import (
    Overrides,
    as_overrides,
    holds_words,
    set_words,
    split_override,
)
from octdl.study.storage.folder import StudyFolder

_SETTINGS = ("data.reader", "data.scanners", "data.columns", "data.classes", "data.sheet")
_ALWAYS_WRITTEN = ("predictions.csv", "volumes.csv", "left_out.csv")


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    positive: Positive
    predictions: pd.DataFrame
    volumes: pd.DataFrame
    metrics: pd.DataFrame
    """Empty without labels."""
    failures: dict[str, str]
    """Why a scan could not be scored, by its path."""

    def __repr__(self) -> str:
        return f"Predictions, with {len(self.failures)} scans that failed:\n{self.volumes}"


def predict(
    model: Model | str | PathLike[str],
    inputs: Scans,
    out: str | PathLike[str],
    overrides: Overrides = (),
    *,
    pictures: bool = False,
    study: str | PathLike[str] | None = None,
    stacks: bool = False,
    scanner: str | None = None,
    device: str | None = None,
    pattern: str | None = None,
    labels: Table | None = None,
    config_dir: ConfigDir = None,
) -> Predictions:
    """Write `predictions.csv` and `volumes.csv` to `out`, and with labels also metrics and a page.

    The options are those of `octdl predict`. A scan that fails is listed in `failures`.
    """
    if not isinstance(model, Model):
        model = load_model(model, device=device, config_dir=config_dir)
    with searching(config_dir or model.config_dir):  # for a user's reader
        folder, settings = Path(out), _settings(overrides)
        if (folder / "study.json").exists():
            raise InputError(
                f"{folder} has files that predict would overwrite. Choose another --out."
            )
        table = read_inputs(
            inputs,
            scanner=scanner or "",
            stacks=stacks,
            pattern=pattern,
            labels=labels,
            **settings.model_dump(include={"columns", "classes", "sheet"}),
        )
        rows = table.rows.assign(label=classes_of(table.rows["label"], model))
        readers = _readers(model, settings, list(rows["scanner"].unique()))
        rows["reader"] = rows["scanner"].map(readers)
        has_labels = bool((rows["label"] != "").any())
        files = [Path(x) for x in rows["file"].unique() if isinstance(x, str)]
        outputs = Outputs(folder, "predict", [table.file, *files])
        outputs.check_free([*_ALWAYS_WRITTEN, *(VALIDATION_FILES if has_labels else ())])
        strays = [(path, "", why) for path, why in table.unmatched if path]
        left_out = pd.concat([table.left_out, pd.DataFrame(strays, columns=table.left_out.columns)])
        if len(left_out):
            say(
                f"Not scored, as excluded or unmatched: {len(left_out):,}. left_out.csv lists them."
            )
        if study:
            reasons = overlap_with(
                StudyFolder(Path(study)), model, rows, table.has_patients, folder
            )
            left_out = pd.concat(
                [left_out, rows[["path", "patient"]].assign(reason=reasons)[reasons != ""]]
            )
            say(f"Files not scored, as the study's patients or copies: {(reasons != '').sum()}.")
            if (rows := rows[reasons == ""]).empty:
                raise InputError(
                    "Every scan is of one of the study's patients, or a copy. If other people "
                    "share their ids, give them ids of their own."
                )
        rows = rows.join(_study_files(model, rows, pictures or has_labels))

        with outputs.replacing() as draft:
            scans, by_fold, failures = _score_rows(
                model, rows, draft / "pictures" if pictures else None
            )
            predictions, volumes = _tables(model, scans, by_fold, table.has_patients)
            failed = rows.loc[rows["path"].isin(failures), ["path", "patient"]]
            left_out = pd.concat([left_out, failed.assign(reason="unreadable")])
            for name, content in zip(
                _ALWAYS_WRITTEN, (predictions, volumes, left_out), strict=True
            ):
                write_csv(draft / name, content)
            for note, count in predictions["note"].str.split("; ").explode().value_counts().items():
                if note:
                    say(f"B-scans noted '{note}': {count:,}.")
            left_out = left_out[~left_out["path"].isin([path for path, *_ in strays])]
            metrics = validate(model, table, rows, scans, by_fold, left_out, bool(study), draft)
    return Predictions(model.classes, model.positive, predictions, volumes, metrics, failures)


def _settings(overrides: Overrides) -> DataSettings:
    config: dict[str, Any] = {"data": {}}
    for override in as_overrides(overrides):
        if not (holds_words(key := split_override(override)[1]) and key.startswith(_SETTINGS)):
            raise InputError(f"predict takes only {', '.join(_SETTINGS)}, not {override}.")
        set_words(config, override)
    return checked(DataSettings, config["data"], "data.")


def _readers(
    model: Model, settings: DataSettings, scanners: list[str]
) -> dict[str, ReaderSettings]:
    """Return each scanner's reader settings: the model's, changed by the user's."""
    return {
        name: model.converter.reader(name).model_copy(update=x.model_dump(exclude_unset=True))
        for name, x in settings.readers(scanners).items()
    }


def _study_files(model: Model, rows: pd.DataFrame, needed: bool) -> pd.DataFrame:
    """Mark each file that the model's study has `seen`, with the fold that `held` it out.

    `trained` is whether some fold of the model learnt from the file's patient.
    """
    seen, keys = read_seen(model.path), [""] * len(rows)
    if needed:
        requests = list(zip(rows["file"], rows["reader"], strict=True))
        keys = list(map(seen_key, Store(model.path, model.manifest.surface).digests(requests)))
    columns = {"seen": [key in seen for key in keys], "held": [seen.get(key) for key in keys]}
    files = pd.DataFrame(columns, rows.index)
    is_tested = files["held"].isin(model.folds) & (len(model.folds) == 1)
    trained = rows["patient"][files["seen"] & ~is_tested]
    return files.assign(trained=rows["patient"].isin(trained))


def _score_rows(
    model: Model, rows: pd.DataFrame, pictures: Path | None
) -> tuple[pd.DataFrame, list[Scores], dict[str, str]]:
    """Return the B-scans with their `row` and `note`, each fold's scores, and the failures."""
    described, scores, failures = [], [], {}
    with progress_bar() as progress:
        for done, (index, row) in enumerate(zip(rows.index, rows.to_dict("records"), strict=True)):
            notes, row_scores = [], []
            try:
                for frames in _drawn(model, row, pictures):
                    progress(done / len(rows), "Scoring")
                    row_scores.append(model.score(frames))
                    notes += [(index, *x) for x in zip(frames.numbers, frames.notes, strict=True)]
            except (InputError, ValueError) as error:
                failures[row["path"]] = named_error(error, row["file"], row["path"])
            else:
                described += notes
                scores += row_scores
    if not described:
        raise InputError(f"No scan could be scored:{listing(list(failures.values()))}")
    scans = pd.DataFrame(described, columns=["row", "frame", "note"]).join(rows, on="row")
    scans["position"] = scans["frame"] - scans["first_frame"]
    by_fold = [
        Scores(*map(np.concatenate, zip(*x, strict=True))) for x in zip(*scores, strict=True)
    ]
    return scans[[*SCAN_COLUMNS, "row", "note"]], by_fold, failures


def _drawn(model: Model, row: dict[str, Any], pictures: Path | None) -> Iterator[Frames]:
    """Yield the row's frames and draw them. The study's are drawn by the fold that tested them."""
    frames = model.converter.frames(row, row["reader"])
    scorers = [x for fold, x in model.folds.items() if not row["seen"] or fold == row["held"]]
    if not pictures or not scorers:
        if pictures:
            say(f"No pictures of {row['path']}: it is the study's, and no fold here held it out.")
        yield from frames
        return
    from octdl.deploy.maps import VolumeMaps  # Matplotlib is slow to import

    shown = positive_classes(model.disease, len(model.classes))
    name = in_words([model.classes[c] for c in shown], "or")
    maps = VolumeMaps(pictures / _picture_folder(row), scorers, shown, name)
    for some in frames:
        maps.add(some)
        yield some
    maps.finish()


def _picture_folder(row: Any) -> str:
    """Name it after the end of the path, which tells most."""
    start = row["first_frame"], row["first_column"]
    name = "{} {} {}".format(row["path"], *start) if any(start) else row["path"]
    return safe_name(name, keep_end=True)


def _tables(
    model: Model, scans: pd.DataFrame, by_fold: list[Scores], has_patients: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    units = units_by_level(scans)
    scores = ensemble_scores(model, by_fold, {level: units[level] for level in ("bscan", "volume")})
    given = {"patient": has_patients, "volume": True, "label": (scans["label"] != "").any()}
    known = [name for name, is_given in given.items() if is_given]
    tables = []
    for level, rows in scores.groupby("level"):
        probabilities = probabilities_of(rows)
        table = scans.iloc[rows["unit"]].reset_index(drop=True)
        table["predicted"] = model.decide(probabilities, str(level))
        table[[f"p_{name}" for name in model.classes]] = probabilities
        tables.append(table.assign(threshold=model.threshold(str(level))))
    frames, volumes = tables
    groups = frames.groupby(units["volume"])
    shown = ["predicted", *(f"p_{x}" for x in model.classes), "threshold"]
    volumes = volumes.assign(
        frames=groups.size().to_numpy(),
        unscored=(frames["predicted"] == "").groupby(units["volume"]).sum().to_numpy(),
        label=groups["label"].first().where(groups["label"].nunique() == 1, "").to_numpy(),
        note=groups["note"].agg(lambda notes: "; ".join(sorted(set(notes) - {""}))).to_numpy(),
    )
    return (
        frames[["path", "frame", *shown, "note", *known, "first_column"]],
        volumes[["path", *shown, "note", "frames", "unscored", *known]],
    )
