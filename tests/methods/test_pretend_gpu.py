"""Every method from fit to `predict`, on a device that is as strict as a GPU."""

import numpy as np
import pytest
import torch
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION
from joblib.externals.loky import ProcessPoolExecutor

import octdl


@pytest.fixture(scope="module")
def other_process():
    with ProcessPoolExecutor(1) as pool:
        yield lambda work: pool.submit(work).result()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(2), "two devices"),
        (lambda x: x.numpy(), "numpy"),
        (lambda x: x.double(), "float64"),
    ],
)
def test_the_device_refuses_mistakes(other_process, mistake, message):
    def work():
        import pretend_gpu

        mistake(torch.ones(2).to(pretend_gpu.DEVICE))

    with pytest.raises((RuntimeError, TypeError), match=message):
        other_process(work)


@pytest.mark.parametrize(
    "settings",
    [
        [*QUICK_RESNET, "method.flip=true", "loss=cross_entropy"],
        [*QUICK_XCEPTION, "method.roi.max_width_px=90", "augment=all"],
        QUICK_AUTO,
        ["method=contours", "split.folds=3"],
    ],
    ids=lambda settings: settings[0],
)
def test_a_method_scores_as_on_the_cpu(other_process, phantom, tmp_path, settings):
    settings = [*settings, "fold=0", "trainer.precision=32"]

    def work():
        import pretend_gpu

        from octdl.report import page

        page.write_page = lambda *_: None
        pretend_gpu.calls.clear()
        study = octdl.train(phantom, tmp_path / "a", [*settings, "trainer.accelerator=pretend"])
        trained = pretend_gpu.calls.total()
        folder = octdl.export(study.path, tmp_path / "model")
        scan = octdl.read(next(phantom.parent.rglob("*.tif")))
        models = [octdl.load_model(folder, device=x) for x in ("pretend", None)]
        results = [(x.predict(scan), x.embed(scan)) for x in models]
        return study.predictions["p_tumour"], results, trained, pretend_gpu.calls.total() - trained

    scores, (on_device, on_cpu), *calls = other_process(work)
    assert all(calls) == ("method=contours" not in settings)
    for found, expected in zip(on_device, on_cpu, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    plain = octdl.train(phantom, tmp_path / "b", [*settings, "trainer.accelerator=cpu"])
    np.testing.assert_allclose(scores, plain.predictions["p_tumour"], atol=0.02)
