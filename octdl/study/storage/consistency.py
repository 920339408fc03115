"""What may join a study, so that results of different data or settings never mix."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.labels.disease import Positive
from octdl.data.labels.table import LabelTable
from octdl.data.scans.loading import ScanSet
from octdl.data.scans.profile import ScanProfile
from octdl.data.settings import DataSettings
from octdl.errors import InputError, listing
from octdl.files import digest_of_value
from octdl.io.users_readers import digests_of_readers
from octdl.io.volume import REVISION
from octdl.study.config.compose import published_values
from octdl.study.config.job import Job
from octdl.study.storage import migrations
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import DATA_FILES, OWN_FOLDERS, RESULT_FILES, StudyFolder

_READING = {"reader", "scanners", "resample", "axial_um", "lateral_um"}


def check_name(job: Job, fit: Fit, others: Iterable[Fit], *, is_done: bool = False) -> None:
    """Refuse other settings under a name in use. A preset's protocol may have its own recipe.

    A fit from before a setting existed counts as having had its value in format 2, or else its
    default. Fits of an earlier revision are kept if the job `is_done`, but cannot be added to.
    """
    for other in (other for other in others if other.name == fit.name):
        added = {k: x for k, x in job.method.format_2_settings.items() if k in fit.settings}
        before, now = added | other.settings, fit.settings
        keys = {key for key in {*before, *now} if before.get(key, ...) != now.get(key, ...)}
        keys -= {"code", *job.keys_at_default} - before.keys()
        if keys and other.protocol != fit.protocol:
            published = published_values(now["method"]).items()
            keys -= {k for k, x in published if x in (before.get(k), now.get(k))}
            keys -= {"data.surface.rule"}
        if "revision" in keys and "method" not in keys:
            if not is_done:
                raise InputError(
                    f"An earlier version of octdl fitted {fit.name} in this study, and the method "
                    "has been corrected since. Give new fits another name, with name=NAME."
                )
            keys &= job.given_keys
        if keys:
            differences = [f"{x} was {before.get(x)} and is now {now.get(x)}" for x in sorted(keys)]
            raise InputError(
                f"The name {fit.name} is taken by other settings. Give these their own with "
                f"name=NAME, or leave name out:{listing(differences)}"
            )


def check_data(study: StudyFolder, table: LabelTable, sources: pd.DataFrame) -> None:
    """Refuse to overwrite what is no study, or to mix results from different data."""
    if study.path.is_file():
        raise InputError(f"{study.path} is a file. --out names the study's folder.")
    if not study.exists():
        # A first command may have been killed between writing the data and `study.json`.
        data_files = () if study.outputs("data").is_recorded() else DATA_FILES
        names = (*OWN_FOLDERS, *data_files, *RESULT_FILES)
        if taken := [name for name in names if (study.path / name).exists()]:
            raise InputError(
                f"{study.path} is not a study, but has {taken[0]}, which a study would "
                "overwrite. Choose another --out."
            )
        return
    description = study.description()
    if not study.fits.exist():
        return
    if description["data_digest"] != digest_of_data(table, sources):
        raise InputError(
            f"{study.path} has results from other data. Use --out NEW --from {study.path}, which "
            "keeps each patient's fold and the cache. What differs:"
            + listing(differences(study.table("sources.csv"), sources))
        )


def record_data(
    study: StudyFolder,
    table: LabelTable,
    sources: pd.DataFrame,
    loaded: ScanSet,
    settings: DataSettings,
    positive: Positive,
    findings: pd.DataFrame,
) -> None:
    """Record the data, which `check_data` has let in. What was begun on other data is dropped."""
    description: dict[str, Any] = {
        "data_digest": digest_of_data(table, sources),
        "classes": table.classes,
        "positive": positive,
        "left_out": table.left_out_counts,
        "has_patients": table.has_patients,
        "pixel_um": loaded.pixel_um,
        "resampled_to": loaded.pixel_um if loaded.is_resampled else None,
        "data_root": _relative_path(study.path, table.root),
        "reader_revision": REVISION,
        "users_readers": digests_of_readers(table.rows["file"]),
        "data_settings": settings.model_dump(include=_READING),
        "typical": ScanProfile.of(loaded.bscans, loaded.originals, loaded.marks).model_dump(),
    }
    earlier = study.description() if study.exists() else description
    if study.fits.exist():
        migrations.check_read_alike(study.path, loaded, earlier.get("reader_revision", 0))
    if any(earlier[key] != description[key] for key in ("data_digest", "resampled_to")):
        if study.fits.exist():  # of these, `check_data` could not yet see the pixel size
            keep = "the same data.axial_um and data.lateral_um"
            raise InputError(
                f"{study.path} has results at another pixel size. Use "
                f"{keep if earlier['resampled_to'] else 'data.resample=false'}, or another --out."
            )
        with study.outputs("report").replacing():  # by nothing
            for name in ("fits", "features"):
                shutil.rmtree(study.path / name, ignore_errors=True)
    elif study.fits.exist() and not earlier["typical"].get("clips_hot_pixels"):
        migrations.check_used_alike(study.path, loaded)
    study.save_data(description, sources, loaded.scans, table, findings)


def digest_of_data(table: LabelTable, sources: pd.DataFrame) -> str:
    """Identify the data. Stored fits hold this digest, so it must never change for equal data."""
    areas = sources["area"].where(sources["area"] != "", table.other_columns["label"])
    unused = [name for name in ("lateral_um", "scanner") if not sources[name].astype(bool).any()]
    return digest_of_value(sources.assign(area=areas).drop(columns=unused).to_dict("list"))


def _relative_path(start: Path, end: Path) -> str:
    """Return a relative path if there is one, which survives moving both folders."""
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
    lines += [
        f"{path} is gone, or is excluded or has no label now" for path in old if path not in new
    ]
    for path in new.keys() & old.keys():
        changed = [
            "content or reader settings" if column == "digest" else column
            for column in now.columns
            if (column != "area" or any(row["area"] for row in new[path]))
            and [row[column] for row in old[path]] != [row[column] for row in new[path]]
        ]
        if changed:
            lines.append(f"{path} differs in {', '.join(changed)}")
    return sorted(lines)
