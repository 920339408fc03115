"""Find and remove what a console draws on every frame: a window's border, text or an inset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from octdl.files import digest_of_value

MIN_FRAMES = 8
_NEARLY_ALL, _SOME = 0.9, 0.15  # of the frames
# These are shares of the intensity range.
_SAME_SHARE, _BLURRED_SHARE = 0.03, 0.2  # JPEG moves an area by the first, and a stroke by more
_STEP_SHARE = 0.04  # a border differs by this from what lies inside it
_STROKE_SHARE = 0.25  # a mark stands out from its surroundings by this
_BRIGHT_SHARE = 0.15  # anything darker is like air, which is the same everywhere too
_STROKE_PX, _NEAR_PX = 3, 16
_FRINGE_PX = 2  # smoothing and compression spread a mark this far
_MIN_MARK_PX, _SURE_MARK_PX = 5, 20  # a small one counts only if there is also a large one
_MAX_BORDER, _MAX_WIDTH = 0.25, 0.5  # of the frame. A wider line may be a surface
_SPILL_SHARE = 0.75  # of the change between frames just inside a border
_MAX_SHARE = 0.5  # if more is the same, the frames are copies of each other


@dataclass(frozen=True)
class Marks:
    """The drawn pixels of frames of one shape."""

    shape: tuple[int, int]
    edges: tuple[int, ...]
    """Where each run of them starts and stops, in the flattened frame."""

    @classmethod
    def find(cls, frames: np.ndarray) -> "Marks | None":
        """Find what is drawn on nearly all of these frames of different patients."""
        dark, white = np.percentile(frames[:, ::4, ::4], 10), float(np.median(frames.max((1, 2))))
        if len(frames) < MIN_FRAMES or white <= dark:
            return None
        ordered = (np.sort(frames, axis=0) - np.float32(dark)) / np.float32(white - dark)
        count = int(np.ceil(_NEARLY_ALL * len(frames)))
        spread = (ordered[count - 1 :] - ordered[: len(frames) - count + 1]).min(axis=0)
        usual = ordered[len(frames) // 2]
        if np.mean((spread <= _SAME_SHARE) & (usual > _BRIGHT_SHARE)) > _MAX_SHARE:
            return None
        inside = _inside_the_border(usual, spread)
        drawn = np.ones(usual.shape, bool)
        drawn[inside] = _marks_on_dark(ordered[:, *inside], spread[inside], count)
        if not drawn.any() or (mask := ndimage.maximum_filter(drawn, 2 * _FRINGE_PX + 1)).all():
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
        """Mirror the scan into the drawn pixels, which leaves no new edge and keeps its speckle."""
        cleaned, (rows, columns) = np.array(frames), self._sources
        cleaned[:, self.mask] = frames[:, rows, columns]
        return cleaned

    @cached_property
    def _sources(self) -> np.ndarray:
        nearest = ndimage.distance_transform_edt(
            self.mask, return_distances=False, return_indices=True
        )[:, self.mask]
        offsets = nearest - np.nonzero(self.mask)
        offsets[0] = offsets[0].clip(max=0)  # what lies below may be tissue, and the mark in air
        sources = (nearest + offsets).clip(0, np.array(self.shape)[:, None] - 1)
        return np.where(self.mask[*sources], nearest, sources)


def _inside_the_border(usual: np.ndarray, spread: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns within a window's border, which may have any colour."""
    sides = []
    for level, change in ((usual, spread), (usual.T, spread.T)):
        start, stop = (_border_px(level[::step], change[::step]) for step in (1, -1))
        sides.append(slice(start, len(level) - stop))
    return sides[0], sides[1]


def _border_px(usual: np.ndarray, spread: np.ndarray) -> int:
    """Count the first rows that never change and end in a step. Black is left as padding."""
    most = int(_MAX_BORDER * len(usual))
    levels, changes = usual[: most + 1], np.median(spread[: most + 1], axis=1)
    medians = np.median(levels, axis=1)
    is_plain = np.quantile(abs(levels - medians[:, None]), 0.9, axis=1) <= 2 * _SAME_SHARE
    steps = np.median(abs(np.diff(levels, axis=0)), axis=1) + np.diff(changes).clip(0)
    for rows in np.flatnonzero((steps > _STEP_SHARE) & is_plain[:-1])[::-1] + 1:
        # JPEG lets some of the scan's own change spill into a bright border.
        spill = _SPILL_SHARE * changes[rows] if medians[rows - 1] > _BRIGHT_SHARE else 0
        is_still = changes[:rows].max() <= np.clip(spill, 2 * _SAME_SHARE, _BLURRED_SHARE)
        if is_still and medians[rows - 1] > usual.min() + _SAME_SHARE / 3:
            return int(rows)
    return 0


def _marks_on_dark(ordered: np.ndarray, spread: np.ndarray, count: int) -> np.ndarray:
    """Find text and insets. Saturated tissue is the same in all frames too, but lies in tissue."""
    level, usual = ordered[-count], ordered[len(ordered) // 2]
    tolerance = np.where(_is_stroke(level), _BLURRED_SHARE, _SAME_SHARE)
    drawn = _standing_alone((level > _BRIGHT_SHARE) & (spread <= tolerance), usual)
    if np.bincount(ndimage.label(drawn, np.ones((3, 3)))[0][drawn]).max(initial=0) < _SURE_MARK_PX:
        return np.zeros_like(drawn)
    # Beside a mark, characters may change: a line's number, or the letters for left and right.
    often = ordered[-max(round(_SOME * len(ordered)), 3)]
    is_near = ndimage.maximum_filter(drawn, 2 * _NEAR_PX + 1)
    return drawn | _standing_alone(is_near & ~drawn & _is_stroke(often), usual)


def _is_stroke(level: np.ndarray) -> np.ndarray:
    return ndimage.white_tophat(level, _STROKE_PX + 2) > _STROKE_SHARE


def _standing_alone(mask: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Keep the regions with dark around them, and any rectangle with the picture that it holds."""
    if not mask.any():
        return mask
    regions, _ = ndimage.label(mask, np.ones((3, 3)))
    sizes, kept, reach = np.bincount(regions.ravel()), np.zeros_like(mask), 2 * _FRINGE_PX + 1
    ground = ndimage.grey_opening(usual, 2 * _STROKE_PX + 1)  # without the letters next door
    for number, (rows, columns) in enumerate(ndimage.find_objects(regions), start=1):
        if (
            sizes[number] < _MIN_MARK_PX
            or columns.stop - columns.start > _MAX_WIDTH * mask.shape[1]
        ):
            continue
        box = tuple(slice(max(x.start - reach, 0), x.stop + reach) for x in (rows, columns))
        filled = ndimage.binary_fill_holes(region := regions[box] == number)
        around = ground[box][ndimage.maximum_filter(filled, 2 * reach + 1) & ~filled]
        darker, brighter = np.quantile(around, [0.3, 0.7]) if around.size else (1, 1)
        area_px = (rows.stop - rows.start) * (columns.stop - columns.start)
        is_outline = filled.sum() > max(0.95 * area_px, 2 * sizes[number])
        if is_outline or brighter < 2 * _BRIGHT_SHARE:
            holds_picture = np.median(usual[box][filled]) > darker + _BRIGHT_SHARE
            kept[box] |= filled if holds_picture else region
    return kept
