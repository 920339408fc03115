import pytest

from octdl.data.labels.disease import disease_classes
from octdl.errors import InputError


@pytest.mark.parametrize(
    ("healthy", "diseased"),
    [
        ("control", "cancer"),
        ("no", "erm"),
        ("negative", "Positive"),
        ("No", "Yes"),
        ("0", "1"),
        ("-", "+"),
        ("N", "T"),
        ("FALSE", "TRUE"),
        ("benign", "malignant"),
        ("healthy", "AMD"),
        ("normal", "abnormal"),
        ("NORMAL", "CNV|DME|DRUSEN"),
        ("normal", "low grade|high grade|carcinoma"),
        ("normal|benign", "malignant"),
        ("non-neoplastic", "neoplastic"),
        ("nontumor", "tumor"),
        ("NoTumour", "glioma|meningioma"),
        ("tumour-free", "tumour"),
        ("no_DR", "mild|non-proliferative|proliferative"),
        ("negative for dysplasia", "LGD|HGD"),
        ("Ctrl", "BCC"),
        ("WT", "KO"),
        ("stroma|fat", "carcinoma"),
        ("tumour-adjacent normal", "tumour"),
        ("benign tumour", "malignant tumour"),
        ("normal", "normal tension glaucoma"),
        ("normal", "triple negative"),
        ("normal stroma", "fibrosis"),
        ("normal|artefact|background", "tumour"),
        ("non-AMD", "AMD"),
        ("non-adenomatous", "adenomatous"),
        ("gesund", "Karzinom"),
        ("margin-", "margin+"),
        ("other", "cancer"),
        ("0_normal", "1_adenoma"),
    ],
)
def test_the_disease_side_is_every_class_that_is_not_healthy(healthy, diseased):
    classes = f"{healthy}|{diseased}".split("|")
    for order in (classes, classes[::-1]):
        assert set(disease_classes(order)) == set(diseased.split("|"))


@pytest.mark.parametrize(
    "classes",
    [
        "a|b",
        "1|2",
        "0|1|2",
        "adenoma|carcinoma",
        "low grade|high grade",
        "CNV|DME",
        "non-small cell|small cell",
        "non-responder|responder",
        "ER+/PR-|ER-/PR+",
        "non-invasive carcinoma|invasive carcinoma",
        "non-melanoma skin cancer|melanoma",
        "stroma|fat",
        "normal|healthy",
        "non-small cell|small cell|squamous",
    ],
)
def test_names_that_do_not_settle_it_give_no_disease_side(classes):
    assert disease_classes(classes.split("|")) == []


def test_a_user_may_name_any_classes_but_not_all():
    classes = ["High grade", "low grade", "normal"]
    assert disease_classes(classes, "high-grade") == ["High grade"]
    assert disease_classes(classes, ["normal", "LOW GRADE"]) == ["low grade", "normal"]
    for wanted, message in ((classes, "every class"), ("cancer", "not one of the classes")):
        with pytest.raises(InputError, match=message):
            disease_classes(classes, wanted)
