"""The five features of Luo et al. (2019)."""

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

NAMES = ("S1", "S2", "S3", "S4", "S5")
BAND_ROWS = 100
AXIAL_UM = 12.0

LINES = np.array([19, 39, 59])  # these are the paper's L20, L40 and L60, which count from 1
LINE_WEIGHTS = np.array([0.25, 0.5, 0.25])


def contours(band: np.ndarray, window_px: int = 15) -> pd.Series:
    """Compute S1 to S5 from the 100 flattened rows below the surface, at 12 µm per row."""
    band = np.asarray(band[:BAND_ROWS], np.float64)
    band = np.pad(band, ((0, BAND_ROWS - len(band)), (0, 0)), constant_values=np.nan)
    valid = ~np.isnan(band)
    # Scaling the mean gives each column's sum, undisturbed by how much of it is padding.
    sums = BAND_ROWS * np.nanmean(band[:, valid.any(axis=0)], axis=0)
    lines = _lines_in(band)
    values = (
        _sd(band),
        _mean_local_sd(band, valid, window_px),
        _sd(lines[1]),
        _sd(LINE_WEIGHTS @ lines),
        _sd(sums),
    )
    return pd.Series(values, NAMES)


def _lines_in(band: np.ndarray) -> np.ndarray:
    """Return the three lines, lifted in proportion if most of the last lies below the frame."""
    known = (~np.isnan(band)).sum(axis=1)
    deepest = np.flatnonzero(2 * known >= known.max())[-1]
    return band[np.round(LINES * min(deepest / LINES[-1], 1)).astype(int)]


def _sd(values: np.ndarray) -> float:
    values = values[~np.isnan(values)]
    return float(values.std()) if values.size else 0.0


def _mean_local_sd(band: np.ndarray, valid: np.ndarray, window_px: int) -> float:
    """Average the local SD of MATLAB's `stdfilt`, which divides by N - 1 and mirrors edges."""
    if not valid.any():
        return 0.0
    centred = np.where(valid, band - band[valid].mean(), 0)
    count, first, second = (
        uniform_filter(x, window_px, mode="reflect")[valid] * window_px**2
        for x in (valid.astype(np.float64), centred, centred**2)
    )
    variance = (second - first**2 / count) / np.maximum(count - 1, 1)
    return float(np.sqrt(np.maximum(variance, 0)).mean())
