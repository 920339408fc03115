import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_XCEPTION, scored_study
from PIL import Image

import octdl
from octdl.cli import main
from octdl.report.codes import Codes

AWKWARD = ["50%_$ a$", "<b>x</b>", "=1+1", "_癌 & {y}"]


class Page(HTMLParser):
    def __init__(self, study):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((study.path / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += f" {data}"


def sheet(labels, patients=24):
    names = [f"Smith-{number:03}" for number in range(patients)]
    paths = [f"secret/{name}.png" for name in names]
    return pd.DataFrame({"path": paths, "label": np.resize(labels, patients), "patient": names})


@pytest.mark.filterwarnings("error")
def test_users_text_stays_text_and_patients_stay_unnamed(tmp_path, pages):
    table = sheet(AWKWARD, 26).assign(exclude="", mrn=range(7700, 7726), ward="<i>east")
    table.loc[0, "exclude"] = r"motion; same as smith 001, see C:\secret\x.png"
    table.loc[1, "label"] = ""
    table.loc[2:5, "ward"] = "with Smith-002"
    study = scored_study(tmp_path, table, {"<script>[a]": 3, "$b^$": 1}).report(["MRN", "ward"])

    page, code = Page(study), study.table("key").set_index("patient")["patient_code"]
    assert not {"b", "i", "script", "link"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    for expected in (*AWKWARD, "<i>east", "1 excluded, 1 without a label", code["Smith-007"]):
        assert expected in page.text
    assert (
        f"motion; same as {code['Smith-001']}, see [a file]: 1 row of {code['Smith-000']}"
        in page.text
    )
    assert not re.search("smith|secret|77[012]\\d", page.text, re.IGNORECASE)
    assert str(tmp_path) not in page.text

    figure = study.path / "report_figures/patient_kfold3-roc.svg"
    assert {*AWKWARD, "$b^$"} <= set(ElementTree.parse(figure).getroot().itertext())
    with Image.open(figure.with_suffix(".png")) as png:
        assert png.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    latex = (study.path / "table.tex").read_text(encoding="utf-8")
    assert r"\textless{}script\textgreater{}{[}a]" in latex
    assert r"\$b\textasciicircum{}\$" in latex
    assert set(study.metrics["class"]) == {"", *AWKWARD}
    for file in study.path.glob("*.csv"):
        assert not re.search("(^|,)=", file.read_text(encoding="utf-8"), re.MULTILINE), file


def test_a_trained_study_shows_curves_mistakes_features_and_inflation(
    phantom, tmp_path, request, capsys
):
    octdl.train(phantom, tmp_path, [*QUICK_XCEPTION, "name=net"])
    request.getfixturevalue("pages")
    settings = ["method=scores", "split.folds=3", "--leak-check"]
    assert main(["train", str(phantom), "--out", str(tmp_path), *settings]) == 0
    assert "What bscan_kfold3 adds" in capsys.readouterr().out

    study = octdl.Study(tmp_path)
    page, values = Page(study), study.metrics.set_index(["protocol", "method", "level", "metric"])
    for heading in ("Learning curves", "test-time augmentation", "Selected in", "Leaky split"):
        assert heading in page.text
    assert "doi:10.3390/app11073119" in page.text
    assert page.tags.count("polygon") == page.tags.count("polyline") >= 4
    honest, leaky = (
        values.sort_index().loc[f"{by}_kfold3", "scores", "bscan", "auc"]["value"].item()
        for by in ("patient", "bscan")
    )
    inflation = study.table("inflation").query("level == 'bscan' and metric == 'auc'")
    assert inflation["inflation"].item() == pytest.approx(leaky - honest)
    assert set(study.comparisons["protocol"]) == {"patient_kfold3"}

    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "fits/patient_kfold3/seed0/net")
    assert "polyline" not in Page(study.report()).tags
    assert not list(tmp_path.glob("report_figures/*learning*"))


def test_subgroups_need_no_retraining_and_add_up(tmp_path):
    table = sheet(["normal", "adenoma", "carcinoma"]).assign(Scanner=list("AABb") * 6)
    merged = {"tumour": ["adenoma", "carcinoma"]}
    study = scored_study(tmp_path, table, {"m": 1}, frames=3, settings=merged).report("scanner")
    rows = study.table("subgroups").query("level == 'bscan' and metric == 'accuracy'")
    assert rows["subgroup"].tolist() == ["adenoma", "carcinoma", "normal", "A", "B"]
    predictions = study.predictions
    right = predictions["label"] == predictions["predicted"]
    original = predictions["path"].map(table.set_index("path")["label"])
    np.testing.assert_allclose(rows["value"][:3], right.groupby(original).mean())
    assert rows["value"][3:].mean() == pytest.approx(right.mean())
    with pytest.raises(octdl.InputError, match=r"no column 'age'.*scanner"):
        study.report(["age"])


def test_choosing_within_folds_is_not_flattered_as_the_best_on_test_is(tmp_path):
    study = scored_study(tmp_path, sheet(["a", "b"], 60), {str(m): 0 for m in range(10)}).report()
    headline = "level == 'patient' and metric == 'balanced_accuracy'"
    chosen = study.table("selection").query(headline).iloc[0]
    assert chosen["low"] < 0.5 < chosen["high"]
    assert chosen["value"] < study.metrics.query(headline)["value"].max()
    assert (study.comparisons["p"] > 0.05).all()
    assert len(study.comparisons.query(headline)) == 45


def test_the_check_in_the_manual_gives_the_reported_figures(tmp_path, monkeypatch):
    table = sheet(["normal", "tumour"]).assign(patient=np.arange(24) // 1.5)
    scored_study(tmp_path, table, {"resnet": 1}, seeds=2, frames=2).report()
    manual = (Path(__file__).parents[2] / "docs/statistics.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], found := {})
    reported = octdl.Study("study").metrics.query("level == 'bscan'").set_index("metric")["value"]
    assert np.mean(found["accuracies"]) == pytest.approx(reported["balanced_accuracy"])
    assert np.mean(found["aucs"]) == pytest.approx(reported["auc"])


def test_codes_do_not_follow_the_order_of_the_ids():
    rows = sheet(["a"])
    first, second = (list(Codes(rows, secret).of_patient.values()) for secret in "ab")
    assert first != second
    assert first != sorted(first) == sorted(second)


def test_no_id_reaches_the_page_through_a_reason_or_a_subgroup(tmp_path, pages):
    table = sheet(["normal", "tumour"]).assign(
        patient=[f"P{number:03}" for number in range(24)],
        exclude=["same as MRN004821306", "see P002a and p-3", *[""] * 22],
        note=["routine"] * 20 + ["MRN004821306"] * 2 + ["twin of P002a", "Dr Okafor's aunt"],
    )
    text = Page(scored_study(tmp_path, table, {"m": 1}).report(["note"])).text
    assert not re.search(r"4821306|P0\d\d|p-3|Okafor", text)
    assert "routine" in text


def test_folds_are_counted_per_seed_while_seeds_are_missing(tmp_path, pages):
    study = scored_study(tmp_path, sheet(["normal", "tumour"]), {"m": 1}, seeds=3, folds=2)
    for record in study.path.glob("fits/*/seed[12]/m/*/fit.json"):
        record.unlink()
    assert set(re.findall(r"\d+-fold", Page(study.report()).text)) == {"2-fold"}


def test_the_verdict_is_on_the_interval_to_quote(tmp_path, pages):
    table, methods = sheet(["normal", "tumour"]), dict.fromkeys("abcdefgh", 0.9)
    study = scored_study(tmp_path, table, methods).report()
    headline = "level == 'patient' and metric == 'balanced_accuracy'"
    quoted, best = (study.table(x).query(headline)["low"].max() for x in ("selection", "metrics"))
    assert quoted < 0.5 < best
    assert "to quote does not rule out guessing" in Page(study).text


@pytest.mark.parametrize(
    ("columns", "levels"),
    [({}, {"bscan", "volume"}), ({"area": ["a", "b"] * 12}, {"bscan", "volume", "area"})],
)
def test_only_groups_that_exist_without_the_labels_are_scored(tmp_path, columns, levels):
    table = sheet(["normal", "tumour"]).assign(patient=np.arange(24) // 4, **columns)
    assert set(scored_study(tmp_path, table, {"m": 1}).report().metrics["level"]) == levels


def test_without_a_disease_class_each_is_reported_alike(tmp_path, pages):
    study = scored_study(tmp_path, sheet(["adenoma", "carcinoma"]), {"m": 2}).report()
    assert study.positive is None
    assert study.table("operating_points").empty
    for words in ("Sensitivity, adenoma", "Sensitivity, carcinoma", "reported alike"):
        assert words in Page(study).text


def test_several_diseases_stand_together_against_health(tmp_path):
    grades = ["carcinoma", "high grade", "low grade"]
    study = scored_study(tmp_path, sheet(["normal", *grades], 48), {"m": 1}).report()
    assert study.positive == grades
    point = study.table("operating_points").query("point == 'balanced_accuracy'").iloc[0]
    diseased = study.predictions.query("label != 'normal'")
    assert point["sensitivity"] == pytest.approx((diseased["predicted"] != "normal").mean())
    assert point["prevalence"] == 0.75


def test_an_unfinished_method_is_named_and_not_ranked(tmp_path, pages):
    study = scored_study(tmp_path, sheet(["normal", "tumour"]), {"good": 5, "poor": 0}, seeds=2)
    for record in study.path.glob("fits/*/seed1/good/*/fit.json"):
        record.unlink()
    text = Page(study.report()).text
    for words in (
        "poor had a balanced accuracy",
        "does not rule out guessing",
        "passes over good",
        "good was evaluated by 3-fold cross-validation by patient (seed 0)",
        "Only 3 of the 6 fits of good",
        "Testing covered 24 B-scans of 24 patients.",
    ):
        assert words in text


def test_parts_of_names_and_of_paths_are_hidden_too():
    names = ["Anna Schmidt", "Müller-Lang", "JD", *(f"Patient {n}" for n in range(9))]
    codes = Codes(
        pd.DataFrame({"patient": names, "path": [f"s/x_{x[::-1]}.tif" for x in names]}), ""
    )
    text = codes.in_text("patient moved; see Schmidt, Anna and muller, J.D. or x_gnaL-rellüM")
    anna, muller, initials = (codes.of_patient[name] for name in names[:3])
    assert text == f"patient moved; see {anna}, {anna} and {muller}, {initials}. or [a file]"
