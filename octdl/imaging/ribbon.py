"""Preprocess B-scans as Garcia-Allende et al. (2011) do, from a ribbon of air at the top."""

from typing import NamedTuple

import numpy as np

from octdl.imaging.otsu import surface_of
from octdl.imaging.rois import flatten

_NOISE_SDS = 0.75
_SURFACE_PERCENTILE = 95


class Tissue(NamedTuple):
    columns: np.ndarray
    """Those free of reflections."""
    surface: np.ndarray
    """The row of each of those columns."""
    noise_level: float


def flattened_tissue(
    bscan: np.ndarray,
    *,
    ribbon_rows: int = 10,
    median_px: int = 15,
    surface: np.ndarray | None = None,
    denoise: bool = True,
) -> np.ndarray:
    """Delete reflections, zero the noise, and return what lies below the surface, flattened.

    The paper's rule finds the surface unless one is given. NaN marks no data in both the scan and
    the result.
    """
    pixels = np.asarray(bscan, np.float32)
    columns, rows, noise_level = find_tissue(pixels, ribbon_rows, median_px, surface)
    flat, _ = flatten(pixels.take(columns, axis=1), rows, len(pixels) - rows.min(), np.nan)
    return np.where(flat < noise_level, 0, flat) if denoise else flat


def find_tissue(
    pixels: np.ndarray, ribbon_rows: int, median_px: int, surface: np.ndarray | None = None
) -> Tissue:
    """Measure the ribbon, which starts below NaN and ends above any `surface` that is given."""
    measured, every = ~np.isnan(pixels), np.arange(pixels.shape[1])
    tops = measured.argmax(axis=0)
    ribbon = flatten(pixels, tops, ribbon_rows, np.nan)[0].astype(np.float64)
    if surface is not None:
        ribbon[tops + np.arange(ribbon_rows)[:, None] >= surface] = np.nan
    if not (has_air := ~np.isnan(ribbon).all(axis=0)).any():
        return Tissue(every, 0 * every if surface is None else surface, 0)
    means = np.nanmean(ribbon[:, has_air], axis=0)
    lower, upper = np.percentile(means, [25, 75])
    reflections = every[has_air][means > upper + 1.5 * (upper - lower)]
    kept = np.setdiff1d(every[measured.any(axis=0)], reflections)
    noise_level = float(np.nanmean(ribbon[:, kept]) + _NOISE_SDS * np.nanstd(ribbon[:, kept]))
    if surface is not None:
        return Tissue(kept, surface[kept], noise_level)

    pixels = pixels.take(kept, axis=1)
    denoised = np.where(pixels >= np.float64(noise_level), pixels, 0)
    # The value just above the percentile splits the pixels identically and is quicker to find.
    rank = -(-(denoised.size - 1) * _SURFACE_PERCENTILE // 100)
    bright = (denoised != 0) & (denoised >= np.partition(denoised.ravel(), rank)[rank])
    return Tissue(kept, surface_of(bright, median_px), noise_level)
