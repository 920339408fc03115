"""Moments and summaries. SD divides by N, and kurtosis is 3 for a Gaussian."""

import numpy as np
from numba import njit

STATISTICS = ("mean", "sd", "variance", "skewness", "median", "kurtosis", "min", "mode", "max")
SUMMARIES = (*STATISTICS, "iqr")

_MODE_BINS = 32
_ROUNDING = 1e-12  # values this close, relative to their size, are one value


@njit(cache=True, nogil=True)
def moments(ordered: np.ndarray, counts: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean, SD, skewness and kurtosis of sorted values that occur `counts` times."""
    low, high = float(ordered[0]), float(ordered[-1])
    if high - low <= _ROUNDING * max(abs(low), abs(high)):
        return low, 0.0, 0.0, 0.0
    total = mean = m2 = m3 = m4 = 0.0
    for i in range(len(ordered)):
        total += counts[i]
        mean += counts[i] * ordered[i]
    mean /= total
    for i in range(len(ordered)):
        deviation = (ordered[i] - mean) / (high - low)  # scaling keeps the powers from underflowing
        square = counts[i] / total * deviation**2
        m2 += square
        m3 += square * deviation
        m4 += square * deviation**2
    return mean, np.sqrt(m2) * (high - low), m3 / m2**1.5, m4 / m2**2


def summarise(rows: np.ndarray) -> np.ndarray:
    """Return the `SUMMARIES` of each row. The mode is the centre of the fullest of 32 bins."""
    return _summarise_sorted(np.sort(np.ascontiguousarray(rows, np.float64), axis=1))


@njit(cache=True, nogil=True)
def _summarise_sorted(rows: np.ndarray) -> np.ndarray:
    summaries = np.empty((len(rows), len(SUMMARIES)))
    ones, bins = np.ones(rows.shape[1], np.int64), np.empty(_MODE_BINS, np.int64)
    for index in range(len(rows)):
        row = rows[index]
        mean, sd, skewness, kurtosis = moments(row, ones)
        low, high, mode = row[0], row[-1], row[0]
        if sd > 0:
            bins[:] = 0
            for value in row:
                bins[min(int((value - low) / (high - low) * _MODE_BINS), _MODE_BINS - 1)] += 1
            mode += (bins.argmax() + 0.5) * (high - low) / _MODE_BINS
        median, iqr = _quantile(row, 0.5), _quantile(row, 0.75) - _quantile(row, 0.25)
        summaries[index] = mean, sd, sd**2, skewness, median, kurtosis, low, mode, high, iqr
    return summaries


@njit(cache=True, nogil=True)
def _quantile(ordered: np.ndarray, share: float) -> float:
    position = share * (len(ordered) - 1)
    below = int(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (position - below) * (ordered[above] - ordered[below])


def separability(features: np.ndarray, labels: np.ndarray) -> float:
    """Return J, the trace of the between-class scatter over that of the within-class scatter."""
    features, labels = np.asarray(features, np.float64), np.asarray(labels)
    within = sum(
        np.mean(labels == label) * features[labels == label].var(axis=0).sum()
        for label in np.unique(labels)
    )
    between = max(features.var(axis=0).sum() - within, 0)
    return float(between / max(within, np.finfo(np.float32).tiny))
