"""What a DICOM header says a file is. No free text of it is ever quoted."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STORAGE = "1.2.840.10008.5.1.4.1.1."
OPHTHALMIC, CIRCULAR, POLAR = (_STORAGE + number for number in ("77.1.5.4", "14.1", "14.2"))

_OCT_MODALITIES = ("OPT", "IVOCT", "OCT")
_UNSPECIFIC_MODALITIES = ("", "OT", "SC")
_COMPANION_MODALITIES = {
    "OP": "a fundus photograph",
    "XC": "a photograph",
    "OPM": "a thickness map",
    "OPTENF": "an en face image",
    "OPTBSV": "an analysis of B-scans",
    "DOC": "a document",
}
_OTHER_MODALITIES = {
    "CT": "a CT image",
    "MR": "an MR image",
    "US": "an ultrasound image",
    "IVUS": "an ultrasound image",
    "XA": "an angiogram",
}
_COMPANION_CLASSES = re.compile("Ophthalmic|Photographic|Corneal")


@contextmanager
def silence_pydicom() -> Iterator[None]:
    """Hide pydicom's warnings, which quote header values."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def sop_class(content: Any) -> str:
    return str(content.get("SOPClassUID") or content.file_meta.get("MediaStorageSOPClassUID") or "")


def is_declared_oct(content: Any) -> bool:
    """Whether it has one of the standard's classes for B-scans."""
    return sop_class(content) in (OPHTHALMIC, CIRCULAR, POLAR) and not companion_kind(content)


def companion_kind(content: Any) -> str | None:
    """Describe a file that OCT scanners export beside their B-scans, or else return None."""
    if "LONGITUDINAL" in (content.get("ImageType") or ()):
        return "a longitudinal view of a pull-back"
    if sop_class(content) in (OPHTHALMIC, CIRCULAR, POLAR):
        return None
    name = _class_name(content)
    if name and (_COMPANION_CLASSES.search(name) or "Image Storage" not in name):
        return f"of the DICOM class {name}"
    return _COMPANION_MODALITIES.get(_modality(content))


def other_modality(content: Any) -> str | None:
    """Describe an image that declares another modality than OCT, or else return None."""
    modality, name = _modality(content), _class_name(content)
    if is_declared_oct(content) or modality in _OCT_MODALITIES:
        return None
    if modality in _OTHER_MODALITIES:
        return _OTHER_MODALITIES[modality]
    if name and "Secondary Capture" not in name:
        return f"of the DICOM class {name}"
    return None if modality in _UNSPECIFIC_MODALITIES else "of another modality"


def tag(content: Any, keyword: str, default: Any = None) -> Any:
    """Look up a tag for the first frame."""
    return frame_tags(content, keyword, default, 1)[0]


def frame_tags(content: Any, keyword: str, default: Any, count: int) -> list[Any]:
    """Look up each frame's tag in the shared functional groups, its own, then the top level."""
    from pydicom.tag import Tag

    def within(groups: Any) -> Any:
        items = (x for group in groups for part in group if part.VR == "SQ" for x in part.value)
        return next((x[key].value for x in items if key in x and not x[key].is_empty), None)

    key, top = Tag(keyword), content.get(keyword)
    if (shared := within(content.get("SharedFunctionalGroupsSequence") or [])) is not None:
        return [shared] * count
    own = [within([x]) for x in (content.get("PerFrameFunctionalGroupsSequence") or [])[:count]]
    otherwise = default if top is None else top
    return [otherwise if x is None else x for x in own] + [otherwise] * (count - len(own))


def _modality(content: Any) -> str:
    return str(content.get("Modality") or "").upper()


def _class_name(content: Any) -> str:
    """Return the standard's name of its SOP class, or "" for a maker's own."""
    from pydicom.uid import UID

    uid = UID(sop_class(content))
    return uid.name if uid.type == "SOP Class" else ""
