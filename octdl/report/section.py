"""One protocol's part of the results, and its tables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from octdl.data.labels.disease import Positive
from octdl.evaluation.aggregation import LEVELS
from octdl.evaluation.metrics import PER_CLASS, per_class_metrics
from octdl.evaluation.outcomes import Outcomes
from octdl.report.content import Results, Run
from octdl.report.formatting import METRICS, UNITS, Cell, Table, estimate, fraction, number, p_value

CHOSEN = "Chosen within each fold"

_MAX_DRAWN = 12
_MAX_PAIRS = 15
_MAX_FOLD_COLUMNS = 6
_MAX_FOLD_ROWS = 10
_SCHEMES = {
    "kfold": "{folds}-fold cross-validation by {by}",
    "holdout": "random holdout by {by} ({folds} per seed)",
    "leave_one_out": "leave-one-out cross-validation by {by}",
    "fixed": "the label table's own split",
    "given": "the folds that came with the scores",
    "external": "testing an exported model",
}


def shown_metrics(classes: list[str], positive: Positive) -> dict[str, tuple[str, str]]:
    """Map the title of each metric column in a table to its metric and class."""
    keys = [("balanced_accuracy", ""), ("auc", "")]
    if len(classes) == 2 and isinstance(positive, str):
        keys += [(name, positive) for name in PER_CLASS]
    else:
        keys += [("accuracy", "")]
    shown = {METRICS[key[0]]: key for key in keys}
    if len(classes) == 2 and not positive:
        shown |= {f"Sensitivity, {name}": ("sensitivity", name) for name in classes}
    return shown


def by_metric(rows: pd.DataFrame) -> dict[tuple[str, str], Any]:
    return {(row["metric"], row["class"]): row for row in rows.to_dict("records")}


@dataclass(frozen=True)
class Section:
    results: Results
    protocol: str

    @cached_property
    def runs(self) -> list[Run]:
        """The protocol's runs, complete ones first, in falling order of balanced accuracy."""

        def rank(run: Run) -> tuple[bool, float]:
            value = self.headline(run)["value"]
            return run.is_complete, -1 if pd.isna(value) else value

        return sorted(self._runs, key=rank, reverse=True)

    @property
    def candidates(self) -> list[Run]:
        """The runs that compete for best in the summary: the complete ones, or all if none is."""
        return [run for run in self.runs if run.is_complete] or self.runs

    @property
    def leaky(self) -> bool:
        return any(run.leaky for run in self._runs)

    @cached_property
    def level(self) -> str:
        """The highest level that all methods have, up to the one that was asked for."""
        asked = (self.results.level, *(run.report_level for run in self._runs), "patient")
        allowed = LEVELS[: LEVELS.index(next(filter(None, asked))) + 1]
        return [level for level in allowed if all(level in run.levels for run in self._runs)][-1]

    @property
    def unit(self) -> str:
        return UNITS[self.level]

    @property
    def scheme(self) -> str:
        return self._runs[0].records[0]["fit"]["scheme"]

    @property
    def splitting(self) -> str:
        run, by = self._runs[0], self.protocol.partition("_")[0]
        text = _SCHEMES[self.scheme].format(folds=run.folds_per_seed, by=UNITS[by])
        tested = self.results.scans["scanner"][run.levels["bscan"].test.outcomes.unit]
        text += f", tested on {tested.iloc[0]}" if "_on_" in self.protocol else ""
        step = re.search(r"_step(\d+)$", self.protocol)
        return f"{text}, with one B-scan in {step[1]}" if step else text

    @property
    def has_validation(self) -> bool:
        return any(len(run.levels["bscan"].validation.outcomes) for run in self._runs)

    @property
    def drawn(self) -> list[Run]:
        """The runs that the report's figures show."""
        return self.runs[:_MAX_DRAWN]

    @property
    def outcomes(self) -> dict[str, Outcomes]:
        return {run.name: run.levels[self.level].test.outcomes for run in self.drawn}

    def rows(self, table: str, **wanted: str | None) -> pd.DataFrame:
        """Return this protocol's rows of a result table that have the `wanted` column values.

        `level` is the headline level by default, and None selects any.
        """
        rows = self.results.tables.get(table, pd.DataFrame())
        for column, value in ({"protocol": self.protocol, "level": self.level} | wanted).items():
            if len(rows) and value is not None:
                rows = rows[rows[column] == value]
        return rows

    def metrics_of(self, run: Run, level: str = "") -> dict[tuple[str, str], Any]:
        return self._metrics[run.name, level or self.level]

    def headline(self, run: Run) -> Any:
        return self.metrics_of(run)["balanced_accuracy", ""]

    @cached_property
    def chosen(self) -> dict[tuple[str, str], Any]:
        """The metrics of choosing a method within each fold. Empty if there is no choice."""
        return by_metric(self.rows("selection"))

    @property
    def chance(self) -> float:
        """The balanced accuracy of guessing among the classes that were tested."""
        return 1 / len(set(self.runs[0].levels[self.level].test.outcomes.label))

    @property
    def quotable(self) -> Any:
        """The balanced accuracy to quote, or None if several methods have no unbiased selection."""
        if self.candidates[1:]:
            return self.chosen.get(("balanced_accuracy", ""))
        return self.headline(self.runs[0])

    def methods_table(self) -> Table:
        rows = [
            {"Method": _name(run)}
            | self._cells(self.metrics_of(run))
            | {"B-scans right": fraction(self.metrics_of(run, "bscan")["accuracy", ""])}
            for run in self.runs
        ]
        if self.chosen:
            rows.append({"Method": CHOSEN} | self._cells(self.chosen) | {"B-scans right": ""})
        return Table.of(rows)

    def levels_table(self) -> Table:
        rows = [
            {"Method": _name(run), "Per": UNITS[level]}
            | self._cells(self.metrics_of(run, level), counts=True)
            for run in self.runs
            for level in run.levels
        ]
        return Table.of(rows, names=2)

    def classes_table(self) -> Table:
        keys = per_class_metrics(len(self.results.classes))
        rows = [
            {"Method": _name(run), "Class": name}
            | {METRICS[key]: _with_count(self.metrics_of(run)[key, name]) for key in keys}
            for run in self.runs
            for name in self.results.classes
        ]
        return Table.of(rows, names=2)

    def comparisons_table(self) -> Table:
        """Compare every pair if there are few, or else the first method with each other one."""
        names, rows = [run.name for run in self.runs], self.rows("comparisons")
        pairs: dict[tuple[str, str], dict[str, Any]] = {}
        for row in rows.to_dict("records"):
            if names.index(row["method"]) > names.index(row["against"]):
                row |= {"method": row["against"], "against": row["method"]}
                row |= {"difference": -row["difference"], "low": -row["high"], "high": -row["low"]}
            pairs.setdefault((row["method"], row["against"]), {})[row["metric"]] = row
        table = []
        for a, b in sorted(pairs, key=lambda pair: [names.index(name) for name in pair]):
            cells: dict[str, Cell | str] = {"Method": a, "Minus": b}
            for metric, name in (("balanced_accuracy", "balanced accuracy"), ("auc", "AUC")):
                row = pairs[a, b].get(metric)
                cells[METRICS[metric]] = _difference(row) if row else "–"
                cells[f"p, {name}"] = p_value(row["p"]) if row else "–"
            if len(pairs) <= _MAX_PAIRS or a == names[0]:
                table.append(cells)
        return Table.of(table, names=2)

    def folds_table(self) -> Table:
        by_fit = self.rows("folds", metric="balanced_accuracy")
        by_fit = by_fit.set_index(["method", "seed", "fold"])["value"].to_dict()
        fits = sorted({key[1:] for key in by_fit})
        in_columns = len(fits) <= _MAX_FOLD_COLUMNS and len({seed for seed, _ in fits}) == 1
        rows = []
        for run in self.runs:
            row: dict[str, Cell | str] = {"Method": _name(run)}
            headline = self.headline(run)
            if in_columns:
                row |= {f"Fold {fit[1]}": number(by_fit.get((run.name, *fit))) for fit in fits}
            row["Mean ± SD"] = f"{number(headline['fold_mean'])} ± {number(headline['fold_sd'])}"
            rows.append(row | ({"SRD": number(headline["srd"], "g")} if self.runs[1:] else {}))
        return Table.of(rows)

    def augmentation_table(self) -> Table:
        """Compare the metrics with and without test-time augmentation, fold by fold and in all."""
        shown = shown_metrics(self.results.classes, self.results.positive)

        def cells(metrics: dict[tuple[str, str], Any]) -> dict[str, Cell]:
            pairs = {title: metrics[key] for title, key in shown.items()}
            return {
                title: Cell(number(x["value"]), f"without: {number(x['value_without_tta'])}")
                for title, x in pairs.items()
            }

        rows = []
        for run in (run for run in self.runs if run.levels[self.level].is_augmented):
            fits = self.rows("folds", method=run.name)
            if 1 < len(run.records) <= _MAX_FOLD_ROWS and len(run.seeds) == 1 and len(fits):
                for fold, part in fits.groupby("fold"):
                    rows.append({"Method": _name(run), "Fold": str(fold)} | cells(by_metric(part)))
            rows.append({"Method": _name(run), "Fold": "All"} | cells(self.metrics_of(run)))
        return Table.of(rows, names=2)

    def operating_points_table(self) -> Table:
        aims = {"balanced_accuracy": "Balanced", "npv90": "NPV ≥ 90%"}
        shown = {name: METRICS[name] for name in ("sensitivity", "specificity", "npv")}
        rows = [
            {"Method": _name(run), "Aim": aims[row["point"]]}
            | {title: estimate(row, name) for name, title in shown.items()}
            | {"Cleared": estimate(row, "cleared"), "Prevalence": number(row["prevalence"])}
            | {"PIVI": "met" if row["pivi_met"] else "not met"}
            for run in self.runs
            for row in self.rows("operating_points", method=run.name).to_dict("records")
        ]
        return Table.of(rows, names=2)

    def subgroup_tables(self) -> Iterator[tuple[str, str, Table]]:
        """Yield each subgroup column's title, unit and table, at the section's level or below."""
        subgroups = self.rows("subgroups", level=None)
        for column, rows in subgroups.groupby("column", sort=False) if len(subgroups) else ():
            allowed = LEVELS[: LEVELS.index(self.level) + 1]
            level = [level for level in allowed if level in set(rows["level"])][-1]
            table = []
            for (method, name), group in rows[rows["level"] == level].groupby(["method", "shown"]):
                metrics = by_metric(group)
                accuracy = metrics["accuracy", ""]
                row: dict[str, Any] = {"Method": str(method), "Subgroup": str(name) or "(blank)"}
                row |= {"Patients": f"{accuracy['patients']:,}", "Accuracy": estimate(accuracy)}
                table.append(row | self._cells(metrics))
            yield str(column), UNITS[level], Table.of(table, names=2)

    def inflation_table(self) -> Table:
        rows = self.rows("inflation", level=None)
        return inflation_table(rows, self.results.classes, self.results.positive)

    @cached_property
    def _runs(self) -> list[Run]:
        return [run for run in self.results.runs if run.protocol == self.protocol]

    @cached_property
    def _metrics(self) -> dict[Any, dict[tuple[str, str], Any]]:
        groups = self.rows("metrics", level=None).groupby(["method", "level"])
        return {key: by_metric(rows) for key, rows in groups}

    def _cells(self, metrics: dict[tuple[str, str], Any], counts: bool = False) -> dict[str, Any]:
        shown = shown_metrics(self.results.classes, self.results.positive)
        cell = _with_count if counts else estimate
        return {title: cell(metrics[key]) for title, key in shown.items()}


def inflation_table(rows: pd.DataFrame, classes: list[str], positive: Positive) -> Table:
    """Tabulate rows of `inflation.csv`: what a leaky split adds, and the two values compared."""
    table = []
    for (method, level), part in rows.groupby(["method", "level"], sort=False) if len(rows) else ():
        row: dict[str, Cell | str] = {"Method": str(method), "Per": UNITS[str(level)]}
        metrics = by_metric(part)
        for title, key in shown_metrics(classes, positive).items():
            metric = metrics[key]
            compared = f"{number(metric['by_patient'])} to {number(metric['value'])}"
            row[title] = Cell(number(metric["inflation"], "+.3f"), compared)
        table.append(row)
    return Table.of(table, names=2)


def _name(run: Run) -> str:
    return run.name + ("" if run.is_complete else f" ({len(run.records)} of {run.folds} fits)")


def _with_count(row: Any) -> Cell:
    return estimate(row)._replace(count=fraction(row))


def _difference(row: Any) -> Cell:
    return Cell(f"{row['difference']:+.3f}", f"{row['low']:+.3f} to {row['high']:+.3f}")
