import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_RESNET
from safetensors.numpy import load_file

import octdl
from octdl.deploy.frames import Converter

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "method", ["auto", "resnet", "xception", "dft_csac", "morphology", "contours", "scores"]
)
def test_a_moved_model_gives_its_folds_scores_by_every_route(study, exported, phantom, method):
    folder = exported(method, 1)
    rows = study.predictions.query("method == @method and fold == 1")
    files = [phantom.parent / path for path in rows["path"].unique()]
    pixels = np.concatenate([octdl.read(file).pixels for file in files])
    for device in (None, "cpu"):
        model = octdl.load_model(folder, device=device)
        for scans in (files, pixels, pixels.astype(float)):
            np.testing.assert_allclose(
                model.predict(scans), rows[["p_normal", "p_tumour"]], atol=1e-4
            )
    assert model.decide(model.predict(pixels)) == rows["predicted"].tolist()
    for file in folder.rglob("*.*"):
        for private in (
            "P001",
            "scans/",
            str(study.path),
            "site-packages",
            "octdl.methods",
            "_target_",
        ):
            assert private.encode() not in file.read_bytes(), (file, private)


def test_an_ensemble_is_the_mean_of_its_folds_and_its_card_says_so(exported, other_site):
    single = [octdl.load_model(exported("scores", fold)).predict(other_site) for fold in range(3)]
    np.testing.assert_allclose(
        octdl.load_model(exported("scores")).predict(other_site), np.mean(single, 0)
    )
    card = (exported("scores") / "README.md").read_text(encoding="utf-8")
    for words in (
        "those of the single folds",
        "needs new patients",
        "| volume | 0.",
        "Checked on 6",
    ):
        assert words in card


def test_the_folds_of_auto_share_one_encoder_and_draw_their_scores(exported, other_site, tmp_path):
    folder = exported("auto")
    assert sorted(file.suffix for file in folder.glob("encoder-*")) == [".onnx", ".safetensors"]
    assert "probabilities for equally common classes" in (folder / "README.md").read_text("utf-8")
    model, scan = octdl.load_model(folder), next(other_site.parent.glob("scans/*"))
    single = [octdl.load_model(folder, device="cpu").predict(scan), model.predict(scan)]
    np.testing.assert_allclose(*single, atol=1e-4)
    octdl.predict(folder, [scan], tmp_path / "out", pictures=True)
    assert len(list((tmp_path / "out").rglob("frame*.png"))) == 3


def test_the_example_runs_without_torch_and_keeps_its_scores(phantom):
    program = (
        "import runpy, sys; sys.modules['torch'] = None; sys.argv.pop(0);"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    arguments = EXAMPLE / "example.py", phantom.parent / "scans/P001_normal.tif"
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert len(done.stdout.splitlines()) == 3, done.stderr
    rows, columns = np.mgrid[:256, :512]
    frame = (30 + (rows > 60) * (170 - rows // 2 + 25 * np.sin(columns / 4))).astype(np.uint8)
    for device in (None, "cpu"):
        scores = octdl.load_model(EXAMPLE, device=device).predict(frame)
        assert scores[0, 1] == pytest.approx(0.52558, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "fold0/model.onnx",
            lambda data: data[:-9],
            r"damaged.*model\.onnx is missing or has changed",
        ),
        ("model.json", lambda data: data[:99], r"damaged.*model\.json is unusable"),
        (
            "model.json",
            lambda data: data.replace(b'_version": 3', b'_version": 9'),
            "format 9.*Upgrade",
        ),
        ("model.json", lambda data: data.replace(b'"seen.json"', b'"../x.json"'), "damaged"),
        (
            "model.json",
            lambda data: data.replace(b'd": "resnet"', b'd": "os.system"'),
            "no method=",
        ),
    ],
)
def test_a_damaged_or_newer_model_gets_a_clear_message(tmp_path, name, change, message):
    folder = shutil.copytree(EXAMPLE, tmp_path / "model")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(octdl.InputError, match=message):
        octdl.load_model(folder, device="cpu")


def test_export_overwrites_nothing_and_refuses_a_model_that_scores_otherwise(
    study, exported, tmp_path, monkeypatch
):
    with pytest.raises(octdl.InputError, match="--method: auto, contours, dft_csac"):
        octdl.export(study.path, tmp_path / "a")
    with pytest.raises(octdl.InputError, match="already holds"):
        octdl.export(study.path, exported("scores"), method="contours")
    assert octdl.export(study.path, exported("scores"), method="scores") == exported("scores")
    monkeypatch.setattr(Converter, "_typed", lambda _, pixels: (pixels // 2, "uint8"))
    with pytest.raises(octdl.InputError, match="differ from the study's"):
        octdl.export(study.path, tmp_path / "a", method="morphology")
    assert not list(tmp_path.iterdir())


def test_a_moved_study_exports_but_says_whether_it_was_checked(
    study, phantom, tmp_path, monkeypatch
):
    moved = shutil.copytree(
        study.path, tmp_path / "a/b/study", ignore=shutil.ignore_patterns("cache")
    )
    monkeypatch.chdir(tmp_path)
    for data, words in ((None, "Not checked"), (phantom.parent, "Checked on")):
        assert octdl.export(moved, method="contours", data=data) == Path("checkpoints/contours")
        assert words in Path("checkpoints/contours/README.md").read_text(encoding="utf-8")


def test_training_starts_from_an_exported_network_but_not_on_its_scans(
    exported, other_site, phantom, tmp_path
):
    start = exported("resnet", 1)
    settings = [*QUICK_RESNET, f"method.weights={start}", "method.learning_rate=1e-9", "fold=0"]
    octdl.train(other_site, tmp_path / "s", settings)
    before, after = (load_file(next(x.rglob("model.safetensors"))) for x in (start, tmp_path / "s"))
    np.testing.assert_allclose(after["head.weight"], before["head.weight"], atol=1e-6)
    assert str(start) not in json.dumps(
        json.loads(next(tmp_path.rglob("fit.json")).read_text())["fit"]
    )
    with pytest.raises(octdl.InputError, match="16 of these files"):
        octdl.train(phantom, tmp_path / "t", settings)
    with pytest.raises(octdl.InputError, match="It is method=resnet"):
        octdl.train(other_site, tmp_path / "t", [*settings, "method.separable=true"])


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_released_auto_keeps_its_scores(device):
    """`format2` is a released model of a tiny backbone. Never regenerate it."""
    rows, columns = np.mgrid[:96, :200]
    frame = (30 + (rows > 25 + columns // 20) * (170 - rows + 25 * np.sin(columns / 4))).astype(
        "u1"
    )
    scores = octdl.load_model(Path(__file__).with_name("format2"), device=device).predict(frame)
    assert scores[0, 1] == pytest.approx(0.4413, abs=1e-3)
