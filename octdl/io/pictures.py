"""Read PNG, JPEG, BMP and TIFF files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from octdl.imaging.polar import intensity_of_colours
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_size, part_slices

if TYPE_CHECKING:  # a codec is imported only when its format is met
    from tifffile import TiffFile, TiffPageSeries

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_WHITE_IS_ZERO, _PALETTE = 0, 3  # these are values of TIFF's PhotometricInterpretation
_MICRONS_PER_UNIT = {"mm": 1000.0, "nm": 0.001} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0
)


def read_picture(file: Path, settings: ReaderSettings) -> Volume:
    import imagecodecs
    from PIL import Image, ImageSequence

    # Naming the formats keeps Pillow from handing a mislabelled file to an outside program.
    with Image.open(file, formats=("PNG", "JPEG", "BMP")) as image:
        count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        check_size((count, image.height, image.width), 2 * len(image.getbands()))
        if image.format == "PNG" and count == 1:
            frames = imagecodecs.png_decode(file.read_bytes())[None]  # Pillow cuts colour to 8 bits
        else:
            mode = image.mode if image.mode in ("L", "I;16") else "RGB"
            pictures = islice(ImageSequence.Iterator(image), count)  # this skips a JPEG's preview
            frames = np.stack([np.asarray(picture.convert(mode)) for picture in pictures])
    return Volume(grey(frames, settings.colormap) if frames.ndim == 4 else frames)


def read_tiff(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    from tifffile import TiffFile

    with _silence_tifffile(), TiffFile(file, _multifile=False) as tiff:
        # A stack written one frame at a time has one series per frame.
        stacks = [series for series in tiff.series if not series.keyframe.is_reduced]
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
        sizes = _pixel_um(tiff)
        for series in stacks:
            axes = series.axes
            if sum(n > 1 and x not in "YXS" for x, n in zip(axes, series.shape, strict=True)) > 1:
                raise ValueError(f"it has the axes {axes}; save one stack of B-scans per file")
            parts = part_slices(series.size // page.size, page.nbytes, part_bytes)
            if parts[1:] and page.samplesperpixel == 1:
                for part in parts:
                    yield Volume(_to_frames(series, _read_pages(tiff, series, part), "IYX"), *sizes)
            else:
                yield Volume(_to_frames(series, series.asarray(), axes, settings.colormap), *sizes)


@contextmanager
def _silence_tifffile() -> Iterator[None]:
    """Keep tifffile's remarks on a damaged file off the console, since an error follows them."""
    logging.getLogger("tifffile").addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.getLogger("tifffile").removeHandler(handler)


def _read_pages(tiff: "TiffFile", series: "TiffPageSeries", part: slice) -> np.ndarray:
    page, count = series.keyframe, part.stop - part.start
    if series.dataoffset is None:
        return tiff.asarray(part, series=series)
    # Contiguous frames are read by offset, since they may have no page entries.
    tiff.filehandle.seek(series.dataoffset + part.start * page.nbytes)
    dtype = tiff.byteorder + series.dtype.char
    return tiff.filehandle.read_array(dtype, count * page.size).reshape(count, *page.shape)


def grey(pixels: np.ndarray, colormap: str | None) -> np.ndarray:
    """Collapse the last axis: grey, grey and alpha, RGB or RGBA."""
    if pixels.shape[-1] > 4:
        raise ValueError(f"it has {pixels.shape[-1]} channels; save it as a stack of grey frames")
    if pixels.shape[-1] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all():
        return pixels[..., 0]
    result = np.empty(pixels.shape[:-1], pixels.dtype)
    for frame in np.ndindex(pixels.shape[:-3]):
        colours = pixels[frame][..., :3]
        values = intensity_of_colours(colours, colormap) if colormap else colours @ _LUMA
        result[frame] = values if pixels.dtype.kind == "f" else values.round()
    return result


def _pixel_um(tiff: "TiffFile") -> tuple[Any, Any]:
    """Return the row and column spacing in µm from ImageJ's or OME's metadata, or else Nones."""
    if microns := _MICRONS_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", "")):
        columns_per_unit, rows_per_unit = tiff.pages.first.resolution
        return microns / rows_per_unit, microns / columns_per_unit
    pixels = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").find(".//{*}Pixels")
    tags = {} if pixels is None else pixels.attrib
    y, x = (
        float(tags.get(size, 0)) * _MICRONS_PER_UNIT.get(tags.get(f"{size}Unit", "µm"), 0)
        for size in ("PhysicalSizeY", "PhysicalSizeX")
    )
    return y or None, x or None


def _lacks_pages(tiff: "TiffFile") -> bool:
    """Return whether the last page points to a missing one, which tifffile only logs."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _to_frames(
    series: "TiffPageSeries", pixels: np.ndarray, axes: str, colormap: str | None = None
) -> np.ndarray:
    page = series.keyframe
    if page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels = 2**page.bitspersample - 1 - pixels
    if page.colormap is not None and page.photometric == _PALETTE:
        pixels = _apply_grey_palette(page.colormap, pixels)
    # By default, tifffile saves a stack of three or four frames as colour planes.
    if "S" in axes and (axes, series.kind) != ("SYX", "shaped"):
        pixels = grey(np.moveaxis(pixels, axes.index("S"), -1), colormap)
    return pixels.reshape(-1, *pixels.shape[-2:])


def _apply_grey_palette(colormap: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Apply a grey palette. A colour palette is false colour, so its indices are returned."""
    if (colormap != colormap[0]).any():
        return indices
    return (colormap[0] >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)[indices]
