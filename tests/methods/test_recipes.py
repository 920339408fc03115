"""What the published networks do by default, and what their papers' presets make of them."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_RESNET, QUICK_XCEPTION, settings_of, stored, tissue, write_data
from scipy.ndimage import gaussian_filter1d

import octdl
from octdl.data.layouts import Strips, Window
from octdl.data.splits.folds import make_splits
from octdl.evaluation.thresholds import best_threshold
from octdl.study.config.job import make_job
from octdl.transforms import View


def scans_of(folder, image, **columns):
    file = write_data(folder, [image, image[:, ::-1]], ["a", "b"])
    pd.read_csv(file).assign(**columns).to_csv(file, index=False)
    return stored(file, folder / "cache").scans


@pytest.mark.parametrize(("width_px", "sizes_um", "window", "strips"), [
    (1000, {}, (224, 512), (512, 8)),
    (1000, {"axial_um": 3.35, "lateral_um": 1.39}, (224, 511), (896, 1)),
    (1000, {"axial_um": 5.86, "lateral_um": 10}, (128, 71), (512, 8)),
    (2234, {"axial_um": 5.86, "lateral_um": 5.34}, (128, 133), (512, 8)),
])  # fmt: skip
def test_rois_have_the_papers_sizes_in_millimetres(tmp_path, width_px, sizes_um, window, strips):
    scans = scans_of(tmp_path, tissue((96, width_px)), **sizes_um)
    (found,), (cut,) = Window().candidates(scans), Strips().candidates(scans)
    assert ((found.depth_px, found.width_px), (cut.depth_px, cut.count)) == (window, strips)


def test_a_size_of_ones_own_in_micrometres_needs_the_pixel_size(tmp_path):
    with pytest.raises(octdl.InputError, match="width_um needs the pixel size"):
        Window(width_um=300).candidates(scans_of(tmp_path, tissue()))


def test_a_scan_as_wide_as_the_window_gets_fresh_crops_except_in_the_preset(tmp_path):
    scans = scans_of(tmp_path, tissue((300, 512)))
    for preset, count in (([], 20), (["experiment=saratxaga2021"], 1)):
        (layout,) = make_job(["method=xception", *preset]).method.settings.roi.candidates(scans)
        (whole,) = layout.rois(scans[0], 0)
        drawn = {layout.jitter(scans[0], whole, x, x) for x in np.arange(20) / 20}
        assert len(drawn) == count
        assert all(roi.width > 300 and roi.left + roi.width <= 512 for roi in drawn)


def test_strips_can_have_random_widths_within_their_place(tmp_path):
    scans = scans_of(tmp_path, tissue((96, 800)))
    (layout,) = Strips(min_width_share=0.5).candidates(scans)
    drawn = [layout.jitter(scans[0], layout.rois(scans[0], 0)[2], 0.999, x) for x in (0, 0.999)]
    assert [(roi.left, roi.width) for roi in drawn] == [(200, 100), (250, 50)]


def test_the_preset_drops_strips_that_are_out_of_focus(tmp_path):
    image = tissue((160, 800))
    image[:, 300:400] = gaussian_filter1d(image[:, 300:400], 2, axis=1)
    scans = scans_of(tmp_path, image)
    for preset, dropped in (([], set()), (["experiment=luo2022"], {300})):
        (layout,) = make_job(["method=resnet", *preset]).method.settings.roi.candidates(scans)
        assert set(range(0, 800, 100)) - {roi.left for roi in layout.rois(scans[0], 0)} == dropped


def test_luo_2022_validates_on_both_scanners_and_tests_on_the_catheter():
    scans = pd.DataFrame({"patient": [f"p{n:02}" for n in range(80)], "area": "x", "split": ""})
    scans = scans.assign(label=["a", "b"] * 40, scanner=np.repeat(["Catheter", "bench"], 40))
    settings = settings_of("experiment=luo2022").split
    splits = make_splits(scans, settings, 0).merge(scans)
    both = {"Catheter", "bench"}
    expected = {"train": both, "val": both, "test": {"Catheter"}}
    assert splits.groupby("role")["scanner"].agg(set).to_dict() == expected
    assert set(make_splits(scans.assign(scanner=""), settings, 0)["role"]) == set(expected)


def test_the_saratxaga_preset_applies_its_threshold_as_found(phantom, tmp_path, pages):
    quick = [*QUICK_XCEPTION, "name=xception", "fold=0"]
    octdl.train(phantom, tmp_path, quick)
    study = octdl.train(phantom, tmp_path, [*quick, "experiment=saratxaga2021"])
    rows = study.predictions[study.predictions["protocol"].str.startswith("area")]
    scores = pd.read_csv(next(tmp_path.glob("fits/area*/*/*/fold0/scores.csv")))
    val = scores.query("role == 'val' and level == 'bscan'")
    diseased = (pd.read_csv(tmp_path / "scans.csv")["label"] == "tumour").to_numpy()[val["unit"]]
    found = best_threshold(val["p1"].to_numpy(), diseased, 1 / np.bincount(diseased)[diseased * 1])
    np.testing.assert_allclose(rows["threshold"], found)
    assert study.table("inflation").empty  # the recipes differ too, not only the splits
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "except for xception in area_holdout3" in page
    assert page.count("With and without test-time augmentation") == 2


def test_augmentation_is_reported_fold_by_fold_at_a_chosen_level(phantom, tmp_path, pages):
    study = octdl.train(phantom, tmp_path, QUICK_XCEPTION).report(level="bscan")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "judged per B-scan" in page
    for row in study.table("folds").query("level == 'bscan' and metric == 'auc'").itertuples():
        saved = next(tmp_path.glob(f"fits/*/*/*/fold{row.fold}/scores.csv"))
        assert not pd.read_csv(saved).eval("p1 == plain1").all()
        assert f"without: {row.value_without_tta:.3f}" in page
    with pytest.raises(octdl.InputError, match="Choose one of: bscan, volume"):
        study.report(level="area")


def test_three_classes_are_calibrated_alike_in_the_study_and_the_model(tmp_path):
    images = [tissue(seed=seed) // (1 + seed % 3) for seed in range(45)]
    table = write_data(tmp_path / "data", images, list("abc" * 15))
    for setting in ("name=scaled", "method.calibrate=false"):
        study = octdl.train(table, tmp_path / "study", [*QUICK_RESNET, "fold=0", setting])
    plain, scaled = (x for _, x in study.predictions.groupby("method"))
    assert (
        abs(plain.filter(like="p_").to_numpy() - scaled.filter(like="p_").to_numpy()).max() > 1e-3
    )
    model = octdl.load_model(octdl.export(study, tmp_path / "model", method="scaled"))
    found = model.predict([table.parent / path for path in scaled["path"]])
    np.testing.assert_allclose(found, scaled.filter(like="p_"), atol=1e-4)
    rows = study.metrics.query(
        "method == 'scaled' and level == 'bscan' and metric == 'class_accuracy'"
    )
    expected = [((scaled["label"] == x) == (scaled["predicted"] == x)).mean() for x in "abc"]
    np.testing.assert_allclose(rows["value"], expected)


def test_frame_step_counts_single_files_in_the_order_of_their_numbers():
    paths = [f"s{number}.png" for number in (10, 2, 1, 9, 3, 4)] + ["stack.tif"] * 3
    scans = pd.DataFrame({"path": paths, "volume": paths, "frame": [0] * 7 + [1, 2]})
    scans = scans.assign(patient=[*"aaaaab", *"ccc"], position=scans["frame"], first_column=0)
    scans = scans.assign(label="x", area="", scanner="")
    used = settings_of("data.frame_step=2").data.used_frames(scans)
    assert used["path"].tolist() == ["s10.png", "s1.png", "s3.png", "s4.png", *["stack.tif"] * 2]


def test_white_padding_is_made_black_but_bright_speckle_is_not(tmp_path):
    speckled, padded = tissue(), tissue()
    speckled[-1, 50], padded[-10:, :40] = 255, 255
    for name, image, changed in (("speckled", speckled, 0), ("padded", padded, 13 * 43)):
        scan = scans_of(tmp_path / name, image)[0]
        (layout,) = Strips(count=1, top_row=0).candidates([scan])
        (cut,) = layout.cut(scan, [(layout.rois(scan, 0)[0], View())], (0, 255))
        assert (cut != image).sum() == changed
