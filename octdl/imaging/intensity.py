"""The mapping from stored pixel values to the scale that methods see."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log2
from typing import NamedTuple

import numpy as np

from octdl.errors import InputError

_MAX_HOT_SHARE = 1e-3  # of a frame's pixels
_FENCE_IQRS, _MIN_FENCE_SHARE = 3, 0.1  # of the usual span


class Scale(NamedTuple):
    """Scans of one scanner and pixel type share an intensity scale."""

    scanner: str
    dtype: str


@dataclass(frozen=True)
class IntensityMap:
    """Takes each scale's range in the training scans to [0, 1], linearly and without clipping."""

    ranges: dict[Scale, tuple[float, float]]

    @classmethod
    def fit(cls, extremes: Iterable[tuple[Scale, float, float]]) -> "IntensityMap":
        """Fit to each training scan's scale, lowest and highest value. None is blank.

        An extreme far from those of the other scans, such as a glint's, does not count.
        """
        by_scale = defaultdict(list)
        for scale, low, high in extremes:
            by_scale[scale].append((low, high))
        ranges = {}
        for scale, pairs in by_scale.items():
            lows, highs = usual_extremes(*np.transpose(pairs))
            ranges[scale] = float(lows.min()), float(highs.max())
        return cls(ranges)

    @classmethod
    def from_json(cls, ranges: Mapping[str, Sequence[float]]) -> "IntensityMap":
        return cls({Scale(*key.rpartition("/")[::2]): (a, b) for key, (a, b) in ranges.items()})

    def to_json(self) -> dict[str, tuple[float, float]]:
        return {"/".join(filter(None, scale)): limits for scale, limits in self.ranges.items()}

    def rounded(self) -> "IntensityMap":
        """Widened to round numbers, such as 0 to 4096 for 12-bit data. 8 bits are 0 to 255."""
        ranges = {}
        for scale, (low, high) in self.ranges.items():
            step = 2.0 ** ceil(log2(high - low)) / 4
            round_range = floor(low / step) * step, ceil(high / step) * step
            ranges[scale] = (0.0, 255.0) if scale.dtype == "uint8" else round_range
        return IntensityMap(ranges)

    def range_of(self, scale: Scale) -> tuple[float, float]:
        """The values that map to 0 and 1.

        A scale unseen in training borrows the nearest one's, stretched if it has other bits.
        """
        if scale in self.ranges:
            return self.ranges[scale]
        alike = [x for x in self.ranges if (x.dtype == "float32") == (scale.dtype == "float32")]
        if not alike:
            raise InputError(
                f"No training scan has {scale.dtype} pixels like those of scanner "
                f"'{scale.scanner}', so their intensities have no scale."
            )
        known = min(alike, key=lambda x: (x.scanner != scale.scanner, x.dtype != scale.dtype, x))
        low, high = self.ranges[known]
        if known.dtype == scale.dtype:
            return low, high
        ratio = np.iinfo(scale.dtype).max / np.iinfo(known.dtype).max
        return low * ratio, high * ratio


def with_finite_values(pixels: np.ndarray) -> np.ndarray:
    """Replace NaN, which marks no data, and the infinities of a logarithm by the lowest value."""
    finite = np.isfinite(pixels)
    if finite.all():
        return pixels
    return np.where(finite, pixels, pixels[finite].min() if finite.any() else 0)


def usual_extremes(lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some frames' lowest and highest values, without those beyond Tukey's outer fences."""
    least_reach = _MIN_FENCE_SHARE * np.median(highs - lows)

    def within_fences(values: np.ndarray) -> np.ndarray:
        first, third = np.percentile(values, [25, 75])
        reach = max(_FENCE_IQRS * (third - first), least_reach)
        return values[(first - reach <= values) & (values <= third + reach)]

    return within_fences(lows), within_fences(highs)


def without_hot_pixels(frames: np.ndarray) -> np.ndarray:
    """Clip the few pixels that lie further from the rest of their frame than all its range.

    Speckle and glints leave no such gap, so other frames stay exactly as they are. If all do,
    the very same array is returned. Eight bits have no room for a hot pixel.
    """
    result = frames
    for number, frame in enumerate(frames if frames.itemsize > 1 else ()):
        if limits := _limits_without_hot_pixels(frame):
            result = frames.copy() if result is frames else result
            result[number] = frame.clip(*map(frame.dtype.type, limits))
    return result


def _limits_without_hot_pixels(frame: np.ndarray) -> tuple[float, float] | None:
    most, low, high = int(_MAX_HOT_SHARE * frame.size), float(frame.min()), float(frame.max())
    # With hot pixels, dead ones or both, nearly all others lie in one half of the range.
    step = 1 + frame.size // 2**14
    sample = np.sort(frame.ravel()[::step])
    bulk = float(sample[-1 - len(sample) // 50]) - float(sample[len(sample) // 50])
    if not most or 2 * bulk >= high - low:
        return None
    values = np.sort(frame, axis=None)
    top, bottom = values[-most - 1 :].astype(float), values[most::-1].astype(float)
    hot = np.flatnonzero(np.diff(top) > top[:-1] - bottom[0])
    dead = np.flatnonzero(-np.diff(bottom) > top[0] - bottom[:-1])
    if not hot.size and not dead.size:
        return None
    return bottom[dead[0]] if dead.size else low, top[hot[0]] if hot.size else high
