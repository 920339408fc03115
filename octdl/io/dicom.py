"""Read DICOM files of one frame or many. Only the pixels and their geometry are used."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octdl.imaging.polar import unwrap
from octdl.io import dicom_header as header
from octdl.io.colours import grey, inverted
from octdl.io.dicom_codecs import decoded
from octdl.io.dicom_header import frame_tags, tag
from octdl.io.settings import MAX_UM, ReaderSettings
from octdl.io.volume import Volume, are_one_size, check_size

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LAYOUT_TAGS = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation")
_GREY = ("MONOCHROME1", "MONOCHROME2")
_COLOUR = ("PALETTE COLOR", "RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


def read_dicom(file: Path, settings: ReaderSettings) -> Volume:
    import pydicom
    from pydicom.errors import InvalidDicomError

    with header.silence_pydicom():
        try:
            content = pydicom.dcmread(file, defer_size="1 MB")
        except InvalidDicomError:
            raise ValueError("it does not start as a DICOM file does") from None
        _check(content, settings)
        volume = _intensities(content, settings)
        if header.sop_class(content) == header.POLAR:
            volume = _from_polar(volume, content)
        else:
            volume = _with_spacing(volume, content, settings)
        if header.sop_class(content) == header.CIRCULAR and not settings.circular:
            pixels = unwrap(volume.pixels, settings.centre_px, settings.radius_px)
            volume = replace(volume, pixels=pixels, lateral_um=None)
        burnt_in = content.get("BurnedInAnnotation") == "YES"
        return _in_stack_order(replace(volume, has_burnt_in_text=burnt_in), content)


def _check(content: Any, settings: ReaderSettings) -> None:
    if kind := header.companion_kind(content):
        raise ValueError(f"it is {kind}, not an OCT B-scan")
    if (kind := header.other_modality(content)) and not settings.any_modality:
        raise ValueError(
            f"it is {kind}, not OCT. If your scanner labels its OCT so, set "
            "data.reader.any_modality=true"
        )
    if not any(keyword in content for keyword in _PIXEL_TAGS):
        raise ValueError("it holds no pixels, or is cut short")
    if lacking := [keyword for keyword in _LAYOUT_TAGS if not content.get(keyword)]:
        raise ValueError(f"its header lacks {lacking[0]}")
    if content.PhotometricInterpretation not in (*_GREY, *_COLOUR):
        raise ValueError("its colour space is neither grey, a palette, RGB nor full-range YCbCr")
    if "PixelData" in content and content.get("HighBit") not in (None, content.BitsStored - 1):
        raise ValueError("its values do not lie in the lowest bits, as the standard now requires")


def _intensities(content: Any, settings: ReaderSettings) -> Volume:
    """Decode the frames, and apply the scale and the sign that the header gives their values."""
    from pydicom.pixels import apply_color_lut

    count = int(_numbers(content, "NumberOfFrames", 1, 1)[0]) or 1
    shape = count, content.Rows, content.Columns
    check_size(shape, content.SamplesPerPixel * -(-content.BitsAllocated // 8))
    stored, kind = decoded(content), content.PhotometricInterpretation
    if stored.size != np.prod(shape) * content.SamplesPerPixel:
        raise ValueError(f"it holds more pixels than the {count} frames that it states")
    if kind in _COLOUR:
        colours = apply_color_lut(stored, content) if kind == "PALETTE COLOR" else stored
        return Volume(grey(colours.reshape(*shape, -1), settings.colormap))
    pixels = _rescaled(stored := stored.reshape(shape), content)
    is_revised = pixels is not stored
    if kind == "MONOCHROME1" or content.get("PresentationLUTShape") == "INVERSE":
        pixels = inverted(pixels, content.get("BitsStored", 0))
        is_revised |= kind != "MONOCHROME1"
    if (padding := content.get("PixelPaddingValue")) is not None:
        limit = content.get("PixelPaddingRangeLimit")
        low, high = sorted((padding, padding if limit is None else limit))
        is_padding, darkest = (stored >= low) & (stored <= high), pixels.min()
        if (pixels[is_padding] != darkest).any():
            pixels, is_revised = np.where(is_padding, darkest, pixels), True
    return Volume(pixels).revised(is_revised)


def _rescaled(stored: np.ndarray, content: Any) -> np.ndarray:
    """Apply the modality's table or line. Linear intravascular intensities become decibels."""
    from pydicom.pixels import apply_modality_lut

    slopes, intercepts = (
        _numbers(content, keyword, default, len(stored)).astype(np.float32)[:, None, None]
        for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
    )
    pixels = stored
    if content.get("ModalityLUTSequence"):
        pixels = apply_modality_lut(stored, content).astype(np.float32)
    elif (slopes != 1).any() or intercepts.any():
        pixels = stored * slopes + intercepts
    is_linear = tag(content, "PixelIntensityRelationship") == "LIN"
    if is_linear and header.sop_class(content) == header.POLAR:
        pixels = 10 * np.log10(pixels.clip(1), dtype=np.float32)
    return pixels


def _with_spacing(volume: Volume, content: Any, settings: ReaderSettings) -> Volume:
    spacings_mm = _numbers(content, "PixelSpacing", (0, 0), len(volume.pixels))
    sizes: dict[str, Any] = {}
    for name, sizes_um in zip(MAX_UM, 1000 * spacings_mm.T, strict=True):
        if not getattr(settings, name) and not are_one_size(*sizes_um):
            raise ValueError(
                f"its frames differ in pixel size. Export them apart, or set data.reader.{name}"
            )
        sizes[name] = float(sizes_um[0]) or None
    return replace(volume, **sizes)


def _from_polar(volume: Volume, content: Any) -> Volume:
    """Turn polar intravascular frames into B-scans that run clockwise from twelve o'clock.

    Each stored row is an A-line with the catheter on the left, and the last rows may be padding.
    """
    count, lines, _ = volume.pixels.shape
    lines -= max(frame_tags(content, "NumberOfPaddedALines", 0, count))
    frames = volume.pixels[:, :lines].transpose(0, 2, 1).copy()
    if content.get("OCTZOffsetApplied") == "NO":
        offsets = frame_tags(content, "OCTZOffsetCorrection", 0, count)
        for frame, offset in zip(frames, offsets, strict=True):
            frame[:] = np.roll(frame, offset, axis=0)
            frame[slice(offset) if offset >= 0 else slice(offset, None)] = 0
    direction = -1 if content.get("CatheterDirectionOfRotation") == "CC" else 1
    seam_column = round(float(tag(content, "FirstALineLocation", 0)) / 360 * lines)
    seams = frame_tags(content, "SeamLineIndex", 0, count)
    if is_turned := direction < 0 or any((seam - seam_column) % lines for seam in seams):
        for frame, seam in zip(frames, seams, strict=True):
            frame[:] = frame[:, (seam + direction * (np.arange(lines) - seam_column)) % lines]
    axial_um = 1000 * float(tag(content, "ALinePixelSpacing", 0))
    if content.get("RefractiveIndexApplied") == "NO":
        axial_um /= float(tag(content, "EffectiveRefractiveIndex", 1))
    return replace(volume, pixels=frames, axial_um=axial_um or None).revised(is_turned)


def _in_stack_order(volume: Volume, content: Any) -> Volume:
    """Sort a file's frames by their stack and their position in it, if each has its own."""
    count = len(volume.pixels)
    stacks = frame_tags(content, "StackID", "", count)
    numbers = {stack: number for number, stack in enumerate(dict.fromkeys(stacks))}
    positions = frame_tags(content, "InStackPositionNumber", 0, count)
    places = [(numbers[stack], at) for stack, at in zip(stacks, positions, strict=True)]
    if len(set(places)) < count or places == sorted(places):
        return volume
    order = sorted(range(count), key=places.__getitem__)
    return replace(volume, pixels=volume.pixels[order]).revised()


def _numbers(content: Any, keyword: str, default: Any, count: int) -> np.ndarray:
    """Return each frame's value of a tag that DICOM stores as text."""
    try:
        return np.array(frame_tags(content, keyword, default, count), float)
    except ValueError:  # the text is not quoted, since headers hold personal text
        raise ValueError(f"its {keyword} is no number") from None
