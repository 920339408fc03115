"""Recognise copies of a B-scan by texture that survives saving and rescaling.

Textures are normalised locally, so that a shared outline of the tissue counts for little.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from octdl.imaging.resampling import resize

SIDE = 32
"""A fingerprint is the signs of SIDE × SIDE cosine coefficients, packed into bytes."""

FLIPS = ((), (1,), (0,), (0, 1))
"""A copy may be flipped along any of these sets of axes."""

_FINEST_SIDE_PX = 256
_MAX_SHIFT_PX, _MIN_PEAK_SDS = 8, 5


def fingerprint(bscan: np.ndarray) -> np.ndarray:
    return np.packbits(fft.dctn(_texture(bscan, (SIDE, SIDE), floor=0.01)) > 0)


def flip_masks() -> np.ndarray:
    """Return the fingerprint bits that each of `FLIPS` inverts, which are the odd frequencies."""
    odd = np.indices((SIDE, SIDE)) % 2
    return np.stack([np.packbits(odd[list(axes)].sum(axis=0) % 2) for axes in FLIPS])


def similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the correlation of two B-scans' textures, at half the smaller one's resolution."""
    shape = _comparison_shape(first, second)
    return float(np.vdot(*(_texture(bscan, shape, floor=0.1) for bscan in (first, second))))


def overlap(first: np.ndarray, second: np.ndarray, offset: Sequence[int]) -> list[np.ndarray]:
    """Crop two B-scans to their overlap, when the second's corner is at `offset` in the first."""
    start, stop = np.maximum(offset, 0), np.minimum(first.shape, np.add(offset, second.shape))
    boxes = (start, stop), (start - offset, stop - offset)
    return [x[tuple(map(slice, *box))] for x, box in zip((first, second), boxes, strict=True)]


def trim_to_match(first: np.ndarray, second: np.ndarray) -> list[np.ndarray] | None:
    """Trim the margins that one B-scan lost before it was rescaled, or return None if unrelated.

    The shifts of the two halves of the texture along an axis give the loss at each end.
    """
    shape = _comparison_shape(first, second)
    textures = [_texture(bscan, shape, floor=0.1) for bscan in (first, second)]
    lost = []
    for axis, side in enumerate(shape):
        halves = zip(*(np.array_split(x, 2, axis) for x in textures), strict=True)
        (near, near_score), (far, far_score) = (_best_shift(*pair) for pair in halves)
        if min(near_score, far_score) < _MIN_PEAK_SDS:
            return None
        lost.append(np.array([3 * near[axis] - far[axis], near[axis] - 3 * far[axis]]) / 2 / side)

    def trim(bscan: np.ndarray, shares: np.ndarray) -> np.ndarray:
        (top, bottom), (left, right) = shares.clip(0, 0.2) * np.c_[list(bscan.shape)]
        return resize(
            bscan, 2 * np.array(shape), (left, top, bscan.shape[1] - right, len(bscan) - bottom)
        )

    return [trim(first, np.array(lost)), trim(second, -np.array(lost))]


def _best_shift(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the shift in pixels along each axis, and its peak's height in SDs of all shifts."""
    spectrum = fft.rfft2(first.astype(np.float32)) * fft.rfft2(second.astype(np.float32)).conj()
    scores = fft.fftshift(fft.irfft2(spectrum, first.shape))
    middle = np.array(scores.shape) // 2
    reach = np.minimum(middle - 1, _MAX_SHIFT_PX)
    near = scores[tuple(map(slice, middle - reach, middle + reach + 1))].clip(0)
    # The centre of the peak's upper part lies between pixels.
    peak = (near - 0.6 * near.max()).clip(0) + 1e-30
    return np.array(ndimage.center_of_mass(peak)) - reach, float(near.max() / (scores.std() or 1))


def _comparison_shape(first: np.ndarray, second: np.ndarray) -> tuple[int, ...]:
    return tuple(np.clip(np.minimum(first.shape, second.shape) // 2, SIDE // 2, _FINEST_SIDE_PX))


def _texture(bscan: np.ndarray, shape: tuple[int, ...], floor: float) -> np.ndarray:
    """Return unit-norm texture, or zeros. Detail below `floor` of the mean power stays faint."""
    small = resize(bscan, shape).astype(np.float64)
    detail = small - ndimage.uniform_filter(small, 5)
    detail -= ndimage.uniform_filter1d(detail, 5, axis=1)  # level layers look alike in any scan
    power = ndimage.uniform_filter(detail**2, 7).clip(0)
    if power.mean() <= 1e-10 * np.mean(small**2):
        return np.zeros(shape)
    texture = detail / np.sqrt(power + floor * power.mean())
    return texture / np.linalg.norm(texture)
