"""Handcrafted features: pure functions from arrays to a Series of named, finite values.

Images are `[depth, width]`. NaN marks padding, which every statistic skips.
"""

from octdl.features.contours import contours
from octdl.features.morphology import morphology
from octdl.features.spectral import dispersion, spectral
from octdl.features.statistics import separability
from octdl.features.texture import csac, dft, sgldm
from octdl.features.tiles import tile_features

__all__ = [
    "contours",
    "csac",
    "dft",
    "dispersion",
    "morphology",
    "separability",
    "sgldm",
    "spectral",
    "tile_features",
]
