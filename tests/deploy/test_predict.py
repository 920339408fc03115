import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tifffile
import writers
from helpers import snapshot, tissue
from PIL import Image

import octdl
from octdl.cli import main
from octdl.deploy.model import UnlikeTrainingWarning
from octdl.io.readers import read_parts
from octdl.io.settings import ReaderSettings


def test_a_bad_or_empty_scan_loses_nothing_else_and_is_never_benign(
    exported, other_site, tmp_path, capsys
):
    scans = other_site.parent / "scans"
    (scans / "broken.png").write_text("no picture")
    tifffile.imwrite(
        scans / "blank.tif", np.stack([np.zeros((96, 160), np.uint8), tissue(top=999)]), imagej=True
    )
    assert (
        main(["predict", str(exported("resnet", 1)), str(scans), "--out", str(tmp_path / "out")])
        == 2
    )
    assert "broken.png cannot be read" in capsys.readouterr().err
    frames, volumes = (
        pd.read_csv(tmp_path / "out" / f"{x}.csv") for x in ("predictions", "volumes")
    )
    assert (len(frames), len(volumes)) == (26, 9)
    empty = frames[frames["predicted"].isna()]
    assert empty["note"].tolist() == ["blank", "no tissue"]
    assert empty["p_normal"].isna().all()
    np.testing.assert_allclose(volumes["p_tumour"], frames.groupby("path")["p_tumour"].mean())
    assert volumes["predicted"].isna().sum() == 1
    assert not (tmp_path / "out/metrics.csv").exists()
    before = snapshot(tmp_path / "out")
    with pytest.raises(octdl.InputError, match=r"(?s)No scan could be scored.*gone\.png"):
        octdl.predict(exported("resnet", 1), "gone.png", tmp_path / "out")
    assert snapshot(tmp_path / "out") == before


def test_other_pixel_sizes_and_bits_are_converted_and_other_scales_unscored(exported, other_site):
    model, volume = (
        octdl.load_model(exported("resnet", 1)),
        octdl.read(other_site.parent / "scans/P001_normal.tif"),
    )
    expected, pixels = model.predict(volume), volume.pixels
    np.testing.assert_allclose(model.predict(pixels.astype(np.uint16) * 257), expected, atol=1e-5)
    finer = octdl.Volume(pixels.repeat(2, axis=1), volume.axial_um / 2, volume.lateral_um)
    np.testing.assert_allclose(model.predict(finer), expected, atol=1e-3)
    for alike in (pixels / 255, (pixels / 255).astype(np.float32), pixels.astype(np.uint16)):
        np.testing.assert_array_equal(model.predict(alike), expected)
    for odd in (np.sqrt(pixels / 255), pixels.astype(np.uint16) * 16, pixels / 4 - 90):
        with pytest.warns(UnlikeTrainingWarning, match="unscored: intensities on another scale"):
            assert model.decide(model.predict(odd)) == [""] * 3
    with pytest.warns(UnlikeTrainingWarning, match="may be wrong: intensities unlike"):
        assert np.isfinite(model.predict(pixels // 2)).all()
    with pytest.raises(octdl.InputError, match="Expected numbers"):
        model.predict(np.zeros(5))


def test_labels_give_a_studys_metrics_and_page(study, exported, phantom, tmp_path, pages):
    table = pd.read_csv(phantom)
    tested = table[table["path"].isin(study.predictions.query("fold == 1")["path"])]
    tested.assign(path=phantom.parent / tested["path"]).to_csv(tmp_path / "t.csv", index=False)
    result = octdl.predict(exported("scores", 1), tmp_path / "t.csv", tmp_path / "out")
    expected = study.table("folds").query("method == 'scores' and fold == 1")
    both = result.metrics.merge(expected, on=["level", "metric", "class"])
    assert len(both) == 22
    np.testing.assert_allclose(both["value_x"], both["value_y"])
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "is unchecked" in page


def test_a_study_takes_its_patients_and_copies_out(study, exported, phantom, other_site, tmp_path):
    frame = tifffile.imread(phantom.parent / "scans/P004_normal.tif")[2]
    Image.fromarray(frame[:, ::-1]).resize((200, 120)).save(other_site.parent / "copy.jpg")
    rows = other_site.read_text().replace(",Q001", ",p-1") + "copy.jpg,Normal,Q002\n"
    other_site.write_text(rows.replace("tumour,Q005", ",Q005"))
    result = octdl.predict(exported("contours"), other_site, tmp_path / "out", study=study.path)
    assert set(result.predictions["patient"]) == {"Q003", "Q004", "Q005", "Q006"}
    assert set(result.metrics["patients"]) == {3}
    assert not result.metrics["leaky"].any()
    other_site.write_text(rows.replace("Normal", "polyp"))
    with pytest.raises(octdl.InputError, match="no class for polyp"):
        octdl.predict(exported("contours"), other_site, tmp_path / "out")
    with pytest.raises(octdl.InputError, match="would overwrite"):
        octdl.predict(exported("contours"), phantom, study.path)


def test_pictures_of_a_studys_scans_come_from_the_fold_that_held_them_out(
    study, exported, phantom, tmp_path
):
    file = phantom.parent / study.predictions.query("fold == 1")["path"].iloc[0]

    def pictures(fold):
        octdl.predict(exported("scores", fold), file, tmp_path, pictures=True)
        return {x.name: x.read_bytes() for x in tmp_path.rglob("*.png")}

    drawn = pictures(None)
    assert set(drawn) == {
        "en_face.png",
        "features0000.png",
        *(f"frame000{n}.png" for n in range(3)),
    }
    assert drawn == pictures(1)
    assert not pictures(0)


@pytest.mark.parametrize(
    "name", ["a.ome.tif", "zip.tif", "a.npy", "v73.mat", "a.h5", "a.raw", "pngs"]
)
def test_a_stack_comes_in_parts(tmp_path, name):
    frames = np.stack([tissue(seed=i) for i in range(7)])
    write = writers.WRITERS.get(name, lambda *x: tifffile.imwrite(*x, compression="zlib"))
    settings = {k: str(v).strip("[]") for k, v in (write(tmp_path / name, frames) or {}).items()}
    parts = [
        x.pixels
        for x in read_parts(tmp_path / name, ReaderSettings(**settings), 3 * frames[0].nbytes)
    ]
    assert max(map(len, parts)) <= 3
    np.testing.assert_array_equal(np.concatenate(parts), frames)


def test_memory_does_not_follow_the_number_of_frames(exported, tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.deploy.frames._PART_BYTES", 2**18)
    model, peaks = octdl.load_model(exported("resnet", 1)), []
    for count in (40, 400):
        tifffile.imwrite(tmp_path / "a.tif", np.stack([tissue()] * count))
        tracemalloc.start()
        octdl.predict(model, tmp_path / "a.tif", tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 360 * tissue().nbytes


def test_folders_may_be_stacks_and_tables_may_name_parts(exported, other_site, tmp_path):
    model, frames = (
        octdl.load_model(exported("contours")),
        tifffile.imread(other_site.parent / "scans/P001_normal.tif"),
    )
    writers.WRITERS["pngs"](tmp_path / "v", frames)
    shutil.copytree(tmp_path / "v", tmp_path / "v/inner")
    result = octdl.predict(model, tmp_path / "v", tmp_path / "out", stacks=True)
    assert result.volumes["frames"].tolist() == [3, 3]
    (tmp_path / "t.csv").write_text("path,first_frame,last_column\nv,1,99\nv/inner,5,\n")
    result = octdl.predict(model, tmp_path / "t.csv", tmp_path / "out")
    np.testing.assert_allclose(
        result.predictions["p_tumour"], model.predict(frames[1:, :, :100])[:, 1], atol=0.05
    )
    assert "has frames 0 to 2" in result.failures["v/inner"]


def test_the_metrics_leave_out_whoever_the_model_was_trained_on(study, exported, phantom, tmp_path):
    tested = set(study.predictions.query("fold == 1")["patient"])
    result = octdl.predict(exported("scores", 1), phantom, tmp_path)
    assert len(result.volumes) == 16
    assert set(result.metrics["patients"]) == {len(tested)}
    assert octdl.predict(exported("scores"), phantom, tmp_path).metrics.empty
    assert not (tmp_path / "metrics.csv").exists()


def test_a_folder_is_scored_whole_though_its_table_omits_scans(exported, other_site, tmp_path):
    table = pd.read_csv(other_site)
    table[:5].to_csv(other_site, index=False)
    result = octdl.predict(exported("contours"), other_site.parent, tmp_path / "out")
    assert set(result.volumes["path"]) == set(table["path"])
    assert result.volumes["label"].tolist() == [*table["label"][:5], "", "", ""]
