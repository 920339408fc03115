import io

import numpy as np
import pytest
from helpers import tissue
from PIL import Image

import octdl
from octdl.imaging import rois
from octdl.imaging.surface import NoTissueWarning, surface_of


@pytest.mark.parametrize("smooth_px", [1, 21])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_worked_example_of_a_speck_and_a_pillar(dtype, smooth_px):
    image = np.zeros((400, 600), dtype)
    image[100:, :] = image[20:23, 50:53] = image[40:100, 300:320] = 200
    surface = octdl.find_surface(image, smooth_px=smooth_px)
    assert surface.tolist() == [100] * 600
    windows = [
        rois.window(surface, depth_px=224, width_px=512, position=position)
        for position in np.arange(0, 1, 0.001)
    ]
    assert {(roi.top, roi.top + roi.height - 1) for roi in windows} == {(100, 323)}
    assert {roi.left for roi in windows} == set(range(89))


@pytest.mark.parametrize("scale", [1, 16, 257], ids=["8-bit", "12-bit", "16-bit"])
def test_white_wedges_in_a_jpeg_are_not_tissue(scale):
    image = Image.fromarray(tissue((300, 400), top=150)).rotate(8, fillcolor=255)
    image.save(saved := io.BytesIO(), "JPEG", quality=75)
    pixels = np.array(Image.open(saved))
    surface = octdl.find_surface(pixels if scale == 1 else pixels.astype(np.uint16) * scale)
    truth = 150 - np.tan(np.radians(8)) * (np.arange(400) - 200)
    assert np.abs(surface - truth)[20:-20].max() < 5


def test_a_saturated_top_layer_is_tissue():
    image = tissue((300, 400), top=100)
    image[100:130] = 255
    assert set(octdl.find_surface(image)) == {100}


def test_tissue_that_is_white_all_the_way_down_is_tissue():
    image = np.zeros((300, 400), np.uint8)
    image[200:] = 255
    assert set(octdl.find_surface(image)) == {200}


def test_noisy_air_is_not_tissue():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 140, (400, 500)).astype(np.uint8)
    image[250:330] += 70
    assert np.abs(octdl.find_surface(image) - 250).max() < 5
    assert np.median(octdl.find_surface(image, smooth_px=1)) < 50


def test_decibels_with_no_data_regions():
    image = tissue() - 80.0
    image[:5], image[-5:] = np.nan, -np.inf
    assert set(octdl.find_surface(image)) == {30}


@pytest.mark.parametrize("value", [0, 90, 255])
def test_a_blank_scan_gives_row_zero_and_a_warning(value):
    with pytest.warns(NoTissueWarning):
        assert not octdl.find_surface(np.full((50, 60), value, np.uint8)).any()


def test_empty_columns_are_interpolated():
    mask = np.zeros((20, 5), bool)
    mask[4:, 0] = mask[12:, 4] = True
    assert surface_of(mask, median_px=1).tolist() == [4, 6, 8, 10, 12]
