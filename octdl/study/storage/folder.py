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

The files at the top are `Outputs`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from octdl.checksums import checksum_file, fails_checksum, verified, write_checksum
from octdl.data.labels.table import LabelTable, located
from octdl.data.scans.consoles import MarksByScanner
from octdl.data.scans.loading import ScanLoader, ScanSet
from octdl.data.scans.profile import ScanProfile
from octdl.data.scans.store import Store
from octdl.data.settings import DataSettings
from octdl.errors import InputError
from octdl.files import (
    digest_of_file,
    read_csv,
    read_json,
    remove_drafts,
    safe_name,
    write_csv,
    write_json,
)
from octdl.outputs import Outputs
from octdl.settings import checked
from octdl.study.storage import migrations
from octdl.study.storage.fits import Fits

FORMAT_VERSION, _FIRST_FORMAT = 3, 2
RESULT_TABLES = (
    *("splits", "predictions", "group_predictions", "metrics", "comparisons", "folds"),
    *("calibration", "operating_points", "selection", "subgroups", "inflation"),
    *("feature_tests", "selected_features", "key"),
)
TEXT_COLUMNS = (
    *("path", "label", "patient", "area", "volume", "split", "digest", "group", "role"),
    *("method", "protocol", "level", "predicted", "metric", "class", "note", "against"),
    *("chosen", "column", "subgroup", "shown", "feature", "reason", "patient_code", "scan_code"),
    *("scanner", "kind", "message", "other_path", "other_patient"),
)
RESULT_FILES = (
    *(f"{name}.csv" for name in RESULT_TABLES),
    "report.html",
    "table.tex",
)

_SPLITS = "splits.csv"
_COLUMN = "column "  # keeps a user's title from being taken for a formula
DATA_FILES = ("sources.csv", "scans.csv", "columns.csv", "left_out.csv", "findings.csv")
OWN_FOLDERS = ("fits", "features", "inherited", "launches")
"""With `cache`, those in which octdl changes files without asking whose they are."""


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self.launches = path / "launches"
        self.fits = Fits(path / "fits")
        self._description = path / "study.json"

    def exists(self) -> bool:
        return self._description.is_file()

    def description(self) -> dict[str, Any]:
        """The content of `study.json`."""
        if not self.exists():
            raise InputError(f"{self.path} is not a study: it has no study.json.")
        description = self._stored_description()
        if description["format_version"] == 2:
            records = self.fits.readable_records()
            return migrations.description(description, records)
        return description

    def outputs(self, kind: str, inputs: Sequence[Path] = ()) -> Outputs:
        """Return the writer for the files of one `kind`, which is `data` or `report`."""
        outputs = Outputs(self.path, kind, inputs)
        if self._is_format_2() and not outputs.is_recorded():  # which kept no list of its files
            records = self.fits.readable_records()
            figures = migrations.figure_files(
                (x["fit"]["protocol"], x["fit"]["name"]) for x in records
            )
            names = DATA_FILES if kind == "data" else (*RESULT_FILES, *figures)
            present = [name for name in names if (self.path / name).is_file()]
            if kind == "report":
                migrations.set_aside(self.path, present)
            outputs.record({name: [digest_of_file(self.path / name)] for name in present})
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
        """Read the audit's findings, or return None if the data have not been audited."""
        return self.table("findings.csv", None) if self.holds("findings.csv") else None

    def columns(self) -> pd.DataFrame:
        """The label table's other columns and its labels as written, for each of `sources.csv`."""
        return self.table("columns.csv", None).rename(columns=lambda x: x.removeprefix(_COLUMN))

    def left_out(self) -> pd.DataFrame:
        """`path, patient, reason` of the label table's unused rows."""
        return self.table("left_out.csv")

    def lock(self) -> FileLock:
        """Return the lock that is held while the study's shared files change."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def features_file(self, name: str) -> Path:
        return self.path / "features" / f"{safe_name(name)}.csv"

    def splits(self, protocol: str, seed: int) -> pd.DataFrame:
        return _read_splits(self.fits.run_folder(protocol, seed) / _SPLITS)

    def save_splits(self, protocol: str, seed: int, splits: pd.DataFrame) -> None:
        """Save the folds. If fits exist already, the folds must equal those that they used."""
        file = self.fits.run_folder(protocol, seed) / _SPLITS
        has_fits = self.fits.exist_for(protocol, seed) and checksum_file(file).exists()
        write_csv(file, splits)
        if has_fits:
            verified(file)
        write_checksum(file)

    def fold_count(self, protocol: str, seed: int) -> int:
        """0 if it has not been split, or its splits are damaged."""
        file = self.fits.run_folder(protocol, seed) / _SPLITS
        if not file.exists() or fails_checksum(file):
            return 0
        return pd.read_csv(file, usecols=["fold"])["fold"].nunique()

    def inherited_file(self, protocol: str, seed: int) -> Path:
        return self.path / "inherited" / protocol / f"seed{seed}" / _SPLITS

    def inherited_splits(self, protocol: str, seed: int) -> pd.DataFrame | None:
        file = self.inherited_file(protocol, seed)
        return _read_splits(file) if file.exists() else None

    def all_splits(self) -> dict[tuple[str, int], pd.DataFrame]:
        """Read the folds of each protocol and seed, including inherited ones not yet used."""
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
        values = self.description()["data_settings"] | {"surface": surface}
        return checked(DataSettings, values, "data.")

    def rows(self, data_root: Path | None = None) -> pd.DataFrame:
        """Read `sources.csv` as a label table's rows, with the place of each `file`."""
        rows = self.table("sources.csv")
        root = data_root or self.path.resolve() / self.description()["data_root"]
        return rows.assign(file=located(root, rows["path"]), place=rows["path"])

    def loaded(self, surface: Mapping[str, Any]) -> ScanSet:
        """The study's B-scans, from the cache, or else from their files."""
        settings = self.data_settings(surface)
        loader = ScanLoader(self.rows(), Store(self.cache, settings.surface), settings)
        return loader.load(marks=self.marks())

    def marks(self) -> MarksByScanner:
        """What is removed from the study's scans. A study of format 2 has none."""
        return ScanProfile.model_validate(self.description()["typical"]).marks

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


def _read_splits(file: Path) -> pd.DataFrame:
    return read_csv(verified(file), TEXT_COLUMNS)
