"""Correct a surface with a small network, which says how probable each row is as the surface.

It has learnt from simulated scans alone, in `scripts/train_surface.py`.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from octdl.imaging.paths import best_path

GRAPH = Path(__file__).with_name("surface.onnx")

_CELL_BLOCKS, _CELL_PX = 8, 32  # the network's coarsest cells span these
_ABOVE_PX, _BELOW_PX = 192, 64  # it looks this far from the path that it corrects
_LEAST_PROBABILITY, _LOG_WEIGHT = 1e-3, 0.25  # these make a probability a path's fitness
# The path stays unless the network's lies further above or below it. It marks a clear edge more
# precisely, and takes a bright line that touches the tissue for a part of it.
_LEAST_RISE_PX, _LEAST_FALL_PX = 4, 15
_CLIFF_PX = 20
_GLASS_PX = 1  # a coverslip keeps this near to a parabola
_RIVAL_PX, _RIVAL_PROBABILITY = 15, 0.2
_BAND_PX = 8  # the tissue's brightness is that of the brightest band of so many rows
_LEAST_NOISE = 0.01  # of that brightness


def refined(blocks: np.ndarray, path: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the corrected `path`, and the share of blocks in which it is doubtful."""
    top = max(path.min() - _ABOVE_PX, 0)
    probabilities = _row_probabilities(network_input(blocks, slice(top, path.max() + _BELOW_PX)))
    best = best_path(_LOG_WEIGHT * np.log(probabilities + _LEAST_PROBABILITY))
    rises = path - top - best
    corrected = np.where((rises > _LEAST_RISE_PX) | (-rises > _LEAST_FALL_PX), top + best, path)
    kept = _without_new_cliffs(corrected, path)
    doubts = _share_with_rivals(probabilities, best), _share_under_glass(kept, path)
    return kept, float(max(*doubts, np.mean(kept != corrected)))


def _without_new_cliffs(corrected: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Undo each short correction that tears the surface. A true one joins the tissue beside it."""
    is_torn = [False, *(abs(np.diff(corrected)) - abs(np.diff(path)) > _CLIFF_PX), False]
    kept, bounds = corrected.copy(), np.diff(corrected != path, prepend=False, append=False)
    for start, stop in np.flatnonzero(bounds).reshape(-1, 2):
        if (is_torn[start] or is_torn[stop]) and 2 * (stop - start) < len(path):
            kept[start:stop] = path[start:stop]
    return kept


def _share_with_rivals(probabilities: np.ndarray, path: np.ndarray) -> float:
    """A rival is a band of rows away from the path that is a probable surface too."""
    count, depth = probabilities.shape
    near = (path[:, None] + np.arange(-_RIVAL_PX, _RIVAL_PX + 1)).clip(0, depth - 1)
    elsewhere = probabilities.copy()
    np.put_along_axis(elsewhere, near, 0, axis=1)
    elsewhere = elsewhere[elsewhere.sum(axis=1) > _RIVAL_PROBABILITY]  # seldom any
    bands = _RIVAL_PX * ndimage.uniform_filter1d(elsewhere, _RIVAL_PX, mode="constant")
    return np.count_nonzero(bands.max(axis=1) > _RIVAL_PROBABILITY) / count


def _share_under_glass(corrected: np.ndarray, path: np.ndarray) -> float:
    """A dim layer under a line as smooth as glass may be a gel, or an epithelium pressed flat."""
    blocks = np.flatnonzero(path - corrected > _RIVAL_PX)
    if 3 * len(blocks) < max(len(path), 15):
        return 0
    offsets = np.polyval(np.polyfit(blocks, corrected[blocks], 2), blocks) - corrected[blocks]
    return len(blocks) / len(path) * (np.quantile(abs(offsets), 0.8) < _GLASS_PX)


def network_input(blocks: np.ndarray, rows: slice) -> np.ndarray:
    """Return `[channel, block, row]`: brightness against the tissue and the noise, and no data."""
    sample = blocks[:: -(-len(blocks) // 16)]
    if np.isnan(sample).all():
        sample = blocks
    dark = _quantile(sample, 0.1)
    levels = np.where(np.isnan(sample), 0, sample - dark)
    bands = ndimage.uniform_filter1d(levels, _BAND_PX, mode="constant")
    bright = max(_quantile(bands.max(axis=1), 0.7), 0) or 1
    noise = max(_quantile(abs(sample[:, 3:] - sample[:, :-3]), 0.5), _LEAST_NOISE * bright)
    is_missing = np.isnan(blocks[:, rows])
    level = np.where(is_missing, 0, blocks[:, rows] - dark)
    ratio = abs(level / (2 * noise))
    faint = np.copysign(np.log(ratio + np.sqrt(ratio**2 + 1)), level) / 2  # np.arcsinh is slower
    return np.stack([(level / bright).clip(-1, 3), faint, is_missing], dtype=np.float32)


def _quantile(values: np.ndarray, share: float) -> float:
    """Skip NaN, and return 0 if nothing is left. It is much faster than `np.nanquantile`."""
    known = values[~np.isnan(values)]
    rank = int(share * len(known))
    return float(np.partition(known, rank)[rank]) if known.size else 0


def _row_probabilities(channels: np.ndarray) -> np.ndarray:
    """Return `[block, row]`, in which each block sums to 1."""
    _, count, depth = channels.shape
    padded = np.zeros((1, 3, count + -count % _CELL_BLOCKS, depth + -depth % _CELL_PX), np.float32)
    padded[0, :, :count, :depth] = channels
    logits = _session().run(None, {"channels": padded})[0][0, :count, :depth]
    odds = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(-30))  # denormals are slow
    return odds / odds.sum(axis=1, keepdims=True)


@cache
def _session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # scans are traced side by side
    return onnxruntime.InferenceSession(GRAPH, options, providers=["CPUExecutionProvider"])
