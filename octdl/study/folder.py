"""The study folder: where things are in it, and what may join them.

    study.json                    format version, classes, the digest of the data
    sources.csv, scans.csv        the label table's rows with their files' digests; their B-scans
    columns.csv, left_out.csv     those rows' other cells, for subgroups; the rows that are not used
    findings.csv                  the audit
    cache/                        the store
    features/NAME.csv             a handcrafted method's features
    fits/PROTOCOL/medians/        those features by patient
    fits/PROTOCOL/seedS/          splits.csv, and NAME/foldK/ for each fit

A fit is finished once its `fit.json` exists, which is written last.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from octdl.data.intake import Intake, Loaded
from octdl.data.settings import DataSettings
from octdl.data.store import Store
from octdl.data.table import LabelTable, located
from octdl.data.typical import Typical
from octdl.errors import InputError, listing
from octdl.files import digest_of_value, read_csv, read_json, safe_name, write_csv, write_json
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
_READING = {"reader", "scanners", "resample", "axial_um", "lateral_um"}
_DATA_FILES = ("sources.csv", "scans.csv", "columns.csv", "left_out.csv")
_RESULT_FOLDERS = ("fits", "features", "report_figures")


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


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self._fits = path / "fits"
        self._description = path / "study.json"

    def description(self) -> dict[str, Any]:
        """The content of `study.json`."""
        if not self._description.is_file():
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

    def finished_fits(self) -> list[Fit]:
        files = self._fits.glob(f"*/*/*/*/{_RECORD}")
        fits = [Fit(**migrations.record(read_json(file))["fit"]) for file in files]
        return sorted(fits, key=lambda fit: (fit.protocol, fit.name, fit.seed, fit.fold))

    def splits(self, protocol: str, seed: int) -> pd.DataFrame:
        return read_csv(self._run_folder(protocol, seed) / _SPLITS, TEXT_COLUMNS)

    def keep_splits(self, protocol: str, seed: int, make: Callable[[], pd.DataFrame]) -> None:
        """Save a protocol's folds on first use. Every later method gets those same folds."""
        file = self._run_folder(protocol, seed) / _SPLITS
        if not file.exists():
            write_csv(file, make())

    def check_name(self, name: str, protocol: str, settings: Mapping[str, Any]) -> None:
        """Refuse other settings under a name in use. Each protocol may have its surface rule."""
        for fit in self.finished_fits():
            differences = [
                f"{key} was {fit.settings.get(key)} and is now {settings.get(key)}"
                for key in sorted({*fit.settings, *settings})
                if fit.settings.get(key) != settings.get(key)
                and (fit.protocol == protocol or key != "data.surface.rule")
            ]
            if fit.name == name and differences:
                raise InputError(
                    f"{self.path} has results named {name} from other settings. "
                    f"Give these their own with name=NAME:{listing(differences)}"
                )

    def check_data(self, sources: pd.DataFrame, positive: str | None) -> None:
        """Refuse to overwrite what is no study, or to mix results from different data."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. --out names the study's folder.")
        if not self._description.exists():
            own = (*_RESULT_FOLDERS, *_DATA_FILES, *RESULT_FILES)
            if taken := [name for name in own if (self.path / name).exists()]:
                raise InputError(
                    f"{self.path} is not a study, but has {taken[0]}, which a study would "
                    "overwrite. Choose another --out."
                )
            return
        description = self.description()
        if not self.finished_fits():
            return
        if description["data_digest"] != digest_of_sources(sources):
            raise InputError(
                f"{self.path} has results from other data. Choose another --out, or delete "
                f"{self._fits} to train anew there, reading only the changed scans. What differs:"
                + listing(_differences(self.table("sources.csv"), sources))
            )
        if positive not in (None, description["positive"]):
            raise InputError(
                f"{self.path} has results with data.positive={description['positive']}, "
                f"not {positive}. Keep that, or choose another --out."
            )

    def adopt_data(
        self,
        table: LabelTable,
        sources: pd.DataFrame,
        loaded: Loaded,
        settings: DataSettings,
        positive: str,
    ) -> None:
        """Record the data, which `check_data` has let in. Splits of earlier data are dropped."""
        resampled_to = loaded.pixel_um if loaded.is_resampled else None
        if self.finished_fits() and (earlier := self.description()["resampled_to"]) != resampled_to:
            keep = (
                "data.resample=false"
                if earlier is None
                else "the same data.axial_um and data.lateral_um"
            )
            raise InputError(
                f"{self.path} has results at another pixel size. Use {keep}, or another --out."
            )
        digest = digest_of_sources(sources)
        if self._description.exists() and self.description()["data_digest"] != digest:
            for name in _RESULT_FOLDERS:
                shutil.rmtree(self.path / name, ignore_errors=True)
            for name in RESULT_FILES:
                (self.path / name).unlink(missing_ok=True)
        description = {
            "format_version": FORMAT_VERSION,
            "data_digest": digest,
            "classes": table.classes,
            "positive": positive,
            "left_out": table.left_out_counts,
            "has_patients": table.has_patients,
            "pixel_um": loaded.pixel_um,
            "resampled_to": resampled_to,
            "data_root": _way(self.path, table.root),
            "data_settings": settings.model_dump(include=_READING),
            "typical": Typical.of(loaded.bscans, loaded.originals).model_dump(),
        }
        write_json(self._description, description)
        contents = sources, loaded.scans, table.other_columns.add_prefix(_COLUMN), table.left_out
        for name, content in zip(_DATA_FILES, contents, strict=True):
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


def _way(start: Path, end: Path) -> str:
    """Relative, so that it survives moving both."""
    start, end = start.resolve(), end.resolve()
    return (Path(os.path.relpath(end, start)) if start.drive == end.drive else end).as_posix()


def digest_of_sources(sources: pd.DataFrame) -> str:
    return digest_of_value(migrations.without_unused_additions(sources).to_dict("list"))


def _differences(before: pd.DataFrame, now: pd.DataFrame) -> list[str]:
    def by_path(sources: pd.DataFrame) -> dict[str, list[dict]]:
        rows: dict[str, list[dict]] = {}
        for row in sources.to_dict("records"):
            rows.setdefault(row["path"], []).append(row)
        return rows

    old, new = by_path(before), by_path(now)
    lines = [f"{path} is new" for path in new if path not in old]
    lines += [f"{path} is gone" for path in old if path not in new]
    for path in new.keys() & old.keys():
        changed = [
            "content or reader settings" if column == "digest" else column
            for column in now.columns
            if [row[column] for row in old[path]] != [row[column] for row in new[path]]
        ]
        if changed:
            lines.append(f"{path} differs in {', '.join(changed)}")
    return sorted(lines)
