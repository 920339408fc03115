import numpy as np
import plain_features
import pytest
from helpers import tissue
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata
from skimage.feature import graycomatrix, graycoprops
from sklearn.metrics import calinski_harabasz_score

from octdl import features
from octdl.features.glcm import cooccurrences, glcm_properties
from octdl.features.texture import rings
from octdl.imaging.ribbon import flattened_tissue

SEEDS = st.integers(0, 10**6)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_morphology_worked_example():
    values = features.morphology(np.array([[1, 2, 3], [10, 11, 15]]))
    assert_close(values, [12, 2.160247, 0.595170, 1.5, 0.5, 2, 0.816497, 0, 1.5, 0.5])
    assert values["region2_mean"] == 2


@given(SEEDS, st.integers(2, 5))
def test_morphology_matches_scikit_learn_and_scipy(seed, regions):
    image = np.random.default_rng(seed).gamma(2, size=(30, 40))
    image[:3] = np.nan
    assert_close(features.morphology(image, regions), plain_features.morphology(image, regions))


def test_an_empty_region_gives_zeros():
    assert features.morphology(np.full((4, 4), 0.3)).tolist() == [0.3, 0, 0, 0, 1, 0, 0, 0, 0, 0]


def test_dft_worked_examples():
    assert np.bincount(rings((8, 8)).ravel()).tolist() == [1, 8, 16, 39]
    assert_close(features.dft(np.ones((8, 8))), [1, 0, 0, 0])
    assert_close(features.dft(np.indices((8, 8)).sum(axis=0) % 2), [0.5, 0, 0, 0.5])


def test_csac_worked_example():
    values = features.csac(np.array([[1, 2, 3], [4, 0, 6], [9, 7, 5]]))
    assert_close(values, [-3.890625, 1.171875, 5.0625, -0.624060, 4.32, -2 / 3])


@given(SEEDS)
def test_csac_matches_its_formulas_with_ties_and_zero_denominators(seed):
    levels = np.random.default_rng(seed).integers(100, 103, (6, 7))
    levels[:3, :3] = 101

    def measures(ring):
        g, opposite, mean = ring[:4], ring[:3:-1], ring.mean()
        between = np.sum((g + opposite) ** 2) / 16 - mean**2
        return np.sum((g - mean) * (opposite - mean)) / 4, between, np.sum((g - opposite) ** 2) / 16

    windows = np.lib.stride_tricks.sliding_window_view(levels, (3, 3)).reshape(-1, 9)
    rings_of_eight = np.delete(windows, 4, axis=1)
    scov, bvar, wvar = np.transpose([measures(ring) for ring in rings_of_eight])
    ranked = np.transpose([measures(rankdata(ring)) for ring in rings_of_eight])
    ratios = [(scov, bvar + wvar), (wvar, bvar), (ranked[0], ranked[1] + ranked[2])]
    expected = [x.mean() / 255**2 for x in (scov, bvar, wvar)]
    expected += [np.mean(top[bottom > 0] / bottom[bottom > 0]) for top, bottom in ratios]
    actual = features.csac(levels.astype(np.float32) / 255)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


def test_glcm_worked_example():
    image = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]])
    cooccurrences(image, 0, 1, counts := np.empty((4, 4), int))
    assert counts.tolist() == [[4, 2, 1, 0], [2, 4, 0, 0], [1, 0, 6, 1], [0, 0, 1, 2]]
    values = glcm_properties(image[None] / 3, 4, [[0, 1]])[0, 0, :5]
    assert_close(values, [0.145833, 3.022055, 0.719533, 0.808333, 0.583333])
    assert features.sgldm(np.full((4, 4), 0.7))["sgldm_correlation"] == 1


@given(SEEDS)
def test_sgldm_matches_scikit_image_and_skips_padding(seed):
    image = np.random.default_rng(seed).random((20, 30))
    matrix = graycomatrix(
        (image * 32).astype(np.uint8), [1], np.pi / 4 * np.arange(4), 32, True, True
    )
    names = ("ASM", "entropy", "correlation", "homogeneity", "contrast")
    expected = np.array([graycoprops(matrix, name).mean() for name in names])
    expected[1] /= np.log(2)
    assert_close(features.sgldm(np.pad(image, 2, constant_values=np.nan)), expected)


def test_separability_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 60, p=[0.6, 0.3, 0.1])
    x = rng.normal(size=(60, 4)) + labels[:, None]
    assert features.separability(x, labels) == pytest.approx(
        calinski_harabasz_score(x, labels) * 2 / 57
    )


@pytest.mark.parametrize("padded", [False, True])
def test_reflections_are_deleted_and_the_tissue_flattened(padded):
    surface = 30 + np.arange(100) // 20
    depth = np.arange(80)[:, None] - surface
    image = np.where(depth >= 0, 0.9 - 0.01 * depth, 0.05)
    image[:, 40:43] = 1
    if padded:
        image[:12, :70] = np.nan
    flat = flattened_tissue(image)
    assert flat.shape == (50, 97)
    assert_close(flat[:46], np.tile(0.9 - 0.01 * np.arange(46)[:, None], 97))
    assert np.isnan(flat[46:, -1]).all()


def test_the_ribbon_finds_a_speckled_surface():
    flat = flattened_tissue(tissue((200, 160), top=60) / 255)
    assert np.nanmin(flat) > 0.4
    assert len(flat) > 130


def test_noise_is_zeroed_at_the_level_of_the_air():
    image = np.tile([[0.1], [0.3]], (40, 50))  # a noise level of 0.2 + 0.75 × 0.1
    image[30:50], image[50:60], image[60:] = 0.9, 0.28, 0.27
    for surface in (None, np.full(50, 30)):
        flat = flattened_tissue(image, surface=surface)
        assert_close(flat[:, 0], np.repeat([0.9, 0.28, 0], [20, 10, 20]))


def test_tissue_in_the_ribbon_is_not_taken_for_noise():
    image = tissue(top=0) / 255
    assert_close(flattened_tissue(image, surface=np.zeros(160, int)), image)


def test_morphology_recovers_two_planted_layers_as_shares_of_the_scan():
    rng = np.random.default_rng(0)
    layers = np.r_[rng.normal(0.8, 0.03, (20, 20_000)), rng.normal(0.4, 0.02, (50, 20_000))]
    expected = [0.8, 0.03, 0, 3, 0.2, 0.4, 0.02, 0, 3, 0.5]
    np.testing.assert_allclose(features.morphology(layers, 2, 100 * 20_000), expected, 0.02, 0.01)


@pytest.mark.parametrize("ring", [1, 2, 3])
def test_dft_finds_the_ring_of_a_planted_wave(ring):
    wave = np.tile(np.cos(2 * np.pi * (ring + 0.5) / 8 * np.arange(64)), (64, 1))
    assert_close(features.dft(wave), np.eye(4)[ring])


def test_csac_tells_a_planted_gradient_from_planted_stripes():
    gradient, stripes = np.tile(np.arange(20.0), (20, 1)), np.tile([0.0, 1], (20, 10))
    assert_close([features.csac(x).iloc[3] for x in (gradient, stripes)], [-1, 1])


def test_sgldm_recovers_a_planted_correlation_between_neighbours():
    image = gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 1)
    expected = (np.exp(-1 / 4) + np.exp(-2 / 4)) / 2  # along the axes and the diagonals
    found = features.sgldm(0.5 + 0.12 * image / image.std())["sgldm_correlation"]
    assert found == pytest.approx(expected, abs=0.02)
