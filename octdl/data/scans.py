"""Single B-scans of the store: what methods are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from octdl.data.store import StoredVolume
from octdl.data.table import TO_THE_END
from octdl.errors import InputError, listing


@dataclass(frozen=True, slots=True)
class Bscan:
    """The annotated columns of one frame. It knows neither its label nor its patient."""

    volume: StoredVolume
    frame: int
    columns: slice
    low: float
    high: float
    has_tissue: bool

    @property
    def dtype(self) -> str:
        return self.volume.dtype

    def pixels(self) -> np.ndarray:
        return self.volume.pixels()[self.frame, :, self.columns]

    def surface(self) -> np.ndarray:
        return self.volume.measurements()["surface"][self.frame, self.columns]


@dataclass(frozen=True)
class LabelledScans:
    """One side of a fold."""

    scans: Sequence[Bscan]
    labels: np.ndarray
    """Each B-scan's class number."""
    units: Mapping[str, np.ndarray]
    """For each level, a number that B-scans of one volume, area or patient share."""

    def take(self, rows: np.ndarray) -> "LabelledScans":
        units = {level: numbers[rows] for level, numbers in self.units.items()}
        return LabelledScans([self.scans[row] for row in rows], self.labels[rows], units)


def expand_to_bscans(
    sources: pd.DataFrame, volumes: Mapping[str, StoredVolume]
) -> tuple[pd.DataFrame, list[Bscan]]:
    """Turn label table rows, with their `digest` and `frame_step`, into one row per B-scan."""
    _check_pixel_types(sources, volumes)
    bscans, parents, problems = [], [], []
    for index, row in enumerate(sources.to_dict("records")):
        volume = volumes[row["digest"]]
        frame_count, _, width = volume.shape
        for axis, length in (("frame", frame_count), ("column", width)):
            problems += [
                f"row {row['row']}: {bound} is {row[bound]}, but {row['path']} has {axis}s "
                f"0 to {length - 1}"
                for bound in (f"first_{axis}", f"last_{axis}")
                if length <= row[bound] != TO_THE_END
            ]
        columns = slice(row["first_column"], row["last_column"] + 1)
        measured = volume.measurements()[["low", "high", "has_tissue"]].tolist()
        frames = range(frame_count)[row["first_frame"] : row["last_frame"] + 1 : row["frame_step"]]
        bscans += [Bscan(volume, frame, columns, *measured[frame]) for frame in frames]
        parents += [index] * len(frames)
    if problems:
        raise InputError(f"Correct these rows of the label table:{listing(problems)}")
    table = sources.iloc[parents].assign(frame=[bscan.frame for bscan in bscans])
    kept = ["path", "frame", "first_column", "patient", "area", "volume", "label", "split"]
    return table[kept].reset_index(drop=True), bscans


def _check_pixel_types(sources: pd.DataFrame, volumes: Mapping[str, StoredVolume]) -> None:
    floats = np.array([volumes[digest].dtype == "float32" for digest in sources["digest"]])
    if floats.any() and not floats.all():
        paths = sources["path"]
        raise InputError(
            f"{paths[floats].iloc[0]} has 32-bit or floating-point pixels and "
            f"{paths[~floats].iloc[0]} 8- or 16-bit ones, which share no intensity scale. "
            "Export all scans the same way."
        )
