"""A band of tissue that follows the surface, in tiles, and how to size it for some scans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from pydantic import Field

from octdl.data.layouts import Layout, Side
from octdl.data.scans.bscan import Bscan
from octdl.files import digest_of_value
from octdl.imaging import rois
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.outlines import Line, along, below
from octdl.imaging.rois import Roi
from octdl.settings import Settings

_AIR_SHARE = 1 / 8  # of the band's depth, so that what rises above the surface's trend stays in
_FAINT = 0.15  # of the way from the noise to the brightest depth
_DEPTHS_PX = np.outer(2 ** np.arange(4, 12), [2, 3]).ravel()  # coarse, so that folds agree
_MIN_LAST_TILE = 0.05  # of a tile's width. Fewer leftover columns are not worth another tile
_UNLIKE, _FEW = 0.2, 0.1  # widths vary if more than a tenth are a fifth off the median
_SAMPLED_SCANS = 128
_MAX_TILES = 256

_TileCount = Annotated[int, Field(ge=0, le=_MAX_TILES)]


class View(NamedTuple):
    """How another acquisition of the same tissue might have looked. Attenuation is left alone."""

    flip: bool = False
    width: float = 1
    depth: float = 1
    tilt: float = 0
    """From the tile's middle to its edge, as a share of its depth. So is `drop`."""
    drop: float = 0
    gain: float = 1
    gamma: float = 1


# Exported models depend on these very numbers.
VIEWS = (
    View(),
    View(flip=True),
    View(False, 0.85, 1.08, 0.04, -0.02, 1.15, 1.10),
    View(True, 1.15, 0.92, 0.03, 0.02, 0.87, 0.88),
    View(False, 1.10, 1.05, -0.05, 0.03, 1.08, 0.85),
    View(True, 0.90, 0.95, -0.02, -0.03, 0.92, 1.15),
)


class OpenBand(Settings):
    """A `Band` whose nulls are still to be planned."""

    depth_px: Side | None
    width_px: Side | None
    tiles: _TileCount | None

    def candidates(self, scans: Sequence[Bscan]) -> list["Band"]:
        """As deep as the signal reaches, and twice as wide unless the scans are narrower.

        Scans of several widths may show more tissue or the same tissue in more columns. Then
        there is a candidate for each reading.
        """
        if not (depth_px := self.depth_px):
            wanted = _signal_depth_px(_sample(scans)) / (1 - _AIR_SHARE)
            depth_px = int(_DEPTHS_PX[_DEPTHS_PX[:-1].searchsorted(wanted)])
        widths = np.array([scan.width for scan in scans])
        usual = int(np.quantile(widths, 0.5, method="lower"))
        width_px, counts = self.width_px or min(2 * depth_px, usual, 8192), [self.tiles or 0]
        if self.tiles is None and np.mean(abs(np.log(widths / usual)) > _UNLIKE) > _FEW:
            counts.append(int(np.clip(round(usual / width_px), 1, _MAX_TILES)))
        return [Band(depth_px=depth_px, width_px=width_px, tiles=count) for count in counts]


class Band(Layout):
    """Tiles across the whole B-scan."""

    depth_px: Side
    width_px: Side
    tiles: _TileCount
    """That many equal parts. With 0, as many of `width_px` as it takes, and they may overlap."""

    def tile_count(self, scan: Bscan) -> int:
        return self.tiles or max(ceil(scan.width / self.width_px - _MIN_LAST_TILE), 1)

    def fixed(self, scan: Bscan, black: float) -> list[Roi]:
        count = self.tile_count(scan)
        width = ceil(scan.width / count) if self.tiles else self.width_px
        spare = max(scan.width - width, 0)
        lefts = np.linspace(0, spare, count) if count > 1 else [spare / 2]
        return [Roi(0, round(left), self.depth_px, width) for left in lefts]

    def views(self, scan: Bscan, limits: tuple[float, float], count: int) -> Iterator[np.ndarray]:
        """The first `count` of `VIEWS`, each as float32 `[tile, row, column]` in stored units."""
        low, high = limits
        pixels, tiles = _with_padding_as(low, scan), self.fixed(scan, low)
        trends = [_trend(scan, tile) for tile in tiles]
        for view in VIEWS[:count]:
            cut = np.stack([_cut(pixels, *x, view, low) for x in zip(tiles, trends, strict=True)])
            if (view.gain, view.gamma) != (1, 1):
                shares = ((cut - low) / (high - low)).clip(0)
                cut = low + (high - low) * view.gain * shares**view.gamma
            yield cut

    def outline(self, scan: Bscan, roi: Roi) -> Line:
        columns = np.arange(roi.left, min(roi.left + roi.width, scan.width))
        rows = _trend(scan, roi)(columns) - _AIR_SHARE * roi.height
        return below(along(rows.round().astype(int), columns), roi.height)


def _trend(scan: Bscan, tile: Roi) -> Polynomial:
    """A parabola takes out tilt and curvature, and leaves the shape of a lesion."""
    rows = scan.surface()[tile.left : tile.left + tile.width]
    columns, span = tile.left + np.arange(len(rows)), [tile.left, tile.left + len(rows)]
    return Polynomial.fit(columns, rows, min(len(rows) - 1, 2), domain=span)


def _cut(pixels: np.ndarray, tile: Roi, trend: Polynomial, view: View, black: float) -> np.ndarray:
    """Past the tile's own columns, it is mirrored."""
    width, depth = max(round(tile.width * view.width), 1), max(round(tile.height * view.depth), 1)
    own = min(tile.width, pixels.shape[1] - tile.left)
    folded = (np.arange(width) - (width - own) // 2) % (2 * own)
    columns = tile.left + np.minimum(folded, 2 * own - 1 - folded)
    shares = view.drop - _AIR_SHARE + view.tilt * np.linspace(-1, 1, width)
    # The offset keeps a level surface off whole numbers, where rounding would be a matter of luck.
    tops = np.floor(trend(columns) + shares * depth + 0.5001).astype(int)
    flat, _ = rois.flatten(pixels[:, columns], tops, depth, black)
    return flat[:, ::-1] if view.flip else flat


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


def hash_keys(scans: Sequence[Bscan]) -> np.ndarray:
    """A random number for each scan, which is the same in every fold and study."""
    return np.array([int(digest_of_value(scan.source)[:15], 16) for scan in scans])


def _sample(scans: Sequence[Bscan]) -> list[Bscan]:
    return [scans[row] for row in hash_keys(scans).argsort()[:_SAMPLED_SCANS]]


def _with_padding_as(value: float, scan: Bscan) -> np.ndarray:
    return np.where(scan.padding(), np.float32(value), scan.pixels().astype(np.float32))


def _signal_depth_px(scans: Sequence[Bscan]) -> int:
    """How far below the surface the typical scan fades into noise, or ends."""
    profiles = []
    for scan in scans:
        pixels = (_with_padding_as(np.nan, scan)[:, ::4] - scan.low) / (scan.high - scan.low or 1)
        flat, _ = rois.flatten(pixels, scan.surface()[::4], len(pixels), np.nan)
        profiles.append(pd.Series(_mean_if_mostly_known(flat)))
    profile = _mean_if_mostly_known(pd.concat(profiles, axis=1).to_numpy())
    if not (known := profile[~np.isnan(profile)]).size:
        return 1
    return int(np.flatnonzero(profile >= known.min() + _FAINT * np.ptp(known))[-1]) + 1


def _mean_if_mostly_known(rows: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(rows)).sum(axis=1)
    return np.nansum(rows, axis=1) / np.where(2 * counts >= rows.shape[1], counts, np.nan)
