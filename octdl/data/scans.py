"""Single B-scans of the store: what methods are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from octdl.data.store import StoredVolume
from octdl.data.table import TO_THE_END
from octdl.errors import InputError, listing

SCAN_COLUMNS = (
    *("path", "frame", "position", "first_column"),
    *("patient", "area", "volume", "label", "split"),
)


@dataclass(frozen=True, slots=True)
class Bscan:
    """The annotated columns of one frame. It knows neither its label nor its patient."""

    volume: StoredVolume
    frame: int
    columns: slice
    axial_um: float | None
    low: float
    high: float
    has_tissue: bool

    @property
    def dtype(self) -> str:
        return self.volume.dtype

    @property
    def is_blank(self) -> bool:
        """A blank B-scan is neither trained on nor scored."""
        return self.low == self.high

    def ascans(self) -> np.ndarray | None:
        """The complex A-scans, if the scan came as raw fringes."""
        ascans = self.volume.ascans()
        return None if ascans is None else ascans[self.frame, :, self.columns]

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
    """Turn label table rows, with their `digest`, into one row per B-scan.

    The table's `position` counts the frames of each label table row from 0.
    """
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
        frames = range(frame_count)[row["first_frame"] : row["last_frame"] + 1]
        axial_um = row["axial_um"] or volume.axial_um
        bscans += [Bscan(volume, frame, columns, axial_um, *measured[frame]) for frame in frames]
        parents += [index] * len(frames)
    if problems:
        raise InputError(f"Correct these rows of the label table:{listing(problems)}")
    table = sources.iloc[parents].assign(frame=[bscan.frame for bscan in bscans])
    table["position"] = table["frame"] - table["first_frame"]
    return table[list(SCAN_COLUMNS)].reset_index(drop=True), bscans


def _check_pixel_types(sources: pd.DataFrame, volumes: Mapping[str, StoredVolume]) -> None:
    examples = {}
    for path, digest in zip(sources["path"], sources["digest"], strict=True):
        floats = volumes[digest].dtype == "float32"
        kind = "32-bit or floating-point pixels" if floats else "8- or 16-bit pixels"
        examples["raw fringes" if volumes[digest].ascans_file else kind] = path
    if len(examples) > 1:
        kinds = " and ".join(f"{path} has {kind}" for kind, path in examples.items())
        raise InputError(f"{kinds}, which share no intensity scale. Export all scans the same way.")
