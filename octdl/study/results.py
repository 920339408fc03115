"""A study's result tables, built from its finished fits alone."""

from collections import defaultdict
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from octdl.errors import InputError
from octdl.evaluation.tables import decisions, metric_table, probabilities_of
from octdl.files import write_csv
from octdl.study.folder import Fit, StudyFolder

_LEAKY = "Leaky split: some patients are on two sides, which flatters these figures."
_POOLED = "Leave-one-out has no pairs within a fold, so this AUC is pooled and biased."


class Study:
    """The results in a study folder, as DataFrames."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = StudyFolder(self.path)
        description = self._folder.description()
        self.classes: list[str] = description["classes"]
        self.positive: str = description["positive"]

    @cached_property
    def splits(self) -> pd.DataFrame:
        return self._folder.table("splits.csv")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self._folder.table("predictions.csv")

    @cached_property
    def group_predictions(self) -> pd.DataFrame:
        return self._folder.table("group_predictions.csv")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._folder.table("metrics.csv")


def write_results(path: Path) -> Study:
    """Rebuild the four tables. Needs neither the scans nor the cache."""
    study, folder = Study(path), StudyFolder(path)
    with folder.lock():
        fits = folder.finished_fits()
        if not fits:
            raise InputError(f"{path} has no finished fit. Run octdl train first.")
        digest = folder.description()["data_digest"]
        if foreign := [str(folder.folder_of(fit)) for fit in fits if fit.data_digest != digest]:
            raise InputError(f"{foreign[0]} was trained on other data. Move it out of the study.")
        scans = folder.table("scans.csv")
        splits = {run: folder.splits(*run) for run in sorted({(f.protocol, f.seed) for f in fits})}
        tables = defaultdict(list)
        for (protocol, seed), split in splits.items():
            tables["splits.csv"].append(_led_by(split, seed=seed).assign(protocol=protocol))
        for (protocol, name), group in groupby(fits, lambda fit: (fit.protocol, fit.name)):
            own = list(group)
            own_splits = [splits[protocol, seed] for seed in {fit.seed for fit in own}]
            leaky = any(map(_shares_patients, own_splits))
            notes = [_LEAKY] * leaky + _remarks(name, [folder.remarks(fit) for fit in own])
            decided = _decided(study, folder, own, scans)
            predictions = _prediction_table(study, decided, scans)
            per_bscan = predictions["level"] == "bscan"
            for file, table in {
                "predictions.csv": predictions[per_bscan].drop(columns="level"),
                "group_predictions.csv": _group_table(predictions[~per_bscan]),
                "metrics.csv": _metric_table(study, decided, own, own_splits, notes),
            }.items():
                tables[file].append(
                    _led_by(table, method=name).assign(protocol=protocol, leaky=leaky)
                )
        for file, parts in tables.items():
            write_csv(path / file, pd.concat(parts))
    return study


def _led_by(table: pd.DataFrame, **columns: object) -> pd.DataFrame:
    return table.assign(**columns)[[*columns, *table.columns]]


def _remarks(name: str, of_fits: list[dict[str, float | str]]) -> list[str]:
    return [
        f"{name}, {key}: {f'{values.mean():.3g}' if values.dtype.kind == 'f' else values.iloc[0]}."
        for key, values in pd.DataFrame(of_fits).items()
    ]


def _shares_patients(splits: pd.DataFrame) -> bool:
    return bool((splits.groupby(["fold", "patient"])["role"].nunique() > 1).any())


def _decided(
    study: Study, folder: StudyFolder, fits: list[Fit], scans: pd.DataFrame
) -> pd.DataFrame:
    scores = pd.concat(folder.scores(fit).assign(seed=fit.seed, fold=fit.fold) for fit in fits)
    units = scores["unit"].to_numpy()
    labelled = scores.assign(
        label=pd.Index(study.classes).get_indexer(scans["label"])[units],
        patient=scans["patient"].factorize()[0][units],
    )
    return decisions(labelled, study.classes.index(study.positive))


def _prediction_table(study: Study, decided: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    described = scans.iloc[decided["unit"].to_numpy()].reset_index(drop=True)
    names = np.array([*study.classes, ""], object)  # UNSCORED, which is -1, finds the blank
    return pd.concat(
        [
            decided[["seed", "fold", "level"]],
            described[["path", "frame", "patient", "area", "volume", "label"]],
            pd.Series(names[decided["p_predicted"]], name="predicted"),
            pd.DataFrame(probabilities_of(decided), columns=[f"p_{c}" for c in study.classes]),
            decided["p_threshold"].rename("threshold"),
            described["first_column"],
        ],
        axis=1,
    )


def _group_table(predictions: pd.DataFrame) -> pd.DataFrame:
    """Drop what describes only a group's first B-scan."""
    own = {
        level: predictions[level].where(predictions["level"] == level, "")
        for level in ("area", "volume")
    }
    return predictions.assign(**own).drop(columns=["path", "frame", "first_column"])


def _metric_table(
    study: Study,
    decided: pd.DataFrame,
    fits: list[Fit],
    splits: list[pd.DataFrame],
    notes: list[str],
) -> pd.DataFrame:
    pooled = fits[0].scheme == "leave_one_out"
    table = metric_table(decided, pool_auc=pooled)
    table["class"] = table["class"].map(dict(enumerate(study.classes))).fillna("")
    after_value = list(table.columns).index("value") + 1
    table.insert(after_value, "high", np.nan)
    table.insert(after_value, "low", np.nan)
    by_row = (notes + [_POOLED] * (pooled and metric == "auc") for metric in table["metric"])
    return table.assign(
        folds_done=len(fits),
        folds=sum(split["fold"].nunique() for split in splits),
        note=[" ".join(parts) for parts in by_row],
    )
