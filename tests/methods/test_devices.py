"""Cards that torch counts but cannot use."""

import json

import pytest
import torch
from helpers import QUICK_AUTO, QUICK_RESNET

import octdl
from octdl.training import hardware
from octdl.training.trainer import _usable_placement

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available() or torch.mps.is_available(), reason="the machine has a real GPU"
)


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    assert torch.cuda.device_count() == 1


@pytest.mark.parametrize("accelerator", ["auto", "cpu"])
@pytest.mark.parametrize("quick", [["method=contours"], QUICK_RESNET, QUICK_AUTO])
def test_an_old_driver_leaves_the_cpu(old_driver, phantom, tmp_path, capsys, quick, accelerator):
    octdl.train(phantom, tmp_path, [*quick, f"trainer.accelerator={accelerator}", "fold=0"])
    said, record = capsys.readouterr().err, json.loads(next(tmp_path.rglob("fit.json")).read_text())
    assert record["device"] == "cpu"
    assert f"trains on cpu, in {record['precision']} precision" in said
    passed_over = accelerator == "auto" and quick != ["method=contours"]
    assert ("The GPU cannot be used" in said) == ("reason" in record) == passed_over


def test_an_old_driver_stops_neither_export_nor_scoring(old_driver, released, tmp_path):
    model = octdl.export(released / "study", tmp_path / "model", method="resnet")
    assert octdl.load_model(model, device="cpu").predict(released / "data").shape[1] == 2
    with pytest.raises(octdl.InputError, match="The GPU cannot be used"):
        octdl.load_model(model, device="cuda")


def test_a_gpu_that_was_asked_for_is_not_replaced(old_driver, phantom, tmp_path):
    with pytest.raises(octdl.InputError, match="The GPU cannot be used"):
        octdl.train(phantom, tmp_path, [*QUICK_RESNET, "trainer.accelerator=gpu"])


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([(7, 0)], {"accelerator": "cpu", "devices": 1}),
        ([(7, 0), (8, 9)], {"devices": [1]}),
        ([(7, 5), (13, 0)], {}),
    ],
)
def test_a_card_without_kernels_is_passed_over(monkeypatch, cards, expected):
    monkeypatch.setattr(hardware, "driver_problem", lambda: "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda card: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "compute_120"])
    placement, reason = _usable_placement({"accelerator": "auto", "devices": 1})
    assert placement == expected
    assert ("no kernels for the Tesla V100" in reason) == ("accelerator" in expected)
