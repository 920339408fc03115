"""What may lie on the phantom's wall: a dim epithelium, or a coverslip or a film over air.

Each function takes the power and the surface of `phantom.backscatter`, and returns them anew.
Levels are in dB relative to plain mucosa.
"""

import numpy as np

_LINE_SD_PX = 1.2
_GLOW_DB, _GLOW_PX = -30, 6  # a bright line's side lobes start this far below it, and fade

type _Wall = tuple[np.ndarray, np.ndarray]


def with_epithelium(
    power: np.ndarray, surface: np.ndarray, noise_db: float, rng: np.random.Generator
) -> _Wall:
    """Add a ridged layer that scatters a little, on half of the sites under an entrance line."""
    ridges = 1 + 0.1 * np.sin(rng.uniform(3, 20) * np.linspace(-1, 1, surface.shape[1]))
    top, rows = surface - _gap_px(surface, rng) * ridges, np.arange(power.shape[1])[:, None]
    inside = (rows >= top[:, None]) & (rows < surface[:, None])
    power = power + inside * 10 ** ((noise_db + rng.uniform(7, 15)) / 10)
    return _with_line(power, top, rng) if rng.random() < 0.5 else power, top


def with_coverslip(
    power: np.ndarray, surface: np.ndarray, noise_db: float, rng: np.random.Generator
) -> _Wall:
    level = np.full_like(surface, surface.min() - _gap_px(surface, rng))
    return _with_line(power, level, rng), surface


def with_film(
    power: np.ndarray, surface: np.ndarray, noise_db: float, rng: np.random.Generator
) -> _Wall:
    """Add two faces that follow the wall."""
    gap_px = _gap_px(surface, rng)
    for face in (surface - gap_px, surface - gap_px / 2):
        power = _with_line(power, face, rng)
    return power, surface


TOP_LAYERS = {"epithelium": with_epithelium, "coverslip": with_coverslip, "film": with_film}


def _gap_px(surface: np.ndarray, rng: np.random.Generator) -> float:
    return rng.uniform(0.4, 0.6) * surface.min()


def _with_line(power: np.ndarray, line_rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a reflection that glows to both sides."""
    distance = abs(np.arange(power.shape[1])[:, None] - line_rows[:, None])
    shape = np.exp(-((distance / _LINE_SD_PX) ** 2) / 2)
    shape += 10 ** (_GLOW_DB / 10) * np.exp(-distance / _GLOW_PX)
    return power + 10 ** (rng.uniform(0, 12) / 10) * shape
