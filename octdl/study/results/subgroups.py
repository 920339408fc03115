"""Figures for each value of a label table's column."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from octdl.data.labels.spelling import title_key
from octdl.errors import InputError
from octdl.evaluation.aggregation import has_one_label, units_by_level
from octdl.evaluation.tables import subgroup_tables
from octdl.report.codes import Codes
from octdl.report.content import Run
from octdl.study.storage.folder import StudyFolder

_MAX_SUBGROUPS = 400
_MANY_PATIENTS = 3


def subgroup_columns(folder: StudyFolder, scans: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Each B-scan's cell in the columns asked for, and in `label` and `scanner` if they add any."""
    sources = folder.table("sources.csv").drop(columns="digest")
    others = folder.columns()
    columns = pd.concat([sources.drop(columns=others.columns, errors="ignore"), others], axis=1)
    titles = {title_key(title): title for title in columns}
    wanted = ["label"] if (columns["label"] != sources["label"]).any() else []
    wanted += ["scanner"] if columns["scanner"].nunique() > 1 else []
    for title in by:
        if title_key(title) not in titles:
            raise InputError(
                f"The study has no column '{title}'; it has: {', '.join(columns)}. If you have "
                "added it since, repeat a train command first, which trains nothing twice."
            )
        wanted.append(titles[title_key(title)])
        if (count := columns[wanted[-1]].nunique()) > _MAX_SUBGROUPS:
            raise InputError(
                f"--by {title} gives {count:,} subgroups; the limit is {_MAX_SUBGROUPS}."
            )
    key = ["path", "first_frame", "first_column"]
    parts = scans.assign(first_frame=scans["frame"] - scans["position"])[key]
    rows = pd.MultiIndex.from_frame(sources[key]).get_indexer(pd.MultiIndex.from_frame(parts))
    return columns[list(dict.fromkeys(wanted))].astype(str).iloc[rows].reset_index(drop=True)


def subgroup_results(
    runs: Sequence[Run], columns: pd.DataFrame, scans: pd.DataFrame, codes: Codes
) -> Iterator[tuple[Run, pd.DataFrame]]:
    """Yield figures by subgroup, at each level whose units lie within one subgroup each."""
    units = units_by_level(scans) if len(columns.columns) else {}
    for column, cells in columns.items():
        numbers, names = cells.factorize(sort=True)
        shown = _shown(str(column), numbers, list(names), scans, codes)
        levels = {level for level in units if has_one_label(units[level], numbers)}
        for run in runs:
            for level in (level for level in run.levels if level in levels):
                table = pd.concat(subgroup_tables(run.levels[level].test.outcomes, numbers))
                found = table.pop("subgroup").to_numpy()
                table = table.assign(subgroup=names[found], shown=shown[found])
                yield run, table.assign(level=level, column=column)


def _shown(
    column: str, numbers: np.ndarray, names: list[str], scans: pd.DataFrame, codes: Codes
) -> np.ndarray:
    """Name the subgroups for the page, with a code for a value that may identify a patient."""
    if column == "label":
        return np.array(names, object)
    patients = scans["patient"].groupby(numbers)
    counts = patients.nunique().to_numpy()
    if (counts == 1).mean() > 0.5:
        shared = ["Several patients"] * len(names)
    else:  # many patients may share a year or a wavelength, but no id
        digits = np.where(counts >= _MANY_PATIENTS, 4, 2).tolist()
        shared = list(map(codes.in_text, names, digits))
    shown = patients.first().map(codes.of_patient).where(counts == 1, shared)
    repeat = shown.groupby(shown).cumcount() + 1
    return shown.where(
        ~shown.duplicated(keep=False), shown + " (" + repeat.astype(str) + ")"
    ).values
