import errno
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK_RESNET, snapshot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import octdl
from octdl.cli import main
from octdl.data.scans import store
from octdl.data.simulate import simulate
from octdl.methods.handcrafted.contours import Contours
from octdl.methods.neural import NeuralMethod
from octdl.study.config.job import make_jobs
from octdl.study.running import launching
from octdl.study.storage.fits import Fits
from octdl.training import callbacks
from octdl.training.classifier import OCTClassifier

SWEEP = ["method=contours,dft", "seed=0,1", "split.folds=2"]


@pytest.fixture(scope="module")
def swept(phantom, tmp_path_factory):
    return octdl.train(phantom, tmp_path_factory.mktemp("swept"), SWEEP, multirun=True)


def test_any_setting_sweeps_and_goes_to_the_methods_that_have_it():
    sweep = ["method=resnet,contours", "method.dropout=0.1,0.2", "seed=range(2)", "data.positive=é"]
    jobs = make_jobs([*sweep, "data.classes.a=[b,c]"], multirun=True)
    assert {(job.name, job.settings.seed) for job in jobs} == {
        (name, seed)
        for name in ("resnet_dropout-0.1", "resnet_dropout-0.2", "contours")
        for seed in (0, 1)
    }
    assert jobs[0].settings.data.classes == {"a": ["b", "c"]}
    for overrides, multirun, message in [
        (["seed=0,1"], False, "add -m"),
        (["method=resnet,contours"], False, "add -m"),
        (["seed=range(1000000000)"], True, "combinations"),
    ]:
        with pytest.raises(octdl.InputError, match=message):
            make_jobs(overrides, multirun=multirun)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["method=contours,dft", "name=x"], "name x is taken"),
        (["method=contours", "data.positive=normal,tumour"], "one data.positive"),
        (["method=contours", "fold=0,7"], "no fold=7"),
        (["hydra/launcher=submitit_local", "hydra.launcher.gpu=1"], "hydra.launcher.gpu"),
    ],
)
def test_every_job_is_checked_before_any_runs(phantom, tmp_path, settings, message):
    with pytest.raises(octdl.InputError, match=message):
        octdl.train(phantom, tmp_path / "s", settings, multirun=True)
    assert not (tmp_path / "s").exists()


def test_a_sweep_equals_its_single_commands(swept, phantom, tmp_path):
    single = octdl.train(phantom, tmp_path, ["method=dft", "seed=1", "split.folds=2"]).predictions
    expected = swept.predictions.query("method == 'dft' and seed == 1").reset_index(drop=True)
    pd.testing.assert_frame_equal(single, expected, check_exact=True)
    assert set(zip(swept.metrics["folds_done"], swept.metrics["folds"], strict=True)) == {(4, 4)}


@pytest.mark.skipif(sys.platform == "win32", reason="submitit needs POSIX signals")
def test_submitits_local_launcher_gives_the_same_predictions(swept, phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["method=dft", "split.folds=2", "hydra/launcher=submitit_local"]
    found = octdl.train(phantom, "a b's", settings, multirun=True).predictions
    assert [file.name for file in tmp_path.iterdir()] == ["a b's"]
    expected = swept.predictions.query("method == 'dft' and seed == 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected)


def test_processes_share_the_fits_and_each_gets_a_gpu(swept, phantom, tmp_path, monkeypatch):
    devices, start = [], subprocess.Popen
    monkeypatch.setattr(launching, "visible_gpus", lambda _: ["3", "5"])
    monkeypatch.setattr(
        launching.subprocess,
        "Popen",
        lambda *x, env: devices.append(env["CUDA_VISIBLE_DEVICES"]) or start(*x, env=env),
    )
    found = octdl.train(phantom, tmp_path, SWEEP, multirun=True)
    pd.testing.assert_frame_equal(found.predictions, swept.predictions)
    assert devices == ["3", "5"]
    assert len(list(tmp_path.rglob("events.*"))) == len(list(tmp_path.rglob("fit.json"))) == 8


def test_a_running_fit_holds_its_name_and_its_data(phantom, tmp_path, monkeypatch):
    learn, refusals = Contours.learn, []

    def meddle(*arguments):
        for change in ("method.svm_c=2", "data.classes.benign=normal"):
            with pytest.raises(octdl.InputError) as error:
                octdl.train(phantom, tmp_path, ["method=contours", "name=x", "fold=1", change])
            refusals.append(str(error.value))
        return learn(*arguments)

    monkeypatch.setattr(Contours, "learn", meddle)
    octdl.train(phantom, tmp_path, ["method=contours", "name=x", "fold=0"])
    assert "svm_c was 1.0" in refusals[0]
    assert "differs in label" in refusals[1]


def test_a_failed_fit_stops_no_other_and_is_named(swept, phantom, tmp_path, monkeypatch, capsys):
    save = Fits.save_scores

    def full_disk(self, fit, scores):
        if (fit.name, fit.seed) == ("contours", 1):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(self, fit, scores)

    command = ["train", str(phantom), "--out", str(tmp_path), "-m", *SWEEP]
    with monkeypatch.context() as patch:
        patch.setattr(Fits, "save_scores", full_disk)
        assert main(command) == 1
    assert (
        "No space left on device. In:\n  contours, patient_kfold2, seed 1, fold 0"
        in capsys.readouterr().err
    )
    counts = octdl.Study(tmp_path).metrics.groupby("method")[["folds_done", "folds"]].first()
    assert counts.to_numpy().tolist() == [[2, 4], [4, 4]]
    assert main(command) == 0
    pd.testing.assert_frame_equal(octdl.Study(tmp_path).predictions, swept.predictions)


RECIPE = [
    *QUICK_RESNET,
    *("fold=0", "method.learning_rate=1e-2", "method.flip=true", "trainer.max_epochs=30"),
    *("method.patience=3", "method.min_steps=20", "method.plateau.epochs=1"),
]


def learning_rates(study):
    events = EventAccumulator(str(next(study.path.glob("fits/*/*/*/fold0")))).Reload()
    return {event.step: event.value for event in events.Scalars("train/learning_rate")}


def interrupting(patch, owner, hook, when):
    real = getattr(owner, hook)

    def interrupt(self, *arguments):
        if when(self):
            raise KeyboardInterrupt
        return real(self, *arguments)

    patch.setattr(owner, hook, interrupt)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.usefixtures("every_epoch_saved")
def test_an_interrupted_fit_ends_as_an_unbroken_one(phantom, tmp_path, monkeypatch, workers):
    unbroken = octdl.train(phantom, tmp_path / "a", RECIPE)
    curves = json.loads(next(tmp_path.glob("a/**/explanation.json")).read_text())["learning_curves"]
    assert 3 < len(curves) < 30

    stops = [
        (
            OCTClassifier,
            "on_train_batch_end",
            lambda x: x.current_epoch == len(curves) - 1,
        )
    ]
    stops += [(NeuralMethod, "save", bool)] * (not workers)  # after stopping early
    for stop, epochs in zip(stops, (len(curves) - 1, len(curves)), strict=False):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupting(patch, *stop)
            octdl.train(phantom, tmp_path / "b", RECIPE)
        last = torch.load(next(tmp_path.glob("b/**/last.ckpt")), weights_only=True)
        assert last["callbacks"]["History"]["curves"] == curves[:epochs]  # not just the best epoch
    resumed = octdl.train(phantom, tmp_path / "b", [*RECIPE, f"data.workers={workers}"])
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions, check_exact=True)
    assert (
        json.loads(next(tmp_path.glob("b/**/explanation.json")).read_text())["learning_curves"]
        == curves
    )
    assert learning_rates(resumed).items() <= learning_rates(unbroken).items()
    assert not list(tmp_path.rglob("*.ckpt"))


def test_a_fit_resumes_exactly_from_an_epoch_before_its_last(phantom, tmp_path, monkeypatch):
    settings = [*QUICK_RESNET, "fold=0", "trainer.max_epochs=6"]
    unbroken, clock = octdl.train(phantom, tmp_path / "a", settings), SimpleNamespace(now_s=0)
    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    def is_last_epoch(classifier):
        clock.now_s = 8 * (classifier.current_epoch + 1)
        return classifier.current_epoch == 5

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupting(patch, OCTClassifier, "on_train_batch_end", is_last_epoch)
        octdl.train(phantom, tmp_path / "b", settings)
    assert torch.load(next(tmp_path.glob("b/**/last.ckpt")), weights_only=True)["epoch"] == 2
    resumed = octdl.train(phantom, tmp_path / "b", settings)
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions, check_exact=True)


@pytest.mark.usefixtures("every_epoch_saved")
def test_other_settings_do_not_resume_from_a_checkpoint(phantom, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupting(patch, NeuralMethod, "save", bool)
        octdl.train(
            phantom, tmp_path / "a", [*QUICK_RESNET, "name=x", "fold=0", "method.dropout=0"]
        )
    after, fresh = (
        octdl.train(phantom, tmp_path / x, [*QUICK_RESNET, "name=x", "fold=0"]) for x in "ab"
    )
    pd.testing.assert_frame_equal(after.predictions, fresh.predictions)


@pytest.mark.parametrize("scheme", ["kfold", "holdout"])
def test_a_grown_study_keeps_folds_and_cache_and_lists_what_changed(
    phantom, tmp_path, monkeypatch, scheme
):
    settings = ["method=contours", "split.folds=3", f"split.scheme={scheme}"]
    old = octdl.train(phantom, tmp_path / "old", [*settings, "seed=0,1"], multirun=True)
    grown = simulate(tmp_path / "data", patients=21, frames=3, depth_px=96, width_px=160, seed=0)
    table = pd.read_csv(grown).query("patient != 'P004'")
    table.loc[0, "label"] = "tumour"
    table.to_csv(grown, index=False)
    measured, measure = [], store._measure
    monkeypatch.setattr(store, "_measure", lambda *x: measured.append(1) or measure(*x))
    before = snapshot(old.path)

    octdl.train(grown, tmp_path / "new", settings, earlier=old.path)
    new = octdl.train(grown, tmp_path / "new", [*settings, "seed=1"])
    both = old.splits.merge(new.splits, on=["seed", "fold", "patient"])
    assert len(both) == 2 * 3 * 11
    assert both["role_x"].eq("test").equals(both["role_y"].eq("test"))
    assert both["role_x"].eq(both["role_y"]).mean() > 0.9
    assert np.ptp(new.splits.query("role == 'test'").groupby(["seed", "fold"]).size()) <= 2
    assert len(measured) == 12
    assert len(list(new.path.glob("cache/pixels/*"))) == len(table)
    featured, stored = (
        {x.name.partition(".")[0] for x in new.path.glob(f"cache/{kind}/*.npy")}
        for kind in ("features-*", "pixels")
    )
    assert featured == stored
    kept = [x for x in new.path.glob("cache/features-*/*.npy") if x.stat().st_nlink > 1]
    assert len(kept) == len(table) - 12
    changes = (new.path / "changes.txt").read_text()
    for line in (
        "P004_normal.tif is gone",
        "P021_tumour.tif is new",
        "P001_normal.tif differs in label",
    ):
        assert line in changes
    assert snapshot(old.path) == before


def test_a_moved_study_repeats_from_its_own_record(swept, phantom, tmp_path):
    moved = shutil.copytree(swept.path, tmp_path / "moved", ignore=shutil.ignore_patterns("cache"))
    again = octdl.train(phantom, tmp_path / "again", earlier=moved, repeat=True)
    pd.testing.assert_frame_equal(again.predictions, swept.predictions)
    for file in moved.glob("fits/**/*.json"):
        assert str(swept.path.parent) not in file.read_text(encoding="utf-8")


def test_processes_measure_and_describe_scans_as_threads_do(swept, phantom, tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.progress._FRAMES_FOR_PROCESSES", 1)
    found = octdl.train(phantom, tmp_path, ["method=dft", "split.folds=2"]).predictions
    expected = swept.predictions.query("method == 'dft' and seed == 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected)
