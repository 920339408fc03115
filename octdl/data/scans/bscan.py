"""Single B-scans: what methods are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from octdl.data.scans.store import StoredVolume, SurfaceSettings
from octdl.evaluation.aggregation import has_one_label
from octdl.imaging.intensity import Scale
from octdl.imaging.padding import white_padding

BLANK, NO_TISSUE, OTHER_SCALE = "blank", "no tissue", "intensities on another scale"


def flaw_of(low: float, high: float, is_air: bool) -> str:
    return BLANK if low == high else NO_TISSUE if is_air else ""


class MemoryVolume:
    """Frames in memory, to be scored once. Surfaces and features are worked out when asked for."""

    def __init__(
        self, pixels: np.ndarray, ascans: np.ndarray | None, dtype: str, rule: SurfaceSettings
    ) -> None:
        self.shape, self.dtype = pixels.shape, dtype
        self.pixels, self.ascans = lambda: pixels, lambda: ascans
        self.surface = cache(lambda frame: rule.found(pixels[frame]))
        self.features: dict[Any, Any] = {}


@dataclass(frozen=True, slots=True)
class Bscan:
    """The annotated columns of one frame. It knows neither its label nor its patient."""

    volume: StoredVolume | MemoryVolume
    frame: int
    columns: slice
    axial_um: float | None
    scanner: str
    low: float
    high: float
    flaw: str = ""
    """Why it is neither trained on nor scored: `BLANK`, `NO_TISSUE` or `OTHER_SCALE`."""

    @property
    def dtype(self) -> str:
        return self.volume.dtype

    @property
    def width(self) -> int:
        return len(range(self.volume.shape[2])[self.columns])

    @property
    def scale(self) -> Scale:
        return Scale(self.scanner, self.dtype)

    @property
    def has_tissue(self) -> bool:
        return self.volume.surface(self.frame)[1]

    @property
    def stored(self) -> StoredVolume:
        assert isinstance(self.volume, StoredVolume)
        return self.volume

    @property
    def source(self) -> tuple[str, int, int, int]:
        """The store's entry, the frame, and the start and stop of the columns."""
        return self.stored.digest, self.frame, self.columns.start, self.columns.stop

    def ascans(self) -> np.ndarray | None:
        """The complex A-scans, if the scan came as raw fringes."""
        ascans = self.volume.ascans()
        return None if ascans is None else ascans[self.frame, :, self.columns]

    def pixels(self) -> np.ndarray:
        return self.volume.pixels()[self.frame, :, self.columns]

    def surface(self) -> np.ndarray:
        return self.volume.surface(self.frame)[0][self.columns]

    def padding(self) -> np.ndarray:
        """Whether each pixel is white padding. White that holds all of the surface is tissue."""
        if not (white := white_padding(self.pixels())).any():
            return white
        return white & (self.has_tissue and not white[self.surface(), np.arange(self.width)].all())


@dataclass(frozen=True)
class LabelledScans:
    """One side of a fold."""

    scans: Sequence[Bscan]
    labels: np.ndarray
    """Each B-scan's class number."""
    units: Mapping[str, np.ndarray]
    """For each level, a number that B-scans of one volume, area or patient share."""

    @property
    def levels(self) -> list[str]:
        """Those whose every unit has one label. Only for all of a study's B-scans."""
        return [level for level, units in self.units.items() if has_one_label(units, self.labels)]

    def take(self, rows: np.ndarray) -> "LabelledScans":
        units = {level: numbers[rows] for level, numbers in self.units.items()}
        return LabelledScans([self.scans[row] for row in rows], self.labels[rows], units)

    def joined(self, other: "LabelledScans") -> "LabelledScans":
        units = {level: np.r_[numbers, other.units[level]] for level, numbers in self.units.items()}
        return LabelledScans([*self.scans, *other.scans], np.r_[self.labels, other.labels], units)
