from types import SimpleNamespace

import pandas as pd
import pytest
import timm
import torch
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION, tiny_network
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import BackboneFinetuning, EarlyStopping, EMAWeightAveraging
from torch import nn

import octdl
from octdl.training import cuda_graphs
from octdl.training.classifier import OCTClassifier

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class UsersLayer(nn.Identity):
    pass


class UsersOptimizer(torch.optim.SGD):
    pass


def hooked():
    (network := tiny_network())[1].register_forward_hook(print)
    return network


def can_replay(network=tiny_network, loss=None, optimizer=torch.optim.Adam, **arguments):
    model = OCTClassifier(network(), "ab", loss=loss)
    trainer = Trainer(accelerator="cpu", logger=False, enable_model_summary=False, **arguments)
    trainer.optimizers = [optimizer(model.parameters())]
    return cuda_graphs.can_replay(trainer, model)


def test_library_code_is_replayed():
    assert can_replay(
        lambda: timm.create_model("test_resnet"),
        nn.CrossEntropyLoss(),
        callbacks=[EarlyStopping("val/loss"), EMAWeightAveraging()],
    )


@pytest.mark.parametrize(
    "change",
    [
        {"network": lambda: nn.Sequential(tiny_network(), UsersLayer())},
        {"network": hooked},
        {"loss": lambda logits, labels: logits.sum()},
        {"optimizer": UsersOptimizer},
        {"callbacks": [BackboneFinetuning()]},
        {"accumulate_grad_batches": 2},
        {"detect_anomaly": True},
    ],
)
def test_what_may_change_between_steps_is_not_replayed(change):
    assert not can_replay(**change)


@needs_cuda
@pytest.mark.parametrize(
    "settings",
    [
        QUICK_RESNET,
        [*QUICK_RESNET, "trainer.precision=32", "optimizer=sgd", "loss=cross_entropy"],
        [*QUICK_RESNET, "callbacks=weight_averaging", "trainer.gradient_clip_val=0.1"],
        [*QUICK_XCEPTION, "method.batch_size=5", "method.roi.max_width_px=90"],
        [*QUICK_XCEPTION, "method.backbone=legacy_xception", "method.input_size=71"],
        QUICK_AUTO,
    ],
)
def test_replays_give_exactly_the_scores_of_plain_steps(phantom, tmp_path, monkeypatch, settings):
    settings = [*settings, "trainer.accelerator=cuda", "trainer.max_epochs=5", "fold=0"]
    calls, replay = SimpleNamespace(count=0), torch.cuda.CUDAGraph.replay

    def counted(graph):
        calls.count += 1
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)
    replayed = octdl.train(phantom, tmp_path / "replayed", settings).predictions
    assert (count := calls.count) >= 8
    monkeypatch.setattr(cuda_graphs, "can_replay", lambda *_: False)
    plain = octdl.train(phantom, tmp_path / "plain", settings).predictions
    assert calls.count == count
    pd.testing.assert_frame_equal(replayed, plain, check_exact=True)


@needs_cuda
def test_a_step_that_reads_from_the_gpu_runs_plainly():
    def step(x):
        return nn.functional.dropout(x, 0) + x.sum().item() + 0 * torch.rand_like(x)

    replayer, ones = cuda_graphs.Replayer(), torch.ones(2, device="cuda")
    assert [replayer(step, n * ones)[0].item() for n in range(4)] == [0, 3, 6, 9]
    assert [replayer(torch.neg, n * ones)[0].item() for n in range(4)] == [0, -1, -2, -3]
