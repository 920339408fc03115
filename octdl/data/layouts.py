"""Where on a B-scan a network looks: a window under the surface, or vertical strips."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from octdl.data.scans.bscan import Bscan
from octdl.imaging import rois
from octdl.imaging.outlines import Line, along, around, below
from octdl.imaging.rois import Roi
from octdl.settings import Settings, checked

Side = Annotated[int, Field(gt=0, le=8192)]
"""The length of an ROI's or a network input's side, in pixels."""


class Layout(Settings):
    moves: ClassVar[bool] = True
    """Whether `moved` may return anything but the ROI that it is given."""

    def fixed(self, scan: Bscan, black: float) -> list[Roi]:
        """The scan's ROIs without augmentation."""
        raise NotImplementedError

    def moved(self, scan: Bscan, roi: Roi, position: float, size: float) -> Roi:
        """An augmented version of `roi`, decided by two numbers in [0, 1)."""
        return roi

    def cut(self, scan: Bscan, roi: Roi, black: float) -> np.ndarray:
        return rois.cut(scan.pixels(), roi, black)

    def outline(self, scan: Bscan, roi: Roi) -> Line:
        """Around what `cut` takes."""
        return around(roi)


class Window(Layout):
    """One window per B-scan, of a fixed width or of any width up to `max_width_px`."""

    depth_px: Side
    width_px: Side
    max_width_px: Side | None
    flatten: bool

    @model_validator(mode="after")
    def _widths_are_ordered(self) -> Self:
        if self.max_width_px is not None and self.max_width_px < self.width_px:
            raise ValueError(f"method.roi.max_width_px must be at least width_px, {self.width_px}")
        return self

    def fixed(self, scan: Bscan, black: float) -> list[Roi]:
        return [self._placed(scan, position=0.5, size=0.5)]

    def moved(self, scan: Bscan, roi: Roi, position: float, size: float) -> Roi:
        return self._placed(scan, position, size)

    def cut(self, scan: Bscan, roi: Roi, black: float) -> np.ndarray:
        if not self.flatten:
            return super().cut(scan, roi, black)
        columns = slice(roi.left, roi.left + roi.width)
        flat, _ = rois.flatten(
            scan.pixels()[:, columns], scan.surface()[columns], roi.height, black
        )
        return rois.cut(flat, roi._replace(top=0, left=0), black)

    def outline(self, scan: Bscan, roi: Roi) -> Line:
        if not self.flatten:
            return around(roi)
        rows = scan.surface()[roi.left : roi.left + roi.width]
        return below(along(rows, roi.left + np.arange(len(rows))), roi.height)

    def _placed(self, scan: Bscan, position: float, size: float) -> Roi:
        widths = range(self.width_px, (self.max_width_px or self.width_px) + 1)
        width = widths[int(size * len(widths))]
        return rois.window(
            scan.surface(), depth_px=self.depth_px, width_px=width, position=position
        )


class Strips(Layout):
    """Equal vertical strips, less the dim ones."""

    moves = False
    count: PositiveInt
    depth_px: Side
    top_row: NonNegativeInt | None
    min_brightness: Annotated[float, Field(ge=0, lt=1)]

    def fixed(self, scan: Bscan, black: float) -> list[Roi]:
        pixels, top = scan.pixels(), self.top_row
        if top is None:
            lowest_top = max(len(pixels) - self.depth_px, 0)
            top = lowest_top and min(
                rois.highest_useful_top(scan.surface(), self.depth_px), lowest_top
            )
        return rois.strips(
            pixels,
            count=self.count,
            top=top,
            depth_px=self.depth_px,
            min_brightness=self.min_brightness,
            black=black,
        )


def layout_from(values: Mapping[str, Any]) -> Layout:
    """Whichever kind of layout the values of `method.roi` describe."""
    return checked(Strips if "count" in values else Window, values, "method.roi.")
