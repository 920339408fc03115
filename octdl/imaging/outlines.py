"""Lines to draw over a B-scan, as lists of `[column, row]` points."""

from typing import NamedTuple

import numpy as np

from octdl.imaging.rois import Roi

Line = list[list[int]]

_MAX_POINTS = 80


class Outlines(NamedTuple):
    surface: Line
    rois: list[Line]


def along(rows: np.ndarray, columns: np.ndarray | None = None) -> Line:
    """Return a subsampled line through one row per column."""
    columns = np.arange(len(rows)) if columns is None else columns
    kept = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_POINTS)).astype(int)
    return np.column_stack([columns, rows])[kept].tolist()


def below(surface: Line, depth_px: int) -> Line:
    """Return the outline of the band that extends `depth_px` below a surface."""
    return surface + [[column, row + depth_px] for column, row in reversed(surface)]


def around(roi: Roi) -> Line:
    return below([[roi.left, roi.top], [roi.left + roi.width, roi.top]], roi.height)
