"""Raw fringes and their calibration, in one NumPy `.npz` file."""

import numpy as np

from octdl.imaging.fringes import Calibration, decibels, reconstruct
from octdl.io.volume import Volume, check_size

_MIRRORS = ("mirror_sample_side", "mirror_other_side")
_ARRAYS = ("fringes", "background", "chirp", "phase", *_MIRRORS, "axial_um", "lateral_um")


def from_fringes(arrays: dict[str, np.ndarray]) -> Volume:
    if unknown := sorted(arrays.keys() - set(_ARRAYS)):
        raise ValueError(
            f"it holds {', '.join(unknown)}, but beside fringes may hold only "
            + ", ".join(_ARRAYS[1:])
        )
    calibration = Calibration(arrays.get("chirp"), arrays.get("phase"))
    if mirrors := [arrays[name] for name in _MIRRORS if name in arrays]:
        if len(mirrors) == 1 or arrays.keys() & {"chirp", "phase"}:
            raise ValueError("it must hold either both mirrors, or chirp and phase")
        calibration = Calibration.from_mirrors(*mirrors)
    if arrays["fringes"].ndim not in (2, 3):
        raise ValueError("its fringes must be [ascan, sample] or [frame, ascan, sample]")
    frames = np.array(arrays["fringes"], ndmin=3, copy=None)
    check_size((len(frames), frames.shape[2] // 2, frames.shape[1]), 12)
    ascans = np.stack([reconstruct(x, calibration, arrays.get("background")) for x in frames])
    sizes = {name: arrays[name].item() for name in ("axial_um", "lateral_um") if name in arrays}
    if not all(size > 0 for size in sizes.values()):
        raise ValueError("its pixel sizes must be positive")
    return Volume(decibels(ascans), **sizes, ascans=ascans)
