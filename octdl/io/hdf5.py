"""Read HDF5 files, which those of MATLAB v7.3 also are."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octdl.io.arrays import AXES, Array, read_variable
from octdl.io.colours import inverted
from octdl.io.orientation import upright
from octdl.io.settings import ReaderSettings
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

    arrays = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and _is_array(name, item):
            arrays[name] = _as_array(item, matlab)

    with h5py.File(file, "r", locking=False) as content:
        content.visititems(visit)  # this follows no link into another file
        yield from read_variable(arrays, settings, part_bytes, matlab=matlab)


def _is_array(name: str, dataset: "Dataset") -> bool:
    """MATLAB also stores text and objects as integers, and HDF5 images have palettes."""
    is_numeric = (_text(dataset, "MATLAB_class") or "double") in MATLAB_TYPES
    is_part = name.startswith("#") or _text(dataset, "CLASS") == "PALETTE"
    return is_numeric and not is_part and dataset.shape is not None


def _as_array(dataset: "Dataset", matlab: bool) -> Array:
    dtype = np.dtype("c16") if dataset.dtype.names == ("real", "imag") else dataset.dtype
    shape = dataset.shape[::-1] if matlab else dataset.shape
    labels = tuple(axis.label for axis in dataset.dims)
    axes = labels if sorted(labels) in (sorted(AXES), sorted(AXES[1:])) else None
    load, finish = partial(_load, dataset, matlab), partial(_as_described, dataset)
    return Array(shape, dtype, load, can_slice=True, axes=axes, finish=finish)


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
    described = Volume(pixels, volume.axial_um, volume.lateral_um, revision=volume.revision)
    code = _ORIENTATIONS.get(_text(dataset, "DISPLAY_ORIGIN"))
    return upright(described.revised(pixels is not volume.pixels), code)


def _number(dataset: "Dataset", name: str, default: float) -> float:
    value = np.asarray(dataset.attrs.get(name, default))
    if value.size != 1 or value.dtype.kind not in "buif":
        raise ValueError(f"its attribute {name} is not one number")
    return value.item()


def _text(dataset: "Dataset", name: str) -> str:
    value = dataset.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
