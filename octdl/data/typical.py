"""What a study's scans are like, so that new scans can be converted to that or flagged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from octdl.data.scans import Bscan
from octdl.imaging.intensity import IntensityMap
from octdl.settings import Settings

_MARGIN = 0.25  # of the intensity range


class Typical(Settings):
    """The defaults assume nothing."""

    intensity: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    highest_low: float = 1
    lowest_high: float = 0
    """The extremes of single frames, on the scale of `intensity`."""
    sizes_known: bool = False
    has_ascans: bool | None = None
    always_tissue: bool = False

    @classmethod
    def of(cls, bscans: Sequence[Bscan], originals: pd.DataFrame) -> "Typical":
        if not (filled := [scan for scan in bscans if not scan.is_blank]):
            return cls()
        mapping = IntensityMap.fit((scan.scale, scan.low, scan.high) for scan in filled)
        lows, highs = np.transpose([_extremes(scan, mapping) for scan in filled])
        frames = (volume.measurements() for volume in {scan.stored for scan in filled})
        return cls(
            intensity=mapping.to_json(),
            highest_low=lows.max(),
            lowest_high=highs.min(),
            sizes_known=originals["axial_um"].notna().all().item(),
            has_ascans=filled[0].stored.has_ascans,
            always_tissue=all(
                ((x["quality"]["support"] > 0) | (x["low"] == x["high"])).all() for x in frames
            ),
        )

    def fits_intensity(self, scan: Bscan, mapping: IntensityMap) -> bool:
        """`mapping` is a model's own, for want of the study's."""
        low, high = _extremes(scan, IntensityMap.from_json(self.intensity or mapping.to_json()))
        return (
            -_MARGIN <= low <= self.highest_low + _MARGIN
            and self.lowest_high - _MARGIN <= high <= 1 + _MARGIN
        )


def _extremes(scan: Bscan, mapping: IntensityMap) -> tuple[float, float]:
    low, high = mapping.range_of(scan.scale)
    return (scan.low - low) / (high - low), (scan.high - low) / (high - low)
