"""The folders here are phantom studies in released formats. Never regenerate one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import octdl
from octdl.study.results import write_results


@pytest.mark.parametrize("name", ["format1"])
def test_a_released_study_gives_the_results_it_had(tmp_path, name):
    released = octdl.Study(Path(__file__).with_name(name))
    rebuilt = write_results(shutil.copytree(released.path, tmp_path / name))
    for table in ("splits", "predictions", "group_predictions", "metrics"):
        expected = getattr(released, table)
        pd.testing.assert_frame_equal(getattr(rebuilt, table)[expected.columns], expected)
