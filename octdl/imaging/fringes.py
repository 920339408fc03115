"""Reconstruct A-scans from raw spectral fringes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial
from scipy import fft
from scipy.interpolate import make_interp_spline

_PHASE_DEGREE = 5  # a polynomial of this degree smooths a mirror's phase
_DC_BINS = 10  # these bins hold the source's spectral shape, not the mirror
_PEAK_FLOOR = 0.1  # a mirror's peak ends at this share of its height
_FLOOR_BELOW_MEDIAN = 0.1  # a frame's median magnitude is about its noise level


@dataclass(frozen=True)
class Calibration:
    """A system's corrections, one value per spectral sample. None means no correction."""

    chirp: np.ndarray | None = None
    """Each sample's position on a uniform wavenumber grid that runs from 0 to samples - 1."""
    phase: np.ndarray | None = None
    """Dispersion on that grid, in radians. Spectra are multiplied by `exp(-1j * phase)`."""

    @classmethod
    def from_mirrors(cls, sample_side: np.ndarray, other_side: np.ndarray) -> "Calibration":
        """Derive the chirp and phase from one mirror spectrum on each side of zero delay.

        Dispersion adds to the phase of one and subtracts from the other's, so their sum is
        linear in wavenumber and their difference holds the dispersion.
        """
        if np.ndim(sample_side) != 1 or np.shape(sample_side) != np.shape(other_side):
            raise ValueError("each mirror must be one spectrum, and both of one length")
        (near, weights), (far, _) = _mirror_phase(sample_side), _mirror_phase(other_side)
        grid, total = np.arange(len(near)), near + far
        chirp = _validate_chirp((total - total[0]) / (total[-1] - total[0]) * grid[-1])
        difference = (far - near) / 2
        delay = Polynomial.fit(chirp, difference, 1, w=weights)
        return cls(chirp, np.interp(grid, chirp, difference - delay(chirp)))

    def for_other_side(self) -> "Calibration":
        """Return the calibration for a sample on the other side of zero delay."""
        return self if self.phase is None else replace(self, phase=-self.phase)


def reconstruct(
    fringes: np.ndarray,
    calibration: Calibration | None = None,
    background: np.ndarray | None = None,
) -> np.ndarray:
    """Turn spectra `[..., ascan, sample]` into complex A-scans `[..., depth, ascan]`.

    Without a `background`, each frame's mean spectrum is used, which also erases level layers.
    """
    calibration = calibration or Calibration()
    samples = fringes.shape[-1]
    if fringes.ndim < 2 or np.iscomplexobj(fringes) or not np.isfinite(fringes).all():
        raise ValueError("fringes must be finite, real spectra [..., ascan, sample]")
    given = {"background": background, "chirp": calibration.chirp, "phase": calibration.phase}
    for name, values in given.items():
        if values is not None and (np.shape(values) != (samples,) or not np.isfinite(values).all()):
            raise ValueError(f"{name} must be {samples} finite values, one per spectral sample")
    spectra = fringes.astype(np.float32)
    if background is None and spectra.shape[-2] == 1:
        raise ValueError("a single A-scan needs a background")
    spectra -= spectra.mean(axis=-2, keepdims=True) if background is None else background

    if calibration.chirp is not None:
        chirp = _validate_chirp(calibration.chirp)
        order = chirp.argsort()
        spline = make_interp_spline(chirp[order], spectra[..., order], axis=-1)
        spectra = spline(np.arange(samples).clip(chirp.min(), chirp.max())).astype(np.float32)
    phase = 0 if calibration.phase is None else calibration.phase
    weights = (np.hanning(samples) * np.exp(-1j * phase)).astype(np.complex64)
    return np.swapaxes(fft.ifft(spectra * weights)[..., : samples // 2], -1, -2)


def decibels(ascans: np.ndarray) -> np.ndarray:
    """Convert complex A-scans to a B-scan in dB, floored 20 dB below each frame's median."""
    magnitude = np.abs(ascans)
    floor = _FLOOR_BELOW_MEDIAN * np.median(magnitude, axis=(-2, -1), keepdims=True)
    return 20 * np.log10(np.maximum(magnitude, np.maximum(floor, np.finfo(np.float32).tiny)))


def _mirror_phase(spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed phase and the amplitude of a mirror's fringe."""
    samples = len(spectrum)
    window = np.hanning(samples)
    transform = fft.rfft((spectrum - spectrum.mean()) * window)
    magnitude = np.abs(transform)
    magnitude[:_DC_BINS] = 0
    peak = int(magnitude.argmax())
    if magnitude[peak] <= np.median(magnitude) / _PEAK_FLOOR:
        raise ValueError("a mirror spectrum shows no clear fringe")
    weak = np.append(np.flatnonzero(magnitude < _PEAK_FLOOR * magnitude[peak]), len(magnitude))
    start, stop = weak[weak < peak].max(), weak[weak > peak].min()
    margin = (stop - start) // 2
    band = slice(max(start - margin, _DC_BINS), stop + margin)
    one_sided = np.zeros_like(transform)
    one_sided[band] = transform[band]
    analytic, grid = fft.ifft(one_sided, samples), np.arange(samples)
    amplitude = np.abs(analytic)
    smooth = Polynomial.fit(grid, np.unwrap(np.angle(analytic)), _PHASE_DEGREE, w=amplitude**2)
    return smooth(grid), amplitude


def _validate_chirp(chirp: np.ndarray) -> np.ndarray:
    chirp = np.asarray(chirp, float)
    steps, last = np.diff(chirp), len(chirp) - 1
    if not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError("the chirp must rise or fall throughout")
    if max(abs(chirp.min()), abs(chirp.max() - last)) > last / 4:
        raise ValueError(f"the chirp must run from about 0 to about {last}")
    return chirp
