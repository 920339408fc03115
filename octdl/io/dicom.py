"""Read DICOM files of one frame or many. Only the pixels and their geometry are used."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from octdl.imaging.polar import unwrap
from octdl.io.pictures import grey
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_size

_CIRCULAR, _POLAR = (f"1.2.840.10008.5.1.4.1.1.14.{number}" for number in (1, 2))


def read_dicom(file: Path, settings: ReaderSettings) -> Volume:
    import pydicom
    from pydicom.pixels import apply_color_lut

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # its warnings quote header values
        content = pydicom.dcmread(file, defer_size="1 MB")
        if "PixelData" not in content and "FloatPixelData" not in content:
            raise ValueError("it holds no pixels, or is cut short")
        shape = int(content.get("NumberOfFrames") or 1), content.Rows, content.Columns
        check_size(shape, content.SamplesPerPixel * -(-content.BitsAllocated // 8))
        pixels = content.pixel_array
        if content.PhotometricInterpretation == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, content)
        pixels = grey(pixels.reshape(*shape, -1), settings.colormap)
        if content.PhotometricInterpretation == "MONOCHROME1":
            pixels = ~pixels if pixels.dtype.kind == "i" else 2**content.BitsStored - 1 - pixels
        burnt_in = content.get("BurnedInAnnotation") == "YES"
        if content.get("SOPClassUID") == _POLAR:
            pixels, axial_um = _from_polar(pixels, content)
            return Volume(pixels, axial_um, has_burnt_in_text=burnt_in)
        spacing_mm = _tag(content, "PixelSpacing", (0, 0))
        row_um, column_um = (1000 * float(mm) or None for mm in spacing_mm)
        if content.get("SOPClassUID") == _CIRCULAR and not settings.circular:
            pixels, column_um = unwrap(pixels, settings.centre_px, settings.radius_px), None
        return Volume(pixels, row_um, column_um, has_burnt_in_text=burnt_in)


def _from_polar(pixels: np.ndarray, content: Any) -> tuple[np.ndarray, float | None]:
    """Return the B-scans and axial pixel size in µm of a polar intravascular file.

    Each stored row is an A-line with the catheter on the left, and the last rows may be padding.
    """
    padding = max(_tag(content, "NumberOfPaddedALines", 0, n) for n in range(len(pixels)))
    frames = pixels[:, : pixels.shape[1] - padding].transpose(0, 2, 1).copy()
    if content.get("OCTZOffsetApplied") == "NO":
        for number, frame in enumerate(frames):
            offset = _tag(content, "OCTZOffsetCorrection", 0, number)
            frame[:] = np.roll(frame, offset, axis=0)
            frame[slice(offset) if offset >= 0 else slice(offset, None)] = 0
    axial_um = 1000 * float(_tag(content, "ALinePixelSpacing", 0))
    if content.get("RefractiveIndexApplied") == "NO":
        axial_um /= float(_tag(content, "EffectiveRefractiveIndex", 1))
    return frames, axial_um or None


def _tag(content: Any, keyword: str, default: Any, frame: int = 0) -> Any:
    """Look up a tag in the shared functional groups, then the frame's, then the top level."""
    shared = content.get("SharedFunctionalGroupsSequence") or []
    per_frame = content.get("PerFrameFunctionalGroupsSequence") or []
    groups = [*shared, *per_frame[frame : frame + 1]]
    items = [item for group in groups for part in group if part.VR == "SQ" for item in part.value]
    return next((x.get(keyword) for x in (*items, content) if x.get(keyword) is not None), default)
