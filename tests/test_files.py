import csv

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from octdl.files import read_csv, replacing, write_csv

WORDS = st.text("=+-@' ,\"\n1aNAé", max_size=5) | st.sampled_from(["NA", "007", "nan", "-1"])


@given(words=st.lists(WORDS, min_size=1, max_size=6))
@example(words=["-\n", "+1\n"])
def test_text_reads_back_unchanged_and_is_no_formula(tmp_path_factory, words):
    file = tmp_path_factory.getbasetemp() / "words.csv"
    write_csv(file, pd.DataFrame({"label": words, "value": -0.1}))
    assert read_csv(file, ("label",)).to_dict("list") == {
        "label": words,
        "value": [-0.1] * len(words),
    }
    with file.open(encoding="utf-8", newline="") as lines:
        for cell, _ in csv.reader(lines):
            assert not cell.startswith(("=", "+", "-", "@")) or cell[1:].strip("0123456789") == ""


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (target := tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(target) as draft:
        draft.write_text("new")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_numbers_of_every_kind_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr("octdl.files._CELLS_AT_ONCE", 8)
    columns = {"a": [1e-9, None, 1 / 3], "b": [2.0, 1e300, None], "n": [-1, 0, 2]}
    table = pd.DataFrame(columns | {'x,"y': [-float("inf"), 1, None], "ok": [True, False, True]})
    write_csv(tmp_path / "a.csv", table)
    pd.testing.assert_frame_equal(read_csv(tmp_path / "a.csv", ()), table)
