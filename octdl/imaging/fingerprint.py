"""Telling a copy of a B-scan from another one, by texture that survives saving and rescaling.

Textures are normalised locally, so that a shared outline of the tissue counts for little.
"""

import numpy as np
from scipy import fft, ndimage

from octdl.imaging.resampling import resized

SIDE = 32
"""A fingerprint is the signs of SIDE × SIDE cosine coefficients, packed into bytes."""

FLIPS = ((), (1,), (0,), (0, 1))
"""The axes that a copy may be flipped along."""

_FINEST_SIDE_PX = 256


def fingerprint(bscan: np.ndarray) -> np.ndarray:
    return np.packbits(fft.dctn(_texture(bscan, (SIDE, SIDE), floor=0.01)) > 0)


def flip_masks() -> np.ndarray:
    """For each of `FLIPS`, the bits of a fingerprint that it inverts: odd frequencies."""
    odd = np.indices((SIDE, SIDE)) % 2
    return np.stack([np.packbits(odd[list(axes)].sum(axis=0) % 2) for axes in FLIPS])


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two B-scans' textures, at half the smaller one's resolution."""
    shape = tuple(np.clip(np.minimum(first.shape, second.shape) // 2, SIDE // 2, _FINEST_SIDE_PX))
    return float(np.vdot(*(_texture(bscan, shape, floor=0.1) for bscan in (first, second))))


def _texture(bscan: np.ndarray, shape: tuple[int, ...], floor: float) -> np.ndarray:
    """Of length 1, or 0 if there is none. Detail below `floor` of the mean power stays faint."""
    small = resized(bscan, shape).astype(np.float64)
    detail = small - ndimage.uniform_filter(small, 5)
    detail -= ndimage.uniform_filter1d(detail, 5, axis=1)  # level layers look alike in any scan
    power = ndimage.uniform_filter(detail**2, 7).clip(0)
    if power.mean() <= 1e-10 * np.mean(small**2):
        return np.zeros(shape)
    texture = detail / np.sqrt(power + floor * power.mean())
    return texture / np.linalg.norm(texture)
