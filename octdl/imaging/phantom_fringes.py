"""Simulate the spectra that a spectrometer would record from the phantom.

Cell nuclei are sparse, strong scatterers that reflect at their front and back, so larger ones
modulate the spectrum faster. The tissue's dispersion grows with depth below the surface.
"""

import numpy as np
from scipy import ndimage

from octdl.imaging import phantom
from octdl.imaging.fringes import Calibration
from octdl.imaging.rois import flatten

_NUCLEI_PER_PIXEL = 0.01
_NUCLEUS_SD_PX = (0.7, 0, 1.5)  # the axes are [frame, depth, width]
_CYTOPLASM_SHARE = 0.05  # the cytoplasm gives this share of the backscattered power
_REFERENCE_COUNTS = 25_000
_FRINGE_COUNTS = 150  # a scatterer of unit power gives this many counts
_SYSTEM_DISPERSION_RAD = 15.0


def scatterer_um(disorder: float) -> float:
    """Return the optical diameter of the nuclei, which is larger in tumour."""
    return 18 + 12 * disorder


def gvd_rad_per_mm(disorder: float) -> float:
    """Return the phase at the spectrum's ends, exaggerated so that 150 µm of tissue shows it."""
    return 20 + 40 * disorder


def system(samples: int) -> tuple[Calibration, np.ndarray]:
    """Return the simulated spectrometer's calibration and reference spectrum."""
    grid = np.linspace(-1, 1, samples)
    wavenumber = grid + 0.08 * (1 - grid**2)
    chirp = (wavenumber + 1) / 2 * (samples - 1)
    reference = _REFERENCE_COUNTS * np.exp(-(wavenumber**2) / 2)
    return Calibration(chirp, _SYSTEM_DISPERSION_RAD * grid**2), reference


def simulate_fringes(
    power: np.ndarray,
    surface: np.ndarray,
    *,
    scatterer_um: float,
    gvd_rad_per_mm: float,
    noise_db: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate 16-bit spectra `[frame, ascan, 2 × depth]` from `power[frame, depth, width]`."""
    frames, depth, width = power.shape
    samples, rows = 2 * depth, np.arange(depth)[:, None]
    calibration, reference = system(samples)
    cycles_per_row = np.asarray(calibration.chirp) / samples
    off_centre = (2 * np.asarray(calibration.chirp) / (samples - 1) - 1) ** 2
    dispersion = _SYSTEM_DISPERSION_RAD + gvd_rad_per_mm * rows * phantom.AXIAL_UM / 1000

    def waves(offset_px: float) -> np.ndarray:
        phase = dispersion * off_centre - 2 * np.pi * (rows + offset_px) * cycles_per_row
        return np.exp(1j * phase).astype(np.complex64)

    front, back = _reflections(power.shape, rng)
    shifts = np.exp(-2j * np.pi * rows * cycles_per_row).astype(np.complex64)
    noise_sd = 10 ** (noise_db / 20) * np.sqrt(samples) / 2
    front_waves, back_waves = waves(0), waves(scatterer_um / phantom.AXIAL_UM)
    spectra = np.empty((frames, width, samples), np.uint16)
    for frame in range(frames):
        top = np.ceil(surface[frame]).astype(int)
        amplitude = np.sqrt(flatten(power[frame], top, depth, 0)[0], dtype=np.float32)
        field = (amplitude * front[frame]).T @ front_waves
        field += (amplitude * back[frame]).T @ back_waves
        fringe = (field * shifts[top]).real
        fringe += noise_sd * rng.standard_normal(fringe.shape, np.float32)
        counts = reference * (1 + _FRINGE_COUNTS / _REFERENCE_COUNTS * fringe)
        spectra[frame] = counts.round().clip(0, 2**16 - 1)
    return spectra


def _reflections(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw two fields: from the cytoplasm and the nuclei's fronts, and from their backs."""
    nuclei = rng.random(shape, np.float32) < _NUCLEI_PER_PIXEL
    faces = np.zeros((2, *shape), np.complex64)
    faces[:, nuclei] = np.exp(2j * np.pi * rng.random((2, nuclei.sum())))
    faces = ndimage.gaussian_filter(faces, (0, *_NUCLEUS_SD_PX), truncate=3)
    faces *= np.sqrt((1 - _CYTOPLASM_SHARE) / 2 / max(np.mean(np.abs(faces) ** 2), 1e-12))
    cytoplasm = rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
    return faces[0] + (_CYTOPLASM_SHARE / 2) ** 0.5 * cytoplasm, faces[1]
