"""What can be wrong with a label table's rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.labels.source import BOUNDS, KNOWN, SIZES
from octdl.data.labels.spelling import SPREADSHEET_ERROR, identity, is_ditto, is_unknown
from octdl.data.labels.workbook import UNCALCULATED
from octdl.errors import InputError, listing
from octdl.io.readers import files_of
from octdl.io.settings import MAX_UM, MIN_UM

ROLES = ("train", "val", "test")
TO_THE_END = 10**9  # stands for a blank last frame or column

_NAMES = ("patient", "label", "area", "volume", "scanner")
_Row = dict[str, Any]


def refuse_bad_rows(
    file: Path, rows: pd.DataFrame, doubtful_labels: Mapping[str, str], needs_files: bool
) -> None:
    """Raise one error for all bad rows. `doubtful_labels` says what is wrong with each of those."""
    records = [row | {"order": n} for n, row in enumerate(rows.to_dict("records"))]
    filled = [name for name in ("split", "scanner") if (rows[name] != "").any()]
    problems = [(row, text) for row in records for text in _bad_cells(row, filled, needs_files)]
    problems += [(x, doubtful_labels[x["label"]]) for x in records if x["label"] in doubtful_labels]
    problems += _bad_parts([row for row in records if row["path"] and not any(_bad_bounds(row))])
    if problems:
        problems.sort(key=lambda problem: problem[0]["order"])
        lines = list(dict.fromkeys(f"{row['place']}: {text}" for row, text in problems))
        raise InputError(
            f"Correct these rows of {file}, or give a reason under exclude:{listing(lines)}"
        )


def bound(name: str, cell: str) -> int:
    return int(re.split("[.,]", cell)[0]) if cell else TO_THE_END if name.startswith("last") else 0


def bounds_past(row: Mapping[str, Any], axis: str, length: int) -> Iterator[str]:
    """Yield what is wrong with a row's bounds for a scan of `length` frames or columns."""
    for name in (f"first_{axis}", f"last_{axis}"):
        if length <= row[name] != TO_THE_END:
            yield f"{name} is {row[name]}, but {row['path']} has {axis}s 0 to {length - 1}"


def microns(cell: str) -> float:
    """Parse a pixel size, or return 0. No pixel is thousands of microns, so a comma is decimal."""
    try:
        return float(re.sub(r"\s*[uμ]m$", "", identity(cell)).replace(",", "."))
    except ValueError:
        return 0.0


def is_error(cell: str) -> bool:
    return cell == UNCALCULATED or bool(SPREADSHEET_ERROR.fullmatch(cell))


def _bad_cells(row: _Row, filled: list[str], needs_files: bool) -> Iterator[str]:
    if errors := [name for name in KNOWN if row[name][:1] in ("#", "E") and is_error(row[name])]:
        for name in errors:
            if row[name] == UNCALCULATED:
                yield f"{name} is a formula without a result. Open the file in Excel and save it"
            else:
                yield f"{name} is the spreadsheet error {row[name]}"
        return
    if dittos := [name for name in _NAMES if is_ditto(row[name])]:
        yield f"{dittos[0]} is the ditto mark {row[dittos[0]]}. Write the value itself"
    elif row["patient"] and (is_unknown(row["patient"]) or not re.search(r"\w", row["patient"])):
        yield f"patient is '{row['patient']}', which stands for a missing id"
    if re.fullmatch(r"\d([.,]\d{1,5})?E\+\d\d", row["patient"]):
        yield f"patient is {row['patient']}, a long id that a spreadsheet has rounded"
    for name in ("path", "patient", *filled):
        if not row[name]:
            yield f"{name} is blank"
    if row["path"] and needs_files and isinstance(row["file"], str):
        try:
            files_of(Path(row["file"]))
        except InputError as error:
            yield str(error)
    if row["split"] not in ("", *ROLES):
        yield f"split is '{row['split']}', not train, val or test"
    for name in SIZES:
        if row[name] and not MIN_UM <= microns(row[name]) <= MAX_UM[name]:
            yield f"{name} is '{row[name]}', not {MIN_UM} to {MAX_UM[name]} µm"
    yield from _bad_bounds(row)


def _bad_bounds(row: _Row) -> Iterator[str]:
    for name in BOUNDS:
        if not re.fullmatch(r"(\d{1,9}([.,]0{1,2})?)?", row[name]):
            yield f"{name} is '{row[name]}', not a whole number from 0"


def _bad_parts(rows: list[_Row]) -> Iterator[tuple[_Row, str]]:
    """Find empty parts, and pixels listed twice, which could be both trained on and tested."""
    axes = (("first_frame", "last_frame"), ("first_column", "last_column"))
    parts_by_file = defaultdict(list)
    for row in rows:
        part = row | {name: bound(name, row[name]) for name in BOUNDS}
        parts_by_file[row["file"]].append(part)
        for first, last in axes:
            if part[first] > part[last]:
                yield row, f"{first} is past {last}"
    for file, parts in parts_by_file.items():
        folder = str(Path(file).parent) if isinstance(file, str) else None
        if folder in parts_by_file and not Path(file).is_dir():
            other = parts_by_file[folder][0]["place"]
            yield parts[0], f"{parts[0]['path']} is also a frame of the folder in {other}"
        for a, b in combinations(parts, 2):
            if all(a[first] <= b[last] and b[first] <= a[last] for first, last in axes):
                yield b, f"{b['path']} is also in {a['place']}"
                break
