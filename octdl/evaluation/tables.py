"""The result tables of one level. A `class` is a number, or -1 for a metric over all classes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from octdl.evaluation import metrics
from octdl.evaluation.comparisons import Performance, best_on_validation
from octdl.evaluation.decisions import LevelResult
from octdl.evaluation.intervals import estimates
from octdl.evaluation.metrics import OVERALL, PER_CLASS, Key, nanmean
from octdl.evaluation.outcomes import Outcomes, concatenate
from octdl.evaluation.thresholds import PIVI_NPV


def interval_table(performance: Performance) -> pd.DataFrame:
    """Tabulate every metric with its interval."""
    outcomes = performance.outcomes
    rows = [
        _key_columns(key) | performance.estimates[key].with_interval() for key in _keys(outcomes)
    ]
    counts = {"units": outcomes.unit, "patients": outcomes.patient}
    return pd.DataFrame(rows).assign(**{name: len(pd.unique(x)) for name, x in counts.items()})


def metric_table(result: LevelResult) -> pd.DataFrame:
    """Extend `interval_table` with the other ways in which papers report each metric."""
    outcomes, plain = result.test.outcomes, result.without_tta
    counts = metrics.sums_by(outcomes, np.ones(len(outcomes)), outcomes.seed_number)
    unweighted = metrics.metrics_from_sums(counts)
    without_tta = {key: np.array([x.value]) for key, x in result.test.estimates.items()}
    if result.is_augmented:
        without_tta = metrics.metrics_by_group(plain, outcomes.weights, outcomes.seed_number)

    def extra_columns(key: Key) -> dict[str, float]:
        name, c = key
        by_fit = pd.Series(result.test.by_fit[key])
        row = {
            "value_unweighted": nanmean(unweighted[key]).item(),
            "value_without_tta": nanmean(without_tta[key]).item(),
            "fold_mean": by_fit.mean(),
            "fold_sd": by_fit.std(),
        }
        if name in ("accuracy", "class_accuracy", *PER_CLASS):
            row["right"], row["out_of"] = counts[name][:, :, c or 0].mean(axis=1)
        return row

    others = pd.DataFrame(map(extra_columns, _keys(outcomes)))
    return pd.concat([interval_table(result.test), others], axis=1).assign(unscored=result.unscored)


def fold_table(result: LevelResult) -> pd.DataFrame:
    """Tabulate every metric for each fit."""
    fits, keys = result.test.fits.to_frame(index=False), _keys(result.test.outcomes)
    table = fits.merge(pd.DataFrame(map(_key_columns, keys)), how="cross")
    plain = Performance(result.without_tta) if result.is_augmented else result.test
    by_column = {"value": result.test.by_fit, "value_without_tta": plain.by_fit}
    return table.assign(
        **{name: np.column_stack([x[key] for key in keys]).ravel() for name, x in by_column.items()}
    )


def calibration_table(result: LevelResult) -> pd.DataFrame:
    """Tabulate the Brier score and its baseline, which always predicts the class shares."""
    outcomes = result.test.outcomes
    shares = np.bincount(outcomes.label, outcomes.weights) / outcomes.weights.sum()
    value, low, high = result.test.estimates["brier", None].with_interval().values()
    guessing = (1 - shares @ shares) / 2
    return pd.DataFrame([{"brier": value, "low": low, "high": high, "brier_of_shares": guessing}])


def operating_point_table(result: LevelResult) -> pd.DataFrame:
    """Tabulate disease against the rest, at both thresholds that were chosen on validation."""
    outcomes, disease = result.test.outcomes, result.disease
    points = {"balanced_accuracy": (np.isin(outcomes.predicted, disease), result.thresholds)}
    if not np.isnan(result.clearing_thresholds).all():
        cleared = outcomes.probabilities[:, disease].sum(axis=1) < result.clearing_thresholds
        points["npv90"] = ~cleared, result.clearing_thresholds
    first_of_fit = np.unique(outcomes.fit_number, return_index=True)[1]
    reported = {name: (name, 1) for name in PER_CLASS} | {"cleared": ("predicted_share", 0)}
    rows = []
    for point, (diseased, thresholds) in points.items():
        binary = outcomes.to_binary(disease, diseased)
        estimated = estimates(binary)
        row = {
            "point": point,
            "median_threshold": np.median(thresholds[first_of_fit]),
            "prevalence": np.average(binary.label, weights=binary.weights),
        }
        for name, key in reported.items():
            columns = name, f"{name}_low", f"{name}_high"
            row |= dict(zip(columns, estimated[key].with_interval().values(), strict=True))
        rows.append(row | {"pivi_met": row["npv_low"] >= PIVI_NPV})
    return pd.DataFrame(rows)


def selection_table(methods: Mapping[str, LevelResult]) -> tuple[pd.DataFrame, pd.Series] | None:
    """Choose a method in each fold on validation, and return the test metrics and the choices."""
    validated = {name: x.validation for name, x in methods.items() if len(x.validation.outcomes)}
    if len(validated) < 2:
        return None
    chosen, parts = best_on_validation(validated), []
    for name in chosen.unique():
        test = methods[name].test
        wins = test.fits.isin(chosen.index[chosen == name])
        parts.append(test.outcomes.take(wins[test.outcomes.fit_number]))
    return interval_table(Performance(concatenate(parts))), chosen


def subgroup_tables(outcomes: Outcomes, subgroup_of_unit: np.ndarray) -> Iterator[pd.DataFrame]:
    """Yield the `interval_table` of each numbered subgroup, at the thresholds of all patients."""
    subgroups = pd.Series(subgroup_of_unit[outcomes.unit])
    for subgroup, rows in subgroups.groupby(subgroups).indices.items():
        yield interval_table(Performance(outcomes.take(rows))).assign(subgroup=subgroup)


def with_class_names(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Replace class numbers by names, and by a blank for a metric over all classes."""
    return table.assign(**{"class": table["class"].map(dict(enumerate(classes)) | {-1: ""})})


def _keys(outcomes: Outcomes) -> list[Key]:
    names = metrics.per_class_metrics(outcomes.class_count)
    per_class = [(name, c) for name in names for c in range(outcomes.class_count)]
    return [*((name, None) for name in OVERALL), *per_class]


def _key_columns(key: Key) -> dict[str, str | int]:
    return {"metric": key[0], "class": -1 if key[1] is None else key[1]}
