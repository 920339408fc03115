"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Volume:
    """B-scans as stored, `pixels[frame, depth, width]`, with the pixel size if the file has it."""

    pixels: np.ndarray
    axial_um: float | None = None
    lateral_um: float | None = None
    ascans: np.ndarray | None = None
    """For raw fringes, the complex A-scans whose decibels are `pixels`."""
