"""Label tables as DataFrames, and scans as arrays."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tissue

import octdl

QUICK = {"method": "sgldm", "split": {"folds": 3}}


@pytest.fixture
def table(phantom, monkeypatch):
    monkeypatch.chdir(phantom.parent)
    return pd.read_csv(phantom)


def test_a_dataframe_is_the_same_data_as_its_file(table, phantom, tmp_path, capsys):
    octdl.train(phantom, tmp_path, QUICK)
    as_people_have_it = table.rename(columns={"label": "Dx"}).set_index("patient").assign(area=None)
    octdl.train(as_people_have_it[::-1], tmp_path, QUICK | {"data.columns": {"label": "Dx"}})
    assert "0 of 3 fits to run" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["path", "scan"])
def test_scans_in_memory_give_the_results_of_their_files(table, tmp_path, column):
    expected = octdl.train(table, tmp_path / "files", QUICK).predictions
    in_memory = table.assign(**{column: [octdl.read(path) for path in table["path"]]})
    study = octdl.train(in_memory, tmp_path / "study", QUICK)
    np.testing.assert_array_equal(study.predictions["p_tumour"], expected["p_tumour"])
    assert study.predictions["path"].equals(expected["path"]) == (column == "scan")
    assert len(octdl.inspect(in_memory, tmp_path / "check").scans) == len(expected)
    model = octdl.load_model(octdl.export(study.path, tmp_path / "model"))
    assert "from the study's cache" in (model.path / "README.md").read_text("utf-8")
    assert octdl.predict(model, in_memory, tmp_path / "out").metrics.empty  # it knows them
    by_file = model.predict(list(table["path"][::-1]))
    for scans in (in_memory[::-1], table[::-1], [x.pixels for x in in_memory[column][::-1]]):
        np.testing.assert_allclose(model.predict(scans), by_file)
    in_memory[column][0].pixels[0, 0, 0] += 1
    with pytest.raises(octdl.InputError, match="other data"):
        octdl.train(in_memory, tmp_path / "study", QUICK)


def test_equal_arrays_are_copies_and_a_bad_one_is_named(tmp_path):
    scans = [tissue(seed=0), tissue(seed=0), torch.tensor(tissue(seed=1)), np.zeros((2,) * 5)]
    table = pd.DataFrame({"path": scans, "label": list("abab"), "patient": [1.0, 2.0, 3.0, 4.0]})
    findings = octdl.inspect(table, tmp_path).findings.set_index("kind")
    assert findings.loc["duplicate", ["patient", "other_patient"]].tolist() == ["1", "2"]
    assert findings.loc["unreadable", "message"].startswith("scan 000003: Expected numbers")
    with pytest.raises(octdl.InputError, match="row 1: patient is blank"):
        octdl.inspect(table.assign(patient=[1, None, 3, 4]), tmp_path)
    with pytest.raises(octdl.InputError, match="same name"):
        octdl.inspect(table.assign(scan=scans, path="a"), tmp_path)


def test_a_column_of_masks_is_no_scan_and_labels_may_be_numbers(table, tmp_path):
    table = table.assign(mask=[np.ones((9, 9))] * len(table), label=table["label"].eq("tumour") * 1)
    study = octdl.train(table, tmp_path / "study", QUICK | {"data.positive": 0})
    assert (len(study.predictions), study.positive) == (48, "0")
    assert octdl.evaluate({"a": [study]}, tmp_path / "out", positive=0).positive == "0"
    assert octdl.export(study, tmp_path / "model").exists()
