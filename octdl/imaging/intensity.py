"""The mapping from stored pixel values to the scale that methods see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log2

import numpy as np


@dataclass(frozen=True)
class IntensityMap:
    """Takes the training scans' range to [0, 1], linearly and without clipping.

    Each pixel type has its own range, so 8-bit and 16-bit scans can share a study.
    """

    ranges: dict[str, tuple[float, float]]

    @classmethod
    def fit(cls, extremes: Iterable[tuple[str, float, float]]) -> "IntensityMap":
        """Fit to each training scan's pixel type, lowest and highest value. None is blank."""
        ranges: dict[str, tuple[float, float]] = {}
        for dtype, low, high in extremes:
            lowest, highest = ranges.get(dtype, (low, high))
            ranges[dtype] = min(lowest, low), max(highest, high)
        return cls(ranges)

    @classmethod
    def from_json(cls, ranges: Mapping[str, Sequence[float]]) -> "IntensityMap":
        return cls({dtype: (low, high) for dtype, (low, high) in ranges.items()})

    def rounded(self) -> "IntensityMap":
        """Widened to round numbers, such as 0 to 4096 for 12-bit data. 8 bits are 0 to 255."""
        ranges = {}
        for dtype, (low, high) in self.ranges.items():
            step = 2.0 ** ceil(log2(high - low)) / 4
            round_range = floor(low / step) * step, ceil(high / step) * step
            ranges[dtype] = (0.0, 255.0) if dtype == "uint8" else round_range
        return IntensityMap(ranges)

    def range_of(self, dtype: str) -> tuple[float, float]:
        """The values that map to 0 and 1. An integer type unseen in training is scaled by depth."""
        if dtype in self.ranges:
            return self.ranges[dtype]
        known, (low, high) = min(self.ranges.items())
        ratio = np.iinfo(dtype).max / np.iinfo(known).max
        return low * ratio, high * ratio


def with_finite_values(pixels: np.ndarray) -> np.ndarray:
    """Replace NaN, which marks no data, and the infinities of a logarithm by the lowest value."""
    finite = np.isfinite(pixels)
    if finite.all():
        return pixels
    return np.where(finite, pixels, pixels[finite].min() if finite.any() else 0)
