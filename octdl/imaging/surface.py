"""Find the tissue surface of a B-scan as the best path between air and tissue.

A row is a good surface if it has air above and tissue below, both for some depth. That is untrue of
a coverslip or a sheath, which are thin, and of a bright band at the top, which has no air above it.
A network then corrects the path where brightness misleads, as under a dim epithelium or a cyst.
The work is done on `blocks[block, row]`, the means of a few columns, with NaN for no data.
"""

import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numba import njit
from scipy import ndimage

from octdl.imaging.intensity import with_finite_values
from octdl.imaging.padding import black_level, data_rows, white_level, white_padding
from octdl.imaging.paths import best_path, fitness_of
from octdl.imaging.surface_network import refined

_MAX_BLOCKS, _MIN_BLOCK_PX = 100, 4
_MEDIAN_PX = 45  # anything half this many columns wide is a speck or a shadow
_LINE_PX = 13  # anything with fewer rows is a coverslip, a sheath or a reflection
_TOP_BAND_PX = 48  # this many top rows may hold the glare of zero delay
_AIR_ROWS, _TISSUE_ROWS = 120, 24  # the levels are measured this far above and below the path
_THRESHOLD_SHARE = 0.3  # the threshold is nearer air than tissue, as a first layer may be faint
_BLUR_PX, _EDGE_SHARE = 4, 0.75
_NOISE_SDS = 1.5
_GOOD_FITNESS = 0.6
_OBVIOUS_SHARE = 0.3  # tissue is obvious if the row means hold this share of a scan's variance
_SHEATH_PX, _PATCH_PX = 6, 16  # a line of so few rows is no tissue; a patch has so many columns
_MIN_RANK_GAP = 0.4  # the gap is 0.5 if tissue and air share no values


class NoTissueWarning(UserWarning):
    """A B-scan has nothing that stands out from its noise."""


class Surface(NamedTuple):
    rows: np.ndarray
    support: float
    """The share of columns with a clear surface, or NaN if there is no tissue."""
    step: float
    """The share of the tissue's brightness gained within a few rows, or 0 at the frame's top."""
    doubt: float = 0
    """The share of columns in which another line may be the surface."""


def find_surface(bscan: np.ndarray) -> np.ndarray:
    """Return the row of the tissue surface in each column of `bscan[depth, width]`.

    A scan without tissue gives row 0 and a `NoTissueWarning`.
    """
    if (bscan := np.asarray(bscan)).ndim != 2 or not bscan.size:
        raise ValueError(f"Expected one B-scan [depth, width], not an array of shape {bscan.shape}")
    if bscan.dtype.kind not in "buif":
        raise ValueError(f"Expected intensities, such as decibels, not values of {bscan.dtype}")
    surface = trace_surface(bscan)
    if np.isnan(surface.support):
        warnings.warn("No tissue found: the surface is row 0", NoTissueWarning, stacklevel=2)
    return surface.rows


def shows_tissue(bscan: np.ndarray, traced: Surface | None = None) -> bool:
    """Return whether a B-scan shows tissue. Passing its `traced` surface saves tracing it again.

    Tracing is also skipped if the rows differ by clearly more than their noise explains.
    """
    if traced and not np.isnan(traced.support):
        return True
    sample = np.asarray(bscan[:, :: max(bscan.shape[1] // 32, 1)], np.float32)
    rows = ndimage.grey_opening(sample.mean(axis=1), _SHEATH_PX + 1)
    is_obvious = rows.var() > sample.var() * (_OBVIOUS_SHARE + 1 / len(sample.T))
    if is_obvious or (not traced and not np.isnan(trace_surface(bscan, refine=False).support)):
        return True
    return _has_bright_patch(bscan)


def _has_bright_patch(bscan: np.ndarray) -> bool:
    """Detect tissue too narrow, thin or speckled to trace, by ranks, which suit any scale."""
    bscan = np.where(white_padding(bscan), np.median(bscan), bscan)
    ordered = np.sort(bscan, axis=None)
    ranks = sum(ordered.searchsorted(bscan, side) for side in ("left", "right")) / (2 * bscan.size)
    strips = ndimage.uniform_filter1d(ranks, _PATCH_PX, axis=1)[:, :: _PATCH_PX // 2]
    patches = ndimage.median_filter(strips, (2 * _SHEATH_PX + 1, 1))
    return bool(np.ptp(np.percentile(patches, [10, 98])) > _MIN_RANK_GAP)


def averaged_blocks(
    bscan: np.ndarray, padding: Literal["sharp", "blurred", "none"] = "sharp"
) -> tuple[np.ndarray, int]:
    """Return `blocks[block, row]` without the padding, and how many columns each is the mean of."""
    # The compiled functions get one type and allocate nothing, which keeps compiling short.
    pixels, width = with_finite_values(np.array(bscan, np.float32, order="C")), bscan.shape[1]
    lowest, highest = float(pixels.min()), float(pixels.max())
    black = black_level(pixels, lowest) if padding == "blurred" else lowest
    limits = black, white_level(bscan.dtype, lowest, highest)
    limits = (np.nan, np.nan) if padding == "none" else limits
    block_px = max(-(-width // _MAX_BLOCKS), _MIN_BLOCK_PX)
    blocks = np.empty((-(-width // block_px), len(pixels)), np.float32)
    starts, stops = data_rows(pixels, *limits)
    starts[starts > 0] += black > lowest  # the next row may still hold some of the black
    _average_blocks(pixels, starts, stops, block_px, blocks)
    return blocks, block_px


def trace_surface(bscan: np.ndarray, *, refine: bool = True) -> Surface:
    for blocks, block_px, taken in _candidates(bscan, refine):
        if traced := _trace_blocks(blocks[taken]):
            path, support, step = traced
            path = ndimage.median_filter(path, _MEDIAN_PX // block_px | 1, mode="nearest")
            path, doubt = refined(blocks[taken], path) if refine else (path, 0.0)
            centres = np.arange(len(blocks))[taken] * block_px + (block_px - 1) / 2
            rows = np.interp(np.arange(bscan.shape[1]), centres, path).round().astype(np.int32)
            share = len(path) / len(blocks)
            return Surface(rows, share * support, step, share * doubt)
    return Surface(np.zeros(bscan.shape[1], np.int32), np.nan, 0.0)


def _candidates(
    bscan: np.ndarray, refine: bool
) -> Iterator[tuple[np.ndarray, int, slice | np.ndarray]]:
    """Yield blocks, their width and which of them to trace, until some show a surface."""
    blocks, block_px = averaged_blocks(bscan, "blurred" if refine else "sharp")
    yield blocks, block_px, slice(None)
    # If nothing is left without the padding, it was clipped air or saturated tissue.
    yield *averaged_blocks(bscan, "none"), slice(None)
    if refine and _has_bright_patch(bscan):  # a specimen that fills under half of the width
        opened = np.nan_to_num(_remove_thin_lines(blocks), nan=bscan.min())
        brightness = opened[:, min(_TOP_BAND_PX, opened.shape[1] // 4) :].max(axis=1)
        yield blocks, block_px, brightness >= (np.median(brightness) + brightness.max()) / 2


def _trace_blocks(blocks: np.ndarray) -> tuple[np.ndarray, float, float] | None:
    """Trace a path with rough air and tissue levels, then again with the levels around it.

    Return it with the support and the step of `Surface`.
    """
    sample = blocks[:: -(-len(blocks) // 32)]
    steps = np.abs(sample[:, 3:] - sample[:, :-3])
    if np.isnan(steps).all():
        return None
    noise = np.nanmedian(steps) / 0.954  # this is the SD of Gaussian noise with such steps
    blocks = _remove_thin_lines(blocks)
    sample = blocks[:: -(-len(blocks) // 32)]
    known = ~np.isnan(sample)
    dark = np.percentile(sample[known], 10)
    deep = known.cumsum(axis=1) > min(_TOP_BAND_PX, sample.shape[1] // 4)
    smooth = ndimage.uniform_filter1d(np.where(known & deep, sample, dark), _TISSUE_ROWS // 2)
    bright = np.median(smooth[known.any(axis=1)].max(axis=1))
    margin = max((bright - dark) / 2, noise, (np.nanmax(blocks) - dark) / 1000)
    if not margin:
        return None
    profile = _profile(rough := blocks[::2], best_path(fitness_of(rough, dark, margin)))

    above, below = (x[~np.isnan(x)] for x in (profile[: _AIR_ROWS - 2], profile[_AIR_ROWS:]))
    tissue = np.percentile(below, 75) if len(below) else dark
    air = np.percentile(above, 25) if len(above) > 2 else tissue
    if tissue - air <= _NOISE_SDS * noise:  # no air is in view, or no tissue
        air = dark
        if tissue - air <= 2 * _NOISE_SDS * noise:
            return None
    margin = min(max(_THRESHOLD_SHARE * (tissue - air), _NOISE_SDS * noise), (tissue - air) / 2)
    fitness = fitness_of(blocks, air, margin)
    path = best_path(fitness)
    support = np.mean(fitness[np.arange(len(path)), path] > _GOOD_FITNESS)
    # A low threshold meets a blurred edge early, so the path moves down to where it is steep.
    edge = _profile(blocks, path)[_AIR_ROWS - _BLUR_PX : _AIR_ROWS + _BLUR_PX]
    edge = np.nan_to_num(edge, nan=air) - air
    above, below = edge[:_BLUR_PX], edge[_BLUR_PX:]
    step = (below.mean() - above.mean()) / (tissue - air) * (np.median(path) > _BLUR_PX)
    path = (path + np.argmax(below >= _EDGE_SHARE * below.max())).clip(max=blocks.shape[1] - 1)
    return path, float(support), float(step)


def _remove_thin_lines(blocks: np.ndarray) -> np.ndarray:
    """Apply a grey opening along depth, skipping NaN."""
    depth = blocks.shape[1]
    reach, opened = min(_LINE_PX // 2, depth // 8), blocks
    margin = np.full((len(blocks), reach), np.nan, np.float32)
    for extreme in (np.fmin, np.fmax):
        opened, covered = np.hstack([margin, opened, margin]), 1
        while shift := min(covered, 2 * reach + 1 - covered):  # each step doubles the window
            opened, covered = extreme(opened[:, :-shift], opened[:, shift:]), covered + shift
    return np.minimum(blocks, opened)


def _profile(blocks: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Return the median by depth from `_AIR_ROWS` above the path, or NaN where data are scarce."""
    rows = path[:, None] + np.arange(-_AIR_ROWS, _TISSUE_ROWS)
    inside = rows.clip(0, blocks.shape[1] - 1)
    values = np.sort(np.where(rows == inside, np.take_along_axis(blocks, inside, 1), np.nan), 0)
    counts = np.isfinite(values).sum(axis=0)
    return np.where(4 * counts >= len(path), values[counts // 2, np.arange(len(counts))], np.nan)


@njit(cache=True, nogil=True)
def _average_blocks(
    pixels: np.ndarray, starts: np.ndarray, stops: np.ndarray, block_px: int, blocks: np.ndarray
) -> None:
    depth, width = pixels.shape
    for row in range(depth):
        for block in range(len(blocks)):
            total, count = 0.0, 0
            first = np.uintp(block * block_px)  # an unsigned index needs no check for wrapping
            for column in range(first, np.uintp(min((block + 1) * block_px, width))):
                if starts[column] <= row < stops[column]:
                    total += pixels[row, column]
                    count += 1
            blocks[block, row] = total / count if count else np.nan
