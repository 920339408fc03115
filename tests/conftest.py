import os
import shutil
import sys
import tarfile
import textwrap
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

from octdl.data.simulate import simulate
from octdl.report import page

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no worker is left running one of them alone."""
    items.sort(key=lambda item: item.path.stem not in ("test_package", "test_docs", "test_leakage"))


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """The label table of 12 small patients. Tests must not change it or its scans."""
    folder = tmp_path_factory.mktemp("phantom")
    return simulate(folder, patients=12, frames=3, depth_px=96, width_px=160, seed=0)


@pytest.fixture
def data(phantom, tmp_path):
    """A copy of the phantom's folder, which a test may change."""
    return shutil.copytree(phantom.parent, tmp_path / "data")


@pytest.fixture
def released(tmp_path):
    """A folder with what version 0.3.0 wrote, as `study/test_formats.py` describes."""
    with tarfile.open(Path(__file__).with_name("format2.tar.xz")) as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(autouse=True)
def _forget_users_modules(tmp_path_factory):
    """Undo a test's imports from temporary folders, as another test may reuse a module's name."""
    root, modules, paths = str(tmp_path_factory.getbasetemp()), set(sys.modules), set(sys.path)
    yield
    sys.path[:] = [x for x in sys.path if x in paths or not str(x).startswith(root)]
    for name in sys.modules.keys() - modules:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(root):
            del sys.modules[name]


@pytest.fixture
def config_dir(tmp_path):
    """A function that writes files, by their names, into a user's folder and returns it."""

    def write(files):
        for name, text in files.items():
            (file := tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text).lstrip())
        return tmp_path / "mine"

    return write


@pytest.fixture(scope="session", autouse=True)
def _write_page():
    """Drawing takes seconds, so studies get their page only in tests that ask for `pages`."""
    with pytest.MonkeyPatch.context() as patch:
        real = page.write_page
        patch.setattr(page, "write_page", lambda *_: None)
        yield real


@pytest.fixture
def every_epoch_saved(monkeypatch):
    monkeypatch.setattr("octdl.training.callbacks._SAVE_EVERY_S", 0)


@pytest.fixture
def pages(_write_page, monkeypatch):
    monkeypatch.setattr(page, "write_page", _write_page)
