"""The mapping from stored pixel values to the scale that methods see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log2
from typing import NamedTuple

import numpy as np

from octdl.errors import InputError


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
        """Fit to each training scan's scale, lowest and highest value. None is blank."""
        ranges: dict[Scale, tuple[float, float]] = {}
        for scale, low, high in extremes:
            lowest, highest = ranges.get(scale, (low, high))
            ranges[scale] = min(lowest, low), max(highest, high)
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
