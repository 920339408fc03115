import numpy as np
import pytest
from scipy.ndimage import generic_filter

from octdl.features import contours


def test_worked_examples():
    stripes = np.tile([0, 2], (100, 16))
    np.testing.assert_allclose(contours(stripes), [1, 1, 1, 1, 100], atol=1e-5)
    ramp = np.tile(np.arange(100)[:, None], 32)
    np.testing.assert_allclose(contours(ramp), [28.866070, 4.169960, 0, 0, 0], atol=1e-5)
    lines = np.zeros((100, 4))
    lines[19], lines[39] = [0, 4, 0, 4], [0, 0, 8, 8]
    np.testing.assert_allclose(
        contours(lines)[["S3", "S4", "S5"]], [4, 2.061553, 4.472136], atol=1e-5
    )


def test_the_local_sd_matches_scipy_and_skips_padding():
    band = np.random.default_rng(0).random((100, 20))
    band[95:, :8] = np.nan
    local = generic_filter(band, lambda x: np.nanstd(x, ddof=1), 15, mode="reflect")
    assert contours(band)["S2"] == pytest.approx(local[~np.isnan(band)].mean())


def test_padding_adds_no_variation():
    band = np.ones((100, 30))
    band[30:, :10] = np.nan
    np.testing.assert_allclose(contours(band), 0, atol=1e-9)


@pytest.mark.parametrize("rows", [100, 50, 25])
def test_the_lines_recover_a_planted_lateral_variation_in_a_frame_of_any_depth(rows):
    band = np.tile(0.3 * np.sqrt(2) * np.sin(np.arange(200) * np.pi / 10), (rows, 1))
    np.testing.assert_allclose(contours(band)[["S1", "S3", "S4", "S5"]], [0.3, 0.3, 0.3, 30])
