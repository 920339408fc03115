"""Preprocess B-scans as Garcia-Allende et al. (2011) do, from a ribbon of air at the top."""

import numpy as np

from octdl.imaging.otsu import surface_of
from octdl.imaging.rois import flatten

_NOISE_SDS = 0.75
_SURFACE_PERCENTILE = 95


def flattened_tissue(
    bscan: np.ndarray, *, ribbon_rows: int = 10, median_px: int = 15
) -> np.ndarray:
    """Delete reflections, find the surface, and return what lies below it, flattened.

    NaN marks no data in both the scan and the result.
    """
    pixels = np.asarray(bscan, np.float32)
    columns, surface = ribbon_surface(pixels, ribbon_rows, median_px)
    return flatten(pixels.take(columns, axis=1), surface, len(pixels) - surface.min(), np.nan)[0]


def ribbon_surface(
    pixels: np.ndarray, ribbon_rows: int, median_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns free of reflections and their surface. The ribbon starts below NaN."""
    measured = ~np.isnan(pixels)
    if not measured.any():
        return np.arange(pixels.shape[1]), np.zeros(pixels.shape[1], int)
    ribbon, _ = flatten(pixels, measured.argmax(axis=0), ribbon_rows, np.nan)
    kept = np.flatnonzero(measured.any(axis=0))
    means = np.nanmean(ribbon[:, kept], axis=0, dtype=np.float64)
    lower, upper = np.percentile(means, [25, 75])
    kept = kept[means <= upper + 1.5 * (upper - lower)]
    pixels, ribbon = pixels.take(kept, axis=1), ribbon[:, kept].astype(np.float64)

    noise_level = np.nanmean(ribbon) + _NOISE_SDS * np.nanstd(ribbon)
    denoised = np.where(pixels >= noise_level, pixels, 0)
    # The value just above the percentile splits the pixels identically and is quicker to find.
    rank = -(-(denoised.size - 1) * _SURFACE_PERCENTILE // 100)
    bright = (denoised != 0) & (denoised >= np.partition(denoised.ravel(), rank)[rank])
    return kept, surface_of(bright, median_px)
