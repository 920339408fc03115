import io

import numpy as np
import pandas as pd
import pytest
from helpers import tissue, write_data
from PIL import Image

import octdl
from octdl.imaging import phantom
from octdl.imaging.marks import Marks
from octdl.imaging.rois import flatten
from octdl.imaging.window import without_window


def scan(seed):
    return tissue(top=30 + seed % 12, seed=seed) // (1 + seed % 2)


def screenshot(seed):
    """A grey window with an inset in the air, and a character beside it for one eye in two."""
    image = scan(seed)
    image[:8], image[:, :5] = 180, 180
    image[14:26, 120], image[14, 120:140] = 250, 250
    image[17:24, 110:112] = 250 if seed % 4 < 2 else 10
    return image


def as_jpeg(image):
    Image.fromarray(image).save(saved := io.BytesIO(), "JPEG", quality=85)
    return np.array(Image.open(saved))


@pytest.mark.parametrize("export", [np.copy, as_jpeg, lambda x: x.astype(np.float32) - 300])
def test_drawn_pixels_are_found_and_tissue_is_left(export):
    frames = np.stack([export(screenshot(seed)) for seed in range(12)])
    marks = Marks.find(frames)
    cleaned = marks.removed_from(frames)
    assert (cleaned[:, :26] - frames.min() < 60).all()
    np.testing.assert_array_equal(cleaned[:, 30:, 12:], frames[:, 30:, 12:])


def test_clean_scans_copies_and_too_few_frames_have_no_marks():
    for frames in (map(scan, range(12)), [scan(0)] * 12, map(screenshot, range(5))):
        assert Marks.find(np.stack(list(frames))) is None


@pytest.mark.parametrize("export", [np.copy, as_jpeg])
@pytest.mark.parametrize(("grey", "width_px"), [(200, 12), (128, 20), (45, 6)])
def test_a_border_of_any_grey_is_removed_whole(export, grey, width_px):
    frames = np.stack([export(np.pad(scan(x), width_px, constant_values=grey)) for x in range(12)])
    mask = Marks.find(frames).mask
    assert mask[np.pad(np.zeros((96, 160), bool), width_px, constant_values=True)].all()
    assert not mask[width_px + 4 : -width_px - 4, width_px + 4 : -width_px - 4].any()


def test_an_inset_goes_with_the_picture_in_it():
    frames = np.stack([scan(seed) for seed in range(12)])
    frames[:, 4:22, 100:130] = 250
    frames[:, 6:20, 102:128] = np.random.default_rng(0).integers(60, 220, (12, 14, 26))
    assert Marks.find(frames).removed_from(frames)[:, :26].max() < 30


@pytest.mark.parametrize("gain", [1.3, 1.6, 2.2])
@pytest.mark.parametrize("is_flat", [False, True])
def test_saturated_tissue_is_no_mark(gain, is_flat):
    frames = []
    for rng in map(np.random.default_rng, range(12)):
        patient = phantom.Patient.draw(rng)
        power, surface = phantom.backscatter(patient, rng.random(), (1, 160, 200), rng)
        image = phantom.simulate_image(power, patient.noise_db, rng)[0]
        image = flatten(image, surface[0].astype(int) - 15, 110, 0)[0] if is_flat else image
        frames.append((image * gain).clip(0, 255).astype(np.uint8))
    assert Marks.find(np.stack(frames)) is None


def test_a_white_entrance_line_on_flattened_scans_is_no_mark():
    frames = np.stack([tissue(top=50, seed=seed) for seed in range(12)])
    frames[:, 20:22] = 255
    assert Marks.find(frames) is None


def test_a_study_and_its_model_remove_the_same_marks(tmp_path):
    table = write_data(tmp_path / "data", list(map(screenshot, range(12))), list("ab" * 6))
    settings = ["method=contours", "split.folds=2"]
    study = octdl.train(table, tmp_path / "study", settings)
    assert "marks" in set(study.table("findings")["kind"])
    model = octdl.load_model(octdl.export(study, tmp_path / "model", fold=0))
    rows = study.predictions.query("fold == 0")
    frames = np.stack([screenshot(int(path[:3])) for path in rows["path"]])
    np.testing.assert_allclose(model.predict(frames), rows[["p_a", "p_b"]], atol=1e-6)
    frames[:, :8], frames[:, :, :5] = 90, 90  # the console's other theme
    np.testing.assert_allclose(model.predict(frames), rows[["p_a", "p_b"]], atol=1e-6)

    with pytest.raises(octdl.InputError, match="remove_marks"):
        octdl.train(table, tmp_path / "study", [*settings, "data.remove_marks=false"])
    kept = octdl.train(table, tmp_path / "kept", [*settings, "data.remove_marks=false"])
    features = [pd.read_csv(x.path / "features/contours.csv")["S1"] for x in (study, kept)]
    assert not np.allclose(*features)


def in_a_window(image, grey=200, width_px=10):
    """A border over the frame's edge, with a title bar of another grey that holds some text."""
    framed = np.pad(image[width_px:-width_px, width_px:-width_px], width_px, constant_values=grey)
    framed[: width_px + 6], framed[3:9, 10:40:2] = 110, 255
    return framed


@pytest.mark.parametrize("export", [np.copy, as_jpeg, lambda x: x.astype(np.float32) - 300])
@pytest.mark.parametrize(("grey", "width_px"), [(255, 3), (200, 10), (128, 13), (45, 6)])
def test_a_window_is_removed_from_a_single_frame(export, grey, width_px):
    frames = np.stack([export(scan(1)), export(in_a_window(scan(0), grey, width_px))])
    untouched, cleaned = without_window(frames)
    np.testing.assert_array_equal(untouched, frames[0])
    assert np.quantile(cleaned[:24] - frames.min(), 0.99) < 40
    np.testing.assert_array_equal(cleaned[25:-20, 20:-20], frames[1, 25:-20, 20:-20])


def test_what_replaces_a_border_has_speckle_and_no_tissue_in_the_air():
    frames = np.stack([np.pad(scan(seed), 40, constant_values=200) for seed in range(0, 24, 2)])
    frames = frames[:, 10:-30, 10:-10]
    for cleaned in (without_window(frames), Marks.find(frames).removed_from(frames)):
        steps = abs(np.diff(cleaned[:, 80:100].astype(float)))
        assert steps[..., :30].mean() == pytest.approx(steps[..., 40:-40].mean(), rel=0.15)
        assert cleaned[:, :50].max() < 40


def test_padding_smooth_air_and_a_narrow_specimen_are_no_window():
    narrow = np.full((96, 160), 20, np.uint8)
    narrow[20:, 25:-25] = scan(0)[20:, 25:-25]
    shifted = np.pad(scan(0), ((12, 0), (12, 0)), constant_values=255)
    for frame in (scan(0), narrow, shifted, np.pad(scan(0), 9), np.zeros((1, 1), np.uint8)):
        assert without_window(frames := frame[None]) is frames


def test_a_window_is_removed_in_a_small_study_and_by_a_model_that_has_seen_none(tmp_path):
    clean, settings = np.stack(list(map(scan, range(6)))), ["method=contours", "split.folds=2"]
    framed = np.stack(list(map(in_a_window, clean)))
    for name, frames in (("clean", clean), ("framed", framed)):
        table = write_data(tmp_path / name, list(frames), list("ab" * 3))
        study = octdl.train(table, tmp_path / f"{name}_study", settings)
        assert ("marks" in set(study.table("findings")["kind"])) == (frames is framed)
        model = octdl.load_model(octdl.export(study, tmp_path / f"{name}_model"))
        np.testing.assert_array_equal(model.embed(framed), model.embed(without_window(framed)))
