"""PNG, JPEG, BMP and TIFF."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile

from octdl.io.volume import Volume

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_MICRONS_PER_UNIT = {"um": 1.0, "µm": 1.0, "\\u00B5m": 1.0, "micron": 1.0, "mm": 1000.0}


def read_picture(file: Path) -> Volume:
    frames = iio.imread(file.read_bytes(), plugin="pillow", index=...)
    return Volume(_grey(frames) if frames.ndim == 4 else frames)


def read_tiff(file: Path) -> Volume:
    with tifffile.TiffFile(file) as tiff:
        # A stack written one frame at a time has one series per frame.
        parts = [_frames_of(series) for series in tiff.series if not series.keyframe.is_reduced]
        if len({(part.shape[1:], part.dtype) for part in parts}) != 1:
            raise ValueError("its pages must all have one size and pixel type")
        pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
        description = tiff.imagej_metadata or {}
        if len(pixels) * description.get("channels", 1) < description.get("images", 1):
            raise ValueError(f"it is cut short at {len(pixels)} of {description['images']} frames")
        if microns := _MICRONS_PER_UNIT.get(description.get("unit", "")):
            columns_per_unit, rows_per_unit = tiff.pages.first.resolution
            return Volume(pixels, microns / rows_per_unit, microns / columns_per_unit)
        return Volume(pixels)


def _frames_of(series: tifffile.TiffPageSeries) -> np.ndarray:
    page, pixels, axes = series.keyframe, series.asarray(), series.axes
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        return _grey((page.colormap >> 8).astype(np.uint8).T[pixels]).reshape(-1, *page.shape)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = 2**page.bitspersample - 1 - pixels
    # tifffile saves a stack of three or four frames as colour planes, so those stay frames.
    if axes.endswith("S"):
        pixels = _grey(pixels)
    if sum(length > 1 for length in pixels.shape[:-2]) > 1:
        raise ValueError(f"it has the axes {axes}; save one stack of B-scans per file")
    return pixels.reshape(-1, *pixels.shape[-2:])


def _grey(pixels: np.ndarray) -> np.ndarray:
    """Collapse the last axis: grey and alpha, RGB or RGBA."""
    if pixels.shape[-1] > 4:
        raise ValueError(f"it has {pixels.shape[-1]} channels; save it as a stack of grey frames")
    if pixels.shape[-1] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all():
        return pixels[..., 0]
    luma = pixels[..., :3] @ _LUMA
    return (luma if pixels.dtype.kind == "f" else luma.round()).astype(pixels.dtype)
