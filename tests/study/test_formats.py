"""The folders here are phantom studies in released formats. Never regenerate one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import octdl


@pytest.mark.parametrize("name", ["format1"])
def test_a_released_study_gives_the_results_it_had(tmp_path, pages, name):
    released = octdl.Study(Path(__file__).with_name(name))
    rebuilt = octdl.Study(shutil.copytree(released.path, tmp_path / name)).report()
    for table in ("splits", "predictions", "group_predictions", "metrics"):
        expected = getattr(released, table).drop(columns=["low", "high"], errors="ignore")
        pd.testing.assert_frame_equal(getattr(rebuilt, table)[expected.columns], expected)
    assert rebuilt.metrics["low"].notna().equals(rebuilt.metrics["value"].notna())
    assert "contours" in (rebuilt.path / "report.html").read_text(encoding="utf-8")
