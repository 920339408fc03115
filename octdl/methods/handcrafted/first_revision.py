"""The features that models of format 2 were fitted on, so that those keep their scores."""

import numpy as np
import pandas as pd

from octdl import features
from octdl.features.contours import LINE_WEIGHTS, LINES
from octdl.features.spectral import cod_bandwidth, spectral_summaries, tile_spectra
from octdl.features.tiles import TILE_ROWS, box_counts


def contours(band: np.ndarray, window_px: int) -> pd.Series:
    """The lines stay at their depths, even below the frame."""
    values = features.contours(band, window_px)
    lines = pd.DataFrame(band, dtype=float).reindex(LINES).to_numpy()
    values[["S3", "S4"]] = pd.DataFrame([lines[1], LINE_WEIGHTS @ lines]).std(axis=1, ddof=0).array
    return values.fillna(0)


def box_slopes(tiles: np.ndarray) -> np.ndarray:
    counts = box_counts(tiles)
    return np.log2(counts[:, :-1] / counts[:, 1:])


def spectral(band: np.ndarray) -> pd.Series:
    """Spectra are relative to the mean of the band's own tiles."""
    by_width = (x[bright] / np.nanmean(x, axis=0) for x, bright in tile_spectra(band, TILE_ROWS))
    return spectral_summaries([(x, cod_bandwidth(x)) for x in by_width])
