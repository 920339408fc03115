"""Networks and backbones of a user's own, from training to the exported model."""

import sys

import numpy as np
import pytest
import timm
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION, tiny_network
from safetensors.torch import save_file

import octdl
from octdl.methods.resnet import ResNet, ResNetSettings
from octdl.study.config.compose import composed

OWN = """
import numpy as np, pandas as pd, timm
from torch import nn
from octdl.methods.resnet import ResNet
from octdl.methods.scorer import Scores

class Plain(ResNet):
    def build_network(self, class_count):
        return nn.Sequential(nn.Flatten(), nn.Linear(32 * 16, 5), nn.Linear(5, class_count))

class Certain(Plain):
    def score_units(self, scores, level, units):
        return Scores.of(np.tile([0.01, 0.99], (len(set(units)), 1)))

def grey():
    return nn.Sequential(nn.Conv2d(1, 6, 8, 8), nn.ReLU())

@timm.models.register_model
def registered_rgb(pretrained=False, **options):
    return nn.Sequential(nn.Conv2d(3, 6, 8, 8), nn.ReLU())
"""


@pytest.fixture
def mine(config_dir):
    start = "# @package _global_\ndefaults: [{}, _self_]\nmethod: {{_target_: own.{}}}"
    files = {f"method/{x.lower()}.yaml": start.format("resnet", x) for x in ("Plain", "Certain")}
    return config_dir({"own.py": OWN} | files)


def round_trip(phantom, folder, settings, **options):
    """Train and export one fold, and check that both runtimes give its scores."""
    rows = octdl.train(phantom, folder / "study", settings, **options).predictions
    files = [phantom.parent / path for path in rows["path"].unique()]
    octdl.export(folder / "study", folder / "model", **options)
    for device in ("cpu", None):
        model = octdl.load_model(folder / "model", device=device, **options)
        np.testing.assert_allclose(model.predict(files)[:, 1], rows["p_tumour"], atol=1e-4)
    return model, files


def test_a_methods_own_pooling_survives_onnx(phantom, tmp_path, mine):
    settings = ["method=certain", *QUICK_RESNET[1:], "fold=0"]
    model, files = round_trip(phantom, tmp_path, settings, config_dir=mine)
    assert set(octdl.predict(model, files, tmp_path / "out").volumes["p_tumour"]) == {0.99}
    with pytest.raises(octdl.InputError, match="--config-dir"):
        octdl.load_model(model.path)


def test_a_network_alone_needs_no_code_and_embeds_its_last_layers_input(phantom, tmp_path, mine):
    settings = ["method=plain", *QUICK_RESNET[1:], "fold=0", "method.roi.count=1"]
    model, files = round_trip(phantom, tmp_path, settings, config_dir=mine)
    frames = octdl.read(files[0]).pixels.copy()
    frames[1] = 0
    features, head = model.embed(frames), model._embedder.network[-1]
    logits = features @ head.weight.detach().numpy().T + head.bias.detach().numpy()
    scores = octdl.load_model(model.path).predict(frames)
    np.testing.assert_allclose(np.diff(logits), np.diff(np.log(scores)), atol=1e-4)
    assert np.isnan(features).all(axis=1).tolist() == [False, True, False]
    assert "classes: normal, tumour" in repr(model)


@pytest.mark.parametrize(
    ("quick", "backbone"),
    [(QUICK_AUTO, "own.grey"), (QUICK_XCEPTION, "own.grey"), (QUICK_AUTO, "registered_rgb")],
)
def test_a_backbone_may_be_a_plain_module(phantom, tmp_path, mine, quick, backbone):
    sys.path.append(str(mine))
    __import__("own")
    settings = [*quick, f"method.backbone={backbone}", "method.pretrained=true", "fold=0"]
    round_trip(phantom, tmp_path, settings, config_dir=mine)


def test_a_backbone_may_be_an_object_which_no_fit_changes(phantom, tmp_path):
    module = tiny_network(7)
    before = module[0].weight.clone()
    settings = dict(x.split("=") for x in QUICK_XCEPTION) | {"method.backbone": module, "fold": 0}
    model, files = round_trip(phantom, tmp_path, settings)
    assert model.embed(files[0]).shape == (3, 7)
    assert module[0].weight.equal(before)


@pytest.mark.parametrize("backbone", ["os.abort", "own.nn.ReLU", "own.ResNet", "local-dir:."])
def test_a_backbones_name_reaches_no_other_code(phantom, tmp_path, mine, backbone):
    with pytest.raises(octdl.InputError, match="no timm model"):
        octdl.train(phantom, tmp_path, f"method.backbone={backbone}", config_dir=mine)


@pytest.mark.parametrize("quick", [QUICK_AUTO, QUICK_XCEPTION], ids=["auto", "xception"])
def test_a_hub_backbone_needs_the_hub_only_to_train(phantom, tmp_path, monkeypatch, quick):
    source = timm.create_model("test_resnet")
    timm.models.save_for_hf(source, str(tmp_path), safe_serialization=True)
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    with monkeypatch.context() as hub:
        hub.setattr("octdl.networks.backbones._check_hub", lambda *_: None)
        hub.setattr(
            "timm.models._hub.hf_hub_download",
            lambda *x, **y: str(tmp_path / (y.get("filename") or x[-1])),
        )
        settings = [*quick, "method.backbone=hf-hub:lab/net", "method.pretrained=true", "fold=0"]
        octdl.train(phantom, tmp_path / "study", settings)
    monkeypatch.setattr("timm.models.load_model_config_from_hf", None)
    assert octdl.load_model(octdl.export(tmp_path / "study", tmp_path / "m"), device="cpu").classes


def test_a_new_setting_breaks_no_study_or_model(released, monkeypatch):
    class Later(ResNetSettings):
        novelty: int = 3

    monkeypatch.setattr(ResNet, "settings_type", Later)
    assert octdl.load_model(released / "models/resnet", device="cpu").folds[0].settings.novelty == 3
    settings = [*QUICK_RESNET, "name=resnet", "split.folds=2"]
    with pytest.raises(octdl.InputError, match="novelty was None and is now 4"):
        octdl.train(released / "data", released / "study", [*settings, "+method.novelty=4"])
    octdl.train(released / "data", released / "study", settings)


def test_a_function_is_named_after_what_it_builds():
    names = [composed({"method.backbone": lambda n=n: tiny_network(n)}) for n in (3, 4, 3)]
    assert names[0] == names[2] != names[1]
