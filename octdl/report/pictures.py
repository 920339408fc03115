"""Show a B-scan on a page as a small JPEG, with lines that the browser draws over it."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from octdl.imaging.outlines import Outlines
from octdl.imaging.resampling import resize

_SHAPE = 270, 360


@dataclass(frozen=True)
class Picture:
    jpeg_base64: str
    width: int
    height: int
    surface: str
    rois: list[str]
    caption: list[str]

    @classmethod
    def of(cls, bscan: np.ndarray, outlines: Outlines, *caption: str) -> "Picture":
        file = io.BytesIO()
        Image.fromarray(grey_picture(resize(bscan, _SHAPE))).save(file, "JPEG", quality=70)
        height, width = bscan.shape
        lines = [outlines.surface, *outlines.rois]
        surface, *rois = (" ".join(f"{column},{row}" for column, row in line) for line in lines)
        jpeg = base64.b64encode(file.getvalue()).decode()
        return cls(jpeg, width, height, surface, rois, list(caption))


def grey_picture(bscan: np.ndarray) -> np.ndarray:
    """Convert a B-scan to 8 bits, stretching its contrast."""
    low, high = np.percentile(bscan, [0.5, 99.9])
    return ((bscan - low) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)
