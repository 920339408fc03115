import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import QUICK_RESNET, stored, tissue, write_data
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import octdl
from octdl.data.simulate import simulate
from octdl.methods.handcrafted.contours import Contours
from octdl.study.config.job import make_job

COLUMN_COUNTS = {
    "morphology": 10,
    "dft": 4,
    "csac": 6,
    "sgldm": 5,
    "dft_csac": 10,
    "dft_sgldm": 9,
    "contours": 5,
    "scores": 3120,
}
ONE_PER_PAPER = ["morphology", "contours", "scores"]


def train(data, out, method, *overrides):
    return octdl.train(data, out, [f"method={method}", "split.folds=3", *overrides])


def features_of(study, name):
    return pd.read_csv(study.path / "features" / f"{name}.csv").loc[:, "label":].iloc[:, 1:]


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    octdl.train(phantom, out, QUICK_RESNET)
    return [train(phantom, out, method) for method in COLUMN_COUNTS][-1]


def test_all_eight_run_on_the_networks_folds(study):
    folds = study.predictions.pivot(index=["path", "frame"], columns="method", values="fold")
    assert folds.shape == (48, 9)
    assert folds.nunique(axis=1, dropna=False).eq(1).all()
    assert study.predictions["p_tumour"].between(0, 1).all()
    assert {name: features_of(study, name).shape for name in COLUMN_COUNTS} == {
        name: (48, count) for name, count in COLUMN_COUNTS.items()
    }


def test_notes_and_tensorboard(study):
    notes = study.metrics.groupby("method")["note"].first()
    assert "separability J" in notes["morphology"]
    assert "for lack of raw fringes" in notes["scores"]
    assert "AUC on held-out training patients" in notes["scores"]
    tags = EventAccumulator(str(next(study.path.glob("fits/*/*/dft/fold0")))).Reload().Tags()
    assert "test/volume_auc" in tags["scalars"]


@pytest.mark.parametrize("method", ONE_PER_PAPER)
def test_a_saved_model_gives_its_folds_scores(study, phantom, tmp_path, monkeypatch, method):
    job = make_job([f"method={method}"])
    folder = next(study.path.glob(f"fits/*/*/{method}/fold0"))
    job.method.load(folder)
    scans = stored(phantom, tmp_path).scans
    saved = pd.read_csv(folder / "scores.csv").query("level == 'bscan'")
    scores = job.method.score([scans[unit] for unit in saved["unit"]], lambda *_: None)
    np.testing.assert_allclose(scores.plain, saved[["p0", "p1"]], atol=1e-9)


def test_features_are_computed_once_for_all_folds_seeds_and_classifiers(
    phantom, tmp_path, monkeypatch
):
    calls, compute = [], Contours.features_of
    monkeypatch.setattr(Contours, "features_of", lambda *x: calls.append(1) or compute(*x))
    train(phantom, tmp_path, "contours")
    for classifier in ("neighbours", "forest", "logistic", "threshold"):
        train(phantom, tmp_path, "contours", "seed=1", f"method.classifier={classifier}")
    study = train(phantom, tmp_path, "contours", "method.features=[S1,S2,S5]")
    assert study.metrics["method"].nunique() == 6
    assert len(calls) == 48
    train(phantom, tmp_path, "contours", "data.surface.rule=otsu")
    assert len(calls) == 96


@pytest.mark.parametrize("method", ONE_PER_PAPER)
def test_test_patients_do_not_touch_the_model(study, phantom, tmp_path, method):
    data = shutil.copytree(phantom.parent, tmp_path / "data")
    for path in set(study.predictions.query("fold == 0")["path"]):
        tifffile.imwrite(data / path, np.stack([tissue()] * 3), imagej=True)
    other = train(data, tmp_path / "other", method, "fold=0")
    files = (
        next(s.path.glob(f"fits/*/*/{method}/fold0/model.safetensors")) for s in (study, other)
    )
    assert len({file.read_bytes() for file in files}) == 1


def striped(contrast, seed):
    image = tissue((160, 120), seed=seed).astype(int)
    image[30:] += contrast * (np.arange(120) // 4 % 2) - contrast
    return image.astype(np.uint8)


@pytest.mark.parametrize("method", ONE_PER_PAPER)
@pytest.mark.parametrize("labels", [("a", "b", "c"), ("cancer", "normal"), ("normal", "tumour")])
def test_distinct_classes_are_told_apart(tmp_path, method, labels):
    classes = np.arange(50 * len(labels)) % len(labels)
    images = [striped(35 * c, seed) for seed, c in enumerate(classes)]
    table = write_data(tmp_path / "data", images, np.array(labels)[classes])
    predictions = train(table, tmp_path / "study", method).predictions
    assert np.mean(predictions["predicted"] == predictions["label"]) > 0.85
    np.testing.assert_allclose(predictions.filter(regex="^p_").sum(axis=1), 1)


@pytest.mark.parametrize("method", [*ONE_PER_PAPER, "dft_csac", "sgldm"])
def test_degenerate_scans_are_scored_or_counted(tmp_path, method):
    odd = [
        np.zeros((96, 160), np.uint8),
        np.full((96, 160), 255, np.uint8),
        np.array([[0, 9], [200, 255]], np.uint8),
        tissue(top=96),
        np.where(tissue() > 100, 255, 0).astype(np.uint8),
        tissue((96, 1)),
    ]
    images = odd + [tissue(seed=seed) for seed in range(12)]
    study = train(write_data(tmp_path / "data", images, list("ab" * 9)), tmp_path / "study", method)
    predictions = study.predictions.sort_values("path")
    assert np.flatnonzero(predictions["p_a"].isna()).tolist() == [0, 1, 2, 3]
    assert set(study.metrics["unscored"]) == {4}
    assert np.isfinite(features_of(study, method)).all(axis=None)


def test_scores_tiles_are_the_same_tissue_at_any_pixel_size(tmp_path):
    coarse = [striped(20 * (seed % 2), seed) for seed in range(12)]
    tables = []
    for zoom in (1, 2):
        images = [image.repeat(zoom, axis=0).repeat(zoom, axis=1) for image in coarse]
        file = write_data(tmp_path / f"data{zoom}", images, list("ab" * 6))
        pd.read_csv(file).assign(axial_um=5 / zoom, lateral_um=5 / zoom).to_csv(file, index=False)
        study = train(file, tmp_path / f"study{zoom}", "scores", "data.surface.rule=otsu", "name=x")
        tables.append(features_of(study, "x"))
    pd.testing.assert_frame_equal(*tables)


def test_garcia_allende_uses_the_shared_surface_outside_its_preset(tmp_path):
    """The paper's rule takes the brightest layer for the surface."""
    images = [tissue((160, 120), seed=seed) for seed in range(12)]
    for image in images:
        image[100:115] = 255
    table, areas = write_data(tmp_path / "data", images, list("ab" * 6)), []
    for name, preset in (("usual", []), ("preset", ["experiment=garcia_allende2011"])):
        study = train(table, tmp_path / name, "morphology", *preset)
        areas.append(features_of(study, "morphology").filter(like="area").sum(axis=1).mean())
    assert areas == pytest.approx([130 / 160, 60 / 160], abs=0.02)


def test_contours_follows_the_pixel_size_and_bit_depth(tmp_path):
    coarse = [striped(20 * (seed % 2), seed) for seed in range(12)]
    fine = [image.repeat(2, axis=0).astype(np.uint16) * 16 for image in coarse]
    tables = []
    for name, images, axial_um in (("coarse", coarse, "12"), ("fine", fine, "6,0")):
        file = write_data(tmp_path / name, images, list("ab" * 6))
        pd.read_csv(file).assign(axial_um=axial_um).to_csv(file, index=False)
        tables.append(features_of(train(file, tmp_path / f"{name}_study", "contours"), "contours"))
    np.testing.assert_allclose(*tables, rtol=0.01)


def test_fringes_bring_all_five_families_and_sections_get_their_own_fit(tmp_path):
    table = simulate(
        tmp_path, patients=45, frames=3, depth_px=64, width_px=220, seed=0, fringes=True
    )
    study = train(table, tmp_path / "study", "scores")
    families = features_of(study, "scores").columns.str.partition("_").get_level_values(0)
    assert families.value_counts().to_dict() == {
        "spectral": 3400,
        "glcm": 2400,
        "intensity": 360,
        "fractal": 360,
        "dispersion": 10,
    }
    assert "fringes" not in study.metrics["note"][0]
    assert study.metrics.query("level == 'bscan' and metric == 'auc'")["value"].item() > 0.7
    key = ["patient", "volume"]
    volumes = study.group_predictions.query("level == 'volume'").set_index(key)["p_tumour"]
    assert (volumes - study.predictions.groupby(key)["p_tumour"].mean()).abs().max() > 0.01


@pytest.mark.parametrize(
    ("paper", "leaky", "tested"),
    [("garcia_allende2011", False, 48), ("luo2019", True, 24), ("photiou2025", False, 16)],
)
def test_presets_join_a_study_and_mark_leaks(study, phantom, tmp_path, paper, leaky, tested):
    out = shutil.copytree(study.path, tmp_path / "study")
    joined = octdl.train(phantom, out, [f"experiment={paper}"])
    for table in (joined.metrics, joined.group_predictions, joined.predictions):
        own = table[table["protocol"] != "patient_kfold3"]
        assert set(own["leaky"]) == {leaky}
    assert len(own) == tested
    assert set(own["threshold"]) == {0.5}


def test_a_preset_is_reported_at_its_papers_level_with_its_histograms(phantom, tmp_path, pages):
    for settings, unit in (([], "volume"), (["report_level=bscan"], "B-scan")):
        octdl.train(phantom, tmp_path, ["experiment=photiou2025", *settings])
        assert f"judged per {unit}" in (tmp_path / "report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("report_figures/*-histograms-scores.*"))) == 2
    fits = [json.loads(x.read_text())["histograms"] for x in tmp_path.rglob("explanation.json")]
    counts = np.sum([fit["GLCM, for tumour"] for fit in fits], axis=(0, 2))
    assert counts.tolist() == octdl.Study(tmp_path).predictions.groupby("label").size().tolist()


def test_scores_claims_no_held_out_patients_if_a_class_has_only_one(tmp_path):
    table = write_data(tmp_path / "data", [tissue(seed=seed) for seed in range(4)], list("abab"))
    study = train(table, tmp_path / "study", "scores", "split.folds=2", "split.val_fraction=0")
    assert "AUC on training scans" in (note := study.metrics["note"][0])
    assert "held-out" not in note
