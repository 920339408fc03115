"""Making new scans like a model's own, and saying where that cannot be done."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octdl.data.labels.row_checks import TO_THE_END, bounds_past
from octdl.data.labels.spelling import identity
from octdl.data.scans.bscan import Bscan, MemoryVolume
from octdl.data.scans.consoles import cleaning_of
from octdl.data.scans.geometry import Geometry, pixel_um_of
from octdl.data.scans.profile import with_intensity_flaws
from octdl.data.scans.store import storable
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap, without_hot_pixels
from octdl.imaging.resampling import resample_frames
from octdl.io.readers import read_parts
from octdl.io.settings import ReaderSettings
from octdl.io.users_readers import check_same_readers
from octdl.io.volume import Volume, check_size
from octdl.methods.bundle import Manifest

WHOLE = {
    "path": "the array",
    **dict.fromkeys(("first_frame", "first_column", "axial_um", "lateral_um"), 0),
    **dict.fromkeys(("last_frame", "last_column"), TO_THE_END),
    "scanner": "",
}
"""A label table's row that takes all of a scan."""

_PART_BYTES = 2**23
_MAX_FRAMES = 64


@dataclass(frozen=True)
class Frames:
    """A few consecutive B-scans of one scan, ready to score."""

    numbers: range
    scans: list[Bscan]
    notes: list[str]
    has_burnt_in_text: bool


class Converter:
    def __init__(self, manifest: Manifest, intensity: IntensityMap) -> None:
        self._manifest, self._intensity = manifest, intensity

    def scanner(self, name: str) -> str:
        """Return the model's name for a scanner, or `name` if the model has not met it."""
        known = list(self._manifest.readers)
        if not name and len(known) > 1:
            raise InputError(
                f"This model knows the scanners {', '.join(known)}. Say which took the scans, "
                "with --scanner or a scanner column."
            )
        if not name or known == [""]:
            return known[0]
        return next((x for x in known if identity(x) == identity(name)), name)

    def reader(self, scanner: str) -> ReaderSettings:
        return self._manifest.readers.get(self.scanner(scanner), ReaderSettings())

    def frames(self, row: Mapping[str, Any], reader: ReaderSettings) -> Iterator[Frames]:
        """Yield the frames of a label table's row, whose `file` is a path or a `Volume`."""
        check_same_readers(self._manifest.users_readers, [row["file"]])
        done = 0
        for part in read_parts(row["file"], reader, _PART_BYTES):
            count, _, width = part.pixels.shape
            _check_bounds(row, "column", width)
            numbers = range(max(row["first_frame"], done), min(row["last_frame"] + 1, done + count))
            for start in range(0, len(numbers), _MAX_FRAMES):
                run = numbers[start : start + _MAX_FRAMES]
                yield self._convert(part, slice(run.start - done, run.stop - done), run, row)
            if (done := done + count) > row["last_frame"]:
                return
        _check_bounds(row, "frame", done)

    def _convert(
        self, part: Volume, taken: slice, numbers: range, row: Mapping[str, Any]
    ) -> Frames:
        manifest, profile = self._manifest, self._manifest.profile
        pixels = storable(part.pixels[taken])
        pixels, dtype = self._typed(
            without_hot_pixels(pixels) if profile.clips_hot_pixels else pixels
        )
        ascans = None if part.ascans is None or profile.has_ascans is False else part.ascans[taken]
        scanner, sizes_um, notes = self.scanner(row["scanner"]), pixel_um_of(row, part), []
        if scanner not in manifest.readers:
            notes.append("another scanner than the model's")
        if np.isnan(sizes_um[0]) and profile.sizes_known:
            sizes_um[0] = manifest.pixel_um[0] or np.nan
            if isinstance(row["file"], str):  # an array is taken to be as the scanner gives it
                notes.append("pixel size unknown")
        if np.isnan(sizes_um[1]):
            sizes_um[1] = manifest.pixel_um[1] or np.nan
        cleaning = cleaning_of(pixels.shape[1:], scanner, profile.marks)
        if cleaning and part.ascans is None:
            pixels = cleaning.removed_from(pixels)
        geometry = Geometry.of(row, pixels.shape[1:], sizes_um, manifest.pixel_um)
        if geometry.is_resampled and not manifest.resample:
            geometry = Geometry.of(row, pixels.shape[1:], sizes_um, (None, None))
            notes.append("another pixel size than the model's")
        if geometry.is_resampled:
            check_size((len(pixels), *geometry.shape), pixels.itemsize)
            pixels = resample_frames(pixels, geometry.shape)
            ascans = None if ascans is None else resample_frames(ascans, geometry.shape)
        volume = MemoryVolume(pixels, ascans, dtype, manifest.surface, profile.always_tissue)
        scans = with_intensity_flaws(geometry.bscans(volume, slice(None), scanner), profile)

        def note(scan: Bscan) -> str:
            unlike = [] if profile.fits_intensity(scan) else ["intensities unlike the model's"]
            return "; ".join(notes + unlike)

        return Frames(numbers, scans, [x.flaw or note(x) for x in scans], part.has_burnt_in_text)

    def _typed(self, pixels: np.ndarray) -> tuple[np.ndarray, str]:
        """Return the pixels and the type whose scale they get, converted if that is no guess."""
        known = sorted(scale.dtype for scale in self._intensity.ranges)
        if pixels.dtype.name in known:
            return pixels, pixels.dtype.name
        is_float = pixels.dtype == np.float32
        alike = [dtype for dtype in known if (dtype == "float32") == is_float]
        if alike and not ("uint8" in known and pixels.min() >= 0 and pixels.max() <= 255):
            return pixels, pixels.dtype.name  # 8 bits for 16, or the reverse
        for dtype in known if is_float and pixels.min() >= 0 and pixels.max() <= 1 else ():
            # Integers that were divided by their type's highest value.
            levels = pixels.astype(float) * np.iinfo(dtype).max
            if np.abs(levels - levels.round()).max() < 0.1:  # as precise as float16
                return levels.round().astype(dtype), dtype
        dtype = "uint8" if alike else known[0]
        with np.errstate(invalid="ignore"):
            cast = pixels.astype(dtype)
        return cast if np.array_equal(cast, pixels) else pixels, dtype


def _check_bounds(row: Mapping[str, Any], axis: str, length: int) -> None:
    for problem in bounds_past(row, axis, length):
        raise InputError(f"{problem}.")
