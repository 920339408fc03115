"""Labs' data through whole commands."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import writers
from helpers import QUICK_RESNET, QUICK_XCEPTION, loaded, tissue, write_data
from PIL import Image

import octdl
from octdl.cli import main
from octdl.data.simulate import simulate

QUICK = ["method=contours", "split.folds=3"]


def add_rows(data, *rows):
    with (data / "labels.csv").open("a", encoding="utf-8") as file:
        file.writelines(f"{row}\n" for row in rows)


def test_a_clean_phantom_has_no_findings_even_with_each_frame_under_its_own_name(tmp_path):
    table = pd.read_csv(
        simulate(tmp_path, patients=12, frames=4, depth_px=128, width_px=160, seed=3)
    )
    assert octdl.inspect(tmp_path, tmp_path / "out").findings.empty
    frames = table.merge(pd.DataFrame({"first_frame": range(4)}), how="cross")
    frames.assign(last_frame=frames["first_frame"], patient=frames.index).to_csv(tmp_path / "f.csv")
    inspection = octdl.inspect(tmp_path / "f.csv", tmp_path / "out")
    assert "duplicate" not in set(inspection.findings["kind"])
    assert set(map(tuple, inspection.scans[["height", "width"]].to_numpy())) == {(128, 160)}
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        ".octdl-inspect.json",
        "inspect.html",
        "scans.csv",
        "findings.csv",
    }


def test_copies_are_found_and_never_split(data, tmp_path, pages):
    table = pd.read_csv(data / "labels.csv").drop_duplicates("patient")
    changes = {
        "saved.jpg": lambda image: image,
        "small.png": lambda image: image.resize((100, 60)),
        "mirrored.png": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        "all.jpg": lambda image: image.rotate(180).resize((240, 130)),
    }
    expected = set()
    for (name, change), row in zip(changes.items(), table.itertuples(), strict=False):
        change(Image.fromarray(tifffile.imread(data / row.path)[1])).save(data / name)
        own = name == "mirrored.png"  # under its own patient, with another label
        add_rows(data, f"{name},tumour,{row.patient if own else 'Copier ' + name}")
        expected.add(frozenset((name, row.path)))

    study = octdl.train(data, tmp_path / "study", QUICK)
    copies = study.table("findings").query("kind == 'duplicate'")
    assert set(map(frozenset, copies[["path", "other_path"]].to_numpy())) == expected
    roles = study.splits.pivot(index="patient", columns="fold", values="role")
    for first, second in copies[["patient", "other_patient"]].to_numpy():
        assert roles.loc[first].equals(roles.loc[second])
    page = (study.path / "report.html").read_text(encoding="utf-8")
    assert "Copies: 4" in page
    assert "Copier" not in page
    assert "saved.jpg" not in page

    fixed = pd.read_csv(data / "labels.csv")
    fixed["split"] = np.where(fixed["patient"].str.startswith("Copier"), "test", "train")
    fixed.to_csv(data / "labels.csv", index=False)
    with pytest.raises(octdl.InputError, match="separates patients who share a picture"):
        octdl.train(data, tmp_path / "fixed", QUICK)


def test_flawed_scans_are_named_and_an_unreadable_one_stops_nothing_else(data, tmp_path, capsys):
    other = simulate(tmp_path / "other", patients=2, frames=1, depth_px=96, width_px=160, seed=9)
    first, second = (tifffile.imread(file) for file in sorted(other.parent.glob("scans/*")))
    radius = np.hypot(*np.mgrid[-50:50, -50:50])
    flawed = {
        "blank": np.zeros_like(first),
        "upside_down": first[::-1],
        "saturated": (second * 2.0).clip(max=255).astype(np.uint8),
        "no_tissue": tissue(top=999),
        "circular": tissue((100, 100), 0) * ((radius > 25) & (radius < 45)),
    }
    for kind, pixels in flawed.items():
        Image.fromarray(pixels).save(data / f"{kind}.png")
    (data / "unreadable.png").write_text("no picture")
    add_rows(data, *(f"{kind}.png,normal,<i>{kind}" for kind in (*flawed, "unreadable", "gone")))
    assert main(["inspect", str(data), "--out", str(tmp_path / "out")]) == 0
    findings = (
        pd.read_csv(tmp_path / "out/findings.csv")
        .query("kind != 'pixel_size'")
        .set_index("path")["kind"]
        .to_dict()
    )
    assert findings == {f"{kind}.png": kind for kind in (*flawed, "unreadable")} | {
        "gone.png": "unreadable"
    }
    page = (tmp_path / "out/inspect.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    assert page.count("<polyline") > 16
    assert (
        main(["inspect", str(data), "--out", str(data.parent / "other"), "data.reader.axes=x"]) == 2
    )


def padded(image):
    return np.vstack([np.full_like(image[:9], 255), image[9:]])


@pytest.mark.parametrize(
    ("clue", "change"),
    [
        ("image size", lambda image: image[:, :100]),
        ("file type", lambda image: image.astype(np.uint16)),
        ("padding", padded),
        ("noise above", lambda image: np.where(image < 30, image // 2, image)),
    ],
)
def test_a_shortcut_is_found(tmp_path, clue, change):
    images = [change(tissue(seed=i)) if i % 2 else tissue(seed=i) for i in range(16)]
    findings = octdl.inspect(
        write_data(tmp_path, images, ["a", "b"] * 8), tmp_path / "out"
    ).findings
    assert findings.query("kind == 'shortcut'")["message"].str.contains(clue).any()


def test_one_volume_in_every_format_gives_the_same_predictions_and_leaks_no_header(data, tmp_path):
    table = pd.read_csv(data / "labels.csv").assign(scanner="tif", axial_um=6, lateral_um=5)
    volumes = [tifffile.imread(data / path) for path in table["path"]]
    scores = []
    for name, write in writers.WRITERS.items():
        paths = [f"{number:02}{name}" for number in range(len(table))]
        *_, settings = (write(data / x, frames) for x, frames in zip(paths, volumes, strict=True))
        table.assign(path=paths).to_csv(data / "labels.csv", index=False)
        reader = [f"data.scanners.TIF.{key}={value}" for key, value in (settings or {}).items()]
        quick = [*QUICK_RESNET, "trainer.max_epochs=1", "fold=0", *reader]
        scores.append(octdl.train(data, tmp_path / "out" / name, quick).predictions["p_tumour"])
    np.testing.assert_allclose(scores, [scores[0]] * len(scores), atol=1e-6)
    for file in (tmp_path / "out").rglob("*.*"):
        assert file.is_dir() or writers.SECRET.encode() not in file.read_bytes()


def test_scans_are_resampled_to_the_median_pixel_with_their_columns(tmp_path):
    images = [tissue(), tissue(seed=1), tissue((48, 320), top=15), tissue(seed=2)]
    file = write_data(tmp_path, images, list("abab"))
    sizes = {"axial_um": [5, 5.05, 10, None], "lateral_um": [4, 4, 2, None]}
    pd.read_csv(file).assign(**sizes, first_column=[0, 0, 100, 0]).to_csv(file, index=False)
    data = loaded(file, tmp_path / "cache", "data.axial_um=5")
    assert [scan.pixels().shape for scan in data.bscans] == [
        (96, 160),
        (96, 160),
        (96, 110),
        (96, 160),
    ]
    assert [scan.axial_um for scan in data.bscans] == [5, 5.05, 5, None]
    assert np.abs(data.bscans[2].surface() - 30).max() <= 1
    assert loaded(file, tmp_path / "cache", "data.resample=false").bscans[2].pixels().shape == (
        48,
        220,
    )


@pytest.mark.parametrize("quick", [QUICK_XCEPTION, ["method=scores", "split.folds=3"]])
def test_two_scanners_train_together_and_one_is_tested(data, tmp_path, quick):
    table = pd.read_csv(data / "labels.csv").assign(scanner="Catheter", last_frame=1)
    bench = table[::2].assign(scanner="bench", path=table["path"][::2] + ".mat", axial_um=12)
    for path in bench["path"]:
        decibels = tifffile.imread(data / path.removesuffix(".mat"))[:, ::2] / 5 - 80
        writers.matlab5(data / path, decibels)
    pd.concat([table, bench]).to_csv(data / "labels.csv", index=False)
    settings = [*quick, "data.scanners.bench.axes=[depth,width,frame]", "fold=0"]
    both = octdl.train(data, tmp_path / "s", settings)
    assert set(both.table("subgroups")["subgroup"]) == {"Catheter", "bench"}
    model = next(both.path.glob("fits/*/*/*/*/model.json")).read_text()
    assert "bench/float32" in model
    assert "Catheter/uint8" in model

    rows = octdl.train(data, both.path, [*settings, "split.test_scanner=Bench"]).predictions
    assert set(rows.query("protocol == 'patient_kfold3_on_bench'")["path"]) < set(bench["path"])
    with pytest.raises(octdl.InputError, match="another pixel size"):
        octdl.train(data, both.path, [*settings, "data.resample=false"])


def test_without_patient_ids_only_an_ungrouped_split_runs_and_is_marked(data, tmp_path):
    source = {"pattern": "scans/*_{label}.tif"}
    with pytest.raises(octdl.InputError, match=r"split\.by=volume"):
        octdl.train(data, tmp_path / "s", QUICK, **source)
    assert (
        octdl.train(data, tmp_path / "s", [*QUICK, "split.by=volume"], **source)
        .metrics["leaky"]
        .all()
    )


def test_the_papers_rule_is_for_presets_and_on_request(data, tmp_path):
    study = octdl.train(data, tmp_path / "s", QUICK)
    study = octdl.train(data, study.path, ["experiment=luo2019"])
    assert set(study.metrics["method"]) == {"contours"}
    assert len(list(study.path.glob("cache/surfaces-*"))) == 2
    with pytest.raises(octdl.InputError, match="rule=otsu"):
        octdl.train(data, study.path, [*QUICK, "data.surface.smooth_px=1"])
