"""What is stale or damaged is rebuilt, or else named."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import QUICK_RESNET

import octdl
from octdl import code_digests
from octdl.methods.handcrafted.contours import Contours
from octdl.methods.neural import NeuralMethod

SETTINGS = ["method=contours", "split.folds=3"]
DAMAGES = {
    "halved": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "whole lines lost": lambda data: data[: data.rfind(b"\n", 0, len(data) // 2) + 1],
    "zeroed": lambda data: data[:-99] + bytes(min(len(data), 99)),
}


@pytest.fixture(scope="module")
def clean(phantom, tmp_path_factory):
    return octdl.train(phantom, tmp_path_factory.mktemp("study"), SETTINGS)


@pytest.fixture
def study(clean, tmp_path):
    return shutil.copytree(clean.path, tmp_path / "study")


def damage(file, kind):
    file.write_bytes(DAMAGES[kind](file.read_bytes()))


@pytest.mark.parametrize("kind", DAMAGES)
@pytest.mark.parametrize("parts", [["pixels", "surfaces-*", "features-*"], ["about"], ["."]])
def test_a_damaged_cache_is_rebuilt(clean, study, phantom, kind, parts):
    shutil.rmtree(study / "fits")
    for part in parts:
        for file in sorted(study.glob(f"cache/{part}/*.*"))[::2]:
            damage(file, kind)
    rebuilt = octdl.train(phantom, study, SETTINGS)
    pd.testing.assert_frame_equal(rebuilt.predictions, clean.predictions, check_exact=True)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("fold1/scores.csv", kind) for kind in DAMAGES),
        ("fold1/fit.json", "halved"),
        ("fold1/explanation.json", "zeroed"),
        ("seed0/splits.csv", "whole lines lost"),
        ("medians/contours.csv", "whole lines lost"),
    ],
)
def test_report_names_a_damaged_file_and_train_makes_it_again(clean, study, phantom, name, kind):
    damage(file := next(study.glob(f"fits/**/{name}")), kind)
    with pytest.raises(octdl.InputError, match=f"{file.name} is damaged"):
        octdl.Study(study).report()
    rebuilt = octdl.train(phantom, study, SETTINGS)
    for table in ("predictions", "metrics", "feature_tests"):
        pd.testing.assert_frame_equal(rebuilt.table(table), clean.table(table))


def test_damaged_weights_are_not_exported(study, tmp_path):
    damage(next(study.glob("fits/**/fold1/model.safetensors")), "zeroed")
    with pytest.raises(octdl.InputError, match=r"model\.safetensors is damaged"):
        octdl.export(study, tmp_path / "model")


@pytest.mark.parametrize("name", ["scans.csv", "predictions.csv"])
def test_a_table_that_was_cut_short_is_named_and_made_again(clean, study, phantom, name):
    damage(study / name, "whole lines lost")
    with pytest.raises(octdl.InputError, match=f"{name} has changed"):
        (octdl.Study(study).report() if name == "scans.csv" else octdl.Study(study)).table(
            "predictions"
        )
    assert octdl.train(phantom, study, SETTINGS).predictions.equals(clean.predictions)


@pytest.mark.parametrize("kind", ["halved", "whole lines lost"])
def test_half_the_scores_of_a_released_study_are_noticed(released, kind):
    damage(next(released.glob("study/fits/**/scores/fold1/scores.csv")), kind)
    with pytest.raises(octdl.InputError, match=r"scores\.csv is (cut short|damaged)"):
        octdl.Study(released / "study").report()


@pytest.mark.usefixtures("every_epoch_saved")
def test_a_damaged_checkpoint_starts_its_fit_anew(phantom, tmp_path, monkeypatch):
    settings = [*QUICK_RESNET, "fold=0"]
    with monkeypatch.context() as patch, pytest.raises(octdl.FitError):
        patch.setattr(NeuralMethod, "save", None)
        octdl.train(phantom, tmp_path / "a", settings)
    damage(next(tmp_path.rglob("last.ckpt")), "halved")
    resumed, fresh = (octdl.train(phantom, tmp_path / x, settings).predictions for x in "ab")
    pd.testing.assert_frame_equal(resumed, fresh)


def test_a_change_to_octdls_features_renews_them(study, phantom, tmp_path, monkeypatch):
    source = shutil.copytree(code_digests._OCTDL, tmp_path / "octdl")
    calls, compute = [], Contours.features_of
    monkeypatch.setattr(Contours, "features_of", lambda *x: calls.append(1) or compute(*x))
    monkeypatch.setattr(code_digests, "_OCTDL", source)
    monkeypatch.setattr(code_digests, "digest_of_octdl", code_digests.digest_of_octdl.__wrapped__)
    octdl.train(phantom, study, [*SETTINGS, "seed=1", "fold=0"])
    assert not calls
    (source / "features/contours.py").write_text("changed = True")
    octdl.train(phantom, study, [*SETTINGS, "seed=2", "fold=0"])
    assert len(calls) >= 48


OWN_METHOD = """
from octdl.methods.handcrafted.contours import Contours


class Own(Contours):
    def features_of(self, scan):
        import helper

        return super().features_of(scan) * helper.GAIN
"""


def test_a_change_to_a_users_helper_renews_features_and_mixes_no_fits(phantom, tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method/own.yaml").write_text(
        "# @package _global_\ndefaults: [contours, _self_]\nmethod: {_target_: own.Own}"
    )
    (tmp_path / "own.py").write_text(OWN_METHOD)

    def run(*words):
        options = {"cwd": tmp_path, "env": os.environ | {"OCTDL_PATH": str(tmp_path)}}
        command = [sys.executable, "-B", "-m", "octdl", *words]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def train(helper, name):
        (tmp_path / "helper.py").write_text(helper)
        settings = ["method=own", "split.folds=2", "fold=0", f"name={name}"]
        return run("train", phantom, "--out", "s", *settings)

    assert train("GAIN = 1", "first").returncode == 0
    assert run("export", "s", "--out", "model").returncode == 0
    assert "OCTDL_PATH" in (tmp_path / "model/README.md").read_text("utf-8")
    (tmp_path / "helper.py").write_text("# A comment changes nothing.\nGAIN = (1)")
    assert run("predict", "model", phantom, "--out", "scores").returncode == 0
    assert "name first is taken" in train("GAIN = 2", "first").stderr
    assert "has changed since" in run("predict", "model", phantom, "--out", "scores").stderr
    assert train("GAIN = 2", "second").returncode == 0
    first, second = (pd.read_csv(tmp_path / f"s/features/{x}.csv") for x in ("first", "second"))
    pd.testing.assert_series_equal(2 * first["S2"], second["S2"])
