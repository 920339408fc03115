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

A fit is finished once its `fit.json` exists, which is written last. What is read back from `fits/`
has a checksum beside it, and the files at the top are `Outputs`.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from octdl.checksums import checksum_file, fails_checksum, write_checksum
from octdl.data.intake import Intake, Loaded
from octdl.data.settings import DataSettings
from octdl.data.store import Store
from octdl.data.table import LabelTable, located
from octdl.errors import DamagedFileError, InputError
from octdl.files import (
    digest_of_file,
    read_cached_json,
    read_csv,
    read_json,
    remove_drafts,
    safe_name,
    write_csv,
    write_json,
)
from octdl.outputs import Outputs
from octdl.report.content import Explanation
from octdl.settings import checked
from octdl.study import migrations
from octdl.study.overrides import composed

FORMAT_VERSION, _FIRST_FORMAT = 3, 2
RESULT_TABLES = (
    *("splits", "predictions", "group_predictions", "metrics", "comparisons", "folds"),
    *("calibration", "operating_points", "selection", "subgroups", "inflation"),
    *("feature_tests", "selected_features", "key"),
)
RESULT_FILES = (
    *(f"{name}.csv" for name in RESULT_TABLES),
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
_WITHOUT_CHECKSUM = (".", "events.", "hparams.", "plan.", "last.ckpt", "failed.", _CLAIM, _RECORD)
DATA_FILES = ("sources.csv", "scans.csv", "columns.csv", "left_out.csv", "findings.csv")
OWN_FOLDERS = ("fits", "features", "inherited", "launches")
"""With `cache`, those in which octdl changes files without asking whose they are."""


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
        description = self._stored_description()
        if description["format_version"] == 2:
            records = filter(None, map(read_cached_json, self._record_files()))
            return migrations.description(description, records)
        return description

    def outputs(self, kind: str, inputs: Sequence[Path] = ()) -> Outputs:
        """For writing the files of the `data` or of the `report`."""
        outputs = Outputs(self.path, kind, inputs)
        if self._is_format_2() and not outputs.is_recorded():  # which kept no list of its files
            records = filter(None, map(read_cached_json, self._record_files()))
            figures = migrations.figure_files(
                (x["fit"]["protocol"], x["fit"]["name"]) for x in records
            )
            names = DATA_FILES if kind == "data" else (*RESULT_FILES, *figures)
            files = {name: self.path / name for name in names}
            outputs.record({name: [digest_of_file(x)] for name, x in files.items() if x.is_file()})
        return outputs

    def holds(self, name: str) -> bool:
        """Whether the study has this table. One that has since been changed is refused."""
        return Outputs(self.path, "data" if name in DATA_FILES else "report").holds(name)

    def table(self, name: str, text: tuple[str, ...] | None = TEXT_COLUMNS) -> pd.DataFrame:
        if not self.holds(name):
            raise InputError(f"{self.path / name} is missing. Repeat a train command to make it.")
        table = read_csv(self.path / name, text)
        if (
            name == "scans.csv"
            and self._is_format_2()
            and migrations.has_areas_from_labels(self.path)
        ):
            return table.assign(area="")
        return table

    def findings(self) -> pd.DataFrame | None:
        """None if the data have not been audited."""
        return self.table("findings.csv", None) if self.holds("findings.csv") else None

    def columns(self) -> pd.DataFrame:
        """The label table's other columns and its labels as written, for each of `sources.csv`."""
        return self.table("columns.csv", None).rename(columns=lambda x: x.removeprefix(_COLUMN))

    def left_out(self) -> pd.DataFrame:
        """`path, patient, reason` of the label table's unused rows."""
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

    def medians(self, fit: Fit) -> pd.DataFrame | None:
        file = self.medians_file(fit)
        return read_csv(_checked(file), ("patient", "label")) if file.exists() else None

    def save_medians(self, fit: Fit, medians: pd.DataFrame) -> None:
        checksum_file(file := self.medians_file(fit)).unlink(missing_ok=True)
        write_csv(file, medians)

    def scores(self, fit: Fit, scans: pd.DataFrame, split: pd.DataFrame) -> pd.DataFrame:
        """`split` is the fit's own fold."""
        scores = read_csv(file := _checked(self.folder_of(fit) / _SCORES), TEXT_COLUMNS)
        if checksum_file(file).exists() or migrations.are_whole_scores(file, scores, scans, split):
            return scores
        raise DamagedFileError(
            f"{file} is cut short. Restore it, or delete its folder and repeat the train command."
        )

    def save_scores(self, fit: Fit, scores: pd.DataFrame) -> None:
        write_csv(self.folder_of(fit) / _SCORES, scores)

    def explanation(self, fit: Fit) -> Explanation:
        if not (file := self.folder_of(fit) / _EXPLANATION).exists():
            return Explanation([], [], [])
        return Explanation.from_json(read_json(_checked(file)))

    def save_explanation(self, fit: Fit, explanation: Explanation) -> None:
        write_json(self.folder_of(fit) / _EXPLANATION, explanation._asdict(), indent=None)

    def record(self, fit: Fit) -> dict[str, Any]:
        """The content of `fit.json`."""
        return read_json(self.folder_of(fit) / _RECORD)

    def is_finished(self, fit: Fit) -> bool:
        return (self.folder_of(fit) / _RECORD).exists()

    def mark_finished(self, fit: Fit, details: Mapping[str, Any]) -> None:
        folder = self.folder_of(fit)
        for file in self._files_of(fit):
            if file.parent == folder or not checksum_file(file).exists():
                write_checksum(file)
        write_json(folder / _RECORD, {"fit": asdict(fit), **details})
        for file in (self.checkpoint_file(fit), folder / _CLAIM):
            file.unlink(missing_ok=True)

    def check_whole(self, fit: Fit) -> None:
        for file in self._files_of(fit):
            _checked(file)

    def reopen_if_damaged(self, fit: Fit) -> Path | None:
        """Make a finished fit unfinished if one of its files is damaged, and return that file."""
        record, scores = (self.folder_of(fit) / name for name in (_RECORD, _SCORES))
        if not record.exists():
            return None
        damaged = [file for file in self._files_of(fit) if fails_checksum(file)]
        if not read_cached_json(record):
            damaged.append(record)
        if not scores.exists():
            damaged.append(scores)
        for file in (record, *damaged) if damaged else ():
            file.unlink(missing_ok=True)
            checksum_file(file).unlink(missing_ok=True)
        return damaged[0] if damaged else None

    def finished_fits(self) -> list[Fit]:
        fits = [Fit(**read_json(file)["fit"]) for file in self._record_files()]
        return sorted(fits, key=lambda fit: (fit.protocol, fit.name, fit.seed, fit.fold))

    def has_results(self) -> bool:
        """Whether any fit is finished, or running now."""
        return any(self._record_files()) or any(self._running("*"))

    def claims(self, name: str) -> list[Fit]:
        """The fits that hold this name: the running ones, and a finished one of each seed."""
        return [*self.finished_claims(name), *self._running(safe_name(name))]

    def finished_claims(self, name: str) -> list[Fit]:
        runs = self._fits.glob(f"*/*/{safe_name(name)}")
        records = (filter(None, map(read_cached_json, run.glob(f"*/{_RECORD}"))) for run in runs)
        return [Fit(**record["fit"]) for of_run in records for record in islice(of_run, 1)]

    def fit_lock(self, fit: Fit) -> FileLock:
        """Held while the fit runs."""
        self.folder_of(fit).parent.mkdir(parents=True, exist_ok=True)
        return _lock_of(self.folder_of(fit))

    def claim(self, fit: Fit) -> None:
        """Keep what an earlier attempt at this very fit left, and nothing else."""
        folder = self.folder_of(fit)
        if read_cached_json(folder / _CLAIM) != asdict(fit):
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
        if not read_cached_json(file := self.folder_of(fit).with_name(_PLAN)):
            write_json(file, {"protocol": fit.protocol, "name": fit.name, "seed": fit.seed})

    def planned_seeds(self, fits: Iterable[Fit]) -> dict[tuple[str, str], set[int]]:
        """By protocol and name: the seeds of `fits`, and all others that were asked for."""
        seeds = defaultdict(set)
        for plan in (*map(vars, fits), *map(read_json, self._fits.glob(f"*/*/*/{_PLAN}"))):
            seeds[plan["protocol"], plan["name"]].add(plan["seed"])
        return seeds

    def splits(self, protocol: str, seed: int) -> pd.DataFrame:
        return _read_splits(self._run_folder(protocol, seed) / _SPLITS)

    def save_splits(self, protocol: str, seed: int, splits: pd.DataFrame) -> None:
        """In place of damaged or missing ones, only the very same are taken."""
        file = self._run_folder(protocol, seed) / _SPLITS
        has_fits = any(file.parent.glob(f"*/*/{_RECORD}")) and checksum_file(file).exists()
        write_csv(file, splits)
        if has_fits:
            _checked(file)
        write_checksum(file)

    def fold_count(self, protocol: str, seed: int) -> int:
        """0 if it has not been split, or its splits are damaged."""
        if not (file := self._run_folder(protocol, seed) / _SPLITS).exists() or fails_checksum(
            file
        ):
            return 0
        return pd.read_csv(file, usecols=["fold"])["fold"].nunique()

    def inherited_file(self, protocol: str, seed: int) -> Path:
        return self.path / "inherited" / protocol / f"seed{seed}" / _SPLITS

    def inherited_splits(self, protocol: str, seed: int) -> pd.DataFrame | None:
        file = self.inherited_file(protocol, seed)
        return _read_splits(file) if file.exists() else None

    def all_splits(self) -> dict[tuple[str, int], pd.DataFrame]:
        """By protocol and seed: its own, and those that it inherited and has not used."""
        files = (
            x for part in ("inherited", "fits") for x in self.path.glob(f"{part}/*/*/{_SPLITS}")
        )
        return {
            (x.parts[-3], int(x.parts[-2].removeprefix("seed"))): _read_splits(x) for x in files
        }

    def save_data(
        self,
        description: dict[str, Any],
        sources: pd.DataFrame,
        scans: pd.DataFrame,
        table: LabelTable,
        findings: pd.DataFrame,
    ) -> None:
        remove_drafts(self.path)
        self.outputs("report")  # while the format still tells whose those files are
        contents = sources, scans, table.other_columns.add_prefix(_COLUMN), table.left_out, findings
        with self.outputs("data", [table.file]).replacing() as draft:
            for name, content in zip(DATA_FILES, contents, strict=True):
                write_csv(draft / name, content)
        write_json(self._description, {"format_version": FORMAT_VERSION} | description)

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

    def _stored_description(self) -> dict[str, Any]:
        stored = read_json(self._description)
        if not isinstance(stored, dict) or "format_version" not in stored:
            raise InputError(f"{self._description} is not octdl's, so {self.path} is not a study.")
        if stored["format_version"] not in range(_FIRST_FORMAT, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has study format {stored['format_version']}, and this octdl reads "
                f"{_FIRST_FORMAT} to {FORMAT_VERSION}. A later format needs a later octdl."
            )
        return stored

    def _is_format_2(self) -> bool:
        return self.exists() and self._stored_description()["format_version"] == 2

    def _record_files(self) -> Iterator[Path]:
        return self._fits.glob(f"*/*/*/*/{_RECORD}")

    def _files_of(self, fit: Fit) -> list[Path]:
        """Those that are read back: its own, and those that it shares with other folds."""
        folder = self.folder_of(fit)
        files = *folder.iterdir(), *folder.parent.glob("*.safetensors"), self.medians_file(fit)
        return [x for x in files if x.is_file() and not x.name.startswith(_WITHOUT_CHECKSUM)]

    def _run_folder(self, protocol: str, seed: int) -> Path:
        return self._fits / protocol / f"seed{seed}"

    def _running(self, folder_name: str) -> Iterator[Fit]:
        for file in self._fits.glob(f"*/*/{folder_name}/*/{_CLAIM}"):
            try:
                _lock_of(file.parent).acquire(timeout=0).lock.release()
            except Timeout:
                with suppress(FileNotFoundError):  # it has just finished
                    yield Fit(**read_json(file))


def _checked(file: Path) -> Path:
    if fails_checksum(file):
        raise DamagedFileError(
            f"{file} is damaged. Restore it, or repeat the train command that made it."
        )
    return file


def _read_splits(file: Path) -> pd.DataFrame:
    return read_csv(_checked(file), TEXT_COLUMNS)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))
