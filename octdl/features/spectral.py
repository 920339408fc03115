"""The spectral and dispersion families of Photiou et al. (2025), from complex A-scans.

The paper gives no formulas for these two; the ones here are octdl's.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import fft

from octdl.features.statistics import SUMMARIES, summarise
from octdl.features.tiles import (
    TILE_ROWS,
    TILE_WIDTHS,
    bright_tiles,
    ensure_whole_tile,
    split_tiles,
)
from octdl.imaging.fringes import decibels

_BANDINGS = (3, 5, 7, 15)
_SAMPLES = 105  # every one of _BANDINGS divides this number
_TINY = 1e-30


def spectral(
    band: np.ndarray, source: np.ndarray | None = None, tile_rows: int = TILE_ROWS
) -> pd.Series:
    """Compute 3,400 features of the bright tiles' spectra in the flattened band of tissue.

    `source` is the power that a mirror returns, at evenly spaced wavenumbers. Each spectrum is
    divided by it. `tile_rows` is the number of rows in 55 µm.
    """
    reference = 1 if source is None else _as_tiles_see(source, tile_rows)
    by_width = (power[bright] / reference for power, bright in tile_spectra(band, tile_rows))
    return spectral_summaries([(x, cod_bandwidth(_without_source(x))) for x in by_width])


def tile_spectra(band: np.ndarray, tile_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each tile width, the power `[tile, wavenumber]` and which tiles are bright."""
    band = ensure_whole_tile(np.asarray(band, np.complex128), tile_rows)
    valid = ~np.isnan(band)
    brightness = np.where(valid, decibels(np.where(valid, band, 0)), np.nan)
    for width in TILE_WIDTHS:
        tiles = split_tiles(band, width, tile_rows)
        power = _power(tiles @ tiles.conj().swapaxes(1, 2) / width)
        yield power, bright_tiles(split_tiles(brightness, width, tile_rows))


def spectral_summaries(by_width: Sequence[tuple[np.ndarray, np.ndarray]]) -> pd.Series:
    """Summarise the bands, their ratios and the COD bandwidths, given for each tile width."""
    parts = []
    for spectra, bandwidths in by_width:
        bands = [spectra.reshape(len(spectra), count, -1).mean(axis=2) for count in _BANDINGS]
        ratios = [np.divide(*(x[:, i] for i in np.triu_indices(x.shape[1], 1))) for x in bands]
        parts.append(summarise(np.column_stack([*bands, *ratios, bandwidths]).T).ravel())
    return pd.Series(np.concatenate(parts), _spectral_names())


def cod_bandwidth(spectra: np.ndarray) -> np.ndarray:
    """Return the lag of the first minimum in the autocorrelation of each spectrum's derivative."""
    correlation = _autocorrelation(np.diff(spectra, axis=1))
    rises = np.diff(correlation, axis=1, append=np.inf) >= 0
    return rises.argmax(axis=1)


def dispersion(band: np.ndarray) -> pd.Series:
    """Compute ten summaries of how speckle broadens from the band's top half to its bottom half.

    Per group of 11 columns it is `w0 √(w² - w0²) / L` in pixels, which for a Gaussian pulse is
    proportional to the group velocity dispersion.
    """
    rows, width = len(band) // 2, TILE_WIDTHS[0]
    groups = band.shape[1] // width
    intensity = np.abs(band[:, : groups * width]).T.reshape(groups, width, len(band)) ** 2
    intensity = intensity[~np.isnan(intensity).any(axis=(1, 2))].astype(np.float64)
    values = np.zeros(1)
    if len(intensity) and rows > 1:
        top, bottom = _speckle_width(intensity[..., :rows]), _speckle_width(intensity[..., -rows:])
        values = top * np.sqrt(np.maximum(bottom**2 - top**2, 0)) / (len(band) - rows)
    return pd.Series(summarise(values[None])[0], [f"dispersion_{name}" for name in SUMMARIES])


def _speckle_width(intensity: np.ndarray) -> np.ndarray:
    """Return the FWHM of the axial autocovariance for each group of `[group, column, row]`."""
    centred = intensity - intensity.mean(axis=(1, 2), keepdims=True)
    covariance = _autocorrelation(centred).mean(axis=1)
    excess = np.pad(covariance, ((0, 0), (0, 1))) - covariance[:, :1] / 2
    lag = (excess[:, 1:] <= 0).argmax(axis=1)
    above, below = (excess[np.arange(len(lag)), lag + step] for step in (0, 1))
    return 2 * (lag + above / np.maximum(above - below, _TINY))


def _autocorrelation(values: np.ndarray) -> np.ndarray:
    length = values.shape[-1]
    return fft.irfft(np.abs(fft.rfft(values, 2 * length)) ** 2)[..., :length]


def _power(covariance: np.ndarray) -> np.ndarray:
    """Turn covariances `[tile, row, row]` into the mean power of the columns' transforms."""
    waves = _pair_waves(covariance.shape[1])
    return np.maximum((covariance.reshape(len(covariance), -1) @ waves).real, _TINY)


def _as_tiles_see(source: np.ndarray, tile_rows: int) -> np.ndarray:
    """Blur the source's spectrum as a tile's few rows blur every spectrum."""
    lags = np.subtract.outer(np.arange(tile_rows), np.arange(tile_rows))
    return _power(fft.ifft(source / np.mean(source))[None, lags % len(source)])[0]


def _without_source(spectra: np.ndarray) -> np.ndarray:
    """Return the logarithm less its best parabola, which is the shape of a Gaussian source."""
    logs, powers = np.log(spectra), np.vander(np.linspace(-1, 1, _SAMPLES), 3)
    return logs - logs @ np.linalg.pinv(powers).T @ powers.T


@cache
def _pair_waves(tile_rows: int) -> np.ndarray:
    """Return what each pair of a tile's Hann-windowed rows adds to the power at each wavenumber."""
    window = np.hanning(tile_rows + 2)[1:-1]
    lags = np.subtract.outer(np.arange(tile_rows), np.arange(tile_rows)).reshape(-1, 1)
    waves = np.exp(-2j * np.pi * lags * np.arange(_SAMPLES) / _SAMPLES)
    return np.outer(window, window).reshape(-1, 1) * waves


@cache
def _spectral_names() -> pd.Index:
    per_tile = [
        *(f"band{i + 1}of{n}" for n in _BANDINGS for i in range(n)),
        *(f"ratio{i + 1}to{j + 1}of{n}" for n in _BANDINGS for i, j in combinations(range(n), 2)),
        "cod",
    ]
    parts = product(TILE_WIDTHS, per_tile, SUMMARIES)
    return pd.Index(f"spectral_{TILE_ROWS}x{width}_{name}_{x}" for width, name, x in parts)
