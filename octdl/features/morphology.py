"""The morphological features of Garcia-Allende et al. (2011)."""

import numpy as np
import pandas as pd

from octdl.features.statistics import moments

_PER_REGION = ("mean", "sd", "skewness", "kurtosis", "area")
_MAX_ITERATIONS = 300


def morphology(image: np.ndarray, regions: int = 2, scan_area_px: int | None = None) -> pd.Series:
    """Compute the moments and relative area of each k-means intensity region, brightest first.

    In one dimension a region is a run of the sorted distinct values, so an iteration costs a
    binary search rather than a pass over the pixels. An empty region gives zeros. Areas are
    shares of `scan_area_px`, or without it of the image's pixels that are not NaN.
    """
    values, counts = np.unique(image[~np.isnan(image)], return_counts=True)
    values = values.astype(np.float64)
    features = np.zeros((regions, len(_PER_REGION)))
    if len(values):
        edges = _kmeans_edges(values, counts, regions)
        runs = [slice(*edges[i : i + 2]) for i in range(regions) if edges[i] < edges[i + 1]]
        for row, run in zip(features, reversed(runs), strict=False):
            row[:] = (
                *moments(values[run], counts[run]),
                counts[run].sum() / (scan_area_px or counts.sum()),
            )
    names = [f"region{region + 1}_{name}" for region in range(regions) for name in _PER_REGION]
    return pd.Series(features.ravel(), names)


def _kmeans_edges(values: np.ndarray, counts: np.ndarray, regions: int) -> np.ndarray:
    """Run k-means and return the boundaries of its regions as indices into sorted `values`."""
    pixels_before = np.append(0, counts.cumsum())
    sum_before = np.append(0, (values * counts).cumsum())
    ranks = (pixels_before[-1] - 1) * (2 * np.arange(regions) + 1) / (2 * regions)
    below = values[pixels_before.searchsorted(np.floor(ranks), "right") - 1]
    above = values[pixels_before.searchsorted(np.ceil(ranks), "right") - 1]
    centres, edges = below + (above - below) * (ranks % 1), np.empty(0, int)
    for _ in range(_MAX_ITERATIONS):
        previous, inner = edges, values.searchsorted((centres[1:] + centres[:-1]) / 2, "right")
        edges = np.concatenate([[0], inner, [len(values)]])
        if np.array_equal(edges, previous):
            break
        sizes = np.diff(pixels_before[edges])
        np.divide(np.diff(sum_before[edges]), sizes, out=centres, where=sizes > 0)
    return edges
