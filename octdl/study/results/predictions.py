"""`predictions.csv` and `group_predictions.csv`."""

import numpy as np
import pandas as pd

from octdl.evaluation.decisions import probabilities_of


def prediction_tables(
    decided: pd.DataFrame, scans: pd.DataFrame, classes: list[str]
) -> dict[str, pd.DataFrame]:
    """Make both tables from one run's test rows and their decisions."""
    decided = decided.reset_index(drop=True)
    described = scans.iloc[decided["unit"].to_numpy()].reset_index(drop=True)
    names = np.array([*classes, ""], object)  # UNSCORED, which is -1, finds the blank
    table = pd.concat(
        [
            decided[["seed", "fold", "level"]],
            described[["path", "frame", "patient", "area", "volume", "label"]],
            pd.Series(names[decided["p_predicted"]], name="predicted"),
            pd.DataFrame(probabilities_of(decided), columns=[f"p_{name}" for name in classes]),
            decided["p_threshold"].rename("threshold"),
            described["first_column"],
        ],
        axis=1,
    )
    per_bscan = table["level"] == "bscan"
    # What describes only a group's first B-scan is dropped.
    groups = table[~per_bscan].drop(columns=["path", "frame", "first_column"])
    ids = {level: groups[level].where(groups["level"] == level, "") for level in ("area", "volume")}
    return {
        "predictions": table[per_bscan].drop(columns="level"),
        "group_predictions": groups.assign(**ids),
    }
