"""Reading a scan file or a folder of frames, whatever its format."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from octdl.errors import InputError, first_line
from octdl.files import numeric_order
from octdl.imaging.polar import unwrap
from octdl.io import arrays
from octdl.io.colours import grey
from octdl.io.dicom import read_dicom
from octdl.io.dicom_folders import in_frame_order, is_companion, is_unnamed_dicom
from octdl.io.hdf5 import read_hdf5
from octdl.io.matlab import read_matlab
from octdl.io.pictures import read_picture
from octdl.io.settings import MAX_UM, MIN_UM, ReaderSettings
from octdl.io.thorlabs import read_thorlabs
from octdl.io.tiff import read_tiff
from octdl.io.users_readers import UsersReader, users_readers
from octdl.io.volume import (
    MAX_FRAMES,
    MAX_GIB,
    Volume,
    are_one_size,
    as_volume,
    check_file_bytes,
    check_size,
    part_slices,
)
from octdl.search_path import ConfigDir, searching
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
    ".mat": read_matlab,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), read_hdf5),
    **dict.fromkeys((".raw", ".bin", ".dat", ".img"), arrays.read_binary),
}
_DICOM_READERS = dict.fromkeys((".dcm", ".dicom", ".ima"), _whole(read_dicom))
_THORLABS_READERS = {".oct": _whole(read_thorlabs)}
READERS = _PICTURE_READERS | _ARRAY_READERS | _DICOM_READERS | _THORLABS_READERS
_CONTAINERS = (".mat", ".h5", ".hdf5", ".hdf", ".oct")  # a scan may be a small part of these

# The settings that take effect while a file is decoded, and the formats that heed them.
_DECODING = {
    "axes": _ARRAY_READERS,
    "colormap": _PICTURE_READERS | _DICOM_READERS,
    "fringes": _THORLABS_READERS,
    "dispersion": _THORLABS_READERS,
}


def read(path: str | PathLike[str], *, config_dir: ConfigDir = None, **settings: Any) -> Volume:
    """Read a scan file, or a folder of frames in the order of their headers or numbers.

    `config_dir` holds a reader of your own. The other keywords are those of `data.reader`, such as
    `axes`, `variable` or `circular`.
    """
    with searching(config_dir):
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
        revision=max(part.revision for part in parts),
    )


def read_parts(scan: Scan, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    """Yield a scan's frames in order, without holding them all where its format allows that."""
    if isinstance(scan, Volume):
        yield from _memory_parts(scan, settings, part_bytes)
        return
    own, listed = users_readers(), files_of(path := Path(scan))
    _check_file_sizes(path, [x for x in listed if x.suffix.lower() not in (*_CONTAINERS, *own)])
    files, frames, first = _in_frame_order(listed, own), 0, None
    for done, file in enumerate(files, start=1):
        for part in _file_parts(file, settings, part_bytes, own):
            frames, first = frames + len(part.pixels), first or part
            if part is not first and (mismatch := _mismatch(part, first)):
                raise InputError(
                    f"{file} {mismatch[0]}, but {files[0].name} {mismatch[1]}. "
                    "Frames in one folder must match; give each file its own row instead."
                )
            try:  # as if each further file held one frame
                check_size(
                    (frames + len(files) - done, *part.pixels.shape[1:]), part.pixels.itemsize
                )
            except ValueError as error:
                raise InputError(f"{path} cannot be read: {error}.") from error
            if done > 1:
                part = replace(part, axial_um=first.axial_um, lateral_um=first.lateral_um)
            yield part.revised(files is not listed)


def check_before_hashing(path: Path, files: list[Path], settings: ReaderSettings) -> None:
    """Refuse a scan that is too large, without reading through its `files`."""
    if len(files) > MAX_FRAMES or sum(file.stat().st_size for file in files) > MAX_GIB * 2**30:
        next(read_parts(path, settings, 1))  # which passes if the scan is a small part of its file


def files_of(path: Path) -> list[Path]:
    """The files that decide the scan at `path`, in the order of their names."""
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = [file for file in path.iterdir() if not file.name.startswith(".")]
    else:
        raise InputError(f"{path} does not exist.")
    files = [file for file in files if _suffix_of(file)]
    if not files:
        raise InputError(
            f"{path} {'holds' if path.is_dir() else 'is'} no scan that octdl reads. "
            "Name a reader for its format with --config-dir."
        )
    return sorted(files, key=lambda file: numeric_order(file.name)) if files[1:] else files


def format_of(file: Path) -> str | None:
    """The suffix by which a file is read, or None if a search for scans should pass over it."""
    suffix = _suffix_of(file)
    return None if suffix in _DICOM_READERS and is_companion(file) else suffix


def _suffix_of(file: Path) -> str | None:
    if (suffix := file.suffix.lower()) in READERS or suffix in users_readers():
        return suffix
    return ".dcm" if is_unnamed_dicom(file) else None


def _check_file_sizes(path: Path, files: list[Path]) -> None:
    try:
        check_file_bytes(sum(file.stat().st_size for file in files))
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}.") from error


def _in_frame_order(files: list[Path], own: Collection[str]) -> list[Path]:
    """Return `files` itself, unless DICOM headers leave some out or give another order."""
    if len(files) == 1:
        return files
    suffixes = _DICOM_READERS.keys() - own
    dicoms = {file for file in files if _suffix_of(file) in suffixes}
    return files if not dicoms or (chosen := in_frame_order(files, dicoms)) == files else chosen


def _mismatch(part: Volume, first: Volume) -> list[str]:
    """Describe both, if their frames cannot form one volume."""
    formats = [
        f"is {x.pixels.shape[1]}×{x.pixels.shape[2]} "
        + (x.pixels.dtype.name if x.ascans is None else "fringes")
        for x in (part, first)
    ]
    if formats[0] != formats[1]:
        return formats
    for name in MAX_UM:
        if not are_one_size(*(sizes := [getattr(x, name) for x in (part, first)])):
            return [f"has {name}={size:.3g}" for size in sizes]
    return []


def _file_parts(
    file: Path, settings: ReaderSettings, part_bytes: float, own: dict[str, UsersReader]
) -> Iterator[Volume]:
    try:
        if (suffix := _suffix_of(file) or "") in own:
            parts = _memory_parts(own[suffix].read(file), settings, part_bytes, check_axes=True)
            yield from (replace(part, format=suffix) for part in parts)
            return
        for part in READERS[suffix](file, settings, part_bytes):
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
    native = np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    pixels = pixels.astype(native, copy=False)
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


def _memory_parts(
    volume: Volume, settings: ReaderSettings, part_bytes: float, *, check_axes: bool = False
) -> Iterator[Volume]:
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
        if isinstance(size := getattr(volume, name), str):
            raise InputError(f"The Volume's {name} is text, not a number.")
        if size and not MIN_UM <= size <= limit:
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
    if check_axes and not (volume.format or settings.circular):  # octdl.read has checked its own
        _check_axis_order(frames, settings)
    for part in part_slices(len(frames), frames[0].nbytes, part_bytes):
        ascans = None if volume.ascans is None else volume.ascans.reshape(frames.shape)[part]
        yield adjusted(replace(volume, pixels=frames[part], ascans=ascans, revision=0), settings)


def _check_axis_order(frames: np.ndarray, settings: ReaderSettings) -> None:
    is_confirmed = settings.axes in (arrays.AXES, arrays.AXES[1:])
    if not is_confirmed and (problem := arrays.axis_order_problem(frames)):
        raise ValueError(
            f"its reader's {list(frames.shape)} is taken as [frame,depth,width], but {problem}. "
            "Transpose it in the reader, or confirm it with data.reader.axes=[frame,depth,width]"
        )
