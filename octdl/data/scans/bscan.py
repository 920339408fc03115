"""Single B-scans: what methods are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from octdl.data.scans.store import StoredVolume
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.errors import InputError
from octdl.evaluation.aggregation import has_one_label
from octdl.files import digest_of_value
from octdl.imaging.intensity import Scale
from octdl.imaging.padding import white_padding
from octdl.imaging.surface import shows_tissue

BLANK, NO_TISSUE, OTHER_SCALE = "blank", "no tissue", "intensities on another scale"
_SAMPLED_SCANS = 128


class MemoryVolume:
    """Frames in memory, to be scored once. Surfaces and features are worked out when asked for."""

    def __init__(
        self,
        pixels: np.ndarray,
        ascans: np.ndarray | None,
        dtype: str,
        rule: SurfaceSettings,
        looks_for_air: bool,
    ) -> None:
        self.shape, self.dtype = pixels.shape, dtype
        self.pixels, self.ascans = lambda: pixels, lambda: ascans
        self.surface = cache(lambda frame: rule.find(pixels[frame]))
        self.extremes = lambda: [
            (float(x.min()), float(x.max()), looks_for_air and not shows_tissue(x)) for x in pixels
        ]
        self.features: dict[Any, Any] = {}


@dataclass(frozen=True, slots=True)
class Bscan:
    """The annotated columns of one frame. It knows neither its label nor its patient."""

    volume: StoredVolume | MemoryVolume
    frame: int
    columns: slice
    axial_um: float | None
    lateral_um: float | None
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


def hash_keys(scans: Sequence[Bscan]) -> np.ndarray:
    """Return a random number for each scan, which is the same in every fold and study."""
    return np.array([int(digest_of_value(scan.source)[:15], 16) for scan in scans])


def sample_of(scans: Sequence[Bscan]) -> list[Bscan]:
    """Return a sample of the scans, on which folds largely agree."""
    return [scans[row] for row in hash_keys(scans).argsort()[:_SAMPLED_SCANS]]


@dataclass(frozen=True)
class LabelledScans:
    """B-scans with their labels, such as the training set of a fold."""

    scans: Sequence[Bscan]
    labels: np.ndarray
    """Each B-scan's class number."""
    units: Mapping[str, np.ndarray]
    """For each level, a number that B-scans of one volume, area or patient share."""

    @property
    def levels(self) -> list[str]:
        """The levels at which every unit has one label. It needs all of a study's B-scans."""
        return [level for level, units in self.units.items() if has_one_label(units, self.labels)]

    def take(self, rows: np.ndarray) -> "LabelledScans":
        units = {level: numbers[rows] for level, numbers in self.units.items()}
        return LabelledScans([self.scans[row] for row in rows], self.labels[rows], units)

    def usable_for_training(self, classes: Sequence[str]) -> "LabelledScans":
        """Drop the scans with a flaw, and refuse a class that this leaves empty."""
        usable = self.take(np.flatnonzero([not scan.flaw for scan in self.scans]))
        if missing := set(range(len(classes))) - set(usable.labels.tolist()):
            flaws = {x.flaw for x in self.take(np.flatnonzero(self.labels == min(missing))).scans}
            raise InputError(
                f"No training scan of the class {classes[min(missing)]} can be used: "
                f"{'; '.join(sorted(flaws))}. octdl inspect lists them."
            )
        return usable

    def joined(self, other: "LabelledScans") -> "LabelledScans":
        units = {level: np.r_[numbers, other.units[level]] for level, numbers in self.units.items()}
        return LabelledScans([*self.scans, *other.scans], np.r_[self.labels, other.labels], units)
