"""Features of B-scans, computed once and kept in the study's cache."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from octdl.data.scans import Bscan, HeldVolume
from octdl.files import digest_of_value, read_json, write_array, write_json
from octdl.progress import in_parallel

_Value = TypeVar("_Value")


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
            work, own = partial(_stored_row, self.recipe, self._compute), list(missing.values())
            found = in_parallel(work, own, "Features", frames=len(own))
            self._rows.update(zip(missing, found, strict=True))
        if self._names is None:
            self._names = pd.Index(read_json(_folder(scans[0], self.recipe) / "names.json"))
        values = np.stack([self._rows[key] for key in keys])
        return pd.DataFrame(values, columns=self._names, copy=False)

    def _held_row(self, scan: Bscan) -> pd.Series:
        return _held(scan, self.recipe, lambda: self._compute(scan))


def _stored_row(recipe: Any, features_of: Callable[[Bscan], pd.Series], scan: Bscan) -> np.ndarray:
    def compute() -> np.ndarray:
        features, names = features_of(scan), _folder(scan, recipe) / "names.json"
        if not names.exists():
            with suppress(PermissionError):  # on Windows, while another worker writes the same
                write_json(names, list(features.index))
        return features.to_numpy(np.float32)

    return cached_array(scan, recipe, compute)


def cached_array(
    scan: Bscan, recipe: Any, compute: Callable[[], np.ndarray], *, keep: bool = True
) -> np.ndarray:
    """What `compute` returns for this scan and `recipe`. It joins the cache only if `keep`."""
    if isinstance(scan.volume, HeldVolume):
        return _held(scan, recipe, compute)
    if (file := _folder(scan, recipe) / f"{digest_of_value(_key(scan))}.npy").exists():
        return np.load(file)
    array = compute()
    if keep:
        write_array(file, array)
    return array


def _held(scan: Bscan, recipe: Any, compute: Callable[[], _Value]) -> _Value:
    """Kept with the frames, where the other folds of an ensemble find it."""
    assert isinstance(scan.volume, HeldVolume)
    key = str(recipe), scan.frame, scan.columns.start, scan.columns.stop
    if key not in scan.volume.features:
        scan.volume.features[key] = compute()
    return scan.volume.features[key]


def _folder(scan: Bscan, recipe: Any) -> Path:
    surfaces = scan.stored.surfaces
    kind = [recipe, surfaces.name, scan.stored.has_ascans]
    return surfaces.with_name(f"features-{digest_of_value(kind)[:8]}")


def _key(scan: Bscan) -> tuple[Any, ...]:
    return *scan.source, scan.axial_um, scan.scanner
