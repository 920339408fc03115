"""What a study's scans are like, and which scans are too unlike them to be used."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from octdl.data.scans.bscan import NO_TISSUE, OTHER_SCALE, Bscan, sample_of
from octdl.data.scans.consoles import MarksByScanner
from octdl.imaging.intensity import IntensityMap, usual_extremes
from octdl.imaging.marks import Marks
from octdl.settings import Settings

_MARGIN = 0.25  # of the intensity range
_MAX_GAIN = 2.5  # two bits more or less make a factor of 4
_MAX_DIMMING = 8  # of 8-bit pixels, which are no other bit depth in disguise
_BRIGHTEST_AIR = 0.6  # of the intensity range

IntensityRule = Literal["extremes", "percentiles"]


def fit_intensity(scans: Sequence[Bscan], rule: IntensityRule) -> IntensityMap:
    """Find the values that stand for black and white, for each scanner and pixel type.

    `extremes` takes the scans' lowest and highest values. `percentiles` takes round numbers around
    the 1st and 99.9th, so that a few glints do not leave the tissue dark.
    """
    if rule == "extremes":
        return IntensityMap.fit((scan.scale, scan.low, scan.high) for scan in scans)
    ranges = {}
    for scale in dict.fromkeys(scan.scale for scan in scans):
        group = [scan for scan in scans if scan.scale == scale]
        each = [np.percentile(scan.pixels()[::2, ::4], [1, 99.9]) for scan in sample_of(group)]
        low, high = np.median(each, axis=0).tolist()
        ranges[scale] = (low, high) if low < high else (group[0].low, group[0].high)
    return IntensityMap(ranges).rounded()


class ScanProfile(Settings):
    """What a study's scans have in common. Its defaults accept any scan."""

    intensity: dict[str, tuple[float, float]] = {}
    highest_low: float = 1
    lowest_high: float = 0
    """`highest_low` and `lowest_high` are extremes of single frames, on a scale of 0 to 1."""
    sizes_known: bool = False
    has_ascans: bool | None = None
    always_tissue: bool = False
    """Whether all frames in use show tissue, so that a frame without any is air."""
    clips_hot_pixels: bool = False
    marks: dict[str, list[Marks]] = {}
    """By scanner."""

    @classmethod
    def of_intensities(cls, bscans: Sequence[Bscan]) -> "ScanProfile":
        if not (usable := [scan for scan in bscans if not scan.flaw]):
            return cls()
        mapping = fit_intensity(usable, "extremes")
        lows, highs = usual_extremes(*np.transpose([_extremes(x, mapping) for x in usable]))
        return cls(intensity=mapping.to_json(), highest_low=lows.max(), lowest_high=highs.min())

    @classmethod
    def of(
        cls, bscans: Sequence[Bscan], originals: pd.DataFrame, marks: MarksByScanner
    ) -> "ScanProfile":
        usable = [scan for scan in bscans if not scan.flaw]
        is_air = {x: x.measurements()["is_air"].copy() for x in {scan.stored for scan in usable}}
        typical = cls.of_intensities(bscans)
        empty = (scan for scan in usable if is_air[scan.stored][scan.frame])
        others = {
            "sizes_known": originals["axial_um"].notna().all().item(),
            "has_ascans": bscans[0].stored.has_ascans,
            "always_tissue": not any(map(typical.is_dark, empty)),
            "clips_hot_pixels": True,
            "marks": marks,
        }
        return typical.model_copy(update=others)

    @cached_property
    def mapping(self) -> IntensityMap:
        return IntensityMap.from_json(self.intensity)

    def is_dark(self, scan: Bscan) -> bool:
        """Tissue that fills the frame has no surface either, but is brighter than air."""
        low, high = self.mapping.range_of(scan.scale)
        median = np.median(scan.volume.pixels()[scan.frame])
        return bool(median < low + _BRIGHTEST_AIR * (high - low))

    def fits_intensity(self, scan: Bscan) -> bool:
        low, high = _extremes(scan, self.mapping)
        return (
            -_MARGIN <= low <= self.highest_low + _MARGIN
            and self.lowest_high - _MARGIN <= high <= 1 + _MARGIN
        )

    def is_on_another_scale(self, scan: Bscan) -> bool:
        """Whether its values are as far off as 12 bits are from 16, or 0 to 1 from decibels."""
        low, high = _extremes(scan, self.mapping)
        if high < 0 or low > 1:
            return True
        if _MAX_GAIN * (high - low) < (span := self.lowest_high - self.highest_low):
            return scan.volume.pixels().itemsize > 1 or _MAX_DIMMING * (high - low) < span
        if high <= _MAX_GAIN and low >= 1 - _MAX_GAIN:
            return False
        # A glint may reach that far, but not a hundredth of the pixels.
        bulk = np.percentile(scan.volume.pixels()[scan.frame], [1, 99]).tolist()
        low, high = _extremes(replace(scan, low=bulk[0], high=bulk[1]), self.mapping)
        return high > _MAX_GAIN / 2 or low < 1 - _MAX_GAIN


def with_unusable_marked(bscans: list[Bscan], scans: pd.DataFrame) -> list[Bscan]:
    """Settle each B-scan's `flaw` in view of the others. `scans` has their patients and labels.

    If many patients of some class have no frame with a surface, such frames are not air but tissue
    that fills the frame, or else air is a class.
    """
    is_air = pd.Series([scan.flaw == NO_TISSUE for scan in bscans], scans.index)
    only_air = is_air.groupby([scans["label"], scans["patient"]]).all().groupby("label")
    if (only_air.sum() > 1 + only_air.size() / 4).any():
        bscans = [replace(x, flaw="") if x.flaw == NO_TISSUE else x for x in bscans]
    return with_intensity_flaws(bscans, ScanProfile.of_intensities(bscans))


def with_intensity_flaws(bscans: Sequence[Bscan], typical: ScanProfile) -> list[Bscan]:
    """Mark the scans on another scale, and clear `NO_TISSUE` from those too bright to be air."""

    def marked(scan: Bscan) -> Bscan:
        if scan.flaw == NO_TISSUE and not typical.is_dark(scan):
            scan = replace(scan, flaw="")
        is_foreign = not scan.flaw and typical.is_on_another_scale(scan)
        return replace(scan, flaw=OTHER_SCALE) if is_foreign else scan

    return list(map(marked, bscans)) if typical.intensity else list(bscans)


def _extremes(scan: Bscan, mapping: IntensityMap) -> tuple[float, float]:
    low, high = mapping.range_of(scan.scale)
    return (scan.low - low) / (high - low), (scan.high - low) / (high - low)
