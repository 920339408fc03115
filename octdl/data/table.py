"""The label table: which scans there are, whose they are and what they show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from octdl.data.cells import BOUNDS, KNOWN, SIZES, Source, Unmatched, read_cells
from octdl.data.row_checks import bound, microns, refuse_bad_rows
from octdl.data.sheet import identity
from octdl.errors import InputError, suggestion

_HEALTHY_NAMES = {"normal", "benign", "healthy"}
_NO_PATIENTS = """\
Without patient ids, one patient's scans could be both trained on and tested. Choose one:
  add a column named patient, or name yours with data.columns.patient=TITLE
  take the ids from file names, as in --pattern '{label}/{patient}/*.png'
  accept figures that may be flattered, with split.by=volume or split.by=bscan"""


@dataclass(frozen=True)
class LabelTable:
    """The usable rows, in an order and spelling that do not depend on how the file is sorted."""

    rows: pd.DataFrame
    """`COLUMNS`, with `place`, where the row is written, and `file`, where the scan is."""
    other_columns: pd.DataFrame
    """For each of `rows`, its `label` before any merging, and its cells in the unused columns."""
    left_out: pd.DataFrame
    """`path, patient, reason` of the other rows. The reason for a pending label is blank."""
    unmatched: Unmatched
    has_patients: bool
    """If not, each volume stands in for a patient."""
    root: Path

    @property
    def classes(self) -> list[str]:
        return sorted(self.rows["label"].unique())

    @property
    def unused_columns(self) -> list[str]:
        return list(self.other_columns.columns.drop("label"))

    @property
    def left_out_counts(self) -> dict[str, int]:
        kinds = ["excluded" if reason else "without a label" for reason in self.left_out["reason"]]
        return dict(sorted(Counter(kinds + ["unmatched"] * len(self.unmatched)).items()))


def read_label_table(
    source: Source,
    *,
    columns: Mapping[str, str] = {},
    classes: Mapping[str, Sequence[str]] = {},
    sheet: str | None = None,
    needs_patients: bool = True,
    needs_files: bool = True,
    needs_labels: bool = True,
) -> LabelTable:
    """All bad rows are refused in one message."""
    cells, unmatched = read_cells(source, columns, sheet)
    file, has_patients = source.file, "patient" in cells
    for name, needed in {"path": True, "label": needs_labels, "patient": needs_patients}.items():
        if needed and name not in cells:
            whose = f"--pattern has no {{{name}}}, and {file}" if source.pattern else str(file)
            advice = f"Add it, or name yours with data.columns.{name}=TITLE."
            raise InputError(
                f"{whose} has no column '{name}'; it has: {', '.join(cells)}. "
                + (_NO_PATIENTS if name == "patient" else advice)
            )
    cells = cells.reset_index(names="\0place")
    rows = cells.reindex(columns=list(KNOWN), fill_value="").assign(place=cells.pop("\0place"))
    rows["path"] = rows["path"].str.strip('"').str.replace("\\", "/")
    if not has_patients:
        rows["patient"] = rows["volume"].where(rows["volume"] != "", rows["path"])
    excluded = ~rows["exclude"].map(identity).isin(["", "0", "false", "no"])
    unused = excluded | ((rows["label"] == "") & needs_labels)
    left_out = rows[["path", "patient"]].assign(reason=rows.pop("exclude").where(excluded, ""))
    if (rows := rows[~unused].copy()).empty:
        raise InputError(f"{file} has no row with a label that is not excluded.")

    rows["file"] = located(source.root, rows["path"])
    rows["split"] = rows["split"].map(identity).replace({"validation": "val", "training": "train"})
    refuse_bad_rows(file, rows, needs_files)
    rows = rows.assign(
        **{name: [bound(name, cell) for cell in rows[name]] for name in BOUNDS},
        **{name: rows[name].map(microns) for name in SIZES},
        **{
            name: _one_spelling(rows[name])
            for name in ("label", "patient", "area", "volume", "scanner")
        },
    )
    rows["area"] = rows["area"].where(rows["area"] != "", rows["label"])
    rows["volume"] = rows["volume"].where(rows["volume"] != "", rows["path"])
    others = cells.drop(columns=list(KNOWN), errors="ignore")[~unused].apply(_one_spelling)
    others["label"], rows["label"] = rows["label"], _merged(rows["label"], classes)
    order = rows.sort_values(["patient", "path", *BOUNDS]).index
    rows, others = (table.loc[order].reset_index(drop=True) for table in (rows, others))
    return LabelTable(rows, others, left_out[unused], unmatched, has_patients, source.root)


def positive_class(classes: Sequence[str], wanted: str | None) -> str:
    """The disease class: the one wanted, else the last not named normal, benign or healthy."""
    if wanted is None:
        return ([name for name in classes if identity(name) not in _HEALTHY_NAMES] or classes)[-1]
    for name in classes:
        if identity(name) == identity(wanted):
            return name
    raise InputError(f"data.positive={wanted} is not one of the classes: {', '.join(classes)}.")


def located(root: Path, paths: pd.Series) -> list[str]:
    """Where each path leads. As on Windows and macOS, its case and Unicode form may be off."""

    @cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(identity(entry.name), []).append(entry)
        return found

    def found_at(path: Path) -> Path:
        if path.exists() or path == path.parent:
            return path
        alike = entries(found_at(path.parent)).get(identity(path.name), [])
        return alike[0] if len(alike) == 1 else path

    return [str(found_at(root / path).resolve()) for path in paths]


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
