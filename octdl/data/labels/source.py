"""Where a label table's cells come from: a sheet, the names of files, or both joined.

Cells are a DataFrame of strings. Its index says where each row is, for messages.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.pattern import matches, pattern_fields
from octdl.data.labels.sheet import read_sheet
from octdl.data.labels.spelling import name_key, patient_keys, title_key
from octdl.errors import InputError, listing
from octdl.io.volume import Volume, as_volume, is_in_memory

BOUNDS = ("first_frame", "last_frame", "first_column", "last_column")
SIZES = ("axial_um", "lateral_um")
COLUMNS = ("path", "label", "patient", "area", "volume", "split", *BOUNDS, *SIZES, "scanner")
KNOWN = (*COLUMNS, "exclude")
IN_MEMORY = "\0scan"

Unmatched = list[tuple[str, str]]
"""The path, if there is one, and what it lacks."""


_IN_MEMORY = Path("the DataFrame")  # whose paths start from the working directory
type Table = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Source:
    """A label table or its folder, or a folder with a `pattern` and perhaps a table of `labels`."""

    data: Path
    pattern: str | None = None
    labels: Path | None = None
    frame: pd.DataFrame | None = None
    """A table in memory, which stands in for the file of `labels` or else of `data`."""

    @classmethod
    def of(cls, data: Table, pattern: str | None = None, labels: Table | None = None) -> "Source":
        if isinstance(data, pd.DataFrame):
            return cls(_IN_MEMORY, pattern, None, data)
        if not isinstance(data, str | PathLike):
            raise InputError(f"A label table is a path or a DataFrame, not {type(data).__name__}.")
        if isinstance(labels, pd.DataFrame):
            return cls(Path(data), pattern, _IN_MEMORY, labels)
        return cls(Path(data), pattern, Path(labels) if labels else None)

    def __post_init__(self) -> None:
        if self.labels and not self.pattern:
            raise InputError("--labels needs a --pattern, such as '{patient}/{area}/*.oct'.")
        if self.pattern and not self.data.is_dir():
            raise InputError(f"With --pattern, DATA is a folder, and {self.data} is none.")

    @property
    def file(self) -> Path:
        """The table's file, which messages name."""
        if self.pattern or not self.data.is_dir():
            return self.labels or self.data
        found = label_tables_in(self.data)
        if len(found) != 1:
            raise InputError(
                f"{self.data} has {' and '.join(x.name for x in found) or 'no labels.csv'}. Name "
                "the label table, or describe the folder with --pattern '{label}/{patient}/*.png'."
            )
        return found[0]

    @property
    def root(self) -> Path:
        """The folder that the table's paths start from."""
        return self.data if self.pattern else self.file.parent


def label_tables_in(folder: Path) -> list[Path]:
    tables = [folder / f"labels.{suffix}" for suffix in ("csv", "tsv", "xlsx")]
    return [table for table in tables if table.exists()]


def read_cells(
    source: Source, renamed: Mapping[str, str], tab: str | None, *, keep_unlisted: bool = False
) -> tuple[pd.DataFrame, Unmatched]:
    """Read the cells. Columns that octdl knows get its names, and the others keep their titles.

    With `keep_unlisted`, a scan that matches the pattern but no row of the sheet gets blank cells.
    """
    for name in renamed:
        if name not in KNOWN:
            raise InputError(f"data.columns.{name} is no column of octdl's: {', '.join(KNOWN)}.")
    titles = {name: renamed.get(name, name) for name in KNOWN}
    if not source.pattern:
        return _table_cells(source, titles, tab), []
    found, strays = matches(source.data, source.pattern)
    unmatched = [(path, "The file does not match the pattern.") for path in strays]
    if not source.labels:
        return found, unmatched
    fields = pattern_fields(source.pattern)
    sheet = _table_cells(source, {name: name for name in fields} | titles, tab)
    joined, lonely = _joined(
        found, sheet, [name for name in fields if name in sheet], source.labels
    )
    if keep_unlisted:
        joined = pd.concat([joined, found[~found["path"].isin(joined["path"])]]).fillna("")
        lonely = [(path, why) for path, why in lonely if not path]
    return joined, unmatched + lonely


def _table_cells(source: Source, titles: Mapping[str, str], tab: str | None) -> pd.DataFrame:
    """Scans in memory get a name under `path`, and go into the column `IN_MEMORY`."""
    if source.frame is None:
        return _named_columns(source.file, *read_sheet(source.file, titles.values(), tab), titles)
    frame = source.frame
    if any(frame.index.names) and set(frame.index.names).isdisjoint(frame.columns):
        frame = frame.reset_index()
    frame = frame if frame.index.is_unique else frame.reset_index(drop=True)
    header, rows = [str(title).strip() for title in frame], frame.astype(object).to_numpy()
    keys = {title_key(titles["path"]), "scan"}
    holders = [n for n, title in enumerate(header) if title_key(title) in keys]
    holders = [n for n in holders if any(map(is_in_memory, rows[:, n]))]
    body = {k: list(map(_cell_text, row)) for k, row in zip(frame.index, rows, strict=True)}
    cells = _named_columns(source.file, header, body, titles)
    if holders[1:]:
        raise InputError(f"Only one column may hold scans, not {[header[n] for n in holders]}.")
    if holders:
        given = cells["path"] if "path" in cells else pd.Series("", cells.index)
        first: dict[int, tuple[str, Volume]] = {}  # the rows of one object share its name
        scans: list[tuple[str, Volume | None]] = []
        for key, name, cell in zip(frame.index, given, rows[:, holders[0]], strict=True):
            if is_in_memory(cell):
                name = name or (f"scan {key:06}" if isinstance(key, int) else f"scan {key}")
                scans.append(first.setdefault(id(cell), (name, as_volume(cell))))
            else:
                scans.append((_cell_text(cell), None))
        cells = cells.drop(columns=header[holders[0]], errors="ignore")
        cells["path"], cells[IN_MEMORY] = map(list, zip(*scans, strict=True))
    return cells


def _cell_text(cell: Any) -> str:
    """Convert a DataFrame's cell to the text that a spreadsheet would show."""
    if is_in_memory(cell) or pd.isna(cell) is True:
        return ""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell) if is_whole else cell).strip()


def _named_columns(
    file: Path, header: list[str], body: Mapping[Any, list[str]], titles: Mapping[str, str]
) -> pd.DataFrame:
    if long := [f"row {n}" for n, cells in body.items() if any(cells[len(header) :])]:
        raise InputError(
            f"These rows of {file} have more cells than the header's {len(header)}. "
            f"Put quotes around text with commas:{listing(long)}"
        )
    names = {title_key(title): name for name, title in titles.items()}
    columns = {}
    for at, title in enumerate(header):
        # A column that gave up its name to another keeps its cells under a new one.
        name = names.get(title_key(title), f"{title} (unused)" if title in titles else title)
        if name in columns and name in titles:
            raise InputError(f"{file} has two columns named {titles[name]}. Keep one.")
        if title:
            columns[name] = [cells[at] if at < len(cells) else "" for cells in body.values()]
    for name, title in titles.items():
        if name != title and name not in columns:
            raise InputError(f"{file} has no column '{title}'; it has: {', '.join(header)}.")
    return pd.DataFrame(columns, [f"row {number}" for number in body], dtype=str)


def _joined(
    found: pd.DataFrame, sheet: pd.DataFrame, shared: list[str], file: Path
) -> tuple[pd.DataFrame, Unmatched]:
    """Give each scan the sheet's row that agrees with it in the `shared` columns."""
    if not shared:
        raise InputError(
            f"{file} has no column that --pattern names; it has: {', '.join(sheet)}. "
            "Name yours, as in data.columns.patient=TITLE data.columns.label=TITLE."
        )
    keys = pd.concat([found[shared], sheet[shared]]).apply(_join_keys).agg("\0".join, axis=1)
    scans, sites = keys.iloc[: len(found)], keys.iloc[len(found) :]
    if len(twice := sites[sites.duplicated(keep=False)].sort_values(kind="stable")):
        raise InputError(
            f"{file} must have one row for each {' and '.join(shared)}. Merge these, or add what "
            f"tells them apart to --pattern:{listing(list(twice.index))}"
        )
    if not (known := scans.isin(sites)).any():
        raise InputError(
            f"No scan matches a row of {file} by {' and '.join(shared)}. The first scan has "
            f"{', '.join(found[shared].iloc[0])}."
        )
    rows = pd.Index(sites).get_indexer(scans[known])
    details = sheet.drop(columns=[*shared, "path"], errors="ignore").iloc[rows]
    joined = pd.concat(
        [found[known].set_axis(details.index).reset_index(), details.reset_index(drop=True)], axis=1
    )
    unmatched = [(path, "No row of the sheet matches the file.") for path in found["path"][~known]]
    unmatched += [
        ("", f"No scan matches {row} of the sheet.") for row in sites.index[~sites.isin(scans)]
    ]
    return joined.set_index("index"), unmatched


def _join_keys(column: pd.Series) -> pd.Series:
    return column.map(patient_keys(column) if column.name == "patient" else name_key)
