"""Telling a copy of a B-scan from another one, by texture that survives saving and rescaling.

Textures are normalised locally, so that a shared outline of the tissue counts for little.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from octdl.imaging.resampling import resized

SIDE = 32
"""A fingerprint is the signs of SIDE × SIDE cosine coefficients, packed into bytes."""

FLIPS = ((), (1,), (0,), (0, 1))
"""The axes that a copy may be flipped along."""

_FINEST_SIDE_PX = 256
_MAX_SHIFT_PX, _MIN_PEAK_SDS = 8, 5


def fingerprint(bscan: np.ndarray) -> np.ndarray:
    return np.packbits(fft.dctn(_texture(bscan, (SIDE, SIDE), floor=0.01)) > 0)


def flip_masks() -> np.ndarray:
    """For each of `FLIPS`, the bits of a fingerprint that it inverts: odd frequencies."""
    odd = np.indices((SIDE, SIDE)) % 2
    return np.stack([np.packbits(odd[list(axes)].sum(axis=0) % 2) for axes in FLIPS])


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two B-scans' textures, at half the smaller one's resolution."""
    shape = _compared_shape(first, second)
    return float(np.vdot(*(_texture(bscan, shape, floor=0.1) for bscan in (first, second))))


def overlap(first: np.ndarray, second: np.ndarray, offset: Sequence[int]) -> list[np.ndarray]:
    """The parts that they share, if the second's corner lies at `offset` in the first."""
    start, stop = np.maximum(offset, 0), np.minimum(first.shape, np.add(offset, second.shape))
    boxes = (start, stop), (start - offset, stop - offset)
    return [x[tuple(map(slice, *box))] for x, box in zip((first, second), boxes, strict=True)]


def trimmed_to_match(first: np.ndarray, second: np.ndarray) -> list[np.ndarray] | None:
    """Without the few rows and columns that one lost before it was rescaled. None if unrelated.

    How far each half of the texture has moved along an axis tells what each end has lost.
    """
    shape = _compared_shape(first, second)
    textures = [_texture(bscan, shape, floor=0.1) for bscan in (first, second)]
    lost = []
    for axis, side in enumerate(shape):
        halves = zip(*(np.array_split(x, 2, axis) for x in textures), strict=True)
        (near, near_score), (far, far_score) = (_best_shift(*pair) for pair in halves)
        if min(near_score, far_score) < _MIN_PEAK_SDS:
            return None
        lost.append(np.array([3 * near[axis] - far[axis], near[axis] - 3 * far[axis]]) / 2 / side)

    def trimmed(bscan: np.ndarray, shares: np.ndarray) -> np.ndarray:
        (top, bottom), (left, right) = shares.clip(0, 0.2) * np.c_[list(bscan.shape)]
        return resized(
            bscan, 2 * np.array(shape), (left, top, bscan.shape[1] - right, len(bscan) - bottom)
        )

    return [trimmed(first, np.array(lost)), trimmed(second, -np.array(lost))]


def _best_shift(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """In pixels along each axis, with the SDs by which it stands out from other shifts."""
    spectrum = fft.rfft2(first.astype(np.float32)) * fft.rfft2(second.astype(np.float32)).conj()
    scores = fft.fftshift(fft.irfft2(spectrum, first.shape))
    middle = np.array(scores.shape) // 2
    reach = np.minimum(middle - 1, _MAX_SHIFT_PX)
    near = scores[tuple(map(slice, middle - reach, middle + reach + 1))].clip(0)
    # The centre of the peak's upper part lies between pixels.
    peak = (near - 0.6 * near.max()).clip(0) + 1e-30
    return np.array(ndimage.center_of_mass(peak)) - reach, float(near.max() / (scores.std() or 1))


def _compared_shape(first: np.ndarray, second: np.ndarray) -> tuple[int, ...]:
    return tuple(np.clip(np.minimum(first.shape, second.shape) // 2, SIDE // 2, _FINEST_SIDE_PX))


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
