"""Check octdl's intervals and comparisons on simulated studies whose truth is known.

    python scripts/check_intervals.py [--studies 1000] [--case rare] [--scheme leave_one_out]

A usual study has unequal classes, 3 to 100 correlated frames per site, and two sites of different
classes in a sixth of its patients. 4% of patients look like the wrong class. `CASES` has others.
Two nearest-mean classifiers, equally good but on independent features, are trained in octdl's folds
for three seeds, with octdl's thresholds. The truth is what the fitted models of the first reach on
new patients.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from octdl.data.splits.folds import SplitSettings, make_splits
from octdl.errors import InputError
from octdl.evaluation.comparisons import Difference, Performance
from octdl.evaluation.metrics import OVERALL, PER_CLASS
from octdl.evaluation.outcomes import Outcomes
from octdl.evaluation.thresholds import decide, validation_threshold

PREVALENCES = {2: (0.6, 0.4), 4: (0.35, 0.25, 0.2, 0.2)}
SEPARATIONS = {"useless": 0, "weak": 0.8, "middling": 2, "good": 3.5, "near-perfect": 7}
LEVELS = ("bscan", "area")
SEEDS, FOLDS, FEATURES = 3, 5, 6
FAILING_SHARE = 0.04
SITE_SD, FRAME_SD = 0.5, 0.6
COHORTS = 200  # studies reuse this many draws of classes and folds; splitting is slow
POPULATION, NEW_SITES = 300_000, 1500  # each fit is tried on a sample, to measure the truth


class Case(NamedTuple):
    patients: tuple[int, ...] = (12, 40, 180)
    classes: tuple[int, ...] = (2, 4)
    paired_share: float = 1 / 6
    patient_sd: float = 0.6
    degrees_of_freedom: float | None = None
    """Of a t distribution for what sets patients apart, in place of a normal one."""
    diseased_share: float | None = None
    """Exactly this share of the patients, in place of a draw."""
    diseased_spread: float = 1
    """How much more the diseased patients differ from each other than the healthy."""


CASES = {
    "usual": Case(),
    # Everyone has a site of each class, and patients differ more than their two sites do.
    "paired": Case((4, 12, 40), (2,), paired_share=1, patient_sd=2),
    # 6 of 40 patients are diseased. They differ widely, and a few patients are far from all others.
    "rare": Case(
        (40, 80),
        (2,),
        paired_share=0,
        patient_sd=0.4,
        degrees_of_freedom=2.5,
        diseased_share=0.15,
        diseased_spread=3,
    ),
}


def draw_sites(case, patients, classes, rng):
    """Each site's patient and class."""
    first = rng.choice(classes, patients, p=PREVALENCES[classes])
    if case.diseased_share:
        first = (rng.permutation(patients) < round(case.diseased_share * patients)).astype(int)
    paired = np.flatnonzero(rng.random(patients) < case.paired_share)
    second = (first[paired] + rng.integers(1, classes, len(paired))) % classes
    return np.r_[np.arange(patients), paired], np.r_[first, second]


@cache
def cohort(case, patients, classes, scheme, number):
    """Sites that octdl agrees to split, and their roles by seed and fold."""
    rng = np.random.default_rng([patients, classes, number])
    settings = SplitSettings(
        by="patient",
        scheme=scheme,
        folds=min(FOLDS, patients // 2),
        test_fraction=0.2,
        val_fraction=0.15,
        train_per_class=None,
        test_scanner=None,
    )
    while True:
        patient, label = draw_sites(case, patients, classes, rng)
        if len(set(label)) < classes:
            continue
        sites = pd.DataFrame({"patient": patient, "label": label, "split": ""})
        try:
            seeds = range(1 if scheme == "leave_one_out" else SEEDS)
            splits = [make_splits(sites, settings, seed) for seed in seeds]
        except InputError:
            continue
        roles = np.stack([split["role"].to_numpy(str).reshape(-1, patients) for split in splits])
        return patient, label, roles[:, :, patient]


def site_features(case, patient, label, classes, separation, rng):
    count = patient.max() + 1
    fails = (rng.random(count) < FAILING_SHARE)[patient] & (separation < max(SEPARATIONS.values()))
    centres = np.eye(classes, FEATURES) * separation / np.sqrt(2)
    shared = rng.normal(0, case.patient_sd, (count, FEATURES))
    if degrees := case.degrees_of_freedom:
        shared /= np.sqrt(rng.chisquare(degrees, (count, 1)) / degrees)
    shared = shared[patient] * np.where(label, case.diseased_spread, 1)[:, None]
    return centres[(label + fails) % classes] + shared + rng.normal(0, SITE_SD, shared.shape)


def frame_counts(sites, rng):
    return np.geomspace(3, 100, 50).round().astype(int)[rng.integers(50, size=sites)]


def cross_validate(case, patient, label, roles, frames, separation, rng):
    """One method's outcomes by level, and its models: weights, offsets and thresholds."""
    classes = label.max() + 1
    site = np.arange(len(label)).repeat(frames)
    x = site_features(case, patient, label, classes, separation, rng)[site]
    x += rng.normal(0, FRAME_SD, x.shape)
    means = np.add.reduceat(x, frames.cumsum() - frames) / frames[:, None]
    data = {"bscan": (x, site), "area": (means, np.arange(len(label)))}
    rows, models = {level: [] for level in LEVELS}, {level: [] for level in LEVELS}
    for seed, fold in np.ndindex(roles.shape[:2]):
        role = roles[seed, fold]
        trained = [means[(role == "train") & (label == c)].mean(axis=0) for c in range(classes)]
        weights = np.transpose(trained)
        offsets = -(weights**2).sum(axis=0) / 2
        for level, (features, of) in data.items():
            val, test = (np.flatnonzero((role == side)[of]) for side in ("val", "test"))
            threshold = np.nan
            if classes == 2:
                scores = softmax(features[val] @ weights + offsets, axis=1)[:, 1]
                threshold = validation_threshold(scores, label[of[val]] == 1, patient[of[val]])
            probabilities = softmax(features[test] @ weights + offsets, axis=1)
            rows[level].append(
                {
                    "seed": np.full(len(test), seed),
                    "fold": np.full(len(test), fold),
                    "unit": test,
                    "patient": patient[of[test]],
                    "label": label[of[test]],
                    "predicted": decide(probabilities, 1, threshold),
                    "probabilities": probabilities,
                }
            )
            models[level].append((weights, offsets, threshold))
    joined = {
        level: {name: np.concatenate([row[name] for row in parts]) for name in parts[0]}
        for level, parts in rows.items()
    }
    alone = roles.shape[1] == patient.max() + 1  # each fold tests one patient
    outcomes = {level: Outcomes(**joined[level], positive=1, pool_auc=alone) for level in LEVELS}
    return {level: Performance(outcomes[level]) for level in LEVELS}, models


@cache
def population(case, classes, separation):
    """Many new sites: their classes, and their features `[feature, site]` by level."""
    rng = np.random.default_rng(0)
    patient, label = draw_sites(case, POPULATION, classes, rng)
    x = site_features(case, patient, label, classes, separation, rng).T
    noise, order = rng.normal(0, FRAME_SD, x.shape), rng.permutation(len(label))
    features = {"bscan": x + noise, "area": x + noise / np.sqrt(frame_counts(len(label), rng))}
    return label[order], {level: x.take(order, axis=1) for level, x in features.items()}


def truth(case, models, level, classes, separation, rng):
    """The models' figures on new patients, computed without octdl's metrics."""
    label, features = population(case, classes, separation)
    confusions, aucs, briers = [], [], []
    for weights, offsets, threshold in models:
        sites = slice(start := rng.integers(POPULATION - NEW_SITES), start + NEW_SITES)
        y = label[sites]
        probabilities = softmax(weights.T @ features[level][:, sites] + offsets[:, None], axis=0)
        cells = y * classes + decide(probabilities.T, 1, threshold)
        confusions.append(np.bincount(cells, minlength=classes**2).reshape(classes, -1))
        members = y == np.arange(classes)[:, None]
        briers.append(((probabilities - members) ** 2).mean() * classes / 2)
        for scores, member in zip(probabilities, members, strict=True):
            others = np.sort(scores[~member])
            aucs.append(others.searchsorted(np.sort(scores[member])).mean() / len(others))
    confusion = np.mean(confusions, axis=0) / NEW_SITES
    hits, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    rejections = 1 - actual - called + hits
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "balanced_accuracy": (hits / actual).mean(),
            "accuracy": hits.sum(),
            "auc": np.mean(aucs),
            "brier": np.mean(briers),
            "sensitivity": (hits / actual)[1],
            "specificity": (rejections / (1 - actual))[1],
            "ppv": (hits / called)[1],
            "npv": (rejections / (1 - called))[1],
        }


def image_bootstrap(outcomes, rng):
    """Balanced accuracy with the percentile interval from resampling each class's images."""
    label, right = outcomes.label, outcomes.label == outcomes.predicted
    rates = np.bincount(label, right) / np.bincount(label)
    images = np.bincount(label[np.unique(outcomes.unit, return_index=True)[1]])
    draws = (rng.binomial(images, rates, (1000, len(rates))) / images).mean(axis=1)
    low, high = np.percentile(draws, [2.5, 97.5])
    return {"value": rates.mean(), "low": low, "high": high}


def one_study(case, patients, classes, skill, scheme, number):
    """One row per level and metric: the estimate, its interval, the truth and a p-value."""
    separation = SEPARATIONS[skill]
    rng = np.random.default_rng([patients, classes, round(10 * separation), number])
    patient, label, roles = cohort(case, patients, classes, scheme, number % COHORTS)
    frames = frame_counts(len(label), rng)
    (first, models), (second, _) = (
        cross_validate(case, patient, label, roles, frames, separation, rng) for _ in range(2)
    )
    for level in LEVELS:
        cell = {"patients": patients, "classes": classes, "skill": skill, "level": level}
        true = truth(case, models[level], level, classes, separation, rng)
        for metric, value in true.items():
            estimate = first[level].estimates[metric, 1 if metric in PER_CLASS else None]
            row = cell | {"metric": metric, "truth": value} | estimate.with_interval()
            if metric in OVERALL and not (metric == "auc" and scheme == "leave_one_out"):
                row["p"] = Difference.between(first[level], second[level], metric).p
            yield row
        if level == "bscan":
            cell |= {"metric": "image_bootstrap", "truth": true["balanced_accuracy"]}
            yield cell | image_bootstrap(first[level].outcomes, rng)


def simulate(patients, classes, scheme, studies, skills=tuple(SEPARATIONS), case="usual"):
    """Coverage, relative width and false alarms for each skill, level and metric."""
    rows = pd.DataFrame(
        row
        for skill, number in product(skills, studies)
        for row in one_study(CASES[case], patients, classes, skill, scheme, number)
    ).dropna(subset=["value", "truth"])
    rows = rows.assign(
        covered=(rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"]),
        width=rows["high"] - rows["low"],
        bias=rows["value"] - rows["truth"],
        error=(rows["value"] - rows["truth"]).abs(),
        different=(rows["p"] < 0.05).where(rows["p"].notna()).astype(float),
    )
    cells = rows.groupby(["patients", "classes", "skill", "level", "metric"], sort=False)
    table = cells[["truth", "covered", "bias", "width", "different"]].mean()
    # The narrowest interval of constant width that would have covered 95%.
    return table.assign(relative_width=table["width"] / (2 * cells["error"].quantile(0.95)))


def summary(cells):
    cells = cells.reset_index()
    by_image = cells["metric"] == "image_bootstrap"
    own, by = cells[~by_image], ["classes", "patients"]
    auc = own[own["metric"] == "auc"]
    middling = own[own["skill"] == "middling"]
    balanced = middling[middling["metric"] == "balanced_accuracy"]
    return pd.DataFrame(
        {
            "worst coverage": own.groupby(by)["covered"].min(),
            "AUC's worst": auc.groupby(by)["covered"].min(),
            "AUC's largest bias": auc.groupby(by)["bias"].agg(lambda x: max(x, key=abs)),
            "image bootstrap's worst": cells[by_image].groupby(by)["covered"].min(),
            "its best": cells[by_image].groupby(by)["covered"].max(),
            "middling accuracy": balanced.groupby(by)["truth"].mean(),
            "its relative width": balanced.groupby(by)["relative_width"].max(),
            "widest of any metric": middling.groupby(by)["relative_width"].max(),
            "most false differences": own.groupby(by)["different"].max(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000, help="per size, classes and skill")
    parser.add_argument("--seed", type=int, default=1, help="0 was used to set the constants")
    parser.add_argument("--scheme", choices=["kfold", "holdout", "leave_one_out"], default="kfold")
    parser.add_argument("--case", choices=CASES, default="usual")
    parser.add_argument("--patients", type=int, nargs="+", help="default: the case's own sizes")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--out", help="a CSV for the figures of every cell")
    arguments = parser.parse_args()
    studies = range(arguments.seed * arguments.studies, (arguments.seed + 1) * arguments.studies)
    case = CASES[arguments.case]
    with ProcessPoolExecutor(arguments.processes) as pool:
        jobs = [
            pool.submit(simulate, patients, classes, arguments.scheme, studies, case=arguments.case)
            for patients, classes in product(arguments.patients or case.patients, case.classes)
        ]
        cells = pd.concat(job.result() for job in jobs)
    if arguments.out:
        cells.to_csv(arguments.out)
    print(summary(cells).round(3).to_string())


if __name__ == "__main__":
    main()
