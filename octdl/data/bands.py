"""A band of tissue that follows the surface, in tiles, and how to size it for some scans."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Self

import numpy as np
import pandas as pd

from octdl.data.layouts import Layout, Side
from octdl.data.scans import Bscan
from octdl.files import digest_of_value
from octdl.imaging import rois
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Line, along, below
from octdl.imaging.rois import Roi

_AIR_SHARE = 1 / 8  # of the band's depth, so that what rises above the surface's trend stays in
_FAINT = 0.15  # of the way from the noise to the brightest depth
_DEPTHS_PX = np.outer(2 ** np.arange(4, 12), [2, 3]).ravel()  # coarse, so that folds agree
_LEAST_LAST_TILE = 0.05  # of a tile's width. Fewer leftover columns are not worth another tile
_SAMPLED_SCANS = 128


class Band(Layout):
    """Tiles of one size across the whole B-scan. They overlap rather than change the scale."""

    depth_px: Side
    width_px: Side

    @classmethod
    def planned(cls, scans: Sequence[Bscan], depth_px: int | None, width_px: int | None) -> Self:
        """As deep as the signal reaches, and twice as wide unless the scans are narrower."""
        if not depth_px:
            wanted = _signal_depth_px(_sample(scans)) / (1 - _AIR_SHARE)
            depth_px = int(_DEPTHS_PX[_DEPTHS_PX[:-1].searchsorted(wanted)])
        usual = np.quantile([scan.width for scan in scans], 0.5, method="lower")
        return cls(depth_px=depth_px, width_px=width_px or min(2 * depth_px, int(usual), 8192))

    def tile_count(self, scan: Bscan) -> int:
        return max(ceil(scan.width / self.width_px - _LEAST_LAST_TILE), 1)

    def fixed(self, scan: Bscan, black: float) -> list[Roi]:
        spare, count = max(scan.width - self.width_px, 0), self.tile_count(scan)
        lefts = np.linspace(0, spare, count) if count > 1 else [spare / 2]
        return [Roi(0, round(left), self.depth_px, self.width_px) for left in lefts]

    def cut(self, scan: Bscan, roi: Roi, black: float) -> np.ndarray:
        pixels = _with_padding_as(black, scan)[:, roi.left : roi.left + roi.width]
        flat, _ = rois.flatten(pixels, self._top_rows(scan, roi), roi.height, black)
        return rois.cut(flat, roi._replace(left=0), black)

    def outline(self, scan: Bscan, roi: Roi) -> Line:
        rows = self._top_rows(scan, roi)
        return below(along(rows, roi.left + np.arange(len(rows))), roi.height)

    def _top_rows(self, scan: Bscan, roi: Roi) -> np.ndarray:
        """A parabola takes out tilt and curvature, and leaves the shape of a lesion."""
        surface = scan.surface()[roi.left : roi.left + roi.width]
        powers = np.vander(np.linspace(-1, 1, len(surface)), 3)
        trend = powers @ np.linalg.lstsq(powers, surface)[0]
        # The offset keeps a level surface off the halves, where rounding would be a matter of luck.
        return np.floor(trend - _AIR_SHARE * roi.height + 0.5001).astype(int)


def bulk_intensities(scans: Sequence[Bscan]) -> IntensityMap:
    """Round ranges that hold nearly all pixels. A few glints do not leave the tissue dark."""
    by_scale = defaultdict(list)
    for scan in scans:
        by_scale[scan.scale].append(scan)
    ranges = {}
    for scale, own in by_scale.items():
        each = [np.percentile(scan.pixels()[::2, ::4], [1, 99.9]) for scan in _sample(own)]
        low, high = np.median(each, axis=0).tolist()
        ranges[scale] = (low, high) if low < high else (own[0].low, own[0].high)
    return IntensityMap(ranges).rounded()


def lots(scans: Sequence[Bscan]) -> np.ndarray:
    """A random number for each scan, which is the same in every fold and study."""
    return np.array([int(digest_of_value(scan.source)[:15], 16) for scan in scans])


def _sample(scans: Sequence[Bscan]) -> list[Bscan]:
    return [scans[row] for row in lots(scans).argsort()[:_SAMPLED_SCANS]]


def _with_padding_as(value: float, scan: Bscan) -> np.ndarray:
    return np.where(scan.padding(), np.float32(value), scan.pixels().astype(np.float32))


def _signal_depth_px(scans: Sequence[Bscan]) -> int:
    """How far below the surface the typical scan fades into noise, or ends."""
    profiles = []
    for scan in scans:
        pixels = (_with_padding_as(np.nan, scan)[:, ::4] - scan.low) / (scan.high - scan.low or 1)
        flat, _ = rois.flatten(pixels, scan.surface()[::4], len(pixels), np.nan)
        profiles.append(_mean_if_mostly_known(flat))
    profile = _mean_if_mostly_known(pd.DataFrame(profiles).to_numpy().T)
    if not (known := profile[~np.isnan(profile)]).size:
        return 1
    return int(np.flatnonzero(profile >= known.min() + _FAINT * np.ptp(known))[-1]) + 1


def _mean_if_mostly_known(rows: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(rows)).sum(axis=1)
    return np.nansum(rows, axis=1) / np.where(2 * counts >= rows.shape[1], counts, np.nan)
