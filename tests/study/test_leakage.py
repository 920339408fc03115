import sys

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_RESNET
from PIL import Image

import octdl
from octdl.data.simulate import simulate

QUICK = ["method=contours", "split.folds=3"]
KEPT_NETWORK = """
from octdl.methods.resnet import ResNet
from octdl.networks.resnet import StripResNet

NETWORK = StripResNet(2, separable=False, dropout=0)


class Kept(ResNet):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.kept = {network}

    def build_network(self, class_count):
        return self.kept
"""


@pytest.fixture
def table_file(data):
    return data / "labels.csv"


def test_shuffled_labels_give_chance_by_patient_and_far_more_by_bscan(tmp_path):
    table_file = simulate(tmp_path, patients=12, frames=12, depth_px=64, width_px=64, seed=1)
    table = pd.read_csv(table_file)
    patients, rng = table["patient"].unique(), np.random.default_rng(0)
    able_to_memorise = [
        *QUICK_RESNET,
        "method.roi.count=1",
        "method.input_size=[16,16]",
        "method.batch_size=16",
        "method.dropout=0",
        "method.plateau=null",
        "trainer.max_epochs=25",
    ]
    results = []
    for shuffle in range(5):
        labels = dict(zip(patients, rng.permutation(["a", "b"] * 6), strict=True))
        table.assign(label=table["patient"].map(labels)).to_csv(table_file, index=False)
        out = tmp_path / f"study{shuffle}"
        octdl.train(table_file, out, able_to_memorise)
        study = octdl.train(table_file, out, [*able_to_memorise, "split.by=bscan", "fold=0"])
        results.append(study.metrics.query("level == 'bscan' and metric == 'balanced_accuracy'"))
    accuracy = pd.concat(results).groupby(["protocol", "leaky"])["value"].mean()
    assert abs(accuracy["patient_kfold3", False] - 0.5) < 0.13  # two standard errors of 60 patients
    assert accuracy["bscan_kfold3", True] > 0.85


def test_spellings_of_a_patient_share_a_side(table_file, tmp_path):
    clean = octdl.train(table_file, tmp_path / "clean", QUICK)
    table = pd.read_csv(table_file)
    again = table["patient"].duplicated()
    table.loc[again, "patient"] = table["patient"].str.replace("P00", "p-")
    table.to_csv(table_file, index=False)
    study = octdl.train(table_file, tmp_path / "study", QUICK)
    assert table["patient"].nunique() > study.splits["patient"].nunique() == 12
    assert study.predictions["fold"].equals(clean.predictions["fold"])


@pytest.mark.parametrize("scheme", ["kfold", "holdout", "leave_one_out"])
def test_a_scheme_leaves_the_patients_marked_test_alone(table_file, tmp_path, scheme):
    table, reserved = pd.read_csv(table_file), {"P001", "P002", "P003"}
    table["split"] = np.where(table["patient"].isin(reserved), "test", "train")
    table.to_csv(table_file, index=False)
    study = octdl.train(table_file, tmp_path / "study", [*QUICK, f"split.scheme={scheme}"])
    assert set(study.splits["patient"]) == set(table["patient"]) - reserved
    assert reserved.isdisjoint(pd.read_csv(study.path / "features/contours.csv")["patient"])
    model = octdl.export(study.path, tmp_path / "model")
    tested = octdl.predict(model, table_file, tmp_path / "out", study=study.path)
    assert set(tested.predictions["patient"]) == reserved


def test_cropped_copies_are_found(tmp_path):
    file = simulate(tmp_path, patients=9, frames=1, depth_px=192, width_px=512, seed=4)
    changes = {
        "two_columns.png": lambda x: x[:, 2:],
        "margins.jpg": lambda x: x[13:-20, 31:-50],
        "half.png": lambda x: x[:, 256:],
        "mirrored.jpg": lambda x: x[5:, :40:-1],
        "padded.png": lambda x: np.pad(x, ((30, 0), (11, 64))),
        "rescaled.png": lambda x: np.asarray(Image.fromarray(x[:, 2:]).resize((400, 160))),
    }
    originals = dict(zip(changes, pd.read_csv(file)["path"], strict=False))
    for name, change in changes.items():
        image = Image.fromarray(change(octdl.read(tmp_path / originals[name]).pixels[0]))
        image.save(tmp_path / name, quality=85)
        file.write_text(f"{file.read_text()}{name},normal,{name}\n")
    copies = octdl.inspect(file, tmp_path / "out").findings.query("kind == 'duplicate'")
    found = copies[["path", "other_path"]].to_numpy()
    assert set(map(frozenset, found)) == set(map(frozenset, originals.items()))


@pytest.fixture
def train_kept(phantom, tmp_path, monkeypatch):
    """Trains a user's method that keeps the `network` from its constructor."""

    def train(network, out, *settings):
        (tmp_path / "method").mkdir(exist_ok=True)
        (tmp_path / "method/kept.yaml").write_text(
            "# @package _global_\ndefaults: [resnet, _self_]\nmethod: {_target_: kept.Kept}"
        )
        (tmp_path / "kept.py").write_text(KEPT_NETWORK.format(network=network))
        return octdl.train(phantom, tmp_path / out, ["method=kept", *QUICK_RESNET[1:], *settings])

    monkeypatch.setenv("OCTDL_PATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield train
    del sys.modules["kept"]


def test_a_network_from_the_constructor_carries_nothing_into_the_next_fold(train_kept):
    network = "StripResNet(2, separable=False, dropout=0)"
    last = train_kept(network, "all").predictions.query("fold == 2")
    alone = train_kept(network, "one", "fold=2").predictions
    np.testing.assert_array_equal(last["p_tumour"], alone["p_tumour"])


def test_a_network_that_all_folds_share_is_refused(train_kept):
    with pytest.raises(octdl.InputError, match="an earlier fit has trained"):
        train_kept("NETWORK", "all")
