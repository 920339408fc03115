"""The pixel size and the value scale that a TIFF's tags and its ImageJ or OME description state."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from octdl.io.settings import MAX_UM
from octdl.io.volume import Volume

if TYPE_CHECKING:
    from tifffile import TiffFile

_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0
)
_PREFIXES = {"nano": "nm", "micro": "um", "milli": "mm", "centi": "cm", "": "m"}
_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "um"}  # inches are a printer's
_FINEST_PRINT_UM = 20  # 1,200 dots per inch are 21 µm each
_STRAIGHT_LINE = 0  # of ImageJ's calibration functions
_SIGNED = (-32768, 1)  # the line by which ImageJ stores signed 16-bit pixels

_Sizes = tuple[float | None, float | None]


def calibrated(volume: Volume, tiff: "TiffFile") -> Volume:
    """Give frames of `tiff` their row and column spacing, and ImageJ's calibrated values."""
    imagej = tiff.imagej_metadata or {}
    (row_um, column_um), is_revised = (
        _imagej_um(tiff, imagej) or _ome_um(tiff) or _tag_um(tiff) or ((None, None), False)
    )
    pixels = _calibrated_values(volume.pixels, imagej)
    is_revised |= pixels is not volume.pixels
    return replace(volume, pixels=pixels, axial_um=row_um, lateral_um=column_um).revised(is_revised)


def _imagej_um(tiff: "TiffFile", imagej: dict[str, Any]) -> tuple[_Sizes, bool] | None:
    """Like the two functions below, return any sizes, and whether they make a revised reading."""
    page = tiff.pages.first
    names = [str(imagej.get(key, "")) for key in ("unit", "yunit")]
    x_unit, y_unit = map(_unit_um, names)
    y_unit = y_unit or x_unit
    if not (x_unit and y_unit and all(page.resolution)):
        return None
    columns, rows = page.resolution
    # With this pair of units, ImageJ takes the resolution to be per centimetre. A scanner has too
    # many pixels in a centimetre to be mistaken for a writer that meant a micrometre.
    in_cm = x_unit == 1 and _RESOLUTION_UNITS.get(page.resolutionunit) == "cm"
    if in_cm and _MICRONS["cm"] / columns <= MAX_UM["lateral_um"]:
        return (_MICRONS["cm"] / rows, _MICRONS["cm"] / columns), True
    if x_unit == _MICRONS["cm"]:  # which ImageJ also copies from a print resolution
        return _unless_for_print(y_unit / rows, x_unit / columns)
    is_spelt_out = names[0] not in _MICRONS and y_unit / rows <= MAX_UM["axial_um"]
    is_revised = is_spelt_out or y_unit != x_unit or x_unit > _MICRONS["mm"]
    return (y_unit / rows, x_unit / columns), is_revised


def _unit_um(name: str) -> float | None:
    """ImageJ's unit is free text, such as `um`, `Microns` or `millimetre`."""
    if match := re.fullmatch(r"(\w*)met(?:er|re)s?", name.lower()):
        name = _PREFIXES.get(match[1], "")
    return _MICRONS.get(name) or _MICRONS.get(name.lower())


def _ome_um(tiff: "TiffFile") -> tuple[_Sizes, bool] | None:
    pixels = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").find(".//{*}Pixels")
    tags = {} if pixels is None else pixels.attrib
    units = [_MICRONS.get(tags.get(f"PhysicalSize{axis}Unit", "µm"), 0) for axis in "YX"]
    y, x = (float(tags.get(f"PhysicalSize{a}", 0)) * u for a, u in zip("YX", units, strict=True))
    return ((y or None, x or None), max(units) > _MICRONS["mm"]) if y or x else None


def _tag_um(tiff: "TiffFile") -> tuple[_Sizes, bool] | None:
    page = tiff.pages.first
    if not (unit := _RESOLUTION_UNITS.get(page.resolutionunit)) or not all(page.resolution):
        return None
    columns, rows = page.resolution
    return _unless_for_print(_MICRONS[unit] / rows, _MICRONS[unit] / columns)


def _unless_for_print(row_um: float, column_um: float) -> tuple[_Sizes, bool] | None:
    return ((row_um, column_um), True) if row_um <= _FINEST_PRINT_UM else None


def _calibrated_values(pixels: np.ndarray, imagej: dict[str, Any]) -> np.ndarray:
    if "cf" not in imagej or pixels.dtype.kind != "u":
        return pixels
    if imagej["cf"] != _STRAIGHT_LINE:
        raise ValueError(
            "ImageJ calibrates its values by a curve. Convert it to 32-bit there, which applies it"
        )
    line = offset, slope = imagej.get("c0", 0), imagej.get("c1", 1)
    if line == (0, 1):
        return pixels
    values = np.float32(offset) + np.float32(slope) * pixels
    if imagej.get("zeroclip"):
        values = values.clip(0)
    return values.astype(np.int16) if line == _SIGNED and pixels.itemsize == 2 else values
