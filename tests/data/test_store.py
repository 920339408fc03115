import os
import shutil

import numpy as np
import pytest
import tifffile
from helpers import snapshot, stored, tissue, write_data

from octdl.errors import InputError


@pytest.fixture
def table(tmp_path):
    images = [tissue((96, 160), 30), np.stack([tissue((70, 90), top) for top in (10, 20, 30)])]
    return write_data(tmp_path / "data", images, ["a", "b"])


def new_entries(cache, action):
    before = snapshot(cache)
    action()
    changed = [file for file, state in snapshot(cache).items() if before.get(file) != state]
    return sorted(file.parent.name.split("-")[0] for file in changed if file.suffix == ".npy")


def test_frames_of_any_size_come_back_with_their_surfaces(table, tmp_path):
    scans = stored(table, tmp_path / "cache").scans
    assert [set(scan.surface()) for scan in scans] == [{30}, {10}, {20}, {30}]
    np.testing.assert_array_equal(scans[2].pixels(), tissue((70, 90), 20))


def test_copied_files_are_not_read_again(table, tmp_path):
    cache = tmp_path / "cache"
    stored(table, cache)
    copy = shutil.copytree(table.parent, tmp_path / "copy")
    assert new_entries(cache, lambda: stored(copy, cache)) == []


@pytest.mark.skipif(os.name == "nt", reason="Windows records no change time")
def test_a_changed_file_is_rebuilt_alone_even_with_its_size_and_date_kept(table, tmp_path):
    cache, file = tmp_path / "cache", table.parent / "000.tif"
    stored(table, cache)
    before = file.stat()
    tifffile.imwrite(file, tissue((96, 160), 50), photometric="minisblack")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert new_entries(cache, lambda: stored(table, cache)) == ["pixels", "surfaces"]
    assert set(stored(table, cache).scans[0].surface()) == {50}


def test_a_changed_setting_rebuilds_surfaces_but_not_pixels(table, tmp_path):
    cache = tmp_path / "cache"
    stored(table, cache)
    found = new_entries(cache, lambda: stored(table, cache, "data.surface.rule=otsu"))
    assert found == ["surfaces", "surfaces"]


def test_annotated_parts(table, tmp_path):
    table.write_text(
        "path,label,patient,first_frame,first_column,last_column\n"
        "001.tif,a,P,,,39\n001.tif,b,P,1,40,\n"
    )
    scans = stored(table, tmp_path / "cache").scans
    assert [(s.frame, s.pixels().shape[1], len(s.surface())) for s in scans] == [
        (0, 40, 40),
        (1, 40, 40),
        (2, 40, 40),
        (1, 50, 50),
        (2, 50, 50),
    ]
    table.write_text("path,label,patient,last_frame\n000.tif,a,P,\n001.tif,b,P,3\n")
    with pytest.raises(InputError, match=r"row 3: last_frame is 3, but 001\.tif has frames 0 to 2"):
        stored(table, tmp_path / "cache")


def test_all_unreadable_files_are_listed(table, tmp_path):
    for file in table.parent.glob("*.tif"):
        file.write_text(file.name)
    with pytest.raises(InputError, match=r"(?s)000\.tif cannot be read.*001\.tif cannot be read"):
        stored(table, tmp_path / "cache")


def test_floats_and_integers_do_not_mix(tmp_path):
    table = write_data(tmp_path, [tissue(), tissue().astype(np.float32)], ["a", "b"])
    with pytest.raises(InputError, match="no intensity scale"):
        stored(table, tmp_path / "cache")


def test_a_damaged_file_is_named_when_processes_decode(table, tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.progress._FRAMES_FOR_PROCESSES", 1)
    (table.parent / "001.tif").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"001\.tif cannot be read"):
        stored(table, tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/pixels/*.npy"))) == 1
