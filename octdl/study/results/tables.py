"""A study's tables of statistics, from its runs."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from octdl.evaluation import tables
from octdl.evaluation.aggregation import LEVELS
from octdl.evaluation.comparisons import comparison_table, sum_of_ranking_differences
from octdl.evaluation.decisions import LevelResult
from octdl.evaluation.features import class_differences, selected_features
from octdl.report.content import Run

NamedTables = Iterator[tuple[str, pd.DataFrame]]
"""Parts of tables, each with its table's name."""

_LEAKY = "Leaky split: patients may be on two sides, which flatters these figures."
_POOLED = "Leave-one-out has no pairs within a fold, so this AUC is pooled and biased."
_FIGURE = ["level", "metric", "class"]


def tables_of_run(run: Run) -> NamedTables:
    of_level = cache(partial(_tables_of_level, run))
    for level, result in run.levels.items():
        for name, table in of_level(result).items():
            yield name, prepend_columns(table, level=level)
    if run.medians is not None:
        patients, labels = (run.medians[name].factorize()[0] for name in ("patient", "label"))
        features = run.medians.drop(columns=["patient", "label"])
        yield "feature_tests", class_differences(features, patients, labels)
    columns = ["feature", "class", "weight"]
    selections = [fit.selected_features for fit in run.explanations if fit.selected_features]
    if selections:
        by_fit = [pd.DataFrame(selection, columns=columns) for selection in selections]
        yield "selected_features", selected_features(by_fit)


def _tables_of_level(run: Run, result: LevelResult) -> dict[str, pd.DataFrame]:
    metrics = tables.metric_table(result)
    notes = [_LEAKY, *_remarks(run)] if run.leaky else _remarks(run)
    auc_notes = [*notes, _POOLED] if result.test.outcomes.pool_auc else notes
    by_row = [" ".join(auc_notes if name == "auc" else notes) for name in metrics["metric"]]
    found = {
        "metrics": metrics.assign(folds_done=len(run.records), folds=run.folds, note=by_row),
        "folds": tables.fold_table(result),
        "calibration": tables.calibration_table(result),
    }
    if result.disease:
        points, quotable = tables.operating_point_table(result), run.is_complete and not run.leaky
        found["operating_points"] = points.assign(pivi_met=points["pivi_met"] & quotable)
    return found


def tables_of_protocol(runs: Sequence[Run]) -> NamedTables:
    """Yield the tables that compare the methods of one protocol."""
    for level in LEVELS:
        methods = {run.name: run.levels[level] for run in runs if level in run.levels}
        yield "comparisons", comparison_table({name: x.test for name, x in methods.items()}, level)
        complete = {run.name for run in runs if run.is_complete}
        if found := tables.selection_table({n: x for n, x in methods.items() if n in complete}):
            table, chosen = found
            counts = ", ".join(f"{name} ({count})" for name, count in chosen.value_counts().items())
            yield "selection", prepend_columns(table, level=level).assign(chosen=counts)


def with_srd(metrics: pd.DataFrame, folds: pd.DataFrame) -> pd.DataFrame:
    """Add the sum of ranking differences among a protocol's complete methods."""
    key = ["protocol", *_FIGURE, "method"]
    complete = metrics.loc[metrics["folds_done"] == metrics["folds"], key]
    srd: dict[tuple, float] = {}
    for figure, rows in folds.merge(complete).groupby(key[:-1]):
        if rows["method"].nunique() > 1:
            by_fit = rows.pivot(index=["seed", "fold"], columns="method", values="value")
            srd |= {(*figure, name): x for name, x in sum_of_ranking_differences(by_fit).items()}
    values = [srd.get(row, np.nan) for row in metrics[key].itertuples(index=False, name=None)]
    return metrics.assign(srd=values)


def inflation_table(metrics: pd.DataFrame, runs: Sequence[Run]) -> pd.DataFrame:
    """Set each leaky figure beside the same method's under the closest split by patient.

    A preset's recipe makes it another method, since the split is then not the only difference.
    """
    parts, settings = [], {(run.name, run.protocol): run.settings for run in runs}
    for (method, protocol), leaky in metrics[metrics["leaky"]].groupby(["method", "protocol"]):
        own = method, settings[method, protocol]
        alike = [run.protocol for run in runs if (run.name, run.settings) == own and not run.leaky]
        honest = metrics[(metrics["method"] == method) & metrics["protocol"].isin(alike)]
        if len(honest):
            words = set(str(protocol).split("_"))
            twin = min(honest["protocol"], key=lambda name: len(words ^ set(name.split("_"))))
            honest = honest.loc[honest["protocol"] == twin, [*_FIGURE, "value"]]
            both = leaky[["method", *_FIGURE, "value", "protocol"]].merge(
                honest.rename(columns={"value": "by_patient"})
            )
            parts.append(both.assign(inflation=both["value"] - both["by_patient"], against=twin))
    return pd.concat(parts) if parts else pd.DataFrame()


def prepend_columns(table: pd.DataFrame, **columns: object) -> pd.DataFrame:
    return table.assign(**columns)[[*columns, *table.columns]]


def _remarks(run: Run) -> list[str]:
    return [
        f"{run.name}, {key}: {f'{x.mean():.3g}' if x.dtype.kind == 'f' else x.iloc[0]}."
        for key, x in pd.DataFrame(record["remarks"] for record in run.records).items()
    ]
