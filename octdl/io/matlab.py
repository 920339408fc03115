"""Read MATLAB files. Only their numeric arrays count, whatever else they hold."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from octdl.io.arrays import Array, read_variable
from octdl.io.hdf5 import MATLAB_TYPES, read_hdf5
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_file_bytes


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
    return read_variable(arrays, settings, part_bytes, matlab=True)


def _load(source: Path | IO[bytes], name: str, dtype: str) -> np.ndarray:
    from scipy.io import loadmat

    array = loadmat(source, variable_names=[name])[name]
    return array if np.iscomplexobj(array) else array.astype(dtype, copy=False)
