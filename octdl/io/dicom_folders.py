"""Choose and order the B-scans in a folder of DICOM files, by their headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from octdl.errors import InputError
from octdl.io import dicom_header as header
from octdl.io.dicom import read_dicom
from octdl.io.settings import ReaderSettings

_COMPANION, _OTHER_MODALITY, _UNDECLARED, _OCT = range(4)
_ORDER_TAGS = ("ConcatenationFrameOffsetNumber", "InStackPositionNumber", "InstanceNumber")
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
_START_BYTES, _CHECKED_NEIGHBOURS = 132, 32


class _Place(NamedTuple):
    """What a file's header says about its place in a folder."""

    rank: int = _UNDECLARED
    series: str = ""
    series_number: int = 0
    numbers: tuple[int | None, ...] = (None,) * len(_ORDER_TAGS)
    position_mm: np.ndarray | None = None
    normal: np.ndarray | None = None
    instance: str = ""
    frames: int = 1


def is_unnamed_dicom(file: Path) -> bool:
    """Whether it is a DICOM file without a suffix, or what a failed copy has left of one."""
    if (start := _start(file)) is None:
        return False
    if (len(start) < _START_BYTES or not any(start)) and re.search(r"\d", file.name):
        starts = filter(None, (_start(x, ".dcm", ".dicom", ".ima") for x in file.parent.iterdir()))
        return any(x[128:] == b"DICM" for x in islice(starts, _CHECKED_NEIGHBOURS))
    return start[128:] == b"DICM"


def _start(file: Path, *suffixes: str) -> bytes | None:
    """Read the first bytes, if the name has no suffix, a number for one, or one of `suffixes`."""
    may_be = re.fullmatch(r"(\.\d+)?", file.suffix) or file.suffix.lower() in suffixes
    if not may_be or file.name == "DICOMDIR" or not file.is_file():
        return None
    with file.open("rb") as handle:
        return handle.read(_START_BYTES)


def is_companion(file: Path) -> bool:
    """Whether it is a fundus picture, a report or the like. A damaged file is not."""
    try:
        return _place(file).rank == _COMPANION
    except InputError:
        return False


def in_frame_order(files: list[Path], dicoms: Collection[Path]) -> list[Path]:
    """Keep the `files` that are most surely B-scans, series by series.

    They come in the order of their names, which stays where the headers of the `dicoms` give none.
    """
    places = {file: _place(file) if file in dicoms else _Place() for file in files}
    kept = list(_without_copies(_bscans(places, dicoms), places))
    by_series = defaultdict(list)
    for file in kept:
        by_series[places[file].series].append(file)
    # Some programs make a series of each frame.
    groups = [kept] if len(by_series) == len(kept) else list(by_series.values())
    groups.sort(key=lambda group: places[group[0]].series_number)
    return [group[at] for group in groups for at in _order([places[file] for file in group])]


def _bscans(places: dict[Path, _Place], dicoms: Collection[Path]) -> list[Path]:
    """Keep the files of the highest rank. Other formats never mix with DICOM's frames."""
    best = max(places[file].rank for file in dicoms)
    kept = [file for file in places if file in dicoms and places[file].rank == best]
    if best == _OCT or not (others := [file for file in places if file not in dicoms]):
        return kept
    if best == _COMPANION:
        return others
    are_few = len(others) < sum(places[file].frames for file in kept)
    if are_few and all(file.suffix.lower() in _PICTURES for file in others):
        return kept
    raise InputError(
        f"{kept[0].parent} holds both {kept[0].name} and {others[0].name}, and no header says "
        "which are the B-scans. Keep one format in a folder of frames."
    )


def _without_copies(files: list[Path], places: dict[Path, _Place]) -> Iterator[Path]:
    """A copy has the same UID and pixels. Some programs give all their files one UID."""
    keys = {file: (places[file].instance, places[file].numbers) for file in files}
    counts, seen = Counter(keys.values()), set()
    for file, key in keys.items():
        content = key, _pixels_digest(file) if places[file].instance and counts[key] > 1 else file
        if content not in seen:
            seen.add(content)
            yield file


def _pixels_digest(file: Path) -> str:
    try:
        return read_dicom(file, ReaderSettings(any_modality=True)).digest()
    except Exception:  # reading it as a frame will say why
        return str(file)


def _order(places: list[_Place]) -> list[int]:
    """Sort by the first of the numbers, or else the position, that tells all files apart."""
    keys: list[Any] = list(zip(*(place.numbers for place in places), strict=True))
    if all(place.position_mm is not None for place in places):
        positions, normal = np.array([place.position_mm for place in places]), places[0].normal
        if normal is None:
            normal = np.eye(3)[np.ptp(positions, axis=0).argmax()]
        keys.append((positions @ normal).tolist())
    for values in keys:
        if len(set(values) - {None}) == len(places):
            return np.argsort(values).tolist()
    return list(range(len(places)))


def _place(file: Path) -> _Place:
    import pydicom

    try:
        with header.silence_pydicom():
            content = pydicom.dcmread(file, stop_before_pixels=True)
            if (rank := _rank(content)) == _COMPANION:
                return _Place(rank)
            if "Rows" not in content:  # so it must not be passed over as a lesser file
                raise EOFError
            numbers = (header.tag(content, keyword) for keyword in _ORDER_TAGS)
            position = header.tag(content, "ImagePositionPatient")
            axes = header.tag(content, "ImageOrientationPatient")
            return _Place(
                rank,
                str(content.get("SeriesInstanceUID", "")),
                int(content.get("SeriesNumber") or 0),
                tuple(None if number is None else int(number) for number in numbers),
                np.array(position, float).reshape(3) if position else None,
                np.cross(*np.array(axes, float).reshape(2, 3)) if axes else None,
                str(content.get("SOPInstanceUID") or ""),
                _frame_count(content),
            )
    except Exception:  # pydicom raises many types, and quotes header values
        raise InputError(f"{file} cannot be read: its DICOM header is damaged.") from None


def _frame_count(content: Any) -> int:
    try:
        return int(content.get("NumberOfFrames") or 1)
    except ValueError:  # reading it will say why
        return 1


def _rank(content: Any) -> int:
    if header.is_declared_oct(content):
        return _OCT
    if header.companion_kind(content):
        return _COMPANION
    return _OTHER_MODALITY if header.other_modality(content) else _UNDECLARED
