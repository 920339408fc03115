"""B-scans for a page: a small JPEG, with lines that the browser draws over it."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from octdl.imaging.outlines import Line, Outlines
from octdl.imaging.resampling import resized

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
        Image.fromarray(grey_picture(resized(bscan, _SHAPE))).save(file, "JPEG", quality=70)
        height, width = bscan.shape
        surface, *rois = map(_points, [outlines.surface, *outlines.rois])
        return cls(
            base64.b64encode(file.getvalue()).decode(), width, height, surface, rois, [*caption]
        )


def grey_picture(bscan: np.ndarray) -> np.ndarray:
    """In 8 bits, with its own contrast."""
    low, high = np.percentile(bscan, [0.5, 99.9])
    return ((bscan - low) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)


def _points(line: Line) -> str:
    return " ".join(f"{column},{row}" for column, row in line)
