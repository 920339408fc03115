import io

import numpy as np
import pytest
from helpers import tissue, write_data
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from surface_scenes import Scene

import octdl
from octdl.data.scans.surfaces import SurfaceSettings
from octdl.imaging import phantom, rois
from octdl.imaging.otsu import surface_of, tissue_mask
from octdl.imaging.phantom_layers import TOP_LAYERS
from octdl.imaging.polar import looks_circular, unwrap
from octdl.imaging.surface import NoTissueWarning


def otsu(image, smooth_px=21):
    return surface_of(tissue_mask(image, smooth_px, 500), 69)


@pytest.mark.parametrize("find", [octdl.find_surface, otsu, lambda image: otsu(image, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_worked_example_of_a_speck_and_a_pillar(dtype, find):
    image = np.zeros((400, 600), dtype)
    image[100:, :] = image[20:23, 50:53] = image[40:100, 300:320] = 200
    surface = find(image)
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
    assert np.median(otsu(image, smooth_px=1)) < 50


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


def decibels(surface, depth=400, contrast=25, seed=0):
    """Speckled tissue that fades into the noise, on a pedestal as in a 16-bit file."""
    below = np.arange(depth)[:, None] - surface
    signal = np.where(below >= 0, contrast * np.exp(-below.clip(0) / 70), 0)
    return 60 + signal + np.random.default_rng(seed).normal(0, 4, below.shape)


def coverslip(image):
    image[150:158] = 110


def top_band(image):
    image[:35] += 40


def no_data(image):
    image[np.arange(len(image))[:, None] < 60 + np.arange(image.shape[1]) // 20] = 0


def sheath(image):
    image[:6], image[40:44], image[56:60] = 120, 100, 100
    image[44:56] += 6


def shadow(image):
    image[:, 200:230] = decibels(np.full(30, 999))


@pytest.mark.parametrize("spoil", [coverslip, top_band, no_data, sheath, shadow])
@pytest.mark.parametrize("contrast", [12, 40])
def test_what_defeats_a_threshold_does_not_move_the_surface(spoil, contrast):
    truth = (215 + 30 * np.sin(np.arange(500) / 60)).astype(int)
    spoil(image := decibels(truth, contrast=contrast))
    assert np.abs(octdl.find_surface(image) - truth).mean() < 3


def simulated(kind, seed):
    rng = np.random.default_rng(seed)
    patient = phantom.Patient.draw(rng)
    wall = phantom.backscatter(patient, rng.random(), (1, 512, 300), rng)
    power, surface = TOP_LAYERS[kind](*wall, patient.noise_db, rng)
    return phantom.simulate_image(power, patient.noise_db, rng)[0], surface[0]


@pytest.mark.parametrize("clips_air", [False, True])
@pytest.mark.parametrize("kind", TOP_LAYERS)
def test_an_epithelium_is_tissue_and_a_cover_over_air_is_not(kind, clips_air):
    errors = []
    for image, truth in (simulated(kind, seed) for seed in range(8)):
        black = np.percentile(image[:8], 60).astype(np.uint8) if clips_air else 0
        errors.append(np.abs(octdl.find_surface(np.maximum(image, black) - black) - truth).mean())
    assert max(errors) < 10


def test_a_dim_pit_is_followed_and_the_earlier_rule_drops_through_it():
    truth = (150 + 25 * np.exp(-(((np.arange(500) - 250) / 40) ** 2))).astype(int)
    image = decibels(truth, contrast=40)
    image[:215, 200:300] = decibels(np.full(100, 999))[:215]
    image[:215, 200:300] += 5 * (np.arange(215)[:, None] >= truth[200:300])
    assert np.abs(octdl.find_surface(image) - truth).max() < 8
    assert SurfaceSettings(refine=False).find(image)[0][250] > 205


def test_the_roof_of_a_cyst_is_the_surface():
    truth = (150 - 40 * np.exp(-(((np.arange(500) - 250) / 70) ** 2))).astype(int)
    image, (rows, columns) = decibels(truth, contrast=40), np.ogrid[:400, :500]
    image[225:245] += 25
    is_fluid = ((rows - truth - 53) / 45) ** 2 + ((columns - 250) / 45) ** 2 < 1
    image[is_fluid] = decibels(np.full(500, 999))[is_fluid]
    assert np.abs(octdl.find_surface(image) - truth).max() < 8
    assert SurfaceSettings(refine=False).find(image)[0][250] > 190


@pytest.mark.parametrize("columns", [slice(0, 120), slice(200, 260), slice(180, 400)])
def test_a_specimen_that_fills_under_half_of_the_width(columns):
    truth = (215 + 30 * np.sin(np.arange(500) / 60)).astype(int)
    image = decibels(np.full(500, 999))
    image[:, columns] = decibels(truth)[:, columns]
    coverslip(image)
    assert np.abs(octdl.find_surface(image) - truth)[columns].mean() < 4


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_the_blurred_edge_of_black_padding_is_no_surface(format):
    truth = (315 + 30 * np.sin(np.arange(500) / 60)).astype(int)
    image = (decibels(truth, depth=500) * 2.2).astype(np.uint8)
    image[:121] = 0
    Image.fromarray(image).resize((500, 375)).save(saved := io.BytesIO(), format)
    assert np.abs(octdl.find_surface(np.array(Image.open(saved))) - 0.75 * truth).mean() < 4


@pytest.mark.parametrize("bscan", [[1, 2], np.empty((0, 5)), np.ones((9, 9), complex), [["a"]]])
def test_what_is_no_bscan_is_refused(bscan):
    with pytest.raises(ValueError, match="Expected"):
        octdl.find_surface(bscan)


def test_scenes_that_the_network_has_not_learnt_from():
    passes = []
    for scene in map(Scene, range(10**6, 10**6 + 60)):
        errors = np.abs(octdl.find_surface(scene.bscan)[::2] - scene.surface)
        passes.append(np.nanmean(errors) < 10 and np.nanpercentile(errors, 90) < 40)
    assert np.mean(passes) > 0.85


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (257, 0), (1, -500), (1e9, 1e9)])
def test_the_scale_of_the_values_does_not_move_the_surface(gain, offset):
    image = simulated("epithelium", 0)[0].astype(np.float32)
    moved = octdl.find_surface(image * gain + offset) - octdl.find_surface(image)
    assert np.abs(moved).max() <= 1


def test_a_sheath_that_touches_the_tissue_is_not_tissue():
    truth = np.maximum(100, 100 + 150 * np.sin(np.arange(600) / 95)).astype(int)
    image = decibels(truth, contrast=40)
    image[65:100] += 6
    assert np.median(np.abs(octdl.find_surface(image) - truth)[320:]) < 3


def test_the_audit_names_a_layer_that_is_left_out_in_doubt(tmp_path):
    """A faint layer under a straight line may be a gel, or an epithelium pressed flat."""
    images = [decibels(np.full(300, 200), contrast=40, seed=seed) for seed in range(2)]
    images[0][130:200] += 10
    images[0][130:134] = images[1][130:134] = 120
    table = write_data(tmp_path / "data", [x.astype(np.uint8) for x in images], ["a", "b"])
    findings = octdl.inspect(table, tmp_path / "out").findings
    assert findings.query("kind == 'top_layer'")["path"].tolist() == ["000.tif"]


def test_tissue_may_start_at_the_top_or_right_under_the_padding():
    truth = (np.arange(400) // 8 - 10).clip(0)
    image = decibels(truth)
    image[np.arange(400)[:, None] < truth] = 0
    assert np.abs(octdl.find_surface(image) - truth).mean() < 2


def test_noise_alone_has_no_tissue():
    with pytest.warns(NoTissueWarning):
        octdl.find_surface(decibels(np.full(300, 999)))


@pytest.mark.filterwarnings("error", "ignore::octdl.imaging.surface.NoTissueWarning")
@given(
    arrays(
        st.sampled_from(["u1", "i2", "f4"]),
        array_shapes(min_dims=2, max_dims=2, max_side=40),
        elements=st.integers(0, 255),
    )
)
def test_any_array_gets_one_row_per_column(image):
    rows = octdl.find_surface(image)
    assert rows.shape == image.shape[1:]
    assert 0 <= rows.min() <= rows.max() < len(image)


def test_unwrapping_runs_clockwise_from_the_top_with_the_catheter_first():
    y, x = np.mgrid[-100:101, -100:101]
    wall = 50 + 20 * np.sin(np.arctan2(x, -y))  # farthest at three o'clock
    frame = np.where((np.hypot(y, x) >= wall) & (np.hypot(y, x) < 100), 200, 0).astype(np.uint8)
    polar = unwrap(frame[None], None, None)[0]
    truth = 50 + 20 * np.sin(np.linspace(0, 2 * np.pi, polar.shape[1], endpoint=False))
    assert np.abs(octdl.find_surface(polar) - truth).mean() < 2
    assert looks_circular(frame)
    assert not looks_circular(tissue((200, 200)))
