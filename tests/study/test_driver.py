import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import QUICK_RESNET, QUICK_XCEPTION, snapshot, tissue, write_data
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import octdl
from octdl.methods.neural import NeuralMethod


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    octdl.train(phantom, out, [*QUICK_RESNET, "name=a"])
    return octdl.train(phantom, out, [*QUICK_XCEPTION, "name=b"])


@pytest.fixture
def own_study(study, tmp_path):
    return shutil.copytree(study.path, tmp_path / "study")


@pytest.fixture
def own_data(phantom, tmp_path):
    return shutil.copytree(phantom.parent, tmp_path / "data") / "labels.csv"


def test_both_methods_test_every_scan_once_on_the_same_folds(study):
    predictions = study.predictions
    folds = predictions.pivot(index=["path", "frame"], columns="method", values="fold")
    assert folds.shape == (16 * 3, 2)
    assert folds["a"].equals(folds["b"])
    assert set(predictions.merge(study.splits, on=["fold", "patient"])["role"]) == {"test"}
    called = predictions["p_tumour"] >= predictions["threshold"]
    assert called.equals(predictions["predicted"] == "tumour")


def test_groups_get_the_mean_score_and_paired_patients_no_patient_level(study):
    assert set(study.metrics["level"]) == {"bscan", "volume"}
    assert not study.metrics["leaky"].any()
    key = ["method", "patient", "volume"]
    found = study.group_predictions.query("level == 'volume'").set_index(key).sort_index()
    np.testing.assert_allclose(found["p_tumour"], study.predictions.groupby(key)["p_tumour"].mean())


def test_the_metrics_follow_from_the_predictions(study):
    rows = study.predictions.query("method == 'a'")
    right = (rows["predicted"] == rows["label"]).groupby([rows["label"], rows["patient"]]).mean()
    metrics = study.metrics.set_index(["method", "level", "metric", "class"])["value"]
    expected = right.groupby("label").mean().mean()
    assert metrics["a", "bscan", "balanced_accuracy", ""] == pytest.approx(expected)


def test_tensorboard_gets_curves_settings_and_rois(study):
    tags = EventAccumulator(str(next(study.path.glob("fits/*/*/b/fold0")))).Reload().Tags()
    curves = {"train/loss", "train/learning_rate", "val/loss", "val/auc", "test/volume_accuracy"}
    assert curves <= set(tags["scalars"])
    assert (tags["images"], tags["tensors"]) == (["train/rois"], ["settings/text_summary"])


@pytest.mark.parametrize(("quick", "name"), [(QUICK_RESNET, "a"), (QUICK_XCEPTION, "b")])
def test_a_seed_repeats_exactly_even_for_one_fold_of_a_resorted_table(
    study, own_data, tmp_path, quick, name
):
    pd.read_csv(own_data)[::-1].to_csv(own_data, index=False)
    again = octdl.train(own_data, tmp_path / "again", [*quick, f"name={name}", "fold=2"])
    expected = study.predictions.query("method == @name and fold == 2").reset_index(drop=True)
    pd.testing.assert_frame_equal(again.predictions, expected, check_exact=True)
    assert set(zip(again.metrics["folds_done"], again.metrics["folds"], strict=True)) == {(1, 3)}


def test_test_patients_do_not_touch_the_model_or_its_threshold(study, own_data, tmp_path):
    tested = study.predictions.query("method == 'a' and fold == 0")
    for path in set(tested["path"]):
        tifffile.imwrite(own_data.parent / path, np.stack([tissue()] * 3), imagej=True)
    other = octdl.train(own_data, tmp_path / "other", [*QUICK_RESNET, "name=a", "fold=0"])
    assert set(other.predictions["threshold"]) == set(tested["threshold"])
    for name in ("model.safetensors", "model.json"):
        files = (next(s.path.glob(f"fits/*/*/a/fold0/{name}")) for s in (study, other))
        assert len({file.read_bytes() for file in files}) == 1


def test_a_repeat_runs_only_the_unfinished_fit(study, own_study, own_data):
    next(own_study.glob("fits/*/*/a/fold1/fit.json")).unlink()
    before = snapshot(own_study / "fits")
    again = octdl.train(own_data, own_study, [*QUICK_RESNET, "name=a"])
    after = snapshot(own_study / "fits")
    changed = {f.parent.name for f in after if after[f] != before.get(f) and f.suffix != ".lock"}
    assert changed == {"fold1"}
    pd.testing.assert_frame_equal(again.predictions, study.predictions)


def test_an_interrupted_fit_does_not_count(phantom, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(NeuralMethod, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        octdl.train(phantom, tmp_path, QUICK_RESNET)
    with pytest.raises(octdl.InputError, match="no finished fit"):
        octdl.Study(tmp_path).report()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trainer.max_epochs=3", "max_epochs was 2 and is now 3"),
        ("data.classes.benign=normal", "differs in label"),
        ("fold=3", "folds 0 to 2"),
    ],
)
def test_other_settings_do_not_mix_with_earlier_results(own_study, phantom, change, message):
    before = snapshot(own_study)
    with pytest.raises(octdl.InputError, match=message):
        octdl.train(phantom, own_study, [*QUICK_RESNET, "name=a", change])
    assert snapshot(own_study) == before


def test_the_disease_class_can_be_corrected_without_training(own_study, phantom):
    before = snapshot(own_study / "fits")
    for settings in (["data.positive=normal"], []):
        study = octdl.train(phantom, own_study, [*QUICK_RESNET, "name=a", *settings])
        rows = study.predictions
        assert (rows["p_normal"] >= rows["threshold"]).equals(rows["predicted"] == study.positive)
    assert snapshot(own_study / "fits") == before


def test_a_changed_scan_is_refused_until_the_fits_are_gone(own_study, own_data):
    tifffile.imwrite(own_data.parent / "scans/P001_normal.tif", tissue())
    before, cached = snapshot(own_study), snapshot(own_study / "cache/pixels")
    with pytest.raises(octdl.InputError, match=r"P001_normal\.tif differs in content"):
        octdl.train(own_data, own_study, QUICK_RESNET)
    assert snapshot(own_study) == before
    shutil.rmtree(own_study / "fits")
    assert len(octdl.train(own_data, own_study, QUICK_RESNET).predictions) == 46
    assert len(snapshot(own_study / "cache/pixels").items() - cached.items()) == 1


def test_a_folder_with_someone_elses_tables_is_not_overwritten(phantom, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(octdl.InputError, match="not a study"):
        octdl.train(phantom, tmp_path, QUICK_RESNET)
    assert [file.name for file in tmp_path.iterdir()] == ["metrics.csv"]


def test_a_moved_study_reports_without_its_cache_but_a_newer_format_does_not(study, own_study):
    shutil.rmtree(own_study / "cache")
    (own_study / "metrics.csv").unlink()
    pd.testing.assert_frame_equal(octdl.Study(own_study).report().metrics, study.metrics)
    (own_study / "study.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(octdl.InputError, match="format 99"):
        octdl.Study(own_study).report()


def test_three_awkward_classes_mixed_sizes_and_a_blank_scan(tmp_path):
    classes = ["=1+1", "007", "[b]é"]
    images = [tissue((60 + 9 * i, 70 + 31 * i), seed=i) for i in range(12)]
    images[5] = images[5].astype(np.uint16) * 257
    images[7] = np.zeros_like(images[7])
    table = write_data(tmp_path / "data", images, classes * 4)
    for name, quick in (("../a", QUICK_RESNET), ("=b", QUICK_XCEPTION)):
        study = octdl.train(table, tmp_path / "study", [*quick, f"name={name}", "split.folds=4"])
    predictions = study.predictions
    assert set(predictions["label"]) == set(classes)
    assert predictions["method"].value_counts().to_dict() == {"../a": 12, "=b": 12}
    totals = predictions[[f"p_{name}" for name in classes]].sum(axis=1)
    np.testing.assert_allclose(totals, predictions["path"] != "007.tif", atol=1e-6)
    assert predictions["predicted"].eq("").equals(predictions["path"].eq("007.tif"))
    assert set(study.metrics["unscored"]) == {1}
    assert ",=1+1" not in (study.path / "predictions.csv").read_text(encoding="utf-8")


def test_leave_one_out_marks_its_pooled_auc(tmp_path):
    table = write_data(tmp_path / "data", [tissue(seed=i) for i in range(6)], list("aaabbb"))
    metrics = octdl.train(
        table, tmp_path / "s", [*QUICK_RESNET, "split.scheme=leave_one_out"]
    ).metrics
    assert metrics["note"].str.contains("biased").equals(metrics["metric"] == "auc")
    assert set(metrics["folds"]) == {6}
