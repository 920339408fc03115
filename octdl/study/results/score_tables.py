"""Reading and checking tables of scores that come from any classifier."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from octdl.data.labels.row_checks import ROLES
from octdl.data.labels.source import Source, read_cells
from octdl.data.labels.spelling import (
    is_empty,
    is_no,
    is_unknown,
    name_key,
    patient_keys,
    unify_spelling,
)
from octdl.data.labels.table import as_roles
from octdl.errors import InputError, listing

SCAN_KEY = ["patient", "path", "frame", "first_column"]
GROUP_LEVEL = "octdl_level"
"""Marks a study's rows for a volume, an area or a patient, which have thresholds of their own."""
_NUMBERS = ("seed", "fold", "frame", "first_column")
_OPTIONAL = (*_NUMBERS, "method", "role", "threshold", "leaky", "protocol", GROUP_LEVEL)
_SUM_TOLERANCE = 0.02  # of probabilities, which a spreadsheet may have rounded


def read_scores(tables: Sequence[tuple[str, int, Source]]) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of all tables, with probabilities `p0, p1, ...`, and the classes.

    Each table comes with its method's name, which may be blank, and its place in the user's list.
    """
    if not tables:
        raise InputError("There is no table of scores to evaluate.")
    cells = pd.concat(_cells(*table) for table in tables).fillna("")
    cells = cells[~cells["label"].map(is_unknown).astype(bool) | _names_a_class(cells)]
    cells = cells[cells["exclude"].map(is_no).astype(bool)]
    if cells.empty:
        raise InputError("There is no labelled test row among the scores.")
    _refuse(
        cells, cells["path"].eq("") | cells["patient"].map(is_unknown), "have no path or patient"
    )
    has_fold = (cells["fold"] != "").groupby(cells["method"].to_numpy()).transform("any")
    _refuse(cells, has_fold.to_numpy() & (cells["fold"] == "").to_numpy(), "have no fold")
    rows = cells.assign(
        patient=unify_spelling(cells["patient"], patient_keys(cells["patient"]).__getitem__),
        volume=cells["volume"].mask(cells["volume"] == "", cells["path"]),
        role=as_roles(cells["role"].mask(cells["role"] == "", cells["split"])).replace("", "test"),
        threshold=_numbers(cells, "threshold"),
        leaky=~cells["leaky"].map(is_no).astype(bool),
        **{name: _whole_numbers(cells, name) for name in _NUMBERS},
    )
    _refuse(cells, ~rows["role"].isin(ROLES), "have a role that is not train, val or test")
    rows, classes = _with_probabilities(rows)
    _refuse(
        cells,
        rows.duplicated(["method", "seed", "fold", GROUP_LEVEL, *SCAN_KEY], keep=False),
        "repeat a scan within one fold. Tell them apart in a column frame, method or seed",
    )
    _refuse(
        cells, rows.groupby(SCAN_KEY)["label"].transform("nunique") > 1, "differ in their label"
    )
    scored = rows.dropna(subset="p0").query("role == 'test'")
    if lacking := sorted(set(rows["method"]) - set(scored["method"])):
        raise InputError(f"There is no labelled test row with scores for {lacking[0]}.")
    return rows.reset_index(drop=True), classes


def _cells(name: str, place: int, source: Source) -> pd.DataFrame:
    cells, _ = read_cells(source, {}, None)
    cells = cells.rename(columns=lambda x: x.lower() if x.lower() in _OPTIONAL else x)
    cells = cells.rename(columns=lambda x: re.sub("^[Pp][_ ]", "p_", x))
    for needed in ("path", "patient", "label", "p_"):
        if not any(x == needed or x[:2] == needed for x in cells):
            title = needed.replace("_", "_<class>")
            raise InputError(f"{source.file} has no column '{title}'; it has: {', '.join(cells)}.")
    blank = (*_OPTIONAL, "split", "exclude", "area", "volume", "scanner")
    cells = cells.assign(**{x: "" for x in blank if x not in cells})
    if (cells["fold"] == "").all() and source.frame is not None:  # a list of them is one per fold
        cells["fold"] = str(place)
    default = "classifier" if source.frame is not None else source.file.stem
    methods = cells["method"].replace("", default)
    if name:
        methods = f"{name} " + methods if methods.nunique() > 1 else pd.Series(name, cells.index)
    if cells["protocol"].nunique() > 1:  # as a study's predictions may have
        methods = methods + ", " + cells["protocol"]
    return cells.assign(method=methods).rename(lambda row: f"{row} of {name or source.file}")


def _names_a_class(cells: pd.DataFrame) -> pd.Series:
    return cells["label"].map(name_key).isin(name_key(x[2:]) for x in cells if x.startswith("p_"))


def _with_probabilities(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Add `p0, p1, ...` and return the classes. Of two classes, one may lack its column."""
    by_class = {x[2:]: _numbers(rows, x) for x in rows if x.startswith("p_")}
    labels = unify_spelling(rows["label"])
    others = sorted(set(labels[~_names_a_class(rows)]))
    if len(by_class) == len(others) == 1:
        by_class[others[0]] = 1 - next(iter(by_class.values()))
    elif others or len(by_class) < 2:
        raise InputError(
            f"Each of two or more classes needs a column p_<class>. There are columns for "
            f"{', '.join(by_class)}, and the labels are {', '.join(sorted(set(labels)))}."
        )
    classes = sorted(by_class)
    values = np.column_stack([by_class[name] for name in classes])
    is_valid = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= _SUM_TOLERANCE)
    is_bad = ~is_valid & ~np.isnan(values).all(axis=1)
    example = values[is_bad.argmax()].round(3).tolist()
    _refuse(rows, is_bad, f"have scores such as {example}, not probabilities with a sum of 1")
    labels = labels.map(name_key).map({name_key(name): name for name in classes})
    return rows.assign(label=labels, **{f"p{n}": x for n, x in enumerate(values.T)}), classes


def _numbers(cells: pd.DataFrame, name: str) -> np.ndarray:
    """Parse a column of scores, in which a blank is NaN and a comma is a decimal point."""
    numbers = pd.to_numeric(cells[name].str.replace(",", "."), errors="coerce").to_numpy(float)
    words = [x for x in cells[name][np.isnan(numbers)].unique() if not is_empty(x)]
    _refuse(cells, cells[name].isin(words), f"have no number under {name}")
    return numbers


def _whole_numbers(cells: pd.DataFrame, name: str) -> np.ndarray:
    """Names such as `fold_a` are numbered in their order. Blank cells are 0."""
    if cells[name].str.fullmatch(r"\d{0,9}").all():
        return cells[name].replace("", "0").to_numpy(int)
    return cells[name].map(name_key).factorize(sort=True)[0]


def _refuse(rows: pd.DataFrame, is_bad: "pd.Series | np.ndarray", problem: str) -> None:
    if (places := rows.index[np.asarray(is_bad, bool)]).size:
        raise InputError(f"These rows {problem}:{listing(list(places))}")
