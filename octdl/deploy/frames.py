"""Making new scans like a model's own, and saying where that cannot be done."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from octdl.data.intake import zoomed_columns, zoomed_shape, zooms_to
from octdl.data.row_checks import TO_THE_END, bounds_past
from octdl.data.scans import Bscan, HeldVolume
from octdl.data.sheet import identity
from octdl.data.store import storable
from octdl.errors import InputError
from octdl.imaging.intensity import IntensityMap
from octdl.imaging.resampling import resampled
from octdl.imaging.surface import shows_tissue
from octdl.io.readers import adjusted, read_parts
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
_MOST_FRAMES = 64


@dataclass(frozen=True)
class Frames:
    """A few consecutive B-scans of one scan, ready to score."""

    numbers: range
    scans: list[Bscan]
    notes: list[str]
    scorable: np.ndarray
    has_burnt_in_text: bool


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

    def of_array(self, pixels: np.ndarray, row: Mapping[str, Any]) -> Iterator[Frames]:
        """Frames as the scanner gives them, so circular or upside down if the model's were."""
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif" or not pixels.size:
            raise InputError(
                "Expected numbers [depth, width] or [frame, depth, width], not "
                f"{pixels.dtype} of shape {list(pixels.shape)}."
            )
        frames, reader = pixels.reshape(-1, *pixels.shape[-2:]), self.reader(row["scanner"])
        if frames.shape[2] > 3 * frames.shape[1]:  # already unwrapped
            reader = reader.model_copy(update={"circular": False})
        parts = part_slices(len(frames), frames[0].nbytes, _PART_BYTES)
        return self.of_parts((adjusted(Volume(frames[part]), reader) for part in parts), row)

    def of_parts(self, parts: Iterator[Volume], row: Mapping[str, Any]) -> Iterator[Frames]:
        done = 0
        for part in parts:
            count, _, width = part.pixels.shape
            _check_bounds(row, "column", width)
            numbers = range(max(row["first_frame"], done), min(row["last_frame"] + 1, done + count))
            for start in range(0, len(numbers), _MOST_FRAMES):
                own = numbers[start : start + _MOST_FRAMES]
                yield self._frames(part, slice(own.start - done, own.stop - done), own, row)
            if (done := done + count) > row["last_frame"]:
                return
        _check_bounds(row, "frame", done)

    def _frames(self, part: Volume, taken: slice, numbers: range, row: Mapping[str, Any]) -> Frames:
        manifest, typical = self._manifest, self._manifest.typical
        pixels, dtype = self._typed(storable(part.pixels[taken]))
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

        volume = HeldVolume(pixels, ascans, dtype, manifest.surface)
        columns = zoomed_columns(row, pixels.shape[2], width)
        scans = [
            Bscan(volume, index, columns, axial_um, scanner, float(frame.min()), float(frame.max()))
            for index, frame in enumerate(pixels)
        ]
        unscorable = [
            self._why_unscorable(scan, frame) for scan, frame in zip(scans, pixels, strict=True)
        ]
        odd = ["intensities unlike the model's"]
        by_scan = [
            why or "; ".join(notes + odd * (not typical.fits_intensity(scan, self._intensity)))
            for scan, why in zip(scans, unscorable, strict=True)
        ]
        return Frames(numbers, scans, by_scan, np.array(unscorable) == "", part.has_burnt_in_text)

    def _why_unscorable(self, scan: Bscan, frame: np.ndarray) -> str:
        if scan.is_blank:
            return "blank"
        return "no tissue" * (self._manifest.typical.always_tissue and not shows_tissue(frame))

    def _typed(self, pixels: np.ndarray) -> tuple[np.ndarray, str]:
        """With the type whose scale they get. Integers and floats swap with the same values."""
        known = sorted(scale.dtype for scale in self._intensity.ranges)
        if any((dtype == "float32") == (pixels.dtype == np.float32) for dtype in known):
            return pixels, pixels.dtype.name
        with np.errstate(invalid="ignore"):
            cast = pixels.astype(known[0])
        return cast if np.array_equal(cast, pixels) else pixels, known[0]


def _check_bounds(row: Mapping[str, Any], axis: str, length: int) -> None:
    for problem in bounds_past(row, axis, length):
        raise InputError(f"{problem}.")
