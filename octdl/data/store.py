"""Decoded pixels and surfaces, made once per file and memory-mapped from then on.

Entries are named after the content of their file and the settings that made them. So a changed file
or setting leaves every other entry valid.
"""

import mmap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from octdl.errors import InputError
from octdl.files import (
    digest_of_file,
    digest_of_value,
    marks_of,
    read_json,
    remove_drafts,
    write_array,
    write_json,
)
from octdl.imaging.intensity import with_finite_values
from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.imaging.polar import looks_circular
from octdl.imaging.quality import QUALITY, looks_upside_down, quality
from octdl.imaging.resampling import resampled
from octdl.imaging.surface import Surface, trace_surface
from octdl.io.readers import files_of, format_of, read_scan
from octdl.io.settings import ReaderSettings
from octdl.io.volume import check_size
from octdl.progress import in_parallel
from octdl.settings import Settings

_VERSION = 2  # of what a measurements file holds, and how it is worked out


class SurfaceSettings(Settings):
    rule: Literal["path", "otsu"]
    smooth_px: PositiveInt
    opening_px: PositiveInt
    min_object_px: NonNegativeInt
    median_px: PositiveInt

    def found(self, bscan: np.ndarray, traced: Surface | None = None) -> tuple[np.ndarray, bool]:
        """The surface by this rule, and whether there is tissue. `traced` saves work."""
        if self.rule == "otsu":
            mask = tissue_mask(bscan, **self.model_dump(exclude={"rule", "median_px"}))
            return surface_of(mask, self.median_px), bool(mask.any())
        traced = traced or trace_surface(bscan)
        return traced.rows, not np.isnan(traced.support)


@dataclass(frozen=True, kw_only=True)
class StoredVolume:
    """One file's entry. It holds no open file, so it is cheap to send to a loader process."""

    surfaces: Path
    """The folder, within the store, of the measurements under one kind of surface."""
    digest: str
    shape: tuple[int, ...]
    dtype: str
    format: str
    axial_um: float | None
    lateral_um: float | None
    has_ascans: bool
    has_burnt_in_text: bool

    def file(self, kind: str) -> Path:
        return self.surfaces.parent / kind / f"{self.digest}.npy"

    def ascans(self) -> np.ndarray | None:
        return _mapped(self.file("ascans"), self.shape, np.dtype("c8")) if self.has_ascans else None

    def pixels(self) -> np.ndarray:
        return _mapped(self.file("pixels"), self.shape, np.dtype(self.dtype))

    def surface(self, frame: int) -> tuple[np.ndarray, bool]:
        """Its rows, and whether there is tissue."""
        record = self.measurements()[frame]
        return record["surface"], bool(record["has_tissue"])

    def measurements(self) -> np.ndarray:
        """One record per frame, as in `_measurements_dtype`."""
        dtype = _measurements_dtype(self.shape[2])
        return _mapped(self.file(self.surfaces.name), self.shape[:1], dtype)


class Store:
    def __init__(self, folder: Path, surface: SurfaceSettings) -> None:
        self._folder = folder
        self._surface = surface
        self._surfaces = (
            folder / f"surfaces-{digest_of_value([_VERSION, surface.model_dump()])[:8]}"
        )
        self._index_file = folder / "digests.json"
        self._index = read_json(self._index_file) if self._index_file.exists() else {}

    def digests(self, scans: Sequence[tuple[str, ReaderSettings]]) -> list[str]:
        """The name of each scan's entry. Only new and touched files are read."""

        def digest(scan: tuple[str, ReaderSettings]) -> str:
            try:
                files = files_of(Path(scan[0]))
                if (stamp := digest_of_value([scan[0], marks_of(files)])) not in self._index:
                    self._index[stamp] = digest_of_value([digest_of_file(file) for file in files])
            except (InputError, OSError):  # reading will fail too, and say why
                return digest_of_value(scan[0])
            stated = scan[1].model_dump(exclude_defaults=True)
            return digest_of_value([self._index[stamp], stated]) if stated else self._index[stamp]

        return in_parallel(digest, scans, "Checking scans")

    def holds(self, digest: str) -> bool:
        return _about_file(self._folder, digest).exists()

    def decoded(
        self, scans: Mapping[str, tuple[str, ReaderSettings]]
    ) -> dict[str, StoredVolume | InputError]:
        """By digest, each scan's entry or why it cannot be read. Only missing ones are decoded."""
        for kind in ("pixels", "ascans"):  # another process may be writing a recent one
            remove_drafts(self._folder / kind, older_than_s=3600)
        work, missing = partial(_entry, self._surfaces), sum(not self.holds(x) for x in scans)
        entries = in_parallel(work, list(scans.items()), "Reading scans", frames=missing)
        write_json(self._index_file, self._index)
        return dict(zip(scans, entries, strict=True))

    def measured(
        self, wanted: Sequence[tuple[StoredVolume, tuple[int, ...]]]
    ) -> list[StoredVolume]:
        """Each entry with frames of that shape, resampled if need be, and with its measurements."""
        volumes = [_reshaped(source, shape) for source, shape in wanted]
        pairs = zip(wanted, volumes, strict=True)
        missing = [(x, own) for (x, _), own in pairs if not own.file(self._surfaces.name).exists()]
        frames = sum(own.shape[0] for _, own in missing)
        work = partial(_measure_entry, self._surface)
        in_parallel(work, missing, "Finding surfaces", frames=frames)
        return volumes


def _about_file(folder: Path, digest: str) -> Path:
    """It is written last, so it vouches for the arrays."""
    return folder / "about" / f"{digest}.json"


def _entry(
    surfaces: Path, request: tuple[str, tuple[str, ReaderSettings]]
) -> StoredVolume | InputError:
    folder, (digest, (scan, settings)) = surfaces.parent, request
    about_file = _about_file(folder, digest)
    if not about_file.exists():
        try:
            write_json(about_file, _decode(Path(scan), settings, folder, digest))
        except InputError as error:
            return error
    about = read_json(about_file)
    about["shape"] = tuple(about["shape"])
    return StoredVolume(surfaces=surfaces, digest=digest, **about)


def _decode(scan: Path, settings: ReaderSettings, folder: Path, digest: str) -> dict[str, Any]:
    """Store the scan's arrays, and say what they are."""
    volume = read_scan(scan, settings)
    if volume.ascans is not None:
        ascans = np.ascontiguousarray(volume.ascans, np.complex64)
        write_array(folder / "ascans" / f"{digest}.npy", ascans)
    write_array(folder / "pixels" / f"{digest}.npy", pixels := storable(volume.pixels))
    return {
        **{name: getattr(volume, name) for name in ("axial_um", "lateral_um", "has_burnt_in_text")},
        "shape": pixels.shape,
        "dtype": pixels.dtype.name,
        "format": format_of(files_of(scan)[0]),
        "has_ascans": volume.ascans is not None,
    }


def _reshaped(volume: StoredVolume, shape: tuple[int, ...]) -> StoredVolume:
    if shape == volume.shape[1:]:
        return volume
    check_size((volume.shape[0], *shape), np.dtype(volume.dtype).itemsize)
    digest = digest_of_value([volume.digest, shape])
    return replace(volume, digest=digest, shape=(volume.shape[0], *shape))


def _measure_entry(surface: SurfaceSettings, pair: tuple[StoredVolume, StoredVolume]) -> None:
    """The second entry, which is resampled from the first unless it exists."""
    source, volume = pair
    for kind, frames in (("ascans", source.ascans()), ("pixels", source.pixels())):
        if frames is not None and not volume.file(kind).exists():
            write_array(
                volume.file(kind), np.ascontiguousarray(resampled(frames, volume.shape[1:]))
            )
    write_array(volume.file(volume.surfaces.name), _measure(surface, volume.pixels()))


def _measure(surface: SurfaceSettings, pixels: np.ndarray) -> np.ndarray:
    measurements = np.zeros(len(pixels), _measurements_dtype(pixels.shape[2]))
    for frame, bscan in enumerate(pixels):
        traced, record = trace_surface(bscan), measurements[frame]
        record["surface"], record["has_tissue"] = surface.found(bscan, traced)
        record["low"], record["high"] = bscan.min(), bscan.max()
        record["quality"] = quality(bscan, record["surface"], traced)
        if frame == len(pixels) // 2:  # one frame speaks for the file
            measurements["circular"] = looks_circular(bscan)
            measurements["upside_down"] = looks_upside_down(bscan, traced)
    return measurements


def _measurements_dtype(width: int) -> np.dtype:
    flags = [(name, "?") for name in ("has_tissue", "circular", "upside_down")]
    return np.dtype(
        [("low", "f8"), ("high", "f8"), *flags, ("quality", QUALITY), ("surface", "i4", (width,))]
    )


def storable(pixels: np.ndarray) -> np.ndarray:
    """8- and 16-bit pixels as they are; anything else as finite float32."""
    if pixels.dtype.kind in "ui" and pixels.itemsize <= 2:
        return np.ascontiguousarray(pixels, pixels.dtype.name)
    return np.ascontiguousarray(with_finite_values(pixels.astype(np.float32)))


def _mapped(file: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Map a `.npy` file of known layout. Parsing its header would cost more than cutting an ROI."""
    with file.open("rb") as handle:
        memory = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray(shape, dtype, memory, offset=len(memory) - prod(shape) * dtype.itemsize)
