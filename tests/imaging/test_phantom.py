from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import octdl
from octdl.imaging import phantom, rois

PATIENT = phantom.Patient(
    gain_db=0, noise_db=-35, attenuation_per_mm=2, mucosa_um=360, crypt_spacing_um=100
)


def volume(disorder, patient=PATIENT, frames=8):
    rng = np.random.default_rng(0)
    power, surface = phantom.backscatter(patient, disorder, (frames, 256, 400), rng)
    return phantom.simulate_image(power, patient.noise_db, rng), surface


def flat_decibels(disorder, patient=PATIENT):
    pixels, surface = volume(disorder, patient)
    flat = [
        rois.flatten(p, np.ceil(s).astype(int), 120, 0)[0]
        for p, s in zip(pixels, surface, strict=True)
    ]
    return np.array(flat) / 255 * phantom.DYNAMIC_RANGE_DB


def test_the_curved_surface_is_found():
    pixels, surface = volume(0.3)
    assert np.ptp(surface[0]) > 8
    assert np.abs(octdl.find_surface(pixels[0]) - surface[0]).mean() < 2


@pytest.mark.parametrize("attenuation_per_mm", [1.0, 2.0])
def test_tumour_attenuates_by_beer_lambert(attenuation_per_mm):
    profile = flat_decibels(1, replace(PATIENT, attenuation_per_mm=attenuation_per_mm)).mean((0, 2))
    db_per_mm = np.polyfit(np.arange(5, 120) * phantom.AXIAL_UM / 1000, profile[5:], 1)[0]
    assert db_per_mm == pytest.approx(-2 * 1.5 * attenuation_per_mm * 10 / np.log(10), rel=0.1)


def test_speckle_is_fully_developed():
    assert flat_decibels(1)[:, 5:25].std(axis=2).mean() == pytest.approx(5.57, rel=0.08)


def test_normal_wall_has_crypts_and_layers_and_tumour_has_neither():
    def crypts(flat):
        spectrum = np.abs(np.fft.rfft(flat[:, 5:30].mean(axis=(0, 1))))
        return np.sqrt(np.sum(spectrum[14:27] ** 2))  # around 20 cycles in 2 mm

    def submucosa(flat):
        return flat[:, 80:90].mean() - flat[:, 62:68].mean()

    normal, tumour = flat_decibels(0), flat_decibels(1)
    assert crypts(normal) > 4 * crypts(tumour)
    assert submucosa(normal) > 2 > 0 > submucosa(tumour)


def test_neighbouring_frames_share_speckle():
    speckle = np.diff(volume(1)[0][:, 110:170].astype(float), axis=2).reshape(8, -1)
    correlation = np.corrcoef(speckle)[0]
    assert correlation[2] > 0.03
    assert correlation[1] > 0.3 > 0.05 > correlation[7]


def test_the_classes_overlap():
    rng, tumour = np.random.default_rng(0), np.arange(2000) % 2 == 0
    assert 0.9 < roc_auc_score(tumour, [phantom.draw_disorder(t, rng) for t in tumour]) < 0.98
