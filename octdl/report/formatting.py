"""Format numbers and tables in one way for the page, the terminal and LaTeX."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

UNITS = {"bscan": "B-scan", "volume": "volume", "area": "area", "patient": "patient"}
METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "class_accuracy": "Accuracy",
}

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}", "–": "--", "\n": " "}
)


class Cell(NamedTuple):
    text: str
    aside: str = ""
    """An interval or a spread, shown smaller."""
    count: str = ""  # type: ignore[assignment]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    names: int = 1
    """The number of leading columns that hold text rather than numbers."""

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], names: int = 1) -> "Table":
        """Build a table from one mapping of column titles to cells per row."""
        rows = list(rows)
        cells = [[Cell(x) if isinstance(x, str) else x for x in row.values()] for row in rows]
        return cls(list(rows[0]) if rows else [], cells, names)

    def latex(self, caption: str) -> str:
        """Render the table as a LaTeX float that needs no package."""

        def stacked(cell: Cell) -> str:
            text, aside = cell.text.translate(_LATEX), cell.aside.translate(_LATEX)
            return _stacked("t", text, rf"{{\tiny({aside})}}") if aside else text

        header = [_stacked("b", *title.translate(_LATEX).split(" ", 1)) for title in self.header]
        rows = [header, *(map(stacked, row) for row in self.rows)]
        head, *body = (" & ".join(row) + r" \\[2pt]" for row in rows)
        columns = "p{8em}" * self.names + "c" * (len(header) - self.names)
        lines = [
            r"\begin{table}\centering\scriptsize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption.translate(_LATEX)}}}\medskip",
            rf"\makebox[\textwidth]{{\begin{{tabular}}{{{columns}}}\hline",
            head + r" \hline",
            *(line.replace(r"\_", r"\_\allowbreak{}") for line in body),
            r"\hline\end{tabular}}\end{table}",
        ]
        return "\n".join(lines) + "\n"


def number(value: float, pattern: str = ".3f") -> str:
    return "–" if pd.isna(value) else format(value, pattern)


def estimate(row: Any, prefix: str = "") -> Cell:
    """Format a row's `value`, `low` and `high`, or its `prefix`, `prefix_low`, `prefix_high`."""
    names = (prefix, f"{prefix}_low", f"{prefix}_high") if prefix else ("value", "low", "high")
    value, low, high = (row[name] for name in names)
    return Cell(number(value), "" if pd.isna(low) else f"{low:.3f}–{high:.3f}")


def fraction(row: Any) -> str:
    """Format a row's count, such as 45/50. The mean of several seeds may have a decimal."""
    if pd.isna(row["out_of"]):
        return ""
    return "/".join(f"{row[name]:,.1f}".removesuffix(".0") for name in ("right", "out_of"))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def in_words(names: str | Sequence[str], last: str = "and") -> str:
    """Join names as in `a, b and c`."""
    *others, final = [names] if isinstance(names, str) else names
    return f"{', '.join(others)} {last} {final}" if others else final


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _stacked(position: str, *lines: str) -> str:
    return rf"\begin{{tabular}}[{position}]{{@{{}}c@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"
