import io

import numpy as np
import pandas as pd
import pytest
from helpers import tissue, write_data
from PIL import Image

import octdl
from octdl.imaging.marks import Marks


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
