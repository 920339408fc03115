"""Choose and order the B-scans in a folder of DICOM files, by their headers."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from octdl.errors import InputError
from octdl.io import dicom_header as header

_COMPANION, _OTHER_MODALITY, _UNDECLARED, _OCT = range(4)
_ORDER_TAGS = ("ConcatenationFrameOffsetNumber", "InStackPositionNumber", "InstanceNumber")


class _Place(NamedTuple):
    """What a file's header says about its place in a folder."""

    rank: int = _UNDECLARED
    series: str = ""
    series_number: int = 0
    numbers: tuple[int | None, ...] = (None,) * len(_ORDER_TAGS)
    position_mm: np.ndarray | None = None
    normal: np.ndarray | None = None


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
    best = max(place.rank for place in places.values())
    kept = [file for file in files if places[file].rank == best]
    by_series = defaultdict(list)
    for file in kept:
        by_series[places[file].series].append(file)
    # Some programs make a series of each frame.
    groups = [kept] if len(by_series) == len(kept) else list(by_series.values())
    groups.sort(key=lambda group: places[group[0]].series_number)
    return [group[at] for group in groups for at in _order([places[file] for file in group])]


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
            )
    except Exception:  # pydicom raises many types, and quotes header values
        raise InputError(f"{file} cannot be read: its DICOM header is damaged.") from None


def _rank(content: Any) -> int:
    if header.is_declared_oct(content):
        return _OCT
    if header.companion_kind(content):
        return _COMPANION
    return _OTHER_MODALITY if header.other_modality(content) else _UNDECLARED
