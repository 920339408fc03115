"""Decoded pixels and surfaces, made once per file and memory-mapped from then on.

Entries are named after the content of their file and the settings that made them. So a changed file
or setting leaves every other entry valid. One that is damaged, or that other code made, is rebuilt.
"""

import atexit
import mmap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from octdl.checksums import is_whole_array, write_array
from octdl.code_digests import digest_of_octdl
from octdl.data.scans.consoles import Cleaning, Window
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.errors import InputError
from octdl.files import (
    digest_of_file,
    digest_of_value,
    marks_of,
    read_cached_json,
    remove_drafts,
    write_json,
    write_text,
)
from octdl.imaging.intensity import with_finite_values, without_hot_pixels
from octdl.imaging.polar import looks_circular
from octdl.imaging.quality import QUALITY, looks_upside_down, quality
from octdl.imaging.resampling import resample_frames
from octdl.imaging.surface import shows_tissue, trace_surface
from octdl.imaging.window import without_window
from octdl.io.readers import Scan, check_before_hashing, files_of, read_scan
from octdl.io.settings import ReaderSettings
from octdl.io.users_readers import users_readers
from octdl.io.volume import Volume, check_size
from octdl.progress import in_parallel
from octdl.scratch import scratch_for_scans

CACHE_TAG = "CACHEDIR.TAG"
"""Marks the folder as a cache, for backup programs and for octdl's search for scans."""

_TAG_SIGNATURE = "Signature: 8a477f597d28d172789f06886806bc55\n"
_Request = tuple[Scan, ReaderSettings]
_CODE = (
    "io/*.py",
    "imaging/*.py",
    "imaging/*.onnx",
    "data/scans/store.py",
    "data/scans/surfaces.py",
)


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
    had_hot_pixels: bool = False
    has_window: bool = False
    revision: int = 0
    """As in `Volume`."""

    def file(self, kind: str) -> Path:
        return self.surfaces.parent / kind / f"{self.digest}.npy"

    def array_files(self) -> list[Path]:
        return [self.file(kind) for kind in ("pixels", "ascans")[: 1 + self.has_ascans]]

    def ascans(self) -> np.ndarray | None:
        return _mapped(self.file("ascans"), self.shape, np.dtype("c8")) if self.has_ascans else None

    def pixels(self) -> np.ndarray:
        return _mapped(self.file("pixels"), self.shape, np.dtype(self.dtype))

    def surface(self, frame: int) -> tuple[np.ndarray, bool]:
        """Return the surface's rows, and whether there is tissue."""
        record = self.measurements()[frame]
        return record["surface"], bool(record["has_tissue"])

    def extremes(self) -> list[tuple[float, float, bool]]:
        """Return each frame's lowest and highest value, and whether it shows only air."""
        return self.measurements()[["low", "high", "is_air"]].tolist()

    def measurements(self) -> np.ndarray:
        """One record per frame, as in `_measurements_dtype`."""
        dtype = _measurements_dtype(self.shape[2])
        return _mapped(self.file(self.surfaces.name), self.shape[:1], dtype)


class Store:
    def __init__(self, folder: Path, surface: SurfaceSettings) -> None:
        self._folder = folder
        self._surface = surface
        self._code = digest_of_octdl(*_CODE)
        recipe = digest_of_value([self._code, surface.model_dump()])
        self._surfaces = folder / f"surfaces-{recipe[:8]}"
        self._index_file = folder / "digests.json"
        # By a digest of their `marks_of`: the digests of scans, and "" for arrays found whole.
        self._index = read_cached_json(self._index_file) or {}
        self._entries: dict[str, tuple[StoredVolume, str]] = {}

    def digests(self, scans: Sequence[_Request]) -> list[str]:
        """Return the name of each scan's entry. Only new and touched files are read."""
        own = users_readers()
        reader_digest = cache(lambda suffix: own[suffix].digest())

        def content_digest(scan: Scan, settings: ReaderSettings) -> str:
            if isinstance(scan, Volume):
                return scan.digest()
            try:
                files = files_of(Path(scan))
                if (stamp := digest_of_value([str(scan), marks_of(files)])) not in self._index:
                    check_before_hashing(Path(scan), files, settings)
                    self._index[stamp] = digest_of_value([digest_of_file(file) for file in files])
            except (InputError, OSError):  # reading will fail too, and say why
                return digest_of_value(str(scan))
            suffixes = sorted(own.keys() & {file.suffix.lower() for file in files})
            content, readers = self._index[stamp], list(map(reader_digest, suffixes))
            return digest_of_value([content, readers]) if readers else content

        def digest(request: _Request) -> str:
            content, stated = content_digest(*request), request[1].model_dump(exclude_defaults=True)
            return digest_of_value([content, stated]) if stated else content

        return in_parallel(digest, scans, "Checking scans")

    def holds(self, digest: str) -> bool:
        """Whether the entry is whole, whichever code decoded it."""
        if digest in self._entries:
            return True
        if not (about := read_cached_json(_about_file(self._folder, digest))):
            return False
        code, about["shape"] = about.pop("code", ""), tuple(about["shape"])
        volume = StoredVolume(surfaces=self._surfaces, digest=digest, **about)
        if is_whole := self._are_whole(volume.array_files()):
            self._entries[digest] = volume, code
        return is_whole

    def volume(self, digest: str, settings: ReaderSettings) -> Volume:
        """Return an entry that it holds, which was read with `settings`."""
        entry = self._entries[digest][0]
        sizes = entry.axial_um, entry.lateral_um
        return Volume(entry.pixels(), *sizes, entry.ascans(), settings=settings)

    def is_current(self, digest: str) -> bool:
        return self.holds(digest) and self._entries[digest][1] == self._code

    def decoded(self, scans: Mapping[str, _Request | None]) -> dict[str, StoredVolume | InputError]:
        """Return each scan's entry by its digest, or why it cannot be read.

        Only entries that are not current are decoded. None stands for a scan whose file is gone,
        and whose entry the store holds.
        """
        if not (tag := self._folder / CACHE_TAG).exists():
            write_text(tag, _TAG_SIGNATURE)
        for kind in ("pixels", "ascans"):  # another process may be writing a recent one
            remove_drafts(self._folder / kind, older_than_s=3600)
        missing = {k: scan for k, scan in scans.items() if scan and not self.is_current(k)}
        work = partial(_decode, self._surfaces)
        new = in_parallel(work, list(missing.items()), "Reading scans", frames=len(missing))
        entries = dict(zip(missing, new, strict=True))
        for volume in new:
            if isinstance(volume, StoredVolume):
                self._index[_stamp(volume.array_files())] = ""
        write_json(self._index_file, self._index)
        return {k: entries[k] if k in entries else self._entries[k][0] for k in scans}

    def measured(
        self, wanted: Sequence[tuple[StoredVolume, tuple[int, ...], Cleaning | None]]
    ) -> list[StoredVolume]:
        """Remove each entry's marks, resample it to frames of that shape, and find its surfaces."""

        def made_here(source: StoredVolume, volume: StoredVolume) -> list[Path]:
            measurements = volume.file(self._surfaces.name)
            return [measurements] if volume == source else [measurements, *volume.array_files()]

        jobs = [(source, _derived(source, shape, marks), marks) for source, shape, marks in wanted]
        missing = [job for job in jobs if not self._are_whole(made_here(*job[:2]))]
        frames = sum(volume.shape[0] for _, volume, _ in missing)
        work = partial(_measure_entry, self._surface)
        in_parallel(work, missing, "Finding surfaces", frames=frames)
        self._index |= {_stamp(made_here(*job[:2])): "" for job in missing}
        write_json(self._index_file, self._index)
        return [volume for _, volume, _ in jobs]

    def _are_whole(self, arrays: list[Path]) -> bool:
        """Check the arrays, reading only those touched since they were last found whole."""
        try:
            stamp = _stamp(arrays)
        except FileNotFoundError:
            return False
        if stamp not in self._index and all(map(is_whole_array, arrays)):
            self._index[stamp] = ""
        return stamp in self._index


@cache
def temporary_cache() -> Path:
    """Return a private folder for a store, which is removed when this process ends."""
    atexit.register((stack := ExitStack()).close)
    folder = stack.enter_context(scratch_for_scans(Path(gettempdir())))
    folder.chmod(0o700)
    return folder


def _stamp(files: list[Path]) -> str:
    return digest_of_value(marks_of(files))


def _about_file(folder: Path, digest: str) -> Path:
    """An entry's description is written last, so it vouches for the arrays."""
    return folder / "about" / f"{digest}.json"


def _decode(surfaces: Path, request: tuple[str, _Request]) -> StoredVolume | InputError:
    """Store the scan's arrays, and then what they are."""
    folder, (digest, (scan, settings)) = surfaces.parent, request
    try:
        volume = read_scan(scan, settings)
    except InputError as error:
        return error
    if volume.ascans is not None:
        write_array(folder / "ascans" / f"{digest}.npy", np.asarray(volume.ascans, np.complex64))
    pixels = without_hot_pixels(as_read := storable(volume.pixels))
    write_array(folder / "pixels" / f"{digest}.npy", pixels)
    about: dict[str, Any] = {
        **{name: getattr(volume, name) for name in ("axial_um", "lateral_um", "has_burnt_in_text")},
        "shape": pixels.shape,
        "dtype": pixels.dtype.name,
        "format": volume.format or "array",
        "has_ascans": volume.ascans is not None,
        "had_hot_pixels": pixels is not as_read,
        "has_window": volume.ascans is None and without_window(pixels) is not pixels,
        "revision": volume.revision,
    }
    write_json(_about_file(folder, digest), about | {"code": digest_of_octdl(*_CODE)})
    return StoredVolume(surfaces=surfaces, digest=digest, **about)


def _derived(volume: StoredVolume, shape: tuple[int, ...], marks: Cleaning | None) -> StoredVolume:
    if marks == Window() and not volume.has_window:
        marks = None
    if shape == volume.shape[1:] and not marks:
        return volume
    check_size((volume.shape[0], *shape), np.dtype(volume.dtype).itemsize)
    digest = digest_of_value(
        [volume.digest, shape, marks and marks.digest, digest_of_octdl(*_CODE)]
    )
    return replace(volume, digest=digest, shape=(volume.shape[0], *shape))


def _measure_entry(
    surface: SurfaceSettings, job: tuple[StoredVolume, StoredVolume, Cleaning | None]
) -> None:
    """Measure the second entry, after making it from the first if it is missing."""
    source, volume, marks = job
    for kind, frames in (("ascans", source.ascans()), ("pixels", source.pixels())):
        if frames is not None and volume != source and not is_whole_array(volume.file(kind)):
            frames = marks.removed_from(frames) if marks and not source.has_ascans else frames
            if frames.shape != volume.shape:
                frames = resample_frames(frames, volume.shape[1:])
            write_array(volume.file(kind), frames)
    write_array(volume.file(volume.surfaces.name), _measure(surface, volume.pixels()))


def _measure(surface: SurfaceSettings, pixels: np.ndarray) -> np.ndarray:
    measurements = np.zeros(len(pixels), _measurements_dtype(pixels.shape[2]))
    for frame, bscan in enumerate(pixels):
        traced, record = trace_surface(bscan), measurements[frame]
        record["surface"], record["has_tissue"] = surface.find(bscan, traced)
        record["is_air"] = not shows_tissue(bscan, traced)
        record["low"], record["high"] = bscan.min(), bscan.max()
        record["quality"] = quality(bscan, record["surface"], traced)
        if frame == len(pixels) // 2:  # one frame speaks for the file
            measurements["circular"] = looks_circular(bscan)
            measurements["upside_down"] = looks_upside_down(bscan, traced)
    return measurements


def _measurements_dtype(width: int) -> np.dtype:
    flags = [(name, "?") for name in ("has_tissue", "is_air", "circular", "upside_down")]
    return np.dtype(
        [("low", "f8"), ("high", "f8"), *flags, ("quality", QUALITY), ("surface", "i4", (width,))]
    )


def storable(pixels: np.ndarray) -> np.ndarray:
    """Keep 8- and 16-bit pixels in their type, and turn others into finite float32."""
    if pixels.dtype.kind not in "ui" or pixels.itemsize > 2:
        pixels = with_finite_values(pixels.astype(np.float32))
    return np.ascontiguousarray(pixels, pixels.dtype.name)


def _mapped(file: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Map a `.npy` file of known layout. Parsing its header would cost more than cutting an ROI."""
    with file.open("rb") as handle:
        memory = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
    header_bytes = 10 + int.from_bytes(memory[8:10], "little")
    return np.ndarray(shape, dtype, memory, offset=header_bytes)
