"""Unwrap circular catheter frames and undo false colour."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

_SECTORS = 16


def unwrap(
    frames: np.ndarray, centre_px: tuple[float, float] | None, radius_px: int | None
) -> np.ndarray:
    """Turn `[frame, row, column]` into B-scans, with the catheter on top.

    Depth keeps the frames' pixel size. The A-scans run clockwise from twelve o'clock, one pixel
    apart at half the radius. By default the circle is centred and as large as fits.
    """
    _, rows, columns = frames.shape
    row, column = centre_px or ((rows - 1) / 2, (columns - 1) / 2)
    room_px = min(row, column, rows - 1 - row, columns - 1 - column)
    radius_px = radius_px or int(room_px) + 1
    if room_px < 1 or radius_px > room_px + 1:
        raise ValueError(f"the circle reaches outside its {rows}×{columns} frames")
    radii = np.arange(radius_px)[:, None]
    angles = np.linspace(0, 2 * np.pi, round(np.pi * radius_px), endpoint=False)
    points = np.stack([row - radii * np.cos(angles), column + radii * np.sin(angles)])
    return np.stack([ndimage.map_coordinates(x, points, order=1, mode="nearest") for x in frames])


def looks_circular(frame: np.ndarray) -> bool:
    """Return whether a frame is square and has flat corners around a ring of signal."""
    rows, columns = frame.shape
    if abs(rows - columns) > 0.02 * rows or rows < 4 * _SECTORS:
        return False
    step = max(rows // 128, 1)
    small = np.asarray(frame[::step, ::step], np.float32)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in small.shape), indexing="ij")
    radius, sector = np.hypot(y, x), (np.arctan2(y, x) / (2 * np.pi) * _SECTORS).round() % _SECTORS
    low, high = np.percentile(small[radius > 1.05], [10, 90])
    spread = np.ptp(small)
    lit = (small > high + 0.2 * spread) & (radius > 0.2) & (radius < 1)
    lit_sectors = np.bincount(sector[lit].astype(int), minlength=_SECTORS) > 0.002 * small.size
    return bool(high - low < 0.02 * spread and lit_sectors.mean() >= 0.75)


def intensity_of_colours(colours: np.ndarray, colormap: str) -> np.ndarray:
    """Undo one of Matplotlib's colour maps on 8-bit `[..., rgb]`, by the nearest colour."""
    from matplotlib import colormaps  # slow to import

    if colormap not in colormaps or colours.dtype != np.uint8:
        raise ValueError(f"colormap={colormap} needs 8-bit colour and a name that Matplotlib knows")
    palette = colormaps[colormap](np.linspace(0, 1, 256), bytes=True)[:, :3]
    packed = colours.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    distinct, where = np.unique(packed, return_inverse=True)
    nearest = KDTree(palette).query(distinct[:, None] >> np.array([16, 8, 0]) & 255)[1]
    return nearest.astype(np.uint8)[where].reshape(packed.shape)
