"""Read HDF5 files, which those of MATLAB v7.3 also are."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octdl.io.arrays import AXES, read_variable
from octdl.io.colours import grey, inverted
from octdl.io.orientation import upright
from octdl.io.settings import ReaderSettings
from octdl.io.variables import Array
from octdl.io.volume import Volume, check_bytes

if TYPE_CHECKING:
    from h5py import Dataset

MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ORIENTATIONS = {"UR": 2, "LR": 3, "LL": 4}  # by the corner that an image's first pixel belongs in


def read_hdf5(
    file: Path, settings: ReaderSettings, part_bytes: float, *, matlab: bool = False
) -> Iterator[Volume]:
    import h5py

    arrays: dict[str, Array] = {}
    followed = set()

    def visit(name: str, item: Any, is_aside: bool = False) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):
            return
        if matlab and _is_cell(item):
            for index, reference in enumerate(_load(item, matlab).ravel("F"), start=1):
                if reference:
                    follow(f"{name}/{index}", content[reference])
        elif _is_array(item):
            array = _as_array(item, matlab)._replace(is_aside=is_aside)
            arrays[name] = _as_grey(array, item, settings)

    def follow(name: str, item: Any) -> None:
        if item not in followed:  # references may form a loop
            followed.add(item)
            if isinstance(item, h5py.Group):
                item.visititems(lambda field, x: visit(f"{name}/{field}", x, is_aside=True))
            visit(name, item, is_aside=True)

    with h5py.File(file, "r", locking=False) as content:
        content.visititems(visit)  # this follows no link into another file
        yield from read_variable(arrays, settings, part_bytes, matlab=matlab)


def _is_cell(dataset: "Dataset") -> bool:
    """A cell and a field of a struct array both hold references to their elements."""
    import h5py

    has_references = h5py.check_ref_dtype(dataset.dtype) is h5py.Reference
    if has_references:
        check_bytes(8 * dataset.size)
    return has_references


def _is_array(dataset: "Dataset") -> bool:
    """MATLAB also stores text and objects as integers, and HDF5 images have palettes."""
    is_numeric = (_text(dataset, "MATLAB_class") or "double") in MATLAB_TYPES
    return is_numeric and _text(dataset, "CLASS") != "PALETTE" and dataset.shape is not None


def _as_array(dataset: "Dataset", matlab: bool) -> Array:
    dtype = np.dtype("c16") if dataset.dtype.names == ("real", "imag") else dataset.dtype
    shape = dataset.shape[::-1] if matlab else dataset.shape
    labels = tuple(axis.label for axis in dataset.dims)
    axes = labels if sorted(labels) in (sorted(AXES), sorted(AXES[1:])) else None
    load, finish = partial(_load, dataset, matlab), partial(_as_described, dataset)
    return Array(shape, dtype, load, can_slice=True, axes=axes, finish=finish)


def _as_grey(array: Array, dataset: "Dataset", settings: ReaderSettings) -> Array:
    """Make one frame of a true-colour image, unless the user's axes make frames of its colours."""
    is_colour = _text(dataset, "IMAGE_SUBCLASS") == "IMAGE_TRUECOLOR" and len(array.shape) == 3
    if not is_colour or "frame" in (settings.axes or ()):
        return array
    is_planar = _text(dataset, "INTERLACE_MODE") == "INTERLACE_PLANE"
    shape = array.shape[1:] if is_planar else array.shape[:2]

    def load() -> np.ndarray:
        check_bytes(dataset.nbytes)
        return grey(np.moveaxis(array.load(), 0 if is_planar else -1, -1), settings.colormap)

    return Array(shape, array.dtype, load, finish=lambda volume: array.finish(volume).revised())


def _load(dataset: "Dataset", matlab: bool, index: tuple = ()) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise ValueError("its array lies in other files")
    check_bytes(prod(dataset.chunks or (1,)) * dataset.dtype.itemsize)
    array = np.asarray(dataset[index[::-1] if matlab else index])
    if array.dtype.names:
        array = array["real"] + 1j * array["imag"]
    return array.T if matlab else array


def _as_described(dataset: "Dataset", volume: Volume) -> Volume:
    """Obey the attributes of netCDF's packed values and of HDF5's image specification."""
    if volume.ascans is not None:
        return volume
    pixels = volume.pixels
    scale, offset = _number(dataset, "scale_factor", 1), _number(dataset, "add_offset", 0)
    if (scale, offset) != (1, 0):
        pixels = pixels * np.float32(scale) + np.float32(offset)
    if _number(dataset, "IMAGE_WHITE_IS_ZERO", 0):
        pixels = inverted(pixels, 8 * pixels.itemsize)
    pixels = _without_fill(dataset, volume.pixels, pixels)
    described = Volume(pixels, volume.axial_um, volume.lateral_um, revision=volume.revision)
    code = _ORIENTATIONS.get(_text(dataset, "DISPLAY_ORIGIN"))
    return upright(described.revised(pixels is not volume.pixels), code)


def _without_fill(dataset: "Dataset", stored: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Make missing pixels as dark as their frame's darkest. A stored 0 that is darker stays."""
    stated = (np.ravel(dataset.attrs.get(name, [])) for name in ("_FillValue", "missing_value"))
    fills = [fill for values in stated if values.dtype.kind in "uif" for fill in values.tolist()]
    if not fills:
        return pixels
    is_fill = np.zeros(stored.shape, bool)
    for fill in fills:
        is_fill |= stored == fill
    if not is_fill.any():
        return pixels
    known = np.ma.masked_array(pixels, is_fill | ~np.isfinite(pixels))
    darkest = known.min(axis=(1, 2), keepdims=True).filled(0)
    changes = is_fill & np.where(stored == 0, pixels > darkest, pixels != darkest)
    return np.where(changes, darkest, pixels) if changes.any() else pixels


def _number(dataset: "Dataset", name: str, default: float) -> float:
    value = np.asarray(dataset.attrs.get(name, default))
    if value.size != 1 or value.dtype.kind not in "buif":
        raise ValueError(f"its attribute {name} is not one number")
    return value.item()


def _text(dataset: "Dataset", name: str) -> str:
    value = dataset.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
