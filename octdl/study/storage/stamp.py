"""Recognising a command that has nothing to do, without importing torch or opening a scan.

A finished command leaves a stamp file in the cache, as a build system does. It is current only
while all that the command read and wrote is untouched. In any doubt, the command simply runs.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from octdl.data.labels.source import Source
from octdl.errors import InputError
from octdl.files import digest_of_file, digest_of_value, marks_of, read_json, write_json
from octdl.io.readers import files_of
from octdl.search_path import users_folders
from octdl.study.config.compose import composed, config_files
from octdl.study.config.overrides import PythonValue, split_override, swept_values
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
            # Whether a user's code or arrays have changed shows only once they are loaded.
            has_code = any(re.search(r"_target_|\$\{", x) for x in overrides) or any(
                isinstance(x, PythonValue) and "backbone" in x for x in overrides
            )
            if not (has_code or users_folders() or source.frame is not None):
                self._inputs = _inputs(source, overrides)

    def is_current(self) -> bool:
        try:
            kept = read_json(self._file)
            return kept == self._content(kept["fits"]) and (
                read_json(self._report_file) == self._report_marks()
            )
        except (InputError, OSError):
            return False

    def write(self, fits: Iterable[Fit]) -> None:
        """Record that the `fits` are finished and reported."""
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
        """Digest the dates and sizes of the results, and of what they are made from."""
        root = self._study.path
        results = (file for name in RESULT_FILES if (file := root / name).exists())
        patterns = ("*/*.csv", "*/*/*.json", "*/*/*.safetensors", "*/*/*/fit.json", "*/*/*/*.csv")
        sources = (file for pattern in patterns for file in root.glob(f"fits/*/{pattern}"))
        return digest_of_value(
            marks_of([*results, *root.glob("report_figures/*"), *sorted(sources)])
        )


def _inputs(source: Source, overrides: Sequence[str]) -> str:
    reading = [x for x in overrides if split_override(x)[1].startswith(_TABLE_KEYS)]
    table = JobSettings.of(composed(reading)).data.label_table(source, needs_patients=False)
    cells = [x.to_csv() for x in (table.rows, table.other_columns, table.left_out)]
    scans = (file for path in table.rows["file"].unique() for file in files_of(Path(path)))
    marks = marks_of([*scans, *config_files(), *_named_files(overrides)])
    return digest_of_value([cells, table.unmatched, table.has_patients, marks])


def _named_files(overrides: Sequence[str]) -> list[Path]:
    """Return the files and exported models that the overrides may name."""
    values = (x for x in overrides if "." in split_override(x)[1])
    texts = {split_override(y)[2] for x in values for y in (x, *swept_values(x, 1000))}
    paths = (Path(text.strip("'\"")) for text in sorted(texts))
    return [x for path in paths for x in (path, path / "model.json") if os.path.isfile(x)]  # noqa: PTH113
