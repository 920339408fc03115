"""PNG, JPEG, BMP and TIFF."""

from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageSequence

from octdl.io.volume import Volume

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_MICRONS_PER_UNIT = {"um": 1.0, "µm": 1.0, "\\u00B5m": 1.0, "micron": 1.0, "mm": 1000.0}


def read_picture(file: Path) -> Volume:
    # Naming the formats keeps Pillow from handing a mislabelled file to an outside program.
    with Image.open(file, formats=("PNG", "JPEG", "BMP")) as image:
        if image.format == "PNG" and not getattr(image, "is_animated", False):
            frames = imagecodecs.png_decode(file.read_bytes())[None]  # Pillow cuts colour to 8 bits
        else:
            mode = image.mode if image.mode in ("L", "I;16") else "RGB"
            frames = np.stack([np.asarray(x.convert(mode)) for x in ImageSequence.Iterator(image)])
    return Volume(_grey(frames) if frames.ndim == 4 else frames)


def read_tiff(file: Path) -> Volume:
    with tifffile.TiffFile(file) as tiff:
        # A stack written one frame at a time has one series per frame.
        parts = [_frames_of(series) for series in tiff.series if not series.keyframe.is_reduced]
        if len({(part.shape[1:], part.dtype) for part in parts}) != 1:
            raise ValueError("its pages must all have one size and pixel type")
        pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
        imagej = tiff.imagej_metadata or {}
        if _lacks_pages(tiff) or len(pixels) < imagej.get("images", 1):
            raise ValueError("it is cut short")
        if microns := _MICRONS_PER_UNIT.get(imagej.get("unit", "")):
            columns_per_unit, rows_per_unit = tiff.pages.first.resolution
            return Volume(pixels, microns / rows_per_unit, microns / columns_per_unit)
        return Volume(pixels)


def _lacks_pages(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page points to a further one, which tifffile only logs."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _frames_of(series: tifffile.TiffPageSeries) -> np.ndarray:
    page, pixels, axes = series.keyframe, series.asarray(), series.axes
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = 2**page.bitspersample - 1 - pixels
    if page.colormap is not None and page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        pixels = _shown_greys(page.colormap, pixels)
    # Unasked, tifffile saves a stack of three or four frames as colour planes.
    if "S" in axes and (axes, series.kind) != ("SYX", "shaped"):
        pixels = _grey(np.moveaxis(pixels, axes.index("S"), -1))
    if sum(length > 1 for length in pixels.shape[:-2]) > 1:
        raise ValueError(f"it has the axes {axes}; save one stack of B-scans per file")
    return pixels.reshape(-1, *pixels.shape[-2:])


def _shown_greys(colormap: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Apply a palette of greys. A colour one is false colour, whose indices are the intensity."""
    if (colormap != colormap[0]).any():
        return indices
    return (colormap[0] >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)[indices]


def _grey(pixels: np.ndarray) -> np.ndarray:
    """Collapse the last axis: grey and alpha, RGB or RGBA."""
    if pixels.shape[-1] > 4:
        raise ValueError(f"it has {pixels.shape[-1]} channels; save it as a stack of grey frames")
    if pixels.shape[-1] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all():
        return pixels[..., 0]
    luma = pixels[..., :3] @ _LUMA
    return (luma if pixels.dtype.kind == "f" else luma.round()).astype(pixels.dtype)
