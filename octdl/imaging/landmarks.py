"""Find bright specks in a B-scan and the pattern around each, to recognise cropped copies.

Cropping moves all landmarks by one offset and leaves their patterns alone. So does flipping, since
a pattern is made of sums over mirrored places.
"""

import numpy as np
from numba import njit

COUNT = 32
LANDMARK = np.dtype([("row", "i4"), ("column", "i4"), ("pattern", "u8")])
"""A pattern of 0 marks an unused record."""

_MIN_STRIPE_PX = 4
_SIDE_PX = 3  # a speck must be brighter than the pixels this far to its left and right
_MARGIN_PX = 18  # a pattern extends this far from its speck


def landmarks(bscan: np.ndarray) -> np.ndarray:
    """Return the most distinct speck of each vertical stripe, so no overlay supplies them all."""
    found = np.zeros(COUNT, LANDMARK)
    if min(bscan.shape) <= 2 * _MARGIN_PX:
        return found
    pixels = np.array(bscan, np.float32, order="C")
    smooth = np.empty((len(bscan) - 2, bscan.shape[1] - 2), np.float32)
    _sum_three_by_three(pixels, np.empty(bscan.shape[1], np.float32), smooth)
    heights, rows = np.zeros(smooth.shape[1], np.float32), np.zeros(smooth.shape[1], np.int32)
    _find_highest_specks(smooth, heights, rows)
    columns = np.arange(_MARGIN_PX - 1, len(heights) - _MARGIN_PX + 1)
    width = max(-(-len(columns) // COUNT), _MIN_STRIPE_PX)
    stripes = np.pad(heights[columns], (0, -len(columns) % width)).reshape(-1, width)
    columns = columns[0] + stripes.argmax(axis=1) + width * np.arange(len(stripes))
    columns = columns[heights[columns] > 0]
    used = found[: len(columns)]
    used["row"], used["column"] = rows[columns] + 1, columns + 1
    used["pattern"] = _patterns(smooth, rows[columns], columns)
    return found


def _patterns(smooth: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Encode each speck's surroundings as 64 comparisons along rows, which ignore level layers."""
    down, across = np.arange(1, 17, 2)[:, None], np.arange(1, 19, 2)
    rows, columns = rows[:, None, None], columns[:, None, None]
    quadrants = [smooth[rows + a * down, columns + b * across] for a in (1, -1) for b in (1, -1)]
    folded = np.sum(quadrants, 0)
    return np.packbits((np.diff(folded, axis=2) > 0).reshape(-1, 64), axis=1).view(np.uint64)[:, 0]


@njit(cache=True, nogil=True)
def _find_highest_specks(smooth: np.ndarray, heights: np.ndarray, rows: np.ndarray) -> None:
    """Find each column's pixel that most exceeds both its sides. An edge exceeds only one."""
    for row in range(_MARGIN_PX - 1, len(smooth) - _MARGIN_PX + 1):
        line = smooth[row]
        left, middle, right = line, line[_SIDE_PX:], line[2 * _SIDE_PX :]
        best, best_row = heights[_SIDE_PX:], rows[_SIDE_PX:]
        for at in range(len(right)):  # offsets or branches here would prevent vectorisation
            height = middle[at] - max(left[at], right[at])
            best_row[at] = row if height > best[at] else best_row[at]
            best[at] = max(height, best[at])


@njit(cache=True, nogil=True)
def _sum_three_by_three(pixels: np.ndarray, line: np.ndarray, sums: np.ndarray) -> None:
    """Write the sum of each 3×3 window to `sums`, using `line` as a buffer for one row."""
    for row in range(len(sums)):
        for at in range(len(line)):
            line[at] = pixels[row, at] + pixels[row + 1, at] + pixels[row + 2, at]
        for at in range(len(line) - 2):
            sums[row, at] = line[at] + line[at + 1] + line[at + 2]
