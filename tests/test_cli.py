import shutil
import urllib.error

import pandas as pd
import pytest
import timm
from helpers import QUICK_RESNET, snapshot

from octdl.cli import main


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    before, after = QUICK_RESNET[:2], [*QUICK_RESNET[2:], "fold=0", "split.by=area", "name=[b]x"]
    assert main(["train", str(phantom), *before, "--out", str(out), *after]) == 0
    return out


def test_the_table_says_what_is_incomplete_or_leaky(study, capsys):
    assert main(["report", str(study)]) == 0
    printed = capsys.readouterr().out
    value = pd.read_csv(study / "metrics.csv")["value"][0]
    for expected in ("[b]x is incomplete", "1/3", f"{value:.3f}", "Leaky split", "for tumour"):
        assert expected in printed


def offline(*_, **__):
    raise urllib.error.URLError("no network")


@pytest.mark.parametrize(
    ("edit", "settings", "message"),
    [
        (lambda table: table.replace("scans/P002_tumour.tif", "gone.tif"), [], "gone.tif does not"),
        (lambda table: table.drop(columns="patient"), [], "no column 'patient'"),
        (lambda table: table, ["trainer.max_epoch=1"], "trainer.max_epoch is no argument"),
        (lambda table: table[:4], [], "3 cannot fill 5 folds"),
        (lambda table: table, ["method=xception"], "method.weights"),
    ],
    ids=["file", "column", "key", "patients", "weights"],
)
def test_a_mistake_gets_one_message_and_harms_nothing(
    study, phantom, tmp_path, capsys, monkeypatch, edit, settings, message
):
    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    data = shutil.copytree(phantom.parent, tmp_path / "data")
    edit(pd.read_csv(phantom)).to_csv(data / "labels.csv", index=False)
    before = snapshot(study)
    for out in (study, tmp_path / "new"):
        assert main(["train", str(data), "--out", str(out), "method=resnet", *settings]) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        assert printed.err.startswith("octdl: ")
        assert message in printed.err
    assert snapshot(study) == before
    assert not (tmp_path / "new").exists()


def test_simulate_is_seeded_and_overwrites_nothing(tmp_path, capsys):
    def simulate(name, seed):
        small = ["--patients", "3", "--frames", "2", "--depth", "32", "--width", "48"]
        return main(["simulate", str(tmp_path / name), *small, "--seed", seed])

    assert [simulate("a", "0"), simulate("b", "0"), simulate("c", "1")] == [0, 0, 0]
    assert simulate("a", "1") == 2
    assert "already exists" in capsys.readouterr().err
    a, b, c = ((tmp_path / name / "scans/P003_tumour.tif").read_bytes() for name in "abc")
    assert a == b != c
    assert pd.read_csv(tmp_path / "a/labels.csv")["patient"].tolist() == [
        "P001",
        "P002",
        "P003",
        "P003",
    ]


def test_a_sheet_with_unknown_titles_and_a_damaged_scan_get_plain_messages(tmp_path, capfd):
    (tmp_path / "P1").mkdir()
    (tmp_path / "P1/a.tif").write_bytes(b"II*\0junk")
    (sheet := tmp_path / "sheet.csv").write_text("Our study\n\nSubject,Diagnosis\nP1,normal\n")
    command = ["inspect", str(tmp_path), "--out", str(tmp_path / "out"), "--labels", str(sheet)]
    command += ["--pattern", "{patient}/*.tif"]
    assert main(command) == 2
    assert "it has: Subject, Diagnosis." in capfd.readouterr().err
    assert main([*command, "data.columns.patient=Subject", "data.columns.label=Diagnosis"]) == 2
    assert capfd.readouterr().err.endswith("P1/a.tif cannot be read: it holds no image.\n")
