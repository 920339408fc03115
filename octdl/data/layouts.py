"""Where on a B-scan a network looks: a window, vertical strips, or a band along the surface."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import ceil
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from octdl.data.scans.bscan import Bscan, sample_of
from octdl.errors import InputError
from octdl.imaging import outlines, rois
from octdl.imaging.rois import Roi
from octdl.settings import Settings, checked
from octdl.transforms import View

Side = Annotated[int, Field(gt=0, le=8192)]
"""The length of an ROI's or a network input's side, in pixels."""
_TopRows = Callable[[np.ndarray], np.ndarray]

_FAINT = 0.15  # of the way from the noise to the brightest depth
_DEPTHS_PX = np.outer(2 ** np.arange(4, 12), [2, 3]).ravel()  # coarse, so that folds agree
_MIN_LAST_TILE = 0.05  # of a tile's width. Fewer leftover columns are not worth another tile
_UNLIKE, _FEW = 0.2, 0.1  # widths vary if more than a tenth are a fifth off the median
_MAX_TILES = 256
_UNMOVED = 1, 1, 0, 0  # a view's width, depth, tilt and drop


class Layout(Settings):
    """A rule that places ROIs on a B-scan. All layouts cut their ROIs with the same code."""

    kind: str
    has_jitter: ClassVar[bool] = False
    centres_narrow_scans: ClassVar[bool] = False
    """Whether a scan that is narrower than its ROI is mirrored on both sides, or on the right."""
    air_share: ClassVar[float] = 0
    """The share of a ROI's depth that lies above `top_rows`."""

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        """Place the scan's ROIs, without augmentation."""
        raise NotImplementedError

    def jitter(self, scan: Bscan, roi: Roi, position: float, size: float) -> Roi:
        """Move and resize `roi` by two random numbers in [0, 1), if the layout allows that."""
        return roi

    def candidates(self, scans: Sequence[Bscan]) -> list["Layout"]:
        """Fill in the settings that were left open. The first layout is the likeliest to suit."""
        return [self]

    def shape_px(self, scans: Sequence[Bscan]) -> tuple[int, int]:
        """Return the depth and width of a usual ROI."""
        shapes = [roi[2:] for scan in sample_of(scans) for roi in self.rois(scan, scan.low)]
        depth_px, width_px = np.median(shapes or [(1, 1)], axis=0)
        return int(depth_px), int(width_px)

    def top_rows(self, scan: Bscan, roi: Roi) -> _TopRows | None:
        """Return a function from columns to the row where each starts, or None for a rectangle."""
        return None

    def cut(
        self, scan: Bscan, crops: Sequence[tuple[Roi, View]], limits: tuple[float, float]
    ) -> list[np.ndarray]:
        """Cut each ROI in its view. `limits` are the scan's values for black and white."""
        black, result = limits[0], []
        pixels, top_rows = self._pixels(scan, black), cache(partial(self.top_rows, scan))
        for roi, view in crops:
            if top_rows(roi) is None and (view.width, view.depth, view.tilt, view.drop) == _UNMOVED:
                image = rois.cut(pixels, roi, black)
            else:
                image = self._cut_sheared(pixels, roi, top_rows(roi), view, black)
            result.append(view.apply_intensity(image[:, ::-1] if view.flip else image, *limits))
        return result

    def outlines(self, scan: Bscan, black: float) -> outlines.Outlines:
        """Return the surface and the edge of each ROI, for a picture."""

        def outline(roi: Roi) -> outlines.Line:
            if (top_rows := self.top_rows(scan, roi)) is None:
                return outlines.around(roi)
            columns = np.arange(roi.left, min(roi.left + roi.width, scan.width))
            rows = (top_rows(columns) - self.air_share * roi.height).round().astype(int)
            return outlines.below(outlines.along(rows, columns), roi.height)

        edges = list(map(outline, self.rois(scan, black)))
        return outlines.Outlines(outlines.along(scan.surface()), edges)

    def _pixels(self, scan: Bscan, black: float) -> np.ndarray:
        return scan.pixels()

    def _cut_sheared(
        self, pixels: np.ndarray, roi: Roi, top_rows: _TopRows | None, view: View, black: float
    ) -> np.ndarray:
        """Cut each column from its own top row. Columns past the ROI's mirror those within it."""
        width, depth = max(round(roi.width * view.width), 1), max(round(roi.height * view.depth), 1)
        inside = min(roi.width, pixels.shape[1] - roi.left)
        margin = (width - (inside if self.centres_narrow_scans else roi.width)) // 2
        folded = (np.arange(width) - margin) % (2 * inside)
        columns = roi.left + np.minimum(folded, 2 * inside - 1 - folded)
        shares = view.drop - self.air_share + view.tilt * np.linspace(-1, 1, width)
        tops = roi.top if top_rows is None else top_rows(columns)
        # The offset keeps a level surface off whole numbers, where rounding would be luck.
        rows = np.floor(tops + shares * depth + 0.5001).astype(int)
        return rois.flatten(pixels[:, columns], rows, depth, black)[0]


class Window(Layout):
    """One window under the surface, of a fixed width or of any width up to `max_width_px`."""

    kind: Literal["window"] = "window"
    has_jitter = True
    depth_px: Side = 224
    width_px: Side = 512
    max_width_px: Side | None = None
    flatten: bool = False

    @model_validator(mode="after")
    def _widths_are_ordered(self) -> Self:
        if self.max_width_px is not None and self.max_width_px < self.width_px:
            raise ValueError(f"method.roi.max_width_px must be at least width_px, {self.width_px}")
        return self

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        return [self.jitter(scan, None, position=0.5, size=0.5)]

    def jitter(self, scan: Bscan, roi: Roi | None, position: float, size: float) -> Roi:
        widths = range(self.width_px, (self.max_width_px or self.width_px) + 1)
        width = widths[int(size * len(widths))]
        return rois.window(scan.surface(), self.depth_px, width, position)

    def top_rows(self, scan: Bscan, roi: Roi) -> _TopRows | None:
        return scan.surface().__getitem__ if self.flatten else None


class Strips(Layout):
    """Equal vertical strips, without the dim ones."""

    kind: Literal["strips"] = "strips"
    count: PositiveInt = 8
    depth_px: Side = 512
    top_row: NonNegativeInt | None = None
    min_brightness: Annotated[float, Field(ge=0, lt=1)] = 0.7

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        pixels, top = scan.pixels(), self.top_row
        if top is None and (top := max(len(pixels) - self.depth_px, 0)):
            top = min(rois.highest_useful_top(scan.surface(), self.depth_px), top)
        return rois.strips(pixels, self.count, top, self.depth_px, self.min_brightness, black)


class Band(Layout):
    """Tiles across the whole B-scan that follow its surface. Open settings are None."""

    kind: Literal["band"] = "band"
    centres_narrow_scans = True
    air_share = 1 / 8  # so that what rises above the surface's trend stays in
    depth_px: Side | None = None
    width_px: Side | None = None
    tiles: Annotated[int, Field(ge=0, le=_MAX_TILES)] | None = None
    """That many equal parts. With 0, as many of `width_px` as it takes, and they may overlap."""

    def candidates(self, scans: Sequence[Bscan]) -> list[Layout]:
        """Make it as deep as the signal reaches, and twice as wide unless the scans are narrower.

        Scans of several widths may show more tissue or the same tissue in more columns. Then
        there is a candidate for each reading.
        """
        if not (depth_px := self.depth_px):
            wanted = _signal_depth_px(sample_of(scans)) / (1 - self.air_share)
            depth_px = int(_DEPTHS_PX[_DEPTHS_PX[:-1].searchsorted(wanted)])
        widths = np.array([scan.width for scan in scans])
        usual = int(np.quantile(widths, 0.5, method="lower"))
        width_px, counts = self.width_px or min(2 * depth_px, usual, 8192), [self.tiles or 0]
        if self.tiles is None and np.mean(abs(np.log(widths / usual)) > _UNLIKE) > _FEW:
            counts.append(int(np.clip(round(usual / width_px), 1, _MAX_TILES)))
        return [Band(depth_px=depth_px, width_px=width_px, tiles=count) for count in counts]

    def shape_px(self, scans: Sequence[Bscan]) -> tuple[int, int]:
        assert self.depth_px and self.width_px, "take one of its candidates"
        return self.depth_px, self.width_px

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        depth, width = self.shape_px(())
        count = self.tiles or max(ceil(scan.width / width - _MIN_LAST_TILE), 1)
        width = ceil(scan.width / count) if self.tiles else width
        spare = max(scan.width - width, 0)
        lefts = np.linspace(0, spare, count) if count > 1 else [spare / 2]
        return [Roi(0, round(left), depth, width) for left in lefts]

    def top_rows(self, scan: Bscan, roi: Roi) -> _TopRows:
        """Fit a parabola, which takes out tilt and curvature but not a lesion's shape."""
        rows = scan.surface()[roi.left : roi.left + roi.width]
        columns, span = roi.left + np.arange(len(rows)), [roi.left, roi.left + len(rows)]
        return Polynomial.fit(columns, rows, min(len(rows) - 1, 2), domain=span)

    def _pixels(self, scan: Bscan, black: float) -> np.ndarray:
        if scan.dtype == "uint8" and black in range(256) and not scan.padding().any():
            return scan.pixels()  # which is a quarter of the bytes to cut and to send to a GPU
        return _with_padding_as(black, scan)


LAYOUTS: dict[str, type[Layout]] = {"window": Window, "strips": Strips, "band": Band}


def make_layout(roi: str | Mapping[str, Any] | Layout, default: type[Layout] = Window) -> Layout:
    """Make a layout from its name, or from its settings, among which `kind` is that name."""
    if isinstance(roi, Layout):
        return roi
    values = dict(roi) if isinstance(roi, Mapping) else {"kind": roi}
    if "kind" in values and str(values["kind"]) not in LAYOUTS:
        raise InputError(f"There is no roi={values['kind']}. Choose one of: {', '.join(LAYOUTS)}.")
    return checked(LAYOUTS.get(values.get("kind", ""), default), values, "method.roi.")


def _with_padding_as(value: float, scan: Bscan) -> np.ndarray:
    return np.where(scan.padding(), np.float32(value), scan.pixels().astype(np.float32))


def _signal_depth_px(scans: Sequence[Bscan]) -> int:
    """Measure how far below the surface the typical scan fades into noise, or ends."""
    profiles = []
    for scan in scans:
        pixels = (_with_padding_as(np.nan, scan)[:, ::4] - scan.low) / (scan.high - scan.low or 1)
        flat, _ = rois.flatten(pixels, scan.surface()[::4], len(pixels), np.nan)
        profiles.append(pd.Series(_mean_if_mostly_known(flat)))
    profile = _mean_if_mostly_known(pd.concat(profiles, axis=1).to_numpy())
    if not (known := profile[~np.isnan(profile)]).size:
        return 1
    return int(np.flatnonzero(profile >= known.min() + _FAINT * np.ptp(known))[-1]) + 1


def _mean_if_mostly_known(rows: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(rows)).sum(axis=1)
    return np.nansum(rows, axis=1) / np.where(2 * counts >= rows.shape[1], counts, np.nan)
