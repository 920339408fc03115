"""Making new scans like a model's own, and saying where that cannot be done."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from octdl.data.labels.row_checks import TO_THE_END, bounds_past
from octdl.data.labels.spelling import identity
from octdl.data.scans.bscan import Bscan, MemoryVolume, flaw_of
from octdl.data.scans.loading import zoomed_columns, zoomed_shape, zooms_to
from octdl.data.scans.profile import with_intensity_flaws
from octdl.data.scans.store import storable
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap, without_hot_pixels
from octdl.imaging.resampling import resampled
from octdl.imaging.surface import shows_tissue
from octdl.io.pictures import grey
from octdl.io.readers import adjusted, read_parts, settings_lacking
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_size, part_slices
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
_MAX_CHANNELS = 4


@dataclass(frozen=True)
class Frames:
    """A few consecutive B-scans of one scan, ready to score."""

    numbers: range
    scans: list[Bscan]
    notes: list[str]
    has_burnt_in_text: bool

    @property
    def scorable(self) -> np.ndarray:
        return np.array([not scan.flaw for scan in self.scans])


class Converter:
    def __init__(self, manifest: Manifest, intensity: IntensityMap) -> None:
        self._manifest, self._intensity = manifest, intensity

    def scanner(self, name: str) -> str:
        """The model's name for a scanner. One that it has not met keeps its own."""
        known = list(self._manifest.readers)
        if not name and len(known) > 1:
            raise InputError(
                f"This model knows the scanners {', '.join(known)}. Say which took the scans, "
                "with --scanner or a scanner column."
            )
        if not name or known == [""]:
            return known[0]
        return next((own for own in known if identity(own) == identity(name)), name)

    def reader(self, scanner: str) -> ReaderSettings:
        return self._manifest.readers.get(self.scanner(scanner), ReaderSettings())

    def of_file(self, row: Mapping[str, Any], reader: ReaderSettings) -> Iterator[Frames]:
        return self.of_parts(read_parts(Path(row["file"]), reader, _PART_BYTES), row)

    def of_volume(self, volume: Volume, row: Mapping[str, Any]) -> Iterator[Frames]:
        """It is unwrapped and flipped as the model's files were, unless reading it did that."""
        reader = self.reader(row["scanner"])
        if lacking := settings_lacking(volume, reader):
            keywords = ", ".join(f"{key}={value!r}" for key, value in lacking.items())
            raise InputError(
                f"The model's scans were read with {keywords}, and this one was not. Pass that to "
                "octdl.read, or pass the file's path."
            )
        frames = _grey_frames(np.asarray(volume.pixels), reader.colormap)
        if not volume.format and frames.shape[2] > 3 * frames.shape[1]:  # already unwrapped
            reader = reader.model_copy(update={"circular": False})
        ascans = None if volume.ascans is None else volume.ascans.reshape(frames.shape)
        parts = (
            replace(volume, pixels=frames[part], ascans=None if ascans is None else ascans[part])
            for part in part_slices(len(frames), frames[0].nbytes, _PART_BYTES)
        )
        return self.of_parts((adjusted(part, reader) for part in parts), row)

    def of_parts(self, parts: Iterator[Volume], row: Mapping[str, Any]) -> Iterator[Frames]:
        done = 0
        for part in parts:
            count, _, width = part.pixels.shape
            _check_bounds(row, "column", width)
            numbers = range(max(row["first_frame"], done), min(row["last_frame"] + 1, done + count))
            for start in range(0, len(numbers), _MAX_FRAMES):
                own = numbers[start : start + _MAX_FRAMES]
                yield self._frames(part, slice(own.start - done, own.stop - done), own, row)
            if (done := done + count) > row["last_frame"]:
                return
        _check_bounds(row, "frame", done)

    def _frames(self, part: Volume, taken: slice, numbers: range, row: Mapping[str, Any]) -> Frames:
        manifest, typical = self._manifest, self._manifest.typical
        pixels = storable(part.pixels[taken])
        pixels, dtype = self._typed(
            without_hot_pixels(pixels) if typical.clips_hot_pixels else pixels
        )
        ascans = None if part.ascans is None or typical.has_ascans is False else part.ascans[taken]
        scanner, width, notes = self.scanner(row["scanner"]), pixels.shape[2], []
        if scanner not in manifest.readers:
            notes.append("another scanner than the model's")
        sizes = np.array(
            [[row["axial_um"] or part.axial_um, row["lateral_um"] or part.lateral_um]], float
        )
        zooms = zooms_to(sizes, list(manifest.pixel_um), [row["path"]])[0]
        if (zooms != 1).any() and not manifest.resample:
            zooms = np.ones(2)
            notes.append("another pixel size than the model's")
        if (zooms != 1).any():
            shape = zoomed_shape(pixels.shape[1:], zooms)
            check_size((len(pixels), *shape), pixels.itemsize)
            pixels, ascans = (
                resampled(pixels, shape),
                None if ascans is None else resampled(ascans, shape),
            )
        axial_um = round(sizes[0, 0] / zooms[0], 6)
        if np.isnan(axial_um):
            axial_um = manifest.pixel_um[0] if typical.sizes_known else None
            notes += ["pixel size unknown"] * (typical.sizes_known and "file" in row)

        volume = MemoryVolume(pixels, ascans, dtype, manifest.surface)
        columns = zoomed_columns(row, pixels.shape[2], width)
        scans = []
        for index, frame in enumerate(pixels):
            low, high = float(frame.min()), float(frame.max())
            flaw = flaw_of(low, high, typical.always_tissue and not shows_tissue(frame))
            scans.append(Bscan(volume, index, columns, axial_um, scanner, low, high, flaw))
        scans = with_intensity_flaws(scans, typical)
        by_scan = [scan.flaw or "; ".join(notes + self._intensity_notes(scan)) for scan in scans]
        return Frames(numbers, scans, by_scan, part.has_burnt_in_text)

    def _intensity_notes(self, scan: Bscan) -> list[str]:
        fits = self._manifest.typical.fits_intensity(scan)
        return [] if fits else ["intensities unlike the model's"]

    def _typed(self, pixels: np.ndarray) -> tuple[np.ndarray, str]:
        """With the type whose scale they get. Values are converted only if that needs no guess."""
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


def _grey_frames(pixels: np.ndarray, colormap: str | None) -> np.ndarray:
    """`[frame, depth, width]`. No B-scan is four columns wide, so such a last axis is colour."""
    is_colour = pixels.ndim in (3, 4) and pixels.shape[-1] <= _MAX_CHANNELS
    if pixels.ndim - is_colour not in (2, 3) or pixels.dtype.kind not in "buif" or not pixels.size:
        raise InputError(
            "Expected numbers [depth, width] or [frame, depth, width], perhaps with colours along "
            f"a last axis, not {pixels.dtype} of shape {list(pixels.shape)}."
        )
    pixels = grey(pixels, colormap) if is_colour else pixels
    return pixels.reshape(-1, *pixels.shape[-2:])


def _check_bounds(row: Mapping[str, Any], axis: str, length: int) -> None:
    for problem in bounds_past(row, axis, length):
        raise InputError(f"{problem}.")
