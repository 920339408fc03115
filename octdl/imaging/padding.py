"""Find the parts of a B-scan that shifting, rotating or stitching left without data."""

import numpy as np
from numba import njit
from scipy import ndimage

_WHITE_SHARE = 0.95  # white starts below full scale, because JPEG leaves padding uneven
_SAMPLING_PX = 7
_FRINGE_PX = 3  # rotation and JPEG add a grey edge of this width to padding


def white_level(dtype: np.dtype, low: float, high: float) -> float:
    """Return the lowest value that counts as white in a scan with these extremes."""
    if dtype.kind == "u":
        low, high = 0, max(255, 2 ** int(high).bit_length() - 1)
    return low + _WHITE_SHARE * (high - low)


def black_level(pixels: np.ndarray, low: float) -> float:
    """Return the highest value that counts as black.

    That is the lowest one, unless the data lie far above black padding. Resampling and JPEG blur
    the edge of such padding, which would then look like air above tissue.
    """
    sample = np.sort(pixels[::_SAMPLING_PX, ::_SAMPLING_PX], axis=None)
    black, dark, dim = sample.searchsorted(low + (sample[-1] - low) * np.array([0.01, 0.05, 0.25]))
    if not black or 2 * black < dim or 100 * (dim - dark) > len(sample) - dim:
        return low
    return low + 0.75 * (float(sample[dim + (len(sample) - dim) // 10]) - low)


def white_padding(bscan: np.ndarray) -> np.ndarray:
    """Mask white regions on the top or bottom edge. Saturated tissue reaches only the sides."""
    level = white_level(bscan.dtype, float(bscan.min()), float(bscan.max()))
    if not (bscan[[0, -1]] >= level).any():
        return np.zeros(bscan.shape, bool)
    regions, count = ndimage.label(bscan >= level)
    on_edge = np.zeros(count + 1, bool)
    on_edge[regions[[0, -1]]] = True
    on_edge[0] = False
    return ndimage.maximum_filter(on_edge.take(regions), 2 * _FRINGE_PX + 1)


def data_rows(pixels: np.ndarray, black: float, white: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's start and stop row, excluding black or white runs at its ends."""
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
                if value >= white if is_white else value <= black:
                    padded[end, column] = row + 1 + _FRINGE_PX * is_white
                elif row >= padded[end, column]:
                    break
