"""Simulated OCT volumes of colon wall.

Each voxel holds many unresolved scatterers, so its field is complex Gaussian with a variance of
the local backscatter times the two-way Beer-Lambert loss. Blurring that field with the point
spread function gives speckle; the detector adds noise, and the image is logarithmic.

A site's `disorder` runs from 0, layered wall with regular crypts, to 1, homogeneous tumour that
attenuates more. The two classes draw it from overlapping distributions.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

AXIAL_UM = 6.0
LATERAL_UM = 5.0
FRAME_SPACING_UM = 5.0
DYNAMIC_RANGE_DB = 55.0

_FLOOR_DB = -45.0  # this level, relative to mucosa at the surface, is black in the image
_PSF_SD_UM = (5.0, 4.0, 4.0)  # the field is blurred by this along [frame, depth, width]
_MEAN_DISORDER = {False: 0.25, True: 0.75}
_DISORDER_SD = 0.2


@dataclass(frozen=True, kw_only=True)
class Patient:
    """The properties that all scans of one simulated patient share, whatever their class."""

    gain_db: float
    noise_db: float
    attenuation_per_mm: float
    mucosa_um: float
    crypt_spacing_um: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Patient":
        return cls(
            gain_db=rng.normal(0, 2),
            noise_db=rng.normal(-35, 2),
            attenuation_per_mm=2.0 * rng.lognormal(0, 0.15),
            mucosa_um=rng.uniform(280, 460),
            crypt_spacing_um=rng.uniform(80, 130),
        )


def draw_disorder(tumour: bool, rng: np.random.Generator) -> float:
    return float(np.clip(rng.normal(_MEAN_DISORDER[tumour], _DISORDER_SD), 0, 1))


def backscatter(
    patient: Patient, disorder: float, shape: tuple[int, int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's mean power `[frame, depth, width]` and the surface `[frame, width]`."""
    surface = _surface_rows(shape, rng)
    depth_um = (np.arange(shape[1])[:, None] - surface[:, None, :]).astype(np.float32) * AXIAL_UM
    density = _density(patient, disorder, depth_um, rng) * (depth_um >= 0)

    attenuation_per_um = patient.attenuation_per_mm / 1000 * (1 + 0.5 * disorder) * density
    transmitted = np.exp(-2 * AXIAL_UM * np.cumsum(attenuation_per_um, axis=1))
    glint = 2 * np.exp(-((depth_um / AXIAL_UM) ** 2))
    return (density + glint) * transmitted * 10 ** (patient.gain_db / 10), surface


def simulate_image(power: np.ndarray, noise_db: float, rng: np.random.Generator) -> np.ndarray:
    """Simulate 8-bit B-scans from the `power` that `backscatter` returns."""
    shape = power.shape
    psf_sd_px = np.divide(_PSF_SD_UM, (FRAME_SPACING_UM, AXIAL_UM, LATERAL_UM))
    speckle = _smooth_noise((2, *shape), (0, *psf_sd_px), rng)  # axis 0 is real and imaginary
    noise = rng.standard_normal((2, *shape), np.float32) * 10 ** (noise_db / 20)
    decibels = 10 * np.log10(np.mean((np.sqrt(power) * speckle + noise) ** 2, axis=0))
    grey = np.clip((decibels - _FLOOR_DB) / DYNAMIC_RANGE_DB, 0, 1)
    return np.round(255 * grey).astype(np.uint8)


def _surface_rows(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw a tilted, undulating surface in the upper part of the frame."""
    frames, depth, width = shape
    x = np.linspace(-1, 1, width)
    phase = rng.uniform(0, 2 * np.pi) + 0.02 * np.arange(frames)[:, None]
    wave = rng.uniform(0.02, 0.06) * np.sin(rng.uniform(2, 5) * x + phase)
    return depth * (rng.uniform(0.18, 0.28) + rng.uniform(-0.05, 0.05) * x + wave)


def _density(
    patient: Patient, disorder: float, depth_um: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the scatterer density, relative to plain mucosa."""
    frames, _, width = depth_um.shape
    wander = _smooth_noise((frames, 1, width), (20, 0, 30), rng)
    cycles = np.arange(width) * LATERAL_UM / patient.crypt_spacing_um + rng.random()
    crypts = expit(6 * (np.cos(2 * np.pi * (cycles + 0.25 * wander)) - 0.3)).astype(np.float32)

    below_mucosa_um = depth_um - patient.mucosa_um * (1 + 0.05 * wander)
    mucosa = expit(-below_mucosa_um / 15)
    muscularis_mucosae = np.exp(-(((below_mucosa_um - 30) / 30) ** 2))
    submucosa = np.exp(-(((below_mucosa_um - 190) / 100) ** 2))
    log_wall = -2.2 * crypts * mucosa - 1.5 * muscularis_mucosae + 0.9 * submucosa

    mottle = 0.2 * _smooth_noise((1, *depth_um.shape[1:]), (0, 5, 6), rng)
    return np.exp((1 - disorder) * log_wall + mottle)


def _smooth_noise(
    shape: tuple[int, ...], sd_px: tuple[float, ...], rng: np.random.Generator
) -> np.ndarray:
    """Draw Gaussian noise with a mean square of 1, correlated over `sd_px` along each axis."""
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sd_px)
    return noise / np.sqrt(np.mean(noise**2))
