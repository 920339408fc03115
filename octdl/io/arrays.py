"""Read bare arrays: those of NumPy and binary files, and those found in MATLAB and HDF5 files."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from octdl.imaging.fringes import Calibration, decibels, reconstruct
from octdl.io.settings import MAX_UM, ReaderSettings
from octdl.io.variables import Array, plausible_sizes, scan_name, size_name
from octdl.io.volume import Volume, check_bytes, check_size, part_slices

AXES = ("frame", "depth", "width")
_MIN_CHECKED_PX, _CHECKED_FRAMES = 32, 64
_MAX_HUMP_RATIO = 3
_MIRRORS = ("mirror_sample_side", "mirror_other_side")
_FRINGE_ARRAYS = ("fringes", "background", "chirp", "phase", *_MIRRORS, "axial_um", "lateral_um")


def read_npy(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    with file.open("rb") as handle:
        shape, dtype = _npy_header(handle)
        if file.stat().st_size - handle.tell() < prod(shape) * dtype.itemsize:
            raise ValueError("it is cut short")

    def load(index: Any = ()) -> np.ndarray:  # mapping anew each time releases the pages
        return np.array(np.load(file, mmap_mode="r", allow_pickle=False)[index])

    return _read_parts(Array(shape, dtype, load, can_slice=True), settings, part_bytes)


def read_npz(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    with ZipFile(file) as archive, np.load(file, allow_pickle=False) as content:
        check_bytes(sum(member.file_size for member in archive.infolist()))
        arrays = {}
        for member, name in zip(archive.namelist(), content, strict=True):
            with archive.open(member) as handle:
                arrays[name] = Array(*_npy_header(handle), partial(content.get, name))
            check_bytes(prod(arrays[name].shape) * arrays[name].dtype.itemsize)
        if "fringes" in arrays and not settings.variable:
            yield _from_fringes(dict(content), settings)
        else:
            yield from read_variable(arrays, settings, part_bytes)


def read_binary(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    if not settings.shape or not settings.dtype:
        raise ValueError(
            "it has no header. State its layout, as in data.reader.shape=[-1,512,1000] "
            "data.reader.dtype=uint16, where -1 stands for any number of frames"
        )
    dtype, size = np.dtype(settings.dtype), file.stat().st_size - settings.header_bytes
    known = prod(side for side in settings.shape if side != -1) * dtype.itemsize
    shape = tuple(size // max(known, 1) if side == -1 else side for side in settings.shape)
    if prod(shape) * dtype.itemsize != size:
        raise ValueError(f"its {size:,} bytes do not fit shape {list(settings.shape)} of {dtype}")

    def load(index: Any = ()) -> np.ndarray:
        return np.array(np.memmap(file, dtype, "r", settings.header_bytes, shape)[index])

    return _read_parts(Array(shape, dtype, load, can_slice=True), settings, part_bytes)


def _npy_header(handle: Any) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    major, _ = npy.read_magic(handle)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read(handle)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code. Save a plain array")
    return shape, dtype


def read_variable(
    arrays: dict[str, Array], settings: ReaderSettings, part_bytes: float, matlab: bool = False
) -> Iterator[Volume]:
    """Read the variable that the user names, or else the only picture, with any pixel sizes."""
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "buifc"}
    pictures = [name for name, x in numeric.items() if sum(side > 1 for side in x.shape) > 1]
    name = scan_name(numeric, pictures, settings.variable, matlab)
    found = {key: at for key in MAX_UM if (at := size_name(key, name, numeric, pictures))}
    stated = {key: float(numeric[at].load().item()) for key, at in found.items()}
    sizes = plausible_sizes(stated, settings)
    is_revised = any(
        found[key] != key or sizes != stated for key in sizes if not getattr(settings, key)
    )
    parts = _read_parts(numeric[name], settings, part_bytes, matlab, **sizes)
    return (part.revised(is_revised) for part in parts)


def _read_parts(
    array: Array, settings: ReaderSettings, part_bytes: float, matlab: bool = False, **sizes: Any
) -> Iterator[Volume]:
    shape, named = array.shape, settings.axes or array.axes
    if array.dtype.kind not in "buifc":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    if len(shape) > 3:
        shape = tuple(side for side in shape if side != 1)
    if len(shape) not in (2, 3):
        raise ValueError(f"its shape is {list(array.shape)}; save one B-scan or one stack per file")
    if matlab and len(shape) == 3 and not named:
        raise ValueError(
            f"MATLAB does not say which axis of {list(shape)} is depth. Name them in that order, "
            "as in data.reader.axes=[depth,width,frame]"
        )
    axes = [axis for axis in named or AXES if axis != "frame" or len(shape) == 3]
    if len(axes) != len(shape):
        raise ValueError(f"its shape is {list(shape)}, but data.reader.axes names no frame axis")
    order = [axes.index(axis) for axis in AXES if axis in axes]
    check_size([shape[index] for index in order], array.dtype.itemsize)
    count, sliced = shape[order[0]], array.can_slice and len(array.shape) == 3
    frame_bytes = prod(shape) // count * array.dtype.itemsize
    parts = part_slices(count, frame_bytes, part_bytes) if sliced else [slice(None)]

    def read(part: slice) -> Volume:
        index = tuple(part if axis == "frame" else slice(None) for axis in axes)
        stored = array.load(index) if sliced else array.load().reshape(shape)
        frames = np.array(stored.transpose(order), ndmin=3, copy=None)
        if np.iscomplexobj(frames):
            volume = Volume(decibels(frames), **sizes, ascans=frames)
        else:
            volume = Volume(frames, **sizes)
        return array.finish(volume.revised(not settings.axes and order != sorted(order)))

    sample = read(slice(None, None, -(-count // _CHECKED_FRAMES)) if parts[1:] else parts[0])
    if not named and not settings.circular:
        if sample.pixels.shape[2] in (3, 4) and min(sample.pixels.shape[:2]) >= _MIN_CHECKED_PX:
            raise ValueError(
                f"its shape {list(shape)} looks like one colour picture. Save that as grey, PNG or "
                "TIFF. If the last axis counts B-scans, set data.reader.axes=[depth,width,frame]"
            )
        if problem := axis_order_problem(sample.pixels):
            raise ValueError(
                f"its shape {list(shape)} is taken as [{','.join(axes)}], but {problem}. "
                "Name the axes in their order with data.reader.axes"
            )
    return map(read, parts) if parts[1:] else iter([sample])


def axis_order_problem(pixels: np.ndarray) -> str:
    """Say why axis 1 may not be depth, along which brightness rises and fades, or return ""."""
    humps = []
    for axis, side in enumerate(pixels.shape):
        steps = [1 if other == axis else -(-n // 64) for other, n in enumerate(pixels.shape)]
        sample = np.moveaxis(pixels[:: steps[0], :: steps[1], :: steps[2]], axis, 0)
        sample = np.nan_to_num(sample.reshape(side, -1).astype(float), posinf=0, neginf=0)
        profile = np.array([part.mean() for part in np.array_split(sample, min(side, 16))])
        # A hump must stand out from the noise. A mere slope is ignored, as it may be uneven light.
        hump = profile.max() - max(profile[0], profile[-1])
        if side < _MIN_CHECKED_PX or hump <= 0.5 * sample.std():
            hump = 0
        humps.append(np.ptp(profile) if axis == 1 else hump)
    if max(humps) > _MAX_HUMP_RATIO * humps[1]:
        return f"the brightness rises and fades along {AXES[int(np.argmax(humps))]}"
    return ""


def _from_fringes(arrays: dict[str, np.ndarray], settings: ReaderSettings) -> Volume:
    """Reconstruct a volume from the raw fringes and calibration in a `.npz` file."""
    if unknown := sorted(arrays.keys() - set(_FRINGE_ARRAYS)):
        extra, allowed = ", ".join(unknown), ", ".join(_FRINGE_ARRAYS[1:])
        raise ValueError(f"it holds {extra}, but beside fringes may hold only {allowed}")
    calibration = Calibration(arrays.get("chirp"), arrays.get("phase"))
    if mirrors := [arrays[name] for name in _MIRRORS if name in arrays]:
        if len(mirrors) == 1 or arrays.keys() & {"chirp", "phase"}:
            raise ValueError("it must hold either both mirrors, or chirp and phase")
        calibration = Calibration.from_mirrors(*mirrors)
    if arrays["fringes"].ndim not in (2, 3):
        raise ValueError("its fringes must be [ascan, sample] or [frame, ascan, sample]")
    frames = np.array(arrays["fringes"], ndmin=3, copy=None)
    check_size((len(frames), frames.shape[2] // 2, frames.shape[1]), 12)
    ascans = np.stack([reconstruct(x, calibration, arrays.get("background")) for x in frames])
    sizes = {name: arrays[name].item() for name in MAX_UM if name in arrays}
    if not all(size > 0 for size in sizes.values()):
        raise ValueError("its pixel sizes must be positive")
    kept = plausible_sizes(sizes, settings)
    is_revised = kept != sizes and not all(getattr(settings, name) for name in kept)
    return Volume(decibels(ascans), **kept, ascans=ascans).revised(is_revised)
