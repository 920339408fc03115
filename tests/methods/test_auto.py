import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import QUICK_AUTO, stored, tissue, write_data
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy.special import softmax

import octdl
from octdl.data.layouts import Band
from octdl.data.scans.bscan import LabelledScans
from octdl.data.scans.profile import fit_intensity
from octdl.methods.auto.encoders import middle_layer
from octdl.methods.auto.plan import NO_HEAD, heads_left_out, rows_to_learn_from
from octdl.methods.calibration import fit_scaling
from octdl.methods.modules import FromPixels
from octdl.study.config.compose import composed
from octdl.transforms import View

SCORES = ["p_normal", "p_tumour"]


def scans_of(tmp_path, *images):
    return stored(write_data(tmp_path, images, ["a"] * len(images)), tmp_path / "cache").scans


def plain_tiles(band, scan):
    return np.stack(band.cut(scan, [(roi, View()) for roi in band.rois(scan, 0)], (0, 255)))


def test_auto_is_the_default():
    assert composed([])["method_name"] == "auto"


def test_the_band_follows_a_tilted_surface_and_blacks_out_padding(tmp_path):
    rows, columns = np.mgrid[:200, :128]
    image = np.where(rows >= 40 + columns // 2, tissue((200, 128), top=0), 5).astype(np.uint8)
    image[150:] = 255
    (scan,), band = scans_of(tmp_path, image), Band(depth_px=128, width_px=128, tiles=0)
    pixels = plain_tiles(band, scan)[0]
    assert (pixels[:12] < 10).all()
    assert (pixels[20:55] > 100).all()
    assert pixels.max() < 255


@pytest.mark.parametrize(
    ("width", "lefts"), [(40, [0]), (102, [1]), (150, [0, 50]), (300, [0, 100, 200])]
)
def test_tiles_cover_the_scan_at_one_scale(tmp_path, width, lefts):
    (scan,), band = (
        scans_of(tmp_path, tissue((96, width))),
        Band(depth_px=48, width_px=100, tiles=0),
    )
    tiles = band.rois(scan, 0)
    assert [tile.left for tile in tiles] == lefts
    assert plain_tiles(band, scan).shape == (len(lefts), 48, 100)


@pytest.mark.parametrize(("thickness", "depth"), [(35, 48), (100, 128), (200, 256)])
def test_the_band_is_planned_as_deep_as_the_signal(tmp_path, thickness, depth):
    image = tissue((400, 300), top=60)
    image[60 + thickness :] //= 10
    (planned,) = Band().candidates(scans_of(tmp_path, image))
    assert (planned.depth_px, planned.width_px) == (depth, min(2 * depth, 300))


def test_scans_of_several_widths_are_tried_at_one_scale_and_stretched(tmp_path):
    scans = scans_of(tmp_path, *(tissue((96, width)) for width in (128, 128, 384)))
    by_scale, stretched = Band().candidates(scans)
    assert [len(band.rois(scans[2], 0)) for band in (by_scale, stretched)] == [3, 1]


def test_a_glint_does_not_set_the_intensity_range(tmp_path):
    image = tissue().astype(np.uint16) * 4
    image[40, 40] = 65535
    assert list(fit_intensity(scans_of(tmp_path, image), "percentiles").ranges.values()) == [
        (0, 1024)
    ]


def test_the_layer_is_the_middle_one_with_patches_of_about_16_px():
    assert [middle_layer(x) for x in ([14] * 12, [4, 8, 16, 32], [2, 4])] == [5, 2, 1]


def test_a_large_study_is_sampled_evenly_over_classes_and_patients(phantom, tmp_path):
    data = stored(phantom, tmp_path)
    kept = data.take(rows_to_learn_from(data, np.full(len(data.scans), 2), 32))
    assert np.bincount(kept.labels).tolist() == [8, 8]
    assert len(set(zip(kept.units["patient"], kept.labels, strict=True))) == 16


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), min_size=2), st.integers(2, 5))
def test_a_head_leaves_out_whole_patients_but_never_a_class_s_only_one(rows, heads):
    patients, labels = np.array(rows).T
    table = pd.DataFrame({"patient": patients, "label": labels})
    table["head"] = heads_left_out(LabelledScans([], labels, {"patient": patients}), heads, 0)
    assert (table.groupby("patient")["head"].nunique() == 1).all()
    alone = table.groupby("label")["patient"].transform("nunique") == 1
    assert (table["head"][alone] == NO_HEAD).all()


def test_calibration_gives_the_probabilities_of_equally_common_classes():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 6000, p=[0.8, 0.15, 0.05])
    evidence = rng.normal(np.eye(3)[labels])  # these are the true logits under equal shares
    distorted = 2 * evidence + [1, 0, -1]
    scale, offsets, _ = fit_scaling(distorted, labels, np.arange(len(labels)))
    found = softmax(scale * distorted + offsets, axis=1)
    assert abs(found - softmax(evidence, axis=1)).mean() < 0.015


def test_it_finds_a_small_lesion_anywhere_in_scans_of_any_width(tmp_path):
    rng, images = np.random.default_rng(0), []
    for number in range(48):
        images.append(image := tissue((96, rng.choice([128, 200, 300])), seed=number))
        if number % 2:
            left = rng.integers(image.shape[1] - 24)
            image[50:74, left : left + 24] = 0
    data = write_data(tmp_path / "data", images, ["normal", "tumour"] * 24)
    study = octdl.train(data, tmp_path / "study", [*QUICK_AUTO, "trainer.max_epochs=12"])
    assert study.metrics.query("metric == 'balanced_accuracy'")["value"].min() > 0.9


def test_validation_scores_come_from_heads_that_never_saw_the_patient(tmp_path):
    """With labels that mean nothing, only memory could tell the classes apart."""
    images = [tissue(seed=seed) for seed in range(80)]
    data = write_data(tmp_path / "data", images, ["normal", "tumour"] * 40)
    settings = ["fold=0", "split.val_fraction=0.5", "trainer.max_epochs=40"]
    memorising = ["method.calibrate=false", "method.views=1", "method.channel_dropout=0"]
    study = octdl.train(data, tmp_path / "study", [*QUICK_AUTO, *settings, *memorising])
    val = pd.read_csv(next(study.path.rglob("scores.csv"))).query(
        "role == 'val' and level == 'bscan'"
    )
    own = octdl.load_model(octdl.export(study.path, tmp_path / "model"), device="cpu")
    seen = own.predict(np.stack(images)[val["unit"]])[:, 1]
    tumour = val["unit"] % 2 == 1
    assert ((seen > 0.5) == tumour).mean() > 0.9
    assert ((val["p1"] > 0.5) == tumour).mean() < 0.75


def test_its_written_plan_repeats_a_fit_and_a_rerun_encodes_nothing(phantom, tmp_path, monkeypatch):
    first = octdl.train(phantom, tmp_path, [*QUICK_AUTO, "fold=0", "name=first"]).predictions
    plan = next(tmp_path.rglob("plan.txt")).read_text(encoding="utf-8").split()
    monkeypatch.setattr(FromPixels, "run", lambda *_, **__: pytest.fail("it encodes again"))
    both = octdl.train(phantom, tmp_path, [*QUICK_AUTO, *plan, "fold=0", "name=again"]).predictions
    np.testing.assert_array_equal(both.query("method == 'again'")[SCORES], first[SCORES])
    assert len(list(tmp_path.rglob("encoder-*"))) == 2


@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet", "test_convnext"])
def test_local_weights_are_the_encoder_s(phantom, tmp_path, backbone):
    state = timm.create_model(backbone).state_dict()
    save_file(state, file := tmp_path / "weights.safetensors")
    own = [f"method.backbone={backbone}", f"method.weights={file}", "fold=0"]
    octdl.train(phantom, tmp_path / "study", [*QUICK_AUTO, *own])
    kept = load_file(next(tmp_path.rglob("encoder-*"))).values()
    first = next(x for x in state.values() if x.ndim == 4)
    assert any(torch.equal(first, x) for x in kept)


def test_a_blank_scan_is_unscored_and_no_validation_side_is_needed(tmp_path):
    settings = [*QUICK_AUTO, "split.val_fraction=0"]
    images = [tissue(seed=seed) for seed in range(11)] + [np.zeros((96, 160), np.uint8)]
    data = write_data(tmp_path / "data", images, ["normal", "tumour"] * 6)
    scores = octdl.train(data, tmp_path / "study", settings).predictions.set_index("path")
    assert scores.index[scores["p_tumour"].isna()].tolist() == ["011.tif"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_scores_as_the_cpu_does(phantom, tmp_path):
    study = octdl.train(phantom, tmp_path, [*QUICK_AUTO, "trainer.accelerator=cuda", "fold=0"])
    model = octdl.export(study.path, tmp_path / "model")  # which compares with the CPU's scores
    scores = [octdl.load_model(model, device=x).predict(phantom) for x in ("cuda", None)]
    np.testing.assert_allclose(*scores, atol=1e-3)
