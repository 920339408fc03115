"""The folders here are phantom studies in released formats. Never regenerate one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import octdl
from octdl.study.admission import check_data
from octdl.study.folder import StudyFolder
from octdl.study.job import make_job


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_released_study_gives_the_results_it_had(tmp_path, pages, name):
    released = octdl.Study(Path(__file__).with_name(name))
    rebuilt = octdl.Study(shutil.copytree(released.path, tmp_path / name)).report()
    for table in ("splits", "predictions", "group_predictions", "metrics"):
        expected = getattr(released, table).drop(columns=["low", "high"], errors="ignore")
        pd.testing.assert_frame_equal(getattr(rebuilt, table)[expected.columns], expected)
    assert rebuilt.metrics["low"].notna().equals(rebuilt.metrics["value"].notna())
    assert "contours" in (rebuilt.path / "report.html").read_text(encoding="utf-8")


def test_format_1_takes_further_fits_of_the_data_it_was_made_for():
    folder = StudyFolder(Path(__file__).with_name("format1"))
    sources = folder.table("sources.csv").astype({"axial_um": float})
    check_data(folder, sources, None)
    with pytest.raises(octdl.InputError, match="differs in scanner"):
        check_data(folder, sources.assign(scanner="A"), None)
    job = make_job(["method=contours", "data.surface.rule=otsu", "name=contours"])
    assert {**folder.finished_fits()[0].settings}.keys() == job.identity.keys()
