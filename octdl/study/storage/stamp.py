"""Recognising a command that has nothing to do, without loading a method or opening a scan.

A finished command leaves a stamp in the cache. It holds only while all that the command read and
wrote is untouched. In any doubt, the command simply runs.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from octdl.data.labels.source import Source
from octdl.errors import InputError
from octdl.files import digest_of_file, digest_of_value, marks_of, read_json, write_json
from octdl.io.readers import files_of
from octdl.study.config.overrides import composed, config_files, named_files, users_folders
from octdl.study.config.settings import JobSettings
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import DATA_FILES, RESULT_FILES, StudyFolder

_TABLE_KEYS = ("data.columns", "data.classes", "data.sheet")


class Stamp:
    def __init__(
        self, study: StudyFolder, source: Source, overrides: Sequence[str], options: Any
    ) -> None:
        """Make it before the work starts, so that a change meanwhile counts as one."""
        self._study, self._report_file = study, study.cache / "stamps" / "report.json"
        command = digest_of_value([version("octdl"), str(study.path.resolve()), overrides, options])
        self._file = self._report_file.with_name(f"{command}.json")
        self._inputs: str | None = None
        with suppress(InputError, OSError):  # the command will say what is wrong
            if not users_folders():  # only loading their methods shows whether code has changed
                self._inputs = _inputs(source, overrides)

    def holds(self) -> bool:
        try:
            kept = read_json(self._file)
            return kept == self._content(kept["fits"]) and (
                read_json(self._report_file) == self._report_marks()
            )
        except (InputError, OSError):
            return False

    def write(self, fits: Iterable[Fit]) -> None:
        """Once the `fits` are finished and reported."""
        if self._inputs:
            study = self._study
            folders = [study.fits.folder_of(fit).relative_to(study.path).as_posix() for fit in fits]
            write_json(self._file, self._content(folders))
            write_json(self._report_file, self._report_marks())

    def _content(self, fits: list[str]) -> dict[str, Any]:
        root = self._study.path
        data = [digest_of_file(root / x) for x in ("study.json", *DATA_FILES)]
        records = marks_of(file for folder in fits for file in sorted((root / folder).iterdir()))
        return {"inputs": self._inputs, "fits": fits, "outputs": digest_of_value([data, records])}

    def _report_marks(self) -> str:
        """Of the tables and the page, and of what they are made from."""
        root = self._study.path
        results = (file for name in RESULT_FILES if (file := root / name).exists())
        patterns = ("*/*.csv", "*/*/*.json", "*/*/*.safetensors", "*/*/*/fit.json", "*/*/*/*.csv")
        sources = (file for pattern in patterns for file in root.glob(f"fits/*/{pattern}"))
        return digest_of_value(
            marks_of([*results, *root.glob("report_figures/*"), *sorted(sources)])
        )


def _inputs(source: Source, overrides: Sequence[str]) -> str:
    reading = [x for x in overrides if x.lstrip("+").startswith(_TABLE_KEYS)]
    settings = JobSettings.of(composed([*reading, "split.by=volume"]))
    table = settings.label_table(source)
    cells = [x.to_csv() for x in (table.rows, table.other_columns, table.left_out)]
    scans = (file for path in table.rows["file"].unique() for file in files_of(Path(path)))
    marks = marks_of([*scans, *config_files(), *named_files(overrides)])
    return digest_of_value([cells, table.unmatched, table.has_patients, marks])
