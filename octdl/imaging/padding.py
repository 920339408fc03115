"""The parts of a B-scan that hold no data, as left by shifting, rotating or stitching it."""

import numpy as np
from numba import njit
from scipy import ndimage

_WHITE_SHARE = 0.95  # of full scale; JPEG leaves white padding a little uneven
_FRINGE_PX = 3  # the grey edge that rotation and JPEG add to padding


def white_level(dtype: np.dtype, low: float, high: float) -> float:
    """Where white starts in a scan with these extremes."""
    if dtype.kind == "u":
        low, high = 0, max(255, 2 ** int(high).bit_length() - 1)
    return low + _WHITE_SHARE * (high - low)


def white_padding(bscan: np.ndarray) -> np.ndarray:
    """White regions on the top or bottom edge. A saturated tissue layer reaches only the sides."""
    white = bscan >= white_level(bscan.dtype, float(bscan.min()), float(bscan.max()))
    if not white[[0, -1]].any():
        return np.zeros_like(white)
    regions, count = ndimage.label(white)
    on_edge = np.zeros(count + 1, bool)
    on_edge[regions[[0, -1]]] = True
    on_edge[0] = False
    return ndimage.maximum_filter(on_edge.take(regions), 2 * _FRINGE_PX + 1)


def data_rows(pixels: np.ndarray, black: float, white: float) -> tuple[np.ndarray, np.ndarray]:
    """Each column's start and stop, inside the black or white runs at its two ends."""
    padded = np.zeros((2, pixels.shape[1]), np.int32)
    _count_padding(pixels, black, white, padded)
    return padded[0], len(pixels) - padded[1]


@njit(cache=True, nogil=True)
def _count_padding(pixels: np.ndarray, black: float, white: float, padded: np.ndarray) -> None:
    depth, width = pixels.shape
    for end in range(2):
        for column in range(width):
            is_white = pixels[-end, column] >= white
            for row in range(depth):
                value = pixels[depth - 1 - row if end else row, column]
                if value >= white if is_white else value == black:
                    padded[end, column] = row + 1 + _FRINGE_PX * is_white
                elif row >= padded[end, column]:
                    break
