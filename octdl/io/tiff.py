"""Read TIFF files, also those of ImageJ and OME."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octdl.io.colours import grey, inverted, is_one_picture, is_ramp
from octdl.io.orientation import ORIENTATION_TAG, upright
from octdl.io.settings import ReaderSettings
from octdl.io.tiff_calibration import calibrated
from octdl.io.volume import Volume, check_size, part_slices

if TYPE_CHECKING:  # a codec is imported only when its format is met
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # photometric
_PHOTOMETRIC_TAG, _PAGE_NUMBER_TAG = 262, 297
_AS_FRAMES = ("frame", "depth", "width")
_AS_FRAMES_HINT = "If they are B-scans, set data.reader.axes=[frame,depth,width]"

_Part = tuple["TiffPage", Volume]
"""Frames, and the page whose tags describe them."""


def read_tiff(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    from tifffile import TiffFile

    with _silence_tifffile(), TiffFile(file, _multifile=False) as tiff:
        # A stack written one frame at a time has one series per frame.
        stacks = [series for series in tiff.series if not series.keyframe.is_reduced]
        _check(tiff, stacks)
        if stacks[0].kind in ("generic", "uniform"):
            parts = _page_parts(stacks, settings, part_bytes)
        else:
            parts = (x for s in stacks for x in _series_parts(tiff, s, settings, part_bytes))
        for page, volume in parts:
            yield upright(calibrated(volume, tiff), page.tags.valueof(ORIENTATION_TAG))


@contextmanager
def _silence_tifffile() -> Iterator[None]:
    """Keep tifffile's remarks on a damaged file off the console, since an error follows them."""
    logging.getLogger("tifffile").addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeHandler(handler)


def _check(tiff: "TiffFile", stacks: list["TiffPageSeries"]) -> None:
    if not stacks:
        raise ValueError("it holds no image")
    if len({(series.keyframe.shape, series.dtype) for series in stacks}) != 1:
        raise ValueError("its pages must all have one size and pixel type")
    page = stacks[0].keyframe
    count = sum(series.size // max(page.size, 1) for series in stacks)
    pixel_bytes = page.samplesperpixel * stacks[0].dtype.itemsize
    check_size((count, page.imagelength, page.imagewidth), pixel_bytes)
    if _lacks_pages(tiff) or count < (tiff.imagej_metadata or {}).get("images", 1):
        raise ValueError("it is cut short")
    if any(x is None for series in stacks if series.kind == "ome" for x in series):
        raise ValueError("some of its frames lie in other files; save the stack as one file")


def _lacks_pages(tiff: "TiffFile") -> bool:
    """Return whether the last page points to a missing one, which tifffile only logs."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _page_parts(
    stacks: list["TiffPageSeries"], settings: ReaderSettings, part_bytes: float
) -> Iterator[_Part]:
    """Read a file that no description makes a stack of, so that each page has its own tags."""
    listed: list[Any] = [page.aspage() for series in stacks for page in series if page is not None]
    pages = sorted(listed, key=lambda page: page.treeindex)  # tifffile groups them by compression
    numbers = [np.ravel(page.tags.valueof(_PAGE_NUMBER_TAG, 0))[0] for page in pages]
    if len(set(numbers)) == len(pages):
        pages = [pages[index] for index in np.argsort(numbers)]
    is_reordered = any(page is not other for page, other in zip(pages, listed, strict=True))
    for _, group in groupby(pages, key=lambda page: page.tags.valueof(ORIENTATION_TAG)):
        run = list(group)
        for part in part_slices(len(run), run[0].nbytes, part_bytes):
            read = [_to_frames(x, x.asarray(), x.axes, settings.colormap) for x in run[part]]
            is_revised = is_reordered or any(x.revision for x in read)
            yield run[0], Volume(np.concatenate([x.pixels for x in read])).revised(is_revised)


def _series_parts(
    tiff: "TiffFile", series: "TiffPageSeries", settings: ReaderSettings, part_bytes: float
) -> Iterator[_Part]:
    page, axes = series.keyframe, series.axes
    sides = dict(zip(axes, series.shape, strict=True))
    # The axis that may hold either colours or frames.
    planes = "S" if (axes, series.kind) == ("SYX", "shaped") else "C" * (sides.get("C", 1) > 1)
    stacked = [x for x, n in zip(axes, series.shape, strict=True) if n > 1 and x not in "YXS"]
    if len(slices := [x for x in stacked if x != "C"]) > 1:
        raise ValueError(f"it has the axes {axes}; save one stack of B-scans per file")
    if planes and sides[planes] <= 4 and (planes == "S" or "S" not in axes):
        pixels = np.moveaxis(series.asarray(), axes.index(planes), -3)
        if _are_colours(tiff, page, pixels, settings):
            frames = grey(np.moveaxis(pixels, -3, -1), settings.colormap)
            yield page, Volume(frames.reshape(-1, *frames.shape[-2:])).revised()
            return
        if len(stacked) <= 1:
            yield page, _to_frames(page, pixels, "IYX", None)
            return
    if slices and "C" in stacked:
        raise ValueError(
            f"it has the axes {axes}, with {sides['C']} channels in each frame; save the "
            "intensity channel alone"
        )
    parts = part_slices(series.size // page.size, page.nbytes, part_bytes)
    if parts[1:] and page.samplesperpixel == 1:
        for part in parts:
            yield page, _to_frames(page, _read_pages(tiff, series, part), "IYX", None)
    else:
        axes = "IYX" if planes == "S" else axes
        yield page, _to_frames(page, series.asarray(), axes, settings.colormap)


def _are_colours(
    tiff: "TiffFile", page: "TiffPage", planes: np.ndarray, settings: ReaderSettings
) -> bool:
    """Whether the channels or planes in `[..., plane, row, column]` are colours, and not frames.

    By default, tifffile declares the frames of a short stack to be colours. In its files, only the
    pixels tell which they are.
    """
    count = planes.shape[-3]
    if settings.axes == _AS_FRAMES or (page.samplesperpixel > 1 and page.photometric != _RGB):
        return False
    is_declared = (
        not page.software.startswith("tifffile")
        or "LUTs" in (tiff.imagej_metadata or {})
        or (page.samplesperpixel > 1 and "axes" in (tiff.shaped_metadata or [{}])[0])
    )
    if not is_declared:
        pictures = planes.reshape(-1, *planes.shape[-3:])
        return count > 2 and is_one_picture(pictures[len(pictures) // 2])
    if count != 3 and page.samplesperpixel == 1:
        if planes.size > count * page.size:  # a hyperstack, for which the hint would not help
            return False
        raise ValueError(f"it has {count} channels; save one per file. {_AS_FRAMES_HINT}")
    return True


def _read_pages(tiff: "TiffFile", series: "TiffPageSeries", part: slice) -> np.ndarray:
    page, count = series.keyframe, part.stop - part.start
    if series.dataoffset is None:
        return tiff.asarray(part, series=series)
    # Contiguous frames are read by offset, since they may have no page entries.
    tiff.filehandle.seek(series.dataoffset + part.start * page.nbytes)
    dtype = tiff.byteorder + series.dtype.char
    return tiff.filehandle.read_array(dtype, count * page.size).reshape(count, *page.shape)


def _to_frames(page: "TiffPage", pixels: np.ndarray, axes: str, colormap: str | None) -> Volume:
    """Turn stored samples into intensities, as the page's photometric interpretation says."""
    from tifffile import TIFF

    kind, is_revised = page.photometric, False
    if kind == _WHITE_IS_ZERO and _PHOTOMETRIC_TAG not in page.tags:  # only tifffile's default
        kind, is_revised = _BLACK_IS_ZERO, pixels.dtype.kind == "u"
    if kind not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR):
        name = getattr(kind, "name", kind)
        raise ValueError(f"its colour space is {name}; save it as grey or RGB")
    if "S" in axes:
        pixels = np.moveaxis(pixels, axes.index("S"), -1)
    if kind == _WHITE_IS_ZERO:
        pixels, is_revised = inverted(pixels, page.bitspersample), pixels.dtype.kind != "u"
    if kind == _PALETTE and page.colormap is not None:
        indices = pixels[..., 0] if "S" in axes else pixels  # a second sample is alpha
        pixels, is_revised = _apply_palette(page.colormap, indices, colormap)
    elif (
        kind == _YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS
    ):  # whose codecs give RGB
        pixels, is_revised = pixels[..., 0], True
    elif "S" in axes:
        pixels = grey(pixels, colormap)
    return Volume(pixels.reshape(-1, *pixels.shape[-2:])).revised(is_revised)


def _apply_palette(
    table: np.ndarray, indices: np.ndarray, colormap: str | None
) -> tuple[np.ndarray, bool]:
    """Return the intensities, and whether they are those of an unordered colour palette."""
    palette = (table.T >> (8 if table.max() > 255 else 0)).astype(np.uint8)
    is_grey = (table == table[0]).all()
    if not is_grey and is_ramp(palette):
        return indices, False
    return grey(palette[None], colormap)[0].take(indices), not is_grey
