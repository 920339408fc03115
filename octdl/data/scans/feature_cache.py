"""Features of B-scans, computed once and kept in the study's cache.

A file's name starts with its scan's digest, so that a later study can take only those it needs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octdl.checksums import read_array, write_array
from octdl.data.scans.bscan import Bscan, MemoryVolume
from octdl.files import digest_of_value, read_cached_json, write_json
from octdl.progress import in_parallel

NAMES = "names.json"

_FRAMES_PER_FILE = 32

_Key = tuple[Any, ...]


class FeatureCache:
    def __init__(self, recipe: Any, compute: Callable[[Bscan], pd.Series]) -> None:
        """`recipe` is all that decides what `compute` returns, besides the scan and its surface."""
        self.recipe, self._compute = recipe, compute
        self._rows: dict[_Key, np.ndarray] = {}
        self._names: pd.Index | None = None

    def table(self, scans: Sequence[Bscan]) -> pd.DataFrame:
        """One float32 row per scan."""
        if isinstance(scans[0].volume, MemoryVolume):
            rows = (
                in_parallel(self._in_memory_row, scans)
                if scans[1:]
                else [self._in_memory_row(scans[0])]
            )
            return pd.DataFrame(np.array(rows, np.float32), columns=rows[0].index, copy=False)
        keys = [_key(scan) for scan in scans]
        by_file = defaultdict(list)
        for key, scan in dict(zip(keys, scans, strict=True)).items():
            if key not in self._rows:
                by_file[_key(scan, _FRAMES_PER_FILE)].append(scan)
        if missing := list(by_file.values()):
            work = partial(_stored_rows, self.recipe, self._compute)
            found = in_parallel(work, missing, "Features", frames=sum(map(len, missing)))
            self._rows.update(zip(map(_key, chain(*missing)), chain(*found), strict=True))
        if self._names is None:
            file = _file(scans[0], self.recipe).with_name(NAMES)
            if not (names := read_cached_json(file)):
                write_json(file, names := list(self._compute(scans[0]).index))
            self._names = pd.Index(names)
        values = np.stack([self._rows[key] for key in keys])
        return pd.DataFrame(values, columns=self._names, copy=False)

    def _in_memory_row(self, scan: Bscan) -> pd.Series:
        assert isinstance(scan.volume, MemoryVolume)
        if (key := _memory_key(scan, self.recipe)) not in scan.volume.features:
            scan.volume.features[key] = self._compute(scan)
        return scan.volume.features[key]


def _stored_rows(
    recipe: Any, features_of: Callable[[Bscan], pd.Series], scans: Sequence[Bscan]
) -> np.ndarray:
    """Read or compute the features of scans that share a cache file, with a row per frame."""
    file = _file(scans[0], recipe, _FRAMES_PER_FILE)
    stored = read_array(file)
    rows = {} if stored is None else {int(row[0]): row[1:] for row in stored}
    if new := {scan.frame: features_of(scan) for scan in scans if scan.frame not in rows}:
        rows |= {frame: features.to_numpy(np.float32) for frame, features in new.items()}
        with suppress(PermissionError):  # on Windows, while another worker has the file open
            if not (names := file.with_name(NAMES)).exists():
                write_json(names, list(next(iter(new.values())).index))
            write_array(file, np.insert(np.stack(list(rows.values())), 0, list(rows), axis=1))
    return np.stack([rows[scan.frame] for scan in scans])


def cached_array(scan: Bscan, recipe: Any) -> np.ndarray | None:
    """Return what `cache_array` was given for this scan and `recipe`, if anything."""
    if isinstance(scan.volume, MemoryVolume):
        return scan.volume.features.get(_memory_key(scan, recipe))
    return read_array(_file(scan, recipe))


def cache_array(scan: Bscan, recipe: Any, array: np.ndarray, *, on_disk: bool) -> None:
    if isinstance(scan.volume, MemoryVolume):
        scan.volume.features[_memory_key(scan, recipe)] = array
    elif on_disk:
        write_array(_file(scan, recipe), array)


def _memory_key(scan: Bscan, recipe: Any) -> _Key:
    """Features are kept with the frames in memory, where an ensemble's other folds find them."""
    return str(recipe), scan.frame, scan.columns.start, scan.columns.stop


def _file(scan: Bscan, recipe: Any, frames_per_file: int = 1) -> Path:
    volume = scan.stored
    kind = digest_of_value([recipe, volume.surfaces.name, volume.has_ascans])[:8]
    part = digest_of_value(_key(scan, frames_per_file))[:12]
    return volume.surfaces.with_name(f"features-{kind}") / f"{volume.digest}.{part}.npy"


def _key(scan: Bscan, frames_per_file: int = 1) -> _Key:
    digest, frame, *columns = scan.source
    return digest, frame // frames_per_file, *columns, scan.axial_um, scan.scanner
