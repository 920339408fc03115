"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from octdl.checksums import is_whole_array
from octdl.data.labels.disease import Positive
from octdl.evaluation.decisions import LevelResult
from octdl.imaging.outlines import Outlines

_LEFT_OUT = ["path", "patient", "reason"]
HISTOGRAM_EDGES = np.linspace(-4, 4, 33)

type Histograms = dict[str, list[list[int]]]
"""For each named score, the number of test B-scans `[class, bin]`."""


def histograms_of(
    scores: Mapping[str, np.ndarray], labels: np.ndarray, class_count: int
) -> Histograms:
    """Count the scores, with those beyond the edges in the outer bins."""
    bins = np.arange(class_count + 1), HISTOGRAM_EDGES
    clipped = {name: x.clip(*HISTOGRAM_EDGES[[0, -1]]) for name, x in scores.items()}
    return {k: np.histogram2d(labels, x, bins)[0].astype(int).tolist() for k, x in clipped.items()}


class Mistake(NamedTuple):
    """A wrongly classified test B-scan. Its pixels stay in the cache."""

    unit: int
    predicted: int
    score: float
    """The score for its true class."""
    source: tuple[str, int, int, int]
    """The cache entry, the frame, and the start and stop of its columns."""
    outlines: Outlines

    def pixels(self, cache: Path) -> np.ndarray | None:
        entry, frame, start, stop = self.source
        file = cache / "pixels" / f"{entry}.npy"
        return np.load(file, mmap_mode="r")[frame, :, start:stop] if is_whole_array(file) else None


class Explanation(NamedTuple):
    """What a fit leaves for the page, besides its scores."""

    learning_curves: list[dict[str, float]]
    selected_features: list[tuple[str, int, float]]
    mistakes: list[Mistake]
    histograms: Histograms | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Explanation":
        mistakes = [Mistake(*rest, Outlines(*lines)) for *rest, lines in saved["mistakes"]]  # type: ignore[call-arg]
        return cls(
            saved["learning_curves"], saved["selected_features"], mistakes, saved.get("histograms")
        )


@dataclass(frozen=True, kw_only=True)
class Run:
    """One method under one protocol, over all its seeds and folds."""

    name: str
    protocol: str
    leaky: bool
    folds: int
    """How many fits its seeds need."""
    folds_per_seed: int
    records: list[dict[str, Any]]
    """Each finished fit's `fit.json`."""
    explanations: list[Explanation]
    levels: dict[str, LevelResult]
    medians: pd.DataFrame | None
    """A handcrafted method's features by `patient` and `label`."""

    @property
    def is_complete(self) -> bool:
        return len(self.records) == self.folds

    @property
    def summary(self) -> str:
        return self.records[-1]["summary"]

    @property
    def citation(self) -> str:
        return self.records[-1]["citation"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.records[0]["fit"]["settings"]

    @property
    def report_level(self) -> str | None:
        """The level that its fits were to be reported at, such as a preset's."""
        return self.records[0].get("config", {}).get("report_level")

    @property
    def seeds(self) -> list[int]:
        return sorted({record["fit"]["seed"] for record in self.records})


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """Whom the results are about."""

    classes: list[str]
    positive: Positive
    scans: pd.DataFrame
    left_out_counts: dict[str, int] = field(default_factory=dict)
    left_out: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_LEFT_OUT))
    has_patients: bool = True
    findings: pd.DataFrame | None = None
    cache: Path = Path()
    secret: str
    """Keeps the patients' codes from following their ids."""
    reserved: Mapping[str, int] = field(default_factory=dict)
    """By protocol, how many patients it leaves out since they are marked `split=test`."""
    absent: Sequence[str] = ()
    """Methods that were asked for and have no finished fit."""
    overlap: str = ""
    """For scores that come from no study: what is known of their training patients."""
    thresholds: str = ""
    """For such scores, a sentence on where their thresholds come from."""


@dataclass(frozen=True, kw_only=True)
class Results(Cohort):
    runs: list[Run]
    tables: dict[str, pd.DataFrame]
    """By the name of their CSV file."""
    level: str | None = None
    """The level that was asked for."""
