"""`--from`: what a new study takes over from an earlier one."""

import os
import shutil
from pathlib import Path

import pandas as pd

from octdl.checksums import write_checksum
from octdl.data.labels.spelling import patient_keys
from octdl.data.scans.feature_cache import NAMES
from octdl.errors import InputError, listing
from octdl.files import replacing, write_csv, write_text
from octdl.outputs import Outputs
from octdl.progress import say
from octdl.study.storage.consistency import differences
from octdl.study.storage.folder import StudyFolder


def check_can_inherit(study: StudyFolder, earlier: StudyFolder) -> None:
    earlier.description()
    if study.path.resolve() == earlier.path.resolve():
        raise InputError("--from names an earlier study, so --out must name a new one.")
    if study.exists() and study.fits.exist() and not (study.path / "changes.txt").exists():
        raise InputError(f"{study.path} already has folds of its own. Choose a new --out.")


def inherit_cache(study: StudyFolder, earlier: StudyFolder, digests: set[str]) -> None:
    """Link the cached pixels and features of the scans that are still in the data."""
    # What vouches for an entry comes last.
    for file in sorted(earlier.cache.glob("*/*"), key=lambda file: file.parent.name == "about"):
        target = study.cache / file.relative_to(earlier.cache)
        wanted = file.name == NAMES or file.name.partition(".")[0] in digests
        if wanted and not target.exists():
            _link_or_copy(file, target)


def inherit_folds(study: StudyFolder, earlier: StudyFolder, sources: pd.DataFrame) -> None:
    """Copy the folds of every protocol and seed, also for commands that come later."""
    if (study.path / "changes.txt").exists() and study.fits.exist():
        return
    for (protocol, seed), splits in earlier.all_splits().items():
        write_csv(file := study.inherited_file(protocol, seed), splits)
        write_checksum(file)
    changes = differences(earlier.table("sources.csv"), sources)
    with Outputs(study.path, "changes").replacing() as draft:
        write_text(draft / "changes.txt", "".join(f"{line}\n" for line in changes))
    say(f"Changed since {earlier.path}:{listing(changes) or ' nothing.'}")
    before, now = (x["patient"].drop_duplicates() for x in (earlier.table("sources.csv"), sources))
    keys = patient_keys([*before, *now])
    say(f"{now.map(keys).isin(before.map(keys)).sum()} of {len(now)} patients keep their folds.")


def _link_or_copy(file: Path, target: Path) -> None:
    """Cache files are replaced but never edited, so two studies can share them."""
    with replacing(target) as draft:
        try:
            os.link(file, draft)
        except OSError:  # another drive, or a file system without links
            shutil.copyfile(file, draft)
