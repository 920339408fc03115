"""Single B-scans of the store: what methods are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from octdl.data.store import StoredVolume
from octdl.imaging.intensity import Scale


@dataclass(frozen=True, slots=True)
class Bscan:
    """The annotated columns of one frame. It knows neither its label nor its patient."""

    volume: StoredVolume
    frame: int
    columns: slice
    axial_um: float | None
    scanner: str
    low: float
    high: float
    has_tissue: bool

    @property
    def dtype(self) -> str:
        return self.volume.dtype

    @property
    def scale(self) -> Scale:
        return Scale(self.scanner, self.dtype)

    @property
    def source(self) -> tuple[str, int, int, int]:
        """The store's entry, the frame, and the start and stop of the columns."""
        return self.volume.digest, self.frame, self.columns.start, self.columns.stop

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
