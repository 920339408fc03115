"""Reading a scan file or a folder of frames, whatever its format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from octdl.errors import InputError, first_line
from octdl.files import numeric_order
from octdl.imaging.polar import unwrap
from octdl.io import arrays
from octdl.io.dicom import read_dicom
from octdl.io.pictures import grey, read_picture, read_tiff
from octdl.io.settings import MAX_UM, MIN_UM, ReaderSettings
from octdl.io.thorlabs import read_thorlabs
from octdl.io.volume import Volume, as_volume, check_size, part_slices
from octdl.settings import checked

Scan = str | Path | Volume
Reader = Callable[[Path, ReaderSettings, float], Iterator[Volume]]
"""Yields a file's frames in parts of about so many bytes, if its format allows."""


def _whole(read: Callable[[Path, ReaderSettings], Volume]) -> Reader:
    return lambda file, settings, _: iter([read(file, settings)])


_MAX_CHANNELS = 4  # no B-scan is this narrow, so such a last axis is colour
_PICTURE_READERS: dict[str, Reader] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), _whole(read_picture)),
    **dict.fromkeys((".tif", ".tiff"), read_tiff),
}
_ARRAY_READERS: dict[str, Reader] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_matlab,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), arrays.read_hdf5),
    **dict.fromkeys((".raw", ".bin", ".dat", ".img"), arrays.read_binary),
}
_DICOM_READERS = dict.fromkeys((".dcm", ".dicom"), _whole(read_dicom))
_THORLABS_READERS = {".oct": _whole(read_thorlabs)}
READERS = _PICTURE_READERS | _ARRAY_READERS | _DICOM_READERS | _THORLABS_READERS

# The settings that take effect while a file is decoded, and the formats that heed them.
_DECODING = {
    "axes": _ARRAY_READERS,
    "colormap": _PICTURE_READERS | _DICOM_READERS,
    "fringes": _THORLABS_READERS,
    "dispersion": _THORLABS_READERS,
}


def read(path: str | PathLike[str], **settings: Any) -> Volume:
    """Read a scan file, or a folder of frames in the order of their numbers.

    The keywords are those of `data.reader`, such as `axes`, `variable` or `circular`.
    """
    return read_scan(Path(path), checked(ReaderSettings, settings, ""))


def read_scan(scan: Scan, settings: ReaderSettings) -> Volume:
    first, *_ = parts = list(read_parts(scan, settings, np.inf))
    if len(parts) == 1:
        return first
    ascans = [part.ascans for part in parts if part.ascans is not None]
    return replace(
        first,
        pixels=np.concatenate([part.pixels for part in parts]),
        ascans=np.concatenate(ascans) if ascans else None,
        has_burnt_in_text=any(part.has_burnt_in_text for part in parts),
    )


def read_parts(scan: Scan, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    """Yield a scan's frames in order, without holding them all where its format allows that."""
    if isinstance(scan, Volume):
        yield from _memory_parts(scan, settings, part_bytes)
        return
    files, frames, expected = files_of(path := Path(scan)), 0, None
    for done, file in enumerate(files, start=1):
        for part in _file_parts(file, settings, part_bytes):
            frames, expected = frames + len(part.pixels), expected or _frame_format(part)
            if _frame_format(part) != expected:
                raise InputError(
                    f"{file} is {_frame_format(part)}, but {files[0].name} is {expected}. "
                    "Frames in one folder must match; give each file its own row instead."
                )
            try:  # as if each further file held one frame
                check_size(
                    (frames + len(files) - done, *part.pixels.shape[1:]), part.pixels.itemsize
                )
            except ValueError as error:
                raise InputError(f"{path} cannot be read: {error}.") from error
            yield part


def files_of(path: Path) -> list[Path]:
    """The files that make up the scan at `path`, in frame order."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    files = [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if not file.name.startswith(".")]
    files = [file for file in files if format_of(file)]
    if not files:
        raise InputError(f"{path} is no scan that octdl reads. Formats: {', '.join(READERS)}.")
    return sorted(files, key=lambda file: numeric_order(file.name))


def format_of(file: Path) -> str | None:
    """The file's key in `READERS`. DICOM files are often named by a number alone."""
    if (suffix := file.suffix.lower()) in READERS:
        return suffix
    if re.fullmatch(r"(\.\d+)?", suffix) and file.name != "DICOMDIR" and file.is_file():
        with file.open("rb") as handle:
            return ".dcm" if handle.read(132).endswith(b"DICM") else None
    return None


def _frame_format(volume: Volume) -> str:
    _, depth, width = volume.pixels.shape
    return f"{depth}×{width} {volume.pixels.dtype if volume.ascans is None else 'fringes'}"


def _file_parts(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    try:
        for part in READERS[suffix := format_of(file) or ""](file, settings, part_bytes):
            decoded_by = settings.model_copy(update={"circular": False, "upside_down": False})
            yield adjusted(replace(part, format=suffix, settings=decoded_by), settings)
    except Exception as error:  # decoders raise many types for a damaged file
        raise InputError(f"{file} cannot be read: {first_line(error)}.") from error


def adjusted(volume: Volume, settings: ReaderSettings) -> Volume:
    """Apply the settings that hold for every format, unless that has been done."""
    pixels, ascans, done = volume.pixels, volume.ascans, volume.settings
    flips = settings.upside_down and not done.upside_down
    sizes = {name: getattr(volume, name) for name in MAX_UM}
    # A size that no scanner has is a program's default, such as one pixel per millimetre.
    if not all(MIN_UM <= size <= MAX_UM[name] for name, size in sizes.items() if size):
        sizes = dict.fromkeys(sizes)
    pixels = pixels.astype(np.uint8 if pixels.dtype == bool else pixels.dtype.name, copy=False)
    if settings.circular and not done.circular:
        upright = pixels[:, ::-1] if done.upside_down else pixels  # flipping follows unwrapping
        pixels, flips = (
            unwrap(upright, settings.centre_px, settings.radius_px),
            flips or done.upside_down,
        )
        ascans, sizes["lateral_um"] = None, None
    if flips:
        pixels, ascans = pixels[:, ::-1], None if ascans is None else ascans[:, ::-1]
    sizes = {x: getattr(done, x) or getattr(settings, x) or size for x, size in sizes.items()}
    geometry = {x: getattr(done, x) or getattr(settings, x) for x in ("circular", "upside_down")}
    now = done.model_copy(update=geometry)
    return replace(volume, pixels=pixels, ascans=ascans, settings=now, **sizes)


def _memory_parts(volume: Volume, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    """Treat a scan in memory as its file would be treated, apart from what has been done to it."""
    stated = volume.settings.model_dump(exclude_defaults=True)
    keys = (key for key, formats in _DECODING.items() if volume.format in formats)
    if lacking := [x for x in keys if getattr(settings, x) and x not in stated]:
        keywords = ", ".join(f"{key}={getattr(settings, key)!r}" for key in lacking)
        raise InputError(
            f"The other scans are read with {keywords}, and this one was not. Pass that to "
            "octdl.read, or pass the file's path."
        )
    for name, limit in MAX_UM.items():
        if (size := getattr(volume, name)) and not MIN_UM <= size <= limit:
            raise InputError(f"The Volume's {name} is {size}, not {MIN_UM} to {limit} µm.")
    pixels = as_volume(volume.pixels).pixels
    is_colour = pixels.ndim in (3, 4) and pixels.shape[-1] <= _MAX_CHANNELS
    if pixels.ndim - is_colour not in (2, 3) or pixels.dtype.kind not in "buif" or not pixels.size:
        raise InputError(
            "Expected numbers [depth, width] or [frame, depth, width], perhaps with colours along "
            f"a last axis, not {pixels.dtype} of shape {list(pixels.shape)}."
        )
    frames = np.array(grey(pixels, settings.colormap) if is_colour else pixels, ndmin=3, copy=None)
    if not volume.format and frames.shape[2] > 3 * frames.shape[1]:  # already unwrapped
        settings = settings.model_copy(update={"circular": False})
    for part in part_slices(len(frames), frames[0].nbytes, part_bytes):
        ascans = None if volume.ascans is None else volume.ascans.reshape(frames.shape)[part]
        yield adjusted(replace(volume, pixels=frames[part], ascans=ascans), settings)
