"""Read Thorlabs `.oct` files: ZIP archives of headerless arrays, described by `Header.xml`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile, is_zipfile

import numpy as np

from octdl.files import numeric_order
from octdl.imaging.fringes import Calibration, decibels, reconstruct
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_bytes, check_size

_MAX_HEADER_BYTES = 50 * 2**20
_SECOND_CAMERA = "_cam1"  # ends the names of a polarisation-sensitive system's other channel


def read_thorlabs(file: Path, settings: ReaderSettings) -> Volume:
    if not is_zipfile(file):
        raise ValueError("it is cut short, or another maker's .oct file than Thorlabs'")
    with ZipFile(file) as archive:
        content = _Content(archive)
        if "intensity" in content.entries and not settings.fringes:
            volume = Volume(content.frames("intensity", "<f4"))
        else:
            volume = _from_ascans(content, settings)
    return replace(
        volume,
        axial_um=content.spacing_um("Z"),
        lateral_um=content.spacing_um("X", volume.pixels.shape[2]),
        refractive_index=content.number("Acquisition/RefractiveIndex") or None,
    )


class _Content:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {_stem(member.filename): member for member in archive.infolist()}
        if "header" not in self._members or self._members["header"].file_size > _MAX_HEADER_BYTES:
            raise ValueError("it has no usable Header.xml")
        self.header = ElementTree.fromstring(archive.read(self._members["header"]))
        listed = self.header.iterfind("DataFiles/DataFile")
        entries = {_stem(entry.text or ""): entry for entry in listed}
        self.entries = {name: entry for name, entry in entries.items() if name in self._members}
        self.missing = entries.keys() - self.entries.keys()

    def array(self, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        member, size = self._members[name], prod(shape) * np.dtype(dtype).itemsize
        check_bytes(size)
        if member.file_size != size:
            raise ValueError(f"its {name} data have {member.file_size:,} bytes, not {size:,}")
        return np.frombuffer(self._archive.read(member), dtype).reshape(shape)

    def frames(self, name: str, dtype: str) -> np.ndarray:
        """Read processed data as `[frame, depth, width]`."""
        frames, width, depth = _sizes(self.entries[name], "YXZ")
        check_size((frames, depth, width), np.dtype(dtype).itemsize)
        return self.array(name, dtype, (frames, width, depth)).transpose(0, 2, 1)

    def spectrum(self, name: str, samples: int) -> np.ndarray | None:
        return self.array(name, "<f4", (samples,)) if name in self._members else None

    def number(self, path: str) -> float:
        return _number(self.header.findtext(path))

    def spacing_um(self, axis: str, count: int = 0) -> float | None:
        """Return an axis's pixel size, given the `count` of pixels that were read."""
        entry = self.entries.get("intensity", self.entries.get("complex"))
        stated = self.number(f"Image/SizePixel/Size{axis}")
        spacing = self.number(f"Image/PixelSpacing/Spacing{axis}")
        spacing = spacing or self.number(f"Image/PixelSpacing/Size{axis}")
        if stated:
            spacing = spacing or self.number(f"Image/SizeReal/Size{axis}") / stated
            spacing *= stated / (count or stated)  # averaging makes `count` exceed the header's
        elif not spacing and entry is not None:
            spacing = _number(entry.get(f"Range{axis}")) / _sizes(entry, axis)[0]
        return 1000 * spacing or None


def _from_ascans(content: _Content, settings: ReaderSettings) -> Volume:
    """Take each camera's A-scans as they were processed, or else reconstruct them."""
    listed = content.entries.keys() | content.missing
    has_two = any(re.fullmatch(rf"(complex|spectral\d+){_SECOND_CAMERA}", x) for x in listed)
    cameras = ("", _SECOND_CAMERA)[: 1 + has_two]
    has_spectra = any(name.startswith("spectral") for name in content.entries)
    if "complex" in content.entries and not settings.fringes and (has_two or not has_spectra):
        if has_two and f"complex{_SECOND_CAMERA}" not in content.entries:
            raise ValueError("it lacks the second camera's processed data")
        first, *others = (content.frames(f"complex{camera}", "<c8") for camera in cameras)
    else:
        first, *others = (_reconstruct_ascans(content, camera, settings) for camera in cameras)
    if not others:
        return Volume(decibels(first), ascans=first)
    if first.shape != others[0].shape:
        raise ValueError("its two cameras have data of different sizes")
    # The powers of the two polarisations add up. Their sum has no phase.
    return Volume(decibels(np.hypot(np.abs(first), np.abs(others[0])))).revised()


def _reconstruct_ascans(content: _Content, camera: str, settings: ReaderSettings) -> np.ndarray:
    names = [name for name in content.entries if re.fullmatch(rf"spectral\d+{camera}", name)]
    names.sort(key=numeric_order)
    if not names or any(name.startswith("spectral") for name in content.missing):
        wanted = "raw spectra" if names or settings.fringes else "both intensities and raw spectra"
        raise ValueError(f"it lacks {wanted}")
    lines, samples = np.max([_sizes(content.entries[name], "XZ") for name in names], 0).tolist()
    check_size((len(names), samples // 2, lines), 12)  # 12 bytes hold a complex value and its dB
    phase = None
    if settings.dispersion:
        k = np.linspace(-1, 1, samples)
        phase = settings.dispersion[0] * k**2 + settings.dispersion[1] * k**3
    calibration = Calibration(content.spectrum(f"chirp{camera}", samples), phase)
    spectra = _spectra(content, names, content.spectrum(f"apodizationspectrum{camera}", samples))
    frames = [reconstruct(x, calibration, background) for x, background in spectra]
    if len({frame.shape for frame in frames}) != 1:
        raise ValueError("its raw data hold no B-scans of one size")
    return np.stack(frames)


def _spectra(
    content: _Content, names: list[str], background: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each B-scan's spectra and background. The detector's offset, in both, cancels."""
    signed = (content.header.findtext("Instrument/RawDataIsSigned") or "").strip().lower()
    scale = np.float32(content.number("Instrument/BinaryToElectronCountScaling") or 1)
    for name in names:
        entry = content.entries[name]
        if "ScanRegionStart1" in entry.attrib:
            raise ValueError("its raw data have several scan regions; save it with processed data")
        size = _number(entry.get("BytesPerPixel")) or content.number("Instrument/BytesPerPixel")
        dtype = f"<{'i' if signed in ('true', '1') else 'u'}{int(size) or 2}"
        lines = content.array(name, dtype, _sizes(entry, "XZ")) * scale
        reference, scan = (_region(entry, kind, len(lines)) for kind in ("Apo", "Scan"))
        if reference:
            background = lines[reference].mean(axis=0)
        if "ScanRegionStart0" not in entry.attrib:
            scan = range(reference.stop, len(lines))
        if scan:
            yield lines[scan], background


def _region(entry: Element, kind: str, lines: int) -> range:
    start, stop = (int(_number(entry.get(f"{kind}Region{end}0"))) for end in ("Start", "End"))
    if not 0 <= start <= stop <= lines:
        raise ValueError(f"its header names lines {start} to {stop} of {lines}")
    return range(start, stop)


def _sizes(entry: Element, axes: str) -> tuple[int, ...]:
    return tuple(int(_number(entry.get(f"Size{axis}", "1"))) for axis in axes)


def _number(text: str | None) -> float:
    try:
        return float((text or "").strip().replace(",", ".") or 0)
    except ValueError:  # the text is not quoted, since headers hold personal text
        raise ValueError("its header has text where a number belongs") from None


def _stem(member: str) -> str:
    """Return a member's lower-case stem: `intensity` for `data\\Intensity.data`, either slash."""
    return re.split(r"[\\/]", member.strip())[-1].rpartition(".")[0].lower()
