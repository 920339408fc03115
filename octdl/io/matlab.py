"""Read MATLAB files. Only their numeric arrays count, whatever else they hold."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from octdl.io.arrays import read_variable
from octdl.io.hdf5 import MATLAB_TYPES, read_hdf5
from octdl.io.settings import ReaderSettings
from octdl.io.variables import Array
from octdl.io.volume import Volume, check_bytes, check_file_bytes

_Source = Path | IO[bytes]


def read_matlab(file: Path, settings: ReaderSettings, part_bytes: float) -> Iterator[Volume]:
    import h5py
    from scipy.io.matlab import matfile_version, varmats_from_mat, whosmat

    if h5py.is_hdf5(file):
        return read_hdf5(file, settings, part_bytes, matlab=True)
    check_file_bytes(file.stat().st_size)
    with file.open("rb") as handle:
        is_v4 = matfile_version(handle)[0] == 0
        sources = [file] if is_v4 else [x for name, x in varmats_from_mat(handle) if name]
    arrays = {}
    for source in sources:
        with suppress(TypeError):  # SciPy cannot list an object, such as a string, date or table
            for name, shape, kind in whosmat(source):
                if dtype := MATLAB_TYPES.get(kind):
                    arrays[name] = Array(
                        shape, np.dtype(dtype), partial(_load, source, name, dtype)
                    )
                elif kind in ("struct", "cell"):
                    check_bytes(8 * prod(shape))
                    arrays |= _arrays_within(source, name, kind, settings)
    return read_variable(arrays, settings, part_bytes, matlab=True)


def _load(source: _Source, name: str, dtype: str) -> np.ndarray:
    from scipy.io import loadmat

    array = loadmat(source, variable_names=[name])[name]
    return array if np.iscomplexobj(array) else array.astype(dtype, copy=False)


def _arrays_within(
    source: _Source, name: str, kind: str, settings: ReaderSettings
) -> dict[str, Array]:
    """SciPy shows what a struct or a cell holds only by loading it."""
    from scipy.io import loadmat

    def leaves(*, mat_dtype: bool) -> dict[str, np.ndarray]:
        with warnings.catch_warnings(action="ignore"):
            value = loadmat(source, variable_names=[name], mat_dtype=mat_dtype)[name]
        return dict(_leaves(name, value))

    def load(path: str) -> np.ndarray:
        # Whole doubles are stored as integers. `mat_dtype` undoes that, but drops imaginary parts.
        is_exact = found[path].dtype.kind in "fc" or found[path].size == 1
        return (found if is_exact else leaves(mat_dtype=True))[path]

    try:
        found = leaves(mat_dtype=False)
    except Exception as error:  # SciPy raises many types
        if settings.variable:
            return {}
        raise ValueError(
            f"its {kind} {name} cannot be opened. If another array is the scan, name it with "
            "data.reader.variable"
        ) from error
    return {k: Array(x.shape, x.dtype, partial(load, k), is_aside=True) for k, x in found.items()}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Name the numeric arrays by their fields, and by their index in a cell or a struct array."""
    if type(value) is not np.ndarray:  # its subclasses are objects and functions
        return
    if value.dtype.kind in "buifc":
        yield path, value
    elif value.dtype.hasobject:
        for field in value.dtype.names or [None]:
            items, inner = (value[field], f"{path}/{field}") if field else (value, path)
            for index, item in enumerate(items.ravel("F"), start=1):
                yield from _leaves(inner if field and items.size == 1 else f"{inner}/{index}", item)
