"""The path across `blocks[block, row]` that has the most air above it and tissue below it."""

from math import isnan

import numpy as np
from numba import njit

_ABOVE_PX, _BELOW_PX, _EDGE_PX = 48.0, 16.0, 3.0  # the evidence for a row fades over these lengths
_ABOVE_WEIGHT, _EDGE_WEIGHT = 0.7, 0.3  # the tissue below a row has a weight of 1
_UNKNOWN_ABOVE = 0.3  # missing data above a row get this score, where air is -1 and tissue 1
_STEP_COST = 0.03  # the path pays this per row that it rises or falls; a good block earns 1


def fitness_of(blocks: np.ndarray, air: float, margin: float) -> np.ndarray:
    """Score each row from -2 to 2 by how much more tissue lies below it than above it.

    Tissue starts `margin` above `air`. Values are clipped at twice that, so bright lines gain
    nothing.
    """
    tissue_score = ((blocks - np.float32(air + margin)) / np.float32(margin)).clip(-1, 1)
    _contrast(tissue_score, fitness := np.zeros_like(tissue_score))
    return fitness


@njit(cache=True, nogil=True)
def _contrast(tissue_score: np.ndarray, fitness: np.ndarray) -> None:
    count, depth = tissue_score.shape
    scale = 2 / (1 + _ABOVE_WEIGHT + 2 * _EDGE_WEIGHT)
    for block in range(count):
        far = near = _UNKNOWN_ABOVE
        for row in range(depth):
            fitness[block, row] -= scale * (_ABOVE_WEIGHT * far + _EDGE_WEIGHT * near)
            value = _UNKNOWN_ABOVE if isnan(tissue_score[block, row]) else tissue_score[block, row]
            far += (value - far) * (1 / _ABOVE_PX)
            near += (value - near) * (1 / _EDGE_PX)
        far = near = -1.0
        for row in range(depth - 1, -1, -1):
            value = -1.0 if isnan(tissue_score[block, row]) else tissue_score[block, row]
            far += (value - far) * (1 / _BELOW_PX)
            near += (value - near) * (1 / _EDGE_PX)
            fitness[block, row] += scale * (far + _EDGE_WEIGHT * near)


def best_path(fitness: np.ndarray) -> np.ndarray:
    """Return each block's row on the path with the highest total fitness, less step costs."""
    totals, origins = np.zeros(fitness.shape[1]), np.empty(fitness.shape, np.int32)
    _accumulate(fitness, totals, origins)
    path = [totals.argmax()]
    for origin in origins[:0:-1]:
        path.append(origin[path[-1]])
    return np.array(path[::-1])


@njit(cache=True, nogil=True)
def _accumulate(fitness: np.ndarray, totals: np.ndarray, origins: np.ndarray) -> None:
    """Fill `totals` with the best score ending in each row, and `origins` with back pointers."""
    count, depth = fitness.shape
    for block in range(count):
        best, origin = -np.inf, 0
        for row in range(depth):
            best -= _STEP_COST
            if totals[row] >= best:
                best, origin = totals[row], row
            totals[row], origins[block, row] = best, origin
        for row in range(depth - 1, -1, -1):
            if totals[row] >= best:
                best, origin = totals[row], origins[block, row]
            totals[row], origins[block, row] = best + fitness[block, row], origin
            best -= _STEP_COST
