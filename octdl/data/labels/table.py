"""The label table: which scans there are, whose they are and what they show."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pandas as pd

from octdl.data.labels.disease import healthy_classes
from octdl.data.labels.row_checks import bound, is_error, microns, refuse_bad_rows
from octdl.data.labels.source import BOUNDS, IN_MEMORY, KNOWN, SIZES, Source, Unmatched, read_cells
from octdl.data.labels.spelling import (
    identity,
    is_empty,
    is_no,
    is_unknown,
    name_key,
    patient_keys,
    unify_spelling,
)
from octdl.errors import InputError, listing, suggestion

_ROLE_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_NO_PATIENTS = """\
Without patient ids, one patient's scans could be both trained on and tested. Choose one:
  add a column named patient, or name yours with data.columns.patient=TITLE
  take the ids from file names, as in --pattern '{label}/{patient}/*.png'
  accept figures that may be flattered, with split.by=volume or split.by=bscan"""


@dataclass(frozen=True)
class LabelTable:
    """The usable rows, in an order and spelling that do not depend on how the file is sorted."""

    rows: pd.DataFrame
    """`COLUMNS`, with the row's `place` and `line`, and the scan's path or `Volume` as `file`.

    `area` is blank throughout if the table names none.
    """
    other_columns: pd.DataFrame
    """For each of `rows`, its `label` before any merging, and its cells in the unused columns."""
    left_out: pd.DataFrame
    """`path, patient, reason` of the other rows. The reason for a pending label is blank."""
    unmatched: Unmatched
    has_patients: bool
    """If not, each volume stands in for a patient."""
    root: Path
    file: Path
    respelt_ids: dict[str, str] = field(default_factory=dict)
    """For each other spelling of a patient's id, the one that `rows` has."""
    placeholders: Sequence[str] = ()
    """The cells, such as `pending`, that were taken as blank labels."""

    @property
    def classes(self) -> list[str]:
        return sorted(self.rows["label"].unique())

    def check_has_two_classes(self) -> None:
        if len(self.classes) < 2:
            raise InputError(f"{self.file} has only the class {self.classes[0]}; two are needed.")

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
    """Read and check a label table. All bad rows are refused in one message."""
    cells, unmatched = read_cells(source, columns, sheet, keep_unlisted=not needs_labels)
    file, has_patients = source.file, "patient" in cells
    for name, needed in {"path": True, "label": needs_labels, "patient": needs_patients}.items():
        if needed and name not in cells:
            whose = f"--pattern has no {{{name}}}, and {file}" if source.pattern else str(file)
            advice = f"Add it, or name yours with data.columns.{name}=TITLE."
            raise InputError(
                f"{whose} has no column '{name}'; it has: {', '.join(cells)}. "
                + (_NO_PATIENTS if name == "patient" else advice)
            )
    places, cells = list(cells.index), cells.reset_index(drop=True)
    in_memory = cells.pop(IN_MEMORY).dropna() if IN_MEMORY in cells else ()
    named = {name_key(member) for members in classes.values() for member in members}
    rows = _cleaned(cells, named).assign(place=places, line=cells.index)
    written = cells["label"][rows["label"] == ""] if "label" in cells else ()
    placeholders = sorted(set(written) - {""})
    if not has_patients:
        rows["patient"] = rows["volume"].where(rows["volume"] != "", rows["path"])
    excluded = (rows["exclude"] != "") & ~rows["exclude"].map(is_error).astype(bool)
    unused = excluded | ((rows["label"] == "") & needs_labels)
    left_out = rows[["path", "patient"]].assign(reason=rows["exclude"].where(excluded, ""))[unused]
    left_out["patient"] = left_out["patient"].mask(
        left_out["patient"].map(is_unknown).astype(bool), ""
    )
    rows["split"] = as_roles(rows["split"])
    if needs_patients:
        _check_pending_tests(file, rows[unused & ~excluded], rows[~unused])
    if (rows := rows[~unused].copy()).empty:
        raise InputError(f"{file} has no row with a label that is not excluded.")
    # A scan that is only to be scored needs no patient.
    anonymous = (rows["label"] == "") & rows["patient"].map(is_unknown).astype(bool)
    rows["patient"] = rows["patient"].mask(anonymous, rows["path"])
    rows["file"] = located(source.root, rows["path"])
    if len(in_memory):
        rows["file"] = [in_memory.get(key, file) for key, file in rows["file"].items()]  # type: ignore[union-attr]
        if (rows.groupby("path")["file"].nunique() > 1).any():
            raise InputError("Different scans in memory have the same name under path.")
    refuse_bad_rows(file, rows, _doubtful_labels(rows["label"], named), needs_files)

    as_written = rows["patient"]
    patient_key = patient_keys(as_written).__getitem__ if has_patients else identity
    rows = rows.drop(columns="exclude").assign(
        **{name: [bound(name, cell) for cell in rows[name]] for name in BOUNDS},
        **{name: rows[name].map(microns) for name in SIZES},
        **{name: unify_spelling(rows[name]) for name in ("label", "area", "volume")},
        scanner=unify_spelling(rows["scanner"], identity),
        patient=unify_spelling(as_written, patient_key),
    )
    respelt = dict(zip(as_written, rows["patient"], strict=True))
    rows["volume"] = rows["volume"].where(rows["volume"] != "", rows["path"])
    if (rows["area"] != "").any():
        rows["area"] = rows["area"].where(rows["area"] != "", "volume " + rows["volume"])
    others = cells.drop(columns=list(KNOWN), errors="ignore")[~unused].apply(_subgroup_names)
    others["label"], rows["label"] = rows["label"], _merged(rows["label"], classes)
    order = rows.sort_values(["patient", "path", *BOUNDS]).index
    rows, others = (table.loc[order].reset_index(drop=True) for table in (rows, others))
    respelt = {old: new for old, new in sorted(respelt.items()) if old != new}
    return LabelTable(
        rows, others, left_out, unmatched, has_patients, source.root, file, respelt, placeholders
    )


def as_roles(cells: pd.Series) -> pd.Series:
    return cells.map(identity).replace(_ROLE_SPELLINGS)


def located(root: Path, paths: pd.Series) -> list[str]:
    """Find each path's file. As on Windows and macOS, its case and Unicode form may be off."""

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


def _check_pending_tests(file: Path, pending: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Refuse to train on a patient who has a test row that still lacks its label."""
    if (waiting := pending["patient"][pending["split"] == "test"]).empty:
        return
    keys = patient_keys([*waiting, *rows["patient"]])
    clashing = rows["patient"].map(keys).isin(waiting.map(keys)) & (rows["split"] != "test")
    if clashing.any():
        raise InputError(
            f"These rows of {file} are not marked split=test, but a row of their patient is, which "
            "has no label yet. Put each patient on one side:"
            + listing(list(rows["place"][clashing]))
        )


def _cleaned(cells: pd.DataFrame, named: set[str]) -> pd.DataFrame:
    """Return octdl's columns, with placeholders such as `N/A` made empty.

    `named` has the keys of the labels in `data.classes`, which always stand for something.
    """

    def blanked(name: str, is_blank: Callable[[str], bool]) -> pd.Series:
        return rows[name].map(
            {cell: "" if is_blank(cell) else cell for cell in rows[name].unique()}
        )

    rows = cells.reindex(columns=list(KNOWN), fill_value="")
    labels = {name_key(label) for label in rows["label"].unique()}
    real = set(named)
    known = [label for label in rows["label"].unique() if not is_unknown(label)]
    if "+" in labels:
        real.add("-")
    if labels & {"none", "nil"} and not healthy_classes(known):
        real |= {"none", "nil"}  # no pathology, unless another label says that
    return rows.assign(
        path=rows["path"].str.strip('"').str.replace("\\", "/"),
        label=blanked("label", lambda cell: is_unknown(cell) and name_key(cell) not in real),
        exclude=blanked("exclude", is_no),
        **{name: blanked(name, is_unknown) for name in ("area", "volume", *SIZES)},
        **{name: blanked(name, is_empty) for name in ("split", "scanner", *BOUNDS)},
    )


def _subgroup_names(cells: pd.Series) -> pd.Series:
    return unify_spelling(cells.mask(cells.isin(("nan", "NaN", "NA", "N/A", "n/a", "#N/A")), ""))


def _doubtful_labels(labels: pd.Series, named: set[str]) -> dict[str, str]:
    """Say what is ambiguous about each label such as `tumour?`, unless it is `named` a class."""
    distinct = [label for label in labels.unique() if label]
    words = {key for key in map(name_key, distinct) if key != "0"}
    among_words = len(words) > 1 and not any(re.search(r"\d", key) for key in words)
    doubts = {x: "a diagnosis in doubt" for x in distinct if "?" in x and not is_error(x)}
    if among_words:
        zeros = (label for label in distinct if name_key(label) == "0")
        doubts |= dict.fromkeys(zeros, "which a spreadsheet's lookup gives for an empty cell")
    return {
        label: f"label is '{label}', {why}. Settle it, leave it blank, or keep it with data.classes"
        for label, why in doubts.items()
        if name_key(label) not in named
    }


def _merged(labels: pd.Series, classes: Mapping[str, Sequence[str]]) -> pd.Series:
    """Apply `data.classes`. A label that it does not mention stays a class of its own."""
    known = {name_key(label): label for label in labels.unique()}
    class_of: dict[str, str] = {}
    for name, members in classes.items():
        for member in members:
            if name_key(member) not in known:
                raise InputError(
                    f"data.classes names the label {member}, which no row has."
                    + suggestion(member, known.values())
                )
            if class_of.setdefault(name_key(member), name) != name:
                raise InputError(f"data.classes puts the label {member} in two classes.")
    class_of = {name_key(name): name for name in classes} | class_of
    return labels.map({label: class_of.get(key, label) for key, label in known.items()})
