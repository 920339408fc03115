"""A study's results, built from its finished fits alone."""

from collections.abc import Sequence
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from octdl.data.labels.disease import Positive
from octdl.errors import InputError
from octdl.evaluation.tables import with_class_names
from octdl.files import write_csv
from octdl.progress import say
from octdl.report.codes import Codes
from octdl.report.content import Cohort, Results, Run
from octdl.settings import as_list
from octdl.study.results.predictions import prediction_tables
from octdl.study.results.runs import checked_fits, read_runs, splits_of, unfinished
from octdl.study.results.subgroups import subgroup_columns, subgroup_results
from octdl.study.results.tables import (
    inflation_table,
    prepend_columns,
    tables_of_protocol,
    tables_of_run,
    with_srd,
)
from octdl.study.storage.folder import RESULT_TABLES, StudyFolder


def _table(name: str) -> Any:
    return property(lambda self: self.table(name), doc=f"`{name}.csv` as a DataFrame.")


class Evaluation:
    """A folder of result tables, as DataFrames."""

    splits, predictions, group_predictions = map(_table, RESULT_TABLES[:3])
    metrics, comparisons = _table("metrics"), _table("comparisons")

    def __init__(self, path: str | PathLike[str], classes: list[str], positive: Positive) -> None:
        self.path, self.classes, self.positive = Path(path), classes, positive
        """`positive` is the disease class, a list of several, or None if the names settle none."""
        self._folder, self._tables = StudyFolder(self.path), dict[str, pd.DataFrame]()

    def table(self, name: str) -> pd.DataFrame:
        """Return a table by its file's name without `.csv`. It is empty if there is none."""
        if name not in (*RESULT_TABLES, "findings"):
            raise InputError(f"There is no table {name}. There are: {', '.join(RESULT_TABLES)}.")
        if name not in self._tables:
            exists = self._folder.holds(file := f"{name}.csv")
            self._tables[name] = self._folder.table(file) if exists else pd.DataFrame()
        return self._tables[name]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        title = f"{type(self).__name__} in {self.path}, of {', '.join(self.classes)}"
        if (rows := self.metrics).empty:
            return f"{title}. It has no results yet."
        rows = rows[rows["metric"].isin(["balanced_accuracy", "auc"])]
        rows = rows.assign(
            protocol=rows["protocol"].mask(rows["leaky"], rows["protocol"] + " (leaky)"),
            folds=rows["folds_done"].astype(str) + "/" + rows["folds"].astype(str),
            text=[f"{x.value:.3f} ({x.low:.3f}-{x.high:.3f})" for x in rows.itertuples()],
        )
        key = ["protocol", "method", "folds", "level"]
        table = rows.pivot_table("text", key, "metric", "first", sort=False)
        return f"{title}, with 95% intervals:\n{table.rename_axis(columns=None).to_string()}"


class Study(Evaluation):
    """The results in a study folder."""

    def __init__(self, path: str | PathLike[str]) -> None:
        description = StudyFolder(Path(path)).description()
        super().__init__(path, description["classes"], description["positive"])

    def report(self, by: Sequence[str] = (), level: str | None = None) -> "Study":
        """Rebuild the tables and the page, with figures for each value of the columns in `by`.

        `level` is that of the page's figures. Needs neither the scans nor the cache. Returns the
        study as it is then.
        """
        folder = self._folder
        with folder.lock():
            fits, scans = checked_fits(folder), folder.table("scans.csv")
            columns = subgroup_columns(folder, scans, as_list(by))
            splits = splits_of(folder, fits)
            description, missing = folder.description(), unfinished(folder, fits)
            for (protocol, name), seeds in missing.items():
                say(f"Not done: {name}, {protocol}: {'; '.join(seeds)}.")
            begun = {(fit.protocol, fit.name) for fit in fits}
            cohort = Cohort(
                classes=description["classes"],
                positive=description["positive"],
                scans=scans,
                left_out_counts=description["left_out"],
                left_out=folder.left_out(),
                has_patients=description["has_patients"],
                findings=folder.findings(),
                cache=folder.cache,
                secret=description["data_digest"],
                reserved=_reserved(scans, splits),
                absent=[
                    f"{name} ({protocol})" for protocol, name in sorted(missing.keys() - begun)
                ],
            )
            runs, parts = [], [("splits", splits)]
            for run, decided in read_runs(folder, fits, scans, splits):
                runs.append(run)
                for name, table in prediction_tables(decided, scans, self.classes).items():
                    parts.append(
                        (name, with_protocol(prepend_columns(table, method=run.name), run))
                    )
            with folder.outputs("report").replacing() as draft:
                write_results(draft, cohort, runs, columns, parts, RESULT_TABLES, level)
        return Study(self.path)


def write_results(
    folder: Path,
    cohort: Cohort,
    runs: list[Run],
    subgroup_cells: pd.DataFrame,
    parts: list[tuple[str, pd.DataFrame]],
    names: Sequence[str],
    level: str | None = None,
) -> None:
    """Write the page and the tables in `names`, which `parts` adds to, into an empty folder."""
    from octdl.report import page  # Matplotlib is slow to import

    if not (runs := [run for run in runs if run.levels]):
        raise InputError("Every test scan so far is blank, without tissue or too small to score.")
    level = level and level.lower().replace("-", "")  # as the page spells B-scan
    if level and level not in (levels := dict.fromkeys(x for run in runs for x in run.levels)):
        raise InputError(f"There are no results per {level}. Choose one of: {', '.join(levels)}.")
    named = pd.concat([cohort.scans, cohort.left_out[cohort.left_out["patient"] != ""]])
    codes = Codes(named, cohort.secret)
    parts = [*parts, ("key", codes.key)]
    for run in runs:
        parts += [
            (name, with_protocol(prepend_columns(x, method=run.name), run))
            for name, x in tables_of_run(run)
        ]
    for _, group in groupby(runs, lambda run: run.protocol):
        leakiest = max(rivals := list(group), key=lambda run: run.leaky)
        parts += [
            (name, with_protocol(table, leakiest)) for name, table in tables_of_protocol(rivals)
        ]
    for run, table in subgroup_results(runs, subgroup_cells, cohort.scans, codes):
        parts.append(("subgroups", with_protocol(prepend_columns(table, method=run.name), run)))

    tables = {}
    for name in dict(parts):
        same = [part for key, part in parts if key == name]
        table = pd.concat([x for x in same if len(x)] or same, ignore_index=True)
        tables[name] = with_class_names(table, cohort.classes) if "class" in table else table
    tables["metrics"] = with_srd(tables["metrics"], tables["folds"])
    if len(inflation := inflation_table(tables["metrics"], runs)):
        tables["inflation"] = inflation
    for name in names:
        if name in tables:
            write_csv(folder / f"{name}.csv", tables[name])
    page.write_page(Results(**vars(cohort), runs=runs, tables=tables, level=level), codes, folder)


def _reserved(scans: pd.DataFrame, splits: pd.DataFrame) -> dict[str, int]:
    return {
        str(protocol): scans["patient"].nunique() - patients
        for protocol, patients in splits.groupby("protocol")["patient"].nunique().items()
    }


def with_protocol(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    return table.assign(protocol=run.protocol, leaky=run.leaky)
