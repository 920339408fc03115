"""From a label table's row to B-scans of one pixel size, for training and scoring alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from octdl.data.labels.source import SIZES
from octdl.data.scans.bscan import BLANK, NO_TISSUE, Bscan, MemoryVolume
from octdl.data.scans.store import StoredVolume
from octdl.errors import InputError
from octdl.io.volume import Volume

_SAME_SIZE = 0.02  # pixel sizes this close are left as they are
_MAX_ZOOM = 10


def pixel_um_of(row: Mapping[str, Any], scan: Volume | StoredVolume) -> list[float]:
    """Return the axial and lateral size, or NaN. The label table's overrides the file's."""
    return [row[name] or getattr(scan, name) or np.nan for name in SIZES]


@dataclass(frozen=True)
class Geometry:
    """What a row's frames become at the common pixel size."""

    shape: tuple[int, int]
    columns: slice
    pixel_um: tuple[float | None, float | None]
    is_resampled: bool

    @classmethod
    def of(
        cls,
        row: Mapping[str, Any],
        shape: Sequence[int],
        sizes_um: Sequence[float],
        common_um: Sequence[float | None],
    ) -> "Geometry":
        """Work it out for frames of `shape`. An axis of unknown size is not resampled."""
        pairs = zip(sizes_um, common_um, strict=True)
        zooms = [x / y if y and abs(x / y - 1) > _SAME_SIZE else 1 for x, y in pairs]
        if max(*zooms, 1 / min(zooms)) > _MAX_ZOOM:
            raise InputError(
                f"The pixel size of {row['path']} is over {_MAX_ZOOM} times off the common "
                f"{list(common_um)} µm. Correct it, or set data.resample=false."
            )
        depth, width = (max(round(side * x), 1) for side, x in zip(shape, zooms, strict=True))
        start = min(round(row["first_column"] * (zoom := width / shape[1])), width - 1)
        columns = slice(start, max(round((row["last_column"] + 1) * zoom), start + 1))
        sizes = np.divide(sizes_um, zooms).tolist()
        axial_um, lateral_um = (None if np.isnan(x) else round(x, 6) for x in sizes)
        return cls((depth, width), columns, (axial_um, lateral_um), zooms != [1, 1])

    def bscans(
        self, volume: StoredVolume | MemoryVolume, frames: slice, scanner: str
    ) -> list[Bscan]:
        """Return some frames of a volume that has this shape."""
        bscans = []
        for frame, (low, high, is_air) in list(enumerate(volume.extremes()))[frames]:
            flaw = BLANK if low == high else NO_TISSUE if is_air else ""
            bscans.append(
                Bscan(volume, frame, self.columns, *self.pixel_um, scanner, low, high, flaw)
            )
        return bscans
