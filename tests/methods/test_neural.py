import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import QUICK_RESNET, QUICK_XCEPTION, stored
from pytorch_lightning.loggers import TensorBoardLogger
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import cross_entropy

from octdl.data.datamodule import FoldDataModule
from octdl.errors import InputError
from octdl.methods.base import FitContext
from octdl.methods.neural import class_weights, weight_size
from octdl.networks.backbones import Backbone
from octdl.study.config.job import make_job
from octdl.training import hardware
from octdl.training.classifier import OCTClassifier

BOTH = pytest.mark.parametrize("quick", [QUICK_RESNET, QUICK_XCEPTION], ids=["resnet", "xception"])
GPU = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else None


def ignore(done, doing):
    pass


@pytest.fixture(scope="module")
def scans(phantom, tmp_path_factory):
    return stored(phantom, tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fit(scans, tmp_path_factory):
    """Fit on 36 B-scans, validating on 12. Returns the method, the data and the logged curves."""

    def fit(*overrides):
        method = make_job(overrides).method
        method.prepare()
        data = FoldDataModule(
            scans.take(np.arange(36)), scans.take(np.arange(36, 48)), "ab", positive=1, seed=0
        )
        logger = TensorBoardLogger(tmp_path_factory.mktemp("logs"), default_hp_metric=False)
        method.fit(data, FitContext(Path(logger.log_dir), ignore, [logger]))
        events = EventAccumulator(logger.log_dir).Reload()
        curves = {tag: [e.value for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
        return method, data, curves

    return fit


def test_xception_itself_lowers_its_loss(fit):
    real = ["method.backbone=legacy_xception", "method.input_size=71", "method.batch_size=12"]
    method, _, curves = fit(
        *QUICK_XCEPTION, *real, "trainer.max_epochs=8", "experiment=saratxaga2021"
    )
    assert sum(p.numel() for p in method.network.parameters()) == 20_811_050
    assert curves["train/loss"][-1] < 0.8 * curves["train/loss"][0]


@BOTH
def test_a_saved_model_scores_alike_one_scan_at_a_time(fit, scans, tmp_path, quick):
    method, _, _ = fit(*quick)
    together = method.score(scans.scans[:4], ignore)
    method.save(tmp_path)
    loaded = make_job([*quick, "method.batch_size=3"]).method
    loaded.load(tmp_path)
    alone = np.concatenate([loaded.score([scan], ignore)[:2] for scan in scans.scans[:4]], axis=1)
    np.testing.assert_allclose(alone, together[:2], atol=1e-6)
    np.testing.assert_allclose(together.augmented.sum(axis=1), 1, atol=1e-6)
    assert np.array_equal(*together[:2]) == (quick is QUICK_RESNET)


def test_resnet_is_normalised_by_its_training_strips(fit):
    method, data, _ = fit(*QUICK_RESNET)
    images = torch.cat(list(data.prepared_dataset("train").plain_batches()))
    torch.testing.assert_close(method.network.mean, images.mean())
    torch.testing.assert_close(method.network.sd, images.std(correction=0))


def test_the_weights_with_the_lowest_balanced_validation_loss_are_kept(fit):
    unsteady = ["method.learning_rate=0.01", "trainer.precision=32", "trainer.max_epochs=40"]
    method, data, curves = fit(*QUICK_RESNET, *unsteady, "method.patience=2", "method.min_steps=0")
    losses = curves["val/loss"]
    assert len(losses) == np.argmin(losses) + 3
    images, labels = (torch.cat(parts) for parts in zip(*data.val_dataloader(), strict=True))
    logits = method.network.eval()(images)
    per_class = [cross_entropy(logits[labels == c], labels[labels == c]).item() for c in (0, 1)]
    assert np.mean(per_class) == pytest.approx(min(losses), abs=1e-5)


@pytest.mark.parametrize(("min_steps", "idle"), [(0, 0), (9, 0), (36, 3)])
def test_the_rate_falls_on_the_fifth_bad_epoch_after_the_least_steps(fit, min_steps, idle):
    # So small a rate changes no weight, which leaves every epoch after the first a bad one.
    frozen = ["method.learning_rate=1e-30", "method.plateau.min_learning_rate=0"]
    frozen += [f"method.min_steps={min_steps}"]  # an epoch has nine
    _, _, curves = fit(*QUICK_RESNET, *frozen, "trainer.max_epochs=30", "method.patience=7")
    expected = [1e-30] * (6 + idle) + [2e-31] * 2
    np.testing.assert_allclose(curves["train/learning_rate"], expected, rtol=1e-5)


@pytest.mark.parametrize(("min_steps", "epochs"), [(0, 10), (24, 12)])
def test_xception_fits_its_length_and_rate_to_the_data_and_the_weights(fit, min_steps, epochs):
    quick = [x for x in QUICK_XCEPTION if "max_epochs" not in x]
    method, _, curves = fit(*quick, f"method.min_steps={min_steps}")  # an epoch has two
    rates = curves["train/learning_rate"]
    assert len(rates) == epochs
    assert max(rates) == pytest.approx(0.004 * weight_size(method.network), rel=0.1)
    assert rates[-1] < 0.05 * max(rates)


def test_class_weights():
    weights = class_weights(np.array([48_520, 69_415]))
    np.testing.assert_allclose(weights, [1.215324, 0.849492], atol=1e-5)


def test_the_fast_path_learns_what_the_plain_path_does(fit, scans, monkeypatch):
    settings = [*QUICK_RESNET, "method.dropout=0", "method.learning_rate=2e-4"]
    fast = fit(*settings)[0].score(scans.scans, ignore).plain
    monkeypatch.setattr(
        "octdl.methods.neural.best_memory_format", lambda _: torch.contiguous_format
    )
    unfused = "trainer.gradient_clip_val=1e9"
    plain = fit(*settings, "trainer.precision=32", unfused)[0].score(scans.scans, ignore).plain
    assert np.abs(fast - plain).max() < 0.2 * np.ptp(plain[:, 1])


@pytest.mark.skipif(GPU is None, reason="needs a GPU")
@BOTH
def test_a_model_from_the_gpu_scores_alike_on_the_cpu(fit, scans, tmp_path, quick):
    on_gpu, _, _ = fit(*quick, f"trainer.accelerator={GPU}")
    on_gpu.save(tmp_path)
    on_cpu = make_job(quick).method
    on_cpu.load(tmp_path)
    scores = (method.score(scans.scans, ignore) for method in (on_gpu, on_cpu))
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize(
    ("features", "precision"), [({"avx2": True}, "32-true"), ({"amx_bf16": True}, "bf16-mixed")]
)
def test_bf16_needs_hardware_for_it(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert hardware.best_precision(torch.device("cpu")) == precision


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_linear_layers_give_the_same_through_one_dnn(backbone):
    torch.manual_seed(0)
    network = timm.create_model(backbone).eval()
    images = torch.rand(2, *network.pretrained_cfg["input_size"])
    with torch.inference_mode():
        expected = network(images)
        with hardware.LinearByOneDnn(), torch.autograd.profiler.profile() as profile:
            found = network(images)
    assert "aten::mkldnn_linear" in {event.key for event in profile.key_averages()}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "save"), [("a, b.safetensors", save_file), ("a.pth", torch.save)])
def test_training_starts_from_a_local_file(fit, tmp_path, name, save):
    source = timm.create_model("test_resnet", num_classes=7)
    save(source.state_dict(), tmp_path / name)
    frozen = "method.learning_rate=1e-30"
    method, _, _ = fit(*QUICK_XCEPTION, frozen, f"method.weights={tmp_path / name}")
    torch.testing.assert_close(
        method.network.backbone.layer2[0].conv1.weight, source.layer2[0].conv1.weight
    )


def test_weights_of_another_network_are_refused(fit, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), file := tmp_path / "vit.safetensors")
    with pytest.raises(InputError, match="holds no weights for test_resnet"):
        fit(*QUICK_XCEPTION, f"method.weights={file}")


def test_loading_weights_runs_no_code(fit, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "a.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(InputError, match=r"method\.weights"):
        fit(*QUICK_XCEPTION, f"method.weights={tmp_path / 'a.pth'}")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(("size", "expected"), [("null", 160), ("64", 64)])
def test_a_transformer_gets_a_size_it_accepts(fit, size, expected):
    method, _, _ = fit(*QUICK_XCEPTION, "method.backbone=test_vit", f"method.input_size={size}")
    assert method.input_size == (expected, expected)


def test_a_finished_fit_frees_its_tensors_without_the_garbage_collector(fit, monkeypatch):
    held = []

    def remember(module):
        (optimizer,), weight = module.trainer.optimizers, module.network.head.weight
        moment, best = optimizer.state[weight]["exp_avg"], module.trainer.callbacks[1]._best
        image = next(iter(module.trainer.datamodule.datasets["train"]._cached.values()))
        held.extend(map(weakref.ref, (weight, moment, best["network.head.weight"], image)))

    monkeypatch.setattr(OCTClassifier, "on_train_end", remember)
    gc.disable()
    try:
        fit(*QUICK_RESNET)
        assert [x() is None for x in held] == [True] * 4
    finally:
        gc.enable()


def test_divergence_is_an_error_not_a_blank(fit, scans):
    method, _, _ = fit(*QUICK_RESNET, "method.learning_rate=1e30")
    with pytest.raises(InputError, match="diverged"):
        method.score(scans.scans, ignore)


def test_an_unreachable_hub_is_asked_once_and_nothing_is_downloaded(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("octdl.networks.backbones.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("octdl.networks.backbones.get_hf_file_metadata", unreachable)
    with pytest.raises(InputError, match=r"no network.*method\.weights"):
        make_job(["method=xception", "method.backbone=resnet18.a1_in1k"]).method.prepare()


def test_cached_weights_need_no_hub(monkeypatch, tmp_path):
    source = timm.create_model("test_resnet")
    save_file(source.state_dict(), file := str(tmp_path / "model.safetensors"))
    monkeypatch.setattr("octdl.networks.backbones.try_to_load_from_cache", lambda *_, **__: file)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    assert (
        Backbone("test_resnet")
        .create_pretrained(None)
        .conv1[0]
        .weight.equal(source.conv1[0].weight)
    )


@pytest.mark.parametrize("precision", ["bf16-true", "64"])
def test_any_precision_leaves_a_float32_model(fit, scans, precision):
    method, _, _ = fit(*QUICK_RESNET, f"trainer.precision={precision}")
    assert {p.dtype for p in method.network.parameters()} == {torch.float32}
    assert np.isfinite(method.score(scans.scans[:2], ignore).plain).all()


def test_a_trainer_argument_that_does_not_suit_the_data_is_named(fit):
    with pytest.raises(InputError, match=r"trainer\.val_check_interval"):
        fit(*QUICK_RESNET, "trainer.val_check_interval=1000")
