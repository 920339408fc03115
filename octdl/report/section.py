"""One protocol's part of the results, and its tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from octdl.data.labels.disease import Positive
from octdl.evaluation.outcomes import Outcomes
from octdl.report.content import Results, Run
from octdl.report.formatting import (
    METRICS,
    UNITS,
    Cell,
    Table,
    estimate,
    fraction,
    number,
    p_value,
)

CHOSEN = "Chosen within each fold"

_MAX_DRAWN = 12
_MAX_PAIRS = 15
_MAX_FOLD_COLUMNS = 6
_SCHEMES = {
    "kfold": "{folds}-fold cross-validation by {by}",
    "holdout": "random holdout by {by} ({folds} per seed)",
    "leave_one_out": "leave-one-out cross-validation by {by}",
    "fixed": "the label table's own split",
    "external": "testing an exported model",
}


def shown_metrics(classes: list[str], positive: Positive) -> dict[str, tuple[str, str]]:
    """The titles of a table's figures, with their metric and class."""
    keys = [("balanced_accuracy", ""), ("auc", "")]
    if len(classes) == 2 and isinstance(positive, str):
        keys += [(name, positive) for name in ("sensitivity", "specificity", "ppv", "npv")]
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
        """The complete ones first, and then by balanced accuracy."""

        def rank(run: Run) -> tuple[bool, float]:
            value = self.headline(run)["value"]
            return run.is_complete, -1 if pd.isna(value) else value

        return sorted(self._runs, key=rank, reverse=True)

    @property
    def rivals(self) -> list[Run]:
        """Those that the summary picks the best of. Incomplete ones only if no other is there."""
        return [run for run in self.runs if run.is_complete] or self.runs

    @property
    def leaky(self) -> bool:
        return any(run.leaky for run in self._runs)

    @cached_property
    def level(self) -> str:
        """The highest that all methods have."""
        return [level for level in UNITS if all(level in run.levels for run in self._runs)][-1]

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
        return text + f", tested on {tested.iloc[0]}" * ("_on_" in self.protocol)

    @property
    def drawn(self) -> list[Run]:
        """The methods that get figures."""
        return self.runs[:_MAX_DRAWN]

    @property
    def outcomes(self) -> dict[str, Outcomes]:
        return {run.name: run.levels[self.level].test.outcomes for run in self.drawn}

    def rows(self, table: str, **wanted: str) -> pd.DataFrame:
        """This protocol's rows of a result table, at the headline level unless one is given."""
        rows = self.results.tables.get(table, pd.DataFrame())
        for column, value in ({"protocol": self.protocol, "level": self.level} | wanted).items():
            rows = rows[rows[column] == value] if len(rows) else rows
        return rows

    def figures_of(self, run: Run, level: str = "") -> dict[tuple[str, str], Any]:
        return self._figures[run.name, level or self.level]

    def headline(self, run: Run) -> Any:
        return self.figures_of(run)["balanced_accuracy", ""]

    @cached_property
    def chosen(self) -> dict[tuple[str, str], Any]:
        """The figures of choosing a method within each fold, if there is a choice."""
        return by_metric(self.rows("selection"))

    @property
    def chance(self) -> float:
        """The balanced accuracy of guessing among the classes that were tested."""
        return 1 / len(set(self.runs[0].levels[self.level].test.outcomes.label))

    @property
    def quotable(self) -> Any:
        """The balanced accuracy to quote. None for the best of several, without a fair choice."""
        if self.rivals[1:]:
            return self.chosen.get(("balanced_accuracy", ""))
        return self.headline(self.runs[0])

    def methods_table(self) -> Table:
        rows = [
            {"Method": _name(run)}
            | self._cells(self.figures_of(run))
            | {"B-scans right": fraction(self.figures_of(run, "bscan")["accuracy", ""])}
            for run in self.runs
        ]
        if self.chosen:
            rows.append({"Method": CHOSEN} | self._cells(self.chosen) | {"B-scans right": ""})
        return Table.of(rows)

    def levels_table(self) -> Table:
        return Table.of(
            (
                {"Method": _name(run), "Per": UNITS[level]}
                | self._cells(self.figures_of(run, level), counts=True)
                for run in self.runs
                for level in run.levels
            ),
            names=2,
        )

    def classes_table(self) -> Table:
        return Table.of(
            (
                {"Method": _name(run), "Class": name}
                | {
                    METRICS[metric]: _with_count(self.figures_of(run)[metric, name])
                    for metric in ("sensitivity", "specificity", "ppv", "npv")
                }
                for run in self.runs
                for name in self.results.classes
            ),
            names=2,
        )

    def comparisons_table(self) -> Table:
        """Every pair if they are few, and otherwise the first method against each of the others."""
        names, rows = [run.name for run in self.runs], self.rows("comparisons")
        pairs: dict[tuple[str, str], dict[str, Any]] = {}
        for row in rows.to_dict("records"):
            if names.index(row["method"]) > names.index(row["against"]):
                row |= {"method": row["against"], "against": row["method"]}
                row |= {"difference": -row["difference"], "low": -row["high"], "high": -row["low"]}
            pairs.setdefault((row["method"], row["against"]), {})[row["metric"]] = row

        def cells(metrics: dict[str, Any]) -> Iterator[tuple[str, Cell | str]]:
            for metric in ("balanced_accuracy", "auc"):
                row = metrics.get(metric)
                yield METRICS[metric], _difference(row) if row else "–"
                yield (
                    f"p, {METRICS[metric].replace('Bal', 'bal')}",
                    p_value(row["p"]) if row else "–",
                )

        return Table.of(
            (
                {"Method": a, "Minus": b} | dict(cells(pairs[a, b]))
                for a, b in sorted(pairs, key=lambda pair: [names.index(name) for name in pair])
                if len(pairs) <= _MAX_PAIRS or a == names[0]
            ),
            names=2,
        )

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
        """Only of the methods that augment at test time."""
        return Table.of(
            {"Method": _name(run)}
            | {
                f"{METRICS[metric]} {word}": number(self.figures_of(run)[metric, ""][column])
                for metric in ("balanced_accuracy", "auc")
                for word, column in (("with", "value"), ("without", "value_without_tta"))
            }
            for run in self.runs
            if run.levels[self.level].is_augmented
        )

    def operating_points_table(self) -> Table:
        aims = {"balanced_accuracy": "Balanced", "npv90": "NPV ≥ 90%"}
        shown = {name: METRICS[name] for name in ("sensitivity", "specificity", "npv")}
        return Table.of(
            (
                {"Method": _name(run), "Aim": aims[row["point"]]}
                | {title: estimate(row, name) for name, title in shown.items()}
                | {"Cleared": estimate(row, "cleared"), "Prevalence": number(row["prevalence"])}
                | {"PIVI": "met" if row["pivi_met"] else "not met"}
                for run in self.runs
                for row in self.rows("operating_points", method=run.name).to_dict("records")
            ),
            names=2,
        )

    def subgroup_tables(self) -> Iterator[tuple[str, str, Table]]:
        """Each column's title, unit and table, at the highest level that it leaves whole."""
        rows = self.results.tables.get("subgroups", pd.DataFrame(columns=["protocol", "column"]))
        for column, own in rows[rows["protocol"] == self.protocol].groupby("column", sort=False):
            level = [level for level in UNITS if level in set(own["level"])][-1]
            table = []
            for (method, name), group in own[own["level"] == level].groupby(["method", "shown"]):
                figures = by_metric(group)
                row = {"Method": str(method), "Subgroup": str(name) or "(blank)"}
                row["Patients"] = f"{figures['accuracy', '']['patients']:,}"
                table.append(
                    row | {"Accuracy": estimate(figures["accuracy", ""])} | self._cells(figures)
                )
            yield str(column), UNITS[level], Table.of(table, names=2)

    def inflation_table(self) -> Table:
        rows = self.results.tables.get("inflation", pd.DataFrame(columns=["protocol"]))
        rows = rows[rows["protocol"] == self.protocol]
        return inflation_table(rows, self.results.classes, self.results.positive)

    @cached_property
    def _runs(self) -> list[Run]:
        return [run for run in self.results.runs if run.protocol == self.protocol]

    @cached_property
    def _figures(self) -> dict[Any, dict[tuple[str, str], Any]]:
        metrics = self.results.tables["metrics"]
        groups = metrics[metrics["protocol"] == self.protocol].groupby(["method", "level"])
        return {key: by_metric(rows) for key, rows in groups}

    def _cells(self, figures: dict[tuple[str, str], Any], counts: bool = False) -> dict[str, Any]:
        shown = shown_metrics(self.results.classes, self.results.positive)
        return {
            title: (_with_count if counts else estimate)(figures[k]) for title, k in shown.items()
        }


def inflation_table(rows: pd.DataFrame, classes: list[str], positive: Positive) -> Table:
    """From rows of `inflation.csv`: what a leaky split adds, over the two figures behind it."""
    table = []
    for (method, level), own in rows.groupby(["method", "level"], sort=False) if len(rows) else ():
        row: dict[str, Cell | str] = {"Method": str(method), "Per": UNITS[str(level)]}
        figures = by_metric(own)
        for title, key in shown_metrics(classes, positive).items():
            honest, leaky, gap = (
                figures[key][name] for name in ("by_patient", "value", "inflation")
            )
            row[title] = Cell(number(gap, "+.3f"), f"{number(honest)} to {number(leaky)}")
        table.append(row)
    return Table.of(table, names=2)


def _name(run: Run) -> str:
    return run.name + ("" if run.is_complete else f" ({len(run.records)} of {run.folds} fits)")


def _with_count(row: Any) -> Cell:
    return estimate(row)._replace(count=fraction(row))


def _difference(row: Any) -> Cell:
    return Cell(f"{row['difference']:+.3f}", f"{row['low']:+.3f} to {row['high']:+.3f}")
