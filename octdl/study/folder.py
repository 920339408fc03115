"""The study folder: where things are in it, and what may join them.

    study.json                    format version, classes, the digest of the data
    sources.csv, scans.csv        the label table's rows with their files' digests; their B-scans
    cache/                        the store
    features/NAME.csv             a handcrafted method's features
    fits/PROTOCOL/seedS/          splits.csv, and NAME/foldK/ for each fit

A fit is finished once its `fit.json` exists, which is written last.
"""

import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from octdl.errors import InputError, listing
from octdl.files import digest_of_value, read_csv, read_json, write_csv, write_json

FORMAT_VERSION = 1
RESULT_FILES = ("splits.csv", "predictions.csv", "group_predictions.csv", "metrics.csv")
TEXT_COLUMNS = (
    *("path", "label", "patient", "area", "volume", "split", "digest", "group", "role"),
    *("method", "protocol", "level", "predicted", "metric", "class", "note"),
)

_RECORD, _SCORES, _SPLITS = "fit.json", "scores.csv", "splits.csv"
_WINDOWS_DEVICES = r"con|prn|aux|nul|com\d|lpt\d"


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
        if description.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has study format {description.get('format_version')}, and this "
                f"octdl reads format {FORMAT_VERSION}. Upgrade octdl."
            )
        return description

    def table(self, name: str) -> pd.DataFrame:
        return read_csv(self.path / name, TEXT_COLUMNS)

    def lock(self) -> FileLock:
        """Held while the study's shared files change."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def folder_of(self, fit: Fit) -> Path:
        run = self._run_folder(fit.protocol, fit.seed)
        return run / _folder_name(fit.name) / f"fold{fit.fold}"

    def features_file(self, name: str) -> Path:
        return self.path / "features" / f"{_folder_name(name)}.csv"

    def scores(self, fit: Fit) -> pd.DataFrame:
        return read_csv(self.folder_of(fit) / _SCORES, TEXT_COLUMNS)

    def save_scores(self, fit: Fit, scores: pd.DataFrame) -> None:
        write_csv(self.folder_of(fit) / _SCORES, scores)

    def remarks(self, fit: Fit) -> dict[str, float | str]:
        return read_json(self.folder_of(fit) / _RECORD)["remarks"]

    def is_finished(self, fit: Fit) -> bool:
        return (self.folder_of(fit) / _RECORD).exists()

    def mark_finished(self, fit: Fit, details: Mapping[str, Any]) -> None:
        write_json(self.folder_of(fit) / _RECORD, {"fit": asdict(fit), **details})

    def finished_fits(self) -> list[Fit]:
        fits = [Fit(**read_json(file)["fit"]) for file in self._fits.glob(f"*/*/*/*/{_RECORD}")]
        return sorted(fits, key=lambda fit: (fit.protocol, fit.name, fit.seed, fit.fold))

    def splits(self, protocol: str, seed: int) -> pd.DataFrame:
        return read_csv(self._run_folder(protocol, seed) / _SPLITS, TEXT_COLUMNS)

    def keep_splits(self, protocol: str, seed: int, make: Callable[[], pd.DataFrame]) -> None:
        """Save a protocol's folds on first use. Every later method gets those same folds."""
        file = self._run_folder(protocol, seed) / _SPLITS
        if not file.exists():
            write_csv(file, make())

    def check_name(self, name: str, settings: Mapping[str, Any]) -> None:
        """Refuse other settings under the name of finished fits."""
        for fit in self.finished_fits():
            if fit.name == name and fit.settings != settings:
                differences = [
                    f"{key} was {fit.settings.get(key)} and is now {settings.get(key)}"
                    for key in sorted({*fit.settings, *settings})
                    if fit.settings.get(key) != settings.get(key)
                ]
                raise InputError(
                    f"{self.path} has results named {name} from other settings. "
                    f"Give these their own with name=NAME:{listing(differences)}"
                )

    def check_data(self, sources: pd.DataFrame, positive: str | None) -> None:
        """Refuse to overwrite what is no study, or to mix results from different data."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. --out names the study's folder.")
        if not self._description.exists():
            own = ("fits", "features", "sources.csv", "scans.csv", *RESULT_FILES)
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
        self, sources: pd.DataFrame, scans: pd.DataFrame, description: Mapping[str, Any]
    ) -> None:
        """Record the data, which `check_data` has let in. Splits of earlier data are dropped."""
        digest = digest_of_sources(sources)
        if self._description.exists() and self.description()["data_digest"] != digest:
            for folder in (self._fits, self.path / "features"):
                shutil.rmtree(folder, ignore_errors=True)
            for name in RESULT_FILES:
                (self.path / name).unlink(missing_ok=True)
        header = {"format_version": FORMAT_VERSION, "data_digest": digest}
        write_json(self._description, header | dict(description))
        write_csv(self.path / "sources.csv", sources)
        write_csv(self.path / "scans.csv", scans)

    def _run_folder(self, protocol: str, seed: int) -> Path:
        return self._fits / protocol / f"seed{seed}"


def digest_of_sources(sources: pd.DataFrame) -> str:
    return digest_of_value(sources.to_dict("list"))


def _folder_name(name: str) -> str:
    """A folder name that is valid, and differs for different names, on every file system."""
    if re.fullmatch(r"[a-z0-9_]{1,40}", name) and not re.fullmatch(_WINDOWS_DEVICES, name):
        return name
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower())[:40].strip("_")
    return f"{plain}-{digest_of_value(name)[:6]}"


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
            "content" if column == "digest" else column
            for column in now.columns
            if [row[column] for row in old[path]] != [row[column] for row in new[path]]
        ]
        if changed:
            lines.append(f"{path} differs in {', '.join(changed)}")
    return sorted(lines)
