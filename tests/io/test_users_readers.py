"""A user's reader in `inspect`, in a model, and when it goes wrong."""

import json
import shutil
import sys

import numpy as np
import pytest
from helpers import tissue

import octdl
from octdl.data.simulate import simulate

READER = "_target_: own.read\nsuffixes: [{}]\n"
CODE = "import numpy as np, octdl, tifffile\ndef read(file):\n    {}\n"


@pytest.fixture
def reader(config_dir, monkeypatch):
    def write(body, suffix=".lab"):
        sys.modules.pop("own", None)
        return config_dir({"reader/own.yaml": READER.format(suffix), "own.py": CODE.format(body)})

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return write


@pytest.mark.parametrize(
    ("body", "suffix", "message"),
    [
        ("return {}['k']", ".lab", "own.read raised KeyError: 'k'"),
        ("assert 0", ".lab", r"own.read raised AssertionError\.$"),
        ("return np.ones((9, 9)), 3.5", ".lab", "returned a tuple.*octdl.Volume"),
        ("pass", ".lab", "returned None"),
        ("return octdl.Volume(np.ones((9, 9)), '3')", ".lab", "axial_um is text"),
        ("pass", "lab", "such as .lab, not lab"),
        ("pass", ".other", r"a\.lab is no scan that octdl reads\. [^.]*--config-dir\.$"),
    ],
)
def test_an_error_names_its_cause(reader, tmp_path, body, suffix, message):
    (tmp_path / "a.lab").touch()
    with pytest.raises(octdl.InputError, match=message):
        octdl.read(tmp_path / "a.lab", config_dir=reader(body, suffix))


def test_the_order_of_the_axes_is_checked(reader, tmp_path):
    frame = tissue((96, 64))
    frame[60:] //= 8
    with (file := tmp_path / "a.lab").open("wb") as handle:
        np.save(handle, frame)
    with pytest.raises(octdl.InputError, match=r"along width\. Transpose"):
        octdl.read(file, config_dir=(mine := reader("return np.load(file).T")))
    assert octdl.read(file, config_dir=mine, axes="frame,depth,width").pixels.shape == (1, 64, 96)


def test_inspect_finds_it_in_its_config_dir(reader, tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.study.inspection.write_inspection", lambda *_: None)
    (scans := tmp_path / "scans").mkdir()
    for seed, name in enumerate(("p1_normal.lab", "p2_tumour.lab")):
        tissue((48, 64), 12, seed).tofile(scans / name)
    mine = reader("return np.fromfile(file, 'u1').reshape(48, 64)")
    found = octdl.inspect(scans, tmp_path / "out", config_dir=mine, pattern="{patient}_{label}.lab")
    assert list(found.scans["format"]) == [".lab", ".lab"]


def test_a_model_reads_a_file_only_with_its_studys_reader(reader, tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.deploy.self_check._TIMING_S", 0)
    table = simulate(tmp_path / "data", patients=6, frames=1, depth_px=96, width_px=96, seed=0)
    mine = reader("return tifffile.imread(file) // 2", ".tif, .lab")
    octdl.train(table, tmp_path / "study", ["method=sgldm", "split.folds=2"], config_dir=mine)
    with pytest.raises(octdl.InputError, match="--config-dir"):
        octdl.export(tmp_path / "study", tmp_path / "model", data=table.parent)
    folder = octdl.export(tmp_path / "study", tmp_path / "model")
    assert list(json.loads((folder / "model.json").read_text())["users_readers"]) == [".tif"]
    (frames := tmp_path / "frames").mkdir()
    file = shutil.copy(next(table.parent.glob("scans/*.tif")), frames)
    expected = octdl.load_model(folder, config_dir=mine).predict(file)
    volume = octdl.read(file, config_dir=mine)
    np.testing.assert_array_equal(octdl.load_model(folder).predict(volume), expected)
    with pytest.raises(octdl.InputError, match=r"\.tif files, which is missing.*--config-dir"):
        octdl.predict(folder, frames, tmp_path / "out", stacks=True)
    with pytest.raises(octdl.InputError, match=r"differs from own\.read"):
        octdl.load_model(folder, config_dir=reader("return 0", ".tif")).predict(file)
