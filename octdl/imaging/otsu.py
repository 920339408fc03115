"""Find the tissue surface by the Otsu rule of Saratxaga et al. (2021), as the paper presets do."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from octdl.imaging.padding import white_padding

_EIGHT_CONNECTED = np.ones((3, 3), bool)


def surface_of(mask: np.ndarray, median_px: int) -> np.ndarray:
    """Return each column's first true row, interpolated over empty columns and median-filtered."""
    width = mask.shape[1]
    filled = np.flatnonzero(mask.any(axis=0))
    if not filled.size:
        return np.zeros(width, np.int32)
    rows = np.interp(np.arange(width), filled, mask.argmax(axis=0)[filled])
    return ndimage.median_filter(rows.round().astype(np.int32), median_px, mode="nearest")


def tissue_mask(
    bscan: np.ndarray, smooth_px: int, min_object_px: int, opening_px: int = 1
) -> np.ndarray:
    """Mask the objects of at least `min_object_px` above the Otsu threshold, ignoring padding.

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
