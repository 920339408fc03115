"""Lift a surface from bright tissue to the top of a dim layer on it, such as an epithelium.

A second path is traced with a threshold just above the air. What lies between the two paths is
tissue if it scatters more than the air above does. Under a coverslip it does not: the glow of a
bright line reaches as far above the line as below it.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from octdl.imaging.paths import best_path, fitness_of

_MIN_LAYER_PX = 16  # anything thinner is the blur of the edge below it, or a film
_JOINED_PX = 5  # two paths this close are one
_CLIPPED_SHARE = 0.1  # black is air if the noise floor is this near it, as a share of the tissue
_FAINT_SHARE, _FAINT_SDS = 0.05, 0.75  # a layer is this far above the air, of tissue and of noise
_EDGE_PX, _MAX_MIRRORED_PX, _MAX_GLOW_PX = 5, 32, 32
_OVERHANG_BLOCKS = 8
_NARROWEST = 2 / 3  # of the median filter, which lets a speck of half its width through
_MOST = 0.7  # of a layer's blocks
_DOUBTFUL_EXCESS = 0.25  # of what makes a layer tissue


class Levels(NamedTuple):
    tissue: float
    floor: float
    """The level of the noise where there is no signal."""
    noise: float


def over_dim_layers(
    blocks: np.ndarray,
    without_lines: np.ndarray,
    tops: np.ndarray,
    path: np.ndarray,
    levels: Levels,
    median_blocks: int,
) -> tuple[np.ndarray, float]:
    """Return the lifted `path`, and the share of blocks under a layer that cannot be judged.

    `tops` is the value of the black above each block's data, or NaN if there is none.
    """
    depth = min(path.max() + _MIN_LAYER_PX, blocks.shape[1])
    blocks, without_lines = blocks[:, :depth], without_lines[:, :depth]
    height = path[:, None] - np.arange(depth)
    black = np.fmin.reduce(tops)
    if levels.floor - black < _CLIPPED_SHARE * (levels.tissue - black):
        is_air = np.isnan(blocks) & (height > 0)
        blocks, without_lines = (
            np.where(is_air, tops[:, None], x) for x in (blocks, without_lines)
        )
    above = without_lines[::4][height[::4] > _JOINED_PX]
    if not (above := above[~np.isnan(above)]).size:
        return path, 0
    air = np.partition(above, len(above) // 5)[len(above) // 5]
    margin = max(_FAINT_SHARE * (levels.tissue - air), _FAINT_SDS * levels.noise)
    if margin <= 0:
        return path, 0
    fitness = fitness_of(without_lines, air, margin)
    fitness[height < 0] = -2
    upper = _at_the_edge(blocks, best_path(fitness), path)
    upper = ndimage.median_filter(upper, median_blocks, mode="nearest")

    lifted, doubtful = path.copy(), 0
    for (run,) in ndimage.find_objects(ndimage.label(path - upper > _JOINED_PX)[0]):
        thick = run.start + np.flatnonzero(path[run] - upper[run] >= _MIN_LAYER_PX)
        if len(thick) < max((run.stop - run.start) / 2, _NARROWEST * median_blocks):
            continue
        top, bottom = upper[thick], path[thick]
        if np.mean(_edges(blocks[thick], top) > margin) < 0.5:  # a haze has no edge
            continue
        excess = _excess(without_lines[thick], top, bottom, air, levels.floor) / margin
        is_cover = _has_two_faces(blocks[thick], top, bottom, levels.tissue) or _overhangs(
            without_lines, upper, thick, air + margin
        )
        if np.mean(excess > 1) >= _MOST and not is_cover:
            lifted[run] = upper[run]
        elif np.mean(excess > _DOUBTFUL_EXCESS) >= _MOST:
            doubtful += len(thick)
    return lifted, doubtful / len(path)


def _at_the_edge(blocks: np.ndarray, upper: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Move a path from the top of a bright line's glow to the steepest rise just below it."""
    rows = (upper[:, None] + np.arange(-_EDGE_PX, _MAX_GLOW_PX)).clip(0, blocks.shape[1] - 1)
    values = np.take_along_axis(blocks, rows, 1)
    rises = np.nan_to_num(values[:, 3:] + values[:, 2:-1] - values[:, 1:-2] - values[:, :-3])
    rows, rises = rows[:, 2:-1], ndimage.uniform_filter1d(rises, 3, axis=0)
    is_apart = rows < path[:, None] - _JOINED_PX
    found = np.take_along_axis(rows, np.where(is_apart, rises, -np.inf).argmax(axis=1)[:, None], 1)
    return np.where(path - upper <= _JOINED_PX, path, found[:, 0])


def _edges(blocks: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Return how much brighter the rows just below `top` are than those just above."""
    below, above = (_quantiles(blocks, x, x + _EDGE_PX, 0.5) for x in (top, top - _EDGE_PX))
    return below - above


def _excess(
    blocks: np.ndarray, top: np.ndarray, bottom: np.ndarray, air: float, floor: float
) -> np.ndarray:
    """Return how far the dim part of a layer is above what noise and glow explain."""
    mirrored = top + 2 - np.minimum((bottom - top) // 2, _MAX_MIRRORED_PX)
    inside = _quantiles(blocks, top + 2, bottom - 2, 0.2)
    outside = _quantiles(blocks, mirrored - 3, mirrored + 3, 0.5)
    glow = (outside - air).clip(0)  # the tissue below may add as much again
    return inside - np.maximum(outside + glow, floor)


def _has_two_faces(blocks: np.ndarray, top: np.ndarray, bottom: np.ndarray, tissue: float) -> bool:
    """Whether a line that outshines the tissue lies well inside the layer, as in a film."""
    starts = top + np.maximum((bottom - top) // 3, _MIN_LAYER_PX)
    return bool(np.mean(_quantiles(blocks, starts, bottom - _EDGE_PX, 0.99) > tissue) > _MOST)


def _overhangs(blocks: np.ndarray, upper: np.ndarray, thick: np.ndarray, level: float) -> bool:
    """Whether the layer goes on over air past one of its ends, as a catheter's sheath does."""
    for end, step in ((thick[0], -1), (thick[-1], 1)):
        beyond = end + step * np.arange(1, _OVERHANG_BLOCKS + 1)
        beyond = beyond[(beyond >= 0) & (beyond < len(upper))]
        top = np.median(upper[thick[abs(thick - end) < _OVERHANG_BLOCKS]]).astype(int)
        layer = blocks[beyond[upper[beyond] > top + 2 * _MIN_LAYER_PX], top : top + _MIN_LAYER_PX]
        if 2 * len(layer) >= _OVERHANG_BLOCKS and np.mean(layer > level) > 0.5:
            return True
    return False


def _quantiles(
    blocks: np.ndarray, starts: np.ndarray, stops: np.ndarray, share: float
) -> np.ndarray:
    """Return a quantile of each block's rows from its start to its stop, or NaN without data."""
    rows = starts[:, None] + np.arange((stops - starts).max(initial=1))
    values = np.take_along_axis(blocks, rows.clip(0, blocks.shape[1] - 1), 1)
    values = np.sort(np.where((rows >= 0) & (rows < stops[:, None]), values, np.nan), axis=1)
    return values[np.arange(len(values)), (share * np.isfinite(values).sum(axis=1)).astype(int)]
