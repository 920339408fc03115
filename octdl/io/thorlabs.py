"""Read Thorlabs `.oct` files: ZIP archives of headerless arrays, described by `Header.xml`."""

import re
from collections.abc import Iterator
from math import prod
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile, is_zipfile

import numpy as np

from octdl.imaging.fringes import Calibration, decibels, reconstruct
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_bytes, check_size

_MAX_HEADER_BYTES = 50 * 2**20


def read_thorlabs(file: Path, settings: ReaderSettings) -> Volume:
    if not is_zipfile(file):
        raise ValueError("it is cut short, or another maker's .oct file than Thorlabs'")
    with ZipFile(file) as archive:
        content = _Content(archive)
        ascans = None
        if "intensity" in content.entries and not settings.fringes:
            entry = content.entries["intensity"]
            frames, width, depth = _sizes(entry, "YXZ")
            check_size((frames, depth, width), 4)
            pixels = content.array("intensity", "<f4", (frames, width, depth)).transpose(0, 2, 1)
        else:
            ascans = _reconstruct_ascans(content, settings)
            pixels = decibels(ascans)
    axial_um, lateral_um = content.spacing_um("Z"), content.spacing_um("X", pixels.shape[2])
    refractive_index = content.number("Acquisition/RefractiveIndex") or None
    return Volume(pixels, axial_um, lateral_um, ascans, refractive_index)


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

    def spectrum(self, name: str, samples: int) -> np.ndarray | None:
        return self.array(name, "<f4", (samples,)) if name in self._members else None

    def number(self, path: str) -> float:
        return _number(self.header.findtext(path))

    def spacing_um(self, axis: str, count: int = 0) -> float | None:
        """Return an axis's pixel size, given the `count` of pixels that were read."""
        stated = self.number(f"Image/SizePixel/Size{axis}")
        spacing = self.number(f"Image/PixelSpacing/Spacing{axis}")
        spacing = spacing or self.number(f"Image/PixelSpacing/Size{axis}")
        if stated:
            spacing = spacing or self.number(f"Image/SizeReal/Size{axis}") / stated
            spacing *= stated / (count or stated)  # averaging makes `count` exceed the header's
        elif not spacing and (entry := self.entries.get("intensity")) is not None:
            spacing = _number(entry.get(f"Range{axis}")) / _sizes(entry, axis)[0]
        return 1000 * spacing or None


def _reconstruct_ascans(content: _Content, settings: ReaderSettings) -> np.ndarray:
    names = [name for name in content.entries if re.fullmatch(r"spectral\d+", name)]
    names.sort(key=lambda name: int(name.removeprefix("spectral")))
    if not names or any(name.startswith("spectral") for name in content.missing):
        wanted = "raw spectra" if names or settings.fringes else "both intensities and raw spectra"
        raise ValueError(f"it lacks {wanted}")
    lines, samples = np.max([_sizes(content.entries[name], "XZ") for name in names], 0).tolist()
    check_size((len(names), samples // 2, lines), 12)  # 12 bytes hold a complex value and its dB
    phase = None
    if settings.dispersion:
        k = np.linspace(-1, 1, samples)
        phase = settings.dispersion[0] * k**2 + settings.dispersion[1] * k**3
    calibration = Calibration(content.spectrum("chirp", samples), phase)
    frames = [reconstruct(x, calibration, background) for x, background in _spectra(content, names)]
    if len({frame.shape for frame in frames}) != 1:
        raise ValueError("its raw data hold no B-scans of one size")
    return np.stack(frames)


def _spectra(content: _Content, names: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each B-scan's spectra and background. The detector's offset, in both, cancels."""
    signed = (content.header.findtext("Instrument/RawDataIsSigned") or "").strip().lower()
    scale = np.float32(content.number("Instrument/BinaryToElectronCountScaling") or 1)
    samples = _sizes(content.entries[names[0]], "Z")[0]
    background = content.spectrum("apodizationspectrum", samples)
    for name in names:
        entry = content.entries[name]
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
