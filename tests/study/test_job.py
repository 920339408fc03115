import pandas as pd
import pytest
from hydra import compose, initialize

from octdl.errors import InputError
from octdl.study.config.compose import options
from octdl.study.config.job import make_job


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ([], "resnet"),
        (["method=xception", "seed=3", "fold=1", "split.by=bscan"], "xception"),
        (["trainer.max_epochs=200", "trainer.accelerator=cpu", "data.workers=2"], "resnet"),
        (["trainer.max_epochs=15", "method.separable=true"], "resnet_separable-True_max_epochs-15"),
        (["method.input_size=[64,32]"], "resnet_input_size-64x32"),
        (["method=dft_csac", "trainer.max_epochs=3"], "dft_csac"),
        (["method.plateau=null"], "resnet_plateau-None"),
        (["name=007 ${é}"], "007 ${é}"),
    ],
)
def test_the_name_shows_what_changes_the_results(overrides, name):
    assert make_job(["method=resnet", *overrides]).name == name


def test_the_papers_recipes():
    keys = ["method.batch_size", "method.learning_rate", "method.balance", "trainer.max_epochs"]
    recipes = {
        name: [make_job([f"method={name}", "experiment=luo2022"]).identity[key] for key in keys]
        for name in ("resnet", "xception")
    }
    assert recipes == {
        "resnet": [32, 5e-5, "weights", 200],
        "xception": [24, 1e-4, "oversample", 100],
    }


def test_each_paper_has_its_method_and_protocol():
    jobs = {name: make_job([f"experiment={name}"]) for name in options("experiment")}
    rows = pd.DataFrame({"scanner": ["bench", "catheter"]})
    assert {name: (job.name, job.protocol(rows)) for name, job in jobs.items()} == {
        "garcia_allende2011": ("morphology", "patient_leave_one_out_val0"),
        "luo2019": ("contours", "bscan_holdout1_train500_val0"),
        "photiou2025": ("scores", "patient_leave_one_out_val0_step5"),
        "luo2022": ("resnet", "area_holdout1_test0.244_val0.186_val_all_on_catheter"),
        "saratxaga2021": ("xception", "area_holdout6_test0.1_val0.111"),
    }


def test_users_words_need_no_quoting():
    settings = make_job(
        [
            "data.positive=adénome",
            "data.classes={bénin:[no,01,'a:b'],malin:adénome}",
            "data.classes.high grade=[x, y z]",
            "data.columns.patient=Mouse ID",
            "trainer.limit_train_batches=0.5",
            "+trainer.min_epochs=3",
        ]
    ).settings
    assert settings.data.positive == "adénome"
    assert settings.data.classes == {
        "bénin": ["no", "01", "a:b"],
        "malin": ["adénome"],
        "high grade": ["x", "y z"],
    }
    assert settings.data.columns == {"patient": "Mouse ID"}
    assert (settings.trainer["limit_train_batches"], settings.trainer["min_epochs"]) == (0.5, 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("split.fold=3", "Did you mean split.folds"),
        ("metod=resnet", "Did you mean method"),
        ("+method.lr=1", "no setting method.lr"),
        ("method.separable=true", "belongs to method=resnet"),
        ("method=resnet split.val_fraction=0", "needs validation"),
        ("split.train_per_class=5", "needs split.scheme=holdout"),
        ("method=contours method.features=[S6]", "method.features=S6"),
        ("method=contours method.features=[S1,S2] method.classifier=threshold", "takes one"),
        ("method=resent", "morphology, resnet"),
        ("split.by=person", "split.by=person.*'patient'"),
        ("method.batch_size=0", "method.batch_size=0"),
        ("seed=0,1", "add -m"),
        ("seed=[", r"seed=\["),
        ("resnet", "key=value"),
        ("data=labels.csv", "data=labels.csv"),
        ("method._target_=os.system", "no setting"),
        ("data.classes={a:[b}", "brackets"),
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs"),
        ("trainer.max_epochs=many", "max_epochs=many"),
        ("trainer.max_epochs=1.5", "max_epochs=1.5"),
        ("trainer.accelerator=cpu trainer.devices=2", "one device"),
        ("method=xception method.backbone=resnet81", "no timm model"),
        ("method=xception method.backbone=resnet18.a9", "no timm model"),
        ("method=xception method.weights=gone.pth", "no such file"),
        (
            "method=xception method.roi.width_px=512 method.roi.max_width_px=100",
            "at least width_px",
        ),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        make_job(overrides.split()).method.prepare()


def test_a_calling_programs_hydra_is_left_alone():
    with initialize(version_base="1.3"):
        make_job([])
        assert compose(overrides=["+own=1"]) == {"own": 1}
