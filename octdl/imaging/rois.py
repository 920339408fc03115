"""Placing regions of interest on a B-scan, and cutting them out."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numba import njit

_FOCUS_ROWS = 64  # below the surface, where the speckle stands above the noise


class Roi(NamedTuple):
    """A rectangle of whole pixels. It may reach past the bottom and right of its B-scan."""

    top: int
    left: int
    height: int
    width: int


def window(surface: np.ndarray, depth_px: int, width_px: int, position: float) -> Roi:
    """The window that hangs from the surface, `position` in [0, 1) of the way across the scan."""
    left = int(position * (max(len(surface) - width_px, 0) + 1))
    rows = surface[left : left + width_px]
    return Roi(max(int(rows.min()), highest_useful_top(rows, depth_px)), left, depth_px, width_px)


def highest_useful_top(surface: np.ndarray, depth_px: int) -> int:
    """The highest top row that leaves half of the columns at least half filled with tissue."""
    return max(int(np.median(surface)) - depth_px // 2, 0)


def strips(
    bscan: np.ndarray, count: int, top: int, depth_px: int, min_brightness: float, black: float
) -> list[Roi]:
    """Equal vertical strips, less those no brighter than `min_brightness` times their mean.

    Brightness is measured above the value `black`. Leftover columns on the right are unused.
    """
    width = bscan.shape[1] // count
    band = bscan[top : top + depth_px, : count * width]
    if not band.size:
        return []
    means = band.mean(axis=0, dtype=np.float64).reshape(count, width).mean(axis=1) - black
    kept = np.flatnonzero(means > min_brightness * means.mean())
    return [Roi(top, int(strip) * width, len(band), width) for strip in kept]


def in_focus(
    bscan: np.ndarray, surface: np.ndarray, strips: list[Roi], min_sharpness: float
) -> list[Roi]:
    """Keep the strips whose sharpness is at least `min_sharpness` times that of the median strip.

    Defocus widens speckle across the beam, but not along it. So sharpness is the mean difference
    between neighbouring columns over that between neighbouring rows, just under the surface.
    """
    pixels = bscan.astype(np.float32)
    across, down = (
        flatten(abs(np.diff(pixels, axis=axis, append=np.nan)), surface, _FOCUS_ROWS, np.nan)[0]
        for axis in (1, 0)
    )
    columns = (slice(roi.left, roi.left + roi.width) for roi in strips)
    sharpness = [np.nansum(across[:, x]) / (np.nansum(down[:, x]) or 1) for x in columns]
    kept = np.array(sharpness) >= min_sharpness * np.median(sharpness)
    return list(compress(strips, kept))


def cut(bscan: np.ndarray, roi: Roi, black: float) -> np.ndarray:
    """The ROI's pixels. A short scan is padded with `black`, a narrow one by mirroring."""
    pixels = bscan[roi.top : roi.top + roi.height, roi.left : roi.left + roi.width]
    if missing := roi.width - pixels.shape[1]:
        pixels = np.pad(pixels, ((0, 0), (0, missing)), mode="symmetric")
    if missing := roi.height - pixels.shape[0]:
        pixels = np.pad(pixels, ((0, missing), (0, 0)), constant_values=black)
    return pixels


def flatten(
    bscan: np.ndarray, surface: np.ndarray, depth_px: int, black: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `depth_px` rows from each column's surface down, and which of them lie in the scan."""
    tops = np.broadcast_to(surface, bscan.shape[1]).astype(np.int64, casting="same_kind")
    pixels = np.empty((depth_px, len(tops)), bscan.dtype.name)
    pixels[:] = black  # unlike np.full, this refuses NaN for integers
    valid = np.zeros(pixels.shape, bool)
    _copy_shifted(np.ascontiguousarray(bscan, pixels.dtype), tops, pixels, valid)
    return pixels, valid


@njit(cache=True, nogil=True)
def _copy_shifted(bscan: np.ndarray, tops: np.ndarray, flat: np.ndarray, valid: np.ndarray) -> None:
    for row in range(len(flat)):
        for column in range(len(tops)):
            source = tops[column] + row
            if 0 <= source < len(bscan):
                flat[row, column], valid[row, column] = bscan[source, column], True
