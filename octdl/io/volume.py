"""What every reader returns, and how large it may be."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from octdl.io.settings import ReaderSettings

MAX_FRAME_PIXELS = 2**26
MAX_FRAMES = 200_000
MAX_GIB = 8
REVISION = 1
"""Rises when a release reads some files otherwise than the one before it did."""

_SIZE_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Volume:
    """B-scans as stored, `pixels[frame, depth, width]`, with the pixel size if the file has it."""

    pixels: np.ndarray
    axial_um: float | None = None
    lateral_um: float | None = None
    ascans: np.ndarray | None = None
    """For raw fringes, the complex A-scans whose decibels are `pixels`."""
    refractive_index: float | None = None
    """As a Thorlabs file states it. `axial_um` is not divided by it."""
    has_burnt_in_text: bool = False
    """The file says that its pixels may name the patient, so no page shows them."""
    format: str | None = None
    settings: ReaderSettings = field(default_factory=ReaderSettings, repr=False)
    """How it was read, so that it is not flipped or unwrapped a second time."""
    revision: int = field(default=0, repr=False)
    """The last `REVISION` that changed how its file is read. Earlier fits saw other frames."""

    def revised(self, is_revised: bool = True) -> "Volume":
        """Mark it as read otherwise since revision 1, if it `is_revised`."""
        return replace(self, revision=1) if is_revised else self

    def digest(self) -> str:
        """Identify its content, as a file is identified by its bytes."""
        digest = hashlib.sha256(repr(replace(self, pixels=np.empty(0), ascans=None)).encode())
        for array in (np.ascontiguousarray(x) for x in (self.pixels, self.ascans) if x is not None):
            digest.update(f"{array.dtype}{array.shape}{self.settings}".encode())
            digest.update(array.tobytes() if array.dtype.hasobject else array.data)
        return digest.hexdigest()[:32]


def as_volume(scan: Any) -> Volume:
    """Take an array, a tensor or a picture as a scan."""
    if hasattr(scan, "detach"):  # a tensor, on any device. NumPy has no bfloat16
        scan = (scan.float() if scan.is_floating_point() else scan).detach().cpu()
    return scan if isinstance(scan, Volume) else Volume(np.asarray(scan))


def is_in_memory(scan: Any) -> bool:
    """Whether it is a scan itself, as opposed to a path or another value."""
    is_array = hasattr(scan, "__array__") or hasattr(scan, "__array_interface__")
    return isinstance(scan, Volume) or (is_array and np.ndim(scan) >= 2)


def part_slices(count: int, frame_bytes: int, part_bytes: float) -> list[slice]:
    """Divide `count` frames into runs of about `part_bytes`."""
    step = int(min(max(part_bytes / max(frame_bytes, 1), 1), count))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def are_one_size(*sizes_um: float | None) -> bool:
    """Whether the pixel sizes that are known are nearly equal."""
    known = [size for size in sizes_um if size]
    return not known or max(known) <= (1 + _SIZE_TOLERANCE) * min(known)


def check_size(shape: Sequence[int], pixel_bytes: int) -> None:
    """Refuse `[..., depth, width]` from its header, before anything is unpacked."""
    sides = "×".join(f"{side:,}" for side in shape)
    if min(shape) < 1:
        raise ValueError(f"it holds no pixels: its shape is {sides}")
    if prod(shape[-2:]) > MAX_FRAME_PIXELS:
        raise ValueError(f"it is {sides}, and the limit is {MAX_FRAME_PIXELS:,} pixels a frame")
    if prod(shape[:-2]) > MAX_FRAMES:
        raise ValueError(f"it is {sides}, and the limit is {MAX_FRAMES:,} frames")
    check_bytes(prod(shape) * pixel_bytes)


def check_bytes(count: int) -> None:
    if count > MAX_GIB * 2**30:
        raise ValueError(f"it unpacks to {count / 2**30:,.1f} GiB, and the limit is {MAX_GIB} GiB")


def check_file_bytes(count: int) -> None:
    if count > MAX_GIB * 2**30:
        raise ValueError(f"it takes {count / 2**30:,.1f} GiB, and the limit is {MAX_GIB} GiB")
