"""Reading a study's finished fits back, as one run per method and protocol."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pandas as pd

from octdl.errors import InputError
from octdl.evaluation.judgement import decisions, judged_by_level
from octdl.files import read_csv
from octdl.report.content import Run
from octdl.study.folder import Fit, StudyFolder


def labelled(
    scores: pd.DataFrame, fit: Fit, labels: np.ndarray, patients: np.ndarray
) -> pd.DataFrame:
    """A fit's saved scores as a score table. `labels` and `patients` number every B-scan."""
    units = scores["unit"].to_numpy()
    return scores.assign(seed=fit.seed, fold=fit.fold, label=labels[units], patient=patients[units])


def checked_fits(folder: StudyFolder) -> list[Fit]:
    fits = folder.finished_fits()
    if not fits:
        raise InputError(f"{folder.path} has no finished fit. Run octdl train first.")
    digest = folder.description()["data_digest"]
    if foreign := [folder.folder_of(fit) for fit in fits if fit.data_digest != digest]:
        raise InputError(f"{foreign[0]} was trained on other data. Move it out of the study.")
    return fits


def read_runs(
    folder: StudyFolder, fits: list[Fit], scans: pd.DataFrame, splits: pd.DataFrame
) -> Iterator[tuple[Run, pd.DataFrame]]:
    """Each run, with its decided test rows."""
    description = folder.description()
    positive = description["classes"].index(description["positive"])
    labels = pd.Index(description["classes"]).get_indexer(scans["label"])
    patients = scans["patient"].factorize()[0]
    by_seed = splits.groupby(["protocol", "seed"])
    folds = by_seed["fold"].nunique()
    roles = splits.groupby(["protocol", "seed", "fold", "patient"])["role"].nunique()
    leaky = (roles > 1).groupby(["protocol", "seed"]).any()

    for (protocol, name), group in groupby(fits, lambda fit: (fit.protocol, fit.name)):
        own = list(group)
        seeds = [(protocol, seed) for seed in {fit.seed for fit in own}]
        scores = (labelled(folder.scores(fit), fit, labels, patients) for fit in own)
        kinds = {"role": "category", "level": "category"}
        decided = decisions(pd.concat(scores, ignore_index=True).astype(kinds), positive)
        medians = folder.medians_file(own[0])
        run = Run(
            name=name,
            protocol=protocol,
            leaky=bool(leaky[seeds].any()) or not description["has_patients"],
            folds=int(folds[seeds].sum()),
            records=[folder.record(fit) for fit in own],
            explanations=[folder.explanation(fit) for fit in own],
            levels=judged_by_level(decided, positive, pool_auc=own[0].scheme == "leave_one_out"),
            medians=read_csv(medians, ("patient", "label")) if medians.exists() else None,
        )
        yield run, decided[decided["role"] == "test"]
