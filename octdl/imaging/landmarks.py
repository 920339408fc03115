"""Bright specks of a B-scan with the pattern around each, by which a cropped copy is recognised.

Cropping moves all landmarks by one offset and leaves their patterns alone. So does flipping, since
a pattern is made of sums over mirrored places.
"""

import numpy as np
from numba import njit

COUNT = 32
LANDMARK = np.dtype([("row", "i4"), ("column", "i4"), ("pattern", "u8")])
"""A pattern of 0 stands for none."""

_MIN_STRIPE_PX = 4
_SIDE_PX = 3  # from a speck to the neighbours that it must outshine
_MARGIN_PX = 18  # the reach of a pattern


def landmarks(bscan: np.ndarray) -> np.ndarray:
    """The most distinct speck of each vertical stripe, so that no overlay supplies them all."""
    found = np.zeros(COUNT, LANDMARK)
    if min(bscan.shape) <= 2 * _MARGIN_PX:
        return found
    smooth = np.empty((len(bscan) - 2, bscan.shape[1] - 2), np.float32)
    _sum_three_by_three(
        np.array(bscan, np.float32, order="C"), np.empty(bscan.shape[1], np.float32), smooth
    )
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
    """64 comparisons along rows, which level layers do not sway."""
    down, across = np.arange(1, 17, 2)[:, None], np.arange(1, 19, 2)
    rows, columns = rows[:, None, None], columns[:, None, None]
    folded = np.sum(
        [smooth[rows + a * down, columns + b * across] for a in (1, -1) for b in (1, -1)], 0
    )
    return np.packbits((np.diff(folded, axis=2) > 0).reshape(-1, 64), axis=1).view(np.uint64)[:, 0]


@njit(cache=True, nogil=True)
def _find_highest_specks(smooth: np.ndarray, heights: np.ndarray, rows: np.ndarray) -> None:
    """For each column, how far its best pixel stands above both sides. An edge has one side."""
    for row in range(_MARGIN_PX - 1, len(smooth) - _MARGIN_PX + 1):
        line = smooth[row]
        left, middle, right = line, line[_SIDE_PX:], line[2 * _SIDE_PX :]
        best, best_row = heights[_SIDE_PX:], rows[_SIDE_PX:]
        for at in range(len(right)):  # without offsets or branches, so that it is vectorised
            height = middle[at] - max(left[at], right[at])
            best_row[at] = row if height > best[at] else best_row[at]
            best[at] = max(height, best[at])


@njit(cache=True, nogil=True)
def _sum_three_by_three(pixels: np.ndarray, line: np.ndarray, sums: np.ndarray) -> None:
    """`line` is room for one row."""
    for row in range(len(sums)):
        for at in range(len(line)):
            line[at] = pixels[row, at] + pixels[row + 1, at] + pixels[row + 2, at]
        for at in range(len(line) - 2):
            sums[row, at] = line[at] + line[at + 1] + line[at + 2]
