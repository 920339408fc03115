"""The training, validation and test scans of one fold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from octdl.data.labels.row_checks import ROLES
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.profile import ScanProfile, with_intensity_flaws
from octdl.data.splits.folds import SplitSettings, group_names
from octdl.errors import InputError


def copy_links(findings: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the pairs of patients who share a picture, from the audit's findings."""
    copies = findings.query("kind == 'duplicate' and patient != other_patient")
    return list(zip(copies["patient"], copies["other_patient"], strict=True))


def check_fold(fold: int, count: int) -> None:
    if fold not in range(count):
        raise InputError(f"There is no fold={fold}: this split has folds 0 to {count - 1}.")


def sides_of_fold(
    data: LabelledScans, used: pd.DataFrame, splits: pd.DataFrame, fold: int, split: SplitSettings
) -> list[LabelledScans]:
    """Return the training, validation and test scans. `used` has the rows of `data` to split."""
    role_of = splits[splits["fold"] == fold].set_index("group")["role"]
    roles = group_names(used, split.by).map(role_of)
    any_scanner = ("train", "val") if split.validate_on_all else ("train",)
    roles = roles.where(split.is_testable(used) | roles.isin(any_scanner))
    train, *others = (data.take(np.asarray(used.index[roles == role])) for role in ROLES)
    known = {scan.scale for scan in train.scans}
    for number, side in enumerate(others):
        # A scanner or pixel type that training lacks borrows another's range, which may not fit.
        if not {scan.scale for scan in side.scans} <= known:
            profile = ScanProfile.of_intensities(train.scans)
            others[number] = replace(side, scans=with_intensity_flaws(side.scans, profile))
    return [train, *others]
