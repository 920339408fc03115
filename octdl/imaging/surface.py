"""The tissue surface of a B-scan, by the Otsu rule of Saratxaga et al. (2021)."""

import warnings

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from octdl.imaging.intensity import with_finite_values

SMOOTH_PX = 21
MIN_OBJECT_PX = 500
MEDIAN_PX = 69

_WHITE_SHARE = 0.95  # of full scale; JPEG leaves white padding a little uneven
_PADDING_FRINGE_PX = 3  # the grey edge that rotation and JPEG add to padding
_EIGHT_CONNECTED = np.ones((3, 3), bool)


class NoTissueWarning(UserWarning):
    """A B-scan has nothing large and bright enough to be tissue."""


def find_surface(
    bscan: np.ndarray,
    *,
    smooth_px: int = SMOOTH_PX,
    min_object_px: int = MIN_OBJECT_PX,
    median_px: int = MEDIAN_PX,
) -> np.ndarray:
    """Return the row of the tissue surface in each column of `bscan[depth, width]`.

    A scan without tissue gives row 0 and a `NoTissueWarning`.
    """
    if bscan.ndim != 2:
        raise ValueError(f"Expected one B-scan [depth, width], not an array of shape {bscan.shape}")
    mask = tissue_mask(with_finite_values(bscan), smooth_px, min_object_px)
    if not mask.any():
        warnings.warn("No tissue found: the surface is row 0", NoTissueWarning, stacklevel=2)
    return surface_of(mask, median_px)


def surface_of(mask: np.ndarray, median_px: int) -> np.ndarray:
    """Each column's first true row, interpolated over empty columns and median-filtered."""
    width = mask.shape[1]
    filled = np.flatnonzero(mask.any(axis=0))
    if not filled.size:
        return np.zeros(width, np.int32)
    rows = np.interp(np.arange(width), filled, mask.argmax(axis=0)[filled])
    return ndimage.median_filter(rows.round().astype(np.int32), median_px, mode="nearest")


def tissue_mask(
    bscan: np.ndarray, smooth_px: int, min_object_px: int, opening_px: int = 1
) -> np.ndarray:
    """Objects of at least `min_object_px` pixels above the Otsu threshold, padding aside.

    Averaging `smooth_px` columns first keeps noisy air from joining up into large objects,
    and does not blur the depth of a level surface. An opening removes thin lines.
    """

    def bright_objects(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
        smooth = ndimage.uniform_filter1d(pixels, smooth_px, axis=1)
        bright = valid & (smooth > threshold_otsu(smooth[valid]))
        if opening_px > 1:
            bright = ndimage.grey_opening(bright, (opening_px, opening_px))
        objects, _ = ndimage.label(bright, _EIGHT_CONNECTED)
        large = np.bincount(objects[bright], minlength=1) >= max(min_object_px, 1)
        return large.take(objects)

    padding = white_padding(bscan)
    if padding.any() and not padding.all():
        mask = bright_objects(np.where(padding, bscan.min(), bscan), ~padding)
        if mask.any():  # otherwise what looked like padding is saturated tissue
            return mask
    return bright_objects(bscan, np.ones_like(padding))


def white_padding(bscan: np.ndarray) -> np.ndarray:
    """White regions on the top or bottom edge, as left by shifting or rotating a scan.

    Such padding always holds a corner. A saturated tissue layer reaches only the sides.
    """
    low, high = float(bscan.min()), float(bscan.max())
    if bscan.dtype.kind == "u":
        low, high = 0, max(255, 2 ** int(high).bit_length() - 1)
    white = bscan >= low + _WHITE_SHARE * (high - low)
    if not white[[0, -1]].any():
        return np.zeros_like(white)
    regions, count = ndimage.label(white)
    on_edge = np.zeros(count + 1, bool)
    on_edge[regions[[0, -1]]] = True
    on_edge[0] = False
    return ndimage.maximum_filter(on_edge.take(regions), 2 * _PADDING_FRINGE_PX + 1)
