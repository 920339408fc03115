"""Reading a study's finished fits back, as one run per method and protocol."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.labels.disease import class_numbers
from octdl.data.labels.spelling import patient_keys
from octdl.errors import InputError
from octdl.evaluation.aggregation import has_areas
from octdl.evaluation.decisions import decisions, results_by_level
from octdl.methods.scorer import Scorer, Scores
from octdl.report.content import Explanation, Run
from octdl.study.results.tables import prepend_columns
from octdl.study.storage.fits import Fit
from octdl.study.storage.folder import StudyFolder


def score_tables(
    scorer: Scorer, scores: Scores, units_by_level: Mapping[str, np.ndarray]
) -> Iterator[pd.DataFrame]:
    """Pool the B-scans' scores, and yield a table of `level`, `unit` and scores for each level."""
    for level, units in units_by_level.items():
        pooled = scores if level == "bscan" else scorer.score_units(scores, level, units)
        columns = {f"p{c}": column for c, column in enumerate(pooled.augmented.T)}
        columns |= {f"plain{c}": column for c, column in enumerate(pooled.plain.T)}
        yield pd.DataFrame({"level": level, "unit": np.unique(units)} | columns)


def labelled(
    scores: pd.DataFrame, fit: Fit, labels: np.ndarray, patients: np.ndarray
) -> pd.DataFrame:
    """Make a score table of a fit's scores. `labels` and `patients` number every B-scan."""
    units = scores["unit"].to_numpy()
    return scores.assign(seed=fit.seed, fold=fit.fold, label=labels[units], patient=patients[units])


def checked_fits(folder: StudyFolder) -> list[Fit]:
    digest, fits = folder.description()["data_digest"], folder.fits.finished()
    if not fits:
        raise InputError(f"{folder.path} has no finished fit. Run octdl train first.")
    if foreign := [folder.fits.folder_of(fit) for fit in fits if fit.data_digest != digest]:
        raise InputError(f"{foreign[0]} was trained on other data. Move it out of the study.")
    return fits


def unfinished(folder: StudyFolder, fits: list[Fit]) -> dict[tuple[str, str], list[str]]:
    """Describe the missing folds of each planned seed, by protocol and name."""
    done, missing = (
        {(fit.protocol, fit.name, fit.seed, fit.fold) for fit in fits},
        defaultdict(list),
    )
    fold_count = cache(folder.fold_count)
    for (protocol, name), seeds in folder.fits.planned_seeds(fits).items():
        for seed in sorted(seeds):
            folds = range(fold_count(protocol, seed))
            if lacking := [str(fold) for fold in folds if (protocol, name, seed, fold) not in done]:
                missing[protocol, name].append(f"seed {seed} lacks fold {', '.join(lacking)}")
    return missing


def splits_of(folder: StudyFolder, fits: list[Fit]) -> pd.DataFrame:
    return pd.concat(
        prepend_columns(folder.splits(protocol, seed), seed=seed).assign(protocol=protocol)
        for protocol, seed in sorted({(fit.protocol, fit.seed) for fit in fits})
    )


def read_runs(
    folder: StudyFolder, fits: list[Fit], scans: pd.DataFrame, splits: pd.DataFrame
) -> Iterator[tuple[Run, pd.DataFrame]]:
    """Yield each run, with its test rows and their decisions."""
    description = folder.description()
    disease = class_numbers(description["classes"], description["positive"])
    labels = pd.Index(description["classes"]).get_indexer(scans["label"])
    patients = scans["patient"].factorize()[0]
    planned, fold_count = folder.fits.planned_seeds(fits), cache(folder.fold_count)
    people = splits["patient"].map(patient_keys(splits["patient"])).to_numpy()
    roles = splits.groupby(["protocol", "seed", "fold", people])["role"].nunique()
    split_of = splits.groupby(["protocol", "seed", "fold"]).get_group
    leaky = (roles > 1).groupby(["protocol", "seed"]).any()

    for (protocol, name), group in groupby(fits, lambda fit: (fit.protocol, fit.name)):
        run_fits = list(group)
        seeds = [(protocol, seed) for seed in {fit.seed for fit in run_fits}]
        saved = [
            folder.fits.scores(x, scans, split_of((protocol, x.seed, x.fold))) for x in run_fits
        ]
        levels = set.intersection(*(set(x["level"].unique()) for x in saved))
        levels -= set() if has_areas(scans) else {"area"}
        scores = pd.concat(
            [labelled(x, fit, labels, patients) for x, fit in zip(saved, run_fits, strict=True)]
        ).astype({"role": "category", "level": "category"})
        scores = scores[scores["level"].isin(levels)].reset_index(drop=True)
        decided = decisions(scores, disease, run_fits[0].shrinks_threshold)
        run = Run(
            name=name,
            protocol=protocol,
            leaky=bool(leaky[seeds].any()) or not description["has_patients"],
            folds=sum(fold_count(protocol, seed) for seed in planned[protocol, name]),
            folds_per_seed=fold_count(protocol, run_fits[0].seed),
            records=[folder.fits.record(fit) for fit in run_fits],
            explanations=[folder.fits.explanation(fit) for fit in run_fits],
            levels=results_by_level(
                decided, disease, pool_auc=run_fits[0].scheme == "leave_one_out"
            ),
            medians=folder.fits.medians(run_fits[0]),
        )
        yield run, decided[decided["role"] == "test"]


def external_run(
    name: str, protocol: str, leaky: bool, decided: pd.DataFrame, disease: list[int], **about: Any
) -> Run:
    """Make a run of scores that come from no study. `about` may have `settings` and `mistakes`."""
    fits, scheme = decided[["seed", "fold"]].drop_duplicates(), protocol.split("_")[1]
    tested = decided[decided["role"] == "test"].groupby(["seed", "fold"])["patient"].nunique()
    is_leave_one_out = len(fits) > 1 and bool(tested.max() == 1)
    record = {"versions": {"octdl": version("octdl")}, "remarks": {}, "summary": "", "citation": ""}
    fit = {"scheme": scheme, "settings": about.get("settings", {})}
    return Run(
        name=name,
        protocol=protocol,
        leaky=leaky,
        folds=len(fits),
        folds_per_seed=fits["fold"].nunique(),
        records=[record | {"fit": fit | {"seed": seed}} for seed in fits["seed"].tolist()],
        explanations=[Explanation([], [], about.get("mistakes", []))],
        levels=results_by_level(decided, disease, pool_auc=is_leave_one_out),
        medians=None,
    )
