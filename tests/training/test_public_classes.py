"""`OCTDataModule` and `OCTClassifier` with a Trainer of the user's own."""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from helpers import tiny_network
from pytorch_lightning.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.utils.data import DataLoader

import octdl
from octdl import OCTClassifier, OCTDataModule
from octdl.transforms import Flip, Gain, Gamma, Scale, Speckle, Tilt, View

WINDOW = {"depth_px": 48, "width_px": 64}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def trainer(folder, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 2}
    return pl.Trainer(accelerator="cpu", default_root_dir=folder, **quiet | options)


def images_of(loader):
    return torch.cat([images for images, _ in loader])


def test_a_network_is_trained_reloaded_and_reported(phantom, tmp_path):
    data = OCTDataModule(pd.read_csv(phantom).assign(path=lambda x: phantom.parent / x["path"]))
    model, best = OCTClassifier(tiny_network(), data.classes), ModelCheckpoint(monitor="val/loss")
    callbacks = [EarlyStopping("val/loss"), EMAWeightAveraging(decay=0.5), best]
    fitted = trainer(tmp_path, callbacks=callbacks, logger=CSVLogger(tmp_path))
    fitted.fit(model, data)
    assert set(fitted.test(model, data)[0]) == {"test/loss", "test/balanced_accuracy", "test/auc"}
    with pytest.raises(octdl.InputError, match="network="):
        OCTClassifier.load_from_checkpoint(best.best_model_path)
    model = OCTClassifier.load_from_checkpoint(
        best.best_model_path, network=tiny_network(), weights_only=True
    )
    loss = fitted.validate(model, data)[0]["val/loss"]
    assert loss == pytest.approx(best.best_model_score.item(), abs=1e-6)
    scores = data.score_table(model, fitted)
    result = octdl.evaluate(scores, tmp_path / "results")
    by_roi = torch.cat(fitted.predict(model, data))[:, 1]  # a B-scan has one window
    np.testing.assert_allclose(result.predictions["p_tumour"], by_roi, atol=1e-6)
    assert not result.metrics["leaky"].any()
    assert {"train/loss", "val/auc"} <= set(
        pd.read_csv(next(tmp_path.glob("light*/*/metrics.csv")))
    )


def test_the_folds_are_those_of_a_study(phantom, tmp_path):
    study = octdl.train(phantom, tmp_path, {"method": "contours", "seed": 3, "split.folds": 4})
    data = OCTDataModule(phantom, seed=3, fold=2, split={"folds": 4})
    data.setup()
    for role, patients in study.splits.query("fold == 2").groupby("role")["patient"]:
        assert set(data.scans["patient"][getattr(data, role).units["bscan"]]) == set(patients)


@pytest.mark.parametrize("roi", ["window", "strips", "band"])
def test_any_roi_feeds_a_timm_name_whose_checkpoint_stands_alone(phantom, tmp_path, roi):
    data = OCTDataModule(phantom, roi=roi, input_size=32, batch_size=8)
    data.setup()
    images, labels = next(iter(data.train_dataloader()))
    assert (images.shape, images.dtype, labels.dtype) == (
        (8, 1, 32, 32),
        torch.float32,
        torch.int64,
    )
    assert 0 <= images.min() < images.max() < 1.01
    plain = next(iter(DataLoader(data.test_dataloader().dataset, 2)))[0]
    model = OCTClassifier("test_resnet", data.classes, pretrained=False)
    fitted = trainer(tmp_path, max_epochs=1)
    fitted.fit(model, data)
    loaded = OCTClassifier.load_from_checkpoint(fitted.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.eval()(plain), model.eval()(plain))


def test_a_split_that_leaks_is_marked_in_the_report(phantom, tmp_path):
    data = OCTDataModule(phantom, input_size=16, split={"by": "bscan"})
    scores = data.score_table(OCTClassifier(tiny_network(), data.classes))
    assert octdl.evaluate(scores, tmp_path / "a").metrics["leaky"].all()


def test_a_network_is_never_tested_on_what_it_has_learnt_from(phantom, tmp_path):
    first, second = (OCTDataModule(phantom, input_size=16, fold=fold) for fold in (0, 1))
    network, fitted = tiny_network(), trainer(tmp_path, max_epochs=1)
    start = deepcopy(network.state_dict())
    fitted.fit(OCTClassifier(network, first.classes), first)
    file = fitted.checkpoint_callback.best_model_path
    loaded = OCTClassifier.load_from_checkpoint(file, network=tiny_network())
    for model in (OCTClassifier(network, first.classes), loaded):
        first.score_table(model)
        with pytest.raises(octdl.InputError, match="needs a new network"):
            second.score_table(model)
    network.load_state_dict(start)
    second.score_table(OCTClassifier(network, first.classes))
    with pytest.raises(octdl.InputError, match="has the classes"):
        second.score_table(OCTClassifier(network, first.classes[::-1]))
    with pytest.raises(AttributeError):
        first.fold = 1


def test_the_tuner_finds_a_batch_size(phantom, tmp_path):
    data = OCTDataModule(phantom, input_size=16, roi="strips")
    model = OCTClassifier(tiny_network(), data.classes)
    size = Tuner(trainer(tmp_path)).scale_batch_size(model, datamodule=data, max_trials=2)
    assert len(next(iter(data.train_dataloader()))[0]) == size != 24


@pytest.mark.parametrize("roi", [WINDOW, "strips", "band"], ids=str)
@pytest.mark.parametrize("transform", [Flip(), Gain(), Gamma(), Speckle(), Scale(), Tilt(0.2)])
def test_a_transform_changes_only_training_and_follows_the_seed(phantom, roi, transform):
    plain, first, again = (
        OCTDataModule(phantom, roi=roi, input_size=16, augment=x, batch_size=1000)
        for x in ([], [transform], [transform])
    )
    images = images_of(first.train_dataloader())
    assert torch.equal(images, images_of(again.train_dataloader()))
    changed = (images - images_of(plain.train_dataloader())).abs().flatten(1).amax(1) > 1e-4
    assert changed.float().mean() > 0.3
    assert torch.equal(*(images_of(x.val_dataloader()) for x in (plain, first)))


def test_gain_gamma_and_speckle_have_their_values():
    grey = np.full((200, 200), 74, np.uint8)  # a quarter of the way from 10 to 266
    assert View(gain=2).apply_intensity(grey, 10, 266)[0, 0] == 138
    assert View(gamma=0.5).apply_intensity(grey, 10, 266)[0, 0] == 138
    noise = (View(speckle=0.2).apply_intensity(grey, 10, 266) - 10) / 64
    np.testing.assert_allclose([noise.mean(), noise.std()], [1, 0.2], atol=0.005)


def shade(image):
    return 0 * image + torch.rand(1)


def test_a_function_gets_each_image_with_its_own_random_numbers(phantom):
    state, found = torch.get_rng_state(), []
    for workers in (0, 1):
        function = partial(torch.normal, std=1.0) if workers else shade
        data = OCTDataModule(phantom, input_size=8, augment=[function], num_workers=workers)
        found.append(images_of(data.train_dataloader()))
    alone = OCTDataModule(phantom, input_size=8, augment=[function])
    assert torch.equal(found[1], images_of(alone.train_dataloader()))
    assert len(found[0].unique()) == len(found[0])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("own_weights", [None, torch.tensor([2.0, 1.0])])
def test_class_weights_multiply_the_gradients_of_any_loss(own_weights):
    logits, labels = torch.randn(9, 2, requires_grad=True), torch.tensor([0] * 7 + [1] * 2)
    loss, weights = torch.nn.CrossEntropyLoss(own_weights), torch.tensor([0.5, 3])
    model = OCTClassifier(torch.nn.Identity(), "ab", class_weights=weights.tolist(), loss=loss)
    (found,) = torch.autograd.grad(model._losses((logits, labels))[1], logits)
    (plain,) = torch.autograd.grad(loss(logits, labels), logits)
    torch.testing.assert_close(found, plain * weights[labels, None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roi": "strip"}, "window, strips, band"),
        ({"fold": 5}, "folds 0 to 4"),
        ({"batchsize": 3}, "no setting batchsize"),
        ({"split": {"fold": 3}}, "split.folds"),
        ({"augment": [Gain]}, "such as Gain"),
        ({"batch_size": 0}, "batch_size=0"),
    ],
)
def test_mistakes_are_named(phantom, options, message):
    with pytest.raises(octdl.InputError, match=message):
        OCTDataModule(phantom, **options).setup()


def test_a_network_with_other_outputs_than_classes_is_refused(phantom, tmp_path):
    data = OCTDataModule(phantom, input_size=16)
    with pytest.raises(octdl.InputError, match=r"logits \[n, 2\]"):
        trainer(tmp_path).fit(OCTClassifier(tiny_network(3), data.classes), data)
