"""The intensity, GLCM and fractal families of Photiou et al. (2025)."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from octdl.features.glcm import DIRECTIONS, PROPERTIES, glcm_properties
from octdl.features.statistics import STATISTICS, SUMMARIES, summarise

PIXEL_UM = 5.0
TILE_ROWS = 11
TILE_WIDTHS = (11, 22)

type Dimensions = Callable[[np.ndarray], np.ndarray]

_BRIGHTEST_SHARE = 0.1
_LEVELS = 8
_DISTANCES = (3, 5, 9)
_OFFSETS = np.array([np.multiply(step, d) for d in _DISTANCES for step in DIRECTIONS.values()])
_GLCM_NAMES = ("contrast", "correlation", "energy", "homogeneity")
_GLCM_COLUMNS = [
    PROPERTIES.index(name) for name in ("inertia", "correlation", "energy", "matlab_homogeneity")
]


def box_dimensions(tiles: np.ndarray) -> np.ndarray:
    """Return the dimension `[tile, scale]` between each box side and its double.

    Boxes overhang a tile's edges, so each slope is measured against a filled tile's, which is 2.
    """
    scales = (min(tiles.shape[1:]) - 1).bit_length()
    counts = box_counts(np.concatenate([np.ones_like(tiles[:1]), tiles]))[:, : scales + 1]
    slopes = np.log2(counts[:, :-1] / counts[:, 1:])
    return 2 * slopes[1:] / slopes[0]


def tile_features(
    band: np.ndarray, dynamic_range_db: float = 50.0, *, dimensions: Dimensions = box_dimensions
) -> pd.Series:
    """Compute 3,120 features of the logarithmic, flattened band under the surface, at 5 µm a pixel.

    A difference of 1 in `band` is `dynamic_range_db`.
    Names are `family_scale_tile_feature_summary`.
    """
    scaled = _log_and_linear(band, dynamic_range_db)
    per_width = []
    for width in TILE_WIDTHS:
        tiles = split_tiles(scaled, width)
        tiles = tiles[:, bright_tiles(tiles[0])]
        per_tile = _per_tile_features(tiles.reshape(-1, TILE_ROWS, width), dimensions)
        per_tile = per_tile.reshape(*tiles.shape[:2], -1)
        per_width.append(summarise(np.concatenate(per_tile, axis=1).T).ravel())
    return pd.Series(np.concatenate(per_width), _feature_names())


def tile_maps(band: np.ndarray, dynamic_range_db: float) -> dict[str, np.ndarray]:
    """Return each feature's map over the tiles, `[down, across]`, by its name without a summary."""
    scaled, maps = _log_and_linear(band, dynamic_range_db), []
    for width in TILE_WIDTHS:
        for tiles in split_tiles(scaled, width):
            values = _per_tile_features(np.nan_to_num(tiles), box_dimensions)
            values[np.isnan(tiles).any(axis=(1, 2))] = np.nan
            maps += list(values.T.reshape(values.shape[1], scaled.shape[1] // TILE_ROWS, -1))
    names = (name.rpartition("_")[0] for name in _feature_names()[:: len(SUMMARIES)])
    return dict(zip(names, maps, strict=True))


def ensure_whole_tile(band: np.ndarray, tile_rows: int = TILE_ROWS) -> np.ndarray:
    """Fill and mirror the band if none of its wide tiles is free of padding."""
    width = max(TILE_WIDTHS)
    if not np.isnan(split_tiles(band, width, tile_rows)).any(axis=(1, 2)).all():
        return band
    valid = ~np.isnan(band)
    filled = np.where(valid, band, band[valid].mean() if valid.any() else 0)
    missing = np.maximum(np.subtract((tile_rows, width), band.shape), 0)
    return np.pad(filled, [(0, count) for count in missing], mode="symmetric")


def split_tiles(band: np.ndarray, width: int, tile_rows: int = TILE_ROWS) -> np.ndarray:
    """Cut `[..., depth, width]` into `[..., tile, tile_rows, width]`. Partial tiles are dropped."""
    *leading, rows, columns = band.shape
    down, across = rows // tile_rows, columns // width
    grid = band[..., : down * tile_rows, : across * width]
    grid = grid.reshape(*leading, down, tile_rows, across, width).swapaxes(-3, -2)
    return grid.reshape(*leading, down * across, tile_rows, width)


def bright_tiles(tiles: np.ndarray) -> np.ndarray:
    """Return the indices of tiles over 1 SD brighter than average, or else of the brightest."""
    means = tiles.mean(axis=(1, 2))
    whole = means[~np.isnan(means)]
    passed = np.flatnonzero(means > whole.mean() + whole.std())
    return passed if len(passed) else np.nanargmax(means, keepdims=True)


def box_counts(tiles: np.ndarray) -> np.ndarray:
    """Count each tile's boxes of side 1, 2, 4, ... that hold a pixel at or above its mean."""
    count, rows, columns = tiles.shape
    flat = tiles.reshape(count, -1)
    threshold = np.minimum(flat.mean(axis=1), flat.max(axis=1))  # a mean can round upwards
    side = 1 << (max(rows, columns) - 1).bit_length()
    boxes = np.zeros((side, side, count), bool)
    boxes[:rows, :columns] = tiles.transpose(1, 2, 0) >= threshold
    counts = [boxes.sum(axis=(0, 1))]
    while len(boxes) > 1:
        boxes = boxes[::2] | boxes[1::2]
        boxes = boxes[:, ::2] | boxes[:, 1::2]
        counts.append(boxes.sum(axis=(0, 1)))
    return np.transpose(counts)


def _log_and_linear(band: np.ndarray, dynamic_range_db: float) -> np.ndarray:
    logarithmic = ensure_whole_tile(np.asarray(band, np.float64))
    linear = np.exp((logarithmic - np.nanmax(logarithmic)) * (dynamic_range_db / 10 * np.log(10)))
    return np.stack([_normalise(logarithmic), _normalise(linear)])


def _normalise(band: np.ndarray) -> np.ndarray:
    """Map the minimum to 0 and the mean of the brightest tenth to 1."""
    ordered = np.sort(band[~np.isnan(band)])
    above = ordered[-int(np.ceil(_BRIGHTEST_SHARE * len(ordered))) :] - ordered[0]
    return (band - ordered[0]) / (above.mean() or 1)


def _per_tile_features(tiles: np.ndarray, dimensions: Dimensions) -> np.ndarray:
    count = len(tiles)
    intensity = summarise(tiles.reshape(count, -1))[:, : len(STATISTICS)]
    glcm = glcm_properties(tiles, _LEVELS, _OFFSETS)[..., _GLCM_COLUMNS]
    glcm = glcm.reshape(count, len(_DISTANCES), len(DIRECTIONS), -1)
    glcm = np.concatenate([glcm, glcm.mean(axis=2, keepdims=True)], axis=2)
    fractal = summarise(dimensions(tiles))[:, : len(STATISTICS)]
    return np.concatenate([intensity, glcm.reshape(count, -1), fractal], axis=1)


@cache
def _feature_names() -> pd.Index:
    angles = [*(f"{angle}deg" for angle in DIRECTIONS), "alldeg"]
    per_tile = [
        *(("intensity", name) for name in STATISTICS),
        *(("glcm", f"{name}_d{d}_{a}") for d, a, name in product(_DISTANCES, angles, _GLCM_NAMES)),
        *(("fractal", name) for name in STATISTICS),
    ]
    parts = product(TILE_WIDTHS, ("log", "linear"), per_tile, SUMMARIES)
    return pd.Index(
        f"{family}_{scale}_{TILE_ROWS}x{width}_{name}_{summary}"
        for width, scale, (family, name), summary in parts
    )
