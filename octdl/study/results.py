"""A study's results, built from its finished fits alone."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path

import pandas as pd

from octdl.errors import InputError
from octdl.files import write_csv
from octdl.report.codes import Codes
from octdl.report.content import Results, Run
from octdl.study.folder import RESULT_TABLES, StudyFolder
from octdl.study.predictions import prediction_tables
from octdl.study.runs import checked_fits, read_runs
from octdl.study.subgroups import subgroup_columns, subgroup_results
from octdl.study.tables import inflation_table, led_by, tables_of_protocol, tables_of_run, with_srd


class Study:
    """The results in a study folder, as DataFrames."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = StudyFolder(self.path)
        description = self._folder.description()
        self.classes: list[str] = description["classes"]
        self.positive: str = description["positive"]

    def table(self, name: str) -> pd.DataFrame:
        """Any of the result tables, by its file's name without `.csv`. Empty if there is none."""
        if name not in (*RESULT_TABLES, "findings"):
            raise InputError(f"There is no table {name}. A study has: {', '.join(RESULT_TABLES)}.")
        file = f"{name}.csv"
        return self._folder.table(file) if (self.path / file).exists() else pd.DataFrame()

    @cached_property
    def splits(self) -> pd.DataFrame:
        return self.table("splits")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.table("predictions")

    @cached_property
    def group_predictions(self) -> pd.DataFrame:
        return self.table("group_predictions")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return self.table("comparisons")

    def report(self, by: Sequence[str] = ()) -> "Study":
        """Rebuild the tables and the page, with figures for each value of the columns in `by`.

        Needs neither the scans nor the cache. Returns the study as it is then.
        """
        from octdl.report import page  # Matplotlib is slow to import

        folder = self._folder
        with folder.lock():
            results, codes = _results(folder, [by] if isinstance(by, str) else by)
            for name in RESULT_TABLES:
                if name in results.tables:
                    write_csv(self.path / f"{name}.csv", results.tables[name])
                else:
                    (self.path / f"{name}.csv").unlink(missing_ok=True)
            page.write_page(results, codes, self.path, folder.figures)
        return Study(self.path)


def _results(folder: StudyFolder, by: Sequence[str]) -> tuple[Results, Codes]:
    fits, description = checked_fits(folder), folder.description()
    scans, left_out, classes = folder.table("scans.csv"), folder.left_out(), description["classes"]
    columns = subgroup_columns(folder, scans, by)
    named = pd.concat([scans, left_out[left_out["patient"] != ""]])
    codes = Codes(named, secret=description["data_digest"])
    splits = pd.concat(
        led_by(folder.splits(protocol, seed), seed=seed).assign(protocol=protocol)
        for protocol, seed in sorted({(fit.protocol, fit.seed) for fit in fits})
    )
    runs, parts = [], defaultdict(list)

    def add(name: str, table: pd.DataFrame, run: Run) -> None:
        parts[name].append(table.assign(protocol=run.protocol, leaky=run.leaky))

    for run, decided in read_runs(folder, fits, scans, splits):
        runs += [run] if run.levels else []
        for name, table in (
            *prediction_tables(decided, scans, classes).items(),
            *tables_of_run(run),
        ):
            add(name, led_by(table, method=run.name), run)
    if not runs:
        raise InputError(f"Every test scan of {folder.path} so far is blank or too small to score.")
    for _, group in groupby(runs, lambda run: run.protocol):
        for name, table in tables_of_protocol(own := list(group)):
            add(name, table, max(own, key=lambda run: run.leaky))
    for run, table in subgroup_results(runs, columns, scans, codes):
        add("subgroups", led_by(table, method=run.name), run)

    tables = {"splits": splits, "key": codes.key}
    for name, own_parts in parts.items():
        filled = [part for part in own_parts if len(part)] or own_parts
        tables[name] = table = pd.concat(filled, ignore_index=True)
        if "class" in table:
            table["class"] = table["class"].map(dict(enumerate(classes)) | {-1: ""})
    tables["metrics"] = with_srd(tables["metrics"], tables["folds"])
    if len(inflation := inflation_table(tables["metrics"])):
        tables["inflation"] = inflation
    results = Results(
        classes=classes,
        positive=description["positive"],
        scans=scans,
        left_out_counts=description["left_out"],
        left_out=left_out,
        has_patients=description["has_patients"],
        findings=folder.findings(),
        runs=runs,
        tables=tables,
        cache=folder.cache,
    )
    return results, codes
