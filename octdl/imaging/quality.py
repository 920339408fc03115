"""Measure the quality of a B-scan for the audit."""

import numpy as np

from octdl.imaging.fingerprint import SIDE, fingerprint
from octdl.imaging.landmarks import COUNT, LANDMARK, landmarks
from octdl.imaging.padding import data_rows, white_level
from octdl.imaging.surface import Surface, trace_surface

QUALITY = np.dtype(
    [
        ("support", "f4"),  # the share of columns with a clear surface
        ("doubt", "f4"),  # the share in which another line may be the surface
        ("saturated", "f4"),  # the share of the tissue's top rows at the highest value
        ("white", "f4"),  # the share of the frame that is white padding
        ("black", "f4"),  # the share of the frame that is black padding
        ("air_mean", "f4"),
        ("air_sd", "f4"),
        ("fingerprint", "u1", (SIDE**2 // 8,)),
        ("landmarks", LANDMARK, (COUNT,)),
    ]
)

_SAMPLED_COLUMNS = 64
_TISSUE_ROWS, _AIR_GAP_ROWS = 64, 12
_AGREEMENT_PX = 20
_MIN_STEP_RATIO, _BLUNT_STEP = 1.8, 0.2


def quality(bscan: np.ndarray, surface: np.ndarray, traced: Surface) -> tuple:
    """Return a `QUALITY` record. Support also needs `surface`, the one in use, near `traced`."""
    agreement = np.mean(abs(surface - traced.rows) < _AGREEMENT_PX)
    support = min(np.nan_to_num(traced.support), agreement)
    sampled = slice(None, None, max(bscan.shape[1] // _SAMPLED_COLUMNS, 1))
    pixels = np.array(bscan[:, sampled], np.float32, order="C")
    rows = np.arange(len(bscan))[:, None]
    low, high, depth = float(pixels.min()), float(pixels.max()), rows - traced.rows[sampled]
    inside = []
    for limits in ((np.nan, white_level(bscan.dtype, low, high)), (low, np.nan)):
        starts, stops = data_rows(pixels, *limits)
        inside.append((starts <= rows) & (rows < stops))
    air = pixels[inside[0] & inside[1] & (depth < -_AIR_GAP_ROWS)]
    return (
        support,
        traced.doubt,
        np.mean(pixels[(depth >= 0) & (depth < _TISSUE_ROWS)] == high),
        *(1 - data.mean() for data in inside),
        *((air.mean(), air.std()) if air.size else (low, 0)),
        fingerprint(bscan),
        landmarks(bscan),
    )


def looks_upside_down(bscan: np.ndarray, traced: Surface) -> bool:
    """Return whether the sharp edge, where light enters the tissue, faces the frame's bottom."""
    flipped = trace_surface(bscan[::-1], refine=False)
    return flipped.step > _MIN_STEP_RATIO * max(traced.step, _BLUNT_STEP)
