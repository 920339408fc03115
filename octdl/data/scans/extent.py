"""How large a set of scans' pixels are, and how deep their signal reaches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from octdl.data.scans.bscan import Bscan, sample_of
from octdl.imaging import rois

_FAINT = 0.15  # of the way from the noise to the brightest depth
_DEPTHS_PX = np.outer(2 ** np.arange(4, 12), [2, 3]).ravel()  # coarse, so that folds agree


def median_pixel_um(scans: Sequence[Bscan]) -> list[float | None]:
    """Return the median axial and lateral pixel size of the scans that have one."""
    sizes = [x.axial_um for x in scans], [x.lateral_um for x in scans]
    return [float(np.median(known)) if (known := list(filter(None, x))) else None for x in sizes]


def signal_depth_px(scans: Sequence[Bscan], air_share: float = 0) -> int:
    """Return a round depth that holds the signal, with `air_share` of it above the surface."""
    wanted = _fading_depth_px(sample_of(scans)) / (1 - air_share)
    return int(_DEPTHS_PX[_DEPTHS_PX[:-1].searchsorted(wanted)])


def _fading_depth_px(scans: Sequence[Bscan]) -> int:
    """Measure how far below the surface the typical scan fades into noise, or ends."""
    profiles = []
    for scan in scans:
        pixels = np.where(scan.padding(), np.nan, scan.pixels().astype(np.float32))[:, ::4]
        pixels = (pixels - scan.low) / (scan.high - scan.low or 1)
        flat, _ = rois.flatten(pixels, scan.surface()[::4], len(pixels), np.nan)
        profiles.append(pd.Series(_mean_if_mostly_known(flat)))
    profile = _mean_if_mostly_known(pd.concat(profiles, axis=1).to_numpy())
    if not (known := profile[~np.isnan(profile)]).size:
        return 1
    return int(np.flatnonzero(profile >= known.min() + _FAINT * np.ptp(known))[-1]) + 1


def _mean_if_mostly_known(rows: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(rows)).sum(axis=1)
    return np.nansum(rows, axis=1) / np.where(2 * counts >= rows.shape[1], counts, np.nan)
