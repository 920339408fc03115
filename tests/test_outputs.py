"""Commands replace only what they wrote, and leave nothing behind when they die."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import snapshot
from hypothesis import given
from hypothesis import strategies as st

import octdl
from octdl.deploy import predicting
from octdl.outputs import Outputs
from octdl.scratch import scratch_folder

EXAMPLE = Path(__file__).parents[1] / "checkpoints" / "example"


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return octdl.train(phantom, out, ["method=contours", "split.folds=2"]).path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, files):
    with Outputs(folder, "test").replacing() as draft:
        write(draft, files)


def visible(folder):
    files = (x for x in folder.rglob("[!.]*") if x.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


NAMES = st.sampled_from(["a.csv", "b.csv", "c.svg", "c.new.svg", "sub/a.csv", "sub/d.png"])


@given(st.lists(st.tuples(st.booleans(), st.sets(NAMES)), max_size=8))
def test_no_order_of_commands_and_edits_loses_a_users_text(tmp_path_factory, steps):
    folder, users = tmp_path_factory.mktemp("out"), {}
    for number, (is_users, names) in enumerate(steps):
        names = names if is_users else names - {"c.new.svg"}
        files, before = {name: f"{name}, step {number}." for name in names}, visible(folder)
        if is_users:
            write(folder, files)
            users |= files
            continue
        try:
            publish(folder, files)
        except octdl.InputError:
            assert visible(folder) == before
        else:
            assert set(visible(folder).values()) == {*users.values(), *files.values()}
        assert users.items() <= visible(folder).items()


def test_a_list_from_elsewhere_reaches_nothing_outside_its_folder(tmp_path):
    publish(tmp_path / "out", {"a.csv": "text"})
    write(tmp_path, {"a.csv": "text"})
    listed = tmp_path / "out/.octdl-test.json"
    listed.write_text(listed.read_text().replace("a.csv", "../a.csv"))
    publish(tmp_path / "out", {})
    assert (tmp_path / "a.csv").exists()


def test_a_command_that_died_while_moving_its_files_can_be_repeated(tmp_path, monkeypatch):
    publish(tmp_path, {"a.csv": "old", "b.csv": "old", "c.csv": "old"})
    move = Path.replace

    def dying(source, target):
        if target.name == "b.csv":
            raise KeyboardInterrupt
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        publish(tmp_path, {"a.csv": "new", "b.csv": "new"})
    publish(tmp_path, {"a.csv": "last"})
    assert visible(tmp_path) == {"a.csv": "last"}


def test_predict_keeps_its_input_and_the_users_tables(phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("scans", "pictures"):
        shutil.copytree(phantom.parent / "scans", name)
    octdl.predict(EXAMPLE, "scans", ".")
    write(tmp_path, {"metrics.csv": "mine", "key.csv": "mine"})
    users = {k: x for k, x in snapshot(tmp_path).items() if k.suffix == ".tif" or x[1] == b"mine"}
    for pictures in (False, True, False):
        scored = octdl.predict(EXAMPLE, "pictures/P001_normal.tif", ".", pictures=pictures)
        assert len(scored.volumes) == 1
        assert len(octdl.predict(EXAMPLE, "pictures", ".").volumes) == 16
    assert users.items() <= snapshot(tmp_path).items()
    assert not list(tmp_path.rglob("*.png"))
    with pytest.raises(octdl.InputError, match=r"(?s)would overwrite.*metrics\.csv.*key\.csv"):
        octdl.predict(EXAMPLE, phantom, ".")
    assert users.items() <= snapshot(tmp_path).items()


def test_a_full_disk_leaves_the_earlier_predictions(phantom, tmp_path, monkeypatch):
    octdl.predict(EXAMPLE, phantom.parent / "scans/P001_normal.tif", tmp_path)
    before, write_csv = snapshot(tmp_path), predicting.write_csv

    def filling(file, table):
        if file.name == "volumes.csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_csv(file, table)

    monkeypatch.setattr(predicting, "write_csv", filling)
    with pytest.raises(OSError, match="No space"):
        octdl.predict(EXAMPLE, phantom.parent / "scans", tmp_path)
    assert snapshot(tmp_path) == before


def test_exporting_again_keeps_notes_history_and_an_edited_card(study, tmp_path):
    users = {"NOTES.md": "mine", ".git/HEAD": "mine", "fold0/notes.txt": "mine", "README.md": "me"}
    write(model := octdl.export(study, tmp_path / "model"), users)
    octdl.export(study, model)
    assert {name: (model / name).read_text() for name in users} == users
    assert "How well it does" in (model / "README.new.md").read_text("utf-8")
    assert len(octdl.load_model(model).folds) == 2


def test_a_report_keeps_edited_figures_and_refuses_to_replace_an_edited_table(
    study, tmp_path, pages
):
    study = octdl.Study(shutil.copytree(study, tmp_path / "study")).report()
    figures = study.path / "report_figures"
    users = {"figure 2.svg": "mine", "patient_kfold2-roc.svg": "edited"}
    write(figures, users)
    study.report()
    assert {name: (figures / name).read_text() for name in users} == users
    assert (figures / "patient_kfold2-roc.new.svg").exists()
    write(study.path, {"metrics.csv": "my notes"})
    with pytest.raises(octdl.InputError, match=r"(?s)would overwrite.*metrics\.csv"):
        study.report()
    assert (study.path / "metrics.csv").read_text() == "my notes"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (octdl.inspect, "scans.csv"),
        (octdl.train, "sources.csv"),
        (lambda *where: octdl.predict(EXAMPLE, *where), "volumes.csv"),
    ],
)
def test_no_command_overwrites_its_label_table(phantom, tmp_path, command, name):
    data = shutil.copytree(phantom.parent, tmp_path / "data")
    table, before = (data / "labels.csv").rename(data / name), snapshot(data)
    with pytest.raises(octdl.InputError, match="overwrite"):
        command(table, data, ["method=dft"] * (command is octdl.train))
    assert snapshot(data) == before


def test_inspect_does_not_take_its_own_table_as_input_and_replace_it(phantom, tmp_path):
    data = shutil.copytree(phantom.parent, tmp_path / "data")
    (data / "labels.csv").write_text("path,label,patient,last_frame\nscans/P001_normal.tif,a,P,0")
    octdl.inspect(data, data)
    with pytest.raises(octdl.InputError, match="would overwrite"):
        octdl.inspect(data / "scans.csv", data)


def test_a_killed_command_leaves_no_scans_behind(tmp_path):
    program = (
        "import sys, pathlib, octdl.scratch as scratch\n"
        "with scratch.scratch_for_scans(pathlib.Path(sys.argv[1])) as folder:\n"
        "    (folder / 'pixels.npy').touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as command:
        command.stdout.readline()
        with scratch_folder(tmp_path):  # which spares a folder that is in use
            assert list(tmp_path.rglob("pixels.npy"))
        command.kill()
    deadline = time.monotonic() + 60
    while any(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_next_command_removes_what_a_power_cut_left(tmp_path):
    write(tmp_path, {".octdl-scratch-0/lock": "", ".octdl-scratch-0/files/pixels.npy": ""})
    publish(tmp_path, {})
    assert not list(tmp_path.glob(".octdl-scratch*"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_colleagues_can_read_what_the_umask_lets_them(released, tmp_path):
    before = os.umask(0o022)
    try:
        for method in ("auto", "resnet", "scores"):
            octdl.export(released / "study", tmp_path / "models" / method, method=method)
    finally:
        os.umask(before)
    modes = {(x.is_dir(), x.stat().st_mode & 0o777) for x in (tmp_path / "models").rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_gits_line_endings_damage_neither_a_model_nor_a_study(study, phantom, tmp_path):
    model, study = octdl.export(study, tmp_path / "model"), shutil.copytree(study, tmp_path / "s")
    expected = octdl.load_model(model).predict(phantom), octdl.Study(study).metrics
    for file in (x for x in tmp_path.rglob("*") if x.suffix in (".json", ".csv", ".md", ".py")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert (octdl.load_model(model).predict(phantom) == expected[0]).all()
    assert octdl.Study(study).report().metrics.equals(expected[1])
    assert not list(octdl.export(study, model).glob("*.new.*"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_a_file_that_was_made_private_stays_so(tmp_path):
    publish(tmp_path, {"key.csv": "old"})
    (tmp_path / "key.csv").chmod(0o600)
    publish(tmp_path, {"key.csv": "new"})
    assert (tmp_path / "key.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name == "nt", reason="Windows needs a privilege to make links")
def test_a_link_in_place_of_a_result_stays(tmp_path):
    publish(tmp_path, {"table.tex": "old"})
    (tmp_path / "table.tex").symlink_to((tmp_path / "table.tex").rename(tmp_path / "paper.tex"))
    publish(tmp_path, {"table.tex": "new"})
    assert visible(tmp_path) == {"table.tex": "old", "paper.tex": "old", "table.new.tex": "new"}
