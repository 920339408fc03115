"""Find the scan and its pixel sizes among a file's arrays, whose names are paths with slashes."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from octdl.errors import suggestion
from octdl.io.settings import MAX_UM, MIN_UM, ReaderSettings
from octdl.io.volume import Volume


class Array(NamedTuple):
    """The shape and type of an array that has not been read yet, and a function that reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[..., np.ndarray]
    can_slice: bool = False
    """Whether `load` takes an index, and then reads only that part."""
    axes: tuple[str, ...] | None = None
    """The order of its axes, if the file names them."""
    finish: Callable[[Volume], Volume] = lambda volume: volume
    """Applies what the file says about the frames' values and orientation."""
    is_aside: bool = False
    """It lies where MATLAB users keep metadata, so it yields to a picture at least as large."""


def scan_name(
    arrays: dict[str, Array], pictures: list[str], variable: str | None, matlab: bool
) -> str:
    if not pictures and not variable:
        raise ValueError("it holds no numeric array of two or three dimensions")
    choices = ", ".join(f"{name} {list(arrays[name].shape)}" for name in pictures[:20])
    if variable:
        name = (variable.replace(".", "/") if matlab else variable).strip("/")
        if name not in arrays:
            raise ValueError(
                f"data.reader.variable is {variable}, but it has no numeric array of that name."
                f"{suggestion(name, pictures)} It has {choices or 'no picture'}"
            )
        return name
    size = {name: prod(arrays[name].shape) for name in pictures}
    largest = max((size[name] for name in pictures if not arrays[name].is_aside), default=0)
    name, *others = (x for x in pictures if not arrays[x].is_aside or size[x] > largest)
    if others:
        raise ValueError(f"say which array is the scan, with data.reader.variable: {choices}")
    return name


def size_name(key: str, scan: str, arrays: dict[str, Array], pictures: list[str]) -> str | None:
    """Find `key` in the nearest group around the scan, or else in a group without pictures."""
    names = {x for x in arrays if x.rpartition("/")[2] == key and prod(arrays[x].shape) == 1}
    if around := [x for x in names if scan.startswith(x.removesuffix(key))]:
        return max(around, key=len)
    apart = [x for x in names if not any(y.startswith(x.removesuffix(key)) for y in pictures)]
    return apart[0] if len(apart) == 1 else None


def plausible_sizes(sizes: dict[str, Any], settings: ReaderSettings) -> dict[str, Any]:
    """Refuse a size that someone wrote in another unit, or drop it if a setting replaces it."""
    wrong = [x for x, size in sizes.items() if size < 0 or 0 < size < MIN_UM or size > MAX_UM[x]]
    for name in wrong:
        if not getattr(settings, name):
            raise ValueError(
                f"its {name} is {sizes[name]:g}, not {MIN_UM} to {MAX_UM[name]} µm. Correct it, or "
                f"set data.reader.{name}"
            )
    return {name: size for name, size in sizes.items() if name not in wrong}
