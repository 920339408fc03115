"""`octdl.evaluate`, on scores that a study or anybody else has made."""

import numpy as np
import pandas as pd
import pytest

import octdl
from octdl.cli import main

FIGURE = ["method", "level", "metric", "class"]


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    settings = {"method": ["contours", "dft"], "seed": [0, 1], "split.folds": 3}
    return octdl.train(phantom, tmp_path_factory.mktemp("study"), settings, multirun=True)


@pytest.fixture
def scores():
    rng, patient = np.random.default_rng(0), np.arange(12).repeat(3)
    table = pd.DataFrame({"path": [f"{n}.png" for n in range(36)], "patient": patient})
    p = (0.3 * (patient % 2) + 0.7 * rng.random(36)).round(3)
    label = np.where(patient % 2, "tumour", "normal")
    return table.assign(label=label, fold=patient // 4, p_normal=(1 - p).round(3), p_tumour=p)


def test_a_studys_predictions_give_its_figures_and_comparisons(study, tmp_path, pages):
    result = octdl.evaluate(study.path / "predictions.csv", tmp_path)
    for name, columns in {"metrics": FIGURE, "comparisons": ["method", "against", "p"]}.items():
        found, expected = (x.table(name).query("level == 'bscan'") for x in (result, study))
        columns = [*columns, "low", "high"]
        assert len(found)
        pd.testing.assert_frame_equal(
            *(x[columns].reset_index(drop=True) for x in (found, expected))
        )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "cannot check what they were trained on" in page
    assert "No patient contributed" not in page
    assert "contours" in repr(result)


@pytest.mark.parametrize("given", [lambda study: study, lambda study: str(study.path)])
def test_a_study_keeps_its_figures_at_every_level(study, tmp_path, given):
    result, columns = octdl.evaluate(given(study), tmp_path), [*FIGURE, "low", "high"]
    assert study.metrics["level"].nunique() > 1
    pd.testing.assert_frame_equal(result.metrics[columns], study.metrics[columns])
    thresholds = [sorted(x.group_predictions["threshold"]) for x in (result, study)]
    np.testing.assert_allclose(*thresholds)


def test_thresholds_come_from_validation_rows_alone(scores, tmp_path):
    assert set(octdl.evaluate(scores, tmp_path).predictions["threshold"]) == {0.5}
    val = scores.assign(role="Validation", fold=(scores["fold"] + 1) % 3)
    found = [
        octdl.evaluate(pd.concat([val, test]), tmp_path / name)
        for name, test in {"a": scores, "b": scores.assign(p_normal=0.1, p_tumour=0.9)}.items()
    ]
    assert found[0].predictions["threshold"].equals(found[1].predictions["threshold"])
    assert 0.5 not in set(found[1].predictions["threshold"])
    assert not found[1].metrics["leaky"].any()


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.assign(fold=np.arange(36) % 3),
        lambda x: pd.concat([x, x[:1].assign(role="train", path="other.png", patient="00")]),
    ],
)
def test_a_patient_on_two_sides_is_found(scores, tmp_path, change):
    assert octdl.evaluate(change(scores), tmp_path).metrics["leaky"].all()


def test_methods_on_other_folds_are_not_paired(scores, tmp_path):
    tables = {"a": scores, "b": scores, "c": scores.assign(fold=scores["patient"] % 3)}
    result = octdl.evaluate(tables, tmp_path)
    assert set(result.metrics["method"]) == {"a", "b", "c"}
    assert {*result.comparisons["method"], *result.comparisons["against"]} == {"a", "b"}


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(scores, tmp_path):
    clean = octdl.evaluate({"mine": scores}, tmp_path / "a").metrics
    saved = scores.drop(columns="p_normal").sample(frac=1, random_state=0).rename(columns=str.title)
    saved.assign(Label=saved["Label"].str.upper()).rename(columns={"P_Tumour": "p_tumour"}).to_csv(
        tmp_path / "mine.csv", sep=";", decimal=",", index=False, encoding="utf-16"
    )
    assert main(["evaluate", str(tmp_path / "mine.csv"), "--out", str(tmp_path / "b")]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "b/metrics.csv")["value"], clean["value"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="patient"), "no column 'patient'"),
        (lambda x: x.drop(columns=["p_normal", "p_tumour"]), "p_<class>"),
        (lambda x: x.assign(p_tumour=3 * x["p_tumour"]), "not probabilities"),
        (lambda x: x.assign(p_tumour="high"), "no number under p_tumour"),
        (lambda x: x.replace({"label": {"normal": "polyp"}}), "labels are polyp, tumour"),
        (lambda x: pd.concat([x, x[:1]]), "repeat a scan"),
        (lambda x: x.assign(patient=None), "no path or patient"),
        (lambda x: x.assign(role="val"), "no labelled test row"),
        (lambda x: x[:0], "no labelled test row"),
    ],
)
def test_mistakes_are_named(scores, tmp_path, change, message):
    with pytest.raises(octdl.InputError, match=message):
        octdl.evaluate(change(scores), tmp_path)


def test_it_overwrites_neither_its_input_nor_a_study(scores, study, tmp_path):
    scores.to_csv(tmp_path / "predictions.csv", index=False)
    for out in (tmp_path, study.path):
        with pytest.raises(octdl.InputError, match="another"):
            octdl.evaluate(tmp_path / "predictions.csv", out)
