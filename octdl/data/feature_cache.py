"""Features of B-scans, computed once and kept in the study's cache."""

from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from octdl.data.scans import Bscan, HeldVolume
from octdl.files import digest_of_value, read_json, write_array, write_json
from octdl.progress import in_parallel

_NAMES_LOCK = Lock()  # Windows cannot replace one file from two threads


class FeatureCache:
    def __init__(self, recipe: Any, compute: Callable[[Bscan], pd.Series]) -> None:
        """`recipe` is all that decides what `compute` returns, besides the scan and its surface."""
        self.recipe, self._compute = recipe, compute
        self._rows: dict[tuple[Any, ...], np.ndarray] = {}
        self._names: pd.Index | None = None

    def table(self, scans: Sequence[Bscan]) -> pd.DataFrame:
        """One float32 row per scan."""
        if isinstance(scans[0].volume, HeldVolume):
            rows = in_parallel(self._held_row, scans) if scans[1:] else [self._held_row(scans[0])]
            return pd.DataFrame(np.array(rows, np.float32), columns=rows[0].index, copy=False)
        keys = [_key(scan) for scan in scans]
        missing = {
            key: scan for key, scan in zip(keys, scans, strict=True) if key not in self._rows
        }
        if missing:
            found = in_parallel(self._row, list(missing.values()), "Features")
            self._rows.update(zip(missing, found, strict=True))
        if self._names is None:
            self._names = pd.Index(read_json(self._folder(scans[0]) / "names.json"))
        values = np.stack([self._rows[key] for key in keys])
        return pd.DataFrame(values, columns=self._names, copy=False)

    def _held_row(self, scan: Bscan) -> pd.Series:
        """Kept with the frames, where the other folds of an ensemble find it."""
        assert isinstance(scan.volume, HeldVolume)
        key = str(self.recipe), scan.frame, scan.columns.start, scan.columns.stop
        if key not in scan.volume.features:
            scan.volume.features[key] = self._compute(scan)
        return scan.volume.features[key]

    def _folder(self, scan: Bscan) -> Path:
        surfaces = scan.stored.surfaces
        kind = [self.recipe, surfaces.name, scan.stored.has_ascans]
        return surfaces.with_name(f"features-{digest_of_value(kind)[:8]}")

    def _row(self, scan: Bscan) -> np.ndarray:
        folder = self._folder(scan)
        file = folder / f"{digest_of_value(_key(scan))}.npy"
        if file.exists():
            return np.load(file)
        features = self._compute(scan)
        with _NAMES_LOCK:
            if not (folder / "names.json").exists():
                write_json(folder / "names.json", list(features.index))
        write_array(file, row := features.to_numpy(np.float32))
        return row


def _key(scan: Bscan) -> tuple[Any, ...]:
    return *scan.source, scan.axial_um, scan.scanner
