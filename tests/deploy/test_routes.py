"""One scan gets one answer, and one bad frame changes no other's."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import tissue
from PIL import Image

import octdl
from octdl.imaging.surface import shows_tissue

QUICK = ["method=contours", "split.folds=3"]


def rewrite(data, change, pattern="*"):
    for file in data.glob(f"scans/{pattern}.tif"):
        tifffile.imwrite(file, change(tifffile.imread(file)), imagej=True)


def test_a_path_a_volume_and_an_array_are_flipped_alike(data, tmp_path):
    rewrite(data, lambda frames: frames[:, ::-1])
    study = octdl.train(data, tmp_path / "study", [*QUICK, "data.reader.upside_down=true"])
    model, file = octdl.load_model(octdl.export(study.path, tmp_path / "m")), next(data.glob("*/*"))
    routes = octdl.read(file), octdl.read(file, upside_down=True), tifffile.imread(file)
    for scan in routes:
        np.testing.assert_array_equal(model.predict(scan), model.predict(file))
    assert np.abs(model.predict(routes[2][:, ::-1]) - model.predict(file)).max() > 0.01


@pytest.mark.filterwarnings("ignore:.*pixel size unknown")
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
def test_a_colour_array_scores_as_its_file(exported, tmp_path, mode):
    model, grey = octdl.load_model(exported("resnet", 1)), tissue()
    image = Image.fromarray(np.dstack([grey, grey, grey // 2])).convert(mode)
    image.save(tmp_path / "sepia.png")
    expected = model.predict(tmp_path / "sepia.png")
    np.testing.assert_allclose(model.predict(np.asarray(image)), expected)
    np.testing.assert_allclose(model.predict(np.stack([image] * 2)), expected.repeat(2, 0), 1e-5)


def test_one_hot_pixel_changes_no_other_scan(data, tmp_path):
    def with_hot_pixel(frames):
        frames[1, 5, 7] = 65535
        return frames

    rewrite(data, lambda frames: frames.astype(np.uint16) * 16)
    settings = ["method=sgldm", "split.folds=3"]
    clean = octdl.train(data, tmp_path / "clean", settings)
    rewrite(data, with_hot_pixel, "P001_normal")
    hot = octdl.train(data, tmp_path / "hot", settings)
    features = [
        pd.read_csv(x.path / "features/sgldm.csv").filter(like="sgldm") for x in (hot, clean)
    ]
    pd.testing.assert_frame_equal(*(x.drop(index=1) for x in features))
    np.testing.assert_allclose(*features, rtol=0.02)


@pytest.mark.parametrize("kind", ["no_tissue", "intensity"])
def test_air_or_another_scale_is_neither_learnt_nor_scored(data, tmp_path, kind):
    rewrite(data, lambda frames: frames.astype(np.uint16) * 16)
    clean = octdl.train(data, tmp_path / "clean", QUICK).predictions
    air = tissue(top=999).astype(np.uint16) * 16
    tifffile.imwrite(data / "z.tif", air if kind == "no_tissue" else tissue().astype("u2") * 257)
    table = pd.read_csv(data / "labels.csv")
    pd.concat([table, table[-1:].assign(path="z.tif")]).to_csv(data / "labels.csv", index=False)

    study = octdl.train(data, tmp_path / "study", [*QUICK, "data.resample=false"])
    assert kind in set(study.table("findings").query("path == 'z.tif'")["kind"])
    rows = study.predictions.set_index("path")
    assert rows.loc["z.tif", "predicted"] == ""
    np.testing.assert_array_equal(rows.drop("z.tif")["p_tumour"], clean["p_tumour"])
    model = octdl.load_model(octdl.export(study.path, tmp_path / "model"))
    under_a_sheath = np.where(np.arange(96)[:, None] // 4 == 5, 3500, air).astype(np.uint16)
    assert np.isnan(model.predict(np.stack([air, under_a_sheath]))).all()


def test_unusual_tissue_is_not_taken_for_air_or_another_scale(data, tmp_path):
    air, full, rng = tissue(top=999), tissue(top=0), np.random.default_rng(0)
    rows, columns = np.mgrid[:96, :160]
    scans = {
        "narrow": np.where((rows > 30) & (abs(columns - 80) < 12), full, air),
        "thin": np.where(abs(rows - 40 - columns // 8) < 5, full, air),
        "filling": full,
        "dim": tissue() // 4,
    }
    for name, pixels in scans.items():
        tifffile.imwrite(data / f"{name}.tif", pixels)
        with (data / "labels.csv").open("a") as table:
            table.write(f"{name}.tif,tumour,P001\n")
    study = octdl.train(data, tmp_path / "study", [*QUICK, "data.link_copies=false"])
    assert set(study.metrics["unscored"]) == {0}
    model = octdl.load_model(octdl.export(study.path, tmp_path / "model"))
    assert np.isnan(model.predict(air)).all()
    assert shows_tissue(10 ** (tissue() / 64) * rng.exponential(size=air.shape))
