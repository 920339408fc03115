"""What may join a study, so that results of different data or settings never mix."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.intake import Loaded
from octdl.data.settings import DataSettings
from octdl.data.table import LabelTable
from octdl.data.typical import Typical
from octdl.errors import InputError, listing
from octdl.files import digest_of_value
from octdl.study import migrations
from octdl.study.folder import DATA_FILES, RESULT_FILES, RESULT_FOLDERS, Fit, StudyFolder

_READING = {"reader", "scanners", "resample", "axial_um", "lateral_um"}


def check_name(
    name: str, protocol: str, settings: Mapping[str, Any], others: Iterable[Fit]
) -> None:
    """Refuse other settings under a name in use. Each protocol may have its surface rule."""
    for fit in others:
        differences = [
            f"{key} was {fit.settings.get(key)} and is now {settings.get(key)}"
            for key in sorted({*fit.settings, *settings})
            if fit.settings.get(key) != settings.get(key)
            and (fit.protocol == protocol or key != "data.surface.rule")
        ]
        if fit.name == name and differences:
            raise InputError(
                f"The name {name} is taken by other settings. Give these their own with "
                f"name=NAME, or leave name out:{listing(differences)}"
            )


def check_data(study: StudyFolder, sources: pd.DataFrame, positive: str | None) -> None:
    """Refuse to overwrite what is no study, or to mix results from different data."""
    if study.path.is_file():
        raise InputError(f"{study.path} is a file. --out names the study's folder.")
    own = (*RESULT_FOLDERS, *DATA_FILES, *RESULT_FILES)
    taken = [name for name in own if (study.path / name).exists()]
    if not study.exists():
        if taken:
            raise InputError(
                f"{study.path} is not a study, but has {taken[0]}, which a study would "
                "overwrite. Choose another --out."
            )
        return
    description = study.description()
    if not study.has_results():
        return
    if description["data_digest"] != digest_of_sources(sources):
        raise InputError(
            f"{study.path} has results from other data. Use --out NEW --from {study.path}, which "
            "keeps each patient's fold and the cache. What differs:"
            + listing(differences(study.table("sources.csv"), sources))
        )
    if positive not in (None, description["positive"]):
        raise InputError(
            f"{study.path} has results with data.positive={description['positive']}, "
            f"not {positive}. Keep that, or choose another --out."
        )


def adopt_data(
    study: StudyFolder,
    table: LabelTable,
    sources: pd.DataFrame,
    loaded: Loaded,
    settings: DataSettings,
    positive: str,
) -> None:
    """Record the data, which `check_data` has let in. What was begun on other data is dropped."""
    description = {
        "data_digest": digest_of_sources(sources),
        "classes": table.classes,
        "positive": positive,
        "left_out": table.left_out_counts,
        "has_patients": table.has_patients,
        "pixel_um": loaded.pixel_um,
        "resampled_to": loaded.pixel_um if loaded.is_resampled else None,
        "data_root": _way(study.path, table.root),
        "data_settings": settings.model_dump(include=_READING),
        "typical": Typical.of(loaded.bscans, loaded.originals).model_dump(),
    }
    earlier = study.description() if study.exists() else description
    if any(earlier[key] != description[key] for key in ("data_digest", "resampled_to", "positive")):
        if study.has_results():  # of these, `check_data` could not yet see the pixel size
            keep = "the same data.axial_um and data.lateral_um"
            raise InputError(
                f"{study.path} has results at another pixel size. Use "
                f"{keep if earlier['resampled_to'] else 'data.resample=false'}, or another --out."
            )
        for name in RESULT_FOLDERS:
            shutil.rmtree(study.path / name, ignore_errors=True)
        for name in RESULT_FILES:
            (study.path / name).unlink(missing_ok=True)
    study.save_data(description, sources, loaded.scans, table)


def digest_of_sources(sources: pd.DataFrame) -> str:
    return digest_of_value(migrations.without_unused_additions(sources).to_dict("list"))


def _way(start: Path, end: Path) -> str:
    """Relative, so that it survives moving both."""
    start, end = start.resolve(), end.resolve()
    return (Path(os.path.relpath(end, start)) if start.drive == end.drive else end).as_posix()


def differences(before: pd.DataFrame, now: pd.DataFrame) -> list[str]:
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
