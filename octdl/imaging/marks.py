"""Find and remove what a console draws on every frame: a window's border, text or an inset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from octdl.files import digest_of_value

MIN_FRAMES = 8
_NEARLY_ALL, _SOME = 0.9, 0.15  # of the frames
# These are shares of the intensity range.
_SAME_SHARE, _BORDER_SHARE, _BLURRED_SHARE = 0.02, 0.08, 0.2  # JPEG moves thinner marks more
_STROKE_SHARE = 0.25  # a stroke stands out from its surroundings by this
_BRIGHT_SHARE = 0.15  # anything darker is like air, which is the same everywhere too
_STROKE_PX, _BORDER_PX, _NEAR_PX = 3, 8, 16
_FRINGE_PX = 2  # smoothing and compression spread a mark this far
_MIN_MARK_PX, _SURE_MARK_PX = 12, 30  # chance can give the first in a large frame
_MAX_SHARE = 0.5  # if more is the same, the frames are copies of each other


@dataclass(frozen=True)
class Marks:
    """The drawn pixels of frames of one shape."""

    shape: tuple[int, int]
    edges: tuple[int, ...]
    """Where each run of them starts and stops, in the flattened frame."""

    @classmethod
    def find(cls, frames: np.ndarray) -> "Marks | None":
        """Find the bright pixels that nearly all of these frames of different patients share."""
        if len(frames) < MIN_FRAMES:
            return None
        dark, white = np.percentile(frames[:, ::4, ::4], 10), float(np.median(frames.max((1, 2))))
        if white <= dark:
            return None
        count = int(np.ceil(_NEARLY_ALL * len(frames)))
        ordered = np.sort(frames, axis=0)
        ordered = (ordered - np.float32(dark)) / np.float32(white - dark)
        spread = (ordered[count - 1 :] - ordered[: len(frames) - count + 1]).min(axis=0)
        level = ordered[-count]
        tolerance = np.full(level.shape, _BORDER_SHARE)
        tolerance[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = _SAME_SHARE
        tolerance[_is_stroke(level)] = _BLURRED_SHARE
        drawn = _regions_of((level > _BRIGHT_SHARE) & (spread <= tolerance), _MIN_MARK_PX)
        if not _regions_of(drawn, _SURE_MARK_PX).any():
            return None
        # Beside a mark, characters may change: a line's number, or the letters for left and right.
        is_near = ndimage.maximum_filter(drawn, 2 * _NEAR_PX + 1)
        is_character = is_near & _is_stroke(ordered[-max(round(_SOME * len(frames)), 3)])
        drawn |= _regions_of(is_character, _MIN_MARK_PX)
        mask = ndimage.maximum_filter(drawn, 2 * _FRINGE_PX + 1)
        if mask.mean() > _MAX_SHARE:
            return None
        edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
        return cls((frames.shape[1], frames.shape[2]), tuple(edges.tolist()))

    @cached_property
    def digest(self) -> str:
        return digest_of_value([self.shape, self.edges])

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def mask(self) -> np.ndarray:
        switches = np.bincount(np.array(self.edges), minlength=self.shape[0] * self.shape[1] + 1)[
            :-1
        ]
        return (switches.cumsum() % 2 == 1).reshape(self.shape)

    def removed_from(self, frames: np.ndarray) -> np.ndarray:
        """Give each drawn pixel the value of the nearest other one, which leaves no new edge."""
        cleaned, (rows, columns) = np.array(frames), self._nearest
        cleaned[:, self.mask] = frames[:, rows, columns]
        return cleaned

    @cached_property
    def _nearest(self) -> tuple[np.ndarray, ...]:
        indices = ndimage.distance_transform_edt(
            self.mask, return_distances=False, return_indices=True
        )
        return tuple(indices[:, self.mask])


def _is_stroke(level: np.ndarray) -> np.ndarray:
    return ndimage.white_tophat(level, _STROKE_PX + 2) > _STROKE_SHARE


def _regions_of(mask: np.ndarray, min_px: int) -> np.ndarray:
    regions, _ = ndimage.label(mask, np.ones((3, 3)))
    return mask & (np.bincount(regions.ravel()) >= min_px)[regions]
