"""Where on a B-scan a network looks: a window, vertical strips, or a band along the surface."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import ceil
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.polynomial import Polynomial
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from scipy.ndimage import minimum_filter1d

from octdl.data.scans.bscan import Bscan, sample_of
from octdl.data.scans.extent import median_pixel_um, signal_depth_px
from octdl.errors import InputError
from octdl.imaging import outlines, rois
from octdl.imaging.rois import Roi
from octdl.settings import Settings, checked
from octdl.transforms import View

Side = Annotated[int, Field(gt=0, le=8192)]
"""The length of an ROI's or a network input's side, in pixels."""
_TopRows = Callable[[np.ndarray], np.ndarray]

_MIN_LAST_TILE = 0.05  # of a tile's width. Fewer leftover columns are not worth another tile
_UNLIKE, _FEW = 0.2, 0.1  # widths vary if more than a tenth are a fifth off the median
_MAX_TILES = 256
_WINDOW_PX = 224, 512  # of Saratxaga et al., where the pixel size is unknown
_STRIP_DEPTH_PX, _STRIP_COUNT, _STRIP_WIDTHS_UM = 512, 8, (1250, 1490)  # of Luo et al.
_UNMOVED = 1, 1, 0, 0  # a view's width, depth, tilt and drop


class Layout(Settings):
    """A rule that places ROIs on a B-scan. All layouts cut their ROIs with the same code."""

    kind: str
    min_width_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Training and test-time augmentation draw widths between this share and all of a ROI."""
    mask_padding: bool = True
    """Whether white padding is made black."""
    centres_narrow_scans: ClassVar[bool] = False
    """Whether a scan that is narrower than its ROI is mirrored on both sides, or on the right."""
    min_padding_px: ClassVar[int] = 16
    """White that runs along the top or bottom edge for fewer columns is only bright speckle."""
    air_share: ClassVar[float] = 0
    """The share of a ROI's depth that lies above `top_rows`."""

    @property
    def has_jitter(self) -> bool:
        return self.min_width_share < 1

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        """Place the scan's ROIs, without augmentation."""
        raise NotImplementedError

    def jitter(self, scan: Bscan, roi: Roi, position: float, size: float) -> Roi:
        """Move and resize `roi` by two random numbers in [0, 1), if the layout allows that."""
        if not self.has_jitter:
            return roi
        whole = min(roi.width, scan.width)
        width = self._narrowed(whole, size)
        return roi._replace(left=roi.left + int(position * (whole - width + 1)), width=width)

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

    def _in_px(self, side: str, pixel_um: float | None, papers_px: int) -> int:
        """Convert a side in µm. Without a pixel size, only the paper's length can be had."""
        length_um = getattr(self, key := f"{side}_um")
        if pixel_um:
            return int(np.clip(round(length_um / pixel_um), 1, 8192))
        if length_um != type(self).model_fields[key].default:
            raise InputError(
                f"method.roi.{key} needs the pixel size, which the scans lack. Give the table the "
                f"columns axial_um and lateral_um, or set method.roi.{side}_px."
            )
        return papers_px

    def _narrowed(self, width: int, size: float) -> int:
        return max(round(width * (1 - size * (1 - self.min_width_share))), 1)

    def _pixels(self, scan: Bscan, black: float) -> np.ndarray:
        """Bytes stay bytes, which are a quarter as many to cut and to send to a GPU."""
        if not self.mask_padding:
            return scan.pixels()
        is_byte, padding = scan.dtype == "uint8" and black in range(256), scan.padding()
        if not minimum_filter1d(padding[[0, -1]], self.min_padding_px).any():
            padding = np.zeros((1, 1), bool)
        if is_byte and not padding.any():
            return scan.pixels()
        return np.where(padding, np.uint8(black) if is_byte else np.float32(black), scan.pixels())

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
    """One window under the surface. Sides that are None come from those in µm, if they can."""

    kind: Literal["window"] = "window"
    depth_px: Side | None = None
    width_px: Side | None = None
    depth_um: PositiveFloat = 750
    width_um: PositiveFloat = 710
    max_width_px: Side | None = None
    """If set, widths are drawn between `width_px` and this, and `min_width_share` is unused."""
    flatten: bool = False

    @model_validator(mode="after")
    def _widths_are_ordered(self) -> Self:
        if self.max_width_px and self.max_width_px < (self.width_px or 0):
            raise ValueError(f"method.roi.max_width_px must be at least width_px, {self.width_px}")
        return self

    @property
    def has_jitter(self) -> bool:
        return True

    def candidates(self, scans: Sequence[Bscan]) -> list[Layout]:
        axial_um, lateral_um = median_pixel_um(scans)
        width_px = self.width_px or self._in_px("width", lateral_um, _WINDOW_PX[1])
        sides = {
            "depth_px": self.depth_px or self._in_px("depth", axial_um, _WINDOW_PX[0]),
            "width_px": min(width_px, self.max_width_px or width_px),
        }
        return [self.model_copy(update=sides)]

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        return [self.jitter(scan, None, position=0.5, size=0.5 if self.max_width_px else 0)]

    def jitter(self, scan: Bscan, roi: Roi | None, position: float, size: float) -> Roi:
        width = self.width_px
        assert self.depth_px and width, "take one of its candidates"
        if self.max_width_px:
            width += int(size * (self.max_width_px - width + 1))
        else:
            width = self._narrowed(width, size)
        return rois.window(scan.surface(), self.depth_px, width, position)

    def top_rows(self, scan: Bscan, roi: Roi) -> _TopRows | None:
        return scan.surface().__getitem__ if self.flatten else None


class Strips(Layout):
    """Equal vertical strips, without the dim or blurred ones. Open settings are None."""

    kind: Literal["strips"] = "strips"
    count: PositiveInt | None = None
    depth_px: Side | None = None
    depth_um: PositiveFloat = 3000
    top_row: NonNegativeInt | None = None
    min_brightness: Annotated[float, Field(ge=0, lt=1)] = 0.7
    min_sharpness: Annotated[float, Field(ge=0, lt=1)] = 0

    def candidates(self, scans: Sequence[Bscan]) -> list[Layout]:
        """Take the number of strips nearest to the paper's that gives them the paper's width."""
        (axial_um, lateral_um), count = median_pixel_um(scans), _STRIP_COUNT
        if lateral_um:
            most, fewest = (
                np.median([scan.width for scan in scans]) * lateral_um / x for x in _STRIP_WIDTHS_UM
            )
            count = max(round(np.clip(count, fewest, most)), 1)
        depth_px = self.depth_px or self._in_px("depth", axial_um, _STRIP_DEPTH_PX)
        return [self.model_copy(update={"count": self.count or count, "depth_px": depth_px})]

    def rois(self, scan: Bscan, black: float) -> list[Roi]:
        assert self.count and self.depth_px, "take one of its candidates"
        pixels, top = self._pixels(scan, black), self.top_row
        if top is None and (top := max(len(pixels) - self.depth_px, 0)):
            top = min(rois.highest_useful_top(scan.surface(), self.depth_px), top)
        strips = rois.strips(pixels, self.count, top, self.depth_px, self.min_brightness, black)
        if self.min_sharpness and strips:
            return rois.in_focus(pixels, scan.surface(), strips, self.min_sharpness)
        return strips


class Band(Layout):
    """Tiles across the whole B-scan that follow its surface. Open settings are None."""

    kind: Literal["band"] = "band"
    min_padding_px = 1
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
            depth_px = signal_depth_px(scans, self.air_share)
        widths = np.array([scan.width for scan in scans])
        usual = int(np.quantile(widths, 0.5, method="lower"))
        width_px, counts = self.width_px or min(2 * depth_px, usual, 8192), [self.tiles or 0]
        if self.tiles is None and np.mean(abs(np.log(widths / usual)) > _UNLIKE) > _FEW:
            counts.append(int(np.clip(round(usual / width_px), 1, _MAX_TILES)))
        sides = {"depth_px": depth_px, "width_px": width_px}
        return [self.model_copy(update=sides | {"tiles": count}) for count in counts]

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


LAYOUTS: dict[str, type[Layout]] = {"window": Window, "strips": Strips, "band": Band}


def make_layout(roi: str | Mapping[str, Any] | Layout, default: type[Layout] = Window) -> Layout:
    """Make a layout from its name, or from its settings, among which `kind` is that name."""
    if isinstance(roi, Layout):
        return roi
    values = dict(roi) if isinstance(roi, Mapping) else {"kind": roi}
    if "kind" in values and str(values["kind"]) not in LAYOUTS:
        raise InputError(f"There is no roi={values['kind']}. Choose one of: {', '.join(LAYOUTS)}.")
    return checked(LAYOUTS.get(values.get("kind", ""), default), values, "method.roi.")
