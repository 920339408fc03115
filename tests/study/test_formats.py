"""Studies and models that a release wrote. Never regenerate one.

`tests/format2.tar.xz` holds what version 0.3.0 made of a phantom: `data`, a `study` of `auto`,
`scores` and one fold of `resnet`, their `models`, and what those `predicted`.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_RESNET, auc_by_pairs

import octdl
from octdl.deploy.frames import WHOLE

METHODS = ["auto", "resnet", "scores"]


@pytest.mark.parametrize("with_networks", [False, True])
def test_a_released_study_gives_the_results_it_had(released, tmp_path, pages, with_networks):
    source = released / "study" if with_networks else Path(__file__).with_name("format2")
    before = octdl.Study(source)
    rebuilt = octdl.Study(shutil.copytree(source, tmp_path / "copy")).report()
    for table in ("splits", "predictions", "group_predictions"):
        pd.testing.assert_frame_equal(getattr(rebuilt, table), getattr(before, table))
    # Format 2's AUC also counted the pairs within a patient.
    old, new = (x.metrics.query("metric != 'auc'") for x in (before, rebuilt))
    pd.testing.assert_frame_equal(*(x.drop(columns=["low", "high"]) for x in (old, new)))
    for method, rows in before.predictions.groupby("method"):
        auc = auc_by_pairs(
            rows["patient"], rows["p_tumour"], rows["label"] == "tumour", rows["fold"]
        )
        found = rebuilt.metrics.query("method == @method and level == 'bscan' and metric == 'auc'")
        assert found["value"].item() == pytest.approx(auc), method
    assert rebuilt.metrics["low"].notna().equals(rebuilt.metrics["value"].notna())
    assert rebuilt.metrics["method"][0] in (rebuilt.path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("method", METHODS)
def test_a_released_model_keeps_its_scores_and_its_study_exports_it_again(released, method):
    expected = pd.read_csv(released / "predicted" / method / "predictions.csv")
    folder, scans = released / "models" / method, released / "data/scans"
    for device in (None, "cpu"):
        model = octdl.load_model(folder, device=device)
        np.testing.assert_allclose(model.predict(scans)[:, 1], expected["p_tumour"], atol=1e-4)
    model = octdl.load_model(octdl.export(released / "study", folder, method=method))
    np.testing.assert_allclose(model.predict(scans)[:, 1], expected["p_tumour"], atol=1e-4)
    assert model.decide(model.predict(scans)) == expected["predicted"].tolist()


def test_a_released_study_takes_the_fold_that_it_lacks(released):
    before = octdl.Study(released / "study").predictions
    settings = [*QUICK_RESNET, "name=resnet", "split.folds=2"]
    study = octdl.train(released / "data", released / "study", settings)
    assert set(study.metrics["folds_done"]) == {2}
    kept = study.predictions.query("method != 'resnet' or fold == 0")
    np.testing.assert_array_equal(kept["p_tumour"], before["p_tumour"])
    added = json.loads(next(released.glob("study/fits/*/*/resnet/fold1/fit.json")).read_text())
    assert not any(added["fit"]["settings"][f"method.{x}"] for x in ("flip", "roi.mask_padding"))
    assert added["fit"]["settings"]["data.surface.refine"] is False


def test_released_studies_and_models_keep_their_surface_rule(released):
    exported = octdl.export(released / "study", released / "again", method="auto")
    for folder in (exported, released / "models/auto"):
        assert not octdl.load_model(folder).manifest.surface.refine


def test_a_corrected_method_keeps_its_released_fits_and_adds_none_to_them(released):
    before, settings = (
        octdl.Study(released / "study").predictions,
        ["method=scores", "split.folds=2"],
    )
    again = octdl.train(released / "data", released / "study", settings).predictions
    np.testing.assert_array_equal(again["p_tumour"], before["p_tumour"])
    with pytest.raises(octdl.InputError, match="corrected since"):
        octdl.train(released / "data", released / "study", [*settings, "seed=1"])


@pytest.mark.filterwarnings("ignore:.*pixel size unknown")
@pytest.mark.parametrize("method", ["morphology", "dft_sgldm", "contours", "scores"])
def test_released_models_keep_the_features_that_have_been_corrected_since(tmp_path, method):
    """Version 0.3.0 made these of shallow frames with white padding, and `scores` of fringes."""
    with tarfile.open(Path(__file__).parents[1] / "format2_methods.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    scan = tmp_path / ("fringes.npz" if method == "scores" else "frames.tif")
    for device in (None, "cpu"):
        found = octdl.load_model(tmp_path / method, device=device).predict(scan)
        np.testing.assert_allclose(found, np.load(tmp_path / f"{method}.npy"), atol=1e-5)


def test_a_released_studys_guess_at_the_disease_is_corrected_but_not_its_model(released):
    for file in (released / "study/study.json", released / "models/scores/model.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"positive": "normal"}))
    assert octdl.Study(released / "study").report().positive == "tumour"
    assert octdl.load_model(released / "models/scores").positive == "normal"
    with pytest.raises(octdl.InputError, match="another model"):
        octdl.export(released / "study", released / "models/scores", method="scores")


def test_a_released_studys_results_are_kept_as_the_user_left_them(released):
    for name in ("table.tex", "metrics.csv"):
        (released / "study" / name).write_text("edited")
    for _ in range(2):
        octdl.Study(released / "study").report()
    for name in ("table.tex", "metrics.csv"):
        assert (released / "study/earlier_results" / name).read_text() == "edited"


def test_only_todays_models_clip_hot_pixels(released):
    frame = octdl.read(next(released.glob("data/scans/*"))).pixels[0].astype(np.float32)
    frame[0, 0] = 5000
    settings = ["method=scores", "split.folds=2"]
    new = octdl.export(
        octdl.train(released / "data", released / "new", settings).path, released / "m"
    )
    for folder, highest in ((released / "models/scores", 5000), (new, np.sort(frame, None)[-2])):
        converter = octdl.load_model(folder).converter
        assert (
            next(converter.frames(WHOLE | {"file": octdl.Volume(frame)}, converter.reader("")))
            .scans[0]
            .high
            == highest
        )


def test_a_released_study_takes_no_fits_that_would_use_other_frames(released, monkeypatch):
    monkeypatch.setattr("octdl.data.scans.store.without_hot_pixels", np.copy)
    with pytest.raises(octdl.InputError, match="--from"):
        octdl.train(released / "data", released / "study", ["method=contours", "split.folds=2"])
