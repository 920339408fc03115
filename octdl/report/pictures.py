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
        small = resized(bscan, _SHAPE)
        low, high = np.percentile(small, [0.5, 99.9])
        grey = np.interp(small, [low, max(high, np.nextafter(low, np.inf))], [0, 255])
        file = io.BytesIO()
        Image.fromarray(grey.astype(np.uint8)).save(file, "JPEG", quality=70)
        height, width = bscan.shape
        surface, *rois = map(_points, [outlines.surface, *outlines.rois])
        return cls(
            base64.b64encode(file.getvalue()).decode(), width, height, surface, rois, [*caption]
        )


def _points(line: Line) -> str:
    return " ".join(f"{column},{row}" for column, row in line)
