"""Grey-level co-occurrence matrices, symmetric and summing to 1."""

import numpy as np
from numba import njit

PROPERTIES = ("energy", "entropy", "correlation", "homogeneity", "inertia", "matlab_homogeneity")
DIRECTIONS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}
"""Each angle in degrees maps to its step in rows and columns."""


def glcm_properties(images: np.ndarray, levels: int, offsets: np.ndarray) -> np.ndarray:
    """Return `PROPERTIES` as `[image, offset, property]`, quantising [0, 1] into `levels`."""
    quantised = np.nan_to_num(np.clip(images * levels, 0, levels - 1), nan=-1).astype(np.int16)
    return _properties(np.ascontiguousarray(quantised), levels, np.asarray(offsets, np.int64))


@njit(cache=True, nogil=True)
def cooccurrences(image: np.ndarray, down: int, right: int, counts: np.ndarray) -> None:
    """Fill `counts` with the pairs of levels at that offset, both ways. Level -1 is skipped."""
    counts[:] = 0
    rows, columns = image.shape
    for row in range(max(-down, 0), min(rows - down, rows)):
        for column in range(max(-right, 0), min(columns - right, columns)):
            first, second = image[row, column], image[row + down, column + right]
            if first >= 0 and second >= 0:
                counts[first, second] += 1
                counts[second, first] += 1


@njit(cache=True, nogil=True)
def _properties(images: np.ndarray, levels: int, offsets: np.ndarray) -> np.ndarray:
    properties = np.empty((len(images), len(offsets), len(PROPERTIES)))
    counts = np.empty((levels, levels), np.int64)
    for image in range(len(images)):
        for offset in range(len(offsets)):
            cooccurrences(images[image], offsets[offset, 0], offsets[offset, 1], counts)
            total = int(counts.sum())
            if total == 0:  # no pair fits, which counts as a constant image
                counts[0, 0] = total = 1
            energy = entropy = homogeneity = matlab = inertia = first = second = 0.0
            for i in range(levels):
                for j in range(levels):
                    if counts[i, j]:
                        p = counts[i, j] / total
                        energy += p * p
                        entropy -= p * np.log2(p)
                        homogeneity += p / (1 + (i - j) ** 2)
                        matlab += p / (1 + abs(i - j))
                        inertia += p * (i - j) ** 2
                        first += p * i
                        second += p * i * i
            # Both marginals are the same, so the covariance is the variance less half the inertia.
            correlation = 1 - inertia / (2 * (second - first**2)) if inertia else 1.0
            properties[image, offset] = energy, entropy, correlation, homogeneity, inertia, matlab
    return properties
