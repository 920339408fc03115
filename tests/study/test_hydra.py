"""Groups, a user's own files, and settings as a dictionary."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION
from pytorch_lightning.callbacks import StochasticWeightAveraging
from safetensors.torch import load_file

import octdl
from octdl.cli import main
from octdl.data.layouts import make_layout
from octdl.settings import flattened
from octdl.study.config.components import check_components
from octdl.study.config.compose import composed, method_class, options
from octdl.study.config.job import make_job, make_jobs
from octdl.study.config.overrides import COMPONENTS, as_overrides
from octdl.study.config.settings import JobSettings
from octdl.training.classifier import OCTClassifier

SPY = """
import json, pathlib, pytorch_lightning as pl, torch, octdl

class Spy(pl.Callback):
    def __init__(self, file):
        self.file = pathlib.Path(file)

    def on_train_end(self, trainer, model):
        assert type(model) is octdl.OCTClassifier
        assert isinstance(trainer.datamodule, octdl.OCTDataModule)
        assert trainer.optimizers[0].param_groups[0]["lr"] == 0.002
        parts = trainer.optimizers[0], trainer.lr_scheduler_configs[0].scheduler
        self.file.write_text(json.dumps([type(x).__name__ for x in parts] + sorted(CALLS)))

CALLS = set()

def focal(logits, labels, power):
    CALLS.add(f"focal {power}")
    return torch.nn.functional.cross_entropy(logits, labels)

def darken(image):
    CALLS.add(f"darken {image.ndim}")
    return image / 2
"""


def test_the_files_show_the_defaults_of_the_classes():
    config = composed(["~logger"])
    del config["trainer"]["max_epochs"]  # which belongs to the method
    assert JobSettings.of(config) == JobSettings()
    for name in ("auto", "resnet", "xception", "morphology", "contours", "scores"):
        kind = method_class(name).settings_type
        shown, defaults = make_job([f"method={name}"]).method.settings, kind()
        assert {key for key, value in shown if value != getattr(defaults, key)} <= {"plateau"}
        assert set(composed([f"method={name}"])["method"]) == {"_target_", *kind.model_fields}
    for kind in options("roi"):
        assert make_job([f"roi={kind}"]).method.settings.roi == make_layout(kind)


@pytest.mark.parametrize("choice", [f"{x}={y}" for x in COMPONENTS for y in options(x)])
def test_every_option_can_be_built_and_names_the_method(choice):
    job = make_job(["method=resnet", choice])
    check_components(job.settings)
    assert job.name == ("resnet" if "logger" in choice else f"resnet_{choice.replace('=', '-')}")
    assert make_job(["method=contours", choice]).name == "contours"


@pytest.mark.parametrize("quick", [QUICK_RESNET, QUICK_AUTO], ids=["resnet", "auto"])
def test_an_experiment_file_chooses_every_part(phantom, tmp_path, config_dir, quick):
    experiment = f"""
        # @package _global_
        defaults:
          - override /optimizer: sgd
          - override /scheduler: step
          - override /logger: csv
          - override /augment: all
        name: mine
        callbacks: {{spy: {{_target_: spy.Spy, file: '{tmp_path / "seen.json"}'}}}}
        loss: {{_target_: spy.focal, power: 2}}
        augment: {{darken: {{_target_: spy.darken}}}}
        """
    folder = config_dir({"spy.py": SPY, "experiment/mine.yaml": experiment})
    command = ["train", str(phantom), "--out", str(tmp_path / "s"), "--config-dir", str(folder)]
    command += [
        "+experiment=mine",
        *quick,
        "fold=0",
        "loss.power=3",
        "method.learning_rate=0.002",
        "+optimizer.nesterov=true",
    ]
    assert main(command) == 0
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen == ["SGD", "StepLR", "darken 3", "focal 3"]
    logged = pd.read_csv(next(tmp_path.glob("s/fits/**/csv/*/metrics.csv")))
    assert {"train/loss", "val/loss", "test/bscan_auc"} <= set(logged)
    assert not list(tmp_path.rglob("events.*"))
    assert "OCTDL_PATH" not in os.environ
    # The model needs none of that code.
    assert octdl.load_model(octdl.export(tmp_path / "s", tmp_path / "m"), device="cpu").classes
    with pytest.raises(octdl.InputError, match=r"spy\.Spy, which no configuration file"):
        octdl.train(phantom, tmp_path / "t", earlier=tmp_path / "s", repeat=True)
    config_dir({"spy.py": SPY.replace("image / 2", "image / 3")})
    assert main(command) == 2


def test_an_edited_file_is_read_again(config_dir, monkeypatch):
    for seed in (1, 22):
        folder = config_dir({"experiment/a.yaml": f"# @package _global_\nseed: {seed}"})
        monkeypatch.setenv("OCTDL_PATH", str(folder))
        assert composed(["experiment=a"])["seed"] == seed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1", "must start with the line"),
        ("# @package _global_\nseed: [1", r"a\.yaml"),
        ("# @package _global_\nsed: 1", "Did you mean seed"),
        ("# @package _global_\nmethod: {_target_: octdl.methods.resnet.ResNet}", "in method/"),
    ],
)
def test_a_mistake_in_a_file_is_named(phantom, tmp_path, config_dir, text, message):
    folder = config_dir({"experiment/a.yaml": text})
    with pytest.raises(octdl.InputError, match=message):
        octdl.train(phantom, tmp_path / "s", "experiment=a", config_dir=folder)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optimizer.momentum=0.5", "belongs to optimizer=sgd"),
        ("optimiser=sgd", "Did you mean optimizer"),
        ("optimizer=sgd +optimizer.momentun=1", "optimizer cannot be used.*momentun"),
        ("+optimizer.lr=1", "no _target_"),
        ("+callbacks.a._target_=gone.Thing", "gone.Thing cannot be imported"),
        ("+callbacks.a._target_=torch.nn.ReLU", "ReLU cannot serve"),
        ("augment=gain augment.gain.amount=7", "not 0 to 1"),
        ("logger=[csv,cvs]", "no logger=cvs"),
        ("optimizer=[adam,sgd]", "one optimizer. To try each: -m optimizer=adam,sgd"),
        ("~method.nothing", "'method.nothing' does not exist"),
        ("method=contours roi=band", "roi belongs to method=auto"),
        ("trainer.callbacks=[]", "callbacks=NAME"),
    ],
)
def test_mistakes_are_named_before_any_work(phantom, tmp_path, overrides, message):
    with pytest.raises(octdl.InputError, match=message):
        octdl.train(phantom, tmp_path / "s", ["method=resnet", *overrides.split()])
    assert not (tmp_path / "s").exists()


def test_cfg_prints_settings_that_can_be_added_and_removed(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["method=resnet", "~method.plateau", "+trainer.min_epochs=3", "optimizer=adamw"]
    for data in ([], ["labels.csv", "--out", "study"]):
        assert main(["train", *data, *settings, "name=é", "--cfg", "job"]) == 0
        shown = yaml.safe_load(capsys.readouterr().out)
        assert "plateau" not in shown["method"]
        assert (shown["trainer"]["min_epochs"], shown["optimizer"]["weight_decay"]) == (3, 0.01)
    assert make_job(settings).method.settings.plateau is None
    assert not list(tmp_path.iterdir())


def test_a_dictionary_equals_the_command_line():
    given = {
        "method": "resnet",
        "method.input_size": (64, 32),
        "trainer": {"max_epochs": np.int64(3), "deterministic": True},
        "logger": ["csv", "tensorboard"],
        "optimizer": {"_target_": torch.optim.SGD, "lr": 1e-7},
        "data": {"classes": {"a=b.c": ["01", 'say "x"']}, "positive": "null", "reader.axes": "a,b"},
        "name": "${é} 007",
    }
    typed = (
        "method=resnet method.input_size=[64,32] trainer.max_epochs=3 trainer.deterministic=true"
    )
    typed += " logger=[csv,tensorboard] +optimizer._target_=torch.optim.sgd.SGD +optimizer.lr=1e-7"
    expected = composed([*typed.split(), "name=${é} 007", "data.reader.axes=a,b"])
    expected["data"] |= {"classes": given["data"]["classes"], "positive": "null"}
    assert dict(flattened(composed(given))) == dict(flattened(expected))
    sweep = {
        "method": ["resnet", "dft"],
        "seed": range(2),
        "method.input_size": (8, 8),
        "roi": "band",
    }
    jobs = make_jobs(as_overrides(sweep, multirun=True), multirun=True)
    assert [job.name for job in jobs] == ["resnet_roi-band_input_size-8x8"] * 2 + ["dft"] * 2
    with pytest.raises(octdl.InputError, match="_target_"):
        composed({"callbacks": [torch.nn.ReLU()]})


@pytest.mark.parametrize(
    ("quick", "roi"),
    [
        (QUICK_RESNET, "band"),
        (QUICK_XCEPTION[:4], "strips"),
        (QUICK_AUTO, "window"),
        (QUICK_AUTO, "strips"),
    ],
)
def test_any_roi_feeds_any_method_through_to_onnx(phantom, tmp_path, quick, roi):
    quick = [x for x in quick if "method.roi" not in x]
    settings = [*quick, f"roi={roi}", "fold=0", "trainer.max_epochs=1", "augment=[gain,tilt]"]
    rows = octdl.train(phantom, tmp_path / "s", settings).predictions
    files = [phantom.parent / path for path in rows["path"].unique()]
    scored = octdl.predict(octdl.export(tmp_path / "s", tmp_path / "m"), files, tmp_path / "o")
    np.testing.assert_allclose(scored.predictions["p_tumour"], rows["p_tumour"], atol=1e-4)
    assert np.isfinite(octdl.load_model(tmp_path / "m").embed(files[0])).all()


@pytest.mark.parametrize(
    "overrides",
    [
        "callbacks=[early_stopping,weight_averaging] optimizer=sgd scheduler=step logger=csv",
        "optimizer=adam scheduler=plateau loss=cross_entropy trainer.check_val_every_n_epoch=2",
        "optimizer=adamw trainer.limit_val_batches=0",
    ],
)
def test_the_options_train(phantom, tmp_path, overrides):
    study = octdl.train(phantom, tmp_path, [*QUICK_RESNET, "fold=0", *overrides.split()])
    assert study.predictions["p_tumour"].between(0, 1).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("callbacks=early_stopping callbacks.early_stopping.monitor=val_loss", "val/auc"),
        (
            "logger=null +callbacks.a._target_=pytorch_lightning.callbacks.LearningRateMonitor",
            "logger",
        ),
    ],
)
def test_a_callback_that_cannot_work_is_a_mistake(phantom, tmp_path, overrides, message):
    with pytest.raises(octdl.InputError, match=message):
        octdl.train(phantom, tmp_path, [*QUICK_RESNET, "fold=0", *overrides.split()])


def test_a_users_trainer_file_outranks_the_method(config_dir, monkeypatch):
    monkeypatch.setenv("OCTDL_PATH", str(config_dir({"trainer/short.yaml": "max_epochs: 3"})))
    trainer = composed(["method=resnet", "trainer=short"])["trainer"]
    assert trainer == {"accelerator": "auto", "devices": 1, "precision": "auto", "max_epochs": 3}


def test_a_stochastic_average_is_kept(phantom, tmp_path, monkeypatch):
    swa, averages = StochasticWeightAveraging, []
    transfer = swa.transfer_weights

    def spy(average, model):
        averages.append(average.network.head.weight.clone())
        transfer(average, model)

    monkeypatch.setattr(swa, "transfer_weights", staticmethod(spy))
    callback = {"_target_": swa, "swa_lrs": 0.01, "swa_epoch_start": 1}
    chosen = as_overrides({"callbacks": {"swa": callback}, "trainer.max_epochs": 3, "fold": 0})
    octdl.train(phantom, tmp_path, [*QUICK_RESNET, *chosen])
    kept = load_file(next(tmp_path.glob("**/model.safetensors")))["head.weight"]
    assert torch.equal(kept, averages[-1].cpu())


@pytest.mark.usefixtures("every_epoch_saved")
def test_averaged_weights_are_kept_and_resume_exactly(phantom, tmp_path, monkeypatch):
    settings = [*QUICK_RESNET, "fold=0", "trainer.max_epochs=5", "scheduler=cosine", "augment=all"]
    settings += ["callbacks=weight_averaging", "callbacks.weight_averaging.decay=0.7"]
    validated, step = [], OCTClassifier.on_validation_batch_end
    monkeypatch.setattr(
        OCTClassifier,
        "on_validation_batch_end",
        lambda self, *_: validated.append(self.network.head.weight.clone()),
    )
    unbroken = octdl.train(phantom, tmp_path / "a", settings)
    kept = load_file(next(tmp_path.glob("a/**/model.safetensors")))["head.weight"]
    assert any(torch.equal(kept, weights) for weights in validated)

    def interrupt(self, *_):
        if self.current_epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(OCTClassifier, "on_validation_batch_end", interrupt)
    with pytest.raises(KeyboardInterrupt):
        octdl.train(phantom, tmp_path / "b", settings)
    monkeypatch.setattr(OCTClassifier, "on_validation_batch_end", step)
    resumed = octdl.train(phantom, tmp_path / "b", settings)
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions, check_exact=True)


def test_nothing_comes_from_hydras_internals():
    files = Path(octdl.__file__).parent.rglob("*.py")
    assert not [file for file in files if "hydra._internal" in file.read_text("utf-8")]
