"""Reading an image, a stack or a folder of frames."""

import re
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from octdl.errors import InputError, first_line
from octdl.io.fringes import read_fringes
from octdl.io.pictures import read_picture, read_tiff
from octdl.io.volume import Volume

READERS: dict[str, Callable[[Path], Volume]] = {
    ".png": read_picture,
    ".jpg": read_picture,
    ".jpeg": read_picture,
    ".bmp": read_picture,
    ".tif": read_tiff,
    ".tiff": read_tiff,
    ".npz": read_fringes,
}


def read(path: str | PathLike[str]) -> Volume:
    """Read a scan file, or a folder of frames in the order of their numbers."""
    files = files_of(Path(path))
    first, *others = (_read_file(file) for file in files)
    if not others:
        return first
    for file, other in zip(files[1:], others, strict=True):
        if _frame_format(other) != _frame_format(first):
            raise InputError(
                f"{file} is {_frame_format(other)}, but {files[0].name} is {_frame_format(first)}. "
                "Frames in one folder must match; give each file its own row instead."
            )
    pixels = np.concatenate([part.pixels for part in (first, *others)])
    ascans = [part.ascans for part in (first, *others) if part.ascans is not None]
    return replace(first, pixels=pixels, ascans=np.concatenate(ascans) if ascans else None)


def files_of(path: Path) -> list[Path]:
    """The files that make up the scan at `path`, in frame order."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    files = [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if not file.name.startswith(".")]
    files = [file for file in files if file.suffix.lower() in READERS]
    if not files:
        raise InputError(f"{path} is no scan that octdl reads. Formats: {', '.join(READERS)}.")
    return sorted(files, key=_numeric_order)


def _numeric_order(file: Path) -> list[int | str]:
    parts = re.split(r"(\d+)", file.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _frame_format(volume: Volume) -> str:
    _, depth, width = volume.pixels.shape
    return f"{depth}×{width} {volume.pixels.dtype if volume.ascans is None else 'fringes'}"


def _read_file(file: Path) -> Volume:
    try:
        return READERS[file.suffix.lower()](file)
    except Exception as error:  # decoders raise many types for a damaged file
        raise InputError(f"{file} cannot be read: {first_line(error)}.") from error
