"""The result tables of one level. A `class` is a number, or -1 for a metric over all classes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from octdl.evaluation.comparisons import Performance, best_on_validation
from octdl.evaluation.decisions import LevelResult
from octdl.evaluation.intervals import estimates
from octdl.evaluation.metrics import (
    OVERALL,
    PER_CLASS,
    Key,
    mean_defined,
    sums_by,
    values_by,
    values_of,
)
from octdl.evaluation.outcomes import Outcomes, joined
from octdl.evaluation.thresholds import PIVI_NPV


def interval_table(measured: Performance) -> pd.DataFrame:
    """Every metric with its interval."""
    outcomes = measured.outcomes
    rows = [_named(key) | measured.estimates[key].with_interval() for key in _keys(outcomes)]
    counts = {"units": outcomes.unit, "patients": outcomes.patient}
    return pd.DataFrame(rows).assign(**{name: len(pd.unique(x)) for name, x in counts.items()})


def metric_table(judged: LevelResult) -> pd.DataFrame:
    """`interval_table`, beside the other ways in which papers give each figure."""
    outcomes, plain = judged.test.outcomes, judged.without_tta
    counts = sums_by(outcomes, np.ones(len(outcomes)), outcomes.seed_number)
    unweighted = values_of(counts)
    without_tta = {key: np.array([x.value]) for key, x in judged.test.estimates.items()}
    if judged.is_augmented:
        without_tta = values_by(plain, outcomes.weights, outcomes.seed_number)

    def beside(key: Key) -> dict[str, float]:
        name, c = key
        by_fit = pd.Series(judged.test.by_fit[key])
        row = {
            "value_unweighted": mean_defined(unweighted[key]).item(),
            "value_without_tta": mean_defined(without_tta[key]).item(),
            "fold_mean": by_fit.mean(),
            "fold_sd": by_fit.std(),
        }
        if name in ("accuracy", *PER_CLASS):
            row["right"], row["out_of"] = counts[name][:, :, c or 0].mean(axis=1)
        return row

    others = pd.DataFrame(map(beside, _keys(outcomes)))
    return pd.concat([interval_table(judged.test), others], axis=1).assign(unscored=judged.unscored)


def fold_table(judged: LevelResult) -> pd.DataFrame:
    """Each fit's own figures."""
    fits, keys = judged.test.fits.to_frame(index=False), _keys(judged.test.outcomes)
    table = fits.merge(pd.DataFrame(map(_named, keys)), how="cross")
    return table.assign(value=np.column_stack([judged.test.by_fit[key] for key in keys]).ravel())


def calibration_table(judged: LevelResult) -> pd.DataFrame:
    """The Brier score, beside that of always giving the classes' shares."""
    outcomes = judged.test.outcomes
    shares = np.bincount(outcomes.label, outcomes.weights) / outcomes.weights.sum()
    value, low, high = judged.test.estimates["brier", None].with_interval().values()
    guessing = (1 - shares @ shares) / 2
    return pd.DataFrame([{"brier": value, "low": low, "high": high, "brier_of_shares": guessing}])


def operating_point_table(judged: LevelResult) -> pd.DataFrame:
    """The disease side against the rest, at both thresholds that validation chose."""
    outcomes, disease = judged.test.outcomes, judged.disease
    points = {"balanced_accuracy": (np.isin(outcomes.predicted, disease), judged.thresholds)}
    if not np.isnan(judged.clearing_thresholds).all():
        cleared = outcomes.probabilities[:, disease].sum(axis=1) < judged.clearing_thresholds
        points["npv90"] = ~cleared, judged.clearing_thresholds
    first_of_fit = np.unique(outcomes.fit_number, return_index=True)[1]
    shown = {name: (name, 1) for name in PER_CLASS} | {"cleared": ("called", 0)}
    rows = []
    for point, (diseased, thresholds) in points.items():
        two = outcomes.against_the_rest(disease, diseased)
        found = estimates(two)
        row = {
            "point": point,
            "median_threshold": np.median(thresholds[first_of_fit]),
            "prevalence": np.average(two.label, weights=two.weights),
        }
        for name, key in shown.items():
            columns = name, f"{name}_low", f"{name}_high"
            row |= dict(zip(columns, found[key].with_interval().values(), strict=True))
        rows.append(row | {"pivi_met": row["npv_low"] >= PIVI_NPV})
    return pd.DataFrame(rows)


def selection_table(methods: Mapping[str, LevelResult]) -> tuple[pd.DataFrame, pd.Series] | None:
    """The figures of choosing a method within each fold, and the method chosen in each."""
    validated = {name: x.validation for name, x in methods.items() if len(x.validation.outcomes)}
    if len(validated) < 2:
        return None
    chosen, parts = best_on_validation(validated), []
    for name in chosen.unique():
        test = methods[name].test
        wins = test.fits.isin(chosen.index[chosen == name])
        parts.append(test.outcomes.take(wins[test.outcomes.fit_number]))
    return interval_table(Performance(joined(parts))), chosen


def subgroup_tables(outcomes: Outcomes, subgroup_of_unit: np.ndarray) -> Iterator[pd.DataFrame]:
    """`interval_table` of each numbered subgroup, under the thresholds of all patients."""
    subgroups = pd.Series(subgroup_of_unit[outcomes.unit])
    for subgroup, rows in subgroups.groupby(subgroups).indices.items():
        yield interval_table(Performance(outcomes.take(rows))).assign(subgroup=subgroup)


def with_class_names(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """A metric over all classes gets a blank."""
    return table.assign(**{"class": table["class"].map(dict(enumerate(classes)) | {-1: ""})})


def _keys(outcomes: Outcomes) -> list[Key]:
    per_class = [(name, c) for name in PER_CLASS for c in range(outcomes.class_count)]
    return [*((name, None) for name in OVERALL), *per_class]


def _named(key: Key) -> dict[str, str | int]:
    return {"metric": key[0], "class": -1 if key[1] is None else key[1]}
