"""Print a table of docs/methods.md: per B-scan, as the mean of the seeds.

    python scripts/compare_methods.py STUDY... [--plain DIR]

The studies must share their folds. p is that of the paired test of balanced accuracy against auto,
uncorrected. DIR is the output of `plain_timm.py`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import octdl
from octdl.evaluation.aggregation import balanced_weights
from octdl.evaluation.comparisons import Performance, comparison_table
from octdl.evaluation.outcomes import Outcomes

BINS = 10


def outcomes_of(rows, classes):
    return Outcomes(
        seed=rows["seed"].to_numpy(),
        fold=rows["fold"].to_numpy(),
        unit=rows.groupby(["path", "frame"]).ngroup().to_numpy(),
        patient=rows["patient"].factorize(sort=True)[0],
        label=pd.Index(classes).get_indexer(rows["label"]),
        predicted=pd.Index(classes).get_indexer(rows["predicted"]),
        probabilities=rows[[f"p_{name}" for name in classes]].to_numpy(),
        positive=len(classes) - 1,
    )


def calibration_error(outcomes):
    """The mean gap between the top score and how often it is right, for equally common classes."""
    weights, top = balanced_weights(outcomes.patient, outcomes.label), outcomes.probabilities.max(1)
    gaps = top - (outcomes.probabilities.argmax(1) == outcomes.label)
    return abs(np.bincount((top * BINS).astype(int).clip(0, BINS - 1), weights * gaps)).sum()


def log_loss(outcomes):
    own = outcomes.probabilities[np.arange(len(outcomes)), outcomes.label]
    return -balanced_weights(outcomes.patient, outcomes.label) @ np.log(own.clip(1e-6))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", type=octdl.Study)
    parser.add_argument("--plain", type=Path)
    arguments = parser.parse_args()
    first, tables = arguments.studies[0], [study.predictions for study in arguments.studies]
    for file in arguments.plain.glob("*.csv") if arguments.plain else ():
        rows = pd.read_csv(file, dtype={"patient": str})
        predicted = rows.filter(regex="^p_").idxmax(axis=1).str.removeprefix("p_")
        tables.append(
            rows.assign(method=file.stem.rpartition("-")[0], frame=0, predicted=predicted)
        )
    methods = {
        name: Performance(outcomes_of(rows, first.classes))
        for name, rows in pd.concat(tables).query("predicted != ''").groupby("method")
    }

    print("| Method | Seeds | Balanced accuracy | AUC | Calibration error | Log loss | p |")
    print("|---|---|---|---|---|---|---|")
    keys = ("balanced_accuracy", None), ("auc", None)
    for name in sorted(methods, key=lambda name: -methods[name].estimates[keys[0]].value):
        own = methods[name]
        figures = (own.estimates[key].with_interval() for key in keys)
        cells = ["{value:.3f} ({low:.2f}–{high:.2f})".format(**figure) for figure in figures]
        cells += [f"{measure(own.outcomes):.3f}" for measure in (calibration_error, log_loss)]
        if name != "auto" and "auto" in methods:
            pair = comparison_table({"auto": methods["auto"], "other": own}, "bscan")
            cells += [f"{pair['p'][0]:.2g}"]
        print(f"| `{name}` | {len(set(own.outcomes.seed))} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
