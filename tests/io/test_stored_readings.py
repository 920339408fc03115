"""What the cache and a study make of a user's reader, a revised reading and a huge file."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from helpers import loaded, settings_of, tissue, write_data

import octdl
from octdl.data.labels.source import Source
from octdl.data.scans.loading import ScanLoader
from octdl.data.scans.store import Store
from octdl.files import digest_of_file, digest_of_value
from octdl.io.settings import ReaderSettings
from octdl.study.storage import consistency
from octdl.study.storage.folder import StudyFolder

FRAME = tissue((48, 64), 12)
READER = "_target_: lab_format.read\nsuffixes: [.LAB, .oct]\nwidth: 64\n"
CODE = """
import numpy as np, octdl

def read(file, width):
    return octdl.Volume(np.fromfile(file, np.uint8).reshape(-1, width), axial_um=4)
"""


@pytest.fixture
def mine(config_dir, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return config_dir({"reader/lab.yaml": READER, "lab_format.py": CODE})


def test_a_users_reader_takes_its_suffixes_and_the_common_settings(mine, tmp_path):
    for name in ("a.lab", "a.oct"):
        FRAME.tofile(tmp_path / name)
        volume = octdl.read(tmp_path / name, config_dir=mine, upside_down=True)
        np.testing.assert_array_equal(volume.pixels, [FRAME[::-1]])
        assert (volume.axial_um, volume.format) == (4, name[1:])
    with pytest.raises(octdl.InputError, match="no scan that octdl reads"):
        octdl.read(tmp_path / "a.lab")
    (tmp_path / "a.lab").write_bytes(b"123")
    with pytest.raises(octdl.InputError, match=r"a\.lab cannot be read: .*ValueError: cannot"):
        octdl.read(tmp_path / "a.lab", config_dir=mine)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"reader/lab.yaml": "suffixes: .lab"}, "lab.yaml describes no reader.*_target_"),
        ({"reader/lab.yaml": READER.replace(".read", ".reed")}, "reed cannot be imported"),
        ({"reader/other.yaml": READER}, "both read .lab files"),
        ({"lab_format.py": "def read(file, width): return [1]"}, "Expected numbers"),
    ],
)
def test_a_mistake_in_a_users_reader_is_named(mine, config_dir, tmp_path, files, message):
    FRAME.tofile(tmp_path / "a.lab")
    with pytest.raises(octdl.InputError, match=message):
        octdl.read(tmp_path / "a.lab", config_dir=config_dir(files))


def test_an_edited_reader_leaves_no_stale_cache(mine, config_dir, tmp_path, monkeypatch):
    def bscans():
        return loaded(table, tmp_path / "cache").bscans

    table = write_data(tmp_path / "data", [FRAME, FRAME], ["a", "b"])
    table.write_text(table.read_text().replace("001.tif", "b.lab"))
    FRAME.tofile(tmp_path / "data/b.lab")
    monkeypatch.setenv("OCTDL_PATH", str(mine))
    before = [scan.stored.digest for scan in bscans()]
    config_dir({"lab_format.py": f"# A comment.\n{CODE}"})
    assert [scan.stored.digest for scan in bscans()] == before
    config_dir({"reader/lab.yaml": READER.replace("64", "32")})
    assert bscans()[1].pixels().shape == (96, 32)
    config_dir({"lab_format.py": CODE.replace("(-1, width)", "(width, -1)")})
    with pytest.raises(octdl.InputError, match="Restart Python"):
        bscans()
    del sys.modules["lab_format"]
    tiff, own = bscans()
    assert (tiff.stored.digest, own.pixels().shape) == (before[0], (32, 96))


@pytest.mark.parametrize("orientation", [1, 3])
def test_earlier_fits_take_no_others_where_a_file_now_reads_differently(tmp_path, orientation):
    file = write_data(tmp_path / "data", [FRAME, FRAME], ["a", "b"])
    scan = tmp_path / "data/001.tif"
    tifffile.imwrite(scan, FRAME, extratags=[(274, "H", 1, orientation)])
    study, settings = StudyFolder(tmp_path / "study"), settings_of().data
    table = settings.label_table(Source(file), True)
    loader = ScanLoader(table.rows, Store(study.cache, settings.surface), settings)
    assert loader.sources["digest"][1] == digest_of_value([digest_of_file(scan)])
    data = study, table, loader.sources, loader.load(), settings, None, table.left_out
    consistency.record_data(*data)
    study.fits.exist = lambda: True
    consistency.record_data(*data)
    description = study.description()
    del description["reader_revision"]  # as version 0.3.0 wrote it
    (study.path / "study.json").write_text(json.dumps(description))
    if orientation == 1:
        consistency.record_data(*data)
    else:
        with pytest.raises(octdl.InputError, match=r"--from .*:\s+001\.tif$"):
            consistency.record_data(*data)


def test_a_file_past_the_limit_is_refused_before_it_is_hashed(tmp_path, monkeypatch):
    hashed = []
    monkeypatch.setattr("octdl.data.scans.store.digest_of_file", lambda x: hashed.append(x.name))
    for module in ("volume", "readers"):
        monkeypatch.setattr(f"octdl.io.{module}.MAX_GIB", 2**-15)  # 32 KiB
    large = np.stack([FRAME] * 12)
    np.save(tmp_path / "large.npy", large)
    np.save(tmp_path / "padded.npy", FRAME)
    with (tmp_path / "padded.npy").open("ab") as file:
        file.write(large.tobytes())
    with h5py.File(tmp_path / "large.h5", "w") as content:
        content["scan"] = large
    with h5py.File(tmp_path / "part.h5", "w") as content:
        content["scan"], content["spectra"] = FRAME, large.ravel()
    scans = [(str(file), ReaderSettings()) for file in sorted(tmp_path.iterdir())]
    store = Store(tmp_path / "cache", settings_of().data.surface)
    *refused, part = store.decoded(dict(zip(store.digests(scans), scans, strict=True))).values()
    assert hashed == ["part.h5"]
    assert ["the limit is" in str(error) for error in refused] == [True] * 3
    assert part.shape == (1, 48, 64)


def test_predict_finds_a_users_reader_in_its_config_dir(mine, tmp_path):
    folder = Path(__file__).parents[2] / "checkpoints/example"
    FRAME.tofile(file := tmp_path / "a.lab")
    expected = octdl.load_model(folder).predict(octdl.Volume(FRAME, axial_um=4))
    np.testing.assert_allclose(octdl.load_model(folder, config_dir=mine).predict(file), expected)
    found = octdl.predict(folder, file, tmp_path / "out", config_dir=mine).predictions
    np.testing.assert_allclose(found.filter(like="p_"), expected)
