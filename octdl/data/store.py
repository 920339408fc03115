"""Decoded pixels and surfaces, made once per file and memory-mapped from then on.

Entries are named after the content of their file, and surfaces also after their settings. So a
changed file or setting leaves every other entry valid.
"""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from octdl.errors import InputError, listing
from octdl.files import digest_of_file, digest_of_value, read_json, write_array, write_json
from octdl.imaging.intensity import with_finite_values
from octdl.imaging.surface import surface_of, tissue_mask
from octdl.io.readers import files_of, read
from octdl.progress import in_parallel
from octdl.settings import Settings


class SurfaceSettings(Settings):
    smooth_px: PositiveInt
    opening_px: PositiveInt
    min_object_px: NonNegativeInt
    median_px: PositiveInt


@dataclass(frozen=True)
class StoredVolume:
    """One file's entry. It holds no open file, so it is cheap to send to a loader process."""

    pixels_file: Path
    measurements_file: Path
    shape: tuple[int, ...]
    dtype: str
    axial_um: float | None
    ascans_file: Path | None

    @property
    def digest(self) -> str:
        return self.pixels_file.stem

    def ascans(self) -> np.ndarray | None:
        if self.ascans_file is None:
            return None
        return _mapped(self.ascans_file, self.shape, np.dtype(np.complex64))

    def pixels(self) -> np.ndarray:
        return _mapped(self.pixels_file, self.shape, np.dtype(self.dtype))

    def measurements(self) -> np.ndarray:
        """Per frame: `low` and `high` values, `has_tissue`, and the `surface` rows."""
        return _mapped(self.measurements_file, self.shape[:1], _measurements_dtype(self.shape[2]))


class Store:
    def __init__(self, folder: Path, surface: SurfaceSettings) -> None:
        self._folder = folder
        self._surface = surface
        self._surfaces = folder / f"surfaces-{digest_of_value(surface.model_dump())[:8]}"
        self._index_file = folder / "digests.json"
        self._index = read_json(self._index_file) if self._index_file.exists() else {}

    def digests(self, scans: Sequence[str]) -> dict[str, str]:
        """The digest of each scan's content. Only new and touched files are read."""

        def digest(scan: str) -> str:
            files = files_of(Path(scan))
            stats = [(file.name, file.stat()) for file in files]
            stamp = digest_of_value(
                [scan, [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats]]
            )
            if stamp not in self._index:
                self._index[stamp] = digest_of_value([digest_of_file(file) for file in files])
            return self._index[stamp]

        return dict(zip(scans, in_parallel(digest, scans, "Checking scans"), strict=True))

    def add(self, digests: Mapping[str, str]) -> dict[str, StoredVolume]:
        """Store whichever of the scans are missing, and return all their entries by digest."""
        scans = {digest: scan for scan, digest in digests.items()}
        problems = []

        def entry(digest: str) -> StoredVolume | None:
            try:
                return self._entry(scans[digest], digest)
            except InputError as error:
                problems.append(str(error))
                return None

        entries = in_parallel(entry, list(scans), "Reading scans")
        write_json(self._index_file, self._index)
        if problems:
            raise InputError(f"Replace or exclude these scans:{listing(sorted(problems))}")
        return {digest: found for digest, found in zip(scans, entries, strict=True) if found}

    def _entry(self, scan: str, digest: str) -> StoredVolume:
        pixels_file = self._folder / "pixels" / f"{digest}.npy"
        measurements_file = self._surfaces / f"{digest}.npy"
        ascans_file = self._folder / "ascans" / f"{digest}.npy"
        sizes_file = pixels_file.with_suffix(".json")
        if not pixels_file.exists():  # written last, so it vouches for the other two
            volume = read(scan)
            if volume.ascans is not None:
                write_array(ascans_file, np.ascontiguousarray(volume.ascans, np.complex64))
            if volume.axial_um:
                write_json(
                    sizes_file, {"axial_um": volume.axial_um, "lateral_um": volume.lateral_um}
                )
            write_array(pixels_file, _storable(volume.pixels))
        pixels = np.load(pixels_file, mmap_mode="r")
        if not measurements_file.exists():
            write_array(measurements_file, self._measure(pixels))
        return StoredVolume(
            pixels_file,
            measurements_file,
            pixels.shape,
            pixels.dtype.name,
            read_json(sizes_file)["axial_um"] if sizes_file.exists() else None,
            ascans_file if ascans_file.exists() else None,
        )

    def _measure(self, pixels: np.ndarray) -> np.ndarray:
        measurements = np.empty(len(pixels), _measurements_dtype(pixels.shape[2]))
        for frame, bscan in enumerate(pixels):
            mask = tissue_mask(bscan, **self._surface.model_dump(exclude={"median_px"}))
            surface = surface_of(mask, self._surface.median_px)
            measurements[frame] = bscan.min(), bscan.max(), mask.any(), surface
        return measurements


def _measurements_dtype(width: int) -> np.dtype:
    return np.dtype(
        [("low", "f8"), ("high", "f8"), ("has_tissue", "?"), ("surface", "i4", (width,))]
    )


def _storable(pixels: np.ndarray) -> np.ndarray:
    """8- and 16-bit pixels as they are; anything else as finite float32."""
    if pixels.dtype.kind in "ui" and pixels.itemsize <= 2:
        return np.ascontiguousarray(pixels, pixels.dtype.name)
    return np.ascontiguousarray(with_finite_values(pixels.astype(np.float32)))


def _mapped(file: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Map a `.npy` file of known layout. Parsing its header would cost more than cutting an ROI."""
    with file.open("rb") as handle:
        memory = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray(shape, dtype, memory, offset=len(memory) - prod(shape) * dtype.itemsize)
