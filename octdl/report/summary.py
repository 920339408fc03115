"""The short table that ends a command."""

import re
from itertools import chain

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table


def print_summary(metrics: pd.DataFrame, classes: list[str], positive: str) -> None:
    """Print one table per protocol, from the rows of `metrics.csv`, to standard output."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    shown = {"Bal. acc.": ("balanced_accuracy", ""), "AUC": ("auc", "")}
    if len(classes) == 2:
        shown |= {"Sens.": ("sensitivity", positive), "Spec.": ("specificity", positive)}
        footnote = f"Sensitivity and specificity are for {positive}."
    else:
        shown |= {"Acc.": ("accuracy", "")}
        footnote = "AUC is the mean over classes, each against the rest."

    for protocol, rows in metrics.groupby("protocol", sort=False):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column("Method", overflow="fold")
        table.add_column("Level", no_wrap=True)
        for title in ("Folds", "N", *shown):
            table.add_column(title, justify="right", no_wrap=True)
        notes = [f"Each patient counts once per class. {footnote}"]
        for method, of_method in rows.groupby("method", sort=False):
            first = of_method.iloc[0]
            name, folds = str(method), f"{first['folds_done']}/{first['folds']}"
            for level, of_level in of_method.groupby("level", sort=False):
                values = of_level.set_index(["metric", "class"])["value"]
                figures = (_figure(values[key]) for key in shown.values())
                table.add_row(name, str(level), folds, str(of_level["units"].iloc[0]), *figures)
                name = folds = ""
            if first["folds_done"] < first["folds"]:
                notes.append(f"{method} is incomplete: some folds have not been run.")
            if first["unscored"]:
                notes.append(f"{method} left {first['unscored']} blank or tiny B-scans unscored.")
        sentences = (re.split(r"(?<=\.) ", note) for note in rows["note"].unique() if note)
        notes += dict.fromkeys(chain.from_iterable(sentences))
        console.print(f"\nTest results, {protocol}")
        console.print(table)
        console.print("\n".join(notes), soft_wrap=True)


def _figure(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.3f}"
