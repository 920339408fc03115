from collections import Counter
from functools import partial

import numpy as np
import plain_features
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.ndimage import gaussian_filter1d

import octdl
from octdl import features
from octdl.features.spectral import cod_bandwidth
from octdl.features.statistics import summarise
from octdl.features.tiles import box_counts, box_dimensions, bright_tiles, split_tiles
from octdl.imaging import phantom, phantom_fringes
from octdl.imaging.ribbon import flattened_tissue
from octdl.imaging.rois import flatten


def speckle(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


def test_the_papers_feature_counts():
    band = speckle((30, 100))
    names = features.tile_features(np.abs(band)).index
    assert names.is_unique
    assert Counter(tuple(name.split("_")[:2]) for name in names) == {
        (family, scale): count
        for family, count in (("intensity", 180), ("glcm", 1200), ("fractal", 180))
        for scale in ("log", "linear")
    }
    assert features.spectral(band).index.nunique() == 3400
    assert len(features.dispersion(band)) == 10


def test_box_counts_of_a_constant_tile():
    assert box_counts(np.full((1, 11, 11), 0.1)).tolist() == [[121, 36, 9, 4, 1]]


@given(st.integers(0, 10**6), st.integers(2, 60))
def test_summaries_match_scipy(seed, length):
    row = np.random.default_rng(seed).gamma(2, size=length)
    counts, edges = np.histogram(row, 32)
    mode = edges[counts.argmax() :][:2].mean()
    expected = [row.mean(), row.std(), row.var(), stats.skew(row), np.median(row)]
    expected += [stats.kurtosis(row, fisher=False), row.min(), mode, row.max(), stats.iqr(row)]
    np.testing.assert_allclose(summarise(row[None])[0], expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_tile_features_match_the_library_loop(seed):
    band = np.random.default_rng(seed).random((30, 300))
    ours, plain = features.tile_features(band), plain_features.tile_features(band)
    # Rounding can move a value that lies on a bin's edge, and with it the mode.
    differing = ours.index[~np.isclose(ours, plain, atol=1e-7)]
    assert all(name.endswith("_mode") for name in differing)
    assert len(differing) < 10


def test_names_say_what_the_values_are():
    stripes = np.tile([0.0, 1.0], (22, 22))
    values = features.tile_features(stripes)
    assert values["glcm_log_11x22_contrast_d3_0deg_mean"] == 49
    assert values["glcm_log_11x22_contrast_d3_90deg_mean"] == 0
    assert values["intensity_linear_11x22_sd_max"] == pytest.approx(0.5)


def test_the_spectrum_is_the_transform_of_the_windowed_tile():
    band = speckle((22, 110))
    tiles = split_tiles(band, 11)
    windowed = tiles * np.hanning(13)[1:-1, None]
    power = np.mean(np.abs(np.fft.fft(windowed, 105, axis=1)) ** 2, axis=2)
    spectra = power[bright_tiles(split_tiles(octdl.decibels(band), 11))]
    values = features.spectral(band)
    assert values["spectral_11x11_band2of5_mean"] == pytest.approx(spectra[:, 21:42].mean())
    ratio = spectra[:, :35].mean(axis=1) / spectra[:, 70:].mean(axis=1)
    assert values["spectral_11x11_ratio1to3of3_max"] == pytest.approx(ratio.max())


def with_spectrum(power, rows=33):
    """Speckle whose A-scans have this power at evenly spaced wavenumbers."""
    return np.fft.ifft(speckle((len(power), 4400)) * np.sqrt(power)[:, None], axis=0)[:rows]


@pytest.mark.parametrize("slope", [-2.0, 0.0, 1.0])
@pytest.mark.parametrize("tile_rows", [11, 22])
def test_band_ratios_recover_the_tissues_spectrum_through_a_source(slope, tile_rows):
    places = np.linspace(-1, 1, 210)
    tissue, source = np.exp(slope * places), np.exp(-2 * (places - 0.3) ** 2) * np.hanning(210)
    bands = tissue.reshape(7, -1).mean(axis=1)
    for band, reference in ((tissue, None), (tissue * source, source)):
        values = features.spectral(with_spectrum(band, 2 * tile_rows), reference, tile_rows)
        assert values["spectral_11x22_ratio3to5of7_median"] == pytest.approx(
            bands[2] / bands[4], 0.15
        )


@pytest.mark.parametrize("width", [11, 22])
def test_box_dimensions_of_an_area_a_line_and_a_point(width):
    tiles = np.zeros((4, 11, width))
    tiles[0], tiles[1, 4], tiles[2, :, 7], tiles[3, 5, 5] = 1, 1, 1, 1
    np.testing.assert_allclose(box_dimensions(tiles).mean(axis=1), [2, 1, 1, 0], atol=0.03)


def test_intensity_features_recover_the_skewness_of_fully_developed_speckle():
    decibels = 10 * np.log10(np.abs(speckle((33, 4400))) ** 2)
    values = features.tile_features(decibels / 50)
    assert values["intensity_linear_11x22_skewness_mean"] == pytest.approx(2, abs=0.2)
    assert values["intensity_log_11x22_skewness_mean"] == pytest.approx(-1.14, abs=0.15)


def test_glcm_correlation_recovers_the_speckles_size_along_each_axis():
    band = gaussian_filter1d(np.random.default_rng(0).normal(size=(33, 4400)), 2, axis=1)
    values = features.tile_features(band).filter(regex="glcm_log_11x22_correlation.*_mean")
    assert values["glcm_log_11x22_correlation_d3_0deg_mean"] == pytest.approx(
        np.exp(-9 / 16), abs=0.1
    )
    assert values["glcm_log_11x22_correlation_d3_90deg_mean"] == pytest.approx(0, abs=0.1)


def test_cod_bandwidth_is_half_the_modulations_period():
    spectra = np.cos(2 * np.pi * np.arange(105) / np.array([[10], [20]]))
    assert cod_bandwidth(spectra).tolist() == [5, 10]


def simulated_mean(function, name, scatterer_um, gvd_rad_per_mm):
    rng = np.random.default_rng(0)
    patient = phantom.Patient.draw(rng)
    power, surface = phantom.backscatter(patient, 1, (4, 96, 500), rng)
    fringes = phantom_fringes.simulate_fringes(
        power,
        surface,
        scatterer_um=scatterer_um,
        gvd_rad_per_mm=gvd_rad_per_mm,
        noise_db=-35,
        rng=rng,
    )
    ascans = octdl.reconstruct(fringes, *phantom_fringes.system(192))
    bands = (flatten(x, octdl.find_surface(octdl.decibels(x)), 25, np.nan)[0] for x in ascans)
    return np.mean([function(band)[name] for band in bands])


def test_cod_bandwidth_falls_as_scatterers_grow():
    name = "spectral_11x11_cod_mean"
    spectral = partial(features.spectral, source=np.hanning(192) ** 2)
    widths = [simulated_mean(spectral, name, size, 30) for size in (12, 18, 24, 30, 36)]
    assert (np.diff(widths) < -0.4).all()


@pytest.mark.parametrize("scatterer_um", [0, 24])
def test_the_dispersion_feature_rises_with_the_true_gvd(scatterer_um):
    name = "dispersion_mean"
    values = [
        simulated_mean(features.dispersion, name, scatterer_um, gvd) for gvd in (0, 20, 40, 60)
    ]
    assert (np.diff(values) > 0.01).all()


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from([1, 2, 10, 30]),
    st.sampled_from([1, 2, 11, 50]),
    st.sampled_from(["blank", "saturated", "air", "speck", "holes", "padding"]),
)
def test_degenerate_images_give_finite_features(rows, columns, kind):
    noise = np.random.default_rng(0).random((rows, columns))
    image = {
        "blank": 0 * noise,
        "saturated": 0 * noise + 1,
        "air": 0.05 * noise,
        "speck": 1.0 * (noise == noise.max()),
        "holes": np.where(noise < 0.3, np.nan, noise),
        "padding": np.nan * noise,
    }[kind]
    for function in (features.morphology, features.dft, features.csac, features.sgldm):
        assert np.isfinite(function(flattened_tissue(image))).all()
    for function in (
        features.contours,
        features.tile_features,
        features.spectral,
        features.dispersion,
    ):
        assert np.isfinite(function(image).astype(np.float32)).all()
