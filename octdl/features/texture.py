"""The texture baselines of Garcia-Allende et al. (2011)."""

import numpy as np
import pandas as pd
from numba import njit
from scipy import fft

from octdl.features.glcm import DIRECTIONS, PROPERTIES, glcm_properties

_RINGS = 4
_CSAC = ("scov", "bvar", "wvar", "sac", "svr", "srac")
_DFT_NAMES = pd.Index(f"dft_ring{ring + 1}" for ring in range(_RINGS))
_CSAC_NAMES = pd.Index(f"csac_{name}" for name in _CSAC)
_SGLDM_NAMES = pd.Index(f"sgldm_{name}" for name in PROPERTIES[:5])
_ROUNDING = 1e-13  # a variance this small against the mean square is float32 rounding


def dft(roi: np.ndarray) -> pd.Series:
    """Compute the share of the Fourier magnitude in each of four square rings, innermost first.

    A transform cannot skip pixels, so rows of padding are dropped and the rest takes the mean.
    """
    shares = np.zeros(_RINGS)
    roi = roi[~np.isnan(roi).all(axis=1)].astype(np.float64)
    if np.nansum(np.abs(roi)):
        magnitude = np.abs(fft.fft2(np.nan_to_num(roi, nan=np.nanmean(roi))))
        shares = np.bincount(rings(roi.shape).ravel(), magnitude.ravel(), _RINGS) / magnitude.sum()
    return pd.Series(shares, _DFT_NAMES)


def rings(shape: tuple[int, ...]) -> np.ndarray:
    """Return the ring index of each Fourier bin. The rings are equally wide in cycles per pixel."""
    down, across = (2 * _RINGS * np.minimum(np.arange(n), n - np.arange(n)) // n for n in shape)
    return np.minimum(np.maximum.outer(down, across), _RINGS - 1)


def csac(roi: np.ndarray) -> pd.Series:
    """Compute centre-symmetric auto-correlation measures, averaged over all full 3×3 windows."""
    return pd.Series(_csac(np.ascontiguousarray(roi, np.float64)), _CSAC_NAMES)


def sgldm(roi: np.ndarray, levels: int = 32) -> pd.Series:
    """Compute five co-occurrence features of values in [0, 1], averaged over four directions."""
    values = glcm_properties(roi[None], levels, np.array(list(DIRECTIONS.values())))[0].mean(axis=0)
    return pd.Series(values[:5], _SGLDM_NAMES)


@njit(cache=True, nogil=True)
def _csac(roi: np.ndarray) -> np.ndarray:
    sums, counts = np.zeros(len(_CSAC)), np.zeros(len(_CSAC))
    ring, ranks = np.empty(8), np.empty(8)  # pixel i is opposite pixel 7 - i
    for row in range(roi.shape[0] - 2):
        for column in range(roi.shape[1] - 2):
            for i in range(8):
                cell = i + (i >= 4)
                ring[i] = roi[row + cell // 3, column + cell % 3]
            mean, between, within = _pair_variances(ring)
            if np.isnan(mean):
                continue
            sums[0] += between - within
            sums[1] += between
            sums[2] += within
            counts[0] += 1
            if between + within > 0:
                for i in range(8):
                    rank = 0
                    for j in range(8):
                        rank += int(ring[j] < ring[i]) + int(ring[j] <= ring[i])
                    ranks[i] = rank  # this is 2 × mean rank - 1, which gives the same SAC
                _, rank_between, rank_within = _pair_variances(ranks)
                sums[3] += (between - within) / (between + within)
                sums[5] += (rank_between - rank_within) / (rank_between + rank_within)
                counts[3] += 1
            if between > _ROUNDING * (mean**2 + within):
                sums[4] += within / between
                counts[4] += 1
    counts[1:3], counts[5] = counts[0], counts[3]
    return sums / np.maximum(counts, 1)


@njit(cache=True, nogil=True, inline="always")
def _pair_variances(ring: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, BVAR and WVAR of four opposite pairs. SCOV is BVAR minus WVAR."""
    offset = between = within = 0.0
    for i in range(8):
        offset += (ring[i] - ring[0]) / 8  # summing differences keeps a constant ring exact
    mean = ring[0] + offset
    for i in range(4):
        between += (ring[i] + ring[7 - i] - 2 * mean) ** 2 / 16
        within += (ring[i] - ring[7 - i]) ** 2 / 16
    return mean, between, within
