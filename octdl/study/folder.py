"""The study folder: where things are in it.

    study.json                    format version, classes, the digest of the data
    sources.csv, scans.csv        the label table's rows with their files' digests; their B-scans
    columns.csv, left_out.csv     those rows' other cells, for subgroups; the rows that are not used
    findings.csv                  the audit
    cache/                        the store
    features/NAME.csv             a handcrafted method's features
    fits/PROTOCOL/medians/        those features by patient
    fits/PROTOCOL/seedS/          splits.csv, and NAME/foldK/ for each fit
    inherited/, changes.txt       the folds of the study in --from, and how the data differ
    launches/                     what was handed to a launcher, and its logs

A fit is finished once its `fit.json` exists, which is written last.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from octdl.data.intake import Intake, Loaded
from octdl.data.settings import DataSettings
from octdl.data.store import Store
from octdl.data.table import LabelTable, located
from octdl.errors import InputError
from octdl.files import (
    read_csv,
    read_json,
    remove_drafts,
    safe_name,
    write_csv,
    write_json,
)
from octdl.report.content import Explanation
from octdl.settings import checked
from octdl.study import migrations
from octdl.study.overrides import composed

FORMAT_VERSION = 2
RESULT_TABLES = (
    *("splits", "predictions", "group_predictions", "metrics", "comparisons", "folds"),
    *("calibration", "operating_points", "selection", "subgroups", "inflation"),
    *("feature_tests", "selected_features", "key"),
)
RESULT_FILES = (
    *(f"{name}.csv" for name in RESULT_TABLES),
    "findings.csv",
    "report.html",
    "table.tex",
)
TEXT_COLUMNS = (
    *("path", "label", "patient", "area", "volume", "split", "digest", "group", "role"),
    *("method", "protocol", "level", "predicted", "metric", "class", "note", "against"),
    *("chosen", "column", "subgroup", "shown", "feature", "reason", "patient_code", "scan_code"),
    *("scanner", "kind", "message", "other_path", "other_patient"),
)

_RECORD, _SCORES, _SPLITS = "fit.json", "scores.csv", "splits.csv"
_EXPLANATION = "explanation.json"
_COLUMN = "column "  # keeps a user's title from being taken for a formula
_CLAIM, _PLAN = "started.json", "planned.json"
DATA_FILES = ("sources.csv", "scans.csv", "columns.csv", "left_out.csv")
RESULT_FOLDERS = ("fits", "features", "report_figures")


@dataclass(frozen=True, kw_only=True)
class Fit:
    """One method trained on one fold."""

    name: str
    protocol: str
    seed: int
    fold: int
    scheme: str
    settings: dict[str, Any]
    data_digest: str

    def __str__(self) -> str:
        return f"{self.name}, {self.protocol}, seed {self.seed}, fold {self.fold}"


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self.launches = path / "launches"
        self._fits = path / "fits"
        self._description = path / "study.json"

    def exists(self) -> bool:
        return self._description.is_file()

    def description(self) -> dict[str, Any]:
        """The content of `study.json`."""
        if not self.exists():
            raise InputError(f"{self.path} is not a study: it has no study.json.")
        description = read_json(self._description)
        if description.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has study format {description.get('format_version')}, and this "
                f"octdl reads up to {FORMAT_VERSION}. Upgrade octdl."
            )
        return migrations.DESCRIPTION | description

    def table(self, name: str) -> pd.DataFrame:
        return migrations.with_added_columns(name, read_csv(self.path / name, TEXT_COLUMNS))

    def findings(self) -> pd.DataFrame | None:
        """None if the data have not been audited."""
        file = self.path / "findings.csv"
        return read_csv(file, None) if file.exists() else None

    def save_findings(self, findings: pd.DataFrame) -> None:
        write_csv(self.path / "findings.csv", findings)

    def columns(self) -> pd.DataFrame:
        """The label table's other columns and its labels as written, for each of `sources.csv`."""
        file = self.path / "columns.csv"
        if not file.exists():
            return pd.DataFrame()
        return read_csv(file, None).rename(columns=lambda title: title.removeprefix(_COLUMN))

    def left_out(self) -> pd.DataFrame:
        """`path, patient, reason` of the label table's unused rows."""
        if not (self.path / "left_out.csv").exists():
            return pd.DataFrame(columns=["path", "patient", "reason"], dtype=str)
        return self.table("left_out.csv")

    def lock(self) -> FileLock:
        """Held while the study's shared files change."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def folder_of(self, fit: Fit) -> Path:
        run = self._run_folder(fit.protocol, fit.seed)
        return run / safe_name(fit.name) / f"fold{fit.fold}"

    def features_file(self, name: str) -> Path:
        return self.path / "features" / f"{safe_name(name)}.csv"

    def medians_file(self, fit: Fit) -> Path:
        return self._fits / fit.protocol / "medians" / f"{safe_name(fit.name)}.csv"

    def scores(self, fit: Fit) -> pd.DataFrame:
        return read_csv(self.folder_of(fit) / _SCORES, TEXT_COLUMNS)

    def save_scores(self, fit: Fit, scores: pd.DataFrame) -> None:
        write_csv(self.folder_of(fit) / _SCORES, scores)

    def explanation(self, fit: Fit) -> Explanation:
        file = self.folder_of(fit) / _EXPLANATION
        return Explanation.from_json(read_json(file)) if file.exists() else Explanation([], [], [])

    def save_explanation(self, fit: Fit, explanation: Explanation) -> None:
        write_json(self.folder_of(fit) / _EXPLANATION, explanation._asdict(), indent=None)

    def record(self, fit: Fit) -> dict[str, Any]:
        """The content of `fit.json`."""
        return migrations.record(read_json(self.folder_of(fit) / _RECORD))

    def is_finished(self, fit: Fit) -> bool:
        return (self.folder_of(fit) / _RECORD).exists()

    def mark_finished(self, fit: Fit, details: Mapping[str, Any]) -> None:
        write_json(self.folder_of(fit) / _RECORD, {"fit": asdict(fit), **details})
        for file in (self.checkpoint_file(fit), self.folder_of(fit) / _CLAIM):
            file.unlink(missing_ok=True)

    def finished_fits(self) -> list[Fit]:
        files = self._fits.glob(f"*/*/*/*/{_RECORD}")
        fits = [Fit(**migrations.record(read_json(file))["fit"]) for file in files]
        return sorted(fits, key=lambda fit: (fit.protocol, fit.name, fit.seed, fit.fold))

    def has_results(self) -> bool:
        """Whether any fit is finished, or running now."""
        return any(self._fits.glob(f"*/*/*/*/{_RECORD}")) or any(self._running("*"))

    def claims(self, name: str) -> list[Fit]:
        """The fits that hold this name: the running ones, and a finished one of each seed."""
        runs = self._fits.glob(f"*/*/{safe_name(name)}")
        files = [file for run in runs for file in islice(run.glob(f"*/{_RECORD}"), 1)]
        finished = [Fit(**migrations.record(read_json(file))["fit"]) for file in files]
        return [*finished, *self._running(safe_name(name))]

    def fit_lock(self, fit: Fit) -> FileLock:
        """Held while the fit runs."""
        self.folder_of(fit).parent.mkdir(parents=True, exist_ok=True)
        return _lock_of(self.folder_of(fit))

    def claim(self, fit: Fit) -> None:
        """Keep what an earlier attempt at this very fit left, and nothing else."""
        folder = self.folder_of(fit)
        if not (folder / _CLAIM).exists() or Fit(**read_json(folder / _CLAIM)) != fit:
            self.unclaim(fit)
            write_json(folder / _CLAIM, asdict(fit))
        remove_drafts(folder)

    def unclaim(self, fit: Fit) -> None:
        shutil.rmtree(self.folder_of(fit), ignore_errors=True)

    def checkpoint_file(self, fit: Fit) -> Path:
        return self.folder_of(fit) / "last.ckpt"

    def failure_file(self, fit: Fit) -> Path:
        return self.folder_of(fit) / "failed.json"

    def mark_planned(self, fit: Fit) -> None:
        """From now on, the method is incomplete without this seed."""
        if not (file := self.folder_of(fit).with_name(_PLAN)).exists():
            write_json(file, {"protocol": fit.protocol, "name": fit.name, "seed": fit.seed})

    def planned_seeds(self, fits: Iterable[Fit]) -> dict[tuple[str, str], set[int]]:
        """By protocol and name: the seeds of `fits`, and all others that were asked for."""
        seeds = defaultdict(set)
        for plan in (*map(vars, fits), *map(read_json, self._fits.glob(f"*/*/*/{_PLAN}"))):
            seeds[plan["protocol"], plan["name"]].add(plan["seed"])
        return seeds

    def splits(self, protocol: str, seed: int) -> pd.DataFrame:
        return read_csv(self._run_folder(protocol, seed) / _SPLITS, TEXT_COLUMNS)

    def save_splits(self, protocol: str, seed: int, splits: pd.DataFrame) -> None:
        write_csv(self._run_folder(protocol, seed) / _SPLITS, splits)

    def fold_count(self, protocol: str, seed: int) -> int:
        """0 if it has not been split."""
        file = self._run_folder(protocol, seed) / _SPLITS
        return pd.read_csv(file, usecols=["fold"])["fold"].nunique() if file.exists() else 0

    def inherited_file(self, protocol: str, seed: int) -> Path:
        return self.path / "inherited" / protocol / f"seed{seed}" / _SPLITS

    def inherited_splits(self, protocol: str, seed: int) -> pd.DataFrame | None:
        file = self.inherited_file(protocol, seed)
        return read_csv(file, TEXT_COLUMNS) if file.exists() else None

    def all_splits(self) -> dict[tuple[str, int], pd.DataFrame]:
        """By protocol and seed: its own, and those that it inherited and has not used."""
        files = (
            x for part in ("inherited", "fits") for x in self.path.glob(f"{part}/*/*/{_SPLITS}")
        )
        return {
            (x.parts[-3], int(x.parts[-2].removeprefix("seed"))): read_csv(x, TEXT_COLUMNS)
            for x in files
        }

    def save_data(
        self,
        description: dict[str, Any],
        sources: pd.DataFrame,
        scans: pd.DataFrame,
        table: LabelTable,
    ) -> None:
        remove_drafts(self.path)
        write_json(self._description, {"format_version": FORMAT_VERSION} | description)
        contents = sources, scans, table.other_columns.add_prefix(_COLUMN), table.left_out
        for name, content in zip(DATA_FILES, contents, strict=True):
            write_csv(self.path / name, content)

    def data_settings(self, surface: Mapping[str, Any]) -> DataSettings:
        """The settings that the scans were read with."""
        values = composed([])["data"] | self.description()["data_settings"] | {"surface": surface}
        return checked(DataSettings, values, "data.")

    def rows(self, data_root: Path | None = None) -> pd.DataFrame:
        """`sources.csv` as a label table's rows, with where each `file` was."""
        rows = self.table("sources.csv")
        root = data_root or self.path.resolve() / self.description()["data_root"]
        return rows.assign(file=located(root, rows["path"]), place=rows["path"])

    def loaded(self, surface: Mapping[str, Any]) -> Loaded:
        """The study's B-scans, from the cache, or else from their files."""
        settings = self.data_settings(surface)
        return Intake(self.rows(), Store(self.cache, settings.surface), settings).load()

    def _run_folder(self, protocol: str, seed: int) -> Path:
        return self._fits / protocol / f"seed{seed}"

    def _running(self, folder_name: str) -> Iterator[Fit]:
        for file in self._fits.glob(f"*/*/{folder_name}/*/{_CLAIM}"):
            try:
                _lock_of(file.parent).acquire(timeout=0).lock.release()
            except Timeout:
                with suppress(FileNotFoundError):  # it has just finished
                    yield Fit(**read_json(file))


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))
