"""The manual's commands, on a small phantom and with small networks."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION
from PIL import Image

import octdl
from octdl.arguments import make_parser
from octdl.cli import main
from octdl.data.simulate import simulate
from octdl.study.config import job as jobs
from octdl.study.config.job import make_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:^`([\w/.]+)`\n\n)?^```(\w*)\n(.*?)^```", re.M | re.S)
SMALL = {"auto": QUICK_AUTO, "resnet": QUICK_RESNET, "xception": QUICK_XCEPTION}
SMALL |= {"tiny": ["", "trainer.accelerator=cpu"]}
SMALL |= {"auto_quick": QUICK_AUTO, "slim": [x for x in QUICK_XCEPTION if "backbone" not in x]}


def small_job(overrides):
    job = make_job(overrides)
    own = SMALL.get(job.config["method_name"], [""])[1:]
    return make_job([*overrides, *own, "trainer.max_epochs=1", "split.folds=2", f"name={job.name}"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Every file that the manual speaks of, with a study and a model."""
    root = tmp_path_factory.mktemp("lab")
    for seed, folder in enumerate([root, root / "other_site", root / "own"]):
        file = simulate(folder, patients=9, frames=2, depth_px=96, width_px=96, seed=seed)
        table = pd.read_csv(file).assign(**{"Lesion size": ["small", "large"] * 6})
        table["patient"] += f"-{seed}"
        table.assign(scanner="catheter" if folder == root else "").to_csv(file, index=False)
    shutil.copytree(root / "other_site/scans", root / "new_scans")
    book = openpyxl.Workbook()
    book.active.append(["patient", "area", "label"])
    for row in pd.read_csv(root / "labels.csv").itertuples():
        image = Image.fromarray(octdl.read(root / row.path).pixels[0])
        for name in (f"{row.label}/{row.patient}/1.png", f"{row.patient}/{row.Index}/1.tif"):
            (file := root / "scans" / name).parent.mkdir(parents=True)
            image.save(file)
        book.active.append([row.patient, row.Index, row.label])
    book.save(root / "histology.xlsx")
    scipy.io.savemat(root / "scan.mat", {"scan": np.ones((20, 30, 2), np.uint8)})
    shutil.copytree(ROOT / "checkpoints/example", root / "checkpoints/example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "make_job", small_job)
        octdl.train(root, root / "study", ["method=resnet"])
    return root


def commands_in(text):
    lines = re.findall(r"^ *octdl (.*)", text.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def run(words):
    words = [x.replace(".oct", ".tif") for x in words if not x.startswith("hydra")]
    is_other = words[0] == "train" and words[1] not in ("labels.csv", "tutorial/labels.csv")
    if "--out" in words and (is_other or any("data." in x for x in words)):
        words[words.index("--out") + 1] += str(len(list(Path().iterdir())))  # other data
    assert main(words) == 0, words


@pytest.mark.filterwarnings("error", "ignore::Warning:pytorch_lightning")
@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```" in x.read_text("utf-8")], ids=lambda page: page.stem
)
def test_the_commands_of_a_page_run(page, lab, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(lab, tmp_path / "lab"))
    monkeypatch.setattr(jobs, "make_job", small_job)
    if page.stem == "README":  # which starts from nothing
        shutil.rmtree("study")
    rng = np.random.default_rng(0)
    mirrors = np.cos(np.outer([0.5, 0.8], np.arange(256) + np.linspace(0, 2, 256) ** 2))
    names = {"octdl": octdl, "np": np, "volume": octdl.read("scans/P001_normal.tif")}
    names |= {"frames": names["volume"].pixels, "spectra": rng.random((8, 256))}
    names |= dict.fromkeys(["reference", "background", "phase"], np.zeros(256))
    names |= {"chirp": np.arange(256), "sample_side": mirrors[0], "other_side": mirrors[1]}
    names |= {"bscan": names["frames"][0], "band": rng.random((30, 66))}
    names |= {"complex_band": names["band"] * np.exp(1j * rng.random((30, 66)))}
    names |= {"table": rng.random((6, 3)), "labels": np.arange(6) % 2}
    for file, language, text in BLOCK.findall(page.read_text("utf-8")):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text, encoding="utf-8")
            monkeypatch.setenv("OCTDL_PATH", Path(file).parts[0])
        elif language == "python":
            exec(text, names)
        elif not language:
            for words in commands_in(text):
                run(words)


def test_the_examples_in_the_help_parse(capsys):
    examples = []
    for command in ([], ["inspect"], ["train"], ["predict"]):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        lines = capsys.readouterr().out.splitlines()
        examples += commands_in("\n".join(x for x in lines if x.startswith("  octdl ")))
    assert len(examples) > 6
    for words in examples:
        assert not any(x.startswith("-") for x in make_parser().parse_known_args(words)[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in titles]
