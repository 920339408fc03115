"""The label table: which scans there are, whose they are and what they show."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import pandas as pd

from octdl.data.sheet import identity, read_sheet, title_key
from octdl.errors import InputError, listing, suggestion
from octdl.io.readers import files_of

REQUIRED = ("path", "label", "patient")
BOUNDS = ("first_frame", "last_frame", "first_column", "last_column")
COLUMNS = (*REQUIRED, "area", "volume", "split", *BOUNDS, "axial_um")
ROLES = ("train", "val", "test")
TO_THE_END = 10**9  # stands for a blank last frame or column

_ALL_COLUMNS = (*COLUMNS, "exclude")
_LEAST_UM, _MOST_UM = 0.1, 100
_HEALTHY_NAMES = {"normal", "benign", "healthy"}


@dataclass(frozen=True)
class LabelTable:
    """The usable rows, in an order and spelling that do not depend on how the file is sorted."""

    rows: pd.DataFrame
    """`COLUMNS`, with `row`, the number in the file, and `file`, where the scan is."""
    other_columns: pd.DataFrame
    """For each of `rows`, its `label` before any merging, and its cells in the unused columns."""
    left_out: pd.DataFrame
    """`path, patient, reason` of the other rows. The reason for a pending label is blank."""

    @property
    def unused_columns(self) -> list[str]:
        return list(self.other_columns.columns.drop("label"))

    @property
    def left_out_counts(self) -> dict[str, int]:
        kinds = ("excluded" if reason else "without a label" for reason in self.left_out["reason"])
        return dict(sorted(Counter(kinds).items()))

    @property
    def classes(self) -> list[str]:
        return sorted(self.rows["label"].unique())


def read_label_table(
    data: Path, *, columns: Mapping[str, str], classes: Mapping[str, Sequence[str]]
) -> LabelTable:
    """Read a table, or a folder's `labels.csv`. All bad rows are refused in one message."""
    file = data / "labels.csv" if data.is_dir() else data
    if not file.is_file():
        raise InputError(f"{file} does not exist. DATA is a label table or a folder with one.")
    rows, others = _read_rows(file, columns)
    excluded = ~rows["exclude"].map(identity).isin(["", "0", "false", "no"])
    pending = (rows["label"] == "") & ~excluded
    reasons = rows["exclude"].where(excluded, "")
    left_out = rows[["path", "patient"]].assign(reason=reasons)[excluded | pending]
    rows = rows[~excluded & ~pending].drop(columns="exclude")
    if rows.empty:
        raise InputError(f"{file} has no row with a label that is not excluded.")

    rows["path"] = rows["path"].str.replace("\\", "/")
    rows["file"] = [str((file.parent / path).resolve()) for path in rows["path"]]
    rows["split"] = rows["split"].map(identity).replace({"validation": "val", "training": "train"})
    _refuse(file, list(_bad_cells(rows)))
    for name in BOUNDS:
        blank = TO_THE_END if name.startswith("last") else 0
        rows[name] = [int(float(cell)) if cell else blank for cell in rows[name]]
    rows["axial_um"] = [_microns(cell) for cell in rows["axial_um"]]
    _refuse(file, list(_bad_parts(rows)))

    for name in ("label", "patient", "area", "volume"):
        rows[name] = _one_spelling(rows[name])
    rows["area"] = rows["area"].where(rows["area"] != "", rows["label"])
    rows["volume"] = rows["volume"].where(rows["volume"] != "", rows["path"])
    others = others.loc[rows.index].apply(_one_spelling).assign(label=rows["label"])
    rows["label"] = _merged(rows["label"], classes)
    if rows["label"].nunique() < 2:
        raise InputError(f"{file} has only the class {rows['label'].iloc[0]}; two are needed.")
    order = rows.sort_values(["patient", "path", *BOUNDS]).index
    rows, others = (table.loc[order].reset_index(drop=True) for table in (rows, others))
    return LabelTable(rows, others, left_out)


def positive_class(classes: Sequence[str], wanted: str | None) -> str:
    """The disease class: the one wanted, else the last not named normal, benign or healthy."""
    if wanted is None:
        return ([name for name in classes if identity(name) not in _HEALTHY_NAMES] or classes)[-1]
    for name in classes:
        if identity(name) == identity(wanted):
            return name
    raise InputError(f"data.positive={wanted} is not one of the classes: {', '.join(classes)}.")


def _read_rows(file: Path, renamed: Mapping[str, str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells of the known columns, and of the others."""
    for name in renamed:
        if name not in _ALL_COLUMNS:
            raise InputError(
                f"data.columns.{name} is no column of octdl's: {', '.join(_ALL_COLUMNS)}."
            )
    titles = {name: renamed.get(name, name) for name in _ALL_COLUMNS}
    header, body = read_sheet(file, titles.values())
    found = [title_key(title) for title in header]
    _refuse(
        file,
        [
            (number, f"it has more cells than the header's {len(header)}; quote text with commas")
            for number, cells in body.items()
            if any(cells[len(header) :])
        ],
    )

    def column(at: int) -> list[str]:
        return [cells[at] if at < len(cells) else "" for cells in body.values()]

    rows = pd.DataFrame({"row": list(body)})
    for name, title in titles.items():
        if found.count(title_key(title)) > 1:
            raise InputError(f"{file} has two columns named {title}. Keep one.")
        if title_key(title) in found:
            rows[name] = column(found.index(title_key(title)))
        elif name in REQUIRED or name in renamed:
            raise InputError(
                f"{file} has no column '{title}'; it has: {', '.join(header)}. "
                f"Add it, or name yours with data.columns.{name}=NAME."
            )
        else:
            rows[name] = ""
    known = {"", *map(title_key, titles.values())}
    others = {title: column(at) for at, title in enumerate(header) if found[at] not in known}
    return rows, pd.DataFrame(others, rows.index)


def _refuse(file: Path, problems: list[tuple[int, str]]) -> None:
    if problems:
        lines = [f"row {number}: {problem}" for number, problem in sorted(problems)]
        raise InputError(
            f"Correct these rows of {file}, or give a reason under exclude:{listing(lines)}"
        )


def _bad_cells(rows: pd.DataFrame) -> Iterator[tuple[int, str]]:
    has_split = (rows["split"] != "").any()
    for row in rows.to_dict("records"):
        for name in ("path", "patient"):
            if not row[name]:
                yield row["row"], f"{name} is blank"
        if row["path"]:
            try:
                files_of(Path(row["file"]))
            except InputError as error:
                yield row["row"], str(error)
        if has_split and row["split"] not in ROLES:
            yield row["row"], f"split is '{row['split']}', not train, val or test"
        if row["axial_um"] and not _LEAST_UM <= _microns(row["axial_um"]) <= _MOST_UM:
            yield row["row"], f"axial_um is '{row['axial_um']}', not {_LEAST_UM} to {_MOST_UM} µm"
        for name in BOUNDS:
            if not re.fullmatch(r"(\d{1,9}(\.0{1,2})?)?", row[name]):
                yield row["row"], f"{name} is '{row[name]}', not a whole number from 0"


def _microns(cell: str) -> float:
    """0 if the cell is no number. No pixel is thousands of microns, so a comma is decimal."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0.0


def _bad_parts(rows: pd.DataFrame) -> Iterator[tuple[int, str]]:
    """Empty parts, and pixels listed twice, which could be both trained on and tested."""
    axes = (("first_frame", "last_frame"), ("first_column", "last_column"))
    parts_by_file = defaultdict(list)
    for row in rows.to_dict("records"):
        parts_by_file[row["file"]].append(row)
        for first, last in axes:
            if row[first] > row[last]:
                yield row["row"], f"{first} is past {last}"
    for file, parts in parts_by_file.items():
        if (folder := str(Path(file).parent)) in parts_by_file:
            other = parts_by_file[folder][0]["row"]
            yield (
                parts[0]["row"],
                f"{parts[0]['path']} is also a frame of the folder in row {other}",
            )
        for a, b in combinations(parts, 2):
            if all(a[first] <= b[last] and b[first] <= a[last] for first, last in axes):
                yield b["row"], f"{b['path']} is also in row {a['row']}"
                break


def _one_spelling(names: pd.Series) -> pd.Series:
    """Replace each name by the commonest of its spellings."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        chosen.setdefault(identity(name), name)
    return names.map({name: chosen[identity(name)] for name in counts})


def _merged(labels: pd.Series, classes: Mapping[str, Sequence[str]]) -> pd.Series:
    """Apply `data.classes`. A label that it does not mention stays a class of its own."""
    known = {identity(label): label for label in labels.unique()}
    class_of: dict[str, str] = {}
    for name, members in classes.items():
        for member in members:
            if identity(member) not in known:
                raise InputError(
                    f"data.classes names the label {member}, which no row has."
                    + suggestion(member, known.values())
                )
            if class_of.setdefault(identity(member), name) != name:
                raise InputError(f"data.classes puts the label {member} in two classes.")
    class_of = {identity(name): name for name in classes} | class_of
    return labels.map({label: class_of.get(key, label) for key, label in known.items()})
