import shutil
import subprocess
import sys

import pytest
import tifffile
from helpers import snapshot, tissue

import octdl
from octdl.data.labels.source import Source
from octdl.study import driver
from octdl.study.storage import stamp

SETTINGS = ["method=contours", "split.folds=2"]


class Planned(Exception):
    pass


@pytest.fixture
def done(phantom, tmp_path):
    data = shutil.copytree(phantom.parent, tmp_path / "data")
    octdl.train(data, tmp_path / "study", SETTINGS)
    return data, tmp_path / "study"


def test_a_repeat_needs_no_torch_and_writes_nothing_even_after_another_command(done):
    data, study = done
    octdl.train(data, study, ["method=dft", "split.folds=2"])
    before = snapshot(study)
    program = "import sys; sys.modules['torch'] = None; from octdl.cli import main; exit(main())"
    command = [sys.executable, "-c", program, "train", data, "--out", study, *SETTINGS]
    repeated = subprocess.run(command, capture_output=True, text=True)
    assert repeated.returncode == 0, repeated.stderr
    assert "dft" in repeated.stdout
    assert snapshot(study) == before


def appending(file, text):
    file.write_text(file.read_text().replace("\n", text + "\n"))


@pytest.mark.parametrize(
    "change",
    [
        lambda data, study: tifffile.imwrite(data / "scans/P001_normal.tif", tissue()),
        lambda data, study: (data / "scans/P001_normal.tif").unlink(),
        lambda data, study: appending(data / "labels.csv", ",site"),
        lambda data, study: (study / "metrics.csv").unlink(),
        lambda data, study: shutil.rmtree(next(study.rglob("fold1"))),
        lambda data, study: octdl.Study(study).report(by=["patient"]),
    ],
    ids=["scan", "lost scan", "column", "table", "fit", "report"],
)
def test_any_change_makes_the_command_run(done, monkeypatch, change):
    def plan(*_, **__):
        raise Planned

    monkeypatch.setattr(driver, "plan", plan)
    octdl.train(*done, SETTINGS)
    change(*done)
    with pytest.raises(Planned):
        octdl.train(*done, SETTINGS)


def test_changed_weights_are_noticed(phantom, tmp_path):
    (weights := tmp_path / "a,b.safetensors").write_bytes(b"old")
    arguments = Source.of(phantom), [f"method.weights={weights}"]
    before = stamp._inputs(*arguments)
    weights.write_bytes(b"newer")
    assert stamp._inputs(*arguments) != before
